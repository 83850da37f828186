#ifndef DW_CACHE_CACHE_H
#define DW_CACHE_CACHE_H

#include <pthread.h>

#include "cache/holds.h"
#include "cache/index.h"
#include "cache/keeper.h"
#include "cache/signals.h"

enum { DW_SLAB_ENTRIES = 64, DW_CALL_FLAGS = DW_RIGHTS | DOWEL_STABLE };

/* Ranges end below this, which leaves room to round them. */
#define DW_ADDRESS_END ((uintptr_t)1 << 62)

struct dw_slab {
    struct dw_cached entries[DW_SLAB_ENTRIES];
    struct dw_slab *older;
};

struct dowel_cache {
    /* Read by every hit. */
    struct dw_signals *signals;
    /* Watched entries are right while the epoch is this. It never is, unless the cache is hooked.
     * Release by a refresh, acquire by hits: they then find the stale entries ended. */
    _Atomic uint64_t trusted_epoch;
    struct dw_per_thread thread_counts;
    struct dw_index index;

    /* Fixed at creation. */
    alignas(DW_LINE) struct dowel_domain *domain;
    struct dw_hooks *hooks; /* NULL unless the cache is hooked. */
    enum dowel_cache_mode mode;
    uint32_t fork_depth;
    size_t page;
    size_t idle_limit; /* See idle.h. SIZE_MAX if it does not apply. */

    /* How much of the watcher's log, and how many resets, have been applied. Written under the
     * lock, with release; sequentially consistent loads without it then find those entries
     * ended. */
    _Atomic uint64_t events_seen;
    _Atomic uint64_t resets_seen;
    /* Relaxed stores, under the lock: readers without it take these two only as hints. */
    _Atomic uint64_t unpins; /* How many have finished. */
    _Atomic bool unpins_due; /* Whether `deferred` has entries. */

    /* Guards the rest, the index and the entries. Never held in a callback, in malloc(), or in a
     * wait for the watcher. */
    alignas(DW_LINE) pthread_mutex_t lock;
    pthread_cond_t unpinned;
    struct dw_link deferred;  /* Idle, and ended by an event: the next caller unpins them. */
    struct dw_link unpinning; /* The batches that threads are unpinning (retire.c). */
    struct dw_store store;
    struct dw_link unused;
    struct dw_slab *slabs;
    struct dowel_cache_stats stats; /* Its hits are those of threads with no counts of their own. */

    struct dw_registered registered;

    char why[256];
};

/* Whether cache, which may be NULL, belongs to this process. */
int dw_cache_check(const struct dowel_cache *cache);

/* Also refuses an empty range, and one that wraps. */
int dw_cache_check_range(const struct dowel_cache *cache, const void *addr, size_t len);

static inline bool dw_cache_watches(const struct dowel_cache *cache)
{
    return cache->mode <= DOWEL_CACHE_PROBING;
}

static inline bool dw_cache_shares_memlock(const struct dowel_cache *cache)
{
    return cache->idle_limit != SIZE_MAX;
}

static inline bool dw_cache_pins_host_memory(const struct dowel_cache *cache)
{
    return (cache->domain->backend || dw_cache_shares_memlock(cache)) &&
           !(cache->domain->ops.flags & DOWEL_DOMAIN_DEVICE);
}

#endif
