/* Who drives the network. A thread that is inside does, and meanwhile traffic does not wake the
 * helper, which would only take a core from somebody. When the last such thread leaves or falls
 * asleep, the helper takes over. That takes several system calls, so a program that makes call upon
 * call keeps the network in between, and the helper only looks now and then whether it has stopped.
 */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/fabric/state.h"

/* In spins of dw_spin(). Together they outlast a transfer of a few MiB, which shows no progress. */
enum { SPINS = 5, CROWDED_SPINS = 1 };

/* Nor does RMA show any at its target, so the helper spins for longer while traffic keeps coming.
 */
enum { MOST_SPINS = 40 };

enum { SETTLE_TRIES = 4 };

/* Where the provider cannot wake the helper, it looks this often at first, and at last. */
#define SHORTEST_LOOK (50 * DW_US)
#define LONGEST_LOOK (2 * DW_MS)
/* Traffic that comes this close together is likely to go on. */
#define STREAK (2 * DW_MS)
#define UNBROKEN (200 * DW_US)

/* A burst is this many calls, each this soon after the last. A program that has made one is likely
 * to make more, so fewer calls then count as one, until HABIT runs of calls have stopped short. */
enum { BURST_CALLS = 16, HABITUAL_CALLS = 2, HABIT = 4 };
#define BURST_GAP (5 * DW_US)
/* Where the helper has run in between, perhaps on the caller's core. */
#define HELPED_GAP (40 * DW_US)
#define BURST_LOOK (300 * DW_US)

struct sleeper {
    struct dw_link link;
    dw_ready_fn *ready;
    void *ctx;
    _Atomic uint32_t woken; /* Sequentially consistent: set under the lock, before the wake. */
};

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

static void complete(struct dw_net *net, const struct dw_completion *completion)
{
    if (!completion->transfer)
        return;

    struct dw_op *const op = DW_CONTAINER(completion->transfer, struct dw_op, transfer);

    if (op->transfer.motion == DW_RECEIVE)
        dw_net_receive(net, op, completion->err ? 0 : completion->len);
    else
        dw_op_returned(net, op, completion->err);
}

bool dw_net_progress(struct dw_net *net)
{
    struct dw_completion completions[DW_COMPLETIONS_MAX];
    const size_t count = dw_endpoint_poll(&net->endpoint, completions);
    const bool poked = atomic_load_explicit(&net->to_poke, memory_order_relaxed) != 0;
    /* Another rank's failure must not become this thread's last error. */
    char *const own_error = dw_error_swap(net->why);

    net->unpolled = 0;
    for (size_t i = 0; i < count; i++)
        complete(net, &completions[i]);
    if (net->started)
        dw_slots_post(net);
    if (count || poked)
        dw_net_send_pokes(net);
    dw_net_retry(net);

    const bool active = dw_net_bury(net) || count || poked;

    dw_error_swap(own_error);
    if (active)
        wake_sleepers(net);
    return active;
}

void dw_net_kick(const struct dw_net *net)
{
    eventfd_write(net->kick, 1);
}

static void arm(struct dw_net *net, bool armed)
{
    struct epoll_event event = {.events = armed ? EPOLLIN : 0, .data.u32 = 1};

    if (net->armed != armed && net->endpoint.fd >= 0)
        epoll_ctl(net->epoll, EPOLL_CTL_MOD, net->endpoint.fd, &event);
    net->armed = armed;
}

/* Work that no traffic will announce. */
static bool needs_looks(const struct dw_net *net)
{
    return net->endpoint.ep && (!dw_list_empty(&net->blocked) || !dw_list_empty(&net->idle_slots) ||
                                net->endpoint.fd < 0);
}

static bool settled(const struct dw_net *net)
{
    return !net->to_bury && !net->to_poke && (!net->halt_cause || net->halted) &&
           dw_endpoint_may_sleep(&net->endpoint);
}

static bool settle(struct dw_net *net)
{
    for (int try = 0; try < SETTLE_TRIES; try++) {
        if (settled(net))
            return true;
        dw_net_progress(net);
    }
    return false;
}

static void hand_over(struct dw_net *net, bool calm)
{
    arm(net, true);
    if (!calm || (needs_looks(net) && !net->hurried))
        dw_net_kick(net);
}

static void stop_driving(struct dw_net *net)
{
    if (!--net->drivers)
        hand_over(net, settle(net));
}

static void start_driving(struct dw_net *net)
{
    net->drivers++;
    arm(net, false);
}

static void lock(struct dw_net *net)
{
    if (!pthread_mutex_trylock(&net->lock))
        return;
    net->contenders++;
    pthread_mutex_lock(&net->lock);
    net->contenders--;
}

static void count_call(struct dw_net *net, uint64_t gap)
{
    if (gap < (net->helped ? HELPED_GAP : BURST_GAP)) {
        net->burst += net->burst < 2 * BURST_CALLS;
        if (net->burst == BURST_CALLS)
            net->habit = HABIT;
    } else if (net->burst == 2 * BURST_CALLS && gap < BURST_LOOK / 2) {
        /* A long burst survives one short pause, such as an interrupt. */
        net->burst = BURST_CALLS;
    } else {
        if (net->habit && net->burst && net->burst < BURST_CALLS)
            net->habit--;
        net->burst = 0;
    }
    net->helped = false;
}

static bool in_burst(const struct dw_net *net)
{
    return net->burst >= (net->habit ? HABITUAL_CALLS : BURST_CALLS);
}

void dw_net_enter(struct dw_net *net)
{
    lock(net);
    start_driving(net);
    count_call(net, dw_now() - net->last_left);
}

void dw_net_leave(struct dw_net *net)
{
    if (!in_burst(net)) {
        stop_driving(net);
    } else {
        /* Calls that find nothing to wait for must serve the other ranks all the same. */
        if (++net->unpolled >= BURST_CALLS)
            dw_net_progress(net);
        net->drivers--;
        if (!atomic_exchange(&net->watching, true))
            dw_net_kick(net);
    }
    net->last_left = dw_now();
    atomic_store_explicit(&net->calls, net->calls + 1, memory_order_relaxed);
    wake_sleepers(net);
    pthread_mutex_unlock(&net->lock);
}

void dw_net_glance(struct dw_net *net)
{
    lock(net);
}

void dw_net_look_away(struct dw_net *net)
{
    pthread_mutex_unlock(&net->lock);
}

void dw_net_unlock_quietly(struct dw_net *net)
{
    if (!net->drivers)
        hand_over(net, settled(net));
    wake_sleepers(net);
    pthread_mutex_unlock(&net->lock);
}

void dw_net_lend_core(struct dw_net *net, int change)
{
    net->lent_cores += change;
}

struct patience {
    struct dw_spin spin;
    int spins_left;
};

static struct patience full_patience(const struct dw_net *net)
{
    return (struct patience){{.crowded = net->crowded}, net->crowded ? CROWDED_SPINS : SPINS};
}

/* Let a moment pass, without the lock. Returns false once it is time to sleep instead. */
static bool pause_outside(struct dw_net *net, struct patience *patience)
{
    bool spinning;

    pthread_mutex_unlock(&net->lock);
    do
        spinning = dw_spin(&patience->spin);
    while (spinning && net->contenders);
    lock(net);
    if (!spinning)
        patience->spin = (struct dw_spin){0};
    /* With a core for each rank, yield only now and then: it delays the next look. */
    patience->spin.crowded = net->crowded;
    return spinning || --patience->spins_left > 0;
}

/* Serving others is no reason to sleep, but it must not hide the deadline. */
static bool spin_until(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t deadline)
{
    struct patience patience = full_patience(net);

    do {
        const bool active = dw_net_progress(net);

        if (ready(ctx))
            return true;
        if (active && deadline != DW_FOREVER && dw_now() >= deadline)
            return false;
        if (active)
            patience = full_patience(net);
    } while (pause_outside(net, &patience) && !ready(ctx));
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
    pthread_mutex_unlock(&net->lock);
    dw_futex_wait(&sleeper.woken, 0, dw_chore_do(&net->chore, ns));
    net->lent_cores--;
    dw_net_enter(net);
    dw_list_remove(&sleeper.link);
}

bool dw_net_wait(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager)
{
    if (ready(ctx))
        return true;

    const uint64_t deadline = ns == DW_FOREVER ? ns : dw_now() + ns;

    if (eager && spin_until(net, ready, ctx, deadline))
        return true;
    for (uint64_t now = dw_now(); now < deadline; now = dw_now()) {
        sleep_once(net, ready, ctx, dw_min(deadline - now, DW_NAP));
        if (ready(ctx))
            return true;
    }
    return false;
}

/* With the shortest time slice, Linux 6.12 and later let it preempt a thread that computes. */
static void ask_to_go_first(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attr;

    if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) == 0 && attr.policy == SCHED_OTHER) {
        attr.runtime = 100 * DW_US;
        syscall(SYS_sched_setattr, 0, &attr, 0);
    }
}

/* While a thread of the program's sleeps in a wait, its core is free to spin on. */
static bool has_core(const struct dw_net *net)
{
    return net->lent_cores > 0 && !net->drivers && !net->stopping;
}

static void serve_streak(struct dw_net *net, uint64_t deadline, int spins)
{
    const struct patience full =
        net->crowded ? full_patience(net) : (struct patience){.spins_left = spins};
    struct patience patience = full;

    arm(net, false);
    while (has_core(net) && pause_outside(net, &patience)) {
        if (!dw_net_progress(net))
            continue;
        if (dw_now() >= deadline)
            break;
        patience = full;
    }
}

/* Without the lock, which would stall the thread that it watches. */
static void watch_burst(const struct dw_net *net, struct pollfd *set, uint64_t deadline)
{
    uint32_t calls;

    do
        calls = net->calls;
    while (dw_poll(set, 1, dw_min(deadline, dw_now() + BURST_LOOK)) == -ETIMEDOUT &&
           (calls != net->calls || net->drivers) && dw_now() < deadline);
}

/* Tells whether traffic ended the sleep. */
static bool doze(struct dw_net *net, uint64_t ns)
{
    struct pollfd set = {.fd = net->epoll, .events = POLLIN};
    struct epoll_event events[3];
    const bool watched = net->watching;
    bool traffic = false;
    bool other = false;
    eventfd_t kicks;

    pthread_mutex_unlock(&net->lock);
    if (watched)
        watch_burst(net, &set, dw_now() + ns);
    else if (ns && ns < DW_MS)
        dw_poll(&set, 1, dw_now() + ns);

    const int count =
        epoll_wait(net->epoll, events, DW_COUNT(events), watched ? 0 : (int)(ns / DW_MS));

    for (int i = 0; i < count; i++)
        *(events[i].data.u32 ? &traffic : &other) = true;
    if (other)
        eventfd_read(net->kick, &kicks);
    lock(net);
    if (other)
        dw_net_check_line(net);
    return traffic;
}

void *dw_net_help(void *ctx)
{
    struct dw_net *const net = ctx;
    uint64_t next_tick = dw_now() + DW_NAP;
    uint64_t last_traffic = 0;
    uint64_t look = SHORTEST_LOOK;
    int spins = SPINS;
    bool traffic = false;

    ask_to_go_first();
    dw_waits_ignore();
    lock(net);
    while (!net->stopping) {
        const uint64_t now = dw_now();

        if (now >= next_tick) {
            next_tick = now + DW_NAP;
            dw_net_tick(net);
        }

        const bool active = dw_net_progress(net);

        if (now - last_traffic >= UNBROKEN)
            spins = SPINS;
        if (traffic && now - last_traffic < STREAK && has_core(net)) {
            serve_streak(net, next_tick, spins);
            spins = spins < MOST_SPINS ? 2 * spins : spins;
        }
        if (traffic)
            last_traffic = dw_now();

        const bool calm = net->drivers || settle(net);

        net->watching =
            in_burst(net) && (net->drivers || dw_now() - net->last_left < BURST_LOOK / 2);
        arm(net, !net->drivers && !net->watching);
        net->helped = true;
        net->hurried = needs_looks(net);
        look = active || !net->hurried ? SHORTEST_LOOK : dw_min(2 * look, LONGEST_LOOK);
        traffic = doze(net, !calm ? 0 : net->hurried ? look : next_tick - now + DW_MS);
    }
    pthread_mutex_unlock(&net->lock);
    return NULL;
}
