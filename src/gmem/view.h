#ifndef DW_GMEM_VIEW_H
#define DW_GMEM_VIEW_H

#include "gmem/part/remote.h"

/* Give the calling thread, which is enrolled, a spare view, so that its first allocates nothing. */
int dw_view_prepare(void);

/* view_lock.c. A read-write view with a part on another node. data is its copy. */
int dw_view_lock_across_nodes(struct dowel_gmem *gmem, const struct dw_claim *claim,
                              struct dw_held *held, char *data);
int dw_view_unlock_across_nodes(struct dowel_gmem *gmem, struct dw_held *held, char *data);

#endif
