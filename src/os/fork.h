/* Tells an object's process from its forked children, without a system call. */
#ifndef DW_OS_FORK_H
#define DW_OS_FORK_H

#include <stdbool.h>
#include <stdint.h>

/* Grows in each child, and only while the child has one thread. */
extern uint32_t dw_fork_depth __attribute__((visibility("hidden")));

int dw_fork_register(_Atomic bool *registered, void (*handler)(void));

/* Defines a function that forked children run, to drop state that another thread may have been
 * changing. It is registered at load, because a fork that is under way skips later handlers. Call
 * name_register() before use all the same: that gives the error, and serves earlier constructors.
 */
#define DW_IN_FORKED_CHILD(name)                                                 \
    static void name(void);                                                      \
    static int name##_register(void)                                             \
    {                                                                            \
        /* Sequentially consistent: true comes after the handler is in place. */ \
        static _Atomic bool registered;                                          \
        return dw_fork_register(&registered, name);                              \
    }                                                                            \
    __attribute__((constructor)) static void name##_at_load(void)                \
    {                                                                            \
        name##_register();                                                       \
    }                                                                            \
    static void name(void)

/* Start counting. Call before dw_fork_depth is first stored anywhere. */
int dw_fork_watch(void);

#endif
