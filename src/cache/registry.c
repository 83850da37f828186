#include "cache/registry.h"

#include "os/cancel.h"
#include "os/fork.h"

static struct {
    pthread_mutex_t lock; /* Guards the rest, and each member's place. Never held with another. */
    pthread_cond_t left;
    struct dw_link caches;
    struct dw_link keepers;
} registry = {PTHREAD_MUTEX_INITIALIZER,
              PTHREAD_COND_INITIALIZER,
              {&registry.caches, &registry.caches},
              {&registry.keepers, &registry.keepers}};

DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&registry.lock, NULL);
    pthread_cond_init(&registry.left, NULL);
    dw_list_init(&registry.caches);
    dw_list_init(&registry.keepers);
}

static int add(struct dw_link *list, struct dw_registered *member)
{
    const int err = forget_parent_register();

    if (err)
        return err;
    pthread_mutex_lock(&registry.lock);
    dw_list_append(list, &member->link);
    pthread_mutex_unlock(&registry.lock);
    return 0;
}

static void take_out(struct dw_registered *member)
{
    DW_NO_CANCEL();
    pthread_mutex_lock(&registry.lock);
    while (member->visitors)
        pthread_cond_wait(&registry.left, &registry.lock);
    dw_list_remove(&member->link);
    pthread_mutex_unlock(&registry.lock);
}

/* Leave the member that is being visited, if any, and begin a visit to the next, if wanted. */
static struct dw_registered *move_on(struct dw_link *list, struct dw_registered *from, bool wanted)
{
    pthread_mutex_lock(&registry.lock);

    struct dw_link *const next = from ? from->link.next : list->next;
    struct dw_registered *const to =
        wanted && next != list ? DW_CONTAINER(next, struct dw_registered, link) : NULL;

    if (to)
        to->visitors++;
    if (from) {
        from->visitors--;
        pthread_cond_broadcast(&registry.left);
    }
    pthread_mutex_unlock(&registry.lock);
    return to;
}

int dw_registry_add(struct dowel_cache *cache)
{
    return add(&registry.caches, &cache->registered);
}

void dw_registry_remove(struct dowel_cache *cache)
{
    take_out(&cache->registered);
}

bool dw_registry_visit(bool (*visit)(struct dowel_cache *cache, void *ctx), void *ctx)
{
    bool done = false;

    for (struct dw_registered *at = NULL; (at = move_on(&registry.caches, at, !done));)
        done = visit(DW_CONTAINER(at, struct dowel_cache, registered), ctx);
    return done;
}

int dw_registry_add_keeper(struct dw_keeper *keeper)
{
    return add(&registry.keepers, &keeper->registered);
}

void dw_registry_remove_keeper(struct dw_keeper *keeper)
{
    take_out(&keeper->registered);
}

bool dw_registry_visit_keepers(bool (*visit)(struct dw_keeper *keeper, void *ctx), void *ctx)
{
    bool done = false;

    for (struct dw_registered *at = NULL; (at = move_on(&registry.keepers, at, !done));)
        done = visit(DW_CONTAINER(at, struct dw_keeper, registered), ctx);
    return done;
}
