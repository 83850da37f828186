/*
 * GPU memory: shared between processes, mapped to the CPU, and copied. None of this needs a team.
 * It loads libcuda.so.1 and libgdrapi.so.2 on first need. All calls but destroy are thread-safe,
 * need no current context, and leave the thread's contexts as they were.
 * Device pointers are plain pointers here.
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
    size_t max_import_bytes; /**< Their sum; 0 means no limit, but 256 MiB of idle ones. */
    size_t max_mapped_bytes; /**< Mapped to the CPU at once; 0 means as much as the GPU allows. */
};

/**
 * Start using the GPUs.
 *
 * It loads and initialises the CUDA driver, and creates the caches that exports, imports, mappings
 * and copies use. It starts no thread: those come with the first export, closed import or mapping,
 * and end in dowel_gpu_destroy().
 *
 * @param opts  Copied; NULL selects the defaults.
 * @param gpu   Set only on success; free with dowel_gpu_destroy().
 *
 * @retval 0        Success.
 * @retval -EINVAL  gpu is NULL, opts->size is wrong, or DOWEL_CACHE has a bad value.
 * @retval -E2BIG   opts sets a field newer than this library.
 * @retval -ENOENT  There is no driver, or only the toolkit's stub.
 * @retval -ENODEV  There is no device.
 * @retval -ENOMEM  The host or the driver is out of memory.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     The driver failed; the message names the call and its code.
 */
DOWEL_API int dowel_gpu_create(const struct dowel_gpu_opts *opts, struct dowel_gpu **gpu);

/**
 * Stop using the GPUs.
 *
 * It closes all that is cached, ends its threads, and frees gpu. No other thread may be using it.
 * Call it before you destroy or reset any context that it has served.
 *
 * @retval 0        Success.
 * @retval -EINVAL  gpu is NULL.
 * @retval -EBUSY   An export, an import or a mapping is open; nothing was freed.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 */
DOWEL_API int dowel_gpu_destroy(struct dowel_gpu *gpu);

enum dowel_gpu_cache { DOWEL_GPU_EXPORTS = 1, DOWEL_GPU_IMPORTS, DOWEL_GPU_MAPPINGS };

/**
 * Borrow the cache of exports, imports or mappings.
 *
 * The cache serves dowel_cache_query() and dowel_cache_evict(). The domain of mappings serves
 * dowel_domain_set_cost() and keys. Both belong to gpu, and end with it.
 *
 * @param cache   Set on success, unless it is NULL.
 * @param domain  Likewise.
 *
 * @retval 0        Success.
 * @retval -EINVAL  gpu is NULL, or which is unknown.
 * @retval -ENOENT  Mappings were asked for, and GDRCopy is not installed or does not work.
 * @retval -ENOMEM  The host or the driver is out of memory.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 */
DOWEL_API int dowel_gpu_get_cache(struct dowel_gpu *gpu, enum dowel_gpu_cache which,
                                  struct dowel_cache **cache, struct dowel_domain **domain);

/** What another process of the same user and machine needs to import a range. Keep it secret. */
struct dowel_ticket {
    unsigned char bytes[320];
};

/**
 * Offer a range of device memory to other processes.
 *
 * Send the ticket by any means to processes of the same user and machine, which pass it to
 * dowel_import_create(). They can reach the range's whole allocation, and small ones beside it. The
 * memory must stay allocated until the export is withdrawn and their imports are closed.
 *
 * From here on, blocking CUDA calls on the memory have really finished when they return
 * (SYNC_MEMOPS). For work in a stream, call dowel_export_ready().
 *
 * @param device    From cudaMalloc, or from cuMemCreate with POSIX descriptors as a handle type.
 * @param ticket    Set only on success.
 * @param exported  Set only on success; free with dowel_export_destroy().
 *
 * @retval 0         Success.
 * @retval -EINVAL   An argument is NULL, len is 0, or the range is not device memory.
 * @retval -ERANGE   The range passes the end of its allocation.
 * @retval -ENOTSUP  This kind of memory cannot be exported; the message says which it is.
 * @retval -ENOMEM   Too much is exported, or memory is short.
 * @retval -EPERM    The caller is a forked child of a process that has used CUDA.
 * @retval -EIO      The driver failed; the message names the call and its code.
 * @retval other     The system refused a descriptor or a thread with that error.
 */
DOWEL_API int dowel_export_create(struct dowel_gpu *gpu, const void *device, size_t len,
                                  struct dowel_ticket *ticket, struct dowel_export **exported);

/**
 * Tell importers when an export's data is ready.
 *
 * The data counts as ready once the work that is now in stream has finished. The call does not wait
 * for that: importers do, in dowel_import_wait() or dowel_import_wait_on(). It may be repeated for
 * new data.
 *
 * @param stream  A CUstream or cudaStream_t. A default stream is the current context's.
 *
 * @retval 0        Success.
 * @retval -EINVAL  exported is NULL, or has been destroyed.
 * @retval -ENOMEM  The host or the driver is out of memory.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     The driver failed; the message names the call and its code.
 */
DOWEL_API int dowel_export_ready(struct dowel_export *exported, void *stream);

/**
 * Withdraw an export.
 *
 * Its ticket is stale from here on, and waits on its imports give -ESTALE. Imports that are open
 * stay usable. It neither waits for them, nor frees the memory.
 *
 * @retval 0        Success.
 * @retval -EINVAL  exported is NULL, or has been destroyed.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 */
DOWEL_API int dowel_export_destroy(struct dowel_export *exported);

/**
 * Open the device memory that a ticket names.
 *
 * It is opened in the thread's current context, or without one in the primary context of the
 * exporter's device. Peer access is enabled where that is needed. An allocation that is open
 * already, or was a moment ago, is not opened again. A process may import its own tickets.
 *
 * @param ticket    The len bytes that dowel_export_create() gave.
 * @param imported  Set only on success; free with dowel_import_destroy().
 *
 * @retval 0            Success.
 * @retval -EINVAL      An argument is NULL.
 * @retval -EBADMSG     The ticket is truncated or altered.
 * @retval -EPROTO      It has another release's format.
 * @retval -EXDEV       It is from another machine, or its device is hidden from this process or out
 *                      of this context's reach.
 * @retval -ESTALE      It was withdrawn, or its memory was freed before it was opened.
 * @retval -ECONNRESET  The exporter has ended, or is in another network namespace.
 * @retval -ETIMEDOUT   The exporter did not answer in 10 s.
 * @retval -EACCES      The exporter belongs to another user.
 * @retval -EBUSY       The driver has the memory, or freed memory at its address, open already.
 * @retval -ENOMEM      Too much is imported, or memory is short.
 * @retval -EPERM       The caller is a forked child of a process that has used CUDA.
 * @retval -EIO         The driver failed; the message names the call and its code.
 * @retval other        The system refused a descriptor with that error.
 */
DOWEL_API int dowel_import_create(struct dowel_gpu *gpu, const void *ticket, size_t len,
                                  struct dowel_import **imported);

/**
 * Get the device pointer of an import.
 *
 * It points to the first byte of the exported range, and is good in the import's context until
 * dowel_import_destroy(). It need not equal the exporter's pointer.
 *
 * @param len  Gets the range's length, unless it is NULL.
 *
 * @return The pointer; or NULL if imported is NULL, or the caller is a forked child.
 */
DOWEL_API void *dowel_import_data(const struct dowel_import *imported, size_t *len);

/**
 * Have a stream wait until an import's data is ready.
 *
 * Later work in stream waits for the exporter's latest dowel_export_ready(), and the call returns
 * at once. Where the two processes share no /dev/shm, the driver cannot do that, so the calling
 * thread waits instead.
 *
 * @param stream  A CUstream or cudaStream_t. A default stream is the current context's.
 *
 * @retval 0            Success.
 * @retval -EINVAL      imported is NULL.
 * @retval -ENODATA     The exporter has not called dowel_export_ready() yet.
 * @retval -ESTALE      The export was withdrawn.
 * @retval -ECONNRESET  The exporter has ended.
 * @retval -ETIMEDOUT   The exporter had to be asked, and did not answer in 10 s.
 * @retval -ENOMEM      The host or the driver is out of memory.
 * @retval -EPERM       The caller is a forked child of a process that has used CUDA.
 * @retval -EIO         The driver failed; the message names the call and its code.
 * @retval other        The system refused a socket with that error.
 */
DOWEL_API int dowel_import_wait_on(struct dowel_import *imported, void *stream);

/**
 * Wait until an import's data is ready.
 *
 * The calling thread waits for the work that came before the exporter's latest
 * dowel_export_ready(). The wait ends early if the export is withdrawn, or the exporter ends.
 *
 * @retval 0            Success.
 * @retval -EINVAL      imported is NULL.
 * @retval -ENODATA     The exporter has not called dowel_export_ready() yet.
 * @retval -ESTALE      The export was withdrawn.
 * @retval -ECONNRESET  The exporter has ended.
 * @retval -ETIMEDOUT   The exporter had to be asked, and did not answer in 10 s.
 * @retval -ENOMEM      The host or the driver is out of memory.
 * @retval -EPERM       The caller is a forked child of a process that has used CUDA.
 * @retval -EIO         The driver failed; the message names the call and its code.
 * @retval other        The system refused a socket with that error.
 */
DOWEL_API int dowel_import_wait(struct dowel_import *imported);

/**
 * Close an import.
 *
 * Call it once the work that uses the import's pointer has finished. The cache keeps the allocation
 * open for less than a second more, and keeps at most 256 MiB of such allocations, or
 * max_import_bytes if that is set. A larger one is closed at once, and so is one whose export has
 * been withdrawn.
 *
 * @retval 0        Success.
 * @retval -EINVAL  imported is NULL.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 */
DOWEL_API int dowel_import_destroy(struct dowel_import *imported);

/**
 * Get a host address for a range of device memory.
 *
 * GDRCopy maps the GPU pages around the range, which takes a millisecond or two, and a cache keeps
 * them until the memory is freed or the space is needed. Reads through the address are slow. Stores
 * are sent to the GPU at dowel_gpu_unmap(), or earlier at a store fence. Nothing orders either
 * against running kernels.
 *
 * From here on, blocking CUDA calls on the memory have really finished when they return
 * (SYNC_MEMOPS).
 *
 * @param host    Set only on success, and good until dowel_gpu_unmap().
 * @param region  Set only on success; pass it to dowel_gpu_unmap().
 *
 * @retval 0         Success.
 * @retval -EINVAL   An argument is NULL, len is 0, or the range is not device memory.
 * @retval -ERANGE   The range passes the end of its allocation, or of one mapping of cuMemMap.
 * @retval -ENOENT   GDRCopy is not installed, or does not work.
 * @retval -ENOTSUP  The memory is managed, or it or its GPU is not capable of GPUDirect RDMA.
 * @retval -EFAULT   GDRCopy's dma-buf back end is in use, and the range's first host page starts in
 *                   an allocation that has been freed.
 * @retval -ENOMEM   Evicting every idle mapping left too little of the GPU's BAR space, of
 *                   max_mapped_bytes, or of the descriptors that dma-buf mappings may take.
 * @retval -EAGAIN   The system refused a thread.
 * @retval -EPERM    The caller is a forked child of a process that has used CUDA.
 * @retval -EIO      GDRCopy or the driver failed.
 */
DOWEL_API int dowel_gpu_map(struct dowel_gpu *gpu, const void *device, size_t len, void **host,
                            struct dowel_region **region);

/**
 * Give a mapping back to the cache.
 *
 * It sends the calling thread's stores through the mapping to the GPU. The host address that
 * dowel_gpu_map() gave must not be used afterwards. A NULL argument is ignored.
 *
 * @return Nothing. It cannot fail.
 */
DOWEL_API void dowel_gpu_unmap(struct dowel_gpu *gpu, struct dowel_region *region);

/**
 * Get what a mapping costs.
 *
 * The cost of a new one covers making and later dropping it. It starts at about 2 ms, from
 * GDRCopy's published figures, and then follows the times measured here, unless
 * dowel_domain_set_cost() has replaced it. dowel_gpu_copy() decides by it.
 *
 * @param cached  Not 0 for a mapping that the cache has, whose cost is an estimate.
 * @param cost    Set only on success.
 *
 * @retval 0         Success.
 * @retval -EINVAL   gpu or cost is NULL.
 * @retval -ENOENT   GDRCopy is not installed, or does not work.
 * @retval -ENODATA  The program has cleared the cost, and no mapping has been made since.
 * @retval -ENOMEM   The host or the driver is out of memory.
 * @retval -EPERM    The caller is a forked child of a process that has used CUDA.
 */
DOWEL_API int dowel_gpu_get_map_cost(struct dowel_gpu *gpu, int cached, struct dowel_cost *cost);

/**
 * Copy between any host and device memory.
 *
 * A short copy goes through a mapping, if there is one or repeated use of its pages has paid for
 * one. Any other goes through the driver. A length of 0 does nothing.
 *
 * The copy is complete on return. It comes after earlier blocking CUDA calls on the buffers, but is
 * ordered with no stream: synchronise kernels and asynchronous copies that use them first.
 *
 * @retval 0        Success.
 * @retval -EINVAL  An argument is NULL, or the buffers overlap on a device.
 * @retval -ERANGE  A buffer passes the end of its device allocation.
 * @retval -ENOMEM  The host or the driver is out of memory.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     GDRCopy or the driver failed.
 */
DOWEL_API int dowel_gpu_copy(struct dowel_gpu *gpu, void *dst, const void *src, size_t len);

/**
 * Create a domain whose regions are device memory, mapped to the CPU.
 *
 * It is for a cache of your own; dowel_gpu_map() has one ready. GDRCopy makes the mappings, and
 * dowel_region_gdrcopy() describes one. A thread, which ends with the domain, drops those of freed
 * memory from its caches within a second.
 *
 * Pins fail as dowel_gpu_map() does, and set SYNC_MEMOPS on the allocations in their pages. A small
 * allocation that comes later to a page that is mapped already gets it at dowel_key_put() or
 * dowel_key_get(). Before you use its host address directly, set it yourself, or synchronise.
 *
 * @param domain  Set only on success; free with dowel_domain_destroy().
 *
 * @retval 0        Success.
 * @retval -EINVAL  domain is NULL.
 * @retval -ENOENT  The driver or GDRCopy is not installed, or does not work.
 * @retval -ENODEV  There is no device.
 * @retval -ENOMEM  The host or the driver is out of memory.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     The driver failed; the message names the call and its code.
 */
DOWEL_API int dowel_domain_create_gdrcopy(struct dowel_domain **domain);

/**
 * Create a domain whose regions are host memory, page-locked for all GPUs.
 *
 * The driver copies such memory faster. It refuses regions that overlap, with -EEXIST, so the
 * domain suits pools and banks rather than a cache. They are registered through the thread's
 * current context, or else device 0's primary one, which must outlive the domain.
 *
 * @param domain  Set only on success; free with dowel_domain_destroy().
 *
 * @retval 0        Success.
 * @retval -EINVAL  domain is NULL.
 * @retval -ENOENT  There is no driver, or only the toolkit's stub.
 * @retval -ENODEV  There is no device.
 * @retval -ENOMEM  The host or the driver is out of memory.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     The driver failed; the message names the call and its code.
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

/**
 * Describe a region of a GDRCopy domain.
 *
 * It gives the device and host addresses of the region's first byte, its length, and how it is
 * mapped. A region is whole pages, so it may start before the range that was asked for.
 *
 * From here on, blocking CUDA calls on any allocation in those pages have really finished when they
 * return (SYNC_MEMOPS). If the pages have room for more than one, that holds for the whole context.
 *
 * @param region   From dowel_gpu_map(), or from a cache on dowel_domain_create_gdrcopy().
 * @param mapping  Its size must be set. No more than that is written.
 *
 * @retval 0        Success.
 * @retval -EINVAL  An argument is NULL, mapping->size is wrong, or the region is not GDRCopy's.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     The driver failed; the message names the call and its code.
 */
DOWEL_API int dowel_region_gdrcopy(const struct dowel_region *region,
                                   struct dowel_mapping *mapping);

/**
 * Write to device memory through a GDRCopy key.
 *
 * It serves GDRCopy alone, and is no network transfer: the CPU copies len bytes from src through
 * the key's mapping, in the process that made the key. The stores have been sent to the GPU on
 * return. Nothing orders them against running kernels.
 *
 * @param domain  From dowel_domain_create_gdrcopy() or dowel_gpu_get_cache().
 * @param key     From dowel_key_unpack(), for a region of that domain's that is still pinned.
 * @param device  The device address, not an offset.
 *
 * @retval 0        Success.
 * @retval -EINVAL  An argument is NULL, or the domain is not GDRCopy's.
 * @retval -ESTALE  The key's region or its memory is gone, or the key is another process's.
 * @retval -ERANGE  The range is not inside the key's region.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     GDRCopy or the driver failed.
 */
DOWEL_API int dowel_key_put(struct dowel_domain *domain, const struct dowel_key *key, void *device,
                            const void *src, size_t len);

/**
 * Read device memory through a GDRCopy key.
 *
 * It serves GDRCopy alone, and is no network transfer: the CPU copies len bytes to dst through the
 * key's mapping, in the process that made the key. Beyond a few KiB, dowel_gpu_copy() is faster.
 * Nothing orders the reads against running kernels.
 *
 * @param domain  From dowel_domain_create_gdrcopy() or dowel_gpu_get_cache().
 * @param key     From dowel_key_unpack(), for a region of that domain's that is still pinned.
 * @param device  The device address, not an offset.
 *
 * @retval 0        Success.
 * @retval -EINVAL  An argument is NULL, or the domain is not GDRCopy's.
 * @retval -ESTALE  The key's region or its memory is gone, or the key is another process's.
 * @retval -ERANGE  The range is not inside the key's region.
 * @retval -EPERM   The caller is a forked child of a process that has used CUDA.
 * @retval -EIO     GDRCopy or the driver failed.
 */
DOWEL_API int dowel_key_get(struct dowel_domain *domain, const struct dowel_key *key,
                            const void *device, void *dst, size_t len);

#ifdef __cplusplus
}
#endif

#endif
