#include "os/memory_limits.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "os/cancel.h"
#include "util/compiler.h"

/* The names that one version of cgroups uses. */
struct hierarchy {
    const char *filesystem;
    const char *controller; /* NULL in version 2, which has one hierarchy for all. */
    const char *limit;
    const char *usage;
    const char *file_pages[2]; /* Page cache, which the kernel reclaims before it kills. */
};

static const struct hierarchy hierarchies[] = {
    {"cgroup2", NULL, "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {"cgroup",
     "memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

/* Version 1 writes "no limit" as a number just below 2^63. */
#define UNLIMITED ((uint64_t)1 << 62)

static FILE *open_in(const char *dir, const char *name)
{
    char *path;

    if (asprintf(&path, "%s/%s", dir, name) < 0)
        return NULL;

    FILE *const file = fopen(path, "re");

    free(path);
    return file;
}

/* The number after key on the first line that starts with key, or else fallback. */
static uint64_t read_number(const char *dir, const char *name, const char *key, uint64_t fallback)
{
    FILE *const file = open_in(dir, name);
    const size_t key_len = strlen(key);
    uint64_t number = fallback;
    char line[128];

    if (!file)
        return fallback;
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, key, key_len) == 0) {
            char *end;
            const uint64_t value = strtoull(line + key_len, &end, 10);

            if (end != line + key_len)
                number = value;
            break;
        }
    }
    fclose(file);
    return number;
}

static bool list_has(const char *list, const char *word)
{
    const size_t len = strlen(word);

    for (const char *at = strstr(list, word); at; at = strstr(at + 1, word))
        if ((at == list || at[-1] == ',') && (at[len] == ',' || at[len] == '\0'))
            return true;
    return false;
}

/* Lines read "number:controllers:path". The caller frees the result. */
static char *own_cgroup(const char *proc, const struct hierarchy *kind)
{
    FILE *const file = open_in(proc, "self/cgroup");
    char *line = NULL;
    char *path = NULL;
    size_t capacity = 0;

    if (!file)
        return NULL;
    while (!path && getline(&line, &capacity, file) > 0) {
        char *rest = line;

        strsep(&rest, ":");

        const char *const controllers = strsep(&rest, ":");

        if (rest && (kind->controller ? list_has(controllers, kind->controller) : !*controllers))
            path = strndup(rest, strcspn(rest, "\n"));
    }
    free(line);
    fclose(file);
    return path;
}

/* If this line of mountinfo shows the cgroup, write its folder to dir and return the length of the
 * mount point. Lines read "id parent device root point ... - filesystem source options". */
static size_t locate(char *line, const struct hierarchy *kind, const char *cgroup, char *dir)
{
    char *tail = strstr(line, " - ");
    const char *head[5];

    if (!tail)
        return 0;
    *tail = '\0';
    tail += 3;
    for (size_t i = 0; i < DW_COUNT(head); i++)
        head[i] = strsep(&line, " ");

    const char *const filesystem = strsep(&tail, " ");

    strsep(&tail, " ");

    const char *const options = strsep(&tail, "\n");

    if (!head[4] || !options || strcmp(filesystem, kind->filesystem) != 0 ||
        (kind->controller && !list_has(options, kind->controller)))
        return 0;

    /* A container sees only the subtree below root. */
    const size_t skip = strcmp(head[3], "/") == 0 ? 0 : strlen(head[3]);

    if (strncmp(cgroup, head[3], skip) != 0 || (cgroup[skip] != '/' && cgroup[skip] != '\0'))
        return 0;

    const char *const below = strcmp(cgroup + skip, "/") == 0 ? "" : cgroup + skip;

    return snprintf(dir, PATH_MAX, "%s%s", head[4], below) < PATH_MAX ? strlen(head[4]) : 0;
}

static size_t find_folder(const char *proc, const struct hierarchy *kind, char *dir)
{
    char *const cgroup = own_cgroup(proc, kind);
    FILE *const file = cgroup ? open_in(proc, "self/mountinfo") : NULL;
    char *line = NULL;
    size_t capacity = 0;
    size_t top = 0;

    if (file) {
        while (!top && getline(&line, &capacity, file) > 0)
            top = locate(line, kind, cgroup, dir);
        fclose(file);
    }
    free(line);
    free(cgroup);
    return top;
}

static void add_cgroup(const struct hierarchy *kind, const char *dir,
                       struct dw_memory_limits *memory)
{
    const uint64_t limit = read_number(dir, kind->limit, "", UNLIMITED);
    struct stat folder;

    if (limit >= UNLIMITED || stat(dir, &folder))
        return;

    uint64_t used = read_number(dir, kind->usage, "", 0);

    for (size_t i = 0; i < DW_COUNT(kind->file_pages); i++)
        used -= dw_min(used, read_number(dir, "memory.stat", kind->file_pages[i], 0));

    const uint64_t left = limit - dw_min(limit, used);
    struct dw_limit *loosest = &memory->limits[1];

    for (size_t i = 2; i < DW_MAX_LIMITS; i++)
        if (memory->limits[i].left > loosest->left)
            loosest = &memory->limits[i];
    if (left < loosest->left)
        *loosest = (struct dw_limit){.id = folder.st_ino, .left = left};
}

static uint64_t machine_left(const char *proc)
{
    const uint64_t kib = read_number(proc, "meminfo", "MemAvailable:", UINT64_MAX);
    struct sysinfo info;

    if (kib != UINT64_MAX)
        return kib * DW_KIB;
    return sysinfo(&info) ? UINT64_MAX : (uint64_t)info.totalram * info.mem_unit;
}

void dw_memory_limits_read(const char *proc, struct dw_memory_limits *memory)
{
    DW_NO_CANCEL();
    memory->limits[0] = (struct dw_limit){.id = DW_LIMIT_MACHINE, .left = machine_left(proc)};
    for (size_t i = 1; i < DW_MAX_LIMITS; i++)
        memory->limits[i] = (struct dw_limit){.left = UINT64_MAX};

    for (size_t i = 0; i < DW_COUNT(hierarchies); i++) {
        char dir[PATH_MAX];
        const size_t top = find_folder(proc, &hierarchies[i], dir);

        while (top) {
            char *const slash = strrchr(dir + top, '/');

            add_cgroup(&hierarchies[i], dir, memory);
            if (!slash)
                break;
            *slash = '\0';
        }
    }
}

uint64_t dw_page_tables_for(uint64_t bytes)
{
    return bytes / ((uint64_t)getpagesize() / sizeof(uint64_t));
}

/* Either bound alone can be far too high: tables outlive their pages, and huge pages need none. */
uint64_t dw_shared_page_tables(const char *proc)
{
    DW_NO_CANCEL();
    const uint64_t all = read_number(proc, "self/status", "VmPTE:", 0);
    const uint64_t own = dw_page_tables_for(read_number(proc, "self/status", "RssAnon:", 0));
    const uint64_t shared = dw_page_tables_for(read_number(proc, "self/status", "RssShmem:", 0));

    return dw_min(all - dw_min(all, own), shared) * DW_KIB;
}
