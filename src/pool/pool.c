/* A pool's life, its arenas and its domains. */
#include "pool/pool.h"

#include <inttypes.h>

#include "os/fork.h"
#include "util/alloc.h"
#include "util/error.h"
#include "util/opts.h"

#define DEFAULT_ARENA (4 * DW_MIB)

static struct dw_pool_arena *arena_in(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_pool_arena, link);
}

int dw_pool_check(const struct dowel_pool *pool)
{
    if (!pool)
        return dw_fail_null("pool");
    if (pool->fork_depth != dw_fork_depth)
        return dw_fail(-EPERM, "this pool's pins are the parent's; a forked child creates its own");
    return 0;
}

static int read_opts(struct dowel_pool_opts *opts, const struct dowel_pool_opts *given)
{
    const int err = dw_opts_copy(opts, sizeof(*opts), given);

    if (err)
        return err;
    if (opts->flags & ~(uint64_t)(DOWEL_POOL_HUGE_PAGES | DOWEL_POOL_PRIVATE))
        return dw_fail(-EINVAL, "the flags %#" PRIx64 " are not all DOWEL_POOL_*", opts->flags);
    if (opts->arena_size > DW_ARENA_MOST)
        return dw_fail(-EINVAL, "arenas of %zu bytes exceed the largest, of 32 GiB",
                       opts->arena_size);
    if (opts->max_bytes && opts->max_bytes < DW_ARENA_GRAIN)
        return dw_fail(-EINVAL, "a limit of %zu bytes is below the smallest arena, of 64 KiB",
                       opts->max_bytes);
    opts->arena_size = opts->arena_size ? opts->arena_size : DEFAULT_ARENA;
    opts->max_bytes = opts->max_bytes ? opts->max_bytes : SIZE_MAX;
    return dw_fork_watch();
}

int dw_pool_create(const struct dowel_pool_opts *given, struct dowel_pool **created)
{
    struct dowel_pool_opts opts;
    int err = created ? read_opts(&opts, given) : dw_fail_null("pool");

    if (err)
        return err;

    struct dowel_pool *const pool = dw_alloc_lines(sizeof(*pool));

    if (!pool)
        return dw_fail_alloc("a pool");
    pool->opts = opts;
    pool->fork_depth = dw_fork_depth;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->pin_lock.released, NULL);
    dw_list_init(&pool->arenas);
    dw_list_init(&pool->space.empty);
    err = dw_per_thread_init(&pool->tcaches);
    if (err)
        dw_pool_destroy(pool);
    else
        *created = pool;
    return err;
}

int dowel_pool_create(const struct dowel_pool_opts *opts, struct dowel_pool **pool)
{
    struct dowel_pool *created = NULL;
    int err = dw_pool_create(opts, pool ? &created : NULL);

    if (!err && (err = dw_pool_join_others(created)))
        dw_pool_destroy(created);
    if (!err)
        *pool = created;
    return dw_report(__func__, err);
}

static void destroy_arenas(struct dw_link *arenas, bool inherited)
{
    for (struct dw_link *link = arenas->next, *next; link != arenas; link = next) {
        next = link->next;
        dw_arena_destroy(arena_in(link), inherited);
    }
}

void dw_pool_destroy(struct dowel_pool *pool)
{
    dw_pool_leave_others(pool);
    /* If another thread was changing it at a fork, its pointers may be wrong: leave the memory. */
    if (pthread_mutex_trylock(&pool->lock)) {
        dw_pins_drop_request(pool->domains);
        return;
    }
    pthread_mutex_unlock(&pool->lock);
    destroy_arenas(&pool->arenas, pool->fork_depth != dw_fork_depth);
    dw_pins_drop_request(pool->domains);
    dw_arena_map_destroy(&pool->map);
    dw_per_thread_destroy(&pool->tcaches);
    free(pool);
}

static struct dowel_pool_stats read_stats(struct dowel_pool *pool)
{
    pthread_mutex_lock(&pool->lock);

    struct dowel_pool_stats stats = pool->stats;

    stats.used_bytes = pool->space.taken_bytes;
    for (const struct dw_thread_state *state = pool->tcaches.all; state; state = state->next)
        stats.used_bytes -=
            dw_min(stats.used_bytes, ((const struct dw_tcache *)state)->units * DW_LINE);
    pthread_mutex_unlock(&pool->lock);
    return stats;
}

int dowel_pool_destroy(struct dowel_pool *pool)
{
    if (!pool)
        return dw_report(__func__, dw_fail_null("pool"));
    if (pool->borrowed)
        return dw_report(__func__, dw_fail(-EINVAL, "a team's pool ends at dowel_finalize"));

    const uint64_t used = pool->fork_depth == dw_fork_depth ? read_stats(pool).used_bytes : 0;

    if (used)
        return dw_report(
            __func__,
            dw_fail(-EBUSY, "blocks of %" PRIu64 " bytes are still in use; free them first", used));
    dw_pool_destroy(pool);
    return 0;
}

int dowel_pool_query(struct dowel_pool *pool, struct dowel_pool_stats *stats)
{
    const int err = dw_pool_check(pool);

    if (err)
        return dw_report(__func__, err);

    const struct dowel_pool_stats ours = read_stats(pool);

    return dw_report(__func__, dw_opts_fill(stats, &ours, sizeof(ours)));
}

/* The usual size, cut down to what the limit and the domains allow, but no less than `least`. */
static size_t next_arena_size(const struct dowel_pool *pool, size_t least)
{
    size_t grain = pool->opts.flags & DOWEL_POOL_HUGE_PAGES ? DW_ARENA_ALIGN : DW_ARENA_GRAIN;
    size_t most = pool->opts.max_bytes - pool->stats.arena_bytes;

    for (const struct dw_pin *pin = pool->domains; pin; pin = pin->next) {
        grain = dw_max(grain, pin->region.domain->ops.alignment);
        most = dw_min(most, pin->region.domain->ops.max_len);
    }

    /* It must be able to stay when it is empty, and leave room in the budget for others. One for a
     * long block is often empty, and so leaves more. */
    const uint64_t share = dw_pool_idle_share(pool) / (least > DW_TCACHE_LONGEST ? 4 : 2);
    const size_t usual = dw_min(pool->opts.arena_size, dw_round_down(share, grain));

    return dw_max(least, dw_min(dw_round_up(dw_max(least, usual), grain),
                                dw_round_down(most, DW_ARENA_GRAIN)));
}

static void count_arena(struct dowel_pool *pool, const struct dw_pool_arena *arena, int change)
{
    struct dowel_pool_stats *const stats = &pool->stats;

    stats->arenas += (uint64_t)change;
    stats->arena_bytes += (uint64_t)change * arena->len;
    stats->huge_bytes += arena->huge ? (uint64_t)change * arena->len : 0;
    stats->peak_arena_bytes = dw_max(stats->peak_arena_bytes, stats->arena_bytes);
}

int dw_pool_grow(struct dowel_pool *pool, size_t len, bool evicts,
                 const struct dw_arena_filler *filler)
{
    const size_t least = dw_round_up(len, DW_ARENA_GRAIN);
    struct dw_pool_arena *arena = NULL;
    int err;

    if (least > pool->opts.max_bytes - pool->stats.arena_bytes)
        return dw_fail(-ENOMEM,
                       "no room for %zu bytes: the pool has %" PRIu64 " of its limit of %zu; free "
                       "some blocks, or raise max_bytes",
                       len, pool->stats.arena_bytes, pool->opts.max_bytes);

    const bool huge = pool->opts.flags & DOWEL_POOL_HUGE_PAGES;
    struct dw_arena_plan plan = {
        .len = evicts ? least : next_arena_size(pool, least),
        .huge = huge,
        /* Most systems give a memfd no transparent huge pages. */
        .file = huge || pool->opts.flags & DOWEL_POOL_PRIVATE ? NULL : &pool->file,
        .domains = pool->domains,
        .evicts = evicts,
        .filler = filler,
    };

    pthread_mutex_unlock(&pool->lock);
    /* A small limit, of memlock or of memory, may still allow a smaller arena. */
    while ((err = dw_arena_create(&plan, &arena)) == -ENOMEM && (plan.domains || filler) &&
           plan.len > least)
        plan.len = dw_max(least, dw_round_down(plan.len / 2, DW_ARENA_GRAIN));
    if (!err && (err = dw_arena_map_add(&pool->map, arena)))
        dw_arena_destroy(arena, false);
    pthread_mutex_lock(&pool->lock);
    if (err)
        return err;
    dw_list_append(&pool->arenas, &arena->link);
    count_arena(pool, arena, 1);
    dw_pool_count_charged(pool);
    dw_space_add(&pool->space, arena);
    dw_pool_note_growth(pool, len, plan.len);
    return 0;
}

size_t dw_pool_shrink(struct dowel_pool *pool, uint64_t kept)
{
    const uint64_t before = pool->stats.arena_bytes;
    struct dw_link empty;

    dw_list_init(&empty);
    while (pool->space.empty_bytes > kept) {
        struct dw_pool_arena *const arena = dw_space_remove_empty(&pool->space);

        dw_arena_map_remove(&pool->map, arena);
        count_arena(pool, arena, -1);
        dw_list_move(&empty, &arena->link);
        pool->retention.largest_given = dw_max(pool->retention.largest_given, arena->len);
    }
    dw_pool_recharge(pool);
    if (dw_list_empty(&empty))
        return 0;
    /* A mistaken second free may be reading their tags. */
    dw_tcaches_visit(pool, NULL);
    pool->idle.unpinning = true;
    pthread_mutex_unlock(&pool->lock);
    destroy_arenas(&empty, false);
    pthread_mutex_lock(&pool->lock);
    pool->idle.unpinning = false;
    pool->idle.unpins++;
    pthread_cond_broadcast(&pool->pin_lock.released);
    return before - pool->stats.arena_bytes;
}

size_t dowel_pool_trim(struct dowel_pool *pool)
{
    size_t freed = 0;
    int err = dw_pool_check(pool);

    if (!err) {
        pthread_mutex_lock(&pool->lock);
        err = dw_pin_lock_take(&pool->pin_lock, &pool->lock);
        if (!err) {
            dw_tcaches_empty(pool);
            freed = dw_pool_shrink(pool, 0);
            pool->retention = (struct dw_retention){0};
            dw_pin_lock_release(&pool->pin_lock);
        }
        pthread_mutex_unlock(&pool->lock);
    }
    dw_report(__func__, err);
    return freed;
}

/* With the pin lock. */
static int attach(struct dowel_pool *pool, struct dowel_domain *const *domains, size_t count,
                  unsigned access)
{
    struct dw_pin *wanted = NULL;
    int err = dw_pins_request(domains, count, access, pool->domains, &wanted);

    for (struct dw_link *link = pool->arenas.next; !err && link != &pool->arenas; link = link->next)
        err = dw_arena_pin(arena_in(link), wanted, pool->idle.joined, &arena_in(link)->staged);
    for (struct dw_link *link = pool->arenas.next; link != &pool->arenas; link = link->next) {
        struct dw_pool_arena *const arena = arena_in(link);

        if (err)
            dw_pins_undo(arena->staged, false);
        else
            dw_pins_publish(&arena->pins, arena->staged);
        arena->staged = NULL;
    }
    if (err)
        dw_pins_drop_request(wanted);
    else
        dw_pins_publish(&pool->domains, wanted);
    return err;
}

int dowel_pool_attach(struct dowel_pool *pool, struct dowel_domain *const *domains, size_t count,
                      unsigned access)
{
    int err = dw_pool_check(pool);

    if (!err)
        err = dw_pin_lock_take_alone(&pool->pin_lock, &pool->lock);
    if (!err) {
        err = attach(pool, domains, count, access);
        pthread_mutex_lock(&pool->lock);
        dw_pool_count_charged(pool);
        dw_pin_lock_release(&pool->pin_lock);
        if (pool->idle.limit)
            dw_pool_release_surplus(pool);
        pthread_mutex_unlock(&pool->lock);
    }
    return dw_report(__func__, err);
}

int dowel_pool_region(const struct dowel_pool *pool, const void *addr,
                      const struct dowel_domain *domain, const struct dowel_region **region)
{
    const int err = dw_pool_check(pool);

    if (err)
        return dw_report(__func__, err);

    const struct dw_pool_arena *const arena = dw_arena_at(&pool->map, addr);

    /* Asking whether an address is the pool's is no mistake, and must be cheap. */
    return arena ? dw_report(__func__, dw_pins_find(&arena->pins, domain, region)) : -ENOENT;
}
