#include "gmem/remote_copy.h"

#include <stdlib.h>

#include "gmem/bytes.h"
#include "gmem/parcel.h"

/* Up to here a copy costs next to nothing, and lets a put return at once. */
#define ALWAYS_COPIED (8 * DW_KIB)
#define COPIED_PIECE (256 * DW_KIB)

static bool receive_copy(struct dw_errand *errand, int status, const char *body, size_t len)
{
    (void)status, (void)body, (void)len;
    dw_copy(errand->batch->gmem->kernels, errand->buf, errand->op->body, errand->len);
    return true;
}

/* The errand for the start of a range. *len is shortened to that. */
static int prepare(struct dw_batch *batch, enum dw_direction direction, const struct dw_part *part,
                   char *buf, uint64_t *len, struct dw_errand **made)
{
    struct dw_net *const net = batch->gmem->remote->net;
    struct dw_grip grip = {0};
    bool in_place = *len > ALWAYS_COPIED && (direction == DW_GET || batch->blocking);

    *len = dw_min(*len, dw_net_longest_move(net));
    /* Pinning can take long. */
    if (in_place && dw_net_cache(net))
        dw_batch_pause(batch);
    in_place = in_place && dw_net_grip(net, buf, *len, direction == DW_GET, &grip);
    if (!in_place)
        *len = dw_min(*len, COPIED_PIECE);

    const int err = dw_errand_create(batch->gmem, part, in_place ? 0 : *len, made);

    if (err) {
        dw_net_let_go(net, &grip);
        return err;
    }

    struct dw_errand *const errand = *made;
    struct dw_transfer *const transfer = &errand->op->transfer;

    transfer->motion = direction == DW_GET ? DW_READ : DW_WRITE;
    transfer->local = (struct iovec){in_place ? buf : errand->op->body, *len};
    errand->buf = buf;
    errand->len = *len;
    errand->grip = grip;
    if (in_place)
        transfer->descriptor = grip.descriptor;
    else if (direction == DW_GET)
        errand->receipt = receive_copy;
    else
        dw_copy(batch->gmem->kernels, errand->op->body, buf, *len);
    return 0;
}

static int move(struct dw_batch *batch, enum dw_direction direction, const struct dw_part *part,
                struct dw_range range, char *buf, bool may_post)
{
    const struct dowel_gmem *const gmem = batch->gmem;
    const int owner = dw_part_rank(gmem, part);
    const bool posted =
        may_post && batch->blocking && direction == DW_PUT && range.hi - range.lo <= ALWAYS_COPIED;

    if (!dw_team_alive(gmem->team, owner))
        return dw_team_mourn(gmem->team, owner);
    for (uint64_t at = range.lo, len; at < range.hi; at += len) {
        struct dw_errand *errand;

        len = range.hi - at;

        int err = prepare(batch, direction, part, buf + (at - range.lo), &len, &errand);

        if (err)
            return err;
        errand->range = (struct dw_range){at, at + len};
        dw_batch_enter(batch);
        dw_await_posted(gmem, errand->range, true);
        err = dw_batch_throttle(batch);
        if (err) {
            dw_net_let_go(gmem->remote->net, &errand->grip);
            dw_op_drop(gmem->remote->net, errand->op);
            return err;
        }
        dw_errand_move(gmem, posted ? NULL : batch, errand);
    }
    return 0;
}

/* Remote pieces first, so that they travel while the others are copied. */
static int move_range(struct dw_batch *batch, enum dw_direction direction, uint64_t offset,
                      char *buf, uint64_t len)
{
    int err = 0;

    for (int mapped = 0; mapped <= 1; mapped++) {
        for (uint64_t done = 0, piece; !err && done < len; done += piece) {
            const uint64_t at = offset + done;
            const struct dw_part *const part = dw_part_at(batch->gmem, at);

            piece = dw_min(len - done, dw_part_left(part, at));
            if (!mapped && !part->data) {
                err = move(batch, direction, part, (struct dw_range){at, at + piece}, buf + done,
                           true);
            } else if (mapped && part->data) {
                dw_batch_pause(batch);
                err = dw_copy_range(batch->gmem, direction, at, buf + done, piece);
            }
        }
    }
    return err;
}

/* Addresses in this process. */
struct extent {
    uintptr_t lo;
    uintptr_t hi;
};

static int compare_extents(const void *a, const void *b)
{
    const uintptr_t first = ((const struct extent *)a)->lo;
    const uintptr_t second = ((const struct extent *)b)->lo;

    return (first > second) - (first < second);
}

static struct extent extent_of(const struct dowel_span *span)
{
    return (struct extent){(uintptr_t)span->buf, (uintptr_t)span->buf + span->len};
}

static bool spans_collide(const struct dw_shape *shape)
{
    struct extent *const sorted = calloc(shape->nspans, sizeof(*sorted));
    size_t count = 0;
    bool collide = !sorted;

    for (size_t i = 0; sorted && i < shape->nspans; i++)
        if (shape->spans[i].len)
            sorted[count++] = extent_of(&shape->spans[i]);
    if (sorted)
        qsort(sorted, count, sizeof(*sorted), compare_extents);
    for (size_t i = 1; i < count; i++)
        collide |= sorted[i].lo < sorted[i - 1].hi;
    free(sorted);
    return collide;
}

/* Whether two of a get's runs may land on one byte, so that their order matters. */
static bool is_tangled(const struct dw_shape *shape, struct extent *hull)
{
    bool rising = true;

    *hull = (struct extent){(uintptr_t)shape->buf, (uintptr_t)shape->buf + shape->len};
    if (!shape->scattered) {
        for (const struct dowel_dim *dim = shape->dims; dim < shape->dims + shape->ndims; dim++) {
            rising &= dim->count == 1 || dim->local_stride >= hull->hi - hull->lo;
            hull->hi += (dim->count - 1) * dim->local_stride;
        }
        return !rising;
    }
    hull->lo = UINTPTR_MAX;
    for (size_t i = 0; i < shape->nspans; i++) {
        const struct extent span = extent_of(&shape->spans[i]);

        if (span.lo == span.hi)
            continue;
        rising &= span.lo >= hull->hi;
        *hull = (struct extent){dw_min(hull->lo, span.lo), dw_max(hull->hi, span.hi)};
    }
    return !rising && spans_collide(shape);
}

struct copier {
    struct dw_packer packer;
    enum dw_direction direction;
    const struct dw_part *part; /* That of the last piece. */
    bool tangled;
    struct extent hull; /* Of a get's destinations. */
};

static int catch_up(struct copier *copier)
{
    const int err = dw_packer_flush(&copier->packer, 0);

    if (err || !copier->packer.batch->used)
        return err;
    dw_batch_enter(copier->packer.batch);
    return dw_batch_drain(copier->packer.batch);
}

/* One owner's replies come in order. Those of two do not, nor do they wait for a mapped piece. */
static int copy_piece(struct copier *copier, const struct dw_part *part, uint64_t offset, char *buf,
                      uint64_t len)
{
    const uintptr_t source =
        part->data ? (uintptr_t)dw_part_bytes(copier->packer.batch->gmem, part, offset) : 0;
    const bool reads_result = source && source < copier->hull.hi && source + len > copier->hull.lo;
    const int err =
        reads_result || (copier->tangled && part != copier->part) ? catch_up(copier) : 0;

    copier->part = part;
    if (err || !part->data)
        return err ? err : dw_packer_add(&copier->packer, part, offset, buf, len);
    dw_batch_pause(copier->packer.batch);
    return dw_copy_range(copier->packer.batch->gmem, copier->direction, offset, buf, len);
}

static int copy_run(void *ctx, uint64_t offset, char *buf, uint64_t len)
{
    struct copier *const copier = ctx;
    const struct dowel_gmem *const gmem = copier->packer.batch->gmem;
    const struct dw_part *part = dw_part_at(gmem, offset);
    int err = 0;

    if ((len > dw_part_left(part, offset) || gmem->devices) &&
        dw_gmem_aliases(gmem, offset, buf, len)) {
        err = catch_up(copier);
        dw_batch_pause(copier->packer.batch);
        copier->packer.ordered = false;
        return err ? err : dw_copy_aliased(gmem, copier->direction, offset, buf, len);
    }
    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        part = done ? dw_part_at(gmem, offset + done) : part;
        piece = dw_min(len - done, dw_part_left(part, offset + done));
        err = copy_piece(copier, part, offset + done, buf + done, piece);
    }
    return err;
}

static int copy_runs(struct dw_batch *batch, enum dw_direction direction,
                     const struct dw_shape *shape)
{
    struct copier copier = {.direction = direction};

    dw_packer_begin(&copier.packer, batch, direction == DW_GET ? DW_GATHER : DW_SCATTER, shape);
    copier.tangled = direction == DW_GET && is_tangled(shape, &copier.hull);
    return dw_packer_flush(&copier.packer, dw_shape_walk(shape, copy_run, &copier));
}

/* RMA reaches no GPU. Parcels take its place, several at a time. */
static int pack_range(struct dw_batch *batch, enum dw_direction direction, uint64_t offset,
                      char *buf, uint64_t len)
{
    struct dw_shape shape = dw_shape_strided(DOWEL_GLOBAL, offset, buf, len, NULL, 0);

    shape.bytes = shape.extent = len;
    return copy_runs(batch, direction, &shape);
}

int dw_remote_move(struct dw_batch *batch, enum dw_direction direction, const struct dw_part *part,
                   struct dw_range range, char *buf)
{
    if (batch->gmem->devices)
        return pack_range(batch, direction, range.lo, buf, range.hi - range.lo);
    return move(batch, direction, part, range, buf, false);
}

int dw_remote_copy_range(const struct dowel_gmem *gmem, enum dw_direction direction,
                         uint64_t offset, char *buf, uint64_t len)
{
    struct dw_batch batch;

    dw_batch_begin(gmem, &batch, true);
    return dw_batch_end(
        &batch, (gmem->devices ? pack_range : move_range)(&batch, direction, offset, buf, len),
        NULL);
}

/* Whether the runs follow each other on both sides. */
static bool is_contiguous(const struct dw_shape *shape)
{
    uint64_t len = shape->len;

    for (size_t i = 0; !shape->scattered && i < shape->ndims; i++) {
        const struct dowel_dim *const dim = &shape->dims[i];

        if (dim->count > 1 && (dim->local_stride != len || dim->global_stride != len))
            return false;
        len *= dim->count;
    }
    return !shape->scattered;
}

int dw_remote_copy(const struct dowel_gmem *gmem, enum dw_direction direction,
                   const struct dw_shape *shape, uint64_t *request)
{
    const uint64_t offset = shape->base + shape->offset;
    const bool contiguous = is_contiguous(shape);
    const bool aliased = contiguous && dw_gmem_aliases(gmem, offset, shape->buf, shape->bytes);
    struct dw_batch own;

    if (aliased && !shape->ndims)
        return dw_copy_aliased(gmem, direction, offset, shape->buf, shape->bytes);

    struct dw_batch *const batch = dw_batch_begin(gmem, &own, !request);
    const int err = contiguous && !aliased && !gmem->devices
                        ? move_range(batch, direction, offset, shape->buf, shape->bytes)
                        : copy_runs(batch, direction, shape);

    return dw_batch_end(batch, err, request);
}
