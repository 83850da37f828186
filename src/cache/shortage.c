#include "cache/shortage.h"

#include "cache/registry.h"
#include "cache/retire.h"
#include "domain/memlock.h"

static bool make_room_in_cache(struct dowel_cache *cache, void *ctx)
{
    struct dw_shortage *const shortage = ctx;

    if (!dw_may_unpin(shortage->domain, cache->domain) ||
        (cache->domain != shortage->domain &&
         !(shortage->of_memlock && dw_cache_pins_host_memory(cache))))
        return false;
    pthread_mutex_lock(&cache->lock);

    const bool made = dw_cache_make_room(cache, shortage->bytes);

    shortage->unpins += cache->unpins;
    pthread_mutex_unlock(&cache->lock);
    return made;
}

static bool make_room_in_keeper(struct dw_keeper *keeper, void *shortage)
{
    return keeper->make_room(keeper, shortage);
}

/* Each round frees twice as much, in case the domain's space is fragmented. */
bool dw_shortage_relieve(struct dw_shortage *shortage)
{
    const uint64_t before = shortage->unpins;

    shortage->unpins = 0;
    if (dw_registry_visit(make_room_in_cache, shortage) ||
        dw_registry_visit_keepers(make_room_in_keeper, shortage)) {
        shortage->bytes = dw_min(2 * shortage->bytes, DW_ADDRESS_END);
        shortage->unpins = before;
        return true;
    }
    return shortage->unpins != before || (shortage->of_memlock && dw_memlock_await_refund());
}
