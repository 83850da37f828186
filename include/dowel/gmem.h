/*
 * Global memory: one byte range made of each rank's part, in rank order. Any thread of any rank can
 * read and update any of it, and the owner takes no part.
 */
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
    /** This rank's non-blocking calls may read their source until they complete. */
    DOWEL_GMEM_BORROW_SOURCES = 4,
    /** This rank obtains no read-write view. If all ranks say so, a fence waits for less. */
    DOWEL_GMEM_NO_LOCKS = 8,
};

struct dowel_gmem_opts {
    size_t size;      /**< sizeof(struct dowel_gmem_opts). */
    const char *name; /**< For dowel_gmem_describe(); its first 31 bytes are copied. */
    uint32_t flags;   /**< DOWEL_GMEM_*. Ranks may differ. */
    int32_t device; /**< Whose primary context the flags mean, if the thread has no current one. */
};

/**
 * Create a global memory.
 *
 * Collective; an error on one rank is an error on all. Each rank gives a part, which reads as zero.
 * Its pages are reserved now, so a later access cannot fail for lack of them.
 *
 * A CUDA context that holds a part or a buffer must live until dowel_finalize().
 *
 * @param local_size  Bytes in this rank's part. Parts may differ, and may be empty.
 * @param opts        Copied; NULL selects the defaults.
 * @param gmem        Set only on success; free with dowel_gmem_destroy().
 *
 * @retval -EINVAL      team or gmem is NULL, opts->size is wrong, or a flag is unknown.
 * @retval -E2BIG       opts sets a field newer than this library.
 * @retval -ENOMEM      The parts and their page tables exceed what the machine or a cgroup has
 *                      left, or a GPU or the network has no room for one.
 * @retval -EFBIG       A part exceeds `ulimit -f`, which also applies to shared memory.
 * @retval -ENOENT      A GPU was asked for, and there is no driver.
 * @retval -ENODEV      A GPU was asked for, and there is no such device.
 * @retval -EIO         The GPU's driver failed.
 * @retval -ECONNRESET  A rank of the team is dead.
 * @retval -EPROTO      Ranks made different collective calls.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_gmem_create(struct dowel_team *team, size_t local_size,
                                const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem);

/**
 * Create a global memory over memory that the ranks already have.
 *
 * Collective; an error on one rank is an error on all. Nothing is copied, moved or remapped: the
 * contents stay, and a forked child gets them as it would have. Every call but dowel_gmem_resize()
 * works on the memory, and other ranks' operations finish while the owner computes. They cost more
 * than on a part from dowel_gmem_create(), since even the ranks of its node cannot map this one.
 *
 * The part may have any address and length. It takes accumulates, atomics and signals only on
 * elements whose alignment its address has, so start it at a multiple of 8 if you need them all.
 * Updates through two memories over the same bytes are not atomic against each other.
 *
 * Once dowel_gmem_destroy() has freed the handle, no rank touches the bytes, even if one has died.
 *
 * @param addr  This rank's part: len bytes that can be read and written, and that stay so until the
 *              memory is destroyed. With DOWEL_GMEM_ON_DEVICE, they are device memory, in one
 *              allocation. It may be NULL if len is 0.
 * @param opts  Copied; NULL selects the defaults.
 * @param gmem  Set only on success; free with dowel_gmem_destroy(), which leaves the bytes alone.
 *
 * @retval -EINVAL      team, addr or gmem is NULL, opts->size is wrong, a flag is unknown,
 *                      DOWEL_TIMEOUT is not a time, or a part that should be on a GPU is not in
 *                      one allocation there.
 * @retval -EFAULT      The range is not all mapped for reading and writing.
 * @retval -E2BIG       opts sets a field newer than this library.
 * @retval -ENOMEM      There is too little memory for Dowel's own tables.
 * @retval -EMFILE      A job's first attach needs a few descriptors; raise `ulimit -n`.
 * @retval -ENOENT      A GPU was asked for, and there is no driver.
 * @retval -ENODEV      A GPU was asked for, and there is no such device.
 * @retval -EIO         The GPU's driver failed.
 * @retval -ECONNRESET  A rank of the team is dead.
 * @retval -EPROTO      Ranks made different collective calls.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_gmem_attach(struct dowel_team *team, void *addr, size_t len,
                                const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem);

/**
 * Give every part a new size, and zero it.
 *
 * Collective; no thread may use the memory meanwhile. It flushes first, and can give the errors of
 * dowel_flush().
 *
 * Pointers into the old parts end. Unless a rank dies, a failure leaves sizes, contents and
 * pointers as they were. A part that grows may therefore need room for both sizes at once: resize
 * to 0 first if that is tight.
 *
 * @param local_size  Bytes in this rank's new part.
 *
 * @retval -EINVAL      gmem is NULL.
 * @retval -ENOTSUP     The memory is from dowel_gmem_attach(), or is a share.
 * @retval -EBUSY       A view is open on some rank.
 * @retval -ENOMEM      The parts and their page tables exceed what the machine or a cgroup has
 *                      left.
 * @retval -EFBIG       A part exceeds `ulimit -f`, which also applies to shared memory.
 * @retval -EIO         The GPU's driver failed.
 * @retval -ECONNRESET  A rank of the team is dead. If it died during the call, the memory may give
 *                      this error from now on, and its pointers must not be used.
 * @retval -EPROTO      Ranks made different collective calls.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_gmem_resize(struct dowel_gmem *gmem, size_t local_size);

/**
 * Free a global memory.
 *
 * Collective; no thread may use the memory meanwhile. It flushes first, so operations that are
 * under way complete. Pointers into the parts end.
 *
 * For a share it is not collective. A reader's call frees the handle even if the share or its owner
 * has gone. It fails only if an earlier call never completed, and no flush, test or wait has said
 * so. The owner's call refuses all readers from then on, and waits for the copies that they have
 * begun. Once it returns 0, no reader changes the range or gets its bytes.
 *
 * @retval -EINVAL      gmem is NULL.
 * @retval -EBUSY       A view is open on some rank; or a share's reader, which the message names,
 *                      could still write after the endpoint's time-out. Nothing was freed.
 * @retval -EIO         A GPU failed to finish an accumulate; call again to free the memory.
 * @retval -ENOMEM      A write failed for want of memory; call again likewise.
 * @retval -ECONNRESET  A rank is dead; or a write of the caller's was lost for want of a
 *                      descriptor; or a share's owner died before a call completed. The handle is
 *                      freed all the same.
 * @retval -ESTALE      A share was destroyed before a call completed. The handle is freed all the
 *                      same.
 * @retval -EPROTO      Ranks made different collective calls. The handle is freed all the same.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_gmem_destroy(struct dowel_gmem *gmem);

/**
 * Get a pointer to this rank's part.
 *
 * It is good until the memory is resized or destroyed. Loads and stores through it take no lock,
 * and are not atomic against accumulates. dowel_sync() orders them with other ranks' operations.
 *
 * @return The part's first byte, 64 B-aligned unless it was attached; on a GPU, a device pointer.
 *         NULL if the part is empty, or gmem is NULL.
 */
DOWEL_API void *dowel_gmem_local(struct dowel_gmem *gmem);

/**
 * Get a pointer to a rank's part, if this process can load and store there.
 *
 * That holds for the caller's own part, and for those that dowel_gmem_create() put in this node's
 * host memory. The rules of dowel_gmem_local() apply to it. The call is thread-safe, and not
 * collective.
 *
 * @param rank  A rank of the memory's team.
 *
 * @return The part's first byte. NULL if it is out of reach, on a GPU or empty; if rank is not
 *         the team's; or if gmem is NULL.
 */
DOWEL_API void *dowel_gmem_pointer(struct dowel_gmem *gmem, int rank);

/**
 * Tell where a rank's part starts.
 *
 * Parts follow each other in rank order, with no gaps. The call is thread-safe, and not collective.
 *
 * @param rank  A rank of the memory's team; or the team's size, for the total of all parts.
 *
 * @return The global offset in bytes; or UINT64_MAX for another rank, or if gmem is NULL.
 */
DOWEL_API uint64_t dowel_gmem_offset(const struct dowel_gmem *gmem, int rank);

/**
 * Tell how long a rank's part is.
 *
 * That is the local_size that the rank last gave. The call is thread-safe, and not collective.
 *
 * @param rank  A rank of the memory's team.
 *
 * @return The bytes in its part; or UINT64_MAX for another rank, or if gmem is NULL.
 */
DOWEL_API uint64_t dowel_gmem_size(const struct dowel_gmem *gmem, int rank);

/**
 * Find the rank whose part holds a byte.
 *
 * A rank with an empty part owns none. The call is thread-safe, and not collective.
 *
 * @param offset  The byte's global offset.
 *
 * @return The rank, or a negative errno.
 *
 * @retval -EINVAL  gmem is NULL.
 * @retval -ERANGE  offset is not below the total of all parts.
 */
DOWEL_API int dowel_gmem_owner(const struct dowel_gmem *gmem, uint64_t offset);

/**
 * Describe a global memory in words.
 *
 * The lines give its name, its layout, and how many calls of each kind this process has made on it.
 * For an attached memory or a share they also tell how each part is reached. They are meant for
 * people, and may change between releases.
 *
 * @param buf  Gets at most len bytes, terminator included. It may be NULL if len is 0.
 *
 * @return The length of the whole text, as from snprintf(), or a negative errno.
 *
 * @retval -EINVAL  gmem is NULL, or buf is NULL and len is not 0.
 */
DOWEL_API int dowel_gmem_describe(const struct dowel_gmem *gmem, char *buf, size_t len);

/**
 * Complete this process's earlier operations on a global memory.
 *
 * That covers those of all its threads, non-blocking ones and released views included. Afterwards
 * its writes have reached their owners, and its gets have filled their buffers. The call is
 * thread-safe, and not collective.
 *
 * A write that failed after its call had returned fails every later flush, with that write's error.
 *
 * @retval -EINVAL      gmem is NULL.
 * @retval -EDEADLK     An update or a signal of this process's waits for a view of the calling
 *                      thread's.
 * @retval -ECONNRESET  It waits for a dead rank, or an earlier write never reached its owner.
 * @retval -ESTALE      An earlier write came after the owner had destroyed its share.
 * @retval -ENOMEM      There is no room for this thread's counters, or for a message.
 * @retval -EIO         A GPU failed to finish an accumulate.
 * @retval -EPERM       The caller is a forked child, and its parent had operations under way.
 */
DOWEL_API int dowel_flush(struct dowel_gmem *gmem);

/**
 * Complete this process's earlier operations on one rank's part.
 *
 * It is dowel_flush() for that part, and waits for no other owner. But a non-blocking call that
 * reaches from that rank to others, or across it, is completed whole.
 *
 * @param rank  A rank of the memory's team.
 *
 * @retval -EINVAL      gmem is NULL, or rank is not the team's.
 * @retval -EDEADLK     An update or a signal of this process's waits for a view of the calling
 *                      thread's.
 * @retval -ECONNRESET  That rank is dead, or an earlier write never reached its owner.
 * @retval -ESTALE      An earlier write came after the owner had destroyed its share.
 * @retval -ENOMEM      There is no room for this thread's counters, or for a message.
 * @retval -EIO         A GPU failed to finish an accumulate.
 * @retval -EPERM       The caller is a forked child, and its parent had operations under way.
 */
DOWEL_API int dowel_flush_rank(struct dowel_gmem *gmem, int rank);

/**
 * Order this process's earlier writes to a global memory before its later operations.
 *
 * At each owner, the earlier puts, accumulates and atomics, non-blocking ones too, take effect
 * before anything that the process does there afterwards, in any memory of the same job or
 * endpoint. Unlike dowel_flush() it does not complete them, and it waits only for those that could
 * be overtaken. The call is thread-safe, and not collective.
 *
 * @retval -EINVAL      gmem is NULL.
 * @retval -EDEADLK     An update or a signal of this process's waits for a view of the calling
 *                      thread's.
 * @retval -ECONNRESET  It waits for a dead rank.
 * @retval -ESTALE      An earlier write came after the owner had destroyed its share.
 * @retval -ENOMEM      There is no room for this thread's counters, or for a message.
 * @retval -EIO         A GPU failed to finish an accumulate.
 * @retval -EPERM       The caller is a forked child, and its parent had operations under way.
 */
DOWEL_API int dowel_fence(struct dowel_gmem *gmem);

/**
 * Flush a global memory, and wait for all ranks of its team.
 *
 * Collective; a flush that fails on one rank is an error on all. Afterwards every rank sees every
 * write that any rank made to the memory before its call.
 *
 * @retval -EINVAL      gmem is NULL.
 * @retval -ENOTSUP     The memory is a share, which has no team.
 * @retval -EDEADLK     An accumulate waits for a view of the thread that flushes it.
 * @retval -ECONNRESET  A rank is dead, or an earlier write never reached its owner.
 * @retval -ENOMEM      There is no room for a thread's counters, or for a message.
 * @retval -EIO         A GPU failed to finish an accumulate.
 * @retval -EPROTO      Ranks made different collective calls.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_sync(struct dowel_gmem *gmem);

#ifdef __cplusplus
}
#endif

#endif
