/* Lets ranks sleep until a condition on shared memory holds, with no lock and no lost wake-up.
 *
 * A waiter takes a key, tests its condition, and sleeps on the key. Whoever makes a condition true
 * then signals. A signal after the key was taken changes the count, so that the sleep ends or never
 * begins, even if another waiter has come since. */
#ifndef DW_SHM_EVENT_COUNT_H
#define DW_SHM_EVENT_COUNT_H

#include "os/wait.h"
#include "util/compiler.h"

/* Starts zeroed. */
struct dw_event_count {
    /* Odd while somebody may be asleep, and it only grows. Both sides fence between their write and
     * their read, so the waiter sees the condition or the signaller sees the waiter. */
    _Atomic uint32_t count;
};

/* Returns the key, to sleep with as the value of the futex `count`. An unused one needs no undoing.
 */
static inline uint32_t dw_event_prepare(struct dw_event_count *event)
{
    const uint32_t key = atomic_fetch_or(&event->count, 1) | 1;

    dw_fence();
    return key;
}

/* End the present key, if one has been taken. True obliges the caller to wake its sleepers. */
DW_INLINE bool dw_event_advance(struct dw_event_count *event)
{
    uint32_t seen = atomic_load_explicit(&event->count, memory_order_relaxed);

    /* If the swap fails, another signaller has ended that key, and wakes its sleepers. */
    return dw_unlikely(seen & 1) && atomic_compare_exchange_strong(&event->count, &seen, seen + 1);
}

/* Wake every waiter. With none, it costs a fence and a load. */
DW_INLINE void dw_event_signal(struct dw_event_count *event)
{
    dw_fence();
    if (dw_event_advance(event))
        dw_futex_wake(&event->count);
}

#endif
