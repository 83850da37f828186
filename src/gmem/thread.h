/* What each thread keeps to itself, so that small operations share no cache line and allocate
 * nothing: its counters for every global memory, and a few spare views. */
#ifndef DW_GMEM_THREAD_H
#define DW_GMEM_THREAD_H

#include "gmem/gmem.h"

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
    DW_OBTAINS,
    DW_RELEASES,
    DW_LOCK_WAITS,
    DW_COUNTERS
};

/* Written by one thread; atomic only so that others may read. Relaxed: they are only counters. */
struct dw_tally {
    _Atomic uint64_t counts[DW_COUNTERS];
};

enum { DW_SPARE_VIEWS = 16 };

/* Outlives its thread, counts and all, and then serves the next one. */
struct dw_thread {
    struct dw_tally *tallies; /* By gmem->tally_index. */
    size_t capacity;
    uint64_t serial; /* Never the same for two threads of a process. */
    size_t nspares;
    struct dowel_view *spares[DW_SPARE_VIEWS];
    struct dw_thread *next;
    bool vacant;
};

/* Until a thread enrols, this points to a stand-in whose serial is 0. */
extern DW_THREAD_LOCAL struct dw_thread *dw_self __attribute__((visibility("hidden")));

/* Give the calling thread a tally for gmem. */
int dw_thread_enrol_slowly(const struct dowel_gmem *gmem);

/* The calling thread's counters, or NULL if it has yet to enrol. */
DW_INLINE struct dw_tally *dw_tally_of(const struct dowel_gmem *gmem)
{
    const struct dw_thread *const self = dw_self;

    if (dw_likely(self == gmem->home)) {
        if (!gmem->home_tally)
            __builtin_unreachable();
        return gmem->home_tally;
    }
    return gmem->tally_index < self->capacity ? &self->tallies[gmem->tally_index] : NULL;
}

DW_INLINE int dw_thread_enrol(const struct dowel_gmem *gmem)
{
    return dw_likely(dw_tally_of(gmem)) ? 0 : dw_thread_enrol_slowly(gmem);
}

DW_INLINE void dw_tally_add(struct dw_tally *tally, size_t counter, uint64_t amount)
{
    _Atomic uint64_t *const count = &tally->counts[counter];

    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

DW_INLINE void dw_count(struct dw_tally *tally, enum dw_counter counter)
{
    dw_tally_add(tally, counter, 1);
}

DW_INLINE void dw_count_transfer(struct dw_tally *tally, enum dw_counter kind, uint64_t len)
{
    dw_tally_add(tally, kind, 1);
    dw_tally_add(tally, (size_t)kind + 1, len);
}

/* Give gmem counts of zero in every thread, and make the caller its home. */
int dw_tallies_open(struct dowel_gmem *gmem);
void dw_tallies_close(const struct dowel_gmem *gmem);

/* Add the transfers of one kind, whose single words are counted apart. */
void dw_traffic_add(struct dw_traffic *traffic, const uint64_t *calls_and_bytes, uint64_t words);

/* Add gmem's counts to its job's. */
void dw_tallies_bequeath(const struct dowel_gmem *gmem);

/* Add up all threads' counts. */
void dw_tallies_sum(const struct dowel_gmem *gmem, uint64_t sums[DW_COUNTERS]);

#endif
