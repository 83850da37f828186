/* Who an endpoint serves: its sockets and ports, callers with no ticket, other users and other
 * namespaces. Every address comes from the owner's own descriptors.
 * Usage: test_share_strangers [WAY...] */
#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include "proof/holdings.h"
#include "rig.h"
#include "support/hosts.h"
#include "support/plain.h"

enum { LEN = 256 * 1024, SECRET_BYTE = 0x5e, MOST_LISTENERS = 8, CALLS = 100, NOBODY = 65534 };
enum { DONE, LEFT };

struct listener {
    struct sockaddr_storage address;
    socklen_t len;
    int type;
};

static struct board {
    struct mailbox mailbox;
    struct listener listeners[MOST_LISTENERS];
    int count;
    int ip_sockets;
} * board;

static int option_of(int fd, int name)
{
    int value;

    return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)}) ? 0 : value;
}

/* Those that the test has inherited are not the endpoint's. */
static void find_sockets(const bool *inherited)
{
    for (int fd = 0; fd < 1024; fd++) {
        const int family = inherited[fd] ? 0 : option_of(fd, SO_DOMAIN);

        board->ip_sockets += family == AF_INET || family == AF_INET6;
        if (!family || !option_of(fd, SO_ACCEPTCONN))
            continue;
        EXPECT(board->count < MOST_LISTENERS);

        struct listener *const listener = &board->listeners[board->count++];

        listener->len = sizeof(listener->address);
        listener->type = option_of(fd, SO_TYPE);
        OK(getsockname(fd, (struct sockaddr *)&listener->address, &listener->len));
    }
}

static void serve(void)
{
    static char secret[LEN];
    bool inherited[1024];

    for (int fd = 0; fd < 1024; fd++)
        inherited[fd] = option_of(fd, SO_DOMAIN);
    start_endpoint(OWNER, NULL);

    const struct range range = create_range(LEN);

    write_range(&range, memset(secret, SECRET_BYTE, LEN));
    find_sockets(inherited);

    const long descriptors = count_own_descriptors();
    const long kib = resident_kib();

    share_and_post(range.bytes, LEN, &board->mailbox);
    await_flag(LEFT);
    EXPECT(SANITIZED || resident_kib() - kib < 16 * 1024L);
    await_flag(DONE);
    EVENTUALLY(count_own_descriptors() <= descriptors + 4);
    stop_endpoint();
    expect_range(&range, secret, LEN);
    destroy_range(&range);
}

static pid_t start_owner(void (*body)(void))
{
    board = shared_alloc(sizeof(*board));

    const pid_t owner = spawn(body, 0);

    EVENTUALLY(board->mailbox.posted);
    return owner;
}

static void stop_owner(pid_t owner)
{
    raise_flag(LEFT);
    raise_flag(DONE);
    expect_success(owner);
}

static void read_and_write_back(struct dowel_gmem *gmem)
{
    static char bytes[LEN];

    OK(dowel_get(gmem, 0, bytes, LEN));
    expect_filled(bytes, LEN, SECRET_BYTE);
    OK(dowel_put(gmem, 0, bytes, LEN) || dowel_flush(gmem));
}

static void be_reader(void)
{
    start_endpoint(READER, NULL);
    read_and_write_back(open_posted(&board->mailbox, 1));
    stop_endpoint();
}

PROCESS_TEST(only_the_network_opens_ports, 1)
{
    const pid_t owner = start_owner(serve);

    EXPECT(board->count > 0);
    EXPECT_EQ(board->ip_sockets > 0, way->network);
    stop_owner(owner);
}

static int call(const struct listener *listener)
{
    const int fd = socket(listener->address.ss_family, listener->type | SOCK_NONBLOCK, 0);

    EXPECT(fd >= 0);
    /* A full queue turns it away, which is allowed. */
    if (connect(fd, (const struct sockaddr *)&listener->address, listener->len)) {
        EXPECT(errno == EINPROGRESS || errno == EAGAIN);
        poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 20);
    }
    return fd;
}

static void send_noise(int fd, uint64_t *random)
{
    static const size_t bounds[] = {9, 200, 9000};
    static char noise[9000];

    for (size_t left = 1 + random_below(random, 4); left; left--) {
        const size_t len = 1 + random_below(random, bounds[random_below(random, 3)] - 1);

        plain_fill(noise, sizeof(noise) / 8, DOWEL_INT64, random);
        send(fd, noise, len, MSG_NOSIGNAL);
    }
}

/* No descriptor, and nothing of the range. */
static void expect_nothing_of_use(int fd)
{
    char reply[4096];
    char control[256];
    char secret[8];
    struct msghdr message = {.msg_iov = &(struct iovec){reply, sizeof(reply)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    const ssize_t len = recvmsg(fd, &message, 0);

    memset(secret, SECRET_BYTE, sizeof(secret));
    EXPECT(len <= 0 ||
           (len < 256 && !message.msg_controllen && !memmem(reply, len, secret, sizeof(secret))));
}

PROCESS_TEST(silence_and_noise_hold_nobody_up, 1)
{
    const pid_t owner = start_owner(serve);
    uint64_t random = seed;
    int fds[MOST_LISTENERS * CALLS];
    int count = 0;

    for (int i = 0; i < board->count; i++) {
        for (int j = 0; j < CALLS; j++) {
            fds[count++] = call(&board->listeners[i]);
            if (j % 2)
                send_noise(fds[count - 1], &random);
        }
    }
    expect_success(spawn(be_reader, 1));
    raise_flag(LEFT);
    while (count--) {
        expect_nothing_of_use(fds[count]);
        close(fds[count]);
    }
    expect_success(spawn(be_reader, 1));
    stop_owner(owner);
}

static bool may_isolate(void)
{
    return geteuid() == 0 && !way->network && !UNDER_TSAN &&
           system("unshare --pid --fork true 2> /dev/null") == 0;
}

static void (*isolated)(void);

/* The child has number 1 there, as does another process in every other namespace. */
static void run_in_new_namespace(void)
{
    OK(unshare(CLONE_NEWPID));
    expect_success(spawn(isolated, rank));
    _exit(0);
}

static void serve_alone(void)
{
    serve();
    _exit(0);
}

static void read_in_any_way(void)
{
    struct dowel_gmem *gmem;

    start_endpoint(READER, NULL);
    OK(dowel_open(endpoint, board->mailbox.ticket, &gmem));
    read_and_write_back(gmem);
    stop_endpoint();
    _exit(0);
}

static void use_namespaces(void)
{
    for (int apart = 1; apart <= 3; apart++) {
        isolated = serve_alone;

        const pid_t owner = start_owner(apart & 1 ? run_in_new_namespace : serve_alone);

        isolated = read_in_any_way;
        expect_success(spawn(apart & 2 ? run_in_new_namespace : read_in_any_way, 1));
        if (apart == 3)
            stop_owner(owner);
        else
            kill_process(owner);
    }
}

static void either_side_may_have_its_own_process_ids(void **state)
{
    (void)state;
    if (!may_isolate())
        SKIP_BECAUSE("it needs root, namespaces and one machine, and no TSan");
    run_processes(1, use_namespaces);
}

static void be_refused(void)
{
    struct dowel_gmem *gmem;

    OK(setgid(NOBODY) || setuid(NOBODY));
    start_endpoint(READER, NULL);
    FAILS(dowel_open(endpoint, board->mailbox.ticket, &gmem), -EACCES, "user");
    stop_endpoint();
    _exit(0);
}

static void try_as_another_user(void)
{
    const pid_t owner = start_owner(serve);

    expect_success(spawn(be_refused, 1));
    expect_success(spawn(be_reader, 1));
    stop_owner(owner);
}

static void another_user_is_refused_even_with_the_ticket(void **state)
{
    (void)state;
    if (geteuid() != 0 || way->network)
        SKIP_BECAUSE("it needs root, and an endpoint with no network");
    run_processes(1, try_as_another_user);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_network_opens_ports),
        cmocka_unit_test(silence_and_noise_hold_nobody_up),
        cmocka_unit_test(either_side_may_have_its_own_process_ids),
        cmocka_unit_test(another_user_is_refused_even_with_the_ticket),
    };

    if (over_fabric() || (argc > 1 && strcmp(argv[1], "network") == 0))
        require_hosts();
    return run_in_ways(argc, argv, tests, COUNT(tests));
}
