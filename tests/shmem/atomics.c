/* Atomics and locks. x[0] is this PE's to change on its right neighbour, and x[1] must stay 0. */
#include "check.h"

#define CTX SHMEM_CTX_DEFAULT

/* clang-format off */
#define EXTENDED(T, N, A) \
    static void extended##N(T *x) \
    { \
        T old[2]; \
        \
        shmem_atomic_set(x, (T)-3, right); \
        shmem_fence(); \
        CHECK(shmem##N##_atomic_swap(x, (T)7, right) == (T)-3); \
        shmem_atomic_swap_nbi(CTX, old, x, (T)9, right); \
        shmem_quiet(); \
        shmem_atomic_fetch_nbi(old + 1, x, right); \
        shmem_quiet(); \
        CHECK(old[0] == 7 && old[1] == 9 && shmem_atomic_fetch(CTX, x, right) == 9); \
    }
#define STANDARD(T, N, A) \
    static void standard##N(T *x) \
    { \
        T old[3]; \
        \
        shmem_atomic_set(x, (T)-1, right); \
        shmem_fence(); \
        CHECK(shmem_atomic_compare_swap(x, (T)0, (T)5, right) == (T)-1); \
        CHECK(shmem##N##_atomic_compare_swap(x, (T)-1, (T)-2, right) == (T)-1); \
        shmem_atomic_add(x, (T)3, right); \
        shmem_atomic_inc(CTX, x, right); \
        shmem_fence(); \
        CHECK(shmem_atomic_fetch_add(x, (T)2, right) == 2); \
        CHECK(shmem_atomic_fetch_inc(x, right) == 4); \
        shmem_atomic_compare_swap_nbi(old, x, (T)5, (T)8, right); \
        shmem_quiet(); \
        shmem_atomic_fetch_add_nbi(old + 1, x, (T)1, right); \
        shmem_atomic_fetch_inc_nbi(old + 2, x, right); \
        shmem_quiet(); \
        CHECK(old[0] == 5 && old[1] + old[2] == 17 && shmem_g(x, right) == 10); \
    }
#define ONE_OP(T, OP, AFTER) \
    shmem_atomic_set(x, (T)12, right); \
    shmem_fence(); \
    shmem_atomic_##OP(x, (T)10, right); \
    shmem_fence(); \
    CHECK(shmem_atomic_swap(x, (T)12, right) == AFTER); \
    CHECK(shmem_atomic_fetch_##OP(CTX, x, (T)10, right) == 12); \
    CHECK(shmem_atomic_swap(x, (T)12, right) == AFTER); \
    shmem_atomic_fetch_##OP##_nbi(&old, x, (T)10, right); \
    shmem_quiet(); \
    CHECK(old == 12 && shmem_g(x, right) == AFTER);
#define BITWISE(T, N, A) \
    static void bitwise##N(T *x) { T old; ONE_OP(T, and, 8) ONE_OP(T, or, 14) ONE_OP(T, xor, 6) }
#define OLD(T, N, A) \
    static void old##N(T *x) \
    { \
        shmem_set(x, 1, right); \
        shmem_fence(); \
        shmem_add(x, 2, right); \
        shmem##N##_inc(x, right); \
        shmem_fence(); \
        CHECK(shmem_fadd(x, 2, right) == 4 && shmem_finc(x, right) == 6); \
        CHECK(shmem_cswap(x, 7, 3, right) == 7 && shmem_swap(x, 1, right) == 3); \
        CHECK(shmem_fetch(x, right) == 1); \
    }
#define CALL(T, N, FAMILY) \
    shmem_p((T *)arena + 1, 0, right); \
    FAMILY##N(arena); \
    CHECK(shmem_g((T *)arena + 1, right) == 0);

EXTENDED_TYPES(EXTENDED, _)
AMO_TYPES(STANDARD, _)
BITWISE_TYPES(BITWISE, _)
AMO_TYPES(OLD, _)
/* clang-format on */

void test_atomics(void *arena)
{
    long *const counter = arena;

    clear(arena);
    EXTENDED_TYPES(CALL, extended)
    AMO_TYPES(CALL, standard)
    BITWISE_TYPES(CALL, bitwise)
    AMO_TYPES(CALL, old)

    clear(arena);
    for (int i = 0; i < 2000; i++)
        shmem_atomic_add(counter, 3, i % npes ? 0 : me);
    shmem_barrier_all();
    shmem_sum_reduce(SHMEM_TEAM_WORLD, counter, counter, 1);
    CHECK(*counter == 6000L * npes);
}

void test_locks(void *arena)
{
    long *const lock = arena;
    long *const counter = lock + 1;

    clear(arena);
    if (me == npes - 1)
        CHECK(shmem_test_lock(lock) == 0);
    shmem_sync_all();
    CHECK(shmem_test_lock(lock) == 1);
    shmem_sync_all();
    if (me == npes - 1)
        shmem_clear_lock(lock);
    for (int i = 0; i < 30; i++) {
        if (i % 3)
            shmem_set_lock(lock);
        else
            while (shmem_test_lock(lock))
                continue;
        shmem_p(counter, shmem_g(counter, 0) + 1, 0);
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK(shmem_g(counter, 0) == 30L * npes && *lock == 0);
}
