/* A drop wakes one sleeper. That one takes a new key for the rest, as soon as it has the latch or
 * sleeps again, so they wake in turn. */
#include "shm/latch.h"

#include "util/error.h"

/* A drop has no fence, so it may miss a key that is taken while its store waits in the CPU's store
 * buffer. That lasts well under this, for which a sleeper watches the latch after taking its key.
 */
#define STORE_DELAY (10 * DW_US)

enum { SPINS_BEFORE_ASKING = 32, HANDOFF_SPINS = 16, BACKOFF = 4 };

static uint32_t peek(const _Atomic uint32_t *word)
{
    return atomic_load_explicit(word, memory_order_relaxed);
}

static bool change_wanted(struct dw_latch *latch, uint32_t from, uint32_t to)
{
    return peek(&latch->wanted) == from &&
           atomic_compare_exchange_strong(&latch->wanted, &from, to);
}

/* Without this, a rank that retakes the latch from its own cache would starve the others. */
static void let_waiters_go_first(struct dw_latch *latch)
{
    struct dw_spin spin = {.crowded = true};

    while (peek(&latch->wanted) == DW_BY_WOKEN && dw_spin(&spin))
        continue;
    change_wanted(latch, DW_BY_WOKEN, DW_BY_SPINNER);
    for (int spins = 0; spins < HANDOFF_SPINS && peek(&latch->wanted) && !peek(&latch->holder);
         spins++)
        dw_pause();
}

/* For how many naps one rank has held a latch. A job that is suspended adds only one. */
struct watch {
    uint32_t holder;
    uint32_t naps;
    uint64_t next_nap;
};

static bool out_of_patience(const struct dw_node *node, struct watch *watch, uint32_t holder)
{
    const uint64_t now = dw_now();

    if (watch->holder != holder)
        *watch = (struct watch){holder, 0, now + DW_NAP};
    if (!node->gives_up_on || now < watch->next_nap)
        return false;
    watch->next_nap = dw_max(watch->next_nap, now - DW_NAP / 2) + DW_NAP;
    return node->gives_up_on(node->ctx, node->job_ranks[holder - 1], ++watch->naps);
}

static void sleep_until_dropped(struct dw_latch *latch)
{
    const uint32_t key = dw_event_prepare(&latch->dropped);

    for (const uint64_t until = dw_now() + STORE_DELAY; dw_now() < until; dw_pause())
        if (!dw_latch_held(latch))
            return;
    if (dw_latch_held(latch) && dw_futex_wait(&latch->dropped.count, key, DW_NAP) &&
        !dw_latch_held(latch))
        dw_wakeup_overdue(&latch->dropped.count, key);
}

int dw_latch_take_slowly(const struct dw_node *node, struct dw_latch *latch)
{
    struct dw_spin spin = {0};
    struct watch watch = {0};
    bool slept = false;

    let_waiters_go_first(latch);
    for (uint32_t spins = 0;; spins++) {
        const uint32_t holder = peek(&latch->holder);

        if (dw_latch_is_lost(latch))
            return dw_fail(
                -ECONNRESET,
                "rank %d was stopped for DOWEL_TIMEOUT while it was updating this memory",
                node->job_ranks[peek(&latch->wanted) - DW_LATCH_LOST]);
        if (!holder && dw_latch_grab(node, latch))
            break;
        if (spins >= SPINS_BEFORE_ASKING)
            change_wanted(latch, DW_BY_NOBODY, DW_BY_SPINNER);
        /* Each look steals the cache line from the holder. */
        for (int i = 1; spins < SPINS_BEFORE_ASKING && i < BACKOFF; i++)
            dw_pause();
        if (dw_spin(&spin) || !holder)
            continue;
        /* Look again after the probe: the rank may have dropped the latch before it left. */
        if (dw_node_found_dead(node, (int)holder - 1) && atomic_load(&latch->holder) == holder)
            return dw_fail(-ECONNRESET, "rank %d died while it was updating this memory",
                           node->job_ranks[holder - 1]);
        if (out_of_patience(node, &watch, holder) && atomic_load(&latch->holder) == holder) {
            atomic_store(&latch->wanted, DW_LATCH_LOST + holder - 1);
            dw_event_advance(&latch->dropped);
            dw_futex_wake(&latch->dropped.count);
            continue;
        }
        sleep_until_dropped(latch);
        slept = true;
    }
    if (slept) {
        dw_event_prepare(&latch->dropped);
        change_wanted(latch, DW_BY_WOKEN, DW_BY_NOBODY);
    }
    change_wanted(latch, DW_BY_SPINNER, DW_BY_NOBODY);
    return 0;
}
