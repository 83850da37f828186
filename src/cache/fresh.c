#include "cache/fresh.h"

#include "cache/mappings.h"
#include "cache/retire.h"
#include "cache/watcher.h"

static void apply_log(struct dowel_cache *cache)
{
    if (cache->events_seen == dw_watcher_count() && cache->resets_seen == cache->signals->resets &&
        !cache->unpins_due)
        return;
    pthread_mutex_lock(&cache->lock);
    dw_cache_catch_up(cache);
    dw_cache_unpin_deferred(cache);
    pthread_mutex_unlock(&cache->lock);
}

enum dw_probe dw_cache_refresh(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi)
{
    /* Before the probe: whatever is handed out later advances the epoch past this one. */
    const uint64_t epoch = cache->signals->epoch;
    const enum dw_probe answer = dw_watcher_sync(lo, hi);

    if (answer == DW_PROBE_FAILED)
        return answer;
    apply_log(cache);
    /* Release: pairs with a hit's load, which then finds the stale entries ended. */
    if (cache->hooks)
        atomic_store_explicit(&cache->trusted_epoch, epoch, memory_order_release);
    return answer;
}

/* A probe for each of the mappings that the pages were last seen to lie in. */
static enum dw_probe probe_pieces(struct dowel_cache *cache, const struct dw_cached *entry,
                                  uintptr_t lo, uintptr_t hi)
{
    enum dw_probe answer = DW_PROBE_WATCHED;

    for (size_t i = 0; answer == DW_PROBE_WATCHED && lo < hi; i++) {
        const uintptr_t pages =
            i < DW_PIECES ? atomic_load_explicit(&entry->pieces[i], memory_order_relaxed) : 0;
        const uintptr_t end = pages ? dw_min(lo + pages * cache->page, hi) : hi;

        answer = dw_cache_refresh(cache, lo, end);
        lo = end;
    }
    return answer;
}

/* The same for those that they lie in now. A split, as by mprotect(), leaves the pages in place. */
static enum dw_probe probe_mappings(struct dowel_cache *cache, struct dw_cached *entry,
                                    uintptr_t lo, uintptr_t hi)
{
    enum dw_probe answer = DW_PROBE_WATCHED;
    struct dw_maps maps = {0};

    for (size_t i = 0; answer == DW_PROBE_WATCHED && lo < hi; i++) {
        struct dw_extent mapping;

        if (dw_maps_next(&maps, lo, &mapping) || mapping.lo > lo || !mapping.anonymous) {
            answer = DW_PROBE_UNWATCHED;
            break;
        }

        const uintptr_t end = dw_min(mapping.hi, hi);

        if (i < DW_PIECES)
            atomic_store_explicit(&entry->pieces[i], dw_page_count(end - lo, cache->page),
                                  memory_order_relaxed);
        answer = dw_cache_refresh(cache, lo, end);
        lo = end;
    }
    dw_maps_end(&maps);
    return answer;
}

bool dw_cache_verify(struct dowel_cache *cache, struct dw_cached *entry)
{
    /* The hooks report what userfaultfd does not, so only unread events are in question. */
    if (cache->hooks)
        return cache->signals->epoch == cache->trusted_epoch ||
               dw_cache_refresh(cache, 0, 0) != DW_PROBE_FAILED;

    /* A range that is known to have changed may be memory on which the probe would act. */
    apply_log(cache);
    if (!(entry->tag & DW_LIVE))
        return true;

    const uintptr_t lo = dw_round_down(entry->lo, cache->page);
    const uintptr_t hi = dw_round_up(entry->hi, cache->page);
    enum dw_probe answer = probe_pieces(cache, entry, lo, hi);

    if (answer == DW_PROBE_UNWATCHED && (entry->tag & DW_LIVE))
        answer = probe_mappings(cache, entry, lo, hi);
    /* A mapping with no watch has taken their place, as by shmat() with SHM_REMAP. */
    if (answer == DW_PROBE_UNWATCHED) {
        pthread_mutex_lock(&cache->lock);
        dw_cache_retire(cache, entry);
        pthread_mutex_unlock(&cache->lock);
    }
    return answer != DW_PROBE_FAILED;
}
