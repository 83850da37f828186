/* No call into Dowel is a cancellation point: a thread that ended inside one would leave locks held
 * or a collective half done. So whatever may reach one, be it a system call, a driver or the
 * program's callback, runs with cancellation disabled. Each change costs an atomic instruction, so
 * it is made where the slow work starts, and not on a fast path. */
#ifndef DW_OS_CANCEL_H
#define DW_OS_CANCEL_H

#include <pthread.h>

/* Returns the state to restore. Pairs may nest. Neither function changes errno. */
static inline int dw_cancel_disable(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

/* A pending cancellation then acts at the program's next cancellation point. */
static inline void dw_cancel_restore(int state)
{
    pthread_setcancelstate(state, &state);
}

static inline void dw_cancel_restore_from(const int *state)
{
    dw_cancel_restore(*state);
}

/* Disable cancellation until the end of the enclosing block. */
#define DW_NO_CANCEL() \
    __attribute__((cleanup(dw_cancel_restore_from), unused)) const int cancel_ = dw_cancel_disable()

#endif
