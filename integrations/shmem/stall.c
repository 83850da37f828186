/*
 * Each PE shows in its control memory which collective it entered last, and whether it has left or
 * is stalled: all its threads are in long waits that only another PE can end, and all its own
 * operations are complete.
 * The watchers of the PEs that have left read these words.
 */
#include "stall.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "channel.h"
#include "ordering.h"
#include "waiters.h"

/* dws_control.activity is one of these, or else a stall's number and then its count of rounds. */
enum { RUNNING = 0, LEFT = -1, ROUND_BITS = 32 };

enum { ROUND_MS = 100, LOOKS_PER_CLOCK = 64 };
enum { FIRST_TICK = 2, LONGEST_PAUSE = 20 }; /* In the watcher's ticks. */

static const char lost[] = "the job cannot go on";

static struct {
    pthread_mutex_t lock; /* Guards the rest. No waiter can go on while another holds it. */
    struct dws_waiter *waiters;
    int64_t activity; /* RUNNING, or the stall that is shown. */
    uint32_t count;   /* Of stalls. */
} stall = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The watcher's. */
static struct {
    unsigned ticks; /* Since this PE left. */
    unsigned due;
    int64_t surveyor; /* The one PE that looks at all the others, plus 1. */
    int passes;       /* In a row, that found the same stalls. */
    int64_t *seen;    /* Each PE's activity, as of the second of those. */
} survey;

/* A quiet leaves out the signals of locks and of active sets. */
static void complete_all(const char *call)
{
    dws_complete(call);
    for (size_t i = 0; i < DWS_SEGMENTS; i++)
        if (dws_segments[i].size)
            dws_check(call, dowel_flush(dws_segments[i].gmem));
    dws_check(call, dowel_flush(dws.control));
    dws_channel_flush(call, dws_world.group.channel);
}

static void show(int64_t activity)
{
    __atomic_store_n(&dws.own->activity, activity, __ATOMIC_SEQ_CST);
}

/* A wait is made of rounds. A time-out would end one too, but Dowel logs that as an error. */
struct round {
    dowel_ready_fn *ready;
    void *ctx;
    bool met;
    unsigned looks;
    int64_t began_ms;
};

static int round_is_over(void *ctx)
{
    struct round *const round = ctx;
    struct timespec now;

    round->met = round->ready(round->ctx);
    if (round->met || ++round->looks % LOOKS_PER_CLOCK)
        return round->met;
    clock_gettime(CLOCK_MONOTONIC, &now);

    const int64_t now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;

    if (round->looks == LOOKS_PER_CLOCK)
        round->began_ms = now_ms;
    return now_ms - round->began_ms >= ROUND_MS;
}

static bool wait_a_round(const char *call, dowel_ready_fn *ready, void *ctx)
{
    struct round round = {.ready = ready, .ctx = ctx};

    dws_check(call, dowel_wait_for(dws.world, round_is_over, &round, -1));
    return round.met;
}

static void add_waiter(struct dws_waiter *waiter)
{
    pthread_mutex_lock(&stall.lock);
    waiter->next = stall.waiters;
    stall.waiters = waiter;
    pthread_mutex_unlock(&stall.lock);
}

static void remove_waiter(void *waiter)
{
    struct dws_waiter **link = &stall.waiters;

    pthread_mutex_lock(&stall.lock);
    while (*link != waiter)
        link = &(*link)->next;
    *link = (*link)->next;
    if (stall.activity != RUNNING)
        show(stall.activity = RUNNING);
    pthread_mutex_unlock(&stall.lock);
}

static bool all_have_looked(void)
{
    for (const struct dws_waiter *waiter = stall.waiters; waiter; waiter = waiter->next)
        if (waiter->looked != stall.activity)
            return false;
    return true;
}

/* The PE's round is over when each waiter has had a whole one since it began. Gives the activity
 * under which the caller's next begins. */
static int64_t end_round(const char *call, struct dws_waiter *waiter, int64_t began_under)
{
    DWS_NO_CANCEL();
    pthread_mutex_lock(&stall.lock);
    waiter->looked = began_under;
    if (stall.activity != RUNNING) {
        /* No lock holds a thread in its join: it may have been cancelled just as it was seen. */
        if (all_have_looked()) {
            stall.activity = dws_only_waiters_left(stall.waiters) ? stall.activity + 1 : RUNNING;
            show(stall.activity);
        }
    } else if (waiter == stall.waiters && dws.npes > 1 && dws_only_waiters_left(waiter)) {
        complete_all(call);
        show(stall.activity = (int64_t)(stall.count++ % INT32_MAX + 1) << ROUND_BITS);
    }

    const int64_t activity = stall.activity;

    pthread_mutex_unlock(&stall.lock);
    return activity;
}

static void wait_in_rounds(const char *call, dowel_ready_fn *ready,
                           void (*check)(const char *, void *), void *ctx,
                           struct dws_waiter *waiter)
{
    int64_t activity = RUNNING;

    do {
        if (check)
            check(call, ctx);
        activity = end_round(call, waiter, activity);
    } while (!wait_a_round(call, ready, ctx));
}

DWS_NOINLINE static void wait_long(const char *call, dowel_ready_fn *ready,
                                   void (*check)(const char *, void *), void *ctx)
{
    struct dws_waiter waiter = dws_waiter_self();

    add_waiter(&waiter);
    pthread_cleanup_push(remove_waiter, &waiter);
    wait_in_rounds(call, ready, check, ctx, &waiter);
    pthread_cleanup_pop(1);
}

void dws_wait_for(const char *call, dowel_ready_fn *ready, void (*check)(const char *, void *),
                  void *ctx)
{
    if (!wait_a_round(call, ready, ctx))
        wait_long(call, ready, check, ctx);
}

void dws_leave(const char *call)
{
    complete_all(call);
    show(LEFT);
}

/* An error reads as 0: the watcher reports a dead PE. */
static int64_t change_word(int pe, size_t offset, enum dowel_atomic_op op, int64_t value)
{
    const struct dowel_change change = {op, sizeof(value), value, 0};
    int64_t before;

    return dowel_atomic(dws.control, pe, offset, &change, &before, NULL) ? 0 : before;
}

#define FETCH(pe, field) change_word(pe, offsetof(struct dws_control, field), DOWEL_ATOMIC_FETCH, 0)

bool dws_has_left(int pe)
{
    return FETCH(pe, activity) == LEFT;
}

/* Each member that has left looks at those behind it, up to the next such. */
static void check_team(const struct shmemi_team *team)
{
    const uint64_t own = dws_collective_name(&team->group);
    const uint64_t half = 1U << (DWS_CALL_BITS - 1);

    for (int i = 1; i < team->pes.size; i++) {
        const int pe = dws_team_pe(team, (team->group.rank + i) % team->pes.size);

        if (dws_has_left(pe))
            return;

        const uint64_t other = (uint64_t)FETCH(pe, collective);

        if ((other ^ own) >> DWS_CALL_BITS == 0 && (other - own - 1) % (2 * half) < half)
            dws_die(lost,
                    "this PE has exited or called shmem_finalize, but PE %d is in a collective "
                    "that needs it",
                    pe);
    }
}

/* After the first pass nothing is under way. Two more rounds than at the second pass show that a PE
 * has looked at its condition since then. */
static void check_stalls(void)
{
    int waiter = -1;
    bool looked = survey.passes == 2;

    if (!survey.seen)
        survey.seen = dws_calloc(lost, (size_t)dws.npes, sizeof(*survey.seen));
    for (int pe = dws.npes - 1; pe >= 0; pe--) {
        const int64_t activity = FETCH(pe, activity);

        if (activity == RUNNING || (survey.passes && (activity ^ survey.seen[pe]) >> ROUND_BITS)) {
            survey.passes = 0;
            return;
        }
        if (survey.passes < 2)
            survey.seen[pe] = activity;
        if (activity != LEFT) {
            waiter = pe;
            looked &= activity - survey.seen[pe] >= 2;
        }
    }
    survey.passes += survey.passes < 2;
    if (looked && waiter >= 0)
        dws_die(lost,
                "this PE has exited or called shmem_finalize, but PE %d still waits, and no PE is "
                "left that could end its wait",
                waiter);
}

void dws_stall_check(void)
{
    if (__atomic_load_n(&dws.own->activity, __ATOMIC_ACQUIRE) != LEFT ||
        ++survey.ticks < FIRST_TICK + survey.due)
        return;
    survey.due += survey.due / 8 < LONGEST_PAUSE ? survey.due / 8 + 1 : LONGEST_PAUSE;
    dws_teams_each(check_team);
    if (!survey.surveyor) {
        const int64_t earlier = change_word(0, offsetof(struct dws_control, surveyor),
                                            DOWEL_ATOMIC_COMPARE_SWAP, dws.pe + 1);

        survey.surveyor = earlier ? earlier : dws.pe + 1;
    }
    if (survey.surveyor == dws.pe + 1)
        check_stalls();
}

void dws_stall_close(void)
{
    free(survey.seen);
    memset(&survey, 0, sizeof(survey));
}
