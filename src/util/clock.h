#ifndef DW_UTIL_CLOCK_H
#define DW_UTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

#define DW_US ((uint64_t)1000)
#define DW_MS ((uint64_t)1000000)
#define DW_SECOND (1000 * DW_MS)

/* Monotonic nanoseconds. */
uint64_t dw_now(void);

/* The same, a few milliseconds late, and several times cheaper. */
uint64_t dw_now_roughly(void);

/* May end early. Not a cancellation point. */
void dw_sleep(uint64_t ns);

static inline struct timespec dw_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / DW_SECOND), .tv_nsec = (long)(ns % DW_SECOND)};
}

#endif
