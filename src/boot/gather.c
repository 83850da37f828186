/* Where each value costs a round trip to the launcher, one rank of a node fetches them all, and
 * hands the table to the others. Nobody knows the nodes yet, so that rank is whichever first binds
 * a Unix socket that rank 0 has named. It serves until one more fence shows that all have the
 * table. A rank that cannot get it that way fetches its own, so sharing adds no way to fail. */
#include "boot/gather.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "boot/launcher.h"
#include "os/fd.h"
#include "os/memfd.h"
#include "os/unix.h"
#include "util/error.h"

/* Up to this many ranks, the gets cost less than a second fence. */
enum { FEW_RANKS = 8 };

/* For a rank between two system calls: bind and listen, or connect and send. */
#define STALL_TIMEOUT (2000 * DW_MS)

/* All zero if rank 0 could not draw one. */
struct meeting {
    uint64_t socket;
    uint64_t secret[2]; /* The table holds the job's secret, and anybody can list sockets. */
};

struct server {
    struct meeting meeting;
    int listener;
    int table; /* A memfd. */
};

static int fetch_all(const struct dw_boot *boot, const char *key, char *all, size_t len)
{
    int err = 0;

    for (int rank = 0; !err && rank < boot->size; rank++)
        err = boot->launcher->get(rank, key, all + (size_t)rank * len, len, boot->deadline);
    return err;
}

/* Mapped if it can be, so that the node holds it once. */
static bool receive_table(int link, const struct meeting *meeting, void *all, size_t total,
                          uint64_t deadline)
{
    char unused;
    int table = -1;
    const bool received =
        !dw_unix_send(link, meeting->secret, sizeof(meeting->secret), NULL, 0, deadline) &&
        !dw_unix_receive(link, &unused, 1, &table, 1, deadline) &&
        (mmap(all, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, table, 0) == all ||
         pread(table, all, total, 0) == (ssize_t)total);

    dw_close(&table);
    return received;
}

/* True if another rank gave the table. Otherwise this one has the listener, if it can. */
static bool receive_or_listen(struct server *server, void *all, size_t total, uint64_t deadline)
{
    const uint64_t name = server->meeting.socket;
    const uint64_t give_up = dw_min(deadline, dw_now() + STALL_TIMEOUT);
    int link = -1;

    while (name && dw_unix_listen(name, &server->listener) == -EADDRINUSE) {
        if (dw_unix_connect(name, deadline, &link) != -ECONNRESET || dw_now() >= give_up)
            break;
        dw_sleep(DW_MS);
    }

    const bool received = link >= 0 && receive_table(link, &server->meeting, all, total, deadline);

    dw_close(&link);
    return received;
}

static bool store_table(struct server *server, const void *all, size_t total)
{
    server->table = memfd_create("dowel-table", MFD_CLOEXEC);
    return server->table >= 0 && !dw_segment_check_limit(total) &&
           write(server->table, all, total) == (ssize_t)total;
}

static void serve_one(void *ctx)
{
    struct server *const server = ctx;
    const uint64_t *const secret = server->meeting.secret;
    const uint64_t deadline = dw_now() + STALL_TIMEOUT;
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    uint64_t shown[2];
    int link = -1;
    const int err = dw_unix_accept(server->listener, &link);

    if (err && err != -EAGAIN)
        dw_close(&server->listener);
    if (!err && !dw_unix_receive(link, shown, sizeof(shown), NULL, 0, deadline) &&
        ((shown[0] ^ secret[0]) | (shown[1] ^ secret[1])) == 0)
        dw_unix_send(link, "", 1, &server->table, 1, deadline);
    dw_close(&link);
    dw_error_swap(own_error);
}

/* A failure to share must not replace the message of a rank that has come to report its own. */
static int share(const struct dw_boot *boot, struct server *server, const char *key, void *all,
                 size_t len)
{
    const size_t total = (size_t)boot->size * len;
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    const bool received = receive_or_listen(server, all, total, boot->deadline);

    dw_error_swap(own_error);

    const int err = received ? 0 : fetch_all(boot, key, all, len);

    if (err)
        return err;
    dw_error_swap(discarded);
    if (server->listener >= 0 && !store_table(server, all, total))
        dw_close(&server->listener);
    dw_error_swap(own_error);
    return boot->launcher->fence_and_serve(
        &(struct dw_service){&server->listener, serve_one, server}, boot->deadline);
}

int dw_launcher_gather(const struct dw_boot *boot, const char *key, const void *mine, void *all,
                       size_t len)
{
    const struct dw_launcher *const launcher = boot->launcher;
    const bool shared = launcher->fence_and_serve && boot->size > FEW_RANKS;
    struct server server = {.listener = -1, .table = -1};
    struct meeting *const meeting = &server.meeting;
    char meeting_key[48];
    int err = launcher->put(key, mine, len, boot->deadline);

    snprintf(meeting_key, sizeof(meeting_key), "%s-socket", key);
    if (!err && shared && boot->rank == 0) {
        if (getrandom(meeting, sizeof(*meeting), 0) != (ssize_t)sizeof(*meeting))
            *meeting = (struct meeting){0};
        err = launcher->put(meeting_key, meeting, sizeof(*meeting), boot->deadline);
    }
    if (!err)
        err = launcher->fence(boot->deadline);
    if (err || !shared)
        return err ? err : fetch_all(boot, key, all, len);

    err = launcher->get(0, meeting_key, meeting, sizeof(*meeting), boot->deadline);
    if (!err)
        err = share(boot, &server, key, all, len);
    dw_close(&server.listener);
    dw_close(&server.table);
    return err;
}
