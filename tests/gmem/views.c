/* Views and their locks. */
#include "support/job.h"

static struct dowel_gmem *gmem;

struct range {
    uint64_t offset;
    size_t len;
    int64_t digit;
};

/* Appends its digit to the range's last word, which so records the order of service. */
static void *append_digit(void *arg)
{
    const struct range *const range = arg;
    struct dowel_view *const view = obtain(gmem, range->offset, range->len, DOWEL_READWRITE);
    int64_t *const word = (int64_t *)dowel_view_data(view) + range->len / 8 - 1;

    *word = *word * 10 + range->digit;
    OK(dowel_release(view));
    return NULL;
}

static void *add_digit(void *arg)
{
    const struct range *const range = arg;

    if (range->digit % 2)
        OK(dowel_accumulate(gmem, range->offset, &range->digit, 1, DOWEL_INT64));
    else
        OK(dowel_fetch_add(gmem, range->offset, range->digit, NULL));
    return NULL;
}

JOB_TEST(a_view_is_a_private_copy_written_back_by_its_mode, 2)
{
    gmem = create(6 * KIB);
    if (rank)
        return;
    /* Inside a part and across two; with a small copy and a large one. */
    for (size_t len = 100; len < 12 * KIB; len *= 10) {
        static char got[12 * KIB];
        struct dowel_view *view = obtain(gmem, 1, len, DOWEL_WRITEONLY);

        EXPECT_EQ((uintptr_t)dowel_view_data(view) % 64, 0);
        memset(dowel_view_data(view), 'w', len);
        OK(dowel_release(view));

        view = obtain(gmem, 1, len, DOWEL_READONLY);
        expect_filled(dowel_view_data(view), len, 'w');
        memset(dowel_view_data(view), 'r', len);
        OK(dowel_release(view));

        view = obtain(gmem, 1, len, DOWEL_READWRITE);
        expect_filled(dowel_view_data(view), len, 'w');
        memset(dowel_view_data(view), 'x', len);
        OK(dowel_get(gmem, 1, got, len));
        expect_filled(got, len, 'w');
        OK(dowel_release(view));

        OK(dowel_get(gmem, 0, got, len + 2));
        expect_filled(got + 1, len, 'x');
        EXPECT(got[0] == 0 && got[len + 1] == 0);
    }
}

JOB_TEST(a_direct_view_is_the_memory_unless_it_spans_owners, 2)
{
    gmem = create(16);

    struct dowel_view *view =
        obtain(gmem, (size_t)16 * rank + 1, 2, DOWEL_READWRITE | DOWEL_DIRECT);

    EXPECT(dowel_view_data(view) == (char *)dowel_gmem_local(gmem) + 1);
    EXPECT_EQ(dowel_fetch_add(gmem, (size_t)16 * rank, 1, NULL), -EDEADLK);
    OK(dowel_release(view));
    if (rank == 0) {
        view = obtain(gmem, 8, 16, DOWEL_WRITEONLY | DOWEL_DIRECT);
        memset(dowel_view_data(view), 0xff, 16);
        OK(dowel_release(view));
    }
    OK(dowel_sync(gmem));
    EXPECT(read_word(gmem, 8) == -1 && read_word(gmem, 16) == -1);
}

/* Any wait here would never end. */
JOB_TEST(a_lock_covers_exactly_its_bytes_and_only_updates, 2)
{
    const int32_t one = 1;
    char bytes[16] = {0};

    gmem = create(64);

    struct dowel_view *const held = rank == 0 ? obtain(gmem, 12, 7, DOWEL_READWRITE) : NULL;

    OK(dowel_barrier(world));
    if (rank == 1) {
        OK(dowel_release(obtain(gmem, 0, 12, DOWEL_READWRITE)));
        OK(dowel_release(obtain(gmem, 19, 100, DOWEL_READWRITE)));
        OK(dowel_release(obtain(gmem, 15, 0, DOWEL_READWRITE)));
        OK(dowel_accumulate(gmem, 8, &one, 1, DOWEL_INT32));
        OK(dowel_fetch_add32(gmem, 20, 1, NULL));
        OK(dowel_get(gmem, 8, bytes, 16));
        OK(dowel_put(gmem, 8, bytes, 16));
        OK(dowel_release(obtain(gmem, 12, 7, DOWEL_READONLY)));
        OK(dowel_release(obtain(gmem, 12, 7, DOWEL_WRITEONLY)));
    }
    OK(dowel_barrier(world));
    if (held)
        OK(dowel_release(held));
}

/* Rank 0 holds `held`, and the others join the line for their own ranges, from the last rank down.
 */
static void serve_in_line(struct range held, struct range mine, void *(*waiter)(void *))
{
    struct dowel_view *const view =
        rank ? NULL : obtain(gmem, held.offset, held.len, DOWEL_READWRITE);
    pthread_t thread = {0};

    for (int next = nranks - 1; next >= 0; next--) {
        OK(dowel_barrier(world));
        if (rank == next && view)
            OK(dowel_release(view));
        else if (rank == next)
            thread = start_waiter(gmem, waiter, &mine);
    }
    if (!view)
        join_thread(thread);
    OK(dowel_sync(gmem));
}

JOB_TEST(equal_ranges_are_served_in_turn, 6)
{
    const struct range inside = {8, 8, rank};
    const struct range spanning = {8, 48, rank};

    gmem = create(rank == 1 ? 0 : 16);
    serve_in_line(inside, inside, append_digit);
    EXPECT_EQ(read_word(gmem, 8), 54321);
    serve_in_line(spanning, spanning, append_digit);
    EXPECT_EQ(read_word(gmem, 48), 54321);
}

JOB_TEST(an_older_claim_on_two_parts_goes_before_a_younger_on_one, 5)
{
    const struct range both = {0, 16, rank};
    const struct range second = {8, 8, rank};

    gmem = create(8);
    serve_in_line(both, rank % 2 ? second : both, append_digit);
    EXPECT_EQ(read_word(gmem, 8), 4321);
}

JOB_TEST(accumulates_and_atomics_wait_their_turn_too, 5)
{
    const struct range word = {0, 8, rank};

    gmem = create(8);
    serve_in_line(word, word, rank == 4 || rank == 1 ? add_digit : append_digit);
    EXPECT_EQ(read_word(gmem, 0), 432 + 1);
}

JOB_TEST(a_waiting_claim_delays_nobody, 3)
{
    struct range all = {0, 24, 7};
    struct range last_two = {8, 16, 8};

    gmem = create(8);
    if (rank)
        return;

    struct dowel_view *const first = obtain(gmem, 0, 8, DOWEL_READWRITE);
    struct dowel_view *const last = obtain(gmem, 16, 8, DOWEL_READWRITE);
    const pthread_t older = start_waiter(gmem, append_digit, &all);
    const pthread_t younger = start_waiter(gmem, append_digit, &last_two);

    OK(dowel_release(obtain(gmem, 8, 8, DOWEL_READWRITE)));
    OK(dowel_fetch_add(gmem, 8, 1, NULL));
    /* The older claim is offered the last part, cannot use it, and must pass it on. */
    OK(dowel_release(last));
    join_thread(younger);
    OK(dowel_release(first));
    join_thread(older);
    EXPECT_EQ(read_word(gmem, 16), 87);
}

JOB_TEST(waiting_for_ones_own_view_is_an_error_that_changes_nothing, 2)
{
    const int64_t ones[4] = {1, 1, 1, 1};
    const struct dowel_dim every_other = {2, 8, 24};
    struct dowel_request request;
    struct dowel_view *again = NULL;

    gmem = create(16);
    if (rank)
        return;

    struct dowel_view *const view = obtain(gmem, 31, 1, DOWEL_READWRITE | DOWEL_DIRECT);

    FAILS(dowel_obtain(gmem, 0, 32, DOWEL_READWRITE, &again), -EDEADLK, "1 bytes at offset 31");
    EXPECT_EQ(dowel_obtain(gmem, 31, 1, DOWEL_READWRITE, &again), -EDEADLK);
    EXPECT_EQ(dowel_accumulate(gmem, 0, ones, 4, DOWEL_INT64), -EDEADLK);
    EXPECT_EQ(dowel_accumulate(gmem, 24, ones, 1, DOWEL_INT64), -EDEADLK);
    EXPECT_EQ(dowel_accumulate_strided(gmem, DOWEL_GLOBAL, 0, ones, 1, &every_other, 1, DOWEL_INT64,
                                       NULL, &request),
              -EDEADLK);
    EXPECT_EQ(dowel_swap(gmem, 24, 1, NULL), -EDEADLK);
    EXPECT(again == NULL);
    OK(dowel_release(view));
    for (uint64_t at = 0; at < 32; at += 8)
        EXPECT_EQ(read_word(gmem, at), 0);
    OK(dowel_release(obtain(gmem, 0, 32, DOWEL_READWRITE)));
}

static void *obtain_and_exit(void *view)
{
    *(struct dowel_view **)view = obtain(gmem, 0, 8, DOWEL_READWRITE);
    return NULL;
}

/* The second thread inherits the first one's stack and state, and must not pass for it. */
JOB_TEST(a_view_outlives_its_thread_and_any_thread_releases_it, 1)
{
    struct range word = {0, 8, 2};
    struct dowel_view *view = NULL;

    gmem = create(8);
    join_thread(start_thread(obtain_and_exit, &view));

    const pthread_t waiter = start_waiter(gmem, append_digit, &word);

    *(int64_t *)dowel_view_data(view) = 1;
    OK(dowel_release(view));
    join_thread(waiter);
    EXPECT_EQ(read_word(gmem, 0), 12);
    OK(dowel_gmem_destroy(gmem));
}

JOB_TEST(too_many_locks_give_an_error_and_all_come_back, 1)
{
    enum { MEMORIES = 1000, EACH = 64 };
    static struct dowel_gmem *memories[MEMORIES];
    static struct dowel_view *views[MEMORIES * EACH];
    size_t first_count = 0;

    for (size_t i = 0; i < MEMORIES; i++)
        memories[i] = create(EACH);
    for (int pass = 0; pass < 2; pass++) {
        size_t count = 0;
        int err = 0;

        while (count < COUNT(views) && !(err = dowel_obtain(memories[count / EACH], count % EACH, 1,
                                                            DOWEL_READWRITE, &views[count])))
            count++;
        FAILS(err, -ENOLCK, "release some views");
        EXPECT(count > 60000 && (!pass || count == first_count));
        first_count = count;
        while (count)
            OK(dowel_release(views[--count]));
    }
}

static void *add_to_four_words(void *unused)
{
    const int64_t ones[4] = {1, 1, 1, 1};

    OK(dowel_accumulate(gmem, 0, ones, 4, DOWEL_INT64));
    return unused;
}

/* There is never a moment when none of the four words is locked. */
JOB_TEST(an_accumulate_gets_past_views_that_take_turns_on_different_bytes, 1)
{
    gmem = create(32);

    struct dowel_view *low = obtain(gmem, 9, 1, DOWEL_READWRITE | DOWEL_DIRECT);
    struct dowel_view *const high = obtain(gmem, 24, 8, DOWEL_READWRITE);
    const pthread_t adder = start_waiter(gmem, add_to_four_words, NULL);

    OK(dowel_release(low));
    low = obtain(gmem, 9, 1, DOWEL_READWRITE | DOWEL_DIRECT);
    OK(dowel_release(high));
    join_thread(adder);
    OK(dowel_release(low));
    for (uint64_t at = 0; at < 32; at += 8)
        EXPECT_EQ(read_word(gmem, at), 1);
}

JOB_TEST(a_view_can_decline_to_wait, 3)
{
    struct dowel_gmem *const memory = create(16);
    struct dowel_view *view = rank ? NULL : obtain(memory, 24, 4, DOWEL_READWRITE);
    struct dowel_view *other;

    OK(dowel_barrier(world));
    if (rank) {
        EXPECT_EQ(dowel_obtain(memory, 24, 1, DOWEL_READWRITE | DOWEL_NOWAIT, &other), -EAGAIN);
        EXPECT_EQ(dowel_obtain(memory, 8, 40, DOWEL_READWRITE | DOWEL_NOWAIT, &other), -EAGAIN);
    }
    OK(dowel_sync(memory));
    if (view)
        OK(dowel_release(view));
    OK(dowel_sync(memory));
    /* Those that declined have left no claim behind. */
    if (rank == 2)
        OK(dowel_release(obtain(memory, 0, 48, DOWEL_READWRITE | DOWEL_NOWAIT)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_view_can_decline_to_wait),
        cmocka_unit_test(a_view_is_a_private_copy_written_back_by_its_mode),
        cmocka_unit_test(a_direct_view_is_the_memory_unless_it_spans_owners),
        cmocka_unit_test(a_lock_covers_exactly_its_bytes_and_only_updates),
        cmocka_unit_test(equal_ranges_are_served_in_turn),
        cmocka_unit_test(an_older_claim_on_two_parts_goes_before_a_younger_on_one),
        cmocka_unit_test(accumulates_and_atomics_wait_their_turn_too),
        cmocka_unit_test(a_waiting_claim_delays_nobody),
        cmocka_unit_test(waiting_for_ones_own_view_is_an_error_that_changes_nothing),
        cmocka_unit_test(a_view_outlives_its_thread_and_any_thread_releases_it),
        cmocka_unit_test(too_many_locks_give_an_error_and_all_come_back),
        cmocka_unit_test(an_accumulate_gets_past_views_that_take_turns_on_different_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
