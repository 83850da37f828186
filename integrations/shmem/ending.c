/*
 * Ending the job early: on an error, on a PE's death, and by shmem_global_exit. Each PE has a
 * thread that watches for the last two, since the program may be computing, or spinning on its own
 * memory.
 */
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "stall.h"
#include "waiters.h"

enum {
    WATCH_MS = 50,
    REPLIES_MS =
        3000, /* How long shmem_global_exit waits for the other PEs to flush their output. */
    LAST_SECONDS =
        4, /* How long a PE that must end may take, if a stream or a launcher is stuck. */
};

static atomic_bool ending;
static DWS_THREAD_LOCAL bool ends_it; /* This thread set it. */

static struct {
    bool runs;
    pthread_t thread;
    pthread_mutex_t lock; /* Guards stops. */
    pthread_cond_t changed;
    bool stops;
    sigset_t program_mask; /* That of shmem_init's caller. */
} watcher = {.lock = PTHREAD_MUTEX_INITIALIZER};

bool dws_is_ending(void)
{
    return ending;
}

/* One thread ends the process, and any other that would do so waits for that. */
static void begin_ending(void)
{
    if (!ends_it && atomic_exchange(&ending, true))
        for (;;)
            pause();
    ends_it = true;
}

static void *exit_later(void *status)
{
    sleep(LAST_SECONDS);
    _exit((int)(intptr_t)status);
}

/* Flushing all streams waits for a thread that is reading one, so the usual two go first. */
static void flush_before_exit(int status)
{
    pthread_t thread;

    if (dws_thread_create(&thread, exit_later, (void *)(intptr_t)status) == 0)
        pthread_detach(thread);
    fflush(stdout);
    fflush(stderr);
}

static uint64_t control_word(int pe, size_t offset)
{
    return dowel_gmem_offset(dws.control, pe) + offset;
}

#define CONTROL_WORD(pe, field) control_word(pe, offsetof(struct dws_control, field))

/* An order to exit names the PE that gave it, and the status. It is never 0. */
static int64_t order_of(int pe, int status)
{
    return ((int64_t)pe + 1) << 8 | (status & 0xff);
}

static int never(void *unused)
{
    (void)unused;
    return 0;
}

/* The launcher may kill all PEs once one has gone, so the one that gave the order goes first, when
 * its exit handlers have run. The others' would run beside the program, so they are left out. */
static _Noreturn void obey(int64_t order)
{
    const int status = (int)(order & 0xff);

    flush_before_exit(status);
    dws_launcher_leave();
    fflush(NULL);
    dowel_signal(dws.control, CONTROL_WORD((int)(order >> 8) - 1, exit_replies), DOWEL_SIGNAL_ADD,
                 1);
    dowel_wait_for(dws.world, never, NULL, -1);
    fflush(NULL);
    _exit(status);
}

static int64_t order_received(void)
{
    return dws.own ? __atomic_load_n(&dws.own->exit_order, __ATOMIC_ACQUIRE) : 0;
}

void dws_die(const char *call, const char *format, ...)
{
    const bool is_pe = dws.pid == getpid();
    char text[1024];
    va_list args;

    dws_cancel_disable();
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (is_pe) {
        const bool again = ends_it;

        begin_ending();
        /* The call has failed because the job is being ended. */
        if (order_received() && !again)
            obey(order_received());
    }
    if (dws.size)
        dprintf(STDERR_FILENO, "OpenSHMEM: PE %d: %s: %s\n", dws.pe, call, text);
    else
        dprintf(STDERR_FILENO, "OpenSHMEM: %s: %s\n", call, text);
    flush_before_exit(EXIT_FAILURE);
    fflush(NULL);
    if (dws.debug)
        abort();
    _exit(EXIT_FAILURE);
}

void dws_die_of_dowel(const char *call)
{
    dws_die(call, "%s", dowel_last_error());
}

void dws_require_job(const char *call)
{
    if (dws.npes)
        return;
    if (dws.exited)
        dws_die(call, "the job ended when the program began to exit; register this exit handler "
                      "after shmem_init");
    dws_die(call, dws.size ? "called after shmem_finalize" : "called before shmem_init");
}

void dws_die_of_pe(const char *call, const void *address, int pe)
{
    dws_require_job(call);
    dws_die(call, "there is no PE %d for address %p; the job has %d", pe, address, dws.npes);
}

/* False once the job is finishing. A thread that slept in Dowel instead would have to be woken by
 * every signal to this PE. */
static bool nap(void)
{
    struct timespec until;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += WATCH_MS * 1000000L;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_mutex_lock(&watcher.lock);
    if (!watcher.stops)
        pthread_cond_timedwait(&watcher.changed, &watcher.lock, &until);

    const bool stops = watcher.stops;

    pthread_mutex_unlock(&watcher.lock);
    return !stops;
}

static void *exit_as_program(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "dowel-exit");
    pthread_sigmask(SIG_SETMASK, &watcher.program_mask, NULL);
    exit(EXIT_SUCCESS);
}

/* glibc exits when the last thread ends, but the libraries' threads stay until the job is finished.
 * The watcher is needed until then, so another runs the exit handlers, on the usual stack if it
 * can. */
static void exit_for_program(void)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, exit_as_program, NULL) &&
        dws_thread_create(&thread, exit_as_program, NULL))
        dws_die("pthread_exit", "cannot start a thread to run the exit handlers");
    pthread_detach(thread);
}

static void *watch(void *unused)
{
    bool exits = false;

    (void)unused;
    while (nap()) {
        int64_t order;
        const int err =
            dowel_wait_until(dws.control, CONTROL_WORD(dws.pe, exit_order), DOWEL_NE, 0, 0, &order);

        if (!err) {
            begin_ending();
            obey(order);
        }
        if (err != -ETIMEDOUT)
            dws_die("the job has lost a PE", "%s", dowel_last_error());
        dws_stall_check();
        if (!exits && dws_program_has_ended()) {
            exits = true;
            exit_for_program();
        }
    }
    return NULL;
}

void dws_watcher_start(const char *call)
{
    pthread_condattr_t attributes;

    watcher.runs = dws.size > 1 || dws_libraries_have_threads();
    if (!watcher.runs)
        return;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&watcher.changed, &attributes);
    pthread_condattr_destroy(&attributes);
    watcher.stops = false;
    pthread_sigmask(SIG_SETMASK, NULL, &watcher.program_mask);

    const int err = dws_thread_create(&watcher.thread, watch, NULL);

    if (err)
        dws_die(call, "cannot start a thread: %s; check `ulimit -u`", strerror(err));
    pthread_setname_np(watcher.thread, "dowel-shmem");
}

void dws_watcher_stop(void)
{
    if (!watcher.runs)
        return;
    pthread_mutex_lock(&watcher.lock);
    watcher.stops = true;
    pthread_cond_signal(&watcher.changed);
    pthread_mutex_unlock(&watcher.lock);
    pthread_join(watcher.thread, NULL);
    pthread_cond_destroy(&watcher.changed);
}

/* Errors are passed over: whoever does not hear of it finds this PE dead. */
static void end_the_others(int status)
{
    const int64_t order = order_of(dws.pe, status);
    int64_t earlier = 0;

    dowel_compare_swap(dws.control, CONTROL_WORD(0, exit_claim), 0, order, &earlier);
    if (earlier || order_received())
        obey(earlier ? earlier : order_received());
    for (int pe = 0; pe < dws.npes; pe++)
        if (pe != dws.pe)
            dowel_signal(dws.control, CONTROL_WORD(pe, exit_order), DOWEL_SIGNAL_SET, order);
    dowel_wait_until(dws.control, CONTROL_WORD(dws.pe, exit_replies), DOWEL_GE, dws.npes - 1,
                     REPLIES_MS, NULL);
    dws_launcher_leave();
}

DWS_DEFINE(void, shmem_global_exit, int status)
{
    dws_cancel_disable();
    if (dws.npes && dws.pid == getpid() && !ends_it) {
        begin_ending();
        end_the_others(status);
    }
    exit(status);
}
