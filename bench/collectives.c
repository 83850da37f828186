/* Collectives against MPI's.
 *
 * Usage: mpiexec -n RANKS collectives NAME_OF_THE_MPI
 *
 * Two ranks run every size. More run only the smallest, unbound.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "with_mpi.h"

enum { MIB = 1 << 20 };

static struct dowel_team *world;
static char *in;
static char *out;

/* Roots alternate from one call to the next, also between runs. */
#define CONTENDER(name, ...)                                \
    static void name(void *ctx, uint64_t n, unsigned round) \
    {                                                       \
        static int root;                                    \
        const int len = *(const int *)ctx;                  \
        (void)round, (void)len;                             \
        for (uint64_t i = 0; i < n; i++, root ^= 1)         \
            __VA_ARGS__;                                    \
    }

/* clang-format off */
CONTENDER(barrier, must(dowel_barrier(world)))
CONTENDER(allreduce, must(dowel_allreduce(world, in, out, (size_t)len / 8, DOWEL_DOUBLE, DOWEL_SUM)))
CONTENDER(broadcast, must(dowel_broadcast(world, out, (size_t)len, root)))
CONTENDER(allgather, must(dowel_allgather(world, in, out, (size_t)len)))
CONTENDER(mpi_barrier, MPI_Barrier(MPI_COMM_WORLD))
CONTENDER(mpi_allreduce, MPI_Allreduce(in, out, len / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD))
CONTENDER(mpi_broadcast, MPI_Bcast(out, len, MPI_BYTE, root, MPI_COMM_WORLD))
CONTENDER(mpi_allgather, MPI_Allgather(in, len, MPI_BYTE, out, len, MPI_BYTE, MPI_COMM_WORLD))
/* clang-format on */

static struct operation {
    const char *name;
    void (*dowel)(void *ctx, uint64_t n, unsigned round);
    void (*peer)(void *ctx, uint64_t n, unsigned round);
    int len;
} operations[] = {
    {"barrier", barrier, mpi_barrier, 0},
    {"allreduce, 8 B", allreduce, mpi_allreduce, 8},
    {"allreduce, 4 KiB", allreduce, mpi_allreduce, 4096},
    {"allreduce, 1 MiB", allreduce, mpi_allreduce, MIB},
    {"broadcast, 8 B", broadcast, mpi_broadcast, 8},
    {"broadcast, 4 KiB", broadcast, mpi_broadcast, 4096},
    {"broadcast, 1 MiB", broadcast, mpi_broadcast, MIB},
    {"allgather, 8 B each", allgather, mpi_allgather, 8},
    {"allgather, 1 MiB each", allgather, mpi_allgather, MIB},
};

int main(int argc, char **argv)
{
    world = start_both();
    in = aligned_alloc(4096, MIB);
    out = aligned_alloc(4096, (size_t)2 * MIB);
    if (argc != 2 || !in || !out) {
        fprintf(stderr, "Usage: mpiexec -n RANKS collectives NAME_OF_THE_MPI\n");
        exit(2);
    }
    memset(in, 0, MIB);
    memset(out, 0, (size_t)2 * MIB);

    const int nranks = dowel_team_size(world);
    const int plain = nranks == 2;

    if (plain)
        bind_to_cpu(dowel_team_rank(world));
    for (size_t i = 0; i < (plain ? sizeof(operations) / sizeof(operations[0]) : 2); i++) {
        struct operation *const op = &operations[i];
        const struct contender contenders[] = {{"Dowel", op->dowel, &op->len},
                                               {argv[1], op->peer, &op->len}};
        char name[96];

        snprintf(name, sizeof(name), "%s, %d ranks", op->name, nranks);
        compare(&(struct row){name, mpi_largest, dowel_team_rank(world), 0}, contenders, 2);
    }

    must(dowel_finalize(world));
    MPI_Finalize();
    return 0;
}
