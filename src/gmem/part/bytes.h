/* Touching bytes that may be a GPU's, in a part of this node or in a caller's buffer. Only the
 * paths that check that a part is direct may go round these. */
#ifndef DW_GMEM_PART_BYTES_H
#define DW_GMEM_PART_BYTES_H

#include "gmem/gmem.h"
#include "gmem/part/device.h"
#include "gmem/part/wire.h"
#include "gpu/copy.h"

/* NULL unless this rank's own part or buffers may be on a device. */
static inline struct dowel_gpu *dw_buffer_gpu(const struct dowel_gmem *gmem)
{
    return dw_unlikely(gmem->devices) && gmem->context ? gmem->devices->gpu : NULL;
}

/* The part is near. NULL unless it is on a device. */
static inline char *dw_part_on_device(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    if (dw_likely(!gmem->devices))
        return NULL;
    return gmem->devices->parts[part - gmem->parts].bytes;
}

static inline char *dw_part_bytes(const struct dowel_gmem *gmem, const struct dw_part *part,
                                  uint64_t offset)
{
    char *const device = dw_part_on_device(gmem, part);

    return (device ? device : part->data) + (offset - part->start);
}

/* Between host memory, and a buffer or this rank's own part. */
DW_INLINE int dw_bytes_copy(const struct dowel_gmem *gmem, void *dst, const void *src, size_t len)
{
    if (dw_buffer_gpu(gmem))
        return dw_gpu_copy(gmem->devices->gpu, dst, src, len);
    dw_copy(gmem->kernels, dst, src, len);
    return 0;
}

/* These two are device.c's, for a memory that has devices. RMA reaches none. */
int dw_device_add(const struct dowel_gmem *gmem, const struct dw_part *part,
                  const struct dw_sum *sum, char *dst, const char *src, size_t len);
bool dw_devices_allow_rma(const struct dowel_gmem *gmem, const struct dw_part *part,
                          const void *buf);

/* At most a chunk. */
static inline int dw_bytes_add(const struct dowel_gmem *gmem, const struct dw_part *part,
                               const struct dw_sum *sum, uint64_t offset, const char *src,
                               size_t len)
{
    char *const dst = dw_part_bytes(gmem, part, offset);

    if (part->with_devices)
        return dw_device_add(gmem, part, sum, dst, src, len);
    sum->add(dst, src, len, sum->scale);
    return 0;
}

#endif
