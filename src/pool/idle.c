/* A pool's part in the budget for idle pins (cache/idle.h), and what it gives up when another's pin
 * finds no room. */
#include "cache/idle.h"

#include "cache/registry.h"
#include "cache/shortage.h"
#include "domain/memlock.h"
#include "os/cancel.h"
#include "os/fork.h"
#include "pool/pool.h"
#include "util/clock.h"

/* How long empty arenas outrank a cache's colder regions. */
#define GRACE DW_SECOND

static struct dowel_pool *pool_of(struct dw_keeper *keeper)
{
    return DW_CONTAINER(keeper, struct dowel_pool, idle.keeper);
}

/* The newest arena speaks for all. Before there is one, every domain may be charged. */
void dw_pool_count_charged(struct dowel_pool *pool)
{
    struct dw_pool_idle *const idle = &pool->idle;

    if (!idle->joined || !pool->domains)
        return;

    const size_t limit = dw_memlock_limit();
    const bool known = !dw_list_empty(&pool->arenas);
    const struct dw_pin *pin =
        known ? DW_CONTAINER(pool->arenas.prev, struct dw_pool_arena, link)->pins : pool->domains;

    for (idle->times = 0; pin; pin = pin->next)
        idle->times += limit != SIZE_MAX && (!known || pin->charged);
    idle->limit = idle->times && pool->opts.max_bytes == SIZE_MAX ? limit / 2 : 0;
}

void dw_pool_recharge(struct dowel_pool *pool)
{
    struct dw_pool_idle *const idle = &pool->idle;
    const size_t charge = idle->limit ? pool->space.empty_bytes * idle->times : 0;

    if (charge == idle->charge)
        return;
    if (charge > idle->charge)
        idle->stale_at = 0;
    dw_idle_recharge(idle->charge, charge);
    idle->charge = charge;
}

bool dw_pool_may_unpin(const struct dowel_pool *pool, const struct dowel_domain *callers)
{
    for (const struct dw_pin *pin = pool->domains; pin; pin = pin->next)
        if (!dw_may_unpin(callers, pin->region.domain))
            return false;
    return true;
}

/* It never waits for the lock, whose holder may be making room in the caller's pool. */
static bool try_pin_lock(struct dowel_pool *pool, const struct dowel_domain *callers)
{
    return dw_pool_may_unpin(pool, callers) && dw_pin_lock_try(&pool->pin_lock);
}

static void shed_excess(struct dowel_pool *pool, const struct dowel_domain *callers, size_t room)
{
    const size_t excess = dw_min(dw_idle_excess(room), pool->idle.charge);

    if (!excess || !pool->idle.limit || !try_pin_lock(pool, callers))
        return;
    dw_pool_shrink(pool, (pool->idle.charge - excess) / pool->idle.times);
    dw_pin_lock_release(&pool->pin_lock);
}

/* The clock starts at the first request, so that a free need not read it. */
static bool is_stale(struct dw_pool_idle *idle)
{
    const uint64_t now = dw_now();

    idle->stale_at = idle->stale_at ? idle->stale_at : now + GRACE;
    return now >= idle->stale_at;
}

static void shed(struct dw_keeper *keeper, const struct dw_idle_need *need)
{
    struct dowel_pool *const pool = pool_of(keeper);

    pthread_mutex_lock(&pool->lock);
    if (!need->only_stale || is_stale(&pool->idle))
        shed_excess(pool, need->domain, need->room);
    pthread_mutex_unlock(&pool->lock);
}

void dw_pool_keep_to_budget(struct dowel_pool *pool)
{
    dw_pool_recharge(pool);

    const size_t room = pool->idle.limit;

    if (!pool->idle.charge || !dw_idle_excess(room) || dw_in_callback())
        return;
    /* Others go first, or a loop that frees and allocates would pin each time. */
    if (pool->idle.charge <= room) {
        pthread_mutex_unlock(&pool->lock);
        dw_idle_evict_others(&(struct dw_idle_need){.asker = &pool->idle.keeper, .room = room});
        pthread_mutex_lock(&pool->lock);
    }
    shed_excess(pool, NULL, room);
}

static bool could_help(const struct dowel_pool *pool, const struct dw_shortage *shortage)
{
    for (const struct dw_pin *pin = pool->domains; pin; pin = pin->next)
        if (pin->region.domain == shortage->domain)
            return true;
    return shortage->of_memlock && pool->idle.times;
}

static bool make_room(struct dw_keeper *keeper, struct dw_shortage *shortage)
{
    DW_NO_CANCEL();
    struct dowel_pool *const pool = pool_of(keeper);
    size_t freed = 0;

    pthread_mutex_lock(&pool->lock);
    if (could_help(pool, shortage) && !dw_in_callback()) {
        while (pool->idle.unpinning)
            pthread_cond_wait(&pool->pin_lock.released, &pool->lock);
        if (try_pin_lock(pool, shortage->domain)) {
            dw_tcaches_empty(pool);
            freed = dw_pool_shrink(pool, pool->space.empty_bytes -
                                             dw_min(pool->space.empty_bytes, shortage->bytes));
            dw_pin_lock_release(&pool->pin_lock);
        }
        shortage->unpins += pool->idle.unpins;
    }
    pthread_mutex_unlock(&pool->lock);
    return freed != 0;
}

int dw_pool_join_others(struct dowel_pool *pool)
{
    int err = dw_idle_init();

    pool->idle.keeper = (struct dw_keeper){.shed = shed, .make_room = make_room};
    if (!err)
        err = dw_registry_add_keeper(&pool->idle.keeper);
    pool->idle.joined = !err;
    return err;
}

void dw_pool_leave_others(struct dowel_pool *pool)
{
    if (!pool->idle.joined || pool->fork_depth != dw_fork_depth)
        return;
    dw_registry_remove_keeper(&pool->idle.keeper);
    dw_idle_recharge(pool->idle.charge, 0);
}
