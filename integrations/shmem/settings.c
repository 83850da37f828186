/* The standard's environment variables. */
#include <ctype.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime.h"

static const char blanks[] = " \t\n\v\f\r";

static const char *setting(const char *name)
{
    char variable[32];

    snprintf(variable, sizeof(variable), "SHMEM_%s", name);

    const char *const value = getenv(variable);

    snprintf(variable, sizeof(variable), "SMA_%s", name);
    return value ? value : getenv(variable);
}

static bool means_bytes(const char *unit)
{
    const size_t len = strcspn(unit, blanks);

    return !unit[len + strspn(unit + len, blanks)] && strncasecmp(unit, "bytes", len) == 0;
}

/* A number, perhaps with a fraction, and then perhaps a unit. After k, m, g or t anything goes. */
static bool parse_size(const char *text, size_t *size)
{
    static const char suffixes[] = "kmgt";
    /* The program's own locale may write a fraction with a comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *end;

    if (!plain)
        return false;

    long double bytes = strtold_l(text, &end, plain);

    freelocale(plain);
    if (end == text)
        return false;
    end += strspn(end, blanks);
    if (!means_bytes(end)) {
        const char *const suffix = strchr(suffixes, tolower((unsigned char)*end));

        if (!suffix)
            return false;
        bytes *= (long double)((uint64_t)1024 << 10 * (suffix - suffixes));
    }
    if (!(bytes >= 0 && bytes <= (long double)PTRDIFF_MAX))
        return false;
    *size = (size_t)bytes;
    *size += (long double)*size < bytes;
    return true;
}

bool dws_settings_read(size_t *heap_size)
{
    const char *const size = setting("SYMMETRIC_SIZE");

    dws.debug = setting("DEBUG") != NULL;
    *heap_size = 0;
    if (!size || !size[strspn(size, blanks)] || parse_size(size, heap_size))
        return true;
    fprintf(stderr,
            "OpenSHMEM: SHMEM_SYMMETRIC_SIZE is \"%s\"; use a size such as 512m or 1.5g, or leave "
            "it unset\n",
            size);
    return false;
}

void dws_settings_print(void)
{
    static const struct {
        const char *name;
        const char *effect;
    } variables[] = {
        {"VERSION", "Prints the library's version at the start"},
        {"INFO", "Prints this text"},
        {"SYMMETRIC_SIZE", "The heap to reserve at the start, such as 512m. It grows beyond that"},
        {"DEBUG", "Reports each segment of symmetric memory, and ends with abort() on an error"},
    };
    const bool info = setting("INFO") != NULL;

    if (!info && !setting("VERSION"))
        return;
    printf("%s %s, OpenSHMEM %d.%d\n", SHMEM_VENDOR_STRING, dowel_version(), SHMEM_MAJOR_VERSION,
           SHMEM_MINOR_VERSION);
    for (size_t i = 0; info && i < sizeof(variables) / sizeof(*variables); i++) {
        const char *const value = setting(variables[i].name);

        printf("SHMEM_%-15s %-8s %s\n", variables[i].name, value ? value : "unset",
               variables[i].effect);
    }
    fflush(stdout);
}

void dws_debug(const char *format, ...)
{
    char text[512];
    va_list args;

    if (!dws.debug)
        return;

    DWS_NO_CANCEL();

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "OpenSHMEM: PE %d: %s\n", dws.pe, text);
}
