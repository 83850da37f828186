/* Local links between the ranks of a job. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "coll/collective.h"
#include "echo.h"
#include "job/job.h"
#include "os/unix.h"

static struct dw_net *net;
static uint64_t port;
static uint64_t seed;

static void connect_team(struct dowel_team *team)
{
    OK(dw_call_begin(team, 0, DW_CALL_INIT, 0));
    OK(dw_job_connect_node(team, 0));
    net = team->net;
    port = open_echo(net);
    OK(dowel_barrier(team));
}

static void join_with_timeout(const char *timeout)
{
    const struct dowel_init_opts opts = job_opts();

    setenv("DOWEL_TIMEOUT", timeout, 1);
    OK(dowel_init(&opts, &world));
    connect_team(world);
}

static int count_links(void)
{
    return count_mappings("dowel-link");
}

static void *echo_at_random(void *arg)
{
    uint64_t state = seed + (uintptr_t)arg;
    struct dw_completion done = {0};

    for (int i = 0; i < affordable(2000); i++) {
        const int peer = (rank + 1 + (int)random_below(&state, (size_t)nranks - 1)) % nranks;
        const size_t most = random_below(&state, 8) ? 40 : DW_RECORD_MAX / 8 + 1;

        OK(start_echo(net, peer, port, random_below(&state, most), &done));
        if (!random_below(&state, 30))
            OK(dw_net_complete(net, &done));
    }
    OK(dw_net_complete(net, &done));
    return NULL;
}

JOB_TEST(threads_send_records_of_every_length, 3)
{
    connect_team(world);
    EXPECT(!dw_net_has_rma(net, (rank + 1) % nranks));

    const pthread_t other = start_thread(echo_at_random, &rank);

    echo_at_random(NULL);
    join_thread(other);
}

PROCESS_TEST(all_call_at_once_and_leave_nothing_behind, 8)
{
    const struct dowel_init_opts opts = job_opts();
    const int descriptors = count_entries("/proc/self/fd");
    struct dw_completion done = {0};

    OK(dowel_init(&opts, &world));
    EXPECT(!world->net);
    connect_team(world);
    EXPECT_EQ(count_links() + count_mappings("libfabric"), 0);

    const int unlinked = count_entries("/proc/self/fd");

    count_to(0, nranks);
    for (int peer = 0; peer < nranks; peer++)
        if (peer != rank)
            OK(start_echo(net, peer, port, 1, &done));
    OK(dw_net_complete(net, &done));
    EXPECT_EQ(count_links(), nranks - 1);
    EVENTUALLY(count_entries("/proc/self/fd") == unlinked + nranks - 1);
    OK(dowel_finalize(world));
    world = NULL;
    EXPECT_EQ(count_links(), 0);
    EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
}

JOB_TEST(a_team_connects_without_the_other_ranks, 3)
{
    struct dowel_team *pair;

    OK(dowel_team_split(world, rank ? 0 : -1, 0, &pair));
    if (rank) {
        connect_team(pair);
        OK(echo(net, 3 - rank, port, 1));
    }
    OK(dowel_barrier(world));
    EXPECT(world->net == net);
    OK(dw_call_begin(world, 0, DW_CALL_INIT, 0));
    OK(dw_job_connect_node(world, 0));
    if (!rank)
        OK(echo(world->net, 2, DW_FIRST_PORT, 1));
}

static bool armed;

static void connect_while_idle(void *unused)
{
    (void)unused;
    if (armed && !world->net)
        OK(dw_job_connect_node(world, 0));
}

/* The helper spins only on a core that is lent, so a wrong count would slow it for good. */
PROCESS_TEST(a_sleep_that_outlasts_the_first_connection_lends_no_core, 1)
{
    struct dowel_init_opts opts = job_opts();
    _Atomic uint32_t word = 0;

    opts.idle = connect_while_idle;
    OK(dowel_init(&opts, &world));
    OK(dw_call_begin(world, 0, DW_CALL_INIT, 0));
    armed = true;
    dw_team_sleep(world, &word, 1);
    net = world->net;
    EXPECT(net);
    EXPECT_EQ(net->lent_cores, 0);
}

static void reach_both_kinds(void)
{
    connect_team(world);
    for (int step = 1; step < nranks; step++) {
        const int peer = (rank + step) % nranks;

        OK(echo(net, peer, port, DW_RECORD_MAX / 8));
        EXPECT_EQ(dw_net_has_rma(net, peer), node_of(peer) != node_of(rank));
    }
    EXPECT_EQ(count_links(), 1);
    OK(dowel_barrier(world));
}

static void a_job_of_several_nodes_has_both_kinds(void **state)
{
    (void)state;
#ifndef WITH_FABRIC
    SKIP_BECAUSE("it needs libfabric, and a build without sanitizers");
#endif
    ranks_per_node = 2;
    run_job(4, reach_both_kinds);
    ranks_per_node = 0;
}

static void *die_soon(void *unused)
{
    (void)unused;
    usleep((useconds_t)random_below(&seed, 5000));
    die();
}

/* Rank 1 dies while it sends and serves. Rank 3 has had no link to it. */
static void lose_one_in_traffic(void)
{
    int err = 0;

    connect_team(world);
    strict_barrier();
    if (rank == 1)
        start_thread(die_soon, NULL);
    while (rank == 1)
        OK(echo(net, 0, port, DW_RECORD_MAX / 8));
    if (rank == 3)
        await_death();
    for (uint64_t state = seed; !err;)
        err = echo(net, 1, port, random_below(&state, DW_RECORD_MAX / 8));
    FAILS(err, -ECONNRESET, "has died");
    expect_prompt();
    OK(echo(net, rank ? 0 : 2, port, 100));
    count_to(0, nranks - 1);
    finalize_after_death();
}

static void a_rank_dies_at_any_moment(void **state)
{
    (void)state;
    for (int round = 0; round < affordable(2); round++, seed++)
        run_forked_job(4, lose_one_in_traffic);
}

/* As an owner that waits for a latch. */
static int serve_late(void *ctx, struct dw_rpc *rpc)
{
    EVENTUALLY(!dw_net_gives_up_on(net, 1, 1) && flag_raised(5));
    return serve_echo(ctx, rpc);
}

/* Rank 0 has a link to rank 1, which fills up. Rank 2 has none, and waits for longer on rank 3. */
PROCESS_TEST(a_stopped_rank_is_given_up_but_not_one_that_is_held_up, 4)
{
    static const struct dw_port_ops late_ops = {.serve = serve_late};
    struct dw_completion done = {0};
    struct dw_completion late = {0};
    uint64_t late_port;

    join_with_timeout("250ms");
    OK(dw_port_open(net, &late_ops, net, &late_port));
    dw_port_enable(net, late_port, true);
    if (rank == 0)
        OK(echo(net, 1, port, 1));

    const pid_t victim = pid_of(1);

    count_to(0, nranks);
    if (rank == 0)
        stop_process(victim);
    if (rank % 2 == 0)
        count_to(4, 2);
    if (rank == 2) {
        OK(start_echo(net, 3, late_port, 1, &late));
        dw_net_poll(net);
    }
    if (rank == 1) {
        await_flag(1);
        FAILS(echo(net, 2, port, 1), -ECONNRESET, "took it for dead");
    } else if (rank != 3) {
        for (int i = 0; i < 8; i++)
            start_echo(net, 1, port, DW_RECORD_MAX / 8, &done);
        OK(echo(net, 2 - rank, port, 1));
        FAILS(dw_net_complete(net, &done), -ECONNRESET, "DOWEL_TIMEOUT");
        if (rank == 2)
            raise_flag(5);
        OK(dw_net_complete(net, &late));
        count_to(2, 2);
        if (rank == 0)
            continue_process(victim);
        raise_flag(1);
    }
    count_to(3, nranks);
    dowel_finalize(world);
    world = NULL;
}

static int call_with(const struct dw_link_hello *hello, size_t len)
{
    uint32_t answer;
    int fd;

    OK(dw_unix_connect(net->addresses[1].socket, DW_FOREVER, &fd));
    if (len)
        dw_unix_send(fd, hello, len, NULL, 0, DW_FOREVER);
    if (len)
        EXPECT_EQ(dw_unix_receive(fd, &answer, sizeof(answer), NULL, 0, DW_FOREVER), -ECONNRESET);
    return fd;
}

JOB_TEST(strangers_get_nothing_and_hold_nobody_up, 2)
{
    connect_team(world);

    const int before = count_entries("/proc/self/fd");
    const uint64_t *const secret = net->own.secret;
    const struct dw_link_hello hellos[] = {{DW_WIRE_VERSION, 0, {secret[0], secret[1] ^ 1}},
                                           {DW_WIRE_VERSION + 1, 0, {secret[0], secret[1]}},
                                           {DW_WIRE_VERSION, -1, {secret[0], secret[1]}},
                                           {DW_WIRE_VERSION, 1, {secret[0], secret[1]}},
                                           {DW_WIRE_VERSION, 2, {secret[0], secret[1]}}};

    count_to(0, nranks);
    if (rank == 0) {
        for (size_t i = 0; i < COUNT(hellos); i++)
            close(call_with(&hellos[i], sizeof(*hellos)));
        close(call_with(hellos, 3));
        for (int i = 0; i < 10 * DW_CALLERS; i++)
            call_with(NULL, 0);
        OK(echo(net, 1, port, 1));
    }
    OK(dowel_barrier(world));
    EXPECT(!rank || count_entries("/proc/self/fd") <= before + DW_CALLERS + 2);
}

static struct rlimit old_limit;

/* With one descriptor, a caller has its socket and no room for the rings. */
static const struct shortage {
    int caller;
    int left;
} shortages[] = {{1, 0}, {1, 1}, {0, 0}, {1, NO_SPARE}}, *shortage;

static int never(void *unused)
{
    (void)unused;
    return 0;
}

/* Rank 1 is short when it and rank 0 first talk. It has a link to rank 2 already. Rank 3 may be on
 * another node. */
static void link_while_short(void)
{
    connect_team(world);
    if (rank == 1)
        OK(echo(net, 2, port, 1));
    count_to(0, nranks);
    if (rank == 1)
        old_limit = use_up_descriptors(shortage->left);
    count_to(1, nranks);
    if (rank == shortage->caller)
        FAILS(echo(net, !rank, port, 1), -ECONNRESET, "ulimit -n");
    count_to(2, nranks);
    if (rank == 1)
        OK(setrlimit(RLIMIT_NOFILE, &old_limit));
    /* A signal from the other would never come. */
    if (rank == 1 || (rank == 0 && shortage->left != NO_SPARE))
        FAILS(dowel_wait_for(world, never, NULL, 20000), -ECONNRESET, "ulimit -n");
    count_to(3, nranks);
    if (rank == !shortage->caller)
        FAILS(echo(net, !rank, port, 1), -ECONNRESET, "ulimit -n");
    count_to(4, nranks);
    if (rank > 1)
        OK(echo(net, 0, port, 1) || echo(net, 1, port, 1));
    EXPECT_EQ(dw_team_find_dead(world), -1);
    /* Or nobody would notice its death. */
    EXPECT(rank || !world->hierarchy || net->watched == 1);
    OK(dowel_barrier(world));
}

#ifdef WITH_FABRIC
/* Only rank 1 watches rank 2, which is on another node, and it cannot call rank 0. */
static void die_beyond_a_missing_link(void)
{
    connect_team(world);
    if (rank == 1) {
        old_limit = use_up_descriptors(NO_SPARE);
        FAILS(echo(net, 0, port, 1), -ECONNRESET, "ulimit -n");
        OK(setrlimit(RLIMIT_NOFILE, &old_limit));
    }
    count_to(0, nranks);
    if (rank == 2)
        die();
    EVENTUALLY(dw_team_find_lost(world) == 2);
    count_to(1, 2);
    finalize_after_death();
}
#endif

static void running_out_of_descriptors_costs_only_that_link(void **state)
{
    (void)state;
    for (shortage = shortages; shortage < shortages + COUNT(shortages); shortage++)
        run_job(4, link_while_short);
#ifdef WITH_FABRIC
    shortage = shortages;
    ranks_per_node = 3;
    run_job(4, link_while_short);
    ranks_per_node = 2;
    run_forked_job(3, die_beyond_a_missing_link);
    ranks_per_node = 0;
#endif
}

/* Rank 0's add returns before it is known that rank 1 has no descriptor for the link. */
JOB_TEST(a_write_that_finds_no_link_stops_the_signal_and_not_the_team, 3)
{
    static int64_t word;
    const int64_t one = 1;
    struct dowel_gmem *const flags = create(8);
    struct dowel_gmem *data;

    OK(dowel_gmem_attach(world, &word, sizeof(word), NULL, &data));
    if (rank == 1)
        old_limit = use_up_descriptors(0);
    count_to(0, nranks);
    if (rank == 1) {
        dw_net_lock(world->net);
        raise_flag(1);
        await_flag(2);
        dw_net_unlock(world->net);
    } else if (rank == 0) {
        await_flag(1);
        OK(dowel_accumulate(data, 8, &one, 1, DOWEL_INT64));
        OK(dowel_signal(flags, 8, DOWEL_SIGNAL_ADD, 1));
        raise_flag(2);
        EXPECT_EQ(dowel_flush(flags), -ECONNRESET);
        FAILS(dowel_signal(flags, 8, DOWEL_SIGNAL_ADD, 1), -ECONNRESET, "ulimit -n");
    }
    count_to(1, nranks);
    if (rank == 1)
        OK(setrlimit(RLIMIT_NOFILE, &old_limit));
    EXPECT_EQ(read_word(flags, 8), 0);
    if (rank == 0)
        FAILS(dowel_gmem_destroy(data), -ECONNRESET, "ulimit -n");
    else
        OK(dowel_gmem_destroy(data));
    OK(dowel_barrier(world));
}

static void call_one_that_cannot_answer(void)
{
    join_with_timeout("250ms");
    if (rank == 1)
        old_limit = use_up_descriptors(NO_SPARE);
    count_to(0, nranks);
    if (rank == 0)
        FAILS(echo(net, 1, port, 1), -ECONNRESET, "ulimit -n");
    count_to(1, nranks);
    if (rank == 1)
        OK(setrlimit(RLIMIT_NOFILE, &old_limit));
}

static void a_rank_that_cannot_take_a_call_is_named_with_the_limit(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("it waits out a time-out, only to check a message");
    run_processes(2, call_one_that_cannot_answer);
}

FATAL_TEST(a_forked_child_has_no_link_and_hides_no_death, 2)
{
    int ready[2];
    char byte;

    connect_team(world);
    OK(echo(net, !rank, port, 1));
    strict_barrier();
    if (rank == 1) {
        OK(pipe(ready));
        if (!fork()) {
            EXPECT_EQ(write(ready[1], &(char){(char)count_links()}, 1), 1);
            await_flag(0);
            raise_flag(1);
            _exit(0);
        }
        EXPECT(read(ready[0], &byte, 1) == 1 && byte == 0);
        die();
    }
    EVENTUALLY(!dw_net_alive(net, 1));
    raise_flag(0);
    await_flag(1);
    finalize_after_death();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_send_records_of_every_length),
        cmocka_unit_test(all_call_at_once_and_leave_nothing_behind),
        cmocka_unit_test(a_team_connects_without_the_other_ranks),
        cmocka_unit_test(a_sleep_that_outlasts_the_first_connection_lends_no_core),
        cmocka_unit_test(a_job_of_several_nodes_has_both_kinds),
        cmocka_unit_test(a_rank_dies_at_any_moment),
        cmocka_unit_test(a_stopped_rank_is_given_up_but_not_one_that_is_held_up),
        cmocka_unit_test(strangers_get_nothing_and_hold_nobody_up),
        cmocka_unit_test(running_out_of_descriptors_costs_only_that_link),
        cmocka_unit_test(a_write_that_finds_no_link_stops_the_signal_and_not_the_team),
        cmocka_unit_test(a_rank_that_cannot_take_a_call_is_named_with_the_limit),
        cmocka_unit_test(a_forked_child_has_no_link_and_hides_no_death),
    };

    seed = test_seed();
    ranks_per_node = 0;
    unsetenv("DOWEL_TRANSPORT");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
