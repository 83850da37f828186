#include "util/clock.h"

#include <pthread.h>

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * DW_SECOND + (uint64_t)now.tv_nsec;
}

uint64_t dw_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t dw_now_roughly(void)
{
    return read_clock(CLOCK_MONOTONIC_COARSE);
}

void dw_sleep(uint64_t ns)
{
    const struct timespec length = dw_timespec(ns);
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    nanosleep(&length, NULL);
    pthread_setcancelstate(state, &state);
}
