/* What the cache promises, on a domain that only counts. Each test has a process of its own. */
#include <sys/mman.h>
#include <sys/uio.h>

#include "support/fake_domain.h"
#include "support/job.h"

static struct fake fake;
static struct dowel_cache *cache;
static char *pages;

static void set_up(struct dowel_domain_ops ops, size_t max_pages, size_t max_regions)
{
    fake_open(&fake, ops);
    cache = open_cache(fake.domain, max_pages ? max_pages * PAGE : SIZE_MAX, max_regions);
    pages = map_pages(NULL, 1024 * PAGE);
}

static void set_up_plain(void)
{
    set_up((struct dowel_domain_ops){0}, 0, 0);
}

static void tear_down(void)
{
    OK(dowel_cache_destroy(cache));
    fake_close(&fake);
}

static char *page(size_t index)
{
    return pages + index * PAGE;
}

PROCESS_TEST(any_range_inside_a_region_hits_and_is_counted, 1)
{
    set_up_plain();
    EXPECT(!is_cached(cache, pages, 1, DOWEL_STABLE));
    EXPECT_EQ(fake.pins, 0);

    struct dowel_region *const region = acquire(cache, page(3) + 1, 9 * PAGE, DOWEL_STABLE);
    const struct fake_pin *const pin = dowel_region_handle(region);

    EXPECT(pin->addr == page(3) && pin->len == 10 * PAGE && pin->access == 0);
    for (size_t first = 0; first < 16; first++)
        for (size_t end = first + 1; end <= 16; end++)
            EXPECT_EQ(is_cached(cache, page(first), (end - first) * PAGE, 0),
                      first >= 3 && end <= 13);

    const struct dowel_cache_stats stats = stats_of(cache);

    EXPECT(stats.hits == 55 && stats.misses == 136 - 55 + 2);
    EXPECT(stats.regions == 1 && stats.pinned_bytes == 10 * PAGE);
    dowel_cache_release(cache, region);
    tear_down();
}

PROCESS_TEST(remote_rights_match_exactly_and_local_ones_may_be_more, 1)
{
    set_up_plain();
    for (unsigned have = 0; have < 16; have++) {
        struct dowel_region *const region = acquire(cache, pages, 8, have | DOWEL_STABLE);

        EXPECT_EQ(((struct fake_pin *)dowel_region_handle(region))->access, have);
        for (unsigned want = 0; want < 16; want++)
            EXPECT_EQ(is_cached(cache, pages, 8, want),
                      want == have || (want | DOWEL_LOCAL_WRITE) == have);
        dowel_cache_release(cache, region);
        OK(dowel_cache_invalidate(cache, pages, 1));
    }
    tear_down();
}

static void *release_it(void *region)
{
    dowel_cache_release(cache, region);
    return NULL;
}

PROCESS_TEST(invalidate_unpins_the_idle_now_and_the_busy_at_their_last_release, 1)
{
    set_up_plain();
    for (size_t i = 0; i < 4; i++)
        touch(cache, page(i), PAGE, DOWEL_STABLE);

    struct dowel_region *const first = acquire(cache, page(2), PAGE, 0);
    struct dowel_region *const second = acquire(cache, page(2), PAGE, 0);

    OK(dowel_cache_invalidate(cache, page(2) - 1, 2));
    EXPECT(fake.unpins == 1 && stats_of(cache).invalidations == 2);
    EXPECT(is_cached(cache, page(0), PAGE, 0) && is_cached(cache, page(3), PAGE, 0));
    EXPECT(!is_cached(cache, page(2), PAGE, 0));
    FAILS(dowel_cache_destroy(cache), -EBUSY, "in use (1)");
    FAILS(dowel_domain_destroy(fake.domain), -EBUSY, "users (1)");
    dowel_cache_release(cache, first);
    EXPECT_EQ(fake.unpins, 1);
    join_thread(start_thread(release_it, second));
    EXPECT(fake.unpins == 2 && is_cached(cache, page(0), PAGE, 0));
    tear_down();
}

PROCESS_TEST(limits_evict_the_cold_and_never_the_busy, 1)
{
    struct dowel_region *region;

    set_up((struct dowel_domain_ops){0}, 8, 4);

    struct dowel_region *const busy = acquire(cache, page(0), 2 * PAGE, DOWEL_STABLE);

    touch(cache, page(2), PAGE, DOWEL_STABLE);
    for (size_t i = 3; i < 100; i++) {
        EXPECT(is_cached(cache, page(2), PAGE, 0));
        touch(cache, page(i), PAGE, DOWEL_STABLE);
        EXPECT(fake.pins - fake.unpins <= 4);
    }
    FAILS(dowel_cache_acquire(cache, page(200), 9 * PAGE, 0, &region), -ENOMEM, "whole budget");
    EXPECT_EQ(stats_of(cache).regions, 4);
    touch(cache, page(200), 6 * PAGE, DOWEL_STABLE);
    EXPECT_EQ(fake.bytes, 8 * PAGE);
    FAILS(dowel_cache_acquire(cache, page(300), 7 * PAGE, 0, &region), -ENOMEM, "in use");
    EXPECT(is_cached(cache, page(0), PAGE, 0));
    EXPECT_EQ(stats_of(cache).evictions, fake.unpins);
    dowel_cache_release(cache, busy);
    tear_down();
}

PROCESS_TEST(evict_returns_the_bytes_it_unpinned, 1)
{
    set_up_plain();
    for (size_t i = 0; i < 5; i++)
        touch(cache, page(2 * i), 2 * PAGE, DOWEL_STABLE);

    struct dowel_region *const busy = acquire(cache, pages, 1, 0);

    EXPECT_EQ(dowel_cache_evict(cache, 0), 0);
    EXPECT_EQ(dowel_cache_evict(cache, 2 * PAGE + 1), 4 * PAGE);
    EXPECT_EQ(dowel_cache_evict(cache, SIZE_MAX), 4 * PAGE);
    EXPECT_EQ(dowel_cache_evict(cache, SIZE_MAX), 0);
    dowel_cache_release(cache, busy);
    tear_down();
}

PROCESS_TEST(a_pin_that_lacks_memory_evicts_and_other_failures_do_not, 1)
{
    struct dowel_region *region = NULL;

    fake.max_bytes = 10 * PAGE;
    set_up_plain();
    for (size_t i = 0; i < 50; i++)
        touch(cache, page(i), PAGE, DOWEL_STABLE);
    EXPECT_EQ(fake.bytes, 10 * PAGE);
    fake.error = -EPERM;
    FAILS(dowel_cache_acquire(cache, page(100), 8, 0, &region), -EPERM, "not permitted");
    fake.error = 0;
    EXPECT(stats_of(cache).regions == 10 && !is_cached(cache, page(100), 8, 0));
    FAILS(dowel_cache_acquire(cache, page(100), 11 * PAGE, 0, &region), -ENOMEM, "ulimit -l");
    EXPECT(!region && stats_of(cache).pinned_bytes == 0);
    tear_down();
}

PROCESS_TEST(bad_input_leaves_the_cache_whole, 1)
{
    struct dowel_region *region = NULL;

    set_up((struct dowel_domain_ops){.max_len = 8 * PAGE}, 0, 0);
    touch(cache, pages, PAGE, DOWEL_STABLE);
    OK(munmap(page(5), PAGE));
    OK(mprotect(page(7), PAGE, PROT_READ));
    OK(mprotect(page(9), PAGE, PROT_NONE));
    for (unsigned stable = 0; stable <= DOWEL_STABLE; stable += DOWEL_STABLE) {
        FAILS(dowel_cache_acquire(cache, pages, 0, stable, &region), -EINVAL, "length of 0");
        FAILS(dowel_cache_acquire(cache, pages, SIZE_MAX, stable, &region), -ERANGE, "wrap");
        FAILS(dowel_cache_acquire(cache, pages, SIZE_MAX / 2, stable, &region), -EFAULT,
              "address space");
        FAILS(dowel_cache_acquire(cache, page(4), 3 * PAGE, stable, &region), -EFAULT,
              "not mapped");
        FAILS(dowel_cache_acquire(cache, page(6), PAGE + 1, stable | DOWEL_LOCAL_WRITE, &region),
              -EACCES, "writable");
        FAILS(dowel_cache_acquire(cache, page(7), 1, stable | DOWEL_REMOTE_ATOMIC, &region),
              -EACCES, "writable");
        FAILS(dowel_cache_acquire(cache, page(9), 1, stable, &region), -EACCES, "readable");
        FAILS(dowel_cache_acquire(cache, page(10), 9 * PAGE, stable, &region), -E2BIG, "split");
        FAILS(dowel_cache_acquire(cache, pages, 1, stable | 16, &region), -EINVAL, "flags");
        FAILS(dowel_cache_find(cache, NULL, 1, stable, &region), -EINVAL, "addr is NULL");
        FAILS(dowel_cache_find(NULL, pages, 1, stable, &region), -EINVAL, "cache is NULL");
        FAILS(dowel_cache_acquire(cache, pages, 1, stable, NULL), -EINVAL, "region is NULL");
    }
    EXPECT_EQ(dowel_cache_invalidate(cache, pages, 0), -EINVAL);
    EXPECT_EQ(dowel_cache_invalidate(cache, pages, SIZE_MAX), -ERANGE);
    EXPECT(!region && fake.pins == 1 && is_cached(cache, pages, PAGE, 0));
    /* Read-only memory is fine for reading. */
    touch(cache, page(7), PAGE, DOWEL_REMOTE_READ);
    touch(cache, "a constant", 10, 0);
    OK(dowel_cache_invalidate(cache, NULL, SIZE_MAX));
    EXPECT_EQ(fake.bytes, 0);
    tear_down();
}

PROCESS_TEST(a_batch_is_all_or_nothing, 1)
{
    struct iovec buffers[200];
    struct dowel_region *regions[200] = {0};

    set_up_plain();
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = (struct iovec){page(i), i == 150 ? 0 : 8};
    FAILS(dowel_cache_acquire_batch(cache, buffers, 200, 0, regions), -EINVAL, "in buffer 150");
    EXPECT(!regions[0]);
    dowel_cache_evict(cache, SIZE_MAX);
    EXPECT_EQ(fake.bytes, 0);
    OK(dowel_cache_acquire_batch(cache, buffers, 150, 0, regions));
    for (size_t i = 0; i < 150; i++) {
        EXPECT(dowel_region_addr(regions[i]) == page(i));
        dowel_cache_release(cache, regions[i]);
    }
    tear_down();
}

PROCESS_TEST(lower_modes_keep_less_and_say_why, 1)
{
    struct dowel_cache_opts opts = {.size = sizeof(opts), .mode = DOWEL_CACHE_STABLE_ONLY};
    struct dowel_cache *less;
    const char *why;

    set_up_plain();
    OK(dowel_cache_create(fake.domain, &opts, &less));
    touch(less, page(0), 8, 0);
    touch(less, page(1), 8, DOWEL_STABLE);
    EXPECT(fake.bytes == PAGE && stats_of(less).uncached_mode == 1 &&
           !is_cached(cache, page(1), 8, 0));
    OK(dowel_cache_destroy(less));

    setenv("DOWEL_CACHE", "off", 1);
    OK(dowel_cache_create(fake.domain, &opts, &less));
    touch(less, page(1), 8, DOWEL_STABLE);
    EXPECT(fake.bytes == 0 && dowel_cache_get_mode(less, &why) == DOWEL_CACHE_OFF);
    EXPECT(strcmp(why, "DOWEL_CACHE is off") == 0);
    OK(dowel_cache_destroy(less));

    setenv("DOWEL_CACHE", "of", 1);
    FAILS(dowel_cache_create(fake.domain, NULL, &less), -EINVAL, "DOWEL_CACHE is \"of\"");
    opts.mode = 4;
    FAILS(dowel_cache_create(fake.domain, &opts, &less), -EINVAL, "mode 4");
    tear_down();
}

PROCESS_TEST(a_wide_alignment_is_pinned_but_only_named_pages_hit, 1)
{
    set_up((struct dowel_domain_ops){.alignment = 16 * PAGE}, 0, 0);

    char *const block = pages + -(uintptr_t)pages % (16 * PAGE);
    struct dowel_region *const region = acquire(cache, block + PAGE, 8, DOWEL_STABLE);

    EXPECT(dowel_region_addr(region) == block && dowel_region_len(region) == 16 * PAGE);
    EXPECT(is_cached(cache, block + PAGE, PAGE, 0) && !is_cached(cache, block, 8, 0));
    dowel_cache_release(cache, region);
    OK(dowel_cache_invalidate(cache, block + 5 * PAGE, 1));
    EXPECT_EQ(fake.unpins, 1);
    tear_down();
}

PROCESS_TEST(a_device_domain_validates_each_hit, 1)
{
    char *const nowhere = (char *)((uintptr_t)1 << 50);

    set_up((struct dowel_domain_ops){.valid = check_generation,
                                     .alignment = 1,
                                     .flags = DOWEL_DOMAIN_DEVICE},
           0, 0);
    for (int i = 0; i < 10; i++)
        touch(cache, nowhere + 3, 1, 0);
    EXPECT(fake.pins == 1 && fake.bytes == 1);
    fake.generation++;
    touch(cache, nowhere + 3, 1, DOWEL_STABLE);
    EXPECT(fake.pins == 2 && fake.unpins == 1 && stats_of(cache).invalidations == 1);
    tear_down();
}

static void invalidate_first_page(void)
{
    OK(dowel_cache_invalidate(cache, pages, PAGE));
}

static void use_the_cache(void)
{
    fake.on_unpin = NULL;
    touch(cache, page(9), 8, DOWEL_STABLE);
    OK(dowel_cache_invalidate(cache, pages, 1024 * PAGE));
}

PROCESS_TEST(callbacks_may_call_the_cache, 1)
{
    set_up_plain();
    fake.on_pin = invalidate_first_page;

    struct dowel_region *const region = acquire(cache, pages, 8, DOWEL_STABLE);

    EXPECT(!is_cached(cache, pages, 8, 0) && fake.unpins == 0);
    fake.on_pin = NULL;
    fake.on_unpin = use_the_cache;
    dowel_cache_release(cache, region);
    EXPECT_EQ(fake.unpins, 2);
    tear_down();
}

static uint64_t seed;
static struct dowel_region *_Atomic mailboxes[300];

static void stop_using(struct dowel_region *region)
{
    if (region)
        ((struct fake_pin *)dowel_region_handle(region))->users--;
    dowel_cache_release(cache, region);
}

/* Regions pass through mailboxes, so most are released by another thread, and many are held. */
static void *churn(void *index)
{
    uint64_t random = seed + (uintptr_t)index;

    for (int i = 0; i < affordable(100000); i++) {
        const size_t action = random_below(&random, 100);
        char *const addr = page(random_below(&random, 400));
        const size_t len = 1 + random_below(&random, 3 * PAGE);

        if (action == 0) {
            OK(dowel_cache_invalidate(cache, addr, len));
        } else if (action == 1) {
            dowel_cache_evict(cache, len);
        } else if (action == 2) {
            OK(madvise(addr, PAGE, MADV_DONTNEED));
        } else {
            struct dowel_region *const region =
                acquire(cache, addr, len, action % 3 ? DOWEL_STABLE : 0);

            ((struct fake_pin *)dowel_region_handle(region))->users++;
            stop_using(
                action % 2
                    ? region
                    : atomic_exchange(&mailboxes[random_below(&random, COUNT(mailboxes))], region));
        }
    }
    return NULL;
}

PROCESS_TEST(no_region_is_unpinned_in_use_or_left_pinned, 1)
{
    pthread_t threads[4];

    set_up((struct dowel_domain_ops){0}, 0, 400);
    for (uintptr_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(churn, (void *)i);
    for (size_t i = 0; i < COUNT(threads); i++)
        join_thread(threads[i]);
    for (size_t i = 0; i < COUNT(mailboxes); i++)
        stop_using(mailboxes[i]);
    OK(dowel_cache_invalidate(cache, pages, 1024 * PAGE));
    EXPECT_EQ(fake.bytes, 0);
    tear_down();
}

PROCESS_TEST(random_ranges_hit_exactly_when_a_plain_list_says_so, 1)
{
    static struct {
        size_t first, end;
    } list[3000];
    size_t count = 0;

    set_up_plain();
    for (size_t step = 0; step < COUNT(list); step++) {
        const size_t len = 1 + random_below(&seed, (size_t)1 << random_below(&seed, 7));
        const size_t first = random_below(&seed, 1024 - len);
        const bool invalidates = random_below(&seed, 8) == 0;
        bool covered = false;

        for (size_t i = count; i-- > 0;) {
            covered |= list[i].first <= first && first + len <= list[i].end;
            if (invalidates && list[i].first < first + len && first < list[i].end)
                list[i] = list[--count];
        }
        EXPECT_EQ(is_cached(cache, page(first), len * PAGE, 0), covered);
        if (invalidates) {
            OK(dowel_cache_invalidate(cache, page(first), len * PAGE));
        } else if (!covered) {
            touch(cache, page(first), len * PAGE, DOWEL_STABLE);
            list[count].first = first;
            list[count++].end = first + len;
        }
        EXPECT_EQ(fake.pins - fake.unpins, count);
    }
    tear_down();
}

static void invalidate_elsewhere(void)
{
    static int depth;

    EXPECT_EQ(++depth, 1);
    OK(dowel_cache_invalidate(cache, &depth, 1));
    depth--;
}

PROCESS_TEST(a_callback_that_calls_the_cache_does_not_nest_unpins, 1)
{
    set_up_plain();
    fake.on_unpin = invalidate_elsewhere;
    for (size_t i = 0; i < 100; i++)
        touch(cache, page(i), PAGE, DOWEL_STABLE);
    EXPECT_EQ(dowel_cache_evict(cache, SIZE_MAX), 100 * PAGE);
    tear_down();
}

PROCESS_TEST(another_caches_idle_regions_give_way_in_a_full_domain, 1)
{
    fake.max_bytes = 4 * PAGE;
    set_up_plain();

    struct dowel_cache *const other = open_cache(fake.domain, 0, 0);

    for (size_t i = 0; i < 4; i++)
        touch(other, page(i), PAGE, DOWEL_STABLE);
    touch(cache, page(9), 2 * PAGE, DOWEL_STABLE);
    EXPECT_EQ(stats_of(other).regions, 2);
    OK(dowel_cache_destroy(other));
    tear_down();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_range_inside_a_region_hits_and_is_counted),
        cmocka_unit_test(remote_rights_match_exactly_and_local_ones_may_be_more),
        cmocka_unit_test(invalidate_unpins_the_idle_now_and_the_busy_at_their_last_release),
        cmocka_unit_test(limits_evict_the_cold_and_never_the_busy),
        cmocka_unit_test(evict_returns_the_bytes_it_unpinned),
        cmocka_unit_test(a_pin_that_lacks_memory_evicts_and_other_failures_do_not),
        cmocka_unit_test(bad_input_leaves_the_cache_whole),
        cmocka_unit_test(a_batch_is_all_or_nothing),
        cmocka_unit_test(lower_modes_keep_less_and_say_why),
        cmocka_unit_test(a_wide_alignment_is_pinned_but_only_named_pages_hit),
        cmocka_unit_test(a_device_domain_validates_each_hit),
        cmocka_unit_test(callbacks_may_call_the_cache),
        cmocka_unit_test(no_region_is_unpinned_in_use_or_left_pinned),
        cmocka_unit_test(random_ranges_hit_exactly_when_a_plain_list_says_so),
        cmocka_unit_test(a_callback_that_calls_the_cache_does_not_nest_unpins),
        cmocka_unit_test(another_caches_idle_regions_give_way_in_a_full_domain),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
