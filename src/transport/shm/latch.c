#include "transport/shm/latch.h"

#include "base/error.h"
#include "base/wait.h"

/* Dropping a latch wakes nobody; the next rank to want it does. Failing that, sleepers look again
 * after a time that grows. */
#define FIRST_SLEEP (50 * DW_US)
#define LONGEST_SLEEP (50 * DW_MS)

enum { PATIENCE = 32, COURTESY = 16, BACKOFF = 4 };

/* The values of latch->wanted. */
enum { BY_NOBODY, BY_SPINNER, BY_SLEEPER };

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

    if (change_wanted(latch, BY_SLEEPER, BY_SPINNER) && dw_futex_wake(&latch->wanted))
        while (peek(&latch->wanted) == BY_SPINNER && dw_spin(&spin))
            continue;
    for (int turn = 0; turn < COURTESY && peek(&latch->wanted) && !peek(&latch->holder); turn++)
        dw_pause();
}

int dw_latch_take_slowly(const struct dw_node *node, struct dw_latch *latch)
{
    struct dw_spin spin = {0};
    uint64_t sleep = FIRST_SLEEP;

    let_waiters_go_first(latch);
    for (uint32_t turn = 0;; turn++) {
        const uint32_t holder = peek(&latch->holder);

        if (!holder && dw_latch_grab(node, latch))
            break;
        if (turn >= PATIENCE)
            change_wanted(latch, BY_NOBODY, BY_SPINNER);
        /* Each look steals the cache line from the holder. */
        for (int i = 1; turn < PATIENCE && i < BACKOFF; i++)
            dw_pause();
        if (dw_spin(&spin) || !holder)
            continue;
        /* Look again after the probe: the rank may have dropped the latch before it left. */
        if (!dw_node_alive(node, (int)holder - 1) && atomic_load(&latch->holder) == holder)
            return dw_fail(-ECONNRESET, "rank %d died while it was updating this memory",
                           node->job_ranks[holder - 1]);
        atomic_store(&latch->wanted, BY_SLEEPER);
        if (dw_latch_held(latch))
            dw_futex_wait(&latch->wanted, BY_SLEEPER, sleep);
        sleep = dw_min(sleep + sleep / 4, LONGEST_SLEEP);
    }
    change_wanted(latch, BY_SPINNER, BY_NOBODY);
    return 0;
}
