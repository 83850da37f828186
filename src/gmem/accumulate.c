#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "gmem/bytes.h"
#include "gmem/elements.h"
#include "gmem/guard.h"
#include "gmem/serve.h"
#include "gmem/thread.h"

/* How much one guard may cover, so that repeated runs cannot keep others out for long. */
#define BYTES_PER_GUARD (2 * DW_CHUNK)
#define LEAST_CHARGE ((uint64_t)256)

/* One accumulate under way. It keeps its guard from run to run while they stay in one chunk. */
struct adder {
    struct dowel_gmem *gmem;
    enum dowel_type type;
    struct dw_sum sum;
    uint64_t *request;        /* NULL if the call blocks. */
    struct dw_packer *packer; /* For remote parts. */
    struct dw_bounce *bounce; /* Set for another node's parcel, which must not wait. */

    struct dw_guard guard;
    uint64_t lo; /* The guard covers len bytes from this offset, which is at address. */
    uint64_t len;
    char *address;
    uint64_t spent;
};

static void drop_guard(struct adder *adder)
{
    dw_guard_drop(&adder->guard);
    adder->len = 0;
}

/* Guard the start of a piece, and shorten *len to that. Updates wait only for the elements that a
 * view has, or views that come and go on different bytes could hold up a long piece for ever.
 * -EAGAIN leaves *len at the elements that are in a view. */
static int guard_start(struct adder *adder, const struct dw_part *part, uint64_t offset,
                       uint64_t *len)
{
    const size_t size = dw_type_size(adder->type);
    int err;

    while ((err = dw_guard_try(adder->gmem, part, offset, *len, &adder->guard)) == -EAGAIN) {
        const struct dw_range blocked = adder->guard.blocked;

        *len = dw_round_down(blocked.lo - offset, size);
        if (!*len) {
            *len = dw_round_up(blocked.hi - offset, size);
            break;
        }
    }
    return err;
}

/* Add, or defer, the start of a piece, and shorten *piece to that. It is at most one chunk, or one
 * element that straddles two. */
static int add_piece(struct adder *adder, const struct dw_part *part, uint64_t offset,
                     const char *src, uint64_t *piece)
{
    struct dowel_gmem *const gmem = adder->gmem;

    drop_guard(adder);
    /* This may wait for a view whose release comes through the network. */
    if (adder->packer)
        dw_batch_pause(adder->packer->batch);

    int err = guard_start(adder, part, offset, piece);
    const uint64_t len = *piece;

    if (err == -EAGAIN && adder->bounce) {
        adder->bounce->lo = offset;
        adder->bounce->hi = offset + len;
        return err;
    }
    if (err == -EAGAIN && adder->request &&
        dw_pending_add(gmem, &adder->sum, offset, src, len, adder->request))
        return 0;
    if (err == -EAGAIN)
        err = dw_guard_take(gmem, part, offset, len, &adder->guard);
    if (err)
        return err;

    err = dw_bytes_add(gmem, &adder->sum, dw_part_bytes(gmem, part, offset), src, len);
    if (adder->guard.whole_chunk && part->reach) {
        adder->lo = part->start + dw_round_down(offset - part->start, DW_CHUNK);
        adder->len = dw_min(DW_CHUNK, dw_part_left(part, adder->lo));
        adder->address = dw_part_address(part, adder->lo);
        adder->spent = len;
    }
    return err;
}

static int add_pieces(struct adder *adder, uint64_t offset, const char *src, uint64_t len)
{
    const size_t size = dw_type_size(adder->type);
    int err = 0;

    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        const uint64_t at = offset + done;
        const struct dw_part *const part = dw_part_at(adder->gmem, at);
        const uint64_t in_chunk = DW_CHUNK - (at - part->start) % DW_CHUNK;

        piece = dw_min(len - done, dw_part_left(part, at));
        if (part->data) {
            piece = dw_max(dw_round_down(dw_min(piece, in_chunk), size), size);
            err = add_piece(adder, part, at, src + done, &piece);
        } else {
            drop_guard(adder);
            err = dw_packer_add(adder->packer, part, at, src + done, piece);
        }
    }
    return err;
}

DW_NOINLINE static int add_run_slowly(struct adder *adder, uint64_t offset, const char *src,
                                      uint64_t len)
{
    if (!dw_gmem_aliases(adder->gmem, offset, src, len))
        return add_pieces(adder, offset, src, len);

    /* The sum would otherwise take in values that it has just changed. */
    char *const copy = malloc(len);

    if (!copy)
        return dw_fail_alloc("a copy of a source that overlaps its own range");

    int err = dw_bytes_copy(adder->gmem, copy, src, len);

    if (!err)
        err = add_pieces(adder, offset, copy, len);
    free(copy);
    return err;
}

DW_INLINE int add_run(void *ctx, uint64_t offset, char *src, uint64_t len)
{
    struct adder *const adder = ctx;
    const uint64_t at = offset - adder->lo;

    if (dw_unlikely(at >= adder->len || len > adder->len - at || adder->spent > BYTES_PER_GUARD ||
                    dw_overlap(adder->address + at, src, len)))
        return add_run_slowly(adder, offset, src, len);
    adder->spent += dw_max(len, LEAST_CHARGE);
    adder->sum.add(adder->address + at, src, len, adder->sum.scale);
    return 0;
}

static int check_run(void *ctx, uint64_t offset, char *src, uint64_t len)
{
    const struct adder *const adder = ctx;

    (void)src;
    return dw_elements_check(adder->gmem, offset, len, adder->type);
}

/* Whether every run of a strided shape is sure to pass check_run(). */
static bool plainly_fine(const struct adder *adder, const struct dw_shape *shape)
{
    const uint64_t offset = shape->base + shape->offset;
    const struct dw_part *const part =
        shape->scattered || !shape->bytes ? NULL : dw_part_at(adder->gmem, offset);

    if (!part || shape->extent > dw_part_left(part, offset) ||
        (part->data ? !dw_table_quiet(dw_part_table(part)) : adder->gmem->remote->nviews != 0))
        return false;

    uint64_t bits = offset - part->start;

    for (size_t i = 0; i < shape->ndims; i++)
        bits |= shape->dims[i].global_stride;
    return !(bits & (dw_type_align(adder->type) - 1));
}

static void choose_sum(struct adder *adder, const void *scale)
{
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the shape's check has refused NULL
    const struct dw_kernels *const kernels = adder->gmem->kernels;

    adder->sum.add = scale ? kernels->add_scaled[adder->type] : kernels->add[adder->type];
    adder->sum.type = adder->type;
    adder->sum.scaled = scale != NULL;
    if (scale)
        dw_copy(kernels, adder->sum.scale, scale, dw_type_size(adder->type));
}

static int add_runs(struct adder *adder, const struct dw_shape *shape)
{
    const int err = dw_shape_walk(shape, add_run, adder);

    dw_guard_drop(&adder->guard);
    return err;
}

DW_NOINLINE static int add_across_nodes(struct adder adder, const struct dw_shape *shape)
{
    struct dw_batch own;
    struct dw_batch *const batch = dw_batch_begin(adder.gmem, &own, !adder.request);
    struct dw_packer packer;

    dw_packer_begin(&packer, batch, DW_ACCUMULATE, shape);
    packer.head.type = adder.type;
    packer.head.scaled = adder.sum.scaled;
    memcpy(packer.head.scale, adder.sum.scale, sizeof(packer.head.scale));
    adder.packer = &packer;
    return dw_batch_end(batch, dw_packer_flush(&packer, add_runs(&adder, shape)), adder.request);
}

static int add_delivered_run(void *ctx, uint64_t offset, char *src, uint64_t len)
{
    struct adder *const adder = ctx;
    const int err = add_run(adder, offset, src, len);

    adder->bounce->skip += err == -EAGAIN ? adder->bounce->lo - offset : len;
    return err;
}

int dw_accumulate_delivered(struct dowel_gmem *gmem, const struct dw_delivery *delivery,
                            struct dw_bounce *bounce)
{
    struct adder adder = {.gmem = gmem, .type = delivery->head.type, .bounce = bounce};

    bounce->skip = delivery->head.skip;
    choose_sum(&adder, delivery->head.scaled ? delivery->head.scale : NULL);

    const int err = dw_parcel_walk(delivery, add_delivered_run, &adder);

    dw_guard_drop(&adder.guard);
    return err;
}

/* The shape's len, if it has one, arrives as a count of elements. */
static int add_shape(struct dowel_gmem *gmem, struct dw_shape *shape, enum dowel_type type,
                     const void *scale, struct dowel_request *request)
{
    const uint64_t count = shape->len;
    uint64_t id = 0;

    if (!dw_type_known(type))
        return dw_fail(-EINVAL, "%d is not an enum dowel_type", (int)type);
    if (__builtin_mul_overflow(count, dw_type_size(type), &shape->len))
        return dw_fail(-ERANGE,
                       "%" PRIu64 " elements of %zu bytes, at offset %" PRIu64 ", overflow 64 bits",
                       count, dw_type_size(type), shape->offset);

    int err = dw_shape_check(gmem, shape);

    if (err)
        return err;

    struct adder adder = {.gmem = gmem, .type = type, .request = request ? &id : NULL};

    choose_sum(&adder, scale);
    if (!plainly_fine(&adder, shape))
        err = dw_shape_walk(shape, check_run, &adder);
    if (!err)
        err = gmem->remote && dw_shape_out_of_reach(gmem, shape) ? add_across_nodes(adder, shape)
                                                                 : add_runs(&adder, shape);
    if (err)
        return err;
    dw_count_transfer(dw_tally_of(gmem), DW_ACCUMULATES, shape->bytes);
    if (request)
        request->id = id;
    return 0;
}

/* The uncontended case inside one chunk. False changes nothing. */
DW_INLINE bool add_quickly(const struct dowel_gmem *gmem, int rank, uint64_t offset,
                           const char *src, size_t count, enum dowel_type type, const void *scale)
{
    if (dw_unlikely(!dw_type_known(type) || count > DW_CHUNK || !src))
        return false;

    const uint64_t len = count * dw_type_size(type);
    const struct dw_part *const part = dw_part_named(gmem, rank, &offset, len);
    struct dw_tally *const tally = part ? dw_tally_of(gmem) : NULL;

    if (dw_unlikely(!tally))
        return false;

    const uint64_t at = offset - part->start;
    char *const dst = part->data + at;

    if (dw_unlikely((at & (dw_type_align(type) - 1)) || at % DW_CHUNK + len > DW_CHUNK ||
                    dw_overlap(dst, src, len)))
        return false;

    dw_add_fn *const add = scale ? gmem->kernels->add_scaled[type] : gmem->kernels->add[type];
    struct dw_latch *const stripe = dw_guard_quickly(gmem, part, offset);

    if (dw_unlikely(!stripe))
        return false;
    add(dst, src, len, scale);
    dw_latch_drop(stripe);
    dw_count_transfer(tally, DW_ACCUMULATES, len);
    return true;
}

DW_NOINLINE static int add_slowly(const char *operation, struct dowel_gmem *gmem, int rank,
                                  uint64_t offset, const void *src, size_t count,
                                  enum dowel_type type, const void *scale,
                                  struct dowel_request *request)
{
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
    struct dw_tally *const tally = dw_likely(part) ? dw_tally_of(gmem) : NULL;
    double real_term;
    uint64_t integer_term;

    if (dw_unlikely(!tally || !src))
        return false;
    memcpy(&real_term, src, 8);
    memcpy(&integer_term, src, 8);

    void *const dst = dw_part_address(part, offset);
    struct dw_latch *const stripe = dw_guard_quickly(gmem, part, offset);

    if (dw_unlikely(!stripe))
        return false;
    if (real)
        *(double *)dst += real_term;
    else
        *(uint64_t *)dst += integer_term;
    dw_latch_drop(stripe);
    dw_count(tally, DW_WORD_ACCUMULATES);
    return true;
}

int dowel_accumulate(struct dowel_gmem *gmem, uint64_t offset, const void *src, size_t count,
                     enum dowel_type type)
{
    if (dw_likely(count == 1 && type == DOWEL_DOUBLE)) {
        if (dw_likely(add_word(gmem, offset, src, true)))
            return 0;
    } else if (count == 1 && type == DOWEL_INT64 && add_word(gmem, offset, src, false)) {
        return 0;
    }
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
