#include "base/error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

static DW_THREAD_LOCAL char *message;
static DW_THREAD_LOCAL bool message_lost;
static pthread_key_t message_key;
static bool have_key;

static void free_message(void *buffer)
{
    free(buffer);
    message = NULL;
}

static void create_key(void)
{
    have_key = pthread_key_create(&message_key, free_message) == 0;
}

static void store(const char *head, const char *tail)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char text[DW_MESSAGE_MAX];

    if (!message) {
        pthread_once(&once, create_key);
        message = malloc(DW_MESSAGE_MAX);
        message_lost = !message;
        if (!message)
            return;
        if (have_key)
            pthread_setspecific(message_key, message);
    }
    /* Through a copy, because either half may be the current message. */
    if (snprintf(text, sizeof(text), "%s%s%s", head, tail ? ": " : "", tail ? tail : "") < 0)
        text[0] = '\0';
    memcpy(message, text, strlen(text) + 1);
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
    char *const before = message;

    message = buffer;
    return before;
}

void dw_publish(const char *operation)
{
    store(operation, dowel_last_error());
    dw_log(DOWEL_LOG_ERROR, "%s", dowel_last_error());
}

const char *dowel_last_error(void)
{
    if (message)
        return message;
    return message_lost ? "out of memory, even for the text of this error" : "";
}
