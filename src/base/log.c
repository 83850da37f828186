#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* Guards the pair below. Never held during the callback. */
static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static dowel_log_fn *sink;
static void *sink_ctx;

static const char *const level_names[] = {"off", "error", "info"};

void dowel_set_log(dowel_log_fn *fn, void *ctx)
{
    pthread_mutex_lock(&sink_lock);
    sink = fn;
    sink_ctx = ctx;
    pthread_mutex_unlock(&sink_lock);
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

    pthread_mutex_lock(&sink_lock);
    dowel_log_fn *const fn = sink;
    void *const ctx = sink_ctx;
    pthread_mutex_unlock(&sink_lock);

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
