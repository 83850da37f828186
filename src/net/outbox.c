/* Filling a peer's open message, and holding back senders that run too far ahead. */
#include "net/state.h"

/* Of one peer. A blocking call needs only enough to fill the window again, and more would fall out
 * of the cache. A non-blocking one is there to return. */
#define BLOCKING_BACKLOG (2 * DW_MAX_WINDOW)
#define NONBLOCKING_BACKLOG (8 * DW_MIB)

/* What serving any message costs its peer, as bytes. */
#define LEAST_COST DW_KIB

/* Of one peer's tasks, before the network is polled again. */
enum { RUNS_AT_ONCE = 4 };

struct dw_outbox *dw_net_outbox(struct dw_net *net, int peer)
{
    return &dw_peer_at(net, peer)->outbox;
}

struct dw_outboxes dw_net_outboxes(struct dw_net *net)
{
    return (struct dw_outboxes){(char *)&net->sparse_peers->outbox, sizeof(struct dw_peer)};
}

/* Only now are the last record's lengths set, so that resuming it moves nothing but the cursor. */
static void close_record(struct dw_outbox *outbox)
{
    struct dw_message *const message = outbox->open;
    struct dw_op *const op = outbox->op;

    if (!op)
        return;

    struct dw_record *const record = (void *)dw_message_at(message, op->record);

    record->len = (uint32_t)(outbox->cursor - (char *)(record + 1));
    op->own_len = (uint32_t)(outbox->own - (char *)(op + 1));
    message->len = (uint32_t)(outbox->cursor - dw_message_at(message, 0));
    message->ops_len = (uint32_t)(outbox->own - dw_message_at(message, message->capacity));
    outbox->op = NULL;
    outbox->key = 0;
}

static void seal(struct dw_outbox *outbox)
{
    struct dw_message *const message = outbox->open;

    close_record(outbox);
    message->operations = outbox->operations;
    message->cost = (uint32_t)dw_max(message->len + outbox->asked, LEAST_COST);
    outbox->streams = dw_max(message->len, message->ops_len) > DW_SMALL_MESSAGE;
    outbox->operations = outbox->asked = 0;
    outbox->open = NULL;
    if (outbox->in_nopen)
        atomic_fetch_sub_explicit(&outbox->net->links.nopen, 1, memory_order_relaxed);
    outbox->in_nopen = false;
    outbox->sealed_bytes += message->capacity;
    outbox->net->backlog += message->capacity;
    dw_list_append(&outbox->sealed, &message->link);
}

static void queue_sealed(struct dw_net *net, struct dw_peer *peer, bool open_too)
{
    struct dw_outbox *const outbox = &peer->outbox;
    struct dw_link taken;

    dw_list_init(&taken);
    dw_spinlock_take(&outbox->lock);
    if (open_too && outbox->open)
        seal(outbox);
    dw_list_splice(&taken, &outbox->sealed);
    dw_spinlock_drop(&outbox->lock);
    for (struct dw_link *link = taken.next; link != &taken; link = link->next) {
        const uint32_t operations = DW_CONTAINER(link, struct dw_message, link)->operations;

        dw_peer_hold(net, peer);
        net->counts.aggregates++;
        net->counts.operations += operations;
        net->counts.shared += operations > 1 ? operations : 0;
    }
    net->grown |= net->backlog > DW_MAX_WINDOW / 2;
    dw_list_splice(&peer->queued, &taken);
    dw_peer_transmit(net, peer);
}

void dw_peer_push(struct dw_net *net, struct dw_peer *peer)
{
    queue_sealed(net, peer, true);
}

struct drain {
    const struct dw_peer *peer;
    uint64_t goal;
};

static bool drained(void *ctx)
{
    const struct drain *const drain = ctx;

    return drain->peer->outbox.freed_bytes >= drain->goal;
}

/* It waits for a place in the queue, not for a length, so that other threads cannot keep it out. */
static void drain_to(struct dw_outbox *outbox, uint64_t left, bool open_too)
{
    struct dw_net *const net = outbox->net;
    struct drain drain = {dw_peer_of(outbox), outbox->sealed_bytes};

    dw_net_enter(net);
    net->flushers++;
    queue_sealed(net, dw_peer_of(outbox), open_too);
    drain.goal = open_too ? outbox->sealed_bytes : drain.goal - dw_min(left, drain.goal);
    if (open_too || dw_list_empty(&dw_peer_of(outbox)->queued))
        dw_peer_request_ack(net, dw_peer_of(outbox));
    dw_net_wait_inside(net, drained, &drain, DW_FOREVER, true);
    net->flushers--;
    dw_net_leave(net);
}

static uint64_t backlog_of(const struct dw_outbox *outbox)
{
    const uint64_t freed = outbox->freed_bytes;

    return outbox->sealed_bytes - freed;
}

/* When the process has too much, each sender waits only for its own peer, so that a slow peer holds
 * up nobody else. */
static void await_room(struct dw_outbox *outbox, enum dw_urgency urgency)
{
    const uint64_t backlog = backlog_of(outbox);
    const uint64_t most = dw_min(urgency == DW_NONBLOCKING ? NONBLOCKING_BACKLOG : BLOCKING_BACKLOG,
                                 dw_peer_quota(outbox->net, dw_peer_of(outbox)) / 2);

    if (dw_likely(backlog <= most && (!backlog || outbox->net->backlog <= DW_NET_BACKLOG)) ||
        dw_net_locked_here(outbox->net))
        return;
    drain_to(outbox, dw_min(most, backlog - 1), false);
}

static bool fits(const struct dw_outbox *outbox, const struct dw_reservation *wanted,
                 size_t capacity)
{
    const struct dw_message *const message = outbox->open;

    return message->len + sizeof(struct dw_record) + wanted->len <= capacity &&
           message->ops_len + sizeof(struct dw_op) + wanted->own_len <= message->ops_capacity;
}

static int make_room(struct dw_outbox *outbox, const struct dw_reservation *wanted)
{
    const size_t len = sizeof(struct dw_record) + wanted->len;
    const struct dw_message *const open = outbox->open;

    if (open && outbox->asked < DW_RECORD_BULK &&
        fits(outbox, wanted, dw_min(open->capacity, DW_RECORD_BULK)))
        return 0;

    const bool scarce = outbox->net->backlog > DW_NET_BACKLOG;
    /* Several fit in a quota, so that the peer reads one while the next is written. */
    const size_t longest =
        dw_max(dw_peer_quota(outbox->net, dw_peer_of(outbox)) / 4, 2 * DW_SMALL_MESSAGE);
    const bool rationed = longest < DW_RECORD_BULK;

    if (open && (open->capacity > DW_RECORD_BULK || open->len + len > DW_RECORD_BULK ||
                 outbox->asked >= DW_RECORD_BULK || scarce || rationed)) {
        seal(outbox);
        outbox->filled = true;
    }

    const bool streams = outbox->streams && !scarce;
    const size_t least = dw_round_up(sizeof(struct dw_header) + len, 8);

    if (rationed && (streams || least > DW_SMALL_MESSAGE))
        return dw_message_resize(outbox->net, &outbox->open, dw_max(least, longest), longest / 2);
    return dw_message_grow(outbox->net, &outbox->open, streams ? DW_RECORD_MAX : len, true);
}

static void open_record(struct dw_outbox *outbox, const struct dw_reservation *wanted)
{
    struct dw_message *const message = outbox->open;
    struct dw_record *const record = (void *)dw_message_at(message, message->len);
    struct dw_op *const op = (void *)dw_message_at(message, message->capacity + message->ops_len);
    const size_t end = dw_max(message->len + sizeof(*record) + wanted->len, DW_RECORD_BULK);

    *record = (struct dw_record){.port = wanted->port, .kind = DW_RPC, .verb = wanted->verb};
    *op = (struct dw_op){
        wanted->end, wanted->owner, wanted->arg, 0, message->len & 0x3fffffff, wanted->urgency & 3};
    outbox->op = op;
    outbox->port = wanted->port;
    outbox->key = wanted->key;
    outbox->cursor = (char *)(record + 1);
    outbox->limit = dw_message_at(message, dw_min(end, message->capacity));
    outbox->own = (char *)(op + 1);
    outbox->own_limit = dw_message_at(message, message->capacity + message->ops_capacity);
}

int dw_outbox_reserve(struct dw_outbox *outbox, const struct dw_reservation *reservation)
{
    struct dw_net *const net = outbox->net;
    struct dw_peer *const peer = dw_peer_of(outbox);
    char why[DW_MESSAGE_MAX];

    await_room(outbox, reservation->urgency);
    dw_spinlock_take(&outbox->lock);
    /* Under the lock, which a loss takes after it has set the state. */
    if (dw_unlikely(peer->state)) {
        dw_spinlock_drop(&outbox->lock);
        dw_peer_loss_text(net, peer, why);
        return dw_fail(-ECONNRESET, "%s", why);
    }
    close_record(outbox);

    const int err = make_room(outbox, reservation);

    if (err) {
        dw_outbox_commit(outbox);
        return err;
    }
    if (!outbox->in_nopen && outbox->open->capacity > DW_SMALL_MESSAGE && peer->local) {
        outbox->in_nopen = true;
        atomic_fetch_add_explicit(&net->links.nopen, 1, memory_order_relaxed);
    }
    open_record(outbox, reservation);
    if (reservation->urgency == DW_POSTED) {
        outbox->posted++;
    } else {
        outbox->open->awaited = true;
        dw_peer_mark(net, peer, DW_AWAITED);
    }
    if (reservation->urgency != DW_BLOCKING) {
        dw_peer_mark(net, peer, DW_OPEN);
        outbox->timed = true;
    }
    return 0;
}

void dw_outbox_commit(struct dw_outbox *outbox)
{
    struct dw_net *const net = outbox->net;
    const bool filled = outbox->filled;
    const bool timed = outbox->timed;

    outbox->filled = outbox->timed = false;
    dw_spinlock_drop(&outbox->lock);
    if (filled && dw_net_locked_here(net)) {
        queue_sealed(net, dw_peer_of(outbox), false);
    } else if (filled) {
        dw_net_enter(net);
        queue_sealed(net, dw_peer_of(outbox), false);
        /* A stream of calls that never wait must take acknowledgements, and serve its peers. */
        dw_net_progress(net);
        dw_net_leave(net);
    }
    if (timed)
        dw_net_set_timer(net);
}

void dw_outbox_commit_and_send(struct dw_outbox *outbox)
{
    struct dw_net *const net = outbox->net;

    seal(outbox);
    outbox->filled = outbox->timed = false;
    dw_spinlock_drop(&outbox->lock);
    if (dw_net_locked_here(net)) {
        queue_sealed(net, dw_peer_of(outbox), false);
        return;
    }
    dw_net_enter(net);
    queue_sealed(net, dw_peer_of(outbox), false);
    dw_net_leave(net);
}

void dw_outbox_poll(struct dw_outbox *outbox)
{
    if (!dw_net_locked_here(outbox->net))
        dw_net_poll(outbox->net);
}

bool dw_outbox_idle(struct dw_outbox *outbox)
{
    dw_spinlock_take(&outbox->lock);

    const bool idle = !outbox->open && !backlog_of(outbox);

    dw_spinlock_drop(&outbox->lock);
    return idle;
}

void dw_outbox_push(struct dw_outbox *outbox)
{
    struct dw_net *const net = outbox->net;

    dw_net_enter(net);
    net->flushers++;
    dw_peer_push(net, dw_peer_of(outbox));
    dw_peer_request_ack(net, dw_peer_of(outbox));
    net->flushers--;
    dw_net_leave(net);
}

void dw_outbox_flush(struct dw_outbox *outbox)
{
    drain_to(outbox, 0, true);
}

void dw_net_push_all(struct dw_net *net)
{
    if (!net->marked[DW_OPEN])
        return;
    dw_net_enter(net);
    net->pushed |= dw_net_sweep(net, DW_OPEN, dw_peer_push);
    dw_net_leave(net);
}

void dw_net_wait_posted(struct dw_net *net, dw_ready_fn *ready, void *ctx)
{
    dw_net_enter(net);
    net->flushers++;
    net->pushed |= dw_net_sweep(net, DW_OPEN, dw_peer_push);
    while (!dw_list_empty(&net->unasked))
        dw_peer_request_ack(net, DW_CONTAINER(net->unasked.next, struct dw_peer, unasked));
    dw_net_wait_inside(net, ready, ctx, DW_FOREVER, true);
    net->flushers--;
    dw_net_leave(net);
}

static void queue_task(struct dw_net *net, struct dw_peer *peer, struct dw_task *task)
{
    dw_list_append(&peer->tasks, &task->link);
    dw_peer_enlist(&net->runnable, &peer->runnable);
}

void dw_task_start(struct dw_task *task, struct dw_outbox *outbox)
{
    if (dw_net_locked_here(outbox->net)) {
        queue_task(outbox->net, dw_peer_of(outbox), task);
        return;
    }
    dw_net_lock(outbox->net);
    queue_task(outbox->net, dw_peer_of(outbox), task);
    dw_net_unlock(outbox->net);
    dw_net_set_timer(outbox->net);
}

void dw_peer_unpark_tasks(struct dw_net *net, struct dw_peer *peer)
{
    if (dw_list_empty(&peer->parked))
        return;
    dw_list_splice(&peer->tasks, &peer->parked);
    dw_peer_enlist(&net->runnable, &peer->runnable);
}

/* Tasks add nothing behind a full window, so another record waits for one window at most. But once
 * their last message is through they get a turn, or a thread's stream could keep them out.
 * Without credit, each run waits for word of the last, so that a task knows when to park. */
bool dw_peer_run_tasks(struct dw_net *net, struct dw_peer *peer)
{
    const bool their_turn = peer->outbox.freed_bytes >= peer->tasks_end;
    const bool congested = dw_outbox_congested(&peer->outbox);
    const int most = congested ? 1 : RUNS_AT_ONCE;
    int runs = 0;

    if (congested && !their_turn && !dw_list_empty(&peer->tasks)) {
        dw_peer_request_ack(net, peer);
        return false;
    }
    for (; runs < most && !dw_list_empty(&peer->tasks) &&
           (their_turn || dw_list_empty(&peer->queued));
         runs++) {
        struct dw_task *const task = DW_CONTAINER(peer->tasks.next, struct dw_task, link);

        dw_list_remove(&task->link);
        task->parked = false;

        struct dw_outbox *const next = task->run(task);

        if (next && task->parked)
            dw_list_append(&peer->parked, &task->link);
        else if (next)
            queue_task(net, dw_peer_of(next), task);
        if (next != &peer->outbox || task->parked)
            dw_peer_push(net, peer);
        peer->tasks_end = peer->outbox.sealed_bytes;
    }
    if (runs == most)
        dw_peer_enlist(&net->runnable, &peer->runnable);
    return runs > 0;
}
