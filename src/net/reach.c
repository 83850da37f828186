#include "net/reach.h"

#include <errno.h>

#include "net/keepalive.h"
#include "os/fd.h"
#include "os/wait.h"
#include "util/compiler.h"

/* The pairs of addresses are tried a batch in each nap, round and round. */
enum { BATCH = 32, SOCKETS = 2 * BATCH, PAIRS = DW_CANDIDATES_MAX * DW_CANDIDATES_MAX };

/* How long the others have once one is greeted, beyond a few times as long as that took. */
#define SETTLING (100 * DW_MS)

struct pair {
    uint8_t own;
    uint8_t other;
    bool refused; /* Something answers there, but not this listener. */
};

struct search {
    const struct dw_addresses *own;
    const struct dw_addresses *other;
    struct pair pairs[PAIRS];
    size_t npairs;
    size_t next_pair;
    struct pollfd sockets[SOCKETS];
    struct pair *pair_of[SOCKETS];
    uint64_t began[SOCKETS];
    size_t next_socket;
    uint32_t greeted;
    uint64_t deadline;
    int err; /* The latest. */
};

static bool has_neighbour(const struct dw_candidate *candidate, const struct dw_addresses *other)
{
    for (int i = 0; i < other->count; i++)
        if (dw_candidate_covers(candidate, &other->candidates[i].ip))
            return true;
    return false;
}

/* Those within a subnet first. Only an address that has none such is tried across routers. */
static void list_pairs(struct search *search, uint32_t usable)
{
    for (int near = 1; near >= 0; near--) {
        for (int i = 0; i < search->own->count; i++) {
            const struct dw_candidate *const from = &search->own->candidates[i];

            if (!(usable >> i & 1) || has_neighbour(from, search->other) != near)
                continue;
            for (int j = 0; j < search->other->count; j++) {
                const struct dw_ip *const to = &search->other->candidates[j].ip;

                if (near ? dw_candidate_covers(from, to)
                         : dw_ip_is_v4(to) == dw_ip_is_v4(&from->ip))
                    search->pairs[search->npairs++] =
                        (struct pair){.own = (uint8_t)i, .other = (uint8_t)j};
            }
        }
    }
}

static bool is_open(const struct search *search, const struct pair *pair)
{
    return !pair->refused && !(search->greeted >> pair->own & 1);
}

static void note_failure(struct search *search, struct pair *pair, int err)
{
    pair->refused |= err == -ECONNREFUSED;
    search->err = err;
}

/* In place of the oldest sockets. A pair that fails at once takes none. */
static void start_batch(struct search *search)
{
    for (size_t seen = 0, started = 0; seen < search->npairs && started < BATCH; seen++) {
        struct pair *const pair = &search->pairs[search->next_pair++ % search->npairs];
        const struct dw_keepalive_address to = {.ip = search->other->candidates[pair->other].ip,
                                                .port = search->other->port};

        if (!is_open(search, pair))
            continue;

        const int fd = dw_keepalive_connect(&search->own->candidates[pair->own].ip, &to, 3600);

        if (fd < 0) {
            note_failure(search, pair, fd);
            continue;
        }

        const size_t slot = search->next_socket++ % SOCKETS;

        dw_close(&search->sockets[slot].fd);
        search->sockets[slot].fd = fd;
        search->pair_of[slot] = pair;
        search->began[slot] = dw_now();
        started++;
    }
}

static void take_answers(struct search *search)
{
    for (size_t slot = 0; slot < SOCKETS; slot++) {
        struct pollfd *const socket = &search->sockets[slot];
        const int state = socket->fd >= 0 && socket->revents
                              ? dw_keepalive_state(socket->fd, search->other->token)
                              : DW_KEEPALIVE_CONNECTING;
        const uint64_t now = dw_now();

        if (state < 0)
            note_failure(search, search->pair_of[slot], state);
        if (state == DW_KEEPALIVE_GREETED) {
            if (!search->greeted)
                search->deadline = now + SETTLING + 3 * (now - search->began[slot]);
            search->greeted |= 1U << search->pair_of[slot]->own;
        }
        if (state < 0 || state == DW_KEEPALIVE_GREETED)
            dw_close(&socket->fd);
    }
}

/* Until one is greeted, even those that have failed may yet work: a link may be down. */
static bool is_over(const struct search *search)
{
    for (size_t slot = 0; slot < SOCKETS; slot++)
        if (search->sockets[slot].fd >= 0 && is_open(search, search->pair_of[slot]))
            return false;
    for (size_t i = 0; !search->greeted && i < search->npairs; i++)
        if (is_open(search, &search->pairs[i]))
            return false;
    return true;
}

int dw_reach(const struct dw_addresses *own, const struct dw_addresses *other, uint64_t timeout,
             uint32_t *usable)
{
    struct search search = {.own = own, .other = other, .deadline = dw_now() + timeout + DW_SECOND};
    uint64_t next_batch = 0;

    for (size_t slot = 0; slot < SOCKETS; slot++)
        search.sockets[slot] = (struct pollfd){.fd = -1, .events = POLLIN};
    list_pairs(&search, *usable);
    search.err = search.npairs ? -ETIMEDOUT : -EAFNOSUPPORT;
    while (!is_over(&search) && dw_now() < search.deadline) {
        if (dw_now() >= next_batch) {
            start_batch(&search);
            next_batch = dw_now() + DW_NAP;
        }

        const int err = dw_poll(search.sockets, dw_min(search.next_socket, SOCKETS),
                                dw_min(next_batch, search.deadline));

        if (err && err != -ETIMEDOUT) {
            search.err = err;
            break;
        }
        if (!err)
            take_answers(&search);
    }
    for (size_t slot = 0; slot < SOCKETS; slot++)
        dw_close(&search.sockets[slot].fd);
    *usable = search.greeted;
    return search.greeted ? 0 : search.err;
}
