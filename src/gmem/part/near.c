/* An update that meets a view takes a turn on one element. No view can then be in the way of that
 * one, however views on the others come and go. */
#include "gmem/part/near.h"

#include <inttypes.h>

#include "gmem/part/backlog.h"
#include "job/wakeup.h"

static int end_turn(const struct dw_claim *turn, int err)
{
    const int late = dw_range_release(turn);

    return late ? late : err;
}

static int add_in_turn(struct dw_adder *adder, const struct dw_part *part, uint64_t offset,
                       const char *src, uint64_t *len)
{
    const struct dw_claim turn =
        dw_claim_turn(&adder->gmem->locks, part, offset, dw_type_size(adder->sum.type));
    int err = dw_range_acquire(&turn);

    if (err)
        return err;
    err = dw_adder_add_start(adder, part, offset, src, len);
    dw_adder_pause(adder);
    return end_turn(&turn, err);
}

static int add_pieces(struct dw_transfer *t, const struct dw_part *part, uint64_t offset, char *src,
                      uint64_t len)
{
    int err = 0;

    if (dw_gmem_aliases(t->gmem, offset, src, len))
        return dw_transfer_aliased(t, offset, src, len);
    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        piece = len - done;
        err = dw_adder_add_start(&t->adder, part, offset + done, src + done, &piece);
        if (err != -EAGAIN)
            continue;
        /* With no memory for a copy, a non-blocking call waits too. */
        err = !t->blocking && !dw_transfer_put_off(t, part, offset + done, src + done, piece)
                  ? 0
                  : add_in_turn(&t->adder, part, offset + done, src + done, &piece);
    }
    return err;
}

int dw_near_add(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    int err = 0;

    for (uint64_t i = 0; !err && i < series.count; i++) {
        const uint64_t offset = series.offset + i * series.global_stride;
        char *const src = series.buf + i * series.local_stride;

        if (!dw_adder_add_covered(&t->adder, offset, src, series.len))
            err = add_pieces(t, part, offset, src, series.len);
    }
    return err;
}

int dw_near_try_change(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                       struct dw_change change, int64_t *old, struct dw_range *view)
{
    struct dw_guard guard;
    int err = dw_guard_try(&gmem->locks, part, offset, change.size, &guard);

    *view = guard.view;
    if (!err)
        err = dw_ops_of(gmem, part)->change_guarded(gmem, part, offset, change, old);
    dw_guard_drop(&guard);
    return err;
}

int dw_near_change(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                   struct dw_change change, int64_t *old)
{
    struct dw_range view;
    int err = dw_near_try_change(gmem, part, offset, change, old, &view);

    if (err != -EAGAIN)
        return err;

    const struct dw_claim turn = dw_claim_turn(&gmem->locks, part, offset, change.size);

    err = dw_range_acquire(&turn);
    return err ? err : end_turn(&turn, dw_near_try_change(gmem, part, offset, change, old, &view));
}

/* Whether that shows without a search of the table. */
static bool plainly_clear(const struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_range range)
{
    if (dw_table_quiet(dw_part_table(part)))
        return true;
    if ((range.lo - part->start) / DW_CHUNK != (range.hi - 1 - part->start) / DW_CHUNK)
        return false;

    struct dw_latch *const stripe =
        dw_guard_range_quickly(gmem->node, part, range.lo, range.hi - range.lo);

    if (stripe)
        dw_latch_drop(stripe);
    return stripe;
}

bool dw_near_has_no_views(struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_range range)
{
    range = dw_range_common(range, dw_part_range(part));
    if (range.lo >= range.hi || plainly_clear(gmem, part, range))
        return true;

    const struct dw_claim turn = dw_claim_turn(&gmem->locks, part, range.lo, range.hi - range.lo);

    return dw_range_check_free(&turn, &range) == 0;
}

int dw_near_check_views(struct dowel_gmem *gmem, const struct dw_part *part, struct dw_range range)
{
    if (plainly_clear(gmem, part, range))
        return 0;

    const struct dw_claim turn = dw_claim_turn(&gmem->locks, part, range.lo, range.hi - range.lo);

    return dw_range_check_own(&turn);
}

/* Needs the table's lock. Frees the backlog unless it fails. */
static int add_backlog(struct dowel_gmem *gmem, struct dw_request *request,
                       struct dw_backlog *backlog, struct dw_range *blocked)
{
    const struct dw_runs runs = dw_run_buffer_runs(&backlog->runs, backlog->part);
    struct dw_adder adder = {.gmem = gmem, .sum = backlog->sum};
    int err = dw_adder_add_runs(&adder, &runs, &backlog->done, blocked);

    if (err == -EAGAIN || err == -ECONNRESET)
        return err;
    /* A device that fails may have added some of it, so it is never tried again. */
    if (err) {
        dw_explain("the device failed to add at offset %" PRIu64 ": %s", blocked->lo,
                   dowel_last_error());
        dw_completion_fail(&request->completion, -EIO, dowel_last_error(),
                           strlen(dowel_last_error()));
    } else if (dw_stamp_is_signal(backlog->stamp)) {
        dw_wake_rank(gmem->team, backlog->part->rank);
    }
    dw_backlog_free(backlog, err ? -EIO : 0);
    return 0;
}

int dw_near_retry(struct dowel_gmem *gmem, struct dw_request *request, struct dw_backlog *backlog,
                  bool waits)
{
    const struct dw_part *const part = backlog->part;
    struct dw_range blocked;
    int err = add_backlog(gmem, request, backlog, &blocked);

    if (err != -EAGAIN)
        return err;

    const struct dw_claim turn =
        dw_claim_turn(&gmem->locks, part, blocked.lo, blocked.hi - blocked.lo);

    if (!waits)
        return (err = dw_range_check_alive(&turn)) ? err : -EAGAIN;
    pthread_mutex_unlock(&gmem->requests.lock);
    err = dw_range_acquire(&turn);
    pthread_mutex_lock(&gmem->requests.lock);
    if (err)
        return err;
    /* Other threads may have finished some meanwhile. The turn also serves those that follow. */
    while (!err && (backlog = dw_backlog_first(request)) && backlog->part == part)
        err = add_backlog(gmem, request, backlog, &blocked);
    return end_turn(&turn, err == -EAGAIN ? 0 : err);
}

int dw_near_lock_step(struct dw_lock_call *call, const struct dw_part *part, enum dw_lock_step step,
                      int *state)
{
    const int result = dw_protocol_step(call->channel.claim, part, step, true);

    if (state)
        *state = result;
    return result < 0 ? result : 0;
}
