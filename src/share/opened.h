/* The reader's side: a range that this process has opened, and its owner. */
#ifndef DW_SHARE_OPENED_H
#define DW_SHARE_OPENED_H

#include "gmem/part/process.h"
#include "share/staging.h"

/* A peer that this endpoint has dialled. It lasts as long as the openings, each of which holds it.
 */
struct dw_share_owner {
    int peer;
    struct dowel_team *team;
    _Atomic uint8_t access; /* As in struct dw_process_part. */
    struct dw_file_maps maps;
    struct dw_staging staging;

    /* The endpoint's lock guards the rest. */
    size_t nopenings;
    struct dw_link imports; /* That are open. */
    size_t first_free;      /* No earlier word below has a bit that is 0. */
    uint64_t gates_taken[]; /* Only if it is local. */
};

struct dw_opened {
    struct dw_sharing sharing;
    struct dowel_gmem *gmem;
    struct dowel_endpoint *endpoint;
    struct dw_share_owner *owner;
    uint32_t gate_number;
    bool has_staged;            /* Since the slots were last trimmed. Guarded as they are. */
    struct dw_open_reply reply; /* Its offers are only those that this process can take up. */

    /* Its two words are those of the shared gate, or else of the one below. */
    struct dw_process_part process;
    struct dw_share_gate own_gate;
    struct dw_share_import import;
    /* The opening's port, once the reply has been read; until the key is returned. Sequentially
     * consistent, so that either a callback that closes the gate or the opener sees the other. */
    _Atomic uint64_t unclosed_port;
};

/* owners.c */

/* Count an opening of a peer that is held, and pick its gate. */
int dw_share_owner_join(struct dw_opened *opened, int peer);
/* Before that hold is dropped, and after the owner has been told. */
void dw_share_owner_leave(struct dw_opened *opened);

#endif
