/* For any CPU. 16 B vectors become SSE2 on x86-64 and NEON on Arm. */
#include <stddef.h>

#define WIDTH ((size_t)16)

#include "simd/add_kernels.h"
#include "simd/combine_kernels.h"
#include "simd/copy_kernel.h"

const struct dw_kernels dw_kernels_portable = {
    .name = "portable", COPY_KERNELS, ADD_KERNELS, COMBINE_KERNELS};
