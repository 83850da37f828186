#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static _Atomic long countdown;
static const char *_Atomic struck;
static _Atomic long bytes;

void fault_arm(long nth)
{
    struck = NULL;
    countdown = nth;
}

long fault_pause(void)
{
    return atomic_exchange(&countdown, 0);
}

void fault_resume(long paused)
{
    countdown = paused;
}

const char *fault_disarm(void)
{
    countdown = 0;
    return struck;
}

long mapped_bytes(void)
{
    return bytes;
}

static bool strikes(const char *name, int code)
{
    if (countdown <= 0 || --countdown != 0)
        return false;
    struck = name;
    errno = code;
    return true;
}

/* On the 64-bit ABIs, any function of integers and pointers can be called as one of these. */
#define PARAMETERS long a, long b, long c, long d, long e, long f
#define WRAP(name, failure, code)                                                  \
    long __real_##name(PARAMETERS);                                                \
    long __wrap_##name(PARAMETERS)                                                 \
    {                                                                              \
        return strikes(#name, code) ? (failure) : __real_##name(a, b, c, d, e, f); \
    }

WRAP(malloc, 0, ENOMEM)
WRAP(calloc, 0, ENOMEM)
WRAP(realloc, 0, ENOMEM)
WRAP(reallocarray, 0, ENOMEM)
WRAP(aligned_alloc, 0, ENOMEM)
WRAP(strndup, 0, ENOMEM)
WRAP(fopen, 0, EMFILE)
WRAP(opendir, 0, EMFILE)
WRAP(dlopen, 0, ENOMEM)
WRAP(getifaddrs, -1, ENOMEM)
WRAP(pthread_create, EAGAIN, EAGAIN)
WRAP(pthread_atfork, ENOMEM, ENOMEM)
WRAP(pthread_key_create, EAGAIN, EAGAIN)
WRAP(pthread_setspecific, ENOMEM, ENOMEM)
WRAP(accept4, -1, EMFILE)
WRAP(bind, -1, ENOMEM)
WRAP(connect, -1, ENOBUFS)
WRAP(epoll_create1, -1, EMFILE)
WRAP(eventfd, -1, EMFILE)
WRAP(fallocate, -1, ENOSPC)
WRAP(fchmod, -1, EPERM)
WRAP(fstat, -1, ENOMEM)
WRAP(fstatfs, -1, ENOMEM)
WRAP(ftruncate, -1, ENOSPC)
WRAP(getpeername, -1, ENOBUFS)
WRAP(getrandom, -1, ENOSYS)
WRAP(getsockname, -1, ENOBUFS)
WRAP(getsockopt, -1, ENOBUFS)
WRAP(ioctl, -1, ENOMEM)
WRAP(listen, -1, EADDRINUSE)
WRAP(madvise, -1, ENOMEM)
WRAP(memfd_create, -1, EMFILE)
WRAP(mprotect, -1, ENOMEM)
WRAP(open, -1, EMFILE)
WRAP(pipe2, -1, EMFILE)
WRAP(poll, -1, ENOMEM)
WRAP(ppoll, -1, ENOMEM)
WRAP(pread, -1, EIO)
WRAP(process_vm_readv, -1, ENOMEM)
WRAP(process_vm_writev, -1, ENOMEM)
WRAP(read, -1, EIO)
WRAP(recv, -1, ENOMEM)
WRAP(recvmsg, -1, ENOMEM)
WRAP(sched_getaffinity, -1, EINVAL)
WRAP(send, -1, ENOBUFS)
WRAP(sendmsg, -1, ENOBUFS)
WRAP(setsockopt, -1, ENOMEM)
WRAP(socket, -1, EMFILE)
WRAP(stat, -1, ENOMEM)
WRAP(timerfd_create, -1, EMFILE)

int __real_epoll_ctl(int set, int operation, int fd, struct epoll_event *event);
long __real_fcntl(PARAMETERS);
long __real_syscall(long number, PARAMETERS);
void *__real_mmap(void *addr, size_t len, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *addr, size_t len);

/* Only adding allocates. */
int __wrap_epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
    return operation == EPOLL_CTL_ADD && strikes("epoll_ctl", ENOMEM)
               ? -1
               : __real_epoll_ctl(set, operation, fd, event);
}

/* A descriptor's flags need nothing, and a search for a provider's sockets reads thousands. */
long __wrap_fcntl(PARAMETERS)
{
    return (int)b != F_GETFD && (int)b != F_SETFD && strikes("fcntl", ENOLCK)
               ? -1
               : __real_fcntl(a, b, c, d, e, f);
}

/* A futex cannot fail for want of anything. */
long __wrap_syscall(long number, PARAMETERS)
{
    return number != SYS_futex && strikes("syscall", ENOMEM)
               ? -1
               : __real_syscall(number, a, b, c, d, e, f);
}

static long in_pages(size_t len)
{
    return (long)((len + 4095) / 4096 * 4096);
}

void *__wrap_mmap(void *addr, size_t len, int protection, int flags, int fd, off_t offset)
{
    void *const mapped = strikes("mmap", ENOMEM)
                             ? MAP_FAILED
                             : __real_mmap(addr, len, protection, flags, fd, offset);

    if (mapped != MAP_FAILED && !(flags & MAP_FIXED))
        bytes += in_pages(len);
    return mapped;
}

int __wrap_munmap(void *addr, size_t len)
{
    const int result = __real_munmap(addr, len);

    if (!result)
        bytes -= in_pages(len);
    return result;
}
