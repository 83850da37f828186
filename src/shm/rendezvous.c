/* The descriptors travel down a binary tree, "ready" comes back up, and "go" goes down again. A
 * rank that fails or dies closes its sockets, which fails its neighbours, and so everyone. */
#include "shm/rendezvous.h"

#include <string.h>

#include "os/fd.h"
#include "os/unix.h"
#include "os/wait.h"
#include "util/error.h"

enum { FANOUT = 2, MAX_CALLERS = 16 };

struct child {
    int rank;
    int watch; /* Our connection to its listener, which hangs up if it dies before it calls us. */
    int link;  /* Its connection to us, once it has shown the secret. */
};

struct tree {
    const struct dw_rendezvous_args *args;
    const struct dw_peer_info *peers;
    int rank;
    int parent_rank;

    int parent;
    struct child children[FANOUT];
    size_t nchildren;
    /* Connections that have yet to say who they are. A new one displaces the oldest. */
    int callers[MAX_CALLERS];
    size_t calls;
};

static int blame(int err, int rank)
{
    if (err == -ECONNRESET)
        return dw_fail(err, "rank %d died or failed while the job was starting", rank);
    if (err == -ETIMEDOUT)
        return dw_fail(err, "rank %d did not answer in time while the job was starting", rank);
    return err;
}

/* The first message has as many descriptors as the usual plan. It says if that is all. */
enum { USUAL_PLAN = 'd', PLAN_FOLLOWS = 'p' };

static size_t usual_count(const struct dw_rendezvous_args *args)
{
    return 1 + dw_min((uint64_t)args->layout->nneighbours, DW_USUAL_HEAP_SEGMENTS);
}

static int send_segments(const struct dw_rendezvous_args *args, int link)
{
    const struct dw_segments *const segments = args->segments;
    size_t done = usual_count(args);
    const char token = done == segments->count ? USUAL_PLAN : PLAN_FOLLOWS;
    int err = dw_unix_send(link, &token, 1, segments->fds, done, args->deadline);

    if (!err && token == PLAN_FOLLOWS)
        err = dw_unix_send(link, &segments->plan, sizeof(segments->plan), NULL, 0, args->deadline);
    for (; !err && done < segments->count; done += DW_UNIX_MAX_FDS)
        err = dw_unix_send(link, &token, 1, segments->fds + done,
                           dw_min(segments->count - done, DW_UNIX_MAX_FDS), args->deadline);
    return err;
}

static int receive_segments(const struct dw_rendezvous_args *args, int link)
{
    struct dw_segments *const segments = args->segments;
    struct dw_segment_plan plan;
    size_t done = usual_count(args);
    char token;
    int err = dw_unix_receive(link, &token, 1, segments->fds, done, args->deadline);

    if (err || token == USUAL_PLAN)
        return err;
    err = dw_unix_receive(link, &plan, sizeof(plan), NULL, 0, args->deadline);
    if (!err)
        err = dw_segments_plan(segments, plan);
    for (; !err && done < segments->count; done += DW_UNIX_MAX_FDS)
        err = dw_unix_receive(link, &token, 1, segments->fds + done,
                              dw_min(segments->count - done, DW_UNIX_MAX_FDS), args->deadline);
    return err;
}

static int ask_parent(struct tree *tree)
{
    const uint64_t deadline = tree->args->deadline;
    struct dw_hello hello = {.protocol = DW_PROTOCOL, .rank = tree->rank};

    memcpy(hello.secret, tree->peers[0].secret, sizeof(hello.secret));

    int err = dw_unix_connect(tree->peers[tree->parent_rank].socket, deadline, &tree->parent);

    if (!err)
        err = dw_unix_send(tree->parent, &hello, sizeof(hello), NULL, 0, deadline);
    if (!err)
        err = receive_segments(tree->args, tree->parent);
    return blame(err, tree->parent_rank);
}

/* Serve a caller that proves to be a child, and hang up on any other. */
static int hear_caller(struct tree *tree, int *caller)
{
    const uint64_t *const secret = tree->peers[0].secret;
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
            return blame(send_segments(tree->args, child->link), child->rank);
        }
    }
    dw_close(caller);
    return 0;
}

static int take_call(struct tree *tree)
{
    int caller;
    const int err = dw_unix_accept(tree->args->listener, &caller);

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
        [LISTENER] = {.fd = tree->args->listener, .events = POLLIN},
        [PARENT] = {.fd = tree->parent},
        [WATCH] = {.fd = awaited->watch},
    };

    for (size_t i = 0; i < MAX_CALLERS; i++)
        polled[i] = (struct pollfd){.fd = tree->callers[i], .events = POLLIN};

    int err = dw_poll(polled, POLLED, tree->args->deadline);

    if (err == -ETIMEDOUT || polled[WATCH].revents)
        return blame(err ? err : -ECONNRESET, awaited->rank);
    if (err)
        return dw_fail_errno("cannot wait for rank %d", awaited->rank);
    if (polled[PARENT].revents)
        return blame(-ECONNRESET, tree->parent_rank);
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
            err = blame(dw_unix_connect(tree->peers[child->rank].socket, tree->args->deadline,
                                        &child->watch),
                        child->rank);
        while (!err && child->link < 0)
            err = serve_once(tree, child);
    }
    return err;
}

static int send_token(const struct tree *tree, int fd, int rank)
{
    return blame(dw_unix_send(fd, "k", 1, NULL, 0, tree->args->deadline), rank);
}

static int receive_token(const struct tree *tree, int fd, int rank)
{
    char token;

    return blame(dw_unix_receive(fd, &token, 1, NULL, 0, tree->args->deadline), rank);
}

static int agree_to_start(const struct tree *tree)
{
    int err = 0;

    for (size_t i = 0; !err && i < tree->nchildren; i++)
        err = receive_token(tree, tree->children[i].link, tree->children[i].rank);
    if (!err && tree->parent >= 0)
        err = send_token(tree, tree->parent, tree->parent_rank);
    if (!err && tree->parent >= 0)
        err = receive_token(tree, tree->parent, tree->parent_rank);
    for (size_t i = 0; !err && i < tree->nchildren; i++)
        err = send_token(tree, tree->children[i].link, tree->children[i].rank);
    return err;
}

static void close_tree(struct tree *tree)
{
    dw_close(&tree->parent);
    for (size_t i = 0; i < tree->nchildren; i++) {
        dw_close(&tree->children[i].watch);
        dw_close(&tree->children[i].link);
    }
    for (size_t i = 0; i < MAX_CALLERS; i++)
        dw_close(&tree->callers[i]);
}

int dw_rendezvous(const struct dw_rendezvous_args *args)
{
    const struct dw_layout *const layout = args->layout;
    const int place = layout->place;
    struct tree tree = {.args = args,
                        .peers = layout->peers,
                        .rank = layout->neighbours[place],
                        .parent_rank = layout->neighbours[(place - 1) / FANOUT],
                        .parent = -1};

    for (size_t i = 0; i < MAX_CALLERS; i++)
        tree.callers[i] = -1;
    for (int i = FANOUT * place + 1; i < layout->nneighbours && tree.nchildren < FANOUT; i++)
        tree.children[tree.nchildren++] = (struct child){layout->neighbours[i], -1, -1};

    int err = place ? ask_parent(&tree) : 0;

    if (!err)
        err = args->attach(args->ctx);
    if (!err)
        err = serve_children(&tree);
    if (!err)
        err = agree_to_start(&tree);
    close_tree(&tree);
    return err;
}
