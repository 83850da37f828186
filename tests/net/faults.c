/* Ranks on other nodes that die, stop, or merely take long. Each rank is a node. */
#include <signal.h>

#include "support/job.h"

static struct dowel_gmem *gmem;
static const int64_t one = 1;

JOB_TEST(an_owner_dies, 6)
{
    static char bytes[MIB];
    const struct dowel_dim dim = {4, 8, 16};
    struct dowel_request request;
    struct dowel_view *view;
    int64_t sum;
    int err = 0;

    gmem = create(rank <= 1 ? MIB : 0);
    strict_barrier();
    if (rank == 0) {
        usleep(20000);
        die();
    }
    while (!err) {
        if (rank == 1)
            err = dowel_get(gmem, 0, bytes, MIB);
        else if (rank == 2)
            err = dowel_put(gmem, 0, bytes, MIB);
        else if (rank == 3 && !(err = dowel_get_strided(gmem, 0, 0, bytes, 8, &dim, 1, &request)))
            err = dowel_wait(gmem, request);
        else if (rank == 4 && !(err = dowel_put(gmem, 0, &one, 8)))
            err = dowel_flush(gmem);
        else if (rank == 5 && !(err = dowel_obtain(gmem, 0, 8, DOWEL_READWRITE, &view)))
            err = dowel_release(view);
    }
    FAILS(err, -ECONNRESET, "has died");
    expect_prompt();
    EXPECT_EQ(dowel_fetch_add(gmem, 8, 1, NULL), -ECONNRESET);

    /* The other parts still work. */
    OK(dowel_fetch_add(gmem, MIB, 1, NULL));
    count_to(0, 5);
    /* TSan would take a plain read by the owner for a race with its helper. */
    OK(dowel_fetch_add(gmem, MIB, 0, &sum));
    EXPECT_EQ(sum, 5);
    count_to(1, 5);
    finalize_after_death();
}

JOB_TEST(a_put_that_returned_and_never_arrived_fails_the_flush, 2)
{
    gmem = create(8);

    if (rank == 1)
        expect_to_be_killed();

    const pid_t owner = pid_of(1);

    if (rank == 1)
        pause();
    stop_process(owner);
    OK(dowel_put(gmem, 8, &one, 8));
    OK(kill(owner, SIGKILL));
    FAILS(dowel_flush(gmem), -ECONNRESET, "an earlier put or release failed");
    EXPECT_EQ(dowel_flush(gmem), -ECONNRESET);
    finalize_after_death();
}

JOB_TEST(a_holder_dies_and_its_owners_live, 6)
{
    struct dowel_request request;
    struct dowel_view *view;

    gmem = create(rank == 1 || rank == 2 ? 32 : 0);
    if (rank == 0)
        obtain(gmem, 24, 16, DOWEL_READWRITE);
    OK(dowel_flush(gmem));
    strict_barrier();
    if (rank == 0) {
        usleep(50000);
        die();
    }
    if (rank == 1 || rank == 3)
        FAILS(dowel_obtain(gmem, 24, 8, DOWEL_READWRITE, &view), -ECONNRESET,
              "rank 0 died holding");
    else if (rank == 2)
        EXPECT_EQ(dowel_obtain(gmem, 0, 64, DOWEL_READWRITE, &view), -ECONNRESET);
    else if (rank == 4)
        EXPECT_EQ(dowel_fetch_add(gmem, 32, 1, NULL), -ECONNRESET);
    else if (!dowel_accumulate_at(gmem, 2, 0, &one, 1, DOWEL_INT64, NULL, &request))
        EXPECT_EQ(dowel_wait(gmem, request), -ECONNRESET);
    expect_prompt();
    OK(dowel_release(obtain(gmem, 0, 24, DOWEL_READWRITE)));
    OK(dowel_fetch_add(gmem, 40, 1, NULL));
    count_to(0, 5);
    finalize_after_death();
}

static void *take_and_release(void *unused)
{
    OK(dowel_release(obtain(gmem, 0, 16, DOWEL_READWRITE)));
    return unused;
}

JOB_TEST(a_rank_that_dies_waiting_is_passed_over, 3)
{
    gmem = create(rank < 2 ? 8 : 0);

    struct dowel_view *const view = rank ? NULL : obtain(gmem, 0, 16, DOWEL_READWRITE);

    strict_barrier();
    if (rank == 2) {
        start_waiter(gmem, take_and_release, NULL);
        start_waiter(gmem, take_and_release, NULL);
        await_sleeping_threads();
        die();
    }
    await_death();
    if (view)
        OK(dowel_release(view));
    OK(dowel_fetch_add(gmem, 8, 1, NULL));
    take_and_release(NULL);
    expect_prompt();
    count_to(0, 2);
    finalize_after_death();
}

/* Ranks 2 and 3 never talk to the dead, and the one that would have noticed dies with them. */
JOB_TEST(neighbours_that_die_together_are_all_noticed, 7)
{
    struct dowel_team *pair;

    OK(dowel_team_split(world,
                        rank == 2 || rank == 6   ? 0
                        : rank == 3 || rank == 5 ? 1
                                                 : -1,
                        0, &pair));
    strict_barrier();
    if (rank >= 4)
        die();
    if (pair) {
        FAILS(dowel_barrier(pair), -ECONNRESET, "rank 1 has died");
        expect_prompt();
    }
    count_to(1, 4);
    finalize_after_death();
}

static void join_with_timeout(const char *seconds)
{
    const struct dowel_init_opts opts = job_opts();

    setenv("DOWEL_TIMEOUT", seconds, 1);
    OK(dowel_init(&opts, &world));
}

PROCESS_TEST(a_rank_that_computes_past_the_timeout_is_not_taken_for_dead, 3)
{
    join_with_timeout("1");
    gmem = create(8);

    struct dowel_view *const view = rank ? NULL : obtain(gmem, 8, 8, DOWEL_READWRITE);

    OK(dowel_barrier(world));
    if (rank == 0) {
        for (const time_t end = time(NULL) + 3; time(NULL) < end;)
            continue;
        OK(dowel_release(view));
    } else if (rank == 2) {
        OK(dowel_fetch_add(gmem, 8, 1, NULL));
    }
    OK(dowel_barrier(world));
}

/* Its answer comes after the error, when the buffer is the program's again. */
PROCESS_TEST(a_get_that_timed_out_never_touches_its_buffer, 2)
{
    static char bytes[MIB];

    join_with_timeout("1");
    gmem = create(MIB);
    memset(dowel_gmem_local(gmem), 1, MIB);

    const pid_t owner = pid_of(1);

    if (rank == 0) {
        stop_process(owner);
        FAILS(dowel_get(gmem, MIB, bytes, MIB), -ECONNRESET, "DOWEL_TIMEOUT");
        continue_process(owner);
        await_flag(1);
        expect_filled(bytes, MIB, 0);
    } else {
        EXPECT_EQ(dowel_barrier(world), -ECONNRESET);
        raise_flag(1);
    }
    finalize_after_death();
}

/* Rank 0 gives up on rank 1, which then wakes and finds nobody answering. */
PROCESS_TEST(a_rank_that_was_taken_for_dead_takes_no_other_with_it, 3)
{
    struct dowel_team *pair;

    join_with_timeout("1");
    OK(dowel_team_split(world, rank == 1 ? -1 : 0, 0, &pair));
    gmem = create(8);

    const pid_t sleeper = pid_of(1);

    if (rank == 0) {
        stop_process(sleeper);
        EXPECT_EQ(dowel_fetch_add(gmem, 8, 1, NULL), -ECONNRESET);
        usleep(300000);
        continue_process(sleeper);
        raise_flag(0);
    } else if (rank == 1) {
        await_flag(0);
        EXPECT_EQ(dowel_fetch_add(gmem, 16, 1, NULL), -ECONNRESET);
        usleep(300000);
        raise_flag(1);
    }
    await_flag(1);
    if (pair) {
        EXPECT_EQ(read_word(gmem, 16), 0);
        OK(dowel_barrier(pair));
    }
    count_to(0, 3);
    finalize_after_death();
}

JOB_TEST(a_flush_that_fails_still_ends_the_other_requests, 3)
{
    static char bytes[8 * MIB];
    struct dowel_request request;
    int64_t word;

    gmem = create(rank == 2 ? sizeof(bytes) : 8);
    memset(dowel_gmem_local(gmem), 1, dowel_gmem_size(gmem, rank));
    if (rank == 1)
        expect_to_be_killed();

    const pid_t victim = pid_of(1);

    if (rank == 1)
        pause();
    if (rank == 0) {
        stop_process(victim);
        OK(dowel_get_at(gmem, 1, 0, &word, 8, &request));
        OK(kill(victim, SIGKILL));
        EXPECT_EQ(dowel_wait(gmem, request), -ECONNRESET);
        OK(dowel_get_at(gmem, 2, 0, bytes, sizeof(bytes), &request));
        EXPECT_EQ(dowel_flush(gmem), -ECONNRESET);
        EXPECT_EQ(bytes[sizeof(bytes) - 1], 1);
    }
    count_to(0, 2);
    finalize_after_death();
}

/* No survivor is a power of two away from the other. */
JOB_TEST(two_survivors_learn_of_every_death, 8)
{
    struct dowel_view *view;

    gmem = create(rank == 3 ? 8 : 0);
    if (rank == 1)
        obtain(gmem, 0, 8, DOWEL_READWRITE);
    strict_barrier();
    if (rank != 0 && rank != 3)
        die();
    EXPECT_EQ(dowel_obtain(gmem, 0, 8, DOWEL_READWRITE, &view), -ECONNRESET);
    count_to(1, 2);
    finalize_after_death();
}

/* Ranks 0 and 1 share a node. */
static void wait_behind_a_lock_that_nobody_serves(void)
{
    struct dowel_view *view = NULL;

    gmem = create(8);
    if (rank == 2)
        view = obtain(gmem, 0, 8, DOWEL_READWRITE);
    strict_barrier();
    if (rank == 3)
        die();
    EXPECT_EQ(dowel_barrier(world), -ECONNRESET);
    if (rank == 0)
        EXPECT_EQ(dowel_gmem_destroy(gmem), -ECONNRESET);
    if (rank == 1)
        EXPECT_EQ(dowel_fetch_add(gmem, 0, 1, NULL), -ECONNRESET);
    count_to(1, 3);
    if (view)
        dowel_release(view);
    finalize_after_death();
}

static void an_owner_that_gives_up_a_memory_fails_those_in_line(void **state)
{
    (void)state;
    ranks_per_node = 2;
    run_job(4, wait_behind_a_lock_that_nobody_serves);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_owner_dies),
        cmocka_unit_test(a_put_that_returned_and_never_arrived_fails_the_flush),
        cmocka_unit_test(a_holder_dies_and_its_owners_live),
        cmocka_unit_test(a_rank_that_dies_waiting_is_passed_over),
        cmocka_unit_test(neighbours_that_die_together_are_all_noticed),
        cmocka_unit_test(a_rank_that_computes_past_the_timeout_is_not_taken_for_dead),
        cmocka_unit_test(a_get_that_timed_out_never_touches_its_buffer),
        cmocka_unit_test(a_rank_that_was_taken_for_dead_takes_no_other_with_it),
        cmocka_unit_test(a_flush_that_fails_still_ends_the_other_requests),
        cmocka_unit_test(two_survivors_learn_of_every_death),
        cmocka_unit_test(an_owner_that_gives_up_a_memory_fails_those_in_line),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
