#include "transport/shm/latch.h"

#include "base/error.h"
#include "base/wait.h"

/* Dropping a latch wakes nobody, so sleepers look again after a time that grows. */
#define FIRST_SLEEP (50 * DW_US)
#define LONGEST_SLEEP (50 * DW_MS)

enum { PATIENCE = 32, COURTESY = 16, BACKOFF = 4 };

static uint32_t peek(const _Atomic uint32_t *word)
{
    return atomic_load_explicit(word, memory_order_relaxed);
}

static void set_wanted(struct dw_latch *latch, uint32_t wanted)
{
    if (peek(&latch->wanted) != wanted)
        atomic_store_explicit(&latch->wanted, wanted, memory_order_relaxed);
}

int dw_latch_take_slowly(const struct dw_node *node, struct dw_latch *latch)
{
    struct dw_spin spin = {0};
    uint64_t sleep = FIRST_SLEEP;

    /* Without this, a rank that retakes the latch from its own cache would starve the others. */
    for (int turn = 0; turn < COURTESY && peek(&latch->wanted) && !peek(&latch->holder); turn++)
        dw_pause();

    for (uint32_t turn = 0;; turn++) {
        const uint32_t holder = peek(&latch->holder);

        if (!holder && dw_latch_grab(node, latch))
            break;
        if (turn >= PATIENCE)
            set_wanted(latch, 1);
        /* Each look steals the cache line from the holder. */
        for (int i = 1; turn < PATIENCE && i < BACKOFF; i++)
            dw_pause();
        if (dw_spin(&spin) || !holder)
            continue;
        /* Look again after the probe: the rank may have dropped the latch before it left. */
        if (!dw_node_alive(node, (int)holder - 1) && atomic_load(&latch->holder) == holder)
            return dw_fail(-ECONNRESET, "rank %u died while it was updating this memory",
                           holder - 1);
        dw_sleep(sleep);
        sleep = dw_min(sleep + sleep / 4, LONGEST_SLEEP);
    }
    set_wanted(latch, 0);
    return 0;
}
