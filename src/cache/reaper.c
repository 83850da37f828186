#include "cache/reaper.h"

#include "base/fork.h"
#include "base/helper.h"
#include "base/wait.h"
#include "cache/retire.h"
#include "cache/roster.h"

/* Lets a burst of unmaps share one wake-up. */
#define GATHER (2 * DW_MS)

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint32_t *bell; /* NULL until the thread runs. For its ordering, see signals.h. */

/* Even for a confined cache, or the log would overrun it and cost it all of its entries. */
static bool visit(struct dowel_cache *cache, void *unused)
{
    (void)unused;
    pthread_mutex_lock(&cache->lock);
    dw_cache_catch_up(cache);
    if (!(cache->domain->ops.flags & DOWEL_DOMAIN_CONFINED))
        dw_cache_unpin_doomed(cache);
    pthread_mutex_unlock(&cache->lock);
    return false;
}

static void *reap(void *unused)
{
    dw_waits_ignore();
    for (;;) {
        dw_futex_wait(bell, 0, UINT64_MAX);
        dw_sleep(GATHER);
        *bell = 0;
        dw_roster_visit(visit, NULL);
    }
    return unused;
}

DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&start_lock, NULL);
    bell = NULL;
}

int dw_reaper_start(struct dw_signals *signals)
{
    int err = forget_parent_register();

    pthread_mutex_lock(&start_lock);
    if (!err && !bell) {
        bell = &signals->bell;
        err = dw_helper_start("dowel-reaper", reap);
        if (err)
            bell = NULL;
    }
    pthread_mutex_unlock(&start_lock);
    return err;
}
