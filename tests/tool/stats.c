/* What DOWEL_STATS counts and prints. */
#include <sys/mman.h>

#include "coll/team.h"
#include "os/wait.h"
#include "support/job.h"

static void *watch_the_count(void *unused)
{
    EVENTUALLY(dw_waited() > 10 * DW_MS);
    raise_flag(0);
    return unused;
}

/* Rank 1 stays away until rank 0 has seen its own wait counted. */
JOB_TEST(time_in_a_barrier_is_counted, 2)
{
    EXPECT_EQ(dw_waited(), 0);

    const pthread_t watcher = rank ? 0 : start_thread(watch_the_count, NULL);

    if (rank) {
        await_flag(0);
        EXPECT_EQ(dw_waited(), 0);
    }
    OK(dowel_barrier(world));
    if (watcher)
        join_thread(watcher);
}

static void call_every_collective(void)
{
    static int64_t words[300];
    struct dowel_request request;
    struct dowel_team *part;

    OK(dowel_team_split(world, 0, 0, &part));
    OK(dowel_barrier(part));
    OK(dowel_barrier_start(world, &request));
    OK(dowel_barrier_wait(world, request));
    OK(dowel_broadcast(part, words, 1000, 1));
    OK(dowel_allreduce(world, words, words, 3, DOWEL_INT64, DOWEL_SUM));
    OK(dowel_reduce(world, words, words, 5, DOWEL_INT32, DOWEL_MAX, 0));
    OK(dowel_allgather(world, words, words + 100, 7));
    OK(dowel_allgatherv(world, words, words + 100, ((size_t[]){2, 2})));
    OK(dowel_alltoall(world, words, words + 100, 3));
    OK(dowel_team_destroy(part));
}

JOB_TEST(nothing_is_counted_unasked, 2)
{
    call_every_collective();
    for (int kind = 0; kind < DW_STAT_KINDS; kind++)
        EXPECT_EQ(world->stats->totals[kind].calls + world->stats->totals[kind].ns, 0);
}

static char printed[4096];

static void finalize_and_read_line(void)
{
    const int saved = dup(STDERR_FILENO);
    const int file = memfd_create("stderr", 0);

    EXPECT_EQ(dup2(file, STDERR_FILENO), STDERR_FILENO);

    const int err = dowel_finalize(world);

    dup2(saved, STDERR_FILENO);
    OK(err);
    world = NULL;
    EXPECT(pread(file, printed, sizeof(printed) - 1, 0) > 0);
}

static double figure(const char *name)
{
    char key[64];
    const int len = snprintf(key, sizeof(key), " %s=", name);
    const char *const found = strstr(printed, key);

    EXPECT(found);
    return strtod(found + len, NULL);
}

static void print_the_collectives(void)
{
    static const char *const times[] = {
        "get_seconds",       "put_seconds",       "accumulate_seconds", "atomic_seconds",
        "view_seconds",      "wait_seconds",      "flush_seconds",      "barrier_seconds",
        "broadcast_seconds", "reduction_seconds", "allgather_seconds",  "allocation_seconds",
        "team_seconds",      "alltoall_seconds"};
    double rest = 0;

    call_every_collective();
    for (int kind = DW_STAT_BARRIER; kind <= DW_STAT_TEAM; kind++)
        EXPECT_EQ(world->stats->totals[kind].ns != 0, kind != DW_STAT_ALLOCATION);
    finalize_and_read_line();
    EXPECT(strstr(printed, " barriers=2 broadcasts=1 broadcast_bytes=1000 reductions=2 "
                           "reduction_bytes=44 allgathers=2 allgather_bytes=9 "
                           "alltoalls=1 alltoall_bytes=6 allocations=0 "
                           "allocation_bytes=0 team_calls=2 "));
    EXPECT_EQ(figure("messages") > 0, over_fabric());
    EXPECT_EQ(figure("shared_operations"), 0);
    for (size_t i = 0; i < DW_COUNT(times); i++)
        rest += figure(times[i]);
    rest -= figure("dowel_seconds");
    /* Each figure is rounded to a microsecond. */
    EXPECT(rest > -1e-5 && rest < 1e-5);
}

static void each_collective_counts_once_and_the_seconds_add_up(void **state)
{
    (void)state;
    setenv("DOWEL_STATS", "1", 1);
    run_forked_job(2, print_the_collectives);
    unsetenv("DOWEL_STATS");
}

static void print_the_transfers(void)
{
    static int64_t words[100];
    struct dowel_gmem *const gmem = create(1000);
    const uint64_t there = dowel_gmem_offset(gmem, !rank);
    struct dowel_request request;

    for (int i = 0; i < 100; i++)
        OK(dowel_put(gmem, there, words, 8));
    OK(dowel_accumulate(gmem, there, words, 5, DOWEL_INT64));
    OK(dowel_get_at(gmem, !rank, 0, words, 800, &request));
    OK(dowel_wait(gmem, request));
    OK(dowel_fetch_add(gmem, there, 1, NULL));
    OK(dowel_release(obtain(gmem, there, 24, DOWEL_READWRITE)));
    OK(dowel_flush(gmem));
    OK(dowel_gmem_destroy(gmem));
    for (int kind = DW_STAT_GET; kind <= DW_STAT_FLUSH; kind++)
        EXPECT(world->stats->totals[kind].ns || (kind == DW_STAT_WAIT && !request.id));
    EXPECT(world->stats->totals[DW_STAT_ALLOCATION].ns);
    finalize_and_read_line();
    EXPECT(strstr(printed, " gets=1 get_bytes=800 puts=100 put_bytes=800 accumulates=1 "
                           "accumulate_bytes=40 atomics=1 views=1 view_bytes=24 "));
    EXPECT(figure("flushes") == 1 && figure("allocations") == 2);
    EXPECT_EQ(figure("allocation_bytes"), 1000);
    EXPECT_EQ(figure("shared_operations") > 0, ranks_per_node == 1);
}

static void each_transfer_is_counted_and_timed_on_one_node_and_on_two(void **state)
{
    (void)state;
    setenv("DOWEL_STATS", "1", 1);
    for (ranks_per_node = 1; ranks_per_node <= 2; ranks_per_node++)
        run_forked_job(2, print_the_transfers);
    unsetenv("DOWEL_STATS");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_in_a_barrier_is_counted),
        cmocka_unit_test(nothing_is_counted_unasked),
        cmocka_unit_test(each_collective_counts_once_and_the_seconds_add_up),
        cmocka_unit_test(each_transfer_is_counted_and_timed_on_one_node_and_on_two),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
