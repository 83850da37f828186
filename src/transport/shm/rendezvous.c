/* The descriptors travel down a binary tree, "ready" comes back up, and "go" goes down again. A
 * rank that fails or dies closes its sockets, which fails its neighbours, and so everyone. */
#include "transport/shm/rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/unix.h"
#include "base/wait.h"
#include "transport/shm/node.h"

_Static_assert(sizeof(struct dw_card) <= DW_BOOT_MAX_BYTES, "a card must fit in one allgather");

enum { FANOUT = 2, MAX_CALLERS = 16 };

struct child {
    int rank;
    int watch; /* Our connection to its listener, which hangs up if it dies before it calls us. */
    int link;  /* Its connection to us, once it has shown the secret. */
};

struct tree {
    const struct dw_boot *boot;
    struct dw_card *cards;
    int *fds;
    size_t nfds;

    int listener;
    int parent;
    struct child children[FANOUT];
    size_t nchildren;
    /* Connections that have yet to say who they are. A new one displaces the oldest. */
    int callers[MAX_CALLERS];
    size_t calls;
};

static int parent_rank(const struct tree *tree)
{
    return (tree->boot->rank - 1) / FANOUT;
}

static int blame(int err, int rank)
{
    if (err == -ECONNRESET)
        return dw_fail(err,
                       "rank %d died or failed while the job was starting, or is in another "
                       "network namespace",
                       rank);
    if (err == -ETIMEDOUT)
        return dw_fail(err, "rank %d did not answer in time while the job was starting", rank);
    return err;
}

static int write_card(struct tree *tree, struct dw_card *card)
{
    uint64_t random[3];

    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        return dw_fail_errno("cannot draw the job's secret");
    card->socket = random[0];
    memcpy(card->secret, &random[1], sizeof(card->secret));
    gethostname(card->host, sizeof(card->host));
    return tree->boot->size > 1 ? dw_unix_listen(card->socket, &tree->listener) : 0;
}

static int check_cards(const struct tree *tree)
{
    const struct dw_card *const cards = tree->cards;
    const int size = tree->boot->size;
    const int host_len = (int)sizeof(cards->host);

    for (int rank = 0; rank < size; rank++) {
        const struct dw_card *const card = &cards[rank];

        if (card->protocol != DW_PROTOCOL)
            return dw_fail(-EPROTO,
                           "rank %d speaks protocol %u, not %d; run one release of Dowel "
                           "on all ranks",
                           rank, card->protocol, DW_PROTOCOL);
        if (card->rank != rank || card->size != size)
            return dw_fail(-EINVAL,
                           "rank %d of %d calls itself rank %d of %d; the allgather must "
                           "be in rank order",
                           rank, size, card->rank, card->size);
        if (card->err < 0) {
            errno = -card->err;
            return dw_fail_errno("rank %d could not start", rank);
        }
        if (strncmp(card->host, cards[0].host, sizeof(card->host)) != 0)
            return dw_fail(-ENOTSUP,
                           "rank 0 is on %.*s and rank %d on %.*s; run all ranks on one "
                           "host",
                           host_len, cards[0].host, rank, host_len, card->host);
    }
    return 0;
}

static int swap_cards(struct tree *tree, struct dw_boot *boot, int err)
{
    /* Never read. It lets a rank that is out of memory take part, and tell the others. */
    static struct dw_card discarded[DW_NODE_MAX_RANKS];
    struct dw_card card = {.protocol = DW_PROTOCOL, .rank = boot->rank, .size = boot->size};

    card.err = err ? err : write_card(tree, &card);
    err = dw_boot_allgather(boot, &card, tree->cards ? tree->cards : discarded, sizeof(card));
    if (err)
        return err;
    return card.err || !tree->cards ? card.err : check_cards(tree);
}

static int ask_parent(struct tree *tree)
{
    const uint64_t deadline = tree->boot->deadline;
    struct dw_hello hello = {.protocol = DW_PROTOCOL, .rank = tree->boot->rank};
    char token;

    memcpy(hello.secret, tree->cards[0].secret, sizeof(hello.secret));

    int err = dw_unix_connect(tree->cards[parent_rank(tree)].socket, deadline, &tree->parent);

    if (!err)
        err = dw_unix_send(tree->parent, &hello, sizeof(hello), NULL, 0, deadline);
    if (!err)
        err = dw_unix_receive(tree->parent, &token, 1, tree->fds, tree->nfds, deadline);
    return blame(err, parent_rank(tree));
}

/* Serve a caller that proves to be a child, and hang up on any other. */
static int hear_caller(struct tree *tree, int *caller)
{
    const uint64_t *const secret = tree->cards[0].secret;
    struct dw_hello hello;

    if (dw_unix_receive(*caller, &hello, sizeof(hello), NULL, 0, 0) == 0 &&
        hello.protocol == DW_PROTOCOL &&
        ((hello.secret[0] ^ secret[0]) | (hello.secret[1] ^ secret[1])) == 0) {
        for (size_t i = 0; i < tree->nchildren; i++) {
            struct child *const child = &tree->children[i];

            if (child->rank != hello.rank || child->link >= 0)
                continue;
            child->link = *caller;
            *caller = -1;
            dw_close(&child->watch);
            return blame(
                dw_unix_send(child->link, "d", 1, tree->fds, tree->nfds, tree->boot->deadline),
                child->rank);
        }
    }
    dw_close(caller);
    return 0;
}

static int take_call(struct tree *tree)
{
    int caller;
    const int err = dw_unix_accept(tree->listener, &caller);

    if (err)
        return err == -EAGAIN ? 0 : err;

    int *const slot = &tree->callers[tree->calls++ % MAX_CALLERS];

    dw_close(slot);
    *slot = caller;
    return 0;
}

/* Wait for the next event while `awaited` has yet to call. */
static int serve_once(struct tree *tree, const struct child *awaited)
{
    enum { LISTENER = MAX_CALLERS, PARENT, WATCH, POLLED };
    struct pollfd polled[POLLED] = {
        [LISTENER] = {.fd = tree->listener, .events = POLLIN},
        [PARENT] = {.fd = tree->parent},
        [WATCH] = {.fd = awaited->watch},
    };

    for (size_t i = 0; i < MAX_CALLERS; i++)
        polled[i] = (struct pollfd){.fd = tree->callers[i], .events = POLLIN};

    int err = dw_poll(polled, POLLED, tree->boot->deadline);

    if (err == -ETIMEDOUT || polled[WATCH].revents)
        return blame(err ? err : -ECONNRESET, awaited->rank);
    if (err)
        return dw_fail_errno("cannot wait for rank %d", awaited->rank);
    if (polled[PARENT].revents)
        return blame(-ECONNRESET, parent_rank(tree));
    for (size_t i = 0; !err && i < MAX_CALLERS; i++)
        if (polled[i].revents)
            err = hear_caller(tree, &tree->callers[i]);
    return !err && polled[LISTENER].revents ? take_call(tree) : err;
}

static int serve_children(struct tree *tree)
{
    int err = 0;

    for (size_t i = 0; !err && i < tree->nchildren; i++) {
        struct child *const child = &tree->children[i];

        if (child->link < 0)
            err = blame(dw_unix_connect(tree->cards[child->rank].socket, tree->boot->deadline,
                                        &child->watch),
                        child->rank);
        while (!err && child->link < 0)
            err = serve_once(tree, child);
    }
    return err;
}

static int say(const struct tree *tree, int fd, int rank)
{
    return blame(dw_unix_send(fd, "k", 1, NULL, 0, tree->boot->deadline), rank);
}

static int hear(const struct tree *tree, int fd, int rank)
{
    char token;

    return blame(dw_unix_receive(fd, &token, 1, NULL, 0, tree->boot->deadline), rank);
}

static int agree_to_start(const struct tree *tree)
{
    int err = 0;

    for (size_t i = 0; !err && i < tree->nchildren; i++)
        err = hear(tree, tree->children[i].link, tree->children[i].rank);
    if (!err && tree->parent >= 0)
        err = say(tree, tree->parent, parent_rank(tree));
    if (!err && tree->parent >= 0)
        err = hear(tree, tree->parent, parent_rank(tree));
    for (size_t i = 0; !err && i < tree->nchildren; i++)
        err = say(tree, tree->children[i].link, tree->children[i].rank);
    return err;
}

static void close_tree(struct tree *tree)
{
    dw_close(&tree->listener);
    dw_close(&tree->parent);
    for (size_t i = 0; i < tree->nchildren; i++) {
        dw_close(&tree->children[i].watch);
        dw_close(&tree->children[i].link);
    }
    for (size_t i = 0; i < MAX_CALLERS; i++)
        dw_close(&tree->callers[i]);
    free(tree->cards);
}

int dw_rendezvous(struct dw_boot *boot, int err, int *fds, size_t nfds, int (*attach)(void *ctx),
                  void *ctx)
{
    struct tree tree = {.boot = boot, .nfds = nfds, .listener = -1, .parent = -1};

    tree.fds = fds;
    tree.cards = calloc((size_t)boot->size, sizeof(*tree.cards));
    if (!tree.cards && !err)
        err = dw_fail_alloc("the list of ranks");
    for (size_t i = 0; i < MAX_CALLERS; i++)
        tree.callers[i] = -1;
    for (int rank = FANOUT * boot->rank + 1; rank < boot->size && tree.nchildren < FANOUT; rank++)
        tree.children[tree.nchildren++] = (struct child){.rank = rank, .watch = -1, .link = -1};

    err = swap_cards(&tree, boot, err);
    if (!err && boot->rank > 0)
        err = ask_parent(&tree);
    if (!err)
        err = attach(ctx);
    if (!err)
        err = serve_children(&tree);
    if (!err)
        err = agree_to_start(&tree);
    close_tree(&tree);
    return err;
}
