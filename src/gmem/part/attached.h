/* Parts that their programs own. Only the owner has one mapped, so it is remote to all other ranks,
 * even on its node. It must also be left alone once its memory is destroyed. */
#ifndef DW_GMEM_PART_ATTACHED_H
#define DW_GMEM_PART_ATTACHED_H

#include "gmem/part/process.h"
#include "gmem/part/remote.h"

/* The ways to a part that go round its owner's helper. */
struct dw_owner {
    uint64_t address;
    struct dw_process_mark mark; /* For the ranks of its node. */
    uint64_t registered;         /* For the others: whether its contact has a key. */
};

/* What each rank tells all. */
struct dw_attachment {
    uint64_t size;
    struct dw_part_contact contact;
    struct dw_owner owner;
};

/* A word of struct dw_process_part, on a line of its own. */
struct dw_gate {
    alignas(DW_LINE) _Atomic uint32_t word;
};

struct dw_attached {
    /* These three are the node's, and follow the table of parts. */
    struct dw_gate *closed; /* One for all parts: only a broken team closes any. */
    struct dw_gate *inside; /* By local rank. */
    struct dw_owner *owners;

    /* The same pair for RMA, in this process. */
    _Atomic bool rma_closed;
    _Atomic uint32_t rma_inside;
    uint64_t key; /* Of this rank's part. */

    char *header; /* Of this rank's part, which no other process sees. */
    struct dw_process_mark mark;
    _Atomic uint8_t access[]; /* By local rank. */
};

/* Give the memory its record, with a header of that length. */
int dw_attached_create(struct dowel_gmem *gmem, uint64_t header_len);
/* Takes NULL too. */
void dw_attached_free(struct dw_attached *attached);

/* The room that the node's lists need, and where they are. */
uint64_t dw_attached_shared_bytes(const struct dowel_team *team);
void dw_attached_share(struct dowel_gmem *gmem, char *shared);

/* Open host memory to the kernel's copies and to RMA, as far as each is of use and possible. */
void dw_attached_expose(struct dowel_gmem *gmem, struct dw_attachment *own);

/* On a broken team, whose other ranks may be at work: return once none of them can touch this
 * rank's part but through its port. */
void dw_attached_withdraw(struct dowel_gmem *gmem);

/* In words, how this process gets a part's bytes. */
const char *dw_attached_way(const struct dowel_gmem *gmem, int rank);

extern const struct dw_port_ops dw_attached_server_ops;

#endif
