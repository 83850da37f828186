/* Claims that touch a remote part. These need the network's lock. */
#ifndef DW_GMEM_REMOTE_LOCK_H
#define DW_GMEM_REMOTE_LOCK_H

#include "gmem/range_lock.h"

/* Wait for a claim. Unless data is NULL, it gets the bytes. */
int dw_remote_acquire(const struct dw_claim *claim, char *data);

/* Unless data is NULL, write it back first. The last message is posted. */
int dw_remote_release(const struct dw_claim *claim, char *data);

/* -EDEADLK if a view of the calling thread's is in the way of a remote range. */
int dw_remote_refuse_own(const struct dw_remote *remote, struct dw_range wanted);

/* A view's claim, as its process remembers it. */
struct dw_held {
    struct dw_link link;
    const struct dw_claim *claim;
};

/* The same two for a view, and these three take the lock themselves. */
int dw_remote_lock(const struct dw_claim *claim, struct dw_held *held, char *data);
int dw_remote_unlock(struct dw_held *held, char *data);

/* As dw_remote_refuse_own(). */
int dw_remote_check_own(const struct dowel_gmem *gmem, uint64_t offset, uint64_t len);

#endif
