#include "check.h"

static shmem_ctx_t ctx;

/* Each call writes the right neighbour's elements, and leaves those between alone. */
/* clang-format off */
#define DEFINE(T, N, A) \
    static void transfer##N(T *x) \
    { \
        const T out[] = {(T)(me + 1), (T)(me + 11)}; \
        const T a = (T)(left + 1), b = (T)(left + 11); \
        const T expected[] = {a, 0, a, b, 0, a, b, a, 0, b, a, b, a, b, 0}; \
        uint64_t *const signal = (uint64_t *)(x + 32); \
        T in[8] = {0}; \
        bool same = true; \
        \
        clear(x); \
        shmem##N##_p(x, out[0], right); \
        shmem_put(ctx, x + 2, out, 2, right); \
        shmem_put_nbi(x + 5, out, 2, right); \
        shmem_ctx##N##_iput(ctx, x + 7, out, 2, 1, 2, right); \
        shmem_fence(); \
        shmem_put_signal(x + 10, out, 2, signal, 5, SHMEM_SIGNAL_SET, right); \
        shmem_fence(); \
        shmem_put_signal_nbi(ctx, x + 12, out, 2, signal, 2, SHMEM_SIGNAL_ADD, right); \
        CHECK(shmem_signal_wait_until(signal, SHMEM_CMP_GT, 5) == 7); \
        CHECK(shmem_signal_fetch(signal) == 7); \
        shmem_barrier_all(); \
        for (int i = 0; i < 15; i++) \
            same &= x[i] == expected[i]; \
        in[0] = shmem_g(ctx, (const T *)x + 2, right); \
        in[1] = shmem##N##_g(x + 3, right); \
        shmem_get(in + 2, x + 2, 2, right); \
        shmem##N##_get_nbi(in + 4, x + 5, 2, right); \
        shmem_iget(in + 6, x + 7, 1, 2, 2, right); \
        shmem_quiet(); \
        for (int i = 0; i < 8; i++) \
            same &= in[i] == out[i % 2]; \
        CHECK(same); \
    }
#define CALL(T, N, A) transfer##N(arena);
RMA_TYPES(DEFINE, _)

#define SIZED(B) \
    clear(x); \
    shmem_put##B(x, out, 2, right); \
    shmem_iput##B(x + 64, out, 2, 1, 2, right); \
    shmem_barrier_all(); \
    shmem_get##B(in, x, 2, right); \
    shmem_iget##B(in + 32, x + 64, 1, 2, 2, right); \
    CHECK(!memcmp(in, out, B / 4) && !memcmp(in + 32, out, B / 4) && !x[B / 4] && !x[64 + B / 8]);
/* clang-format on */

static void sized(char *x)
{
    char out[32];
    char in[64];

    for (int i = 0; i < 32; i++)
        out[i] = (char)(1 + i + me);
    SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
}

static void strides_of_any_sign(int *x)
{
    int out[32];

    for (int i = 0; i < 32; i++)
        out[i] = 100 * me + i + 1;
    for (ptrdiff_t dst = -2; dst <= 2; dst += 4) {
        for (ptrdiff_t sst = -3; sst <= 3; sst += 3) {
            int in[32] = {0};

            clear(x);
            shmem_iput(x + 16, out + 16, dst, sst, 5, right);
            shmem_barrier_all();
            shmem_iget(in + 16, x + 16, -dst, dst, 5, right);
            for (ptrdiff_t i = 0; i < 5; i++) {
                CHECK(x[16 + i * dst] == 100 * left + 17 + i * sst && !x[17 + i * dst]);
                CHECK(in[16 - i * dst] == out[16 + i * sst]);
            }
        }
    }
}

/* The flag is on the heap, where a plain store could overtake a message. */
static void fence_orders(long *x)
{
    long *const flag = shmem_calloc(1, sizeof(*flag));

    clear(x);
    for (long round = 1; round <= 20; round++) {
        shmem_p(x + round, round, right);
        shmem_atomic_add(x, 1, right);
        shmem_fence();
        shmem_p(flag, round, right);
        shmem_wait_until(flag, SHMEM_CMP_GE, round);
        CHECK(x[round] == round && __atomic_load_n(x, __ATOMIC_RELAXED) >= round);
    }
    shmem_free(flag);
}

void test_transfers(void *arena)
{
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    RMA_TYPES(CALL, _)
    sized(arena);
    strides_of_any_sign(arena);
    fence_orders(arena);
    shmem_putmem(NULL, NULL, 0, right);
    shmem_getmem_nbi(NULL, NULL, 0, right);
    shmem_iput64(NULL, NULL, 1, 1, 0, right);
    shmem_ctx_destroy(ctx);
}
