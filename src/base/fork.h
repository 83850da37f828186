/* Tells an object's process from its forked children, without a system call. */
#ifndef DW_BASE_FORK_H
#define DW_BASE_FORK_H

#include <stdbool.h>
#include <stdint.h>

/* Grows in each child, and only while the child has one thread. */
extern uint32_t dw_fork_depth __attribute__((visibility("hidden")));

/* Have forked children call reset, to drop state that another thread may have been changing. Each
 * caller has its own `registered`, at first false. */
int dw_fork_reset(_Atomic bool *registered, void (*reset)(void));

/* Start counting. Call before dw_fork_depth is first stored anywhere. */
int dw_fork_watch(void);

#endif
