#include "base/log.h"

#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* A sequence lock, odd while the pair changes. A mutex could be left held in a forked child. All
 * three are sequentially consistent, which keeps the pair's accesses between the version's. */
static _Atomic uint32_t sink_version;
static dowel_log_fn *_Atomic sink;
static void *_Atomic sink_ctx;

/* Only in a child forked in the middle of a change does the version stay odd. */
enum { MOST_TRIES = 100000 };

static const char *const level_names[] = {"off", "error", "info"};

void dowel_set_log(dowel_log_fn *fn, void *ctx)
{
    for (int try = 0; try < MOST_TRIES && atomic_fetch_or(&sink_version, 1) & 1; try++)
        sched_yield();
    sink = fn;
    sink_ctx = ctx;
    sink_version++;
}

static dowel_log_fn *read_sink(void **ctx)
{
    for (int try = 0; try < MOST_TRIES; try++) {
        const uint32_t version = sink_version;
        dowel_log_fn *const fn = sink;

        *ctx = sink_ctx;
        if (version % 2 == 0 && version == sink_version)
            return fn;
        sched_yield();
    }
    return NULL;
}

int dw_log_threshold(void)
{
    const char *const value = getenv("DOWEL_LOG");

    if (!value || !*value)
        return 0;
    for (size_t level = 0; level < DW_COUNT(level_names); level++)
        if (strcasecmp(value, level_names[level]) == 0)
            return (int)level;
    return -1;
}

void dw_log(enum dowel_log_level level, const char *format, ...)
{
    char text[1024];
    va_list args;

    void *ctx;
    dowel_log_fn *const fn = read_sink(&ctx);

    if (!fn && (int)level > dw_log_threshold())
        return;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    if (fn)
        fn(ctx, level, text);
    else
        fprintf(stderr, "dowel[%d] %s: %s\n", (int)getpid(), level_names[level], text);
}
