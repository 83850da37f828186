#include "cache/idle.h"

#include "cache/registry.h"
#include "cache/retire.h"
#include "os/fork.h"

/* Sequentially consistent, though it publishes nothing. */
static _Atomic size_t charged_bytes;

DW_IN_FORKED_CHILD(forget_parent)
{
    charged_bytes = 0;
}

int dw_idle_init(void)
{
    return forget_parent_register();
}

static size_t charge_of(const struct dowel_cache *cache, const struct dw_cached *entry)
{
    return entry->charge * cache->page;
}

bool dw_idle_try_keep(struct dowel_cache *cache, struct dw_cached *entry)
{
    if (entry->tag & DW_KEPT)
        return true;
    if (dw_cache_shares_memlock(cache)) {
        size_t charged = charged_bytes;

        do {
            if (charged + charge_of(cache, entry) > cache->idle_limit)
                return false;
        } while (!atomic_compare_exchange_weak(&charged_bytes, &charged,
                                               charged + charge_of(cache, entry)));
        entry->charged = true;
    }
    entry->tag |= DW_KEPT;
    return true;
}

void dw_idle_refund(const struct dowel_cache *cache, struct dw_cached *entry)
{
    if (entry->charged)
        charged_bytes -= charge_of(cache, entry);
    entry->charged = false;
}

struct need {
    const struct dowel_cache *cache;
    size_t room; /* The most that the others may be charged. */
};

static size_t excess(const struct need *need)
{
    const size_t charged = charged_bytes;

    return charged - dw_min(charged, need->room);
}

/* With that cache's lock. An eviction counts bytes, and a charge may be far more than those. */
static void evict_excess(struct dowel_cache *cache, const struct need *need)
{
    for (size_t left = cache->stats.regions; left && excess(need); left--)
        if (!dw_cache_evict_bytes(cache, dw_min(excess(need), 16 * cache->page)))
            break;
}

static bool evict_from_other(struct dowel_cache *other, void *ctx)
{
    const struct need *const need = ctx;

    if (other != need->cache && dw_cache_shares_memlock(other) &&
        !(other->domain->ops.flags & DOWEL_DOMAIN_CONFINED)) {
        pthread_mutex_lock(&other->lock);
        evict_excess(other, need);
        if (excess(need))
            dw_cache_evict_all(other);
        pthread_mutex_unlock(&other->lock);
    }
    return !excess(need);
}

void dw_idle_keep(struct dowel_cache *cache, struct dw_cached *entry)
{
    if (dw_idle_try_keep(cache, entry) || charge_of(cache, entry) > cache->idle_limit)
        return;

    struct need need = {cache, cache->idle_limit - charge_of(cache, entry)};

    evict_excess(cache, &need);
    /* What is left is in use, and needs no share until it is released. */
    if (excess(&need))
        dw_cache_evict_all(cache);
    if (excess(&need)) {
        pthread_mutex_unlock(&cache->lock);
        dw_registry_visit(evict_from_other, &need);
        pthread_mutex_lock(&cache->lock);
    }
    if (entry->tag & DW_LIVE)
        dw_idle_try_keep(cache, entry);
}
