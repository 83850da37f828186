#include <inttypes.h>

#include "gmem/elements.h"
#include "gmem/part/remote.h"
#include "gmem/split.h"

/* Fewer are not worth the divisions that count how many a guard covers. */
enum { FEW_RUNS = 8 };

/* Words that are spread over more than a last-level cache holds are prefetched. */
#define LARGEST_CACHED (32 * DW_MIB)
enum { WORDS_AHEAD = 8 };

/* The uncontended case for an aligned word. False changes nothing. */
DW_INLINE bool add_to_word(const struct dowel_gmem *gmem, const struct dw_part *part,
                           uint64_t offset, const void *src, bool real)
{
    double real_term;
    uint64_t integer_term;

    memcpy(&real_term, src, 8);
    memcpy(&integer_term, src, 8);

    void *const dst = dw_part_address(part, offset);
    struct dw_latch *const stripe = dw_guard_range_quickly(gmem->node, part, offset, 8);

    if (dw_unlikely(!stripe))
        return false;
    if (real)
        *(double *)dst += real_term;
    else
        *(uint64_t *)dst += integer_term;
    dw_latch_drop(stripe);
    return true;
}

DW_NOINLINE static int add_run_slowly(struct dw_transfer *t, uint64_t offset, char *src,
                                      uint64_t len)
{
    const struct dw_part *const part = dw_part_holding(t->gmem, offset, len);

    if (part && dw_adder_cover(&t->adder, part, offset) &&
        dw_adder_add_covered(&t->adder, offset, src, len))
        return 0;
    return dw_transfer_run(t, offset, src, len);
}

DW_INLINE int add_run(void *ctx, uint64_t offset, char *src, uint64_t len)
{
    struct dw_transfer *const t = ctx;

    return dw_likely(dw_adder_add_covered(&t->adder, offset, src, len))
               ? 0
               : add_run_slowly(t, offset, src, len);
}

/* As many runs at a time as the guard covers. */
static int add_row(void *ctx, uint64_t offset, char *src, uint64_t len, struct dowel_dim row)
{
    struct dw_transfer *const t = ctx;
    int err = 0;

    for (uint64_t i = 0; !err && i < row.count;) {
        const struct dw_strides rest = {row.count - i, row.global_stride, row.local_stride};
        const uint64_t at = offset + i * row.global_stride;
        char *const from = src + i * row.local_stride;
        const uint64_t added =
            rest.count >= FEW_RUNS ? dw_adder_add_strided(&t->adder, at, from, len, rest) : 0;

        if (!added)
            err = add_run(t, at, from, len);
        i += added ? added : 1;
    }
    return err;
}

/* As dw_part_of_word(), for a span that has been checked. */
DW_INLINE const struct dw_part *part_of_span(const struct dowel_gmem *gmem, uint64_t offset,
                                             uint64_t len)
{
    if (dw_unlikely(len != 8))
        return NULL;

    const struct dw_part *const part = dw_near_guess(gmem, offset);

    return dw_likely(offset - part->start < part->size) ? part : NULL;
}

DW_INLINE void prefetch_span(const struct dowel_gmem *gmem, uint64_t offset, uint64_t len)
{
    const struct dw_part *const part = part_of_span(gmem, offset, len);

    if (part)
        __builtin_prefetch(dw_part_address(part, offset), 1);
}

/* Words are added in place, since a kernel's call would cost more than its work. A latch waits for
 * the misses before it, so where they are likely they are started early. */
DW_INLINE int add_word_spans(struct dw_transfer *t, const struct dw_shape *shape, bool real)
{
    const struct dowel_gmem *const gmem = t->gmem;
    const struct dowel_span *const end = shape->spans + shape->nspans;
    const bool prefetches = shape->extent > LARGEST_CACHED && shape->nspans > WORDS_AHEAD;
    const struct dowel_span *const last_prefetch = prefetches ? end - WORDS_AHEAD : shape->spans;
    const uint64_t base = shape->base;

    for (const struct dowel_span *span = shape->spans; span < end; span++) {
        const uint64_t offset = base + span->offset;
        const struct dw_part *const part = part_of_span(gmem, offset, span->len);

        if (dw_unlikely(span < last_prefetch))
            prefetch_span(gmem, base + span[WORDS_AHEAD].offset, span[WORDS_AHEAD].len);
        if (dw_likely(part && add_to_word(gmem, part, offset, span->buf, real)) || !span->len)
            continue;

        const int err = add_run_slowly(t, offset, span->buf, span->len);

        dw_adder_pause(&t->adder);
        if (err)
            return err;
    }
    return 0;
}

DW_NOINLINE static int add_doubles(struct dw_transfer *t, const struct dw_shape *shape)
{
    return add_word_spans(t, shape, true);
}

DW_NOINLINE static int add_integers(struct dw_transfer *t, const struct dw_shape *shape)
{
    return add_word_spans(t, shape, false);
}

static int add_directly(struct dw_transfer *t, const struct dw_shape *shape)
{
    const struct dw_sum *const sum = &t->adder.sum;

    if (!shape->bytes)
        return 0;
    if (!shape->scattered)
        return dw_shape_walk_rows(shape, add_row, t);
    if (shape->bytes == 8 * shape->nspans && !sum->scaled && sum->type == DOWEL_DOUBLE)
        return add_doubles(t, shape);
    if (shape->bytes == 8 * shape->nspans && !sum->scaled && sum->type == DOWEL_INT64)
        return add_integers(t, shape);
    return dw_shape_walk(shape, add_run, t);
}

static int check_run(void *ctx, uint64_t offset, char *src, uint64_t len)
{
    struct dw_transfer *const t = ctx;
    const int result = dw_elements_check(t->gmem, offset, len, t->adder.sum.type);

    (void)src;
    t->posts &= !result;
    return result < 0 ? result : 0;
}

/* Whether every run is sure to pass check_run(), as far as a look at each part shows. */
static bool plainly_fine(const struct dw_transfer *t, const struct dw_shape *shape)
{
    const struct dowel_gmem *const gmem = t->gmem;
    const enum dowel_type type = t->adder.sum.type;
    const uint64_t lo = shape->base + shape->offset;

    if (!shape->bytes)
        return true;

    const struct dw_part *const first = dw_part_at(gmem, lo);
    const struct dw_part *const last =
        shape->extent <= dw_part_left(first, lo) ? first : dw_part_at(gmem, lo + shape->extent - 1);
    /* Otherwise an element might straddle two parts, or a span end inside an element. */
    const uint64_t unit =
        first == last && !shape->scattered ? dw_type_align(type) : dw_type_size(type);
    uint64_t bits = shape->bits;

    if (first != last && (!shape->scattered || (size_t)(last->rank - first->rank) > shape->nspans))
        return false;
    for (const struct dw_part *part = first; part;
         part = dw_part_next(&gmem->locks.parts, part, last)) {
        if (part->size &&
            !dw_ops_of(gmem, part)
                 ->has_no_views(t->gmem, part, (struct dw_range){lo, lo + shape->extent}))
            return false;
        bits |= (part->start - shape->base) | dw_part_misalignment(gmem, part);
    }
    return !(bits & (unit - 1));
}

static int add_checked(struct dw_transfer *t, const struct dw_shape *shape,
                       struct dowel_request *request)
{
    const struct dowel_gmem *const gmem = t->gmem;
    const bool direct = dw_shape_is_direct(gmem, shape);
    const uint64_t began = direct ? 0 : dw_stats_begin(gmem->team->stats);

    if (!direct && gmem->remote)
        t->views_seen = gmem->remote->views_ever;

    int err = plainly_fine(t, shape) ? 0 : dw_shape_walk(shape, check_run, t);

    if (!err)
        err = direct ? add_directly(t, shape) : dw_transfer_shape(t, shape);
    err = dw_transfer_end(t, err, request);
    dw_stats_end(gmem->team->stats, DW_STAT_ACCUMULATE, began, 0, 0);
    return err;
}

/* The shape's len, if it has one, arrives as a count of elements. */
static int add_shape(struct dowel_gmem *gmem, struct dw_shape *shape, enum dowel_type type,
                     const void *scale, struct dowel_request *request)
{
    const uint64_t count = shape->len;
    struct dw_transfer t;

    if (!dw_type_known(type))
        return dw_fail(-EINVAL,
                       "%d is not an enum dowel_type that accumulates take; those of 8 and 16 bits "
                       "are only for reductions",
                       (int)type);
    if (__builtin_mul_overflow(count, dw_type_size(type), &shape->len))
        return dw_fail(-ERANGE,
                       "%" PRIu64 " elements of %zu bytes, at offset %" PRIu64 ", overflow 64 bits",
                       count, dw_type_size(type), shape->offset);

    int err = dw_shape_check(gmem, shape);

    if (err)
        return err;
    dw_transfer_begin(&t, gmem, DW_ADD, !request);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the shape's check has refused NULL
    dw_sum_choose(&t.adder.sum, gmem->kernels, type, scale);
    err = add_checked(&t, shape, request);
    if (!err)
        dw_count_transfer(dw_counters_of(gmem), DW_ACCUMULATES, shape->bytes);
    return err;
}

/* The uncontended case inside one chunk. False changes nothing. */
DW_INLINE bool add_quickly(const struct dowel_gmem *gmem, int rank, uint64_t offset,
                           const char *src, size_t count, enum dowel_type type, const void *scale)
{
    if (dw_unlikely(!dw_type_known(type) || count > DW_CHUNK || !src))
        return false;

    const uint64_t len = count * dw_type_size(type);
    const struct dw_part *const part = dw_part_named(gmem, rank, &offset, len);
    struct dw_counters *const counters = part ? dw_counters_of(gmem) : NULL;

    if (dw_unlikely(!counters))
        return false;

    const uint64_t at = offset - part->start;
    char *const dst = part->data + at;

    if (dw_unlikely((at & (dw_type_align(type) - 1)) || at % DW_CHUNK + len > DW_CHUNK ||
                    dw_overlap(dst, src, len)))
        return false;

    dw_add_fn *const add = scale ? gmem->kernels->add_scaled[type] : gmem->kernels->add[type];
    struct dw_latch *const stripe = dw_guard_range_quickly(gmem->node, part, offset, len);

    if (dw_unlikely(!stripe))
        return false;
    add(dst, src, len, scale);
    dw_latch_drop(stripe);
    dw_count_transfer(counters, DW_ACCUMULATES, len);
    return true;
}

DW_NOINLINE static int add_slowly(const char *operation, struct dowel_gmem *gmem, int rank,
                                  uint64_t offset, const void *src, size_t count,
                                  enum dowel_type type, const void *scale,
                                  struct dowel_request *request)
{
    if (!request && !scale && dw_type_known(type) && count <= DW_CHUNK &&
        dw_write_quickly(gmem, rank, offset, src, count * dw_type_size(type), type))
        return 0;

    struct dw_shape shape = dw_shape_strided(rank, offset, src, count, NULL, 0);

    return dw_report(operation, add_shape(gmem, &shape, type, scale, request));
}

DW_NOINLINE static int add_range(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                                 size_t count, enum dowel_type type)
{
    if (dw_likely(add_quickly(gmem, DOWEL_GLOBAL, offset, src, count, type, NULL)))
        return 0;
    return add_slowly("dowel_accumulate", gmem, DOWEL_GLOBAL, offset, src, count, type, NULL, NULL);
}

/* As add_quickly(), for one double or one 64-bit integer, in the fewest instructions. */
DW_INLINE bool add_word(const struct dowel_gmem *gmem, uint64_t offset, const void *src, bool real)
{
    const struct dw_part *const part = dw_part_of_word(gmem, offset, 8);
    struct dw_counters *const counters = dw_likely(part) ? dw_counters_of(gmem) : NULL;

    if (dw_unlikely(!counters || !src || !add_to_word(gmem, part, offset, src, real)))
        return false;
    dw_count(counters, DW_WORD_ACCUMULATES);
    return true;
}

static int add_element(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                       enum dowel_type type)
{
    return add_range(gmem, offset, src, 1, type);
}

int dowel_accumulate(struct dowel_gmem *gmem, uint64_t offset, const void *src, size_t count,
                     enum dowel_type type)
{
    if (dw_likely(count == 1 && type == DOWEL_DOUBLE))
        return dw_likely(add_word(gmem, offset, src, true))
                   ? 0
                   : dw_write_word(gmem, offset, src, type, add_element);
    if (count == 1 && type == DOWEL_INT64)
        return add_word(gmem, offset, src, false)
                   ? 0
                   : dw_write_word(gmem, offset, src, type, add_element);
    return add_range(gmem, offset, src, count, type);
}

int dowel_accumulate_at(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                        size_t count, enum dowel_type type, const void *scale,
                        struct dowel_request *request)
{
    if (dw_unlikely(!add_quickly(gmem, rank, offset, src, count, type, scale)))
        return add_slowly(__func__, gmem, rank, offset, src, count, type, scale, request);
    if (request)
        request->id = 0;
    return 0;
}

int dowel_accumulate_strided(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                             size_t count, const struct dowel_dim *dims, size_t ndims,
                             enum dowel_type type, const void *scale, struct dowel_request *request)
{
    struct dw_shape shape = dw_shape_strided(rank, offset, src, count, dims, ndims);

    return dw_report(__func__, add_shape(gmem, &shape, type, scale, request));
}

int dowel_accumulate_scattered(struct dowel_gmem *gmem, int rank, const struct dowel_span *spans,
                               size_t nspans, enum dowel_type type, const void *scale,
                               struct dowel_request *request)
{
    struct dw_shape shape = dw_shape_scattered(rank, spans, nspans);

    return dw_report(__func__, add_shape(gmem, &shape, type, scale, request));
}
