/* Collectives between nodes: their results, what they send, and what they hold. */
#include <signal.h>
#include <sys/mman.h>

#include "coll/offer.h"
#include "coll/pipeline.h"
#include "net/state.h"
#include "support/job.h"

/* What this rank has given to the network. */
static _Atomic uint64_t records[UINT8_MAX + 1];
static _Atomic uint64_t data_bytes;
static _Atomic uint64_t pushes;
static _Atomic int registrations;

static bool registration_fails;
static bool tells_of_a_read;

enum { OFFERED, MAY_READ, READING };

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names
__typeof__(dw_net_send) __real_dw_net_send, __wrap_dw_net_send;
__typeof__(dw_net_push_all) __real_dw_net_push_all, __wrap_dw_net_push_all;
__typeof__(dw_net_rma) __real_dw_net_rma, __wrap_dw_net_rma;
__typeof__(dw_net_register) __real_dw_net_register, __wrap_dw_net_register;
__typeof__(dw_net_deregister) __real_dw_net_deregister, __wrap_dw_net_deregister;

void __wrap_dw_net_send(struct dw_net *net, struct dw_target target, const void *head,
                        size_t head_len, const void *data, size_t len, struct dw_completion *sent)
{
    records[target.verb]++;
    data_bytes += target.verb == DW_TEAM_OFFER ? ((const struct dw_offer *)data)->len : len;
    __real_dw_net_send(net, target, head, head_len, data, len, sent);
}

void __wrap_dw_net_push_all(struct dw_net *net)
{
    pushes++;
    __real_dw_net_push_all(net);
}

int __wrap_dw_net_rma(struct dw_net *net, const struct dw_rma *rma)
{
    if (!tells_of_a_read)
        return __real_dw_net_rma(net, rma);
    tells_of_a_read = false;
    raise_flag(OFFERED);
    await_flag(MAY_READ);

    const int err = __real_dw_net_rma(net, rma);

    dw_net_poll(net);
    raise_flag(READING);
    return err;
}

int __wrap_dw_net_register(struct dw_net *net, void *addr, size_t len, unsigned access,
                           struct dw_mr **mr, struct dw_remote_mr *remote)
{
    if (registration_fails)
        return dw_fail_alloc("a registration");
    registrations++;
    return __real_dw_net_register(net, addr, len, access, mr, remote);
}

void __wrap_dw_net_deregister(struct dw_net *net, struct dw_mr *mr)
{
    registrations--;
    __real_dw_net_deregister(net, mr);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

#define NODES_TEST(name, count, per_node)   \
    static void name##_rank(void);          \
    static void name(void **state)          \
    {                                       \
        (void)state;                        \
        ranks_per_node = per_node;          \
        run_forked_job(count, name##_rank); \
    }                                       \
    static void name##_rank(void)

#define LONGEST (5 * DW_SEGMENT + 4)

static uint32_t in[LONGEST / 4 + 1];
static uint32_t out[LONGEST / 4 + 1];

/* The sum over the ranks is easy to predict, and tells a wrong place from a wrong rank. */
static uint32_t term(size_t index, int owner, uint32_t salt)
{
    return ((uint32_t)index * 2654435761U + salt) * (uint32_t)(owner + 1);
}

static void fill(uint32_t *words, size_t count, int owner, uint32_t salt)
{
    for (size_t i = 0; i < count; i++)
        words[i] = term(i, owner, salt);
}

static void expect_terms(const uint32_t *words, size_t count, int owner, uint32_t salt)
{
    for (size_t i = 0; i < count; i++)
        EXPECT_EQ(words[i], term(i, owner, salt));
}

static void check_reductions(struct dowel_team *team, size_t count, int root, uint32_t salt)
{
    const int sum_of_all = team->size * (team->size + 1) / 2 - 1;
    uint32_t *const source = (salt + (uint32_t)team->rank) % 2 ? in : out;

    out[count] = salt;
    fill(source, count, team->rank, salt);
    OK(dowel_allreduce(team, source, out, count, DOWEL_INT32, DOWEL_SUM));
    expect_terms(out, count, sum_of_all, salt);
    if (source == in)
        expect_terms(in, count, team->rank, salt);

    fill(source, count, team->rank, ~salt);
    OK(dowel_reduce(team, source, out, count, DOWEL_INT32, DOWEL_SUM, root));
    if (team->rank == root)
        expect_terms(out, count, sum_of_all, ~salt);
    else
        expect_terms(source, count, team->rank, ~salt);
    EXPECT_EQ(out[count], salt);
}

static void check_copies(struct dowel_team *team, size_t count, int root, uint32_t salt)
{
    const size_t block = count / (size_t)team->size;

    fill(out, count, team->rank, salt);
    out[count] = salt;
    OK(dowel_broadcast(team, out, 4 * count, root));
    expect_terms(out, count, root, salt);
    EXPECT_EQ(out[count], salt);

    fill(in, block, team->rank, ~salt);
    out[block * (size_t)team->size] = salt;
    OK(dowel_allgather(team, in, out, 4 * block));
    for (int owner = 0; owner < team->size; owner++)
        expect_terms(out + block * (size_t)owner, block, owner, ~salt);
    EXPECT_EQ(out[block * (size_t)team->size], salt);
}

/* On teams of the first 2 ranks, the first 3, and so on. */
static void for_every_size(void (*check)(struct dowel_team *team))
{
    for (int size = nranks; size >= 2; size -= thinning > 1 ? 3 : 1) {
        struct dowel_team *team;

        OK(dowel_team_split(world, rank < size ? 0 : -1, 0, &team));
        if (team) {
            check(team);
            OK(dowel_team_destroy(team));
        }
    }
}

static void check_odd_lengths(struct dowel_team *team)
{
    static const size_t lens[] = {4,          260,           32 * KIB + 4,       DW_RECORD_BULK + 4,
                                  DW_SEGMENT, 128 * KIB + 4, 2 * DW_SEGMENT + 4, LONGEST};

    for (uint32_t i = 0; i < COUNT(lens); i++) {
        const int root = (int)(i + 3) % team->size;

        check_reductions(team, lens[i] / 4, root, i);
        check_copies(team, lens[i] / 4, root, i);
    }
}

NODES_TEST(results_are_right_on_2_to_11_nodes, 11, 1)
{
    for_every_size(check_odd_lengths);
}

NODES_TEST(and_on_uneven_nodes, 7, 3)
{
    for_every_size(check_odd_lengths);
}

NODES_TEST(and_on_interleaved_nodes, 8, -5)
{
    for_every_size(check_odd_lengths);
}

NODES_TEST(and_where_some_ranks_cannot_register_their_buffers, 5, 1)
{
    registration_fails = rank % 2;
    for_every_size(check_odd_lengths);
    EXPECT_EQ(records[DW_TEAM_OFFER] == 0, registration_fails || dw_net_cache(world->net));
    EXPECT_EQ(registrations, 0);
}

/* The terms differ so much in size that any other order would round differently. */
static void check_bits(struct dowel_team *team)
{
    static double terms[20000];
    static double everywhere[20000];
    static double at_root[20000];
    uint64_t random = (uint64_t)rank + 1;

    for (size_t i = 0; i < COUNT(terms); i++)
        terms[i] = (double)(int32_t)random_next(&random) /
                   (double)(1 + (random_next(&random) >> 1 >> random_below(&random, 63)));
    for (size_t count = 200; count <= COUNT(terms); count *= 100) {
        OK(dowel_allreduce(team, terms, everywhere, count, DOWEL_DOUBLE, DOWEL_SUM));
        for (int root = 0; root < team->size; root++)
            OK(dowel_reduce(team, terms, at_root, count, DOWEL_DOUBLE, DOWEL_SUM, root));
        EXPECT(memcmp((void *)everywhere, (void *)at_root, count * sizeof(*terms)) == 0);
    }
}

NODES_TEST(a_reduce_gives_the_bits_of_an_allreduce_at_any_root, 9, -7)
{
    for_every_size(check_bits);
}

static uint64_t bytes_sent(void)
{
    return atomic_exchange(&data_bytes, 0);
}

NODES_TEST(each_collective_sends_no_more_than_it_must, 4, 1)
{
    bytes_sent();
    records[DW_TEAM_FRAGMENT] = 0;
    OK(dowel_reduce(world, in, out, MIB / 4, DOWEL_INT32, DOWEL_SUM, 2));
    EXPECT_EQ(bytes_sent(), rank == 2 ? 0 : MIB);
    OK(dowel_allreduce(world, in, out, MIB / 4, DOWEL_INT32, DOWEL_SUM));
    EXPECT_EQ(bytes_sent(), 2 * (MIB - MIB / 4));
    OK(dowel_allgather(world, in, out, MIB / 4));
    EXPECT_EQ(bytes_sent(), MIB - MIB / 4);
    OK(dowel_broadcast(world, out, MIB, 0));
    EXPECT_EQ(bytes_sent(), rank == 0 ? 2 * MIB : rank == 2 ? MIB : 0);
    /* None of it was copied into messages. */
    EXPECT(!records[DW_TEAM_FRAGMENT] || dw_net_cache(world->net));
}

NODES_TEST(a_barrier_of_two_nodes_is_one_record_from_each_leader, 4, 2)
{
    const uint64_t barriers = 100 + affordable(5000);

    records[DW_TEAM_FRAGMENT] = 0;
    for (uint64_t i = 0; i < barriers; i++)
        OK(dowel_barrier(world));
    EXPECT_EQ(records[DW_TEAM_FRAGMENT], rank % 2 ? 0 : barriers);
    EXPECT_EQ(records[DW_TEAM_CREDIT], 0);
}

static void expect_pushed(int err)
{
    OK(err);
    EXPECT(atomic_exchange(&pushes, 0) > 0);
}

NODES_TEST(every_rank_pushes_its_open_messages_as_it_enters, 3, 2)
{
    struct dowel_request request;

    pushes = 0;
    expect_pushed(dowel_barrier(world));
    expect_pushed(dowel_broadcast(world, out, 8, 1));
    expect_pushed(dowel_reduce(world, in, out, 1, DOWEL_INT32, DOWEL_SUM, 2));
    expect_pushed(dowel_allgather(world, in, out, 8));
    expect_pushed(dowel_barrier_start(world, &request));
}

static void *await_second_segment(void *unused)
{
    EVENTUALLY(dw_own_control(world)->progress > DW_SEGMENT / DW_FRAGMENT + DW_BANK_BUFFERS);
    EXPECT(data_bytes >= DW_SEGMENT / 2);
    raise_flag(0);
    return unused;
}

/* The other node stays away until it has. */
NODES_TEST(a_node_reduces_the_next_segment_while_one_is_between_nodes, 3, 2)
{
    const pthread_t watcher = rank ? 0 : start_thread(await_second_segment, NULL);

    if (rank == 2)
        await_flag(0);
    check_reductions(world, LONGEST / 4, 0, 1);
    if (watcher)
        join_thread(watcher);
}

static size_t queued_from(int node)
{
    struct dw_channels *const channels = world->hierarchy->channels;
    size_t bytes = 0;

    pthread_mutex_lock(&channels->lock);
    for (const struct dw_fragment *next = channels->of_node[node].first; next; next = next->next)
        bytes += next->len;
    pthread_mutex_unlock(&channels->lock);
    return bytes;
}

NODES_TEST(a_root_runs_ahead_by_no_more_than_its_credit, 2, 1)
{
    const size_t each = 128 * KIB;

    fill(out, LONGEST / 4, rank, 7);
    if (rank == 1) {
        EVENTUALLY(queued_from(0) > DW_CHANNEL_CREDIT - 2 * DW_RECORD_BULK);
        /* A probe shows that the root has stopped to wait. */
        records[DW_TEAM_PROBE_REPLY] = 0;
        EVENTUALLY(records[DW_TEAM_PROBE_REPLY]);
        EXPECT(queued_from(0) <= DW_CHANNEL_CREDIT);
    }
    for (size_t at = 0; at < LONGEST; at += each)
        OK(dowel_broadcast(world, (char *)out + at, dw_min(LONGEST - at, each), 0));
    expect_terms(out, LONGEST / 4, 0, 7);
    if (rank == 1) {
        EXPECT_EQ(queued_from(0), 0);
        raise_flag(0);
    }
    await_flag(0);
}

static uint64_t barrier_records(void)
{
    return records[DW_TEAM_ARRIVALS] + records[DW_TEAM_NODE_ARRIVED];
}

static int stopped;

/* The stopped rank has started them all, so each start of the other's is news for it. */
static void start_barriers_towards_a_stopped_rank(void)
{
    const int count = affordable(1000000);
    const int starter = stopped ? 0 : 1;
    const pid_t pid = pid_of(stopped);
    struct dowel_request request = {0};

    if (rank == starter) {
        count_to(0, nranks);
        stop_process(pid);
    }
    for (int i = 0; i < count; i++)
        OK(dowel_barrier_start(world, &request));
    if (rank == starter) {
        EXPECT(barrier_records() <= 16);
        continue_process(pid);
    } else {
        count_to(0, nranks);
    }
    OK(dowel_barrier_wait(world, request));
}

static void a_million_barriers_queue_a_few_records(void **state)
{
    (void)state;
    /* Towards a parent, a child, and the rank's own leader. */
    ranks_per_node = 1;
    for (stopped = 0; stopped <= 1; stopped++)
        run_forked_job(2, start_barriers_towards_a_stopped_rank);
    ranks_per_node = 2;
    stopped = 0;
    run_forked_job(3, start_barriers_towards_a_stopped_rank);
}

NODES_TEST(started_barriers_cross_a_tree_of_three_levels, DW_ARRIVAL_FANOUT + 3, 1)
{
    struct dowel_request request = {0};

    if (rank == nranks - 1)
        count_to(0, nranks);
    for (int i = 0; i < 1000; i++)
        OK(dowel_barrier_start(world, &request));
    if (rank != nranks - 1) {
        EXPECT_EQ(dowel_barrier_test(world, request), -EAGAIN);
        count_to(0, 0);
    }
    OK(dowel_barrier_wait(world, request));
}

/* Any later access to the buffer would crash the rank. */
static int allreduce_and_unmap(size_t len)
{
    char *const buf = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int err = dowel_allreduce(world, buf, buf, len / 4, DOWEL_INT32, DOWEL_SUM);

    EXPECT_EQ(mprotect(buf, len, PROT_NONE), 0);
    EXPECT_EQ(registrations, 0);
    return err;
}

static void *fail_the_team_midway(void *unused)
{
    while (data_bytes < 3 * MIB)
        usleep(100);
    dw_team_fail(world, DW_MISMATCH);
    return unused;
}

NODES_TEST(a_buffer_is_left_alone_once_its_collective_has_failed, 5, 2)
{
    struct dowel_team *const whole = world;
    struct dowel_team *teams[2];

    for (size_t i = 0; i < COUNT(teams); i++)
        OK(dowel_team_split(whole, 0, 0, &teams[i]));
    world = teams[0];
    EXPECT_EQ(allreduce_and_unmap(rank == 4 ? 5 * MIB : 4 * MIB), -EPROTO);

    world = teams[1];
    data_bytes = 0;

    const pthread_t breaker = rank ? 0 : start_thread(fail_the_team_midway, NULL);
    int err;

    while (!(err = allreduce_and_unmap(16 * MIB)))
        continue;
    EXPECT_EQ(err, -EPROTO);
    if (breaker)
        join_thread(breaker);
    world = whole;
    check_reductions(world, LONGEST / 4, 0, 1);
}

static void *fail_the_team_after_an_offer(void *team)
{
    EVENTUALLY(data_bytes >= DW_SEGMENT);
    await_flag(0);
    dw_team_fail(team, DW_MISMATCH);
    return NULL;
}

NODES_TEST(an_offer_is_withdrawn_from_a_team_that_has_ended, 2, 1)
{
    struct dowel_team *team;

    OK(dowel_team_split(world, 0, 0, &team));
    data_bytes = 0;
    if (rank == 0) {
        const pthread_t breaker = start_thread(fail_the_team_after_an_offer, team);

        EXPECT_EQ(dowel_broadcast(team, out, LONGEST, 0), -EPROTO);
        EXPECT_EQ(registrations, 0);
        join_thread(breaker);
    } else {
        /* Here alone, so that the root goes on waiting. */
        dw_own_control(team)->failure = DW_MISMATCH;
    }
    EXPECT_EQ(dowel_team_destroy(team), -EPROTO);
    raise_flag(0);
    check_copies(world, LONGEST / 4, 0, 1);
}

static bool with_offer;

static void wait_for_a_stopped_rank(void)
{
    const pid_t pid = pid_of(1);

    if (rank == 0) {
        stop_process(pid);
        FAILS(with_offer ? dowel_broadcast(world, out, LONGEST, 0) : dowel_barrier(world),
              -ECONNRESET, "DOWEL_TIMEOUT");
        EXPECT_EQ(registrations, 0);
        continue_process(pid);
        raise_flag(0);
    }
    await_flag(0);
    EVENTUALLY(dw_net_any_dead(world->net));
    count_to(0, 2);
    finalize_after_death();
}

static void a_rank_that_is_stopped_is_timed_out(void **state)
{
    (void)state;
    ranks_per_node = 1;
    setenv("DOWEL_TIMEOUT", "1", 1);
    run_forked_job(2, wait_for_a_stopped_rank);
    with_offer = true;
    run_forked_job(2, wait_for_a_stopped_rank);
    unsetenv("DOWEL_TIMEOUT");
}

static bool sending_is_held_up(void)
{
    struct dw_tcp_socket *sockets;
    struct dw_tcp_flow flow;
    size_t count;
    bool any = false;

    EXPECT(dw_tcp_list(&sockets, &count));
    for (size_t i = 0; i < count; i++)
        any |= dw_tcp_flow(sockets[i].fd, &flow) && flow.unsent;
    free(sockets);
    return any;
}

/* In the middle of its read, and as the notice of a third rank would, whose own connection to it
 * has failed. */
static void *sever_the_reader(void *pid)
{
    await_flag(OFFERED);
    dw_net_lock(world->net);
    raise_flag(MAY_READ);
    await_flag(READING);
    stop_process(*(pid_t *)pid);
    dw_net_release(world->net);
    EVENTUALLY(sending_is_held_up());
    dw_net_lock(world->net);
    dw_peer_lose(world->net, dw_peer_at(world->net, 1), DW_SEVERED);
    /* As if it had been cut off once, and had connected again. */
    dw_peer_at(world->net, 1)->disconnected = true;
    dw_net_release(world->net);
    return NULL;
}

NODES_TEST(a_reader_that_is_taken_for_dead_gets_none_of_the_buffers_later_bytes, 2, 1)
{
    pid_t reader = pid_of(1);

    shrink_tcp_buffers(rank ? SO_RCVBUF : SO_SNDBUF, 32 * KIB);
    count_to(0, nranks);
    tells_of_a_read = rank == 1;

    const pthread_t thread = rank ? 0 : start_thread(sever_the_reader, &reader);

    EXPECT_EQ(dowel_broadcast(world, out, DW_SEGMENT, 0), -ECONNRESET);
    if (rank == 0) {
        join_thread(thread);
        memset(out, 1, DW_SEGMENT);
        continue_process(reader);
    } else {
        expect_filled(out, DW_SEGMENT, 0);
    }
    count_to(1, nranks);
    finalize_after_death();
}

static void *die_midway(void *unused)
{
    while (data_bytes < 3 * MIB)
        usleep(100);
    die();
    return unused;
}

NODES_TEST(a_death_ends_a_long_allreduce, 4, 1)
{
    int err;

    strict_barrier();
    if (rank == 3)
        start_thread(die_midway, NULL);
    while (!(err = allreduce_and_unmap(16 * MIB)))
        continue;
    FAILS(err, -ECONNRESET, "rank 3");
    expect_prompt();
    finalize_after_death();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_right_on_2_to_11_nodes),
        cmocka_unit_test(and_on_uneven_nodes),
        cmocka_unit_test(and_on_interleaved_nodes),
        cmocka_unit_test(and_where_some_ranks_cannot_register_their_buffers),
        cmocka_unit_test(a_reduce_gives_the_bits_of_an_allreduce_at_any_root),
        cmocka_unit_test(each_collective_sends_no_more_than_it_must),
        cmocka_unit_test(a_barrier_of_two_nodes_is_one_record_from_each_leader),
        cmocka_unit_test(every_rank_pushes_its_open_messages_as_it_enters),
        cmocka_unit_test(a_node_reduces_the_next_segment_while_one_is_between_nodes),
        cmocka_unit_test(a_root_runs_ahead_by_no_more_than_its_credit),
        cmocka_unit_test(a_million_barriers_queue_a_few_records),
        cmocka_unit_test(started_barriers_cross_a_tree_of_three_levels),
        cmocka_unit_test(a_buffer_is_left_alone_once_its_collective_has_failed),
        cmocka_unit_test(an_offer_is_withdrawn_from_a_team_that_has_ended),
        cmocka_unit_test(a_rank_that_is_stopped_is_timed_out),
        cmocka_unit_test(a_reader_that_is_taken_for_dead_gets_none_of_the_buffers_later_bytes),
        cmocka_unit_test(a_death_ends_a_long_allreduce),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
