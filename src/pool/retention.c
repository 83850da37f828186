/* How many empty arenas a pool keeps. A program that frees and allocates the same amount in turn
 * must not pin it each time, so the limit rises by what the pool has had to grow back. */
#include "pool/pool.h"
#include "util/clock.h"

#define USUALLY_KEPT (32 * DW_MIB)

uint64_t dw_pool_retained_limit(const struct dowel_pool *pool)
{
    const uint64_t usual = dw_max(USUALLY_KEPT, pool->opts.arena_size) + pool->retention.extra;
    const uint64_t share = dw_pool_idle_share(pool);

    return share < usual && dw_pool_may_unpin(pool, NULL) ? share : usual;
}

static void begin_period(struct dowel_pool *pool)
{
    pool->retention.review_at = dw_now() + DW_POOL_REVIEW_PERIOD;
    pool->space.most_taken_bytes = pool->space.taken_bytes;
}

void dw_pool_note_growth(struct dowel_pool *pool, size_t len, size_t size)
{
    struct dw_retention *const retention = &pool->retention;

    /* Keeping arenas that are too short would not have helped. */
    if (!retention->given_back || len > retention->largest_given)
        return;
    retention->extra += size;
    retention->given_back -= dw_min(retention->given_back, size);
    begin_period(pool);
}

void dw_pool_release_surplus(struct dowel_pool *pool)
{
    struct dw_retention *const retention = &pool->retention;

    if (retention->extra && dw_now() >= retention->review_at) {
        /* Arenas are seldom less than half full when the pool grows. */
        if (retention->extra > 2 * pool->space.most_taken_bytes) {
            retention->extra = 2 * pool->space.most_taken_bytes;
            dw_tcaches_empty(pool);
        }
        begin_period(pool);
    }
    /* A free waits for no other thread's pins, and may come from a callback. */
    while (pool->space.empty_bytes > dw_pool_retained_limit(pool) &&
           dw_pin_lock_try(&pool->pin_lock)) {
        const size_t freed = dw_pool_shrink(pool, dw_pool_retained_limit(pool));

        retention->given_back += freed;
        dw_pin_lock_release(&pool->pin_lock);
    }
    if (pool->idle.limit || pool->idle.charge)
        dw_pool_keep_to_budget(pool);
}
