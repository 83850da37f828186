/* Runs what the README and the manual show of sharing, in two processes. */
#include "support/job.h"

static char *posted;

static void check(int err)
{
    OK(err);
}

static void send_ticket(const char *ticket)
{
    memcpy(posted, ticket, strlen(ticket) + 1);
    raise_flag(0);
}

static const char *receive_ticket(void)
{
    await_flag(0);
    return posted;
}

PROCESS_TEST(readme, 2)
{
    static char buffer[100];
    static char copy[100];
    const size_t len = sizeof(buffer);

    if (rank == 0) {
        memset(buffer, 7, len);
#include "README-2.inc"
        await_flag(1);
        OK(dowel_endpoint_destroy(endpoint));
    } else {
#include "README-3.inc"
        expect_filled(copy, len, 7);
        OK(dowel_endpoint_destroy(endpoint));
        raise_flag(1);
    }
}

PROCESS_TEST(sharing_page, 2)
{
    static int64_t buffer[4];
    const int64_t answer[] = {4, 2};
    const size_t len = sizeof(buffer);
    const uint64_t flag = 24;

    if (rank == 0) {
#include "sharing-1.inc"
        EXPECT(memcmp(buffer, answer, sizeof(answer)) == 0);
        await_flag(1);
        OK(dowel_endpoint_destroy(endpoint));
    } else {
        const char *const ticket = receive_ticket();

#include "sharing-2.inc"
        OK(dowel_endpoint_destroy(endpoint));
        raise_flag(1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readme),
        cmocka_unit_test(sharing_page),
    };

    posted = shared_alloc(DOWEL_TICKET_MAX);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
