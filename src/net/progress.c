/* Who drives the network. A thread that is inside does, and meanwhile traffic does not wake the
 * helper, which would only take a core from somebody. When the last such thread leaves or falls
 * asleep, the helper takes over. That takes several system calls, so a program that makes call upon
 * call keeps the network in between, and a timer brings the helper once it has stopped.
 */
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "net/state.h"
#include "os/cancel.h"

enum { CROWDED_SPINS = 1, SETTLE_TRIES = 4 };

/* Idle polls for each reading of the clock, which takes longer than a poll of local links. */
enum { LINK_POLLS = 32, FABRIC_POLLS = 8 };

/* A burst is this many calls, each this soon after the last. A program that has made one is likely
 * to make more, so fewer calls then count as one, until HABIT runs of calls have stopped short. */
enum { BURST_CALLS = 16, HABITUAL_CALLS = 2, HABIT = 4 };
#define BURST_GAP (5 * DW_US)
/* Where the helper has run in between, perhaps on the caller's core. */
#define HELPED_GAP (40 * DW_US)

#define SHORT_CALL (25 * DW_US)

struct sleeper {
    struct dw_link link;
    dw_ready_fn *ready;
    void *ctx;
    _Atomic uint32_t woken; /* Sequentially consistent: set under the lock, before the wake. */
};

/* A provider's system calls are cancellation points. */
static void note_holder(struct dw_net *net)
{
    net->cancel_state = dw_cancel_disable();
    atomic_store_explicit(&net->holder, pthread_self(), memory_order_relaxed);
}

void dw_net_lock(struct dw_net *net)
{
    if (pthread_mutex_trylock(&net->lock)) {
        net->contenders++;
        pthread_mutex_lock(&net->lock);
        net->contenders--;
    }
    note_holder(net);
}

bool dw_net_lock_unless_held(struct dw_net *net)
{
    const bool held = dw_net_locked_here(net);

    if (!held)
        dw_net_lock(net);
    return held;
}

void dw_net_unlock(struct dw_net *net)
{
    const int cancel_state = net->cancel_state;

    atomic_store_explicit(&net->holder, (pthread_t)0, memory_order_relaxed);
    pthread_mutex_unlock(&net->lock);
    dw_cancel_restore(cancel_state);
}

/* Not through write(), which is a cancellation point. */
void dw_net_kick(const struct dw_net *net)
{
    const uint64_t one = 1;

    syscall(SYS_write, net->kick, &one, sizeof(one));
}

static void program_timer(const struct dw_net *net, bool which, uint64_t ns)
{
    timerfd_settime(net->timers[which], 0, &(struct itimerspec){.it_value = dw_timespec(ns)}, NULL);
}

/* The kernel reprograms the hardware twice to move its earliest timer, and only once if the other
 * is set first. Under a hypervisor each time costs microseconds. */
static void move_timer(struct dw_net *net)
{
    const bool old = net->timer_in_use;

    net->timer_in_use = !old;
    program_timer(net, !old, DW_LINGER);
    program_timer(net, old, 0);
}

void dw_net_set_timer(struct dw_net *net)
{
    uint64_t unset = 0;

    if (!net->timer_due &&
        atomic_compare_exchange_strong(&net->timer_due, &unset, dw_now() + DW_LINGER))
        program_timer(net, net->timer_in_use, DW_LINGER);
}

/* Waking the helper costs several times as much as moving the timer, so a thread that is here
 * anyway does the timer's work early. */
static void forestall_timer(struct dw_net *net, uint64_t now)
{
    const uint64_t due = net->timer_due;
    /* Among short calls, it will soon be here again. */
    const uint64_t margin = now < net->last_left + SHORT_CALL ? 2 * SHORT_CALL : DW_LINGER / 3;

    if (!due || now + margin < due)
        return;
    /* A wait that has outlasted the timer needs none until it ends. */
    if (dw_net_sweep(net, DW_OPEN, dw_peer_push) || net->pushed ||
        (dw_net_in_burst(net) && now < net->last_left + DW_LINGER)) {
        net->pushed = false;
        net->timer_due = now + DW_LINGER;
        move_timer(net);
        return;
    }
    program_timer(net, net->timer_in_use, 0);
    net->timer_due = 0;
    net->watching = false;
    /* Its sender may have found the timer set. */
    if (net->marked[DW_OPEN])
        dw_net_set_timer(net);
}

static void wake_sleepers(struct dw_net *net)
{
    for (struct dw_link *link = net->sleepers.next; link != &net->sleepers; link = link->next) {
        struct sleeper *const sleeper = DW_CONTAINER(link, struct sleeper, link);

        if (!sleeper->woken && sleeper->ready(sleeper->ctx)) {
            sleeper->woken = 1;
            dw_futex_wake(&sleeper->woken);
        }
    }
}

static void complete(struct dw_net *net, const struct dw_cq_entry *entry)
{
    if (!entry->wr)
        return;

    struct dw_work *const work = DW_CONTAINER(entry->wr, struct dw_work, wr);

    if (work->wr.opcode != DW_RECEIVE) {
        dw_work_end(net, work, entry->err, true);
        return;
    }
    dw_net_receive(net, work->wr.local.iov_base, entry->err ? 0 : entry->len);
    dw_list_append(&net->idle_buffers, &work->link);
}

void dw_net_take_notification(struct dw_net *net, uint64_t topics)
{
    for (; topics; topics &= topics - 1)
        net->topic_notifications[__builtin_ctzll(topics)]++;
    net->notifications++;
}

static void send_notification(struct dw_net *net, struct dw_peer *peer)
{
    const uint64_t topics = atomic_exchange(&peer->topics, 0);

    if (peer->id == net->own.source)
        dw_net_take_notification(net, topics);
    else if (!peer->state)
        dw_control_add(net, peer, (struct dw_record){.topics = topics, .kind = DW_NOTIFICATION},
                       NULL);
}

/* Each peer gets one turn. */
static bool run_peers(struct dw_net *net)
{
    struct dw_link turns;
    bool any = false;

    dw_list_init(&turns);
    dw_list_splice(&turns, &net->runnable);
    while (!dw_list_empty(&turns)) {
        struct dw_peer *const peer = DW_CONTAINER(turns.next, struct dw_peer, runnable);

        dw_peer_delist(&peer->runnable);
        dw_peer_transmit(net, peer);
        any |= dw_peer_start_pieces(net, peer);
        any |= dw_peer_run_tasks(net, peer);
    }
    return any;
}

DW_INLINE bool poll_fabric(struct dw_net *net)
{
    struct dw_cq_entry entries[DW_COMPLETIONS_MAX];

    /* Here, so that the thread whose message came in the last one has gone on without it. */
    if (net->started)
        dw_receive_buffers_submit(net);

    const size_t count = dw_endpoint_poll(&net->endpoint, entries);

    net->traffic |= count > 0;
    net->stirred |= count > 0;
    for (size_t i = 0; i < count; i++)
        complete(net, &entries[i]);
    return count > 0;
}

bool dw_net_progress(struct dw_net *net)
{
    /* Another process's failure must not become this thread's last error. */
    char *const own_error = dw_error_swap(net->why);
    bool active = !dw_list_empty(&net->runnable) && run_peers(net);

    net->unpolled = 0;
    if (net->links.npolled)
        active |= dw_links_poll(net);
    if (!net->config.no_fabric)
        active |= poll_fabric(net);
    if (!dw_list_empty(&net->blocked))
        active |= dw_net_retry(net);
    active |= dw_net_handle_losses(net);
    active |= dw_net_sweep(net, DW_TO_NOTIFY, send_notification);
    if (net->woken_at != net->notifications) {
        net->woken_at = net->notifications;
        dw_ports_wake(net);
        active = true;
    }
    if (active && net->peers)
        dw_peers_progressed(net);
    dw_net_send_control(net);
    dw_error_swap(own_error);
    if (active)
        wake_sleepers(net);
    return active;
}

void dw_net_arm(struct dw_net *net, bool armed)
{
    struct epoll_event event = {.events = armed ? EPOLLIN : 0, .data.u32 = DW_EVENT_TRAFFIC};

    if (net->armed != armed && net->endpoint.fd >= 0)
        epoll_ctl(net->epoll, EPOLL_CTL_MOD, net->endpoint.fd, &event);
    net->armed = armed;
}

/* Work that no traffic will announce. */
bool dw_net_needs_polling(const struct dw_net *net)
{
    return (!dw_list_empty(&net->blocked) && !net->halted) ||
           (net->endpoint.ep && (!net->endpoint.receives || net->endpoint.fd < 0));
}

static bool has_work(const struct dw_net *net)
{
    return net->marked[DW_LOST] || net->marked[DW_TO_NOTIFY] || (net->halt_cause && !net->halted) ||
           !dw_list_empty(&net->runnable) || !dw_list_empty(&net->replying) ||
           (net->watched_port && net->woken_at != net->notifications);
}

static bool may_sleep(struct dw_net *net)
{
    return !has_work(net) && dw_endpoint_may_sleep(&net->endpoint) && dw_links_may_sleep(net);
}

bool dw_net_settle(struct dw_net *net)
{
    for (int try = 0; try < SETTLE_TRIES; try++) {
        if (net->started)
            dw_receive_buffers_submit(net);
        if (may_sleep(net))
            return true;
        dw_net_progress(net);
    }
    return false;
}

static void hand_over(struct dw_net *net, bool calm)
{
    dw_net_arm(net, true);
    net->watching = false;
    if (!calm || (dw_net_needs_polling(net) && !net->hurried) ||
        (net->polls_slowly && net->traffic)) {
        net->polls_slowly = false;
        dw_net_kick(net);
    }
}

static void count_call(struct dw_net *net, uint64_t gap)
{
    if (gap < (net->helped ? HELPED_GAP : BURST_GAP)) {
        net->burst += net->burst < 2 * BURST_CALLS;
        if (net->burst == BURST_CALLS)
            net->habit = HABIT;
    } else if (net->burst == 2 * BURST_CALLS && gap < DW_LINGER / 4) {
        /* A long burst survives one short pause, such as an interrupt. */
        net->burst = BURST_CALLS;
    } else {
        if (net->habit && net->burst && net->burst < BURST_CALLS)
            net->habit--;
        net->burst = 0;
    }
    net->helped = false;
}

bool dw_net_in_burst(const struct dw_net *net)
{
    return net->burst >= (net->habit ? HABITUAL_CALLS : BURST_CALLS);
}

/* How many enters and begins of the calling thread's are open. A thread is inside one network at a
 * time, and counts once among its drivers. */
static DW_THREAD_LOCAL uint32_t depth;

static void start_driving(struct dw_net *net)
{
    net->drivers++;
    /* Where only traffic wakes the helper, this can wait until a message is on its way. */
    if (!net->endpoint.idle_cq)
        dw_net_arm(net, false);
    count_call(net, dw_now() - net->last_left);
}

static void stop_driving(struct dw_net *net)
{
    if (!--net->drivers)
        hand_over(net, dw_net_settle(net));
}

void dw_net_enter(struct dw_net *net)
{
    dw_net_lock(net);
    if (!depth++)
        start_driving(net);
}

static void finish_call(struct dw_net *net)
{
    if (!net->spun)
        forestall_timer(net, dw_now());
    net->spun = false;
    if (!dw_net_in_burst(net) || net->armed) {
        stop_driving(net);
    } else {
        /* Calls that find nothing to wait for must serve the peers all the same. */
        if (++net->unpolled >= BURST_CALLS)
            dw_net_progress(net);
        net->drivers--;
        net->watching = true;
        dw_net_set_timer(net);
    }
    net->last_left = dw_now();
}

void dw_net_leave(struct dw_net *net)
{
    if (!--depth)
        finish_call(net);
    wake_sleepers(net);
    dw_net_unlock(net);
}

void dw_net_begin(struct dw_net *net)
{
    if (depth) {
        depth++;
        return;
    }
    dw_net_enter(net);
    dw_net_unlock(net);
}

void dw_net_end(struct dw_net *net)
{
    if (depth > 1) {
        depth--;
        return;
    }
    dw_net_lock(net);
    dw_net_leave(net);
}

void dw_net_keep(struct dw_net *net)
{
    dw_net_lock(net);
    dw_net_arm(net, false);
    dw_links_attend(&net->links);
    dw_net_unlock(net);
}

void dw_net_release(struct dw_net *net)
{
    if (!net->drivers && net->started && (has_work(net) || !net->watching))
        hand_over(net, may_sleep(net));
    wake_sleepers(net);
    dw_net_unlock(net);
}

/* The caller may hold a latch for which the lock's holder waits, or a lock that a sleeper's
 * callback takes. */
void dw_net_notify(struct dw_net *net, int peer)
{
    dw_peer_mark(net, dw_peer_at(net, peer), DW_TO_NOTIFY);
    if (dw_net_locked_here(net))
        return;
    if (peer == net->own.source || pthread_mutex_trylock(&net->lock)) {
        dw_net_kick(net);
        return;
    }
    note_holder(net);

    const uint64_t before = net->notifications;

    dw_net_sweep(net, DW_TO_NOTIFY, send_notification);
    dw_net_send_control(net);
    if (has_work(net) || dw_net_needs_polling(net) || net->notifications != before)
        dw_net_kick(net);
    dw_net_unlock(net);
}

uint64_t dw_net_notifications(const struct dw_net *net)
{
    return net->notifications;
}

void dw_net_notify_topic(struct dw_net *net, int peer, uint64_t topic)
{
    dw_peer_at(net, peer)->topics |= (uint64_t)1 << topic % DW_TOPICS;
    dw_net_notify(net, peer);
}

uint64_t dw_net_topic_notifications(const struct dw_net *net, uint64_t topic)
{
    return net->topic_notifications[topic % DW_TOPICS] + net->losses;
}

uint64_t dw_net_losses(const struct dw_net *net)
{
    return net->losses;
}

void dw_net_lend_core(struct dw_net *net, int change)
{
    net->lent_cores += change;
}

struct dw_patience dw_net_patience(const struct dw_net *net, int spins)
{
    const bool crowded = net->config.crowded;

    return (struct dw_patience){{.crowded = crowded}, crowded ? CROWDED_SPINS : spins};
}

bool dw_net_pause(struct dw_net *net, struct dw_patience *patience)
{
    bool spinning;

    dw_net_unlock(net);
    do
        spinning = dw_spin(&patience->spin);
    while (spinning && net->contenders);
    dw_net_lock(net);
    if (!spinning)
        patience->spin = (struct dw_spin){0};
    /* With a core for each process, yield only now and then: it delays the next look. */
    patience->spin.crowded = net->config.crowded;
    return spinning || --patience->spins_left > 0;
}

/* Serving others is no reason to sleep, but it must not hide the deadline. */
DW_INLINE bool spin_until(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t deadline)
{
    struct dw_patience patience = dw_net_patience(net, DW_SPINS);
    const uint32_t polls_per_clock = net->config.no_fabric ? LINK_POLLS : FABRIC_POLLS;
    uint32_t polls = 0;

    dw_net_arm(net, false);
    do {
        const bool active = dw_net_progress(net);

        if (ready(ctx))
            return true;
        if (!active && polls++ % polls_per_clock && !net->config.crowded)
            continue;

        const uint64_t now = dw_now();

        if (active && now >= deadline)
            return false;
        forestall_timer(net, now);
        net->spun = true;
        if (active)
            patience = dw_net_patience(net, DW_SPINS);
    } while (dw_net_pause(net, &patience) && !ready(ctx));
    return ready(ctx);
}

static void sleep_once(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns)
{
    struct sleeper sleeper = {.ready = ready, .ctx = ctx};

    dw_list_append(&net->sleepers, &sleeper.link);
    net->lent_cores++;
    net->burst = 0;
    stop_driving(net);
    wake_sleepers(net);
    dw_net_unlock(net);

    const int cancel_state = dw_cancel_disable();

    const bool timed_out =
        dw_futex_wait(&sleeper.woken, 0, dw_idle_hook_run(&net->config.idle_hook, ns));

    dw_cancel_restore(cancel_state);
    net->lent_cores--;
    dw_net_lock(net);
    /* Still on the list, and not driving, so that a waker who is only late can find it. */
    if (timed_out && !sleeper.woken && ready(ctx)) {
        dw_net_unlock(net);
        dw_wakeup_overdue(&sleeper.woken, 0);
        dw_net_lock(net);
    }
    start_driving(net);
    dw_list_remove(&sleeper.link);
}

bool dw_net_wait_inside(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager)
{
    dw_net_sweep(net, DW_AWAITED, dw_peer_push);
    if (ready(ctx))
        return true;

    const uint64_t began = dw_wait_begin();
    const uint64_t deadline = ns == DW_FOREVER ? ns : dw_now() + ns;
    bool result = eager && spin_until(net, ready, ctx, deadline);

    for (uint64_t now; !result && (now = dw_now()) < deadline; result = ready(ctx))
        sleep_once(net, ready, ctx, dw_min(deadline - now, DW_NAP));
    dw_wait_end(began);
    return result;
}

bool dw_net_wait(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager)
{
    dw_net_enter(net);

    const bool result = dw_net_wait_inside(net, ready, ctx, ns, eager);

    dw_net_leave(net);
    return result;
}

bool dw_net_spin(struct dw_net *net, dw_ready_fn *ready, void *ctx)
{
    const uint64_t began = dw_wait_begin();

    dw_net_enter(net);
    dw_net_sweep(net, DW_AWAITED, dw_peer_push);
    dw_links_attend(&net->links);

    const bool result = spin_until(net, ready, ctx, dw_now() + DW_NAP);

    dw_net_leave(net);
    dw_wait_end(began);
    return result;
}

int dw_net_complete(struct dw_net *net, struct dw_completion *completion)
{
    if (!dw_completion_done(completion))
        dw_net_wait(net, dw_completion_done, completion, DW_FOREVER, true);
    return dw_completion_finish(completion);
}

void dw_net_poll(struct dw_net *net)
{
    dw_net_enter(net);
    dw_net_sweep(net, DW_AWAITED, dw_peer_push);
    dw_net_progress(net);
    dw_net_leave(net);
}
