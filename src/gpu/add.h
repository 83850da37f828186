#ifndef DW_GPU_ADD_H
#define DW_GPU_ADD_H

#include "gpu/gpu.h"
#include "simd/simd.h"

/* The most that one call adds. */
#define DW_GPU_ADD_MAX (64 * DW_KIB)

/* The kernels, as text that ends in a zero. */
extern const char dw_add_ptx[];

/* Load the kernels for the context of some device memory. The driver holds up every thread until
 * that context's running kernels end, so it is best done while no lock is held. */
int dw_gpu_prepare_sums(struct dowel_gpu *gpu, const void *device);

/* dst += src, or dst += *scale * src, with the bits that the CPU's kernels give. Either may be host
 * or device memory, and they are apart. Nothing else may be updating dst, which is aligned. */
int dw_gpu_add(struct dowel_gpu *gpu, const struct dw_kernels *kernels, char *dst, const char *src,
               size_t len, enum dowel_type type, const void *scale);

#endif
