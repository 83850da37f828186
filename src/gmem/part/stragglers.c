#include "gmem/part/stragglers.h"

#include <stdlib.h>

#include "gmem/part/failed_writes.h"
#include "gmem/part/remote.h"
#include "net/listen.h"
#include "os/cancel.h"
#include "os/fork.h"
#include "os/helper.h"
#include "util/hash.h"

/* Nothing tells the thread of a view's release, so it retries at intervals between these. */
#define FIRST_PAUSE (50 * DW_US)
#define LONGEST_PAUSE DW_MS
#define IDLE_PAUSE (3600000 * DW_MS)

_Atomic size_t dw_stragglers;

/* The trees sort by lane, which is a thread of a job and an owner, and then by time. */
static struct {
    pthread_mutex_t lock;           /* Guards the rest, and what request.h says. */
    struct dw_interval_tree moving; /* Those that end by themselves. */
    struct dw_interval_tree backlogs;
    struct dw_interval_tree signals; /* Which are backlogs too. */
    struct dw_interval_tree failed;
    _Atomic size_t nsignals;  /* Sequentially consistent: also read without the lock. */
    _Atomic uint32_t changes; /* A futex. Sequentially consistent. */
    uint32_t sleepers;        /* Other than the thread below. */

    bool running;
    pthread_t thread;
    const struct dowel_gmem *visited; /* By that thread, without the lock. */
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

DW_IN_FORKED_CHILD(forget_parent)
{
    memset(&shared, 0, sizeof(shared));
    dw_stragglers = 0;
}

/* Jobs and endpoints number their peers alike, so a thread has other lanes in each. */
static uint64_t first_lane_of(const struct dowel_gmem *gmem, uint64_t thread)
{
    const uint64_t hash = dw_mix(dw_mix((uintptr_t)gmem->team->job) + thread);

    /* Without the top bit, so that there is always a next lane. */
    return hash << DW_PEER_BITS & INT64_MAX;
}

/* A rank of this node is the same owner whether a memory reaches it through the network or not. */
static uint64_t lane_of(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t thread)
{
    const int peer = !part        ? -1
                     : part->data ? gmem->team->members[part->rank].job_rank
                                  : part->peer;

    return first_lane_of(gmem, thread) | (uint64_t)(peer + 1);
}

static dw_point point_of(const struct dowel_gmem *gmem, const struct dw_part *part,
                         struct dw_stamp stamp)
{
    return dw_point_at(lane_of(gmem, part, stamp.thread), stamp.time);
}

static uint64_t of_all_owners(uint64_t lane)
{
    return lane >> DW_PEER_BITS << DW_PEER_BITS;
}

static struct dw_straggler *signal_at(struct dw_interval *found)
{
    return DW_CONTAINER(found, struct dw_straggler, in_signals);
}

static bool is_held_signal(const struct dw_straggler *straggler)
{
    return straggler->request && straggler->in_all.lo & 1;
}

static struct dw_interval_tree *tree_of(const struct dw_straggler *straggler)
{
    return straggler->request ? &shared.backlogs : &shared.moving;
}

/* Waking the thread may take a core from the program, so it is left asleep if it has no work. */
static void announce_change(bool to_thread)
{
    shared.changes++;
    if (to_thread || shared.sleepers)
        dw_futex_wake(&shared.changes);
}

static void sleep_unlocked(uint32_t key, uint64_t ns, bool counted)
{
    DW_NO_CANCEL();
    shared.sleepers += counted;
    pthread_mutex_unlock(&shared.lock);
    dw_futex_wait(&shared.changes, key, ns);
    pthread_mutex_lock(&shared.lock);
    shared.sleepers -= counted;
}

static struct dw_straggler *oldest_before(const struct dw_interval_tree *tree, uint64_t lane,
                                          uint64_t time)
{
    struct dw_interval *const found =
        dw_interval_next(tree, dw_point_at(lane, 0), dw_point_at(lane, time), NULL);

    return found ? DW_CONTAINER(found, struct dw_straggler, in_all) : NULL;
}

/* Backlogs come last, so that an owner is sent no more of them while it keeps one. */
static struct dw_straggler *first_ahead(dw_point signal)
{
    const uint64_t lane = dw_lane_at(signal);
    struct dw_straggler *found = oldest_before(&shared.moving, lane, (uint64_t)signal);

    if (!found)
        found = oldest_before(&shared.moving, of_all_owners(lane), (uint64_t)signal);
    return found ? found : oldest_before(&shared.backlogs, lane, (uint64_t)signal);
}

/* A write to several owners fails the signals to any. */
static void fail_signals_behind(dw_point write, int err)
{
    const uint64_t lane = dw_lane_at(write);
    const dw_point end =
        dw_point_at(lane + (lane == of_all_owners(lane) ? 1U << DW_PEER_BITS : 1), 0);

    for (struct dw_interval *found = NULL;
         (found = dw_interval_next(&shared.signals, write, end, found));)
        if ((uint64_t)found->lo >= (uint64_t)write)
            signal_at(found)->error = err;
    announce_change(true);
}

/* Retry a signal, or else the backlog that it waits for. Tells whether there was one to retry. */
static bool advance(const struct dw_straggler *signal)
{
    const struct dw_straggler *const ahead = signal->error ? NULL : first_ahead(signal->in_all.lo);
    const struct dw_straggler *const next = ahead ? ahead : signal;
    struct dowel_gmem *const gmem = next->gmem;
    const uint64_t request = next->request;
    const int owner = next->owner;
    const dw_point point = next->in_all.lo;

    if (!request || gmem->requests.closed)
        return false;
    shared.visited = gmem;
    pthread_mutex_unlock(&shared.lock);

    const int err = dw_request_retry(gmem, request, owner);

    pthread_mutex_lock(&shared.lock);
    shared.visited = NULL;
    if (err && err != -EAGAIN)
        fail_signals_behind(point, err);
    else if (gmem->requests.closed)
        announce_change(false);
    return true;
}

/* The first signal in a lane from this one up. */
static struct dw_interval *first_signal_from(uint64_t lane)
{
    return dw_interval_next(&shared.signals, dw_point_at(lane, 0), ~(dw_point)0, NULL);
}

static void *deliver(void *unused)
{
    uint64_t pause = FIRST_PAUSE;

    pthread_mutex_lock(&shared.lock);
    while (shared.running && pthread_equal(shared.thread, pthread_self())) {
        const uint32_t key = shared.changes;
        bool polls = false;
        uint64_t lane = 0;

        for (struct dw_interval *found; (found = first_signal_from(lane));) {
            lane = dw_lane_at(found->lo) + 1;
            polls |= advance(signal_at(found));
        }
        if (key == shared.changes)
            sleep_unlocked(key, polls ? pause : IDLE_PAUSE, false);
        pause = key == shared.changes ? dw_min(2 * pause, LONGEST_PAUSE) : FIRST_PAUSE;
    }
    pthread_mutex_unlock(&shared.lock);
    return unused;
}

static int start_thread(void)
{
    int err = shared.running ? 0 : forget_parent_register();

    if (!shared.running && !err)
        err = dw_helper_create("dowel-signals", deliver, NULL, &shared.thread);
    shared.running = !err;
    return err ? dw_fail(-ENOMEM, "cannot start the thread that delivers a signal which waits") : 0;
}

/* With the lock. */
static int failure_before(dw_point signal)
{
    const int err = dw_failed_write_before(&shared.failed, signal);

    return err ? err
               : dw_failed_write_before(
                     &shared.failed,
                     dw_point_at(of_all_owners(dw_lane_at(signal)), (uint64_t)signal));
}

int dw_straggler_add(struct dw_straggler *straggler, struct dowel_gmem *gmem,
                     const struct dw_part *part, struct dw_stamp stamp, uint64_t request)
{
    const dw_point point = point_of(gmem, part, stamp);
    const bool is_signal = request && dw_stamp_is_signal(stamp);

    pthread_mutex_lock(&shared.lock);

    const int err = is_signal ? start_thread() : 0;

    if (!err) {
        straggler->gmem = gmem;
        straggler->request = request;
        straggler->owner = part ? part->rank : DOWEL_GLOBAL;
        dw_interval_insert(tree_of(straggler), &straggler->in_all, point, point + 1);
        dw_stragglers++;
    }
    if (!err && is_signal) {
        dw_interval_insert(&shared.signals, &straggler->in_signals, point, point + 1);
        shared.nsignals++;
        straggler->error = failure_before(point);
    }
    if (!err && shared.nsignals && request) {
        const struct dw_straggler *const ahead = first_ahead(point);

        announce_change(!is_signal || !ahead || ahead->request);
    }
    pthread_mutex_unlock(&shared.lock);
    return err;
}

/* A signal could otherwise pass what it must not. */
static void lack_memory(const struct dowel_gmem *gmem)
{
    if (gmem->sharing)
        dw_net_abandon(gmem->team->net, dw_gmem_part(gmem, 0)->peer);
    else if (gmem->team->job->net)
        dw_net_give_up(gmem->team->job->net, -ENOMEM);
}

static void note_failure(struct dowel_gmem *gmem, dw_point write, int err)
{
    pthread_mutex_lock(&shared.lock);

    const bool noted =
        gmem->requests.closed ||
        dw_failed_write_add(&shared.failed, &gmem->requests.failed_writes, write, err);

    if (shared.nsignals)
        fail_signals_behind(write, err);
    pthread_mutex_unlock(&shared.lock);
    if (!noted)
        lack_memory(gmem);
}

void dw_write_failed(struct dowel_gmem *gmem, const struct dw_part *part, struct dw_stamp stamp,
                     int err)
{
    note_failure(gmem, point_of(gmem, part, stamp), err);
}

int dw_failure_ahead(const struct dowel_gmem *gmem, const struct dw_part *part,
                     struct dw_stamp stamp)
{
    pthread_mutex_lock(&shared.lock);

    const int err = failure_before(point_of(gmem, part, stamp));

    pthread_mutex_unlock(&shared.lock);
    return err;
}

void dw_failures_told(const struct dowel_gmem *gmem)
{
    pthread_mutex_lock(&shared.lock);
    dw_failed_writes_end(&shared.failed, gmem->requests.failed_writes,
                         dw_point_at(first_lane_of(gmem, dw_self->serial), dw_self->signal_time));
    pthread_mutex_unlock(&shared.lock);
}

void dw_failures_forget(struct dw_requests *table)
{
    pthread_mutex_lock(&shared.lock);
    dw_failed_writes_forget(&shared.failed, &table->failed_writes);
    pthread_mutex_unlock(&shared.lock);
}

static void remove_quietly(struct dw_straggler *straggler, int err)
{
    dw_interval_remove(tree_of(straggler), &straggler->in_all);
    if (is_held_signal(straggler)) {
        dw_interval_remove(&shared.signals, &straggler->in_signals);
        shared.nsignals--;
    }
    if (err && shared.nsignals)
        fail_signals_behind(straggler->in_all.lo, err);
    atomic_fetch_sub_explicit(&dw_stragglers, 1, memory_order_release);
}

static void remove_locked(struct dw_straggler *straggler, int err)
{
    remove_quietly(straggler, err);
    announce_change(shared.nsignals);
}

/* The network's lock keeps a memory that is not closed from ending. */
static void send_next_signal(const struct dowel_gmem *gmem, uint64_t lane)
{
    struct dw_interval *const found = first_signal_from(lane);
    const struct dw_straggler *const signal = found ? signal_at(found) : NULL;

    if (!signal || dw_lane_at(found->lo) != lane || signal->gmem->requests.closed ||
        !signal->gmem->remote || signal->gmem->remote->net != gmem->remote->net ||
        first_ahead(found->lo))
        return;

    struct dowel_gmem *const own = signal->gmem;
    const uint64_t request = signal->request;
    const int owner = signal->owner;

    pthread_mutex_unlock(&shared.lock);
    dw_request_retry(own, request, owner);
    pthread_mutex_lock(&shared.lock);
}

void dw_straggler_remove_in_task(struct dw_straggler *straggler, int err)
{
    if (err)
        note_failure(straggler->gmem, straggler->in_all.lo, err);
    pthread_mutex_lock(&shared.lock);
    remove_quietly(straggler, err);
    send_next_signal(straggler->gmem, dw_lane_at(straggler->in_all.lo));
    announce_change(shared.nsignals);
    pthread_mutex_unlock(&shared.lock);
}

void dw_straggler_remove(struct dw_straggler *straggler, int err)
{
    if (err)
        note_failure(straggler->gmem, straggler->in_all.lo, err);
    pthread_mutex_lock(&shared.lock);
    remove_locked(straggler, err);
    pthread_mutex_unlock(&shared.lock);
}

void dw_straggler_count(struct dowel_gmem *gmem, const struct dw_part *part, struct dw_stamp stamp,
                        uint64_t call)
{
    struct dw_straggler *const straggler = calloc(1, sizeof(*straggler));

    if (!straggler) {
        lack_memory(gmem);
        return;
    }
    straggler->allocated = true;
    straggler->call = call;
    dw_straggler_add(straggler, gmem, part, stamp, 0);
}

void dw_straggler_uncount(const struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_stamp stamp, uint64_t call, int err)
{
    const dw_point point = point_of(gmem, part, stamp);

    pthread_mutex_lock(&shared.lock);
    for (struct dw_interval *found = NULL;
         (found = dw_interval_next(&shared.moving, point, point + 1, found));) {
        struct dw_straggler *const straggler = DW_CONTAINER(found, struct dw_straggler, in_all);

        if (straggler->allocated && straggler->gmem == gmem && straggler->call == call) {
            remove_locked(straggler, err);
            free(straggler);
            break;
        }
    }
    pthread_mutex_unlock(&shared.lock);
}

void dw_straggler_park(struct dw_straggler *straggler, uint64_t call)
{
    pthread_mutex_lock(&shared.lock);
    straggler->call = call;
    announce_change(false);
    pthread_mutex_unlock(&shared.lock);
}

bool dw_stragglers_ahead(const struct dowel_gmem *gmem, const struct dw_part *part,
                         struct dw_stamp stamp)
{
    if (dw_no_stragglers())
        return false;
    pthread_mutex_lock(&shared.lock);

    const dw_point point = point_of(gmem, part, stamp);
    const bool any = first_ahead(point) || failure_before(point);

    pthread_mutex_unlock(&shared.lock);
    return any;
}

size_t dw_signals_held(void)
{
    return shared.nsignals;
}

uint32_t dw_stragglers_key(void)
{
    return shared.changes;
}

void dw_stragglers_sleep(uint32_t key)
{
    pthread_mutex_lock(&shared.lock);
    sleep_unlocked(key, DW_NAP, true);
    pthread_mutex_unlock(&shared.lock);
}

/* What is needed of a straggler once the lock is dropped. Its memory cannot end meanwhile. */
struct check {
    struct dowel_gmem *gmem;
    uint64_t request;
    uint64_t call;
    int owner;
};

/* Gives how many checks it has made. RMA and running tasks wait for no view themselves. */
static size_t note_check(struct check *check, const struct dw_straggler *straggler)
{
    if ((!straggler->request && !straggler->allocated && !straggler->call) ||
        straggler->gmem->requests.closed)
        return 0;
    *check = (struct check){straggler->gmem, straggler->request, straggler->call, straggler->owner};
    check->gmem->requests.checks++;
    return 1;
}

static size_t note_checks(struct check *checks, const struct dw_interval_tree *tree, dw_point from,
                          dw_point to)
{
    size_t count = 0;

    for (struct dw_interval *found = NULL;
         from < to && (found = dw_interval_next(tree, from, to, found));) {
        const struct dw_straggler *const straggler =
            DW_CONTAINER(found, struct dw_straggler, in_all);

        count += note_check(checks + count, straggler);
    }
    return count;
}

/* For the writes to several owners that a signal follows. *from is where the last call left off. */
static size_t note_wide_checks(struct check *checks, dw_point *from, dw_point signal)
{
    const uint64_t lane = of_all_owners(dw_lane_at(signal));
    const dw_point start = dw_lane_at(*from) == lane ? *from : dw_point_at(lane, 0);
    const dw_point end = dw_point_at(lane, (uint64_t)signal);

    *from = start < end ? end : start;
    return note_checks(checks, &shared.moving, start, end);
}

static bool same_check(const struct check *a, const struct check *b)
{
    return a->gmem == b->gmem && a->request == b->request && a->call == b->call &&
           a->owner == b->owner;
}

static int run_check(const struct check *check)
{
    return check->request ? dw_request_check_own(check->gmem, check->request, check->owner)
                          : dw_remote_check_kept(check->gmem, check->owner, check->call);
}

/* Drops the lock meanwhile. */
static int run_checks(const struct check *checks, size_t count)
{
    int err = 0;

    pthread_mutex_unlock(&shared.lock);
    for (size_t i = 0; err != -EDEADLK && i < count; i++)
        if (!i || !same_check(&checks[i - 1], &checks[i]))
            err = run_check(&checks[i]);
    pthread_mutex_lock(&shared.lock);
    for (size_t i = 0; i < count; i++)
        if (!--checks[i].gmem->requests.checks && checks[i].gmem->requests.closed)
            announce_change(false);
    return err == -EDEADLK ? err : 0;
}

int dw_stragglers_check_own(const struct dowel_gmem *gmem, int rank, uint64_t request)
{
    if (!shared.nsignals)
        return 0;
    pthread_mutex_lock(&shared.lock);

    /* If memory is short, the signal's own wait still checks. */
    struct check *const checks = malloc((dw_stragglers + 1) * sizeof(*checks));
    dw_point start = 0;
    dw_point from = 0;
    dw_point wide_from = 0;
    size_t count = 0;

    for (struct dw_interval *found = NULL;
         checks && (found = dw_interval_next(&shared.signals, start, ~(dw_point)0, found));) {
        const struct dw_straggler *const signal = signal_at(found);

        /* The rest of its lane is for that owner too. */
        if (signal->gmem == gmem && rank != DOWEL_GLOBAL && signal->owner != rank) {
            start = dw_point_at(dw_lane_at(found->lo) + 1, 0);
            continue;
        }
        if (signal->gmem != gmem || signal->error || (request && signal->request != request))
            continue;
        if (dw_lane_at(from) != dw_lane_at(found->lo))
            from = dw_point_at(dw_lane_at(found->lo), 0);
        count += note_checks(checks + count, &shared.moving, from, found->lo);
        count += note_checks(checks + count, &shared.backlogs, from, found->lo);
        count += note_wide_checks(checks + count, &wide_from, found->lo);
        from = found->lo;
    }

    const int err = count ? run_checks(checks, count) : 0;

    pthread_mutex_unlock(&shared.lock);
    free(checks);
    return err;
}

int dw_stragglers_check_first(const struct dowel_gmem *gmem, const struct dw_part *part,
                              struct dw_stamp stamp)
{
    struct check check;

    pthread_mutex_lock(&shared.lock);

    const struct dw_straggler *const ahead = first_ahead(point_of(gmem, part, stamp));
    const int err = ahead && note_check(&check, ahead) ? run_checks(&check, 1) : 0;

    pthread_mutex_unlock(&shared.lock);
    return err;
}

void dw_stragglers_close(struct dowel_gmem *gmem)
{
    pthread_mutex_lock(&shared.lock);
    gmem->requests.closed = true;
    while (shared.visited == gmem || gmem->requests.checks)
        sleep_unlocked(shared.changes, DW_NAP, true);
    pthread_mutex_unlock(&shared.lock);
}

void dw_stragglers_rest(void)
{
    DW_NO_CANCEL();
    pthread_mutex_lock(&shared.lock);
    while (shared.visited && !shared.nsignals)
        sleep_unlocked(shared.changes, FIRST_PAUSE, true);

    const bool ends = shared.running && !shared.nsignals;
    const pthread_t thread = shared.thread;

    if (ends) {
        shared.running = false;
        announce_change(true);
    }
    pthread_mutex_unlock(&shared.lock);
    if (ends)
        pthread_join(thread, NULL);
}
