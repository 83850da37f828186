/* A barrier while other programs, which arrive without warning, compute on every CPU.
 *
 * Usage: dowel run -n RANKS busy_cpus
 */
#include <dowel/dowel.h>

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

enum { BATCH = 100, MOST_HOGS = CPU_SETSIZE };

#define RUN_NS 1e9

static int start_hogs(pid_t *hogs)
{
    cpu_set_t cpus;
    int count = 0;

    while (sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && count < CPU_COUNT(&cpus) &&
           (hogs[count] = fork()) >= 0) {
        if (hogs[count] == 0) {
            bind_to_cpu(count);
            for (;;)
                escape(NULL);
        }
        count++;
    }
    return count;
}

/* The mean over a second, with every stall in it. */
static double time_barriers(struct dowel_team *world)
{
    const double start = now_ns();
    double elapsed = 0;
    int count = 0;

    for (; elapsed < RUN_NS; count += BATCH) {
        for (int i = 1; i < BATCH; i++)
            must(dowel_barrier(world));
        elapsed = now_ns() - start;
        must(dowel_allreduce(world, &elapsed, &elapsed, 1, DOWEL_DOUBLE, DOWEL_MAX));
    }
    return elapsed / count / 1e3;
}

int main(void)
{
    static pid_t hogs[MOST_HOGS];
    struct dowel_team *world;
    char name[96];

    must(dowel_init(NULL, &world));

    const int first = dowel_team_rank(world) == 0;
    const int count = first ? start_hogs(hogs) : 0;
    const double time = time_barriers(world);

    for (int i = 0; i < count; i++)
        if (kill(hogs[i], SIGKILL) == 0)
            waitpid(hogs[i], NULL, 0);
    snprintf(name, sizeof(name), "barrier of %d ranks, with a busy program on every CPU",
             dowel_team_size(world));
    if (first)
        figure(name, time, "µs");
    must(dowel_finalize(world));
    return 0;
}
