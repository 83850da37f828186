#include "boot/boot.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/parse.h"
#include "base/wait.h"
#include "boot/launcher.h"

#define DEFAULT_TIMEOUT_MS ((uint64_t)10 * 60 * 1000)
#define LONGEST_TIMEOUT_MS ((uint64_t)1 << 40)
#define GOODBYE_TIMEOUT (5000 * DW_MS)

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
    bool out_of_step;    /* An exchange failed, so replies may no longer match requests. */
} link_state = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Without the goodbye the launcher ends the whole job, which is right for a rank that quit early.
 */
static void say_goodbye(int status, void *unused)
{
    (void)unused;
    if (link_state.owner != getpid() || pthread_mutex_trylock(&link_state.lock))
        return;
    if (!link_state.unfinished)
        link_state.launcher->disconnect(dw_now() + GOODBYE_TIMEOUT);
    else if (status % 256 == 0 && link_state.launcher->confess)
        link_state.launcher->confess();
    pthread_mutex_unlock(&link_state.lock);
}

static int connect_once(const struct dw_launcher *launcher, uint64_t deadline)
{
    if (link_state.out_of_step)
        return dw_fail(-ECONNRESET, "an earlier exchange with the %s launcher failed",
                       launcher->name);
    if (link_state.launcher)
        return 0;

    const int err = launcher->connect(&link_state.rank, &link_state.size, deadline);

    if (err)
        return err;
    link_state.launcher = launcher;
    link_state.owner = getpid();
    return on_exit(say_goodbye, NULL) ? dw_fail_alloc("an exit handler") : 0;
}

static int open_launcher(struct dw_boot *boot, const struct dw_launcher *launcher)
{
    if (link_state.owner && link_state.owner != getpid())
        return dw_fail(-EPERM, "a forked child cannot use its parent's launcher; give it an "
                               "allgather in the options");

    pthread_mutex_lock(&link_state.lock);

    const int err = connect_once(launcher, boot->deadline);

    if (!err) {
        link_state.unfinished++;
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

/* Each copy would otherwise believe itself to be the whole job. */
static int check_really_alone(void)
{
    static const char *const sizes[] = {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"};
    int size;

    for (size_t i = 0; i < DW_COUNT(sizes); i++)
        if (dw_parse_int(getenv(sizes[i]), 2, INT32_MAX, &size))
            return dw_fail(-EINVAL, "%s is %d, but the launcher set neither PMIX_RANK nor PMI_FD",
                           sizes[i], size);
    if (getenv("PMI_PORT"))
        return dw_fail(-EINVAL, "the launcher set PMI_PORT; have it pass PMI_FD instead");
    return 0;
}

int dw_boot_open(struct dw_boot *boot, const struct dowel_init_opts *opts)
{
    static const struct dw_launcher *const launchers[] = {&dw_launcher_pmix, &dw_launcher_pmi};
    const uint64_t timeout_ms = opts->timeout_ms ? opts->timeout_ms : DEFAULT_TIMEOUT_MS;

    *boot = (struct dw_boot){
        .name = "no launcher",
        .size = 1,
        .chore = {opts->idle, opts->ctx},
        .deadline = dw_now() + dw_min(timeout_ms, LONGEST_TIMEOUT_MS) * DW_MS,
    };
    if (opts->allgather || opts->rank || opts->nranks)
        return open_callback(boot, opts);
    for (size_t i = 0; i < DW_COUNT(launchers); i++)
        if (getenv(launchers[i]->variable))
            return open_launcher(boot, launchers[i]);
    return check_really_alone();
}

static int gather_through_launcher(const struct dw_boot *boot, const void *mine, char *all,
                                   size_t len)
{
    const struct dw_launcher *const launcher = boot->launcher;
    char key[32];

    pthread_mutex_lock(&link_state.lock);
    snprintf(key, sizeof(key), "dowel-%u", link_state.gathers++);

    int err = launcher->put(key, mine, len, boot->deadline);

    if (!err)
        err = launcher->fence(boot->deadline);
    for (int rank = 0; !err && rank < boot->size; rank++)
        err = launcher->get(rank, key, all + (size_t)rank * len, len, boot->deadline);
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
        link_state.out_of_step = boot->launcher->fence(dw_now() + GOODBYE_TIMEOUT) != 0;
    link_state.unfinished--;
    pthread_mutex_unlock(&link_state.lock);
}
