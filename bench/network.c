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

static void *next_slot(const struct work *work, int64_t at)
{
    return work->buffer + (at + SLOT) % PART;
}

/* Roots alternate, so that no rank can run ahead. */
/* clang-format off */
CONTENDER(barrier, must(dowel_barrier(world)))
CONTENDER(allreduce, must(dowel_allreduce(world, buf, buf, len / 8, DOWEL_DOUBLE, DOWEL_SUM)))
CONTENDER(broadcast, must(dowel_broadcast(world, buf, len, (int)(i % 2))))
CONTENDER(reduce, must(dowel_reduce(world, buf, next_slot(&w, at), len / 8, DOWEL_DOUBLE, DOWEL_SUM,
                                    (int)(i % 2))))
CONTENDER(mpi_broadcast, MPI_Bcast(buf, w.len, MPI_BYTE, (int)(i % 2), MPI_COMM_WORLD))
CONTENDER(mpi_reduce, MPI_Reduce(buf, next_slot(&w, at), w.len / 8, MPI_DOUBLE, MPI_SUM, (int)(i % 2),
                                 MPI_COMM_WORLD))
CONTENDER(mpi_barrier, MPI_Barrier(MPI_COMM_WORLD))
CONTENDER(mpi_allreduce, MPI_Allreduce(MPI_IN_PLACE, buf, w.len / 8, MPI_DOUBLE, MPI_SUM,
                                       MPI_COMM_WORLD))
/* clang-format on */

static const struct operation {
    const char *name;
    run_fn *dowel;
    run_fn *peer;
    int len;
    bool collective;
} operations[] = {
    {"put, 8 B", put, mpi_put, 8, false},
    {"get, 8 B", get, mpi_get, 8, false},
    {"accumulate, 8 B", add, mpi_add, 8, false},
    {"fetch-add, 8 B", fetch_add, mpi_fetch_add, 8, false},
    {"lock, read, modify, write, unlock", update, mpi_update, 8, false},
    {"put, 1 MiB", put, mpi_put, SLOT, false},
    {"get, 1 MiB", get, mpi_get, SLOT, false},
    {"accumulate, 1 MiB", add, mpi_add, SLOT, false},
    {"strided get, 1024 × 256 B", get_strided, mpi_get_strided, 256, false},
    {"strided accumulate, 1024 × 256 B", add_strided, mpi_add_strided, 256, false},
    {"barrier", barrier, mpi_barrier, 0, true},
    {"allreduce, 8 B", allreduce, mpi_allreduce, 8, true},
    {"allreduce, 1 MiB", allreduce, mpi_allreduce, SLOT, true},
    {"broadcast, 1 MiB", broadcast, mpi_broadcast, SLOT, true},
    {"reduce, 1 MiB", reduce, mpi_reduce, SLOT, true},
};

struct side {
    run_fn *run;
    run_fn *barrier; /* NULL for a collective. */
    struct work *work;
};

static void run_side(void *ctx, uint64_t n, unsigned round)
{
    const struct side *const side = ctx;

    if (rank == 0 || !side->barrier)
        side->run(side->work, n, round);
    if (side->barrier)
        side->barrier(side->work, 1, 0);
}

/* Both libraries must leave the same bytes in the two slots that a collective uses. */
static void check_collective(const struct operation *op, struct work *work)
{
    const size_t len = (size_t)2 * SLOT;
    double *const values = (void *)work->buffer;

    for (int side = 0; side < 2; side++) {
        memcpy(work->buffer + len, values, len);
        for (size_t i = 0; i < len / sizeof(double); i++)
            values[i] = (double)i * (rank + 1);
        (side ? op->peer : op->dowel)(work, 2, 0);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    check_result(memcmp(work->buffer, work->buffer + len, len) == 0, op->name, "Dowel or MPI");
}

static void measure(const struct operation *op, const char *mpi, struct work *work)
{
    struct side sides[] = {{op->dowel, op->collective ? NULL : barrier, work},
                           {op->peer, op->collective ? NULL : mpi_barrier, work}};
    const struct contender contenders[] = {{"Dowel", run_side, &sides[0]},
                                           {mpi, run_side, &sides[1]}};

    if (!selected(op->name))
        return;
    work->len = op->len;
    if (op->collective)
        check_collective(op, work);
    MPI_Type_vector(RUNS, op->len / 8, op->len / 4, MPI_DOUBLE, &work->strided);
    MPI_Type_commit(&work->strided);
    memset(work->buffer, 0, PART);
    compare(&(struct row){op->name, mpi_largest, rank, 0}, contenders, 2);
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

static void measure_busy_owner(const char *mpi, struct work *work)
{
    const struct row row = {"accumulate onto an owner that computes for 200 ms", NULL, rank, 0};

    if (!selected(row.name))
        return;

    const double ours = time_onto_busy_owner(add, work);
    const double theirs = time_onto_busy_owner(mpi_add, work);

    print_ratio(&row, mpi, ours, theirs, theirs / ours);
}

int main(int argc, char **argv)
{
    struct work work = {.buffer = aligned_alloc(4096, PART), .len = 8};
    void *base;

    world = start_both_bound();
    rank = dowel_team_rank(world);
    if (argc != 2 || dowel_team_size(world) != 2 || !work.buffer) {
        fprintf(stderr, "Usage: mpiexec -n 2 network NAME_OF_THE_MPI\n");
        exit(2);
    }
    must(dowel_gmem_create(world, PART, NULL, &work.gmem));
    MPI_Win_allocate(PART, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &work.win);
    memset(base, 0, PART);
    memset(work.buffer, 0, PART);
    /* Open MPI 5 cannot finish making a window while the other rank waits in Dowel. */
    MPI_Barrier(MPI_COMM_WORLD);

    measure_busy_owner(argv[1], &work);
    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++)
        measure(&operations[i], argv[1], &work);

    MPI_Win_free(&work.win);
    free(work.buffer);
    must(dowel_finalize(world));
    MPI_Finalize();
    return 0;
}
