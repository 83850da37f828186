/* Allocating and freeing. */
#include <sched.h>

#include "base/error.h"
#include "pool/pool.h"

/* The tags of this many units share a cache line. Smaller blocks come in runs of whole lines, or
 * two threads would fight over one. */
enum { RUN = DW_LINE / sizeof(dw_tag) };

DW_INLINE void count_stashed(struct dw_stash *stash, uint32_t change)
{
    atomic_store_explicit(&stash->units,
                          atomic_load_explicit(&stash->units, memory_order_relaxed) + change,
                          memory_order_relaxed);
}

DW_INLINE void push(struct dw_stash *stash, void *block, dw_tag *tag, uint32_t units)
{
    struct dw_stashed **const list = &stash->lists[dw_class_of(units)];
    struct dw_stashed *const stashed = block;

    dw_tag_set(tag, units, DW_STASHED);
    *stashed = (struct dw_stashed){*list, tag, units};
    *list = stashed;
    count_stashed(stash, units);
}

DW_INLINE void *pop(struct dw_stash *stash, uint32_t size_class)
{
    struct dw_stashed *const stashed = stash->lists[size_class];

    if (dw_likely(stashed)) {
        const uint32_t units = stashed->units;

        stash->lists[size_class] = stashed->next;
        dw_tag_set(stashed->tag, units, DW_IN_USE);
        count_stashed(stash, -units);
    }
    return stashed;
}

DW_INLINE bool has_room(const struct dw_stash *stash, uint32_t units)
{
    return dw_likely(units <= DW_STASH_LONGEST / DW_LINE) &&
           dw_likely(atomic_load_explicit(&stash->units, memory_order_relaxed) + units <=
                     DW_STASH_BYTES / DW_LINE);
}

DW_INLINE void leave_stash(struct dw_stash *stash)
{
    /* Pairs with dw_stashes_empty(). */
    atomic_store_explicit(&stash->busy, false, memory_order_release);
}

/* The calling thread's stash, to be left afterwards; or NULL. */
DW_INLINE struct dw_stash *enter_stash(const struct dowel_pool *pool)
{
    struct dw_stash *const stash = dw_per_thread_own(&pool->stashes);

    if (dw_unlikely(!stash))
        return NULL;
    atomic_store_explicit(&stash->busy, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    /* Acquire: pairs with the thaw. */
    if (dw_likely(!atomic_load_explicit(&stash->frozen, memory_order_acquire)))
        return stash;
    leave_stash(stash);
    return NULL;
}

void dw_stash_empty(struct dowel_pool *pool, struct dw_stash *stash)
{
    for (uint32_t size_class = 1; size_class < DW_STASH_CLASSES && stash->units; size_class++)
        for (char *block; (block = pop(stash, size_class));)
            dw_space_give(&pool->space, dw_arena_at(&pool->map, block), block);
}

void dw_stashes_empty(struct dowel_pool *pool)
{
    for (struct dw_thread_state *state = pool->stashes.all; state; state = state->next)
        ((struct dw_stash *)state)->frozen = true;
    dw_per_thread_order(&pool->stashes);
    for (struct dw_thread_state *state = pool->stashes.all; state; state = state->next) {
        struct dw_stash *const stash = (struct dw_stash *)state;

        while (stash->busy)
            sched_yield();
        dw_stash_empty(pool, stash);
        stash->frozen = false;
    }
}

static void *take(struct dowel_pool *pool, struct dw_stash *stash, uint32_t units, size_t alignment)
{
    dw_tag *tag;
    char *const run = stash && units < RUN && alignment == DW_LINE && has_room(stash, RUN * units)
                          ? dw_space_take(&pool->space, RUN * units, RUN * DW_LINE, &tag)
                          : NULL;

    if (!run)
        return dw_space_take(&pool->space, units, alignment, &tag);
    for (size_t i = RUN; i-- > 0;)
        push(stash, run + i * units * DW_LINE, tag + i * units, units);
    return pop(stash, units);
}

/* For a request that found no room. A few stashed blocks can cut up many times their size. */
static bool is_fragmented(const struct dowel_pool *pool, uint32_t units)
{
    const uint64_t vacant = pool->stats.arena_bytes - pool->space.taken_bytes;

    return vacant >= units * DW_LINE && vacant >= pool->stats.arena_bytes / 4;
}

/* A full pool grows before it takes other threads' blocks, which stops every one of them. */
static int take_or_grow(struct dowel_pool *pool, struct dw_stash *stash, uint32_t units,
                        size_t alignment, void **block)
{
    if (stash)
        dw_stash_empty(pool, stash);
    if ((*block = take(pool, stash, units, alignment)))
        return 0;
    if (is_fragmented(pool, units)) {
        dw_stashes_empty(pool);
        if ((*block = take(pool, stash, units, alignment)))
            return 0;
    }

    int err = dw_pool_grow(pool, units * DW_LINE);

    if (err == -ENOMEM) {
        dw_stashes_empty(pool);
        if ((*block = take(pool, NULL, units, alignment)))
            return 0;
        if (dw_pool_shrink(pool))
            err = dw_pool_grow(pool, units * DW_LINE);
    }
    if (!err)
        *block = take(pool, stash, units, alignment);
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

static int alloc_locked(struct dowel_pool *pool, size_t len, size_t alignment, void **block)
{
    int err = check_request(pool, len, alignment, block);

    if (err)
        return err;

    const uint32_t exact = (uint32_t)(dw_round_up(len, DW_LINE) / DW_LINE);
    const uint32_t units = len <= DW_STASH_LONGEST ? dw_class_units(dw_class_of(exact)) : exact;

    alignment = dw_max(alignment, DW_LINE);
    dw_thread_index_claim();
    pthread_mutex_lock(&pool->lock);
    dw_per_thread_join(&pool->stashes, sizeof(struct dw_stash));

    struct dw_stash *const stash = dw_per_thread_own(&pool->stashes);
    void *got = take(pool, stash, units, alignment);

    if (!got && !(err = dw_turn_take(&pool->turn, &pool->lock))) {
        err = take_or_grow(pool, stash, units, alignment, &got);
        dw_turn_end(&pool->turn);
    }
    pthread_mutex_unlock(&pool->lock);
    if (!err)
        *block = got;
    return err;
}

DW_INLINE bool alloc_stashed(struct dowel_pool *pool, size_t len, size_t alignment, void **block)
{
    if (dw_unlikely(!pool) || dw_unlikely(!block) || dw_unlikely(len - 1 >= DW_STASH_LONGEST) ||
        dw_unlikely(alignment & (alignment - 1)))
        return false;

    const uint32_t size_class = dw_class_of((uint32_t)((len - 1) / DW_LINE) + 1);
    struct dw_stash *const stash = enter_stash(pool);

    if (dw_unlikely(!stash))
        return false;

    const bool aligned =
        dw_likely(alignment <= DW_LINE) ||
        (alignment <= DW_ARENA_ALIGN && !((uintptr_t)stash->lists[size_class] & (alignment - 1)));
    void *const got = aligned ? pop(stash, size_class) : NULL;

    leave_stash(stash);
    if (dw_unlikely(!got))
        return false;
    *block = got;
    return true;
}

int dw_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block)
{
    return alloc_stashed(pool, len, alignment, block) ? 0
                                                      : alloc_locked(pool, len, alignment, block);
}

DW_NOINLINE static int alloc_slowly(struct dowel_pool *pool, size_t len, size_t alignment,
                                    void **block)
{
    return dw_report("dowel_pool_alloc", alloc_locked(pool, len, alignment, block));
}

int dowel_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block)
{
    if (dw_likely(alloc_stashed(pool, len, alignment, block)))
        return 0;
    return alloc_slowly(pool, len, alignment, block);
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
    dw_per_thread_join(&pool->stashes, sizeof(struct dw_stash));

    struct dw_stash *const stash = dw_per_thread_own(&pool->stashes);

    if (!stash || units > DW_STASH_LONGEST / DW_LINE) {
        dw_space_give(&pool->space, arena, block);
        return 0;
    }
    if (!has_room(stash, units))
        dw_stash_empty(pool, stash);
    push(stash, block, tag, units);
    return 0;
}

DW_NOINLINE static int free_slowly(struct dowel_pool *pool, void *block)
{
    int err = dw_pool_check(pool);

    if (!err && block) {
        dw_thread_index_claim();
        pthread_mutex_lock(&pool->lock);
        err = free_locked(pool, block);
        pthread_mutex_unlock(&pool->lock);
    }
    return dw_report("dowel_pool_free", err);
}

int dowel_pool_free(struct dowel_pool *pool, void *block)
{
    dw_tag *tag;

    if (dw_unlikely(!pool) || dw_unlikely((uintptr_t)block % DW_LINE) ||
        dw_unlikely(!dw_tag_at(&pool->map, block, &tag)))
        return free_slowly(pool, block);

    struct dw_stash *const stash = enter_stash(pool);

    if (dw_unlikely(!stash))
        return free_slowly(pool, block);

    const uint32_t value = dw_tag_get(tag);

    if (dw_unlikely(value % DW_KINDS != DW_IN_USE) || !has_room(stash, value / DW_KINDS)) {
        leave_stash(stash);
        return free_slowly(pool, block);
    }
    push(stash, block, tag, value / DW_KINDS);
    leave_stash(stash);
    return 0;
}
