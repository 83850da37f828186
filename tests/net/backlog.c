/* A connection that ends while its messages are still unread. Over verbs, rxm then posts the next
 * receive to the connection that it has just freed, unless all connections share their receives. */
#include <malloc.h>
#include <signal.h>

#include "support/job.h"

enum { BACKLOG = 100 };

static void leave_a_backlog(struct dowel_gmem *gmem, pid_t owner)
{
    static struct dowel_request requests[BACKLOG];
    static const int64_t one = 1;

    stop_process(owner);
    for (size_t i = 0; i < BACKLOG; i++)
        OK(dowel_accumulate_at(gmem, 0, 0, &one, 1, DOWEL_INT64, NULL, &requests[i]));
    usleep(100000);
    die();
}

JOB_TEST(an_owner_outlives_a_sender_whose_messages_it_has_not_read, 3)
{
    /* Spoils freed memory. */
    mallopt(M_PERTURB, 0xa5);

    struct dowel_gmem *const gmem = create(8);
    int64_t sum;

    OK(dowel_fetch_add(gmem, 0, 1, NULL));

    const pid_t owner = pid_of(0);

    if (rank == 1)
        leave_a_backlog(gmem, owner);
    await_death();
    if (rank == 2) {
        usleep(100000);
        continue_process(owner);
    }
    EXPECT_EQ(dowel_barrier(world), -ECONNRESET);
    OK(dowel_fetch_add(gmem, 0, 0, &sum));
    EXPECT(sum >= 3 && sum <= 3 + BACKLOG);
    count_to(0, 2);
    finalize_after_death();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_owner_outlives_a_sender_whose_messages_it_has_not_read),
    };

    /* Makes rxm look at its connections before it has read all messages, as it does now and then.
     */
    setenv("FI_OFI_RXM_CQ_EQ_FAIRNESS", "1", 1);
    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
