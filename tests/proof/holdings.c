#include "holdings.h"

#include <dirent.h>

#include "support/expect.h"

long count_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    long count = 0;

    EXPECT(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

long count_mappings(void)
{
    FILE *const file = fopen("/proc/self/maps", "r");
    long count = 0;

    EXPECT(file);
    for (int c; (c = getc(file)) != EOF;)
        count += c == '\n';
    fclose(file);
    return count;
}

long resident_kib(void)
{
    FILE *const file = fopen("/proc/self/statm", "r");
    char line[128];

    EXPECT(file && fgets(line, sizeof(line), file));
    fclose(file);
    return strtol(strchr(line, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}
