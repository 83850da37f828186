/* Non-blocking accumulates that meet another rank's view. */
#include "support/job.h"

static struct dowel_gmem *gmem;
static struct dowel_view *view;
static struct dowel_request request;

/* Rank 0 locks the second word and sets it to 10. Rank 1 then adds 1 to all four. */
static void set_up(void)
{
    int64_t terms[4] = {-1, -1, -1, -1};
    const int64_t scale = -1;
    const struct dowel_dim words = {4, 8, 8};

    gmem = create(16);
    if (rank == 0) {
        view = obtain(gmem, 8, 8, DOWEL_READWRITE);
        *(int64_t *)dowel_view_data(view) = 10;
    }
    OK(dowel_barrier(world));
    if (rank == 1) {
        OK(dowel_accumulate_strided(gmem, DOWEL_GLOBAL, 0, terms, 1, &words, 1, DOWEL_INT64, &scale,
                                    &request));
        memset(terms, 0x55, sizeof(terms));
        EXPECT_EQ(dowel_test(gmem, request), -EAGAIN);
    }
    OK(dowel_barrier(world));
}

static void expect_sums(void)
{
    for (uint64_t at = 0; at < 32; at += 8)
        EXPECT_EQ(read_word(gmem, at), at == 8 ? 11 : 1);
}

JOB_TEST(test_completes_it_after_the_release, 2)
{
    int err;

    set_up();
    if (rank == 0) {
        OK(dowel_release(view));
        return;
    }
    while ((err = dowel_test(gmem, request)) == -EAGAIN)
        usleep(100);
    OK(err);
    OK(dowel_test(gmem, request));
    OK(dowel_wait(gmem, request));
    expect_sums();
}

static void *wait_for_it(void *flush)
{
    OK(flush ? dowel_flush(gmem) : dowel_wait(gmem, request));
    expect_sums();
    return NULL;
}

JOB_TEST(other_threads_may_wait_and_flush_at_once, 2)
{
    set_up();
    if (rank == 0) {
        await_flag(0);
        OK(dowel_release(view));
        return;
    }

    const pthread_t waiter = start_waiter(gmem, wait_for_it, NULL);
    const pthread_t flusher = start_waiter(gmem, wait_for_it, &request);

    EXPECT_EQ(dowel_test(gmem, request), -EAGAIN);
    raise_flag(0);
    join_thread(waiter);
    join_thread(flusher);
}

JOB_TEST(sync_completes_it, 2)
{
    set_up();
    if (rank == 0)
        OK(dowel_release(view));
    OK(dowel_sync(gmem));
    expect_sums();
}

JOB_TEST(destroy_and_resize_report_the_view_and_do_not_wait_for_it, 2)
{
    set_up();
    EXPECT_EQ(dowel_gmem_destroy(gmem), -EBUSY);
    EXPECT_EQ(dowel_gmem_resize(gmem, 16), -EBUSY);
    if (rank == 0)
        OK(dowel_release(view));
    OK(dowel_gmem_resize(gmem, 16));
    OK(dowel_wait(gmem, request));
    EXPECT_EQ(read_word(gmem, 8), 0);
}

JOB_TEST(waiting_under_ones_own_later_view_is_an_error_that_loses_nothing, 2)
{
    set_up();
    if (rank == 0)
        OK(dowel_release(view));
    OK(dowel_barrier(world));
    if (rank == 1) {
        view = obtain(gmem, 8, 8, DOWEL_READWRITE);
        EXPECT_EQ(dowel_wait(gmem, request), -EDEADLK);
        EXPECT_EQ(dowel_flush(gmem), -EDEADLK);
    }
    EXPECT_EQ(dowel_sync(gmem), -EDEADLK);
    if (rank == 1)
        OK(dowel_release(view));
    OK(dowel_sync(gmem));
    expect_sums();
}

FATAL_TEST(a_dead_holder_ends_test_wait_and_flush, 2)
{
    int err;

    set_up();
    if (rank == 0)
        die();
    while ((err = dowel_test(gmem, request)) == -EAGAIN)
        usleep(100);
    FAILS(err, -ECONNRESET, "rank 0");
    EXPECT_EQ(dowel_wait(gmem, request), -ECONNRESET);
    EXPECT_EQ(dowel_flush(gmem), -ECONNRESET);
    expect_prompt();
    finalize_bereaved();
}

/* Rank 0's view blocks set_up()'s request, and then one on the word at `foreign` as well. */
static void flush_behind_views(uint64_t own, uint64_t foreign)
{
    const int64_t one = 1;
    struct dowel_request later;

    set_up();

    struct dowel_view *const third = rank ? NULL : obtain(gmem, foreign, 8, DOWEL_READWRITE);
    struct dowel_view *second = rank ? NULL : obtain(gmem, own, 8, DOWEL_READWRITE);

    OK(dowel_barrier(world));
    if (rank == 1) {
        OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, foreign, &one, 1, DOWEL_INT64, NULL, &later));
        OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, own, &one, 1, DOWEL_INT64, NULL, &later));
    }
    OK(dowel_barrier(world));
    if (rank == 1) {
        second = obtain(gmem, own, 8, DOWEL_READWRITE);
        EXPECT_EQ(dowel_flush(gmem), -EDEADLK);
    }
    OK(dowel_release(second));
    OK(dowel_barrier(world));
    if (rank == 0)
        OK(dowel_release(view) || dowel_release(third));
    OK(dowel_sync(gmem));
    EXPECT(read_word(gmem, 8) == 11 && read_word(gmem, own) == 2 && read_word(gmem, foreign) == 2);
    OK(dowel_gmem_destroy(gmem));
}

JOB_TEST(flush_finds_its_own_view_behind_another_threads, 2)
{
    flush_behind_views(24, 16);
    flush_behind_views(0, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_completes_it_after_the_release),
        cmocka_unit_test(other_threads_may_wait_and_flush_at_once),
        cmocka_unit_test(sync_completes_it),
        cmocka_unit_test(destroy_and_resize_report_the_view_and_do_not_wait_for_it),
        cmocka_unit_test(waiting_under_ones_own_later_view_is_an_error_that_loses_nothing),
        cmocka_unit_test(a_dead_holder_ends_test_wait_and_flush),
        cmocka_unit_test(flush_finds_its_own_view_behind_another_threads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
