/* The layer that knows a cause states it with dw_fail(). The public function then adds its own
 * name with dw_report(), which also logs the sentence. */
#ifndef DW_UTIL_ERROR_H
#define DW_UTIL_ERROR_H

#include <dowel/base.h>

#include "util/compiler.h"

enum { DW_MESSAGE_MAX = 512 };

DW_COLD DW_PRINTF(1, 2) void dw_explain(const char *format, ...);
/* Appends errno's text, and returns errno. */
DW_COLD DW_PRINTF(1, 2) int dw_explain_errno(const char *format, ...);
DW_COLD void dw_publish(const char *operation);

/* Have this thread's messages go to a buffer of DW_MESSAGE_MAX. Returns what to restore. */
char *dw_error_swap(char *buffer);

static inline int dw_negate_errno(int code)
{
    const int err = -code;

    return err < 0 ? err : -EIO;
}

/* Macros, so that compilers and analysers see that the result is not 0. */
#define dw_fail(err, ...) (dw_explain(__VA_ARGS__), (err))
#define dw_fail_errno(...) dw_negate_errno(dw_explain_errno(__VA_ARGS__))
#define dw_fail_null(name) dw_fail(-EINVAL, "%s is NULL", name)
#define dw_fail_alloc(what) dw_fail(-ENOMEM, "out of memory for %s", what)

static inline int dw_report(const char *operation, int err)
{
    if (dw_unlikely(err < 0))
        dw_publish(operation);
    return err;
}

#endif
