#ifndef DW_GMEM_COPY_H
#define DW_GMEM_COPY_H

#include "gmem/gmem.h"

enum dw_direction { DW_GET, DW_PUT };

/* Copy a valid range, across any number of near parts, to or from a buffer outside it. */
int dw_copy_range(const struct dowel_gmem *gmem, enum dw_direction direction, uint64_t offset,
                  char *buf, uint64_t len);

/* Any valid range, where the buffer is itself in it, so that one piece could overwrite the next
 * one's source. */
int dw_copy_aliased(const struct dowel_gmem *gmem, enum dw_direction direction, uint64_t offset,
                    char *buf, uint64_t len);

#endif
