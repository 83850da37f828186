/* An endpoint's thread for work that may take too long for a callback. It starts on first need. */
#ifndef DW_SHARE_WORKER_H
#define DW_SHARE_WORKER_H

#include <pthread.h>
#include <stdbool.h>

#include "util/list.h"

struct dw_worker {
    pthread_mutex_t *lock; /* The endpoint's. Guards the rest. */
    struct dw_link queue;
    pthread_cond_t changed;
    pthread_t thread;
    bool running;
};

void dw_worker_init(struct dw_worker *worker, pthread_mutex_t *lock);
void dw_worker_destroy(struct dw_worker *worker);

/* With the lock. Start the thread unless it runs, and tell whether it does. */
bool dw_worker_wake(struct dw_worker *worker, const char *name, void *(*run)(void *), void *ctx);

/* For the thread, with the lock: wait for the queue's first item; or NULL, once it must end. */
struct dw_link *dw_worker_next(struct dw_worker *worker);

void dw_worker_stop(struct dw_worker *worker);

#endif
