#include "cache/retire.h"

#include "cache/idle.h"
#include "cache/registry.h"
#include "cache/watcher.h"
#include "cache/watches.h"
#include "os/cancel.h"
#include "util/error.h"

/* Entries that end together share one costly dw_per_thread_order(). */
struct batch {
    struct dowel_cache *cache;
    uint32_t only; /* Tag bits that an entry needs, to be ended. */
    uint64_t *counter;
    struct dw_link ended;

    /* While it is being unpinned. */
    struct dw_link link;
    pthread_t thread;
};

void dw_cache_declare(const struct dowel_cache *cache, const struct dw_cached *entry, int change)
{
    if (!cache->hooks || !(entry->tag & DW_WATCHED))
        return;
    for (size_t level = 0; level < DW_LEVELS; level++) {
        const unsigned shift = dw_level_shift(level);

        /* Release: a hook that finds no interest hands out an address whose entries have ended. */
        for (uintptr_t granule = entry->lo >> shift; granule <= (entry->hi - 1) >> shift; granule++)
            atomic_fetch_add_explicit(&cache->hooks->interest[level][granule % DW_LEVEL_SLOTS],
                                      (uint32_t)change, memory_order_release);
    }
}

void dw_cache_unindex(struct dowel_cache *cache, struct dw_cached *entry)
{
    const uintptr_t below = entry->covers_below * DW_COVER_UNIT;

    dw_cache_declare(cache, entry, -1);
    dw_index_remove(&cache->index, entry);
    if (entry->tag & DW_WATCHED)
        dw_watches_review(cache->signals, entry->lo - dw_min(below, entry->lo),
                          entry->hi + entry->covers_above * DW_COVER_UNIT);
}

static void open_batch(struct batch *batch, struct dowel_cache *cache, uint32_t only,
                       uint64_t *counter)
{
    batch->cache = cache;
    batch->only = only;
    batch->counter = counter;
    dw_list_init(&batch->ended);
}

static bool end_entry(struct dw_cached *entry, void *ctx)
{
    struct batch *const batch = ctx;

    if ((entry->tag & batch->only) != batch->only)
        return false;
    atomic_store_explicit(&entry->tag, entry->tag & ~(uint64_t)(DW_LIVE | DW_KEPT),
                          memory_order_relaxed);
    dw_cache_unindex(batch->cache, entry);
    dw_list_append(&batch->ended, &entry->link);
    entry->stage = DW_ORPHANED;
    ++*batch->counter;
    return false;
}

static bool is_idle(const struct dowel_cache *cache, const struct dw_cached *entry)
{
    return entry->stage == DW_ORPHANED && dw_holds_on(&cache->thread_counts, entry) <= 0;
}

/* Leave only the idle entries in the batch. The others wait for their last release. */
static void close_batch(struct batch *batch)
{
    if (!dw_list_empty(&batch->ended))
        dw_per_thread_order(&batch->cache->thread_counts);
    for (struct dw_link *link = batch->ended.next, *next; link != &batch->ended; link = next) {
        next = link->next;
        if (is_idle(batch->cache, dw_cached_at(link)))
            dw_cached_at(link)->stage = DW_ENDING;
        else
            dw_list_remove(link);
    }
}

/* The batch is this thread's alone, so a callback that calls the cache does not go on with it. */
static size_t unpin_batch(struct batch *batch)
{
    struct dowel_cache *const cache = batch->cache;
    size_t bytes = 0;

    batch->thread = pthread_self();
    dw_list_append(&cache->unpinning, &batch->link);
    while (!dw_list_empty(&batch->ended)) {
        struct dw_cached *const entry = dw_cached_at(batch->ended.next);

        pthread_mutex_unlock(&cache->lock);
        dw_region_unpin(&entry->region);
        pthread_mutex_lock(&cache->lock);
        dw_list_remove(&entry->link);
        bytes += entry->region.len;
        atomic_store_explicit(&cache->unpins, cache->unpins + 1, memory_order_relaxed);
        dw_cache_recycle(cache, entry);
    }
    dw_list_remove(&batch->link);
    return bytes;
}

static struct batch *batch_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct batch, link);
}

static bool inside_unpin(struct dowel_cache *cache)
{
    for (struct dw_link *link = cache->unpinning.next; link != &cache->unpinning; link = link->next)
        if (pthread_equal(batch_at(link)->thread, pthread_self()))
            return true;
    return false;
}

void dw_cache_retire(struct dowel_cache *cache, struct dw_cached *entry)
{
    struct batch batch;

    open_batch(&batch, cache, 0, &cache->stats.invalidations);
    if (entry->stage == DW_INDEXED)
        end_entry(entry, &batch);
    close_batch(&batch);
}

void dw_cache_unpin_if_idle(struct dowel_cache *cache, struct dw_cached *entry)
{
    struct batch batch;

    open_batch(&batch, cache, 0, &cache->stats.evictions);
    if (is_idle(cache, entry)) {
        entry->stage = DW_ENDING;
        dw_list_append(&batch.ended, &entry->link);
    } else if ((entry->tag & DW_LIVE) && !dw_idle_try_keep(cache, entry) &&
               dw_holds_on(&cache->thread_counts, entry) <= 0) {
        end_entry(entry, &batch);
        close_batch(&batch);
    }
    unpin_batch(&batch);
}

void dw_cache_recycle(struct dowel_cache *cache, struct dw_cached *entry)
{
    cache->stats.pinned_bytes -= entry->region.len;
    cache->stats.regions--;
    dw_idle_refund(cache, entry);
    entry->stage = DW_FREE;
    dw_list_append(&cache->unused, &entry->link);
    pthread_cond_broadcast(&cache->unpinned);
}

static void defer_batch(struct batch *batch)
{
    close_batch(batch);
    if (!dw_list_empty(&batch->ended))
        atomic_store_explicit(&batch->cache->unpins_due, true, memory_order_relaxed);
    dw_list_splice(&batch->cache->deferred, &batch->ended);
}

/* The review of their watches wakes the unpinner. */
void dw_cache_end_watched(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi)
{
    struct batch batch;

    open_batch(&batch, cache, DW_WATCHED, &cache->stats.invalidations);
    dw_index_overlaps(&cache->index, lo, hi, end_entry, &batch);
    defer_batch(&batch);
}

void dw_cache_catch_up(struct dowel_cache *cache)
{
    if (!dw_cache_watches(cache))
        return;

    const uint64_t resets = cache->signals->resets;
    const uint64_t count = dw_watcher_count();
    bool complete = resets == cache->resets_seen;
    struct batch batch;

    open_batch(&batch, cache, DW_WATCHED, &cache->stats.invalidations);
    for (uint64_t number = cache->events_seen; complete && number < count; number++) {
        uintptr_t lo;
        uintptr_t hi;

        complete = dw_watcher_event(number, &lo, &hi);
        if (complete && lo < hi)
            dw_index_overlaps(&cache->index, lo, hi, end_entry, &batch);
    }
    if (!complete)
        dw_index_overlaps(&cache->index, 0, UINTPTR_MAX, end_entry, &batch);
    defer_batch(&batch);
    /* Release: a thread that finds nothing left to apply also finds these entries ended. */
    atomic_store_explicit(&cache->events_seen, count, memory_order_release);
    atomic_store_explicit(&cache->resets_seen, resets, memory_order_release);
}

size_t dw_cache_unpin_deferred(struct dowel_cache *cache)
{
    struct batch batch;

    if (dw_list_empty(&cache->deferred) || inside_unpin(cache))
        return 0;
    open_batch(&batch, cache, 0, NULL);
    dw_list_splice(&batch.ended, &cache->deferred);
    atomic_store_explicit(&cache->unpins_due, false, memory_order_relaxed);
    return unpin_batch(&batch);
}

/* CLOCK: an entry that was hit since the last visit gets another round. False if none is idle. */
static bool evict_coldest(struct dowel_cache *cache, size_t bytes, size_t *freed)
{
    struct dw_link *const all = &cache->index.all;
    const size_t count = cache->index.count;
    size_t found = 0;
    struct batch batch;

    open_batch(&batch, cache, 0, &cache->stats.evictions);
    for (size_t visits = 0; found < bytes && visits < 2 * count && !dw_list_empty(all); visits++) {
        struct dw_cached *const entry = dw_cached_at(all->next);
        const bool spared = visits < count && entry->used;

        if (spared)
            atomic_store_explicit(&entry->used, false, memory_order_relaxed);
        if (spared || dw_holds_on(&cache->thread_counts, entry) > 0) {
            dw_list_move(all, &entry->link);
        } else {
            found += entry->region.len;
            end_entry(entry, &batch);
        }
    }
    close_batch(&batch);
    *freed += unpin_batch(&batch);
    return found != 0;
}

size_t dw_cache_evict_bytes(struct dowel_cache *cache, size_t bytes)
{
    /* Other threads may pin as fast as this one evicts. */
    const uint64_t last = cache->stats.evictions + cache->index.count;

    dw_cache_catch_up(cache);

    size_t freed = dw_cache_unpin_deferred(cache);

    while (freed < bytes && cache->stats.evictions < last &&
           evict_coldest(cache, bytes - freed, &freed))
        continue;
    return freed;
}

size_t dw_cache_evict_all(struct dowel_cache *cache)
{
    struct dw_link *const all = &cache->index.all;
    struct batch batch;

    for (struct dw_link *link = all->next; link != all; link = link->next) {
        dw_cached_at(link)->tag &= ~(uint64_t)DW_KEPT;
        dw_idle_refund(cache, dw_cached_at(link));
    }
    /* From here on, a thread that releases waits for the lock, and cannot go on to another entry.
     */
    dw_per_thread_order(&cache->thread_counts);
    open_batch(&batch, cache, 0, &cache->stats.evictions);
    for (struct dw_link *link = all->next, *next; link != all; link = next) {
        next = link->next;
        if (dw_holds_on(&cache->thread_counts, dw_cached_at(link)) <= 0)
            end_entry(dw_cached_at(link), &batch);
    }
    close_batch(&batch);
    return unpin_batch(&batch);
}

/* False if there is none to wait for. From inside any callback, the unpin might be this thread's
 * own, or be waiting for it. */
static bool await_unpin(struct dowel_cache *cache)
{
    if (dw_list_empty(&cache->unpinning) || dw_in_callback())
        return false;

    DW_NO_CANCEL();

    pthread_cond_wait(&cache->unpinned, &cache->lock);
    return true;
}

bool dw_cache_make_room(struct dowel_cache *cache, size_t bytes)
{
    return dw_cache_evict_bytes(cache, bytes) || await_unpin(cache) || dw_cache_evict_all(cache);
}

static bool being_unpinned(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi)
{
    for (struct dw_link *batch = cache->unpinning.next; batch != &cache->unpinning;
         batch = batch->next)
        for (struct dw_link *link = batch_at(batch)->ended.next; link != &batch_at(batch)->ended;
             link = link->next)
            if (dw_cached_at(link)->lo < hi && lo < dw_cached_at(link)->hi)
                return true;
    return false;
}

void dw_cache_forget(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi)
{
    struct batch batch;

    /* A pin may be wider than the range that its entry is indexed by. */
    lo = dw_round_down(lo, cache->domain->ops.alignment);
    hi = dw_round_up(dw_min(hi, DW_ADDRESS_END), cache->domain->ops.alignment);
    open_batch(&batch, cache, 0, &cache->stats.invalidations);
    if (lo < hi)
        dw_index_overlaps(&cache->index, lo, hi, end_entry, &batch);
    close_batch(&batch);
    unpin_batch(&batch);
    dw_cache_unpin_deferred(cache);
    while (being_unpinned(cache, lo, hi) && await_unpin(cache))
        continue;
}

static bool forget_range(struct dowel_cache *cache, void *ctx)
{
    const uintptr_t *const ends = ctx;
    struct batch batch;

    if (cache->domain->ops.flags & DOWEL_DOMAIN_DEVICE)
        return false;
    pthread_mutex_lock(&cache->lock);
    open_batch(&batch, cache, 0, &cache->stats.invalidations);
    dw_index_overlaps(&cache->index, ends[0], ends[1], end_entry, &batch);

    const bool any = !dw_list_empty(&batch.ended);

    defer_batch(&batch);
    if (any && !(cache->domain->ops.flags & DOWEL_DOMAIN_CONFINED))
        dw_cache_unpin_deferred(cache);
    pthread_mutex_unlock(&cache->lock);
    return false;
}

void dw_caches_forget(uintptr_t lo, uintptr_t hi)
{
    dw_registry_visit(forget_range, (uintptr_t[]){lo, hi});
}

int dowel_cache_invalidate(struct dowel_cache *cache, const void *addr, size_t len)
{
    const int err = dw_cache_check_range(cache, addr, len);

    if (err)
        return dw_report(__func__, err);
    pthread_mutex_lock(&cache->lock);
    dw_cache_forget(cache, (uintptr_t)addr, (uintptr_t)addr + len);
    pthread_mutex_unlock(&cache->lock);
    return 0;
}

size_t dowel_cache_evict(struct dowel_cache *cache, size_t bytes)
{
    if (dw_report(__func__, dw_cache_check(cache)))
        return 0;
    pthread_mutex_lock(&cache->lock);

    const size_t freed = dw_cache_evict_bytes(cache, bytes);

    pthread_mutex_unlock(&cache->lock);
    return freed;
}
