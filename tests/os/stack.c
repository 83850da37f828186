/* Calls need no more of their thread's stack than the manual says. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "support/fake_domain.h"
#include "support/job.h"

/* The manual says 16 and 32 KiB, of which glibc keeps a little over 4. */
#define MOST_BYTES (10 * KIB)
#define MOST_BYTES_BETWEEN_NODES (26 * KIB)

enum { PAINT = 0xa5, PART = 1 << 20, RANKS = 9 };

static struct dowel_gmem *gmem;
static char buffer[PART];
static char gathered[RANKS * PART];

struct run {
    void (*body)(void);
    const unsigned char *top;
};

static void *enter(void *arg)
{
    struct run *const run = arg;

    run->top = __builtin_frame_address(0);
    run->body();
    return NULL;
}

static void expect_depth(void (*body)(void), const char *name, size_t most)
{
    unsigned char *const stack = memset(map_pages(NULL, MIB), PAINT, MIB);
    const unsigned char *lowest = stack;
    struct run run = {.body = body};
    pthread_attr_t attributes;
    pthread_t thread;

    OK(pthread_attr_init(&attributes));
    OK(pthread_attr_setstack(&attributes, stack, MIB));
    OK(pthread_create(&thread, &attributes, enter, &run));
    join_thread(thread);
    while (*lowest == PAINT)
        lowest++;
    if ((size_t)(run.top - lowest) > most)
        rank_fail(__FILE__, __LINE__, "%s took %td B of stack", name, run.top - lowest);
    OK(munmap(stack, MIB));
}

#define EXPECT_DEPTH(body, most) expect_depth(body, #body, most)

static void use_a_cache_and_pools(void)
{
    const struct dowel_banks_opts opts = {sizeof(opts), .banks = 1, .buffers_per_bank = 1,
                                          .buffer_size = 64};
    struct fake fake = {0};
    struct dowel_region *region;
    struct dowel_banks *banks;
    struct dowel_pool *pool;
    struct dowel_cost cost;
    void *block;

    fake_open(&fake, (struct dowel_domain_ops){0});

    struct dowel_cache *const cache = open_cache(fake.domain, 0, 0);
    char *const pages = map_pages(NULL, 2 * PAGE);

    touch(cache, pages, PAGE, 0);
    touch(cache, pages + PAGE, PAGE, DOWEL_STABLE);
    OK(munmap(pages, PAGE));
    EXPECT_EQ(dowel_cache_acquire(cache, pages, PAGE, 1U << 20, &region), -EINVAL);
    OK(dowel_domain_get_cost(fake.domain, &cost));
    OK(dowel_cache_destroy(cache));
    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_attach(pool, &fake.domain, 1, 0));
    OK(dowel_pool_alloc(pool, 64, 0, &block));
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
    OK(dowel_banks_create(&opts, &banks));
    OK(dowel_banks_attach(banks, &fake.domain, 1, 0));
    OK(dowel_banks_destroy(banks));
    fake_close(&fake);
}

PROCESS_TEST(the_lower_half_fits, 1)
{
    EXPECT_DEPTH(use_a_cache_and_pools, MOST_BYTES);
}

static struct dowel_endpoint *endpoint;

static void signal_and_count(struct dowel_gmem *memory, int owner)
{
    const struct dowel_change add = {.op = DOWEL_ATOMIC_ADD, .width = 8, .value = 1};
    struct dowel_request request;
    int64_t before;

    OK(dowel_put_at(memory, owner, 16, buffer, PART - 16, &request));
    OK(dowel_signal(memory, dowel_gmem_offset(memory, owner), DOWEL_SIGNAL_ADD, 1));
    OK(dowel_atomic(memory, owner, 8, &add, &before, NULL));
    OK(dowel_fence(memory));
    OK(dowel_flush_rank(memory, owner));
}

static void share_and_open(void *range, size_t size)
{
    static char ticket[DOWEL_TICKET_MAX];
    const unsigned rights = DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC;
    const struct dowel_dim rows[] = {{64, 4096, 8192}};
    const struct dowel_span spans[] = {{0, gathered, 8192}, {16384, gathered + 8192, 4096}};
    struct dowel_gmem *shared, *opened;

    OK(dowel_share(endpoint, range, size, rights, &shared));
    EXPECT(dowel_share_ticket(shared, ticket, sizeof(ticket)) > 0);
    OK(dowel_open(endpoint, ticket, &opened));
    for (size_t len = 8; len <= size; len *= 8) {
        OK(dowel_put(opened, 0, gathered, len));
        OK(dowel_get(opened, 0, gathered, len));
    }
    OK(dowel_get_strided(opened, 0, 0, gathered, 4096, rows, COUNT(rows), NULL));
    OK(dowel_put_scattered(opened, 0, spans, COUNT(spans), NULL));
    signal_and_count(opened, 0);
    OK(dowel_wait_until(shared, 0, DOWEL_EQ, 1, -1, NULL));
    EXPECT(dowel_gmem_describe(opened, buffer, sizeof(buffer)) > 0);
    OK(dowel_gmem_destroy(shared));
    EXPECT_EQ(dowel_get(opened, 0, gathered, 8), -ESTALE);
    OK(dowel_gmem_destroy(opened));
    EXPECT_EQ(dowel_open(endpoint, ticket, &opened), -ESTALE);
}

static void use_an_endpoint(void)
{
    const struct dowel_endpoint_opts opts = {sizeof(opts),
                                             .flags = over_fabric() ? DOWEL_ENDPOINT_NETWORK : 0};
    struct dowel_pool *pool;
    void *block;

    OK(dowel_endpoint_create(&opts, &endpoint));
    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_alloc(pool, PART, 0, &block));
    share_and_open(block, PART);
    share_and_open(map_pages(NULL, 2 * MIB), 2 * MIB);
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
    OK(dowel_endpoint_destroy(endpoint));
}

PROCESS_TEST(an_endpoint_fits, 1)
{
    const size_t most = over_fabric() ? MOST_BYTES_BETWEEN_NODES : MOST_BYTES;

    if (over_fabric())
        setenv("DOWEL_TRANSPORT", "fabric", 1);
    setenv("DOWEL_INTERFACE", "lo", 1);
    EXPECT_DEPTH(use_an_endpoint, most);
    deny_system_call(SYS_process_vm_readv, EPERM);
    EXPECT_DEPTH(use_an_endpoint, most);
}

static void join(void)
{
    const struct dowel_init_opts opts = job_opts();

    OK(dowel_init(&opts, &world));
}

static void allocate(void)
{
    struct dowel_team *team;

    OK(dowel_team_split(world, 0, -rank, &team));
    OK(dowel_team_destroy(team));
    EXPECT_EQ(dowel_gmem_create(world, 4096 * GIB, NULL, &gmem), -ENOMEM);
    gmem = create(8);
    OK(dowel_gmem_resize(gmem, PART));
    EXPECT(dowel_gmem_describe(gmem, buffer, sizeof(buffer)) > 0);
}

static void transfer(void)
{
    const int next = (rank + 1) % nranks;
    const uint64_t at = dowel_gmem_offset(gmem, next);
    const struct dowel_dim rows[] = {{4, 16, 32}, {4, 64, 256}};
    const struct dowel_span spans[] = {{0, buffer, 8}, {PART + 64, buffer, 16}};
    struct dowel_request request;

    for (size_t len = 8; len <= PART; len *= 8) {
        OK(dowel_put(gmem, at, buffer, len));
        OK(dowel_get(gmem, at, buffer, len));
        OK(dowel_accumulate_at(gmem, next, 0, buffer, len / 8, DOWEL_INT64, NULL, &request));
        OK(dowel_wait(gmem, request));
        OK(dowel_release(obtain(gmem, PART - 4, len, DOWEL_READWRITE)));
    }
    OK(dowel_get_strided(gmem, next, 0, buffer, 8, rows, COUNT(rows), NULL));
    OK(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, spans, 2, DOWEL_INT64, NULL, NULL));
    OK(dowel_fetch_add(gmem, at, 1, NULL));
    EXPECT_EQ(dowel_get(gmem, total_of(gmem), buffer, 8), -ERANGE);
    OK(dowel_sync(gmem));
}

static void attach(void)
{
    OK(dowel_gmem_attach(world, map_pages(NULL, PART), PART, NULL, &gmem));
    signal_and_count(gmem, (rank + 1) % nranks);
    OK(dowel_wait_until(gmem, dowel_gmem_offset(gmem, rank), DOWEL_EQ, 1, -1, NULL));
    OK(dowel_sync(gmem));
}

static void detach(void)
{
    OK(dowel_gmem_destroy(gmem));
}

static void meet(void)
{
    for (size_t len = 8; len <= PART; len *= 8) {
        OK(dowel_broadcast(world, buffer, len, 1));
        OK(dowel_allreduce(world, buffer, buffer, len / 8, DOWEL_INT64, DOWEL_SUM));
        OK(dowel_reduce(world, buffer, buffer, len / 8, DOWEL_INT64, DOWEL_MAX, 1));
        OK(dowel_allgather(world, buffer, gathered, len));
        OK(dowel_allgatherv(world, buffer, gathered, (size_t[RANKS]){len, 0, len / 2}));
        OK(dowel_alltoall(world, buffer, gathered, len / RANKS));
    }
}

static void leave(void)
{
    OK(dowel_finalize(world));
    world = NULL;
}

PROCESS_TEST(a_job_fits, RANKS)
{
    const size_t most = over_fabric() ? MOST_BYTES_BETWEEN_NODES : MOST_BYTES;

    EXPECT_DEPTH(join, most);
    EXPECT_DEPTH(allocate, most);
    EXPECT_DEPTH(transfer, most);
    EXPECT_DEPTH(meet, most);
    EXPECT_DEPTH(attach, most);
    EXPECT_DEPTH(transfer, most);
    EXPECT_DEPTH(detach, most);
    EXPECT_DEPTH(leave, most);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lower_half_fits),
        cmocka_unit_test(an_endpoint_fits),
        cmocka_unit_test(a_job_fits),
    };

    setenv("DOWEL_LOG", "error", 1);
    setenv("DOWEL_STATS", "1", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
