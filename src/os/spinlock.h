/* A mutex between threads, for sections of nanoseconds. Taking it costs one atomic instruction, and
 * dropping it none. */
#ifndef DW_OS_SPINLOCK_H
#define DW_OS_SPINLOCK_H

#include "os/wait.h"
#include "util/compiler.h"

/* Starts zeroed. */
struct dw_spinlock {
    _Atomic bool held;   /* Taken with acquire, and dropped with release. */
    _Atomic bool wanted; /* Somebody waits: let them go first. Relaxed, since it is only a hint. */
};

void dw_spinlock_take_slowly(struct dw_spinlock *lock);

DW_INLINE bool dw_spinlock_try(struct dw_spinlock *lock)
{
    return dw_likely(!atomic_load_explicit(&lock->wanted, memory_order_relaxed)) &&
           dw_likely(!atomic_exchange_explicit(&lock->held, true, memory_order_acquire));
}

DW_INLINE void dw_spinlock_take(struct dw_spinlock *lock)
{
    if (!dw_spinlock_try(lock))
        dw_spinlock_take_slowly(lock);
}

DW_INLINE void dw_spinlock_drop(struct dw_spinlock *lock)
{
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

#endif
