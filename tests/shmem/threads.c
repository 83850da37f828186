/* Threads transfer, lock and reduce, while another makes segments come and go. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, ROUNDS = 25 };

struct shared {
    long lock;
    long guarded;
    long added;
    long words[THREADS];
    long double sums[THREADS];
};

static struct shared *shared;
static shmem_team_t teams[THREADS];

static void *work(void *argument)
{
    const intptr_t thread = (intptr_t)argument;
    long double *const sum = &shared->sums[thread];
    shmem_ctx_t ctx;

    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    for (long round = 1; round <= ROUNDS; round++) {
        shmem_atomic_inc(ctx, &shared->added, 0);
        /* Another thread's quiet must not let this one's return early. */
        long word = 0;

        shmem_p(ctx, &shared->words[thread], round, right);
        shmem_ctx_fence(ctx);
        shmem_get_nbi(ctx, &word, &shared->words[thread], 1, right);
        shmem_ctx_quiet(ctx);
        CHECK(word == round);
        if (round % 5)
            continue;
        shmem_set_lock(&shared->lock);
        shmem_p(&shared->guarded, shmem_g(&shared->guarded, 0) + 1, 0);
        shmem_clear_lock(&shared->lock);
        *sum = (long double)thread;
        shmem_sum_reduce(teams[thread], sum, sum, 1);
        CHECK(*sum == (long double)thread * npes);
    }
    shmem_ctx_destroy(ctx);
    return NULL;
}

void test_threads(void)
{
    pthread_t threads[THREADS];

    shared = shmem_calloc(1, sizeof(*shared));
    for (intptr_t i = 0; i < THREADS; i++) {
        CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &teams[i]));
        CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    }

    /* Running out of memory gives back the empty segments. */
    long *const block = shmem_malloc((size_t)5 << 20);

    shmem_p(block, 1, right);
    shmem_free(block);
    CHECK(!shmem_malloc((size_t)1 << 50) && !shmem_addr_accessible(block, me));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    shmem_barrier_all();
    CHECK(shmem_g(&shared->added, 0) == (long)npes * THREADS * ROUNDS);
    CHECK(shmem_g(&shared->guarded, 0) == (long)npes * THREADS * ROUNDS / 5);
}
