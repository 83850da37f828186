#include "lock/guard.h"

static void set_clear(struct dw_latch *latch, struct dw_range clear)
{
    struct dw_stripe *const stripe = DW_CONTAINER(latch, struct dw_stripe, latch);

    atomic_store_explicit(&stripe->clear_lo, clear.lo, memory_order_release);
    atomic_store_explicit(&stripe->clear_hi, clear.hi, memory_order_release);
}

static int find_clear(struct dw_locks *locks, const struct dw_part *part, struct dw_range wanted,
                      struct dw_guard *guard)
{
    guard->clear = dw_stripe_clear(guard->stripes[0]);
    if (!guard->stripes[1] && dw_range_covers(guard->clear, wanted))
        return 0;
    guard->clear = dw_part_range(part);
    if (dw_table_quiet(dw_part_table(part)))
        return 0;

    const struct dw_claim turn = dw_claim_turn(locks, part, wanted.lo, wanted.hi - wanted.lo);
    const int err = dw_range_check_free(&turn, &guard->view);

    if (!err)
        set_clear(guard->stripes[0], guard->clear = guard->view);
    return err;
}

int dw_guard_try(struct dw_locks *locks, const struct dw_part *part, uint64_t offset, uint64_t len,
                 struct dw_guard *guard)
{
    const uint64_t at = offset - part->start;
    const uint64_t first = at / DW_CHUNK & part->stripe_mask;
    const uint64_t last = (at + len - 1) / DW_CHUNK & part->stripe_mask;
    const uint64_t order[] = {dw_min(first, last), dw_max(first, last)};
    int err = 0;

    *guard = (struct dw_guard){0};
    for (size_t i = 0; !err && i < (first == last ? 1 : 2); i++) {
        struct dw_latch *const stripe = dw_part_stripe(part, order[i]);

        err = dw_latch_take(locks->team->node, stripe);
        if (!err)
            guard->stripes[i] = stripe;
    }
    if (!err)
        err = find_clear(locks, part, (struct dw_range){offset, offset + len}, guard);
    if (err)
        dw_guard_drop(guard);
    return err;
}

/* Keeps the longer side. */
static void cut_clear(struct dw_latch *stripe, const struct dw_part *part, struct dw_range view)
{
    const struct dw_range clear = dw_range_common(dw_stripe_clear(stripe), dw_part_range(part));

    if (!dw_ranges_meet(dw_stripe_clear(stripe), view))
        return;

    const uint64_t below = view.lo - dw_min(clear.lo, view.lo);
    const uint64_t above = dw_max(clear.hi, view.hi) - view.hi;

    set_clear(stripe, below > above ? (struct dw_range){clear.lo, view.lo}
                      : above       ? (struct dw_range){view.hi, clear.hi}
                                    : (struct dw_range){0, 0});
}

int dw_guard_drain(const struct dw_claim *view)
{
    const struct dw_range range = {view->lo, view->hi};

    DW_FOR_EACH_PART (part, view) {
        if (!part->data)
            continue;

        const uint64_t first = (dw_max(view->lo, part->start) - part->start) / DW_CHUNK;
        const uint64_t last = (dw_min(view->hi - part->start, part->size) - 1) / DW_CHUNK;

        for (uint64_t chunk = first; chunk <= dw_min(last, first + part->stripe_mask); chunk++) {
            struct dw_latch *const stripe = dw_part_stripe(part, chunk);

            if (!dw_stripe_in_the_way(stripe, range))
                continue;

            const int err = dw_latch_take(view->locks->team->node, stripe);

            if (err)
                return err;
            cut_clear(stripe, part, range);
            dw_latch_drop(stripe);
        }
    }
    return 0;
}
