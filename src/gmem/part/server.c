/* An owner's side of every RPC. Each is checked whole before it touches memory. */
#include <stdlib.h>

#include "gmem/part/kept.h"
#include "gmem/part/near.h"
#include "gmem/part/words.h"
#include "job/wakeup.h"
#include "os/burst.h"

static const struct dw_part *own_part(const struct dowel_gmem *gmem)
{
    return dw_own_part(gmem);
}

static int malformed(const struct dw_rpc *rpc)
{
    return dw_fail(-EPROTO, "a message from peer %d is malformed, or out of range", rpc->source);
}

struct copier {
    const struct dowel_gmem *gmem;
    char *bytes; /* The part's, whose offset is start. */
    uint64_t start;
    char *reply;
    bool on_device;
};

static struct copier copier_for(const struct dowel_gmem *gmem)
{
    return (struct copier){gmem, dw_part_bytes(gmem, own_part(gmem), own_part(gmem)->start),
                           own_part(gmem)->start, NULL,
                           dw_part_on_device(gmem, own_part(gmem)) != NULL};
}

DW_INLINE int copy_run(const struct copier *copier, void *dst, const void *src, size_t len)
{
    if (dw_unlikely(copier->on_device))
        return dw_bytes_copy(copier->gmem, dst, src, len);
    dw_copy(copier->gmem->kernels, dst, src, len);
    return 0;
}

DW_INLINE int get_run(void *ctx, uint64_t offset, char *unused, uint64_t len)
{
    struct copier *const copier = ctx;

    (void)unused;
    copier->reply += len;
    return copy_run(copier, copier->reply - len, copier->bytes + (offset - copier->start), len);
}

DW_INLINE int put_run(void *ctx, uint64_t offset, char *data, uint64_t len)
{
    const struct copier *const copier = ctx;

    /* A thread of the owner's that sees this put also sees its sender's earlier ones. */
    dw_release_fence();
    return copy_run(copier, copier->bytes + (offset - copier->start), data, len);
}

static int answer_get(const struct dowel_gmem *gmem, struct dw_rpc *rpc, const struct dw_runs *runs,
                      uint64_t bytes)
{
    struct copier copier = copier_for(gmem);
    const int err = dw_rpc_answer(gmem->remote->net, rpc, bytes, &copier.reply);

    return err ? err : dw_runs_walk(runs, 0, get_run, &copier);
}

static int put_runs(const struct dowel_gmem *gmem, const struct dw_runs *runs)
{
    struct copier copier = copier_for(gmem);

    return dw_runs_walk(runs, 0, put_run, &copier);
}

static int answer_word(const struct dowel_gmem *gmem, struct dw_rpc *rpc, uint64_t word, int status)
{
    char *reply;
    const int err = dw_rpc_answer(gmem->remote->net, rpc, sizeof(word), &reply);

    if (!err)
        memcpy(reply, &word, sizeof(word));
    return err ? err : status;
}

static int try_atomic(struct dowel_gmem *gmem, struct dw_rpc *rpc,
                      const struct dw_atomic_order *order, struct dw_range *view)
{
    int64_t old;
    const int err =
        dw_near_try_change(gmem, own_part(gmem), order->offset, order->change, &old, view);

    if (err)
        return err;
    if (!(order->flags & DW_SIGNALS))
        return answer_word(gmem, rpc, (uint64_t)old, 0);
    dw_wake_rank(gmem->team, gmem->team->rank);
    dw_sharing_notify(gmem->sharing);
    return 0;
}

int dw_item_serve(struct dowel_gmem *gmem, struct dw_item *item, struct dw_range *view,
                  struct dw_range *blocked)
{
    if (item->rpc.verb == DW_ATOMIC) {
        *blocked =
            (struct dw_range){item->atomic.offset, item->atomic.offset + item->atomic.change.size};
        return try_atomic(gmem, &item->rpc, &item->atomic, view);
    }

    struct dw_runs runs = dw_run_buffer_runs(&item->runs, own_part(gmem));
    struct dw_adder adder = {.gmem = gmem, .sum = item->sum};

    runs.with_data = item->rpc.verb != DW_GET;
    if (item->rpc.verb != DW_ADD)
        return runs.with_data ? put_runs(gmem, &runs)
                              : answer_get(gmem, &item->rpc, &runs, item->done);

    const int err = dw_adder_add_runs(&adder, &runs, &item->done, blocked);

    *view = adder.guard.view;
    return err;
}

static int keep(struct dowel_gmem *gmem, struct dw_rpc *rpc, struct dw_item item,
                struct dw_range_set *ranges)
{
    struct dw_item *const copy = malloc(sizeof(*copy));

    if (!copy) {
        if (rpc->verb != DW_ATOMIC)
            dw_burst_free(item.runs.bytes);
        return dw_fail_alloc("an update that waits for a view");
    }
    *copy = item;
    return dw_kept_add(gmem, rpc, copy, ranges);
}

static int meets_set(void *set, uint64_t offset, char *unused, uint64_t len)
{
    (void)unused;
    return dw_range_set_find(set, (struct dw_range){offset, offset + len}) != NULL;
}

static int serve_get(struct dowel_gmem *gmem, struct dw_rpc *rpc,
                     const struct dw_transfer_record *record, struct dw_queue *stream)
{
    const size_t len = (size_t)(record->runs.end - record->runs.start);

    if (!stream || !len ||
        !(record->head.flags & DW_IN_ORDER ||
          dw_runs_walk(&record->runs, 0, meets_set, &stream->ranges)))
        return answer_get(gmem, rpc, &record->runs, record->bytes);

    char *const copy = dw_burst_realloc(NULL, len);

    if (!copy)
        return dw_fail_alloc("a get that waits for an update");
    memcpy(copy, record->runs.start, len);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the item owns it, inside a union
    return keep(
        gmem, rpc,
        (struct dw_item){.head = record->head, .runs = {copy, len, len}, .done = record->bytes},
        &stream->ranges);
}

/* Applies the pieces of a put or an accumulate that are free, and collects the rest. */
struct sorter {
    struct dw_adder adder;
    struct dw_range_set *ranges; /* Of its thread's stream. */
    bool adds;
    bool ordered; /* The views that it meets join the ranges. */
    bool refuses; /* It stops at the first piece that is not free. */
    bool follows; /* Some piece met the ranges. */
    uint64_t done;
    struct dw_run_buffer rest;
};

/* Shortens *len to the piece, and gives -EAGAIN if that is not free. */
static int try_piece(struct sorter *sorter, uint64_t offset, char *data, uint64_t *len)
{
    struct dowel_gmem *const gmem = sorter->adder.gmem;
    const struct dw_range *const held =
        dw_range_set_find(sorter->ranges, (struct dw_range){offset, offset + *len});
    const uint64_t element = sorter->adds ? dw_type_size(sorter->adder.sum.type) : 1;
    bool inside = false;

    if (held)
        *len = dw_run_cut(offset, *len, element, *held, &inside);
    sorter->follows |= inside;
    if (!inside && !sorter->adds) {
        struct copier copier = copier_for(gmem);

        return put_run(&copier, offset, data, *len);
    }

    struct dw_range waits = {offset, offset};
    int err =
        inside ? -EAGAIN : dw_adder_add_start(&sorter->adder, own_part(gmem), offset, data, len);

    if (err != -EAGAIN || !sorter->ordered)
        return err;
    if (!inside)
        waits = sorter->adder.guard.view;
    err = dw_range_set_add(sorter->ranges, (struct dw_range){dw_min(waits.lo, offset),
                                                             dw_max(waits.hi, offset + *len)});
    return err ? err : -EAGAIN;
}

static int sort_run(void *ctx, uint64_t offset, char *data, uint64_t len)
{
    struct sorter *const sorter = ctx;
    struct dowel_gmem *const gmem = sorter->adder.gmem;
    int err = 0;

    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        piece = len - done;
        err = try_piece(sorter, offset + done, data + done, &piece);
        if (err == -EAGAIN && !sorter->refuses)
            err = dw_run_buffer_add(&sorter->rest, gmem, own_part(gmem), offset + done, data + done,
                                    piece);
        sorter->done += err ? 0 : piece;
    }
    return err;
}

/* From `done` bytes on. */
static int sort_update(struct dowel_gmem *gmem, struct dw_rpc *rpc,
                       const struct dw_transfer_record *record, struct dw_queue *stream,
                       const struct dw_adder *adder, uint64_t done)
{
    const uint32_t flags = record->head.flags;
    struct dw_range_set fresh = {0};
    struct sorter sorter = {.adder = {.gmem = gmem, .sum = adder->sum},
                            .ranges = stream ? &stream->ranges : &fresh,
                            .adds = rpc->verb == DW_ADD,
                            .ordered = flags & DW_ORDERED,
                            .refuses =
                                flags & DW_REFUSABLE && !dw_rpc_may_defer(gmem->remote->net, rpc),
                            .done = done};
    int status = dw_runs_walk(&record->runs, done, sort_run, &sorter);

    dw_adder_pause(&sorter.adder);
    if (status == -EAGAIN)
        status = answer_word(gmem, rpc, record->applied + sorter.done, DW_REFUSED);
    if (!status && sorter.rest.len)
        status =
            keep(gmem, rpc,
                 (struct dw_item){.head = record->head, .sum = adder->sum, .runs = sorter.rest},
                 sorter.ordered || sorter.follows ? sorter.ranges : NULL);
    else
        dw_burst_free(sorter.rest.bytes);
    free(fresh.ranges);
    return status;
}

/* Apply the record's first runs as far as they are plain words, and count them. */
static size_t apply_words(const struct dowel_gmem *gmem, const struct dw_transfer_record *record,
                          enum dw_gmem_verb verb, const struct dw_sum *sum)
{
    const struct dw_word_run *const runs = (const void *)record->runs.start;
    const enum dowel_type type = record->head.type;

    if (!record->nwords || dw_part_on_device(gmem, own_part(gmem)))
        return 0;
    if (verb == DW_PUT) {
        dw_words_put(own_part(gmem), runs, record->nwords);
        return record->nwords;
    }
    if (!sum->is_atomic && (record->scale || (type != DOWEL_DOUBLE && type != DOWEL_INT64)))
        return 0;
    return dw_words_add(gmem->node, own_part(gmem), runs, record->nwords, sum);
}

static int serve_transfer(struct dowel_gmem *gmem, struct dw_rpc *rpc)
{
    struct dw_transfer_record record;
    struct dw_adder adder = {.gmem = gmem};
    struct dw_range blocked;
    uint64_t done = 0;

    if (!own_part(gmem)->size ||
        !dw_record_check(&record, own_part(gmem), rpc->verb, rpc->body, rpc->len))
        return malformed(rpc);

    struct dw_queue *const stream = dw_stream_find(gmem, rpc->source, record.head.thread);

    if (rpc->verb == DW_GET)
        return serve_get(gmem, rpc, &record, stream);
    if (rpc->verb == DW_ADD)
        dw_sum_of_head(&adder.sum, gmem->kernels, &record.head, record.scale);
    if (!stream) {
        const size_t words = apply_words(gmem, &record, rpc->verb, &adder.sum);

        record.runs.start += words * sizeof(struct dw_word_run);
        record.applied = record.word_size * words;

        const int err = rpc->verb == DW_PUT
                            ? put_runs(gmem, &record.runs)
                            : dw_adder_add_runs(&adder, &record.runs, &done, &blocked);

        if (err != -EAGAIN)
            return err;
    }
    return sort_update(gmem, rpc, &record, stream, &adder, done);
}

static struct dw_queue *stream_on(const struct dowel_gmem *gmem, const struct dw_rpc *rpc,
                                  uint64_t thread, struct dw_range range)
{
    struct dw_queue *const stream = dw_stream_find(gmem, rpc->source, thread);

    return stream && dw_range_set_find(&stream->ranges, range) ? stream : NULL;
}

static int serve_atomic(struct dowel_gmem *gmem, struct dw_rpc *rpc)
{
    struct dw_atomic_order order;
    struct dw_range view;

    if (rpc->len != sizeof(order))
        return malformed(rpc);
    memcpy(&order, rpc->body, sizeof(order));

    const uint64_t at = order.offset - own_part(gmem)->start;
    const uint64_t size = order.change.size;

    if (!dw_action_known(order.change.action) || (size != 4 && size != 8) ||
        at >= dw_round_down(own_part(gmem)->size, size) || at % size)
        return malformed(rpc);

    const bool refusable = order.flags & DW_REFUSABLE;

    if (refusable && order.flags & DW_SIGNALS &&
        order.setbacks != dw_net_outbox(gmem->remote->net, rpc->source)->setbacks_caused)
        return DW_REFUSED;

    struct dw_queue *const stream =
        stream_on(gmem, rpc, order.thread, (struct dw_range){order.offset, order.offset + size});
    const int status = stream ? -EAGAIN : try_atomic(gmem, rpc, &order, &view);

    if (status != -EAGAIN)
        return status;
    if (refusable && !dw_rpc_may_defer(gmem->remote->net, rpc))
        return DW_REFUSED;
    return keep(
        gmem, rpc,
        (struct dw_item){.head = {order.thread, order.request, 0, order.flags & DW_UNFLUSHED},
                         .atomic = order},
        stream ? &stream->ranges : NULL);
}

static int serve_query(struct dowel_gmem *gmem, struct dw_rpc *rpc, const struct dw_claim *claim,
                       const struct dw_lock_order *order)
{
    const struct dw_range share = dw_claim_range(claim, claim->first);
    struct dw_queue *const stream = stream_on(gmem, rpc, claim->thread, share);
    char *reply;

    /* It would never hear of its grant. */
    if (!dw_team_alive(gmem->team, claim->origin))
        return dw_team_dead_error(gmem->team, claim->origin);
    if (stream)
        stream->notifies = true;

    const int state = dw_protocol_step(claim, claim->first, order->step, !stream);

    if (state != DW_GRANTED)
        return state;

    int err = dw_guard_drain(claim);

    if (!err && order->with_data)
        err = dw_rpc_answer(gmem->remote->net, rpc, share.hi - share.lo, &reply);
    if (!err && order->with_data)
        err = dw_bytes_copy(gmem, reply, dw_part_bytes(gmem, claim->first, share.lo),
                            share.hi - share.lo);
    if (err)
        dw_range_release(claim);
    return err;
}

static int write_back(const struct dowel_gmem *gmem, const struct dw_rpc *rpc,
                      const struct dw_claim *claim, enum dw_lock_step step)
{
    const struct dw_range share = dw_claim_range(claim, claim->first);
    int err = dw_range_change(claim, DW_LEAVING);

    if (err)
        return err;
    err = dw_bytes_copy(gmem, dw_part_bytes(gmem, claim->first, share.lo),
                        rpc->body + sizeof(struct dw_lock_order), share.hi - share.lo);

    const int late = step == DW_LOCK_RELEASE ? dw_range_release(claim) : 0;

    return late ? late : err;
}

static bool is_sender(const struct dowel_gmem *gmem, const struct dw_rpc *rpc, int64_t rank)
{
    return rank >= 0 && rank < gmem->team->size &&
           gmem->team->members[rank].job_rank == rpc->source;
}

static int serve_lock(struct dowel_gmem *gmem, struct dw_rpc *rpc)
{
    const struct dw_part *const part = own_part(gmem);
    struct dw_lock_order order;

    if (rpc->len < sizeof(order))
        return malformed(rpc);
    memcpy(&order, rpc->body, sizeof(order));

    const struct dw_range share = dw_range_common(order.range, dw_part_range(part));
    const bool writes = order.with_data && order.step >= DW_LOCK_LEAVE;

    if (!is_sender(gmem, rpc, order.origin) || order.step >= DW_LOCK_STEPS ||
        order.range.hi > gmem->total || share.lo >= share.hi ||
        (order.with_data && share.hi - share.lo > DW_RECORD_DATA) ||
        rpc->len != sizeof(order) + (writes ? dw_round_up(share.hi - share.lo, 8) : 0))
        return malformed(rpc);

    const struct dw_claim claim = {&gmem->locks, part,         part, order.range.lo, order.range.hi,
                                   order.thread, order.origin, true, false};

    if (order.step <= DW_LOCK_QUERY)
        return serve_query(gmem, rpc, &claim, &order);
    return writes ? write_back(gmem, rpc, &claim, order.step)
                  : dw_protocol_step(&claim, part, order.step, true);
}

static int serve_check(struct dowel_gmem *gmem, const struct dw_rpc *rpc)
{
    struct dw_check_order check;

    if (rpc->len != sizeof(check))
        return malformed(rpc);
    memcpy(&check, rpc->body, sizeof(check));
    return is_sender(gmem, rpc, check.origin) ? dw_kept_check(gmem, rpc->source, &check)
                                              : malformed(rpc);
}

static int serve(void *gmem, struct dw_rpc *rpc)
{
    switch (rpc->verb) {
    case DW_GET:
    case DW_PUT:
    case DW_ADD:
        return serve_transfer(gmem, rpc);
    case DW_ATOMIC:
        return serve_atomic(gmem, rpc);
    case DW_LOCK:
        return serve_lock(gmem, rpc);
    case DW_CHECK:
        return serve_check(gmem, rpc);
    default:
        return malformed(rpc);
    }
}

const struct dw_port_ops dw_server_ops = {serve, dw_kept_resume};
