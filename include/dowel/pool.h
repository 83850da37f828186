/* An allocator whose memory is pinned once, and handed out many times. It needs no team. All calls
 * but destroy are thread-safe. */
#ifndef DOWEL_POOL_H
#define DOWEL_POOL_H

#include <dowel/domain.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_pool;

/** Use reserved huge pages while there are any, and otherwise ask for transparent ones. */
enum { DOWEL_POOL_HUGE_PAGES = 1 };

/** Use private memory, which fork() need not copy, and which no other process can map. */
enum { DOWEL_POOL_PRIVATE = 2 };

struct dowel_pool_opts {
    size_t size;       /**< sizeof(struct dowel_pool_opts). */
    size_t arena_size; /**< How much to grow by, unless a block needs more; 0 means 4 MiB. */
    size_t max_bytes;  /**< In all arenas together; 0 means no limit. */
    uint64_t flags;    /**< DOWEL_POOL_*. */
};

struct dowel_pool_stats {
    size_t size; /**< Set by the caller to sizeof(struct dowel_pool_stats). */
    uint64_t arenas;
    uint64_t arena_bytes;
    uint64_t peak_arena_bytes;
    uint64_t huge_bytes; /**< Of the arena bytes, those in reserved huge pages. */
    uint64_t used_bytes; /**< In blocks that the program holds, with their rounding. */
};

/**
 * Create an empty pool of memory.
 *
 * It grows by arenas as blocks are asked for. They are pinned once dowel_pool_attach() has given it
 * a domain. Unless a flag is set they lie in one memfd, so that a process with which a block is
 * shared can map it. A forked child gets its own copy of the blocks, and creates its own pool.
 *
 * @param opts  Copied; NULL selects the defaults.
 * @param pool  Set only on success; free with dowel_pool_destroy().
 *
 * @retval -EINVAL  pool is NULL, opts->size is wrong, a flag is unknown, arena_size exceeds 32 GiB,
 *                  or max_bytes is below 64 KiB.
 * @retval -E2BIG   opts sets a field newer than this library.
 * @retval -ENOMEM  There is no room for its bookkeeping.
 */
DOWEL_API int dowel_pool_create(const struct dowel_pool_opts *opts, struct dowel_pool **pool);

/**
 * Unpin and free a pool.
 *
 * No other thread may be using it. Its domains can be destroyed afterwards. In a forked child, it
 * unpins nothing.
 *
 * @retval -EINVAL  pool is NULL, or is a team's, which ends at dowel_finalize().
 * @retval -EBUSY   A block has not been freed; nothing was changed.
 */
DOWEL_API int dowel_pool_destroy(struct dowel_pool *pool);

/**
 * Pin a pool's arenas in more domains.
 *
 * That covers every arena, present and future. If one pin fails, none of these domains is attached.
 *
 * @param domains  count of them. Borrowed; they must outlive the pool.
 * @param access   The rights of the pins. A peer with one block's key can reach its whole arena.
 *
 * @retval -EINVAL   An argument or a domain is NULL, a domain is a device's, or a right is unknown.
 * @retval -EEXIST   A domain is attached already.
 * @retval -E2BIG    An arena is larger than a domain can pin.
 * @retval -ENOMEM   The system or a domain has no room.
 * @retval -EDEADLK  It was called from one of this pool's own pin callbacks.
 * @retval -EPERM    The caller is a forked child.
 * @retval other     A domain's pin failed with that error.
 */
DOWEL_API int dowel_pool_attach(struct dowel_pool *pool, struct dowel_domain *const *domains,
                                size_t count, unsigned access);

/**
 * Get a block from a pool.
 *
 * Its contents are undefined. If no arena has room, the pool maps another and pins it in every
 * attached domain. Before it fails for lack of room there, caches and other pools unpin what is
 * idle.
 *
 * @param len        Its bytes, up to 32 GiB.
 * @param alignment  A power of two up to 2 MiB, or 0. Every block is at least 64 B-aligned.
 * @param block      Set only on success; free with dowel_pool_free().
 *
 * @retval -EINVAL   An argument is NULL, len is 0, or the alignment is bad.
 * @retval -ENOMEM   The limit, the system or a domain has no room.
 * @retval -E2BIG    The block is larger than a domain can pin.
 * @retval -EDEADLK  It was called from one of this pool's own pin callbacks, and had to grow.
 * @retval -EPERM    The caller is a forked child.
 * @retval other     A domain's pin failed with that error.
 */
DOWEL_API int dowel_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block);

/**
 * Give a block back to its pool.
 *
 * Any thread may, and a NULL block is ignored. It may unpin arenas that have become empty, or,
 * under a memlock limit, what is idle in caches and other pools.
 *
 * @retval -EINVAL  pool is NULL, or block is not the start of one of its blocks, or has been freed
 *                  already. Nothing was changed.
 * @retval -EPERM   The caller is a forked child.
 */
DOWEL_API int dowel_pool_free(struct dowel_pool *pool, void *block);

/**
 * Find the pin of a pool's block in a domain.
 *
 * Its time does not grow with the pool. The region covers the block's whole arena.
 *
 * @param addr    Any byte of the block.
 * @param region  Set only on success. It is good until the block is freed, and needs no release.
 *
 * @retval -ENOENT  The address is not the pool's, or the domain is not attached.
 * @retval -EINVAL  pool, domain or region is NULL.
 * @retval -EPERM   The caller is a forked child.
 */
DOWEL_API int dowel_pool_region(const struct dowel_pool *pool, const void *addr,
                                const struct dowel_domain *domain,
                                const struct dowel_region **region) DOWEL_ADDR_NOT_READ;

/**
 * Give a pool's empty arenas to the system.
 *
 * It first takes back the blocks that threads have cached, and then unpins and unmaps every arena
 * that holds no block.
 *
 * @return The bytes of those arenas. It is 0 for NULL, in a forked child, and in one of the pool's
 *         own pin callbacks.
 */
DOWEL_API size_t dowel_pool_trim(struct dowel_pool *pool);

/**
 * Get a pool's counters.
 *
 * They tell how much memory it has, how much it had at most, and how much of it the program holds.
 *
 * @param stats  Its size must be set. No more than that is written.
 *
 * @retval -EINVAL  An argument is NULL, or stats->size is wrong.
 * @retval -EPERM   The caller is a forked child.
 */
DOWEL_API int dowel_pool_query(struct dowel_pool *pool, struct dowel_pool_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
