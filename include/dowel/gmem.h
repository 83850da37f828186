/* Global memory: one byte range made of each rank's part, in rank order. */
#ifndef DOWEL_GMEM_H
#define DOWEL_GMEM_H

#include <dowel/collective.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_gmem;

enum {
    /** This rank's part lives on a GPU. Its buffers may then be device memory too. */
    DOWEL_GMEM_ON_DEVICE = 1,
    /** Its part is the host's, but its buffers may be device memory. */
    DOWEL_GMEM_DEVICE_BUFFERS = 2,
};

struct dowel_gmem_opts {
    size_t size;      /**< sizeof(struct dowel_gmem_opts). */
    const char *name; /**< For dowel_gmem_describe(); its first 31 bytes are copied. */
    uint32_t flags;   /**< DOWEL_GMEM_*. Ranks may differ. */
    int32_t device; /**< Whose primary context the flags mean, if the thread has no current one. */
};

/**
 * Create global memory that reads as zero. Collective; an error on one rank is an error on all.
 *
 * A CUDA context that holds a part or a buffer must live until dowel_finalize().
 *
 * @param local_size  Bytes in this rank's part. Parts may differ, and may be empty.
 * @param opts        Copied; NULL selects the defaults.
 * @param gmem        Set only on success; free with dowel_gmem_destroy().
 *
 * @retval -ENOMEM  The parts together exceed what the machine or a rank's cgroup has left.
 * @retval -ENOENT  A GPU was asked for, and there is no driver; -ENODEV, no device.
 * @retval -EFBIG   A part exceeds `ulimit -f`, which also applies to shared memory.
 */
DOWEL_API int dowel_gmem_create(struct dowel_team *team, size_t local_size,
                                const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem);

/**
 * Give every part a new size, and zero it. Collective; no thread may use the memory meanwhile.
 *
 * Pointers into the old parts end. Unless a rank dies, a failure leaves sizes, contents and
 * pointers as they were. A part that grows may therefore need room for both sizes at once: resize
 * to 0 first if that is tight.
 *
 * @retval -EBUSY   A view is open on some rank.
 * @retval -ENOMEM  As for dowel_gmem_create().
 */
DOWEL_API int dowel_gmem_resize(struct dowel_gmem *gmem, size_t local_size);

/**
 * Flush, then free the memory. Collective; no thread may use the memory meanwhile.
 *
 * @retval -EBUSY       A view is open on some rank; nothing was freed.
 * @retval -EIO         A GPU failed to finish an accumulate; call again to free the memory.
 * @retval -ECONNRESET  A rank is dead. The handle is freed all the same.
 * @retval -EPROTO      Ranks made different collective calls. The handle is freed all the same.
 */
DOWEL_API int dowel_gmem_destroy(struct dowel_gmem *gmem);

/** This rank's part, 64 B-aligned; NULL if it is empty. Direct access takes no lock. On a GPU, it
 * is a device pointer. */
DOWEL_API void *dowel_gmem_local(struct dowel_gmem *gmem);

/** Where a rank's part starts. rank == team size gives the total; a bad rank, UINT64_MAX. */
DOWEL_API uint64_t dowel_gmem_offset(const struct dowel_gmem *gmem, int rank);

/** The bytes in a rank's part; UINT64_MAX for a bad rank. */
DOWEL_API uint64_t dowel_gmem_size(const struct dowel_gmem *gmem, int rank);

/** The rank whose part holds the byte at offset; -ERANGE from the total on. */
DOWEL_API int dowel_gmem_owner(const struct dowel_gmem *gmem, uint64_t offset);

/**
 * Describe the layout and this process's counters, in lines meant for people.
 *
 * Writes at most len bytes, terminator included; buf may be NULL if len is 0.
 *
 * @return The length of the whole text, as snprintf() does, or -EINVAL.
 */
DOWEL_API int dowel_gmem_describe(const struct dowel_gmem *gmem, char *buf, size_t len);

/**
 * Complete this process's earlier operations on gmem, non-blocking ones included.
 *
 * @retval -EDEADLK     A non-blocking accumulate waits for a view of the calling thread's.
 * @retval -ECONNRESET  It waits for a dead rank, or an earlier write never reached its owner.
 */
DOWEL_API int dowel_flush(struct dowel_gmem *gmem);

/** Flush, then barrier. Collective; a flush that fails on one rank is an error on all. */
DOWEL_API int dowel_sync(struct dowel_gmem *gmem);

#ifdef __cplusplus
}
#endif

#endif
