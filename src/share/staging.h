/* Long transfers on one machine, through a staging buffer that both sides map. One side fills a
 * slot while the other empties an earlier one. Two copies on two cores take half as long as the
 * kernel's one, which has to pin every page. */
#ifndef DW_SHARE_STAGING_H
#define DW_SHARE_STAGING_H

#include "share/endpoint.h"

struct dw_opened;
struct dw_shape;

/* What a reader keeps for each owner. Starts zeroed. */
struct dw_staging {
    _Atomic bool taken; /* Sequentially consistent. It guards the slots, and the rest. */
    uint64_t last_used;
    uint64_t paused_until; /* The owner has been slow, so the kernel does the work. */
};

/* As the move() of struct dw_sharing_ops. */
int dw_staging_move(struct dw_opened *opened, const struct dw_transfer *t,
                    const struct dw_shape *shape);

/* The wakeup of an opening's port, which gives back the slots' pages once they are idle. */
void dw_staging_review(struct dw_opened *opened);
/* Once that port is closed. */
void dw_staging_leave(struct dw_opened *opened);

/* The owner's side, for a range of host memory on which the sender has the right. */
int dw_staging_serve(const struct dw_net *net, const struct dw_rpc *rpc, char *range,
                     uint64_t size);

#endif
