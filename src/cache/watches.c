#include "cache/watches.h"

#include <string.h>
#include <unistd.h>

#include "cache/registry.h"
#include "cache/retire.h"
#include "cache/watcher.h"
#include "os/fork.h"

enum { RECOUNT_INTERVAL = 8192, MOST_RANGES = 64, MOST_PASSES = 8 };

struct range {
    uintptr_t lo;
    uintptr_t hi;
};

/* In rising order, and apart. When it is full, its ranges grow. */
struct range_set {
    size_t count;
    struct range ranges[MOST_RANGES];
};

/* Locks are taken in this order, with the registry's or a cache's before the last. None is held in
 * a callback or in malloc(). */
static struct {
    pthread_mutex_t sweep_lock; /* Held for a whole sweep. Guards the next. */
    uint64_t events_seen;

    pthread_mutex_t lock; /* Held to add or remove a watch. Guards the next four. */
    struct dw_link requests;
    bool any; /* A watch has been added since all were removed. */
    int64_t until_recount;
    bool near_map_limit; /* The process is near its limit of mappings. */

    pthread_mutex_t review_lock; /* Guards the next. */
    struct range_set review;
} watches = {.sweep_lock = PTHREAD_MUTEX_INITIALIZER,
             .lock = PTHREAD_MUTEX_INITIALIZER,
             .requests = {&watches.requests, &watches.requests},
             .review_lock = PTHREAD_MUTEX_INITIALIZER};

DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&watches.sweep_lock, NULL);
    pthread_mutex_init(&watches.lock, NULL);
    pthread_mutex_init(&watches.review_lock, NULL);
    dw_list_init(&watches.requests);
    watches.any = false;
    watches.until_recount = 0;
    watches.review.count = 0;
}

int dw_watches_init(void)
{
    /* The self-test's events have left no watch. */
    dw_watcher_sync(0, 0);
    watches.events_seen = dw_watcher_count();
    return forget_parent_register();
}

void dw_watches_begin(struct dw_watch_request *request)
{
    pthread_mutex_lock(&watches.lock);
    dw_list_append(&watches.requests, &request->link);
    pthread_mutex_unlock(&watches.lock);
}

void dw_watches_end(struct dw_watch_request *request)
{
    pthread_mutex_lock(&watches.lock);
    dw_list_remove(&request->link);
    pthread_mutex_unlock(&watches.lock);
}

/* A watched mapping no longer merges with new neighbours, so each watch may cost the process one
 * more mapping. They are counted again whenever the watches could have used up the spare ones. */
static bool may_add_watch(void)
{
    if (watches.until_recount-- == 0) {
        const size_t spare = dw_mappings_spare();

        watches.near_map_limit = spare < RECOUNT_INTERVAL;
        watches.until_recount = (int64_t)dw_max(spare, RECOUNT_INTERVAL);
    }
    return !watches.near_map_limit;
}

static bool end_entries_in(struct dowel_cache *cache, void *ctx)
{
    const struct dw_extent *const mapping = ctx;

    if (dw_cache_watches(cache)) {
        pthread_mutex_lock(&cache->lock);
        dw_cache_end_watched(cache, mapping->lo, mapping->hi);
        pthread_mutex_unlock(&cache->lock);
    }
    return false;
}

/* addr is a page of it that the caller's buffer keeps in place. */
static bool watch_mapping(struct dw_extent *mapping, uintptr_t addr, bool *busy)
{
    const enum dw_probe answer = dw_watcher_sync(addr, addr + (uintptr_t)sysconf(_SC_PAGESIZE));

    *busy = answer == DW_PROBE_FAILED;
    if (*busy || (answer == DW_PROBE_UNWATCHED && !may_add_watch()))
        return false;
    /* An entry over an unwatched mapping has lost its pages, perhaps with no event. It must end
     * first, because the watch would make it look intact. */
    if (answer == DW_PROBE_UNWATCHED)
        dw_registry_visit(end_entries_in, mapping);
    watches.any = true;
    return dw_uffd_register(dw_watcher_fd(), mapping->lo, mapping->hi);
}

bool dw_watches_add(struct dw_watch_request *request, bool watched, bool *busy)
{
    struct dw_extent *const extent = &request->extent;

    /* This changes nothing, but fails if the watch is another userfaultfd's. */
    if (watched && !extent->huge)
        return dw_uffd_register(dw_watcher_fd(), request->lo, request->hi);

    struct dw_maps maps = {0};
    bool added = true;

    /* The mappings are read again, since only under the lock do their watches stay as they are. */
    pthread_mutex_lock(&watches.lock);
    for (uintptr_t next = request->lo; added && next < request->hi;) {
        struct dw_extent mapping;

        added = !dw_maps_next(&maps, next, &mapping) && mapping.lo <= next && mapping.anonymous &&
                watch_mapping(&mapping, next, busy);
        if (added) {
            extent->lo = dw_min(extent->lo, mapping.lo);
            extent->hi = dw_max(extent->hi, mapping.hi);
            next = mapping.hi;
        }
    }
    pthread_mutex_unlock(&watches.lock);
    dw_maps_end(&maps);
    return added;
}

static void include(struct range_set *set, uintptr_t lo, uintptr_t hi)
{
    struct range *const ranges = set->ranges;
    size_t first = 0;

    while (first < set->count && ranges[first].hi < lo)
        first++;

    size_t end = first;

    while (end < set->count && ranges[end].lo <= hi)
        end++;
    if (first == end && set->count == MOST_RANGES) {
        first = dw_min(first, MOST_RANGES - 1);
        end = first + 1;
    }
    if (first < end) {
        lo = dw_min(lo, ranges[first].lo);
        hi = dw_max(hi, ranges[end - 1].hi);
    }
    memmove(&ranges[first + 1], &ranges[end], (set->count - end) * sizeof(*ranges));
    ranges[first] = (struct range){lo, hi};
    set->count = set->count + 1 - (end - first);
}

void dw_watches_review(struct dw_signals *signals, uintptr_t lo, uintptr_t hi)
{
    pthread_mutex_lock(&watches.review_lock);
    include(&watches.review, lo, hi);
    pthread_mutex_unlock(&watches.review_lock);
    dw_signals_wake(signals);
}

/* The entry that keeps a mapping watched answers for all of it, even if it is split later. */
static bool keeps(struct dw_cached *entry, void *ctx)
{
    const struct dw_extent *const mapping = ctx;

    if (entry->tag & DW_WATCHED)
        dw_cached_cover(entry, mapping->lo, mapping->hi);
    return entry->tag & DW_WATCHED;
}

static bool has_entry_in(struct dowel_cache *cache, void *ctx)
{
    const struct dw_extent *const mapping = ctx;

    if (!dw_cache_watches(cache))
        return false;
    pthread_mutex_lock(&cache->lock);

    const bool found = dw_index_overlaps(&cache->index, mapping->lo, mapping->hi, keeps, ctx);

    pthread_mutex_unlock(&cache->lock);
    return found;
}

/* A request's entry, or its failure, brings its own extent under review. */
static bool is_requested(const struct dw_extent *mapping)
{
    for (struct dw_link *link = watches.requests.next; link != &watches.requests;
         link = link->next) {
        const struct dw_watch_request *const request =
            DW_CONTAINER(link, struct dw_watch_request, link);

        if (request->lo < mapping->hi && mapping->lo < request->hi)
            return true;
    }
    return false;
}

static bool is_in_use(struct dw_extent *range)
{
    return is_requested(range) || dw_registry_visit(has_entry_in, range);
}

/* With the lock. maps is the pass that has just given the mapping. */
static void unwatch_if_unused(struct dw_maps *maps, struct dw_extent *mapping)
{
    const int fd = dw_watcher_fd();
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    struct dw_extent above;

    if (!mapping->anonymous ||
        dw_watcher_sync(mapping->lo, mapping->lo + page) == DW_PROBE_UNWATCHED ||
        is_in_use(mapping))
        return;

    /* mremap() may grow it at any moment, with no event. If the new part kept its watch, the
     * mapping would split, and the next mremap() fail. So the hole above it goes with it. */
    int err;

    while (!(err = dw_maps_next(maps, mapping->hi, &above)) && above.lo < mapping->hi)
        mapping->hi = above.hi;

    struct dw_extent with_hole = {.lo = mapping->lo, .hi = err ? mapping->hi : above.lo};

    if (!is_in_use(&with_hole) && dw_uffd_unregister(fd, with_hole.lo, with_hole.hi))
        return;
    if (!is_in_use(mapping))
        dw_uffd_unregister(fd, mapping->lo, mapping->hi);
}

/* The first mapping that ends after *next, which then moves on. False if none starts below end. */
static bool sweep_mapping(struct dw_maps *maps, uintptr_t *next, uintptr_t end)
{
    struct dw_extent mapping;

    /* Before it is read, or a miss could watch another in its place, and this would split that. */
    pthread_mutex_lock(&watches.lock);

    const bool found = !dw_maps_next(maps, *next, &mapping) && mapping.lo < end;

    if (found) {
        unwatch_if_unused(maps, &mapping);
        *next = mapping.hi;
    }
    pthread_mutex_unlock(&watches.lock);
    return found;
}

static void sweep(const struct range_set *set)
{
    struct dw_maps maps = {0};
    uintptr_t next = 0;

    for (const struct range *range = set->ranges; range < set->ranges + set->count; range++)
        for (next = dw_max(next, range->lo);
             next < range->hi && sweep_mapping(&maps, &next, range->hi);)
            continue;
    dw_maps_end(&maps);
}

void dw_watches_sweep(void)
{
    pthread_mutex_lock(&watches.sweep_lock);
    pthread_mutex_lock(&watches.review_lock);

    struct range_set set = watches.review;

    watches.review.count = 0;
    pthread_mutex_unlock(&watches.review_lock);

    /* An unmap may have cut a piece off, on either side, and a move takes the watch along. */
    for (const uint64_t count = dw_watcher_count(); watches.events_seen < count;
         watches.events_seen++) {
        uintptr_t lo;
        uintptr_t hi;

        if (dw_watcher_event(watches.events_seen, &lo, &hi)) {
            include(&set, dw_max(lo, 1) - 1, hi + 1);
        } else {
            include(&set, 0, DW_ADDRESS_END);
            watches.events_seen = count - 1;
        }
    }
    sweep(&set);
    pthread_mutex_unlock(&watches.sweep_lock);
}

/* No other thread is here by now. But one may move a watched mapping behind a pass. */
void dw_watches_remove_all(void)
{
    const struct range_set all = {1, {{0, DW_ADDRESS_END}}};

    for (int pass = 0; watches.any && pass < MOST_PASSES; pass++) {
        const uint64_t before = dw_watcher_count();

        sweep(&all);
        watches.any = dw_watcher_sync(0, 0) == DW_PROBE_FAILED || dw_watcher_count() != before;
    }
    watches.until_recount = 0;
    watches.review.count = 0;
}
