/*
 * Sharing memory between processes that are not a job. An owner shares a range and hands out its
 * ticket. Any process that has the ticket can open it as a global memory of one part.
 *
 * @retval -EPERM  The caller is a forked child, which creates its own endpoint.
 */
#ifndef DOWEL_SHARE_H
#define DOWEL_SHARE_H

#include <dowel/domain.h>
#include <dowel/gmem.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_endpoint;

/** Serve and reach other hosts too. It loads libfabric, and opens ports. */
enum { DOWEL_ENDPOINT_NETWORK = 1 };

/** Room for any ticket, with its terminator. */
enum { DOWEL_TICKET_MAX = 1024 };

struct dowel_endpoint_opts {
    size_t size;         /**< sizeof(struct dowel_endpoint_opts). */
    uint32_t flags;      /**< DOWEL_ENDPOINT_*. */
    uint32_t gmem_flags; /**< For its memories: DOWEL_GMEM_BORROW_SOURCES or _DEVICE_BUFFERS. */
    uint64_t timeout_ms; /**< Wait for a silent peer this long; 0 means DOWEL_TIMEOUT. */
};

/**
 * Create an endpoint, through which a process shares memory and opens that of others.
 *
 * It needs no job and no launcher. By default it serves only this user on this machine, and opens
 * no port. A thread of its own answers peers while the program computes.
 *
 * @param opts      Copied; NULL selects the defaults.
 * @param endpoint  Set only on success; free with dowel_endpoint_destroy().
 *
 * @retval -EINVAL  endpoint is NULL, opts->size is wrong, a flag is unknown, or a DOWEL_ variable
 *                  has a bad value.
 * @retval -E2BIG   opts sets a field newer than this library.
 * @retval -ENOENT  The network was asked for, and libfabric cannot be loaded.
 * @retval -ENODEV  The network was asked for, and no provider works.
 * @retval -ENOMEM  There is too little memory.
 * @retval -EMFILE  `ulimit -n` is too low.
 */
DOWEL_API int dowel_endpoint_create(const struct dowel_endpoint_opts *opts,
                                    struct dowel_endpoint **endpoint);

/**
 * Free an endpoint.
 *
 * It first destroys the memories that remain on it, shared and opened. No other thread may be using
 * any of them.
 *
 * @retval -EINVAL      endpoint is NULL.
 * @retval -EBUSY       One of them cannot be destroyed yet; call again. Others may have gone.
 * @retval -ESTALE      A call on an opened one never completed, as for dowel_gmem_destroy(). The
 *                      endpoint is freed all the same.
 * @retval -ECONNRESET  Likewise.
 */
DOWEL_API int dowel_endpoint_destroy(struct dowel_endpoint *endpoint);

/**
 * Get a descriptor that tells an event loop when to look at an endpoint's memories.
 *
 * From the first call on, it becomes readable when a request has completed or a signal has arrived.
 * Read 8 bytes from it, and then look with dowel_test() and with dowel_wait_until() and a time-out
 * of 0. A request that fails, or that completes in its own call, counts too. One that nobody tests
 * may start 0.5 ms after its call. Reading never blocks. The descriptor ends with the endpoint, so
 * do not close it.
 *
 * @return The descriptor, or a negative errno.
 *
 * @retval -EINVAL  endpoint is NULL.
 * @retval -EMFILE  `ulimit -n` is too low.
 */
DOWEL_API int dowel_endpoint_fd(struct dowel_endpoint *endpoint);

/**
 * Offer a range of this process's memory to others.
 *
 * It may come from malloc, a mapped file, a pool or a GPU. Nothing is copied, moved or pinned. It
 * must stay mapped, with the same protection, until dowel_gmem_destroy() has returned 0, and a
 * file must cover it for as long. From then on no reader changes it, or gets its bytes.
 *
 * DOWEL_REMOTE_READ lets others get, and DOWEL_REMOTE_WRITE lets them put. DOWEL_REMOTE_ATOMIC lets
 * them accumulate and use every atomic, which shows them the old values. dowel_signal() needs
 * either of the last two. The owner's own calls need only what the mapping allows. Where two shares
 * have the same bytes, updates through one are not atomic against those through the other.
 *
 * The memory has no team, so dowel_sync(), dowel_gmem_resize() and read-write views give -ENOTSUP,
 * on both sides. Thread-safe.
 *
 * @param access  What others may do.
 * @param gmem    The range, as a global memory of one part. Set only on success; free with
 *                dowel_gmem_destroy().
 *
 * @retval -EINVAL  An argument is NULL, len is 0, or access is empty or unknown.
 * @retval -EFAULT  The range is not all mapped with those rights.
 * @retval -ENOMEM  There is too little memory.
 * @retval -EIO     The GPU's driver failed.
 */
DOWEL_API int dowel_share(struct dowel_endpoint *endpoint, void *addr, size_t len, unsigned access,
                          struct dowel_gmem **gmem) DOWEL_ADDR_NOT_READ;

/**
 * Write the ticket with which others open a shared range.
 *
 * It is one line of text, with no newline. Whoever has it gets the range's rights, so keep it as
 * secret as the bytes.
 *
 * @param gmem  From dowel_share().
 * @param buf   Gets at most len bytes, terminator included. It may be NULL if len is 0.
 *
 * @return The length of the whole ticket, as from snprintf(), or a negative errno.
 *
 * @retval -EINVAL  gmem is not from dowel_share(), or buf is NULL and len is not 0.
 */
DOWEL_API int dowel_share_ticket(const struct dowel_gmem *gmem, char *buf, size_t len);

/**
 * Open a range that a process has shared.
 *
 * Gets, puts, accumulates, atomics and signals then work on it while its owner computes. Dowel
 * chooses the fastest way that is allowed, and dowel_gmem_describe() names it. Thread-safe.
 *
 * A call beyond the ticket's rights gives -EACCES. Calls give -ESTALE once the owner has destroyed
 * the share, and -ECONNRESET once it is dead. A write that has returned may fail only at the flush,
 * or else at dowel_gmem_destroy().
 *
 * @param ticket  From dowel_share_ticket(). White space around it is ignored.
 * @param gmem    A global memory of one part. Set only on success; free with dowel_gmem_destroy().
 *
 * @retval -EINVAL        An argument is NULL, or the ticket is truncated, altered or not Dowel's.
 * @retval -EPROTO        The ticket or its owner is from an incompatible release.
 * @retval -ESTALE        The owner has destroyed the share.
 * @retval -ECONNRESET    The owner is dead, or has destroyed its endpoint.
 * @retval -EACCES        The owner is another user, whose endpoint serves only its own.
 * @retval -EHOSTUNREACH  The owner is on another host, and cannot be reached.
 * @retval -ETIMEDOUT     The owner does not answer.
 * @retval -ENOMEM        There is too little memory.
 * @retval -EMFILE        `ulimit -n` is too low.
 */
DOWEL_API int dowel_open(struct dowel_endpoint *endpoint, const char *ticket,
                         struct dowel_gmem **gmem);

#ifdef __cplusplus
}
#endif

#endif
