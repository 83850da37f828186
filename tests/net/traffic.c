/* What travels between nodes, when, and how much of it at once. */
#include <signal.h>
#include <sys/resource.h>

#include "support/job.h"
#include "team/team.h"
#include "transport/fabric/state.h"

static struct dowel_gmem *gmem;
static const int64_t one = 1;

static uint32_t messages_to(int target)
{
    struct dw_net *const net = world->job->net;

    dw_net_enter(net);

    const uint32_t sent = net->peers[target].sent;

    dw_net_leave(net);
    return sent;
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
    static int64_t many[8 * KIB];
    const struct dowel_dim dim = {COUNT(words), 8, 16};

    gmem = create(rank ? sizeof(many) : 0);
    line_up();
    if (rank == 1) {
        await_flag(0);
        return;
    }
    /* Its reply comes after any question that rank 1 asked while it waited. */
    OK(dowel_fetch_add(gmem, 0, 0, NULL));

    const uint32_t before = messages_to(1);

    OK(dowel_put(gmem, 0, words, sizeof(words)));
    OK(dowel_get(gmem, 0, words, sizeof(words)));
    EXPECT_EQ(messages_to(1), before);
    OK(dowel_put_strided(gmem, 1, 0, words, 8, &dim, 1, NULL));
    OK(dowel_get_strided(gmem, 1, 0, words, 8, &dim, 1, NULL));
    OK(dowel_accumulate_strided(gmem, 1, 0, words, 1, &dim, 1, DOWEL_INT64, NULL, NULL));
    EXPECT_EQ(messages_to(1), before + 3);
    OK(dowel_release(obtain(gmem, 0, 4 * KIB, DOWEL_READWRITE)));
    OK(dowel_flush(gmem));
    EXPECT_EQ(messages_to(1), before + 5);
    OK(dowel_accumulate(gmem, 0, many, COUNT(many), DOWEL_INT64));
    EXPECT_EQ(messages_to(1), before + 6);
    raise_flag(0);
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
        OK(kill(owner, SIGCONT));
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
        OK(kill(owner, SIGCONT));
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
        cmocka_unit_test(calls_take_as_few_messages_as_promised),
        cmocka_unit_test(non_blocking_calls_return_before_the_owner_answers),
        cmocka_unit_test(no_operation_overtakes_an_earlier_one_on_its_bytes),
        cmocka_unit_test(gets_into_one_place_keep_their_order),
        cmocka_unit_test(a_flood_gets_back_pressure),
        cmocka_unit_test(a_root_runs_only_so_far_ahead),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
