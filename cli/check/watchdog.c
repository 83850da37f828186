#include "watchdog.h"

#include <stdatomic.h>
#include <unistd.h>

#include "os/helper.h"
#include "report.h"
#include "util/clock.h"

/* Each is read by itself, so their order does not matter. */
static struct {
    uint64_t deadline;
    _Atomic int rank;
    const char *_Atomic step; /* NULL once stopped. */
    _Atomic size_t len;
    _Atomic int target;
} watched = {.rank = -1, .step = "start", .target = NO_TARGET};

static void sleep_until(uint64_t when)
{
    for (uint64_t now; (now = dw_now()) < when;)
        dw_sleep(when - now);
}

/* Ranks start at different times, and the first to exit has the launcher kill the rest. So each
 * speaks a while before it exits, and exits a while before the deadline. */
static void *watch(void *unused)
{
    const uint64_t now = dw_now();
    const uint64_t margin = watched.deadline > now ? (watched.deadline - now) / 20 : 0;

    sleep_until(watched.deadline - 2 * margin);

    const char *const step = watched.step;

    if (!step)
        return unused;
    report_stuck(watched.rank, step, watched.len, watched.target);
    sleep_until(watched.deadline - margin);
    _exit(1);
}

int watchdog_start(uint64_t deadline)
{
    watched.deadline = deadline;

    pthread_t thread;
    const int err = dw_helper_create("dowel-watchdog", watch, NULL, &thread);

    if (!err)
        pthread_detach(thread);
    return err;
}

void watchdog_stop(void)
{
    watched.step = NULL;
}

void watchdog_set_rank(int rank)
{
    watched.rank = rank;
}

void watchdog_enter(const char *step, size_t len)
{
    watched.step = step;
    watched.len = len;
}

void watchdog_set_target(int rank)
{
    watched.target = rank;
}
