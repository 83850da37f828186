/* The protocol for a claim that touches a part on another node. */
#ifndef DW_LOCK_PROTOCOL_H
#define DW_LOCK_PROTOCOL_H

#include "lock/range.h"

enum dw_lock_step {
    DW_LOCK_JOIN,       /* Get in line, and give an enum dw_lock_state. */
    DW_LOCK_WATCH,      /* Give it again, and notify the claim if it gets worse... */
    DW_LOCK_QUERY,      /* ...or only if it is granted. */
    DW_LOCK_COMMIT,     /* Accept a tentative grant... */
    DW_LOCK_STAND_BACK, /* ...or take none for now. */
    DW_LOCK_LEAVE,
    DW_LOCK_RELEASE,
    DW_LOCK_STEPS,
};

/* How steps reach the parts. */
struct dw_lock_channel {
    /* The next wait ends a leave, and the first three, which set state. The rest are posted. */
    int (*send)(struct dw_lock_channel *channel, const struct dw_part *part, enum dw_lock_step step,
                int *state);
    int (*wait)(struct dw_lock_channel *channel);
    const struct dw_claim *claim;
};

int dw_protocol_acquire(struct dw_lock_channel *channel);
int dw_protocol_release(struct dw_lock_channel *channel);

/* Take a step of a claim in one near part. A query that may not grant only keeps its place. */
int dw_protocol_step(const struct dw_claim *claim, const struct dw_part *part,
                     enum dw_lock_step step, bool may_grant);

#endif
