#include "base/fork.h"

#include <pthread.h>

#include "base/error.h"

uint32_t dw_fork_depth;

/* Two threads that race here register twice, which does no harm. */
int dw_fork_reset(_Atomic bool *registered, void (*reset)(void))
{
    if (!*registered && pthread_atfork(NULL, NULL, reset))
        return dw_fail_alloc("a fork handler");
    *registered = true;
    return 0;
}

static void count_fork(void)
{
    dw_fork_depth++;
}

int dw_fork_watch(void)
{
    static _Atomic bool registered;

    return dw_fork_reset(&registered, count_fork);
}
