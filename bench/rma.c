/* Global memory against MPI-3 RMA, on two ranks. The target is always rank 1's memory.
 *
 * Usage: mpiexec -n 2 rma NAME_OF_THE_MPI
 */
#include "rma.h"
#include "scatter.h"

/* Built with -O3 -march=native, so this is the best that the compiler can do. */
static inline void add_loop(double *restrict dst, const double *restrict src, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dst[i] += src[i];
}

static inline void *own(const struct work *w, int64_t at)
{
    return (char *)dowel_gmem_local(w->gmem) + at;
}

/* clang-format off */
CONTENDER(flush, must(dowel_flush(w.gmem)))
MPI_CONTENDER(mpi_flush, (void)0)
CONTENDER(plain_put, escape(memcpy(own(&w, at), buf, len)))
CONTENDER(plain_get, escape(memcpy(buf, own(&w, at), len)))
CONTENDER(plain_add, add_loop(own(&w, at), buf, len / 8); escape(buf))
/* clang-format on */

static const struct operation {
    const char *name;
    run_fn *dowel;
    run_fn *peer;
    int len;
    enum { ALONE, BOTH_RANKS, NO_MPI } kind;
} operations[] = {
    {"put, 8 B", put, mpi_put, 8, ALONE},
    {"get, 8 B", get, mpi_get, 8, ALONE},
    {"fetch-add, 8 B", fetch_add, mpi_fetch_add, 8, ALONE},
    {"accumulate, 8 B", add, mpi_add, 8, ALONE},
    {"lock, read, modify, write, unlock", update, mpi_update, 8, ALONE},
    {"put, 4 KiB", put, mpi_put, 4096, ALONE},
    {"get, 4 KiB", get, mpi_get, 4096, ALONE},
    {"accumulate, 4 KiB", add, mpi_add, 4096, ALONE},
    {"put, 1 MiB", put, mpi_put, SLOT, ALONE},
    {"get, 1 MiB", get, mpi_get, SLOT, ALONE},
    {"accumulate, 1 MiB", add, mpi_add, SLOT, ALONE},
    {"put, 1 MiB, against a plain copy", put, plain_put, SLOT, NO_MPI},
    {"get, 1 MiB, against a plain copy", get, plain_get, SLOT, NO_MPI},
    {"accumulate, 1 MiB, against a plain add", add, plain_add, SLOT, NO_MPI},
    {"flush alone", flush, mpi_flush, 8, ALONE},
    {"strided get, 1024 × 256 B", get_strided, mpi_get_strided, 256, ALONE},
    {"strided accumulate, 1024 × 256 B", add_strided, mpi_add_strided, 256, ALONE},
    {"strided accumulate, 1024 × 8 B", add_strided, mpi_add_strided, 8, ALONE},
    {"fetch-add, both ranks on one word", fetch_add, mpi_fetch_add, 8, BOTH_RANKS},
    {"accumulate, 4 KiB, both ranks on one range", add, mpi_add, 4096, BOTH_RANKS},
    {"lock to unlock, both ranks on one word", update, mpi_update, 8, BOTH_RANKS},
};

enum { WORDS = 1024 };

struct words {
    struct dowel_gmem *gmem;
    struct dowel_span spans[WORDS];
};

static void get_together(void *ctx, uint64_t n, unsigned round)
{
    const struct words *const w = ctx;

    (void)round;
    for (uint64_t i = 0; i < n; i++)
        must(dowel_get_scattered(w->gmem, DOWEL_GLOBAL, w->spans, WORDS, NULL));
}

static void get_singly(void *ctx, uint64_t n, unsigned round)
{
    const struct words *const w = ctx;

    (void)round;
    for (uint64_t i = 0; i < n; i++)
        for (size_t j = 0; j < WORDS; j++)
            must(dowel_get(w->gmem, w->spans[j].offset, w->spans[j].buf, 8));
}

static void add_together(void *ctx, uint64_t n, unsigned round)
{
    const struct words *const w = ctx;

    (void)round;
    for (uint64_t i = 0; i < n; i++)
        must(dowel_accumulate_scattered(w->gmem, DOWEL_GLOBAL, w->spans, WORDS, DOWEL_DOUBLE, NULL,
                                        NULL));
}

static void add_singly(void *ctx, uint64_t n, unsigned round)
{
    const struct words *const w = ctx;

    (void)round;
    for (uint64_t i = 0; i < n; i++)
        for (size_t j = 0; j < WORDS; j++)
            must(dowel_accumulate(w->gmem, w->spans[j].offset, w->spans[j].buf, 1, DOWEL_DOUBLE));
}

/* Random words of both parts. */
static void measure_scattered(const struct work *work)
{
    static struct words words;
    struct scatter places = scatter_create(WORDS, 8, 1, (size_t)2 * PART);
    const struct contender gets[] = {{"Dowel", get_together, &words},
                                     {"single calls", get_singly, &words}};
    const struct contender adds[] = {{"Dowel", add_together, &words},
                                     {"single calls", add_singly, &words}};

    words.gmem = work->gmem;
    for (size_t i = 0; i < WORDS; i++)
        words.spans[i] =
            (struct dowel_span){.offset = places.offsets[i], .buf = work->buffer + 8 * i, .len = 8};
    compare(&(struct row){"scattered get, 1024 words", NULL, 0, 0}, gets, 2);
    compare(&(struct row){"scattered accumulate, 1024 words", NULL, 0, 0}, adds, 2);
    scatter_destroy(&places);
}

static void measure(const struct operation *op, const char *mpi, struct work works[2], int rank)
{
    const struct row row = {op->name, op->kind == BOTH_RANKS ? mpi_largest : NULL, rank, 0};
    const struct contender contenders[] = {
        {"Dowel", op->dowel, &works[0]},
        {op->kind == NO_MPI ? "plain C" : mpi, op->peer, &works[0]},
        {mpi, op->peer, &works[1]},
    };
    MPI_Datatype strided;

    MPI_Type_vector(RUNS, op->len / 8, op->len / 4, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    for (int i = 0; i < 2; i++) {
        works[i].len = op->len;
        works[i].strided = strided;
    }
    /* Integers left by the row before would be denormal doubles, which are slow on some CPUs. */
    memset(works[0].buffer, 0, PART);
    for (unsigned slot = 0; rank == 0 && slot < SLOTS; slot++) {
        put(&works[0], 1, slot);
        mpi_put(&works[0], 1, slot);
        mpi_put(&works[1], 1, slot);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0 || op->kind == BOTH_RANKS)
        compare(&row, contenders, op->kind == NO_MPI ? 2 : 3);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Type_free(&strided);
}

int main(int argc, char **argv)
{
    struct dowel_team *const world = start_both();
    const int rank = dowel_team_rank(world);
    struct work works[2] = {{.buffer = aligned_alloc(4096, PART)}};
    void *base;

    if (argc != 2 || dowel_team_size(world) != 2 || !works[0].buffer) {
        fprintf(stderr, "Usage: mpiexec -n 2 rma NAME_OF_THE_MPI\n");
        exit(2);
    }
    bind_to_cpu(rank);
    must(dowel_gmem_create(world, PART, NULL, &works[0].gmem));
    works[1] = works[0];
    /* An MPI may serve the two kinds of window with different code. The faster one counts. */
    MPI_Win_allocate(PART, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &works[0].win);
    memset(base, 0, PART);
    MPI_Win_allocate_shared(PART, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &works[1].win);
    memset(base, 0, PART);
    MPI_Barrier(MPI_COMM_WORLD);

    /* While the memory holds zeros, and no integer that would be a denormal double. */
    if (rank == 0)
        measure_scattered(&works[0]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++)
        measure(&operations[i], argv[1], works, rank);

    MPI_Win_free(&works[0].win);
    MPI_Win_free(&works[1].win);
    free(works[0].buffer);
    must(dowel_finalize(world));
    MPI_Finalize();
    return 0;
}
