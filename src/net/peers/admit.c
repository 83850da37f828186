/* Callers. Until one has shown a good credential it has a socket and a place among few, for a short
 * time. The newest takes the place of the oldest that is not known. Nothing here waits. */
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/random.h>

#include "net/peers/peers.h"
#include "os/fd.h"
#include "os/unix.h"

enum {
    HELLO_TICKS = 8,
    /* What an admission leaves free: for its rings and the needs of the peers that are there; or
     * for the provider's connection and a listing of the sockets. */
    FREE_IF_LOCAL = 4,
    FREE_IF_REMOTE = 2,
    MOST_FREE_DESCRIPTORS = 64,
    /* In the place of a caller's index. */
    LISTENER = DW_CALLERS,
};

static int tag(int kind, int index)
{
    return -1 - (index * DW_ACCEPTORS + kind);
}

static void keep_spare(struct dw_net *net)
{
    if (net->peers->spare < 0)
        net->peers->spare = fcntl(net->kick, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

int dw_acceptor_open(struct dw_net *net, int kind, int fd)
{
    static const int seconds = 1;

    /* So a caller comes with its challenge, and is known before another can displace it. */
    if (kind == DW_TCP_PORT)
        setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof(seconds));
    keep_spare(net);
    return dw_peers_watch(net, fd, tag(kind, LISTENER), &net->peers->acceptors[kind].socket);
}

void dw_acceptors_close(struct dw_net *net)
{
    for (int kind = 0; kind < DW_ACCEPTORS; kind++) {
        struct dw_acceptor *const acceptor = &net->peers->acceptors[kind];

        dw_peers_unwatch(net, &acceptor->socket);
        for (size_t i = 0; i < DW_CALLERS; i++)
            dw_peers_unwatch(net, &acceptor->callers[i].socket);
    }
    dw_close(&net->peers->spare);
}

/* The provider has yet to accept a connection from each remote peer that has not been heard. */
static bool has_descriptors(const struct dw_net *net, int kind)
{
    int fds[MOST_FREE_DESCRIPTORS];
    size_t wanted = kind == DW_UNIX ? FREE_IF_LOCAL : FREE_IF_REMOTE;
    size_t count = 0;

    for (int id = 1; kind == DW_TCP_PORT && id < net->npeers && wanted < DW_COUNT(fds); id++) {
        const struct dw_peer *const peer = &net->sparse_peers[id];

        wanted += !peer->state && !peer->local && !peer->received;
    }
    while (count < wanted && (fds[count] = fcntl(net->kick, F_DUPFD_CLOEXEC, 3)) >= 0)
        count++;
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
    return count == wanted;
}

static bool answer(int fd, const struct dw_welcome *welcome)
{
    return send(fd, welcome, sizeof(*welcome), MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof(*welcome);
}

/* Takes *socket. Whoever is hung up on without a word calls again. */
static void welcome_peer(struct dw_net *net, int kind, struct dw_peer *peer,
                         struct dw_clofork **socket)
{
    struct dw_session *const session = dw_session_of(net, peer);
    struct dw_welcome welcome = {0};
    int fd = dw_clofork_release(*socket);
    int err = 0;

    *socket = NULL;
    epoll_ctl(net->peers->epoll, EPOLL_CTL_DEL, fd, NULL);
    dw_peers_introduce(net, peer->id, &welcome.owner);
    if (kind == DW_UNIX ? !answer(fd, &welcome)
                        : getrandom(welcome.secret, sizeof(welcome.secret), 0) < 0) {
        dw_close(&fd);
        err = -EIO;
    } else if (kind == DW_UNIX) {
        err = dw_session_link(net, peer, fd, true);
    } else if ((err = dw_session_connect(net, peer, fd, welcome.secret))) {
        if (session->socket)
            answer(session->socket->fd, &(struct dw_welcome){.status = -EHOSTUNREACH});
    } else if (!answer(session->socket->fd, &welcome)) {
        err = -EIO;
    }
    session->announced = !err;
    if (err)
        dw_peer_lose(net, peer, DW_UNLINKED);
}

static void judge(struct dw_net *net, int kind, struct dw_caller *caller)
{
    const struct dw_listen_config *const config = &net->peers->config;
    int err = config->admit(config->ctx, &caller->hello.credential);

    if (!err && !has_descriptors(net, kind))
        err = -EMFILE;

    struct dw_peer *const peer = err ? NULL : dw_session_begin(net);

    if (!peer) {
        answer(caller->socket->fd, &(struct dw_welcome){.status = err ? err : -EUSERS});
        return;
    }
    dw_session_meet(net, peer, &caller->hello.caller);
    welcome_peer(net, kind, peer, &caller->socket);
}

static void hear_challenge(struct dw_net *net, struct dw_caller *caller)
{
    const uint64_t *const identity = net->peers->contact.identity;
    struct dw_challenge challenge;
    const ssize_t got = recv(caller->socket->fd, &challenge, sizeof(challenge), MSG_DONTWAIT);

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    caller->known = got == sizeof(challenge) && challenge.word == identity[0] &&
                    send(caller->socket->fd, &identity[1], sizeof(identity[1]),
                         MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof(identity[1]);
    if (!caller->known)
        dw_peers_unwatch(net, &caller->socket);
}

static void hear(struct dw_net *net, int kind, struct dw_caller *caller)
{
    if (!caller->socket)
        return;
    if (kind == DW_TCP_PORT && !caller->known) {
        hear_challenge(net, caller);
        return;
    }

    const ssize_t got = recv(caller->socket->fd, (char *)&caller->hello + caller->len,
                             sizeof(caller->hello) - caller->len, MSG_DONTWAIT);

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got > 0 && (caller->len += (uint32_t)got) < sizeof(caller->hello))
        return;
    if (got > 0 && dw_hello_valid(&caller->hello, &net->peers->contact))
        judge(net, kind, caller);
    dw_peers_unwatch(net, &caller->socket);
}

/* Or a caller for which there is no room would keep the helper awake. */
static void set_paused(struct dw_net *net, int kind, bool paused)
{
    struct dw_acceptor *const acceptor = &net->peers->acceptors[kind];
    struct epoll_event event = {.events = paused ? 0 : EPOLLIN, .data.fd = tag(kind, LISTENER)};

    if (acceptor->paused != paused)
        epoll_ctl(net->peers->epoll, EPOLL_CTL_MOD, acceptor->socket->fd, &event);
    acceptor->paused = paused;
}

static int accept_socket(int kind, int listener, int *fd)
{
    if (kind == DW_UNIX)
        return dw_unix_accept(listener, fd);
    *fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (*fd >= 0)
        return 0;
    /* Any other is the connection's own. */
    return errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS
               ? dw_negate_errno(errno)
               : -EAGAIN;
}

/* NULL if all are known. The next then waits in the listener's queue. */
static struct dw_caller *free_or_oldest(struct dw_acceptor *acceptor)
{
    struct dw_caller *oldest = NULL;

    for (struct dw_caller *caller = acceptor->callers; caller < acceptor->callers + DW_CALLERS;
         caller++) {
        if (!caller->socket)
            return caller;
        if (!caller->known && (!oldest || caller->turn < oldest->turn))
            oldest = caller;
    }
    return oldest;
}

/* Tells whether to go on. */
static bool accept_caller(struct dw_net *net, int kind)
{
    struct dw_acceptor *const acceptor = &net->peers->acceptors[kind];
    struct pollfd listener = {.fd = acceptor->socket->fd, .events = POLLIN};
    struct dw_caller *const caller = free_or_oldest(acceptor);
    int fd = -1;
    int err = caller ? accept_socket(kind, listener.fd, &fd) : -EBUSY;

    if (err == -EMFILE || err == -ENFILE) {
        /* That error does not mean that anybody is there. */
        if (poll(&listener, 1, 0) == 0)
            return false;
        dw_close(&net->peers->spare);
        err = accept_socket(kind, listener.fd, &fd);
    }
    if (err) {
        set_paused(net, kind, err != -EAGAIN);
        return false;
    }
    if (kind == DW_TCP_PORT && !dw_peers_may_use(net, fd)) {
        dw_close(&fd);
        return true;
    }
    hear(net, kind, caller);
    dw_peers_unwatch(net, &caller->socket);
    *caller = (struct dw_caller){.turn = acceptor->calls++, .tick = net->ticks};
    dw_peers_watch(net, fd, tag(kind, (int)(caller - acceptor->callers)), &caller->socket);
    hear(net, kind, caller);
    keep_spare(net);
    return true;
}

void dw_acceptors_answer(struct dw_net *net, int what)
{
    const int kind = (-1 - what) % DW_ACCEPTORS;
    const int index = (-1 - what) / DW_ACCEPTORS;
    struct dw_acceptor *const acceptor = &net->peers->acceptors[kind];

    if (index != LISTENER) {
        hear(net, kind, &acceptor->callers[index]);
        set_paused(net, kind, false);
    }
    /* A flood gets a turn at a time. */
    for (int i = 0; index == LISTENER && i < DW_CALLERS && accept_caller(net, kind); i++)
        continue;
    keep_spare(net);
}

void dw_acceptors_tick(struct dw_net *net)
{
    for (int kind = 0; kind < DW_ACCEPTORS; kind++) {
        struct dw_acceptor *const acceptor = &net->peers->acceptors[kind];

        for (size_t i = 0; i < DW_CALLERS; i++) {
            if (net->ticks - acceptor->callers[i].tick <= HELLO_TICKS)
                continue;
            hear(net, kind, &acceptor->callers[i]);
            dw_peers_unwatch(net, &acceptor->callers[i].socket);
        }
        set_paused(net, kind, false);
    }
    keep_spare(net);
}
