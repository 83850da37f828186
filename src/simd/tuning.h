/* Which way to copy and add is fastest. That differs between vendors and between their generations,
 * and a virtual machine may hide both, so it is timed. All ways give the same bits. */
#ifndef DW_SIMD_TUNING_H
#define DW_SIMD_TUNING_H

#include <stdalign.h>
#include <stdatomic.h>

#include "simd/simd.h"

/* From here on a copy and its source no longer fit the first-level cache. */
#define DW_BULK_LEAST (32 * DW_KIB)

/* The fastest kernels. The first call times them, for about 0.2 ms, and also sets the length from
 * which they use the string instruction. */
const struct dw_kernels *dw_kernels_tune(void);

/* Relaxed: any value gives the right bytes. */
extern _Atomic size_t dw_shortest_string;

DW_INLINE size_t dw_strings_from(void)
{
    return atomic_load_explicit(&dw_shortest_string, memory_order_relaxed);
}

/* At these distances some CPUs move a string a byte at a time. */
DW_INLINE bool dw_strings_stall(const char *dst, const char *src)
{
    return ((uintptr_t)dst - (uintptr_t)src - 1) % 4096 < DW_LINE - 1;
}

/* As memcpy(), of a cache line or more, by the CPU's string instruction if it has one. */
DW_INLINE void dw_copy_string(char *dst, const char *src, size_t len)
{
#if defined(__x86_64__)
    /* It is fastest into whole lines. */
    const size_t head = -(uintptr_t)dst % DW_LINE;

    if (head)
        memcpy(dst, src, DW_LINE);
    dst += head;
    src += head;
    len -= head;
    __asm__ volatile("rep movsb" : "+D"(dst), "+S"(src), "+c"(len) : : "memory");
#else
    memcpy(dst, src, len);
#endif
}

/* A choice between two ways that is made on the program's own copies of about one length, since a
 * trial on others would take milliseconds. It starts zeroed. Relaxed: a race only spoils a trial.
 */
struct dw_trial {
    alignas(DW_LINE) _Atomic uint32_t copies;
    _Atomic uint64_t least[2]; /* The cost of each way in the last trial. */
};

struct dw_trial_step {
    bool second; /* The way to take. */
    bool timed;  /* Give its cost to dw_trial_record(). */
};

struct dw_trial_step dw_trial_next(struct dw_trial *trial);
void dw_trial_record(struct dw_trial *trial, bool second, uint64_t cost);

#endif
