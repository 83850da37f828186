#include "check.h"

/* The words become -1, 0, 2 and 2. Whether -1 is the least depends on the type's sign. */
/* clang-format off */
#define DEFINE(T, N, A) \
    static void wait##N(T *x) \
    { \
        T values[] = {(T)-1, 0, 2, 2}; \
        const int not_second[] = {0, 1, 0, 0}, none[] = {1, 1, 1, 1}; \
        const bool is_signed = (T)-1 < 1; \
        size_t at[4]; \
        \
        clear(x); \
        CHECK(!shmem_test(x, SHMEM_CMP_NE, 0) && shmem_test_all(x, 4, NULL, SHMEM_CMP_EQ, 0)); \
        CHECK(shmem_test_any(x, 4, NULL, SHMEM_CMP_GT, 0) == SIZE_MAX); \
        CHECK(shmem_test_some(x, 4, at, NULL, SHMEM_CMP_GT, 0) == 0); \
        shmem_sync_all(); \
        for (int i = 0; i < 4; i++) \
            shmem_p(x + i, values[i], right); \
        shmem##N##_wait(x, 0); \
        shmem_wait_until(x + 2, SHMEM_CMP_GE, 2); \
        shmem_wait_until_all(x, 4, not_second, SHMEM_CMP_NE, 0); \
        shmem_wait_until_all_vector(x, 4, NULL, SHMEM_CMP_EQ, values); \
        CHECK(shmem##N##_test(x, SHMEM_CMP_LT, 1) == is_signed); \
        CHECK(shmem_test(x + 2, SHMEM_CMP_LE, 2) && !shmem_test(x + 2, SHMEM_CMP_LT, 2)); \
        CHECK(shmem_test_all_vector(x, 4, NULL, SHMEM_CMP_GE, values)); \
        CHECK(shmem_wait_until_any(x, 4, NULL, SHMEM_CMP_EQ, 0) == 1); \
        CHECK(shmem_wait_until_any_vector(x, 2, not_second, SHMEM_CMP_EQ, values) == 0); \
        CHECK(shmem_test_any_vector(x, 4, NULL, SHMEM_CMP_NE, values) == SIZE_MAX); \
        CHECK(shmem_wait_until_some(x, 4, at, NULL, SHMEM_CMP_EQ, 2) == 2 && at[0] + at[1] == 5); \
        CHECK(shmem_wait_until_some_vector(x, 4, at, not_second, SHMEM_CMP_EQ, values) == 3); \
        CHECK(shmem_test_some_vector(x, 4, at, NULL, SHMEM_CMP_LE, values) == 4); \
        /* Each word that holds gets its turn. */ \
        at[0] = shmem_test_any(x, 4, NULL, SHMEM_CMP_EQ, 2); \
        CHECK(at[0] + shmem_test_any(x, 4, NULL, SHMEM_CMP_EQ, 2) == 5); \
        shmem_wait_until_all(x, 4, none, SHMEM_CMP_EQ, 9); \
        CHECK(shmem_wait_until_any(x, 4, none, SHMEM_CMP_EQ, 9) == SIZE_MAX); \
        CHECK(shmem_wait_until_some(x, 0, at, NULL, SHMEM_CMP_EQ, 9) == 0); \
    }
#define CALL(T, N, A) wait##N(arena);
WAIT_TYPES(DEFINE, _)
/* clang-format on */

void test_waits(void *arena)
{
    long *const flag = arena;

    WAIT_TYPES(CALL, _)

    /* Nothing but the tests moves the put along. */
    clear(arena);
    if (me)
        while (!shmem_test(flag, SHMEM_CMP_EQ, 1))
            continue;
    shmem_p(flag, 1, right);
    shmem_wait(flag, 0);
    (shmem_wait_until)(flag, SHMEM_CMP_EQ, 1);
}

/* The signal waits for data that the owner's thread has yet to store, and a quiet covers it too. */
void test_signal_after_static_data(uint64_t *word_in_heap)
{
    static char data[1 << 16];
    static const char source[sizeof(data)];

    clear(word_in_heap);
    for (uint64_t round = 1; round <= 40; round++) {
        shmem_putmem_signal_nbi(data, source, round % 2 ? 8 : sizeof(data), word_in_heap, round,
                                SHMEM_SIGNAL_SET, right);
        shmem_quiet();
        CHECK(shmem_atomic_fetch(word_in_heap, right) == round);
    }
}
