/* Fails each allocation and system call in turn, each in new processes. A call must then work or
 * say why not, a second life must work, and the process must hold no more than it would have.
 * ASan's build also finds leaked blocks. */
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "faults.h"
#include "holdings.h"
#include "support/fake_domain.h"
#include "support/job.h"

enum way { MAPPED, KERNEL, HELPER, WAYS };

static struct trial {
    long nth;
    int victim;
    const char *struck;
    bool reported;
    long descriptors[2]; /* With no fault. */
    long mapped[2];
    char tickets[WAYS][DOWEL_TICKET_MAX]; /* Empty if the share failed. */
    bool delivered[WAYS];
} * trial;

static bool (*life)(void);
static bool failed;

static bool works(int err)
{
    EXPECT(err == 0 || (err < 0 && *dowel_last_error()));
    failed |= err != 0;
    return !err;
}

static bool life_of_a_cache(void)
{
    static _Alignas(4096) char buffers[40][4096];
    const struct dowel_cache_opts opts = {.size = sizeof(opts), .max_regions = 32};
    const long paused = fault_pause();
    struct fake fake = {0};
    struct dowel_cache *cache;
    struct dowel_region *region;

    fake_open(&fake, (struct dowel_domain_ops){0});
    fault_resume(paused);
    if (works(dowel_cache_create(fake.domain, &opts, &cache))) {
        for (size_t i = 0; i < 2 * COUNT(buffers); i++) {
            const char *const buffer = buffers[i / 2];

            if (!works(dowel_cache_acquire(cache, buffer, 100, i > 8 ? DOWEL_STABLE : 0, &region)))
                continue;
            EXPECT(dowel_region_addr(region) == buffer);
            dowel_cache_release(cache, region);
        }
        works(dowel_cache_invalidate(cache, buffers[30], 5 * sizeof(*buffers)));
        dowel_cache_evict(cache, SIZE_MAX);
        OK(dowel_cache_destroy(cache));
    }
    fake_close(&fake);
    return !failed;
}

static void use_banks(struct dowel_domain *domain)
{
    const struct dowel_banks_opts opts = {
        .size = sizeof(opts), .banks = 2, .buffers_per_bank = 2, .buffer_size = 64};
    struct dowel_banks *banks;
    struct dowel_buffer buffer;

    if (!works(dowel_banks_create(&opts, &banks)))
        return;
    works(dowel_banks_attach(banks, &domain, 1, 0));
    for (int i = 0; i < 9; i++)
        OK(dowel_banks_take(banks, &buffer) || dowel_banks_release(banks, &buffer));
    OK(dowel_banks_destroy(banks));
}

static bool life_of_a_pool(void)
{
    static const size_t lens[] = {64, 5000, 3 * MIB, 3 * MIB, 9 * MIB, 100};
    const long paused = fault_pause();
    void *blocks[COUNT(lens)] = {0};
    struct fake fake = {0};
    struct dowel_pool *pool;

    fake_open(&fake, (struct dowel_domain_ops){0});
    fault_resume(paused);
    if (works(dowel_pool_create(NULL, &pool))) {
        for (size_t i = 0; i < COUNT(lens); i++) {
            if (works(dowel_pool_alloc(pool, lens[i], 0, &blocks[i])))
                memset(blocks[i], (int)i, 64);
            if (i == 2)
                works(dowel_pool_attach(pool, &fake.domain, 1, 0));
        }
        for (size_t i = 0; i < COUNT(lens); i++) {
            expect_filled(blocks[i], blocks[i] ? 64 : 0, (int)i);
            OK(dowel_pool_free(pool, blocks[i]));
        }
        dowel_pool_trim(pool);
        OK(dowel_pool_destroy(pool));
    }
    use_banks(fake.domain);
    fake_close(&fake);
    return !failed;
}

/* Only collective calls steer it, since their errors are every rank's. */
static void use_memory(struct dowel_team *team, struct dowel_gmem *gmem)
{
    static char bytes[200 * KIB];
    const int64_t one = 1;
    struct dowel_view *view;
    int64_t added = works(dowel_accumulate(gmem, 0, &one, 1, DOWEL_INT64));
    int64_t total;

    if (works(dowel_obtain(gmem, 0, dowel_gmem_offset(gmem, 2), DOWEL_READWRITE, &view))) {
        ++*(int64_t *)dowel_view_data(view);
        added += works(dowel_release(view));
    }
    if (works(dowel_get(gmem, MIB - sizeof(bytes) / 2, bytes, sizeof(bytes))))
        expect_filled(bytes, sizeof(bytes), 0);

    const bool synced = works(dowel_sync(gmem));

    if (works(dowel_allreduce(team, &added, &added, 1, DOWEL_INT64, DOWEL_SUM)) && synced &&
        works(dowel_get(gmem, 0, &total, sizeof(total))))
        EXPECT_EQ(total, added);
    works(dowel_gmem_resize(gmem, 2 * MIB));
    works(dowel_gmem_destroy(gmem));
}

static bool life_of_a_job(void)
{
    const struct dowel_init_opts opts = job_opts();
    struct dowel_team *all;
    struct dowel_team *team;
    struct dowel_gmem *gmem;

    if (!works(dowel_init(&opts, &all)))
        return false;
    if (works(dowel_team_split(all, 0, 0, &team))) {
        if (works(dowel_gmem_create(team, MIB, NULL, &gmem)))
            use_memory(team, gmem);
        works(dowel_team_destroy(team));
    }
    works(dowel_finalize(all));
    return !failed;
}

/* Long enough for the kernel's copies. */
enum { BLOCK = 64 * KIB };

struct part {
    int64_t counter;
    int64_t signal;
    char bytes[BLOCK];
};

/* Returns whether the part has surely got its bytes, its count and its signal. */
static bool deliver(struct dowel_gmem *gmem, int owner)
{
    static char bytes[BLOCK];
    const struct dowel_change add = {.op = DOWEL_ATOMIC_ADD, .width = 8, .value = 1};
    const uint64_t start = dowel_gmem_offset(gmem, owner);
    const size_t at = offsetof(struct part, bytes);
    struct dowel_request request;
    int64_t before = -1;

    memset(bytes, 1, BLOCK);
    if (!works(dowel_get_at(gmem, owner, at, bytes, BLOCK, NULL)))
        return false;
    expect_filled(bytes, BLOCK, 0);
    if (!works(dowel_atomic(gmem, owner, 0, &add, NULL, NULL)) ||
        !works(dowel_atomic(gmem, owner, 0, &add, &before, &request)) ||
        !works(dowel_wait(gmem, request)))
        return false;
    EXPECT(before == 0 || before == 1);
    memset(bytes, 7, BLOCK);
    return works(dowel_put_at(gmem, owner, at, bytes, 64, NULL)) &&
           works(dowel_put_at(gmem, owner, at + 64, bytes, BLOCK - 64, &request)) &&
           works(dowel_signal(gmem, start + offsetof(struct part, signal), DOWEL_SIGNAL_ADD, 1)) &&
           works(dowel_flush(gmem));
}

static void expect_delivery(struct dowel_gmem *gmem, int owner)
{
    const uint64_t word = dowel_gmem_offset(gmem, owner) + offsetof(struct part, signal);
    const struct part *const part = dowel_gmem_local(gmem);

    if (!works(dowel_wait_until(gmem, word, DOWEL_EQ, 1, -1, NULL)))
        return;
    EXPECT_EQ(poll_word(&part->counter), 2);
    expect_filled(part->bytes, BLOCK, 7);
}

static void exchange(struct dowel_team *team)
{
    static char in[2 * BLOCK], out[2 * BLOCK];
    const size_t lens[] = {BLOCK, 100};

    memset(in, 1 + rank, sizeof(in));
    memset(out, 0, sizeof(out));
    if (works(dowel_alltoall(team, in, out, BLOCK))) {
        expect_filled(out, BLOCK, 1);
        expect_filled(out + BLOCK, BLOCK, 2);
    }
    memset(out, 0, sizeof(out));
    if (works(dowel_allgatherv(team, in, out, lens))) {
        expect_filled(out, lens[0], 1);
        expect_filled(out + lens[0], lens[1], 2);
    }
}

/* Yama lets a process reach its sibling only if that allows it. */
static void allow_siblings(void)
{
    prctl(PR_SET_PTRACER, getppid());
}

static bool life_of_an_attached_memory(void)
{
    static struct part part;
    const long paused = fault_pause();
    const struct dowel_init_opts opts = job_opts();
    struct dowel_team *team;
    struct dowel_gmem *gmem;

    allow_siblings();
    OK(dowel_init(&opts, &team));
    fault_resume(paused);
    memset(&part, 0, sizeof(part));
    /* An attach that fails must leave the job fit for another. */
    if (!works(dowel_gmem_attach(team, &part, sizeof(part), NULL, &gmem)))
        OK(dowel_gmem_attach(team, &part, sizeof(part), NULL, &gmem));

    int32_t delivered = deliver(gmem, !rank);

    if (works(dowel_allreduce(team, &delivered, &delivered, 1, DOWEL_INT32, DOWEL_MIN)) &&
        delivered)
        expect_delivery(gmem, rank);
    exchange(team);
    works(dowel_gmem_destroy(gmem));
    works(dowel_finalize(team));
    return !failed;
}

static void meet(void)
{
    static int meetings;

    count_to(1, nranks * ++meetings);
}

static void own_shares(struct dowel_endpoint *endpoint)
{
    const unsigned rights = DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC;
    static struct part plain[WAYS];
    const long paused = fault_pause();
    struct dowel_gmem *shares[WAYS] = {0};
    struct dowel_pool *pool;
    void *block;

    allow_siblings();
    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_alloc(pool, sizeof(struct part), 0, &block));
    fault_resume(paused);
    for (enum way way = 0; way < WAYS; way++) {
        void *const part = memset(way == MAPPED ? block : &plain[way], 0, sizeof(struct part));

        trial->tickets[way][0] = '\0';
        trial->delivered[way] = false;
        if (endpoint &&
            works(dowel_share(endpoint, part, sizeof(struct part), rights, &shares[way])))
            EXPECT(dowel_share_ticket(shares[way], trial->tickets[way], DOWEL_TICKET_MAX) > 0);
    }
    meet();
    meet();
    for (enum way way = 0; way < WAYS; way++) {
        if (trial->delivered[way])
            expect_delivery(shares[way], 0);
        if (shares[way])
            OK(dowel_gmem_destroy(shares[way]));
    }
    meet();
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
}

/* Returns NULL if it is not open. */
static struct dowel_gmem *use_share(struct dowel_endpoint *endpoint, enum way way)
{
    /* The kernel may refuse its way here. */
    static const char *const names[WAYS] = {"direct mapping", "through", "helper"};
    struct dowel_gmem *gmem;
    char text[1024];

    if (!endpoint || !trial->tickets[way][0] ||
        !works(dowel_open(endpoint, trial->tickets[way], &gmem)))
        return NULL;
    trial->delivered[way] = deliver(gmem, 0);
    EXPECT(dowel_gmem_describe(gmem, text, sizeof(text)) > 0);
    EXPECT(trial->nth || strstr(text, names[way]));
    return gmem;
}

/* The countdown, while the test starts a thread of its own. */
static long handed_over;

static void *read_under_a_filter(void *endpoint)
{
    fault_resume(handed_over);
    deny_system_call(SYS_process_vm_readv, EPERM);
    deny_system_call(SYS_process_vm_writev, EPERM);
    return use_share(endpoint, HELPER);
}

/* A reader's destroy tells of a write that was lost, which takes an earlier failure. */
static void expect_end(int err)
{
    EXPECT(!err || failed);
    works(err);
}

static void read_shares(struct dowel_endpoint *endpoint)
{
    meet();

    struct dowel_gmem *const copied = use_share(endpoint, KERNEL);

    if (copied)
        expect_end(dowel_gmem_destroy(copied));
    /* The last two stay open while their owner destroys them, and end with the endpoint. */
    handed_over = fault_pause();
    join_thread(start_thread(read_under_a_filter, endpoint));
    use_share(endpoint, MAPPED);
    meet();
    meet();
}

static bool life_of_an_endpoint(void)
{
    struct dowel_endpoint *endpoint = NULL;

    if (works(dowel_endpoint_create(NULL, &endpoint))) {
        const int fd = dowel_endpoint_fd(endpoint);

        works(fd < 0 ? fd : 0);
    }
    (rank ? read_shares : own_shares)(endpoint);
    if (endpoint)
        expect_end(dowel_endpoint_destroy(endpoint));
    return !failed;
}

static void live_twice(void)
{
    alarm(30);
    fault_arm(rank == trial->victim ? trial->nth : 0);

    const bool well = life();
    const char *const struck = fault_disarm();

    if (rank == trial->victim) {
        if (struck && struck != trial->struck)
            fprintf(stderr, "%s ", struck);
        trial->struck = struck;
        trial->reported = !well;
    }
    count_to(0, nranks);
    EXPECT(well || trial->struck);
    failed = false;
    EXPECT(life());
    if (!trial->nth) {
        trial->descriptors[rank] = count_own_descriptors();
        trial->mapped[rank] = mapped_bytes();
    }
    EXPECT(count_own_descriptors() <= trial->descriptors[rank]);
    EXPECT(mapped_bytes() <= trial->mapped[rank]);
}

static void fail_calls(bool (*chosen)(void), int count, long stride, long least_errors)
{
    life = chosen;
    for (trial->victim = 0; trial->victim < count; trial->victim++) {
        long errors = 0;

        for (trial->nth = 0; trial->nth <= stride || trial->struck; trial->nth += stride) {
            run_processes(count, live_twice);
            errors += trial->reported;
        }
        print_error("\n%ld calls failed in turn; %ld gave an error\n", trial->nth / stride - 2,
                    errors);
        assert_true(errors >= least_errors);
    }
}

/* TSan starts slowly, and finds no leaks. Loading libfabric is slow too. */
static void fail_each_call(bool (*chosen)(void), int count)
{
    fail_calls(chosen, count, count == 1 ? 1 : UNDER_TSAN ? 5 : over_fabric() ? thinning : 1, 4);
}

static void fail_affordable_calls(bool (*chosen)(void))
{
    if (UNDER_TSAN && thinning > 1)
        SKIP_BECAUSE("it would take too long under TSan; set DOWEL_TEST_WHOLE");
    fail_calls(chosen, 2, thinning, 1);
}

static void through_the_life_of_a_cache(void **state)
{
    (void)state;
    fail_each_call(life_of_a_cache, 1);
}

static void through_the_life_of_a_pool(void **state)
{
    (void)state;
    fail_each_call(life_of_a_pool, 1);
}

static void through_the_life_of_a_job(void **state)
{
    (void)state;
    fail_each_call(life_of_a_job, 2);
}

static void through_the_life_of_an_attached_memory(void **state)
{
    (void)state;
    if (over_fabric())
        SKIP_BECAUSE("it would take too long over the network");
    fail_affordable_calls(life_of_an_attached_memory);
}

static void through_the_life_of_an_endpoint(void **state)
{
    (void)state;
    if (over_fabric())
        SKIP_BECAUSE("it uses only the local ways");
    fail_affordable_calls(life_of_an_endpoint);
}

/* An argument chooses tests by a pattern. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(through_the_life_of_a_cache),
        cmocka_unit_test(through_the_life_of_a_pool),
        cmocka_unit_test(through_the_life_of_a_job),
        cmocka_unit_test(through_the_life_of_an_attached_memory),
        cmocka_unit_test(through_the_life_of_an_endpoint),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    trial = shared_alloc(sizeof(*trial));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
