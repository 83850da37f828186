/* Finding, reserving and mapping a block of shared memory for each rank, on all ranks or on none.
 */
#ifndef DW_JOB_ALLOC_H
#define DW_JOB_ALLOC_H

#include "job/scratch.h"
#include "os/memory_limits.h"

/* What a rank claims (room.h), and of which limits. */
struct dw_room_request {
    uint64_t bytes;
    uint64_t limit_ids[DW_MAX_LIMITS];
};

/* One rank's block. */
struct dw_placement {
    uint64_t asked; /* The size that the program named. */
    struct dw_block block;
    int32_t group;          /* A rank maps the blocks of its own group. */
    int32_t order;          /* The caller's own. */
    struct dw_block common; /* For all of its node's ranks. Only the first of them has one. */
    uint64_t missing;

    struct dw_room_request room; /* Told only if some rank needs new pages. */
    uint64_t huge_bytes;         /* Told only if some block is large. */
};

/* A node's common block, as one of its ranks has it. */
struct dw_common {
    struct dw_block block;
    char *base; /* NULL if there is none. */
};

/* All ranks' blocks, as one rank has them during the call. */
struct dw_placed {
    struct dw_placement own;
    struct dw_placement *by_rank; /* In the scratch, as is the next. */
    void *extra;
    struct dw_scratch scratch;
    char **bases;      /* By local rank. NULL for a block that is empty, or another group's. */
    bool as_preferred; /* All of them are (dw_heap_maps_preferred()). */
    struct dw_common common;
    uint64_t page_tables; /* Promised (room.h). Whoever keeps the blocks forgets them. */
};

/* Part of a collective call. err is this rank's result so far. request gives the first five
 * members, with only the blocks' lengths. The new block may share bytes with old, which stay as
 * they are; if there is no old, it is zeroed before any rank returns. A common block is always new,
 * and zeroed. `extra` gets so many bytes for each rank, for one more allgather. */
int dw_place(struct dowel_team *team, int err, struct dw_placement request,
             const struct dw_block *old, size_t extra, struct dw_placed *placed);

/* After a success, call one of these: keep the blocks, or give them up where all ranks do. Both
 * close the scratch. */
void dw_placed_close(const struct dowel_team *team, const struct dw_placed *placed);
void dw_unplace(struct dowel_team *team, struct dw_block kept, const struct dw_placed *placed);

/* No rank of the node uses it any more, unless the team is broken; it then keeps its contents. */
void dw_common_release(const struct dowel_team *team, struct dw_common common);

void dw_block_zero(struct dw_job *job, struct dw_block block, char *base);

/* Free a block, except for the bytes that it shares with kept. */
void dw_block_drop(struct dw_job *job, struct dw_block block, struct dw_block kept);

/* address is any byte of that rank's block. */
void dw_block_unmap(const struct dowel_team *team, int rank, const char *address);

#endif
