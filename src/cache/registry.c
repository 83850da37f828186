#include "cache/registry.h"

#include "os/cancel.h"
#include "os/fork.h"

static struct {
    pthread_mutex_t lock; /* Guards the rest, and each cache's visitors. Never held with another. */
    pthread_cond_t left;
    struct dw_link caches;
} registry = {
    PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, {&registry.caches, &registry.caches}};

DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&registry.lock, NULL);
    pthread_cond_init(&registry.left, NULL);
    dw_list_init(&registry.caches);
}

int dw_registry_add(struct dowel_cache *cache)
{
    const int err = forget_parent_register();

    if (err)
        return err;
    pthread_mutex_lock(&registry.lock);
    dw_list_append(&registry.caches, &cache->registry_link);
    pthread_mutex_unlock(&registry.lock);
    return 0;
}

void dw_registry_remove(struct dowel_cache *cache)
{
    DW_NO_CANCEL();
    pthread_mutex_lock(&registry.lock);
    while (cache->visitors)
        pthread_cond_wait(&registry.left, &registry.lock);
    dw_list_remove(&cache->registry_link);
    pthread_mutex_unlock(&registry.lock);
}

bool dw_registry_visit(bool (*visit)(struct dowel_cache *cache, void *ctx), void *ctx)
{
    bool done = false;

    pthread_mutex_lock(&registry.lock);
    for (struct dw_link *link = registry.caches.next; !done && link != &registry.caches;
         link = link->next) {
        struct dowel_cache *const cache = DW_CONTAINER(link, struct dowel_cache, registry_link);

        cache->visitors++;
        pthread_mutex_unlock(&registry.lock);
        done = visit(cache, ctx);
        pthread_mutex_lock(&registry.lock);
        cache->visitors--;
        pthread_cond_broadcast(&registry.left);
    }
    pthread_mutex_unlock(&registry.lock);
    return done;
}
