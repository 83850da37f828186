/* Get and put where some of the parts may be remote, or GPUs are about. */
#ifndef DW_GMEM_REMOTE_COPY_H
#define DW_GMEM_REMOTE_COPY_H

#include "gmem/batch.h"
#include "gmem/copy.h"
#include "gmem/shape.h"

/* The shape has been checked. request is NULL if the call blocks. */
int dw_remote_copy(const struct dowel_gmem *gmem, enum dw_direction direction,
                   const struct dw_shape *shape, uint64_t *request);

/* A valid range, to or from a buffer outside it. Returns when the buffer is free again. */
int dw_remote_copy_range(const struct dowel_gmem *gmem, enum dw_direction direction,
                         uint64_t offset, char *buf, uint64_t len);

/* Add a range inside one remote part to a batch. */
int dw_remote_move(struct dw_batch *batch, enum dw_direction direction, const struct dw_part *part,
                   struct dw_range range, char *buf);

#endif
