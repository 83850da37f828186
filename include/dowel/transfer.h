/*
 * Get, put, accumulate and atomics on global memory. All are thread-safe.
 *
 * Offsets and strides are in bytes. A source may be reused once the call returns. These errors
 * change nothing:
 *
 *   -ERANGE   A range passes the end, or overflows.
 *   -EINVAL   NULL, a bad rank or type, or an element that is not inside one part and aligned
 *             from that part's start (a complex number as its component).
 *   -EDEADLK  An accumulate or atomic overlaps a read-write view of the calling thread's.
 *
 * Accumulates and atomics wait for other threads' read-write views. They give -ECONNRESET, perhaps
 * with some elements done, if the rank they wait for is dead. So does any operation on the part of
 * a dead rank of another node.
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

/** Copy len bytes from global memory to dst. */
DOWEL_API int dowel_get(struct dowel_gmem *gmem, uint64_t offset, void *dst, size_t len);

/** Copy len bytes from src to global memory. */
DOWEL_API int dowel_put(struct dowel_gmem *gmem, uint64_t offset, const void *src, size_t len);

/** Add count elements from src to global memory, each one atomically. */
DOWEL_API int dowel_accumulate(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                               size_t count, enum dowel_type type);

/*
 * The general forms share three arguments:
 *
 *   rank     DOWEL_GLOBAL, or a rank: offsets then count from its part, and must stay inside it.
 *   scale    NULL, or one element by which the source is multiplied.
 *   request  NULL blocks. Otherwise the call waits for no view, and the operation is unordered,
 *            and a get's buffer undefined, until dowel_test(), dowel_wait() or a flush ends it.
 */

/** dowel_get(), relative to a rank or non-blocking. */
DOWEL_API int dowel_get_at(struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst,
                           size_t len, struct dowel_request *request);

/** dowel_put(), relative to a rank or non-blocking. */
DOWEL_API int dowel_put_at(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                           size_t len, struct dowel_request *request);

/** dowel_accumulate(), relative to a rank, scaled or non-blocking. */
DOWEL_API int dowel_accumulate_at(struct dowel_gmem *gmem, int rank, uint64_t offset,
                                  const void *src, size_t count, enum dowel_type type,
                                  const void *scale, struct dowel_request *request);

/** Get runs of len bytes, repeated over up to DOWEL_MAX_DIMS dimensions, innermost first. */
DOWEL_API int dowel_get_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst,
                                size_t len, const struct dowel_dim *dims, size_t ndims,
                                struct dowel_request *request);

/** Put runs of len bytes, repeated over up to DOWEL_MAX_DIMS dimensions, innermost first. */
DOWEL_API int dowel_put_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                                size_t len, const struct dowel_dim *dims, size_t ndims,
                                struct dowel_request *request);

/** Add runs of count elements, repeated over up to DOWEL_MAX_DIMS dimensions, innermost first. */
DOWEL_API int dowel_accumulate_strided(struct dowel_gmem *gmem, int rank, uint64_t offset,
                                       const void *src, size_t count, const struct dowel_dim *dims,
                                       size_t ndims, enum dowel_type type, const void *scale,
                                       struct dowel_request *request);

/** Get each span, in order. */
DOWEL_API int dowel_get_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                                  size_t nspans, struct dowel_request *request);

/** Put each span, in order. */
DOWEL_API int dowel_put_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                                  size_t nspans, struct dowel_request *request);

/** Add each span. Spans may repeat or overlap in global memory. */
DOWEL_API int dowel_accumulate_scattered(struct dowel_gmem *gmem, int rank,
                                         const struct dowel_span *spans, size_t nspans,
                                         enum dowel_type type, const void *scale,
                                         struct dowel_request *request);

/**
 * Advance a non-blocking operation without waiting. Any thread may ask, any number of times.
 *
 * It takes no place in line for a lock, so other threads' views may overtake it without end. Only
 * dowel_wait() and a flush are sure to be served.
 *
 * @retval 0            It is complete.
 * @retval -EAGAIN      Not yet.
 * @retval -EINVAL      gmem never issued this request.
 * @retval -ECONNRESET  It waits for a dead rank.
 */
DOWEL_API int dowel_test(struct dowel_gmem *gmem, struct dowel_request request);

/**
 * Complete a non-blocking operation.
 *
 * @retval -EDEADLK     It waits for a view of the calling thread's; release that and call again.
 * @retval -EINVAL      gmem never issued this request.
 * @retval -ECONNRESET  It waits for a dead rank.
 */
DOWEL_API int dowel_wait(struct dowel_gmem *gmem, struct dowel_request request);

/* Atomics take global offsets. before receives the old value, and may be NULL. */

/** Add to a 64-bit integer. */
DOWEL_API int dowel_fetch_add(struct dowel_gmem *gmem, uint64_t offset, int64_t addend,
                              int64_t *before);

/** Replace a 64-bit integer. */
DOWEL_API int dowel_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t value, int64_t *before);

/** Replace a 64-bit integer if it equals expected. Returns 0 either way: compare *before. */
DOWEL_API int dowel_compare_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t expected,
                                 int64_t value, int64_t *before);

/** Add to a 32-bit integer. */
DOWEL_API int dowel_fetch_add32(struct dowel_gmem *gmem, uint64_t offset, int32_t addend,
                                int32_t *before);

/** Replace a 32-bit integer. */
DOWEL_API int dowel_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t value,
                           int32_t *before);

/** Replace a 32-bit integer if it equals expected. Returns 0 either way: compare *before. */
DOWEL_API int dowel_compare_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t expected,
                                   int32_t value, int32_t *before);

#ifdef __cplusplus
}
#endif

#endif
