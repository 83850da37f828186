/* Compiled with -mavx2. */
#include <stddef.h>

#define WIDTH ((size_t)32)

#include "simd/add_kernels.h"
#include "simd/combine_kernels.h"
#include "simd/copy_kernel.h"

const struct dw_kernels dw_kernels_avx2 = {
    .name = "avx2", COPY_KERNELS, ADD_KERNELS, COMBINE_KERNELS};
