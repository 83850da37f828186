/* What a link's socket carries once the rings have come. A message's length says what it is. */
#include <stdlib.h>
#include <sys/epoll.h>

#include "net/listen.h"
#include "net/state.h"
#include "os/unix.h"

enum { EXPULSION_BYTES = 2, REFUSAL_BYTES = 4, KEPT = 64, MOST_READS = 1024 };

struct dw_passed {
    uint32_t next;
    struct {
        uint64_t tag;
        struct dw_clofork *descriptor;
    } slots[KEPT];
};

/* Takes fd. In place of the oldest. */
static void keep(struct dw_local_link *link, uint64_t tag, int fd)
{
    if (!link->passed && !(link->passed = calloc(1, sizeof(*link->passed)))) {
        close(fd);
        return;
    }

    const size_t slot = link->passed->next++ % KEPT;

    dw_clofork_close(link->passed->slots[slot].descriptor);
    link->passed->slots[slot].descriptor = NULL;
    link->passed->slots[slot].tag = tag;
    dw_clofork_keep(fd, &link->passed->slots[slot].descriptor);
}

void dw_link_forget_passed(struct dw_local_link *link)
{
    for (size_t slot = 0; link->passed && slot < KEPT; slot++)
        dw_clofork_close(link->passed->slots[slot].descriptor);
    free(link->passed);
}

void dw_link_refuse(int fd)
{
    static const char refusal[REFUSAL_BYTES];

    send(fd, refusal, sizeof(refusal), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static ssize_t receive(const struct dw_local_link *link, uint64_t *tag, int *fd)
{
    return link->takes_descriptors ? dw_unix_try_receive(link->socket->fd, tag, sizeof(*tag), fd)
                                   : recv(link->socket->fd, tag, sizeof(*tag), MSG_DONTWAIT);
}

bool dw_link_read_socket(struct dw_net *net, struct dw_local_link *link)
{
    uint64_t tag = 0;
    int fd = -1;
    ssize_t got = receive(link, &tag, &fd);

    /* A peer that closes with doorbells unread causes this once, ahead of its last messages. */
    if (got < 0 && errno == ECONNRESET)
        got = receive(link, &tag, &fd);
    link->hung_up |= got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    if (got == REFUSAL_BYTES && !net->config.independent)
        dw_peer_lose(net, link->peer, DW_UNLINKED);
    if (got == EXPULSION_BYTES && net->peers)
        dw_peer_lose(net, link->peer, DW_SEVERED);
    if (fd >= 0)
        keep(link, tag, fd);
    return got > 0;
}

struct dw_clofork *dw_link_expel(struct dw_net *net, struct dw_local_link *link)
{
    static const char expulsion[EXPULSION_BYTES];
    struct dw_clofork *const socket = link->socket;

    send(socket->fd, expulsion, sizeof(expulsion), MSG_DONTWAIT | MSG_NOSIGNAL);
    epoll_ctl(net->links.epoll, EPOLL_CTL_DEL, socket->fd, NULL);
    link->socket = NULL;
    return socket;
}

int dw_net_pass_fd(struct dw_net *net, int peer, uint64_t tag, int fd)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    const bool nested = dw_net_lock_unless_held(net);
    const struct dw_local_link *const link = dw_peer_at(net, peer)->link;
    const int err =
        link ? dw_unix_send(link->socket->fd, &tag, sizeof(tag), &fd, 1, 0) : -ECONNRESET;

    if (!nested)
        dw_net_unlock(net);
    dw_error_swap(own_error);
    return err == -ETIMEDOUT ? -EAGAIN : err;
}

static int take(struct dw_passed *passed, uint64_t tag)
{
    for (size_t slot = 0; passed && slot < KEPT; slot++) {
        struct dw_clofork *const descriptor = passed->slots[slot].descriptor;

        if (descriptor && passed->slots[slot].tag == tag) {
            passed->slots[slot].descriptor = NULL;
            return dw_clofork_release(descriptor);
        }
    }
    return -ENOENT;
}

int dw_net_take_fd(struct dw_net *net, int peer, uint64_t tag)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    const bool nested = dw_net_lock_unless_held(net);
    struct dw_local_link *const link = dw_peer_at(net, peer)->link;
    int fd = -ENOENT;

    for (int reads = 0; link && link->rings && reads < MOST_READS; reads++)
        if ((fd = take(link->passed, tag)) >= 0 || !dw_link_check_socket(net, link))
            break;
    if (!nested)
        dw_net_release(net);
    dw_error_swap(own_error);
    return fd;
}
