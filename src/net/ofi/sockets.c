#include "net/ofi/sockets.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/cancel.h"
#include "os/fork.h"
#include "os/ip.h"
#include "util/compiler.h"
#include "util/hash.h"

/* A new descriptor takes the lowest free number, so a search ends at a long enough gap. */
enum { GAP = 32, LATEST = 256, MOST_ENDPOINTS = 256 };

struct dw_sockets {
    int end;       /* Above the highest descriptor that was seen. */
    int *existing; /* Those without close-on-exec before the endpoint opened; -1 ends them. */
    uint64_t own;  /* A hash, as are the peers. */
    size_t slots;
    size_t used;
    uint64_t peers[]; /* Open addressing, with always a free slot. */
};

/* For forked children. Sequentially consistent: one thread fills an entry, and one empties it. */
static struct dw_sockets *_Atomic endpoints[MOST_ENDPOINTS];

/* 0 unless it is an IP address. */
static uint64_t hash_of(const void *sockaddr)
{
    const union dw_sockaddr *const address = sockaddr;
    struct dw_ip ip;

    if (!dw_ip_from_sockaddr(sockaddr, &ip))
        return 0;

    const uint64_t hash = dw_mix(dw_hash(ip.bytes, sizeof(ip.bytes)) + address->v4.sin_port);

    return hash ? hash : 1;
}

static size_t slot_of(const struct dw_sockets *sockets, uint64_t hash)
{
    size_t slot = hash % sockets->slots;

    while (sockets->peers[slot] && sockets->peers[slot] != hash)
        slot = (slot + 1) % sockets->slots;
    return slot;
}

/* The same port, on all interfaces. */
static uint64_t widened_hash_of(union dw_sockaddr address)
{
    const struct dw_ip any = dw_ip_any(address.any.sa_family == AF_INET);

    dw_ip_to_sockaddr(&any, dw_sockaddr_port(&address), &address);
    return hash_of(&address);
}

/* Unlike getpeername(), SO_PEERNAME answers while a connection is being made. It takes no buffer
 * that is longer than its answer. */
static bool is_connection(const struct dw_sockets *sockets, int fd)
{
    union dw_sockaddr address = {0};
    socklen_t len = sizeof(address);

    if (getsockname(fd, &address.any, &len) || !hash_of(&address))
        return false;
    if (hash_of(&address) == sockets->own || widened_hash_of(address) == sockets->own)
        return true;
    return getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &address, &len) == 0 &&
           sockets->peers[slot_of(sockets, hash_of(&address))];
}

/* How many from fd on are known to be closed, up to GAP, with one call. */
static int count_closed(int fd)
{
    DW_NO_CANCEL();
    struct pollfd set[GAP];
    int count = 0;

    for (int i = 0; i < GAP; i++)
        set[i] = (struct pollfd){.fd = fd + i};
    poll(set, GAP, 0);
    while (count < GAP && set[count].revents & POLLNVAL)
        count++;
    return count;
}

/* The first open descriptor from fd on, or -1. */
static int next_open(struct dw_sockets *sockets, int fd, bool *inheritable)
{
    for (; fd < sockets->end + GAP; fd += 1 + count_closed(fd + 1)) {
        const int flags = fcntl(fd, F_GETFD);

        if (flags >= 0) {
            sockets->end = fd < sockets->end ? sockets->end : fd + 1;
            *inheritable = !(flags & FD_CLOEXEC);
            return fd;
        }
    }
    return -1;
}

static int next_inheritable(struct dw_sockets *sockets, int fd)
{
    bool inheritable = false;

    while ((fd = next_open(sockets, fd, &inheritable)) >= 0 && !inheritable)
        fd++;
    return fd;
}

DW_IN_FORKED_CHILD(close_connections)
{
    for (size_t i = 0; i < DW_COUNT(endpoints); i++) {
        struct dw_sockets *const sockets = atomic_exchange(&endpoints[i], NULL);
        bool inheritable;

        for (int fd = 0; sockets && (fd = next_open(sockets, fd, &inheritable)) >= 0; fd++)
            if (is_connection(sockets, fd))
                close(fd);
    }
}

static bool note_existing(struct dw_sockets *sockets)
{
    size_t most = GAP;
    size_t count = 0;

    for (int fd = 0; (fd = next_inheritable(sockets, fd)) >= 0; fd++)
        most++;
    /* Far enough to see all that the endpoint's own descriptors will bring into view. */
    sockets->end += LATEST;
    most += LATEST;
    sockets->existing = calloc(most + 1, sizeof(*sockets->existing));
    if (!sockets->existing)
        return false;
    for (int fd = 0; count < most && (fd = next_inheritable(sockets, fd)) >= 0; fd++)
        sockets->existing[count++] = fd;
    sockets->existing[count] = -1;
    return true;
}

struct dw_sockets *dw_sockets_create(size_t max_addresses)
{
    const size_t slots = 2 * max_addresses + 1;
    struct dw_sockets *const sockets = calloc(1, sizeof(*sockets) + slots * sizeof(uint64_t));

    if (!sockets)
        return NULL;
    sockets->slots = slots;
    if (close_connections_register() || !note_existing(sockets)) {
        free(sockets);
        return NULL;
    }
    return sockets;
}

/* Files, pipes and terminals are another thread's. An epoll instance has no type. */
static bool may_be_providers(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && (S_ISSOCK(status.st_mode) || !(status.st_mode & S_IFMT));
}

void dw_sockets_claim_new(struct dw_sockets *sockets)
{
    const int *old = sockets->existing;

    for (int fd = 0; (fd = next_inheritable(sockets, fd)) >= 0; fd++) {
        while (*old >= 0 && *old < fd)
            old++;
        if (*old != fd && may_be_providers(fd))
            fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
    free(sockets->existing);
    sockets->existing = NULL;
    sockets->end -= LATEST;
}

void dw_sockets_add_address(struct dw_sockets *sockets, const void *sockaddr, bool own)
{
    const uint64_t hash = hash_of(sockaddr);

    if (!own) {
        /* Only peers that come and go can fill it. Their connections are marked by now. */
        if (sockets->used == sockets->slots - 1) {
            memset(sockets->peers, 0, sockets->slots * sizeof(*sockets->peers));
            sockets->used = 0;
        }

        uint64_t *const slot = &sockets->peers[slot_of(sockets, hash)];

        sockets->used += !*slot;
        *slot = hash;
        return;
    }
    sockets->own = hash;
    for (size_t i = 0; i < DW_COUNT(endpoints); i++) {
        struct dw_sockets *unused = NULL;

        if (atomic_compare_exchange_strong(&endpoints[i], &unused, sockets))
            return;
    }
}

void dw_sockets_claim_connections(struct dw_sockets *sockets, bool all)
{
    const int first = all || sockets->end < LATEST ? 0 : sockets->end - LATEST;

    for (int fd = first; (fd = next_inheritable(sockets, fd)) >= 0; fd++)
        if (is_connection(sockets, fd))
            fcntl(fd, F_SETFD, FD_CLOEXEC);
}

void dw_sockets_destroy(struct dw_sockets *sockets)
{
    if (!sockets)
        return;
    for (size_t i = 0; i < DW_COUNT(endpoints); i++)
        if (endpoints[i] == sockets)
            endpoints[i] = NULL;
    free(sockets->existing);
    free(sockets);
}
