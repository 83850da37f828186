/* What pools keep, and what they give back unasked. */
#include "pool/pool.h"
#include "support/fake_domain.h"
#include "support/job.h"
#include "util/clock.h"

static struct dowel_pool *pool;
static struct fake fake;
static uint64_t skipped;
static uint64_t stopped_at;

uint64_t __real_dw_now(void);
__typeof__(__real_dw_now) __wrap_dw_now;

uint64_t __wrap_dw_now(void)
{
    return (stopped_at ? stopped_at : __real_dw_now()) + skipped;
}

static void set_up(void)
{
    stopped_at = __real_dw_now();
    OK(dowel_pool_create(NULL, &pool));
    fake_open(&fake, (struct dowel_domain_ops){0});
    OK(dowel_pool_attach(pool, &fake.domain, 1, 0));
}

static void tear_down(void)
{
    OK(dowel_pool_destroy(pool));
    fake_close(&fake);
}

/* Frees them in a random order, so that the last ones lie in every arena. */
static void take_and_free(size_t count, size_t len)
{
    void *blocks[8192];
    uint64_t random = count;

    for (size_t i = 0; i < count; i++)
        OK(dowel_pool_alloc(pool, len, 0, &blocks[i]));
    while (count) {
        void **const chosen = &blocks[random_below(&random, count)];

        OK(dowel_pool_free(pool, *chosen));
        *chosen = blocks[--count];
    }
}

PROCESS_TEST(blocks_of_rising_length_leave_little_behind, 1)
{
    set_up();
    for (size_t len = MIB; len < 100 * MIB; len += MIB) {
        take_and_free(1, len);
        EXPECT(fake.bytes <= 32 * MIB);
    }
    tear_down();
}

PROCESS_TEST(a_thread_cache_does_not_keep_a_freed_pool_alive, 1)
{
    set_up();
    take_and_free(8192, 32 * KIB);
    EXPECT(fake.bytes <= 32 * MIB);
    tear_down();
}

static void expect_cycle_to_settle(size_t count, size_t len)
{
    set_up();
    take_and_free(count, len);
    take_and_free(count, len);

    const size_t pins = fake.pins;

    for (int round = 0; round < 5; round++)
        take_and_free(count, len);
    EXPECT_EQ(fake.pins, pins);
    /* Once the program has done without it for a while, it goes. */
    for (int period = 0; period < 3; period++) {
        skipped += 11 * DW_SECOND;
        take_and_free(1, 2 * MIB);
    }
    EXPECT(fake.bytes <= 36 * MIB);
    tear_down();
}

PROCESS_TEST(memory_that_is_needed_again_and_again_stays_pinned_until_that_ends, 1)
{
    expect_cycle_to_settle(1, 100 * MIB);
    expect_cycle_to_settle(2000, 64 * KIB);
}

enum { THREADS = 48 };

static pthread_barrier_t turn;
static pthread_barrier_t end;

static void *fill_cache_and_idle(void *unused)
{
    take_and_free(64, 64 * KIB);
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&end);
    return unused;
}

PROCESS_TEST(idle_threads_cache_a_bounded_amount_and_lose_it_in_time, 1)
{
    pthread_t threads[THREADS];

    set_up();
    pthread_barrier_init(&turn, NULL, 2);
    pthread_barrier_init(&end, NULL, THREADS + 1);
    for (size_t i = 0; i < THREADS; i++) {
        OK(pthread_create(&threads[i], NULL, fill_cache_and_idle, NULL));
        pthread_barrier_wait(&turn);
        EXPECT(pool->space.taken_bytes <= 20 * MIB);
    }
    EXPECT(pool->space.taken_bytes > 0 && fake.pins <= 8);
    skipped += 11 * DW_SECOND;
    take_and_free(1, 2 * MIB);
    EXPECT_EQ(pool->space.taken_bytes, 0);
    pthread_barrier_wait(&end);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    tear_down();
}

/* The last round runs while the main thread has the pool's lock. */
static void *work_in_rounds(void *unused)
{
    for (int round = 0; round < THREADS; round++) {
        take_and_free(2, MIB);
        pthread_barrier_wait(&turn);
    }
    pthread_barrier_wait(&end);
    pthread_barrier_wait(&end);
    take_and_free(2, MIB);
    return unused;
}

PROCESS_TEST(threads_at_work_keep_their_caches_however_many_they_are, 1)
{
    pthread_t threads[THREADS];

    set_up();
    pthread_barrier_init(&turn, NULL, THREADS);
    pthread_barrier_init(&end, NULL, THREADS + 1);
    for (size_t i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, work_in_rounds, NULL));
    pthread_barrier_wait(&end);
    pthread_mutex_lock(&pool->lock);
    EXPECT_EQ(pool->space.taken_bytes, THREADS * (2 * MIB));
    pthread_barrier_wait(&end);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_mutex_unlock(&pool->lock);
    tear_down();
}

JOB_TEST(views_of_rising_length_leave_little_behind, 1)
{
    struct dowel_gmem *const gmem = create(32 * MIB);
    struct dowel_pool_stats stats = {.size = sizeof(stats)};

    for (size_t len = 2 * MIB; len < 32 * MIB; len += 2 * MIB)
        OK(dowel_release(obtain(gmem, 0, len, DOWEL_READONLY)));
    OK(dowel_pool_query(dowel_team_pool(world), &stats));
    EXPECT(stats.arena_bytes <= 36 * MIB && stats.peak_arena_bytes <= 68 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_of_rising_length_leave_little_behind),
        cmocka_unit_test(a_thread_cache_does_not_keep_a_freed_pool_alive),
        cmocka_unit_test(memory_that_is_needed_again_and_again_stays_pinned_until_that_ends),
        cmocka_unit_test(idle_threads_cache_a_bounded_amount_and_lose_it_in_time),
        cmocka_unit_test(threads_at_work_keep_their_caches_however_many_they_are),
        cmocka_unit_test(views_of_rising_length_leave_little_behind),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
