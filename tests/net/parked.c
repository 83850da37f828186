/* Long transfers from borrowed sources, which park behind an accumulate that its owner keeps. */
#include "kept.h"

JOB_TEST(a_borrowed_put_behind_an_accumulate_waits_at_its_sender, 2)
{
    enum { PUTS = 10 };
    static int64_t words[FREE / 8] = {7};
    struct dowel_request request;

    lock_the_start(FREE);
    if (rank == 1) {
        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        for (int i = 0; i < PUTS; i++)
            OK(dowel_put_at(gmem, 0, 0, words, sizeof(words), &request));
        EVENTUALLY(dw_outbox_congested(outbox()));
        usleep(100000);
        EXPECT(outbox()->deferred < 8 * MIB);
    }
    EXPECT_EQ(dowel_gmem_destroy(gmem), -EBUSY);
    if (rank == 0)
        OK(dowel_release(view));
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), 7);
}

enum { PIECE = 4 * LOCKED };

static int64_t source[FREE / 8] = {7};
static _Atomic bool flood_ends;

/* Each has the owner keep a little, before it parks or as it ends. So only so many may start. */
static void *add_and_put_often(void *first_offset)
{
    const struct dowel_span spans[] = {{*(const uint64_t *)first_offset, source, PIECE},
                                       {0, source, LOCKED / 2}};
    struct dowel_request request;

    OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
    for (int i = 0; i < 500 && !flood_ends; i++) {
        OK(dowel_put_scattered(gmem, 0, spans, COUNT(spans), &request));
        dw_gmem_settle(gmem);
    }
    flood_ends = true;
    return NULL;
}

JOB_TEST(a_flood_of_borrowed_puts_waits_in_the_call, 2)
{
    for (uint64_t first_offset = 0; first_offset <= FREE; first_offset += FREE) {
        lock_the_start(FREE);
        if (rank == 1) {
            flood_ends = false;

            const pthread_t thread = start_thread(add_and_put_often, &first_offset);

            /* The first wait is the accumulate's. */
            EVENTUALLY(gmem->locks.waits > 1 || flood_ends);
            EXPECT(!flood_ends && outbox()->deferred < 12 * MIB);
            flood_ends = true;
            OK(dowel_barrier(world));
            join_thread(thread);
        } else {
            OK(dowel_barrier(world));
            OK(dowel_release(view));
        }
        OK(dowel_sync(gmem));
        EXPECT_EQ(read_word(gmem, 0), 7);
        OK(dowel_gmem_destroy(gmem));
    }
}

static struct dowel_gmem *second_gmem;
static int64_t fetched[PIECE / 8];
static struct dowel_request started[3];
static struct dowel_view *second_view;

/* The last rank sends. The others lock the first word of their parts, and the rest up to FREE. */
static void lock_each_start(void)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_BORROW_SOURCES};

    OK(dowel_gmem_create(world, PART, &opts, &gmem));
    OK(dowel_gmem_create(world, PART, &opts, &second_gmem));
    ones[0] = ones[1] = 1;
    if (rank < nranks - 1) {
        view = obtain(gmem, (uint64_t)rank * PART, 8, DOWEL_READWRITE);
        second_view = obtain(gmem, (uint64_t)rank * PART + 8, FREE - 8, DOWEL_READWRITE);
    }
    OK(dowel_barrier(world));
}

static void release_both(void)
{
    OK(dowel_release(second_view));
    OK(dowel_release(view));
}

/* An accumulate that met a view of its own process would wait in its call. So the sender gets the
 * second word's view only while the accumulate waits for the first's. Collective. */
static void hand_view_to_sender(int owner)
{
    OK(dowel_barrier(world));
    if (rank == owner)
        OK(dowel_release(second_view));
    if (rank == nranks - 1)
        view = obtain(gmem, (uint64_t)owner * PART + 8, 8, DOWEL_READWRITE);
    OK(dowel_barrier(world));
    if (rank == owner)
        OK(dowel_release(view));
    OK(dowel_barrier(world));
}

/* Its put on the views' bytes uses up the credit. */
static void add_and_congest(void)
{
    struct dowel_request request;

    OK(dowel_accumulate(gmem, 0, ones, 2, DOWEL_INT64));
    OK(dowel_put_at(gmem, 0, 0, source, sizeof(source), &request));
    EVENTUALLY(dw_outbox_congested(outbox()));
}

static void *start_on_other_bytes(void *unused)
{
    add_and_congest();
    fetched[0] = 1;
    OK(dowel_put_at(second_gmem, 0, 0, source, PIECE, &started[0]));
    OK(dowel_put_at(gmem, 0, FREE, source, PIECE, &started[1]));
    OK(dowel_get_at(gmem, 0, FREE + PIECE, fetched, PIECE, &started[2]));
    return unused;
}

JOB_TEST(borrowed_transfers_of_other_bytes_pass_a_parked_one, 2)
{
    lock_each_start();
    if (rank == 1)
        join_thread(start_thread(start_on_other_bytes, NULL));
    hand_view_to_sender(0);
    if (rank == 1) {
        OK(dowel_flush(second_gmem));
        OK(dowel_wait(gmem, started[1]));
        OK(dowel_wait(gmem, started[2]));
        EXPECT(read_word(second_gmem, 0) == 7 && read_word(gmem, FREE) == 7 && !fetched[0]);
        EXPECT_EQ(dowel_flush(gmem), -EDEADLK);
        OK(dowel_release(view));
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), 7);
}

/* Its request goes to started[0]. It parks before it reaches rank 1. */
static void put_to_two_owners(void)
{
    const struct dowel_span spans[] = {{0, source, FREE}, {PART, source, PIECE}};

    add_and_congest();
    OK(dowel_put_scattered(gmem, DOWEL_GLOBAL, spans, COUNT(spans), started));
}

static void *put_and_signal(void *unused)
{
    put_to_two_owners();
    OK(dowel_signal(second_gmem, PART, DOWEL_SIGNAL_SET, 1));
    return unused;
}

JOB_TEST(a_views_holder_is_told_that_it_keeps_a_put_from_a_second_owner, 3)
{
    lock_each_start();
    if (rank == 1)
        release_both();
    if (rank == 2)
        join_thread(start_thread(put_and_signal, NULL));
    hand_view_to_sender(0);
    if (rank == 2) {
        EXPECT_EQ(dowel_flush(second_gmem), -EDEADLK);
        EXPECT_EQ(dowel_flush_rank(gmem, 1), -EDEADLK);
        EXPECT_EQ(dowel_wait(gmem, *started), -EDEADLK);
        OK(dowel_release(view));
    }
    OK(dowel_sync(second_gmem));
    OK(dowel_sync(gmem));
    EXPECT(read_word(gmem, PART) == 7 && read_word(second_gmem, PART) == 1);
}

static void *add_and_put_and_signal(void *unused)
{
    OK(dowel_accumulate(second_gmem, PART + 8, &one, 1, DOWEL_INT64));
    return put_and_signal(unused);
}

/* Rank 1 keeps its view until the sender has been told. */
JOB_TEST(it_is_told_before_its_flush_waits_for_another_view, 3)
{
    lock_each_start();
    if (rank == 1) {
        release_both();
        view = obtain(second_gmem, PART + 8, 8, DOWEL_READWRITE);
    }
    OK(dowel_barrier(world));
    if (rank == 2)
        join_thread(start_thread(add_and_put_and_signal, NULL));
    hand_view_to_sender(0);
    if (rank == 1) {
        release_when_told();
    } else if (rank == 2) {
        dw_gmem_settle(gmem);
        EXPECT_EQ(dowel_flush(second_gmem), -EDEADLK);
        raise_flag(0);
        OK(dowel_release(view));
    }
    OK(dowel_sync(second_gmem));
    OK(dowel_sync(gmem));
    EXPECT(read_word(gmem, PART) == 7 && read_word(second_gmem, PART) == 1);
}

static void *add_at_both_and_put(void *unused)
{
    OK(dowel_accumulate(gmem, PART, ones, 2, DOWEL_INT64));
    /* If it came after the second view's release, its second word would not be kept. */
    EVENTUALLY(dw_thread_count_get(&dw_self->deferred_adds));
    put_to_two_owners();
    return unused;
}

static void *tell_of_next_wait(void *waits)
{
    EVENTUALLY(gmem->locks.waits > *(const uint64_t *)waits);
    raise_flag(0);
    return NULL;
}

JOB_TEST(it_is_told_even_if_the_put_meets_its_view_only_during_the_wait, 3)
{
    lock_each_start();
    if (rank == 2)
        join_thread(start_thread(add_at_both_and_put, NULL));
    hand_view_to_sender(1);
    if (rank == 0) {
        await_flag(0);
        release_both();
    } else if (rank == 2) {
        uint64_t waits = gmem->locks.waits;
        const pthread_t teller = start_thread(tell_of_next_wait, &waits);

        EXPECT_EQ(dowel_wait(gmem, *started), -EDEADLK);
        OK(dowel_release(view));
        join_thread(teller);
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, PART), 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_borrowed_put_behind_an_accumulate_waits_at_its_sender),
        cmocka_unit_test(a_flood_of_borrowed_puts_waits_in_the_call),
        cmocka_unit_test(borrowed_transfers_of_other_bytes_pass_a_parked_one),
        cmocka_unit_test(a_views_holder_is_told_that_it_keeps_a_put_from_a_second_owner),
        cmocka_unit_test(it_is_told_before_its_flush_waits_for_another_view),
        cmocka_unit_test(it_is_told_even_if_the_put_meets_its_view_only_during_the_wait),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
