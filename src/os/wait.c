#include "os/wait.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/cancel.h"
#include "util/compiler.h"

/* After this, yield on each iteration: the thread that we wait for may be queued on our CPU. */
#define PURE_SPIN (10 * DW_US)
/* Longer than a wake-up takes. Were it shorter, two ranks could fall asleep in turn for ever. */
#define WHOLE_SPIN (200 * DW_US)

#define SLOW_YIELD DW_MS

enum { ITERATIONS_PER_CLOCK = 32, BACKOFF_FACTOR = 30, SLOW_SCORE_STEP = 16 };

void (*dw_wakeup_auditor)(_Atomic uint32_t *word, uint32_t expected);

/* Relaxed: they order nothing. */
static _Atomic bool counting;
static _Atomic uint64_t waited;
static DW_THREAD_LOCAL bool ignored;

uint64_t dw_waited(void)
{
    atomic_store_explicit(&counting, true, memory_order_relaxed);
    return atomic_load_explicit(&waited, memory_order_relaxed);
}

void dw_waits_ignore(void)
{
    ignored = true;
}

static bool counts(void)
{
    return atomic_load_explicit(&counting, memory_order_relaxed) && !ignored;
}

uint64_t dw_wait_begin(void)
{
    if (!counts())
        return 0;
    ignored = true;
    return dw_now();
}

void dw_wait_end(uint64_t began)
{
    if (!began)
        return;
    ignored = false;
    atomic_fetch_add_explicit(&waited, dw_now() - began, memory_order_relaxed);
}

/* A yield hands a program that computes its whole time slice, where a sleeper would be woken ahead
 * of it. So after several slow yields close together, the process sleeps instead for a while. */
static bool try_to_yield(uint64_t now)
{
    /* Relaxed: threads race on these, which at worst misjudges one yield. */
    static _Atomic uint64_t no_yield_until;
    static _Atomic uint32_t slow_score;
    const uint32_t before = atomic_load_explicit(&slow_score, memory_order_relaxed);

    if (now < atomic_load_explicit(&no_yield_until, memory_order_relaxed))
        return false;
    sched_yield();

    const uint64_t took = dw_now() - now;

    if (took > SLOW_YIELD && before > SLOW_SCORE_STEP)
        atomic_store_explicit(&no_yield_until, now + dw_min(BACKOFF_FACTOR * took, DW_SECOND),
                              memory_order_relaxed);
    if (took > SLOW_YIELD || before)
        atomic_store_explicit(&slow_score,
                              took > SLOW_YIELD ? (uint32_t)dw_min(before + SLOW_SCORE_STEP,
                                                                   (uint64_t)2 * SLOW_SCORE_STEP)
                                                : before - 1,
                              memory_order_relaxed);
    return true;
}

bool dw_spin(struct dw_spin *spin)
{
    if (!spin->crowded && ++spin->iterations % ITERATIONS_PER_CLOCK != 0) {
        dw_pause();
        return true;
    }

    const uint64_t now = dw_now();

    if (!spin->began)
        spin->began = now;
    if (now - spin->began > PURE_SPIN)
        spin->crowded = true;
    if (spin->counted)
        atomic_fetch_add_explicit(&waited, now - spin->counted, memory_order_relaxed);

    const bool again = now - spin->began <= WHOLE_SPIN && (!spin->crowded || try_to_yield(now));

    spin->counted = again && counts() ? now : 0;
    return again;
}

bool dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns)
{
    const struct timespec limit = dw_timespec(ns);
    const uint64_t began = counts() ? dw_now() : 0;
    const bool timed_out =
        syscall(SYS_futex, word, FUTEX_WAIT, expected, &limit, NULL, 0) < 0 && errno == ETIMEDOUT;

    if (began)
        atomic_fetch_add_explicit(&waited, dw_now() - began, memory_order_relaxed);
    return timed_out;
}

bool dw_futex_wake(_Atomic uint32_t *word)
{
    return syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0) > 0;
}

int dw_poll(struct pollfd *fds, size_t count, uint64_t deadline)
{
    DW_NO_CANCEL();
    for (;;) {
        const uint64_t now = dw_now();

        if (now >= deadline)
            return -ETIMEDOUT;

        const struct timespec limit = dw_timespec(deadline - now);
        const int ready = ppoll(fds, count, &limit, NULL);

        if (ready > 0)
            return 0;
        /* The kernel refuses to watch more entries than `ulimit -n`. */
        if (ready < 0 && errno == EINVAL)
            errno = EMFILE;
        if (ready < 0 && errno != EINTR)
            return -errno;
    }
}
