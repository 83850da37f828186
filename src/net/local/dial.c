/* Links between the processes of a job, made on first use. The caller shows the job's secret, and
 * gets the rings. If two call each other at once, the call of the lower number stands. A caller
 * that is hung up on calls again, and a call that is refused shows a death. Nothing here waits. */
#include <sys/epoll.h>

#include "net/state.h"
#include "os/fd.h"
#include "os/unix.h"

/* Watched for edges, or a caller for which there is no descriptor would keep the helper awake. */
int dw_dial_listen(struct dw_net *net)
{
    int fd;
    int err = dw_unix_listen(net->config.socket, &fd);

    if (!err)
        err = dw_links_watch(net, fd, EPOLLIN | EPOLLET, DW_SOCKET_LISTENER, &net->links.listener);
    return err;
}

void dw_dial_close(struct dw_net *net)
{
    dw_links_unwatch(net, &net->links.listener);
    for (size_t i = 0; i < DW_CALLERS; i++)
        dw_links_unwatch(net, &net->links.callers[i]);
}

/* With the spare descriptor. The peer may be waiting for what it will now never get. */
static void call_to_refuse(struct dw_net *net, const struct dw_peer *peer,
                           struct dw_link_hello hello)
{
    int fd;

    hello.version |= DW_HELLO_REFUSES;
    if (dw_net_free_descriptor(net) && !dw_unix_connect(net->addresses[peer->id].socket, 0, &fd)) {
        dw_unix_send(fd, &hello, sizeof(hello), NULL, 0, 0);
        dw_close(&fd);
    }
    dw_net_keep_spare(net);
}

static int call(struct dw_net *net, struct dw_peer *peer)
{
    const struct dw_link_hello hello = {
        DW_WIRE_VERSION, net->own.source, {net->own.secret[0], net->own.secret[1]}};
    int fd;
    const int err = dw_unix_connect(net->addresses[peer->id].socket, 0, &fd);

    if (dw_out_of_descriptors(err))
        call_to_refuse(net, peer, hello);
    if (err == -ECONNRESET || err == -EACCES)
        dw_peer_lose(net, peer, DW_DIED);
    if (err)
        return err == -ETIMEDOUT ? -EAGAIN : err;
    if (dw_unix_send(fd, &hello, sizeof(hello), NULL, 0, 0) == 0)
        return dw_peer_link(net, peer, fd, false);
    dw_close(&fd);
    return -EAGAIN;
}

int dw_dial(struct dw_net *net, struct dw_peer *peer)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    const int err = net->addresses[peer->id].socket ? call(net, peer) : -EAGAIN;

    dw_error_swap(own_error);
    return err;
}

/* NULL if it is to be hung up on. */
static struct dw_peer *admit(struct dw_net *net, const struct dw_link_hello *hello)
{
    const struct dw_header header = {.version = DW_WIRE_VERSION,
                                     .source = hello->source,
                                     .secret = {hello->secret[0], hello->secret[1]}};

    if ((hello->version & ~DW_HELLO_REFUSES) != DW_WIRE_VERSION ||
        !dw_header_valid(&net->own, net->npeers, &header, sizeof(header)) ||
        !net->addresses[hello->source].socket)
        return NULL;

    struct dw_peer *const peer = dw_peer_at(net, hello->source);

    if (hello->version & DW_HELLO_REFUSES) {
        dw_peer_lose(net, peer, DW_UNLINKED);
        return NULL;
    }
    return peer->link && (peer->link->rings || net->own.source < peer->id) ? NULL : peer;
}

static void hear_caller(struct dw_net *net, struct dw_clofork **caller)
{
    struct dw_link_hello hello;
    const int err =
        *caller ? dw_unix_receive((*caller)->fd, &hello, sizeof(hello), NULL, 0, 0) : -ETIMEDOUT;

    if (err == -ETIMEDOUT)
        return;

    struct dw_peer *const peer = err ? NULL : admit(net, &hello);

    if (peer && peer->state == DW_UNLINKED)
        dw_link_refuse((*caller)->fd);
    if (!peer || peer->state == DW_UNLINKED) {
        dw_links_unwatch(net, caller);
        return;
    }
    epoll_ctl(net->links.epoll, EPOLL_CTL_DEL, (*caller)->fd, NULL);
    dw_peer_unlink(net, peer);
    /* After a failure the caller has been told, or calls again. */
    dw_peer_link(net, peer, dw_clofork_release(*caller), true);
    *caller = NULL;
    /* One that was taken for dead would otherwise call until its time-out. */
    if (peer->state) {
        dw_peer_expel(net, peer);
        dw_peer_unlink(net, peer);
    }
}

/* A free one, or else each in turn. */
static size_t pick_slot(struct dw_links *links)
{
    for (size_t slot = 0; slot < DW_CALLERS; slot++)
        if (!links->callers[slot])
            return slot;
    return links->calls++ % DW_CALLERS;
}

/* Tells whether to go on. Another user's call is turned away inside dw_unix_accept(). */
static bool accept_caller(struct dw_net *net)
{
    struct dw_links *const links = &net->links;
    struct pollfd listener = {.fd = links->listener->fd, .events = POLLIN};
    int fd;

    links->starved = poll(&listener, 1, 0) != 0;
    if (!links->starved)
        return false;

    int err = dw_unix_accept(listener.fd, &fd);

    if (dw_out_of_descriptors(err) && dw_net_free_descriptor(net))
        err = dw_unix_accept(listener.fd, &fd);
    if (err)
        return err == -EAGAIN;

    const size_t slot = pick_slot(links);

    dw_links_unwatch(net, &links->callers[slot]);
    dw_links_watch(net, fd, EPOLLIN, DW_SOCKET_FIRST_CALLER - (int)slot, &links->callers[slot]);
    hear_caller(net, &links->callers[slot]);
    dw_net_keep_spare(net);
    return true;
}

/* A flood of callers gets a turn at a time. Changing the watch makes a new edge. */
static void accept_callers(struct dw_net *net)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.fd = DW_SOCKET_LISTENER};

    for (int i = 0; i < DW_CALLERS; i++)
        if (!accept_caller(net))
            return;
    epoll_ctl(net->links.epoll, EPOLL_CTL_MOD, net->links.listener->fd, &event);
}

void dw_dial_answer(struct dw_net *net, int what)
{
    if (what != DW_SOCKET_LISTENER)
        hear_caller(net, &net->links.callers[DW_SOCKET_FIRST_CALLER - what]);
    else if (net->links.listener)
        accept_callers(net);
    dw_net_keep_spare(net);
}
