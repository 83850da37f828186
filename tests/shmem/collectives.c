#include "check.h"

static long work[SHMEM_SYNC_SIZE];

/* An active set, and this PE's place in it. */
static struct {
    int start, log_stride, size, rank;
} set;

#define SET set.start, set.log_stride, set.size
#define WORLD SHMEM_TEAM_WORLD

/* Rank r's terms. Small, so that no sum or product of them is rounded. */
static int term(int rank, int i)
{
    return 1 + (rank + i) % 3;
}

#define FOLD_and(a, b) ((a) & (b))
#define FOLD_or(a, b) ((a) | (b))
#define FOLD_xor(a, b) ((a) ^ (b))
#define FOLD_max(a, b) ((a) > (b) ? (a) : (b))
#define FOLD_min(a, b) ((a) < (b) ? (a) : (b))
#define FOLD_sum(a, b) ((a) + (b))
#define FOLD_prod(a, b) ((a) * (b))

/* The first rank's second term is -1, which tells signed types from unsigned ones. */
/* clang-format off */
#define TERM(T, rank, i) ((rank) == 0 && (i) == 1 ? (T)-1 : (T)term(rank, i))
#define REDUCTION(T, NAME, OP, RANK, SIZE, CALL) \
    static void NAME(T *x) \
    { \
        T expected[2] = {TERM(T, 0, 0), TERM(T, 0, 1)}; \
        \
        for (int i = 0; i < 2; i++) { \
            x[2 + i] = TERM(T, RANK, i); \
            for (int rank = 1; rank < SIZE; rank++) \
                expected[i] = (T)FOLD##OP(expected[i], (T)term(rank, i)); \
        } \
        CALL; \
        CHECK(x[0] == expected[0] && x[1] == expected[1]); \
    }
#define ON_TEAM(T, N, OP) \
    REDUCTION(T, team##N##OP, OP, me, npes, CHECK(shmem##OP##_reduce(WORLD, x, x + 2, 2) == 0))
#define ON_SET(T, N, OP) \
    REDUCTION(T, set##N##OP, OP, set.rank, set.size, \
              shmem##N##OP##_to_all(x, x + 2, 2, SET, x + 8, work))
#define CALL_ON_TEAM(T, N, OP) team##N##OP(arena);
#define CALL_ON_SET(T, N, OP) set##N##OP(arena);
#define EACH(X, AND, MAX, SUM) \
    AND(X, _and) AND(X, _or) AND(X, _xor) MAX(X, _max) MAX(X, _min) SUM(X, _sum) SUM(X, _prod)
EACH(ON_TEAM, AND_TYPES, RMA_TYPES, SUM_TYPES)
EACH(ON_SET, SET_AND_TYPES, SET_MAX_TYPES, SET_SUM_TYPES)

/* Element i of rank r's source is 16 r + i. In a collect, odd ranks give nothing. */
#define MOVES(T, NAME, RANK, SIZE, TO_ROOT, BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS) \
    static void NAME(T *x) \
    { \
        T *const source = x + 64; \
        const int root = SIZE - 1; \
        const size_t given = RANK % 2 ? 0 : 2; \
        bool same = true; \
        \
        for (int i = 0; i < 16; i++) \
            source[i] = (T)(16 * RANK + i); \
        x[1] = 0; \
        BROADCAST; \
        CHECK(x[1] == (RANK != root || TO_ROOT ? (T)(16 * root + 1) : 0)); \
        COLLECT; \
        for (int r = 0; r < SIZE; r += 2) \
            same &= x[r + 1] == (T)(16 * r + 1); \
        FCOLLECT; \
        for (int r = 0; r < SIZE; r++) \
            same &= x[2 * r + 1] == (T)(16 * r + 1); \
        ALLTOALL; \
        for (int r = 0; r < SIZE; r++) \
            same &= x[2 * r + 1] == (T)(16 * r + 2 * RANK + 1); \
        ALLTOALLS; \
        for (int r = 0; r < SIZE; r++) \
            same &= x[r * 3L] == (T)(16 * r + 2 * RANK); \
        CHECK(same); \
    }
#define TEAM_MOVES(T, N, A) \
    MOVES(T, team##N##_moves, me, npes, true, shmem_broadcast(WORLD, x, source, 2, root), \
          shmem_collect(WORLD, x, source, given), shmem##N##_fcollect(WORLD, x, source, 2), \
          shmem_alltoall(WORLD, x, source, 2), shmem_alltoalls(WORLD, x, source, 3, 2, 1))
#define SET_MOVES(B) \
    MOVES(int##B##_t, set_moves##B, set.rank, set.size, false, \
          shmem_broadcast##B(x, source, 2, root, SET, work), \
          shmem_collect##B(x, source, given, SET, work), \
          shmem_fcollect##B(x, source, 2, SET, work), shmem_alltoall##B(x, source, 2, SET, work), \
          shmem_alltoalls##B(x, source, 3, 2, 1, SET, work))
RMA_TYPES(TEAM_MOVES, _)
SET_MOVES(32)
SET_MOVES(64)
/* clang-format on */

static bool join(int start, int log_stride, int size)
{
    set.start = start;
    set.log_stride = log_stride;
    set.size = size;
    set.rank = (me - start) >> log_stride;
    return me >= start && (me - start) % (1 << log_stride) == 0 && set.rank < size;
}

static void on_set(void *arena)
{
    int *const flag = (int *)arena + 512;
    const int next = set.start + ((set.rank + 1) % set.size << set.log_stride);

    *flag = 0;
    shmem_sync(SET, work);
    shmem_p(flag, 1, next);
    shmem_barrier(SET, work);
    CHECK(*flag == 1);
    set_moves32(arena);
    set_moves64(arena);
    set_longdouble_sum(arena);
    set_int_max(arena);
}

void test_collectives(void *arena)
{
    clear(arena);
    RMA_TYPES(CALL_ON_TEAM, _moves)
    EACH(CALL_ON_TEAM, AND_TYPES, RMA_TYPES, SUM_TYPES)
    CHECK(shmem_sync(WORLD) == 0 && shmem_team_sync(SHMEM_TEAM_INVALID) != 0);

    /* All PEs; the even and the odd ones at once; and sets that overlap, with no barrier between.
     */
    if (join(0, 0, npes))
        on_set(arena);
    if (join(me % 2, 1, (npes + 1 - me % 2) / 2))
        on_set(arena);
    if (join(1, 0, npes - 1))
        on_set(arena);
    if (join(0, 0, npes - 1)) {
        EACH(CALL_ON_SET, SET_AND_TYPES, SET_MAX_TYPES, SET_SUM_TYPES)
    }
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++)
        CHECK(work[i] == SHMEM_SYNC_VALUE);
}

/* Longer than a message, and than the layer's own buffer. */
void test_long_data(void)
{
    const long count = 20011;
    long *const x = shmem_malloc(count * MOST_PES * sizeof(long));
    long *const y = shmem_malloc(count * MOST_PES * sizeof(long));
    bool same = true;

    for (long i = 0; i < count * npes; i++)
        x[i] = i * MOST_PES + me;
    shmem_put_nbi(y, x, count, right);
    shmem_barrier_all();
    shmem_get_nbi(y + count, x, count, left);
    shmem_quiet();
    for (long i = 0; i < 2 * count; i++)
        same &= y[i] == i % count * MOST_PES + left;
    shmem_sync_all();
    if (join(1, 0, npes - 1)) {
        shmem_alltoall64(y, x, count, SET, work);
        for (long i = 0; i < count * set.size; i++)
            same &= y[i] == (set.rank * count + i % count) * MOST_PES + 1 + i / count;
        shmem_fcollect64(y, x, count, SET, work);
        for (long i = 0; i < count * set.size; i++)
            same &= y[i] == i % count * MOST_PES + 1 + i / count;
        shmem_long_max_to_all(x, x, (int)count, SET, y, work);
        for (long i = 0; i < count; i++)
            same &= x[i] == i * MOST_PES + npes - 1;
    }
    CHECK(same);
    shmem_free(x);
    shmem_free(y);
}
