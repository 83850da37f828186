/* Global memory against MPI-3 RMA, on two ranks. The target is always rank 1's memory.
 *
 * Usage: mpiexec -n 2 rma NAME_OF_THE_MPI
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "with_mpi.h"

/* Which pages share cache sets is luck, so the rounds move through several slots. */
enum { SLOT = 1 << 20, SLOTS = 16, PART = SLOT * SLOTS, TARGET = 1, RUNS = 1024 };

struct work {
    struct dowel_gmem *gmem;
    MPI_Win win;
    MPI_Datatype strided;
    char *buffer;
    int len; /* Of a transfer, or of each of its RUNS runs, which lie twice that far apart. */
};

/* Defines a contender that repeats its body, with `at` in the target and `buf` at the origin. */
#define CONTENDER(name, ...)                                \
    static void name(void *ctx, uint64_t n, unsigned round) \
    {                                                       \
        const struct work w = *(const struct work *)ctx;    \
        const int64_t at = (int64_t)(round % SLOTS) * SLOT; \
        const uint64_t global = (uint64_t)(PART + at);      \
        void *const buf = w.buffer + at;                    \
        const size_t len = (size_t)w.len;                   \
        const struct dowel_dim dim = {RUNS, len, 2 * len};  \
        const int64_t one = 1;                              \
        (void)global, (void)buf, (void)dim, (void)one;      \
        for (uint64_t i = 0; i < n; i++) {                  \
            __VA_ARGS__;                                    \
        }                                                   \
    }

#define MPI_CONTENDER(name, ...)                                             \
    CONTENDER(name##_in_epoch, __VA_ARGS__; MPI_Win_flush(TARGET, w.win))    \
    static void name(void *ctx, uint64_t n, unsigned round)                  \
    {                                                                        \
        MPI_Win_lock_all(MPI_MODE_NOCHECK, ((const struct work *)ctx)->win); \
        name##_in_epoch(ctx, n, round);                                      \
        MPI_Win_unlock_all(((const struct work *)ctx)->win);                 \
    }

static inline void update_by_view(struct dowel_gmem *gmem, uint64_t offset)
{
    struct dowel_view *view;

    must(dowel_obtain(gmem, offset, sizeof(int64_t), DOWEL_READWRITE, &view));
    ++*(int64_t *)dowel_view_data(view);
    must(dowel_release(view));
    must(dowel_flush(gmem));
}

static inline void update_by_lock(MPI_Win win, MPI_Aint at)
{
    int64_t value;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    MPI_Get(&value, 8, MPI_BYTE, TARGET, at, 8, MPI_BYTE, win);
    MPI_Win_flush(TARGET, win);
    value++;
    MPI_Put(&value, 8, MPI_BYTE, TARGET, at, 8, MPI_BYTE, win);
    MPI_Win_unlock(TARGET, win);
}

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
CONTENDER(put, must(dowel_put(w.gmem, global, buf, len)); must(dowel_flush(w.gmem)))
CONTENDER(get, must(dowel_get(w.gmem, global, buf, len)))
CONTENDER(add, must(dowel_accumulate(w.gmem, global, buf, len / 8, DOWEL_DOUBLE));
          must(dowel_flush(w.gmem)))
CONTENDER(flush, must(dowel_flush(w.gmem)))
CONTENDER(fetch_add, must(dowel_fetch_add(w.gmem, global, one, buf)))
CONTENDER(update, update_by_view(w.gmem, global))
CONTENDER(get_strided, must(dowel_get_strided(w.gmem, DOWEL_GLOBAL, global, buf, len, &dim, 1, NULL)))
CONTENDER(add_strided, must(dowel_accumulate_strided(w.gmem, DOWEL_GLOBAL, global, buf, len / 8, &dim,
                                                     1, DOWEL_DOUBLE, NULL, NULL));
          must(dowel_flush(w.gmem)))

MPI_CONTENDER(mpi_flush, (void)0)
MPI_CONTENDER(mpi_put, MPI_Put(buf, w.len, MPI_BYTE, TARGET, at, w.len, MPI_BYTE, w.win))
MPI_CONTENDER(mpi_get, MPI_Get(buf, w.len, MPI_BYTE, TARGET, at, w.len, MPI_BYTE, w.win))
MPI_CONTENDER(mpi_add, MPI_Accumulate(buf, w.len / 8, MPI_DOUBLE, TARGET, at, w.len / 8, MPI_DOUBLE,
                                      MPI_SUM, w.win))
MPI_CONTENDER(mpi_fetch_add, MPI_Fetch_and_op(&one, buf, MPI_INT64_T, TARGET, at, MPI_SUM, w.win))
CONTENDER(mpi_update, update_by_lock(w.win, at))
MPI_CONTENDER(mpi_get_strided, MPI_Get(buf, RUNS * w.len / 8, MPI_DOUBLE, TARGET, at, 1, w.strided,
                                       w.win))
MPI_CONTENDER(mpi_add_strided, MPI_Accumulate(buf, RUNS * w.len / 8, MPI_DOUBLE, TARGET, at, 1,
                                              w.strided, MPI_SUM, w.win))

CONTENDER(plain_put, escape(memcpy(own(&w, at), buf, len)))
CONTENDER(plain_get, escape(memcpy(buf, own(&w, at), len)))
CONTENDER(plain_add, add_loop(own(&w, at), buf, len / 8); escape(buf))
/* clang-format on */

typedef void run_fn(void *ctx, uint64_t n, unsigned round);

static const struct operation {
    const char *name;
    double target;
    run_fn *dowel;
    run_fn *peer;
    int len;
    enum { ALONE, BOTH_RANKS, NO_MPI } kind;
} operations[] = {
    {"put, 8 B", 3, put, mpi_put, 8, ALONE},
    {"get, 8 B", 3, get, mpi_get, 8, ALONE},
    {"fetch-add, 8 B", 3, fetch_add, mpi_fetch_add, 8, ALONE},
    {"accumulate, 8 B", 2.5, add, mpi_add, 8, ALONE},
    {"lock, read, modify, write, unlock", 2, update, mpi_update, 8, ALONE},
    {"put, 4 KiB", 1.2, put, mpi_put, 4096, ALONE},
    {"get, 4 KiB", 5, get, mpi_get, 4096, ALONE},
    {"accumulate, 4 KiB", 1, add, mpi_add, 4096, ALONE},
    {"put, 1 MiB", 0.95, put, mpi_put, SLOT, ALONE},
    {"get, 1 MiB", 0.95, get, mpi_get, SLOT, ALONE},
    {"accumulate, 1 MiB", 0.95, add, mpi_add, SLOT, ALONE},
    {"put, 1 MiB, against a plain copy", 0.95, put, plain_put, SLOT, NO_MPI},
    {"get, 1 MiB, against a plain copy", 0.95, get, plain_get, SLOT, NO_MPI},
    {"accumulate, 1 MiB, against a plain add", 0.95, add, plain_add, SLOT, NO_MPI},
    {"flush alone", 0, flush, mpi_flush, 8, ALONE},
    {"strided get, 1024 × 256 B", 0, get_strided, mpi_get_strided, 256, ALONE},
    {"strided accumulate, 1024 × 256 B", 0, add_strided, mpi_add_strided, 256, ALONE},
    {"strided accumulate, 1024 × 8 B", 0, add_strided, mpi_add_strided, 8, ALONE},
    {"fetch-add, both ranks on one word", 0, fetch_add, mpi_fetch_add, 8, BOTH_RANKS},
    {"accumulate, 4 KiB, both ranks on one range", 0, add, mpi_add, 4096, BOTH_RANKS},
    {"lock to unlock, both ranks on one word", 0, update, mpi_update, 8, BOTH_RANKS},
};

static void measure(const struct operation *op, const char *mpi, struct work works[2], int rank)
{
    const struct row row = {op->name, op->target, op->kind == BOTH_RANKS ? mpi_largest : NULL,
                            rank};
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

    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++)
        measure(&operations[i], argv[1], works, rank);

    MPI_Win_free(&works[0].win);
    MPI_Win_free(&works[1].win);
    free(works[0].buffer);
    must(dowel_finalize(world));
    MPI_Finalize();
    return 0;
}
