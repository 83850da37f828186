#include "cache/miss.h"

#include <inttypes.h>

#include "cache/fresh.h"
#include "cache/idle.h"
#include "cache/retire.h"
#include "cache/shortage.h"
#include "cache/watches.h"
#include "domain/memlock.h"
#include "os/shareable.h"
#include "util/error.h"

/* A region to be. */
struct plan {
    uintptr_t lo; /* What may be hit. */
    uintptr_t hi;
    struct dowel_region region;
    uint32_t tag;
    uint64_t *uncached;            /* The counter of the reason why it will not be kept; or NULL. */
    bool may_be_huge;              /* Its mappings have room for a huge page. */
    struct dw_watch_request watch; /* Has begun, if the tag has DW_WATCHED. */
};

static int check_size(const struct dowel_cache *cache, const struct dowel_region *region)
{
    const int err = dw_region_check_len(region);

    if (err)
        return err;
    if (region->len > cache->stats.max_bytes)
        return dw_fail(-ENOMEM,
                       "%zu bytes at %p exceed the cache's whole budget of %" PRIu64
                       "; raise max_bytes or `ulimit -l`",
                       region->len, (void *)region->addr, cache->stats.max_bytes);
    return 0;
}

/* For a request that leaves no entry behind. */
static void abandon_watch(struct dowel_cache *cache, struct dw_watch_request *request)
{
    dw_watches_end(request);
    dw_watches_review(cache->signals, request->extent.lo, request->extent.hi);
}

/* The watch begins before the pin, so that no change can fall between the two. */
static uint64_t *try_to_watch(struct dowel_cache *cache, const struct dw_extent *extent,
                              struct plan *plan, bool *busy)
{
    struct dw_watch_request *const request = &plan->watch;

    if (!dw_cache_watches(cache))
        return &cache->stats.uncached_mode;
    if (!extent)
        return &cache->stats.uncached_unwatchable;
    if (!extent->anonymous)
        return &cache->stats.uncached_shared;
    if (*busy)
        return &cache->stats.uncached_busy;
    *request = (struct dw_watch_request){.lo = dw_round_down(plan->lo, cache->page),
                                         .hi = dw_round_up(plan->hi, cache->page),
                                         .extent = *extent};
    dw_watches_begin(request);

    /* This also applies any event about the address's earlier pages, which would end the entry. */
    const enum dw_probe answer = dw_cache_refresh(cache, request->lo, request->hi);

    *busy = answer == DW_PROBE_FAILED;
    if (*busy || !dw_watches_add(request, answer == DW_PROBE_WATCHED, busy)) {
        abandon_watch(cache, request);
        return *busy ? &cache->stats.uncached_busy : &cache->stats.uncached_unwatchable;
    }
    plan->tag |= DW_WATCHED;
    return NULL;
}

static int examine_memory(struct dowel_cache *cache, struct plan *plan, bool *busy)
{
    const bool writes = plan->region.access & DW_WRITE_RIGHTS;
    struct dw_extent extent;
    const int err = dw_mappings_around(plan->lo, plan->hi, &extent);

    plan->may_be_huge = err || extent.hi - extent.lo >= 2 * DW_MIB;
    if (err == -EFAULT)
        return dw_fail(err, "some of the %zu bytes at %p are not mapped", plan->hi - plan->lo,
                       (void *)plan->lo);
    if (!err && !(writes ? extent.writable : extent.readable || extent.writable))
        return dw_fail(-EACCES, "some of the %zu bytes at %p are not %s, which access %u needs",
                       plan->hi - plan->lo, (void *)plan->lo, writes ? "writable" : "readable",
                       plan->region.access);
    /* A pool announces the end of such memory. */
    if ((err || !extent.anonymous) && dw_shareable_holds(plan->lo, plan->hi))
        plan->tag |= DOWEL_STABLE;
    if (!(plan->tag & DOWEL_STABLE))
        plan->uncached = try_to_watch(cache, err ? NULL : &extent, plan, busy);
    return 0;
}

static int make_plan(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi, unsigned flags,
                     bool *busy, struct plan *plan)
{
    const struct dowel_domain_ops *const ops = &cache->domain->ops;
    const uintptr_t start = dw_round_down(lo, ops->alignment);

    /* A wide alignment pins pages that the caller did not name, and that another thread may be
     * dropping just now. Only the named pages may be hit. */
    *plan = (struct plan){
        .lo = dw_round_down(lo, cache->index.granule_mask + 1),
        .hi = dw_round_up(hi, cache->index.granule_mask + 1),
        .region = {.domain = cache->domain,
                   .addr = (char *)start,
                   .len = dw_round_up(hi, ops->alignment) - start,
                   .access = flags & DW_RIGHTS},
        .tag = flags | (ops->valid ? 0 : DW_UNCHECKED),
    };

    int err = check_size(cache, &plan->region);

    if (!err && !(ops->flags & DOWEL_DOMAIN_DEVICE))
        err = examine_memory(cache, plan, busy);
    else if (ops->valid)
        plan->tag |= DOWEL_STABLE;
    if (cache->mode == DOWEL_CACHE_OFF ||
        (!plan->uncached && !(plan->tag & (DOWEL_STABLE | DW_WATCHED))))
        plan->uncached = &cache->stats.uncached_mode;
    return err;
}

static bool add_slab(struct dowel_cache *cache)
{
    struct dw_slab *const slab = dw_store_take(&cache->store, sizeof(*slab));

    if (!slab || (uintptr_t)(slab + 1) > DW_SLOT_HOLD)
        return false;
    for (size_t i = 0; i < DW_SLAB_ENTRIES; i++) {
        slab->entries[i].cache = cache;
        dw_list_append(&cache->unused, &slab->entries[i].link);
    }
    slab->older = cache->slabs;
    cache->slabs = slab;
    return true;
}

static bool find_budget(struct dowel_cache *cache, size_t len)
{
    const struct dowel_cache_stats *const stats = &cache->stats;

    for (;;) {
        const uint64_t left = stats->max_bytes - stats->pinned_bytes;

        if (len <= left && stats->regions < stats->max_regions)
            return true;
        if (!dw_cache_make_room(cache, len > left ? len - left : 1))
            return false;
    }
}

/* It is in the index while it is being pinned, so that an event or an invalidation can end it. */
static struct dw_cached *enter(struct dowel_cache *cache, const struct plan *plan)
{
    struct dw_cached *const entry = dw_cached_at(cache->unused.prev);

    dw_list_remove(&entry->link);
    atomic_store_explicit(&entry->lo, plan->lo, memory_order_relaxed);
    atomic_store_explicit(&entry->hi, plan->hi, memory_order_relaxed);
    atomic_store_explicit(&entry->tag, (entry->tag / DW_GENERATION + 1) * DW_GENERATION | plan->tag,
                          memory_order_relaxed);
    atomic_store_explicit(&entry->used, false, memory_order_relaxed);
    entry->region = plan->region;
    entry->covers_below = entry->covers_above = 0;
    if (plan->tag & DW_WATCHED)
        dw_cached_cover(entry, plan->watch.extent.lo, plan->watch.extent.hi);
    for (size_t i = 0; i < DW_PIECES; i++)
        atomic_store_explicit(&entry->pieces[i], 0, memory_order_relaxed);
    /* Not set to 1: it may be balancing a count left in some thread's slot. */
    entry->holds++;
    entry->stage = plan->uncached ? DW_ORPHANED : DW_INDEXED;
    cache->stats.regions++;
    cache->stats.pinned_bytes += plan->region.len;
    if (!plan->uncached) {
        dw_index_insert(&cache->index, entry);
        dw_cache_declare(cache, entry, 1);
    }
    return entry;
}

/* *charge is the bytes that the kernel counts for the pin, which only the budget needs exactly. */
static int pin(const struct dowel_cache *cache, const struct plan *plan,
               struct dowel_region *region, size_t *charge)
{
    const bool measures = dw_cache_shares_memlock(cache) && !plan->uncached && plan->may_be_huge &&
                          cache->domain->charges_huge_pages;
    const size_t before = measures ? dw_memlock_pinned() : 0;
    const int err = dw_region_pin(region);
    const size_t after = measures && !err ? dw_memlock_pinned() : 0;
    const uintptr_t lo = (uintptr_t)region->addr;

    *charge = dw_max(after - dw_min(before, after),
                     dw_round_up(lo + region->len, cache->page) - dw_round_down(lo, cache->page));
    return err;
}

/* Each round frees twice as much, in case the domain's space is fragmented. */
static int pin_or_evict(struct dowel_cache *cache, const struct plan *plan,
                        struct dowel_region *region, size_t *charge)
{
    struct dw_shortage shortage = {cache->domain, dw_cache_pins_host_memory(cache), region->len, 0};

    for (size_t bytes = region->len, round = 0;;
         bytes = dw_min(2 * bytes, DW_ADDRESS_END), round++) {
        const int err = pin(cache, plan, region, charge);

        if (err != -ENOMEM || round == DW_MOST_PIN_ROUNDS ||
            (!dowel_cache_evict(cache, bytes) && !dw_shortage_relieve(&shortage)))
            return err;
    }
}

static int reserve(struct dowel_cache *cache, const struct plan *plan, struct dw_cached **entry)
{
    pthread_mutex_lock(&cache->lock);
    dw_cache_unpin_deferred(cache);

    const bool fits = find_budget(cache, plan->region.len);
    const struct dowel_cache_stats stats = cache->stats;

    *entry =
        fits && (!dw_list_empty(&cache->unused) || add_slab(cache)) ? enter(cache, plan) : NULL;
    pthread_mutex_unlock(&cache->lock);
    if (!fits)
        return dw_fail(
            -ENOMEM,
            "no room for %zu bytes: %" PRIu64 " regions of %" PRIu64 " bytes are in use, "
            "and the limits are %" PRIu64 " and %" PRIu64 "; release some, or raise the limits",
            plan->region.len, stats.regions, stats.pinned_bytes, stats.max_regions,
            stats.max_bytes);
    return *entry ? 0 : dw_fail_alloc("more regions");
}

/* With the lock. err is the pin's. */
static int conclude(struct dowel_cache *cache, const struct plan *plan, struct dw_cached *entry,
                    int err, size_t charge)
{
    if (err) {
        if (entry->stage == DW_INDEXED)
            dw_cache_unindex(cache, entry);
        entry->holds--;
        dw_cache_recycle(cache, entry);
        return err;
    }
    if (entry->stage == DW_INDEXED) {
        entry->charge = dw_page_count(charge, cache->page);
        /* Pairs with dw_cached_suits(). */
        atomic_store_explicit(&entry->tag, entry->tag | DW_LIVE, memory_order_release);
        dw_idle_keep(cache, entry);
    }
    if (plan->uncached)
        ++*plan->uncached;
    return 0;
}

int dw_cache_pin(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi, unsigned flags, bool *busy,
                 struct dw_cached **pinned)
{
    struct dw_cached *entry;
    struct plan plan;
    size_t charge;
    int err = make_plan(cache, lo, hi, flags, busy, &plan);

    if (err)
        return err;
    if (cache->domain->before_miss)
        cache->domain->before_miss(cache->domain->ctx);
    err = reserve(cache, &plan, &entry);
    if ((plan.tag & DW_WATCHED) && err)
        abandon_watch(cache, &plan.watch);
    else if (plan.tag & DW_WATCHED)
        dw_watches_end(&plan.watch);
    if (err)
        return err;
    err = pin_or_evict(cache, &plan, &entry->region, &charge);
    pthread_mutex_lock(&cache->lock);
    err = conclude(cache, &plan, entry, err, charge);
    pthread_mutex_unlock(&cache->lock);
    if (!err)
        *pinned = entry;
    return err;
}
