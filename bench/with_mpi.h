/* Starts MPI and Dowel in one process, so that a benchmark can alternate between them. */
#ifndef BENCH_WITH_MPI_H
#define BENCH_WITH_MPI_H

#include <dowel/dowel.h>

#include <mpi.h>

#include "measure.h"

static inline int gather_by_mpi(void *ctx, const void *mine, void *all, size_t len)
{
    (void)ctx;
    return MPI_Allgather(mine, (int)len, MPI_BYTE, all, (int)len, MPI_BYTE, MPI_COMM_WORLD);
}

static inline double mpi_largest(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

static inline struct dowel_team *join_beside_mpi(void)
{
    struct dowel_init_opts opts = {.size = sizeof(opts), .allgather = gather_by_mpi};
    struct dowel_team *world;

    MPI_Comm_rank(MPI_COMM_WORLD, &opts.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &opts.nranks);
    must(dowel_init(&opts, &world));
    return world;
}

static inline struct dowel_team *start_both(void)
{
    MPI_Init(NULL, NULL);
    return join_beside_mpi();
}

/* Binds first, so that the helper shares its rank's core, as it does under a launcher that binds.
 */
static inline struct dowel_team *start_both_bound(void)
{
    int rank;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bind_to_cpu(rank);
    return join_beside_mpi();
}

#endif
