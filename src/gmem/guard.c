#include "gmem/guard.h"

int dw_guard_try(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                 uint64_t len, struct dw_guard *guard)
{
    const uint64_t at = offset - part->start;
    const uint64_t first = at / DW_CHUNK & part->stripe_mask;
    const uint64_t last = (at + len - 1) / DW_CHUNK & part->stripe_mask;
    const uint64_t order[] = {dw_min(first, last), dw_max(first, last)};
    int err = 0;

    *guard = (struct dw_guard){0};
    for (size_t i = 0; !err && i < (first == last ? 1 : 2); i++) {
        struct dw_latch *const stripe = dw_part_stripe(part, order[i]);

        err = dw_latch_take(gmem->node, stripe);
        if (!err)
            guard->stripes[i] = stripe;
    }
    guard->whole_chunk = !err && dw_table_quiet(dw_part_table(part));
    if (!err && !guard->whole_chunk) {
        const struct dw_claim turn = dw_claim_turn(gmem, part, offset, len);

        err = dw_range_check_free(&turn, &guard->blocked);
    }
    if (err)
        dw_guard_drop(guard);
    return err;
}

int dw_guard_take(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                  uint64_t len, struct dw_guard *guard)
{
    int err = dw_guard_try(gmem, part, offset, len, guard);

    if (err != -EAGAIN)
        return err;

    const struct dw_claim turn = dw_claim_turn(gmem, part, offset, len);

    err = dw_range_acquire(&turn);
    if (err)
        return err;
    /* No view can be in the way of a turn, and from here the stripes keep the next one out. */
    err = dw_guard_try(gmem, part, offset, len, guard);

    const int late = dw_range_release(&turn);

    if (late)
        dw_guard_drop(guard);
    return late ? late : err;
}

int dw_guard_drain(const struct dw_claim *view)
{
    for (const struct dw_part *part = view->first; part <= view->last; part++) {
        if (!part->data)
            continue;

        const uint64_t first = (dw_max(view->lo, part->start) - part->start) / DW_CHUNK;
        const uint64_t last = (dw_min(view->hi - part->start, part->size) - 1) / DW_CHUNK;

        for (uint64_t chunk = first; chunk <= dw_min(last, first + part->stripe_mask); chunk++) {
            struct dw_latch *const stripe = dw_part_stripe(part, chunk);

            if (!dw_latch_held(stripe))
                continue;

            const int err = dw_latch_take(view->gmem->node, stripe);

            if (err)
                return err;
            dw_latch_drop(stripe);
        }
    }
    return 0;
}
