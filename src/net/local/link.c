/* Only links with recent traffic are polled. The peer of any other rings the doorbell, which wakes
 * the helper, and so idle links cost nothing. */
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "net/listen.h"
#include "net/state.h"
#include "os/fd.h"
#include "os/memfd.h"
#include "os/unix.h"

#define LINK_BYTES (2 * DW_RING_BYTES)

enum {
    /* So few links are polled however idle they are. Others last for this many empty polls. */
    ALWAYS_POLLED = 4,
    IDLE_POLLS = 1024,
    MESSAGES_AT_ONCE = 4,
    EVENTS_AT_ONCE = 64,
};

void dw_links_init(struct dw_links *links)
{
    *links = (struct dw_links){.epoll = -1};
    dw_list_init(&links->all);
    dw_list_init(&links->polled);
    dw_list_init(&links->grown);
    dw_list_init(&links->recent);
}

void dw_links_free(struct dw_links *links)
{
    dw_close(&links->epoll);
    free(links->incoming);
}

int dw_links_open(struct dw_net *net)
{
    struct dw_links *const links = &net->links;
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = DW_EVENT_LINKS};

    if (!links->incoming && !(links->incoming = malloc(DW_MESSAGE_BYTES)))
        return dw_fail_alloc("a network buffer");
    if ((links->epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 && dw_fd_lift(&links->epoll) &&
        epoll_ctl(net->epoll, EPOLL_CTL_ADD, links->epoll, &event) == 0)
        return 0;

    const int err = dw_fail_errno("cannot watch local links");

    dw_close(&links->epoll);
    return err;
}

int dw_links_watch(struct dw_net *net, int fd, uint32_t events, int what, struct dw_clofork **kept)
{
    struct epoll_event event = {.events = events, .data.fd = what};
    int err = dw_clofork_keep(fd, kept);

    if (err)
        return err;
    err = net->links.epoll < 0 ? dw_links_open(net) : 0;
    if (!err && epoll_ctl(net->links.epoll, EPOLL_CTL_ADD, (*kept)->fd, &event))
        err = dw_fail_errno("cannot watch a local link");
    if (err)
        dw_links_unwatch(net, kept);
    return err;
}

/* A copy in a child that has yet to exec would keep it open, and in the set. */
void dw_links_unwatch(const struct dw_net *net, struct dw_clofork **kept)
{
    if (!*kept)
        return;
    epoll_ctl(net->links.epoll, EPOLL_CTL_DEL, (*kept)->fd, NULL);
    shutdown((*kept)->fd, SHUT_RDWR);
    dw_clofork_close(*kept);
    *kept = NULL;
}

static size_t file_bytes(const struct dw_local_link *link)
{
    return LINK_BYTES + (link->peer->outbox.net->peers ? DW_SHARED_BYTES : 0);
}

static int map_rings(struct dw_local_link *link, int memfd, bool created)
{
    const size_t len = file_bytes(link);
    char *const base = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);

    if (base == MAP_FAILED)
        return dw_fail_errno("cannot map a local link");
    madvise(base, len, MADV_DONTFORK);
    madvise(base, len, MADV_NOHUGEPAGE);
    link->rings = base;
    link->peer->shared = len > LINK_BYTES ? base + LINK_BYTES : NULL;
    link->out.control = (void *)(created ? base : base + DW_RING_BYTES);
    link->in.control = (void *)(created ? base + DW_RING_BYTES : base);
    return 0;
}

static int send_rings(struct dw_net *net, struct dw_local_link *link)
{
    const uint32_t version = DW_WIRE_VERSION;
    int memfd = -1;
    int err = dw_segment_check_limit(file_bytes(link));

    if (!err && ((memfd = memfd_create("dowel-link", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0 ||
                 ftruncate(memfd, (off_t)file_bytes(link)) ||
                 fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
        err = dw_fail_errno("cannot make the rings of a local link");
    if (!err)
        err = map_rings(link, memfd, true);
    if (err && !net->config.independent)
        dw_peer_lose(net, link->peer, DW_UNLINKED);
    if (err)
        dw_link_refuse(link->socket->fd);
    else
        err = dw_unix_send(link->socket->fd, &version, sizeof(version), &memfd, 1, 0);
    dw_close(&memfd);
    return err;
}

/* Any other file could raise SIGBUS. */
static bool holds_rings(const struct dw_local_link *link, int memfd)
{
    const int seals = fcntl(memfd, F_GET_SEALS);
    struct statfs filesystem;
    struct stat file;

    return seals >= 0 && seals & F_SEAL_SHRINK && fstat(memfd, &file) == 0 &&
           (size_t)file.st_size == file_bytes(link) && fstatfs(memfd, &filesystem) == 0 &&
           filesystem.f_type == TMPFS_MAGIC;
}

static void receive_rings(struct dw_net *net, struct dw_local_link *link)
{
    struct dw_peer *const peer = link->peer;
    uint32_t version;
    int memfd = -1;
    int err = dw_unix_receive(link->socket->fd, &version, sizeof(version), &memfd, 1, 0);

    if (!err)
        err = version == DW_WIRE_VERSION && holds_rings(link, memfd) ? map_rings(link, memfd, false)
                                                                     : -EPROTO;
    dw_close(&memfd);
    if (!err || err == -ETIMEDOUT)
        return;
    if (err == -EMFILE && !net->config.independent)
        dw_link_refuse(link->socket->fd);
    dw_peer_unlink(net, peer);
    /* One that can be dialled may only have preferred its own call. The next try will tell. */
    if (err == -ECONNRESET && !net->addresses[peer->id].socket)
        dw_peer_lose(net, peer, DW_DIED);
    else if (err == -EPROTO || err == -EMFILE || (err != -ECONNRESET && net->config.independent))
        dw_peer_lose(net, peer, DW_UNLINKED);
    else if (err != -ECONNRESET)
        dw_net_give_up(net, err);
}

int dw_peer_link(struct dw_net *net, struct dw_peer *peer, int fd, bool creates)
{
    struct dw_local_link *const link = calloc(1, sizeof(*link));
    int err = link ? dw_links_watch(net, fd, EPOLLIN, peer->id, &link->socket)
                   : dw_fail_alloc("a local link");

    if (!link)
        dw_close(&fd);
    if (!link || err) {
        free(link);
        return err;
    }
    link->peer = peer;
    peer->link = link;
    dw_list_append(&net->links.all, &link->all);
    dw_list_init(&link->polled);
    dw_list_init(&link->grown);
    dw_list_init(&link->recent);
    if (creates && (err = send_rings(net, link)))
        dw_peer_unlink(net, peer);
    return err;
}

int dw_net_link(struct dw_net *net, int id, int fd, bool creates)
{
    struct dw_peer *const peer = dw_peer_at(net, id);
    const bool nested = dw_net_lock_unless_held(net);
    int err;

    if (peer->local && !peer->link && !peer->state) {
        err = dw_peer_link(net, peer, fd, creates);
    } else {
        dw_close(&fd);
        err = dw_fail(peer->state ? -ECONNRESET : -EINVAL, "%s %d can take no local link",
                      net->config.noun, id);
    }
    if (!nested)
        dw_net_unlock(net);
    return err;
}

static void start_polling(struct dw_links *links, struct dw_local_link *link)
{
    link->idle_polls = 0;
    if (!dw_list_empty(&link->polled))
        return;
    dw_ring_attend(&link->in);
    dw_list_append(&links->polled, &link->polled);
    links->npolled++;
}

static void stop_polling(struct dw_links *links, struct dw_local_link *link)
{
    links->npolled -= !dw_list_empty(&link->polled);
    dw_peer_delist(&link->polled);
}

static void forget_growth(struct dw_links *links, struct dw_local_link *link)
{
    dw_links_count(&links->ngrown, -!dw_list_empty(&link->grown));
    dw_peer_delist(&link->grown);
}

void dw_peer_unlink(struct dw_net *net, struct dw_peer *peer)
{
    struct dw_local_link *const link = peer->link;

    if (!link)
        return;
    dw_link_end_call(link);
    stop_polling(&net->links, link);
    forget_growth(&net->links, link);
    dw_list_remove(&link->recent);
    dw_list_remove(&link->all);
    dw_links_unwatch(net, &link->socket);
    if (link->rings)
        munmap(link->rings, LINK_BYTES);
    dw_link_forget_passed(link);
    free(link);
    peer->link = NULL;
}

void dw_peer_unshare(struct dw_peer *peer)
{
    if (peer->shared)
        munmap(peer->shared, DW_SHARED_BYTES);
    peer->shared = NULL;
}

void dw_links_close(struct dw_net *net)
{
    dw_dial_close(net);
    while (!dw_list_empty(&net->links.all))
        dw_peer_unlink(net, DW_CONTAINER(net->links.all.next, struct dw_local_link, all)->peer);
}

/* A full socket has doorbells enough, and a hang-up is found by its own event. */
static int ring_doorbell(const struct dw_local_link *link)
{
    if (send(link->socket->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1)
        return 0;
    return errno == ENOMEM || errno == ENOBUFS ? -errno : 0;
}

/* Some rings grew while the quota was larger, or took a frame that is longer than it. */
static void trim_others(const struct dw_links *links, const struct dw_local_link *growing,
                        uint32_t quota)
{
    for (struct dw_link *at = links->grown.next; at != &links->grown; at = at->next) {
        struct dw_local_link *const link = DW_CONTAINER(at, struct dw_local_link, grown);

        if (link != growing && link->out.touched > quota)
            dw_ring_trim(&link->out);
    }
}

int dw_link_send(struct dw_net *net, struct dw_peer *peer, const struct dw_header *message,
                 size_t len)
{
    struct dw_local_link *const link = peer->link;

    if (dw_unlikely(!link || !link->rings)) {
        const int err = link || peer->state ? 0 : dw_dial(net, peer);

        return err ? err : -EAGAIN;
    }
    /* For the answer. Whoever drives will poll it, or hand it over. */
    if (net->drivers)
        start_polling(&net->links, link);

    const bool was_grown = dw_ring_past_first_page(&link->out);
    const uint32_t touched = link->out.touched;
    const uint32_t quota = (uint32_t)dw_min(dw_links_quota(&net->links), DW_RING_BYTES);

    link->out.spared = (uint32_t)DW_RING_BYTES - quota;

    const int err = dw_ring_write(&link->out, message, len);

    if (err)
        return err;
    if (was_grown || dw_ring_past_first_page(&link->out)) {
        link->written_tick = net->ticks;
        dw_links_count(&net->links.ngrown, dw_list_empty(&link->grown));
        dw_peer_enlist(&net->links.grown, &link->grown);
    }
    if (link->out.spared && link->out.touched > touched)
        trim_others(&net->links, link, quota);
    return dw_ring_needs_doorbell(&link->out) ? ring_doorbell(link) : 0;
}

bool dw_link_check_socket(struct dw_net *net, struct dw_local_link *link)
{
    if (!link->rings) {
        receive_rings(net, link);
        return false;
    }
    start_polling(&net->links, link);
    return dw_link_read_socket(net, link);
}

void dw_links_check_sockets(struct dw_net *net)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    const int count =
        net->links.epoll < 0 ? 0 : epoll_wait(net->links.epoll, events, DW_COUNT(events), 0);

    if (count <= 0)
        return;

    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);

    /* An earlier event may have closed the socket of a later one, or put another in its place. */
    for (int i = 0; i < count; i++) {
        const int what = events[i].data.fd;

        if (what < 0)
            dw_dial_answer(net, what);
        else if (net->sparse_peers[what].link)
            dw_link_check_socket(net, net->sparse_peers[what].link);
    }
    dw_error_swap(own_error);
}

static void note_message(struct dw_net *net, struct dw_local_link *link)
{
    link->heard_tick = net->ticks;
    if (!dw_list_empty(&link->recent))
        return;
    dw_list_append(&net->links.recent, &link->recent);
    atomic_store_explicit(&net->links.in_use, true, memory_order_relaxed);
}

bool dw_net_links_in_use(const struct dw_net *net)
{
    return atomic_load_explicit(&net->links.in_use, memory_order_relaxed);
}

void dw_links_attend(struct dw_links *links)
{
    for (struct dw_link *at = links->recent.next; at != &links->recent; at = at->next)
        start_polling(links, DW_CONTAINER(at, struct dw_local_link, recent));
}

bool dw_links_have_input(const struct dw_links *links)
{
    for (struct dw_link *at = links->polled.next; at != &links->polled; at = at->next)
        if (dw_ring_has_input(&DW_CONTAINER(at, struct dw_local_link, polled)->in))
            return true;
    return false;
}

/* The header is made here, so a peer cannot pass for another. */
static bool take_messages(struct dw_net *net, struct dw_local_link *link, size_t most)
{
    struct dw_header *const message = net->links.incoming;
    struct dw_peer *const peer = link->peer;
    bool any = false;

    for (size_t count = 0; count < most; count++) {
        /* Between these two looks, a call that is older than the frame shows, and none is newer. */
        const bool has_frame = dw_ring_has_frame(&link->in);

        any |= dw_link_poll_calls(net, link);

        const int len = has_frame ? dw_ring_read(&link->in, message) : 0;

        if (len < 0)
            dw_peer_lose(net, peer, DW_SEVERED);
        if (len <= 0)
            break;
        any = true;
        if (dw_ring_was_full(&link->in) && dw_ring_needs_doorbell(&link->out) &&
            ring_doorbell(link))
            dw_peer_starve(net, peer, -ENOMEM);
        message->sequence = peer->received;
        dw_peer_receive(net, peer, message, (size_t)len);
    }
    if (any)
        note_message(net, link);
    return any;
}

/* No more than a ring holds, in case the peer is still writing. */
void dw_link_drain(struct dw_net *net, struct dw_peer *peer)
{
    if (peer->link && peer->link->rings)
        take_messages(net, peer->link, DW_RING_BYTES / DW_LINE);
}

static bool try_to_stop_polling(struct dw_links *links, struct dw_local_link *link)
{
    if (link->hung_up || !dw_ring_may_sleep(&link->in))
        return false;
    stop_polling(links, link);
    return true;
}

/* Callbacks may add links to the list, but only losses take one with rings away, and later. */
bool dw_links_poll(struct dw_net *net)
{
    struct dw_links *const links = &net->links;
    bool any = false;

    for (struct dw_link *at = links->polled.next, *next; at != &links->polled; at = next) {
        struct dw_local_link *const link = DW_CONTAINER(at, struct dw_local_link, polled);

        next = at->next;
        if (dw_unlikely(link->hung_up)) {
            dw_link_drain(net, link->peer);
            /* Unless it has expelled this process, or refused the link. */
            if (!net->halt_cause && !link->peer->state)
                dw_peer_lose(net, link->peer, DW_DIED);
            any = true;
        } else if (take_messages(net, link, MESSAGES_AT_ONCE)) {
            link->idle_polls = 0;
            any = true;
        } else if (links->npolled > ALWAYS_POLLED && ++link->idle_polls > IDLE_POLLS) {
            try_to_stop_polling(links, link);
        }
    }
    return any;
}

bool dw_links_may_sleep(struct dw_net *net)
{
    struct dw_links *const links = &net->links;

    while (!dw_list_empty(&links->polled))
        if (!try_to_stop_polling(links,
                                 DW_CONTAINER(links->polled.next, struct dw_local_link, polled)))
            return false;
    return true;
}

void dw_links_pulse(struct dw_net *net)
{
    dw_links_check_sockets(net);
    for (struct dw_link *at = net->links.all.next; at != &net->links.all; at = at->next) {
        const struct dw_local_link *const link = DW_CONTAINER(at, struct dw_local_link, all);

        if (link->rings)
            atomic_fetch_add_explicit(&link->out.control->pulse, 1, memory_order_relaxed);
    }
}

bool dw_link_pulsed(struct dw_peer *peer)
{
    struct dw_local_link *const link = peer->link;

    if (!link || !link->rings)
        return false;

    const uint32_t before = link->pulse;

    link->pulse = atomic_load_explicit(&link->in.control->pulse, memory_order_relaxed);
    return link->pulse != before;
}

void dw_links_tick(struct dw_net *net)
{
    struct dw_links *const links = &net->links;

    for (struct dw_link *at = links->grown.next, *next; at != &links->grown; at = next) {
        struct dw_local_link *const link = DW_CONTAINER(at, struct dw_local_link, grown);

        next = at->next;
        if (net->ticks - link->written_tick > 1 && dw_ring_trim(&link->out))
            forget_growth(links, link);
    }
    for (struct dw_link *at = links->recent.next, *next; at != &links->recent; at = next) {
        next = at->next;
        if (net->ticks - DW_CONTAINER(at, struct dw_local_link, recent)->heard_tick > 1)
            dw_peer_delist(at);
    }
    atomic_store_explicit(&links->in_use, !dw_list_empty(&links->recent), memory_order_relaxed);
    if (links->starved)
        dw_dial_answer(net, DW_SOCKET_LISTENER);
}
