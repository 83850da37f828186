/* Waiting for a condition on the caller's own memory.
 *
 * A signal wakes the sleeper (job/wakeup.h). Puts, atomics and plain stores wake nobody, so a sleep
 * lasts only a fraction of the time waited so far. One that ends with its condition true is
 * therefore no sign of a lost wake-up, and is not given to dw_wakeup_overdue(). */
#include <dowel/signal.h>

#include <inttypes.h>
#include <sched.h>

#include "coll/collective.h"
#include "gmem/part/bytes.h"
#include "job/wakeup.h"

/* Entering the network takes microseconds, and a poll may be a system call. A rank that has
 * neighbours looks this often before it enters, and between two polls. */
enum { LOOKS_BEFORE_NETWORK = 96, LOOKS_PER_POLL = 8 };

/* After those first looks have been in vain, this many waits make only as many as between polls. */
enum { HURRIED_WAITS = 32 };

/* Of the calls that only look, one in this many does what takes a system call. */
enum { LOOKS_PER_SYSTEM_CALL = 16 };

enum { SLEEP_FRACTION = 8 };

struct wait {
    struct dowel_team *team;
    dowel_ready_fn *ready;
    void *ctx;
    bool slow; /* ready calls a GPU's driver, which must not hold up the network. */
    bool met;
    uint64_t longest_sleep;
};

/* On one node, another thread may open it at any time. */
static struct dw_net *network_of(const struct dowel_team *team)
{
    return team->job ? team->job->net : team->net;
}

static bool has_neighbours(const struct dowel_team *team)
{
    return team->node->size > 1;
}

static bool look_repeatedly(const struct wait *wait, int looks)
{
    for (; !wait->ready(wait->ctx); dw_pause())
        if (--looks <= 0)
            return false;
    return true;
}

/* The network may ask again after a yes, and the condition need not last. */
static bool look_between_polls(void *ctx)
{
    struct wait *const wait = ctx;

    if (!wait->met)
        wait->met = look_repeatedly(wait, has_neighbours(wait->team) ? LOOKS_PER_POLL : 1);
    return wait->met;
}

static bool spin_alone(const struct wait *wait)
{
    const bool yields = wait->team->node->crowded || wait->slow;
    struct dw_spin spin = {.crowded = yields};

    while (dw_spin(&spin)) {
        if (wait->ready(wait->ctx))
            return true;
        /* With a core for each rank, yield only now and then: it delays the next look. */
        spin.crowded = yields;
    }
    return false;
}

static bool look_before_network(const struct wait *wait)
{
    static DW_THREAD_LOCAL uint32_t hurried;

    if (!has_neighbours(wait->team) || wait->team->node->crowded)
        return false;

    const bool met = look_repeatedly(wait, hurried ? LOOKS_PER_POLL : LOOKS_BEFORE_NETWORK);

    hurried = met ? 0 : hurried ? hurried - 1 : HURRIED_WAITS;
    return met;
}

static bool spin_on_network(struct wait *wait, struct dw_net *net)
{
    if (look_before_network(wait))
        return true;

    const uint64_t began = dw_wait_begin();
    struct dw_spin spin = {.crowded = true, .began = dw_now()};

    /* With no time to sleep, the network's wait ends at its first event, or when it has spun. */
    dw_net_begin(net);
    if (dw_net_links_in_use(net))
        dw_net_keep(net);
    while (!dw_net_wait(net, look_between_polls, wait, 0, true) && dw_spin(&spin))
        continue;
    dw_net_end(net);
    dw_wait_end(began);
    return wait->met;
}

static int sleep_until(const struct wait *wait, uint64_t began, uint64_t deadline)
{
    struct dowel_team *const team = wait->team;
    struct dw_event_count *const event = dw_wakeup_of(team, team->rank);

    do {
        const int dead = dw_team_known_dead(team);
        const uint64_t now = dw_now();
        const uint32_t key = dw_event_prepare(event);

        /* Last, because a rank that has died may have done its part first. */
        if (wait->ready(wait->ctx))
            return 0;
        if (dead >= 0)
            return dw_team_dead_error(team, dead);
        if (now >= deadline)
            return -ETIMEDOUT;

        const uint64_t ns = dw_min((now - began) / SLEEP_FRACTION, wait->longest_sleep);
        struct dw_net *const net = network_of(team);

        if (net)
            dw_net_lend_core(net, 1);
        dw_futex_wait(&event->count, key,
                      dw_idle_hook_run(team->idle_hook, dw_min(ns, deadline - now)));
        if (net)
            dw_net_lend_core(net, -1);
    } while (!wait->ready(wait->ctx));
    return 0;
}

/* A program may loop on this, so it does now and then what a wait does all the time. */
static int look_again(const struct wait *wait, struct dw_net *net)
{
    static DW_THREAD_LOCAL uint32_t looks;
    struct dowel_team *const team = wait->team;
    const bool due = ++looks % LOOKS_PER_SYSTEM_CALL == 0;
    const int dead = dw_team_known_dead(team);

    if (net && (due || team->hierarchy))
        dw_net_poll(net);
    if (due && team->node->crowded)
        sched_yield();
    if (wait->ready(wait->ctx))
        return 0;
    return dead < 0 ? -ETIMEDOUT : dw_team_dead_error(team, dead);
}

/* The condition has been found false. -ETIMEDOUT has no message. */
static int await(struct wait *wait, int64_t timeout_ms)
{
    struct dw_net *const net = network_of(wait->team);

    if (net)
        dw_net_push_all(net);
    if (!timeout_ms)
        return look_again(wait, net);

    const uint64_t began = dw_now();
    const bool limited = (uint64_t)timeout_ms < (DW_FOREVER - began) / DW_MS;

    if (net && !wait->slow ? spin_on_network(wait, net) : spin_alone(wait))
        return 0;
    return sleep_until(wait, began, limited ? began + (uint64_t)timeout_ms * DW_MS : DW_FOREVER);
}

static int run(struct wait *wait, int64_t timeout_ms)
{
    const uint64_t began = dw_timing_begin(wait->team);
    const int err = wait->ready(wait->ctx) ? 0 : await(wait, timeout_ms);

    dw_timing_end(wait->team, DW_STAT_WAIT, began, 1, 0);
    return err;
}

static int check_wait(const struct dowel_team *team, int64_t timeout_ms)
{
    if (timeout_ms < -1)
        return dw_fail(-EINVAL, "a time-out of %" PRId64 " ms is below -1, which sets no limit",
                       timeout_ms);
    return dw_team_check(team);
}

int dowel_wait_for(struct dowel_team *team, dowel_ready_fn *ready, void *ctx, int64_t timeout_ms)
{
    struct wait wait = {.team = team, .ready = ready, .ctx = ctx, .longest_sleep = DW_MS};
    int err =
        !team || !ready ? dw_fail_null(team ? "ready" : "team") : check_wait(team, timeout_ms);

    if (!err)
        err = run(&wait, timeout_ms);
    if (err == -ETIMEDOUT && !timeout_ms)
        return err;
    if (err == -ETIMEDOUT)
        dw_explain("the condition is still false after %" PRId64 " ms", timeout_ms);
    return dw_report(__func__, err);
}

struct comparison {
    const struct dowel_gmem *gmem;
    const void *word;
    enum dowel_compare compare;
    int64_t value;
    int64_t seen;
    int err;
};

static bool holds(const struct comparison *c)
{
    switch (c->compare) {
    case DOWEL_EQ:
        return c->seen == c->value;
    case DOWEL_NE:
        return c->seen != c->value;
    case DOWEL_LT:
        return c->seen < c->value;
    case DOWEL_LE:
        return c->seen <= c->value;
    case DOWEL_GT:
        return c->seen > c->value;
    default:
        return c->seen >= c->value;
    }
}

static int compare_on_host(void *ctx)
{
    struct comparison *const c = ctx;

    /* Pairs with the release in dw_change_apply(). */
    c->seen = atomic_load_explicit((const _Atomic int64_t *)c->word, memory_order_acquire);
    return holds(c);
}

static int compare_on_device(void *ctx)
{
    struct comparison *const c = ctx;

    c->err = dw_gpu_copy(c->gmem->devices->gpu, &c->seen, c->word, sizeof(c->seen));
    return c->err || holds(c);
}

static int check_word(const struct dowel_gmem *gmem, uint64_t offset, enum dowel_compare compare)
{
    const struct dw_window all = {0, gmem->total, DOWEL_GLOBAL};
    const int err = dw_window_check(&all, offset, sizeof(int64_t));

    if (err)
        return err;
    if (compare < DOWEL_EQ || compare > DOWEL_GE)
        return dw_fail(-EINVAL, "the comparison %d is not one of enum dowel_compare", (int)compare);

    const struct dw_part *const part = dw_part_at(gmem, offset);

    if (gmem->sharing && !part->data)
        return dw_fail(-EINVAL, "only its owner can wait on a share; to be signalled, share a word "
                                "of this process's and send the owner that ticket");
    if (part->rank != gmem->team->rank)
        return dw_fail(-EINVAL,
                       "offset %" PRIu64 " is in rank %d's part, and rank %d can wait only on its "
                       "own; add dowel_gmem_offset() to an offset in that",
                       offset, part->rank, gmem->team->rank);
    if ((offset - part->start) % sizeof(int64_t) || dw_part_left(part, offset) < sizeof(int64_t))
        return dw_fail(-EINVAL,
                       "offset %" PRIu64 " is %" PRIu64 " bytes into a part of %" PRIu64 ", and a "
                       "word must be aligned to 8 from there, and lie inside it",
                       offset, offset - part->start, part->size);
    if (dw_part_misalignment(gmem, part))
        return dw_fail(-EINVAL, "this rank's part is attached at an address that is no multiple of "
                                "8, as a word needs");
    return 0;
}

int dowel_wait_until(struct dowel_gmem *gmem, uint64_t offset, enum dowel_compare compare,
                     int64_t value, int64_t timeout_ms, int64_t *seen)
{
    int err = gmem ? check_wait(gmem->team, timeout_ms) : dw_fail_null("gmem");

    if (err || (err = check_word(gmem, offset, compare)))
        return dw_report(__func__, err);

    const struct dw_part *const part = dw_own_part(gmem);
    const bool on_device = dw_part_on_device(gmem, part);
    struct comparison c = {.gmem = gmem,
                           .word = (char *)dowel_gmem_local(gmem) + (offset - part->start),
                           .compare = compare,
                           .value = value};
    struct wait wait = {.team = gmem->team,
                        .ready = on_device ? compare_on_device : compare_on_host,
                        .ctx = &c,
                        .slow = on_device,
                        .longest_sleep = DW_NAP};

    err = run(&wait, timeout_ms);
    if (c.err)
        return dw_report(__func__, c.err);
    if (seen)
        *seen = c.seen;
    if (err == -ETIMEDOUT && !timeout_ms)
        return err;
    if (err == -ETIMEDOUT)
        dw_explain("the word at offset %" PRIu64 " is still %" PRId64 " after %" PRId64 " ms",
                   offset, c.seen, timeout_ms);
    return dw_report(__func__, err);
}
