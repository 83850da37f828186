#include "share/worker.h"

#include "os/helper.h"

void dw_worker_init(struct dw_worker *worker, pthread_mutex_t *lock)
{
    *worker = (struct dw_worker){.lock = lock, .changed = PTHREAD_COND_INITIALIZER};
    dw_list_init(&worker->queue);
}

void dw_worker_destroy(struct dw_worker *worker)
{
    pthread_cond_destroy(&worker->changed);
}

bool dw_worker_wake(struct dw_worker *worker, const char *name, void *(*run)(void *), void *ctx)
{
    if (!worker->running)
        worker->running = dw_helper_create(name, run, ctx, &worker->thread) == 0;
    pthread_cond_broadcast(&worker->changed);
    return worker->running;
}

struct dw_link *dw_worker_next(struct dw_worker *worker)
{
    while (worker->running && dw_list_empty(&worker->queue))
        pthread_cond_wait(&worker->changed, worker->lock);
    return worker->running ? worker->queue.next : NULL;
}

void dw_worker_stop(struct dw_worker *worker)
{
    pthread_mutex_lock(worker->lock);

    const bool running = worker->running;

    worker->running = false;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(worker->lock);
    if (running)
        pthread_join(worker->thread, NULL);
}
