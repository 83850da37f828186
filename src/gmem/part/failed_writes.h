/* Writes that have failed after their calls returned. Their thread's later signals to that owner
 * are dropped, until a flush, a test or a wait on the write's memory has told it of an error. All
 * of this needs the stragglers' lock, and has their points: a lane, and then a time. */
#ifndef DW_GMEM_PART_FAILED_WRITES_H
#define DW_GMEM_PART_FAILED_WRITES_H

#include "gmem/part/stragglers.h"

/* Until its thread is told, it counts among dw_stragglers. False if memory is short. */
bool dw_failed_write_add(struct dw_interval_tree *all, struct dowel_gmem *gmem, dw_point write,
                         int err);

/* The error of one that a signal at this point follows, or 0. */
int dw_failed_write_before(const struct dw_interval_tree *all, const struct dw_job *job,
                           dw_point signal);

/* Let this thread's signals go from this time on. */
void dw_failed_writes_end(struct dw_interval_tree *all, const struct dowel_gmem *gmem,
                          struct dw_stamp now);

void dw_failed_writes_forget(struct dw_interval_tree *all, struct dowel_gmem *gmem);

#endif
