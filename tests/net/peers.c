/* Peers that come and go. With the argument "fabric", they use libfabric on loopback. A second
 * argument leaves out the tests that wait for a time-out. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "listener.h"
#include "os/unix.h"

static bool fabric;
static struct listener own, other;

static struct published {
    struct dw_contact contact;
    struct dw_remote_mr remote;
    pid_t pid;
    _Atomic int ready;
} * published;

static char bytes[MIB];

static int transfer(int peer, bool writes, char *buf)
{
    struct dw_completion done = {0};

    OK(dw_net_rma(own.net, &(struct dw_rma){.peer = peer,
                                            .writes = writes,
                                            .awaited = true,
                                            .buf = buf,
                                            .len = sizeof(bytes),
                                            .remote = published->remote,
                                            .completion = &done}));
    return dw_net_complete(own.net, &done);
}

static void publish(const struct listener *listener)
{
    struct dw_mr *mr;

    OK(dw_net_register(listener->net, bytes, sizeof(bytes), DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE,
                       &mr, &published->remote));
    published->contact = listener->contact;
    published->pid = getpid();
    published->ready = 1;
}

static void *dial_other(void *peer)
{
    *(int *)peer = dial(&own, &other.contact);
    return NULL;
}

static void *dial_own(void *peer)
{
    *(int *)peer = dial(&other, &own.contact);
    return NULL;
}

PROCESS_TEST(threads_dial_each_other_and_themselves_at_once, 1)
{
    static char copy[sizeof(bytes)];
    pthread_t threads[8];
    int peers[COUNT(threads)];

    start_listener(&own, fabric, 0);
    start_listener(&other, fabric, 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(i % 2 ? dial_own : dial_other, &peers[i]);
    for (size_t i = 0; i < COUNT(threads); i++) {
        join_thread(threads[i]);
        EXPECT_EQ(peers[i], peers[i % 2]);
    }
    EXPECT_EQ(dw_net_has_rma(own.net, *peers), fabric);

    const int admitted = other.admitted;

    OK(dw_net_dial(own.net, &other.contact, &(struct dw_credential){{0}}, &peers[2]));
    EXPECT(peers[2] == *peers && other.admitted == admitted);
    OK(echo(own.net, dial(&own, &own.contact), DW_FIRST_PORT, DW_RECORD_MAX / 8));
    if (fabric) {
        memset(bytes, 7, sizeof(bytes));
        publish(&other);
        OK(transfer(*peers, false, copy));
        expect_filled(copy, sizeof(copy), 7);
    }
    end_listener(&other);
    EVENTUALLY(dw_net_gone(own.net, *peers));
    FAILS(echo(own.net, *peers, DW_FIRST_PORT, 1), -ECONNRESET, "process");
    FAILS(dw_net_dial(own.net, &other.contact, &good, peers), -ECONNRESET, "has died");
    end_listener(&own);
}

#define REFUSES(change, code, text)                                 \
    do {                                                            \
        struct dw_contact to = other.contact;                       \
        change;                                                     \
        FAILS(dw_net_dial(own.net, &to, &good, &peer), code, text); \
    } while (0)

PROCESS_TEST(each_refusal_says_why_and_costs_nothing, 1)
{
    int peer = -1;

    start_listener(&own, fabric, 0);
    start_listener(&other, fabric, 0);

    const int before = descriptors();

    FAILS(dw_net_dial(own.net, &other.contact, &(struct dw_credential){{0}}, &peer), -ESTALE,
          "destroyed");
    REFUSES(to.version++, -EPROTO, "release");
    REFUSES(to.nips = DW_CONTACT_IPS + 1, -EINVAL, "no sense");
    REFUSES(to.identity[0]++, -ECONNRESET, "has died");
    REFUSES(to.identity[1]++, -ECONNRESET, "has died");
    REFUSES((to.place += 2, to.port = to.nips = 0), -EHOSTUNREACH, "DOWEL_ENDPOINT_NETWORK");
    if (fabric) {
        REFUSES(strcpy(to.provider, "pigeon"), -EHOSTUNREACH, "pigeon");
        REFUSES(to.place += 2, -EHOSTUNREACH, "cannot reach");
    }
    EXPECT(peer == -1 && !other.admitted && !own.lost && !sessions_in_use(&other));
    EVENTUALLY(descriptors() <= before);
    dial(&own, &other.contact);
    end_listener(&own);
    end_listener(&other);
}

static int connect_to(const struct dw_contact *contact, uint16_t port)
{
    union dw_sockaddr address;
    int fd;

    if (!port) {
        OK(dw_unix_connect(contact->socket, dw_now() + 20 * DW_SECOND, &fd));
        return fd;
    }

    const socklen_t len = dw_ip_to_sockaddr(contact->ips, port, &address);

    EXPECT((fd = socket(address.any.sa_family, SOCK_STREAM, 0)) >= 0);
    OK(connect(fd, &address.any, len));
    return fd;
}

static void expect_wordless_end(int fd)
{
    char byte;

    OK(dw_poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, dw_now() + 20 * DW_SECOND));
    EXPECT(recv(fd, &byte, 1, 0) <= 0);
    close(fd);
}

PROCESS_TEST(strangers_learn_nothing_and_hold_nobody_up, 1)
{
    int strangers[4 * DW_CALLERS];
    struct dw_hello hello = {.version = DW_WIRE_VERSION, .credential = good, .caller.number = 1};

    start_listener(&own, fabric, 0);
    start_listener(&other, fabric, 0);
    if (fabric && !SANITIZED) {
        /* The start of the provider's own request, which promises 8 bytes more. */
        static const char half[32] = {3, 0, 0, 8};
        const uint16_t port = other.net->addresses->keepalive.provider_port;
        const int stalling = connect_to(&other.contact, port);

        EXPECT_EQ(send(stalling, half, sizeof(half), 0), sizeof(half));
        expect_wordless_end(connect_to(&other.contact, port));
        expect_wordless_end(stalling);

        /* The provider closes this one by itself, whatever failed last on its thread. */
        struct pollfd brief = {.fd = connect_to(&other.contact, port), .events = POLLIN};

        dw_net_enter(other.net);
        send(brief.fd, half, 1, MSG_NOSIGNAL);
        EVENTUALLY((errno = EAGAIN, dw_net_progress(other.net), poll(&brief, 1, 0) > 0));
        dw_net_leave(other.net);
        expect_wordless_end(brief.fd);
    }
    for (size_t i = 0; i < COUNT(strangers); i++) {
        strangers[i] = connect_to(&other.contact, other.contact.port);
        send(strangers[i], &hello, i % 2 ? sizeof(hello) : 9, MSG_NOSIGNAL);
    }
    dial(&own, &other.contact);
    for (size_t i = 0; i < COUNT(strangers) / 4; i++)
        expect_wordless_end(strangers[i]);
    EXPECT_EQ(sessions_in_use(&other), 1);
    end_listener(&own);
    end_listener(&other);
}

/* Returns how many bytes its caller sent. */
static size_t answer_as_stranger(int listener, const void *answer, size_t len)
{
    const int fd = accept(listener, NULL, NULL);
    char heard[sizeof(struct dw_hello)];
    size_t total = 0;

    EXPECT(fd >= 0);
    send(fd, answer, len, MSG_NOSIGNAL);
    for (ssize_t got; (got = recv(fd, heard, sizeof(heard), 0)) > 0;)
        total += (size_t)got;
    close(fd);
    return total;
}

/* The stranger has the owner's port at another address of loopback, and answers while the owner
 * cannot. */
PROCESS_TEST(a_stranger_at_an_owners_address_gets_no_secret, 1)
{
    const int stranger = socket(AF_INET, SOCK_STREAM, 0);
    static struct listener third;
    struct dw_contact *const contact = &other.contact;
    union dw_sockaddr address;
    int peer;

    start_listener(&own, true, 0);
    start_listener(&other, true, 0);
    start_listener(&third, true, 0);
    contact->ips[contact->nips++] = contact->ips[0];
    contact->ips[0].bytes[sizeof(contact->ips[0].bytes) - 1]++;
    OK(bind(stranger, &address.any, dw_ip_to_sockaddr(contact->ips, contact->port, &address)));
    OK(listen(stranger, 8));
    dw_net_lock(other.net);

    const pthread_t thread = start_thread(dial_other, &peer);

    EXPECT(answer_as_stranger(stranger, contact->identity, 8) <= sizeof(struct dw_challenge));
    dw_net_unlock(other.net);
    join_thread(thread);
    /* Nor does its silence hold anybody up. */
    dial(&third, contact);
    EXPECT(answer_as_stranger(stranger, "", 0) <= sizeof(struct dw_challenge));
    close(stranger);
    end_listener(&third);
    end_listener(&own);
    end_listener(&other);
}

/* Or a slow machine would make them overstay. */
static void keep_callers_young(const struct listener *listener)
{
    dw_net_lock(listener->net);
    for (size_t i = 0; i < DW_CALLERS; i++)
        listener->net->peers->acceptors[DW_TCP_PORT].callers[i].tick = listener->net->ticks;
    dw_net_unlock(listener->net);
}

PROCESS_TEST(callers_that_are_known_are_not_displaced, 1)
{
    struct dw_hello hello = {.version = DW_WIRE_VERSION, .caller.number = 1};
    int callers[3 * DW_CALLERS];

    start_listener(&other, true, 0);
    memcpy(hello.identity, other.contact.identity, sizeof(hello.identity));

    const struct dw_challenge challenge = dw_challenge_for(&other.contact);

    for (size_t i = 0; i < COUNT(callers); i++) {
        callers[i] = connect_to(&other.contact, other.contact.port);
        EXPECT_EQ(send(callers[i], &challenge, sizeof(challenge), 0), sizeof(challenge));
        keep_callers_young(&other);
    }
    for (size_t i = 0; i < COUNT(callers); i++) {
        struct dw_welcome welcome;
        uint64_t word;

        EXPECT_EQ(recv(callers[i], &word, sizeof(word), MSG_WAITALL), sizeof(word));
        EXPECT_EQ(word, other.contact.identity[1]);
        EXPECT_EQ(send(callers[i], &hello, sizeof(hello), MSG_NOSIGNAL), sizeof(hello));
        EXPECT_EQ(recv(callers[i], &welcome, sizeof(welcome), MSG_WAITALL), sizeof(welcome));
        EXPECT_EQ(welcome.status, -ESTALE);
        close(callers[i]);
        keep_callers_young(&other);
    }
    end_listener(&other);
}

PROCESS_TEST(an_owner_out_of_descriptors_refuses_and_keeps_its_peers, 2)
{
    int peer;

    start_listener(&own, fabric, 0);
    if (rank == 0) {
        publish(&own);
        await_flag(0);
        dw_net_lock(own.net);

        const struct rlimit limit = use_up_descriptors(0);

        dw_net_unlock(own.net);
        raise_flag(1);
        await_flag(2);
        OK(setrlimit(RLIMIT_NOFILE, &limit));
        raise_flag(3);
        await_flag(4);
    } else {
        EVENTUALLY(published->ready);

        const int first = dial(&own, &published->contact);

        start_listener(&other, fabric, 0);
        raise_flag(0);
        await_flag(1);
        for (int i = 0; i < 3; i++)
            FAILS(dw_net_dial(other.net, &published->contact, &good, &peer), -EMFILE, "owner");
        OK(echo(own.net, first, DW_FIRST_PORT, 1000));
        raise_flag(2);
        await_flag(3);
        dial(&other, &published->contact);
        raise_flag(4);
        end_listener(&other);
    }
    end_listener(&own);
}

static _Noreturn void read_for_ever(void)
{
    OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    start_listener(&own, fabric, 0);

    const int peer = dial(&own, &published->contact);

    published->ready++;
    for (unsigned rounds = (unsigned)getpid() / 2;;) {
        struct dw_completion done = {0};

        for (int i = 0; i < 4; i++)
            OK(start_echo(own.net, peer, DW_FIRST_PORT, 7000, &done));
        OK(dw_net_complete(own.net, &done));
        if (fabric && ++rounds % 4 == 0)
            OK(transfer(peer, getpid() % 2, bytes));
    }
}

static pid_t start_reader(void)
{
    const int before = published->ready;
    const pid_t pid = fork();

    if (!pid)
        read_for_ever();
    EVENTUALLY(published->ready > before);
    return pid;
}

static void kill_reader(pid_t pid)
{
    int status;

    OK(kill(pid, SIGKILL));
    EXPECT_EQ(waitpid(pid, &status, 0), pid);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static bool all_work_is_returned(const struct listener *listener)
{
    dw_net_lock(listener->net);

    const bool returned = dw_list_empty(&listener->net->peers->unreturned);

    dw_net_unlock(listener->net);
    return returned;
}

/* One reader stays throughout, and would exit at its first error. */
PROCESS_TEST(readers_that_are_killed_leave_nothing, 2)
{
    const int readers = affordable(fabric ? 6 : 40);

    if (rank == 1) {
        EVENTUALLY(published->ready);

        const pid_t lasting = start_reader();

        for (int i = 0; i < readers; i++)
            kill_reader(start_reader());
        await_flag(0);
        kill_reader(lasting);
        return;
    }
    start_listener(&own, fabric, 0);

    const int before = descriptors();

    publish(&own);
    for (int i = 1; i <= readers; i++)
        EVENTUALLY(own.lost >= i);
    EVENTUALLY(sessions_in_use(&own) == 1 && descriptors() <= before + 1 + fabric);
    EXPECT_EQ(own.lost, readers);
    raise_flag(0);
    EVENTUALLY(!sessions_in_use(&own) && descriptors() <= before);
    EXPECT_EQ(count_mappings("dowel-link"), 0);
    EVENTUALLY(all_work_is_returned(&own));
    end_listener(&own);
}

PROCESS_TEST(an_idle_peer_is_closed_and_can_be_dialled_again, 2)
{
    start_listener(&own, fabric, 0);

    const int before = descriptors();

    if (rank == 0) {
        publish(&own);
    } else {
        EVENTUALLY(published->ready);
        dw_net_drop(own.net, dial(&own, &published->contact));
    }
    EVENTUALLY(own.lost == 1 && !sessions_in_use(&own) && descriptors() <= before);
    count_to(0, 2);
    if (rank == 1)
        EXPECT_EQ(dial(&own, &published->contact), 1);
    count_to(1, 2);
    end_listener(&own);
}

PROCESS_TEST(a_stopped_owner_is_lost_by_those_who_wait, 2)
{
    int peer;

    start_listener(&own, fabric, 0);
    if (rank == 0) {
        publish(&own);
        await_flag(0);
        EVENTUALLY(own.lost >= 1);
        end_listener(&own);
        return;
    }
    start_listener(&other, fabric, 50 * DW_MS);
    EVENTUALLY(published->ready);

    const int first = dial(&own, &published->contact);

    stop_process(published->pid);
    FAILS(dw_net_dial(other.net, &published->contact, &good, &peer), -ETIMEDOUT, "stopped");
    dw_net_lock(own.net);
    own.net->timeout = DW_MS;
    dw_net_unlock(own.net);
    FAILS(fabric ? transfer(first, false, bytes) : echo(own.net, first, DW_FIRST_PORT, 1),
          -ECONNRESET, "stopped");
    /* Only a remote one can be cut off from this process's memory. */
    EVENTUALLY(dw_net_gone(own.net, first) == fabric);
    continue_process(published->pid);
    raise_flag(0);
    EVENTUALLY(dw_net_gone(own.net, first));
    end_listener(&own);
    end_listener(&other);
}

PROCESS_TEST(an_abandoned_peer_is_gone_at_its_last_drop, 1)
{
    start_listener(&own, false, 0);
    other.holds_lost = true;
    start_listener(&other, false, 0);

    const int peer = dial(&own, &other.contact);

    FAILS(echo(own.net, peer, DW_FIRST_PORT + 1, 1), -ESTALE, "destroyed");
    dw_net_abandon(other.net, 1);
    EVENTUALLY(own.lost && other.lost);
    expect_filled(dw_net_shared(own.net, peer), DW_SHARED_BYTES, 0);
    memset(dw_net_shared(own.net, peer), 5, DW_SHARED_BYTES);
    expect_filled(dw_net_shared(other.net, 1), DW_SHARED_BYTES, 5);
    EXPECT(!dw_net_gone(other.net, 1));
    EXPECT(dial(&own, &other.contact) != peer);
    dw_net_drop(own.net, peer);
    EVENTUALLY(dw_net_gone(other.net, 1));
    dw_net_give_up(other.net, -ENOMEM);
    EVENTUALLY(own.lost == 2);
    dial(&own, &other.contact);
    end_listener(&own);
    end_listener(&other);
}

PROCESS_TEST(descriptors_reach_the_caller_and_none_is_left, 1)
{
    const int before = descriptors();
    const int memfd = memfd_create("passed", 0);
    struct stat file;

    OK(ftruncate(memfd, 123));
    start_listener(&own, false, 0);
    start_listener(&other, false, 0);

    const int peer = dial(&own, &other.contact);

    for (uint64_t tag = 0; tag < 100; tag++)
        OK(dw_net_pass_fd(other.net, 1, tag, memfd));

    const int fd = dw_net_take_fd(own.net, peer, 99);

    OK(fstat(fd, &file));
    EXPECT_EQ(file.st_size, 123);
    EXPECT_EQ(dw_net_take_fd(own.net, peer, 99), -ENOENT);
    EXPECT_EQ(dw_net_take_fd(own.net, peer, 0), -ENOENT);
    OK(echo(own.net, peer, DW_FIRST_PORT, 1));
    end_listener(&own);
    end_listener(&other);
    close(fd);
    close(memfd);
    EXPECT_EQ(descriptors(), before);
    EXPECT_EQ(count_mappings("dowel-link"), 0);
}

PROCESS_TEST(five_hundred_readers_cost_a_descriptor_each, 6)
{
    static struct listener readers[100];
    const int each = affordable(COUNT(readers));
    struct rlimit limit;

    OK(getrlimit(RLIMIT_NOFILE, &limit));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){rank ? limit.rlim_max : 1024, limit.rlim_max}));
    if (rank == 0) {
        start_listener(&own, fabric, 0);

        const int before = descriptors();

        publish(&own);
        count_to(0, nranks);
        EXPECT_EQ(descriptors(), before + (1 + fabric) * 5 * each);
        raise_flag(1);
        EVENTUALLY(own.lost == 5 * each && descriptors() <= before);
        end_listener(&own);
        return;
    }
    EVENTUALLY(published->ready);
    for (int i = 0; i < each; i++) {
        start_listener(&readers[i], fabric, 0);
        dial(&readers[i], &published->contact);
    }
    count_to(0, nranks);
    await_flag(1);
    for (int i = 0; i < each; i++)
        end_listener(&readers[i]);
}

PROCESS_TEST(a_message_needs_its_own_peers_secret, 1)
{
    static struct listener third;

    start_listener(&own, true, 0);
    start_listener(&other, true, 0);
    start_listener(&third, true, 0);

    const int peer = dial(&own, &other.contact);

    dial(&third, &other.contact);

    struct dw_header header = own.net->peers->sessions[peer].header;
    const int source = header.source;

    dw_net_lock(other.net);
    EXPECT(dw_peers_vouch(other.net, &header, sizeof(header)));
    for (header.source = -1; header.source <= other.net->npeers; header.source++)
        EXPECT_EQ(dw_peers_vouch(other.net, &header, sizeof(header)), header.source == source);
    dw_net_unlock(other.net);
    end_listener(&own);
    EVENTUALLY(other.lost);
    header.source = source;
    dw_net_lock(other.net);
    EXPECT(!dw_peers_vouch(other.net, &header, sizeof(header)));
    dw_net_unlock(other.net);
    end_listener(&third);
    end_listener(&other);
}

static int unpublish(void **state)
{
    (void)state;
    published->ready = 0;
    return 0;
}

#define TEST(name) cmocka_unit_test_setup(name, unpublish)

/* These cases are mostly asleep, so each group runs in a process of its own, beside the others. */
#define START(...)                                                   \
    do {                                                             \
        const struct CMUnitTest group[] = {__VA_ARGS__};             \
        if (start_group())                                           \
            exit(cmocka_run_group_tests(group, NULL, NULL) ? 1 : 0); \
    } while (0)

static bool start_group(void)
{
    const pid_t pid = fork();

    EXPECT(pid >= 0);
    if (!pid)
        published = shared_alloc(sizeof(*published));
    return !pid;
}

int main(int argc, char **argv)
{
    int failed = 0;

    fabric = argc > 1 && strcmp(argv[1], "fabric") == 0;
    setenv("DOWEL_INTERFACE", "lo", 1);
    /* Or each process would take its time over that. */
    if (fabric)
        OK(dw_providers_load());
    START(TEST(threads_dial_each_other_and_themselves_at_once),
          TEST(each_refusal_says_why_and_costs_nothing),
          TEST(strangers_learn_nothing_and_hold_nobody_up));
    START(TEST(readers_that_are_killed_leave_nothing));
    if (fabric)
        START(TEST(an_owner_out_of_descriptors_refuses_and_keeps_its_peers),
              TEST(a_message_needs_its_own_peers_secret),
              TEST(a_stranger_at_an_owners_address_gets_no_secret),
              TEST(callers_that_are_known_are_not_displaced));
    else
        START(TEST(an_owner_out_of_descriptors_refuses_and_keeps_its_peers),
              TEST(an_abandoned_peer_is_gone_at_its_last_drop),
              TEST(descriptors_reach_the_caller_and_none_is_left),
              TEST(five_hundred_readers_cost_a_descriptor_each));
    if (!SANITIZED && argc <= 2) {
        START(TEST(an_idle_peer_is_closed_and_can_be_dialled_again));
        START(TEST(a_stopped_owner_is_lost_by_those_who_wait));
    }
    for (int status; wait(&status) > 0;)
        failed |= status != 0;
    return failed;
}
