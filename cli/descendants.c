#include "descendants.h"

#include <dirent.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/process.h"
#include "os/wait.h"
#include "util/parse.h"

/* A process stuck in the kernel, or one that we may not signal, must not hold us for ever. */
#define TIMEOUT (10000 * DW_MS)

/* A child keeps its id until we reap it, so this cannot hit a stranger. */
static void kill_children(void)
{
    DIR *const proc = opendir("/proc");
    siginfo_t unused;
    int pid;

    if (!proc)
        return;
    for (const struct dirent *entry; (entry = readdir(proc));)
        if (dw_parse_int(entry->d_name, 1, INT32_MAX, &pid) && dw_process_parent(pid) == getpid() &&
            waitid(P_PID, (id_t)pid, &unused, WEXITED | WNOHANG | WNOWAIT) == 0)
            kill(pid, SIGKILL);
    closedir(proc);
}

void kill_descendants(void)
{
    const uint64_t deadline = dw_now() + TIMEOUT;

    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0 && dw_now() < deadline;) {
        if (!reaped) {
            kill_children();
            dw_sleep(DW_MS);
        }
    }
}
