#include "os/unix.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/cancel.h"
#include "os/wait.h"
#include "util/error.h"

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(DW_UNIX_MAX_FDS * sizeof(int))];
};

static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};

    const int len =
        snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "dowel-%016" PRIx64, name);

    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
}

static int open_socket(void)
{
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    return fd < 0 ? dw_fail_errno("cannot open a Unix socket") : fd;
}

/* Of a listener, it is the one that this process had when it began to listen. */
static uid_t user_of(int fd)
{
    struct ucred peer;
    socklen_t len = sizeof(peer);

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) ? (uid_t)-1 : peer.uid;
}

/* After a call failed with errno: 0 to try it again, or the error to give up with. */
static int retry_or_fail(const char *action, uint64_t deadline)
{
    if (errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE)
        return dw_fail(-ECONNRESET, "nobody is at the other end of the Unix socket");
    /* ETOOMANYREFS: this user has `ulimit -n` descriptors in flight, until others receive them. */
    if (errno != EAGAIN && errno != EINTR && errno != ETOOMANYREFS)
        return dw_fail_errno("cannot %s a Unix socket", action);
    if (dw_now() >= deadline)
        return dw_fail(-ETIMEDOUT, "timed out trying to %s a Unix socket", action);
    dw_sleep(DW_MS);
    return 0;
}

int dw_unix_listen(uint64_t name, int *fd)
{
    DW_NO_CANCEL();
    struct sockaddr_un address;
    const socklen_t len = address_of(name, &address);
    const int listener = open_socket();

    if (listener < 0)
        return listener;
    if (bind(listener, (const struct sockaddr *)&address, len) || listen(listener, SOMAXCONN)) {
        const int err = dw_fail_errno("cannot listen on @%s", address.sun_path + 1);

        close(listener);
        return err;
    }
    *fd = listener;
    return 0;
}

int dw_unix_connect(uint64_t name, uint64_t deadline, int *fd)
{
    DW_NO_CANCEL();
    struct sockaddr_un address;
    const socklen_t len = address_of(name, &address);
    const int link = open_socket();
    int err = 0;

    if (link < 0)
        return link;
    while (!err && connect(link, (const struct sockaddr *)&address, len))
        err = retry_or_fail("connect to", deadline);
    if (!err && user_of(link) != geteuid())
        err = dw_fail(-EACCES, "@%s belongs to another user than %u", address.sun_path + 1,
                      (unsigned)geteuid());
    if (err) {
        close(link);
        return err;
    }
    *fd = link;
    return 0;
}

int dw_unix_accept(int listener, int *fd)
{
    DW_NO_CANCEL();
    const int link = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (link < 0) {
        if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
            return -EAGAIN;
        return dw_fail_errno("cannot accept on a Unix socket");
    }

    const uid_t caller = user_of(link);

    /* Callers see that user too, whatever this process has become since. */
    if (caller == (uid_t)-1 || caller != user_of(listener)) {
        close(link);
        return -EAGAIN;
    }
    *fd = link;
    return 0;
}

int dw_unix_send(int fd, const void *data, size_t len, const int *fds, size_t nfds,
                 uint64_t deadline)
{
    DW_NO_CANCEL();
    /* struct iovec has no const form. */
    const union {
        const void *given;
        void *plain;
    } base = {.given = data};
    struct iovec iov = {.iov_base = base.plain, .iov_len = len};
    struct msghdr message = {.msg_iov = &iov, .msg_iovlen = 1};
    union rights rights = {.bytes = {0}};
    int err = 0;

    if (nfds) {
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        rights.header.cmsg_len = CMSG_LEN(nfds * sizeof(int));
        memcpy(rights.bytes + CMSG_LEN(0), fds, nfds * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(nfds * sizeof(int));
    }
    while (!err && sendmsg(fd, &message, MSG_NOSIGNAL) < 0)
        err = retry_or_fail("send on", deadline);
    return err;
}

static int receive_message(int fd, struct msghdr *message, uint64_t deadline, size_t *len)
{
    for (;;) {
        const ssize_t got = recvmsg(fd, message, MSG_CMSG_CLOEXEC);
        struct pollfd readable = {.fd = fd, .events = POLLIN};

        if (got > 0) {
            *len = (size_t)got;
            return 0;
        }
        if (got == 0)
            errno = ECONNRESET;
        if (errno == EAGAIN && dw_poll(&readable, 1, deadline) == 0)
            continue;

        const int err = retry_or_fail("receive from", deadline);

        if (err)
            return err;
    }
}

int dw_unix_receive(int fd, void *data, size_t len, int *fds, size_t nfds, uint64_t deadline)
{
    DW_NO_CANCEL();
    union rights rights = {.bytes = {0}};
    struct iovec iov = {.iov_base = data, .iov_len = len};
    struct msghdr message = {.msg_iov = &iov, .msg_iovlen = 1};
    int arrived[DW_UNIX_MAX_FDS];
    size_t count = 0;
    size_t got = 0;

    /* Without room for them, the kernel closes descriptors that nobody asked for. */
    if (nfds) {
        message.msg_control = &rights;
        message.msg_controllen = sizeof(rights);
    }

    const int err = receive_message(fd, &message, deadline, &got);

    if (err)
        return err;
    if (message.msg_controllen >= CMSG_LEN(0) && rights.header.cmsg_type == SCM_RIGHTS) {
        count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(arrived, rights.bytes + CMSG_LEN(0), count * sizeof(int));
    }
    if (got == len && count == nfds && !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))) {
        if (nfds)
            memcpy(fds, arrived, nfds * sizeof(int));
        return 0;
    }

    for (size_t i = 0; i < count; i++)
        close(arrived[i]);
    if (count < nfds && (message.msg_flags & MSG_CTRUNC))
        return dw_fail(-EMFILE, "no room for %zu more descriptors; raise `ulimit -n`", nfds);
    return dw_fail(-EPROTO, "got %zu bytes and %zu descriptors, not %zu and %zu", got, count, len,
                   nfds);
}

ssize_t dw_unix_try_receive(int fd, void *data, size_t len, int *passed)
{
    DW_NO_CANCEL();
    union rights rights;
    struct iovec iov = {.iov_base = data, .iov_len = len};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t got = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (got >= 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)) &&
        rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(passed, rights.bytes + CMSG_LEN(0), sizeof(int));
    return got;
}
