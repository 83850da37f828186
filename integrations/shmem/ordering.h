/* Which segments have operations under way, and completing or ordering those. */
#ifndef DWS_ORDERING_H
#define DWS_ORDERING_H

#include "segment.h"

/* Beside the segments' bits: a PE of this node is among the targets, so that a store through a
 * pointer could overtake the operation. */
#define DWS_NEAR_BIT ((uint64_t)1 << DWS_SEGMENTS)

struct dws_outstanding {
    _Alignas(64) _Atomic uint64_t dirty; /* With operations that no quiet has begun to flush. */
    _Atomic uint64_t used;               /* That have ever been dirty. */
    _Atomic unsigned flushers;           /* Threads that may have taken bits from dirty. */
};

extern struct dws_outstanding dws_outstanding __attribute__((visibility("hidden")));

void dws_flush(const char *call);
/* Returns once no thread can flush the segment any more. */
void dws_ordering_forget(const struct dws_segment *segment);

/* Orders earlier stores before later loads. */
DWS_INLINE void dws_cpu_fence(void)
{
#if defined(__x86_64__)
    /* Several times faster than mfence. Adding zero below the stack pointer changes nothing. */
    __asm__ volatile("lock addl $0, -64(%%rsp)" : : : "memory", "cc");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* After an operation that Dowel may finish later. */
DWS_INLINE void dws_mark(const struct dws_segment *segment, int pe)
{
    const uint64_t bits = segment->bit | (segment->parts[pe].near ? DWS_NEAR_BIT : 0);

    /* A thread that takes the bits after this one has seen them must find the operation. */
    if (dws.thread_level == SHMEM_THREAD_MULTIPLE)
        dws_cpu_fence();
    if ((dws_outstanding.dirty & bits) != bits) {
        if ((dws_outstanding.used & bits) != bits)
            dws_outstanding.used |= bits;
        dws_outstanding.dirty |= bits;
    }
}

DWS_INLINE bool dws_is_quiet(void)
{
    return !dws_outstanding.dirty && !dws_outstanding.flushers;
}

/* A quiet, less the CPU's fence, for a caller that goes on to synchronize through Dowel. */
DWS_INLINE void dws_complete(const char *call)
{
    if (dws_unlikely(!dws_is_quiet() || !dws.npes))
        dws_flush(call);
}

#endif
