/* The thread that drives the network while the program does not, and keeps its time. */
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "net/state.h"

/* RMA shows no progress at its target, so the helper spins for longer while traffic keeps coming.
 */
enum { MOST_SPINS = 40 };

/* While it spins, it hears no doorbell. So it looks for them once in this many polls. */
enum { POLLS_PER_CHECK = 128 };

/* Where the provider cannot wake the helper, it polls this often while there is traffic, and ever
 * less often afterwards. */
#define SHORTEST_POLL (50 * DW_US)
#define BUSY_POLL (100 * DW_US)
#define LONGEST_POLL (4 * DW_MS)
/* Traffic counts as going on for twice its recent pauses, within these bounds. */
#define SHORTEST_HOLD (3 * DW_HEARTBEAT)
#define LONGEST_HOLD (500 * DW_MS)
/* Traffic that comes this close together is likely to go on. */
#define STREAK (2 * DW_MS)
#define UNBROKEN (200 * DW_US)

struct pace {
    uint64_t last_traffic;
    uint64_t hold;
    uint64_t interval;
};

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
    struct dw_patience patience = dw_net_patience(net, spins);

    dw_net_arm(net, false);
    for (uint32_t polls = 1; has_core(net) && dw_net_pause(net, &patience); polls++) {
        if (polls % POLLS_PER_CHECK == 0 || net->config.crowded)
            dw_links_check_sockets(net);
        if (polls % POLLS_PER_CHECK == 0 && net->peers)
            dw_peers_check_sockets(net);
        /* It does not hear the timer here. */
        dw_net_sweep(net, DW_OPEN, dw_peer_push);
        if (!dw_net_progress(net))
            continue;
        if (dw_now() >= deadline)
            break;
        patience = dw_net_patience(net, spins);
    }
}

/* Returns a set of enum dw_event. */
static uint32_t await_events(struct dw_net *net, uint64_t ns)
{
    struct pollfd set = {.fd = net->epoll, .events = POLLIN};
    struct epoll_event events[8];
    uint32_t all = 0;

    if (ns && ns < DW_MS && dw_poll(&set, 1, dw_now() + ns) == -ETIMEDOUT)
        return 0;
    for (int i = epoll_wait(net->epoll, events, DW_COUNT(events), (int)(ns / DW_MS)); i > 0; i--)
        all |= events[i - 1].data.u32;
    /* Before it looks for open messages, whose senders look at this afterwards. */
    if (all & DW_EVENT_TIMER)
        net->timer_due = 0;
    return all;
}

/* Give back what a burst needed, once it is over. */
static void trim_buffers(struct dw_net *net)
{
    if (!net->grown || !dw_list_empty(&net->busy))
        return;
    net->grown = false;
    dw_net_unlock(net);
    dowel_pool_trim(net->buffers);
    dw_net_lock(net);
}

static void tick(struct dw_net *net)
{
    net->ticks++;
    net->woken_at--;
    dw_endpoint_tick(&net->endpoint);
    dw_links_tick(net);
    dw_net_tick_senders(net);
    dw_net_read_reports(net);
    dw_net_tick_liveness(net);
    if (net->peers)
        dw_peers_tick(net);
    trim_buffers(net);
}

/* What is held for a long pause wears off with the time that passes. */
static void note_traffic(struct pace *pace, uint64_t now)
{
    const uint64_t pause = now - pace->last_traffic;
    const uint64_t left = pace->hold - dw_min(pause / 8, pace->hold);

    pace->hold = dw_max(pause < LONGEST_HOLD ? dw_max(2 * pause, left) : 0, SHORTEST_HOLD);
    pace->hold = dw_min(pace->hold, LONGEST_HOLD);
    pace->last_traffic = now;
}

static void set_pace(struct dw_net *net, struct pace *pace, bool active, uint64_t now)
{
    const bool polled = net->endpoint.ep && net->endpoint.fd < 0;

    if (net->traffic)
        note_traffic(pace, now);

    const bool busy = polled && now - pace->last_traffic < pace->hold;

    net->hurried = dw_net_needs_polling(net);
    if (active || !net->hurried)
        pace->interval = SHORTEST_POLL;
    else
        pace->interval = dw_min(2 * pace->interval, busy ? BUSY_POLL : LONGEST_POLL);
    net->polls_slowly = polled && pace->interval > BUSY_POLL;
    net->traffic = false;
}

void *dw_net_help(void *ctx)
{
    struct dw_net *const net = ctx;
    uint64_t next_tick = dw_now() + DW_NAP;
    uint64_t last_traffic = 0;
    struct pace pace = {.interval = SHORTEST_POLL};
    int spins = DW_SPINS;
    uint32_t events = 0;

    ask_to_go_first();
    /* Or each poll may come 50 microseconds late. */
    prctl(PR_SET_TIMERSLACK, DW_US);
    dw_waits_ignore();
    dw_net_lock(net);
    while (!net->stopping) {
        const uint64_t now = dw_now();

        if (now >= next_tick) {
            next_tick = now + DW_NAP;
            tick(net);
        }
        if (events & DW_EVENT_KEEPALIVE)
            dw_net_check_keepalives(net);
        if (events & DW_EVENT_PEERS)
            dw_peers_check_sockets(net);
        net->stirred |= events & DW_EVENT_TRAFFIC;
        if (events & DW_EVENT_LINKS) {
            dw_links_check_sockets(net);
            events |= DW_EVENT_TRAFFIC;
        }
        if (events & DW_EVENT_TIMER)
            dw_net_sweep(net, DW_OPEN, dw_peer_push);

        const bool active = dw_net_progress(net);

        if (net->endpoint.fd < 0 && net->traffic)
            events |= DW_EVENT_TRAFFIC;
        if (now - last_traffic >= UNBROKEN)
            spins = DW_SPINS;
        if (events & DW_EVENT_TRAFFIC && now - last_traffic < STREAK && has_core(net)) {
            serve_streak(net, next_tick, spins);
            spins = spins < MOST_SPINS ? 2 * spins : spins;
        }
        if (events & DW_EVENT_TRAFFIC)
            last_traffic = dw_now();

        const bool calm = net->drivers || dw_net_settle(net);

        net->watching =
            dw_net_in_burst(net) && !net->drivers && dw_now() - net->last_left < DW_LINGER / 4;
        if (net->watching)
            dw_net_set_timer(net);
        dw_net_arm(net, !net->drivers && !net->watching);
        net->helped = true;
        set_pace(net, &pace, active, now);

        const uint64_t ns = !calm ? 0 : net->hurried ? pace.interval : next_tick - now + DW_MS;

        dw_net_unlock(net);
        events = await_events(net, ns);
        dw_net_lock(net);
    }
    dw_net_unlock(net);
    return NULL;
}
