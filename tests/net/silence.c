/* Ranks that are slow or stopped, and what that may cost the others. Each rank is a node. */
#include <signal.h>
#include <sys/resource.h>

#include "gmem/gmem.h"
#include "job/job.h"
#include "net/state.h"
#include "support/job.h"

static char bytes[16 * MIB];

enum operation { GET, PUT, BROADCAST };

static enum operation operation;
static bool victim_connects;

/* Rank 2 is stopped while the provider has a buffer of rank 1's. They have not talked in init, so
 * the test decides which opens their connection. Rank 1 has accepted others from that address. */
static void lose_one_of_four(void)
{
    const struct dowel_init_opts opts = job_opts();
    struct dowel_team *pair;
    struct dowel_team *rest;

    setenv("DOWEL_TIMEOUT", "500ms", 1);
    OK(dowel_init(&opts, &world));

    if (victim_connects ? rank == 2 : rank == 1)
        dw_net_notify(world->net, 3 - rank);
    if (victim_connects ? rank == 1 : rank == 2)
        EVENTUALLY(dw_net_notifications(world->net));
    count_to(0, nranks);

    struct dowel_gmem *const gmem = create(rank == 2 ? sizeof(bytes) : 8);

    OK(dowel_team_split(world, rank == 1 || rank == 2 ? 0 : -1, 0, &pair));
    OK(dowel_team_split(world, rank == 2 ? -1 : 0, 0, &rest));
    memset(bytes, 0, sizeof(bytes));
    if (rank == 2)
        memset(dowel_gmem_local(gmem), 1, sizeof(bytes));

    const pid_t victim = pid_of(2);

    if (rank == 1) {
        shrink_tcp_buffers(SO_SNDBUF, 65536);
        stop_process(victim);
        FAILS(operation == GET   ? dowel_get_at(gmem, 2, 0, bytes, sizeof(bytes), NULL)
              : operation == PUT ? dowel_put_at(gmem, 2, 0, bytes, sizeof(bytes), NULL)
                                 : dowel_broadcast(pair, bytes, sizeof(bytes), 0),
              -ECONNRESET, "DOWEL_TIMEOUT");
        raise_flag(0);
    }
    await_flag(0);
    if (rest)
        OK(dowel_barrier(rest));
    if (rank == 1)
        continue_process(victim);
    if (rank == 2)
        EXPECT_EQ(dowel_barrier(world), -ECONNRESET);
    count_to(1, nranks);
    if (rest) {
        OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 1), 1, NULL));
        OK(dowel_barrier(rest));
        expect_filled(bytes, sizeof(bytes), 0);
    }
    count_to(2, nranks);
    finalize_after_death();
}

static void a_stopped_rank_that_holds_a_buffer_costs_no_other(void **state)
{
    (void)state;
    for (operation = GET; operation <= BROADCAST; operation++) {
        victim_connects = true;
        run_processes(4, lose_one_of_four);
    }
    operation = GET;
    victim_connects = false;
    run_processes(4, lose_one_of_four);
}

/* The stream shows no completion at its target, and never leaves the connection empty. */
PROCESS_TEST(requests_get_through_a_stream_that_outlasts_the_timeout, 2)
{
    const struct dowel_init_opts opts = job_opts();

    setenv("DOWEL_TIMEOUT", "500ms", 1);
    OK(dowel_init(&opts, &world));

    struct dowel_gmem *const gmem = create(sizeof(bytes));
    int64_t count = 0;
    int64_t before;

    while (rank == 0 && !flag_raised(0))
        OK(dowel_put_at(gmem, 1, 0, bytes, sizeof(bytes), NULL));
    for (const time_t end = time(NULL) + 3; rank == 1 && time(NULL) < end; count++) {
        OK(dowel_fetch_add(gmem, 0, 1, &before));
        EXPECT_EQ(before, count);
    }
    raise_flag(0);
    OK(dowel_sync(gmem));
}

static int gathers;

/* Rank 1 is late out of the last allgather, when rank 0 has gone on to talk to it. */
static int gather_slowly(void *ctx, const void *mine, void *all, size_t len)
{
    const int err = job_opts().allgather(ctx, mine, all, len);

    if (++gathers == 3 && rank == 1)
        sleep(3);
    return err;
}

PROCESS_TEST(a_rank_that_is_slow_in_init_is_waited_for, 2)
{
    struct dowel_init_opts opts = job_opts();

    opts.allgather = gather_slowly;
    setenv("DOWEL_TIMEOUT", "100ms", 1);
    OK(dowel_init(&opts, &world));
    EXPECT_EQ(gathers, 3);
}

static void join_with(const char *timeout)
{
    const struct dowel_init_opts opts = job_opts();

    setenv("DOWEL_TIMEOUT", timeout, 1);
    OK(dowel_init(&opts, &world));
}

/* Ranks 0 and 1 share a node. Rank 1 is stopped in the middle of an update of rank 0's part. */
static void stop_with_a_latch(void)
{
    join_with("1s");

    struct dowel_gmem *const gmem = create(2 * DW_CHUNK);
    struct dw_latch *const latch = rank == 1 ? dw_part_stripe(dw_gmem_part(gmem, 0), 0) : NULL;

    if (rank == 1)
        OK(dw_latch_take(world->node, latch));

    const pid_t victim = pid_of(1);

    if (rank == 2) {
        stop_process(victim);
        FAILS(dowel_fetch_add(gmem, 0, 1, NULL), -ECONNRESET, "rank 1 was stopped");
        OK(dowel_fetch_add(gmem, DW_CHUNK, 1, NULL));
        EVENTUALLY(!dw_net_alive(world->net, 1));
        EXPECT(dw_net_alive(world->net, 0));
        continue_process(victim);
        raise_flag(0);
    }
    await_flag(0);
    if (rank == 1)
        dw_latch_drop(latch);
    count_to(0, nranks);
    /* What failed may have been half done. */
    if (rank == 0)
        FAILS(dowel_fetch_add(gmem, 0, 1, NULL), -ECONNRESET, "rank 1 was stopped");
    count_to(1, nranks);
    if (rank == 1)
        die();
    await_death();
    finalize_after_death();
}

static void a_stopped_rank_that_holds_a_latch_costs_no_other(void **state)
{
    (void)state;
    ranks_per_node = 2;
    run_processes(3, stop_with_a_latch);
    ranks_per_node = 1;
}

enum { FIRST_SENDER = 2, SENDERS = DW_RECEIVE_BUFFERS + 2 };

/* Each sender is stopped with part of a message to rank 0 written. Rank 1 looks on. */
static void stop_in_mid_message(void)
{
    join_with("2s");

    struct dowel_gmem *const gmem = create(rank ? sizeof(int64_t) : MIB);
    const int64_t own_pid = getpid();
    int64_t pids[FIRST_SENDER + SENDERS];

    OK(dowel_allgather(world, &own_pid, pids, sizeof(own_pid)));
    OK(dowel_fetch_add(gmem, 0, 0, NULL));
    OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 1), 0, NULL));
    count_to(0, nranks);
    shrink_tcp_buffers(rank ? SO_SNDBUF : SO_RCVBUF, 4096);
    if (rank == 0)
        dw_net_lock(world->net);
    count_to(1, nranks);
    if (rank >= FIRST_SENDER) {
        OK(dowel_accumulate(gmem, 0, bytes, 256 * KIB / 8, DOWEL_INT64));
        dw_net_push_all(world->net);
    }
    count_to(2, nranks);
    for (int sender = FIRST_SENDER; rank == 0 && sender < nranks; sender++)
        stop_process((pid_t)pids[sender]);
    if (rank == 0) {
        for (int i = 0; i < 100; i++)
            dw_net_progress(world->net);
        dw_net_release(world->net);
        raise_flag(0);
    }
    await_flag(0);
    if (rank == 1) {
        for (int i = 0; i < 100; i++)
            OK(dowel_fetch_add(gmem, 0, 1, NULL));
        for (int sender = FIRST_SENDER; sender < nranks; sender++)
            continue_process((pid_t)pids[sender]);
        raise_flag(1);
    }
    await_flag(1);
    shrink_tcp_buffers(rank ? SO_SNDBUF : SO_RCVBUF, 256 * KIB);
    OK(dowel_sync(gmem));
}

static void stopped_senders_do_not_use_up_the_receive_buffers(void **state)
{
    (void)state;
    run_processes(FIRST_SENDER + SENDERS, stop_in_mid_message);
}

static bool greets(int peer)
{
    const struct dw_keepalive_address *const address = &world->net->addresses[peer].keepalive;
    struct pollfd call = {dw_keepalive_connect(&address->ip, address, 1), POLLIN, 0};
    const bool greeted = poll(&call, 1, 5000) == 1 &&
                         dw_keepalive_state(call.fd, address->token) == DW_KEEPALIVE_GREETED;

    close(call.fd);
    return greeted;
}

JOB_TEST(a_rank_without_descriptors_shows_that_it_runs, 2)
{
    struct rlimit limit;

    OK(dowel_barrier(world));
    if (rank == 1)
        limit = use_up_descriptors(0);
    count_to(0, nranks);
    if (rank == 0)
        EVENTUALLY(greets(1));
    count_to(1, nranks);
    if (rank == 1)
        OK(setrlimit(RLIMIT_NOFILE, &limit));
}

/* It takes one descriptor to ask rank 1, and one to find the connection that has the buffer. */
PROCESS_TEST(a_rank_without_descriptors_outlives_a_stopped_one, 2)
{
    const struct dowel_init_opts opts = job_opts();
    struct rlimit limit;

    setenv("DOWEL_TIMEOUT", rank ? "30" : "500ms", 1);
    OK(dowel_init(&opts, &world));

    struct dowel_gmem *const gmem = create(MIB);

    if (rank == 1)
        expect_to_be_killed();

    const pid_t victim = pid_of(1);

    while (rank == 1)
        pause();
    stop_process(victim);
    limit = use_up_descriptors(0);
    FAILS(dowel_get_at(gmem, 1, 0, bytes, MIB, NULL), -ECONNRESET, "stopped");
    EXPECT_EQ(world->net->halt_cause, 0);
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    OK(kill(victim, SIGKILL));
    finalize_after_death();
}

/* Rank 1 runs, and would greet, but its network is held up. Under this limit the spare descriptor
 * is of no use. */
PROCESS_TEST(a_rank_that_cannot_ask_another_does_not_call_it_dead, 2)
{
    const struct dowel_init_opts opts = job_opts();
    struct rlimit limit;
    int64_t word;

    setenv("DOWEL_TIMEOUT", rank ? "30" : "500ms", 1);
    OK(dowel_init(&opts, &world));

    struct dowel_gmem *const gmem = create(8);

    OK(dowel_sync(gmem));
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    count_to(0, nranks);
    if (rank == 1) {
        dw_net_lock(world->net);
        raise_flag(1);
        await_flag(2);
        dw_net_unlock(world->net);
    } else {
        await_flag(1);
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}));
        FAILS(dowel_fetch_add(gmem, 8, 1, &word), -ECONNRESET, "ulimit -n");
        OK(setrlimit(RLIMIT_NOFILE, &limit));
        raise_flag(2);
    }
    finalize_after_death();
}

/* Until the helper next runs, such a transfer makes the peer busy. */
FATAL_TEST(a_transfer_to_a_rank_that_died_long_ago_only_fails, 2)
{
    struct dw_completion completion = {0};
    struct dw_net *const net = world->net;

    strict_barrier();
    if (rank == 1)
        die();
    EVENTUALLY(!dw_net_alive(net, 1));
    dw_net_lock(net);
    net->ticks += 2 * dw_net_silence_limit(net);
    dw_peer_hold(net, dw_peer_at(net, 1));
    dw_net_tick_liveness(net);
    dw_peer_release(dw_peer_at(net, 1));
    dw_net_release(net);
    EXPECT_EQ(net->halt_cause, 0);
    OK(dw_net_rma(
        net, &(struct dw_rma){.peer = 1, .buf = bytes, .len = MIB, .completion = &completion}));
    EXPECT_EQ(dw_net_complete(net, &completion), -ECONNRESET);
    finalize_after_death();
}

enum { NODE_RANKS = 6 };

static void lose_the_last_node(void)
{
    struct dw_net *const net = world->net;
    const int first_lost = nranks - NODE_RANKS;

    strict_barrier();
    /* Or they would leave the network when told to, and each be found dead. */
    if (rank >= first_lost)
        dw_net_lock(net);
    count_to(1, nranks);
    if (rank == 0) {
        dw_net_lock(net);
        dw_peer_lose(net, dw_peer_at(net, first_lost + 1), DW_CUT_OFF);
        dw_net_release(net);
    }
    for (int lost = first_lost; rank < first_lost && lost < nranks; lost++)
        EVENTUALLY(!dw_net_alive(net, lost));
    /* One for each of the ranks 1, 2, 4 and 8 away, and one for a new next rank. */
    if (rank < first_lost)
        EXPECT(dw_net_count(net).notices <= 9);
    count_to(0, nranks);
    if (rank >= first_lost)
        dw_net_release(net);
    finalize_after_death();
}

static void one_notice_tells_of_a_whole_node(void **state)
{
    (void)state;
    ranks_per_node = NODE_RANKS;
    run_forked_job(2 * NODE_RANKS, lose_the_last_node);
    ranks_per_node = 1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stopped_rank_that_holds_a_buffer_costs_no_other),
        cmocka_unit_test(requests_get_through_a_stream_that_outlasts_the_timeout),
        cmocka_unit_test(a_rank_that_is_slow_in_init_is_waited_for),
        cmocka_unit_test(a_stopped_rank_that_holds_a_latch_costs_no_other),
        cmocka_unit_test(stopped_senders_do_not_use_up_the_receive_buffers),
        cmocka_unit_test(a_rank_without_descriptors_shows_that_it_runs),
        cmocka_unit_test(a_rank_without_descriptors_outlives_a_stopped_one),
        cmocka_unit_test(a_rank_that_cannot_ask_another_does_not_call_it_dead),
        cmocka_unit_test(a_transfer_to_a_rank_that_died_long_ago_only_fails),
        cmocka_unit_test(one_notice_tells_of_a_whole_node),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
