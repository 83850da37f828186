/* Collectives with bad arguments, with ranks that disagree, and with a rank that is dead. */
#include "support/job.h"

static char buf[MIB];
static char all[10 * MIB];

JOB_TEST(bad_arguments_are_refused_and_the_team_goes_on, 2)
{
    int32_t sum = 1;

    FAILS(dowel_broadcast(world, buf, 8, 2), -EINVAL, "root 2 is no rank of a team of 2");
    FAILS(dowel_reduce(world, buf, all, 1, DOWEL_INT32, DOWEL_SUM, -1), -EINVAL, "root -1");
    FAILS(dowel_broadcast(world, NULL, 8, 0), -EINVAL, "buf is NULL");
    FAILS(dowel_broadcast(world, buf, SIZE_MAX, 0), -ERANGE, "18446744073709551615");
    FAILS(dowel_allreduce(world, buf, all, 1, DOWEL_DOUBLE, DOWEL_XOR), -EINVAL,
          "has no operation");
    FAILS(dowel_allreduce(world, buf, all, 1, DOWEL_COMPLEX_FLOAT, DOWEL_MIN), -EINVAL,
          "has no operation");
    FAILS(dowel_allreduce(world, buf, all, 1, 13, DOWEL_SUM), -EINVAL,
          "13 is not an enum dowel_type");
    FAILS(dowel_allreduce(world, buf, all, 1, DOWEL_FLOAT, 0), -EINVAL,
          "0 is not an enum dowel_op");
    FAILS(dowel_allreduce(world, buf, NULL, 1, DOWEL_FLOAT, DOWEL_SUM), -EINVAL, "out is NULL");
    FAILS(dowel_allreduce(world, buf, buf + 4, 2, DOWEL_FLOAT, DOWEL_SUM), -EINVAL, "overlap");
    FAILS(dowel_allreduce(world, buf, all, SIZE_MAX / 4 + 2, DOWEL_FLOAT, DOWEL_SUM), -ERANGE,
          "elements");
    FAILS(dowel_allgather(world, all + 1, all, 8), -EINVAL, "overlaps");
    FAILS(dowel_allgather(world, buf, all, SIZE_MAX / 2 + 2), -ERANGE, "2 times");
    FAILS(dowel_barrier_start(world, NULL), -EINVAL, "request is NULL");
    EXPECT_EQ(dowel_allreduce(NULL, buf, all, 1, DOWEL_FLOAT, DOWEL_SUM), -EINVAL);
    EXPECT_EQ(dowel_broadcast(NULL, buf, 1, 0), -EINVAL);
    EXPECT_EQ(dowel_allgather(NULL, buf, all, 1), -EINVAL);
    OK(dowel_allreduce(world, &sum, &sum, 1, DOWEL_INT32, DOWEL_SUM));
    EXPECT_EQ(sum, 2);
}

static void expect_refused(struct dowel_team *team, uint64_t id)
{
    FAILS(dowel_barrier_test(team, (struct dowel_request){id}), -EINVAL, "never issued");
    FAILS(dowel_barrier_wait(team, (struct dowel_request){id}), -EINVAL, "never issued");
}

JOB_TEST(a_request_that_the_team_never_issued_is_refused, 2)
{
    struct dowel_gmem *const gmem = create(8);
    struct dowel_team *other;
    struct dowel_request first;
    struct dowel_request last;
    struct dowel_request foreign;

    OK(dowel_team_split(world, 0, 0, &other));
    OK(dowel_barrier_start(world, &first));
    for (int i = 0; i < 200; i++)
        OK(dowel_barrier_start(world, &last));
    OK(dowel_barrier_wait(world, first));
    OK(dowel_barrier_wait(world, last));
    OK(dowel_barrier_start(other, &foreign));
    expect_refused(world, foreign.id);
    expect_refused(other, first.id);
    expect_refused(world, first.id - 1);
    expect_refused(world, last.id + 1);
    expect_refused(world, last.id + ((uint64_t)1 << 32));
    OK(dowel_barrier_wait(other, foreign));

    /* On one node the get is complete at once. */
    OK(dowel_get_at(gmem, !rank, 0, buf, 8, &foreign));
    if (foreign.id)
        expect_refused(world, foreign.id);
    OK(dowel_wait(gmem, foreign));
    OK(dowel_barrier_test(world, (struct dowel_request){0}));
    OK(dowel_barrier_test(world, first));
}

enum { CALLS = 17 };

/* No two of these match. Every byte that a rank sends is the call's number. */
static int make_call(int which)
{
    struct dowel_request request;
    int err;

    memset(buf, which, sizeof(buf));
    switch (which) {
    case 0:
        return dowel_barrier(world);
    case 1:
    case 2:
        return dowel_broadcast(world, buf, 8, which == 1 ? 0 : nranks - 1);
    case 3:
        return dowel_broadcast(world, buf, sizeof(buf), 0);
    case 4:
        return dowel_broadcast(world, buf, 0, 0);
    case 5:
        return dowel_allreduce(world, buf, buf, 2, DOWEL_INT32, DOWEL_MAX);
    case 6:
        return dowel_allreduce(world, buf, buf, 2, DOWEL_INT32, DOWEL_MIN);
    case 7:
        return dowel_allreduce(world, buf, buf, 2, DOWEL_FLOAT, DOWEL_MAX);
    case 8:
        return dowel_allreduce(world, buf, buf, sizeof(buf) / 4, DOWEL_INT32, DOWEL_MAX);
    case 9:
        return dowel_reduce(world, buf, buf, 2, DOWEL_INT32, DOWEL_MAX, 0);
    case 10:
    case 11:
        return dowel_allgather(world, buf, all, which == 10 ? 8 : 9);
    case 12:
    case 13:
        err = dowel_barrier_start(world, &request);
        if (!err && which == 12)
            return dowel_barrier_wait(world, request);
        err = err ? err : dowel_barrier_start(world, &request);
        while (!err && (err = dowel_barrier_test(world, request)) == -EAGAIN)
            err = usleep(100);
        return err;
    case 14:
        return dowel_alltoall(world, buf, all, 8);
    case 15:
        return dowel_allgatherv(world, buf, all, (size_t[10]){8, 9});
    default:
        return dowel_broadcast(world, buf, 8, -1) == -EINVAL ? 0 : -EPROTO;
    }
}

static void disagree_in_every_way(void)
{
    const int stride = nranks > 3 || thinning > 1 ? 9 : 1;
    struct dowel_team *const whole = world;

    for (int pair = 0; pair < CALLS * CALLS; pair += stride) {
        const int mine = rank == nranks - 1 ? pair / CALLS : pair % CALLS;

        if (pair / CALLS == pair % CALLS)
            continue;
        OK(dowel_team_split(whole, 0, 0, &world));

        const int err = make_call(mine);

        EXPECT(err == 0 || err == -EPROTO);
        expect_filled(buf, sizeof(buf), mine);
        FAILS(dowel_barrier(world), -EPROTO, "different collective calls");
        EXPECT_EQ(dowel_broadcast(world, buf, 8, rank), -EPROTO);
        EXPECT_EQ(dowel_team_destroy(world), -EPROTO);
    }
    world = whole;
}

static void ranks_that_disagree_get_an_error_and_none_of_each_others_data(void **state)
{
    (void)state;
    run_job(2, disagree_in_every_way);
    run_job(10, disagree_in_every_way);
}

static void call_with_a_dead_rank(void)
{
    const int which = rank % CALLS;
    struct dowel_team *const whole = world;
    struct dowel_team *pairs[CALLS];
    int err;

    /* The last rank is the partner of each of the others. */
    for (int i = 0; i < nranks - 1; i++)
        OK(dowel_team_split(whole, rank == i || rank == nranks - 1 ? 0 : -1, 0, &pairs[i]));
    strict_barrier();
    if (rank == nranks - 1)
        die();
    world = pairs[rank];
    nranks = 2;
    while (!(err = make_call(which)))
        usleep(50000);
    FAILS(err, -ECONNRESET, "rank 1 has died");
    expect_prompt();
    world = whole;
    finalize_after_death();
}

static void a_dead_rank_ends_every_collective(void **state)
{
    (void)state;
    run_job(CALLS, call_with_a_dead_rank);
}

/* Each call has a team of its own, in which the dead rank heads a subtree. */
FATAL_TEST(a_dead_rank_ends_every_collective_of_a_tree, 10)
{
    static const int calls[] = {12, 13, 0, 3, 8, 10, 14};
    struct dowel_team *const whole = world;
    struct dowel_team *teams[COUNT(calls)];
    int err;

    for (size_t i = 0; i < COUNT(calls); i++)
        OK(dowel_team_split(whole, 0, 0, &teams[i]));
    strict_barrier();
    if (rank == 5)
        die();
    for (size_t i = 0; i < COUNT(calls); i++) {
        world = teams[i];
        while (!(err = make_call(calls[i])))
            usleep(50000);
        FAILS(err, -ECONNRESET, "rank 5 ");
    }
    world = whole;
    count_to(0, nranks - 1);
    finalize_after_death();
}

JOB_TEST(a_non_blocking_barrier_finds_a_mismatch_though_one_rank_is_ahead, 2)
{
    struct dowel_request first = {0};
    struct dowel_request second;

    OK(dowel_broadcast(world, buf, 8, rank));
    OK(dowel_barrier_start(world, &first));
    if (rank == 1) {
        /* Across nodes, the news may be back already. */
        const int err = dowel_barrier_start(world, &second);

        EXPECT(err == 0 || err == -EPROTO);
        EXPECT_EQ(dowel_barrier_wait(world, first), -EPROTO);
        raise_flag(0);
    }
    await_flag(0);
    EXPECT_EQ(dowel_finalize(world), -EPROTO);
    world = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_arguments_are_refused_and_the_team_goes_on),
        cmocka_unit_test(a_request_that_the_team_never_issued_is_refused),
        cmocka_unit_test(ranks_that_disagree_get_an_error_and_none_of_each_others_data),
        cmocka_unit_test(a_dead_rank_ends_every_collective),
        cmocka_unit_test(a_dead_rank_ends_every_collective_of_a_tree),
        cmocka_unit_test(a_non_blocking_barrier_finds_a_mismatch_though_one_rank_is_ahead),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
