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
    size_t max_bytes;   /**< Pinned at once; 0 means the memlock limit, of which half idle. */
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
 * Create a registration cache.
 *
 * The cache pins buffers in a domain, and keeps them pinned between uses. It watches private
 * anonymous memory with userfaultfd, and drops a region whose pages go away. The first cache that
 * watches starts two threads, which end with the last one. With the default max_bytes, the idle
 * regions of all caches take at most half of the memlock limit.
 *
 * A forked child creates its own. On an inherited one, calls give -EPERM, except that release does
 * nothing and destroy unpins nothing.
 *
 * @param domain  Borrowed; must outlive the cache.
 * @param opts    Copied; NULL selects the defaults.
 * @param cache   Set only on success; free with dowel_cache_destroy().
 *
 * @retval 0        Success, even if it cannot watch: see dowel_cache_get_mode().
 * @retval -EINVAL  domain or cache is NULL; or opts->size, opts->mode, DOWEL_CACHE or DOWEL_HMM is
 *                  bad.
 * @retval -E2BIG   opts sets a field newer than this library.
 * @retval -ENOMEM  Memory ran out.
 */
DOWEL_API int dowel_cache_create(struct dowel_domain *domain, const struct dowel_cache_opts *opts,
                                 struct dowel_cache **cache);

/**
 * Unpin every region, and free a cache.
 *
 * No other call on the cache may be under way. Mappings that only this cache used are no longer
 * watched on return, and the last cache leaves no thread or descriptor behind.
 *
 * @retval 0        Success.
 * @retval -EINVAL  cache is NULL.
 * @retval -EBUSY   A region is in use; nothing was changed.
 */
DOWEL_API int dowel_cache_destroy(struct dowel_cache *cache);

/**
 * Get a region that covers a range, pinning it on a miss.
 *
 * The region may be larger than the range, and stays pinned until it is released. The range must
 * stay mapped until then. A miss evicts idle regions as it needs to. Shared and file-backed memory
 * is pinned for each use, unless DOWEL_STABLE promises a call of dowel_cache_invalidate() before
 * its pages go away.
 *
 * @param flags   Access rights, and DOWEL_STABLE. The region has exactly these remote rights.
 * @param region  Set only on success; give back with dowel_cache_release().
 *
 * @retval 0         Success.
 * @retval -EINVAL   A pointer is NULL, a length is 0, or a flag is unknown.
 * @retval -ERANGE   A range wraps around.
 * @retval -EPERM    The cache was inherited through fork().
 * @retval -EFAULT   Some of the memory is not mapped, or the domain cannot pin its kind.
 * @retval -EACCES   The memory does not allow the access.
 * @retval -E2BIG    A range is larger than the domain can pin.
 * @retval -ENOMEM   It exceeds the cache's limits, or evicting every idle region left no room.
 * @retval -ENOTSUP  The domain lacks these remote rights.
 * @retval -EIO      The domain's pin gave a positive result. Its other errors are passed on.
 */
DOWEL_API int dowel_cache_acquire(struct dowel_cache *cache, const void *addr, size_t len,
                                  unsigned flags, struct dowel_region **region) DOWEL_ADDR_NOT_READ;

/**
 * Get a region for each of several buffers, or for none.
 *
 * Each buffer is looked up, and pinned on a miss, as by dowel_cache_acquire(). If one fails, those
 * before it are released, and dowel_last_error() gives its index.
 *
 * @param flags    Access rights, and DOWEL_STABLE, for all of the buffers.
 * @param regions  Room for count regions; set only on success. Release each by itself.
 *
 * @retval 0         Success, or count is 0.
 * @retval -EINVAL   A pointer is NULL, a length is 0, or a flag is unknown.
 * @retval -ERANGE   A range wraps around.
 * @retval -EPERM    The cache was inherited through fork().
 * @retval -EFAULT   Some of the memory is not mapped, or the domain cannot pin its kind.
 * @retval -EACCES   The memory does not allow the access.
 * @retval -E2BIG    A range is larger than the domain can pin.
 * @retval -ENOMEM   It exceeds the cache's limits, or evicting every idle region left no room.
 * @retval -ENOTSUP  The domain lacks these remote rights.
 * @retval -EIO      The domain's pin gave a positive result. Its other errors are passed on.
 */
DOWEL_API int dowel_cache_acquire_batch(struct dowel_cache *cache, const struct iovec *buffers,
                                        size_t count, unsigned flags,
                                        struct dowel_region **regions);

/**
 * Get a region that covers a range, only if it is pinned already.
 *
 * A hit is checked and held as by dowel_cache_acquire(). A miss pins nothing, so the caller can
 * copy in its place.
 *
 * @param flags   Access rights, and DOWEL_STABLE. The region has exactly these remote rights.
 * @param region  Set only on success; give back with dowel_cache_release().
 *
 * @retval 0        Success.
 * @retval -ENOENT  No such region is cached. This sets no message.
 * @retval -EFAULT  The range passes the end of the address space.
 * @retval -EINVAL  A pointer is NULL, a length is 0, or a flag is unknown.
 * @retval -ERANGE  A range wraps around.
 * @retval -EPERM   The cache was inherited through fork().
 */
DOWEL_API int dowel_cache_find(struct dowel_cache *cache, const void *addr, size_t len,
                               unsigned flags, struct dowel_region **region) DOWEL_ADDR_NOT_READ;

/**
 * Give a region back to its cache.
 *
 * Call it once for each time that the region was got, from any thread, when the device has finished
 * with it. The region usually stays pinned for its next use. One that was invalidated, or that the
 * cache cannot keep, is unpinned at its last release. A NULL region is ignored.
 */
DOWEL_API void dowel_cache_release(struct dowel_cache *cache, struct dowel_region *region);

/**
 * Forget the regions that overlap a range.
 *
 * Idle ones are unpinned before this returns. Busy ones stop matching, and are unpinned at their
 * last release. Call it before the pages of a stable range go away, or to end a peer's access.
 *
 * @retval 0        Success, whether or not any region was there.
 * @retval -EINVAL  cache is NULL, or len is 0.
 * @retval -ERANGE  The range wraps around.
 * @retval -EPERM   The cache was inherited through fork().
 */
DOWEL_API int dowel_cache_invalidate(struct dowel_cache *cache, const void *addr,
                                     size_t len) DOWEL_ADDR_NOT_READ;

/**
 * Unpin idle regions, to make room for other pins.
 *
 * The least recently used go first, until that many bytes are freed or none is left. SIZE_MAX
 * unpins them all. Regions in use are left alone.
 *
 * @return The bytes unpinned; 0 if cache is NULL, or was inherited through fork().
 */
DOWEL_API size_t dowel_cache_evict(struct dowel_cache *cache, size_t bytes);

/**
 * Get a cache's counters and limits.
 *
 * The counters run from the cache's creation. Those named uncached tell why regions were pinned for
 * one use only.
 *
 * @param stats  Its size is set by the caller.
 *
 * @retval 0        Success.
 * @retval -EINVAL  cache or stats is NULL, or stats->size is bad.
 * @retval -EPERM   The cache was inherited through fork().
 */
DOWEL_API int dowel_cache_query(struct dowel_cache *cache, struct dowel_cache_stats *stats);

/**
 * Tell how a cache stays right.
 *
 * The mode is fixed at creation. It is the best that the options, DOWEL_CACHE, the domain, the
 * kernel, the GPU driver and the presence of libdowel-hooks allow.
 *
 * @param why  Unless NULL, gets a sentence on why no better mode applies. It lives with the cache.
 *
 * @return An enum dowel_cache_mode.
 *
 * @retval -EINVAL  cache is NULL.
 */
DOWEL_API int dowel_cache_get_mode(const struct dowel_cache *cache, const char **why);

#ifdef __cplusplus
}
#endif

#endif
