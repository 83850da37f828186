/* Compiled with -mavx512f -mavx512dq. */
#include <stddef.h>

#define WIDTH ((size_t)64)

#include "simd/add_kernels.h"
#include "simd/combine_kernels.h"
#include "simd/copy_kernel.h"

const struct dw_kernels dw_kernels_avx512 = {
    .name = "avx512", COPY_KERNELS, ADD_KERNELS, COMBINE_KERNELS};
