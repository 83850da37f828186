#include "cache/idle.h"

#include "cache/registry.h"
#include "cache/retire.h"
#include "cache/shortage.h"
#include "os/fork.h"

/* Sequentially consistent, though they publish nothing. */
static _Atomic size_t charged_bytes;
static _Atomic size_t keepers_bytes; /* Of those. */

DW_IN_FORKED_CHILD(forget_parent)
{
    charged_bytes = 0;
    keepers_bytes = 0;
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

void dw_idle_recharge(size_t before, size_t after)
{
    charged_bytes += after - before;
    keepers_bytes += after - before;
}

size_t dw_idle_excess(size_t room)
{
    const size_t charged = charged_bytes;

    return charged - dw_min(charged, room);
}

/* With that cache's lock. An eviction counts bytes, and a charge may be far more than those. */
static void evict_excess(struct dowel_cache *cache, size_t room)
{
    for (size_t left = cache->stats.regions; left && dw_idle_excess(room); left--)
        if (!dw_cache_evict_bytes(cache, dw_min(dw_idle_excess(room), 16 * cache->page)))
            break;
    /* What is left is in use, and needs no share until it is released. */
    if (dw_idle_excess(room))
        dw_cache_evict_all(cache);
}

static bool evict_from_cache(struct dowel_cache *other, void *ctx)
{
    const struct dw_idle_need *const need = ctx;

    if (other != need->asker && dw_cache_shares_memlock(other) &&
        dw_may_unpin(need->domain, other->domain)) {
        pthread_mutex_lock(&other->lock);
        evict_excess(other, need->room);
        pthread_mutex_unlock(&other->lock);
    }
    return !dw_idle_excess(need->room);
}

static bool evict_from_keeper(struct dw_keeper *keeper, void *ctx)
{
    const struct dw_idle_need *const need = ctx;

    if (keeper != need->asker)
        keeper->shed(keeper, need);
    return !dw_idle_excess(need->room);
}

/* Keepers that have been idle for long go first, and those at work last. */
void dw_idle_evict_others(struct dw_idle_need *need)
{
    need->only_stale = true;
    if (dw_registry_visit_keepers(evict_from_keeper, need) ||
        dw_registry_visit(evict_from_cache, need))
        return;
    need->only_stale = false;
    dw_registry_visit_keepers(evict_from_keeper, need);
}

void dw_idle_keep(struct dowel_cache *cache, struct dw_cached *entry)
{
    if (dw_idle_try_keep(cache, entry) || charge_of(cache, entry) > cache->idle_limit)
        return;

    struct dw_idle_need need = {cache, cache->domain, cache->idle_limit - charge_of(cache, entry),
                                true};

    /* Or a pool that nobody uses any more would keep its share for good. */
    if (keepers_bytes) {
        pthread_mutex_unlock(&cache->lock);
        dw_registry_visit_keepers(evict_from_keeper, &need);
        pthread_mutex_lock(&cache->lock);
    }
    evict_excess(cache, need.room);
    if (dw_idle_excess(need.room)) {
        pthread_mutex_unlock(&cache->lock);
        dw_idle_evict_others(&need);
        pthread_mutex_lock(&cache->lock);
    }
    if (entry->tag & DW_LIVE)
        dw_idle_try_keep(cache, entry);
}
