#include "util/log.h"

#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/setting.h"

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
    const char *const value = dw_setting_text("DOWEL_LOG");

    if (!value)
        return 0;
    for (size_t level = 0; level < DW_COUNT(level_names); level++)
        if (dw_setting_is(value, level_names[level]))
            return (int)level;
    return -1;
}

static DW_PRINTF(3, 0) void emit(enum dowel_log_level level, const char *label, const char *format,
                                 va_list args)
{
    char text[1024];
    int cancel_state;
    void *ctx;
    dowel_log_fn *const fn = read_sink(&ctx);

    if (!fn && !label)
        return;

    /* Not fprintf(), which takes 8 KiB of stack on an unbuffered stream. */
    const size_t head =
        fn ? 0 : (size_t)snprintf(text, sizeof(text), "dowel[%d] %s: ", (int)getpid(), label);

    vsnprintf(text + head, sizeof(text) - head - 1, format, args);
    if (!fn)
        memcpy(text + strlen(text), "\n", 2);

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (fn)
        fn(ctx, level, text);
    else
        fputs(text, stderr);
    pthread_setcancelstate(cancel_state, &cancel_state);
}

void dw_log(enum dowel_log_level level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    emit(level, !sink && (int)level <= dw_log_threshold() ? level_names[level] : NULL, format,
         args);
    va_end(args);
}

void dw_warn(const char *format, ...)
{
    const char *const value = getenv("DOWEL_LOG");
    va_list args;

    va_start(args, format);
    emit(DOWEL_LOG_INFO, value && *value && !dw_log_threshold() ? NULL : "warning", format, args);
    va_end(args);
}
