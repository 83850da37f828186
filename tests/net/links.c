/* Living ranks on a link that is slow, or that drops for a while. Even ranks are on host0. */
#include "support/hosts.h"

#include "job/job.h"
#include "net/state.h"

static struct dowel_gmem *gmem;
static char bytes[4 * MIB];

static void join_on_host(const char *timeout)
{
    const struct dowel_init_opts opts = job_opts();

    enter_host();
    setenv("DOWEL_TIMEOUT", timeout, 1);
    OK(dowel_init(&opts, &world));
}

static int restore(void **state)
{
    (void)state;
    ranks_per_node = -2;
    shell("for h in 0 1; do ip -n host$h link set wire0 up; ip -n host$h neigh flush all; "
          "tc -n host$h qdisc del dev wire0 root 2> /dev/null || true; "
          "on $h nft flush ruleset 2> /dev/null || true; done");
    await_links(2);
    return 0;
}

static bool can(const char *command)
{
    return system(command) == 0;
}

#define NEEDS_TBF()                                                                             \
    if (!can("for h in 0 1; do tc -n host$h qdisc add dev wire0 root tbf rate 2mbit burst 32k " \
             "latency 100ms || exit; done"))                                                    \
    SKIP_BECAUSE("the kernel or iproute2 lacks the tbf queue")

#define NEEDS_NFT()                           \
    if (!can("nft list ruleset > /dev/null")) \
    SKIP_BECAUSE("nftables is not installed, or the kernel lacks it")

/* Unlike taking the link down, this tells neither kernel anything. */
static void drop_packets(const char *which)
{
    shell("for h in 0 1; do on $h nft 'add table inet wall; add chain inet wall inward { type "
          "filter hook input priority 0; }; add rule inet wall inward iifname wire0 %s drop'; done",
          which);
}

static int down_host;

static void *raise_link_later(void *unused)
{
    sleep(2);
    shell("ip -n host%d link set wire0 up", down_host);
    return unused;
}

/* Ranks 0 and 1 have talked, and ranks 2 and 3 have not. */
static void read_while_the_link_is_down(void)
{
    join_on_host("3s");
    gmem = create(8);
    *(int64_t *)dowel_gmem_local(gmem) = rank;
    strict_barrier();
    if (rank == 0)
        shell("ip -n host%d link set wire0 down", down_host);
    count_to(0, nranks);

    const pthread_t mender = rank ? 0 : start_thread(raise_link_later, NULL);

    if (rank % 2 == 0)
        EXPECT_EQ(read_word(gmem, 8 * (uint64_t)(rank + 1)), rank + 1);
    if (rank == 0)
        join_thread(mender);
    OK(dowel_barrier(world));
}

static void a_link_goes_down_at_either_end(void **state)
{
    for (down_host = 0; down_host < 2; down_host++) {
        run_processes(4, read_while_the_link_is_down);
        restore(state);
    }
}

static void *end_drop_later(void *unused)
{
    usleep(3600000);
    shell("on 0 nft flush ruleset; on 1 nft flush ruleset");
    return unused;
}

/* TCP resends after about 3.4 s, and then not until 6.6 s. */
static void finalize_during_a_drop(void)
{
    join_on_host("4s");
    strict_barrier();
    if (rank == 0)
        drop_packets("");
    count_to(0, nranks);

    const pthread_t mender = rank ? 0 : start_thread(end_drop_later, NULL);

    OK(dowel_finalize(world));
    world = NULL;
    if (rank == 0)
        join_thread(mender);
}

static void a_drop_ends_while_tcp_is_backing_off(void **state)
{
    (void)state;
    NEEDS_NFT();
    run_processes(4, finalize_during_a_drop);
}

/* Each takes 4 s, and one piece of it takes longer than the time-out. */
static void transfer_slowly(void)
{
    enum { LEN = MIB };

    join_on_host("250ms");
    gmem = create(LEN);
    memset(bytes, rank + 1, LEN);
    memset(dowel_gmem_local(gmem), rank + 1, LEN);
    OK(dowel_barrier(world));
    if (rank == 0) {
        OK(dowel_put_at(gmem, 1, 0, bytes, LEN, NULL));
    } else if (rank == 2) {
        OK(dowel_get_at(gmem, 3, 0, bytes, LEN, NULL));
        expect_filled(bytes, LEN, 4);
    } else {
        /* Its requests queue behind the stream. */
        usleep(200000);
        OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, rank - 1), 0, NULL));
    }
    OK(dowel_sync(gmem));
    if (rank == 1)
        expect_filled(dowel_gmem_local(gmem), LEN, 1);
}

static void transfers_outlast_the_timeout(void **state)
{
    (void)state;
    NEEDS_TBF();
    run_processes(4, transfer_slowly);
}

/* Rank 2's death breaks the team, so that rank 0 destroys its memory under rank 1's put. */
static void destroy_under_a_slow_put(void)
{
    const size_t len = 512 * KIB;

    join_on_host("500ms");
    OK(dowel_gmem_attach(world, bytes, rank ? 0 : len, NULL, &gmem));
    strict_barrier();
    if (rank == 2)
        die();
    EVENTUALLY(dw_net_any_dead(world->net));
    if (rank == 1) {
        memset(bytes, 1, len);
        OK(dowel_put(gmem, 0, bytes, len));
        raise_flag(0);
    } else {
        EVENTUALLY(poll_word(bytes));
        EXPECT_EQ(dowel_gmem_destroy(gmem), -ECONNRESET);
        expect_filled(bytes, len, 1);
        EXPECT(dw_net_alive(world->net, 1));
        raise_flag(1);
    }
    await_flag(0);
    await_flag(1);
    finalize_after_death();
}

static void a_destroy_waits_for_a_put_that_outlasts_the_timeout(void **state)
{
    (void)state;
    NEEDS_TBF();
    run_processes(3, destroy_under_a_slow_put);
}

static bool has_connection_to(const char *host)
{
    struct dw_tcp_socket *sockets;
    char text[INET6_ADDRSTRLEN];
    bool found = false;
    size_t count;

    EXPECT(dw_tcp_list(&sockets, &count));
    for (size_t i = 0; i < count; i++)
        found |= strcmp(dw_ip_format(&sockets[i].remote, text), host) == 0 &&
                 sockets[i].local_port != world->net->addresses[rank].keepalive.port;
    free(sockets);
    return found;
}

/* Rank 2 shares a host with rank 0, whose link to the other host goes for good. */
static void lose_a_host_in_mid_transfer(void)
{
    join_on_host("250ms");
    gmem = create(sizeof(bytes));
    strict_barrier();
    if (rank == 0)
        drop_packets("meta length gt 0");
    count_to(0, nranks);
    if (rank == 0)
        FAILS(dowel_get_at(gmem, 1, 0, bytes, sizeof(bytes), NULL), -ECONNRESET, "DOWEL_TIMEOUT");
    count_to(1, nranks);
    if (rank % 2 == 0)
        OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 2 - rank), 1, NULL));
    EXPECT(dw_net_alive(world->net, rank ^ 2));
    /* Rank 2 had nothing under way, and must let go of its connections all the same. */
    if (rank == 2)
        EVENTUALLY(!has_connection_to("10.78.0.2"));
    count_to(2, nranks);
    finalize_after_death();
}

static void a_host_that_is_cut_off_costs_no_other_rank(void **state)
{
    (void)state;
    NEEDS_NFT();
    run_processes(4, lose_a_host_in_mid_transfer);
}

static void put_into_a_black_hole(void)
{
    join_on_host("250ms");
    gmem = create(MIB);
    strict_barrier();
    if (rank == 0) {
        drop_packets("meta length gt 1000");
        FAILS(dowel_put_at(gmem, 1, 0, bytes, MIB, NULL), -ECONNRESET, "nothing has got through");
    }
    count_to(0, nranks);
    finalize_after_death();
}

/* As where the hosts' MTUs differ. The peer greets, and must still be given up. */
static void a_link_that_drops_only_long_packets_is_no_hang(void **state)
{
    (void)state;
    NEEDS_NFT();
    run_processes(2, put_into_a_black_hole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_link_goes_down_at_either_end, restore),
        cmocka_unit_test_setup(a_drop_ends_while_tcp_is_backing_off, restore),
        cmocka_unit_test_setup(transfers_outlast_the_timeout, restore),
        cmocka_unit_test_setup(a_destroy_waits_for_a_put_that_outlasts_the_timeout, restore),
        cmocka_unit_test_setup(a_host_that_is_cut_off_costs_no_other_rank, restore),
        cmocka_unit_test_setup(a_link_that_drops_only_long_packets_is_no_hang, restore),
    };

    require_hosts();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
