#include "cache/reaper.h"

#include "base/fork.h"
#include "base/helper.h"
#include "base/wait.h"
#include "cache/retire.h"

/* Lets a burst of unmaps share one wake-up. */
#define GATHER (2 * DW_MS)

static struct {
    pthread_mutex_t lock; /* Guards the rest. Never held with another lock. */
    pthread_cond_t left;
    struct dw_signals *signals; /* NULL until the thread runs. */
    struct dw_link caches;
    const struct dowel_cache *visiting;
} reaper = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, {NULL, NULL}, NULL};

/* Even for a confined cache, or the log would overrun it and cost it all of its entries. */
static void visit(struct dowel_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    dw_cache_catch_up(cache);
    if (!(cache->domain->ops.flags & DOWEL_DOMAIN_CONFINED))
        dw_cache_unpin_doomed(cache);
    pthread_mutex_unlock(&cache->lock);
}

static void visit_all(void)
{
    pthread_mutex_lock(&reaper.lock);
    for (struct dw_link *link = reaper.caches.next; link != &reaper.caches; link = link->next) {
        struct dowel_cache *const cache = DW_CONTAINER(link, struct dowel_cache, reaper_link);

        reaper.visiting = cache;
        pthread_mutex_unlock(&reaper.lock);
        visit(cache);
        pthread_mutex_lock(&reaper.lock);
        reaper.visiting = NULL;
        pthread_cond_broadcast(&reaper.left);
    }
    pthread_mutex_unlock(&reaper.lock);
}

static void *reap(void *unused)
{
    _Atomic uint32_t *const bell = &reaper.signals->bell;

    for (;;) {
        dw_futex_wait(bell, 0, UINT64_MAX);
        dw_sleep(GATHER);
        *bell = 0;
        visit_all();
    }
    return unused;
}

static void forget_parent(void)
{
    pthread_mutex_init(&reaper.lock, NULL);
    pthread_cond_init(&reaper.left, NULL);
    reaper.signals = NULL;
    reaper.visiting = NULL;
}

int dw_reaper_add(struct dowel_cache *cache)
{
    static _Atomic bool registered;
    int err = dw_fork_reset(&registered, forget_parent);

    if (err)
        return err;
    pthread_mutex_lock(&reaper.lock);
    if (!reaper.signals) {
        reaper.signals = cache->signals;
        dw_list_init(&reaper.caches);
        err = dw_helper_start("dowel-reaper", reap);
    }
    if (err)
        reaper.signals = NULL;
    else
        dw_list_append(&reaper.caches, &cache->reaper_link);
    pthread_mutex_unlock(&reaper.lock);
    return err;
}

void dw_reaper_remove(struct dowel_cache *cache)
{
    pthread_mutex_lock(&reaper.lock);
    while (reaper.visiting == cache)
        pthread_cond_wait(&reaper.left, &reaper.lock);
    dw_list_remove(&cache->reaper_link);
    pthread_mutex_unlock(&reaper.lock);
}
