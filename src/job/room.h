/* Whether the machine and the cgroups have room for a creation. What they report as left omits two
 * things, which the node's accounts (shm/node.h) supply: the pages that other creations are about
 * to take, and the page tables that ranks need once they touch what they have mapped. */
#ifndef DW_JOB_ROOM_H
#define DW_JOB_ROOM_H

#include "job/alloc.h"

struct dw_claimed_room {
    uint64_t bytes;
    uint64_t left; /* What the tightest limit had. */
};

/* Part of a collective call, which succeeds on all ranks or on none: claim room for so many bytes
 * of pages and of page tables. */
int dw_room_claim(struct dowel_team *team, struct dw_placement *placements, uint64_t pages,
                  uint64_t tables, struct dw_claimed_room *claimed);

/* The pages are taken and the tables promised, or they never will be. */
void dw_room_end_claim(const struct dw_job *job, const struct dw_claimed_room *claimed);

/* Back one of this rank's blocks, which is mapped at base, in steps that the limits allow. That
 * covers what the accounts do not: other jobs, and a program's own allocations. */
int dw_room_back(struct dw_job *job, struct dw_block block, char *base, uint64_t left);

/* Take the pages of new private memory, in such steps too. It claims nothing, and so waits for
 * nobody. After -ENOMEM some may have been taken. */
int dw_room_fill(const struct dw_job *job, char *base, size_t len);

/* Count page tables against later creations, and stop counting them. */
void dw_room_promise_tables(struct dw_job *job, uint64_t bytes);
void dw_room_forget_tables(struct dw_job *job, uint64_t bytes);

#endif
