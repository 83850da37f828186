/* The frontend of `dowel run`: the process that the user sees and signals. A child, the supervisor,
 * runs the job. Whichever of the two is killed, the other ends every process that the job started.
 */
#include "run.h"

#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "boot/detect.h"
#include "descendants.h"
#include "options.h"
#include "shm/node.h"
#include "supervisor.h"
#include "util/parse.h"

static const char usage[] =
    "Usage: dowel run [-n RANKS] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Start PROGRAM as RANKS processes (default 1) on this machine. Rank 0 gets the standard\n"
    "input. When a rank fails, the others have 5 s to end before they are killed, and the exit\n"
    "status is that of the first to fail.\n";

static int parse(int argc, char **argv, int *nranks)
{
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'},
        {"ranks", required_argument, NULL, 'n'},
        {"np", required_argument, NULL, 'n'},
        {0},
    };

    opterr = 0;
    for (int option; (option = getopt_long_only(argc, argv, "+:hn:", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (option != 'n')
            return refuse_option("run", option, argv);
        if (!dw_parse_int(optarg, 1, DW_NODE_MAX_RANKS, nranks))
            return refuse("run", "-n takes a number from 1 to %d, not \"%s\"", DW_NODE_MAX_RANKS,
                          optarg);
    }
    return optind == argc ? refuse("run", "no program given") : GO_ON;
}

/* A signal that is ignored already, as under nohup, stays ignored. */
static void block_signals(sigset_t *blocked, sigset_t *original)
{
    static const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    struct sigaction action;

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(blocked);
    sigaddset(blocked, SIGCHLD);
    for (size_t i = 0; i < DW_COUNT(forwarded); i++)
        if (sigaction(forwarded[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(blocked, forwarded[i]);
    sigprocmask(SIG_BLOCK, blocked, original);
}

static int forward_signals(const sigset_t *blocked, pid_t supervisor, int link)
{
    int status;

    while (waitpid(supervisor, &status, WNOHANG) != supervisor) {
        siginfo_t info;

        if (sigwaitinfo(blocked, &info) < 0 || info.si_signo == SIGCHLD)
            continue;

        /* A key pressed at the terminal signals the whole process group, ranks included. */
        const struct signal_message message = {
            .number = info.si_signo,
            .delivered = info.si_code == SI_KERNEL && info.si_signo != SIGHUP,
        };

        send(link, &message, sizeof(message), MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    return status;
}

/* Otherwise a socket could take the place of a closed standard stream. */
static void fill_standard_streams(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return;
}

static int run_job(int nranks, char **argv)
{
    struct launch launch = {.nranks = nranks, .argv = argv};
    siginfo_t unused;
    sigset_t blocked;
    int link[2];

    fill_standard_streams();
    block_signals(&blocked, &launch.mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    /* After an exec, children of the former program may be here, and are not ours to kill. */
    const bool childless = waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) < 0;
    const pid_t supervisor =
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) ? -1 : fork();

    if (supervisor < 0) {
        perror("dowel run: cannot start");
        return EXIT_LAUNCHER;
    }
    if (supervisor == 0) {
        close(link[0]);
        _exit(supervise_job(&launch, link[1]));
    }
    close(link[1]);

    const int status = forward_signals(&blocked, supervisor, link[0]);

    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    if (childless)
        kill_descendants();
    fprintf(stderr, "dowel run: the job's supervisor was killed by signal %d (%s)\n",
            WTERMSIG(status), strsignal(WTERMSIG(status)));
    return 128 + WTERMSIG(status);
}

int run_command(int argc, char **argv)
{
    int nranks = 1;
    const int early = parse(argc, argv, &nranks);

    return early == GO_ON ? run_job(nranks, argv + optind) : early;
}

bool started_as_task(void)
{
    return dw_launcher_present() || dw_launcher_check_alone();
}

int run_command_as_job(int nranks, char **argv)
{
    static char self[] = "/proc/self/exe";

    argv[-1] = self;
    return run_job(nranks, argv - 1);
}
