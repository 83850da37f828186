/* The choice of a provider and what Dowel does for each, on the double of libfabric. */
#include <dlfcn.h>
#include <signal.h>

#include "job/job.h"
#include "net/double/double.h"
#include "net/state.h"
#include "support/job.h"

static char logged[1024];
static int warnings;

static struct double_counts *counts(void)
{
    struct double_counts *const found = dlsym(RTLD_DEFAULT, "double_counts");

    EXPECT(found);
    return found;
}

static void keep_warning(void *ctx, enum dowel_log_level level, const char *message)
{
    (void)ctx, (void)level;
    if (strstr(message, "goes on over")) {
        snprintf(logged, sizeof(logged), "%s", message);
        warnings++;
    }
}

static void join_with(const char *cards)
{
    const struct dowel_init_opts opts = job_opts();

    OK(setenv("DOWEL_TEST_CARDS", cards, 1));
    dowel_set_log(keep_warning, NULL);
    OK(dowel_init(&opts, &world));
}

static void rejoin_with(const char *cards)
{
    if (world)
        OK(dowel_finalize(world));
    join_with(cards);
}

static const struct dw_endpoint *endpoint(void)
{
    return &world->job->net->endpoint;
}

static void expect_card(const char *name)
{
    if (strcmp(endpoint()->info->domain_attr->name, name) != 0)
        rank_fail(__FILE__, __LINE__, "on %s, not %s", endpoint()->info->domain_attr->name, name);
}

PROCESS_TEST(the_best_cards_are_taken_in_turn, 3)
{
    static const char *const cases[][3] = {
        {"roce verbs cxi psm3", "cxi0", "cxi1"}, {"roce irdma verbs", "mlx5_0", "mlx5_1"},
        {"roce irdma", "irdma0", "irdma0"},      {"down broken verbs", "mlx5_0", "mlx5_1"},
        {"efa", "rdmap0s6-rdm", "rdmap1s6-rdm"}, {"psm2 opx verbs", "hfi1_0", "hfi1_0"},
        {"psm2 verbs", "psm2", "psm2"},          {"psm3", "lo", "lo"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        rejoin_with(cases[i][0]);
        expect_card(cases[i][1 + rank % 2]);
        EXPECT(strcmp(endpoint()->info->fabric_attr->name, "efa-direct") != 0);
        EXPECT_EQ(warnings, 0);
    }
}

PROCESS_TEST(an_ip_interface_leaves_hardware_in_and_a_device_picks_it, 2)
{
    OK(setenv("DOWEL_INTERFACE", "lo", 1));
    join_with("roce cxi");
    expect_card(rank ? "cxi1" : "cxi0");
    OK(setenv("DOWEL_INTERFACE", "cxi1", 1));
    rejoin_with("roce cxi");
    expect_card("cxi1");
}

PROCESS_TEST(one_rank_tells_of_a_fall_to_tcp, 3)
{
    join_with("broken down");
    expect_card("lo");
    EXPECT_EQ(warnings, rank == 0);
    EXPECT(rank || (strstr(logged, "cxi on cxi2: Permission denied") &&
                    strstr(logged, "verbs;ofi_rxm on mlx5_3: its link is down")));
}

PROCESS_TEST(all_ranks_fall_with_one_that_has_no_hardware, 4)
{
    static const char *const cards[] = {"verbs", "", "broken", "broken"};

    join_with(cards[rank]);
    expect_card("lo");
    EXPECT_EQ(warnings, rank == 2);
    rejoin_with(rank == 1 ? "" : "cxi");
    expect_card("lo");
    EXPECT_EQ(warnings, rank == 1 || rank == 2);
    EXPECT(rank != 1 || strstr(logged, "cannot use cxi"));

    struct dowel_gmem *const gmem = create(8);

    OK(dowel_fetch_add(gmem, 0, 1, NULL));
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), nranks);
}

PROCESS_TEST(a_thousand_transfers_on_cxi_make_one_pin, 2)
{
    const size_t len = 256 * KIB;
    char *const buf = map_pages(NULL, 4 * MIB);

    join_with("cxi");
    OK(dowel_domain_set_cost(world->job->net->domain, &(struct dowel_cost){0, 0, 1}));

    struct dowel_gmem *const gmem = create(4 * MIB);
    const uint64_t before = counts()->pins;

    for (int i = 0; rank == 0 && i < 500; i++) {
        OK(dowel_get_at(gmem, 1, 0, buf, len, NULL));
        expect_filled(buf, len, i % 256);
        memset(buf, (i + 1) % 256, len);
        OK(dowel_put_at(gmem, 1, 0, buf, len, NULL));
    }
    EXPECT(rank || counts()->pins - before == 1);
    OK(dowel_get_at(gmem, !rank, 0, buf, 4 * MIB, NULL));
    EXPECT_EQ(counts()->longest_rma, 2 * MIB);
}

PROCESS_TEST(cxi_can_leave_the_network_with_parts_registered, 2)
{
    join_with("cxi");
    create(MIB);
    strict_barrier();
    dw_net_give_up(world->job->net, -ENOMEM);
    EVENTUALLY(!__atomic_load_n(&endpoint()->ep, __ATOMIC_ACQUIRE));
    finalize_after_death();
}

PROCESS_TEST(efa_has_its_events_read, 2)
{
    join_with("efa");
    OK(dowel_barrier(world));
    EVENTUALLY(counts()->sends && !counts()->unread_events);
}

PROCESS_TEST(verbs_shares_receives_where_the_card_can, 2)
{
    join_with("verbs");
    EXPECT(counts()->shares_receives);
    rejoin_with("irdma");
    EXPECT(!counts()->shares_receives);
}

PROCESS_TEST(a_sender_on_verbs_fills_few_receives, 2)
{
    static const int64_t one = 1;

    join_with("verbs");

    struct dowel_gmem *const gmem = create(8);
    const pid_t owner = pid_of(1);

    if (rank == 0) {
        stop_process(owner);

        const uint64_t before = counts()->sends;

        for (int i = 0; i < 300; i++) {
            OK(dowel_accumulate_at(gmem, 1, 0, &one, 1, DOWEL_INT64, NULL, NULL));
            dw_net_push_all(world->job->net);
        }
        EXPECT(counts()->sends - before > 32 && counts()->sends - before < 70);
        continue_process(owner);
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 8), 300);
}

static bool owner_polls_slowly(void)
{
    dw_net_lock(world->job->net);

    const bool polls_slowly = world->job->net->polls_slowly;

    dw_net_unlock(world->job->net);
    return polls_slowly;
}

/* The owner stays out of Dowel, and gets by RMA complete nothing there. */
PROCESS_TEST(an_owner_polls_often_only_while_it_has_traffic, 2)
{
    join_with("psm2");

    struct dowel_gmem *const gmem = create(8);

    EXPECT(endpoint()->fd < 0);
    strict_barrier();
    EVENTUALLY(owner_polls_slowly());
    count_to(0, 2);
    if (rank == 0) {
        while (!flag_raised(0))
            EXPECT_EQ(read_word(gmem, 8), 0);
        return;
    }
    EVENTUALLY(!owner_polls_slowly());
    raise_flag(0);
    EVENTUALLY(owner_polls_slowly());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_cards_are_taken_in_turn),
        cmocka_unit_test(an_ip_interface_leaves_hardware_in_and_a_device_picks_it),
        cmocka_unit_test(one_rank_tells_of_a_fall_to_tcp),
        cmocka_unit_test(all_ranks_fall_with_one_that_has_no_hardware),
        cmocka_unit_test(a_thousand_transfers_on_cxi_make_one_pin),
        cmocka_unit_test(cxi_can_leave_the_network_with_parts_registered),
        cmocka_unit_test(efa_has_its_events_read),
        cmocka_unit_test(verbs_shares_receives_where_the_card_can),
        cmocka_unit_test(a_sender_on_verbs_fills_few_receives),
        cmocka_unit_test(an_owner_polls_often_only_while_it_has_traffic),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
