/* What all parts on this node have in common: their latches and tables are in shared memory. */
#ifndef DW_GMEM_PART_NEAR_H
#define DW_GMEM_PART_NEAR_H

#include "gmem/part/bytes.h"
#include "gmem/part/part.h"

int dw_near_add(struct dw_transfer *t, const struct dw_part *part, struct dw_series series);
int dw_near_change(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                   struct dw_change change, int64_t *old);
bool dw_near_has_no_views(struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_range range);
int dw_near_check_views(struct dowel_gmem *gmem, const struct dw_part *part, struct dw_range range);
int dw_near_retry(struct dowel_gmem *gmem, struct dw_request *request, struct dw_backlog *backlog,
                  bool waits);
int dw_near_lock_step(struct dw_lock_call *call, const struct dw_part *part, enum dw_lock_step step,
                      int *state);

#define DW_NEAR_PART_OPS                                                                \
    .add = dw_near_add, .change = dw_near_change, .has_no_views = dw_near_has_no_views, \
    .check_views = dw_near_check_views, .retry = dw_near_retry, .lock_step = dw_near_lock_step

/* As dw_near_change(), but gives -EAGAIN, and the view, in place of waiting. */
int dw_near_try_change(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                       struct dw_change change, int64_t *old, struct dw_range *view);

#endif
