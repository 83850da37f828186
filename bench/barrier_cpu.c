/* The CPU time that a barrier costs each rank, which means something even with more ranks than
 * CPUs.
 *
 * Usage: dowel run -n RANKS barrier_cpu
 */
#include <dowel/dowel.h>

#include <stdio.h>

#include "measure.h"

/* The first ones touch every slot. */
enum { WARM_UP = 20, BARRIERS = 300 };

static double cpu_of_barriers(struct dowel_team *world, int count)
{
    const double before = cpu_ns();

    for (int i = 0; i < count; i++)
        must(dowel_barrier(world));
    return cpu_ns() - before;
}

int main(void)
{
    struct dowel_team *world;
    char name[64];

    must(dowel_init(NULL, &world));
    cpu_of_barriers(world, WARM_UP);

    const int nranks = dowel_team_size(world);
    double spent = cpu_of_barriers(world, BARRIERS);

    must(dowel_allreduce(world, &spent, &spent, 1, DOWEL_DOUBLE, DOWEL_SUM));
    snprintf(name, sizeof(name), "CPU time per rank of a barrier, %d ranks", nranks);
    if (dowel_team_rank(world) == 0)
        figure(name, spent / nranks / BARRIERS / 1e3, "µs");
    must(dowel_finalize(world));
    return 0;
}
