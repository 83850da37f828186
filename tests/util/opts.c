/* Options whose size was left 0 are all zero, or refused. */
#include <sys/mman.h>

#include "support/fake_domain.h"
#include "support/job.h"

static struct fake fake;

static int try_init(const void *opts)
{
    struct dowel_team *team;
    const int err = dowel_init(opts, &team);

    return err ? err : dowel_finalize(team);
}

static int try_gmem(const void *opts)
{
    struct dowel_gmem *gmem;
    const int err = dowel_gmem_create(world, 8, opts, &gmem);

    return err ? err : dowel_gmem_destroy(gmem);
}

static int try_cache(const void *opts)
{
    struct dowel_cache *cache;
    const int err = dowel_cache_create(fake.domain, opts, &cache);

    return err ? err : dowel_cache_destroy(cache);
}

static int try_pool(const void *opts)
{
    struct dowel_pool *pool;
    const int err = dowel_pool_create(opts, &pool);

    return err ? err : dowel_pool_destroy(pool);
}

static int try_banks(const void *opts)
{
    struct dowel_banks *banks;

    return dowel_banks_create(opts, &banks);
}

static int try_domain(const void *ops)
{
    struct dowel_domain *domain;

    return dowel_domain_create(ops, NULL, &domain);
}

static int try_gpu(const void *opts)
{
    struct dowel_gpu *gpu;
    const int err = dowel_gpu_create(opts, &gpu);

    return err ? err : dowel_gpu_destroy(gpu);
}

/* An old program's struct has the size that was released, and may end at an unreadable page. */
static void expect_strict(int (*try)(const void *), size_t size, size_t released, bool has_defaults)
{
    char *const end = map_pages(NULL, 2 * PAGE) + PAGE;

    OK(mprotect(end, PAGE, PROT_NONE));
    EXPECT(try(end - released) == 0 || !has_defaults);
    for (char *byte = end - size + sizeof(size_t); byte < end; byte++) {
        *byte = 1;
        FAILS(try(end - size), -EINVAL, "size is 0");
        *byte = 0;
    }
}

JOB_TEST(every_byte_of_every_struct_counts, 1)
{
    fake_open(&fake, (struct dowel_domain_ops){0});
    expect_strict(try_gmem, sizeof(struct dowel_gmem_opts), 24, true);
    expect_strict(try_cache, sizeof(struct dowel_cache_opts), 32, true);
    expect_strict(try_pool, sizeof(struct dowel_pool_opts), 32, true);
    expect_strict(try_banks, sizeof(struct dowel_banks_opts), 80, false);
    expect_strict(try_domain, sizeof(struct dowel_domain_ops), 80, false);
    expect_strict(try_gpu, sizeof(struct dowel_gpu_opts), 40, false);
    fake_close(&fake);
    OK(dowel_finalize(world));
    world = NULL;
    expect_strict(try_init, sizeof(struct dowel_init_opts), 48, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_byte_of_every_struct_counts)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
