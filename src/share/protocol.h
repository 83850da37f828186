/* What readers and owners say to each other, besides the records of gmem/part/wire.h.
 *
 * A share has a port, whose number is its id, and which only answers DW_OPEN. Each opening gets a
 * port of its own there, which serves only its reader. DW_WIRE_VERSION covers these formats. */
#ifndef DW_SHARE_PROTOCOL_H
#define DW_SHARE_PROTOCOL_H

#include <dowel/gpu.h>

#include "gmem/part/wire.h"
#include "net/listen.h"
#include "os/process_memory.h"

enum dw_share_verb {
    DW_OPEN_SHARE = DW_GMEM_VERBS, /* A struct dw_open_request, and a struct dw_open_reply. */
    /* To an opening: a struct dw_staged_request, up to its last run. */
    DW_STAGED_GET, /* The owner fills the slot with the runs. */
    DW_STAGED_PUT, /* It empties the slot into them. */
    /* These two are control records, with no body. */
    DW_CLOSE_SHARE, /* To an opening: its reader will begin nothing more on the range. */
    DW_RETURN_KEY,  /* To a reader: refuse calls, finish all RMA, end an import, and close. */
};

enum dw_gate_state { DW_GATE_OPEN, DW_GATE_DESTROYED, DW_GATE_DISCONNECTED };

/* The memory that an owner shares with a reader of its machine has a gate for each opening, which
 * the reader picks. gmem/part/process.h says how it is used. Neither side trusts it. */
struct dw_share_gate {
    _Atomic uint32_t closed; /* An enum dw_gate_state. Only the owner writes it. */
    _Atomic uint32_t inside;
};

/* After the gates come the slots of staging.h. With fewer, both sides would fight for lines that
 * are still in the other's own cache. */
enum { DW_SLOTS = 8, DW_SLOT_RUNS = 256 };
#define DW_SLOT_BYTES (128 * DW_KIB)
#define DW_GATES_BYTES (DW_SHARED_BYTES - DW_SLOTS * DW_SLOT_BYTES)

struct dw_staged_request {
    uint32_t slot;
    uint32_t count;
    struct dw_staged_run {
        uint64_t offset;
        uint64_t len;
    } runs[DW_SLOT_RUNS];
};

/* A reader's further openings go through the helper. */
enum { DW_GATES = DW_GATES_BYTES / sizeof(struct dw_share_gate), DW_NO_GATE = DW_GATES };

/* NULL for a remote peer, or a number that is no gate's. */
static inline struct dw_share_gate *dw_share_gate_at(const struct dw_net *net, int peer,
                                                     uint32_t number)
{
    struct dw_share_gate *const gates = dw_net_shared(net, peer);

    return gates && number < DW_GATES ? &gates[number] : NULL;
}

struct dw_open_request {
    uint64_t secret[2];
    uint64_t port; /* The reader's. */
    uint32_t gate; /* One that it does not use, or DW_NO_GATE. */
    uint32_t unused;
};

/* What the owner offers besides its helper. */
enum dw_offers {
    DW_OFFERS_GATE = 1,    /* It honours the gate, and there is an address and a mark. */
    DW_OFFERS_KERNEL = 2,  /* The kernel can copy at that address. */
    DW_OFFERS_RMA = 4,     /* There is a key. */
    DW_OFFERS_FILE = 8,    /* A descriptor has been passed, with the opening's port as its tag. */
    DW_OFFERS_DEVICE = 16, /* There is a GPU's ticket. */
};

struct dw_open_reply {
    uint64_t port; /* The opening's. */
    uint64_t size;
    uint64_t address; /* Or only its low bits. */
    uint32_t rights;
    uint32_t offers;
    struct dw_process_mark mark;
    struct dw_remote_mr mr;
    uint64_t file_offset;
    uint64_t on_device;
    struct dowel_ticket ticket;
};

#endif
