#include "cache/roster.h"

#include "base/fork.h"

static struct {
    pthread_mutex_t lock; /* Guards the rest, and each cache's visitors. Never held with another. */
    pthread_cond_t left;
    struct dw_link caches;
} roster = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, {&roster.caches, &roster.caches}};

DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&roster.lock, NULL);
    pthread_cond_init(&roster.left, NULL);
    dw_list_init(&roster.caches);
}

int dw_roster_add(struct dowel_cache *cache)
{
    const int err = forget_parent_register();

    if (err)
        return err;
    pthread_mutex_lock(&roster.lock);
    dw_list_append(&roster.caches, &cache->roster_link);
    pthread_mutex_unlock(&roster.lock);
    return 0;
}

void dw_roster_remove(struct dowel_cache *cache)
{
    pthread_mutex_lock(&roster.lock);
    while (cache->visitors)
        pthread_cond_wait(&roster.left, &roster.lock);
    dw_list_remove(&cache->roster_link);
    pthread_mutex_unlock(&roster.lock);
}

bool dw_roster_visit(bool (*visit)(struct dowel_cache *cache, void *ctx), void *ctx)
{
    bool done = false;

    pthread_mutex_lock(&roster.lock);
    for (struct dw_link *link = roster.caches.next; !done && link != &roster.caches;
         link = link->next) {
        struct dowel_cache *const cache = DW_CONTAINER(link, struct dowel_cache, roster_link);

        cache->visitors++;
        pthread_mutex_unlock(&roster.lock);
        done = visit(cache, ctx);
        pthread_mutex_lock(&roster.lock);
        cache->visitors--;
        pthread_cond_broadcast(&roster.left);
    }
    pthread_mutex_unlock(&roster.lock);
    return done;
}
