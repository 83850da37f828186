/* Threads that race to free and reuse addresses. DOWEL_TEST_LOOKUPS sets the length of the run. */
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "oracle.h"

enum { THREADS = 4 };

static uint64_t seed;
static _Atomic long lookups_left;

/* On a long-lived buffer, which no event may touch. A new pin would have another index. */
static void use_lasting(char *buffer, int *first_index)
{
    struct dowel_region *const region = acquire(cache, buffer, LEN, DOWEL_LOCAL_WRITE);
    uint16_t index;

    OK(dowel_region_uring(region, &index));
    EXPECT(reads_current_page(region, buffer));
    if (*first_index < 0)
        *first_index = stats_of(cache).uncached_busy ? -1 : index;
    else if (watches(cache) && !stats_of(cache).uncached_busy && !stats_of(cache).evictions)
        EXPECT_EQ(index, *first_index);
    dowel_cache_release(cache, region);
}

static void *race(void *arg)
{
    uint64_t random = seed + (uintptr_t)arg;
    char *const lasting = map_pages(NULL, LEN);
    int lasting_index = -1;

    while (lookups_left-- > 0) {
        const size_t way = random_below(&random, 8);
        const size_t len = (size_t)(way % 2 ? 33 : 16) * PAGE;

        if (way == 0) {
            use_lasting(lasting, &lasting_index);
            continue;
        }

        char *const buffer = way < 5 ? malloc(len) : map_pages(NULL, len);

        EXPECT(is_fresh(buffer, len, 0));
        if (way < 5)
            free(buffer);
        else
            OK(munmap(buffer, len));
    }
    return NULL;
}

static void start_racing(pthread_t *threads, long lookups)
{
    seed = test_seed();
    lookups_left = lookups;
    /* Or glibc would soon stop giving these blocks back to the kernel. */
    mallopt(M_MMAP_THRESHOLD, (int)(32 * PAGE));
    mallopt(M_TRIM_THRESHOLD, 0);
    for (uintptr_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(race, (void *)i);
}

static void threads_that_race_get_no_stale_hit(void)
{
    pthread_t threads[THREADS];

    start_racing(threads, lookups_wanted());
    for (int i = 0; i < THREADS; i++)
        join_thread(threads[i]);

    const struct dowel_cache_stats stats = stats_of(cache);

    printf("%zu hits, %zu misses, %zu invalidations, %zu evictions, %zu pinned while busy\n",
           (size_t)stats.hits, (size_t)stats.misses, (size_t)stats.invalidations,
           (size_t)stats.evictions, (size_t)stats.uncached_busy);
    EXPECT(!watches(cache) || (stats.hits > 0 && stats.invalidations > 0));
}

static void use_a_cache_of_ones_own(void)
{
    struct fake fake = {0};
    char *const pages = map_pages(NULL, LEN);
    const bool watching = watches(cache);

    alarm(60);
    OK(dowel_cache_destroy(cache));
    fake_open(&fake, (struct dowel_domain_ops){0});
    cache = open_cache(fake.domain, 0, 0);
    touch(cache, pages, LEN, 0);
    EXPECT_EQ(is_cached(cache, pages, LEN, 0), watching);
    map_pages(pages, LEN);
    EXPECT(!is_cached(cache, pages, LEN, 0));
    OK(dowel_cache_destroy(cache));
    fake_close(&fake);
    _exit(0);
}

static void a_fork_may_come_at_any_moment(void)
{
    pthread_t threads[THREADS];
    int status;

    if (SANITIZED || dlsym(RTLD_DEFAULT, "tc_malloc"))
        skip_case("this allocator's own locks are not safe across a fork");
    start_racing(threads, INT32_MAX);
    for (int i = 0; i < 60; i++) {
        if (fork() == 0)
            use_a_cache_of_ones_own();
        EXPECT(wait(&status) > 0 && status == 0);
    }
    lookups_left = 0;
    for (int i = 0; i < THREADS; i++)
        join_thread(threads[i]);
}

static void *create_use_and_destroy(void *pages)
{
    for (long life = lookups_wanted() / 100; life > 0; life--) {
        struct dowel_cache *const own = open_cache(domain, 0, 0);

        EXPECT(watches(own));
        for (int round = 0; round < 3; round++) {
            struct dowel_region *const region = acquire(own, pages, LEN, DOWEL_LOCAL_WRITE);

            EXPECT(reads_current_page(region, pages));
            dowel_cache_release(own, region);
            OK(madvise(pages, LEN, MADV_DONTNEED));
        }
        OK(dowel_cache_destroy(own));
    }
    return NULL;
}

/* Each thread's last cache removes the watch, or stops the watcher, that the other's needs. */
static void caches_that_come_and_go_in_one_mapping_get_no_stale_hit(void)
{
    char *const pages = map_pages(NULL, 2 * LEN);

    only_if_watching();
    OK(dowel_cache_destroy(cache));

    const pthread_t thread = start_thread(create_use_and_destroy, pages + LEN);

    create_use_and_destroy(pages);
    join_thread(thread);
    cache = open_cache(domain, 0, 0);
}

const struct test_case race_cases[] = {
    CASE(threads_that_race_get_no_stale_hit),
    CASE(caches_that_come_and_go_in_one_mapping_get_no_stale_hit),
    CASE(a_fork_may_come_at_any_moment),
    {0},
};
