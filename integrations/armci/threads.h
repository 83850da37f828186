/* Per-thread state, so that transfers share no lock, and write no common cache line. */
#ifndef DOWEL_ARMCI_THREADS_H
#define DOWEL_ARMCI_THREADS_H

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "runtime.h"

/* Further threads share these. Unless dwa.threaded, all use the first, and take no lock. */
enum { DWA_THREADS = 64 };

struct dwa_allocation_list {
    struct dwa_allocation **items;
    size_t count;
    size_t capacity;
};

struct dwa_thread {
    /* Guards the next four. Never held across a call to Dowel. */
    alignas(128) pthread_mutex_t lock;
    struct dwa_allocation_list unfenced;
    struct dwa_request *requests; /* A ring; see handle.c. */
    uint64_t issued;              /* How many requests it has ever taken. */
    uint64_t retired; /* Those up to this one are complete, and their memories may be gone. */

    pthread_rwlock_t asking; /* Read-locked while the thread asks Dowel about a request. */
    _Atomic uint32_t users;
    _Atomic uint32_t polls; /* Relaxed: threads that share it may lose a count. */
};

extern struct dwa_thread dwa_threads[DWA_THREADS] DWA_HIDDEN;

/* How many of them have been in use. */
extern _Atomic size_t dwa_thread_count DWA_HIDDEN;

void dwa_threads_open(void);
void dwa_threads_close(void);

struct dwa_thread *dwa_thread_find(void);

DWA_INLINE struct dwa_thread *dwa_thread_self(void)
{
    return dwa.threaded ? dwa_thread_find() : dwa_threads;
}

/* A program that polls a remote word waits too, and its messages must move meanwhile. */
DWA_INLINE void dwa_polled(void)
{
    struct dwa_thread *const thread = dwa_thread_self();
    const uint32_t polls = atomic_load_explicit(&thread->polls, memory_order_relaxed) + 1;

    atomic_store_explicit(&thread->polls, polls, memory_order_relaxed);
    if (dwa_unlikely(polls % 1024 == 0))
        ARMCIX_Progress();
}

DWA_INLINE void dwa_lock(pthread_mutex_t *lock)
{
    if (dwa.threaded)
        pthread_mutex_lock(lock);
}

DWA_INLINE void dwa_unlock(pthread_mutex_t *lock)
{
    if (dwa.threaded)
        pthread_mutex_unlock(lock);
}

#endif
