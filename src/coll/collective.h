/* Collectives as the library uses them. Each is part of a call that has begun (step.h). */
#ifndef DW_COLL_COLLECTIVE_H
#define DW_COLL_COLLECTIVE_H

#include "coll/step.h"

enum { DW_EVERY_RANK = -1 };

struct dw_reduction {
    dw_combine_fn *combine;
    int root;   /* Or DW_EVERY_RANK. */
    bool exact; /* The order of the terms makes no difference. */
};

int dw_reduce(struct dowel_team *team, const struct dw_reduction *how, const char *in, char *out,
              size_t len);
int dw_broadcast(struct dowel_team *team, char *buf, size_t len, int root);

/* The same among this node's ranks. Their roots are local ranks. A rank that has no use for a
 * broadcast passes NULL. */
int dw_reduce_local(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                    char *out, size_t len);
int dw_broadcast_local(struct dowel_team *team, char *buf, size_t len, int root);

int dw_barrier_local(struct dowel_team *team);

/* Of one fragment. */
int dw_reduce_by_slices(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                        char *out, size_t len);

/* Pass a fragment down the tree, in a step that is open. Only the root's src counts, which may be
 * its payload. Returns where the bytes can be read until the step is finished, or NULL once the
 * team has failed. */
const char *dw_relay(struct dowel_team *team, const struct dw_step *step, int root, const char *src,
                     size_t len);

/* Each rank's bytes go to out at rank * stride. */
int dw_allgather(struct dowel_team *team, const void *in, void *out, size_t len, size_t stride);

/* Refuse a buffer that is NULL, or in which a block of len bytes for each rank cannot fit. */
int dw_blocks_check(const struct dowel_team *team, const void *in, const void *out, size_t len);

/* The buffers of a rank that brings len bytes, which go to own_start among total. */
int dw_allgather_check(const void *in, size_t len, const void *out, size_t own_start, size_t total);

/* A barrier that spreads failure. err is this rank's result so far. Returns 0 if all brought 0.
 * Otherwise a rank that brought an error gets it back, and the others get the lowest such rank's.
 */
int dw_agree(struct dowel_team *team, int err);

/* Begin a call that ends something, and agree that no rank is busy. -EBUSY means that it must stay.
 */
int dw_team_agree_idle(struct dowel_team *team, uint64_t kind, int busy);

/* After a team's last collective: wait until no rank will touch this one's control block again. */
int dw_team_depart(const struct dowel_team *team);

/* In place of that, if the collective has failed here. It may have succeeded on other ranks. */
void dw_team_depart_broken(const struct dowel_team *team);

/* Bracket a public call, for the statistics. team may be NULL. */
DW_INLINE uint64_t dw_timing_begin(const struct dowel_team *team)
{
    return team ? dw_stats_begin(team->stats) : 0;
}

DW_INLINE void dw_timing_end(const struct dowel_team *team, enum dw_stat kind, uint64_t began,
                             uint64_t calls, uint64_t bytes)
{
    if (dw_unlikely(began))
        dw_stats_end(team->stats, kind, began, calls, bytes);
}

#endif
