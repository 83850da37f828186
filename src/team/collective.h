/* Collectives as the library uses them. Each is part of a call that has begun (step.h). */
#ifndef DW_TEAM_COLLECTIVE_H
#define DW_TEAM_COLLECTIVE_H

#include "team/step.h"

/* Up to this many ranks all hear each other. More form a tree with this many children to a rank. */
enum { DW_FLAT_RANKS = 8 };

enum { DW_EVERY_RANK = -1 };

struct dw_reduction {
    dw_combine_fn *combine;
    int root; /* Or DW_EVERY_RANK. */
};

int dw_reduce(struct dowel_team *team, const struct dw_reduction *how, const char *in, char *out,
              size_t len);
int dw_broadcast(struct dowel_team *team, char *buf, size_t len, int root);

/* The same among this node's ranks. Their roots are seats. */
int dw_reduce_here(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                   char *out, size_t len);
int dw_broadcast_here(struct dowel_team *team, char *buf, size_t len, int root);

/* Each rank's bytes go to out at rank * stride. */
int dw_allgather(struct dowel_team *team, const void *in, void *out, size_t len, size_t stride);

/* A barrier that spreads failure. err is this rank's result so far. Returns 0 if all brought 0.
 * Otherwise a rank that brought an error gets it back, and the others get the lowest such rank's.
 */
int dw_agree(struct dowel_team *team, int err);

/* Begin a call that ends something, and agree that no rank is busy. -EBUSY means that it must stay.
 */
int dw_team_agree_idle(struct dowel_team *team, uint64_t kind, int busy);

/* team may be NULL. */
int dw_team_check_root(const struct dowel_team *team, int root);

#endif
