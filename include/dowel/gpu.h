/*
 * GPU memory: shared between processes, mapped to the CPU, and copied. None of this needs a team.
 * It loads libcuda.so.1 and libgdrapi.so.2 on first need. All calls but destroy are thread-safe,
 * need no current context, and leave the thread's contexts as they were.
 *
 * Device pointers are plain pointers here. A stream is a CUstream or a cudaStream_t, and a default
 * stream is the current context's. Besides the errors listed, a call can give:
 *
 *   -EINVAL  NULL, a length of 0, or a pointer that is not to device memory.
 *   -ERANGE  A range passes the end of its allocation.
 *   -EPERM   The caller is a forked child, which CUDA does not serve.
 *   -EIO     The driver failed; the message names the call and its code.
 */
#ifndef DOWEL_GPU_H
#define DOWEL_GPU_H

#include <dowel/cache.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_export;
struct dowel_gpu;
struct dowel_import;

struct dowel_gpu_opts {
    size_t size;             /**< sizeof(struct dowel_gpu_opts). */
    size_t max_exports;      /**< Allocations exported at once, idle or not; 0 means 4,096. */
    size_t max_imports;      /**< Allocations imported at once, idle or not; 0 means 1,024. */
    size_t max_import_bytes; /**< Their sum; 0 means no limit. */
    size_t max_mapped_bytes; /**< Mapped to the CPU at once; 0 means as much as the GPU allows. */
};

/**
 * Start using the GPUs. Destroy the result before any context that it has served.
 *
 * @param opts  Copied; NULL selects the defaults.
 * @param gpu   Set only on success; free with dowel_gpu_destroy().
 *
 * @retval -ENOENT  There is no driver, or only the toolkit's stub.
 * @retval -ENODEV  There is no device.
 */
DOWEL_API int dowel_gpu_create(const struct dowel_gpu_opts *opts, struct dowel_gpu **gpu);

/**
 * Close all that is cached, and free gpu.
 *
 * @retval -EBUSY  An export, an import or a mapping is open; nothing was freed.
 */
DOWEL_API int dowel_gpu_destroy(struct dowel_gpu *gpu);

enum dowel_gpu_cache { DOWEL_GPU_EXPORTS = 1, DOWEL_GPU_IMPORTS, DOWEL_GPU_MAPPINGS };

/**
 * Borrow one of its caches, for dowel_cache_query() and dowel_cache_evict(), and that cache's
 * domain. Either output may be NULL.
 *
 * @retval -ENOENT  Mappings were asked for, and GDRCopy is not installed or does not work.
 */
DOWEL_API int dowel_gpu_get_cache(struct dowel_gpu *gpu, enum dowel_gpu_cache which,
                                  struct dowel_cache **cache, struct dowel_domain **domain);

/** What another process of the same user and machine needs to import a range. Keep it secret. */
struct dowel_ticket {
    unsigned char bytes[320];
};

/**
 * Offer a range of device memory to other processes. It must stay allocated until the export is
 * withdrawn and their imports are closed.
 *
 * @param exported  Set only on success; free with dowel_export_destroy().
 *
 * @retval -ENOTSUP  This kind of memory cannot be exported; the message says which it is.
 * @retval -ENOMEM   Too much is exported.
 */
DOWEL_API int dowel_export_create(struct dowel_gpu *gpu, const void *device, size_t len,
                                  struct dowel_ticket *ticket, struct dowel_export **exported);

/** Mark the data as ready once the work that is now in stream has finished. It may be repeated. */
DOWEL_API int dowel_export_ready(struct dowel_export *exported, void *stream);

/** Withdraw an export. Its ticket is stale from here on; imports that are open stay usable. */
DOWEL_API int dowel_export_destroy(struct dowel_export *exported);

/**
 * Import a ticket of len bytes: into the thread's current context, or without one into the primary
 * context of the exporter's device.
 *
 * @param imported  Set only on success; free with dowel_import_destroy().
 *
 * @retval -EBADMSG     The ticket is truncated or altered.
 * @retval -EPROTO      It has a later format.
 * @retval -EXDEV       It is from another machine, or this context cannot reach its device.
 * @retval -ESTALE      It was withdrawn, or its memory was freed before it was first imported.
 * @retval -ECONNRESET  The exporter has ended.
 * @retval -ETIMEDOUT   The exporter is stopped.
 * @retval -EBUSY       The driver has the memory, or freed memory at its address, open already.
 * @retval -ENOMEM      Too much is imported.
 */
DOWEL_API int dowel_import_create(struct dowel_gpu *gpu, const void *ticket, size_t len,
                                  struct dowel_import **imported);

/** The device pointer of the range's first byte. Unless NULL, len gets its length. */
DOWEL_API void *dowel_import_data(const struct dowel_import *imported, size_t *len);

/**
 * Have later work in stream wait for the exporter's latest dowel_export_ready().
 *
 * @retval -ENODATA     The exporter has not called that yet.
 * @retval -ESTALE      The export was withdrawn.
 * @retval -ECONNRESET  The exporter has ended.
 */
DOWEL_API int dowel_import_wait_on(struct dowel_import *imported, void *stream);

/** As dowel_import_wait_on(), but the calling thread waits. */
DOWEL_API int dowel_import_wait(struct dowel_import *imported);

/** Close an import, once the work that uses it has finished. The cache may keep it open. */
DOWEL_API int dowel_import_destroy(struct dowel_import *imported);

/**
 * Get a host address for a range of device memory, good until dowel_gpu_unmap(). Reads through it
 * are slow, and plain stores need a store fence before the GPU may use them.
 *
 * @retval -ENOENT   GDRCopy is not installed, or does not work.
 * @retval -ENOTSUP  It is managed memory.
 * @retval -ENOMEM   Evicting every idle mapping left too little of the GPU's BAR space.
 */
DOWEL_API int dowel_gpu_map(struct dowel_gpu *gpu, const void *device, size_t len, void **host,
                            struct dowel_region **region);

/** Give a mapping back to the cache. NULL is ignored. */
DOWEL_API void dowel_gpu_unmap(struct dowel_gpu *gpu, struct dowel_region *region);

/** What dowel_gpu_map() is taken to cost: when the cache has the mapping, or when it has not. */
DOWEL_API int dowel_gpu_get_map_cost(struct dowel_gpu *gpu, int cached, struct dowel_cost *cost);

/**
 * Copy between any host and device memory, through a mapping or the driver, whichever is cheaper.
 * It is complete on return, and ordered with no stream: synchronise earlier work on the buffers.
 *
 * @retval -EINVAL  The buffers overlap on a device.
 */
DOWEL_API int dowel_gpu_copy(struct dowel_gpu *gpu, void *dst, const void *src, size_t len);

/**
 * Create a domain whose regions are device memory, mapped to the CPU through GDRCopy.
 *
 * @retval -ENOENT  The driver or GDRCopy is not installed, or does not work.
 */
DOWEL_API int dowel_domain_create_gdrcopy(struct dowel_domain **domain);

/**
 * Create a domain whose regions are host memory, page-locked for all GPUs. They must not overlap,
 * so it suits pools and banks.
 */
DOWEL_API int dowel_domain_create_cuda_host(struct dowel_domain **domain);

struct dowel_mapping {
    size_t size; /**< Set by the caller to sizeof(struct dowel_mapping). */
    void *device;
    void *host;
    size_t len;
    size_t page_size;
    uint64_t write_combining; /**< 1 or 0. */
};

/** Describe a region of a GDRCopy domain. */
DOWEL_API int dowel_region_gdrcopy(const struct dowel_region *region,
                                   struct dowel_mapping *mapping);

/**
 * Write to device memory through an unpacked key of a GDRCopy domain, in the process that made it.
 *
 * @retval -ESTALE  The key's region is gone, or is another process's.
 * @retval -ERANGE  The range is not inside it.
 */
DOWEL_API int dowel_key_put(struct dowel_domain *domain, const struct dowel_key *key, void *device,
                            const void *src, size_t len);

/** Read device memory through a key, as dowel_key_put() writes it. */
DOWEL_API int dowel_key_get(struct dowel_domain *domain, const struct dowel_key *key,
                            const void *device, void *dst, size_t len);

#ifdef __cplusplus
}
#endif

#endif
