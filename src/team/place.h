/* Finding, reserving and mapping a block of shared memory for each rank, on all ranks or on none.
 */
#ifndef DW_TEAM_PLACE_H
#define DW_TEAM_PLACE_H

#include "base/room.h"
#include "team/team.h"

/* One rank's block. */
struct dw_site {
    uint64_t asked; /* The size that the program named. */
    struct dw_block block;
    int32_t group; /* A rank maps the blocks of its own group. */
    int32_t order; /* The caller's own. */
    uint64_t missing;

    struct dw_room room; /* Told only if some rank needs new pages. */
    char *base;          /* In this process; NULL if it is empty, or another group's or node's. */
};

/* Part of a collective call. err is this rank's result so far. wish gives the first four members,
 * with only the block's length. The new block may share bytes with old, which stay as they are; if
 * there is no old, it is zeroed before any rank returns. The caller frees *placed. */
int dw_place(struct dowel_team *team, int err, struct dw_site wish, const struct dw_block *old,
             struct dw_site **placed);

/* Undo it, where all ranks do. block is this rank's. Frees sites, which may be NULL. */
void dw_unplace(struct dowel_team *team, struct dw_block block, struct dw_block kept,
                struct dw_site *sites);

void dw_block_zero(struct dw_job *job, struct dw_block block, char *base);

/* Free a block, except for the bytes that it shares with kept. */
void dw_block_drop(struct dw_job *job, struct dw_block block, struct dw_block kept);

/* address is any byte of that rank's block. */
void dw_block_unmap(const struct dowel_team *team, int rank, const char *address);

#endif
