#include "holdings.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "support/expect.h"

/* All of Dowel's sockets close on exec. */
static bool is_libfabrics_connection(int fd)
{
    socklen_t len = sizeof(int);
    int listens;

    return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &len) == 0 && !listens &&
           !(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

static long count_open(bool all)
{
    DIR *const folder = opendir("/proc/self/fd");
    long count = 0;

    EXPECT(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += all || !is_libfabrics_connection(atoi(entry->d_name));
    closedir(folder);
    return count;
}

long count_descriptors(void)
{
    return count_open(true);
}

long count_own_descriptors(void)
{
    return count_open(false);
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
