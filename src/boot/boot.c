#include "boot/boot.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "boot/detect.h"
#include "boot/gather.h"
#include "os/cancel.h"
#include "os/load.h"
#include "os/wait.h"
#include "util/error.h"

#define DEFAULT_TIMEOUT_MS ((uint64_t)10 * 60 * 1000)
#define LONGEST_TIMEOUT_MS ((uint64_t)1 << 40)
#define DISCONNECT_TIMEOUT (5000 * DW_MS)

/* Launchers accept one connection in a process's life. It therefore stays open until exit, which
 * lets a program join again after dowel_finalize(). */
static struct {
    pthread_mutex_t lock; /* Guards the rest, and every call to the launcher. */
    const struct dw_launcher *launcher;
    /* Read without the lock, which a forked child may have inherited held. Sequentially consistent,
     * though it publishes nothing. */
    _Atomic pid_t owner;
    int rank;
    int size;
    unsigned gathers;
    unsigned unfinished; /* Opened, and not closed in an orderly way. */
    bool disconnected;
    bool first_thread_ended;
    bool out_of_step; /* An exchange failed, so replies may no longer match requests. */
} link_state = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void disconnect(void)
{
    if (!link_state.disconnected)
        link_state.launcher->disconnect(dw_now() + DISCONNECT_TIMEOUT);
    link_state.disconnected = true;
}

/* Otherwise the launcher ends the whole job, which is right for a rank that quit early. */
static void disconnect_at_exit(int status, void *unused)
{
    DW_NO_CANCEL();
    (void)unused;
    if (link_state.owner != getpid() || pthread_mutex_trylock(&link_state.lock))
        return;
    if (!link_state.unfinished)
        disconnect();
    else if (status % 256 == 0 && link_state.launcher->report_failure)
        link_state.launcher->report_failure();
    pthread_mutex_unlock(&link_state.lock);
}

/* The launcher's thread would keep a process alive that ends with pthread_exit(). */
static void disconnect_at_thread_exit(void *unused)
{
    DW_NO_CANCEL();
    (void)unused;
    if (link_state.owner != getpid())
        return;
    pthread_mutex_lock(&link_state.lock);
    /* That link goes with the first thread, which may never have called. */
    link_state.first_thread_ended |=
        gettid() == getpid() || (access("/proc/self/exe", F_OK) && !access("/proc/self", F_OK));
    if (link_state.first_thread_ended && !link_state.unfinished)
        disconnect();
    pthread_mutex_unlock(&link_state.lock);
}

static void watch_thread(const struct dw_launcher *launcher)
{
    static pthread_key_t key;
    static bool has_key;

    has_key =
        has_key || (launcher->has_thread && !pthread_key_create(&key, disconnect_at_thread_exit));
    if (has_key)
        pthread_setspecific(key, &link_state);
}

static int connect_once(uint64_t deadline)
{
    const struct dw_launcher *launcher;

    if (link_state.out_of_step)
        return dw_fail(-ECONNRESET, "an earlier exchange with the %s launcher failed",
                       link_state.launcher->name);
    if (link_state.disconnected)
        return dw_fail(-ECONNRESET,
                       "this process left the %s launcher when its main thread ended; keep that "
                       "thread until the last job has begun",
                       link_state.launcher->name);
    if (link_state.launcher)
        return 0;

    int err = dw_launcher_choose(&launcher);

    if (!err)
        err = launcher->connect(&link_state.rank, &link_state.size, deadline);
    if (err)
        return err;
    link_state.launcher = launcher;
    link_state.owner = getpid();
    return on_exit(disconnect_at_exit, NULL) ? dw_fail_alloc("an exit handler") : 0;
}

static int open_launcher(struct dw_boot *boot)
{
    if (link_state.owner && link_state.owner != getpid())
        return dw_fail(-EPERM, "a forked child cannot use its parent's launcher; give it an "
                               "allgather in the options");

    pthread_mutex_lock(&link_state.lock);

    const int err = connect_once(boot->deadline);

    if (!err) {
        link_state.unfinished++;
        watch_thread(link_state.launcher);
        boot->launcher = link_state.launcher;
        boot->name = boot->launcher->name;
        boot->rank = link_state.rank;
        boot->size = link_state.size;
    }
    pthread_mutex_unlock(&link_state.lock);
    return err;
}

static int open_callback(struct dw_boot *boot, const struct dowel_init_opts *opts)
{
    if (!opts->allgather)
        return dw_fail(-EINVAL, "opts gives rank %d of %d, but no allgather", opts->rank,
                       opts->nranks);
    if (opts->rank < 0 || opts->rank >= opts->nranks)
        return dw_fail(-EINVAL, "opts gives rank %d of %d; set 0 <= rank < nranks", opts->rank,
                       opts->nranks);
    boot->name = "the program's allgather";
    boot->rank = opts->rank;
    boot->size = opts->nranks;
    boot->allgather = opts->allgather;
    boot->ctx = opts->ctx;
    return 0;
}

int dw_boot_open(struct dw_boot *boot, const struct dowel_init_opts *opts)
{
    const uint64_t timeout_ms = opts->timeout_ms ? opts->timeout_ms : DEFAULT_TIMEOUT_MS;

    *boot = (struct dw_boot){
        .name = "no launcher",
        .size = 1,
        .idle_hook = {opts->idle, opts->ctx},
        .deadline = dw_now() + dw_min(timeout_ms, LONGEST_TIMEOUT_MS) * DW_MS,
    };

    /* The connection, its exit handler and each thread's counters serve the next job too. */
    const int err = dw_stay_loaded();

    if (err)
        return err;
    if (opts->allgather || opts->rank || opts->nranks)
        return open_callback(boot, opts);
    return dw_launcher_present() ? open_launcher(boot) : dw_launcher_check_alone();
}

static int gather_through_launcher(const struct dw_boot *boot, const void *mine, char *all,
                                   size_t len)
{
    char key[32];

    pthread_mutex_lock(&link_state.lock);
    snprintf(key, sizeof(key), "dowel-%u", link_state.gathers++);

    const int err = dw_launcher_gather(boot, key, mine, all, len);

    link_state.out_of_step |= err != 0;
    pthread_mutex_unlock(&link_state.lock);
    return err;
}

int dw_boot_allgather(struct dw_boot *boot, const void *mine, void *all, size_t len)
{
    if (boot->launcher)
        return gather_through_launcher(boot, mine, all, len);
    if (!boot->allgather) {
        memcpy(all, mine, len);
        return 0;
    }

    const int result = boot->allgather(boot->ctx, mine, all, len);

    if (result)
        return dw_fail(result < 0 ? result : -EIO, "the program's allgather returned %d", result);
    return 0;
}

void dw_boot_close(struct dw_boot *boot, bool orderly)
{
    if (!boot->launcher || !orderly)
        return;

    pthread_mutex_lock(&link_state.lock);
    if (boot->launcher->fence_before_leaving && !link_state.out_of_step)
        link_state.out_of_step = boot->launcher->fence(dw_now() + DISCONNECT_TIMEOUT) != 0;
    link_state.unfinished--;
    watch_thread(boot->launcher);
    pthread_mutex_unlock(&link_state.lock);
}
