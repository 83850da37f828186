#include "base/wait.h"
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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(time_in_a_barrier_is_counted)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
