/* Fails each allocation and system call in turn, each in new processes. A call must then work or
 * say why not, a second life must work, and the process must hold no more than it would have.
 * ASan's build also finds leaked blocks. */
#include <sys/mman.h>

#include "faults.h"
#include "holdings.h"
#include "support/fake_domain.h"
#include "support/job.h"

static struct trial {
    long nth;
    int victim;
    const char *struck;
    bool reported;
    long descriptors[2]; /* With no fault. */
    long mapped[2];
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

static void fail_each_call(bool (*chosen)(void), int count)
{
    /* TSan starts slowly, and finds no leaks. */
    const long stride = UNDER_TSAN && count > 1 ? 5 : 1;

    life = chosen;
    for (trial->victim = 0; trial->victim < count; trial->victim++) {
        long errors = 0;

        for (trial->nth = 0; trial->nth <= stride || trial->struck; trial->nth += stride) {
            run_processes(count, live_twice);
            errors += trial->reported;
        }
        print_error("\n%ld calls failed in turn; %ld gave an error\n", trial->nth / stride - 2,
                    errors);
        assert_true(errors >= 4);
    }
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(through_the_life_of_a_cache),
        cmocka_unit_test(through_the_life_of_a_pool),
        cmocka_unit_test(through_the_life_of_a_job),
    };

    trial = shared_alloc(sizeof(*trial));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
