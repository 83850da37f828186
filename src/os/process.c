#include "os/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/cancel.h"

/* What a record must have. NULL asks for nothing. */
struct pattern {
    const char *start;
    const char *inside[2];
};

static bool matches(const char *record, const struct pattern *pattern)
{
    return (!pattern->start || strncmp(record, pattern->start, strlen(pattern->start)) == 0) &&
           (!pattern->inside[0] || strstr(record, pattern->inside[0])) &&
           (!pattern->inside[1] || strstr(record, pattern->inside[1]));
}

/* The first such record of one of its files. The caller frees it. */
static char *find_record(pid_t pid, const char *name, int separator, struct pattern pattern)
{
    DW_NO_CANCEL();
    char path[64];
    char *record = NULL;
    size_t capacity = 0;
    bool found = false;

    snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);

    FILE *const file = fopen(path, "re");

    if (!file)
        return NULL;
    while (!found && getdelim(&record, &capacity, separator, file) > 0)
        found = matches(record, &pattern);
    fclose(file);
    if (found)
        return record;
    free(record);
    return NULL;
}

static int read_status(pid_t pid, const char *field)
{
    char *const line = find_record(pid, "status", '\n', (struct pattern){.start = field});
    const long value = line ? strtol(line + strlen(field), NULL, 10) : 0;

    free(line);
    return (int)value;
}

pid_t dw_process_parent(pid_t pid)
{
    return read_status(pid, "PPid:");
}

int dw_process_threads(pid_t pid)
{
    return read_status(pid, "Threads:");
}

static bool shares_variable(pid_t pid, const char *name, const char *value)
{
    char start[64];

    snprintf(start, sizeof(start), "%s=", name);

    char *const entry = find_record(pid, "environ", '\0', (struct pattern){.start = start});
    const bool same = entry && strcmp(entry + strlen(start), value) == 0;

    free(entry);
    return same;
}

bool dw_process_shares_variables(pid_t pid, const char *const *names)
{
    for (; *names; names++) {
        const char *const value = getenv(*names);

        if (value && !shares_variable(pid, *names, value))
            return false;
    }
    return true;
}

static bool has_record(pid_t pid, const char *name, int separator, struct pattern pattern)
{
    char *const record = find_record(pid, name, separator, pattern);
    const bool found = record != NULL;

    free(record);
    return found;
}

bool dw_process_has_argument(pid_t pid, const char *text)
{
    return has_record(pid, "cmdline", '\0', (struct pattern){.inside = {text}});
}

bool dw_process_maps(pid_t pid, const char *permissions, const char *path)
{
    return has_record(pid, "maps", '\n', (struct pattern){.inside = {permissions, path}});
}
