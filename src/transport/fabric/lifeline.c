#include "transport/fabric/lifeline.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/fd.h"

static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd >= 0 && !dw_fd_lift(&fd))
        dw_close(&fd);
    return fd;
}

int dw_lifeline_listen(struct sockaddr_in *address, struct dw_vital **listener)
{
    socklen_t len = sizeof(*address);
    int fd = open_socket();

    if (fd >= 0 && !bind(fd, (struct sockaddr *)address, len) && !listen(fd, SOMAXCONN) &&
        !getsockname(fd, (struct sockaddr *)address, &len))
        return dw_vital_keep(fd, listener);

    const int err = dw_fail_errno("cannot listen for the other hosts");

    dw_close(&fd);
    return err;
}

static bool set_option(int fd, int level, int name, uint64_t value)
{
    const int narrow = (int)value;

    return setsockopt(fd, level, name, &narrow, sizeof(narrow)) == 0;
}

int dw_lifeline_throw(const struct sockaddr_in *address, uint32_t timeout_s)
{
    /* The kernel takes no more than 32,767 s. */
    const uint64_t interval = dw_min(dw_max(timeout_s / 6, 1), 3600);
    int fd = open_socket();

    if (fd >= 0 && set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, interval) &&
        set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval) &&
        set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (uint64_t)1000 * timeout_s) &&
        (connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
         errno == EINPROGRESS))
        return fd;

    const int err = dw_negate_errno(errno);

    dw_close(&fd);
    return err;
}

int dw_lifeline_state(int fd)
{
    struct pollfd line = {.fd = fd, .events = POLLRDHUP};
    socklen_t len = sizeof(int);
    int code = 0;

    if (poll(&line, 1, 0) <= 0)
        return 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &len);
    return code ? -code : -ECONNRESET;
}
