#ifndef DW_GPU_COPY_H
#define DW_GPU_COPY_H

#include "gpu/gpu.h"

/* As dowel_gpu_copy(), through the driver alone. Sets no operation's name. */
int dw_gpu_copy(struct dowel_gpu *gpu, void *dst, const void *src, size_t len);

#endif
