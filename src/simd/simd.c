#include "simd/simd.h"

#include "simd/tuning.h"
#include "util/error.h"
#include "util/setting.h"

const struct dw_kernels *dw_kernels_usable(size_t index)
{
    const struct dw_kernels *usable[3];
    size_t count = 0;

#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        usable[count++] = &dw_kernels_avx512;
    if (__builtin_cpu_supports("avx2"))
        usable[count++] = &dw_kernels_avx2;
#endif
    usable[count++] = &dw_kernels_portable;
    return index < count ? usable[index] : NULL;
}

int dw_kernels_choose(const struct dw_kernels **kernels)
{
    const char *const wanted = dw_setting_text("DOWEL_SIMD");
    const struct dw_kernels *candidate;

    if (!wanted) {
        *kernels = dw_kernels_tune();
        return 0;
    }
    for (size_t i = 0; (candidate = dw_kernels_usable(i)); i++) {
        if (dw_setting_is(wanted, candidate->name)) {
            *kernels = candidate;
            return 0;
        }
    }
    return dw_fail(
        -EINVAL, "DOWEL_SIMD is \"%s\"; use portable, avx2 or avx512, up to this CPU's widest, %s",
        wanted, dw_kernels_usable(0)->name);
}
