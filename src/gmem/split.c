#include "gmem/split.h"

#include <stdlib.h>

#include "gmem/part/bytes.h"
#include "gmem/part/process.h"
#include "gmem/part/remote.h"

/* A shorter transfer is packed sooner than the helper could start on it. */
#define SHORTEST_IN_BACKGROUND (256 * DW_KIB)
/* And shorter series than this, sooner than they are listed. */
#define SHORTEST_SERIES ((uint64_t)256)

/* One owner's replies come in order. Those of two do not, nor do they wait for a near piece. */
static int hand_to_part(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    const struct dw_part_ops *const ops = dw_ops_of(t->gmem, part);
    int err = part != t->last_part ? dw_batch_flush(t) : 0;

    if (!err && t->in_order && part != t->last_part)
        err = dw_request_finish(t->gmem, &t->awaited);
    t->last_part = part;
    return err ? err : (t->kind == DW_ADD ? ops->add : ops->copy)(t, part, series);
}

static int split_run(struct dw_transfer *t, uint64_t offset, char *buf, uint64_t len)
{
    int err = 0;

    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        const struct dw_part *const part = dw_part_at(t->gmem, offset + done);

        piece = dw_min(len - done, dw_part_left(part, offset + done));
        err = hand_to_part(t, part, (struct dw_series){offset + done, buf + done, piece, 1, 0, 0});
    }
    return err;
}

/* One piece could otherwise overwrite the next one's source. */
int dw_transfer_aliased(struct dw_transfer *t, uint64_t offset, char *buf, uint64_t len)
{
    char *const copy = malloc(len);
    const bool in_background = t->in_background;

    if (!copy)
        return dw_fail_alloc("a copy of a buffer that overlaps its own range");
    dw_adder_pause(&t->adder);

    int err = dw_batch_flush(t);

    if (!err)
        err = dw_request_finish(t->gmem, &t->awaited);
    if (!err && t->kind == DW_GET) {
        err = dw_transfer_range(t->gmem, DW_GET, t->thread, offset, copy, len);
        err = err ? err : dw_bytes_copy(t->gmem, buf, copy, len);
    } else if (!err && !(err = dw_bytes_copy(t->gmem, copy, buf, len))) {
        /* Records copy it again, where a task or RMA would go on reading it. */
        t->in_background = t->is_range = t->by_kernel = false;
        err = split_run(t, offset, copy, len);
        t->in_background = in_background;
    }
    free(copy);
    return err;
}

int dw_transfer_run(struct dw_transfer *t, uint64_t offset, char *buf, uint64_t len)
{
    const struct dw_part *const part = dw_part_at(t->gmem, offset);

    if (len <= dw_part_left(part, offset))
        return hand_to_part(t, part, (struct dw_series){offset, buf, len, 1, 0, 0});
    return (dw_gmem_aliases(t->gmem, offset, buf, len) ? dw_transfer_aliased : split_run)(t, offset,
                                                                                          buf, len);
}

static int split_series(struct dw_transfer *t, struct dw_series series)
{
    int err = 0;

    for (uint64_t done = 0, count; !err && done < series.count; done += count) {
        struct dw_series inside = series;

        inside.offset += done * series.global_stride;
        inside.buf += done * series.local_stride;

        const struct dw_part *const part = dw_part_at(t->gmem, inside.offset);
        const uint64_t left = dw_part_left(part, inside.offset);

        count = series.count - done;
        if (series.len > left)
            count = 1;
        else if ((count - 1) * series.global_stride > left - series.len)
            count = (left - series.len) / series.global_stride + 1;
        inside.count = count;
        err = series.len > left ? dw_transfer_run(t, inside.offset, inside.buf, series.len)
                                : hand_to_part(t, part, inside);
    }
    return err;
}

/* Fold the inner dimensions whose runs follow each other on both sides, or that have one run. */
static void simplify(struct dw_shape *shape)
{
    for (; shape->ndims; shape->dims++, shape->ndims--) {
        const struct dowel_dim *const dim = shape->dims;

        if (dim->count > 1 && (dim->local_stride != shape->len || dim->global_stride != shape->len))
            break;
        shape->len *= dim->count;
    }
}

static int split_strided(struct dw_transfer *t, const struct dw_shape *shape)
{
    const struct dowel_dim inner = shape->ndims ? shape->dims[0] : (struct dowel_dim){.count = 1};
    uint64_t index[DOWEL_MAX_DIMS] = {0};
    struct dw_series series = {
        shape->base + shape->offset, shape->buf,        shape->len, inner.count,
        inner.global_stride,         inner.local_stride};
    int err;

    do
        err = split_series(t, series);
    while (!err && shape->ndims > 1 && dw_shape_step(shape, index, &series.offset, &series.buf));
    return err;
}

static int visit_run(void *t, uint64_t offset, char *buf, uint64_t len)
{
    return dw_transfer_run(t, offset, buf, len);
}

static int visit_aliased_run(void *t, uint64_t offset, char *buf, uint64_t len)
{
    return dw_transfer_aliased(t, offset, buf, len);
}

int dw_transfer_shape(struct dw_transfer *t, const struct dw_shape *given)
{
    const struct dw_part_ops *const remote = t->gmem->remote_ops;
    struct dw_shape shape = *given;
    int err = dw_sharing_check(t->gmem->sharing, dw_right_for(t->kind));

    if (err || !shape.bytes)
        return err;
    /* Each run lands before the next is read. */
    if (dw_shape_aliases_share(t->gmem, &shape)) {
        t->blocking = true;
        t->posts = false;
        return dw_shape_walk(&shape, visit_aliased_run, t);
    }
    /* Runs that are their own buffer must go one by one. */
    if (shape.ndims &&
        !dw_gmem_aliases(t->gmem, shape.base + shape.offset, shape.buf, shape.extent))
        simplify(&shape);
    t->is_range = !shape.scattered && !shape.ndims;
    t->is_short = t->is_range && shape.bytes <= DW_WHOLE_RUN && dw_shape_part(t->gmem, &shape);
    if (!t->is_short && remote->plan && (err = remote->plan(t, &shape)) != DW_NOT_MOVED)
        return err;
    t->in_order = t->kind == DW_GET && !t->is_range && dw_get_needs_order(t->gmem, &shape);
    t->blocking |= t->in_order;
    t->borrows = !t->blocking && (t->kind == DW_GET || t->gmem->flags & DOWEL_GMEM_BORROW_SOURCES);
    if (t->borrows && shape.bytes >= SHORTEST_IN_BACKGROUND) {
        t->series_hint = shape.scattered ? shape.nspans
                         : shape.ndims   ? shape.bytes / shape.len / shape.dims[0].count
                                         : 1;
        t->in_background = shape.bytes / t->series_hint >= SHORTEST_SERIES;
    }
    return shape.scattered ? dw_shape_walk(&shape, visit_run, t) : split_strided(t, &shape);
}

/* Whatever fails, nothing goes on using the caller's buffers. */
DW_NOINLINE static int end_operations(struct dw_transfer *t, int err, struct dowel_request *request)
{
    char why[DW_MESSAGE_MAX] = "";

    if (t->background)
        err = dw_background_start(t, err);

    char *const own_error = err ? dw_error_swap(why) : NULL;
    const int late = dw_request_finish(t->gmem, &t->awaited);

    if (t->request && (err || late) && t->request->completion.count)
        dw_net_wait(t->gmem->team->net, t->kind == DW_GET ? dw_completion_done : dw_request_settled,
                    t->request, DW_FOREVER, true);
    if (err)
        dw_error_swap(own_error);
    if (t->request && (err || late))
        t->request->reported = true;

    const uint64_t id = t->request ? dw_request_publish(t->request) : 0;

    if (request && !t->request)
        dw_sharing_notify(t->gmem->sharing);
    if (request && !err && !late)
        request->id = id;
    return err ? err : late;
}

int dw_transfer_end(struct dw_transfer *t, int err, struct dowel_request *request)
{
    dw_adder_pause(&t->adder);
    if (t->batch)
        err = dw_batch_end(t, err);
    if (t->request || t->background || t->awaited.completion.count || t->awaited.completion.error)
        return end_operations(t, err, request);
    if (request && !err) {
        request->id = 0;
        dw_sharing_notify(t->gmem->sharing);
    }
    return err;
}

int dw_transfer_range(struct dowel_gmem *gmem, enum dw_gmem_verb kind, uint64_t thread,
                      uint64_t offset, char *buf, uint64_t len)
{
    struct dw_transfer t;

    dw_transfer_begin(&t, gmem, kind, true);
    t.thread = thread;
    t.is_range = true;
    return dw_transfer_end(&t, split_run(&t, offset, buf, len), NULL);
}
