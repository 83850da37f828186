#include "os/fork.h"

#include <pthread.h>

#include "util/error.h"

uint32_t dw_fork_depth;

/* Two threads that race here register twice, which does no harm. */
int dw_fork_register(_Atomic bool *registered, void (*handler)(void))
{
    if (!*registered && pthread_atfork(NULL, NULL, handler))
        return dw_fail_alloc("a fork handler");
    *registered = true;
    return 0;
}

DW_IN_FORKED_CHILD(count_fork)
{
    dw_fork_depth++;
}

int dw_fork_watch(void)
{
    return count_fork_register();
}
