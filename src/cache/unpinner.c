#include "cache/unpinner.h"

#include <time.h>

#include "cache/registry.h"
#include "cache/retire.h"
#include "cache/watches.h"
#include "os/helper.h"
#include "os/wait.h"

/* Lets a burst of unmaps share one wake-up. */
#define GATHER (2 * DW_MS)

/* Removing a watch walks the mapping's page tables, and the next miss may add it again. So after a
 * sweep comes a pause, of this many times the CPU time that it took. */
enum { SWEEP_PAUSE = 50 };

static struct {
    pthread_t thread;
    struct dw_signals *signals;
    _Atomic uint32_t stopping; /* Sequentially consistent, and set before the wake-up. */
} unpinner;

/* Even for a confined cache, or the log would overrun it and cost it all of its entries. */
static bool visit(struct dowel_cache *cache, void *unused)
{
    (void)unused;
    pthread_mutex_lock(&cache->lock);
    dw_cache_catch_up(cache);
    if (!(cache->domain->ops.flags & DOWEL_DOMAIN_CONFINED))
        dw_cache_unpin_deferred(cache);
    pthread_mutex_unlock(&cache->lock);
    return false;
}

static uint64_t cpu_time(void)
{
    struct timespec time = {0};

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000 * DW_MS + (uint64_t)time.tv_nsec;
}

static void *unpin_until_stopped(void *unused)
{
    _Atomic uint32_t *const wakeup = &unpinner.signals->wakeup;
    uint64_t next_sweep = 0;
    uint64_t timeout = UINT64_MAX;

    dw_waits_ignore();
    while (!unpinner.stopping) {
        dw_futex_wait(wakeup, 0, timeout);
        dw_futex_wait(&unpinner.stopping, 0, GATHER);
        *wakeup = 0;
        if (unpinner.stopping)
            break;
        dw_registry_visit(visit, NULL);

        const uint64_t now = dw_now();

        timeout = now < next_sweep ? next_sweep - now : UINT64_MAX;
        if (now >= next_sweep) {
            const uint64_t before = cpu_time();

            dw_watches_sweep();
            next_sweep = dw_now() + SWEEP_PAUSE * (cpu_time() - before);
        }
    }
    return unused;
}

int dw_unpinner_start(struct dw_signals *signals)
{
    unpinner.signals = signals;
    unpinner.stopping = 0;
    return dw_helper_create("dowel-unpinner", unpin_until_stopped, NULL, &unpinner.thread);
}

void dw_unpinner_stop(void)
{
    struct timespec retry;

    unpinner.stopping = 1;
    dw_futex_wake(&unpinner.stopping);
    /* Another copy of the library may share the hooks' word, and clear it. */
    do {
        unpinner.signals->wakeup = 1;
        dw_futex_wake(&unpinner.signals->wakeup);
        clock_gettime(CLOCK_REALTIME, &retry);
        retry.tv_sec++;
    } while (pthread_timedjoin_np(unpinner.thread, NULL, &retry) == ETIMEDOUT);
}
