/* Domains say what pinning means. A region is one pinned range. None of this needs a team. */
#ifndef DOWEL_DOMAIN_H
#define DOWEL_DOMAIN_H

#include <dowel/base.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_domain;
struct dowel_region;

struct fi_info;
struct fid_domain;
struct fid_ep;
struct fid_mr;
struct ibv_mr;
struct ibv_pd;

/** Access rights. 0 is local read only. */
enum {
    DOWEL_LOCAL_WRITE = 1,
    DOWEL_REMOTE_READ = 2,
    DOWEL_REMOTE_WRITE = 4,
    DOWEL_REMOTE_ATOMIC = 8,
};

enum {
    /** Callbacks run only inside the program's own calls, never on a thread of Dowel's. */
    DOWEL_DOMAIN_CONFINED = 1,
    /** Addresses are not this process's memory, so they are neither checked nor watched. */
    DOWEL_DOMAIN_DEVICE = 2,
};

/** Callbacks run with no Dowel lock held, concurrently and on any thread, unless confined. */
struct dowel_domain_ops {
    size_t size; /**< sizeof(struct dowel_domain_ops). */
    /** Ranges are aligned, and may overlap. Returns 0 or -errno; -ENOMEM asks for an eviction. */
    int (*pin)(void *ctx, void *addr, size_t len, unsigned access, void **handle);
    void (*unpin)(void *ctx, void *handle);

    /* The rest is optional. */

    /** Asked on each hit: 1 if the pin still matches the memory at its address, else 0. */
    int (*valid)(void *ctx, void *handle);
    /** Give a peer's key. *remote_addr is the first byte's address: change it if peers use another.
     */
    int (*key)(void *ctx, void *handle, uint64_t *key, uint64_t *remote_addr);
    const char *name;   /**< Its first 31 bytes are copied. Keys unpack only under the same name. */
    size_t alignment;   /**< A power of two; 0 means the page size. */
    size_t max_len;     /**< The largest registration; 0 means no limit. */
    size_t max_regions; /**< How many can exist at once; 0 means no limit. */
    uint64_t flags;     /**< DOWEL_DOMAIN_*. */
};

struct dowel_domain_info {
    size_t size;      /**< Set by the caller to sizeof(struct dowel_domain_info). */
    const char *name; /**< Lives as long as the domain. */
    size_t alignment;
    size_t max_len;     /**< SIZE_MAX if there is no limit. */
    size_t max_regions; /**< Likewise. */
    uint64_t flags;
};

struct dowel_cost {
    double fixed_ns;         /**< To pin and unpin any range... */
    double ns_per_byte;      /**< ...and for each of its bytes. */
    double copy_ns_per_byte; /**< To copy through a buffer that is pinned already. */
};

/** What a peer needs to reach a region. */
struct dowel_key {
    uint64_t addr; /**< Where the region starts in its owner's address space. */
    uint64_t len;
    uint64_t remote_addr; /**< What to give the device for that first byte. */
    uint64_t key;
    uint64_t access; /**< The region's DOWEL_REMOTE_* rights. */
};

enum { DOWEL_KEY_MAX = 64 }; /**< A packed key has at most this many bytes. */

/**
 * Create a domain from callbacks.
 *
 * @param ops     Copied.
 * @param domain  Set only on success; free with dowel_domain_destroy().
 *
 * @retval -EINVAL  pin or unpin is NULL, or the alignment or a flag is bad.
 * @retval -E2BIG   ops sets a field newer than this library.
 */
DOWEL_API int dowel_domain_create(const struct dowel_domain_ops *ops, void *ctx,
                                  struct dowel_domain **domain);

/**
 * Create a domain whose regions are memory regions of pd, which must outlive it.
 *
 * @retval -ENOENT  libibverbs cannot be loaded.
 */
DOWEL_API int dowel_domain_create_verbs(struct ibv_pd *pd, struct dowel_domain **domain);

/**
 * Create a domain whose regions are memory regions of a libfabric domain, which must outlive it.
 *
 * It is confined unless the provider is FI_THREAD_SAFE. libfabric has no right for atomics alone,
 * so DOWEL_REMOTE_ATOMIC needs both of the other remote rights.
 *
 * @param info  That from which fabric_domain was opened; not kept.
 * @param ep    What regions are bound to under FI_MR_ENDPOINT; otherwise it may be NULL.
 */
DOWEL_API int dowel_domain_create_fabric(struct fid_domain *fabric_domain,
                                         const struct fi_info *info, struct fid_ep *ep,
                                         struct dowel_domain **domain);

/**
 * Create a domain whose regions are fixed buffers of an io_uring, which must outlive it.
 *
 * The domain owns the ring's table of buffers. Regions have no remote rights, and the kernel pins
 * only writable memory.
 *
 * @param setup_flags  The ring's IORING_SETUP_* flags. A single-issuer ring is confined.
 * @param nbuffers     The size of the table, up to 16,384; 0 means 1,024.
 *
 * @retval -EBUSY  The ring has buffers already.
 */
DOWEL_API int dowel_domain_create_uring(int ring_fd, unsigned setup_flags, unsigned nbuffers,
                                        struct dowel_domain **domain);

/**
 * Free a domain.
 *
 * @retval -EBUSY  Something still uses it; nothing was freed.
 */
DOWEL_API int dowel_domain_destroy(struct dowel_domain *domain);

/** Get the domain's name and limits. */
DOWEL_API int dowel_domain_query(const struct dowel_domain *domain, struct dowel_domain_info *info);

/**
 * Get the domain's cost. Unless one was set, the first call measures it, in a few milliseconds.
 *
 * @retval -ENODATA  It is a device domain, whose cost must be set.
 */
DOWEL_API int dowel_domain_get_cost(struct dowel_domain *domain, struct dowel_cost *cost);

/** Set the domain's cost, from finite values that are not negative. NULL has it measured anew. */
DOWEL_API int dowel_domain_set_cost(struct dowel_domain *domain, const struct dowel_cost *cost);

/**
 * Pin, or copy? Compares pinning len bytes once with copying them `uses` times.
 *
 * @return 1 to pin, 0 to copy, or an error of dowel_domain_get_cost().
 */
DOWEL_API int dowel_domain_should_pin(struct dowel_domain *domain, size_t len, unsigned uses);

/** The handle that the domain's pin gave for a region. */
DOWEL_API void *dowel_region_handle(const struct dowel_region *region);

/** The start of the pinned range, which covers the one asked for. */
DOWEL_API void *dowel_region_addr(const struct dowel_region *region);

/** The bytes in the pinned range. */
DOWEL_API size_t dowel_region_len(const struct dowel_region *region);

/** Get a region's verbs memory region and keys. Outputs may be NULL; another kind gives -EINVAL. */
DOWEL_API int dowel_region_verbs(const struct dowel_region *region, struct ibv_mr **mr,
                                 uint32_t *lkey, uint32_t *rkey);

/** Get its libfabric region, descriptor and key. Outputs may be NULL; another kind gives -EINVAL.
 */
DOWEL_API int dowel_region_fabric(const struct dowel_region *region, struct fid_mr **mr,
                                  void **desc, uint64_t *key);

/** Get a region's io_uring buffer index, for sqe->buf_index. Another kind gives -EINVAL. */
DOWEL_API int dowel_region_uring(const struct dowel_region *region, uint16_t *index);

/**
 * Pack a region's key into bytes that any machine can read. It is good while the region is held.
 *
 * @return The number of bytes written.
 *
 * @retval -ENOTSUP  The domain has no keys.
 * @retval -ENOSPC   len is too small; DOWEL_KEY_MAX is always enough.
 */
DOWEL_API int dowel_key_pack(const struct dowel_region *region, void *buf, size_t len);

/**
 * Read a packed key, for use in a domain of the same kind. Bytes after the key are ignored.
 *
 * @retval -EBADMSG  It is truncated or altered. The checksum catches accidents, not forgery.
 * @retval -EPROTO   It has a later format.
 * @retval -EXDEV    It is from another kind of domain.
 */
DOWEL_API int dowel_key_unpack(const struct dowel_domain *domain, const void *buf, size_t len,
                               struct dowel_key *key);

#ifdef __cplusplus
}
#endif

#endif
