/* Updates that meet a view on another node, and that its owner keeps. */
#include "kept.h"

#include <signal.h>
#include <sys/resource.h>

static long peak_mib(void)
{
    struct rusage usage;

    OK(getrusage(RUSAGE_SELF, &usage));
    return usage.ru_maxrss / 1024;
}

JOB_TEST(the_release_applies_it_with_no_call_of_its_senders, 2)
{
    struct dowel_request request;

    lock_the_start(LOCKED);
    if (rank == 1) {
        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        OK(dowel_accumulate_at(gmem, 0, 0, ones, 2, DOWEL_INT64, NULL, &request));
        OK(dowel_fetch_add(gmem, FREE, 0, NULL));
        raise_flag(0);
        await_flag(1);
        return;
    }
    release_when_told();
    view = obtain(gmem, 0, 16, DOWEL_READWRITE);
    EXPECT_EQ(*(int64_t *)dowel_view_data(view), 102);
    OK(dowel_release(view));
    raise_flag(1);
}

static int later_call;

static void *add_and_then_call(void *unused)
{
    static int64_t words[2 * LOCKED / 8];
    struct dowel_request request;

    OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
    if (later_call == 0) {
        words[0] = read_word(gmem, 0);
    } else if (later_call == 1) {
        OK(dowel_get(gmem, 0, words, sizeof(words)));
    } else if (later_call == 2) {
        OK(dowel_get_at(gmem, 0, 0, words, 8, &request));
        OK(dowel_wait(gmem, request));
    } else if (later_call == 3) {
        OK(dowel_fetch_add(gmem, 0, 0, words));
    } else if (later_call == 4) {
        struct dowel_view *const own = obtain(gmem, 0, 8, DOWEL_READWRITE);

        words[0] = *(int64_t *)dowel_view_data(own);
        OK(dowel_release(own));
    } else {
        words[0] = 100;
        OK(dowel_put(gmem, 0, words, later_call == 5 ? 8 : sizeof(words)));
        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        words[0] = read_word(gmem, 0);
    }
    EXPECT_EQ(words[0], 101);
    return unused;
}

JOB_TEST(its_threads_later_calls_see_it, 2)
{
    for (later_call = 0; later_call < 7; later_call++) {
        lock_the_start(LOCKED);

        const pthread_t thread = rank ? start_waiter(gmem, add_and_then_call, NULL) : 0;

        OK(dowel_barrier(world));
        if (rank)
            join_thread(thread);
        else
            OK(dowel_release(view));
        OK(dowel_sync(gmem));
        EXPECT_EQ(read_word(gmem, 0), 101);
        OK(dowel_gmem_destroy(gmem));
    }
}

/* Any wait for the view here would never end. */
static void *use_other_bytes(void *takes_lock)
{
    static int64_t got[2 * LOCKED / 8];
    struct dowel_request request;
    int64_t before;

    OK(dowel_put(gmem, FREE, &one, 8));
    OK(dowel_accumulate(gmem, FREE, &one, 1, DOWEL_INT64));
    OK(dowel_accumulate_at(gmem, 0, FREE, &one, 1, DOWEL_INT64, NULL, &request));
    OK(dowel_wait(gmem, request));
    OK(dowel_fetch_add(gmem, FREE, 1, &before));
    OK(dowel_get(gmem, FREE, got, sizeof(got)));
    EXPECT(before == 3 && got[0] == 4);
    if (takes_lock)
        OK(dowel_release(obtain(gmem, FREE, 8, DOWEL_READWRITE)));
    return NULL;
}

JOB_TEST(its_threads_release_and_other_bytes_pass_it, 2)
{
    lock_the_start(LOCKED);
    if (rank == 1) {
        struct dowel_view *const own = obtain(gmem, FREE - 8, 8, DOWEL_READWRITE);

        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        use_other_bytes(NULL);
        OK(dowel_release(own));
    } else {
        EVENTUALLY(poll_word((char *)dowel_gmem_local(gmem) + FREE) == 4);
        OK(dowel_release(obtain(gmem, FREE - 8, 8, DOWEL_READWRITE)));
        OK(dowel_release(view));
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), 101);
}

/* Both ranks take the start before the other word, so neither may wait for the other for good. */
JOB_TEST(its_thread_takes_no_lock_before_it_has_had_its_turn, 2)
{
    struct dowel_view *own;

    lock_the_start(LOCKED);
    if (rank == 1) {
        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        EXPECT_EQ(dowel_obtain(gmem, FREE, 8, DOWEL_READWRITE | DOWEL_NOWAIT, &own), -EAGAIN);
        raise_flag(0);
        own = obtain(gmem, FREE, 8, DOWEL_READWRITE);
        EXPECT_EQ(read_word(gmem, 0), 101);
    } else {
        await_flag(0);
        usleep(20000);
        own = obtain(gmem, FREE, 8, DOWEL_READWRITE);
        OK(dowel_release(view));
    }
    OK(dowel_release(own));
    OK(dowel_sync(gmem));
}

static void *add_and_end(void *unused)
{
    OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
    return unused;
}

/* It also sees the end of the ended thread's accumulate, which must not count as its own. */
static void *lock_before_and_after_the_release(void *unused)
{
    OK(dowel_release(obtain(gmem, FREE, 8, DOWEL_READWRITE | DOWEL_NOWAIT)));
    raise_flag(0);
    OK(dowel_flush(gmem));
    OK(dowel_release(obtain(gmem, FREE, 8, DOWEL_READWRITE | DOWEL_NOWAIT)));
    return unused;
}

JOB_TEST(it_outlives_its_thread_and_holds_up_no_later_one, 2)
{
    lock_the_start(LOCKED);
    if (rank == 1) {
        join_thread(start_thread(add_and_end, NULL));
        join_thread(start_thread(lock_before_and_after_the_release, NULL));
    } else {
        release_when_told();
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), 101);
}

enum { FLOOD = SANITIZED ? 200 : 1500 };

static void *flood(void *unused)
{
    for (int i = 0; i < FLOOD; i++)
        OK(dowel_accumulate(gmem, 0, ones, COUNT(ones), DOWEL_INT64));
    return unused;
}

JOB_TEST(a_flood_waits_at_its_sender_and_other_threads_pass_it, 2)
{
    lock_the_start(LOCKED);

    const long before = peak_mib();

    if (rank == 1) {
        const pthread_t flooder = start_thread(flood, NULL);

        EVENTUALLY(dw_outbox_congested(outbox()));
        join_thread(start_thread(use_other_bytes, ones));
        usleep(100000);
        EXPECT(outbox()->deferred < 8 * MIB);
        raise_flag(0);
        join_thread(flooder);
    } else {
        release_when_told();
    }
    OK(dowel_sync(gmem));
    EXPECT(SANITIZED || peak_mib() - before < 24);
    EXPECT(read_word(gmem, 0) == 100 + FLOOD && read_word(gmem, LOCKED - 8) == FLOOD);
}

static void *flush(void *unused)
{
    OK(dowel_flush(gmem));
    EXPECT_EQ(read_word(gmem, 0), 100 + FLOOD);
    return unused;
}

JOB_TEST(what_the_owner_has_no_credit_for_stays_with_a_non_blocking_call, 2)
{
    static struct dowel_request requests[FLOOD];

    lock_the_start(LOCKED);

    const long before = peak_mib();

    if (rank == 1) {
        for (int i = 0; i < FLOOD; i++)
            OK(dowel_accumulate_at(gmem, 0, 0, ones, COUNT(ones), DOWEL_INT64, NULL, &requests[i]));
        use_other_bytes(requests);
        EXPECT_EQ(dowel_test(gmem, requests[FLOOD - 1]), -EAGAIN);
        EXPECT(outbox()->deferred < 2 * MIB);
        raise_flag(0);
        EVENTUALLY(dowel_test(gmem, requests[FLOOD - 1]) == 0);

        const pthread_t other = start_thread(flush, NULL);

        flush(NULL);
        join_thread(other);
    } else {
        release_when_told();
    }
    OK(dowel_sync(gmem));
    EXPECT(SANITIZED || rank || peak_mib() - before < 24);
    EXPECT_EQ(read_word(gmem, LOCKED - 8), FLOOD);
}

/* A second view goes while the first still holds all of the credit. */
JOB_TEST(a_wait_is_served_though_the_credit_is_gone, 2)
{
    struct dowel_request request;

    lock_the_start(LOCKED);

    struct dowel_view *const second = rank ? NULL : obtain(gmem, FREE, 8, DOWEL_READWRITE);

    OK(dowel_barrier(world));
    if (rank == 1) {
        for (int i = 0; i < 40; i++)
            OK(dowel_accumulate_at(gmem, 0, 0, ones, COUNT(ones), DOWEL_INT64, NULL, &request));
        OK(dowel_accumulate_at(gmem, 0, FREE - 8, ones, 3, DOWEL_INT64, NULL, &request));
        EVENTUALLY(dowel_test(gmem, request) == -EAGAIN && read_word(gmem, FREE - 8));
        raise_flag(1);
        OK(dowel_wait(gmem, request));
        for (uint64_t at = FREE - 8; at <= FREE + 8; at += 8)
            EXPECT_EQ(read_word(gmem, at), 1);
        raise_flag(0);
    } else {
        await_flag(1);
        OK(dowel_release(second));
        release_when_told();
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), 140);
}

JOB_TEST(each_of_many_views_lets_its_own_updates_go, 2)
{
    enum { VIEWS = SANITIZED ? 100 : 1000 };
    static struct dowel_view *views[VIEWS];
    static struct dowel_request requests[VIEWS];

    gmem = create(rank ? 0 : 8 * VIEWS);
    for (size_t i = 0; rank == 0 && i < VIEWS; i++)
        views[i] = obtain(gmem, 8 * i, 8, DOWEL_READWRITE);
    OK(dowel_barrier(world));
    for (size_t i = 0; rank == 1 && i < VIEWS; i++)
        OK(dowel_accumulate_at(gmem, 0, 8 * i, &one, 1, DOWEL_INT64, NULL, &requests[i]));
    for (size_t i = VIEWS; i--;) {
        OK(rank ? dowel_wait(gmem, requests[i]) : dowel_release(views[i]));
        if (i % 50 == 0)
            OK(dowel_barrier(world));
    }
    for (size_t i = 0; rank == 0 && i < VIEWS; i++)
        EXPECT_EQ(read_word(gmem, 8 * i), 1);
}

JOB_TEST(the_death_of_the_views_holder_fails_the_next_flush, 3)
{
    gmem = create(rank ? 0 : 16);
    if (rank == 2)
        obtain(gmem, 0, 8, DOWEL_READWRITE);
    strict_barrier();
    if (rank == 2) {
        await_flag(0);
        die();
    }
    if (rank == 1) {
        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        OK(dowel_fetch_add(gmem, 8, 1, NULL));
        raise_flag(0);
        FAILS(dowel_flush(gmem), -ECONNRESET, "an earlier accumulate failed: rank 2 died holding");
        expect_prompt();
        EXPECT_EQ(dowel_flush(gmem), -ECONNRESET);
    }
    count_to(1, 2);
    finalize_after_death();
}

/* The owner has nothing to say for longer than the time-out, and then is stopped. */
PROCESS_TEST(only_an_owner_that_stops_answering_times_out, 2)
{
    const struct dowel_init_opts opts = job_opts();

    setenv("DOWEL_TIMEOUT", "1", 1);
    OK(dowel_init(&opts, &world));
    lock_the_start(8);

    const pid_t owner = pid_of(0);

    if (rank == 1) {
        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        usleep(1800000);
        OK(dowel_fetch_add(gmem, FREE, 1, NULL));
        stop_process(owner);
        FAILS(dowel_flush(gmem), -ECONNRESET, "DOWEL_TIMEOUT");
        continue_process(owner);
        raise_flag(0);
    } else {
        await_flag(0);
        dowel_release(view);
    }
    finalize_after_death();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_release_applies_it_with_no_call_of_its_senders),
        cmocka_unit_test(its_threads_later_calls_see_it),
        cmocka_unit_test(its_threads_release_and_other_bytes_pass_it),
        cmocka_unit_test(its_thread_takes_no_lock_before_it_has_had_its_turn),
        cmocka_unit_test(it_outlives_its_thread_and_holds_up_no_later_one),
        cmocka_unit_test(a_flood_waits_at_its_sender_and_other_threads_pass_it),
        cmocka_unit_test(what_the_owner_has_no_credit_for_stays_with_a_non_blocking_call),
        cmocka_unit_test(a_wait_is_served_though_the_credit_is_gone),
        cmocka_unit_test(each_of_many_views_lets_its_own_updates_go),
        cmocka_unit_test(the_death_of_the_views_holder_fails_the_next_flush),
        cmocka_unit_test(only_an_owner_that_stops_answering_times_out),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
