/* Mixed work, on two nodes of two ranks, after which a rank holds no more than it did once warm.
 * Usage: test_proof_soak [SECONDS] */
#include <sys/mman.h>
#include <time.h>

#include "holdings.h"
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

JOB_TEST(holdings_stay_flat, 4)
{
    const time_t began = time(NULL);
    uint64_t random = seed + (uint64_t)rank;
    long rounds = 0;

    alarm((unsigned)seconds + 120);
    fake_open(&fake, (struct dowel_domain_ops){0});
    cache = open_cache(fake.domain, 0, 0);
    for (; one_round(&random, began) < seconds / 5 || rounds < 100; rounds++)
        continue;

    const long warm[] = {count_descriptors(), count_mappings(), resident_kib()};

    for (long least = 2 * rounds; one_round(&random, began) < seconds || rounds < least; rounds++)
        continue;
    printf("rank %d, %ld rounds: descriptors %ld to %ld, mappings %ld to %ld, KiB %ld to %ld\n",
           rank, rounds, warm[0], count_descriptors(), warm[1], count_mappings(), warm[2],
           resident_kib());
    EXPECT(count_descriptors() <= warm[0]);
    /* A leak of one for each round would be far more. Pools may still touch pages that they had. */
    EXPECT(count_mappings() <= warm[1] + 8);
    EXPECT(resident_kib() <= warm[2] + 8192);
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
