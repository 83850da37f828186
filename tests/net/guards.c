/* What a job lets in. All of it goes to the job's own ports, on the loopback interface. */
#include <arpa/inet.h>
#include <signal.h>

#include "gmem/part/remote.h"
#include "net/state.h"
#include "support/job.h"

static struct dowel_gmem *gmem;

/* The process's IP sockets; and the ports of those that listen, unless ports is NULL. */
static size_t find_sockets(struct sockaddr_in *ports, size_t *nports)
{
    size_t count = 0;

    for (int fd = 3; fd < 1024; fd++) {
        struct sockaddr_in address = {0};
        socklen_t len = sizeof(address);
        int listens = 0;

        if (getsockname(fd, (struct sockaddr *)&address, &len) ||
            (address.sin_family != AF_INET && address.sin_family != AF_INET6))
            continue;
        count++;
        len = sizeof(listens);
        OK(getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &len));
        if (listens && ports)
            ports[(*nports)++] = address;
    }
    return count;
}

static void stay_on_one_node(void)
{
    char line[512];
    FILE *const maps = fopen("/proc/self/maps", "r");

    OK(dowel_fetch_add(create(8), 0, 1, NULL));
    EXPECT_EQ(find_sockets(NULL, NULL), 0);
    while (fgets(line, sizeof(line), maps))
        EXPECT(!strstr(line, "libfabric"));
    fclose(maps);
}

static void a_job_on_one_node_opens_no_port_and_loads_no_libfabric(void **state)
{
    (void)state;
    ranks_per_node = 0;
    run_job(3, stay_on_one_node);
    ranks_per_node = 1;
}

JOB_TEST(connections_open_on_first_use, 16)
{
    gmem = create(8);
    OK(dowel_barrier(world));

    const size_t before = find_sockets(NULL, NULL);

    /* Two listeners, a keepalive socket, and the leaders a power of two away. */
    EXPECT(before <= 3 + 9);
    count_to(0, nranks);
    for (int owner = 0; rank == 0 && owner < nranks; owner++)
        read_word(gmem, dowel_gmem_offset(gmem, owner));
    EXPECT(rank || find_sockets(NULL, NULL) > before);
    OK(dowel_barrier(world));
}

static int ask(enum dw_gmem_verb verb, const void *body, size_t len)
{
    struct dw_request awaited = {0};

    OK(dw_remote_order(
        gmem, dw_gmem_part(gmem, 1),
        &(struct dw_order){.verb = verb, .head = body, .head_len = len, .awaited = &awaited}));
    return dw_request_finish(gmem, &awaited);
}

struct scatter {
    struct dw_transfer_head head;
    uint64_t place;
    struct dw_wire_series series;
    int64_t data[2];
};

static struct scatter scatter_at(uint64_t at, struct dw_wire_series series, int64_t value)
{
    return (struct scatter){{.type = DOWEL_INT64}, at << DW_RUN_LEN_BITS, series, {value, value}};
}

JOB_TEST(a_message_out_of_bounds_changes_nothing, 3)
{
    static const struct {
        uint64_t at;
        struct dw_wire_series series;
    } bad[] = {
        {64, {8, 2, 0}},         {56, {8, 2, 8}},  {0, {8, 2, -8ULL}},
        {0, {4, 3, 1ULL << 63}}, {0, {8, 3, 8}},   {0, {0, 2, 8}},
        {-8ULL, {16, 1, 8}},     {49, {16, 1, 0}}, {0, {UINT32_MAX, UINT32_MAX, 8}},
    };
    struct scatter message;

    gmem = create(64);
    for (size_t i = 0; rank == 0 && i < COUNT(bad); i++) {
        message = scatter_at(bad[i].at, bad[i].series, 7);
        FAILS(ask(DW_PUT, &message, sizeof(message)), -EPROTO, "malformed, or out of range");
        EXPECT_EQ(ask(DW_ADD, &message, sizeof(message)), -EPROTO);
    }
    if (rank == 0) {
        const struct dw_atomic_order beyond = {1, 128, {DOWEL_ATOMIC_ADD, 8, 0, 7}, 0, 0, 0};
        const struct dw_lock_order as_another = {{64, 72}, 1, 2, DW_LOCK_JOIN, 0};

        EXPECT_EQ(ask(DW_ATOMIC, &beyond, sizeof(beyond)), -EPROTO);
        EXPECT_EQ(ask(DW_LOCK, &as_another, sizeof(as_another)), -EPROTO);
        EXPECT_EQ(ask(99, &beyond, sizeof(beyond)), -EPROTO);
    }
    OK(dowel_barrier(world));
    expect_filled(dowel_gmem_local(gmem), 64, 0);
    OK(dowel_barrier(world));
    message = scatter_at(0, (struct dw_wire_series){8, 2, 56}, 7);
    if (rank == 0)
        OK(ask(DW_PUT, &message, sizeof(message)));
    OK(dowel_barrier(world));
    EXPECT_EQ(read_word(gmem, 120), 7);
}

/* As a control record, so that nothing waits for a reply. The next message reuses its number. */
static void put_by_control(int64_t value, uint64_t secret_change, uint16_t version_change)
{
    const struct scatter message = scatter_at(0, (struct dw_wire_series){8, 1, 0}, value);
    struct dw_net *const net = world->net;
    const struct dw_header honest = net->own;

    dw_net_enter(net);
    net->own.secret[1] ^= secret_change;
    net->own.version += version_change;
    dw_net_send(net, (struct dw_target){1, DW_PUT, dw_gmem_part(gmem, 1)->port}, &message,
                sizeof(message) - 8, NULL, 0, NULL);
    net->own.secret[1] = honest.secret[1];
    net->own.version = honest.version;
    dw_peer_at(net, 1)->sent -= secret_change || version_change;
    dw_net_leave(net);
}

JOB_TEST(a_message_without_the_secret_or_of_another_version_is_dropped, 2)
{
    int64_t before;

    gmem = create(8);
    if (rank == 0) {
        put_by_control(5, 0, 0);
        put_by_control(6, 1, 0);
        put_by_control(7, 0, 1);
        OK(dowel_fetch_add(gmem, 8, 0, &before));
        EXPECT_EQ(before, 5);
    }
    OK(dowel_barrier(world));
}

JOB_TEST(each_memory_has_a_key_of_its_own_that_cannot_be_guessed, 2)
{
    uint64_t bits = 0;
    uint64_t last = 0;

    for (int i = 0; i < 8; i++) {
        const uint64_t key = create(8)->locks.parts.by_rank[rank].mr.key;

        EXPECT(key != last);
        bits |= i ? key ^ last : 0;
        last = key;
    }
    EXPECT(__builtin_popcountll(bits) > 48);
}

FATAL_TEST(a_wrong_key_reads_nothing_and_the_error_has_the_providers_words, 2)
{
    struct dw_completion completion = {0};
    int64_t word = 0;

    gmem = create(8);
    *(int64_t *)dowel_gmem_local(gmem) = 7;
    strict_barrier();
    if (rank == 0) {
        struct dw_remote_mr remote = gmem->locks.parts.by_rank[1].mr;

        remote.key++;
        OK(dw_net_rma(world->net, &(struct dw_rma){.peer = 1,
                                                   .buf = (char *)&word,
                                                   .len = sizeof(word),
                                                   .remote = remote,
                                                   .completion = &completion}));
        FAILS(dw_net_complete(world->net, &completion), -ECONNRESET, "its connection has failed: ");
        EXPECT_EQ(word, 0);
    }
    count_to(0, nranks);
    if (rank == 0)
        die();
    EVENTUALLY(dw_net_any_dead(world->net));
    finalize_after_death();
}

static struct dowel_domain_ops providers_ops;
static int key_changes;

static int pin_under_lock(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    EXPECT(dw_net_locked_here(world->net));
    key_changes++;
    return providers_ops.pin(ctx, addr, len, access, handle);
}

static void unpin_under_lock(void *ctx, void *handle)
{
    EXPECT(dw_net_locked_here(world->net));
    key_changes++;
    providers_ops.unpin(ctx, handle);
}

/* Or the provider, in the helper, may miss a key that is live, and close the connection. */
JOB_TEST(keys_over_tcp_change_only_while_no_thread_serves_the_network, 2)
{
    struct dowel_domain_ops *const ops = &world->net->domain->ops;

    providers_ops = *ops;
    ops->pin = pin_under_lock;
    ops->unpin = unpin_under_lock;
    OK(dowel_gmem_destroy(create(8)));
    *ops = providers_ops;
    EXPECT_EQ(key_changes, 2);
}

static void send_noise(const struct sockaddr_in *address, uint64_t *random, size_t len)
{
    unsigned char noise[4096];
    const int fd = socket(AF_INET, SOCK_STREAM, 0);

    EXPECT_EQ(ntohl(address->sin_addr.s_addr), INADDR_LOOPBACK);
    for (size_t i = 0; i < len; i++)
        noise[i] = (unsigned char)random_next(random);
    OK(connect(fd, (const struct sockaddr *)address, sizeof(*address)));
    EXPECT_EQ(send(fd, noise, len, MSG_NOSIGNAL), len);
    close(fd);
}

static uint64_t seed;

JOB_TEST(foreign_bytes_on_its_ports_do_not_stop_a_job, 2)
{
    static const size_t lens[] = {0, 1, 8, 16, 40, 300, 4096};
    struct sockaddr_in ports[8];
    uint64_t random = seed + (uint64_t)rank;
    size_t nports = 0;

    gmem = create(8);
    find_sockets(ports, &nports);
    EXPECT_EQ(nports, 2);
    for (size_t i = 0; i < 4 * COUNT(lens); i++) {
        for (size_t port = 0; port < nports; port++)
            send_noise(&ports[port], &random, lens[i % COUNT(lens)]);
        OK(dowel_fetch_add(gmem, rank ? 0 : 8, 1, NULL));
    }
    OK(dowel_barrier(world));
    EXPECT_EQ(*(int64_t *)dowel_gmem_local(gmem), 4 * COUNT(lens));
}

PROCESS_TEST(a_setting_that_cannot_work_fails_every_rank_and_names_the_host, 3)
{
    const struct dowel_init_opts opts = job_opts();

    if (rank == 1)
        setenv("DOWEL_INTERFACE", "nowhere0", 1);
    FAILS(dowel_init(&opts, &world), -ENODEV,
          "rank 1 on node1: no libfabric provider works on nowhere0");
    setenv("DOWEL_INTERFACE", "lo", 1);
    if (rank == 2)
        setenv("DOWEL_TIMEOUT", "soon", 1);
    FAILS(dowel_init(&opts, &world), -EINVAL, "rank 2 on node2: DOWEL_TIMEOUT is \"soon\"");
    unsetenv("DOWEL_TIMEOUT");
    OK(dowel_init(&opts, &world));
}

JOB_TEST(loading_libfabric_installs_no_signal_handler, 2)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGABRT};
    struct sigaction action;

    for (size_t i = 0; i < COUNT(signals); i++) {
        OK(sigaction(signals[i], NULL, &action));
        EXPECT(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_on_one_node_opens_no_port_and_loads_no_libfabric),
        cmocka_unit_test(connections_open_on_first_use),
        cmocka_unit_test(a_message_out_of_bounds_changes_nothing),
        cmocka_unit_test(a_message_without_the_secret_or_of_another_version_is_dropped),
        cmocka_unit_test(each_memory_has_a_key_of_its_own_that_cannot_be_guessed),
        cmocka_unit_test(a_wrong_key_reads_nothing_and_the_error_has_the_providers_words),
        cmocka_unit_test(keys_over_tcp_change_only_while_no_thread_serves_the_network),
        cmocka_unit_test(foreign_bytes_on_its_ports_do_not_stop_a_job),
        cmocka_unit_test(a_setting_that_cannot_work_fails_every_rank_and_names_the_host),
        cmocka_unit_test(loading_libfabric_installs_no_signal_handler),
    };

    ranks_per_node = 1;
    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
