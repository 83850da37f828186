#ifndef DW_UTIL_PARSE_H
#define DW_UTIL_PARSE_H

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

/* Read a whole string as a decimal number from low to high. NULL is no number. */
static inline bool dw_parse_int(const char *text, int low, int high, int *value)
{
    char *end;

    if (!text)
        return false;
    errno = 0;

    const long number = strtol(text, &end, 10);

    if (errno || end == text || *end || number < low || number > high)
        return false;
    *value = (int)number;
    return true;
}

#endif
