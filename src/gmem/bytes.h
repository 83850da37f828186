/* Touching bytes that may be a GPU's, in a part of this node or in a caller's buffer. Only the
 * paths that check a part's reach may go round these. */
#ifndef DW_GMEM_BYTES_H
#define DW_GMEM_BYTES_H

#include "gmem/devices.h"
#include "gmem/gmem.h"
#include "gpu/add.h"
#include "gpu/copy.h"

static inline struct dowel_gpu *dw_gmem_gpu(const struct dowel_gmem *gmem)
{
    return dw_unlikely(gmem->devices) ? gmem->devices->gpu : NULL;
}

/* The part is near. NULL unless it is on a device. */
static inline char *dw_part_on_device(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    if (dw_likely(!gmem->devices))
        return NULL;
    return gmem->devices->parts[gmem->team->members[dw_part_rank(gmem, part)].seat].bytes;
}

static inline char *dw_part_bytes(const struct dowel_gmem *gmem, const struct dw_part *part,
                                  uint64_t offset)
{
    char *const device = dw_part_on_device(gmem, part);

    return (device ? device : part->data) + (offset - part->start);
}

DW_INLINE int dw_bytes_copy(const struct dowel_gmem *gmem, void *dst, const void *src, size_t len)
{
    if (dw_gmem_gpu(gmem))
        return dw_gpu_copy(gmem->devices->gpu, dst, src, len);
    dw_copy(gmem->kernels, dst, src, len);
    return 0;
}

/* At most a chunk. */
static inline int dw_bytes_add(const struct dowel_gmem *gmem, const struct dw_sum *sum, char *dst,
                               const char *src, size_t len)
{
    _Static_assert(DW_GPU_ADD_MAX / DW_CHUNK >= 1, "a chunk must fit in one launch"); // NOLINT

    if (dw_gmem_gpu(gmem))
        return dw_gpu_add(gmem->devices->gpu, gmem->kernels, dst, src, len, sum->type,
                          sum->scaled ? sum->scale : NULL);
    sum->add(dst, src, len, sum->scale);
    return 0;
}

#endif
