/* The same operations through Dowel and through MPI-3 RMA. The target is rank 1's memory. */
#ifndef BENCH_RMA_H
#define BENCH_RMA_H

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

typedef void run_fn(void *ctx, uint64_t n, unsigned round);

/* clang-format off */
CONTENDER(put, must(dowel_put(w.gmem, global, buf, len)); must(dowel_flush(w.gmem)))
CONTENDER(get, must(dowel_get(w.gmem, global, buf, len)))
CONTENDER(add, must(dowel_accumulate(w.gmem, global, buf, len / 8, DOWEL_DOUBLE));
          must(dowel_flush(w.gmem)))
CONTENDER(fetch_add, must(dowel_fetch_add(w.gmem, global, one, buf)))
CONTENDER(update, update_by_view(w.gmem, global))
CONTENDER(get_strided, must(dowel_get_strided(w.gmem, DOWEL_GLOBAL, global, buf, len, &dim, 1, NULL)))
CONTENDER(add_strided, must(dowel_accumulate_strided(w.gmem, DOWEL_GLOBAL, global, buf, len / 8, &dim,
                                                     1, DOWEL_DOUBLE, NULL, NULL));
          must(dowel_flush(w.gmem)))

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
/* clang-format on */

#endif
