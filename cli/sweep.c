#include "sweep.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/parse.h"
#include "base/wait.h"

/* A process stuck in the kernel, or one that we may not signal, must not hold us for ever. */
#define PATIENCE (10000 * DW_MS)

/* The file reads "pid (name) state parent ...", and the name may hold anything. */
static bool is_my_child(pid_t pid)
{
    char text[256];

    snprintf(text, sizeof(text), "/proc/%d/stat", (int)pid);

    FILE *const file = fopen(text, "re");

    if (!file)
        return false;
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    fclose(file);

    const char *const tail = strrchr(text, ')');

    return tail && strlen(tail) > 4 && strtol(tail + 4, NULL, 10) == getpid();
}

/* A child keeps its id until we reap it, so this cannot hit a stranger. */
static void kill_children(void)
{
    DIR *const proc = opendir("/proc");
    siginfo_t unused;
    int pid;

    if (!proc)
        return;
    for (const struct dirent *entry; (entry = readdir(proc));)
        if (dw_parse_int(entry->d_name, 1, INT32_MAX, &pid) && is_my_child(pid) &&
            waitid(P_PID, (id_t)pid, &unused, WEXITED | WNOHANG | WNOWAIT) == 0)
            kill(pid, SIGKILL);
    closedir(proc);
}

void sweep_descendants(void)
{
    const uint64_t deadline = dw_now() + PATIENCE;

    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0 && dw_now() < deadline;) {
        if (!reaped) {
            kill_children();
            dw_sleep(DW_MS);
        }
    }
}
