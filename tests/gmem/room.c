/* What a creation takes of the machine: pages, page tables, and where they lie. A rank that met the
 * OOM killer would fail its job. */
#include <sched.h>
#include <sys/mman.h>

#include "job/job.h"
#include "support/cgroup.h"

enum { COLLAPSE = 25 };

static bool no_huge_pages;
static unsigned numa_node;

int __real_madvise(void *addr, size_t len, int advice);
__typeof__(__real_madvise) __wrap_madvise;
int __wrap_getcpu(unsigned *cpu, unsigned *node);

/* As a kernel does that has none. */
int __wrap_madvise(void *addr, size_t len, int advice)
{
    if (!no_huge_pages || (advice != COLLAPSE && advice != MADV_HUGEPAGE))
        return __real_madvise(addr, len, advice);
    errno = EINVAL;
    return -1;
}

int __wrap_getcpu(unsigned *cpu, unsigned *node)
{
    if (cpu)
        *cpu = 0;
    *node = numa_node;
    return 0;
}

static void touch_all(struct dowel_gmem *gmem)
{
    for (uint64_t at = 0; at < total_of(gmem); at += MIB)
        EXPECT_EQ(read_word(gmem, at), 0);
}

static int64_t sum_of(int64_t value)
{
    OK(dowel_allreduce(world, &value, &value, 1, DOWEL_INT64, DOWEL_SUM));
    return value;
}

static void create_on_two_teams(size_t size, int least, int most)
{
    struct dowel_team *half;

    OK(dowel_team_split(world, rank % 2, 0, &half));
    for (int round = 0; round < 3; round++) {
        struct dowel_gmem *gmem;

        OK(dowel_barrier(world));

        const int err = dowel_gmem_create(half, size, NULL, &gmem);
        const int64_t teams = sum_of(err == 0) / 2;

        EXPECT(err == 0 || err == -ENOMEM);
        EXPECT(teams >= least && teams <= most);
        if (!err)
            OK(dowel_gmem_destroy(gmem));
    }
}

static void compete(void)
{
    enter_cgroup();
    /* Nodes share no accounts, so both teams may be refused there. */
    create_on_two_teams(60 * MIB, over_fabric() ? 0 : 1, 1);
    create_on_two_teams(over_fabric() ? 20 * MIB : 40 * MIB, 2, 2);
}

static void of_two_teams_at_once_as_many_succeed_as_fit(void **state)
{
    (void)state;
    NEED_CGROUP(200 * MIB);
    run_job(4, compete);
    if (!HAVE_FABRIC)
        return;
    ranks_per_node = 1;
    run_job(4, compete);
    ranks_per_node = 0;
}

/* Write-only views are not touched until all are open, so their pages must be taken before. */
static void view_too_much(void)
{
    struct dowel_view *views[64];
    size_t count = 0;
    int err;

    enter_cgroup();

    struct dowel_gmem *const gmem = create(20 * MIB);

    FAILS(dowel_obtain(gmem, 0, 80 * MIB, DOWEL_READONLY, views), -ENOMEM, "the cgroup has");
    OK(dowel_barrier(world));
    err = dowel_obtain(gmem, 0, 33 * MIB, DOWEL_READONLY, views);
    EXPECT(err == 0 || err == -ENOMEM);
    EXPECT(sum_of(err == 0) <= 1);
    if (!err)
        OK(dowel_release(views[0]));
    OK(dowel_barrier(world));
    if (rank == 0) {
        while (!(err = dowel_obtain(gmem, 0, 6 * MIB, DOWEL_WRITEONLY, &views[count])))
            EXPECT(++count < COUNT(views));
        FAILS(err, -ENOMEM, "the cgroup has");
        EXPECT(count >= 4);
        for (size_t i = 0; i < count; i++)
            memset(dowel_view_data(views[i]), 1, 6 * MIB);
        while (count)
            OK(dowel_release(views[--count]));
    }
    OK(dowel_barrier(world));
}

static void a_view_whose_copy_does_not_fit_is_refused(void **state)
{
    (void)state;
    NEED_CGROUP(140 * MIB);
    run_job(4, view_too_much);
}

static size_t part_size;

/* Nothing is touched until the last creation, so the earlier ones' tables do not exist yet. */
static void fill_and_touch(void)
{
    struct dowel_gmem *all[64];
    size_t count = 0;
    int err;

    enter_cgroup();
    while (!(err = dowel_gmem_create(world, part_size, NULL, &all[count])))
        EXPECT(++count < COUNT(all));
    FAILS(err, -ENOMEM, "the cgroup has");
    EXPECT(count * part_size * (size_t)nranks >= 200 * MIB);
    while (count)
        touch_all(all[--count]);
    OK(dowel_barrier(world));
}

static void every_ranks_page_tables_are_counted(void **state)
{
    (void)state;
    NEED_CGROUP(512 * MIB);
    no_huge_pages = true;
    part_size = 256 * KIB;
    run_job(48, fill_and_touch);
    /* The pages alone would fit twice. */
    part_size = 5 * MIB;
    run_job(48, fill_and_touch);
    no_huge_pages = false;
}

static size_t table_bytes(void)
{
    FILE *const file = fopen("/proc/self/status", "r");
    size_t kib = 0;
    char line[256];

    EXPECT(file);
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "VmPTE:", 6) == 0)
            kib = strtoul(line + 6, NULL, 10);
    fclose(file);
    return kib * KIB;
}

static void touch_large_parts(void)
{
    struct dowel_gmem *const gmem = create(64 * MIB);
    const size_t before = table_bytes();
    const size_t small = total_of(gmem) / 512;

    touch_all(gmem);
    /* What it counts covers what it takes, and both are far below what small pages need. */
    EXPECT(table_bytes() - before <= world->job->tables_promised);
    EXPECT(world->job->tables_promised < small / 4);
    OK(dowel_gmem_destroy(gmem));
    EXPECT_EQ(world->job->tables_promised, (size_t)nranks * 4 * KIB);
}

static bool kernel_collapses_shared_memory(void)
{
    const int fd = memfd_create("probe", 0);
    char *const wide = map_pages(NULL, 4 * MIB);
    char *const page = wide + -(uintptr_t)wide % (2 * MIB);

    OK(ftruncate(fd, 2 * MIB));
    EXPECT(mmap(page, 2 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == page);
    *page = 1;

    const bool collapses = getpagesize() == 4096 && madvise(page, 2 * MIB, COLLAPSE) == 0;

    munmap(wide, 4 * MIB);
    close(fd);
    return collapses;
}

static void large_parts_have_huge_pages_in_every_rank(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer's shadow memory has page tables too");
    if (!kernel_collapses_shared_memory())
        SKIP_BECAUSE("this kernel gives shared memory no huge pages");
    run_job(3, touch_large_parts);
}

JOB_TEST(a_rank_that_has_moved_reuses_no_pages_from_its_old_numa_node, 1)
{
    const struct dw_heap *const heap = &world->job->heap;

    OK(dowel_gmem_destroy(create(2 * MIB)));
    OK(dowel_gmem_destroy(create(8)));
    EXPECT(heap->backed >= 2 * MIB);
    numa_node = 1;
    create(8);
    EXPECT_EQ(heap->backed, 64 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(of_two_teams_at_once_as_many_succeed_as_fit, remove_cgroup),
        cmocka_unit_test_teardown(a_view_whose_copy_does_not_fit_is_refused, remove_cgroup),
        cmocka_unit_test_teardown(every_ranks_page_tables_are_counted, remove_cgroup),
        cmocka_unit_test(large_parts_have_huge_pages_in_every_rank),
        cmocka_unit_test(a_rank_that_has_moved_reuses_no_pages_from_its_old_numa_node),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
