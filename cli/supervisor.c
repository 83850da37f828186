#include "supervisor.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descendants.h"
#include "forwarder.h"
#include "os/wait.h"
#include "pmi_server.h"
#include "run.h"
#include "util/compiler.h"

enum { GRACE_SECONDS = 5 };
enum { FRONTEND, CHILDREN, FIRST_RANK };

struct job {
    const struct launch *launch;
    struct pmi_server *pmi;
    struct forwarder *forwarder;
    struct pollfd *polled; /* By the enum above. */
    pid_t *pids;           /* 0 once a rank has ended. */
    int running;

    int status;
    int stop_signal;   /* The user's request to end the job. */
    uint64_t deadline; /* When the remaining ranks are killed. */
    bool abandoned;    /* The frontend is gone. */
};

/* A reader who has stopped reading costs a message, and cannot keep us from ending the job. */
DW_PRINTF(1, 2) static void print_error(const char *format, ...)
{
    struct pollfd writable = {.fd = STDERR_FILENO, .events = POLLOUT};
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (poll(&writable, 1, 200) > 0)
        fprintf(stderr, "dowel run: %s\n", text);
}

static void begin_ending(struct job *job, int status)
{
    if (!job->status)
        job->status = status;
    job->deadline = dw_min(job->deadline, dw_now() + DW_MS * 1000 * GRACE_SECONDS);
}

static void signal_ranks(const struct job *job, int number)
{
    for (int rank = 0; rank < job->launch->nranks; rank++)
        if (job->pids[rank])
            kill(job->pids[rank], number);
}

static void read_frontend(struct job *job)
{
    struct signal_message message;

    if (read(job->polled[FRONTEND].fd, &message, sizeof(message)) != (ssize_t)sizeof(message)) {
        job->abandoned = true;
        return;
    }
    if (!message.delivered)
        signal_ranks(job, message.number);
    if (message.number != SIGUSR1 && message.number != SIGUSR2) {
        job->stop_signal = message.number;
        begin_ending(job, 0);
    }
}

static void rank_ended(struct job *job, int rank, int status)
{
    const int pid = job->pids[rank];

    job->pids[rank] = 0;
    job->running--;
    pmi_server_lose(job->pmi, rank);
    if (WIFSIGNALED(status)) {
        if (WTERMSIG(status) != job->stop_signal)
            print_error("rank %d (pid %d) was killed by signal %d (%s)", rank, pid,
                        WTERMSIG(status), strsignal(WTERMSIG(status)));
        begin_ending(job, 128 + WTERMSIG(status));
    } else if (WEXITSTATUS(status)) {
        print_error("rank %d (pid %d) exited with status %d", rank, pid, WEXITSTATUS(status));
        begin_ending(job, WEXITSTATUS(status));
    }
}

static void reap(struct job *job)
{
    struct signalfd_siginfo info;
    int status;

    if (read(job->polled[CHILDREN].fd, &info, sizeof(info)) < 0)
        return;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (int rank = 0; rank < job->launch->nranks; rank++)
            if (job->pids[rank] == pid)
                rank_ended(job, rank, status);
}

static void serve(struct job *job, int rank)
{
    int status;

    if (pmi_server_serve(job->pmi, rank, &status)) {
        print_error("rank %d aborted the job with status %d", rank, status);
        begin_ending(job, status);
    }
}

static void watch_ranks(struct job *job)
{
    const int nranks = job->launch->nranks;
    struct pollfd *const ranks = job->polled + FIRST_RANK;

    while (job->running && !job->abandoned) {
        for (int rank = 0; rank < nranks; rank++)
            ranks[rank] = (struct pollfd){.fd = pmi_server_fd(job->pmi, rank), .events = POLLIN};

        const int err = dw_poll(job->polled, FIRST_RANK + (size_t)nranks, job->deadline);

        if (err) {
            if (err == -ETIMEDOUT)
                print_error("killing %d of %d ranks, still running %d s later", job->running,
                            nranks, GRACE_SECONDS);
            else
                print_error("cannot watch the ranks: %s", strerror(-err));
            begin_ending(job, job->stop_signal ? 128 + job->stop_signal : EXIT_LAUNCHER);
            return;
        }
        if (job->polled[FRONTEND].revents)
            read_frontend(job);
        for (int rank = 0; rank < nranks; rank++)
            if (ranks[rank].revents)
                serve(job, rank);
        if (job->polled[CHILDREN].revents)
            reap(job);
    }
}

static int start_rank(struct job *job, int rank)
{
    struct rank_fds fds = {.pmi = pmi_server_connect(job->pmi, rank)};

    if (fds.pmi < 0 || !forwarder_connect(job->forwarder, fds.output)) {
        print_error("cannot connect rank %d: %s%s", rank, strerror(errno),
                    errno == EMFILE ? "; raise `ulimit -n`" : "");
        return EXIT_LAUNCHER;
    }

    const int status = spawn_rank(job->launch, rank, &fds, &job->pids[rank]);

    job->running += !status;
    close(fds.pmi);
    if (fds.output[0] >= 0)
        close(fds.output[0]);
    if (fds.output[1] >= 0 && fds.output[1] != fds.output[0])
        close(fds.output[1]);
    return status;
}

/* A key pressed while ranks are starting signals us, but not the ranks that are yet to come. */
static int status_if_interrupted(void)
{
    sigset_t pending;

    sigpending(&pending);
    if (sigismember(&pending, SIGINT))
        return 128 + SIGINT;
    return sigismember(&pending, SIGQUIT) ? 128 + SIGQUIT : 0;
}

static bool prepare(struct job *job, struct launch *launch, int frontend)
{
    sigset_t signals;

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "dowel-supervise");
    /* These make a write fail or go through, where they would end or stop this process. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    sigaddset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    /* Each rank takes up to three of ours. */
    getrlimit(RLIMIT_NOFILE, &launch->descriptors);
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){launch->descriptors.rlim_max, launch->descriptors.rlim_max});

    job->pmi = pmi_server_create(launch->nranks);
    job->forwarder = forwarder_create(launch->nranks);
    job->pids = calloc((size_t)launch->nranks, sizeof(*job->pids));
    job->polled = calloc(FIRST_RANK + (size_t)launch->nranks, sizeof(*job->polled));
    if (!job->pmi || !job->forwarder || !job->pids || !job->polled)
        return false;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    job->polled[FRONTEND] = (struct pollfd){.fd = frontend, .events = POLLIN};
    job->polled[CHILDREN] =
        (struct pollfd){.fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), .events = POLLIN};
    return job->polled[CHILDREN].fd >= 0;
}

/* A slow reader may take as long as it likes, unless the user has asked to stop. */
static void finish_output(struct job *job)
{
    struct pollfd polled[] = {job->polled[FRONTEND],
                              {forwarder_done_fd(job->forwarder), POLLIN, 0}};
    uint64_t deadline = UINT64_MAX;

    forwarder_finish(job->forwarder);
    while (!polled[1].revents && !job->abandoned) {
        if (job->stop_signal)
            deadline = dw_min(deadline, dw_now() + 1000 * DW_MS);
        if (dw_poll(polled, DW_COUNT(polled), deadline)) {
            begin_ending(job, 128 + job->stop_signal);
            return;
        }
        if (polled[0].revents)
            read_frontend(job);
    }
    if (forwarder_error(job->forwarder)) {
        print_error("some output was lost: %s", strerror(forwarder_error(job->forwarder)));
        begin_ending(job, EXIT_LAUNCHER);
    }
}

int supervise_job(struct launch *launch, int frontend)
{
    static struct job job;

    job = (struct job){.launch = launch, .deadline = UINT64_MAX};
    if (!prepare(&job, launch, frontend)) {
        print_error("cannot start: %s", strerror(errno));
        return EXIT_LAUNCHER;
    }
    for (int rank = 0; !job.status && rank < launch->nranks; rank++) {
        job.status = start_rank(&job, rank);
        if (!job.status)
            job.status = status_if_interrupted();
    }
    /* The ranks stay in the frontend's process group, and so keep the terminal. We leave it, so as
     * to outlive a kill of that group. We leave the session too, or the last rank's end could
     * orphan the group, at which the kernel hangs up on its stopped processes. */
    setsid();

    const bool forwarding = forwarder_start(job.forwarder);

    if (!forwarding) {
        print_error("cannot pass on the output: %s", strerror(errno));
        begin_ending(&job, EXIT_LAUNCHER);
    }
    if (!job.status)
        watch_ranks(&job);
    signal_ranks(&job, SIGKILL);
    kill_descendants();
    memset(job.pids, 0, (size_t)launch->nranks * sizeof(*job.pids));
    if (forwarding)
        finish_output(&job);
    return job.status;
}
