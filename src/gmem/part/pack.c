/* A transfer's runs, as records in their owners' outboxes. Calls that differ only in their runs
 * share a record, which saves its head and its completion. */
#include "gmem/counters.h"
#include "gmem/part/backlog.h"
#include "gmem/part/bytes.h"
#include "gmem/part/remote.h"

/* Who waits for a record. */
enum waiter { FLUSH, CALL, REQUEST };

/* A get's own bytes: where each of its series goes. A write has a struct dw_origin. */
struct destination {
    char *buf;
    uint64_t stride;
    uint32_t len;
    uint32_t count;
};

static void end_get(const struct dw_op *op, const struct dw_outcome *outcome)
{
    const struct destination *const first = dw_op_own(op);
    const struct destination *const end = first + op->own_len / sizeof(*first);
    const char *data = outcome->reply;
    uint64_t bytes = 0;

    if (!dw_op_account(op, outcome, "get"))
        return;
    for (const struct destination *to = first; to < end; to++)
        bytes += (uint64_t)to->len * to->count;

    int err = outcome->status || bytes != outcome->reply_len;

    for (const struct destination *to = first; !err && to < end; to++)
        for (uint64_t i = 0; !err && i < to->count; i++, data += to->len)
            err = dw_bytes_copy(op->owner, to->buf + i * to->stride, data, to->len);
    dw_op_conclude(op, err);
}

static void end_put(const struct dw_op *op, const struct dw_outcome *outcome)
{
    const struct dw_origin *const origin = dw_op_own(op);
    const bool malformed = outcome->status > 0 && outcome->status != DW_DEFERRED;

    if (op->urgency == DW_NONBLOCKING && outcome->status != DW_DEFERRED)
        dw_outbox_of(op->owner, origin->part)->puts--;
    dw_origin_hear(op, origin, outcome, malformed);
    if (dw_op_account(op, outcome, "put or release"))
        dw_op_conclude(op, malformed);
}

struct refusal {
    struct dw_request *request;
    struct dw_backlog kind;
};

static int take_back_run(void *ctx, uint64_t offset, char *data, uint64_t len)
{
    const struct refusal *const refusal = ctx;

    return dw_backlog_add(refusal->request, &refusal->kind, offset, data, len);
}

static int take_back(const struct dw_op *op, const struct dw_outcome *outcome)
{
    const struct dowel_gmem *const gmem = op->owner;
    const struct dw_origin *const origin = dw_op_own(op);
    const struct dw_part *const part = origin->part;
    struct refusal refusal = {op->arg, {.part = part, .stamp = origin->stamp, .refused = true}};
    struct dw_transfer_record record;
    uint64_t done;

    if (outcome->status != DW_REFUSED || outcome->late || outcome->reply_len != sizeof(done))
        return 1;
    memcpy(&done, outcome->reply, sizeof(done));
    dw_record_open(&record, part, DW_ADD, outcome->record, outcome->record_len);
    if (!(record.head.flags & DW_REFUSABLE) || done % dw_type_size(record.head.type))
        return 1;
    refusal.kind.thread = record.head.thread;
    dw_sum_of_head(&refusal.kind.sum, gmem->kernels, &record.head, record.scale);
    return dw_runs_walk(&record.runs, done, take_back_run, &refusal);
}

static void end_add(const struct dw_op *op, const struct dw_outcome *outcome)
{
    const struct dw_origin *const origin = dw_op_own(op);
    struct dw_thread *const poster = origin->poster;
    const int err =
        outcome->status > 0 && outcome->status != DW_DEFERRED ? take_back(op, outcome) : 0;

    if (poster && outcome->status == DW_DEFERRED) {
        dw_thread_count_add(&poster->deferred_adds, origin->poster_serial, 1);
    } else if (poster) {
        if (outcome->late)
            dw_thread_count_add(&poster->deferred_adds, origin->poster_serial, -1);
        dw_thread_count_add(&poster->posted_adds, origin->poster_serial, -1);
    }
    dw_origin_hear(op, origin, outcome, err);
    if (dw_op_account(op, outcome, "accumulate"))
        dw_op_conclude(op, err);
}

static uint64_t room_for_get(const struct dw_outbox *outbox)
{
    if (outbox->own_limit - outbox->own < (ptrdiff_t)sizeof(struct destination))
        return 0;
    return DW_RECORD_BULK - dw_min(outbox->asked, DW_RECORD_BULK);
}

/* For the records that a thread's later calls may go on with: its posted puts, its posted
 * accumulates of one type, and its short non-blocking gets or puts, which then share a request. */
DW_INLINE uint64_t shared_key(uint64_t thread, enum dw_gmem_verb kind, enum dowel_type type,
                              bool posted)
{
    return thread << 16 | (uint64_t)type << 5 | (uint64_t)kind << 3 | (uint64_t)posted << 2 | 3;
}

/* For its posted atomics of one kind. action is 0 for anything else. */
DW_INLINE uint64_t with_action(uint64_t key, uint32_t action)
{
    return key | action << 12;
}

DW_INLINE void append_data(const struct dowel_gmem *gmem, struct dw_outbox *outbox, uint64_t at,
                           const void *src, uint64_t len)
{
    char *const data = dw_run_write(outbox->cursor, at, len, 1, 0);

    outbox->cursor = dw_run_pad(data, len);
    outbox->operations++;
    dw_copy(gmem->kernels, data, src, len);
}

DW_INLINE bool has_views(const struct dowel_gmem *gmem)
{
    return atomic_load_explicit(&gmem->remote->nviews, memory_order_relaxed) != 0;
}

bool dw_pack_write_quickly(const struct dowel_gmem *gmem, const struct dw_part *part,
                           uint64_t offset, const void *src, uint64_t len, enum dowel_type type)
{
    struct dw_outbox *const outbox = dw_outbox_to_resume(&gmem->outboxes, part->peer);
    const uint64_t key = shared_key(dw_self->serial, type ? DW_ADD : DW_PUT, type, true);

    if (dw_unlikely(
            len > DW_WHOLE_RUN ||
            (type && has_views(gmem) &&
             dw_remote_has_view_on(gmem->remote, (struct dw_range){offset, offset + len}))) ||
        !dw_outbox_resume(outbox, part->port, key, 8 + dw_round_up(len, 8)))
        return false;
    append_data(gmem, outbox, offset - part->start, src, len);
    dw_outbox_commit_resumed(outbox);
    return true;
}

/* It calls nothing, so it needs no stack frame. */
int dw_pack_write_word(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                       const struct dw_part *part, enum dowel_type type, dw_word_fn *otherwise)
{
    struct dw_outbox *const outbox = dw_outbox_to_resume(&gmem->outboxes, part->peer);
    struct dw_counters *const counters = dw_counters_of(gmem);
    const uint64_t key = shared_key(dw_self->serial, type ? DW_ADD : DW_PUT, type, true);
    struct dw_word_run run = {(offset - part->start) << DW_RUN_LEN_BITS | 8, 0};

    if (dw_unlikely(!counters || !src || !gmem->inline_paths || (type && has_views(gmem))))
        return otherwise(gmem, offset, src, type);
    memcpy(&run.data, src, sizeof(run.data));
    if (dw_unlikely(!dw_outbox_try_resume(outbox, part->port, key, sizeof(run))))
        return otherwise(gmem, offset, src, type);
    outbox->cursor = mempcpy(outbox->cursor, &run, sizeof(run));
    outbox->operations++;
    dw_outbox_commit_resumed(outbox);
    dw_count(counters, type ? DW_WORD_ACCUMULATES : DW_WORD_PUTS);
    return 0;
}

bool dw_pack_change_quickly(const struct dowel_gmem *gmem, const struct dw_part *part,
                            uint64_t offset, struct dw_change change)
{
    struct dw_outbox *const outbox = dw_outbox_to_resume(&gmem->outboxes, part->peer);
    struct dw_counters *const counters = dw_counters_of(gmem);
    const uint64_t key = with_action(
        shared_key(dw_self->serial, DW_ADD, dw_integer_type(change.size), true), change.action);
    struct dw_word_run run = {(offset - part->start) << DW_RUN_LEN_BITS | change.size, 0};

    dw_integer_store(&run.data, change.size, change.value);
    if (dw_unlikely(!counters || !gmem->inline_paths || has_views(gmem) ||
                    !dw_outbox_resume(outbox, part->port, key, sizeof(run))))
        return false;
    outbox->cursor = mempcpy(outbox->cursor, &run, sizeof(run));
    outbox->operations++;
    dw_outbox_commit_resumed(outbox);
    dw_count(counters, DW_ATOMICS);
    return true;
}

uint64_t dw_pack_start_quickly(const struct dowel_gmem *gmem, const struct dw_part *part,
                               uint64_t offset, char *buf, uint64_t len, enum dw_gmem_verb kind)
{
    struct dw_outbox *const outbox = dw_outbox_to_resume(&gmem->outboxes, part->peer);
    const struct destination to = {buf, 0, (uint32_t)len, 1};

    if (len > DW_WHOLE_RUN ||
        !dw_outbox_resume(outbox, part->port, shared_key(dw_self->serial, kind, 0, false),
                          8 + (kind == DW_GET ? 0 : dw_round_up(len, 8))))
        return 0;

    uint64_t id = gmem->requests.base + ((const struct dw_request *)outbox->op->arg)->number;

    if (kind == DW_PUT) {
        append_data(gmem, outbox, offset - part->start, buf, len);
    } else if (room_for_get(outbox) >= len) {
        outbox->cursor = dw_run_write(outbox->cursor, offset - part->start, len, 1, 0);
        outbox->own = mempcpy(outbox->own, &to, sizeof(to));
        outbox->asked += to.len;
        outbox->operations++;
    } else {
        id = 0;
    }
    dw_outbox_commit_resumed(outbox);
    return id;
}

/* What an owner cannot refuse is bounded only if its thread waits, once the credit is gone. But a
 * get or a put is kept only behind its own thread's accumulate. */
static enum waiter waiter_for(struct dw_transfer *t, const struct dw_outbox *outbox)
{
    if (t->in_background || (t->kind == DW_ADD && dw_transfer_request(t)))
        return REQUEST;
    if (dw_outbox_congested(outbox) && (t->kind == DW_ADD || dw_own_adds()))
        return CALL;
    /* A thread's count of them is for one job. */
    if (t->kind == DW_ADD && dw_self->posted_to != outbox->net && dw_own_adds())
        return CALL;
    return t->posts ? FLUSH : dw_transfer_request(t) ? REQUEST : CALL;
}

static bool adds_ended(void *ctx)
{
    return !dw_thread_count_get(&((const struct dw_thread *)ctx)->posted_adds);
}

static bool adds_settled(void *ctx)
{
    const struct dw_thread *const thread = ctx;

    return dw_thread_count_get(&thread->posted_adds) <= dw_thread_count_get(&thread->deferred_adds);
}

int dw_await_own_adds(bool impatient)
{
    dw_net_wait_posted(dw_self->posted_to, impatient ? adds_settled : adds_ended, dw_self);
    return dw_own_adds() ? -EAGAIN : 0;
}

/* The quick paths neither reach a GPU nor keep time, so there they find no record. */
static bool shares_record(const struct dw_transfer *t, enum waiter waiter)
{
    return t->gmem->inline_paths &&
           (waiter == FLUSH ? !t->adder.sum.scaled
                            : waiter == REQUEST && t->kind != DW_ADD && t->is_short);
}

static uint64_t key_for(struct dw_transfer *t, enum waiter waiter)
{
    if (shares_record(t, waiter))
        return with_action(shared_key(t->thread, t->kind, t->adder.sum.type, waiter == FLUSH),
                           dw_sum_action(&t->adder.sum));
    if (!t->key)
        t->key = ++t->gmem->requests.keys;
    return t->key << 2 | waiter;
}

static void write_head(const struct dw_transfer *t, const struct dw_part *part,
                       struct dw_outbox *outbox, enum waiter waiter)
{
    const struct dw_sum *const sum = &t->adder.sum;
    const struct dw_transfer_head head = {
        t->thread, waiter == REQUEST ? t->request->number : 0, sum->type,
        dw_sum_action(sum) << DW_ACTION_SHIFT | (sum->scaled ? DW_SCALED : 0U) |
            (t->in_order ? DW_IN_ORDER : 0U) | (waiter == CALL ? DW_UNFLUSHED : 0U) |
            (waiter != REQUEST                 ? DW_ORDERED
             : t->kind == DW_ADD && !t->forced ? DW_REFUSABLE
                                               : 0U)};

    outbox->cursor = mempcpy(outbox->cursor, &head, sizeof(head));
    if (sum->scaled)
        outbox->cursor = mempcpy(outbox->cursor, sum->scale, sizeof(sum->scale));
    if (t->kind == DW_GET)
        return;

    /* A task's end does not show that a near signal's owner has its records. */
    const struct dw_origin origin = {
        part, waiter == FLUSH && t->kind == DW_ADD ? dw_self : NULL, t->stamp,
        t->straggles || (t->in_background && dw_peer_is_near(t->gmem, part)),
        (uint32_t)dw_self->serial};

    dw_origin_begin(t->gmem, &origin, head.request);
    if (t->kind == DW_PUT && waiter == REQUEST)
        outbox->puts++;
    outbox->own = mempcpy(outbox->own, &origin, sizeof(origin));
    if (origin.poster) {
        origin.poster->posted_to = outbox->net;
        dw_thread_count_add(&origin.poster->posted_adds, origin.poster_serial, 1);
    }
}

/* Returns 1 if it must be tried again, with another waiter. */
static int open_record(struct dw_transfer *t, const struct dw_part *part, enum waiter waiter,
                       size_t len)
{
    static dw_op_fn *const ends[] = {[DW_GET] = end_get, [DW_PUT] = end_put, [DW_ADD] = end_add};
    struct dowel_gmem *const gmem = t->gmem;
    struct dw_outbox *const outbox = dw_outbox_of(gmem, part);
    int err =
        waiter == CALL && dw_outbox_congested(outbox) ? dw_request_finish(gmem, &t->awaited) : 0;

    if (err)
        return err;

    struct dw_request *const request = waiter == FLUSH  ? dw_request_post(gmem, part->rank)
                                       : waiter == CALL ? &t->awaited
                                                        : t->request;

    if (!request) {
        t->posts = false;
        return 1;
    }

    /* RMA stays behind a posted record, so only a view can have that overtaken. */
    const bool like_put = waiter == FLUSH && gmem->remote->no_locks;

    if (t->kind == DW_GET)
        dw_request_note(request, part->rank, false);
    else
        dw_remote_note_write(gmem, part, request, t->kind == DW_ADD && !like_put);
    if (waiter != FLUSH)
        dw_completion_add(&request->completion);
    err = dw_outbox_reserve(
        outbox, &(struct dw_reservation){
                    part->port, (uint8_t)t->kind,
                    waiter == FLUSH               ? DW_POSTED
                    : waiter == CALL || t->forced ? DW_BLOCKING
                                                  : DW_NONBLOCKING,
                    key_for(t, waiter), sizeof(struct dw_transfer_head) + DW_ELEMENT_MAX + len,
                    dw_max(sizeof(struct destination), sizeof(struct dw_origin)), ends[t->kind],
                    gmem, request});
    if (err) {
        dw_request_end(&request->completion);
        return err;
    }
    write_head(t, part, outbox, waiter);
    /* A view that began after this call's check may already be ahead of it in the outbox. */
    if (waiter != FLUSH || t->kind != DW_ADD || gmem->remote->views_ever == t->views_seen)
        return 0;
    dw_outbox_commit(outbox);
    t->posts = false;
    return 1;
}

/* How many bytes of data the open record can still take. */
static uint64_t room_in(const struct dw_transfer *t, const struct dw_outbox *outbox)
{
    if (t->kind == DW_GET)
        return room_for_get(outbox);
    return dw_min((uint64_t)(outbox->limit - outbox->cursor) - DW_RUN_HEAD_MAX, DW_RECORD_DATA);
}

static int write_series(const struct dw_transfer *t, const struct dw_part *part,
                        struct dw_outbox *outbox, struct dw_series series)
{
    const struct destination to = {series.buf, series.local_stride, (uint32_t)series.len,
                                   (uint32_t)series.count};
    char *data = dw_run_write(outbox->cursor, series.offset - part->start, series.len, series.count,
                              series.global_stride);
    int err = 0;

    if (t->kind == DW_GET) {
        outbox->cursor = data;
        outbox->own = mempcpy(outbox->own, &to, sizeof(to));
        outbox->asked += to.len * to.count;
        return 0;
    }

    char *const end = dw_run_pad(data, series.len * series.count);

    for (uint64_t i = 0; !err && i < series.count; i++, data += series.len)
        err = dw_bytes_copy(t->gmem, data, series.buf + i * series.local_stride, series.len);
    if (!err)
        outbox->cursor = end;
    return err;
}

/* Take off as many whole runs as fit, or else a piece of one. Its count is 0 if nothing fits. */
static struct dw_series take_start(struct dw_series *series, uint64_t *done, uint64_t room)
{
    struct dw_series start = *series;

    start.offset += *done;
    start.buf += *done;
    start.len -= *done;
    if (start.len > room) {
        start.len = dw_round_down(room, DW_ELEMENT_MAX);
        start.count = room >= DW_WHOLE_RUN;
        *done += start.count * start.len;
        return start;
    }
    start.count = *done || series->count == 1 ? 1 : dw_min(series->count, room / start.len);
    *done = 0;
    series->count -= start.count;
    if (series->count) {
        series->offset += start.count * series->global_stride;
        series->buf += start.count * series->local_stride;
    }
    return start;
}

int dw_pack(struct dw_transfer *t, const struct dw_part *part, struct dw_series *series,
            uint64_t *done)
{
    struct dw_outbox *const outbox = dw_outbox_of(t->gmem, part);
    const enum waiter waiter = waiter_for(t, outbox);
    const uint64_t bytes = series->len * series->count - *done;
    /* Rather one long message than a short second one. */
    const bool whole =
        bytes > DW_RECORD_BULK - DW_WHOLE_RUN && bytes <= DW_RECORD_DATA && !t->counted;
    const size_t len =
        DW_RUN_HEAD_MAX +
        (t->kind == DW_GET ? 0 : dw_round_up(whole ? bytes : dw_min(bytes, DW_WHOLE_RUN), 8));
    /* A shared record has another request than this call's. */
    const bool may_resume = waiter != REQUEST || !shares_record(t, waiter);
    int err = may_resume && dw_outbox_resume(outbox, part->port, key_for(t, waiter), len)
                  ? 0
                  : open_record(t, part, waiter, len);

    if (err)
        return err < 0 ? err : 0;

    const struct dw_series start = take_start(series, done, room_in(t, outbox));

    /* Only a get can find no room. If that is for its reply, its next record begins a message. */
    if (start.count)
        err = write_series(t, part, outbox, start);
    else if (room_for_get(outbox))
        outbox->asked = DW_RECORD_BULK;
    outbox->operations += !t->counted;
    t->counted = true;
    if (!start.count || whole || (series->count && t->kind != DW_GET))
        outbox->key = 0;
    dw_outbox_commit(outbox);
    return err;
}

int dw_pack_all(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    uint64_t done = 0;
    int err = 0;

    while (!err && series.count)
        err = dw_pack(t, part, &series, &done);
    return err;
}
