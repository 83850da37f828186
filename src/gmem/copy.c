/* Get and put. */
#include "gmem/copy.h"

#include <stdlib.h>

#include "base/error.h"
#include "gmem/bytes.h"
#include "gmem/remote_copy.h"
#include "gmem/thread.h"

struct mover {
    const struct dowel_gmem *gmem;
    const struct dw_kernels *kernels;
    struct dw_part part; /* That of the last run, since the next is likely there too. */
};

DW_INLINE void move(const struct dw_kernels *kernels, enum dw_direction direction, char *global,
                    char *buf, uint64_t len)
{
    dw_copy(kernels, direction == DW_GET ? buf : global, direction == DW_GET ? global : buf, len);
}

int dw_copy_range(const struct dowel_gmem *gmem, enum dw_direction direction, uint64_t offset,
                  char *buf, uint64_t len)
{
    int err = 0;

    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        const struct dw_part *const part = dw_part_at(gmem, offset + done);
        char *const global = dw_part_bytes(gmem, part, offset + done);

        piece = dw_min(len - done, dw_part_left(part, offset + done));
        err = direction == DW_GET ? dw_bytes_copy(gmem, buf + done, global, piece)
                                  : dw_bytes_copy(gmem, global, buf + done, piece);
    }
    return err;
}

int dw_copy_aliased(const struct dowel_gmem *gmem, enum dw_direction direction, uint64_t offset,
                    char *buf, uint64_t len)
{
    char *const copy = malloc(len);

    if (!copy)
        return dw_fail_alloc("a copy of a buffer that overlaps its own range");

    int err = direction == DW_PUT ? dw_bytes_copy(gmem, copy, buf, len) : 0;

    if (!err)
        err = (gmem->remote ? dw_remote_copy_range : dw_copy_range)(gmem, direction, offset, copy,
                                                                    len);
    if (!err && direction == DW_GET)
        err = dw_bytes_copy(gmem, buf, copy, len);
    free(copy);
    return err;
}

DW_NOINLINE static int copy_across_parts(const struct dowel_gmem *gmem, enum dw_direction direction,
                                         uint64_t offset, char *buf, uint64_t len)
{
    return (dw_gmem_aliases(gmem, offset, buf, len) ? dw_copy_aliased : dw_copy_range)(
        gmem, direction, offset, buf, len);
}

DW_INLINE int copy_run(struct mover *mover, enum dw_direction direction, uint64_t offset, char *buf,
                       uint64_t len)
{
    if (dw_unlikely(offset - mover->part.start >= mover->part.size))
        mover->part = *dw_part_at(mover->gmem, offset);
    if (dw_unlikely(len > dw_part_left(&mover->part, offset)))
        return copy_across_parts(mover->gmem, direction, offset, buf, len);
    move(mover->kernels, direction, dw_part_address(&mover->part, offset), buf, len);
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

static int copy_shape(const char *operation, const struct dowel_gmem *gmem,
                      enum dw_direction direction, struct dw_shape *shape,
                      struct dowel_request *request)
{
    int err = dw_shape_check(gmem, shape);

    if (err)
        return dw_report(operation, err);

    struct mover mover = {.gmem = gmem, .kernels = gmem->kernels};
    uint64_t id = 0;

    if (dw_shape_out_of_reach(gmem, shape))
        err = dw_remote_copy(gmem, direction, shape, request ? &id : NULL);
    else if (direction == DW_GET)
        err = dw_shape_walk(shape, get_run, &mover);
    else
        err = dw_shape_walk(shape, put_run, &mover);
    if (err)
        return dw_report(operation, err);
    dw_count_transfer(dw_tally_of(gmem), direction == DW_GET ? DW_GETS : DW_PUTS, shape->bytes);
    if (request)
        request->id = id;
    return 0;
}

DW_NOINLINE static int copy_slowly(const char *operation, const struct dowel_gmem *gmem,
                                   enum dw_direction direction, int rank, uint64_t offset,
                                   const void *buf, size_t len, struct dowel_request *request)
{
    struct dw_shape shape = dw_shape_strided(rank, offset, buf, len, NULL, 0);

    return copy_shape(operation, gmem, direction, &shape, request);
}

/* Where a run inside one part lies, once it is counted; NULL if it needs more care. */
DW_INLINE char *locate(const struct dowel_gmem *gmem, enum dw_counter kind, int rank,
                       uint64_t offset, const void *buf, size_t len, struct dowel_request *request)
{
    const struct dw_part *const part = dw_part_named(gmem, rank, &offset, len);
    struct dw_tally *const tally = part && buf ? dw_tally_of(gmem) : NULL;

    if (dw_unlikely(!tally))
        return NULL;
    dw_count_transfer(tally, kind, len);
    if (request)
        request->id = 0;
    return dw_part_address(part, offset);
}

DW_INLINE int get(const char *operation, const struct dowel_gmem *gmem, int rank, uint64_t offset,
                  void *dst, size_t len, struct dowel_request *request)
{
    const char *const src = locate(gmem, DW_GETS, rank, offset, dst, len, request);

    if (dw_unlikely(!src))
        return copy_slowly(operation, gmem, DW_GET, rank, offset, dst, len, request);
    dw_copy(gmem->kernels, dst, src, len);
    return 0;
}

DW_INLINE int put(const char *operation, const struct dowel_gmem *gmem, int rank, uint64_t offset,
                  const void *src, size_t len, struct dowel_request *request)
{
    char *const dst = locate(gmem, DW_PUTS, rank, offset, src, len, request);

    if (dw_unlikely(!dst))
        return copy_slowly(operation, gmem, DW_PUT, rank, offset, src, len, request);
    dw_copy(gmem->kernels, dst, src, len);
    return 0;
}

DW_NOINLINE static int get_range(const struct dowel_gmem *gmem, uint64_t offset, void *dst,
                                 size_t len)
{
    return get("dowel_get", gmem, DOWEL_GLOBAL, offset, dst, len, NULL);
}

DW_NOINLINE static int put_range(const struct dowel_gmem *gmem, uint64_t offset, const void *src,
                                 size_t len)
{
    return put("dowel_put", gmem, DOWEL_GLOBAL, offset, src, len, NULL);
}

/* The same for an aligned word, in the fewest instructions. False changes nothing. */
DW_INLINE bool move_word(const struct dowel_gmem *gmem, enum dw_direction direction,
                         uint64_t offset, const void *src, void *dst)
{
    const struct dw_part *const part = dw_part_of_word(gmem, offset, 8);
    struct dw_tally *const tally = dw_likely(part) ? dw_tally_of(gmem) : NULL;

    if (dw_unlikely(!tally) || dw_unlikely(direction == DW_GET ? !dst : !src))
        return false;
    if (direction == DW_GET)
        dw_copy_ends(dst, dw_part_address(part, offset), 8, 8);
    else
        dw_copy_ends(dw_part_address(part, offset), src, 8, 8);
    dw_count(tally, direction == DW_GET ? DW_WORD_GETS : DW_WORD_PUTS);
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
    if (dw_likely(len == 8) && dw_likely(move_word(gmem, DW_PUT, offset, src, NULL)))
        return 0;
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
