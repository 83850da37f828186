#include "cache/uffd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "os/fd.h"
#include "util/error.h"

/* From Linux 5.7 to 6.1, which older headers lack. USER_MODE_ONLY needs no privilege. */
struct continue_request {
    uint64_t start, len, mode, mapped;
};

#define CONTINUE _IOWR(UFFDIO, 0x07, struct continue_request)
#define DEVICE_NEW _IO(UFFDIO, 0x00)

enum { MODE_WRITEPROTECT = 2, USER_MODE_ONLY = 1, FLAGS = O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY };

/* A container can be given the device with no change to its seccomp profile. Keeps errno. */
static int ask_device(void)
{
    const int refusal = errno;
    int device = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);
    const int fd = device < 0 ? -1 : ioctl(device, DEVICE_NEW, (unsigned long)FLAGS);

    dw_close(&device);
    errno = refusal;
    return fd;
}

int dw_uffd_open(int *fd)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};

    *fd = (int)syscall(SYS_userfaultfd, FLAGS);
    if (*fd < 0)
        *fd = ask_device();
    if (*fd >= 0 && dw_fd_lift(fd) && ioctl(*fd, UFFDIO_API, &api) == 0)
        return 0;

    const int err = dw_fail_errno("userfaultfd is unavailable (it needs Linux 5.15, and either a "
                                  "seccomp profile that allows it or /dev/userfaultfd)");

    dw_close(fd);
    return err;
}

/* The request is for memory that a file backs, so here it only fails. But the kernel first checks
 * for events, and then for the mapping. It does not promise that order, so the watcher tests it. */
enum dw_probe dw_uffd_probe(int fd, uintptr_t lo, uintptr_t hi)
{
    struct continue_request request = {.start = lo, .len = hi - lo};

    switch (ioctl(fd, CONTINUE, &request) ? errno : 0) {
    case EINVAL:
    case EFAULT: /* Whole huge pages, which it then looked for in the page cache. */
        return DW_PROBE_WATCHED;
    case ENOENT:
        return DW_PROBE_UNWATCHED;
    case EAGAIN:
        return DW_PROBE_BUSY;
    default:
        return DW_PROBE_FAILED;
    }
}

/* Write-protect mode with nothing protected causes no faults. Missing mode would make the kernel's
 * own accesses to fresh pages fail. */
bool dw_uffd_register(int fd, uintptr_t lo, uintptr_t hi)
{
    struct uffdio_register request = {.range = {lo, hi - lo}, .mode = MODE_WRITEPROTECT};

    return ioctl(fd, UFFDIO_REGISTER, &request) == 0;
}

/* Older kernels let any descriptor remove a watch, but only its owner may repeat one. */
bool dw_uffd_unregister(int fd, uintptr_t lo, uintptr_t hi)
{
    struct uffdio_range range = {lo, hi - lo};

    return dw_uffd_register(fd, lo, hi) && ioctl(fd, UFFDIO_UNREGISTER, &range) == 0;
}
