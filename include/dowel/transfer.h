/*
 * Get, put, accumulate and atomics on global memory. All are thread-safe, and the owner of the
 * bytes takes no part. Offsets and strides are in bytes. -EINVAL, -ERANGE and -EDEADLK change
 * nothing; after another error, some of the bytes may have moved.
 *
 * @param rank    DOWEL_GLOBAL: offsets are global, and a range may span owners. Or a rank: offsets
 *                then count from its part, and must stay inside it.
 * @param dims    ndims dimensions, up to DOWEL_MAX_DIMS, innermost first.
 * @param scale   NULL, or one element by which the source is multiplied.
 * @param before  Unless NULL, gets the old value.
 *
 * @retval -EINVAL      gmem is NULL.
 * @retval -ECONNRESET  An owner on another node, or a share's, is dead.
 * @retval -EACCES      The memory is a share, and the call is beyond its rights.
 * @retval -ESTALE      The memory is from dowel_open(), and its owner has destroyed it.
 * @retval -ENOMEM      There is no room for this thread's counters, a request or a message.
 * @retval -EIO         The GPU's driver failed.
 * @retval -EPERM       The caller is a forked child.
 */
#ifndef DOWEL_TRANSFER_H
#define DOWEL_TRANSFER_H

#include <dowel/gmem.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    DOWEL_GLOBAL = INT32_MIN, /**< In place of a rank: offsets are global. */
    DOWEL_MAX_DIMS = 8,
};

/** One dimension of a strided transfer: count repeats of the dimensions before it. */
struct dowel_dim {
    uint64_t count;
    uint64_t local_stride;  /**< From one repeat to the next in the caller's buffer. */
    uint64_t global_stride; /**< From one repeat to the next in global memory. */
};

/** One piece of a scattered transfer. */
struct dowel_span {
    uint64_t offset;
    void *buf;  /**< Only read, except by get. */
    size_t len; /**< In bytes; whole elements for an accumulate. */
};

/*
 * A get takes no lock, so it can see a range that others are changing half done. It sees the
 * calling thread's earlier blocking writes.
 *
 * @param request  NULL blocks. Otherwise it gets the operation's name, and the buffer is undefined
 *                 until dowel_test(), dowel_wait() or dowel_flush() ends it. The call then waits
 *                 for no view, except behind a blocking accumulate of the same thread's.
 *
 * @retval -EINVAL  A buffer or a list is NULL and not empty, or a rank is not the team's.
 * @retval -ERANGE  A range passes the end, or overflows.
 */

/**
 * Copy bytes from global memory.
 *
 * It reads len bytes from a global offset, across as many owners as they span, and returns once
 * they are in dst.
 */
DOWEL_API int dowel_get(struct dowel_gmem *gmem, uint64_t offset, void *dst, size_t len);

/**
 * Copy bytes from a rank's part, or without blocking.
 *
 * It reads the len bytes at offset into dst. With DOWEL_GLOBAL and no request, it is dowel_get().
 */
DOWEL_API int dowel_get_at(struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst,
                           size_t len, struct dowel_request *request);

/**
 * Copy evenly spaced runs from global memory.
 *
 * The first run is the len bytes at offset, and goes to dst. Each dimension repeats all those
 * before it, and moves both places on by its strides. Runs go in order.
 *
 * @retval -EINVAL  There are too many dimensions.
 */
DOWEL_API int dowel_get_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst,
                                size_t len, const struct dowel_dim *dims, size_t ndims,
                                struct dowel_request *request);

/**
 * Copy a list of ranges from global memory.
 *
 * Each of the nspans spans is read into its own buffer, in order. The list itself may be reused
 * once the call returns.
 */
DOWEL_API int dowel_get_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                                  size_t nspans, struct dowel_request *request);

/*
 * A put takes no lock, and is not atomic against accumulates. It may reach another node after the
 * call has returned: dowel_flush() waits for it. The source may be reused at the return, unless the
 * call is non-blocking and the memory has DOWEL_GMEM_BORROW_SOURCES.
 *
 * @param request  NULL blocks. Otherwise it gets the operation's name, and the put is unordered
 *                 until dowel_test(), dowel_wait() or dowel_flush() ends it. The call then waits
 *                 for no view, except behind a blocking accumulate of the same thread's.
 *
 * @retval -EINVAL  A buffer or a list is NULL and not empty, or a rank is not the team's.
 * @retval -ERANGE  A range passes the end, or overflows.
 */

/**
 * Copy bytes to global memory.
 *
 * It writes the len bytes of src at a global offset, across as many owners as they span.
 */
DOWEL_API int dowel_put(struct dowel_gmem *gmem, uint64_t offset, const void *src, size_t len);

/**
 * Copy bytes to a rank's part, or without blocking.
 *
 * It writes the len bytes of src at offset. With DOWEL_GLOBAL and no request, it is dowel_put().
 */
DOWEL_API int dowel_put_at(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                           size_t len, struct dowel_request *request);

/**
 * Copy evenly spaced runs to global memory.
 *
 * The first run is the len bytes at src, and goes to offset. Each dimension repeats all those
 * before it, and moves both places on by its strides. Runs go in order.
 *
 * @retval -EINVAL  There are too many dimensions.
 */
DOWEL_API int dowel_put_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                                size_t len, const struct dowel_dim *dims, size_t ndims,
                                struct dowel_request *request);

/**
 * Copy a list of buffers to global memory.
 *
 * Each of the nspans spans is written at its own offset, in order. The list itself may be reused
 * once the call returns.
 */
DOWEL_API int dowel_put_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                                  size_t nspans, struct dowel_request *request);

/*
 * Each element is added atomically against other accumulates and atomics, and after other threads'
 * read-write views of it. It must lie inside one part, aligned from that part's start; a complex
 * number is aligned as its component. The source may have any alignment.
 *
 * An accumulate may reach another node after the call has returned: dowel_flush() waits for it. The
 * source may be reused at the return, unless the call is non-blocking and the memory has
 * DOWEL_GMEM_BORROW_SOURCES.
 *
 * @param request  NULL blocks. Otherwise it gets the operation's name, and the accumulate is
 *                 unordered until dowel_test(), dowel_wait() or dowel_flush() ends it. The call
 *                 then waits for no view, except behind a blocking accumulate of the same thread's.
 *
 * @retval -EINVAL      A buffer or a list is NULL and not empty, a rank is not the team's, the type
 *                      is unknown, or an element is misplaced.
 * @retval -ERANGE      A range passes the end, or overflows.
 * @retval -EDEADLK     It overlaps a read-write view of the calling thread's.
 * @retval -ENOLCK      It must wait for a view, and this process holds or awaits too many.
 * @retval -ECONNRESET  A rank died holding these bytes, or while changing them.
 */

/**
 * Add elements to global memory.
 *
 * It adds the count elements of src to those at a global offset, across as many owners as they
 * span.
 */
DOWEL_API int dowel_accumulate(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                               size_t count, enum dowel_type type);

/**
 * Add elements to a rank's part, scaled, or without blocking.
 *
 * It adds the count elements of src to those at offset. With DOWEL_GLOBAL, no scale and no request,
 * it is dowel_accumulate().
 */
DOWEL_API int dowel_accumulate_at(struct dowel_gmem *gmem, int rank, uint64_t offset,
                                  const void *src, size_t count, enum dowel_type type,
                                  const void *scale, struct dowel_request *request);

/**
 * Add evenly spaced runs of elements to global memory.
 *
 * The first run is the count elements at src, and is added at offset. Each dimension repeats all
 * those before it, and moves both places on by its strides.
 *
 * @retval -EINVAL  There are too many dimensions.
 */
DOWEL_API int dowel_accumulate_strided(struct dowel_gmem *gmem, int rank, uint64_t offset,
                                       const void *src, size_t count, const struct dowel_dim *dims,
                                       size_t ndims, enum dowel_type type, const void *scale,
                                       struct dowel_request *request);

/**
 * Add a list of buffers to global memory.
 *
 * Each of the nspans spans holds whole elements, and is added at its own offset. Spans may repeat
 * or overlap in global memory. The list itself may be reused once the call returns.
 */
DOWEL_API int dowel_accumulate_scattered(struct dowel_gmem *gmem, int rank,
                                         const struct dowel_span *spans, size_t nspans,
                                         enum dowel_type type, const void *scale,
                                         struct dowel_request *request);

/*
 * A request is a plain value that needs no freeing. Any thread may ask about it, any number of
 * times. If the operation failed, its error is returned.
 *
 * @retval -EINVAL      gmem never issued this request.
 * @retval -ECONNRESET  The operation waits for a dead rank.
 */

/**
 * Advance a non-blocking operation without waiting.
 *
 * It need not take a place in line for a lock, so other threads' views may overtake it without end.
 * Only dowel_wait() and dowel_flush() are sure to be served, unless those views lock only parts of
 * one element.
 *
 * @retval 0        The operation is complete.
 * @retval -EAGAIN  It is not complete yet.
 */
DOWEL_API int dowel_test(struct dowel_gmem *gmem, struct dowel_request request);

/**
 * Complete a non-blocking operation.
 *
 * Afterwards a get has filled its buffer, and a put or an accumulate has reached its owners.
 *
 * @retval -EDEADLK  It waits for a view of the calling thread's; release that and call again.
 * @retval -ENOLCK   It must wait for a view, and this process holds or awaits too many.
 */
DOWEL_API int dowel_wait(struct dowel_gmem *gmem, struct dowel_request request);

/*
 * The call is complete when it returns. It is atomic against other atomics and accumulates, but not
 * against a put. It takes effect after other threads' read-write views of the integer.
 *
 * @param offset  The integer's global offset. It must lie inside one part, aligned to its size from
 *                that part's start.
 *
 * @retval -EINVAL      The integer is misplaced.
 * @retval -ERANGE      It passes the end of the memory.
 * @retval -EDEADLK     It overlaps a read-write view of the calling thread's.
 * @retval -ENOLCK      It must wait for a view, and this process holds or awaits too many.
 * @retval -ECONNRESET  A rank died holding the integer, or while changing its neighbours.
 */

/**
 * Add to a 64-bit integer in global memory.
 *
 * The sum wraps on overflow. Adding 0 reads the integer, and writes nothing.
 */
DOWEL_API int dowel_fetch_add(struct dowel_gmem *gmem, uint64_t offset, int64_t addend,
                              int64_t *before);

/**
 * Replace a 64-bit integer in global memory.
 *
 * It stores value, whatever the integer held.
 */
DOWEL_API int dowel_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t value, int64_t *before);

/**
 * Replace a 64-bit integer in global memory if it has an expected value.
 *
 * It stores value only if the integer equals expected. The call succeeds either way: compare
 * *before with expected.
 */
DOWEL_API int dowel_compare_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t expected,
                                 int64_t value, int64_t *before);

/**
 * Add to a 32-bit integer in global memory.
 *
 * The sum wraps on overflow. Adding 0 reads the integer, and writes nothing.
 */
DOWEL_API int dowel_fetch_add32(struct dowel_gmem *gmem, uint64_t offset, int32_t addend,
                                int32_t *before);

/**
 * Replace a 32-bit integer in global memory.
 *
 * It stores value, whatever the integer held.
 */
DOWEL_API int dowel_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t value,
                           int32_t *before);

/**
 * Replace a 32-bit integer in global memory if it has an expected value.
 *
 * It stores value only if the integer equals expected. The call succeeds either way: compare
 * *before with expected.
 */
DOWEL_API int dowel_compare_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t expected,
                                   int32_t value, int32_t *before);

enum dowel_atomic_op {
    DOWEL_ATOMIC_FETCH = 1, /**< Only reads. */
    DOWEL_ATOMIC_ADD,       /**< Wraps on overflow. */
    DOWEL_ATOMIC_SWAP,
    DOWEL_ATOMIC_COMPARE_SWAP,
    DOWEL_ATOMIC_AND,
    DOWEL_ATOMIC_OR,
    DOWEL_ATOMIC_XOR,
};

/** What dowel_atomic() does to an integer. For one of 4 bytes, only the low 32 bits count. */
struct dowel_change {
    enum dowel_atomic_op op;
    uint32_t width; /**< The integer's bytes: 4 or 8. */
    int64_t value;
    int64_t expected; /**< Only for DOWEL_ATOMIC_COMPARE_SWAP. */
};

/**
 * Change or read an integer in global memory, in any of the atomic ways.
 *
 * With before and no request, the call is complete when it returns. Without before, it may reach
 * another node after it has returned, in a message with others, as an accumulate does:
 * dowel_flush() waits for it, and the thread's later calls see it.
 *
 * It is atomic against other atomics and accumulates, but not against a put. It takes effect after
 * other threads' read-write views of the integer. In host memory it is also atomic against the
 * CPU's atomics of the same width, such as C11's on an address from dowel_gmem_pointer().
 *
 * @param offset   The integer's place. It must lie inside one part, aligned to its width from that
 *                 part's start.
 * @param change   Copied.
 * @param before   Unless NULL, gets the old value, in change->width bytes of host memory.
 * @param request  NULL blocks. Otherwise it gets the operation's name; the atomic is unordered, and
 *                 *before undefined, until dowel_test(), dowel_wait() or dowel_flush() ends it. The
 *                 call then waits for no view.
 *
 * @retval -EINVAL      change is NULL, its op or width is unknown, the rank is not the team's, or
 *                      the integer is misplaced.
 * @retval -ERANGE      The integer passes the end of the part or the memory.
 * @retval -EDEADLK     It overlaps a read-write view of the calling thread's.
 * @retval -ENOLCK      It must wait for a view, and this process holds or awaits too many.
 * @retval -ECONNRESET  A rank died holding the integer, or while changing its neighbours.
 */
DOWEL_API int dowel_atomic(struct dowel_gmem *gmem, int rank, uint64_t offset,
                           const struct dowel_change *change, void *before,
                           struct dowel_request *request);

#ifdef __cplusplus
}
#endif

#endif
