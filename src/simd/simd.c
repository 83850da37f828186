#include "simd/simd.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* From Zen 5 on, `rep movsb` beats vector loops at sizes where glibc has stopped using it. */
static bool strings_are_fastest(void)
{
    enum { UNKNOWN, NO, YES, ZEN5 = 0x1a };
    static _Atomic int known; /* Relaxed: every thread works out the same answer. */
    int answer = atomic_load_explicit(&known, memory_order_relaxed);

    if (answer == UNKNOWN) {
        unsigned regs[4] = {0};

        __get_cpuid(1, &regs[0], &regs[1], &regs[2], &regs[3]);

        const unsigned family = (regs[0] >> 8 & 0xfU) + (regs[0] >> 20 & 0xffU);

        answer = __builtin_cpu_is("amd") && family >= ZEN5 ? YES : NO;
        atomic_store_explicit(&known, answer, memory_order_relaxed);
    }
    return answer == YES;
}
#endif

void dw_copy_bulk(char *dst, const char *src, size_t len)
{
#if defined(__x86_64__)
    if (strings_are_fastest()) {
        __asm__ volatile("rep movsb" : "+D"(dst), "+S"(src), "+c"(len) : : "memory");
        return;
    }
#endif
    memcpy(dst, src, len);
}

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
    const char *const wanted = getenv("DOWEL_SIMD");
    const struct dw_kernels *candidate;

    for (size_t i = 0; (candidate = dw_kernels_usable(i)); i++) {
        if (!wanted || !*wanted || strcasecmp(wanted, candidate->name) == 0) {
            *kernels = candidate;
            return 0;
        }
    }
    return dw_fail(-EINVAL,
                   "DOWEL_SIMD is \"%s\"; use portable, avx2 or avx512, up to this CPU's best, %s",
                   wanted, dw_kernels_usable(0)->name);
}
