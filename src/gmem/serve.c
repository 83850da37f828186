/* An owner's side of every request. Each is checked whole before it touches memory. */
#include "gmem/serve.h"

#include "gmem/bytes.h"
#include "gmem/guard.h"

static const struct dw_part *own_part(const struct dowel_gmem *gmem)
{
    return &gmem->parts[gmem->team->rank];
}

struct copier {
    const struct dowel_gmem *gmem;
    char *reply; /* NULL for a scatter. */
};

static int copy_run(void *ctx, uint64_t offset, char *data, uint64_t len)
{
    struct copier *const copier = ctx;
    char *const memory = dw_part_bytes(copier->gmem, own_part(copier->gmem), offset);

    if (!copier->reply)
        return dw_bytes_copy(copier->gmem, memory, data, len);
    copier->reply += len;
    return dw_bytes_copy(copier->gmem, copier->reply - len, memory, len);
}

/* Unless the view is a dead rank's, and will never go. */
static int bounce(const struct dowel_gmem *gmem, struct dw_call *call, struct dw_bounce where)
{
    struct dw_claim turn = dw_claim_turn(gmem, own_part(gmem), where.lo, where.hi - where.lo);
    char *reply;

    turn.inside = true;

    int err = dw_range_check_alive(&turn);

    if (!err)
        err = dw_call_answer(gmem->remote->net, call, sizeof(where), &reply);
    if (err)
        return err;
    memcpy(reply, &where, sizeof(where));
    return DW_BOUNCED;
}

static int serve_parcel(struct dowel_gmem *gmem, struct dw_call *call)
{
    struct copier copier = {.gmem = gmem};
    struct dw_delivery delivery;
    struct dw_bounce where;
    int err = dw_parcel_check(gmem, call, &delivery);

    if (!err && call->verb == DW_GATHER)
        err = dw_call_answer(gmem->remote->net, call, delivery.bytes, &copier.reply);
    if (err || call->verb != DW_ACCUMULATE)
        return err ? err : dw_parcel_walk(&delivery, copy_run, &copier);
    err = dw_accumulate_delivered(gmem, &delivery, &where);
    return err == -EAGAIN ? bounce(gmem, call, where) : err;
}

static int serve_atomic(const struct dowel_gmem *gmem, struct dw_call *call)
{
    struct dw_atomic_order order;
    int64_t before;
    char *reply;

    if (call->len != sizeof(order))
        return dw_malformed(call);
    memcpy(&order, call->body, sizeof(order));

    int err = dw_call_answer(gmem->remote->net, call, sizeof(before), &reply);

    if (!err)
        err = dw_atomic_delivered(gmem, &order, &before);
    if (!err)
        memcpy(reply, &before, sizeof(before));
    return err == -EAGAIN ? DW_BOUNCED : err == -EPROTO ? dw_malformed(call) : err;
}

static int serve_look(const struct dw_claim *claim, uint32_t flags, struct dw_call *call)
{
    const struct dowel_gmem *const gmem = claim->gmem;
    const struct dw_range range = dw_claim_range(claim, claim->first);
    const bool with_data = flags & DW_LOCK_WITH_DATA;
    char *reply;

    if (with_data && range.hi - range.lo > DW_PARCEL_DATA)
        return dw_malformed(call);
    /* It would never hear of its grant. */
    if (!dw_team_alive(gmem->team, claim->origin))
        return dw_team_mourn(gmem->team, claim->origin);

    const int sight = dw_range_look(claim, flags & DW_LOCK_FIRST_LOOK);

    if (sight != DW_GRANTED)
        return sight;

    int err = claim->is_view ? dw_guard_drain(claim) : 0;

    if (!err && with_data)
        err = dw_call_answer(gmem->remote->net, call, range.hi - range.lo, &reply);
    if (!err && with_data)
        err = dw_bytes_copy(gmem, reply, dw_part_bytes(gmem, claim->first, range.lo),
                            range.hi - range.lo);
    if (err)
        dw_range_release(claim);
    return err;
}

static int serve_leave(const struct dw_claim *claim, const struct dw_call *call)
{
    const struct dw_range range = dw_claim_range(claim, claim->first);
    const size_t len = call->len - sizeof(struct dw_lock_order);

    if (len && len != range.hi - range.lo)
        return dw_malformed(call);

    const int err = len || call->verb == DW_LEAVE ? dw_range_change(claim, DW_LEAVING) : 0;

    if (err)
        return err;

    const int unwritten =
        dw_bytes_copy(claim->gmem, dw_part_bytes(claim->gmem, claim->first, range.lo),
                      call->body + sizeof(struct dw_lock_order), len);
    const int late = call->verb == DW_RELEASE ? dw_range_release(claim) : 0;

    return late ? late : unwritten;
}

static int serve_lock(const struct dowel_gmem *gmem, struct dw_call *call)
{
    const struct dw_part *const part = own_part(gmem);
    struct dw_lock_order order;

    if (call->len < sizeof(order))
        return dw_malformed(call);
    memcpy(&order, call->body, sizeof(order));
    if (order.origin < 0 || order.origin >= gmem->team->size ||
        gmem->team->members[order.origin].job_rank != call->source || order.hi > gmem->total ||
        dw_max(order.lo, part->start) >= dw_min(order.hi, part->start + part->size))
        return dw_malformed(call);

    const struct dw_claim claim = {
        gmem,     part,         part,         order.lo,
        order.hi, order.thread, order.origin, (order.flags & DW_LOCK_VIEW) != 0,
        false,    true};

    if (call->verb == DW_LEAVE || call->verb == DW_RELEASE)
        return serve_leave(&claim, call);
    if (call->verb == DW_LOOK)
        return serve_look(&claim, order.flags, call);
    return dw_range_change(&claim, call->verb == DW_COMMIT ? DW_HELD : DW_IDLE);
}

int dw_remote_serve(void *ctx, struct dw_call *call)
{
    struct dowel_gmem *const gmem = ctx;

    if (!gmem->remote->open)
        return dw_fail(-ECONNRESET, "rank %d has given up \"%s\"", gmem->team->rank, gmem->name);
    if (call->verb <= DW_ACCUMULATE)
        return serve_parcel(gmem, call);
    if (call->verb == DW_ATOMIC)
        return serve_atomic(gmem, call);
    return call->verb <= DW_RELEASE ? serve_lock(gmem, call) : dw_malformed(call);
}
