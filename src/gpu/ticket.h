/* What exporters and importers tell each other. It never leaves a machine, so it is in that
 * machine's byte order. */
#ifndef DW_GPU_TICKET_H
#define DW_GPU_TICKET_H

#include <dowel/gpu.h>

#include <stdatomic.h>

#include "gpu/driver.h"

/* Covers all that is in this file. */
enum { DW_TICKET_VERSION = 2 };

/* Importers tell exporters apart by the bits above this. */
#define DW_DEVICE_ADDRESS_END ((uint64_t)1 << 50)

struct dw_ticket {
    uint32_t magic;
    uint32_t version;
    uint64_t machine;
    uint64_t process;
    uint64_t socket;
    uint64_t secret[2];

    uint64_t serial; /* In the export table, in that slot, until it is withdrawn. */
    uint32_t slot;
    uint32_t pieces; /* The mappings that the span takes in; 0 for plain memory. */
    struct dw_uuid device;
    uint64_t base; /* The span of whole allocations, in the exporter. */
    uint64_t size;
    uint64_t id; /* Of all of them together. */
    uint64_t offset;
    uint64_t len;
    struct dw_ipc_handle memory;
    struct dw_ipc_handle event;
    uint64_t own_event; /* The same two, as the exporting process knows them. */
    uint64_t own_context;

    uint64_t unused[6];
    uint64_t checksum;
};

_Static_assert(sizeof(struct dw_ticket) == sizeof(struct dowel_ticket), "a ticket has no slack");

/* Importers map this, and so know with no message whether a ticket is still good. */
struct dw_export_state {
    /* Sequentially consistent: an importer that sees either change sees what came before it. */
    _Atomic uint64_t serial;
    _Atomic uint64_t ready; /* The serial, once the event has been recorded for it. */
};

enum { DW_EXPORT_SLOTS = 65536 };

#define DW_EXPORT_TABLE_BYTES (DW_EXPORT_SLOTS * sizeof(struct dw_export_state))

/* One connection carries one request, and a struct dw_export_reply. If that is no error, a message
 * follows with the bytes that were read, or with one byte and the descriptors, if there are any. */
enum dw_topic {
    DW_ASK_TABLE, /* The export table, and a pipe that hangs up when the exporter ends. */
    DW_ASK_FRESH, /* Whether the memory is still the one that was exported. */
    DW_ASK_PIECE, /* The mapping that starts at `address`. */
    DW_ASK_READY, /* -EAGAIN until the event has completed. */
    DW_ASK_READ,  /* `len` bytes at `address`. */
    DW_ASK_WRITE, /* Likewise. They follow the request, in one message. */
};

/* The most that one request reads or writes. It fits in a socket's buffer. */
#define DW_ASK_BYTES (64 * DW_KIB)

struct dw_export_request {
    uint32_t version;
    uint32_t topic;
    uint64_t secret[2];
    uint64_t serial;
    uint64_t slot;
    uint64_t address;
    uint64_t len;
};

struct dw_export_reply {
    int64_t err;
    uint64_t size;
    char why[240];
};

uint64_t dw_ticket_checksum(const struct dw_ticket *ticket);

/* Fills in the first four members, and the checksum. */
void dw_ticket_seal(struct dw_ticket *ticket);
int dw_ticket_read(const void *bytes, size_t len, struct dw_ticket *ticket);

bool dw_ticket_is_own(const struct dw_ticket *ticket);

#endif
