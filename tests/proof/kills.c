/* Kills a random rank at a random moment. The others must get an error, and never a wrong result.
 * Usage: test_proof_kills [TIMES] */
#include <signal.h>
#include <time.h>

#include "holdings.h"
#include "support/job.h"

enum { RANKS = 3, WORDS = 1024 };

static int times = 12;
static int victim;
static long delay_ns;
static uint64_t seed;
static _Atomic long *deaths_seen_by; /* Init, and the calls after it. */

static void schedule_death(void)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    const struct itimerspec when = {.it_value.tv_nsec = delay_ns};
    timer_t timer;

    expect_to_be_killed();
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &when, NULL));
}

/* All the words grow together, across two parts, so a torn update shows. */
static int update(struct dowel_gmem *gmem, bool by_view, int64_t *least)
{
    const uint64_t offset = dowel_gmem_offset(gmem, 1) - WORDS * sizeof(int64_t) / 2;
    struct dowel_view *view;
    int err;

    if (!by_view) {
        int64_t before;

        err = dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 2), 1, &before);
        EXPECT(err || before >= least[1]);
        least[1] = err ? 0 : before + 1;
        return err;
    }
    if ((err = dowel_obtain(gmem, offset, WORDS * sizeof(int64_t), DOWEL_READWRITE, &view)))
        return err;

    int64_t *const words = dowel_view_data(view);
    const int64_t first = words[0];

    EXPECT(first >= least[0]);
    for (int i = 0; i < WORDS; i++)
        EXPECT_EQ(words[i]++, first);
    least[0] = first + 1;
    return dowel_release(view);
}

static int reduce(size_t count, int64_t round)
{
    static int64_t values[16 * WORDS];

    for (size_t i = 0; i < count; i++)
        values[i] = round + rank;

    const int err = dowel_allreduce(world, values, values, count, DOWEL_INT64, DOWEL_SUM);

    for (size_t i = 0; !err && i < count; i++)
        EXPECT_EQ(values[i], RANKS * round + RANKS * (RANKS - 1) / 2);
    return err;
}

static int one_round(int64_t round)
{
    static const int64_t terms[WORDS] = {1, [WORDS - 1] = 1};
    uint64_t random = seed + (uint64_t)(round * RANKS + rank);
    int64_t least[2] = {0};
    int64_t sums[WORDS];
    struct dowel_gmem *gmem;
    int err = dowel_gmem_create(world, 4 * sizeof(terms), NULL, &gmem);

    for (int i = 0; !err && i < 8; i++)
        err = update(gmem, random_below(&random, 2), least);
    if (err || (err = dowel_accumulate(gmem, 0, terms, WORDS, DOWEL_INT64)) ||
        (err = dowel_sync(gmem)) || (err = dowel_get(gmem, 0, sums, sizeof(sums))))
        return err;
    EXPECT(sums[0] == RANKS && sums[1] == 0 && sums[WORDS - 1] == RANKS);
    err = reduce(round % 2 ? 1 : 16 * WORDS, round);
    return err ? err : dowel_gmem_destroy(gmem);
}

static void work_until_somebody_dies(void)
{
    const struct dowel_init_opts opts = job_opts();
    const long descriptors = count_own_descriptors();
    const bool early = seed % 4 == 0;

    if (rank == victim && early)
        schedule_death();

    int err = dowel_init(&opts, &world);

    if (rank == victim && !early)
        schedule_death();
    deaths_seen_by[!err]++;
    for (int64_t round = 0; !err; round++)
        err = one_round(round);
    EXPECT(rank != victim);
    EXPECT(err == -ECONNRESET || (!world && err == -EHOSTUNREACH));
    if (world)
        finalize_after_death();
    EXPECT_EQ(count_own_descriptors(), descriptors);
}

static void no_hang_no_wrong_result_and_nothing_left(void **state)
{
    uint64_t random = test_seed();

    (void)state;
    deaths_seen_by = shared_alloc(2 * sizeof(*deaths_seen_by));
    for (int i = 0; i < times; i++) {
        seed = random_next(&random);
        victim = (int)random_below(&random, RANKS);
        delay_ns = 1 + (long)random_below(&random, over_fabric() ? 40000000 : 4000000);
        run_processes(RANKS, work_until_somebody_dies);
    }
    print_message("%d kills; %ld ranks learnt of one in dowel_init\n", times,
                  (long)deaths_seen_by[0]);
    assert_true(deaths_seen_by[1] > 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_hang_no_wrong_result_and_nothing_left)};

    if (argc > 1)
        times = atoi(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
