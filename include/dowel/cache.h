/* A cache that keeps buffers pinned between uses, and notices when their pages go away. All calls
 * but destroy are thread-safe. */
#ifndef DOWEL_CACHE_H
#define DOWEL_CACHE_H

#include <dowel/domain.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_cache;
struct iovec;

/** Beside the access rights: "I invalidate this range before its pages go away." */
enum { DOWEL_STABLE = 256 };

/** What a cache keeps pinned when it is idle, from most to least. */
enum dowel_cache_mode {
    DOWEL_CACHE_HOOKED,      /**< Watched memory too; libdowel-hooks spares hits their probe. */
    DOWEL_CACHE_PROBING,     /**< Watched memory too; a hit on it makes one system call. */
    DOWEL_CACHE_STABLE_ONLY, /**< Only stable regions, and those that a device domain validates. */
    DOWEL_CACHE_OFF,         /**< Nothing. */
};

struct dowel_cache_opts {
    size_t size;        /**< sizeof(struct dowel_cache_opts). */
    size_t max_bytes;   /**< Pinned at once; 0 means the memlock limit that applies, if any. */
    size_t max_regions; /**< Pinned at once; 0 means the domain's limit. */
    uint64_t mode;      /**< The first enum dowel_cache_mode that the cache may use. */
};

struct dowel_cache_stats {
    size_t size; /**< Set by the caller to sizeof(struct dowel_cache_stats). */
    uint64_t hits;
    uint64_t misses;
    uint64_t evictions;     /**< Regions dropped to make room, or on request. */
    uint64_t invalidations; /**< Regions dropped because their pages went, or were said to. */
    uint64_t regions;       /**< Pinned now. */
    uint64_t pinned_bytes;  /**< Their sum; bytes in two regions count twice. */
    uint64_t max_regions;
    uint64_t max_bytes;
    /* Pins that ended at their release, by the reason. */
    uint64_t uncached_mode;        /**< The cache's mode keeps no such region. */
    uint64_t uncached_shared;      /**< The memory is shared, or backed by a file. */
    uint64_t uncached_unwatchable; /**< It has another userfaultfd, or mappings are running out. */
    uint64_t uncached_busy;        /**< The address space would not hold still. */
};

/**
 * Create a cache.
 *
 * A forked child creates its own. On an inherited one, calls give -EPERM, except that release does
 * nothing and destroy unpins nothing.
 *
 * @param domain  Borrowed; must outlive the cache.
 * @param opts    Copied; NULL selects the defaults.
 * @param cache   Set only on success; free with dowel_cache_destroy().
 */
DOWEL_API int dowel_cache_create(struct dowel_domain *domain, const struct dowel_cache_opts *opts,
                                 struct dowel_cache **cache);

/**
 * Unpin everything, and free the cache.
 *
 * @retval -EBUSY  A region is in use; nothing was changed.
 */
DOWEL_API int dowel_cache_destroy(struct dowel_cache *cache);

/**
 * Get a region that covers a range, pinning it on a miss.
 *
 * @param flags   Access rights, and DOWEL_STABLE. The region has exactly these remote rights.
 * @param region  Set only on success; give back with dowel_cache_release().
 *
 * @retval -EINVAL  NULL, a length of 0, or an unknown flag.
 * @retval -ERANGE  The range wraps around.
 * @retval -EFAULT  Some of it is not mapped.
 * @retval -EACCES  The memory does not allow the access.
 * @retval -E2BIG   It is larger than the domain can pin.
 * @retval -ENOMEM  It exceeds the cache's limits, or evicting every idle region left no room.
 */
DOWEL_API int dowel_cache_acquire(struct dowel_cache *cache, const void *addr, size_t len,
                                  unsigned flags, struct dowel_region **region) DOWEL_ADDR_NOT_READ;

/** Acquire count buffers, or none, with at most one probe. Release each region by itself. */
DOWEL_API int dowel_cache_acquire_batch(struct dowel_cache *cache, const struct iovec *buffers,
                                        size_t count, unsigned flags,
                                        struct dowel_region **regions);

/** As dowel_cache_acquire(), but a miss pins nothing and gives -ENOENT. */
DOWEL_API int dowel_cache_find(struct dowel_cache *cache, const void *addr, size_t len,
                               unsigned flags, struct dowel_region **region) DOWEL_ADDR_NOT_READ;

/** Give a region back, once for each time that it was got. Any thread may; NULL is ignored. */
DOWEL_API void dowel_cache_release(struct dowel_cache *cache, struct dowel_region *region);

/**
 * Forget the regions that overlap a range. Idle ones are unpinned before this returns. Busy ones
 * stop matching, and are unpinned at their last release.
 *
 * @retval -EINVAL  len is 0.
 * @retval -ERANGE  The range wraps around.
 */
DOWEL_API int dowel_cache_invalidate(struct dowel_cache *cache, const void *addr,
                                     size_t len) DOWEL_ADDR_NOT_READ;

/** Unpin idle regions until that many bytes are freed, or none is left. Returns the bytes. */
DOWEL_API size_t dowel_cache_evict(struct dowel_cache *cache, size_t bytes);

/** Get the cache's counters and limits. */
DOWEL_API int dowel_cache_query(struct dowel_cache *cache, struct dowel_cache_stats *stats);

/**
 * Tell how the cache stays right.
 *
 * @param why  Unless NULL, gets a sentence on why no better mode applies. It lives with the cache.
 *
 * @return An enum dowel_cache_mode, or -EINVAL.
 */
DOWEL_API int dowel_cache_get_mode(const struct dowel_cache *cache, const char **why);

#ifdef __cplusplus
}
#endif

#endif
