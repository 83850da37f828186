#include "cgroup.h"

#include <sys/stat.h>

static char cgroup[512];

static bool write_setting(const char *name, size_t value)
{
    char path[600];

    snprintf(path, sizeof(path), "%s/%s", cgroup, name);

    FILE *const file = fopen(path, "r+");

    return file && (fprintf(file, "%zu\n", value) > 0) + (fclose(file) == 0) == 2;
}

bool make_cgroup(size_t limit)
{
    FILE *const file = fopen("/proc/self/cgroup", "r");
    bool made = false;
    char line[400];

    while (file && !made && fgets(line, sizeof(line), file)) {
        const char *const old = strstr(line, ":memory:");

        line[strcspn(line, "\n")] = '\0';
        if (!old && strncmp(line, "0::", 3) != 0)
            continue;
        snprintf(cgroup, sizeof(cgroup), "/sys/fs/cgroup%s%s/dowel-test-%d", old ? "/memory" : "",
                 old ? old + 8 : line + 3, (int)getpid());
        if (mkdir(cgroup, 0755))
            continue;
        made = write_setting(old ? "memory.limit_in_bytes" : "memory.max", limit);
        if (!made)
            rmdir(cgroup);
    }
    if (file)
        fclose(file);
    return made;
}

int remove_cgroup(void **state)
{
    (void)state;
    rmdir(cgroup);
    return 0;
}

void enter_cgroup(void)
{
    EXPECT(write_setting("cgroup.procs", (size_t)getpid()));
}
