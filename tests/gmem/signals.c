/* What a signal and a fence must not overtake. Rank 0 owns the memories, and rank 1 writes. Once it
 * has signalled, it stays out of Dowel until the signal has arrived. */
#include <dowel/signal.h>

#include <signal.h>

#include "support/job.h"

enum { WORDS = 128 << 10, VIEW_WORDS = 8 << 10 };

static struct dowel_gmem *data;
static struct dowel_gmem *flags;
static bool kinds_differ; /* One memory is attached, and the other is not. */
static int64_t source[WORDS];
static const int64_t one = 1;

static void create_both(size_t words)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_BORROW_SOURCES};

    data = create_with(rank ? 0 : 8 * words, &opts);
    attaches ^= kinds_differ;
    flags = create(32);
}

static void fill(int64_t value)
{
    for (size_t i = 0; i < WORDS; i++)
        source[i] = value;
}

static int64_t own_word(struct dowel_gmem *gmem, size_t index)
{
    return poll_word((int64_t *)dowel_gmem_local(gmem) + index);
}

static void await_signal(uint64_t offset, int64_t value)
{
    OK(dowel_wait_until(flags, offset, DOWEL_GE, value, -1, NULL));
}

static struct dowel_view *lock_at_owner(struct dowel_gmem *gmem, size_t len)
{
    struct dowel_view *const view =
        rank ? NULL : obtain(gmem, 0, len, DOWEL_READWRITE | DOWEL_DIRECT);

    OK(dowel_barrier(world));
    return view;
}

enum way { SHORT_PUT, SHORT_NONBLOCKING_PUT, RMA, BACKGROUND_PUT, BACKGROUND_ADD, ADD, WAYS };

/* Each leaves the round's number in the last word. */
static void write_round(int64_t round)
{
    const struct dowel_dim halves = {2, sizeof(source) / 2, sizeof(source) / 2 + 8};
    const uint64_t last = sizeof(source) - 8;
    struct dowel_request request;

    OK(dowel_flush(data));
    fill(round % WAYS == BACKGROUND_ADD ? 1 : round);
    if (round % WAYS <= SHORT_NONBLOCKING_PUT)
        OK(dowel_put_at(data, 0, last, source, 8, round % WAYS ? &request : NULL));
    else if (round % WAYS == RMA)
        OK(dowel_put_at(data, 0, 0, source, sizeof(source), &request));
    else if (round % WAYS == BACKGROUND_PUT)
        OK(dowel_put_strided(data, 0, 0, source, sizeof(source) / 2 - 8, &halves, 1, &request));
    else if (round % WAYS == BACKGROUND_ADD)
        OK(dowel_accumulate_at(data, 0, 0, source, WORDS, DOWEL_INT64, NULL, &request));
    else
        OK(dowel_accumulate(data, last, &one, 1, DOWEL_INT64));
}

JOB_TEST(a_signal_follows_writes_of_every_kind_in_another_memory, 2)
{
    create_both(WORDS);
    for (int64_t round = 1; round <= (int64_t)WAYS * affordable(3); round++) {
        if (rank) {
            write_round(round);
            OK(dowel_signal(flags, 0, round % 2 ? DOWEL_SIGNAL_ADD : DOWEL_SIGNAL_SET,
                            round % 2 ? 1 : round));
        } else {
            await_signal(0, round);
            EXPECT(own_word(data, WORDS - 1) == round && own_word(flags, 0) == round);
        }
        count_to(0, 2 * (int)round);
    }
}

JOB_TEST(a_put_after_a_fence_follows_writes_of_every_kind, 2)
{
    create_both(WORDS);
    for (int64_t round = 1; round <= (int64_t)WAYS * affordable(3); round++) {
        if (rank) {
            write_round(round);
            OK(dowel_fence(data));
            OK(dowel_put(flags, 0, &round, 8));
        } else {
            EVENTUALLY(own_word(flags, 0) == round);
            EXPECT_EQ(own_word(data, WORDS - 1), round);
        }
        count_to(0, 2 * (int)round);
    }
}

JOB_TEST(rma_after_a_fence_passes_no_short_put, 2)
{
    struct dowel_request request;

    create_both(WORDS);
    for (int64_t round = 1; rank && round < 4; round++) {
        OK(dowel_put_at(data, 0, 0, &round, 8, &request));
        OK(dowel_fence(data));
        OK(dowel_get(data, 0, source, round % 2 ? 8 : sizeof(source)));
        EXPECT_EQ(source[0], round);
        OK(dowel_flush(data));
    }
}

/* The last round sends more than an owner on another node keeps. A fetch shows that the owner has
 * seen the signals. */
JOB_TEST(signals_wait_in_order_behind_an_accumulate_that_meets_a_view, 2)
{
    static const int counts[] = {1, 1, 24};
    struct dowel_request request;
    int64_t total = 0;

    create_both(VIEW_WORDS);
    fill(1);
    for (int round = 0; round < (int)COUNT(counts); round++) {
        struct dowel_view *const view = lock_at_owner(data, 8 * (size_t)VIEW_WORDS);
        const bool blocks = round == 0 && !dowel_gmem_pointer(data, 0);

        total += counts[round];
        for (int i = 0; rank && i < counts[round]; i++)
            OK(dowel_accumulate_at(data, 0, 0, source, blocks ? 1 : VIEW_WORDS, DOWEL_INT64, NULL,
                                   blocks ? NULL : &request));
        for (int i = 1; rank && i <= 20; i++)
            OK(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 100 * round + i));
        if (rank) {
            OK(dowel_signal(flags, 8, DOWEL_SIGNAL_ADD, 1));
            OK(dowel_fetch_add(flags, 16, 1, NULL));
        } else {
            EVENTUALLY(own_word(flags, 2) == round + 1);
            EXPECT_EQ(dowel_wait_until(flags, 0, DOWEL_GT, 100L * round, 5, NULL), -ETIMEDOUT);
            OK(dowel_release(view));
            await_signal(8, round + 1);
            EXPECT(own_word(data, 0) == total && own_word(flags, 0) == 100 * round + 20);
        }
        count_to(0, 2 * (round + 1));
    }
}

JOB_TEST(a_signal_waits_for_a_view_of_its_word_and_the_next_for_it, 2)
{
    create_both(1);

    struct dowel_view *const view = lock_at_owner(data, 8);

    if (rank) {
        OK(dowel_signal(data, 0, DOWEL_SIGNAL_ADD, 1));
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1));
        OK(dowel_fetch_add(flags, 16, 1, NULL));
        OK(dowel_flush(flags));
        EXPECT_EQ(read_word(flags, 0), 1);
    } else {
        EVENTUALLY(own_word(flags, 2) == 1);
        EXPECT_EQ(own_word(flags, 0), 0);
        *(int64_t *)dowel_view_data(view) = 41;
        OK(dowel_release(view));
        await_signal(0, 1);
        EXPECT_EQ(own_word(data, 0), 42);
    }
}

static void *add_to_locked_word(void *unused)
{
    struct dowel_request request;

    OK(dowel_accumulate_at(data, 0, 0, &one, 1, DOWEL_INT64, NULL, &request));
    return unused;
}

/* The view is released only once the signals have come. */
JOB_TEST(a_signal_waits_for_no_other_thread_owner_or_later_write, 3)
{
    struct dowel_request request;

    create_both(WORDS);

    struct dowel_view *const view = lock_at_owner(data, 8);

    if (rank == 1) {
        join_thread(start_thread(add_to_locked_word, NULL));
        OK(dowel_put_at(data, 0, 8, source, sizeof(source) - 8, &request));
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1));
        add_to_locked_word(NULL);
        OK(dowel_signal(flags, 64, DOWEL_SIGNAL_SET, 1));
    } else {
        await_signal(32 * (uint64_t)rank, 1);
    }
    count_to(0, nranks);
    if (view)
        OK(dowel_release(view));
    OK(dowel_sync(data));
    EXPECT_EQ(read_word(data, 0), 2);
}

/* One call has pieces behind both views, and more than an owner on another node keeps. The first
 * view is released only once the second owner has its signal. */
JOB_TEST(a_signal_waits_for_no_other_owners_share_of_a_call, 3)
{
    struct dowel_request request;

    data = create(rank == 1 ? 0 : 8 * (size_t)VIEW_WORDS);
    flags = create(32);
    fill(1);

    struct dowel_view *const view =
        rank == 1 ? NULL
                  : obtain(data, 4 * (uint64_t)(rank * VIEW_WORDS), 8 * (size_t)VIEW_WORDS,
                           DOWEL_READWRITE | DOWEL_DIRECT);
    const struct dowel_dim repeats = {24, 0, 0};

    OK(dowel_barrier(world));
    if (rank == 1) {
        OK(dowel_accumulate_strided(data, DOWEL_GLOBAL, 0, source, 2 * (size_t)VIEW_WORDS, &repeats,
                                    1, DOWEL_INT64, NULL, &request));
        OK(dowel_signal(flags, 64, DOWEL_SIGNAL_SET, 1));
        OK(dowel_fetch_add(flags, 16, 0, NULL));
        OK(dowel_fetch_add(flags, 80, 0, NULL));
    }
    count_to(0, nranks);
    if (rank == 2) {
        OK(dowel_release(view));
        await_signal(64, 1);
        EXPECT_EQ(own_word(data, VIEW_WORDS - 1), repeats.count);
    }
    count_to(1, nranks);
    if (rank == 0)
        OK(dowel_release(view));
    OK(dowel_sync(data));
    EXPECT_EQ(read_word(data, 0), repeats.count);
}

static void *fence_and_put(void *unused)
{
    add_to_locked_word(NULL);
    OK(dowel_fence(data));
    OK(dowel_put(flags, 0, &one, 8));
    return unused;
}

static void expect_flag_after_release(void *(*writer)(void *))
{
    struct dowel_view *const view = lock_at_owner(data, 8);
    const pthread_t thread = rank ? start_waiter(data, writer, NULL) : 0;

    OK(dowel_barrier(world));
    if (rank) {
        join_thread(thread);
    } else {
        EXPECT_EQ(own_word(flags, 0), 0);
        OK(dowel_release(view));
        EVENTUALLY(own_word(flags, 0) == 1);
        EXPECT_EQ(own_word(data, 0), 1);
    }
}

JOB_TEST(a_fence_waits_for_an_accumulate_that_meets_a_view, 2)
{
    create_both(1);
    expect_flag_after_release(fence_and_put);
}

static void *change_fence_and_put(void *unused)
{
    const struct dowel_change add = {.op = DOWEL_ATOMIC_ADD, .width = 8, .value = 1};

    OK(dowel_atomic(data, 0, 0, &add, NULL, NULL));
    OK(dowel_fence(data));
    OK(dowel_put(flags, 0, &one, 8));
    return unused;
}

static void create_without_locks(bool without)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts),
                                         .flags = without ? DOWEL_GMEM_NO_LOCKS : 0};

    data = create_with(rank ? 0 : sizeof(source), &opts);
    flags = create(32);
}

/* On one node, a fence waits for the owner of an attached part in any case. */
JOB_TEST(a_fence_needs_no_answer_where_no_rank_locks, 2)
{
    const bool stops = !attaches || node_of(0) != node_of(1);
    struct dowel_view *view;

    create_without_locks(true);
    OK(dowel_release(obtain(data, 0, 8, DOWEL_READONLY)));
    FAILS(dowel_obtain(data, 0, 8, DOWEL_READWRITE, &view), -EINVAL, "DOWEL_GMEM_NO_LOCKS");

    const pid_t owner = pid_of(0);

    if (rank) {
        if (stops)
            stop_process(owner);
        change_fence_and_put(NULL);
        if (stops)
            continue_process(owner);
        OK(dowel_get(data, 0, source, sizeof(source)));
        EXPECT_EQ(source[0], 1);
    } else {
        EVENTUALLY(own_word(flags, 0) == 1);
        EXPECT_EQ(own_word(data, 0), 1);
    }
}

JOB_TEST(a_fence_waits_for_an_atomic_if_any_rank_locks, 2)
{
    create_without_locks(rank);
    expect_flag_after_release(change_fence_and_put);
}

static void *add_and_signal(void *unused)
{
    add_to_locked_word(NULL);
    OK(dowel_signal(flags, 0, DOWEL_SIGNAL_ADD, 1));
    OK(dowel_signal(flags, 0, DOWEL_SIGNAL_ADD, 1));
    return unused;
}

/* The view is in the way of another thread's write in each round, but no signal follows the first.
 */
JOB_TEST(a_flush_refuses_a_signal_that_waits_for_its_view_in_another_memory, 2)
{
    struct dowel_request request;

    create_both(WORDS);
    for (int round = 0; rank && round < 2; round++) {
        struct dowel_view *const view = obtain(data, 0, 8, DOWEL_READWRITE);

        join_thread(start_thread(round ? add_and_signal : add_to_locked_word, NULL));
        OK(dowel_put_at(data, 0, 8, source, sizeof(source) - 8, &request));
        OK(dowel_signal(flags, 8, DOWEL_SIGNAL_ADD, 1));
        EXPECT_EQ(dowel_flush(flags), round ? -EDEADLK : 0);
        EXPECT_EQ(dowel_flush_rank(flags, 0), round ? -EDEADLK : 0);
        EXPECT_EQ(dowel_fence(flags), round ? -EDEADLK : 0);
        OK(dowel_flush_rank(flags, 1));
        EXPECT_EQ(read_word(flags, 0), 0);
        OK(dowel_release(view));
        OK(dowel_flush(flags));
        OK(dowel_flush(data));
        EXPECT(read_word(flags, 0) == 2L * round && read_word(data, 0) == round + 1);
    }
}

static void *lock_first_word(void *view)
{
    *(struct dowel_view **)view = obtain(data, 0, 8, DOWEL_READWRITE);
    return NULL;
}

/* Nothing retries the accumulate between the two views. */
static void signal_past_the_limit(void)
{
    enum { MOST_HELD = 16384 };
    struct dowel_view *view;

    create_both(1);
    join_thread(start_thread(lock_first_word, (void *)&view));
    add_to_locked_word(NULL);
    OK(dowel_release(view));
    lock_first_word((void *)&view);
    for (int i = 0; i < MOST_HELD; i++)
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_ADD, 1));
    EXPECT_EQ(dowel_signal(flags, 0, DOWEL_SIGNAL_ADD, 1), -EDEADLK);
    OK(dowel_release(view));
    OK(dowel_flush(flags));
    EXPECT(own_word(flags, 0) == MOST_HELD && own_word(data, 0) == 1);
}

static void a_signal_past_the_limit_is_refused_if_it_would_wait_for_its_own_view(void **state)
{
    (void)state;
    if (thinning > 1)
        SKIP_BECAUSE("the limit cannot be thinned");
    run_job(1, signal_past_the_limit);
}

JOB_TEST(a_signal_returns_while_its_owner_is_stopped, 2)
{
    create_both(1);

    const pid_t owner = pid_of(0);

    if (rank) {
        const int64_t *const flag = dowel_gmem_pointer(flags, 0);

        OK(dowel_fetch_add(data, 0, 0, NULL));
        OK(dowel_fetch_add(flags, 16, 0, NULL));
        stop_process(owner);
        OK(dowel_put(data, 0, &one, 8));
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1));
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_ADD, 1));
        EXPECT(!flag || dowel_gmem_pointer(data, 0) || *flag == 0);
        continue_process(owner);
    } else {
        await_signal(0, 2);
        EXPECT_EQ(own_word(data, 0), 1);
    }
    count_to(0, 2);
}

FATAL_TEST(a_signal_behind_a_write_that_fails_is_dropped, 3)
{
    create_both(1);
    if (rank == 2)
        obtain(data, 0, 8, DOWEL_READWRITE);
    strict_barrier();
    if (rank == 2) {
        await_flag(0);
        die();
    }
    if (rank == 1) {
        add_to_locked_word(NULL);
        OK(dowel_fetch_add(flags, 16, 1, NULL));
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1));
        raise_flag(0);
        FAILS(dowel_flush(flags), -ECONNRESET, "a signal was dropped");
        expect_prompt();
    }
    count_to(1, 2);
    EXPECT_EQ(own_word(flags, 0), 0);
    finalize_after_death();
}

/* The first signal's sender has heard of the failure, and the last one's need not have. */
FATAL_TEST(a_signal_after_a_write_that_has_failed_is_dropped_until_a_flush, 3)
{
    create_both(1);
    if (rank == 2)
        obtain(data, 0, 8, DOWEL_READWRITE);
    strict_barrier();
    if (rank == 2)
        die();
    EXPECT_EQ(dowel_fetch_add(data, 0, 1, NULL), -ECONNRESET);
    /* Inside a node the call itself fails. */
    if (rank == 1 && dowel_accumulate(data, 0, &one, 1, DOWEL_INT64) == 0) {
        OK(dowel_fetch_add(flags, 16, 0, NULL));
        FAILS(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1), -ECONNRESET, "an earlier write");
        EXPECT_EQ(dowel_flush(data), -ECONNRESET);
        OK(dowel_signal(flags, 8, DOWEL_SIGNAL_SET, 1));
        OK(dowel_flush(flags));

        OK(dowel_accumulate(data, 0, &one, 1, DOWEL_INT64));

        const int err = dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1);

        EXPECT_EQ(dowel_flush(data), -ECONNRESET);
        EXPECT_EQ(err ? err : dowel_flush(flags), -ECONNRESET);
        EXPECT_EQ(read_word(flags, 8), 1);
    }
    count_to(1, 2);
    EXPECT_EQ(own_word(flags, 0), 0);
    finalize_after_death();
}

static void hold_a_signal(struct dowel_gmem *locked, struct dowel_gmem *flagged, uint64_t offset)
{
    struct dowel_request request;

    OK(dowel_accumulate_at(locked, 0, 0, &one, 1, DOWEL_INT64, NULL, &request));
    OK(dowel_signal(flagged, offset, DOWEL_SIGNAL_SET, 1));
}

/* The first signal goes as a record, and the second as a store. */
static void signal_a_stopped_rank_twice(void)
{
    static int64_t word;
    struct dowel_gmem *attached;

    OK(dowel_gmem_create(world, 16, NULL, &data));
    OK(dowel_gmem_attach(world, &word, sizeof(word), NULL, &attached));

    struct dowel_view *const view = rank == 2 ? obtain(data, 0, 8, DOWEL_READWRITE) : NULL;
    const pid_t owner = pid_of(0);

    if (rank == 1) {
        hold_a_signal(data, attached, 0);
        OK(dowel_signal(data, 8, DOWEL_SIGNAL_SET, 1));
        raise_flag(0);
    }
    if (view) {
        await_flag(0);
        stop_process(owner);
        OK(dowel_release(view));
        EVENTUALLY(read_word(data, 0) == 1);
        usleep(100000);
        EXPECT_EQ(read_word(data, 8), 0);
        continue_process(owner);
        EVENTUALLY(read_word(data, 8) == 1);
        EXPECT_EQ(read_word(attached, 0), 1);
    }
    OK(dowel_barrier(world));
}

static void a_signal_follows_a_held_one_to_an_attached_part(void **state)
{
    (void)state;
    if (over_fabric() || UNDER_TSAN)
        SKIP_BECAUSE("it needs one node, and TSan takes the helper's writes for races");
    run_forked_job(3, signal_a_stopped_rank_twice);
}

static void signal_in_two_jobs(void)
{
    const struct dowel_init_opts opts = job_opts();
    struct dowel_gmem *memories[2];
    struct dowel_view *views[2] = {NULL};
    struct dowel_team *second;

    OK(dowel_init(&opts, &second));
    for (int i = 0; i < 2; i++) {
        OK(dowel_gmem_create(i ? second : world, 16, NULL, &memories[i]));
        if (rank == 0)
            views[i] = obtain(memories[i], 0, 8, DOWEL_READWRITE);
    }
    OK(dowel_barrier(world));
    for (int i = 0; rank == 1 && i < 2; i++)
        hold_a_signal(memories[i], memories[i], 8);
    OK(dowel_barrier(world));
    for (int i = 1; rank == 0 && i >= 0; i--) {
        OK(dowel_release(views[i]));
        OK(dowel_wait_until(memories[i], 8, DOWEL_EQ, 1, 20000, NULL));
    }
    OK(dowel_barrier(world));
    OK(dowel_finalize(second));
}

static void a_signal_waits_for_none_of_another_jobs(void **state)
{
    (void)state;
    run_forked_job(2, signal_in_two_jobs);
}

JOB_TEST(bad_signals_change_nothing_and_good_ones_are_counted, 2)
{
    const uint64_t far = 32 * (uint64_t)(1 - rank);
    char text[1024];

    create_both(0);
    FAILS(dowel_signal(NULL, 0, DOWEL_SIGNAL_SET, 1), -EINVAL, "gmem");
    FAILS(dowel_signal(flags, far, 0, 1), -EINVAL, "dowel_signal_op");
    FAILS(dowel_signal(flags, far + 4, DOWEL_SIGNAL_SET, 1), -EINVAL, "aligned");
    EXPECT_EQ(dowel_signal(flags, 64, DOWEL_SIGNAL_SET, 1), -ERANGE);

    struct dowel_view *const view = obtain(flags, far, 8, DOWEL_READWRITE);

    EXPECT_EQ(dowel_signal(flags, far, DOWEL_SIGNAL_SET, 1), -EDEADLK);
    OK(dowel_release(view));
    OK(dowel_signal(flags, far + 8, DOWEL_SIGNAL_ADD, -3));
    EXPECT(dowel_gmem_describe(flags, text, sizeof(text)) > 0 && strstr(text, "signals: 1\n"));
    OK(dowel_sync(flags));
    EXPECT(own_word(flags, 0) == 0 && own_word(flags, 1) == -3);
}

/* On one node, records then go to the same owner as stores do. */
static void the_order_holds_between_attached_and_created_memory(void **state)
{
    const bool given = attaches;

    if (over_fabric())
        SKIP_BECAUSE("both kinds are reached alike between nodes");
    if (UNDER_TSAN)
        SKIP_BECAUSE("TSan takes the helper's writes for races with their owner");
    kinds_differ = true;
    for (int first = 0; first < 2; first++) {
        attaches = first;
        a_signal_follows_writes_of_every_kind_in_another_memory(state);
        a_put_after_a_fence_follows_writes_of_every_kind(state);
        signals_wait_in_order_behind_an_accumulate_that_meets_a_view(state);
        a_signal_waits_for_a_view_of_its_word_and_the_next_for_it(state);
        a_flush_refuses_a_signal_that_waits_for_its_view_in_another_memory(state);
        a_signal_returns_while_its_owner_is_stopped(state);
    }
    kinds_differ = false;
    attaches = given;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_follows_writes_of_every_kind_in_another_memory),
        cmocka_unit_test(a_put_after_a_fence_follows_writes_of_every_kind),
        cmocka_unit_test(rma_after_a_fence_passes_no_short_put),
        cmocka_unit_test(signals_wait_in_order_behind_an_accumulate_that_meets_a_view),
        cmocka_unit_test(a_signal_waits_for_a_view_of_its_word_and_the_next_for_it),
        cmocka_unit_test(a_signal_waits_for_no_other_thread_owner_or_later_write),
        cmocka_unit_test(a_signal_waits_for_no_other_owners_share_of_a_call),
        cmocka_unit_test(a_fence_waits_for_an_accumulate_that_meets_a_view),
        cmocka_unit_test(a_fence_needs_no_answer_where_no_rank_locks),
        cmocka_unit_test(a_fence_waits_for_an_atomic_if_any_rank_locks),
        cmocka_unit_test(a_flush_refuses_a_signal_that_waits_for_its_view_in_another_memory),
        cmocka_unit_test(a_signal_past_the_limit_is_refused_if_it_would_wait_for_its_own_view),
        cmocka_unit_test(a_signal_behind_a_write_that_fails_is_dropped),
        cmocka_unit_test(a_signal_after_a_write_that_has_failed_is_dropped_until_a_flush),
        cmocka_unit_test(a_signal_follows_a_held_one_to_an_attached_part),
        cmocka_unit_test(a_signal_waits_for_none_of_another_jobs),
        cmocka_unit_test(the_order_holds_between_attached_and_created_memory),
        cmocka_unit_test(bad_signals_change_nothing_and_good_ones_are_counted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
