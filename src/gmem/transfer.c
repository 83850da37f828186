/* Get and put. */
#include "gmem/counters.h"
#include "gmem/imported.h"
#include "gmem/split.h"
#include "util/error.h"

struct mover {
    struct dowel_gmem *gmem;
    const struct dw_kernels *kernels;
    struct dw_part part; /* That of the last run, since the next is likely there too. */
};

DW_INLINE void move(const struct dw_kernels *kernels, enum dw_gmem_verb kind, char *global,
                    char *buf, uint64_t len)
{
    dw_copy(kernels, kind == DW_GET ? buf : global, kind == DW_GET ? global : buf, len);
}

DW_NOINLINE static int copy_across_parts(struct dowel_gmem *gmem, enum dw_gmem_verb kind,
                                         uint64_t offset, char *buf, uint64_t len)
{
    struct dw_transfer t;

    dw_transfer_begin(&t, gmem, kind, true);
    return dw_transfer_end(&t, dw_transfer_run(&t, offset, buf, len), NULL);
}

DW_INLINE int copy_run(struct mover *mover, enum dw_gmem_verb kind, uint64_t offset, char *buf,
                       uint64_t len)
{
    if (dw_unlikely(offset - mover->part.start >= mover->part.size))
        mover->part = *dw_near_part_at(mover->gmem, offset);
    if (dw_unlikely(len > dw_part_left(&mover->part, offset)))
        return copy_across_parts(mover->gmem, kind, offset, buf, len);
    move(mover->kernels, kind, dw_part_address(&mover->part, offset), buf, len);
    return 0;
}

DW_INLINE int get_run(void *mover, uint64_t offset, char *buf, uint64_t len)
{
    return copy_run(mover, DW_GET, offset, buf, len);
}

DW_INLINE int put_run(void *mover, uint64_t offset, char *buf, uint64_t len)
{
    return copy_run(mover, DW_PUT, offset, buf, len);
}

static int get_row(void *ctx, uint64_t offset, char *buf, uint64_t len, struct dowel_dim row)
{
    const struct mover *const mover = ctx;

    mover->kernels->copy_strided(
        buf, dw_part_address(&mover->part, offset), len,
        &(struct dw_strides){row.count, row.local_stride, row.global_stride});
    return 0;
}

static int put_row(void *ctx, uint64_t offset, char *buf, uint64_t len, struct dowel_dim row)
{
    const struct mover *const mover = ctx;

    mover->kernels->copy_strided(
        dw_part_address(&mover->part, offset), buf, len,
        &(struct dw_strides){row.count, row.global_stride, row.local_stride});
    return 0;
}

/* Spans change parts at random, so a test for the last one's would be mispredicted. */
DW_INLINE int copy_spans(struct dowel_gmem *gmem, enum dw_gmem_verb kind,
                         const struct dw_shape *shape)
{
    const struct dowel_span *const end = shape->spans + shape->nspans;
    const struct dw_kernels *const kernels = gmem->kernels;
    const struct dw_part *const only = dw_shape_part(gmem, shape);
    const uint64_t base = shape->base;
    struct mover mover = {.gmem = gmem, .kernels = kernels};

    if (only) {
        char *const data = only->data;
        const uint64_t start = only->start - base;

        for (const struct dowel_span *span = shape->spans; span < end; span++)
            move(kernels, kind, data + (span->offset - start), span->buf, span->len);
        return 0;
    }
    for (const struct dowel_span *span = shape->spans; span < end; span++) {
        if (dw_likely(span->len == 8)) {
            const struct dw_part *const guess = dw_near_guess(gmem, span->offset);
            const uint64_t at = span->offset - guess->start;

            if (dw_likely(at < guess->size && guess->size - at >= 8)) {
                move(kernels, kind, guess->data + at, span->buf, 8);
                continue;
            }
        }

        const int err = span->len ? copy_run(&mover, kind, span->offset, span->buf, span->len) : 0;

        if (err)
            return err;
    }
    return 0;
}

/* The shape is checked, and lies in direct parts. */
DW_INLINE int copy_directly(struct dowel_gmem *gmem, enum dw_gmem_verb kind,
                            const struct dw_shape *shape)
{
    if (!shape->bytes)
        return 0;
    if (shape->scattered)
        return copy_spans(gmem, kind, shape);

    const struct dw_part *const only = dw_shape_part(gmem, shape);
    struct mover mover = {.gmem = gmem, .kernels = gmem->kernels};

    if (!only)
        return dw_shape_walk(shape, kind == DW_GET ? get_run : put_run, &mover);
    mover.part = *only;
    return dw_shape_walk_rows(shape, kind == DW_GET ? get_row : put_row, &mover);
}

DW_NOINLINE static int copy_through_ops(struct dowel_gmem *gmem, enum dw_gmem_verb kind,
                                        const struct dw_shape *shape, struct dowel_request *request)
{
    const uint64_t began = dw_stats_begin(gmem->team->stats);
    struct dw_transfer t;

    if (dw_unlikely(gmem->imported)) {
        const int result = dw_imported_copy(gmem, kind, shape, !request);

        if (result != DW_NOT_MOVED)
            return result ? result : dw_imported_complete(gmem, request);
    }
    dw_transfer_begin(&t, gmem, kind, !request);

    const int err = dw_transfer_end(&t, dw_transfer_shape(&t, shape), request);

    dw_stats_end(gmem->team->stats, kind == DW_GET ? DW_STAT_GET : DW_STAT_PUT, began, 0, 0);
    return err;
}

static int copy_shape(const char *operation, struct dowel_gmem *gmem, enum dw_gmem_verb kind,
                      struct dw_shape *shape, struct dowel_request *request)
{
    int err = dw_shape_check(gmem, shape);

    if (err)
        return dw_report(operation, err);

    const bool direct = dw_shape_is_direct(gmem, shape);

    if (!direct)
        err = copy_through_ops(gmem, kind, shape, request);
    else if (kind == DW_GET)
        err = copy_directly(gmem, DW_GET, shape);
    else
        err = copy_directly(gmem, DW_PUT, shape);
    if (err)
        return dw_report(operation, err);
    dw_count_transfer(dw_counters_of(gmem), kind == DW_GET ? DW_GETS : DW_PUTS, shape->bytes);
    if (request && direct)
        request->id = 0;
    return 0;
}

/* As dw_write_quickly(), for a non-blocking get or put. */
DW_INLINE bool start_quickly(const struct dowel_gmem *gmem, enum dw_gmem_verb kind, int rank,
                             uint64_t offset, char *buf, size_t len, struct dowel_request *request)
{
    const struct dw_part *const part = dw_part_of_any_kind(gmem, rank, &offset, len);
    struct dw_counters *const counters = part && buf ? dw_counters_of(gmem) : NULL;
    const uint64_t id =
        counters && dw_ops_of(gmem, part)->start_quickly
            ? dw_ops_of(gmem, part)->start_quickly(gmem, part, offset, buf, len, kind)
            : 0;

    if (!id)
        return false;
    dw_count_transfer(counters, kind == DW_GET ? DW_GETS : DW_PUTS, len);
    request->id = id;
    return true;
}

DW_NOINLINE static int copy_slowly(const char *operation, struct dowel_gmem *gmem,
                                   enum dw_gmem_verb kind, int rank, uint64_t offset,
                                   const void *buf, size_t len, struct dowel_request *request)
{
    if (gmem && dw_unlikely(gmem->imported) && (rank == DOWEL_GLOBAL || rank == 0) &&
        dw_imported_copy_quickly(gmem, kind, offset, dw_writable(buf), len))
        return dw_imported_complete(gmem, request);
    if (request ? start_quickly(gmem, kind, rank, offset, dw_writable(buf), len, request)
                : kind == DW_PUT && dw_write_quickly(gmem, rank, offset, buf, len, 0))
        return 0;

    struct dw_shape shape = dw_shape_strided(rank, offset, buf, len, NULL, 0);

    return copy_shape(operation, gmem, kind, &shape, request);
}

/* Where a run inside one part lies, once it is counted; NULL if it needs more care. */
DW_INLINE char *locate(struct dowel_gmem *gmem, enum dw_counter counter, int rank, uint64_t offset,
                       const void *buf, size_t len, struct dowel_request *request)
{
    const struct dw_part *const part = dw_part_named(gmem, rank, &offset, len);
    struct dw_counters *const counters = part && buf ? dw_counters_of(gmem) : NULL;

    if (dw_unlikely(!counters))
        return NULL;
    dw_count_transfer(counters, counter, len);
    if (request)
        request->id = 0;
    return dw_part_address(part, offset);
}

DW_INLINE int get(const char *operation, struct dowel_gmem *gmem, int rank, uint64_t offset,
                  void *dst, size_t len, struct dowel_request *request)
{
    const char *const src = locate(gmem, DW_GETS, rank, offset, dst, len, request);

    if (dw_unlikely(!src))
        return copy_slowly(operation, gmem, DW_GET, rank, offset, dst, len, request);
    dw_copy(gmem->kernels, dst, src, len);
    return 0;
}

DW_INLINE int put(const char *operation, struct dowel_gmem *gmem, int rank, uint64_t offset,
                  const void *src, size_t len, struct dowel_request *request)
{
    char *const dst = locate(gmem, DW_PUTS, rank, offset, src, len, request);

    if (dw_unlikely(!dst))
        return copy_slowly(operation, gmem, DW_PUT, rank, offset, src, len, request);
    dw_copy(gmem->kernels, dst, src, len);
    return 0;
}

DW_NOINLINE static int get_range(struct dowel_gmem *gmem, uint64_t offset, void *dst, size_t len)
{
    return get("dowel_get", gmem, DOWEL_GLOBAL, offset, dst, len, NULL);
}

DW_NOINLINE static int put_range(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                                 size_t len)
{
    return put("dowel_put", gmem, DOWEL_GLOBAL, offset, src, len, NULL);
}

static int put_word(struct dowel_gmem *gmem, uint64_t offset, const void *src, enum dowel_type none)
{
    (void)none;
    return put_range(gmem, offset, src, 8);
}

/* The same for an aligned word, in the fewest instructions. False changes nothing. */
DW_INLINE bool move_word(struct dowel_gmem *gmem, enum dw_gmem_verb kind, uint64_t offset,
                         const void *src, void *dst)
{
    const struct dw_part *const part = dw_part_of_word(gmem, offset, 8);
    struct dw_counters *const counters = dw_likely(part) ? dw_counters_of(gmem) : NULL;

    if (dw_unlikely(!counters) || dw_unlikely(kind == DW_GET ? !dst : !src))
        return false;
    if (kind == DW_GET)
        dw_copy_ends(dst, dw_part_address(part, offset), 8, 8);
    else
        dw_copy_ends(dw_part_address(part, offset), src, 8, 8);
    dw_count(counters, kind == DW_GET ? DW_WORD_GETS : DW_WORD_PUTS);
    return true;
}

int dowel_get(struct dowel_gmem *gmem, uint64_t offset, void *dst, size_t len)
{
    if (dw_likely(len == 8) && dw_likely(move_word(gmem, DW_GET, offset, NULL, dst)))
        return 0;
    return get_range(gmem, offset, dst, len);
}

int dowel_put(struct dowel_gmem *gmem, uint64_t offset, const void *src, size_t len)
{
    if (dw_likely(len == 8))
        return dw_likely(move_word(gmem, DW_PUT, offset, src, NULL))
                   ? 0
                   : dw_write_word(gmem, offset, src, 0, put_word);
    return put_range(gmem, offset, src, len);
}

int dowel_get_at(struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst, size_t len,
                 struct dowel_request *request)
{
    return get(__func__, gmem, rank, offset, dst, len, request);
}

int dowel_put_at(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src, size_t len,
                 struct dowel_request *request)
{
    return put(__func__, gmem, rank, offset, src, len, request);
}

int dowel_get_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, void *dst, size_t len,
                      const struct dowel_dim *dims, size_t ndims, struct dowel_request *request)
{
    struct dw_shape shape = dw_shape_strided(rank, offset, dst, len, dims, ndims);

    return copy_shape(__func__, gmem, DW_GET, &shape, request);
}

int dowel_put_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                      size_t len, const struct dowel_dim *dims, size_t ndims,
                      struct dowel_request *request)
{
    struct dw_shape shape = dw_shape_strided(rank, offset, src, len, dims, ndims);

    return copy_shape(__func__, gmem, DW_PUT, &shape, request);
}

int dowel_get_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                        size_t nspans, struct dowel_request *request)
{
    struct dw_shape shape = dw_shape_scattered(rank, spans, nspans);

    return copy_shape(__func__, gmem, DW_GET, &shape, request);
}

int dowel_put_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                        size_t nspans, struct dowel_request *request)
{
    struct dw_shape shape = dw_shape_scattered(rank, spans, nspans);

    return copy_shape(__func__, gmem, DW_PUT, &shape, request);
}
