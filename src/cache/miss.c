#include "cache/miss.h"

#include <inttypes.h>

#include "base/error.h"
#include "cache/retire.h"
#include "cache/roster.h"
#include "cache/watch.h"

/* A region to be. */
struct plan {
    uintptr_t lo; /* What may be hit. */
    uintptr_t hi;
    struct dowel_region region;
    uint32_t tag;
    uint64_t *uncached; /* The counter of the reason why it will not be kept; or NULL. */
};

bool dw_cache_trusts(struct dowel_cache *cache, enum dw_trust *trust)
{
    if (*trust == DW_UNASKED)
        *trust = cache->signals->epoch == cache->trusted_epoch || dw_cache_refresh(cache)
                     ? DW_TRUSTED
                     : DW_DOUBTED;
    return *trust == DW_TRUSTED;
}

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

/* The watch begins before the pin, so that no change can fall between the two. */
static uint64_t *try_to_watch(struct dowel_cache *cache, const struct dw_extent *extent,
                              struct plan *plan, bool settled)
{
    if (!dw_cache_watches(cache))
        return &cache->stats.uncached_mode;
    if (!extent)
        return &cache->stats.uncached_unwatchable;
    if (!extent->anonymous)
        return &cache->stats.uncached_shared;
    if (!settled)
        return &cache->stats.uncached_busy;
    if (!dw_watch_add(extent, plan->lo))
        return &cache->stats.uncached_unwatchable;
    plan->tag |= DW_WATCHED;
    return NULL;
}

static int examine_memory(struct dowel_cache *cache, struct plan *plan, enum dw_trust *trust)
{
    const bool writes = plan->region.access & DW_WRITE_RIGHTS;
    /* Or an event about the address's earlier pages would end the new entry. It comes first, so
     * that the mappings have little time to change between being read and being watched. */
    const bool settled =
        !(plan->tag & DOWEL_STABLE) && dw_cache_watches(cache) && dw_cache_trusts(cache, trust);
    struct dw_extent extent;
    const int err = dw_mappings_around(plan->lo, plan->hi, &extent);

    if (err == -EFAULT)
        return dw_fail(err, "some of the %zu bytes at %p are not mapped", plan->hi - plan->lo,
                       (void *)plan->lo);
    if (!err && !(writes ? extent.writable : extent.readable || extent.writable))
        return dw_fail(-EACCES, "some of the %zu bytes at %p are not %s, which access %u needs",
                       plan->hi - plan->lo, (void *)plan->lo, writes ? "writable" : "readable",
                       plan->region.access);
    if (!(plan->tag & DOWEL_STABLE))
        plan->uncached = try_to_watch(cache, err ? NULL : &extent, plan, settled);
    return 0;
}

static int make_plan(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi, unsigned flags,
                     enum dw_trust *trust, struct plan *plan)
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
        err = examine_memory(cache, plan, trust);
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
        const uint64_t room = stats->max_bytes - stats->pinned_bytes;

        if (len <= room && stats->regions < stats->max_regions)
            return true;
        if (!dw_cache_make_room(cache, len > room ? len - room : 1) && !dw_cache_await_unpin(cache))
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
    atomic_store_explicit(&entry->tag, (entry->tag / DW_LIFE + 1) * DW_LIFE | plan->tag,
                          memory_order_relaxed);
    atomic_store_explicit(&entry->used, false, memory_order_relaxed);
    entry->region = plan->region;
    /* Not set to 1: it may be balancing a count left in some lane. */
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

/* Idle regions of other caches may be taking the room: of the same domain, or of the memlock limit
 * that the ready-made ones share. */
static bool evict_for(struct dowel_cache *other, void *ctx)
{
    const struct dowel_region *const region = ctx;
    const struct dowel_domain *const theirs = other->domain;

    return (theirs == region->domain ||
            (theirs->backend && region->domain->backend &&
             !((theirs->ops.flags | region->domain->ops.flags) & DOWEL_DOMAIN_DEVICE) &&
             !(theirs->ops.flags & DOWEL_DOMAIN_CONFINED))) &&
           dowel_cache_evict(other, region->len);
}

/* Each round frees twice as much, in case the domain's room is fragmented. Takes the lock. */
static int pin_or_evict(struct dowel_cache *cache, struct dowel_region *region)
{
    enum { MOST_ROUNDS = 1000 };

    for (size_t bytes = region->len, round = 0;;
         bytes = dw_min(2 * bytes, DW_ADDRESS_END), round++) {
        const uint64_t before = cache->unpins;
        const int err = dw_region_pin(region);

        pthread_mutex_lock(&cache->lock);
        if (err != -ENOMEM || round == MOST_ROUNDS)
            return err;

        const bool freed = dw_cache_make_room(cache, bytes) || cache->unpins != before ||
                           dw_cache_await_unpin(cache);

        pthread_mutex_unlock(&cache->lock);
        if (!freed && !dw_roster_visit(evict_for, region)) {
            pthread_mutex_lock(&cache->lock);
            return err;
        }
    }
}

static int reserve(struct dowel_cache *cache, const struct plan *plan, struct dw_cached **entry)
{
    pthread_mutex_lock(&cache->lock);
    dw_cache_unpin_doomed(cache);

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
                    int err)
{
    if (err) {
        if (entry->stage == DW_INDEXED) {
            dw_cache_declare(cache, entry, -1);
            dw_index_remove(&cache->index, entry);
        }
        entry->holds--;
        dw_cache_recycle(cache, entry);
        return err;
    }
    /* Pairs with dw_cached_suits(). */
    if (entry->stage == DW_INDEXED)
        atomic_store_explicit(&entry->tag, entry->tag | DW_LIVE, memory_order_release);
    if (plan->uncached)
        ++*plan->uncached;
    return 0;
}

int dw_cache_pin(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi, unsigned flags,
                 enum dw_trust *trust, struct dw_cached **pinned)
{
    struct dw_cached *entry;
    struct plan plan;
    int err = make_plan(cache, lo, hi, flags, trust, &plan);

    if (!err)
        err = reserve(cache, &plan, &entry);
    if (err)
        return err;
    err = conclude(cache, &plan, entry, pin_or_evict(cache, &entry->region));
    pthread_mutex_unlock(&cache->lock);
    if (!err)
        *pinned = entry;
    return err;
}
