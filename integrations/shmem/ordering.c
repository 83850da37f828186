/* Quiet and fence. All contexts share one record, so each of these calls covers them all. */
#include "ordering.h"

#include <sched.h>

struct dws_outstanding dws_outstanding;

/* Threads that may be in a call on each segment's memory, on behalf of others. */
static _Atomic unsigned visitors[DWS_SEGMENTS];

static void visit(const char *call, uint64_t bits, int (*action)(struct dowel_gmem *))
{
    for (bits &= ~DWS_NEAR_BIT; bits; bits &= bits - 1) {
        const int i = __builtin_ctzll(bits);

        visitors[i]++;
        if (dws_segments[i].size)
            dws_check(call, action(dws_segments[i].gmem));
        visitors[i]--;
    }
}

void dws_ordering_forget(const struct dws_segment *segment)
{
    dws_outstanding.used &= ~segment->bit;
    dws_outstanding.dirty &= ~segment->bit;
    while (visitors[segment - dws_segments])
        sched_yield();
}

void dws_flush(const char *call)
{
    dws_require_job(call);
    dws_outstanding.flushers++;

    uint64_t bits = atomic_exchange(&dws_outstanding.dirty, 0);

    /* Another thread may have taken this one's bits, and still be waiting. */
    if (dws_outstanding.flushers > 1)
        bits |= dws_outstanding.used;
    visit(call, bits, dowel_flush);
    dws_outstanding.flushers--;
}

DWS_NOINLINE static void order(const char *call)
{
    uint64_t bits = dws_outstanding.dirty;

    if (dws_outstanding.flushers)
        bits |= dws_outstanding.used;
    if (bits & DWS_NEAR_BIT || !dws.npes)
        dws_flush(call);
    else
        visit(call, bits, dowel_fence);
}

DWS_INLINE void fence(const char *call)
{
    if (dws_unlikely(!dws_is_quiet() || !dws.npes))
        order(call);
#if defined(__x86_64__)
    atomic_signal_fence(memory_order_release);
#else
    atomic_thread_fence(memory_order_release);
#endif
}

DWS_INLINE void quiet(const char *call)
{
    dws_complete(call);
    dws_cpu_fence();
}

DWS_DEFINE(void, shmem_fence, void)
{
    fence(DWS_CALL);
}

DWS_DEFINE(void, shmem_ctx_fence, shmem_ctx_t ctx)
{
    if (ctx != SHMEM_CTX_INVALID)
        fence(DWS_CALL);
}

DWS_DEFINE(void, shmem_quiet, void)
{
    quiet(DWS_CALL);
}

DWS_DEFINE(void, shmem_ctx_quiet, shmem_ctx_t ctx)
{
    if (ctx != SHMEM_CTX_INVALID)
        quiet(DWS_CALL);
}
