#include "options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char units[] = "KMGT";

int refuse(const char *command, const char *format, ...)
{
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "dowel %s: %s; try dowel %s --help\n", command, text, command);
    return EXIT_USAGE;
}

int refuse_option(const char *command, int code, char **argv)
{
    return refuse(command, "%s \"%s\"", code == ':' ? "no value after" : "unknown option",
                  argv[optind - 1]);
}

bool parse_size(const char *text, size_t *size)
{
    char *end;
    double value = strtod(text, &end);

    if (end == text || (size_t)(end - text) != strspn(text, "0123456789."))
        return false;
    end += strspn(end, " ");

    const char *const unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;

    if (unit) {
        value *= (double)((uint64_t)1024 << 10 * (unit - units));
        end += 1 + (tolower((unsigned char)end[1]) == 'i');
    }
    if ((*end && strcasecmp(end, "B") != 0) || value >= 0x1p53 || value != (double)(size_t)value)
        return false;
    *size = (size_t)value;
    return true;
}

struct size_text format_size(size_t size)
{
    struct size_text result;
    size_t steps = 0;

    for (; size && size % 1024 == 0 && units[steps]; steps++)
        size /= 1024;
    if (steps)
        snprintf(result.text, sizeof(result.text), "%zu %ciB", size, units[steps - 1]);
    else
        snprintf(result.text, sizeof(result.text), "%zu B", size);
    return result;
}
