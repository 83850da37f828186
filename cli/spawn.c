#include "spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "run.h"

static bool set_number(const char *name, int value)
{
    char text[16];

    snprintf(text, sizeof(text), "%d", value);
    return setenv(name, text, 1) == 0;
}

/* Returns only on failure, with errno set. */
static void become_rank(const struct launch *launch, int rank, const struct rank_fds *fds,
                        pid_t supervisor)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != supervisor)
        return;
    if (rank > 0 && dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0)
        return;
    for (int i = 0; i < 2; i++)
        if (fds->output[i] >= 0 && dup2(fds->output[i], STDOUT_FILENO + i) < 0)
            return;
    /* An outer launcher's variables would take precedence over ours. */
    unsetenv("PMIX_RANK");
    unsetenv("PMI_PORT");
    if (fcntl(fds->pmi, F_SETFD, 0) || !set_number("PMI_FD", fds->pmi) ||
        !set_number("PMI_RANK", rank) || !set_number("PMI_SIZE", launch->nranks))
        return;
    setrlimit(RLIMIT_NOFILE, &launch->descriptors);
    sigprocmask(SIG_SETMASK, &launch->mask, NULL);
    execvp(launch->argv[0], launch->argv);
}

int spawn_rank(const struct launch *launch, int rank, const struct rank_fds *fds, pid_t *pid)
{
    const pid_t supervisor = getpid();
    int report[2] = {-1, -1};
    int code = 0;
    const pid_t child = pipe2(report, O_CLOEXEC) ? -1 : fork();

    if (child == 0) {
        become_rank(launch, rank, fds, supervisor);
        code = errno;
        _exit(write(report[1], &code, sizeof(code)) < 0 ? EXIT_LAUNCHER : EXIT_NOT_RUNNABLE);
    }
    if (child < 0)
        code = errno;
    close(report[1]);
    /* The pipe closes unwritten at a successful exec. */
    if (child > 0 && read(report[0], &code, sizeof(code)) <= 0)
        *pid = child;
    close(report[0]);
    if (!code)
        return 0;

    fprintf(stderr, "dowel run: cannot start rank %d, \"%s\": %s\n", rank, launch->argv[0],
            strerror(code));
    if (child < 0)
        return EXIT_LAUNCHER;
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
}
