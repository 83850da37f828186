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
 * Caches and pools call ops->pin to register a range with a device, and ops->unpin with the handle
 * that it gave. The callbacks may call the cache.
 *
 * @param ops     Copied.
 * @param ctx     Passed to each callback.
 * @param domain  Set only on success; free with dowel_domain_destroy().
 *
 * @retval 0        Success.
 * @retval -EINVAL  ops, domain, pin or unpin is NULL; or the size, the alignment or a flag is bad.
 * @retval -E2BIG   ops sets a field newer than this library.
 * @retval -ENOMEM  Memory ran out.
 */
DOWEL_API int dowel_domain_create(const struct dowel_domain_ops *ops, void *ctx,
                                  struct dowel_domain **domain);

/**
 * Create a domain whose regions are verbs memory regions.
 *
 * It loads libibverbs, and takes its limits from the device. dowel_region_verbs() gives a region's
 * keys.
 *
 * @param pd      Borrowed; must outlive the domain.
 * @param domain  Set only on success; free with dowel_domain_destroy().
 *
 * @retval 0        Success.
 * @retval -EINVAL  pd or domain is NULL.
 * @retval -ENOENT  libibverbs cannot be loaded. Errors of ibv_query_device() are passed on.
 * @retval -ENOMEM  Memory ran out.
 */
DOWEL_API int dowel_domain_create_verbs(struct ibv_pd *pd, struct dowel_domain **domain);

/**
 * Create a domain whose regions are libfabric memory regions.
 *
 * It is confined unless the provider is FI_THREAD_SAFE. libfabric has no right for atomics alone,
 * so DOWEL_REMOTE_ATOMIC needs both of the other remote rights.
 *
 * @param fabric_domain  Borrowed; must outlive the domain.
 * @param info           That from which fabric_domain was opened; not kept.
 * @param ep             What regions are bound to under FI_MR_ENDPOINT; otherwise it may be NULL.
 * @param domain         Set only on success; free with dowel_domain_destroy().
 *
 * @retval 0        Success.
 * @retval -EINVAL  A pointer that is needed is NULL.
 * @retval -ENOMEM  Memory ran out.
 */
DOWEL_API int dowel_domain_create_fabric(struct fid_domain *fabric_domain,
                                         const struct fi_info *info, struct fid_ep *ep,
                                         struct dowel_domain **domain);

/**
 * Create a domain whose regions are fixed buffers of an io_uring.
 *
 * The domain owns the ring's table of buffers, and the ring must outlive it. Regions have no remote
 * rights, and the kernel pins only writable memory.
 *
 * @param setup_flags  The ring's IORING_SETUP_* flags. A single-issuer ring is confined.
 * @param nbuffers     The size of the table, up to 16,384; 0 means 1,024.
 * @param domain       Set only on success; free with dowel_domain_destroy().
 *
 * @retval 0         Success.
 * @retval -EINVAL   domain is NULL, nbuffers is too large, or the kernel is older than 5.13.
 * @retval -EBUSY    The ring has buffers already.
 * @retval -EBADF    ring_fd is not open. Other errors of io_uring_register() are passed on.
 * @retval -ENOTSUP  ring_fd is not an io_uring.
 * @retval -ENOMEM   Memory ran out.
 */
DOWEL_API int dowel_domain_create_uring(int ring_fd, unsigned setup_flags, unsigned nbuffers,
                                        struct dowel_domain **domain);

/**
 * Free a domain.
 *
 * Destroy its caches, and the pools that are attached to it, first. An io_uring loses its table of
 * buffers; what else the domain borrowed is left as it was.
 *
 * @retval 0        Success.
 * @retval -EINVAL  domain is NULL.
 * @retval -EBUSY   Something still uses it; nothing was freed.
 */
DOWEL_API int dowel_domain_destroy(struct dowel_domain *domain);

/**
 * Get a domain's name and limits.
 *
 * They are fixed at creation, and have the defaults filled in.
 *
 * @param info  Its size is set by the caller.
 *
 * @retval 0        Success.
 * @retval -EINVAL  domain or info is NULL, or info->size is bad.
 */
DOWEL_API int dowel_domain_query(const struct dowel_domain *domain, struct dowel_domain_info *info);

/**
 * Get what pinning and copying cost in a domain.
 *
 * Unless a cost was set, the first call measures it, in a few milliseconds, by pinning and copying
 * up to 1 MiB of its own.
 *
 * @retval 0         Success.
 * @retval -EINVAL   domain or cost is NULL.
 * @retval -ENODATA  It is a device domain, whose cost must be set.
 * @retval -EPERM    It is a ready-made domain that was inherited through fork().
 * @retval -ENOMEM   Nothing could be mapped or pinned to measure with.
 * @retval other     The domain's pin failed with that error.
 */
DOWEL_API int dowel_domain_get_cost(struct dowel_domain *domain, struct dowel_cost *cost);

/**
 * Set what pinning and copying cost in a domain.
 *
 * dowel_domain_should_pin() then decides by these figures, and nothing is measured.
 *
 * @param cost  Copied; NULL has it measured anew.
 *
 * @retval 0        Success.
 * @retval -EINVAL  domain is NULL, or a figure is negative or not finite.
 */
DOWEL_API int dowel_domain_set_cost(struct dowel_domain *domain, const struct dowel_cost *cost);

/**
 * Tell whether to pin a buffer or to copy it.
 *
 * It compares pinning len bytes once with copying them `uses` times, by the domain's cost, which
 * the first call may measure.
 *
 * @retval 1         Pinning is cheaper.
 * @retval 0         Copying is cheaper, or len is more than the domain can pin.
 * @retval -EINVAL   domain is NULL.
 * @retval -ENODATA  It is a device domain, whose cost must be set.
 * @retval -EPERM    It is a ready-made domain that was inherited through fork().
 * @retval -ENOMEM   Nothing could be mapped or pinned to measure with.
 * @retval other     The domain's pin failed with that error.
 */
DOWEL_API int dowel_domain_should_pin(struct dowel_domain *domain, size_t len, unsigned uses);

/**
 * Get a region's handle.
 *
 * It is what the domain's pin callback gave, and is good while the region is held.
 *
 * @return The handle; NULL if region is NULL.
 */
DOWEL_API void *dowel_region_handle(const struct dowel_region *region);

/**
 * Get the start of a region.
 *
 * The pinned range covers the one asked for, and may start before it.
 *
 * @return The address of its first byte; NULL if region is NULL.
 */
DOWEL_API void *dowel_region_addr(const struct dowel_region *region);

/**
 * Get the length of a region.
 *
 * The pinned range starts at dowel_region_addr(), and may be longer than the one asked for.
 *
 * @return Its bytes; 0 if region is NULL.
 */
DOWEL_API size_t dowel_region_len(const struct dowel_region *region);

/**
 * Get a region's verbs memory region and keys.
 *
 * They are good while the region is held. Do not deregister mr. Any output may be NULL.
 *
 * @retval 0        Success.
 * @retval -EINVAL  region is NULL, or its domain is not from dowel_domain_create_verbs().
 */
DOWEL_API int dowel_region_verbs(const struct dowel_region *region, struct ibv_mr **mr,
                                 uint32_t *lkey, uint32_t *rkey);

/**
 * Get a region's libfabric memory region, descriptor and key.
 *
 * They are good while the region is held. Do not close mr. Any output may be NULL.
 *
 * @retval 0        Success.
 * @retval -EINVAL  region is NULL, or its domain is not from dowel_domain_create_fabric().
 */
DOWEL_API int dowel_region_fabric(const struct dowel_region *region, struct fid_mr **mr,
                                  void **desc, uint64_t *key);

/**
 * Get a region's index in its io_uring's table of buffers.
 *
 * Put it in sqe->buf_index of a fixed read or write. It is good while the region is held.
 *
 * @retval 0        Success.
 * @retval -EINVAL  region is NULL, or its domain is not from dowel_domain_create_uring().
 */
DOWEL_API int dowel_region_uring(const struct dowel_region *region, uint16_t *index);

/**
 * Pack a region's key into bytes that any machine can read.
 *
 * Send them to a peer, which reads them with dowel_key_unpack(). The key is good while the region
 * is held.
 *
 * @return The number of bytes written.
 *
 * @retval -EINVAL   region or buf is NULL.
 * @retval -ENOTSUP  The domain has no keys.
 * @retval -ENOSPC   len is too small; DOWEL_KEY_MAX is always enough.
 * @retval -EIO      The key callback gave a positive result. Its other errors are passed on.
 */
DOWEL_API int dowel_key_pack(const struct dowel_region *region, void *buf, size_t len);

/**
 * Read a key that dowel_key_pack() wrote.
 *
 * The domain must be of the same kind as the owner's. The peer names the owner's address a as
 * key->remote_addr + (a - key->addr). Bytes after the key are ignored.
 *
 * @retval 0         Success.
 * @retval -EINVAL   A pointer is NULL.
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
