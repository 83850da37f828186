/* Each thread counts its calls on each global memory by itself, so that small operations share no
 * cache line. The creating thread's counters are in the memory's handle. Any other thread has a
 * table of fixed size (util/thread.h), in which memories displace each other's counts. */
#ifndef DW_GMEM_COUNTERS_H
#define DW_GMEM_COUNTERS_H

#include "gmem/gmem.h"
#include "util/thread.h"

/* Each kind of transfer is followed by its bytes. One word costs one count, in place of two. */
enum dw_counter {
    DW_GETS,
    DW_GET_BYTES,
    DW_PUTS,
    DW_PUT_BYTES,
    DW_ACCUMULATES,
    DW_ACCUMULATE_BYTES,
    DW_WORD_GETS,
    DW_WORD_PUTS,
    DW_WORD_ACCUMULATES,
    DW_ATOMICS,
    DW_SIGNALS_SENT,
    DW_OBTAINS,
    DW_RELEASES,
    DW_COUNTERS
};

/* Written by one thread; atomic only so that others may read. Relaxed: they are only counters. */
struct dw_counters {
    _Atomic uint64_t counts[DW_COUNTERS];
};

struct dw_counter_slot {
    struct dw_counters counters;
    /* Whose counts these are, or NULL. Relaxed: it changes under the slot's lock (counters.c). */
    const struct dowel_gmem *_Atomic gmem;
};

/* Give the calling thread counters for gmem. They last until it enrols for another memory. */
int dw_thread_enrol_slowly(const struct dowel_gmem *gmem);

DW_INLINE struct dw_counters *dw_home_counters(const struct dowel_gmem *gmem)
{
    if (!gmem->home_counters)
        __builtin_unreachable();
    return gmem->home_counters;
}

/* The calling thread's counters, or NULL if it has yet to enrol. */
DW_INLINE struct dw_counters *dw_counters_in(const struct dw_thread *self,
                                             const struct dowel_gmem *gmem)
{
    if (dw_likely(self == gmem->home))
        return dw_home_counters(gmem);
    if (!self->counters)
        return NULL;

    struct dw_counter_slot *const slot = (void *)((char *)self->counters + gmem->counters_offset);

    return atomic_load_explicit(&slot->gmem, memory_order_relaxed) == gmem ? &slot->counters : NULL;
}

DW_INLINE struct dw_counters *dw_counters_of(const struct dowel_gmem *gmem)
{
    if (dw_likely(dw_self_if_static() == gmem->home))
        return dw_home_counters(gmem);
    return dw_counters_in(dw_self, gmem);
}

DW_INLINE int dw_thread_enrol(const struct dowel_gmem *gmem)
{
    return dw_likely(dw_counters_of(gmem)) ? 0 : dw_thread_enrol_slowly(gmem);
}

DW_INLINE void dw_counter_add(struct dw_counters *counters, size_t counter, uint64_t amount)
{
    _Atomic uint64_t *const count = &counters->counts[counter];

    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

DW_INLINE void dw_count(struct dw_counters *counters, enum dw_counter counter)
{
    dw_counter_add(counters, counter, 1);
}

DW_INLINE void dw_count_transfer(struct dw_counters *counters, enum dw_counter kind, uint64_t len)
{
    dw_counter_add(counters, kind, 1);
    dw_counter_add(counters, (size_t)kind + 1, len);
}

/* Give gmem counts of zero in every thread, and make the caller its home. */
int dw_counters_open(struct dowel_gmem *gmem);
void dw_counters_close(const struct dowel_gmem *gmem);

/* No thread can enrol from now on, which shuts every path to the parts and costs the others
 * nothing. */
void dw_counters_refuse(struct dowel_gmem *gmem, int err);

struct dw_traffic {
    uint64_t calls;
    uint64_t bytes;
};

/* Add the transfers of one kind, whose single words are counted apart. */
void dw_traffic_add(struct dw_traffic *traffic, const uint64_t *calls_and_bytes, uint64_t words);

/* Add gmem's counts to its job's. */
void dw_counters_retire(const struct dowel_gmem *gmem);

/* Add up all threads' counts. */
void dw_counters_sum(const struct dowel_gmem *gmem, uint64_t sums[DW_COUNTERS]);

#endif
