/* A thread with a cancellation pending finishes each kind of call. */
#include <sys/syscall.h>
#include <sys/wait.h>

#include "os/wait.h"
#include "support/fake_domain.h"
#include "support/job.h"

static struct fake fake;
static struct dowel_cache *cache;
static struct dowel_pool *pool;
static struct dowel_gmem *gmem;
static char *pages;
static _Atomic int callbacks;

static void reach_a_cancellation_point(void)
{
    pthread_testcancel();
    callbacks++;
}

static void log_message(void *ctx, enum dowel_log_level level, const char *message)
{
    (void)ctx, (void)level, (void)message;
    reach_a_cancellation_point();
}

static void log_sleep_and_poll(void)
{
    FAILS(dowel_pool_destroy(NULL), -EINVAL, "NULL");
    dowel_set_log(log_message, NULL);
    FAILS(dowel_pool_destroy(NULL), -EINVAL, "NULL");
    dw_sleep(DW_US);
    EXPECT_EQ(dw_poll(NULL, 0, dw_now() + DW_MS), -ETIMEDOUT);
}

PROCESS_TEST(the_log_and_the_sleeps_finish, 1)
{
    setenv("DOWEL_LOG", "error", 1);
    run_cancelled(log_sleep_and_poll);
    EXPECT_EQ(callbacks, 1);
}

static int is_valid(void *ctx, void *handle)
{
    reach_a_cancellation_point();
    return check_generation(ctx, handle);
}

static int give_key(void *ctx, void *handle, uint64_t *key, uint64_t *remote_addr)
{
    (void)ctx, (void)handle;
    reach_a_cancellation_point();
    *key = *remote_addr = 1;
    return 0;
}

static void open_domain(void)
{
    fake.on_pin = fake.on_unpin = reach_a_cancellation_point;
    fake_open(&fake, (struct dowel_domain_ops){.valid = is_valid, .key = give_key});
    pages = map_pages(NULL, PAGE);
}

static void use_a_cache(void)
{
    char key[DOWEL_KEY_MAX];
    struct dowel_cost cost;

    open_domain();
    cache = open_cache(fake.domain, 0, 0);
    touch(cache, pages, PAGE, 0);
    touch(cache, pages, PAGE, DOWEL_STABLE);

    struct dowel_region *const region = acquire(cache, pages, PAGE, DOWEL_STABLE);

    EXPECT(dowel_key_pack(region, key, sizeof(key)) > 0);
    OK(dowel_cache_invalidate(cache, pages, PAGE));
    dowel_cache_release(cache, region);
    OK(dowel_domain_get_cost(fake.domain, &cost));
    OK(dowel_cache_destroy(cache));
    fake_close(&fake);
}

PROCESS_TEST(a_cache_and_its_callbacks_finish, 1)
{
    run_cancelled(use_a_cache);
    EXPECT(callbacks >= fake.pins + fake.unpins + 2);
}

static int step(void *ctx, uint32_t bank, uint64_t generation)
{
    (void)ctx, (void)bank, (void)generation;
    reach_a_cancellation_point();
    return 0;
}

static void use_a_pool_and_banks(void)
{
    const struct dowel_banks_opts opts = {sizeof(opts),      .banks = 1,    .buffers_per_bank = 1,
                                          .buffer_size = 64, .start = step, .test = step};
    struct dowel_banks *banks;
    struct dowel_buffer buffer;
    void *block;

    open_domain();
    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_attach(pool, &fake.domain, 1, 0));
    OK(dowel_pool_alloc(pool, 64, 0, &block));
    OK(dowel_pool_free(pool, block));
    EXPECT(dowel_pool_trim(pool) > 0);
    OK(dowel_pool_destroy(pool));
    OK(dowel_banks_create(&opts, &banks));
    OK(dowel_banks_attach(banks, &fake.domain, 1, 0));
    for (int i = 0; i < 2; i++) {
        OK(dowel_banks_take(banks, &buffer));
        OK(dowel_banks_release(banks, &buffer));
    }
    OK(dowel_banks_destroy(banks));
    fake_close(&fake);
}

PROCESS_TEST(a_pool_and_banks_finish, 1)
{
    run_cancelled(use_a_pool_and_banks);
    EXPECT_EQ(callbacks, 2 + 2 + 3);
}

static void be_slow(void)
{
    raise_flag(0);
    usleep(100000);
}

static void invalidate(void)
{
    OK(dowel_cache_invalidate(cache, pages, PAGE));
    EXPECT_EQ(fake.unpins, 1);
}

static void *evict(void *unused)
{
    EXPECT_EQ(dowel_cache_evict(cache, 1), PAGE);
    return unused;
}

PROCESS_TEST(a_wait_for_another_threads_unpin_finishes, 1)
{
    open_domain();
    cache = open_cache(fake.domain, 0, 0);
    touch(cache, pages, PAGE, DOWEL_STABLE);
    fake.on_unpin = be_slow;

    const pthread_t other = start_thread(evict, NULL);

    await_flag(0);
    run_cancelled(invalidate);
    join_thread(other);
}

static void allocate(void)
{
    void *block;

    OK(dowel_pool_alloc(pool, 64, 0, &block));
}

static void *grow(void *unused)
{
    allocate();
    return unused;
}

PROCESS_TEST(a_wait_for_another_threads_arena_finishes, 1)
{
    open_domain();
    fake.on_pin = be_slow;
    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_attach(pool, &fake.domain, 1, 0));

    const pthread_t other = start_thread(grow, NULL);

    await_flag(0);
    run_cancelled(allocate);
    join_thread(other);
}

static pid_t child;

static void fork_and_exit(void)
{
    child = fork();
    if (!child)
        _exit(7);
}

/* The child closes the cache's descriptors before fork() returns. */
PROCESS_TEST(a_fork_returns_in_the_child, 1)
{
    int status;

    open_domain();
    cache = open_cache(fake.domain, 0, 0);
    run_cancelled(fork_and_exit);
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

static void idle(void *ctx)
{
    (void)ctx;
    reach_a_cancellation_point();
    if (flag_raised(0))
        raise_flag(1);
}

static void join_and_split(void)
{
    struct dowel_init_opts opts = job_opts();
    struct dowel_team *team;

    opts.idle = idle;
    OK(dowel_init(&opts, &world));
    OK(dowel_team_split(world, 0, 0, &team));
    OK(dowel_team_destroy(team));
}

static void meet(void)
{
    OK(dowel_barrier(world));
}

/* So many that the rank reserves more shared memory for their locks. */
static void hold_many_views(void)
{
    struct dowel_view *views[600];

    for (size_t i = 0; i < COUNT(views); i++)
        views[i] = obtain(gmem, (uint64_t)rank * PAGE + i, 1, DOWEL_READWRITE);
    for (size_t i = 0; i < COUNT(views); i++)
        OK(dowel_release(views[i]));
}

static char bytes[2 * MIB];

/* Each owner gets one signal, and its part is as long as bytes. */
static void put_and_signal(struct dowel_gmem *memory, int owner)
{
    struct dowel_request request;

    OK(dowel_get_at(memory, owner, 0, bytes, sizeof(bytes), NULL));
    OK(dowel_put_at(memory, owner, 8, bytes, sizeof(bytes) - 8, &request));
    OK(dowel_signal(memory, dowel_gmem_offset(memory, owner), DOWEL_SIGNAL_ADD, 1));
    OK(dowel_flush(memory));
}

static void attach_and_signal(void)
{
    OK(dowel_gmem_attach(world, pages, sizeof(bytes), NULL, &gmem));
    put_and_signal(gmem, !rank);
    OK(dowel_wait_until(gmem, dowel_gmem_offset(gmem, rank), DOWEL_EQ, 1, -1, NULL));
    OK(dowel_gmem_destroy(gmem));
}

static void finalize(void)
{
    OK(dowel_finalize(world));
}

PROCESS_TEST(a_job_finishes, 2)
{
    run_cancelled(join_and_split);
    /* Rank 1 comes only once rank 0 has slept in the barrier. */
    if (rank)
        await_flag(1);
    else
        raise_flag(0);
    run_cancelled(meet);
    gmem = create(PAGE);
    run_cancelled(hold_many_views);
    pages = map_pages(NULL, sizeof(bytes));
    run_cancelled(attach_and_signal);
    run_cancelled(finalize);
    world = NULL;
}

static void share_and_open(void)
{
    char ticket[DOWEL_TICKET_MAX];
    struct dowel_endpoint *endpoint;
    struct dowel_gmem *opened;

    OK(dowel_endpoint_create(NULL, &endpoint));
    EXPECT(dowel_endpoint_fd(endpoint) >= 0);
    OK(dowel_share(endpoint, pages, sizeof(bytes), DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE, &gmem));
    EXPECT(dowel_share_ticket(gmem, ticket, sizeof(ticket)) > 0);
    OK(dowel_open(endpoint, ticket, &opened));
    EXPECT_EQ(dowel_wait_until(gmem, 0, DOWEL_EQ, 1, 2, NULL), -ETIMEDOUT);
    put_and_signal(opened, 0);
    OK(dowel_wait_until(gmem, 0, DOWEL_EQ, 1, -1, NULL));
    OK(dowel_signal(gmem, 0, DOWEL_SIGNAL_SET, 0));
    OK(dowel_gmem_destroy(gmem));
    OK(dowel_gmem_destroy(opened));
    OK(dowel_endpoint_destroy(endpoint));
}

PROCESS_TEST(an_endpoint_finishes_in_each_way, 1)
{
    void *block;

    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_alloc(pool, sizeof(bytes), 0, &block));
    pages = memset(block, 0, sizeof(bytes));
    run_cancelled(share_and_open);
    pages = map_pages(NULL, sizeof(bytes));
    run_cancelled(share_and_open);
    deny_system_call(SYS_process_vm_readv, EPERM);
    run_cancelled(share_and_open);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_log_and_the_sleeps_finish),
        cmocka_unit_test(a_cache_and_its_callbacks_finish),
        cmocka_unit_test(a_pool_and_banks_finish),
        cmocka_unit_test(a_wait_for_another_threads_unpin_finishes),
        cmocka_unit_test(a_wait_for_another_threads_arena_finishes),
        cmocka_unit_test(a_fork_returns_in_the_child),
        cmocka_unit_test(a_job_finishes),
        cmocka_unit_test(an_endpoint_finishes_in_each_way),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
