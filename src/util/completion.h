/* The end of some operations: a count, and a first error. */
#ifndef DW_UTIL_COMPLETION_H
#define DW_UTIL_COMPLETION_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. */
struct dw_completion {
    /* Operations that have not ended. Sequentially consistent: 0 shows their work, and the rest. */
    _Atomic uint32_t count;
    _Atomic int error; /* Sequentially consistent: whoever sets it also sets why. */
    char *_Atomic why; /* May stay NULL if memory is short. */
};

static inline void dw_completion_add(struct dw_completion *completion)
{
    completion->count++;
}

/* Record an error, unless there is one. why has no terminator. */
void dw_completion_fail(struct dw_completion *completion, int err, const char *why, size_t len);

/* One operation has ended. Its waiter may free the completion at once. */
static inline void dw_completion_end(struct dw_completion *completion)
{
    completion->count--;
}

/* Takes a completion, in the form that waits ask for. */
static inline bool dw_completion_done(void *completion)
{
    return !((const struct dw_completion *)completion)->count;
}

/* The first error, with its message; or 0. */
int dw_completion_result(const struct dw_completion *completion);

/* The same, and make it as new. The count must be 0. */
int dw_completion_finish(struct dw_completion *completion);

#endif
