#include "cache/watching.h"

#include <dlfcn.h>

#include "cache/unpinner.h"
#include "cache/watcher.h"
#include "cache/watches.h"
#include "os/fork.h"

static struct dw_signals own_signals;

static struct {
    pthread_mutex_t lock; /* Guards the rest. Taken before any other. */
    size_t caches;
    struct dw_hooks *hooks;
} watching = {.lock = PTHREAD_MUTEX_INITIALIZER};

DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&watching.lock, NULL);
    watching.caches = 0;
}

static int start(struct dw_signals *signals)
{
    int err = dw_watcher_start(signals);

    if (err)
        return err;
    err = dw_watches_init();
    if (!err)
        err = dw_unpinner_start(signals);
    if (err)
        dw_watcher_stop();
    return err;
}

int dw_watching_join(struct dw_hooks **hooks, struct dw_signals **signals)
{
    /* Outside the lock, which a library's constructor may want while it holds the loader's. */
    struct dw_hooks *const found = dlsym(RTLD_DEFAULT, DW_HOOKS_SYMBOL);
    int err = forget_parent_register();

    if (err)
        return err;
    pthread_mutex_lock(&watching.lock);
    if (!watching.caches)
        watching.hooks = found;

    struct dw_signals *const shared = watching.hooks ? &watching.hooks->signals : &own_signals;

    if (!watching.caches)
        err = start(shared);
    if (!err) {
        watching.caches++;
        *hooks = watching.hooks;
        *signals = shared;
    }
    pthread_mutex_unlock(&watching.lock);
    return err;
}

void dw_watching_leave(void)
{
    pthread_mutex_lock(&watching.lock);
    if (--watching.caches) {
        dw_watches_sweep();
    } else {
        dw_unpinner_stop();
        dw_watches_remove_all();
        dw_watcher_stop();
    }
    pthread_mutex_unlock(&watching.lock);
}
