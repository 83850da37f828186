/* A read-write view with a part on another node: its lock, and the bytes that move under it. */
#include "gmem/split.h"
#include "gmem/view.h"

static int send_step(struct dw_lock_channel *channel, const struct dw_part *part,
                     enum dw_lock_step step, int *state)
{
    struct dw_lock_call *const call = DW_CONTAINER(channel, struct dw_lock_call, channel);

    return dw_ops_of(call->gmem, part)->lock_step(call, part, step, state);
}

static int await_steps(struct dw_lock_channel *channel)
{
    struct dw_lock_call *const call = DW_CONTAINER(channel, struct dw_lock_call, channel);

    return dw_request_finish(call->gmem, &call->awaited);
}

/* The shares that no step carries. They follow no thread's kept updates: the lock has seen to the
 * order, and a release must not pass its own write-back. */
static int move_the_rest(const struct dw_lock_call *call, enum dw_gmem_verb kind)
{
    const struct dw_claim *const claim = call->channel.claim;
    struct dw_transfer t;
    int err = 0;

    dw_transfer_begin(&t, call->gmem, kind, true);
    t.thread = 0;
    t.is_range = true;
    DW_FOR_EACH_PART (part, claim) {
        const struct dw_range share = dw_claim_range(claim, part);

        if (!err && share.hi - share.lo > dw_ops_of(call->gmem, part)->carried_by_lock)
            err = dw_transfer_run(&t, share.lo, call->data + (share.lo - claim->lo),
                                  share.hi - share.lo);
    }
    return dw_transfer_end(&t, err, NULL);
}

int dw_view_lock_across_nodes(struct dowel_gmem *gmem, const struct dw_claim *claim,
                              struct dw_held *held, char *data)
{
    struct dw_lock_call call = {.channel = {send_step, await_steps, claim}, .gmem = gmem};
    char discarded[DW_MESSAGE_MAX] = "";

    call.data = data;

    int err = dw_remote_hold(gmem, held, claim);

    if (err)
        return err;
    err = dw_protocol_acquire(&call.channel);
    if (!err && ((err = dw_guard_drain(claim)) || (err = move_the_rest(&call, DW_GET)))) {
        char *const own_error = dw_error_swap(discarded);

        dw_protocol_release(&call.channel);
        dw_error_swap(own_error);
    }
    if (err)
        dw_remote_unhold(gmem, held);
    return err;
}

int dw_view_unlock_across_nodes(struct dowel_gmem *gmem, struct dw_held *held, char *data)
{
    const struct dw_claim *const claim = held->claim;
    struct dw_lock_call call = {
        .channel = {send_step, await_steps, claim}, .gmem = gmem, .writes_back = true};

    call.data = data;
    /* So that the next holder finds this one's writes done, and every part has had its commit. */
    dw_gmem_settle_posted(gmem, claim->first == claim->last ? claim->first->rank : DW_MANY_OWNERS);

    const int err = move_the_rest(&call, DW_PUT);
    const int late = dw_protocol_release(&call.channel);

    dw_remote_unhold(gmem, held);
    return late ? late : err;
}
