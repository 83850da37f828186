/* A thread that lets go of memory which has been freed, since the driver tells nobody of a free. */
#ifndef DW_GPU_SWEEPER_H
#define DW_GPU_SWEEPER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "util/clock.h"

/* Two of these stay within the second that the manual promises. */
#define DW_SWEEP_PERIOD (400 * DW_MS)

/* Starts zeroed, but for the first two. */
struct dw_sweeper {
    bool (*sweep)(void *ctx); /* Tells whether anything is left for the next time. */
    void *ctx;
    _Atomic uint32_t state; /* Sequentially consistent. */
    pthread_t thread;
};

/* Have it sweep once a period, until nothing is left. One caller at a time. */
int dw_sweeper_wake(struct dw_sweeper *sweeper);

/* Join the thread, if there is one. */
void dw_sweeper_stop(struct dw_sweeper *sweeper);

#endif
