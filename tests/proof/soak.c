/* Mixed work, on two nodes of two ranks, after which a rank holds no more than it did once warm.
 * Usage: test_proof_soak [SECONDS] */
#include <malloc.h>
#include <sys/mman.h>
#include <time.h>

#include "holdings.h"
#include "job/job.h"
#include "net/net.h"
#include "support/fake_domain.h"
#include "support/job.h"

static int seconds = 4;
static uint64_t seed;
static struct fake fake;
static struct dowel_cache *cache;

static void use_cache_and_pool(uint64_t *random)
{
    const size_t len = 1 + random_below(random, MIB);
    char *const pages = map_pages(NULL, len);
    void *block;

    touch(cache, pages, len, DOWEL_LOCAL_WRITE);
    touch(cache, pages, len, DOWEL_LOCAL_WRITE);
    OK(munmap(pages, len));
    OK(dowel_pool_alloc(dowel_team_pool(world), len, 0, &block));
    OK(dowel_pool_free(dowel_team_pool(world), block));
}

static void *use_memory(void *gmem)
{
    static const int64_t terms[8 * KIB] = {1};
    static char bytes[sizeof(terms)];
    const uint64_t offset = dowel_gmem_offset(gmem, 1) - 8;
    struct dowel_request request;

    OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, offset, terms, COUNT(terms), DOWEL_INT64, NULL,
                           &request));
    OK(dowel_wait(gmem, request));
    OK(dowel_get(gmem, dowel_gmem_offset(gmem, 2), bytes, sizeof(bytes)));

    struct dowel_view *const view = obtain(gmem, offset, 16, DOWEL_READWRITE);

    ++*(int64_t *)dowel_view_data(view);
    OK(dowel_release(view));
    return NULL;
}

/* Gives the seconds since began, as rank 0 has them. */
static int64_t one_round(uint64_t *random, time_t began)
{
    int64_t elapsed = time(NULL) - began;
    struct dowel_team *team;
    struct dowel_gmem *gmem;

    OK(dowel_team_split(world, 0, (int)random_below(random, 8), &team));
    OK(dowel_gmem_create(team, 64 * KIB * (1 + random_below(random, 4)), NULL, &gmem));
    join_thread(start_thread(use_memory, gmem));
    use_cache_and_pool(random);
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, dowel_gmem_offset(gmem, 1) - 8), 2 * nranks);
    OK(dowel_gmem_resize(gmem, random_below(random, MIB)));
    OK(dowel_team_destroy(team));
    OK(dowel_broadcast(world, &elapsed, sizeof(elapsed), 0));
    return elapsed;
}

static long pool_kib(struct dowel_pool *pool)
{
    struct dowel_pool_stats stats = {.size = sizeof(stats)};

    OK(dowel_pool_query(pool, &stats));
    return (long)(stats.used_bytes / KIB);
}

/* What is allocated shows a leak. Resident memory also grows as kept pages are first touched. */
struct holdings {
    long descriptors, mappings, heap_kib, pools_kib, resident_kib;
};

static struct holdings take_stock(const char *when, long rounds)
{
    const struct mallinfo2 heap = mallinfo2();
    const struct holdings now = {
        count_descriptors(), count_mappings(), (long)((heap.uordblks + heap.hblkhd) / KIB),
        pool_kib(dowel_team_pool(world)) +
            (world->job->net ? pool_kib(dw_net_buffers(world->job->net)) : 0),
        resident_kib()};

    printf("rank %d, %s, %ld rounds: %ld descriptors, %ld mappings; KiB: %ld on the heap, %ld in "
           "pools, %ld resident\n",
           rank, when, rounds, now.descriptors, now.mappings, now.heap_kib, now.pools_kib,
           now.resident_kib);
    fflush(stdout);
    return now;
}

JOB_TEST(holdings_stay_flat, 4)
{
    const time_t began = time(NULL);
    uint64_t random = seed + (uint64_t)rank;
    long rounds = 0;

    alarm((unsigned)seconds + 120);
    fake_open(&fake, (struct dowel_domain_ops){0});
    cache = open_cache(fake.domain, 0, 0);
    /* By time too, or a fast machine would still be filling its pools afterwards. */
    for (; one_round(&random, began) < 2 + seconds / 6 || rounds < 100; rounds++)
        continue;

    const struct holdings warm = take_stock("warm", rounds);

    for (long least = 2 * rounds; one_round(&random, began) < seconds || rounds < least; rounds++)
        continue;

    const struct holdings end = take_stock("at the end", rounds);

    EXPECT(end.descriptors <= warm.descriptors);
    EXPECT(end.mappings <= warm.mappings + 8);
    EXPECT(end.heap_kib <= warm.heap_kib + 256);
    EXPECT(end.pools_kib <= warm.pools_kib + 256);
    EXPECT(end.resident_kib <= warm.resident_kib + 8192);
    EVENTUALLY(fake.bytes == 0);
    OK(dowel_cache_destroy(cache));
    fake_close(&fake);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(holdings_stay_flat)};

    if (argc > 1)
        seconds = atoi(argv[1]);
    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
