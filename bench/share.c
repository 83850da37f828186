/* Shared buffers against UCX, the kernel's bare copy and memcpy. A reader starts an owner, and
 * gives it orders through a page that both map.
 *
 * Usage: share [COMMAND...]
 * With a command, the owner is started through it, on another host. BENCH_COSTS adds Dowel's costs.
 */
#include <dowel/dowel.h>

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "measure.h"
#include "with_ucx.h"

enum { LEN = 32 << 20, BLOCK = 4096, BLOCKS = 4096, CONTROL_FD = 100, IOVECS = 1024 };

/* After LEN, each side's buffer has a block that it receives, one that it sends, and their flags.
 */
enum {
    INBOX = LEN,
    OUTBOX = INBOX + BLOCK,
    UCX_FLAG = OUTBOX + BLOCK,
    UCX_NEXT = UCX_FLAG + 64,
    DOWEL_FLAG = UCX_NEXT + 64,
    WHOLE = UCX_FLAG + BLOCK,
};

enum side { READER, OWNER };
enum order { SLEEP, CONNECT, SERVE_UCX, ECHO_UCX, ECHO_DOWEL, FILL, HASH, NEW_ENDPOINT };

static struct control {
    sem_t ordered;
    sem_t obeyed;
    _Atomic enum order order;
    bool network;
    bool pooled;   /* Which buffer to fill or hash. */
    uint64_t word; /* The seed, or the hash. */
    pid_t owner;
    struct ucx_address addresses[2];
    char tickets[2][DOWEL_TICKET_MAX];
    char pool_ticket[DOWEL_TICKET_MAX];
    char new_ticket[DOWEL_TICKET_MAX];
} * control;

static struct ucx ucx;
static char ucx_name[32];
static struct dowel_endpoint *endpoint;
static char *buffer;
static struct dowel_gmem *mine;
static struct dowel_gmem *theirs;
static char *mirror; /* The reader's copy of what the owner should hold. */

static void must_have(bool worked, const char *what)
{
    if (!worked) {
        fprintf(stderr, "benchmark failed: %s: %s\n", what, strerror(errno));
        exit(1);
    }
}

static void fill(char *bytes, uint64_t seed)
{
    for (size_t i = 0; i < LEN / 8; i++)
        ((uint64_t *)(void *)bytes)[i] = (seed << 32 | i) * 0x9e3779b97f4a7c15U;
}

static uint64_t hash(const char *bytes)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < LEN / 8; i++)
        sum += ((const uint64_t *)(const void *)bytes)[i] * (2 * i + 1);
    return sum;
}

static int64_t *word_at(size_t offset)
{
    return (void *)(buffer + offset);
}

static struct dowel_endpoint *create_endpoint(void)
{
    const struct dowel_endpoint_opts opts = {
        .size = sizeof(opts), .flags = control->network ? DOWEL_ENDPOINT_NETWORK : 0};
    struct dowel_endpoint *created;

    must(dowel_endpoint_create(&opts, &created));
    return created;
}

static struct dowel_gmem *share(struct dowel_endpoint *on, void *addr, size_t len, char *ticket)
{
    struct dowel_gmem *gmem;

    must(dowel_share(on, addr, len, DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC,
                     &gmem));
    must(dowel_share_ticket(gmem, ticket, DOWEL_TICKET_MAX) < 0);
    return gmem;
}

static struct dowel_gmem *open_ticket(struct dowel_endpoint *on, const char *ticket)
{
    struct dowel_gmem *gmem;

    must(dowel_open(on, ticket, &gmem));
    return gmem;
}

static void start(enum side side)
{
    bind_to_cpu((int)side);
    buffer = allocate_zeroed(WHOLE);
    endpoint = create_endpoint();
    mine = share(endpoint, buffer, WHOLE, control->tickets[side]);
    ucx_start(&ucx, buffer, WHOLE, &control->addresses[side]);
}

static void connect_to(enum side other)
{
    theirs = open_ticket(endpoint, control->tickets[other]);
    ucx_connect(&ucx, &control->addresses[other]);
}

/* There and back. A block ends with its number, which the receiver checks once it has the flag. */

static void send_by_dowel(int64_t number)
{
    *word_at(OUTBOX + BLOCK - 8) = number;
    must(dowel_put(theirs, INBOX, buffer + OUTBOX, BLOCK));
    must(dowel_signal(theirs, DOWEL_FLAG, DOWEL_SIGNAL_SET, number));
}

static void send_by_ucx(int64_t number)
{
    *word_at(OUTBOX + BLOCK - 8) = *word_at(UCX_NEXT) = number;
    ucx_transfer(&ucx, true, &(struct dowel_span){INBOX, buffer + OUTBOX, BLOCK});
    ucx_must(ucp_worker_fence(ucx.worker));
    ucx_transfer(&ucx, true, &(struct dowel_span){UCX_FLAG, buffer + UCX_NEXT, 8});
}

static bool check_block(int64_t number, const char *who)
{
    check_result(*word_at(INBOX + BLOCK - 8) == number, "a put and its signal", who);
    return true;
}

static bool received_by_dowel(int64_t number, int64_t timeout_ms)
{
    const int err = dowel_wait_until(mine, DOWEL_FLAG, DOWEL_EQ, number, timeout_ms, NULL);

    must(err == -ETIMEDOUT ? 0 : err);
    return !err && check_block(number, "Dowel");
}

static bool received_by_ucx(int64_t number)
{
    ucp_worker_progress(ucx.worker);
    return __atomic_load_n(word_at(UCX_FLAG), __ATOMIC_ACQUIRE) == number &&
           check_block(number, "UCX");
}

/* The owner. */

static void keep_at(enum order order)
{
    static int64_t next_by_dowel = 1;
    static int64_t next_by_ucx = 1;

    while (order == SERVE_UCX && control->order == order)
        ucp_worker_progress(ucx.worker);
    while (order == ECHO_UCX && control->order == order)
        if (received_by_ucx(next_by_ucx))
            send_by_ucx(next_by_ucx++);
    while (order == ECHO_DOWEL && control->order == order)
        if (received_by_dowel(next_by_dowel, 2))
            send_by_dowel(next_by_dowel++);
}

static _Noreturn void be_owner(void)
{
    struct dowel_endpoint *extra = NULL;
    struct dowel_pool *pool;
    void *pooled;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    control->owner = getpid();
    start(OWNER);
    must(dowel_pool_create(NULL, &pool));
    must(dowel_pool_alloc(pool, LEN, BLOCK, &pooled));
    share(endpoint, pooled, LEN, control->pool_ticket);
    for (;;) {
        while (sem_wait(&control->ordered))
            continue;

        const enum order order = control->order;

        if (order == CONNECT) {
            connect_to(READER);
        } else if (order == FILL) {
            fill(control->pooled ? pooled : buffer, control->word);
        } else if (order == HASH) {
            control->word = hash(control->pooled ? pooled : buffer);
        } else if (order == NEW_ENDPOINT) {
            must(extra ? dowel_endpoint_destroy(extra) : 0);
            extra = create_endpoint();
            share(extra, buffer, BLOCK, control->new_ticket);
        }
        sem_post(&control->obeyed);
        keep_at(order);
    }
}

/* The reader. */

static void give(enum order order)
{
    control->order = order;
    sem_post(&control->ordered);
    while (sem_wait(&control->obeyed))
        continue;
}

/* A change falls in the untimed start of a round. */
static void have_owner(enum order order)
{
    if (control->order != order)
        give(order);
}

struct transfer {
    struct dowel_gmem *gmem;
    bool pooled;
    bool writes;
    const struct dowel_span *spans;
    size_t count;
};

static void by_dowel(void *ctx, uint64_t n, unsigned round)
{
    const struct transfer *const t = ctx;
    const struct dowel_span *const s = t->spans;

    (void)round;
    have_owner(SLEEP);
    while (n--) {
        if (t->count > 1)
            must((t->writes ? dowel_put_scattered : dowel_get_scattered)(t->gmem, DOWEL_GLOBAL, s,
                                                                         t->count, NULL));
        else
            must(t->writes ? dowel_put(t->gmem, s->offset, s->buf, s->len)
                           : dowel_get(t->gmem, s->offset, s->buf, s->len));
        if (t->writes)
            must(dowel_flush(t->gmem));
    }
}

static void by_ucx(void *ctx, uint64_t n, unsigned round)
{
    const struct transfer *const t = ctx;

    (void)round;
    have_owner(SERVE_UCX);
    while (n--) {
        for (size_t i = 0; i < t->count; i++)
            ucx_transfer(&ucx, t->writes, &t->spans[i]);
        ucx_flush(&ucx);
    }
}

static void by_kernel(void *ctx, uint64_t n, unsigned round)
{
    const struct transfer *const t = ctx;
    const size_t batch = t->count < IOVECS ? t->count : IOVECS;
    struct iovec local[IOVECS];
    struct iovec remote[IOVECS];

    (void)round;
    have_owner(SLEEP);
    for (size_t done = 0; done < n * t->count; done += batch) {
        const struct dowel_span *const s = t->spans + done % t->count;

        for (size_t i = 0; i < batch; i++) {
            local[i] = (struct iovec){s[i].buf, s[i].len};
            remote[i] = (struct iovec){(void *)(ucx.remote + s[i].offset), s[i].len};
        }
        must_have((t->writes ? process_vm_writev : process_vm_readv)(
                      control->owner, local, batch, remote, batch, 0) == (ssize_t)(batch * s->len),
                  "the kernel's copy");
    }
}

static void by_memcpy(void *ctx, uint64_t n, unsigned round)
{
    const struct transfer *const t = ctx;

    (void)round;
    while (n--) {
        for (const struct dowel_span *s = t->spans; s < t->spans + t->count; s++)
            memcpy(t->writes ? mirror + s->offset : s->buf, t->writes ? s->buf : mirror + s->offset,
                   s->len);
        escape(buffer);
    }
}

/* It must leave both sides as memcpy leaves the buffer and the mirror. */
static void check_transfer(const char *row, const struct contender *contender)
{
    static uint64_t seed;
    const struct transfer *const t = contender->ctx;

    control->pooled = t->pooled;
    control->word = seed += 2;
    give(FILL);
    fill(mirror, seed);
    fill(buffer, seed + 1);
    by_memcpy(contender->ctx, 1, 0);

    const uint64_t wanted = hash(buffer);

    fill(buffer, seed + 1);
    contender->run(contender->ctx, 1, 0);
    give(HASH);
    check_result(hash(buffer) == wanted && control->word == hash(mirror), row, contender->name);
}

static const char *place(void)
{
    return control->network ? "two hosts" : "one machine";
}

/* As a get, and then as a put. */
static void compare_transfers(const char *what, struct transfer t, struct contender peer)
{
    const struct contender both[] = {{"Dowel", by_dowel, &t}, {peer.name, peer.run, &t}};
    char name[128];

    for (int writes = 0; writes < 2; writes++) {
        snprintf(name, sizeof(name), "%s: %s, %s", place(), writes ? "put" : "get", what);
        if (!selected(name))
            continue;
        t.writes = writes;
        check_transfer(name, &both[0]);
        if (peer.run != by_memcpy)
            check_transfer(name, &both[1]);
        compare(&(struct row){.name = name, .rounds = control->network ? 11 : 21}, both, 2);
    }
}

/* Distinct blocks, in a random order on both sides. */
static const struct dowel_span *scatter_blocks(void)
{
    static struct dowel_span spans[LEN / BLOCK];
    unsigned short state[3] = {1, 2, 3};

    for (size_t i = 0; i < LEN / BLOCK; i++) {
        const size_t there = (size_t)nrand48(state) % (i + 1);
        const size_t here = (size_t)nrand48(state) % (i + 1);

        spans[i] = (struct dowel_span){spans[there].offset, spans[here].buf, BLOCK};
        spans[there].offset = i * BLOCK;
        spans[here].buf = buffer + i * BLOCK;
    }
    return spans;
}

static void echo_by_dowel(void *ctx, uint64_t n, unsigned round)
{
    (void)round;
    have_owner(ECHO_DOWEL);
    for (int64_t *const number = ctx; n--;) {
        send_by_dowel(++*number);
        received_by_dowel(*number, -1);
    }
}

static void echo_by_ucx(void *ctx, uint64_t n, unsigned round)
{
    (void)round;
    have_owner(ECHO_UCX);
    for (int64_t *const number = ctx; n--;)
        for (send_by_ucx(++*number); !received_by_ucx(*number);)
            continue;
}

static void compare_echoes(void)
{
    int64_t numbers[2] = {0};
    const struct contender both[] = {{"Dowel", echo_by_dowel, &numbers[0]},
                                     {ucx_name, echo_by_ucx, &numbers[1]}};

    compare(&(struct row){.name = "two hosts: a put of 4 KiB and its signal, there and back"}, both,
            2);
}

/* Costs. */

static void print_cost(const char *what, const struct contender *contender, bool in_ms)
{
    char name[128];

    snprintf(name, sizeof(name), "%s: %s", place(), what);
    if (!selected(name))
        return;
    have_owner(SLEEP);
    if (contender->run == by_dowel)
        check_transfer(name, contender);
    figure(name, time_alone(&(struct row){.name = name}, contender) / (in_ms ? 1e6 : 1e3),
           in_ms ? "ms" : "µs");
}

static void print_transfer(const char *what, struct transfer t)
{
    print_cost(what, &(struct contender){"Dowel", by_dowel, &t}, t.spans->len >= BLOCK);
}

static void share_and_destroy(void *ticket, uint64_t n, unsigned round)
{
    (void)round;
    while (n--)
        must(dowel_gmem_destroy(share(endpoint, buffer, LEN, ticket)));
}

static void open_and_destroy(void *ticket, uint64_t n, unsigned round)
{
    (void)round;
    while (n--)
        must(dowel_gmem_destroy(open_ticket(endpoint, ticket)));
}

static void print_first_open(void)
{
    enum { OWNERS = 7 };
    double times[OWNERS];
    char name[128];

    snprintf(name, sizeof(name), "%s: an open, from a new owner", place());
    if (!selected(name))
        return;
    for (int i = 0; i < OWNERS; i++) {
        give(NEW_ENDPOINT);

        const double began = now_ns();
        struct dowel_gmem *const gmem = open_ticket(endpoint, control->new_ticket);

        times[i] = now_ns() - began;
        must(dowel_gmem_destroy(gmem));
    }
    figure(name, median(times, OWNERS) / 1e3, "µs");
}

/* For good, as a container's filter would. */
static void deny_kernel_copies(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};

    must_have(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
                  !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program),
              "seccomp");
}

static void print_costs(struct dowel_gmem *pooled, const struct dowel_span *whole,
                        const struct dowel_span *blocks)
{
    const struct dowel_span word = {0, buffer, 8};
    char ticket[DOWEL_TICKET_MAX];

    print_cost("a share of 32 MiB, its ticket and its destroy",
               &(struct contender){"Dowel", share_and_destroy, ticket}, false);
    print_cost("an open and its destroy, from a known owner",
               &(struct contender){"Dowel", open_and_destroy, control->tickets[OWNER]}, false);
    print_first_open();
    print_transfer("get, 8 B", (struct transfer){theirs, false, false, &word, 1});
    if (control->network)
        return;
    print_transfer("get, 8 B of pool memory", (struct transfer){pooled, true, false, &word, 1});
    deny_kernel_copies();

    struct dowel_gmem *const denied = open_ticket(create_endpoint(), control->tickets[OWNER]);

    print_transfer("get, 8 B, with ptrace denied",
                   (struct transfer){denied, false, false, &word, 1});
    print_transfer("get, 32 MiB, with ptrace denied",
                   (struct transfer){denied, false, false, whole, 1});
    print_transfer("put, 32 MiB, with ptrace denied",
                   (struct transfer){denied, false, true, whole, 1});
    print_transfer("get, 4,096 blocks of 4 KiB, with ptrace denied",
                   (struct transfer){denied, false, false, blocks, BLOCKS});
}

static void be_reader(void)
{
    const struct contender peer = {.name = ucx_name, .run = by_ucx};
    const struct contender kernel = {.name = "the kernel's copy", .run = by_kernel};

    start(READER);
    give(CONNECT);
    connect_to(OWNER);
    mirror = allocate_zeroed(LEN);

    struct dowel_gmem *const pooled = open_ticket(endpoint, control->pool_ticket);
    const struct dowel_span whole = {0, buffer, LEN};
    const struct dowel_span *const blocks = scatter_blocks();
    const struct transfer one = {theirs, false, false, &whole, 1};
    const struct transfer many = {theirs, false, false, blocks, BLOCKS};

    compare_transfers("32 MiB", one, peer);
    compare_transfers("4,096 blocks of 4 KiB", many, peer);
    if (control->network) {
        compare_echoes();
    } else {
        compare_transfers("32 MiB, against the bare call", one, kernel);
        compare_transfers("4,096 blocks of 4 KiB, against the bare call", many, kernel);
        compare_transfers("32 MiB of pool memory",
                          (struct transfer){pooled, true, false, &whole, 1},
                          (struct contender){.name = "memcpy", .run = by_memcpy});
    }
    if (getenv("BENCH_COSTS"))
        print_costs(pooled, &whole, blocks);
}

static void end_with_owner(int number)
{
    (void)number;
    _exit(1);
}

/* Runs the arguments, followed by this program. */
static void start_owner(int argc, char **argv)
{
    char *const self = argv[0];

    signal(SIGCHLD, end_with_owner);

    const pid_t pid = fork();

    must_have(pid >= 0, "fork");
    if (pid)
        return;
    memmove(argv, argv + 1, (size_t)(argc - 1) * sizeof(*argv));
    argv[argc - 1] = self;
    setenv("BENCH_OWNER", "1", 1);
    execvp(argv[0], argv);
    must_have(false, argv[0]);
}

int main(int argc, char **argv)
{
    const bool owns = getenv("BENCH_OWNER") != NULL;
    unsigned version[3];

    must_have(owns || (dup2(memfd_create("control", 0), CONTROL_FD) == CONTROL_FD &&
                       !ftruncate(CONTROL_FD, sizeof(*control))),
              "memfd_create");
    control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED, CONTROL_FD, 0);
    must_have(control != MAP_FAILED, "mmap");
    if (owns)
        be_owner();
    ucp_get_version(&version[0], &version[1], &version[2]);
    snprintf(ucx_name, sizeof(ucx_name), "UCX %u.%u", version[0], version[1]);
    control->network = argc > 1;
    sem_init(&control->ordered, 1, 0);
    sem_init(&control->obeyed, 1, 0);
    start_owner(argc, argv);
    be_reader();
    return 0;
}
