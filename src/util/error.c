#include "util/error.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "util/log.h"
#include "util/thread.h"

static DW_THREAD_LOCAL char *diverted; /* Where messages go in place of the thread's record. */
static DW_THREAD_LOCAL bool message_lost;

static void store(const char *head, const char *tail)
{
    char text[DW_MESSAGE_MAX];

    if (!diverted) {
        message_lost = !dw_thread_register();
        if (message_lost)
            return;
    }
    /* Through a copy, because either half may be the current message. */
    if (snprintf(text, sizeof(text), "%s%s%s", head, tail ? ": " : "", tail ? tail : "") < 0)
        text[0] = '\0';
    memcpy(diverted ? diverted : dw_self->message, text, strlen(text) + 1);
}

void dw_explain(const char *format, ...)
{
    char text[DW_MESSAGE_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    store(text, NULL);
}

int dw_explain_errno(const char *format, ...)
{
    const int code = errno;
    char text[DW_MESSAGE_MAX];
    char reason[128];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    snprintf(reason, sizeof(reason), "%s%s", strerror(code),
             code == EMFILE ? "; raise `ulimit -n`" : "");
    store(text, reason);
    return code;
}

char *dw_error_swap(char *buffer)
{
    char *const before = diverted;

    diverted = buffer;
    return before;
}

void dw_publish(const char *operation)
{
    store(operation, dowel_last_error());
    dw_log(DOWEL_LOG_ERROR, "%s", dowel_last_error());
}

const char *dowel_last_error(void)
{
    if (diverted)
        return diverted;
    return message_lost ? "out of memory, even for the text of this error" : dw_self->message;
}
