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
 * Create an empty pool. A forked child creates its own: on an inherited one, calls give -EPERM,
 * except that destroy unpins nothing.
 *
 * @param opts  Copied; NULL selects the defaults.
 * @param pool  Set only on success; free with dowel_pool_destroy().
 */
DOWEL_API int dowel_pool_create(const struct dowel_pool_opts *opts, struct dowel_pool **pool);

/**
 * Unpin and free a pool.
 *
 * @retval -EBUSY  A block has not been freed; nothing was changed.
 */
DOWEL_API int dowel_pool_destroy(struct dowel_pool *pool);

/**
 * Pin every arena, present and future, in more domains. If one fails, none of them is attached.
 *
 * @param domains  Borrowed; they must outlive the pool.
 * @param access   The rights of the pins. A peer with one block's key can reach its whole arena.
 *
 * @retval -EEXIST  A domain is attached already.
 */
DOWEL_API int dowel_pool_attach(struct dowel_pool *pool, struct dowel_domain *const *domains,
                                size_t count, unsigned access);

/**
 * Get a block, whose contents are undefined.
 *
 * @param alignment  A power of two up to 2 MiB, or 0. Every block is at least 64 B-aligned.
 *
 * @retval -EINVAL  len is 0, or the alignment is bad.
 * @retval -ENOMEM  The limit, the system or a domain has no room.
 * @retval -E2BIG   The block is larger than a domain can pin.
 */
DOWEL_API int dowel_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block);

/**
 * Give a block back. Any thread may; NULL is ignored.
 *
 * @retval -EINVAL  It is not the start of a block of this pool's, or has been freed already.
 */
DOWEL_API int dowel_pool_free(struct dowel_pool *pool, void *block);

/**
 * Find the pin of any byte of a block, in constant time. It is good until the block is freed.
 *
 * @retval -ENOENT  The address is not the pool's, or the domain is not attached.
 */
DOWEL_API int dowel_pool_region(const struct dowel_pool *pool, const void *addr,
                                const struct dowel_domain *domain,
                                const struct dowel_region **region) DOWEL_ADDR_NOT_READ;

/** Unpin the arenas that hold no block, and give them to the system. Returns their bytes. */
DOWEL_API size_t dowel_pool_trim(struct dowel_pool *pool);

/** Get the pool's counters. */
DOWEL_API int dowel_pool_query(struct dowel_pool *pool, struct dowel_pool_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
