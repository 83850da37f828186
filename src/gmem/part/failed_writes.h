/* Writes that have failed after their calls returned. Their thread's later signals to that owner
 * are dropped, until a flush, a test or a wait on the write's memory has told it of an error. All
 * of this needs the stragglers' lock, and has their points: a lane, and then a time. */
#ifndef DW_GMEM_PART_FAILED_WRITES_H
#define DW_GMEM_PART_FAILED_WRITES_H

#include "gmem/part/stragglers.h"

/* list is a memory's. Until its thread is told, it counts among dw_stragglers. False if memory is
 * short. */
bool dw_failed_write_add(struct dw_interval_tree *all, struct dw_failed_write **list,
                         dw_point write, int err);

/* The error of one that a signal at this point follows, or 0. */
int dw_failed_write_before(const struct dw_interval_tree *all, dw_point signal);

/* Let a thread's later signals go. now is in the first of its lanes. */
void dw_failed_writes_end(struct dw_interval_tree *all, struct dw_failed_write *list, dw_point now);

void dw_failed_writes_forget(struct dw_interval_tree *all, struct dw_failed_write **list);

#endif
