/* A thread that ends `dowel check` in time, whatever a provider does, and tells where it was. */
#ifndef CLI_CHECK_WATCHDOG_H
#define CLI_CHECK_WATCHDOG_H

#include <stddef.h>
#include <stdint.h>

/* The process exits with 1 before this dw_now(). */
int watchdog_start(uint64_t deadline);
void watchdog_stop(void);

void watchdog_set_rank(int rank);

/* step is borrowed. */
void watchdog_enter(const char *step, size_t len);

enum { NO_TARGET = -1 };

/* Bracket calls on another rank's part. A rank that is stuck elsewhere only waits for others. */
void watchdog_set_target(int rank);

#endif
