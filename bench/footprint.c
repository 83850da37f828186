/* What a job across nodes costs to start and to keep.
 *
 * Usage: mpiexec -n RANKS footprint RANKS
 */
#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "measure.h"

enum { IDLE_S = 2, GMEMS = 64, TEAMS = 8 };

enum cost {
    START,
    START_CPU,
    START_MEMORY,
    BUSY_MEMORY,
    IDLE_CPU,
    GMEM_MEMORY,
    TEAM_MEMORY,
    COSTS
};

static const char *const costs[COSTS] = {
    "dowel_init, for the last rank to call it",
    "CPU time of a rank until then",
    "memory per rank after that",
    "memory per rank once all pairs have talked",
    "most CPU of a rank while one sleeps and the rest wait for it",
    "memory per rank for each global memory of 8 B a rank",
    "memory per rank for each team of all ranks",
};

static struct dowel_team *world;
static char names[COSTS][128];

/* Returns whether any is selected. The size is an argument, so that this is known before a start.
 */
static bool name_costs(const char *nranks)
{
    bool any = false;

    for (size_t i = 0; i < COSTS; i++) {
        snprintf(names[i], sizeof(names[i]), "%s ranks: %s", nranks, costs[i]);
        any |= selected(names[i]);
    }
    return any;
}

static void report(enum cost cost, double value, enum dowel_op op, const char *unit)
{
    const int nranks = dowel_team_size(world);

    must(dowel_allreduce(world, &value, &value, 1, DOWEL_DOUBLE, op));
    if (dowel_team_rank(world) == 0)
        figure(names[cost], op == DOWEL_SUM ? value / nranks : value, unit);
}

static void talk_and_idle(double before)
{
    struct dowel_gmem *gmem;

    must(dowel_gmem_create(world, 8, NULL, &gmem));
    for (int owner = 0; owner < dowel_team_size(world); owner++)
        must(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, owner), 1, NULL));
    must(dowel_sync(gmem));
    report(BUSY_MEMORY, resident_mib() - before, DOWEL_SUM, "MiB");

    const double busy = cpu_ns();

    if (dowel_team_rank(world) == 0)
        sleep(IDLE_S);
    must(dowel_barrier(world));
    report(IDLE_CPU, 100 * (cpu_ns() - busy) / (IDLE_S * 1e9), DOWEL_MAX, "% of a core");
}

/* The growth for one more. A page that ranks share is counted in equal parts among them. */
static double kib_for_each(enum cost cost)
{
    struct dowel_gmem *gmems[GMEMS];
    struct dowel_team *teams[TEAMS];
    const int count = cost == GMEM_MEMORY ? GMEMS : TEAMS;
    double before = 0;

    for (int i = 0; i < count; i++) {
        if (i == count / 2) {
            must(dowel_barrier(world));
            before = resident_mib();
        }
        must(cost == GMEM_MEMORY ? dowel_gmem_create(world, 8, NULL, &gmems[i])
                                 : dowel_team_split(world, 0, 0, &teams[i]));
    }

    const double growth = resident_mib() - before;

    for (int i = 0; i < count; i++)
        must(cost == GMEM_MEMORY ? dowel_gmem_destroy(gmems[i]) : dowel_team_destroy(teams[i]));
    return growth * 1024 * 2 / count;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "Usage: mpiexec -n RANKS footprint RANKS\n");
        return 2;
    }
    if (!name_costs(argv[1]))
        return 0;

    const double before = resident_mib();
    const double start = now_ns();

    must(dowel_init(NULL, &world));

    const double took = now_ns() - start;
    const double spent = cpu_ns();

    report(START, took / 1e6, DOWEL_MIN, "ms");
    report(START_CPU, spent / 1e6, DOWEL_SUM, "ms");
    report(START_MEMORY, resident_mib() - before, DOWEL_SUM, "MiB");

    if (selected(names[BUSY_MEMORY]) || selected(names[IDLE_CPU]))
        talk_and_idle(before);
    for (enum cost cost = GMEM_MEMORY; cost <= TEAM_MEMORY; cost++)
        if (selected(names[cost]))
            report(cost, kib_for_each(cost), DOWEL_SUM, "KiB");
    must(dowel_finalize(world));
    return 0;
}
