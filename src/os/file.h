#ifndef DW_OS_FILE_H
#define DW_OS_FILE_H

#include <stddef.h>

#include "os/fd.h"

/* Read the start of a small file of /proc or /sys as a string, and give its length. A file that
 * cannot be read gives the empty string. */
static inline size_t dw_read_file(const char *path, char *text, size_t size)
{
    DW_NO_CANCEL();
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t got = fd < 0 ? 0 : read(fd, text, size - 1);
    const size_t len = got > 0 ? (size_t)got : 0;

    dw_close(&fd);
    text[len] = '\0';
    return len;
}

#endif
