/*
 * MPI's launchers count a process that does not disconnect as failed, whatever its status. Dowel
 * disconnects only after dowel_finalize, and an MPI in the program only in MPI_Finalize. Neither
 * can run after shmem_global_exit, since other threads are still at work.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime.h"

enum {
    REPLY_MS = 1000,
    MOST_CONNECTIONS = 8, /* PMIx counts those of Dowel, MPI and other libraries. */
};

static int pmi_fd = -1;
static ino_t pmi_inode;

static ino_t socket_inode(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* One that Dowel has not made close-on-exec belongs to a launcher further out. */
void dws_launcher_note(void)
{
    const char *const text = getenv("PMI_FD");
    const int fd = text ? (int)strtol(text, NULL, 10) : -1;

    if (pmi_fd < 0 && socket_inode(fd) && fcntl(fd, F_GETFD) == FD_CLOEXEC) {
        pmi_fd = fd;
        pmi_inode = socket_inode(fd);
    }
}

static void leave_pmi(void)
{
    static const char request[] = "cmd=finalize\n";
    char reply[64];

    /* MPI_Finalize closes it. */
    if (pmi_fd < 0 || socket_inode(pmi_fd) != pmi_inode)
        return;
    if (send(pmi_fd, request, sizeof(request) - 1, MSG_NOSIGNAL) > 0 &&
        poll(&(struct pollfd){.fd = pmi_fd, .events = POLLIN}, 1, REPLY_MS) > 0)
        recv(pmi_fd, reply, sizeof(reply), MSG_DONTWAIT);
    close(pmi_fd);
}

static void leave_pmix(void)
{
    void *const library = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
    void *const symbols[] = {library ? dlsym(library, "PMIx_Initialized") : NULL,
                             library ? dlsym(library, "PMIx_Finalize") : NULL};
    int (*initialized)(void);
    int (*finalize)(const void *info, size_t ninfo);

    if (!symbols[0] || !symbols[1])
        return;
    memcpy(&initialized, &symbols[0], sizeof(initialized));
    memcpy(&finalize, &symbols[1], sizeof(finalize));
    for (int i = 0; i < MOST_CONNECTIONS && initialized(); i++)
        finalize(NULL, 0);
}

void dws_launcher_leave(void)
{
    leave_pmi();
    leave_pmix();
}
