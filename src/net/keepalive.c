#include "net/keepalive.h"

#include <netinet/tcp.h>
#include <sys/random.h>

#include "net/ofi/port_range.h"
#include "os/fd.h"
#include "os/helper.h"
#include "os/wait.h"
#include "util/error.h"

/* The newest connections stay open. Whoever loses one that it still wants makes another. */
enum { KEPT = 4 };

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

/* Closing resets its connections, so that the many short ones leave nothing in TIME_WAIT. */
static int open_socket(const struct dw_ip *ip)
{
    static const struct linger reset = {.l_onoff = 1};
    int fd =
        socket(dw_ip_is_v4(ip) ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd >= 0 &&
        (!dw_fd_lift(&fd) || setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset))))
        dw_close(&fd);
    return fd;
}

static bool bind_to(int fd, const struct dw_ip *ip, uint16_t port)
{
    union dw_sockaddr address;
    const socklen_t len = dw_ip_to_sockaddr(ip, port, &address);

    return bind(fd, &address.any, len) == 0;
}

static void forget(struct dw_clofork **kept, size_t *count, size_t index)
{
    dw_clofork_close(kept[index]);
    for (--*count; index < *count; index++)
        kept[index] = kept[index + 1];
}

static void greet(struct dw_listener *listener, struct dw_clofork **kept, size_t *count)
{
    int fd = accept4(listener->socket->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    /* Or the caller would take this process for stopped. */
    if (fd < 0 && dw_out_of_descriptors(-errno) && *count) {
        forget(kept, count, 0);
        return;
    }
    if (fd < 0) {
        /* It stays in the queue while descriptors are short. */
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINVAL)
            dw_sleep(20 * DW_MS);
        return;
    }
    listener->called = true;
    if (*count == KEPT)
        forget(kept, count, 0);
    if (send(fd, &listener->token, sizeof(listener->token), MSG_NOSIGNAL) < 0)
        dw_close(&fd);
    else if (!dw_clofork_keep(fd, &kept[*count]))
        ++*count;
}

/* It takes no lock, so it answers however long the rest of the process is busy. */
static void *serve(void *ctx)
{
    struct dw_listener *const listener = ctx;
    struct dw_clofork *kept[KEPT];
    size_t count = 0;

    for (;;) {
        struct pollfd fds[1 + KEPT] = {{.fd = listener->socket->fd, .events = POLLIN}};

        for (size_t i = 0; i < count; i++)
            fds[1 + i] = (struct pollfd){.fd = kept[i]->fd, .events = POLLRDHUP};
        if (poll(fds, 1 + count, -1) < 0) {
            /* `ulimit -n` may have fallen below even these. */
            dw_sleep(20 * DW_MS);
            if (!listener->shut)
                continue;
        }
        if (listener->shut)
            break;
        for (size_t i = count; i > 0; i--)
            if (fds[i].revents)
                forget(kept, &count, i - 1);
        if (fds->revents)
            greet(listener, kept, &count);
    }
    while (count)
        forget(kept, &count, 0);
    return NULL;
}

/* A descriptor, or -errno with no message. The port may be in TIME_WAIT from an earlier job. */
static int listen_at(const struct dw_ip *ip, uint16_t port)
{
    int fd = open_socket(ip);

    if (fd >= 0 && set_option(fd, SOL_SOCKET, SO_REUSEADDR, port != 0) &&
        (dw_ip_is_v4(ip) || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) &&
        bind_to(fd, ip, port) && listen(fd, SOMAXCONN) == 0)
        return fd;

    const int err = dw_negate_errno(errno);

    dw_close(&fd);
    return err;
}

int dw_listen_in_range(struct dw_keepalive_address *address, struct dw_clofork **socket)
{
    const struct dw_port_range range = dw_port_range_read();
    union dw_sockaddr bound = {0};
    socklen_t len = sizeof(bound);
    char text[INET6_ADDRSTRLEN];
    uint32_t tries = 0;
    int fd;

    while ((fd = listen_at(&address->ip, dw_port_range_at(range, address->token / 2 + tries))) <
           0) {
        errno = -fd;
        if (!range.count || (fd != -EADDRINUSE && fd != -EACCES))
            return dw_fail_errno("cannot listen at %s", dw_ip_format(&address->ip, text));
        if (++tries == range.count)
            return dw_port_range_exhausted(range);
    }
    if (getsockname(fd, &bound.any, &len)) {
        const int err = dw_fail_errno("cannot listen for the other hosts");

        dw_close(&fd);
        return err;
    }
    address->port = dw_sockaddr_port(&bound);
    return dw_clofork_keep(fd, socket);
}

int dw_listener_open(struct dw_listener *listener, struct dw_keepalive_address *address)
{
    DW_NO_CANCEL();
    if (getrandom(&address->token, sizeof(address->token), 0) < 0)
        return dw_fail_errno("cannot draw a token for the other hosts");
    *listener = (struct dw_listener){.token = address->token};

    int err = dw_listen_in_range(address, &listener->socket);

    if (!err)
        err = dw_helper_create("dowel-alive", serve, listener, &listener->thread);
    if (err) {
        dw_clofork_close(listener->socket);
        listener->socket = NULL;
    }
    return err;
}

void dw_listener_shut(struct dw_listener *listener)
{
    if (listener->socket && !atomic_exchange(&listener->shut, true))
        shutdown(listener->socket->fd, SHUT_RDWR);
}

void dw_listener_close(struct dw_listener *listener)
{
    DW_NO_CANCEL();
    if (!listener->socket)
        return;
    dw_listener_shut(listener);
    pthread_join(listener->thread, NULL);
    dw_clofork_close(listener->socket);
    listener->socket = NULL;
}

int dw_keepalive_connect(const struct dw_ip *from, const struct dw_keepalive_address *to,
                         int interval_s)
{
    union dw_sockaddr address;
    const socklen_t len = dw_ip_to_sockaddr(&to->ip, to->port, &address);
    int fd = open_socket(from);

    if (fd >= 0 && set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, interval_s) &&
        set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval_s) &&
        set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 1) &&
        set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1) && bind_to(fd, from, 0) &&
        (connect(fd, &address.any, len) == 0 || errno == EINPROGRESS))
        return fd;

    const int err = dw_negate_errno(errno);

    dw_close(&fd);
    return err;
}

int dw_keepalive_state(int fd, uint32_t token)
{
    struct pollfd socket = {.fd = fd, .events = POLLOUT};
    uint32_t greeting = ~token;
    const ssize_t len = recv(fd, &greeting, sizeof(greeting), 0);

    if (len > 0)
        return greeting == token ? DW_KEEPALIVE_GREETED : -ECONNREFUSED;
    if (len == 0 || errno != EAGAIN)
        return len ? dw_negate_errno(errno) : -ECONNRESET;
    return poll(&socket, 1, 0) > 0 && socket.revents == POLLOUT ? DW_KEEPALIVE_CONNECTED
                                                                : DW_KEEPALIVE_CONNECTING;
}
