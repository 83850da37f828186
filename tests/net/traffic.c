/* What travels between nodes, when, and how much of it at once. */
#include <dowel/signal.h>

#include <signal.h>
#include <sys/resource.h>

#include "job/job.h"
#include "support/job.h"

static struct dowel_gmem *gmem;
static const int64_t one = 1;

static uint64_t messages(void)
{
    return dw_net_count(world->net).aggregates;
}

JOB_TEST(everything_finishes_while_the_owner_computes, 2)
{
    gmem = create(rank ? 64 : 0);
    while (rank == 1 && !flag_raised(0))
        continue;
    if (rank == 0) {
        OK(dowel_put(gmem, 0, &one, 8));
        OK(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
        OK(dowel_fetch_add(gmem, 0, 1, NULL));

        struct dowel_view *const view = obtain(gmem, 0, 8, DOWEL_READWRITE);

        ++*(int64_t *)dowel_view_data(view);
        OK(dowel_release(view));
        EXPECT_EQ(read_word(gmem, 0), 4);
        raise_flag(0);
    }
}

JOB_TEST(calls_take_as_few_messages_as_promised, 2)
{
    static int64_t words[1024];
    static int64_t many[16 * KIB];
    const struct dowel_dim dim = {COUNT(words), 8, 16};

    gmem = create(rank ? sizeof(many) : 0);
    strict_barrier();
    if (rank == 1) {
        await_flag(0);
        return;
    }

    const uint64_t before = messages();

    /* RMA needs none. */
    OK(dowel_get(gmem, 0, words, sizeof(words)));
    OK(dowel_put(gmem, 0, many, sizeof(many)));
    EXPECT_EQ(messages(), before);
    OK(dowel_get_strided(gmem, 1, 0, words, 8, &dim, 1, NULL));
    OK(dowel_fetch_add(gmem, 0, 0, NULL));
    EXPECT_EQ(messages(), before + 2);
    OK(dowel_release(obtain(gmem, 0, 4 * KIB, DOWEL_READWRITE)));
    OK(dowel_flush(gmem));
    EXPECT_EQ(messages(), before + 4);
    OK(dowel_accumulate(gmem, 0, many, 8 * KIB, DOWEL_INT64));
    OK(dowel_flush(gmem));
    EXPECT_EQ(messages(), before + 5);
    raise_flag(0);
}

/* The timer may part a put from its signal, and a quiet peer is sent an acknowledgement. So it
 * looks for a round with neither. */
JOB_TEST(a_put_and_its_signal_are_one_message_and_a_fence_is_none, 2)
{
    const uint64_t own = 16 * (uint64_t)rank;
    const uint64_t other = 16 - own;
    int64_t least = 0;

    gmem = create(16);
    for (int64_t round = 1; least < 20; round++) {
        const uint64_t before = dw_net_count(world->net).messages;
        const int64_t *const local = dowel_gmem_local(gmem);

        if (rank)
            OK(dowel_wait_until(gmem, own, DOWEL_EQ, round, -1, NULL));
        least = rank ? local[1] : least;
        OK(dowel_put(gmem, other + 8, &least, 8));
        if (rank == 0)
            OK(dowel_fence(gmem));
        OK(dowel_signal(gmem, other, DOWEL_SIGNAL_ADD, 1));
        if (rank)
            continue;
        OK(dowel_wait_until(gmem, own, DOWEL_EQ, round, -1, NULL));
        EXPECT_EQ(local[1], least);
        least += dw_net_count(world->net).messages == before + 1;
    }
    if (rank == 0) {
        OK(dowel_put(gmem, other + 8, &least, 8));
        OK(dowel_signal(gmem, other, DOWEL_SIGNAL_ADD, 1));
    }
    OK(dowel_sync(gmem));
}

JOB_TEST(atomics_that_nobody_waits_for_share_messages, 2)
{
    enum { WORDS = 1024, OPERATIONS = 5 * WORDS };
    static const enum dowel_atomic_op ops[] = {DOWEL_ATOMIC_SWAP, DOWEL_ATOMIC_OR, DOWEL_ATOMIC_AND,
                                               DOWEL_ATOMIC_XOR, DOWEL_ATOMIC_ADD};
    static const int64_t values[] = {1, 6, 5, 12, 1};
    static int64_t got[WORDS];
    struct dowel_request request;

    gmem = create(rank ? 8 * WORDS : 0);

    const uint64_t before = messages();

    for (uint64_t i = 0; rank == 0 && i < OPERATIONS; i++) {
        const struct dowel_change change = {ops[i / WORDS], 8, values[i / WORDS], 0};
        const bool fetches = change.op == DOWEL_ATOMIC_ADD;

        OK(dowel_atomic(gmem, 1, i * 37 % WORDS * 8, &change, fetches ? &got[i % WORDS] : NULL,
                        fetches ? &request : NULL));
    }
    OK(dowel_sync(gmem));
    EXPECT(messages() - before < OPERATIONS / (SANITIZED ? 4 : 16));
    for (int i = 0; i < WORDS; i++)
        EXPECT_EQ(rank ? poll_word((int64_t *)dowel_gmem_local(gmem) + i) : got[i], 9 + rank);
}

/* The timer also sends messages, so a loaded machine has a few more than the least. */
JOB_TEST(small_operations_share_messages_across_calls_memories_and_owners, 5)
{
    enum { WORDS = 1024, OPERATIONS = 4 * 3 * WORDS };
    static int64_t got[4][WORDS];
    struct dowel_request request;

    gmem = create(rank ? 2 * WORDS * 8 : 0);

    struct dowel_gmem *const other = create(rank ? WORDS * 8 : 0);
    const struct dw_net_counts before = dw_net_count(world->net);

    for (int64_t i = 0; rank == 0 && i < WORDS; i++) {
        for (int owner = 1; owner < nranks; owner++) {
            OK(dowel_put_at(gmem, owner, 8 * i, &i, 8, NULL));
            OK(dowel_accumulate_at(other, owner, 8 * i, &i, 1, DOWEL_INT64, NULL, NULL));
            OK(dowel_get_at(gmem, owner, 8 * i, &got[owner - 1][i], 8, &request));
        }
    }
    OK(dowel_flush(gmem));
    OK(dowel_flush(other));

    const struct dw_net_counts after = dw_net_count(world->net);

    EXPECT(rank || after.operations - before.operations >= OPERATIONS);
    EXPECT(rank || after.shared - before.shared > OPERATIONS * 9 / 10);
    EXPECT(after.aggregates - before.aggregates < OPERATIONS / (SANITIZED ? 4 : 16));
    OK(dowel_barrier(world));
    for (int64_t i = 0; i < WORDS; i++)
        EXPECT_EQ(rank ? ((int64_t *)dowel_gmem_local(other))[i] : got[i % 4][i], i);
}

JOB_TEST(a_scattered_get_takes_messages_by_its_bytes_and_not_by_its_owners, 20)
{
    enum { WORDS = 20000 };
    static struct dowel_span spans[WORDS];
    static int64_t got[WORDS];

    gmem = create(8);
    *(int64_t *)dowel_gmem_local(gmem) = rank;
    OK(dowel_barrier(world));
    for (int i = 0; rank == 0 && i < WORDS; i++)
        spans[i] = (struct dowel_span){(uint64_t)i % nranks * 8, &got[i], 8};

    const uint64_t before = messages();

    OK(dowel_get_scattered(gmem, DOWEL_GLOBAL, spans, rank ? 0 : WORDS, NULL));
    EXPECT(messages() - before <= 3 * (uint64_t)nranks);
    for (int i = 0; rank == 0 && i < WORDS; i++)
        EXPECT_EQ(got[i], i % nranks);
    OK(dowel_barrier(world));
}

/* Neither rank calls Dowel again until both writes are there. */
JOB_TEST(a_sender_that_goes_off_to_compute_holds_nothing_back, 2)
{
    gmem = create(16);
    if (rank == 0) {
        OK(dowel_put(gmem, 16, &one, 8));
        OK(dowel_accumulate(gmem, 24, &one, 1, DOWEL_INT64));
        await_flag(0);
        return;
    }
    EVENTUALLY(poll_word((int64_t *)dowel_gmem_local(gmem) + 1) == 1);
    EXPECT_EQ(poll_word(dowel_gmem_local(gmem)), 1);
    raise_flag(0);
}

JOB_TEST(a_short_write_may_follow_one_of_any_length, 2)
{
    static int64_t words[8 * KIB + 4];
    int64_t sum = 0;

    gmem = create(rank ? sizeof(words) + 16 : 0);
    for (size_t count = 8 * KIB - 600; rank == 0 && count <= COUNT(words); count++) {
        words[count - 1] = (int64_t)count;
        OK(dowel_put(gmem, 0, words, 8 * count));
        OK(dowel_put(gmem, sizeof(words), &count, 8));
        OK(dowel_accumulate(gmem, 0, words, count, DOWEL_INT64));
        OK(dowel_accumulate(gmem, sizeof(words) + 8, &one, 1, DOWEL_INT64));
        OK(dowel_flush(gmem));
        EXPECT_EQ(read_word(gmem, 8 * (count - 1)), 2 * count);
        EXPECT_EQ(read_word(gmem, sizeof(words)), count);
        EXPECT_EQ(read_word(gmem, sizeof(words) + 8), ++sum);
    }
    OK(dowel_barrier(world));
}

/* So few fit the sender's backlog even if the timer sends each in a message of its own. */
JOB_TEST(blocking_writes_return_before_the_owner_answers, 2)
{
    gmem = create(16);

    const pid_t owner = pid_of(1);

    if (rank == 0) {
        stop_process(owner);
        for (int i = 0; i < 100; i++) {
            OK(dowel_put(gmem, 16, &one, 8));
            OK(dowel_accumulate(gmem, 24, &one, 1, DOWEL_INT64));
        }
        continue_process(owner);
        EXPECT_EQ(read_word(gmem, 24), 100);
    }
    OK(dowel_barrier(world));
}

static struct dowel_gmem *create_borrowing(size_t size)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_BORROW_SOURCES};
    struct dowel_gmem *created;

    OK(dowel_gmem_create(world, size, &opts, &created));
    return created;
}

/* Each is longer than a process may queue, so a call that copied would wait for its owner. */
JOB_TEST(borrowed_sources_move_while_the_caller_is_away, 2)
{
    enum { LEN = 24 << 20, ROW = 4096 };
    const struct dowel_dim rows = {LEN / ROW / 2, (uint64_t)2 * ROW, ROW};
    char *const source = map_pages(NULL, LEN);
    struct dowel_request requests[3];

    gmem = create_borrowing(rank ? 3 * LEN : 0);
    memset(source, 1, LEN);

    const pid_t owner = pid_of(1);

    if (rank == 0) {
        stop_process(owner);
        OK(dowel_put_at(gmem, 1, 0, source, LEN, &requests[0]));
        OK(dowel_accumulate_at(gmem, 1, LEN, source, LEN / 4, DOWEL_INT32, NULL, &requests[1]));
        OK(dowel_put_strided(gmem, 1, (uint64_t)2 * LEN, source, ROW, &rows, 1, &requests[2]));
        continue_process(owner);
        await_flag(0);
        for (size_t i = 0; i < COUNT(requests); i++)
            OK(dowel_wait(gmem, requests[i]));
    } else {
        const char *const part = dowel_gmem_local(gmem);

        EVENTUALLY(poll_word(part + LEN - 8) && poll_word(part + (size_t)2 * LEN - 8) &&
                   poll_word(part + (size_t)2 * LEN + LEN / 2 - 8));
        raise_flag(0);
    }
    OK(dowel_barrier(world));
    if (rank == 1)
        expect_filled(dowel_gmem_local(gmem), 2 * LEN + LEN / 2, 1);
}

static void *stream_until_told(void *unused)
{
    static const char block[32 * KIB];

    while (!flag_raised(0))
        OK(dowel_accumulate(gmem, 0, block, sizeof(block) / 8, DOWEL_INT64));
    return unused;
}

JOB_TEST(an_endless_stream_starves_no_other_thread, 2)
{
    static int64_t terms[MIB / 8];
    struct dowel_request request;

    terms[COUNT(terms) - 1] = 1;
    gmem = create_borrowing(rank ? 2 * MIB : 0);
    if (rank == 0) {
        const pthread_t streamer = start_thread(stream_until_told, NULL);

        for (int64_t i = 1; i <= 5; i++) {
            OK(dowel_accumulate_at(gmem, 1, MIB, terms, COUNT(terms), DOWEL_INT64, NULL, &request));
            OK(dowel_wait(gmem, request));
            OK(dowel_flush(gmem));
            EXPECT_EQ(read_word(gmem, 2 * MIB - 8), i);
        }
        raise_flag(0);
        join_thread(streamer);
    }
    OK(dowel_sync(gmem));
}

JOB_TEST(many_requests_end_in_any_order, 2)
{
    enum { REQUESTS = SANITIZED ? 5000 : 100000 };
    static struct dowel_request requests[REQUESTS];

    gmem = create(8);
    for (int i = 0; rank == 0 && i < REQUESTS; i++)
        OK(dowel_accumulate_at(gmem, 1, 0, &one, 1, DOWEL_INT64, NULL, &requests[i]));
    for (int i = 0; rank == 0 && i < REQUESTS; i++)
        OK(dowel_wait(gmem, requests[i % 2 ? i / 2 : REQUESTS - 1 - i / 2]));
    OK(dowel_barrier(world));
    EXPECT_EQ(read_word(gmem, 8), REQUESTS);
}

static size_t buffer_bytes(void)
{
    struct dowel_pool_stats stats = {.size = sizeof(stats)};

    OK(dowel_pool_query(dw_net_buffers(world->net), &stats));
    return stats.arena_bytes;
}

JOB_TEST(the_buffers_of_a_burst_are_given_back, 2)
{
    static char bytes[6 * MIB];
    struct dowel_request request;

    gmem = create(sizeof(bytes));

    const pid_t owner = pid_of(1);
    const size_t before = buffer_bytes();

    if (rank == 0) {
        stop_process(owner);
        OK(dowel_put_at(gmem, 1, 0, bytes, sizeof(bytes), &request));
        EXPECT(buffer_bytes() > before + sizeof(bytes) / 2);
        continue_process(owner);
        OK(dowel_flush(gmem));
        EVENTUALLY(buffer_bytes() <= before + 2 * MIB);
    }
    OK(dowel_barrier(world));
}

static void use_the_network(void)
{
    static char bytes[MIB];

    gmem = create(sizeof(bytes));
    OK(dowel_put_at(gmem, !rank, 0, bytes, sizeof(bytes), NULL));
    OK(dowel_accumulate_at(gmem, !rank, 0, &one, 1, DOWEL_INT64, NULL, NULL));
    OK(dowel_release(obtain(gmem, 0, 2 * sizeof(bytes), DOWEL_READWRITE)));
    OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, !rank), 1, NULL));
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, dowel_gmem_offset(gmem, !rank)), 2);
    OK(dowel_gmem_resize(gmem, 8));
    OK(dowel_gmem_destroy(gmem));
}

JOB_TEST(a_cancelled_thread_finishes_its_calls, 2)
{
    run_cancelled(use_the_network);
    OK(dowel_barrier(world));
}

JOB_TEST(non_blocking_calls_return_before_the_owner_answers, 2)
{
    static int64_t got[32 * KIB];
    static int64_t given[32 * KIB];
    const struct dowel_span spans[] = {{0, &got[0], 8}, {64, &got[1], 8}};
    struct dowel_request requests[4];

    gmem = create(rank ? 3 * sizeof(got) : 0);
    if (rank == 1)
        memset(dowel_gmem_local(gmem), 1, sizeof(got));

    const pid_t owner = pid_of(1);

    if (rank == 0) {
        stop_process(owner);
        memset(given, 2, sizeof(given));
        OK(dowel_get_scattered(gmem, 1, spans, 2, &requests[0]));
        OK(dowel_get_at(gmem, 1, 16, &got[2], sizeof(got) - 16, &requests[1]));
        OK(dowel_put_at(gmem, 1, sizeof(got), given, sizeof(got), &requests[2]));
        OK(dowel_accumulate_at(gmem, 1, 2 * sizeof(got), given, COUNT(given), DOWEL_INT64, NULL,
                               &requests[3]));
        memset(given, 3, sizeof(given));
        for (size_t i = 0; i < COUNT(requests); i++)
            EXPECT_EQ(dowel_test(gmem, requests[i]), -EAGAIN);
        continue_process(owner);
        OK(dowel_flush(gmem));
        expect_filled(got, sizeof(got), 1);
    }
    OK(dowel_barrier(world));
    if (rank == 1)
        expect_filled((char *)dowel_gmem_local(gmem) + sizeof(got), 2 * sizeof(got), 2);
}

JOB_TEST(no_operation_overtakes_an_earlier_one_on_its_bytes, 3)
{
    gmem = create(rank ? 8 : 0);
    for (int64_t i = 1; rank == 0 && i <= 200; i++) {
        const int64_t pair[] = {i, -i};
        struct dowel_view *const view = obtain(gmem, 0, i % 2 ? 8 : 16, DOWEL_READWRITE);

        EXPECT_EQ(*(int64_t *)dowel_view_data(view), i == 1 ? 0 : i - 1);
        *(int64_t *)dowel_view_data(view) = 1000;
        OK(dowel_release(view));
        if (i % 3 == 0)
            EXPECT_EQ(read_word(gmem, 0), 1000);
        OK(dowel_put(gmem, 0, pair, sizeof(pair)));
        OK(dowel_accumulate(gmem, 8, &i, 1, DOWEL_INT64));
        EXPECT_EQ(read_word(gmem, 8), 0);
    }
    OK(dowel_barrier(world));
}

JOB_TEST(gets_into_one_place_keep_their_order, 3)
{
    int64_t word = 0;
    int64_t *local;

    gmem = create(16);
    local = dowel_gmem_local(gmem);
    local[0] = 10 + rank;
    OK(dowel_barrier(world));
    for (int last = 0; last < 3; last++) {
        const struct dowel_span spans[] = {{(uint64_t)(last + 1) % 3 * 16, &word, 8},
                                           {(uint64_t)(last + 2) % 3 * 16, &word, 8},
                                           {(uint64_t)last * 16, &word, 8}};

        OK(dowel_get_scattered(gmem, DOWEL_GLOBAL, spans, 3, NULL));
        EXPECT_EQ(word, 10 + last);
    }

    /* The second span reads what the first has written. */
    const struct dowel_span chain[] = {{(uint64_t)(rank + 1) % 3 * 16, &local[1], 8},
                                       {(uint64_t)rank * 16 + 8, &word, 8}};

    OK(dowel_get_scattered(gmem, DOWEL_GLOBAL, chain, 2, NULL));
    EXPECT_EQ(word, 10 + (rank + 1) % 3);
    OK(dowel_barrier(world));
}

static void expect_little_growth(long since_kib, long most_mib)
{
    struct rusage usage;

    OK(getrusage(RUSAGE_SELF, &usage));
    EXPECT(SANITIZED || usage.ru_maxrss - since_kib < most_mib * 1024);
}

/* Each rank sends 100 MiB to one owner, which at first is stopped, and as much to
 * a neighbour that is doing the same. */
JOB_TEST(a_flood_gets_back_pressure, 6)
{
    enum { CALLS = SANITIZED ? 100 : 1600 };
    static int64_t terms[8 * KIB];
    struct dowel_request request;
    struct rusage usage;

    gmem = create(2 * sizeof(terms));
    for (size_t i = 0; i < COUNT(terms); i++)
        terms[i] = 1;

    const pid_t owner = pid_of(0);

    OK(getrusage(RUSAGE_SELF, &usage));
    if (rank == 1)
        stop_process(owner);
    if (rank == 2) {
        usleep(300000);
        await_flag(0);
        continue_process(owner);
    }
    if (rank == 1)
        raise_flag(0);
    for (int i = 0; i < CALLS; i++) {
        OK(dowel_accumulate_at(gmem, 0, 0, terms, COUNT(terms), DOWEL_INT64, NULL, &request));
        OK(dowel_accumulate_at(gmem, rank ^ 1, sizeof(terms), terms, COUNT(terms), DOWEL_INT64,
                               NULL, &request));
    }
    OK(dowel_sync(gmem));
    expect_little_growth(usage.ru_maxrss, 40);
    EXPECT_EQ(read_word(gmem, sizeof(terms) - 8), 6 * CALLS);
    EXPECT_EQ(((int64_t *)dowel_gmem_local(gmem))[COUNT(terms)], CALLS);
    OK(dowel_barrier(world));
}

JOB_TEST(a_root_runs_only_so_far_ahead, 2)
{
    enum { CALLS = SANITIZED ? 50 : 500 };
    static char bytes[200 * KIB];
    struct rusage usage;

    OK(getrusage(RUSAGE_SELF, &usage));
    if (rank == 1)
        usleep(300000);
    for (int i = 0; i < CALLS; i++) {
        memset(bytes, rank ? 0 : i % 100, sizeof(bytes));
        OK(dowel_broadcast(world, bytes, sizeof(bytes), 0));
        expect_filled(bytes, sizeof(bytes), i % 100);
    }
    expect_little_growth(usage.ru_maxrss, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everything_finishes_while_the_owner_computes),
        cmocka_unit_test(a_put_and_its_signal_are_one_message_and_a_fence_is_none),
        cmocka_unit_test(atomics_that_nobody_waits_for_share_messages),
        cmocka_unit_test(calls_take_as_few_messages_as_promised),
        cmocka_unit_test(small_operations_share_messages_across_calls_memories_and_owners),
        cmocka_unit_test(a_scattered_get_takes_messages_by_its_bytes_and_not_by_its_owners),
        cmocka_unit_test(a_sender_that_goes_off_to_compute_holds_nothing_back),
        cmocka_unit_test(a_short_write_may_follow_one_of_any_length),
        cmocka_unit_test(blocking_writes_return_before_the_owner_answers),
        cmocka_unit_test(borrowed_sources_move_while_the_caller_is_away),
        cmocka_unit_test(an_endless_stream_starves_no_other_thread),
        cmocka_unit_test(many_requests_end_in_any_order),
        cmocka_unit_test(the_buffers_of_a_burst_are_given_back),
        cmocka_unit_test(a_cancelled_thread_finishes_its_calls),
        cmocka_unit_test(non_blocking_calls_return_before_the_owner_answers),
        cmocka_unit_test(no_operation_overtakes_an_earlier_one_on_its_bytes),
        cmocka_unit_test(gets_into_one_place_keep_their_order),
        cmocka_unit_test(a_flood_gets_back_pressure),
        cmocka_unit_test(a_root_runs_only_so_far_ahead),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
