/* A rank that counts its requests to a PMI-1 launcher, and that may spoil the sharing of entries.
 *
 * Usage: counted_rank [unshared | wrong-secret | fetcher-dies NEW_FOLDER | bad-setting]
 */
#include <dowel/dowel.h>

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "boot/launcher.h"

static const char *part = "";
static const char *folder = "";
static int gathers, gets, mappings;
static bool fenced; /* The last request was a barrier. */

static bool playing(const char *name)
{
    return strcmp(part, name) == 0;
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's names
int __real_dw_pmi_send(int fd, const char *line);
int __real_memfd_create(const char *name, unsigned flags);
void *__real_mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset);
int __real_dw_unix_send(int fd, const void *data, size_t len, const int *fds, size_t nfds,
                        uint64_t deadline);
__typeof__(__real_dw_pmi_send) __wrap_dw_pmi_send;
__typeof__(__real_memfd_create) __wrap_memfd_create;
__typeof__(__real_mmap) __wrap_mmap;
__typeof__(__real_dw_unix_send) __wrap_dw_unix_send;

int __wrap_dw_pmi_send(int fd, const char *line)
{
    gathers += strstr(line, "cmd=put ") && !strstr(line, "-socket");
    gets += strstr(line, "cmd=get ") != NULL;
    fenced = strstr(line, "cmd=barrier_in");
    return __real_dw_pmi_send(fd, line);
}

int __wrap_memfd_create(const char *name, unsigned flags)
{
    const bool table = strcmp(name, "dowel-table") == 0;

    /* Only the first: a late rank may take its place. */
    if (table && playing("fetcher-dies") && mkdir(folder, 0700) == 0)
        raise(SIGKILL);
    if (table && playing("unshared")) {
        errno = EMFILE;
        return -1;
    }
    return __real_memfd_create(name, flags);
}

void *__wrap_mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    void *const result = __real_mmap(addr, len, prot, flags, fd, offset);

    if (flags == (MAP_PRIVATE | MAP_FIXED))
        mappings += result == addr;
    return result;
}

/* Between an allgather's first get and its last barrier, all that a rank sends is the secret. */
int __wrap_dw_unix_send(int fd, const void *data, size_t len, const int *fds, size_t nfds,
                        uint64_t deadline)
{
    static const uint64_t guess[2] = {1, 2};
    const bool spoiled = playing("wrong-secret") && !fenced && len == sizeof(guess);

    return __real_dw_unix_send(fd, spoiled ? guess : data, len, fds, nfds, deadline);
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)

/* As if all were well, since a launcher may drop the others' output once a rank has failed. */
_Noreturn static void leave_after_failure(void)
{
    printf("failed: %s\n", dowel_last_error());
    fflush(stdout);
    dw_launcher_pmi.disconnect(UINT64_MAX);
    _Exit(0);
}

int main(int argc, char **argv)
{
    const char *const rank = getenv("PMI_RANK");
    struct dowel_team *world;

    if (argc > 1)
        part = argv[1];
    if (argc > 2)
        folder = argv[2];
    if (playing("bad-setting") && rank && strcmp(rank, "5") == 0)
        setenv("DOWEL_TRANSPORT", "pigeon", 1);
    if (dowel_init(NULL, &world))
        leave_after_failure();
    printf("joined after %d allgathers, %d gets, %d mappings\n", gathers, gets, mappings);
    return dowel_finalize(world) != 0;
}
