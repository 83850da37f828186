/* Finds entries by address, in constant time and with no lock; changes need the cache's lock.
 *
 * An entry's class is its length rounded up to a power of two, and it is hashed by the granule of
 * that size in which it starts. One that covers an address therefore starts in that address's
 * granule of its class, or in the one before. Entries may overlap, and are never merged. */
#ifndef DW_CACHE_INDEX_H
#define DW_CACHE_INDEX_H

#include "cache/entry.h"
#include "util/store.h"

/* An outgrown table is kept, since a reader may still be in it. */
struct dw_buckets {
    unsigned shift;
    /* Release under the lock, acquire by look-ups: publishes the entry that is linked. */
    struct dw_cached *_Atomic heads[];
};

struct dw_index {
    /* Release under the lock, acquire by look-ups: publishes a new table. */
    struct dw_buckets *_Atomic buckets;
    _Atomic uint64_t classes; /* A bit for each class that has entries. Relaxed: a hint to hits. */
    uintptr_t granule_mask;   /* Entries start and end at multiples of this, plus one. */

    alignas(DW_LINE) size_t count;
    struct dw_store *store;
    size_t in_class[64];
    struct dw_link all; /* In the order in which the clock visits them. */
};

int dw_index_init(struct dw_index *index, struct dw_store *store, size_t granule);

void dw_index_insert(struct dw_index *index, struct dw_cached *entry);
void dw_index_remove(struct dw_index *index, struct dw_cached *entry);

/* Without the lock, this can miss an entry that is there, or give one that no longer suits. */
struct dw_cached *dw_index_find(const struct dw_index *index, const struct dw_want *want,
                                bool locked);

/* Call visit, which may remove it, on each entry that overlaps [lo, hi), until it returns true.
 * Returns whether it did. */
bool dw_index_overlaps(struct dw_index *index, uintptr_t lo, uintptr_t hi,
                       bool (*visit)(struct dw_cached *entry, void *ctx), void *ctx);

/* A reader without the lock can be carried from chain to chain by entries that are reused. */
enum { DW_UNLOCKED_STEPS = 16 };

DW_INLINE unsigned dw_index_class(const struct dw_index *index, uintptr_t lo, uintptr_t hi)
{
    const uintptr_t last = (hi - 1 - lo + (lo & index->granule_mask)) | index->granule_mask;

    return 64 - (unsigned)__builtin_clzll(last | 1);
}

/* The classes whose entries are long enough for a range, which is shorter than 2^63. */
DW_INLINE uint64_t dw_index_classes_for(const struct dw_index *index, uintptr_t lo, uintptr_t hi)
{
    return atomic_load_explicit(&index->classes, memory_order_relaxed) &
           (UINT64_MAX - 1) << (dw_index_class(index, lo, hi) - 1);
}

DW_INLINE struct dw_cached *_Atomic *dw_index_bucket(const struct dw_index *index,
                                                     unsigned size_class, uintptr_t granule)
{
    /* Acquire: pairs with the store that published a new table. */
    struct dw_buckets *const buckets = atomic_load_explicit(&index->buckets, memory_order_acquire);

    return &buckets->heads[(granule + ((uint64_t)size_class << 52)) * 0x9e3779b97f4a7c15U >>
                           buckets->shift];
}

DW_INLINE struct dw_cached *dw_chain_find(struct dw_cached *_Atomic const *link,
                                          const struct dw_want *want, size_t steps, uint64_t *tag)
{
    /* Acquire: pairs with the stores that link entries, which may be in a new slab. */
    for (struct dw_cached *entry;
         steps-- && (entry = atomic_load_explicit(link, memory_order_acquire)); link = &entry->next)
        if (dw_likely(*tag = dw_cached_suits(entry, want)))
            return entry;
    return NULL;
}

/* Looks only where an entry would be that is as short as it can be, and starts with the range.
 * *tag is the one with which it suited. */
DW_INLINE struct dw_cached *dw_index_find_first(const struct dw_index *index,
                                                const struct dw_want *want, uint64_t *tag)
{
    const uint64_t classes = dw_index_classes_for(index, want->lo, want->hi);

    if (dw_unlikely(!classes))
        return NULL;

    const unsigned size_class = (unsigned)__builtin_ctzll(classes);

    return dw_chain_find(dw_index_bucket(index, size_class, want->lo >> size_class), want,
                         DW_UNLOCKED_STEPS, tag);
}

#endif
