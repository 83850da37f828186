#include "gpu/sweeper.h"

#include "os/helper.h"
#include "os/wait.h"

enum { UNSTARTED, IDLE, ACTIVE, STOPPING };

static bool change(struct dw_sweeper *sweeper, uint32_t from, uint32_t to)
{
    return atomic_compare_exchange_strong(&sweeper->state, &from, to);
}

/* It is idle during a sweep, so that a wake-up meanwhile is not lost. */
static void *run(void *arg)
{
    struct dw_sweeper *const sweeper = arg;

    dw_waits_ignore();
    for (uint32_t state; (state = sweeper->state) != STOPPING;)
        if (dw_futex_wait(&sweeper->state, state, state == IDLE ? UINT64_MAX : DW_SWEEP_PERIOD) &&
            change(sweeper, ACTIVE, IDLE) && sweeper->sweep(sweeper->ctx))
            change(sweeper, IDLE, ACTIVE);
    return NULL;
}

int dw_sweeper_wake(struct dw_sweeper *sweeper)
{
    if (change(sweeper, IDLE, ACTIVE))
        dw_futex_wake(&sweeper->state);
    if (!change(sweeper, UNSTARTED, ACTIVE))
        return 0;

    const int err = dw_helper_create("dowel-gpu-sweep", run, sweeper, &sweeper->thread);

    if (err)
        sweeper->state = UNSTARTED;
    return err;
}

void dw_sweeper_stop(struct dw_sweeper *sweeper)
{
    if (atomic_exchange(&sweeper->state, STOPPING) == UNSTARTED)
        return;
    dw_futex_wake(&sweeper->state);
    pthread_join(sweeper->thread, NULL);
}
