/* The start of every message. All hosts of a job have one byte order. */
#ifndef DW_FABRIC_WIRE_H
#define DW_FABRIC_WIRE_H

#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"

/* Covers the header, and every body. */
enum { DW_WIRE_VERSION = 1 };

/* 64 KiB of data, and room to say where it goes. */
#define DW_BODY_MAX (64 * DW_KIB + 128)

/* For cutting up long data. With its headers it fits in one 64 KiB packet of TCP's offload, where a
 * few bytes more would cost a second. */
#define DW_BODY_BULK (63 * DW_KIB)

enum dw_message_kind {
    DW_REQUEST, /* Gets one reply. */
    DW_REPLY,
    DW_NOTE,      /* Gets none. */
    DW_POKE,      /* Look again at the locks that you wait for. */
    DW_DEATH,     /* A struct dw_verdict. */
    DW_EXPULSION, /* You are taken for dead. */
    DW_MESSAGE_KINDS,
};

struct dw_header {
    uint16_t version;
    uint8_t kind;
    uint8_t verb;
    int32_t source;
    uint64_t secret[2];
    uint32_t sequence; /* Among the messages from this source to this target. */
    int32_t status;    /* Of a reply. If it is negative, the body says why. */
    uint64_t port;     /* For a reply, the request's sequence instead. */
};

/* Whether len bytes are a message from another rank of this job. own gives the rank and secret. */
static inline bool dw_header_read(const struct dw_header *own, int nranks, const void *bytes,
                                  size_t len, struct dw_header *header)
{
    if (len < sizeof(*header) || len - sizeof(*header) > DW_BODY_MAX)
        return false;
    memcpy(header, bytes, sizeof(*header));
    return !((header->secret[0] ^ own->secret[0]) | (header->secret[1] ^ own->secret[1])) &&
           header->version == DW_WIRE_VERSION && header->kind < DW_MESSAGE_KINDS &&
           header->source >= 0 && header->source < nranks && header->source != own->source;
}

#endif
