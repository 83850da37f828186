/* What a job across nodes costs to start and to keep.
 *
 * Usage: mpiexec -n RANKS footprint
 */
#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "measure.h"

enum { IDLE_S = 2 };

static struct dowel_team *world;

static void report(const char *what, double value, enum dowel_op op, const char *unit, double limit)
{
    const int nranks = dowel_team_size(world);
    char name[128];

    must(dowel_allreduce(world, &value, &value, 1, DOWEL_DOUBLE, op));
    snprintf(name, sizeof(name), "%d ranks: %s", nranks, what);
    if (dowel_team_rank(world) == 0)
        figure(name, op == DOWEL_SUM ? value / nranks : value, unit, limit);
}

int main(void)
{
    const double before = resident_mib();
    const double start = now_ns();
    struct dowel_gmem *gmem;

    must(dowel_init(NULL, &world));

    const double took = now_ns() - start;
    const double spent = cpu_ns();

    report("dowel_init, for the last rank to call it", took / 1e6, DOWEL_MIN, "ms", 0);
    report("CPU time of a rank until then", spent / 1e6, DOWEL_SUM, "ms", 0);
    report("memory per rank after that", resident_mib() - before, DOWEL_SUM, "MiB", 0);

    must(dowel_gmem_create(world, 8, NULL, &gmem));
    for (int owner = 0; owner < dowel_team_size(world); owner++)
        must(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, owner), 1, NULL));
    must(dowel_sync(gmem));
    report("memory per rank once all pairs have talked", resident_mib() - before, DOWEL_SUM, "MiB",
           0);

    const double busy = cpu_ns();

    if (dowel_team_rank(world) == 0)
        sleep(IDLE_S);
    must(dowel_barrier(world));
    report("most CPU of a rank while one sleeps and the rest wait for it",
           100 * (cpu_ns() - busy) / (IDLE_S * 1e9), DOWEL_MAX, "% of a core", 1);
    must(dowel_finalize(world));
    return 0;
}
