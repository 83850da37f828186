/* Ranks that die, or that disagree. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "coll/step.h"
#include "support/job.h"

static struct dowel_gmem *gmem;

ONE_NODE_TEST(a_holder_dies, 5)
{
    const int64_t one = 1;
    struct dowel_view *view;

    gmem = create(16);
    if (rank == 0)
        obtain(gmem, 24, 16, DOWEL_READWRITE);
    strict_barrier();
    if (rank == 0) {
        usleep(50000);
        die();
    }
    if (rank == 1)
        FAILS(dowel_obtain(gmem, 24, 8, DOWEL_READWRITE, &view), -ECONNRESET,
              "rank 0 died holding");
    else if (rank == 2)
        EXPECT_EQ(dowel_obtain(gmem, 0, 64, DOWEL_READWRITE, &view), -ECONNRESET);
    else if (rank == 3)
        EXPECT_EQ(dowel_accumulate(gmem, 32, &one, 1, DOWEL_INT64), -ECONNRESET);
    else
        EXPECT_EQ(dowel_fetch_add(gmem, 24, 1, NULL), -ECONNRESET);
    expect_prompt();

    /* The bytes beside it still work. */
    OK(dowel_release(obtain(gmem, 0, 24, DOWEL_READWRITE)));
    OK(dowel_fetch_add(gmem, 40, 1, NULL));
    FAILS(dowel_sync(gmem), -ECONNRESET, "rank 0 has died");
    EXPECT_EQ(dowel_gmem_destroy(gmem), -ECONNRESET);
    finalize_after_death();
}

static void *take_and_release(void *unused)
{
    OK(dowel_release(obtain(gmem, 0, 16, DOWEL_READWRITE)));
    return unused;
}

ONE_NODE_TEST(a_rank_that_dies_waiting_is_passed_over, 2)
{
    gmem = create(8);

    struct dowel_view *const view = rank ? NULL : obtain(gmem, 0, 16, DOWEL_READWRITE);

    strict_barrier();
    if (rank == 1) {
        start_waiter(gmem, take_and_release, NULL);
        start_waiter(gmem, take_and_release, NULL);
        await_sleeping_threads();
        die();
    }
    await_death();
    OK(dowel_release(view));
    OK(dowel_fetch_add(gmem, 8, 1, NULL));
    take_and_release(NULL);
    expect_prompt();
    finalize_after_death();
}

static void die_on_signal(int number)
{
    (void)number;
    die(); // NOLINT(bugprone-signal-handler): it calls only clock_gettime, getpid and kill
}

/* The source ends in a page that faults, so the death comes in the middle of the add. */
ONE_NODE_TEST(a_rank_dies_inside_an_accumulate, 4)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *const pages = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct dowel_view *view;

    gmem = create(4 * KIB);
    if (rank == 3) {
        OK(mprotect(pages + page, page, PROT_NONE));
        signal(SIGSEGV, die_on_signal);
        dowel_accumulate(gmem, 0, pages + page - 2 * KIB, 512, DOWEL_DOUBLE);
        EXPECT(!"reached");
    }
    await_death();
    if (rank == 0)
        FAILS(dowel_accumulate(gmem, 0, pages, 512, DOWEL_DOUBLE), -ECONNRESET,
              "rank 3 died while");
    else if (rank == 1)
        EXPECT_EQ(dowel_swap(gmem, 8, 1, NULL), -ECONNRESET);
    else
        EXPECT_EQ(dowel_obtain(gmem, 0, 8 * KIB, DOWEL_READWRITE, &view), -ECONNRESET);
    expect_prompt();
    OK(dowel_fetch_add(gmem, 4 * KIB, 1, NULL));
    finalize_after_death();
}

static void *die_soon(void *microseconds)
{
    usleep(*(const useconds_t *)microseconds);
    die();
}

/* Rank 2 is merely slow, and must not hide the death from rank 0. */
JOB_TEST(a_rank_dies_in_a_barrier, 3)
{
    static useconds_t delay = 50000;

    if (rank == 1)
        start_thread(die_soon, &delay);
    if (rank == 2) {
        await_flag(0);
        /* The others did arrive, so ahead of the news from another node it could rightly pass. */
        EVENTUALLY(dw_team_broken(world));
    }
    FAILS(dowel_barrier(world), -ECONNRESET, "rank 1 has died");
    expect_prompt();
    raise_flag(0);
    EXPECT_EQ(dowel_gmem_create(world, 8, NULL, &gmem), -ECONNRESET);
    finalize_after_death();
}

JOB_TEST(a_slow_rank_is_not_taken_for_dead, 3)
{
    gmem = create(8);

    struct dowel_view *const view = rank ? NULL : obtain(gmem, 0, 8, DOWEL_READWRITE);

    OK(dowel_barrier(world));
    if (rank == 0) {
        usleep(700000);
        OK(dowel_release(view));
    } else if (rank == 1) {
        OK(dowel_fetch_add(gmem, 0, 1, NULL));
    }
    OK(dowel_barrier(world));
}

JOB_TEST(a_forked_child_neither_acts_for_its_parent_nor_hides_its_death, 2)
{
    gmem = create(8);
    if (rank == 0) {
        EXPECT_EQ(dowel_barrier(world), -ECONNRESET);
        expect_prompt();
        raise_flag(1);
        finalize_after_death();
    } else if (fork() == 0) {
        alarm(10);
        FAILS(dowel_barrier(world), -EPERM, "forked child");
        EXPECT_EQ(dowel_fetch_add(gmem, 0, 1, NULL), -EPERM);
        EXPECT_EQ(dowel_finalize(world), -EPERM);
        raise_flag(0);
        await_flag(1);
        _exit(0);
    } else {
        await_flag(0);
        die();
    }
}

ONE_NODE_TEST(a_view_stays_good_on_a_broken_team, 2)
{
    gmem = create(8);
    strict_barrier();
    if (rank == 1)
        die();

    struct dowel_view *const view = obtain(gmem, 0, 16, DOWEL_READWRITE);

    EXPECT_EQ(dowel_gmem_destroy(gmem), -EBUSY);
    EXPECT_EQ(dowel_finalize(world), -EBUSY);
    OK(dowel_release(view));
    finalize_after_death();
}

static uint64_t seed;

static int work_until_error(uint64_t *random)
{
    static const int64_t terms[12];
    const uint64_t at = 8 * random_below(random, 12);
    struct dowel_view *view;
    int err = 0;

    for (int i = 0; !err && i < 30; i++) {
        const size_t count = 1 + random_below(random, 12 - at / 8);

        if (random_below(random, 2))
            err = dowel_accumulate(gmem, at, terms, count, DOWEL_INT64);
        else if (!(err = dowel_obtain(gmem, at, 8 * count, DOWEL_READWRITE, &view)))
            err = dowel_release(view);
    }
    return err ? err : dowel_gmem_resize(gmem, 32);
}

static void die_at_random(void)
{
    static useconds_t delay;
    uint64_t random = seed + (uint64_t)rank;
    int err;

    gmem = create(32);
    delay = (useconds_t)random_below(&random, 5000);
    strict_barrier();
    if (rank == (int)(seed % 3))
        start_thread(die_soon, &delay);
    while (!(err = work_until_error(&random)))
        continue;
    EXPECT_EQ(err, -ECONNRESET);
    expect_prompt();
    finalize_after_death();
}

static void a_rank_dies_at_a_random_moment(void **state)
{
    (void)state;
    for (int i = 0; i < 2 + affordable(10); i++, seed++)
        run_job(3, die_at_random);
}

JOB_TEST(a_death_that_parts_the_survivors_is_reported_as_a_death, 3)
{
    struct dowel_view *view;

    gmem = create(32);
    if (rank == 2)
        obtain(gmem, 0, 16, DOWEL_READWRITE);
    strict_barrier();
    if (rank == 2)
        die();
    EXPECT_EQ(dowel_obtain(gmem, 0, 16, DOWEL_READWRITE, &view), -ECONNRESET);
    EXPECT_EQ(rank == 0 ? dowel_barrier(world) : dowel_gmem_resize(gmem, 32), -ECONNRESET);
    finalize_after_death();
}

JOB_TEST(different_collectives_fail_on_all_ranks_for_good, 3)
{
    FAILS(rank == 1 ? dowel_barrier(world) : dowel_gmem_create(world, 8, NULL, &gmem), -EPROTO,
          "different collective calls");
    EXPECT_EQ(dowel_barrier(world), -EPROTO);
    EXPECT_EQ(dowel_finalize(world), -EPROTO);
    world = NULL;
}

/* The three ids are consecutive, so a plain sum of them would pass for the middle one's. */
JOB_TEST(destroying_different_memories_is_noticed, 3)
{
    struct dowel_gmem *all[3];

    for (int i = 0; i < 3; i++)
        all[i] = create(8);
    EXPECT_EQ(dowel_gmem_destroy(all[rank]), -EPROTO);
    EXPECT_EQ(dowel_finalize(world), -EPROTO);
    world = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_holder_dies),
        cmocka_unit_test(a_rank_that_dies_waiting_is_passed_over),
        cmocka_unit_test(a_rank_dies_inside_an_accumulate),
        cmocka_unit_test(a_rank_dies_in_a_barrier),
        cmocka_unit_test(a_slow_rank_is_not_taken_for_dead),
        cmocka_unit_test(a_forked_child_neither_acts_for_its_parent_nor_hides_its_death),
        cmocka_unit_test(a_view_stays_good_on_a_broken_team),
        cmocka_unit_test(a_rank_dies_at_a_random_moment),
        cmocka_unit_test(a_death_that_parts_the_survivors_is_reported_as_a_death),
        cmocka_unit_test(different_collectives_fail_on_all_ranks_for_good),
        cmocka_unit_test(destroying_different_memories_is_noticed),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
