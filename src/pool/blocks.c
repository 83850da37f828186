/* Allocating and freeing. */
#include <sched.h>

#include "pool/pool.h"
#include "util/error.h"

/* The tags of this many units share a cache line. Smaller blocks come in runs of whole lines, or
 * two threads would fight over one. */
enum { RUN = DW_LINE / sizeof(dw_tag) };

/* How many doubtful blocks of each class a request looks at before the pool grows. */
enum { TRIES = 64 };

DW_INLINE void count_units(struct dw_tcache *tcache, uint32_t change)
{
    atomic_store_explicit(&tcache->units,
                          atomic_load_explicit(&tcache->units, memory_order_relaxed) + change,
                          memory_order_relaxed);
}

DW_INLINE void push(struct dw_tcache *tcache, void *block, dw_tag *tag, uint32_t units)
{
    struct dw_tcache_block **const list = &tcache->lists[dw_class_of(units)];
    struct dw_tcache_block *const cached = block;

    dw_tag_set(tag, units, DW_IN_TCACHE);
    *cached = (struct dw_tcache_block){*list, tag, units};
    *list = cached;
    count_units(tcache, units);
}

DW_INLINE void *pop(struct dw_tcache *tcache, uint32_t size_class)
{
    struct dw_tcache_block *const cached = tcache->lists[size_class];

    if (dw_likely(cached)) {
        const uint32_t units = cached->units;

        tcache->lists[size_class] = cached->next;
        dw_tag_set(cached->tag, units, DW_IN_USE);
        count_units(tcache, -units);
    }
    return cached;
}

DW_INLINE bool fits(const struct dw_tcache *tcache, uint32_t units)
{
    return dw_likely(units <= DW_TCACHE_LONGEST / DW_LINE) &&
           dw_likely(atomic_load_explicit(&tcache->units, memory_order_relaxed) + units <=
                     tcache->limit);
}

DW_INLINE void leave_tcache(struct dw_tcache *tcache)
{
    /* Pairs with dw_tcaches_visit(). */
    atomic_store_explicit(&tcache->busy, false, memory_order_release);
}

/* The calling thread's cache, to be left afterwards; or NULL. */
DW_INLINE struct dw_tcache *enter_tcache(const struct dowel_pool *pool)
{
    struct dw_tcache *const tcache = dw_per_thread_own(&pool->tcaches);

    if (dw_unlikely(!tcache))
        return NULL;
    atomic_store_explicit(&tcache->busy, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    /* Acquire: pairs with the store that clears it. */
    if (dw_likely(!atomic_load_explicit(&tcache->frozen, memory_order_acquire)))
        return tcache;
    leave_tcache(tcache);
    return NULL;
}

void dw_tcache_empty(struct dowel_pool *pool, struct dw_tcache *tcache)
{
    for (uint32_t size_class = 1; size_class < DW_TCACHE_CLASSES && tcache->units; size_class++)
        for (char *block; (block = pop(tcache, size_class));)
            dw_space_give(&pool->space, dw_arena_at(&pool->map, block), block);
}

void dw_tcaches_visit(struct dowel_pool *pool,
                      void (*visit)(struct dowel_pool *pool, struct dw_tcache *tcache))
{
    for (struct dw_thread_state *state = pool->tcaches.all; state; state = state->next)
        ((struct dw_tcache *)state)->frozen = true;
    dw_per_thread_order(&pool->tcaches);
    for (struct dw_thread_state *state = pool->tcaches.all; state; state = state->next) {
        struct dw_tcache *const tcache = (struct dw_tcache *)state;

        while (tcache->busy)
            sched_yield();
        if (visit)
            visit(pool, tcache);
        tcache->frozen = false;
    }
}

void dw_tcaches_empty(struct dowel_pool *pool)
{
    dw_tcaches_visit(pool, dw_tcache_empty);
}

static void *take(struct dowel_pool *pool, struct dw_tcache *tcache, uint32_t units,
                  size_t alignment)
{
    dw_tag *tag;
    char *const run = tcache && units < RUN && alignment == DW_LINE && fits(tcache, RUN * units)
                          ? dw_space_take(&pool->space, RUN * units, RUN * DW_LINE, TRIES, &tag)
                          : NULL;

    if (!run)
        return dw_space_take(&pool->space, units, alignment, TRIES, &tag);
    for (size_t i = RUN; i-- > 0;)
        push(tcache, run + i * units * DW_LINE, tag + i * units, units);
    return pop(tcache, units);
}

/* For a request that found no space. A few blocks in thread caches can cut up many times their
 * size. */
static bool is_fragmented(const struct dowel_pool *pool, uint32_t units)
{
    const uint64_t free_bytes = pool->stats.arena_bytes - pool->space.taken_bytes;

    return free_bytes >= units * DW_LINE && free_bytes >= pool->stats.arena_bytes / 4;
}

/* A full pool grows before it takes other threads' blocks, which stops every one of them. */
static int take_or_grow(struct dowel_pool *pool, struct dw_tcache *tcache, uint32_t units,
                        size_t alignment, const struct dw_arena_filler *filler, void **block)
{
    if (tcache)
        dw_tcache_empty(pool, tcache);
    if ((*block = take(pool, tcache, units, alignment)))
        return 0;
    if (is_fragmented(pool, units)) {
        dw_tcaches_empty(pool);
        if ((*block = take(pool, tcache, units, alignment)))
            return 0;
    }

    int err = dw_pool_grow(pool, units * DW_LINE, false, filler);

    if (err == -ENOMEM) {
        dw_tag *tag;

        dw_tcaches_empty(pool);
        if ((*block = dw_space_take(&pool->space, units, alignment, SIZE_MAX, &tag)))
            return 0;
        if (dw_pool_shrink(pool, 0))
            err = dw_pool_grow(pool, units * DW_LINE, false, filler);
    }
    /* Others lose their idle pins last, and only for the shortest arena that will do. */
    if (err == -ENOMEM && pool->idle.joined && pool->domains)
        err = dw_pool_grow(pool, units * DW_LINE, true, filler);
    if (!err)
        *block = take(pool, tcache, units, alignment);
    return err;
}

static int check_request(const struct dowel_pool *pool, size_t len, size_t alignment,
                         void *const *block)
{
    const int err = block ? dw_pool_check(pool) : dw_fail_null("block");

    if (err)
        return err;
    if (!len)
        return dw_fail(-EINVAL, "the length is 0");
    if (alignment & (alignment - 1) || alignment > DW_ARENA_ALIGN)
        return dw_fail(-EINVAL, "the alignment %zu is not a power of two up to 2 MiB", alignment);
    if (len > DW_ARENA_MOST)
        return dw_fail(-ENOMEM, "%zu bytes exceed the largest block, of 32 GiB", len);
    return 0;
}

static int alloc_locked(struct dowel_pool *pool, size_t len, size_t alignment,
                        const struct dw_arena_filler *filler, void **block)
{
    int err = check_request(pool, len, alignment, block);

    if (err)
        return err;

    const uint32_t exact = (uint32_t)(dw_round_up(len, DW_LINE) / DW_LINE);
    const uint32_t units = len <= DW_TCACHE_LONGEST ? dw_class_units(dw_class_of(exact)) : exact;

    alignment = dw_max(alignment, DW_LINE);
    dw_thread_register();
    pthread_mutex_lock(&pool->lock);
    dw_per_thread_join(&pool->tcaches, sizeof(struct dw_tcache));

    struct dw_tcache *const tcache = dw_per_thread_own(&pool->tcaches);

    dw_tcaches_review(pool);
    if (tcache)
        dw_tcache_raise_limit(pool, tcache, len <= DW_TCACHE_LONGEST ? units : 0);

    void *got = take(pool, tcache, units, alignment);

    if (!got && !(err = dw_pin_lock_take(&pool->pin_lock, &pool->lock))) {
        err = take_or_grow(pool, tcache, units, alignment, filler, &got);
        dw_pin_lock_release(&pool->pin_lock);
    }
    dw_pool_release_surplus(pool);
    pthread_mutex_unlock(&pool->lock);
    if (!err)
        *block = got;
    return err;
}

DW_INLINE bool alloc_from_tcache(struct dowel_pool *pool, size_t len, size_t alignment,
                                 void **block)
{
    if (dw_unlikely(!pool) || dw_unlikely(!block) || dw_unlikely(len - 1 >= DW_TCACHE_LONGEST) ||
        dw_unlikely(alignment & (alignment - 1)))
        return false;

    const uint32_t size_class = dw_class_of((uint32_t)((len - 1) / DW_LINE) + 1);
    struct dw_tcache *const tcache = enter_tcache(pool);

    if (dw_unlikely(!tcache))
        return false;

    const bool aligned =
        dw_likely(alignment <= DW_LINE) ||
        (alignment <= DW_ARENA_ALIGN && !((uintptr_t)tcache->lists[size_class] & (alignment - 1)));
    void *const got = aligned ? pop(tcache, size_class) : NULL;

    leave_tcache(tcache);
    if (dw_unlikely(!got))
        return false;
    *block = got;
    return true;
}

int dw_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block)
{
    return alloc_from_tcache(pool, len, alignment, block)
               ? 0
               : alloc_locked(pool, len, alignment, NULL, block);
}

int dw_pool_alloc_filled(struct dowel_pool *pool, size_t len, const struct dw_arena_filler *filler,
                         void **block)
{
    return alloc_from_tcache(pool, len, 0, block) ? 0 : alloc_locked(pool, len, 0, filler, block);
}

DW_NOINLINE static int alloc_slowly(struct dowel_pool *pool, size_t len, size_t alignment,
                                    void **block)
{
    return dw_report("dowel_pool_alloc", alloc_locked(pool, len, alignment, NULL, block));
}

int dowel_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block)
{
    if (dw_likely(alloc_from_tcache(pool, len, alignment, block)))
        return 0;
    return alloc_slowly(pool, len, alignment, block);
}

/* For a block that does not fit the caller's cache. */
static void make_room(struct dowel_pool *pool, struct dw_tcache *tcache, uint32_t units)
{
    if (!tcache->limit || tcache->units + units > DW_TCACHE_BYTES / DW_LINE) {
        /* Beside a small memlock limit, what one thread caches is no longer negligible. */
        const uint64_t cached = pool->idle.limit ? (tcache->units + units) * DW_LINE : 0;
        const uint64_t taken = pool->space.taken_bytes - cached;
        const bool draining = pool->stats.arena_bytes - taken > dw_pool_retained_limit(pool) &&
                              taken < pool->stats.arena_bytes / 2;

        dw_tcache_empty(pool, tcache);
        if (draining) {
            tcache->limit = 0;
            return;
        }
    }
    dw_tcache_raise_limit(pool, tcache, units);
}

static int free_locked(struct dowel_pool *pool, void *block)
{
    struct dw_pool_arena *const arena = dw_arena_at(&pool->map, block);

    if (!arena)
        return dw_fail(-EINVAL, "%p is not in this pool", block);

    dw_tag *const tag = dw_tag_of(arena, block);
    const uint32_t units = dw_tag_get(tag) / DW_KINDS;

    if ((uintptr_t)block % DW_LINE || dw_tag_get(tag) % DW_KINDS != DW_IN_USE)
        return dw_fail(-EINVAL, "%p has been freed already, or is not the start of a block", block);
    dw_per_thread_join(&pool->tcaches, sizeof(struct dw_tcache));

    struct dw_tcache *const tcache = dw_per_thread_own(&pool->tcaches);

    dw_tcaches_review(pool);
    if (tcache && units <= DW_TCACHE_LONGEST / DW_LINE && !fits(tcache, units))
        make_room(pool, tcache, units);
    if (tcache && fits(tcache, units))
        push(tcache, block, tag, units);
    else
        dw_space_give(&pool->space, arena, block);
    dw_pool_release_surplus(pool);
    return 0;
}

DW_NOINLINE static int free_slowly(struct dowel_pool *pool, void *block)
{
    int err = dw_pool_check(pool);

    if (!err && block) {
        dw_thread_register();
        pthread_mutex_lock(&pool->lock);
        err = free_locked(pool, block);
        pthread_mutex_unlock(&pool->lock);
    }
    return dw_report("dowel_pool_free", err);
}

int dowel_pool_free(struct dowel_pool *pool, void *block)
{
    dw_tag *tag;

    if (dw_unlikely(!pool) || dw_unlikely((uintptr_t)block % DW_LINE))
        return free_slowly(pool, block);

    struct dw_tcache *const tcache = enter_tcache(pool);

    if (dw_unlikely(!tcache))
        return free_slowly(pool, block);

    /* Inside the cache, so that the arena stays mapped even if the block is not in use. */
    if (dw_unlikely(!dw_tag_at(&pool->map, block, &tag))) {
        leave_tcache(tcache);
        return free_slowly(pool, block);
    }

    const uint32_t value = dw_tag_get(tag);

    if (dw_unlikely(value % DW_KINDS != DW_IN_USE) || !fits(tcache, value / DW_KINDS)) {
        leave_tcache(tcache);
        return free_slowly(pool, block);
    }
    push(tcache, block, tag, value / DW_KINDS);
    leave_tcache(tcache);
    return 0;
}
