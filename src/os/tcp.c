#include "os/tcp.h"

#include <dirent.h>
#include <limits.h>
#include <linux/tcp.h>
#include <stdlib.h>

#include "util/compiler.h"
#include "util/parse.h"

/* More than a few short messages, which the kernel of a stopped process would take as well. */
enum { BACKLOG_BYTES = 4096, BACKLOG_PACKETS = 3 };

static bool get_option(int fd, int name, void *value, socklen_t len)
{
    return getsockopt(fd, SOL_SOCKET, name, value, &len) == 0;
}

/* 1 if it is a TCP socket, 0 if not, and -1 if that cannot be told. */
static int describe(int fd, struct dw_tcp_socket *socket)
{
    union dw_sockaddr address = {0};
    socklen_t len = sizeof(address);
    int protocol = 0;

    *socket = (struct dw_tcp_socket){.fd = fd};
    if (!get_option(fd, SO_PROTOCOL, &protocol, sizeof(protocol)) ||
        getsockname(fd, &address.any, &len))
        return errno == ENOBUFS ? -1 : 0;
    if (protocol != IPPROTO_TCP || !dw_ip_from_sockaddr(&address, &socket->local))
        return 0;
    socket->local_port = dw_sockaddr_port(&address);
    /* Unlike getpeername(), this also answers while it connects. */
    if (get_option(fd, SO_PEERNAME, &address, len) &&
        dw_ip_from_sockaddr(&address, &socket->remote))
        socket->remote_port = dw_sockaddr_port(&address);
    return get_option(fd, SO_COOKIE, &socket->cookie, sizeof(socket->cookie));
}

bool dw_tcp_list(struct dw_tcp_socket **sockets, size_t *count)
{
    DIR *const folder = opendir("/proc/thread-self/fd");
    size_t room = 0;
    int found = 0;
    int fd;

    *sockets = NULL;
    *count = 0;
    if (!folder)
        return false;
    for (const struct dirent *entry; found >= 0 && (entry = readdir(folder));) {
        if (*count == room) {
            room = 2 * room + 16;

            struct dw_tcp_socket *const grown = reallocarray(*sockets, room, sizeof(*grown));

            found = grown ? 0 : -1;
            *sockets = grown ? grown : *sockets;
        }
        if (found >= 0 && dw_parse_int(entry->d_name, 0, INT_MAX, &fd)) {
            found = describe(fd, &(*sockets)[*count]);
            *count += found > 0;
        }
    }
    closedir(folder);
    return found >= 0;
}

bool dw_tcp_flow(int fd, struct dw_tcp_flow *flow)
{
    struct tcp_info info = {0};
    socklen_t len = sizeof(info);

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len))
        return false;

    const bool drains = !info.tcpi_retransmits && (info.tcpi_notsent_bytes > BACKLOG_BYTES ||
                                                   info.tcpi_unacked > BACKLOG_PACKETS);
    const uint64_t out =
        drains ? dw_max(info.tcpi_last_data_sent, info.tcpi_last_ack_recv) : UINT32_MAX;
    /* The other end has no room, or what is sent is lost. */
    const uint32_t stuck = !info.tcpi_unacked      ? info.tcpi_last_data_sent
                           : info.tcpi_retransmits ? info.tcpi_last_ack_recv
                                                   : 0;

    *flow = (struct dw_tcp_flow){
        .written = info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes,
        .unsent = info.tcpi_notsent_bytes,
        .quiet_ms =
            (uint32_t)dw_min(info.tcpi_bytes_received ? info.tcpi_last_data_recv : UINT32_MAX, out),
        .stuck_ms = info.tcpi_notsent_bytes ? stuck : 0};
    return true;
}
