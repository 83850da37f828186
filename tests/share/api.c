/* Endpoints, tickets, rights and errors. Owner and reader are two endpoints of one process. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "gmem/part/remote.h"
#include "share/protocol.h"
#include "share/ticket.h"
#include "support/job.h"
#include "util/hash.h"

enum { READ = DOWEL_REMOTE_READ, WRITE = DOWEL_REMOTE_WRITE, ATOMIC = DOWEL_REMOTE_ATOMIC };
enum { ALL = READ | WRITE | ATOMIC };
enum { HOLDS_COPIES, COPY_HELD, COPY_GOES_ON };

#define LEN MIB

static struct dowel_endpoint *owner, *reader;
static struct dowel_gmem *shared, *opened;
static char ticket[DOWEL_TICKET_MAX];
static char *range, *buffer;
static bool kernel_refuses, registration_fails;

typedef ssize_t process_vm_fn(pid_t pid, const struct iovec *local, unsigned long nlocal,
                              const struct iovec *remote, unsigned long nremote,
                              unsigned long flags);

process_vm_fn __real_process_vm_readv, __wrap_process_vm_readv;
process_vm_fn __real_process_vm_writev, __wrap_process_vm_writev;

/* As a reader that is stopped just before a copy. One item is only the mark. */
static void hold_copy(unsigned long count)
{
    if (count > 1 && flag_raised(HOLDS_COPIES)) {
        raise_flag(COPY_HELD);
        await_flag(COPY_GOES_ON);
    }
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long nlocal,
                                const struct iovec *remote, unsigned long nremote,
                                unsigned long flags)
{
    hold_copy(nlocal);
    return kernel_refuses ? -1
                          : __real_process_vm_readv(pid, local, nlocal, remote, nremote, flags);
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long nlocal,
                                 const struct iovec *remote, unsigned long nremote,
                                 unsigned long flags)
{
    hold_copy(nlocal);
    return __real_process_vm_writev(pid, local, nlocal, remote, nremote, flags);
}

__typeof__(dw_net_register) __real_dw_net_register, __wrap_dw_net_register;

int __wrap_dw_net_register(struct dw_net *net, void *addr, size_t len, unsigned access,
                           struct dw_mr **mr, struct dw_remote_mr *remote)
{
    return registration_fails ? dw_fail(-ENOMEM, "the test refuses")
                              : __real_dw_net_register(net, addr, len, access, mr, remote);
}

static bool kernel_copies(void)
{
    char byte = 0;
    const struct iovec item = {&byte, 1};

    return __real_process_vm_readv(getpid(), &item, 1, &item, 1, 0) == 1;
}

#define KERNEL_TEST(name)                                     \
    static void name##_rank(void);                            \
    static void name(void **state)                            \
    {                                                         \
        (void)state;                                          \
        if (!kernel_copies())                                 \
            SKIP_BECAUSE("process_vm_readv is refused here"); \
        run_processes(1, name##_rank);                        \
    }                                                         \
    static void name##_rank(void)

static void begin_with(uint32_t flags, uint64_t owner_timeout_ms)
{
    struct dowel_endpoint_opts opts = {.size = sizeof(opts), .flags = flags};

    OK(dowel_endpoint_create(&opts, &reader));
    opts.timeout_ms = owner_timeout_ms;
    OK(dowel_endpoint_create(&opts, &owner));
    range = map_pages(NULL, LEN);
    buffer = map_pages(NULL, LEN);
}

static void begin(void)
{
    begin_with(0, 0);
}

static void end(void)
{
    OK(dowel_endpoint_destroy(reader));
    OK(dowel_endpoint_destroy(owner));
}

static void share(char *addr, size_t len, unsigned access)
{
    OK(dowel_share(owner, addr, len, access, &shared));
    EXPECT(dowel_share_ticket(shared, ticket, sizeof(ticket)) > 0);
}

static void share_and_open(unsigned access)
{
    share(range, LEN, access);
    OK(dowel_open(reader, ticket, &opened));
}

static bool described(const struct dowel_gmem *gmem, const char *words)
{
    char text[1024];

    EXPECT(dowel_gmem_describe(gmem, text, sizeof(text)) > 0);
    return strstr(text, words);
}

static void use_every_call(const char *way)
{
    const struct dowel_span spans[] = {{.offset = 8, .buf = buffer, .len = 4096},
                                       {.offset = LEN / 2, .buf = buffer + 4096, .len = 4096}};
    const int64_t five = 5;
    struct dowel_request request;
    struct dowel_view *view;
    int64_t seen;

    memset(range, 1, LEN);
    share_and_open(ALL);
    EXPECT(described(opened, way) && described(shared, "shared from here"));
    EXPECT_EQ(dowel_gmem_size(opened, 0), LEN);
    EXPECT_EQ(dowel_gmem_offset(opened, 1), LEN);
    EXPECT_EQ(dowel_gmem_owner(opened, LEN - 1), 0);
    EXPECT(!dowel_gmem_local(opened) && !dowel_gmem_pointer(opened, 0));
    EXPECT(dowel_gmem_local(shared) == range && dowel_gmem_pointer(shared, 0) == range);
    OK(dowel_get(opened, 0, buffer, LEN));
    expect_filled(buffer, LEN, 1);
    memset(buffer, 2, LEN);
    OK(dowel_put_at(opened, 0, 0, buffer, LEN, &request));
    OK(dowel_wait(opened, request));
    memset(buffer, 0, LEN);
    OK(dowel_get_scattered(opened, DOWEL_GLOBAL, spans, COUNT(spans), &request));
    OK(dowel_wait(opened, request));
    expect_filled(buffer, 8192, 2);
    OK(dowel_get_at(opened, 0, 0, buffer, LEN, &request));
    OK(dowel_flush_rank(opened, 0));
    expect_filled(buffer, LEN, 2);
    OK(dowel_obtain(opened, 0, 4096, DOWEL_READONLY | DOWEL_DIRECT, &view));
    expect_filled(dowel_view_data(view), 4096, 2);
    FAILS(dowel_gmem_destroy(opened), -EBUSY, "open views");
    OK(dowel_release(view));
    OK(dowel_put(opened, 0, &five, 8));
    OK(dowel_fence(opened));
    OK(dowel_accumulate(opened, 0, &five, 1, DOWEL_INT64));
    OK(dowel_fetch_add(opened, 0, 1, &seen));
    EXPECT_EQ(seen, 10);
    OK(dowel_fetch_add(shared, 0, 1, NULL));
    OK(dowel_signal(opened, 0, DOWEL_SIGNAL_ADD, 1));
    OK(dowel_wait_until(shared, 0, DOWEL_EQ, 13, -1, NULL));
    FAILS(dowel_get(opened, LEN - 4, buffer, 8), -ERANGE, "pass the end");
    OK(dowel_gmem_destroy(shared));
    expect_filled(range + 8, LEN - 8, 2);
    EVENTUALLY(dowel_put(opened, 0, &five, 8) == -ESTALE);
    /* The owner waits only for a reader that has a key, so another may have posted some. */
    EXPECT(dowel_flush(opened) == 0 || registration_fails);
    FAILS(dowel_get(opened, 0, buffer, LEN), -ESTALE, "destroyed");
    FAILS(dowel_open(reader, ticket, &shared), -ESTALE, "destroyed");
    OK(dowel_gmem_destroy(opened));
    end();
}

KERNEL_TEST(every_call_works_through_the_kernel)
{
    begin();
    use_every_call("through the kernel");
}

PROCESS_TEST(every_call_works_through_the_helper, 1)
{
    kernel_refuses = true;
    begin();
    use_every_call("helper");
}

static void use_rma(void)
{
    OK(setenv("DOWEL_TRANSPORT", "fabric", 1));
    OK(setenv("DOWEL_INTERFACE", "lo", 1));
    begin_with(DOWEL_ENDPOINT_NETWORK, 0);
    use_every_call(registration_fails ? "helper" : "by RMA");
}

static void every_call_works_by_rma(void **state)
{
    (void)state;
    if (!HAVE_FABRIC || UNDER_TSAN)
        SKIP_BECAUSE("it needs libfabric, whose copies TSan cannot order");
    run_processes(1, use_rma);
}

static void fail_to_register(void)
{
    registration_fails = true;
    use_rma();
}

static void every_call_works_on_a_range_that_cannot_be_registered(void **state)
{
    (void)state;
    if (!HAVE_FABRIC || UNDER_TSAN)
        SKIP_BECAUSE("it needs libfabric, whose copies TSan cannot order");
    run_processes(1, fail_to_register);
}

static void move_within(char *bytes, size_t len)
{
    char *const model = map_pages(NULL, len);
    const size_t lens[] = {8, 20000, len - 4096};
    struct dowel_request request;

    for (size_t i = 0; i < len; i++)
        bytes[i] = model[i] = (char)(i % 251);
    share(bytes, len, ALL);
    OK(dowel_open(reader, ticket, &opened));
    for (size_t i = 0; i < 4 * COUNT(lens); i++) {
        const size_t to = i & 1 ? 0 : 5 + i, from = i & 1 ? 5 + i : 0, n = lens[i / 4];

        OK(i & 2 ? dowel_get(opened, from, bytes + to, n) : dowel_put(opened, to, bytes + from, n));
        OK(dowel_flush(opened));
        memmove(model + to, model + from, n);
        EXPECT(memcmp(bytes, model, len) == 0);
    }

    /* The second span carries on what the first has moved. */
    const struct dowel_span spans[] = {{.offset = 1000, .buf = bytes, .len = 100},
                                       {.offset = 2000, .buf = bytes + 1000, .len = 100}};

    OK(dowel_put_scattered(opened, 0, spans, COUNT(spans), &request));
    OK(dowel_wait(opened, request));
    OK(dowel_gmem_destroy(shared));
    EXPECT(memcmp(bytes + 2000, model, 100) == 0);
    OK(dowel_gmem_destroy(opened));
}

static void move_within_each_kind(void)
{
    struct dowel_pool *pool;
    void *block;

    begin();
    move_within(range, LEN);
    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_alloc(pool, LEN, 0, &block));
    move_within(block, LEN);
    OK(dowel_pool_free(pool, block) || dowel_pool_destroy(pool));
    end();
}

static void a_buffer_may_overlap_a_range_of_its_own_process(void **state)
{
    (void)state;
    if (UNDER_TSAN)
        SKIP_BECAUSE("TSan cannot see a link's order, since each side has its own mapping");
    run_processes(1, move_within_each_kind);
}

/* Its gate is open again, as if the reader had looked just before the owner's destroy. */
static void outlive_share(void)
{
    share_and_open(ALL);
    OK(dowel_gmem_destroy(shared));
    ((struct dw_share_gate *)dw_net_shared(opened->remote->net, opened->private_parts->peer))
        ->closed = DW_GATE_OPEN;
}

PROCESS_TEST(destroy_reports_what_was_lost_unless_another_call_has, 1)
{
    struct dowel_request request;

    kernel_refuses = true;
    begin();
    for (int told = 0; told < 2; told++) {
        outlive_share();
        OK(dowel_put(opened, 0, buffer, 8));
        EXPECT_EQ(told ? dowel_flush(opened) : -ESTALE, -ESTALE);
        EXPECT_EQ(dowel_gmem_destroy(opened), told ? 0 : -ESTALE);
        outlive_share();
        OK(dowel_put_at(opened, 0, 0, buffer, 8, &request));
        EXPECT_EQ(told ? dowel_wait(opened, request) : -ESTALE, -ESTALE);
        EXPECT_EQ(dowel_gmem_destroy(opened), told ? 0 : -ESTALE);
    }
    outlive_share();
    OK(dowel_put(opened, 0, buffer, 8));
    EXPECT_EQ(dowel_flush(opened), -ESTALE);
    OK(dowel_put(opened, 0, buffer, 8));
    FAILS(dowel_endpoint_destroy(reader), -ESTALE, "an earlier put");
    OK(dowel_endpoint_destroy(owner));
}

PROCESS_TEST(what_has_landed_is_not_reported_lost_when_the_owner_ends_at_once, 1)
{
    begin();
    share_and_open(ALL);
    OK(dowel_put(opened, 8, buffer, 8));
    OK(dowel_signal(opened, 0, DOWEL_SIGNAL_SET, 1));
    OK(dowel_wait_until(shared, 0, DOWEL_EQ, 1, -1, NULL));
    OK(dowel_endpoint_destroy(owner));
    OK(dowel_flush(opened));
    OK(dowel_endpoint_destroy(reader));
}

static int flushed(int err)
{
    return err ? err : dowel_flush(opened);
}

static void expect_rights(unsigned access, bool reader_checks)
{
    const int64_t one = 1;
    const int updates = access & ATOMIC ? 0 : -EACCES;

    for (int call = 0; call < 5; call++) {
        OK(dowel_open(reader, ticket, &opened));
        if (!reader_checks)
            opened->sharing->rights = ALL;
        if (call == 0)
            EXPECT_EQ(dowel_get(opened, 0, buffer, 8), access & READ ? 0 : -EACCES);
        if (call == 1)
            EXPECT_EQ(flushed(dowel_put(opened, 8, &one, 8)), access & WRITE ? 0 : -EACCES);
        if (call == 2)
            EXPECT_EQ(flushed(dowel_accumulate(opened, 16, &one, 1, DOWEL_INT64)), updates);
        if (call == 3)
            EXPECT_EQ(dowel_fetch_add(opened, 16, 1, NULL), updates);
        if (call == 4)
            EXPECT_EQ(flushed(dowel_signal(opened, 24, DOWEL_SIGNAL_SET, 1)),
                      access == READ ? -EACCES : 0);
        OK(dowel_gmem_destroy(opened));
    }
}

PROCESS_TEST(both_sides_check_the_rights, 1)
{
    const unsigned rights[] = {READ, WRITE, ATOMIC, READ | WRITE};

    kernel_refuses = true;
    begin();
    for (size_t i = 0; i < COUNT(rights); i++) {
        memset(range, 0, 32);
        share(range, 32, rights[i]);
        expect_rights(rights[i], true);
        expect_rights(rights[i], false);
        /* TSan cannot see the order that a link gives, since each side has its own mapping. */
        dw_net_poll(shared->team->net);
        EXPECT_EQ(read_word(shared, 8), (rights[i] & WRITE) != 0);
        EXPECT_EQ(read_word(shared, 16), rights[i] & ATOMIC ? 4 : 0);
        EXPECT_EQ(read_word(shared, 24), rights[i] != READ);
        OK(dowel_swap(shared, 0, 1, NULL));
        OK(dowel_gmem_destroy(shared));
    }
    end();
}

PROCESS_TEST(an_owner_serves_only_what_that_reader_has_opened, 1)
{
    struct dowel_endpoint *stranger;
    struct dowel_gmem *own;
    struct dw_share_ticket contents;
    const struct dw_lock_order lock = {.range = {0, 8}};
    struct dw_request awaited = {0};

    kernel_refuses = true;
    begin();
    share(range + 1, 64, ALL);
    OK(dowel_open(reader, ticket, &opened));
    FAILS(dowel_fetch_add(opened, 0, 1, NULL), -EINVAL, "no multiple");
    opened->sharing->address = 0;
    EXPECT_EQ(flushed(dowel_fetch_add(opened, 0, 1, NULL)), -EPROTO);
    OK(dw_remote_order(
        opened, opened->private_parts,
        &(struct dw_order){
            .verb = DW_LOCK, .head = &lock, .head_len = sizeof(lock), .awaited = &awaited}));
    EXPECT_EQ(dw_request_finish(opened, &awaited), -EPROTO);

    share(buffer, 64, READ);
    OK(dowel_endpoint_create(NULL, &stranger));
    OK(dowel_open(stranger, ticket, &own));
    own->private_parts->port = opened->private_parts->port;
    EXPECT_EQ(dowel_get(own, 0, buffer, 8), -ESTALE);
    OK(dowel_endpoint_destroy(stranger));

    OK(dw_share_ticket_read(ticket, &contents));
    contents.secret[1] ^= 1;
    dw_share_ticket_write(&contents, ticket);
    EXPECT_EQ(dowel_open(reader, ticket, &own), -ESTALE);
    EXPECT_EQ(dowel_open(owner, ticket, &own), -ESTALE);
    end();
}

PROCESS_TEST(a_bad_ticket_gets_a_clear_error, 1)
{
    char text[DOWEL_TICKET_MAX + 8];

    begin();
    share(range, LEN, READ);

    const size_t len = strlen(ticket);

    EXPECT_EQ(dowel_share_ticket(shared, NULL, 0), len);
    EXPECT_EQ(strspn(ticket, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_."),
              len);
    for (size_t i = 0; i < len; i++) {
        EXPECT_EQ(dowel_share_ticket(shared, text, i + 1), len);
        FAILS(dowel_open(reader, text, &opened), -EINVAL, "truncated");
        memcpy(text, ticket, len + 1);
        text[i] = text[i] == '2' ? '3' : '2';
        FAILS(dowel_open(reader, text, &opened), -EINVAL,
              i < 5              ? "foreign"
              : ticket[i] == '.' ? "truncated"
                                 : "altered");
    }
    memcpy(text, ticket, len + 1);
    text[5] = '2';
    snprintf(text + len - 16, 17, "%016" PRIx64, dw_hash(text, len - 16));
    FAILS(dowel_open(reader, text, &opened), -EPROTO, "newer");
    snprintf(text, sizeof(text), " \t%s\r\n", ticket);
    OK(dowel_open(reader, text, &opened));
    OK(dowel_open(owner, text, &opened));
    OK(dowel_get(opened, 0, buffer, LEN));
    FAILS(dowel_share_ticket(opened, text, sizeof(text)), -EINVAL, "not from dowel_share");
    end();
}

PROCESS_TEST(bad_arguments_and_calls_that_need_a_team_are_refused, 1)
{
    struct dowel_endpoint_opts opts = {.size = sizeof(opts), .flags = 2};
    struct dowel_view *view;

    FAILS(dowel_endpoint_create(&opts, &owner), -EINVAL, "flags");
    opts = (struct dowel_endpoint_opts){.size = sizeof(opts), .gmem_flags = DOWEL_GMEM_ON_DEVICE};
    FAILS(dowel_endpoint_create(&opts, &owner), -EINVAL, "gmem_flags");
    FAILS(dowel_endpoint_create(NULL, NULL), -EINVAL, "NULL");
    FAILS(dowel_endpoint_destroy(NULL), -EINVAL, "NULL");
    FAILS(dowel_endpoint_fd(NULL), -EINVAL, "NULL");
    begin();
    FAILS(dowel_open(reader, NULL, &opened), -EINVAL, "NULL");
    FAILS(dowel_share(owner, NULL, 1, READ, &shared), -EINVAL, "NULL");
    FAILS(dowel_share(owner, range, 0, READ, &shared), -EINVAL, "empty");
    FAILS(dowel_share(owner, range, 1, 0, &shared), -EINVAL, "access");
    FAILS(dowel_share(owner, range, SIZE_MAX, READ, &shared), -EFAULT, "mapped");
    OK(mprotect(range, LEN, PROT_NONE));
    FAILS(dowel_share(owner, range, LEN, READ, &shared), -EFAULT, "read");
    OK(mprotect(range, LEN, PROT_READ));
    FAILS(dowel_share(owner, range, LEN, ALL, &shared), -EFAULT, "written");
    share_and_open(READ);
    OK(dowel_get(opened, 0, buffer, LEN));
    FAILS(dowel_put(shared, 0, buffer, 8), -EACCES, "not mapped for writing");
    FAILS(dowel_obtain(opened, 0, 8, DOWEL_WRITEONLY, &view), -EACCES, "DOWEL_REMOTE_WRITE");
    FAILS(dowel_wait_until(opened, 0, DOWEL_EQ, 0, 0, NULL), -EINVAL, "only its owner");
    for (int side = 0; side < 2; side++) {
        struct dowel_gmem *const gmem = side ? opened : shared;

        FAILS(dowel_sync(gmem), -ENOTSUP, "no team");
        FAILS(dowel_gmem_resize(gmem, 8), -ENOTSUP, "no team");
        FAILS(dowel_obtain(gmem, 0, 8, DOWEL_READWRITE, &view), -ENOTSUP, "no team");
    }
    end();
}

/* They must not share a record, whose request is only one's. */
PROCESS_TEST(two_handles_of_one_share_complete_apart, 1)
{
    struct dowel_gmem *second;
    struct dowel_request requests[2];

    kernel_refuses = true;
    begin();
    memset(range, 7, 16);
    share_and_open(ALL);
    OK(dowel_open(reader, ticket, &second));
    OK(dowel_get_at(opened, 0, 0, buffer, 8, &requests[0]));
    OK(dowel_get_at(second, 0, 8, buffer + 8, 8, &requests[1]));
    OK(dowel_wait(second, requests[1]));
    OK(dowel_gmem_destroy(opened));
    expect_filled(buffer, 16, 7);
    OK(dowel_get(second, 0, buffer, 8));
    end();
}

static bool take_event(int fd, int timeout_ms)
{
    uint64_t count;

    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1 &&
           read(fd, &count, sizeof(count)) == sizeof(count);
}

PROCESS_TEST(the_descriptor_tells_of_every_request_and_signal, 1)
{
    struct dowel_request request;

    begin();
    share_and_open(ALL);

    const int fd = dowel_endpoint_fd(reader);

    EXPECT(fd > 2 && dowel_endpoint_fd(reader) == fd);
    OK(dowel_get(opened, 0, buffer, LEN));
    OK(dowel_signal(opened, 0, DOWEL_SIGNAL_SET, 1));
    OK(dowel_flush(opened));
    EXPECT(!take_event(fd, 0));
    EXPECT(take_event(dowel_endpoint_fd(owner), 0));
    OK(dowel_get_at(opened, 0, 0, buffer, LEN, &request));
    EXPECT(take_event(fd, request.id ? 20000 : 0));
    OK(dowel_test(opened, request));
    OK(dowel_put_at(opened, 0, 8, buffer, 8, &request));
    EXPECT(take_event(fd, 20000));
    OK(dowel_test(opened, request));
    OK(dowel_signal(opened, 0, DOWEL_SIGNAL_SET, 2));
    EXPECT(take_event(dowel_endpoint_fd(owner), 20000));
    OK(dowel_wait_until(shared, 0, DOWEL_EQ, 2, 0, NULL));
    OK(dowel_signal(shared, 0, DOWEL_SIGNAL_SET, 3));
    EXPECT(take_event(dowel_endpoint_fd(owner), 0));

    share_and_open(READ);
    opened->sharing->rights = ALL;
    OK(dowel_put_at(opened, 0, 8, buffer, 8, &request));
    EXPECT(take_event(fd, 20000));
    EXPECT_EQ(dowel_test(opened, request), -EACCES);
    EXPECT(!take_event(fd, 0));
    end();
}

static void *put_all(void *unused)
{
    OK(dowel_put(opened, 0, buffer, LEN));
    return unused;
}

KERNEL_TEST(destroy_names_a_reader_that_could_still_write)
{
    char name[32];

    begin_with(0, 100);
    share_and_open(ALL);
    memset(buffer, 3, LEN);
    /* It is then told of the end, and answers while its copy is still under way. */
    OK(dowel_fetch_add(opened, 0, 1, NULL));
    raise_flag(HOLDS_COPIES);

    const pthread_t thread = start_thread(put_all, NULL);

    await_flag(COPY_HELD);
    snprintf(name, sizeof(name), "process %d", (int)getpid());
    FAILS(dowel_gmem_destroy(shared), -EBUSY, name);
    FAILS(dowel_endpoint_destroy(owner), -EBUSY, name);
    EXPECT_EQ(dowel_put(opened, 0, buffer, 8), -ESTALE);
    raise_flag(COPY_GOES_ON);
    join_thread(thread);
    OK(dowel_gmem_destroy(shared));
    expect_filled(range, LEN, 3);
    end();
}

static void *get_in_vain(void *unused)
{
    EXPECT_EQ(dowel_get(opened, 0, buffer, LEN), -ESTALE);
    return unused;
}

KERNEL_TEST(a_stopped_get_keeps_nothing_of_a_destroyed_share)
{
    begin_with(0, 100);
    share_and_open(ALL);
    raise_flag(HOLDS_COPIES);

    const pthread_t thread = start_thread(get_in_vain, NULL);

    await_flag(COPY_HELD);
    OK(dowel_gmem_destroy(shared));
    memset(range, 9, LEN);
    raise_flag(COPY_GOES_ON);
    join_thread(thread);
    expect_filled(buffer, LEN, 0);
    end();
}

JOB_TEST(endpoints_work_beside_a_job_and_not_in_a_child, 2)
{
    struct dowel_gmem *const of_job = create(8);
    char tickets[2][DOWEL_TICKET_MAX];
    int status;

    begin();
    share(range, LEN, ALL);
    OK(dowel_allgather(world, ticket, tickets, sizeof(ticket)));
    OK(dowel_open(reader, tickets[!rank], &opened));
    OK(dowel_signal(opened, 0, DOWEL_SIGNAL_SET, 1));
    OK(dowel_signal(of_job, rank ? 0 : 8, DOWEL_SIGNAL_SET, 1));
    OK(dowel_wait_until(shared, 0, DOWEL_EQ, 1, -1, NULL));
    OK(dowel_wait_until(of_job, rank ? 8 : 0, DOWEL_EQ, 1, -1, NULL));
    EXPECT_EQ(dowel_share_ticket(of_job, NULL, 0), -EINVAL);

    const pid_t child = fork();

    if (!child) {
        FAILS(dowel_get(opened, 0, buffer, 8), -EPERM, "endpoint of its own");
        EXPECT_EQ(dowel_put(opened, 0, buffer, 8), -EPERM);
        EXPECT_EQ(dowel_signal(shared, 0, DOWEL_SIGNAL_SET, 1), -EPERM);
        EXPECT_EQ(dowel_gmem_destroy(shared), -EPERM);
        EXPECT_EQ(dowel_open(reader, ticket, &opened), -EPERM);
        EXPECT_EQ(dowel_share(owner, range, 8, READ, &shared), -EPERM);
        EXPECT_EQ(dowel_endpoint_destroy(owner), -EPERM);
        _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    OK(dowel_gmem_destroy(of_job));
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_call_works_through_the_kernel),
        cmocka_unit_test(every_call_works_through_the_helper),
        cmocka_unit_test(every_call_works_by_rma),
        cmocka_unit_test(every_call_works_on_a_range_that_cannot_be_registered),
        cmocka_unit_test(a_buffer_may_overlap_a_range_of_its_own_process),
        cmocka_unit_test(destroy_reports_what_was_lost_unless_another_call_has),
        cmocka_unit_test(what_has_landed_is_not_reported_lost_when_the_owner_ends_at_once),
        cmocka_unit_test(both_sides_check_the_rights),
        cmocka_unit_test(an_owner_serves_only_what_that_reader_has_opened),
        cmocka_unit_test(a_bad_ticket_gets_a_clear_error),
        cmocka_unit_test(bad_arguments_and_calls_that_need_a_team_are_refused),
        cmocka_unit_test(two_handles_of_one_share_complete_apart),
        cmocka_unit_test(the_descriptor_tells_of_every_request_and_signal),
        cmocka_unit_test(destroy_names_a_reader_that_could_still_write),
        cmocka_unit_test(a_stopped_get_keeps_nothing_of_a_destroyed_share),
        cmocka_unit_test(endpoints_work_beside_a_job_and_not_in_a_child),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
