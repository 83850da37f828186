/* A region, as the cache keeps it. Entries are reused but not freed while their cache lives, so a
 * reader without the lock may look at any entry that it has ever been led to. */
#ifndef DW_CACHE_ENTRY_H
#define DW_CACHE_ENTRY_H

#include <dowel/cache.h>

#include <stdalign.h>

#include "domain/domain.h"
#include "util/list.h"

/* A tag holds the access rights and DOWEL_STABLE, as in a call's flags, and these. */
enum {
    DW_LIVE = 1 << 16,      /* Pinned and in the index: it may be hit. */
    DW_WATCHED = 1 << 17,   /* The watcher's events end it. */
    DW_UNCHECKED = 1 << 18, /* Its domain has no `valid` callback. */
    DW_KEPT = 1 << 19,      /* Live, and may stay so when idle. Otherwise releases take the lock. */
    DW_GENERATION = 1 << 20, /* The bits from here up count the entry's generations. */
};

enum dw_stage {
    DW_FREE,
    DW_INDEXED,  /* In the index and the clock's list. It is live once it is pinned. */
    DW_ORPHANED, /* Out of the index, and in no list, until its last holder goes. */
    DW_ENDING,   /* Idle, and in a list of those to unpin. */
};

enum { DW_PIECES = 2 };

struct dw_cached {
    /* What a hit reads. These change only under the cache's lock. The tag is made live with release
     * and read with acquire, which publishes the relaxed range and the region. It is ended with a
     * relaxed store and a membarrier (holds.h). Links are release and acquire, as in index.h. */
    alignas(DW_LINE) _Atomic uintptr_t lo; /* The range that may be hit. The pin can be wider. */
    _Atomic uintptr_t hi;
    struct dw_cached *_Atomic next; /* In its bucket. */
    _Atomic uint64_t tag;
    struct dowel_cache *cache;
    _Atomic bool used; /* Set by hits, and cleared by the clock. Relaxed: only a hint. */
    uint8_t stage;
    bool charged;    /* To the budget for idle regions (idle.h). */
    uint32_t charge; /* The pages that the kernel counts for its pin. */

    struct dowel_region region;
    int64_t holds; /* Those in no thread's counts (holds.h). */
    struct dw_link link;

    /* For a watched entry, in units of DW_COVER_UNIT: how far below and above it the watches reach
     * that it answers for. */
    uint32_t covers_below;
    uint32_t covers_above;
    /* Its pages in each of its first mappings, or 0 for all the rest. Relaxed: only hints. */
    _Atomic uint32_t pieces[DW_PIECES];
};

_Static_assert(sizeof(struct dw_cached) <= 128, "an entry takes two cache lines");

#define DW_COVER_UNIT ((uintptr_t)4096)

/* Rounded up, and at most UINT32_MAX. */
static inline uint32_t dw_page_count(size_t bytes, size_t page)
{
    return (uint32_t)dw_min((bytes + page - 1) / page, UINT32_MAX);
}

static inline void dw_cached_cover(struct dw_cached *entry, uintptr_t lo, uintptr_t hi)
{
    const uint32_t below = dw_page_count(entry->lo - dw_min(lo, entry->lo), DW_COVER_UNIT);
    const uint32_t above = dw_page_count(dw_max(hi, entry->hi) - entry->hi, DW_COVER_UNIT);

    entry->covers_below = (uint32_t)dw_max(entry->covers_below, below);
    entry->covers_above = (uint32_t)dw_max(entry->covers_above, above);
}

static inline struct dw_cached *dw_cached_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_cached, link);
}

/* What a look-up wants: an entry that covers [lo, hi), and whose tag, under mask, is `tag`. */
struct dw_want {
    uintptr_t lo;
    uintptr_t hi;
    uint32_t mask;
    uint32_t tag;
};

/* Remote rights must be equal. The other flags, and those in `also`, must be present if asked. */
DW_INLINE struct dw_want dw_want(uintptr_t lo, uintptr_t hi, uint32_t flags, uint32_t also)
{
    const uint32_t tag = flags | also | DW_LIVE;

    return (struct dw_want){lo, hi, tag | DW_REMOTE_RIGHTS, tag};
}

/* The entry's tag if it suits, and otherwise 0. It suits for as long as it has that tag: before its
 * range changes, the tag does, and then comes a membarrier. */
DW_INLINE uint64_t dw_cached_suits(const struct dw_cached *entry, const struct dw_want *want)
{
    /* Acquire: pairs with the store that made it live, after its range and handle were set. */
    const uint64_t tag = atomic_load_explicit(&entry->tag, memory_order_acquire);

    if (dw_unlikely(((uint32_t)tag & want->mask) != want->tag) ||
        dw_unlikely(atomic_load_explicit(&entry->lo, memory_order_relaxed) > want->lo) ||
        dw_unlikely(atomic_load_explicit(&entry->hi, memory_order_relaxed) < want->hi))
        return 0;
    if (!tag)
        __builtin_unreachable();
    return tag;
}

#endif
