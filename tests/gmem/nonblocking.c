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
    EXPECT_EQ(dowel_gmem_resize(gmem, 16), attaches ? -ENOTSUP : -EBUSY);
    if (rank == 0)
        OK(dowel_release(view));
    if (attaches)
        return;
    OK(dowel_gmem_resize(gmem, 16));
    OK(dowel_wait(gmem, request));
    EXPECT_EQ(read_word(gmem, 8), 0);
}

static void *add_one(void *offset)
{
    const int64_t one = 1;

    OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, *(uint64_t *)offset, &one, 1, DOWEL_INT64, NULL,
                           &request));
    return NULL;
}

/* Lock a word, and have another thread add 1 to it. */
static struct dowel_view *block_own_process(uint64_t offset)
{
    struct dowel_view *const own = obtain(gmem, offset, 8, DOWEL_READWRITE);

    join_thread(start_thread(add_one, &offset));
    return own;
}

static void wait_under_own_view(bool same_request)
{
    set_up();
    if (rank == 0)
        OK(dowel_release(view));
    OK(dowel_barrier(world));
    if (rank == 1) {
        view = same_request ? obtain(gmem, 8, 8, DOWEL_READWRITE) : block_own_process(8);
        EXPECT_EQ(dowel_wait(gmem, request), -EDEADLK);
        EXPECT_EQ(dowel_flush(gmem), -EDEADLK);
    }
    EXPECT_EQ(dowel_sync(gmem), -EDEADLK);
    if (rank == 1)
        OK(dowel_release(view));
    OK(dowel_sync(gmem));
    if (same_request)
        expect_sums();
    else
        EXPECT_EQ(read_word(gmem, 8), 12);
}

/* An owner on another node serves the first request at the release, before any later view. */
JOB_TEST(waiting_under_ones_own_later_view_is_an_error_that_loses_nothing, 2)
{
    if (!over_fabric() && !attaches)
        wait_under_own_view(true);
    wait_under_own_view(false);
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
    finalize_after_death();
}

/* Rank 0's views block set_up()'s request, and then one on the word at `foreign` as well. */
static void flush_behind_views(uint64_t own, uint64_t foreign)
{
    set_up();

    struct dowel_view *const third = rank ? NULL : obtain(gmem, foreign, 8, DOWEL_READWRITE);

    OK(dowel_barrier(world));
    if (rank == 1) {
        add_one(&foreign);

        struct dowel_view *const second = block_own_process(own);

        EXPECT_EQ(dowel_flush(gmem), -EDEADLK);
        OK(dowel_release(second));
    }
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

/* After the wide view, there is never a moment when neither of its two words is locked. */
JOB_TEST(a_wait_gets_past_views_that_take_turns_on_different_bytes, 2)
{
    const int64_t ones[2] = {1, 1};
    struct dowel_view *words[2] = {0};

    gmem = create(rank ? 0 : 16);
    view = rank ? NULL : obtain(gmem, 0, 16, DOWEL_READWRITE);
    OK(dowel_barrier(world));
    if (rank == 1) {
        OK(dowel_accumulate_at(gmem, 0, 0, ones, 2, DOWEL_INT64, NULL, &request));
        EXPECT_EQ(dowel_test(gmem, request), -EAGAIN);
    }
    OK(dowel_barrier(world));
    if (rank == 0) {
        OK(dowel_release(view));
        for (size_t i = 0; i < 2; i++)
            words[i] = obtain(gmem, 8 * i, 8, DOWEL_READWRITE);
    }
    OK(dowel_barrier(world));
    if (rank == 1) {
        OK(dowel_wait(gmem, request));
        raise_flag(1);
    }
    for (size_t turn = 0; rank == 0 && !flag_raised(1); turn++) {
        EXPECT(turn < 20000 && usleep(1000) == 0);
        OK(dowel_release(words[turn % 2]));
        words[turn % 2] = obtain(gmem, 8 * (turn % 2), 8, DOWEL_READWRITE);
    }
    if (rank == 0)
        OK(dowel_release(words[0]) || dowel_release(words[1]));
    OK(dowel_sync(gmem));
    EXPECT(read_word(gmem, 0) == 1 && read_word(gmem, 8) == 1);
}

JOB_TEST(a_request_of_another_object_is_refused, 2)
{
    struct dowel_request barrier;

    set_up();

    struct dowel_gmem *const first = gmem;
    struct dowel_view *const first_view = view;
    const struct dowel_request first_request = request;

    set_up();
    OK(dowel_barrier_start(world, &barrier));
    OK(dowel_barrier_wait(world, barrier));
    if (rank == 1) {
        FAILS(dowel_wait(first, request), -EINVAL, "never issued");
        EXPECT_EQ(dowel_test(gmem, first_request), -EINVAL);
        EXPECT_EQ(dowel_wait(gmem, barrier), -EINVAL);
        EXPECT_EQ(dowel_test(gmem, (struct dowel_request){request.id + 1}), -EINVAL);
        EXPECT_EQ(dowel_barrier_test(world, request), -EINVAL);
    } else {
        OK(dowel_release(view) || dowel_release(first_view));
    }
    OK(dowel_sync(first));
    OK(dowel_sync(gmem));
    expect_sums();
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
        cmocka_unit_test(a_wait_gets_past_views_that_take_turns_on_different_bytes),
        cmocka_unit_test(a_request_of_another_object_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
