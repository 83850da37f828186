/* How much the threads of a pool may cache. A thread's limit grows with its need. Once the limits
 * have grown by a set amount in all, and at the end of each period, every cache is emptied. A
 * thread that comes back soon gets its limit again, free of charge, so only idle threads lose
 * anything. */
#include "pool/pool.h"
#include "util/clock.h"

#define FIRST_LIMIT (32 * DW_KIB / DW_LINE)
#define LARGEST_LIMIT (DW_TCACHE_BYTES / DW_LINE)
#define BUDGET (16 * DW_MIB / DW_LINE)

static void withdraw_grant(struct dowel_pool *pool, struct dw_tcache *tcache)
{
    dw_tcache_empty(pool, tcache);
    tcache->earlier_grant = (uint32_t)dw_max(tcache->grant, tcache->earlier_grant);
    tcache->grant = tcache->limit = 0;
}

static void end_period(struct dowel_pool *pool, struct dw_tcache *tcache)
{
    tcache->earlier_grant = 0;
    withdraw_grant(pool, tcache);
}

void dw_tcache_raise_limit(struct dowel_pool *pool, struct dw_tcache *tcache, uint32_t units)
{
    if (pool->budget.spent >= BUDGET) {
        dw_tcaches_visit(pool, withdraw_grant);
        pool->budget.spent = 0;
    }

    const uint32_t had = (uint32_t)dw_max(tcache->grant, tcache->earlier_grant);
    uint32_t grant = (uint32_t)dw_max(had, FIRST_LIMIT);

    while (grant < LARGEST_LIMIT && grant < tcache->units + units)
        grant *= 2;
    pool->budget.spent += grant - had;
    tcache->grant = tcache->limit = grant;
}

void dw_tcaches_review(struct dowel_pool *pool)
{
    if (!pool->tcaches.all || !pool->tcaches.all->next || dw_now() < pool->budget.review_at)
        return;
    dw_tcaches_visit(pool, end_period);
    pool->budget = (struct dw_tcache_budget){.review_at = dw_now() + DW_POOL_REVIEW_PERIOD};
}
