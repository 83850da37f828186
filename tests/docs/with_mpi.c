/* Runs the manual's way to start inside an MPI program. */
#include <dowel/dowel.h>

#include <mpi.h>

#include "jobs-1.inc"

int main(int argc, char **argv)
{
    MPI_Comm comm = MPI_COMM_WORLD;
    struct dowel_team *world = NULL;

    MPI_Init(&argc, &argv);
#include "jobs-2.inc"

    const int wrong = opts.nranks != 2 || dowel_team_size(world) != 2 || dowel_finalize(world);

    MPI_Finalize();
    return wrong;
}
