#ifndef DW_OS_FD_H
#define DW_OS_FD_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

#include "os/cancel.h"

static inline bool dw_out_of_descriptors(int err)
{
    return err == -EMFILE || err == -ENFILE;
}

/* Close *fd unless it is -1, and set it to -1. */
static inline void dw_close(int *fd)
{
    DW_NO_CANCEL();
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Move a lasting descriptor off 0, 1 and 2, where the program's own I/O would reach it. False, with
 * errno set, leaves it as it was. */
static inline bool dw_fd_lift(int *fd)
{
    if (*fd > STDERR_FILENO)
        return true;

    const int moved = fcntl(*fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    if (moved < 0)
        return false;
    dw_close(fd);
    *fd = moved;
    return true;
}

#endif
