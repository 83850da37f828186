/* An object's state for each thread, which that thread changes with plain stores. Another thread
 * that needs an exact view of it pays for both, with dw_per_thread_order(). */
#ifndef DW_UTIL_PER_THREAD_H
#define DW_UTIL_PER_THREAD_H

#include "util/store.h"
#include "util/thread.h"

/* The first member of each state. A state passes to the next thread that gets its index. */
struct dw_thread_state {
    struct dw_thread_state *next;
};

struct dw_per_thread {
    /* By thread index. A forked child finds zeros here, and so takes the slow paths. */
    struct dw_thread_state **of_thread;
    /* The same table if TLS is static, and otherwise one that stays zero. */
    struct dw_thread_state **of_thread_if_static;
    /* The rest is guarded by the object's lock. */
    struct dw_thread_state *all;
    struct dw_store store;
    bool usable; /* Otherwise no thread gets a state. */
};

int dw_per_thread_init(struct dw_per_thread *states);
void dw_per_thread_destroy(struct dw_per_thread *states);

/* Give the calling thread a zeroed state, if it has an index and no state, and can have one. Call
 * dw_thread_register() first, and then take the lock. */
void dw_per_thread_join(struct dw_per_thread *states, size_t size);

/* A full memory barrier in every other thread that has a state. Needs the lock. */
void dw_per_thread_order(const struct dw_per_thread *states);

/* The calling thread's state, or NULL. */
DW_INLINE void *dw_per_thread_own(const struct dw_per_thread *states)
{
    return states->of_thread[dw_thread_index];
}

/* The same where that takes no call, and otherwise NULL. It spares fast paths a test. */
DW_INLINE void *dw_per_thread_own_if_static(const struct dw_per_thread *states)
{
#ifdef DW_OWN_TLS_DESCRIPTOR
    uint64_t index;

    /* Compilers would load the thread pointer first. */
    __asm__ volatile("movzwl %%fs:(%1), %k0" : "=r"(index) : "r"(dw_tls_index_offset));
    return states->of_thread_if_static[index];
#else
    return dw_per_thread_own(states);
#endif
}

#endif
