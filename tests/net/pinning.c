/* The program's buffers on a provider that pins: in the Soft-RoCE guest, where a stale registration
 * moves the wrong bytes. */
#include <sys/mman.h>

#include "job/job.h"
#include "net/state.h"
#include "support/job.h"

#define LEN (256 * KIB)

static struct dowel_gmem *gmem;

static struct dowel_cache_stats cache_stats(void)
{
    struct dowel_cache_stats stats = {.size = sizeof(stats)};

    OK(dowel_cache_query(world->job->net->cache, &stats));
    return stats;
}

static void make_pinning_cost(double fixed_ns)
{
    OK(dowel_domain_set_cost(world->job->net->domain, &(struct dowel_cost){fixed_ns, 0, 1}));
}

/* The owner's own eyes tell what arrived. */
static void there_and_back(char *buf, int value)
{
    if (rank == 0) {
        memset(buf, value, LEN);
        OK(dowel_put(gmem, LEN, buf, LEN));
    }
    OK(dowel_sync(gmem));
    if (rank == 1) {
        expect_filled(dowel_gmem_local(gmem), LEN, value);
        memset(dowel_gmem_local(gmem), value + 1, LEN);
    }
    OK(dowel_barrier(world));
    if (rank == 0) {
        OK(dowel_get(gmem, LEN, buf, LEN));
        expect_filled(buf, LEN, value + 1);
    }
}

static void buffers_that_come_back_with_new_pages(void)
{
    char *const mapped = map_pages(NULL, LEN);

    make_pinning_cost(0);
    for (int i = 0; i < 6; i++) {
        char *const allocated = malloc(LEN);

        there_and_back(allocated, 10 * i);
        free(allocated);
        there_and_back(mapped, 10 * i + 2);
        there_and_back(mapped, 10 * i + 4);
        if (i % 2)
            OK(madvise(mapped, LEN, MADV_DONTNEED));
        else
            map_pages(mapped, LEN);
    }
    EXPECT(rank || (cache_stats().hits > 0 && cache_stats().invalidations >= 5));
}

static void buffers_that_need_no_pin(void)
{
    const uint64_t before = cache_stats().regions;
    void *block;

    OK(dowel_pool_alloc(dowel_team_pool(world), LEN, 0, &block));
    there_and_back(block, 70);
    OK(dowel_release(obtain(gmem, LEN, LEN, DOWEL_READWRITE)));
    OK(dowel_sync(gmem));
    make_pinning_cost(1e12);
    there_and_back(map_pages(NULL, LEN), 80);
    EXPECT(cache_stats().regions <= before);
}

static void buffers_that_cannot_be_pinned(void)
{
    const struct dowel_cache_opts tiny = {.size = sizeof(tiny), .max_bytes = 4 * KIB};
    struct dw_net *const net = world->job->net;

    make_pinning_cost(0);
    dw_net_enter(net);
    OK(dowel_cache_destroy(net->cache));
    OK(dowel_cache_create(net->domain, &tiny, &net->cache));
    dw_net_leave(net);
    there_and_back(map_pages(NULL, LEN), 90);
    EXPECT_EQ(cache_stats().regions, 0);
}

static void use_every_kind_of_buffer(void)
{
    EXPECT(strcmp(dw_net_provider(world->job->net), "verbs;ofi_rxm") == 0);
    gmem = create(LEN);
    buffers_that_come_back_with_new_pages();
    buffers_that_need_no_pin();
    buffers_that_cannot_be_pinned();
}

static void every_kind_of_buffer_moves_the_right_bytes(void **state)
{
    (void)state;
    if (!getenv("DOWEL_TEST_GUEST"))
        SKIP_BECAUSE("only the Soft-RoCE guest has a provider that pins");
    ranks_per_node = 1;
    run_job(2, use_every_kind_of_buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_buffer_moves_the_right_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
