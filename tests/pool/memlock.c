/* How pools share a memlock limit with caches and with each other. The kernel's part is a double.
 */
#include <sys/mman.h>

#include "domain/memlock.h"
#include "support/fake_domain.h"
#include "support/job.h"
#include "util/clock.h"

#define REGION (64 * KIB)

static struct fake fakes[2];
static struct dowel_pool *pool;
static struct dowel_cache *cache;
static char *pages;
static size_t limit;
static bool charged = true;
static uint64_t now = DW_SECOND;

__typeof__(dw_memlock_limit) __wrap_dw_memlock_limit;
__typeof__(dw_memlock_pinned) __wrap_dw_memlock_pinned;
__typeof__(dw_now) __wrap_dw_now;

static size_t pinned(void)
{
    return fakes[0].bytes + fakes[1].bytes;
}

size_t __wrap_dw_memlock_limit(void)
{
    return limit;
}

size_t __wrap_dw_memlock_pinned(void)
{
    /* Even if these domains are not charged, others are. */
    return charged ? pinned() : 6 * MIB;
}

uint64_t __wrap_dw_now(void)
{
    return now;
}

static struct dowel_pool *open_pool(const struct fake *fake, size_t max_bytes)
{
    const struct dowel_pool_opts opts = {.size = sizeof(opts), .max_bytes = max_bytes};
    struct dowel_pool *opened;

    OK(dowel_pool_create(&opts, &opened));
    OK(dowel_pool_attach(opened, &fake->domain, 1, 0));
    return opened;
}

static void set_up(size_t memlock, uint64_t second_flags)
{
    const struct dowel_cache_opts opts = {.size = sizeof(opts), .mode = DOWEL_CACHE_STABLE_ONLY};

    limit = memlock;
    fakes[0].max_bytes = charged ? limit : 0;
    fake_open(&fakes[0], (struct dowel_domain_ops){0});
    fake_open(&fakes[1], (struct dowel_domain_ops){.flags = second_flags});
    pool = open_pool(&fakes[0], 0);
    OK(dowel_cache_create(fakes[0].domain, &opts, &cache));
    pages = mmap(NULL, limit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void tear_down(void)
{
    OK(dowel_pool_destroy(pool) || dowel_cache_destroy(cache));
    fake_close(&fakes[0]);
    fake_close(&fakes[1]);
}

/* Frees them in a random order, so that the last ones lie in every arena. */
static void take_and_free(struct dowel_pool *from, size_t count, size_t len)
{
    void *blocks[128];
    uint64_t random = count;

    for (size_t i = 0; i < count; i++)
        OK(dowel_pool_alloc(from, len, 0, &blocks[i]));
    while (count) {
        void **const chosen = &blocks[random_below(&random, count)];

        OK(dowel_pool_free(from, *chosen));
        *chosen = blocks[--count];
    }
}

static void use_regions(size_t bytes)
{
    for (size_t at = 0; at < bytes; at += REGION)
        touch(cache, pages + at, REGION, DOWEL_STABLE);
}

PROCESS_TEST(a_freed_pool_keeps_half_of_the_limit, 1)
{
    set_up(8 * MIB, 0);
    for (size_t len = REGION; len <= 4 * MIB; len *= 2) {
        take_and_free(pool, 7 * MIB / len, len);
        EXPECT(pinned() <= limit / 2);
        dowel_pool_trim(pool);
    }
    /* Each domain's pin is charged. */
    take_and_free(pool, 1, 3 * MIB);
    OK(dowel_pool_attach(pool, &fakes[1].domain, 1, 0));
    EXPECT(pinned() <= limit / 2);
    tear_down();
}

PROCESS_TEST(pools_and_caches_share_that_half, 1)
{
    set_up(8 * MIB, 0);

    struct dowel_pool *const other = open_pool(&fakes[1], 0);

    for (int round = 0; round < 2; round++) {
        use_regions(limit);
        EXPECT(pinned() <= limit / 2 && is_cached(cache, pages + limit - REGION, REGION, 0));
        take_and_free(pool, 1, 3 * MIB);
        EXPECT(pinned() <= limit / 2);
        take_and_free(other, 1, 3 * MIB);
        EXPECT(pinned() <= limit / 2);
    }
    /* A pool at work keeps its arena from a cache that always misses, and an idle one does not. */
    use_regions(limit);
    EXPECT_EQ(fakes[1].bytes, 3 * MIB);
    now += 2 * DW_SECOND;
    use_regions(limit);
    EXPECT(fakes[1].bytes == 0 && pinned() == limit / 2);
    take_and_free(other, 1, 3 * MIB);
    OK(dowel_pool_destroy(other));
    use_regions(limit);
    EXPECT_EQ(pinned(), limit / 2);
    tear_down();
}

static void expect_loop_to_settle(size_t count, size_t len, size_t cached)
{
    long pins = 0;

    for (int round = 0; round < 6; round++) {
        pins = round <= 3 ? fakes[0].pins : pins;
        take_and_free(pool, count, len);
        use_regions(cached);
    }
    EXPECT_EQ(fakes[0].pins, pins);
}

PROCESS_TEST(a_loop_that_fits_in_the_half_pins_no_more, 1)
{
    for (size_t memlock = 6 * MIB; memlock <= 8 * MIB; memlock += 2 * MIB) {
        set_up(memlock, 0);
        use_regions(limit);
        expect_loop_to_settle(1, 2 * MIB, 0);
        expect_loop_to_settle(1, 2 * MIB, MIB);
        expect_loop_to_settle(32, REGION, MIB);
        tear_down();
    }
}

PROCESS_TEST(a_block_that_comes_and_goes_leaves_a_region_cached, 1)
{
    set_up(8 * MIB, 0);
    for (int round = 0; round < 3; round++) {
        void *block;

        OK(dowel_pool_alloc(pool, 2 * MIB, 0, &block));
        use_regions(REGION);
        OK(dowel_pool_free(pool, block));
    }
    EXPECT_EQ(fakes[0].pins, 2);
    tear_down();
}

PROCESS_TEST(an_arena_for_short_blocks_leaves_room_in_the_half, 1)
{
    set_up(8 * MIB, 0);
    for (int round = 0; round < 2; round++) {
        take_and_free(pool, 1, REGION);
        EXPECT_EQ(pinned(), limit / 4);
        dowel_pool_trim(pool);
    }
    tear_down();
}

PROCESS_TEST(pins_that_are_not_charged_stay, 1)
{
    charged = false;
    set_up(8 * MIB, 0);
    expect_loop_to_settle(1, 6 * MIB, MIB);
    tear_down();
}

PROCESS_TEST(a_pool_with_a_limit_of_its_own_keeps_more, 1)
{
    set_up(8 * MIB, 0);
    OK(dowel_pool_destroy(pool));
    pool = open_pool(&fakes[0], limit);
    expect_loop_to_settle(1, 6 * MIB, MIB);
    tear_down();
}

PROCESS_TEST(idle_regions_make_room_for_pools_and_banks, 1)
{
    const struct dowel_banks_opts opts = {
        .size = sizeof(opts), .banks = 2, .buffers_per_bank = 40, .buffer_size = REGION};
    struct dowel_banks *banks;
    struct dowel_pool *late;
    void *block;

    set_up(8 * MIB, 0);
    use_regions(limit);
    take_and_free(pool, 1, 5 * MIB);

    use_regions(limit);
    OK(dowel_banks_create(&opts, &banks));
    OK(dowel_banks_attach(banks, &fakes[0].domain, 1, 0));
    OK(dowel_banks_destroy(banks));

    use_regions(limit);
    OK(dowel_pool_create(NULL, &late) || dowel_pool_alloc(late, 5 * MIB, 0, &block));
    OK(dowel_pool_attach(late, &fakes[0].domain, 1, 0));
    FAILS(dowel_pool_alloc(pool, 5 * MIB, 0, &(void *){NULL}), -ENOMEM, "cannot pin");
    OK(dowel_pool_free(late, block) || dowel_pool_destroy(late));
    tear_down();
}

PROCESS_TEST(no_other_domain_makes_room_for_what_can_never_fit, 1)
{
    set_up(8 * MIB, 0);
    OK(dowel_cache_destroy(cache));
    OK(dowel_cache_create(fakes[1].domain, NULL, &cache));
    use_regions(MIB);
    FAILS(dowel_pool_alloc(pool, limit + 1, 0, &(void *){NULL}), -ENOMEM, "cannot pin");
    /* It would fit once, but not twice. */
    fakes[0].error = -ENOMEM;
    OK(dowel_pool_attach(pool, &fakes[1].domain, 1, 0));
    FAILS(dowel_pool_alloc(pool, 5 * MIB, 0, &(void *){NULL}), -ENOMEM, "cannot pin");
    EXPECT_EQ(stats_of(cache).evictions, 0);
    tear_down();
}

PROCESS_TEST(a_domain_that_is_not_charged_makes_room_beyond_the_limit, 1)
{
    charged = false;
    set_up(8 * MIB, 0);
    fakes[0].max_bytes = 32 * MIB;

    struct dowel_pool *const other = open_pool(&fakes[0], 0);

    take_and_free(other, 1, 24 * MIB);
    take_and_free(pool, 1, 16 * MIB);
    OK(dowel_pool_destroy(other));
    tear_down();
}

PROCESS_TEST(a_pool_makes_room_even_from_its_thread_caches, 1)
{
    set_up(8 * MIB, 0);

    struct dowel_pool *const other = open_pool(&fakes[0], 0);

    take_and_free(pool, 1, REGION);
    touch(cache, pages, limit, DOWEL_STABLE);
    take_and_free(pool, 1, REGION);
    take_and_free(other, 1, limit);
    OK(dowel_pool_destroy(other));
    tear_down();
}

PROCESS_TEST(a_confined_domain_is_left_to_its_own_calls, 1)
{
    set_up(8 * MIB, DOWEL_DOMAIN_CONFINED);

    struct dowel_pool *const confined = open_pool(&fakes[1], 0);

    take_and_free(confined, 1, 4 * MIB);
    use_regions(MIB);
    take_and_free(pool, 1, 2 * MIB);
    EXPECT_EQ(pinned(), limit / 2);
    fakes[0].error = -ENOMEM;
    FAILS(dowel_pool_alloc(pool, MIB, 0, &(void *){NULL}), -ENOMEM, "cannot pin");
    EXPECT(fakes[1].pins == 1 && fakes[1].unpins == 0);
    OK(dowel_pool_destroy(confined));
    tear_down();
}

PROCESS_TEST(a_free_unpins_nothing_in_a_confined_domain, 1)
{
    set_up(8 * MIB, DOWEL_DOMAIN_CONFINED);

    const struct dowel_cache_opts opts = {.size = sizeof(opts), .mode = DOWEL_CACHE_STABLE_ONLY};
    struct dowel_pool *const confined = open_pool(&fakes[1], 0);
    struct dowel_cache *beside;

    OK(dowel_cache_create(fakes[1].domain, &opts, &beside));
    touch(beside, pages, 3 * MIB, DOWEL_STABLE);
    take_and_free(confined, 1, 2 * MIB);
    take_and_free(confined, 1, 5 * MIB);
    EXPECT_EQ(fakes[1].unpins, 0);
    /* A miss comes from a thread that may pin there. */
    touch(beside, pages + 3 * MIB, REGION, DOWEL_STABLE);
    EXPECT(pinned() <= limit / 2);
    OK(dowel_pool_destroy(confined) || dowel_cache_destroy(beside));
    tear_down();
}

/* What another thread has just taken may leave no room. */
static void *compete(void *seed)
{
    uint64_t random = (uintptr_t)seed;

    for (int round = 0; round < 100; round++) {
        struct dowel_pool *const own = open_pool(&fakes[0], 0);
        struct dowel_pool *const pools[] = {own, pool};
        struct dowel_region *region = NULL;

        for (size_t i = 0; i < COUNT(pools); i++) {
            void *block = NULL;
            const int err =
                dowel_pool_alloc(pools[i], 1 + random_below(&random, 3 * MIB), 0, &block);

            EXPECT(err == 0 || err == -ENOMEM);
            OK(dowel_pool_free(pools[i], block));
        }

        const int err = dowel_cache_acquire(cache, pages + random_below(&random, 5 * MIB), 3 * MIB,
                                            DOWEL_STABLE, &region);

        EXPECT(err == 0 || err == -ENOMEM);
        dowel_cache_release(cache, region);
        OK(dowel_pool_destroy(own));
    }
    return NULL;
}

PROCESS_TEST(threads_that_take_from_each_other_leave_the_budget_whole, 1)
{
    set_up(8 * MIB, 0);

    const pthread_t threads[] = {start_thread(compete, (void *)1),
                                 start_thread(compete, (void *)2)};

    compete((void *)3);
    for (size_t i = 0; i < COUNT(threads); i++)
        join_thread(threads[i]);
    dowel_pool_trim(pool);
    dowel_cache_evict(cache, SIZE_MAX);
    use_regions(limit);
    EXPECT_EQ(pinned(), limit / 2);
    tear_down();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_freed_pool_keeps_half_of_the_limit),
        cmocka_unit_test(pools_and_caches_share_that_half),
        cmocka_unit_test(a_loop_that_fits_in_the_half_pins_no_more),
        cmocka_unit_test(a_block_that_comes_and_goes_leaves_a_region_cached),
        cmocka_unit_test(an_arena_for_short_blocks_leaves_room_in_the_half),
        cmocka_unit_test(pins_that_are_not_charged_stay),
        cmocka_unit_test(a_pool_with_a_limit_of_its_own_keeps_more),
        cmocka_unit_test(idle_regions_make_room_for_pools_and_banks),
        cmocka_unit_test(no_other_domain_makes_room_for_what_can_never_fit),
        cmocka_unit_test(a_domain_that_is_not_charged_makes_room_beyond_the_limit),
        cmocka_unit_test(a_pool_makes_room_even_from_its_thread_caches),
        cmocka_unit_test(a_confined_domain_is_left_to_its_own_calls),
        cmocka_unit_test(a_free_unpins_nothing_in_a_confined_domain),
        cmocka_unit_test(threads_that_take_from_each_other_leave_the_budget_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
