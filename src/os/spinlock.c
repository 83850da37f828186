#include "os/spinlock.h"

#include <sched.h>

enum { PAUSES = 64, YIELDS = 16 };

#define SLEEP (50 * DW_US)

void dw_spinlock_take_slowly(struct dw_spinlock *lock)
{
    /* The waiter may be queued on this CPU, behind a thread that takes the lock without end. */
    if (atomic_load_explicit(&lock->wanted, memory_order_relaxed))
        sched_yield();
    for (uint32_t tries = 0; atomic_load_explicit(&lock->held, memory_order_relaxed) ||
                             atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
         tries++) {
        if (tries < PAUSES) {
            dw_pause();
            continue;
        }
        atomic_store_explicit(&lock->wanted, true, memory_order_relaxed);
        if (tries < PAUSES + YIELDS)
            sched_yield();
        else
            dw_sleep(SLEEP);
    }
    atomic_store_explicit(&lock->wanted, false, memory_order_relaxed);
}
