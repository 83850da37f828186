/* A message is a header and then records. All hosts have one byte order. */
#ifndef DW_NET_WIRE_H
#define DW_NET_WIRE_H

#include <stdbool.h>
#include <string.h>

#include "util/compiler.h"

/* Covers the headers, and every record's body. */
enum { DW_WIRE_VERSION = 6 };

/* The longest body: 64 KiB of data, and room to say where it goes. */
#define DW_RECORD_MAX (64 * DW_KIB + 128)

/* For cutting up long data. With its headers it fits in one 64 KiB packet of TCP's offload, where a
 * few bytes more would cost a second. */
#define DW_RECORD_BULK (63 * DW_KIB)

enum dw_message_flags {
    DW_WINDOWED = 1,   /* It is from an outbox, and takes credit until it is acknowledged. */
    DW_ACK_WANTED = 2, /* Otherwise the acknowledgement waits for other traffic, or for a nap. */
    DW_EXPULSION = 4,  /* You are taken for dead. It is outside the sequence. */
    DW_CONTINUED = 8, /* A fragment: its records go on in the next, whose header counts for both. */
};

struct dw_header {
    uint16_t version;
    uint16_t flags;
    int32_t source;
    uint64_t secret[2];
    uint32_t sequence; /* Among the messages from this source to this target. */
    /* The source has served this many of the target's. It counts after this message's records. */
    uint32_t ack;
    uint32_t window; /* The credit that the source gives the target. */
    uint32_t unused;
};

enum dw_record_kind {
    DW_RPC,      /* For a port, with an operation at its sender. They are numbered from 0. */
    DW_CONTROL,  /* For a port, with none. */
    DW_REPLY,    /* Ends an operation, and all earlier ones that have had no word. */
    DW_DEFERRAL, /* The operation ends later, with a late reply. status is the credit that it holds.
                  */
    DW_LATE_REPLY,
    DW_NOTIFICATION,
    DW_FAILURE, /* An array of struct dw_failure_notice. */
    DW_RECORD_KINDS,
};

/* Its body follows, padded to 8. */
struct dw_record {
    union {
        uint64_t port;
        uint64_t topics; /* Of a notification: a bit for each. */
        struct {
            uint32_t token; /* The number of the RPC. */
            int32_t status; /* If it is negative, the body says why. */
        };
    };
    uint32_t len;
    uint8_t kind;
    uint8_t verb;
    uint16_t unused;
};

#define DW_MESSAGE_BYTES (sizeof(struct dw_header) + sizeof(struct dw_record) + DW_RECORD_MAX)

/* Whether len bytes are a message from another of npeers. own gives the source and the secret. */
static inline bool dw_header_valid(const struct dw_header *own, int npeers,
                                   const struct dw_header *header, size_t len)
{
    if (len < sizeof(*header) || len > DW_MESSAGE_BYTES)
        return false;
    return !((header->secret[0] ^ own->secret[0]) | (header->secret[1] ^ own->secret[1])) &&
           header->version == DW_WIRE_VERSION && header->source >= 0 && header->source < npeers &&
           header->source != own->source;
}

#endif
