/* Global memory and collectives against MPI's, on two ranks of different hosts. While rank 0 works
 * on rank 1's memory, rank 1 waits in a barrier of the library that is being timed.
 *
 * Usage: mpiexec -n 2 network NAME_OF_THE_MPI
 */
#include "rma.h"

enum { BUSY_ROUNDS = 7 };

#define COMPUTE_NS 200e6
#define HEAD_START_NS 5e6

static struct dowel_team *world;
static int rank;

/* clang-format off */
CONTENDER(barrier, must(dowel_barrier(world)))
CONTENDER(allreduce, must(dowel_allreduce(world, buf, buf, len / 8, DOWEL_DOUBLE, DOWEL_SUM)))
CONTENDER(mpi_barrier, MPI_Barrier(MPI_COMM_WORLD))
CONTENDER(mpi_allreduce, MPI_Allreduce(MPI_IN_PLACE, buf, w.len / 8, MPI_DOUBLE, MPI_SUM,
                                       MPI_COMM_WORLD))
/* clang-format on */

static const struct operation {
    const char *name;
    double target;
    run_fn *dowel;
    run_fn *peer;
    int len;
    bool collective;
} operations[] = {
    {"put, 8 B", 0.8, put, mpi_put, 8, false},
    {"get, 8 B", 0.8, get, mpi_get, 8, false},
    {"accumulate, 8 B", 0.8, add, mpi_add, 8, false},
    {"fetch-add, 8 B", 0, fetch_add, mpi_fetch_add, 8, false},
    {"lock, read, modify, write, unlock", 1, update, mpi_update, 8, false},
    {"put, 1 MiB", 1, put, mpi_put, SLOT, false},
    {"get, 1 MiB", 1, get, mpi_get, SLOT, false},
    {"accumulate, 1 MiB", 1, add, mpi_add, SLOT, false},
    {"strided get, 1024 × 256 B", 0, get_strided, mpi_get_strided, 256, false},
    {"strided accumulate, 1024 × 256 B", 0, add_strided, mpi_add_strided, 256, false},
    {"barrier", 0, barrier, mpi_barrier, 0, true},
    {"allreduce, 8 B", 0, allreduce, mpi_allreduce, 8, true},
    {"allreduce, 1 MiB", 0, allreduce, mpi_allreduce, SLOT, true},
};

struct side {
    run_fn *run;
    run_fn *meet; /* NULL for a collective. */
    struct work *work;
};

static void run_side(void *ctx, uint64_t n, unsigned round)
{
    const struct side *const side = ctx;

    if (rank == 0 || !side->meet)
        side->run(side->work, n, round);
    if (side->meet)
        side->meet(side->work, 1, 0);
}

static void measure(const struct operation *op, const char *mpi, struct work *work)
{
    struct side sides[] = {{op->dowel, op->collective ? NULL : barrier, work},
                           {op->peer, op->collective ? NULL : mpi_barrier, work}};
    const struct contender contenders[] = {{"Dowel", run_side, &sides[0]},
                                           {mpi, run_side, &sides[1]}};

    work->len = op->len;
    MPI_Type_vector(RUNS, op->len / 8, op->len / 4, MPI_DOUBLE, &work->strided);
    MPI_Type_commit(&work->strided);
    memset(work->buffer, 0, PART);
    compare(&(struct row){op->name, op->target, mpi_largest, rank}, contenders, 2);
    MPI_Type_free(&work->strided);
}

static void compute(double ns)
{
    for (const double end = now_ns() + ns; now_ns() < end;)
        continue;
}

static double time_onto_busy_owner(run_fn *run, struct work *work)
{
    double times[BUSY_ROUNDS] = {0};

    for (size_t i = 0; i < BUSY_ROUNDS; i++) {
        MPI_Barrier(MPI_COMM_WORLD);
        compute(rank == 0 ? HEAD_START_NS : COMPUTE_NS);

        const double start = now_ns();

        if (rank == 0)
            run(work, 1, 0);
        times[i] = now_ns() - start;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return median(times, BUSY_ROUNDS);
}

int main(int argc, char **argv)
{
    struct work work = {.buffer = aligned_alloc(4096, PART), .len = 8};
    void *base;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* First, so that the helper shares its rank's core, as it does under a launcher that binds. */
    bind_to_cpu(rank);
    world = join_beside_mpi();
    if (argc != 2 || dowel_team_size(world) != 2 || !work.buffer) {
        fprintf(stderr, "Usage: mpiexec -n 2 network NAME_OF_THE_MPI\n");
        exit(2);
    }
    must(dowel_gmem_create(world, PART, NULL, &work.gmem));
    MPI_Win_allocate(PART, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &work.win);
    memset(base, 0, PART);
    memset(work.buffer, 0, PART);

    const double ours = time_onto_busy_owner(add, &work);
    const double theirs = time_onto_busy_owner(mpi_add, &work);

    print_ratio(&(struct row){"accumulate onto an owner that computes for 200 ms", 100, NULL, rank},
                argv[1], ours, theirs, theirs / ours);
    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++)
        measure(&operations[i], argv[1], &work);

    MPI_Win_free(&work.win);
    free(work.buffer);
    must(dowel_finalize(world));
    MPI_Finalize();
    return 0;
}
