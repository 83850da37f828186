/* An object's state for each thread, which that thread changes with plain stores. Another thread
 * that needs an exact view of it pays for both, with dw_per_thread_order(). */
#ifndef DW_BASE_PER_THREAD_H
#define DW_BASE_PER_THREAD_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "base/store.h"

/* A small number among the live threads; 0 until the thread has one. A later thread may get the
 * number of one that has ended, and with it that thread's states. */
extern DW_THREAD_LOCAL uint32_t dw_thread_index __attribute__((visibility("hidden")));

/* The first member of each state. */
struct dw_thread_state {
    struct dw_thread_state *next;
};

struct dw_per_thread {
    /* By thread index. A forked child finds zeros here, and so takes the slow paths. */
    struct dw_thread_state **of_thread;
    /* The rest is guarded by the object's lock. */
    struct dw_thread_state *all;
    struct dw_store store;
    bool usable; /* Otherwise no thread gets a state. */
};

int dw_per_thread_init(struct dw_per_thread *states);
void dw_per_thread_destroy(struct dw_per_thread *states);

/* Give the calling thread an index, if one is left. May allocate. */
void dw_thread_index_claim(void);

/* From now on, advance this counter whenever a thread gets its index. */
void dw_thread_claims_count(_Atomic uint64_t *counter);

/* Give it a zeroed state, if it has an index and no state, and can have one. Needs the lock. */
void dw_per_thread_join(struct dw_per_thread *states, size_t size);

/* A full memory barrier in every other thread that has a state. Needs the lock. */
void dw_per_thread_order(const struct dw_per_thread *states);

/* The calling thread's state, or NULL. */
DW_INLINE void *dw_per_thread_own(const struct dw_per_thread *states)
{
    return states->of_thread[dw_thread_index];
}

#endif
