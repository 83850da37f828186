#include "base/fork.h"

#include <pthread.h>

#include "base/error.h"

uint32_t dw_fork_depth;
static int watch_error;

static void in_child(void)
{
    dw_fork_depth++;
}

static void watch(void)
{
    watch_error = pthread_atfork(NULL, NULL, in_child);
}

int dw_fork_watch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch);
    return watch_error ? dw_fail_alloc("a fork handler") : 0;
}
