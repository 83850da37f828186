/* The any-size pool, on a domain that only counts. */
#include <sys/wait.h>

#include "support/fake_domain.h"
#include "support/job.h"

static struct dowel_pool *pool;
static struct fake fakes[3];

static void set_up(size_t arena_size, size_t max_bytes)
{
    const struct dowel_pool_opts opts = {
        .size = sizeof(opts), .arena_size = arena_size, .max_bytes = max_bytes};

    OK(dowel_pool_create(&opts, &pool));
    for (size_t i = 0; i < COUNT(fakes); i++)
        fake_open(&fakes[i], (struct dowel_domain_ops){.max_len = i == 2 ? 256 * KIB : 0});
}

static void tear_down(void)
{
    OK(dowel_pool_destroy(pool));
    for (size_t i = 0; i < COUNT(fakes); i++)
        fake_close(&fakes[i]);
}

static char *alloc(size_t len, size_t alignment)
{
    void *block = NULL;

    OK(dowel_pool_alloc(pool, len, alignment, &block));
    EXPECT((uintptr_t)block % 64 == 0 && (!alignment || (uintptr_t)block % alignment == 0));
    return block;
}

static struct dowel_pool_stats stats(void)
{
    struct dowel_pool_stats now = {.size = sizeof(now)};

    OK(dowel_pool_query(pool, &now));
    return now;
}

static void expect_pinned(const char *addr, const struct fake *fake)
{
    const struct dowel_region *region;

    OK(dowel_pool_region(pool, addr, fake->domain, &region));

    const struct fake_pin *const pin = dowel_region_handle(region);

    EXPECT(pin->addr <= addr && addr < pin->addr + pin->len && pin->access == DOWEL_REMOTE_READ);
}

PROCESS_TEST(each_arena_is_pinned_once_in_every_domain_early_or_late, 1)
{
    const struct dowel_region *region;
    char *blocks[40];

    set_up(MIB, 0);
    OK(dowel_pool_attach(pool, &fakes[0].domain, 1, DOWEL_REMOTE_READ));
    for (size_t i = 0; i < COUNT(blocks); i++) {
        if (i == 20)
            OK(dowel_pool_attach(pool, &fakes[1].domain, 1, DOWEL_REMOTE_READ));
        blocks[i] = alloc(i == 7 ? 5 * MIB : 128 * KIB, 0);
    }
    EXPECT(stats().arenas == 6 && fakes[0].pins == 6 && fakes[1].pins == 6);
    for (size_t i = 0; i < COUNT(blocks); i++)
        for (size_t j = 0; j < 2; j++)
            expect_pinned(blocks[i] + (i == 7 ? 5 * MIB : 128 * KIB) - 1, &fakes[j]);
    EXPECT_EQ(dowel_pool_region(pool, blocks, fakes[0].domain, &region), -ENOENT);
    FAILS(dowel_pool_region(pool, blocks[0], fakes[2].domain, &region), -ENOENT, "not attached");
    FAILS(dowel_pool_attach(pool, &fakes[1].domain, 1, 0), -EEXIST, "already");
    EXPECT_EQ(dowel_domain_destroy(fakes[0].domain), -EBUSY);
    FAILS(dowel_pool_destroy(pool), -EBUSY, "still in use");

    for (size_t i = 1; i < COUNT(blocks); i++)
        OK(dowel_pool_free(pool, blocks[i]));
    EXPECT_EQ(dowel_pool_trim(pool), 9 * MIB);
    EXPECT(fakes[1].bytes == MIB && stats().used_bytes == 128 * KIB &&
           stats().peak_arena_bytes == 10 * MIB);
    OK(dowel_pool_free(pool, blocks[0]));
    tear_down();
}

PROCESS_TEST(an_attach_that_fails_midway_undoes_only_its_own_pins, 1)
{
    set_up(128 * KIB, 0);
    OK(dowel_pool_attach(pool, &fakes[0].domain, 1, DOWEL_REMOTE_READ));

    struct dowel_domain *const late[] = {fakes[1].domain, fakes[2].domain};
    char *const blocks[] = {alloc(128 * KIB, 0), alloc(128 * KIB, 0), alloc(128 * KIB, 0)};
    void *never;

    fakes[2].max_bytes = 256 * KIB;
    FAILS(dowel_pool_attach(pool, late, 2, DOWEL_REMOTE_READ), -ENOMEM, "cannot pin");
    EXPECT(fakes[0].unpins == 0 && fakes[1].pins == 3 && fakes[1].bytes == 0 &&
           fakes[2].bytes == 0);
    fakes[2].max_bytes = 0;
    OK(dowel_pool_attach(pool, late, 2, DOWEL_REMOTE_READ));
    FAILS(dowel_pool_alloc(pool, MIB, 0, &never), -E2BIG, "pins at once");
    EXPECT(fakes[0].bytes == 384 * KIB && fakes[1].bytes == 384 * KIB);
    for (size_t i = 0; i < COUNT(blocks); i++)
        OK(dowel_pool_free(pool, blocks[i]));
    tear_down();
}

PROCESS_TEST(arenas_shrink_to_what_a_domain_allows, 1)
{
    set_up(0, 0);
    fakes[2].max_bytes = 100 * KIB;
    OK(dowel_pool_attach(pool, &fakes[2].domain, 1, 0));
    OK(dowel_pool_free(pool, alloc(1000, 0)));
    EXPECT_EQ(stats().arena_bytes, 64 * KIB);
    tear_down();
}

static void *fill_and_free(void *unused)
{
    static char *blocks[MIB / 64];
    size_t count = 0;

    while (count < COUNT(blocks))
        blocks[count++] = alloc(64, 0);
    while (count)
        OK(dowel_pool_free(pool, blocks[--count]));
    return unused;
}

PROCESS_TEST(the_limit_holds_and_all_freed_space_serves_a_larger_block, 1)
{
    void *never = NULL;

    set_up(256 * KIB, MIB);
    OK(dowel_pool_free(pool, alloc(1, 0)));
    join_thread(start_thread(fill_and_free, NULL));

    char *const whole = alloc(MIB, 0);

    FAILS(dowel_pool_alloc(pool, 1, 0, &never), -ENOMEM, "limit of 1048576");
    EXPECT(!never && stats().peak_arena_bytes == MIB);
    OK(dowel_pool_free(pool, whole));
    tear_down();
}

enum { CRUMBS = 32 };

static void *free_crumbs(void *crumbs)
{
    for (size_t i = 0; i < CRUMBS; i++)
        OK(dowel_pool_free(pool, ((char **)crumbs)[i]));
    return NULL;
}

PROCESS_TEST(scattered_blocks_that_another_thread_keeps_do_not_make_it_grow, 1)
{
    char *crumbs[CRUMBS];
    char *between[CRUMBS];

    set_up(2 * MIB, 0);
    for (size_t i = 0; i < CRUMBS; i++) {
        crumbs[i] = alloc(4 * KIB, 0);
        between[i] = alloc(60 * KIB, 0);
    }
    join_thread(start_thread(free_crumbs, (void *)crumbs));
    for (size_t i = 0; i < CRUMBS; i++)
        OK(dowel_pool_free(pool, between[i]));
    OK(dowel_pool_free(pool, alloc(MIB, 0)));
    EXPECT_EQ(stats().peak_arena_bytes, 2 * MIB);
    tear_down();
}

PROCESS_TEST(bad_frees_and_requests_are_refused_and_harm_nothing, 1)
{
    static const size_t lens[] = {1, 5000, 2 * MIB};
    _Alignas(64) char foreign[64];
    struct dowel_pool *other;
    void *block;

    set_up(0, 0);
    OK(dowel_pool_create(NULL, &other));
    for (size_t i = 0; i < COUNT(lens); i++) {
        char *const kept = memset(alloc(lens[i], 0), 7, lens[i]);
        char *const freed = alloc(lens[i], 0);

        OK(dowel_pool_free(pool, freed));
        FAILS(dowel_pool_free(pool, freed), -EINVAL, "freed already");
        FAILS(dowel_pool_free(pool, kept + 1), -EINVAL, "not the start");
        FAILS(dowel_pool_free(pool, kept + 64), -EINVAL, "not the start");
        FAILS(dowel_pool_free(other, kept), -EINVAL, "not in this pool");
        dowel_pool_trim(pool);
        EXPECT_EQ(dowel_pool_free(pool, freed), -EINVAL);
        expect_filled(kept, lens[i], 7);
        OK(dowel_pool_free(pool, kept));
    }
    FAILS(dowel_pool_free(pool, foreign), -EINVAL, "not in this pool");
    FAILS(dowel_pool_free(pool, (void *)~(uintptr_t)63), -EINVAL, "not in this pool");
    OK(dowel_pool_free(pool, NULL));
    FAILS(dowel_pool_alloc(pool, 0, 0, &block), -EINVAL, "length is 0");
    FAILS(dowel_pool_alloc(pool, 8, 48, &block), -EINVAL, "alignment 48");
    FAILS(dowel_pool_alloc(pool, 8, 4 * MIB, &block), -EINVAL, "alignment 4194304");
    FAILS(dowel_pool_alloc(pool, SIZE_MAX, 0, &block), -ENOMEM, "18446744073709551615");
    FAILS(dowel_pool_alloc(NULL, 8, 0, &block), -EINVAL, "pool is NULL");
    OK(dowel_pool_destroy(other));
    FAILS(dowel_pool_create(&(struct dowel_pool_opts){sizeof(struct dowel_pool_opts), 0, 100, 0},
                            &other),
          -EINVAL, "100 bytes");
    tear_down();
}

PROCESS_TEST(huge_pages_are_used_or_done_without, 1)
{
    const struct dowel_pool_opts opts = {
        .size = sizeof(opts), .arena_size = 1, .flags = DOWEL_POOL_HUGE_PAGES};

    OK(dowel_pool_create(&opts, &pool));

    char *const block = memset(alloc(MIB, 2 * MIB), 1, MIB);

    EXPECT_EQ(stats().arena_bytes, 2 * MIB);
    /* The guest reserves some. */
    EXPECT(!getenv("DOWEL_TEST_GUEST") || stats().huge_bytes == 2 * MIB);
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
}

static void fork_and_allocate(void)
{
    void *block;
    int status;

    set_up(0, 0);
    OK(dowel_pool_attach(pool, &fakes[0].domain, 1, 0));
    OK(dowel_pool_free(pool, alloc(8, 0)));
    if (fork() == 0) {
        FAILS(dowel_pool_alloc(pool, 8, 0, &block), -EPERM, "forked child");
        OK(dowel_pool_destroy(pool));
        _exit(fakes[0].unpins != 0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
    tear_down();
}

static void a_forked_child_gets_no_block_and_unpins_nothing(void **state)
{
    (void)state;
    if (getenv("DOWEL_TEST_QEMU_USER"))
        SKIP_BECAUSE("qemu-user accepts MADV_WIPEONFORK, and ignores it");
    run_processes(1, fork_and_allocate);
}

static uint64_t seed;

struct filled {
    size_t len;
    unsigned char byte;
};

static struct filled *_Atomic slots[500];
static _Atomic size_t live;
static _Atomic size_t most_live;

/* The ends and the middle are enough to show an overlap, given how many blocks come and go. */
static void check_and_free(struct filled *block)
{
    if (!block)
        return;

    const unsigned char *const bytes = (void *)block;

    EXPECT(bytes[block->len / 2] == block->byte && bytes[block->len - 1] == block->byte);
    if (block->len < 4096)
        expect_filled(block + 1, block->len - sizeof(*block), block->byte);
    live -= block->len;
    OK(dowel_pool_free(pool, block));
}

static void *churn(void *index)
{
    uint64_t random = seed + (uintptr_t)index;

    for (int i = 0; i < affordable(30000); i++) {
        const size_t len = 40 + random_below(&random, (size_t)1 << random_below(&random, 22));
        char *const block =
            alloc(len, random_below(&random, 8) ? 0 : (size_t)1 << random_below(&random, 17));
        const unsigned char byte = (unsigned char)random_next(&random);

        memset(block, byte, len < 4096 ? len : 0);
        block[len / 2] = block[len - 1] = (char)byte;
        *(struct filled *)(void *)block = (struct filled){len, byte};
        const size_t now_live = atomic_fetch_add(&live, len) + len;

        if (now_live > atomic_load(&most_live))
            most_live = now_live;
        expect_pinned(block + len - 1, &fakes[0]);
        check_and_free(atomic_exchange(&slots[random_below(&random, COUNT(slots))], (void *)block));
        if (i % 1000 == 0)
            dowel_pool_trim(pool);
    }
    return NULL;
}

static void churn_on(size_t count)
{
    pthread_t threads[4];

    set_up(0, 0);
    OK(dowel_pool_attach(pool, &fakes[0].domain, 1, DOWEL_REMOTE_READ));
    for (uintptr_t i = 0; i < count; i++)
        threads[i] = start_thread(churn, (void *)i);
    for (size_t i = 0; i < count; i++)
        join_thread(threads[i]);
    EXPECT(stats().used_bytes >= live && stats().used_bytes <= live + live / 8 + 64 * COUNT(slots));
    /* Half as much again, and what the threads keep to themselves. */
    EXPECT(stats().peak_arena_bytes <= most_live * 3 / 2 + count * 4 * MIB);
    for (size_t i = 0; i < COUNT(slots); i++)
        check_and_free(slots[i]);
    dowel_pool_trim(pool);
    EXPECT_EQ(stats().arenas, 0);
    tear_down();
}

PROCESS_TEST(random_blocks_never_overlap_and_waste_is_bounded, 1)
{
    churn_on(1);
}

PROCESS_TEST(the_same_when_other_threads_free_and_trim, 1)
{
    churn_on(4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_arena_is_pinned_once_in_every_domain_early_or_late),
        cmocka_unit_test(an_attach_that_fails_midway_undoes_only_its_own_pins),
        cmocka_unit_test(arenas_shrink_to_what_a_domain_allows),
        cmocka_unit_test(the_limit_holds_and_all_freed_space_serves_a_larger_block),
        cmocka_unit_test(scattered_blocks_that_another_thread_keeps_do_not_make_it_grow),
        cmocka_unit_test(bad_frees_and_requests_are_refused_and_harm_nothing),
        cmocka_unit_test(huge_pages_are_used_or_done_without),
        cmocka_unit_test(a_forked_child_gets_no_block_and_unpins_nothing),
        cmocka_unit_test(random_blocks_never_overlap_and_waste_is_bounded),
        cmocka_unit_test(the_same_when_other_threads_free_and_trim),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
