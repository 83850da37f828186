#ifndef DW_GPU_COPY_H
#define DW_GPU_COPY_H

#include "gpu/gpu.h"

/* As dowel_gpu_copy(), through the driver alone. Sets no operation's name. */
int dw_gpu_copy(struct dowel_gpu *gpu, void *dst, const void *src, size_t len);

/* Queue a copy in a stream of the current context, which is that of an end on a device. Neither end
 * needs several contexts. */
int dw_gpu_queue_copy(void *dst, const struct dw_allocation *to, const void *src,
                      const struct dw_allocation *from, size_t len, void *stream);

#endif
