/* Sizes and counts at the edge of what the machine allows. */
#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "os/memory_limits.h"
#include "support/cgroup.h"

static void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;

    OK(getrlimit(resource, &limit));
    limit.rlim_cur = value;
    OK(setrlimit(resource, &limit));
}

/* The bytes of memory behind all of the job's segments. */
static size_t segment_bytes(void)
{
    DIR *const fds = opendir("/proc/self/fd");
    size_t bytes = 0;

    EXPECT(fds);
    for (const struct dirent *entry; (entry = readdir(fds));) {
        char target[64] = {0};
        struct stat info;

        if (readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1) > 0 &&
            strstr(target, "memfd:dowel") && fstatat(dirfd(fds), entry->d_name, &info, 0) == 0)
            bytes += (size_t)info.st_blocks * 512;
    }
    closedir(fds);
    return bytes;
}

JOB_TEST(memory_is_reserved_at_creation_and_returned_at_the_end, 1)
{
    struct dowel_gmem *const gmem = create(100 * MIB);

    EXPECT(segment_bytes() >= 100 * MIB);
    OK(dowel_gmem_resize(gmem, 20 * MIB));
    EXPECT(segment_bytes() >= 20 * MIB && segment_bytes() < 25 * MIB);
    OK(dowel_gmem_destroy(gmem));
    EXPECT(segment_bytes() < 4 * MIB + nranks * MIB);
    OK(dowel_finalize(world));
    world = NULL;
    EXPECT_EQ(segment_bytes(), 0);
}

static void expect_refused(size_t size, int code, const char *text)
{
    struct dowel_gmem *const gmem = create(8);
    int64_t *const word = dowel_gmem_local(gmem);
    struct dowel_gmem *never = NULL;

    *word = 7;
    FAILS(dowel_gmem_create(world, size, NULL, &never), code, text);
    FAILS(dowel_gmem_resize(gmem, size), code, text);
    EXPECT(never == NULL && dowel_gmem_local(gmem) == word);
    EXPECT_EQ(total_of(gmem), 8 * nranks);
    EXPECT_EQ(read_word(gmem, (size_t)8 * (nranks - 1 - rank)), 7);
    OK(dowel_gmem_destroy(gmem));
}

JOB_TEST(more_than_the_machine_has_is_refused_on_all_ranks, 3)
{
    const size_t ram = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    char half[32];

    expect_refused(rank == 1 ? SIZE_MAX : 8, -ENOMEM, "18446744073709551615 bytes");
    expect_refused(rank == 2 ? (size_t)1 << 46 : 0, -ENOMEM, "70368744177664 bytes");
    /* Only the sum is too much. */
    snprintf(half, sizeof(half), "%zu bytes", ram / 2);
    expect_refused(ram / 2, -ENOMEM, half);
    EXPECT(segment_bytes() < nranks * MIB);
}

JOB_TEST(a_file_size_limit_on_one_rank_is_an_error_and_not_a_signal, 2)
{
    if (rank == 1)
        set_limit(RLIMIT_FSIZE, 16 * MIB);
    expect_refused(32 * MIB, -EFBIG, "ulimit -f");
    EXPECT(segment_bytes() < 4 * MIB + nranks * MIB);
}

static void fail_to_map_on_one_rank(void)
{
    if (rank == 1)
        set_limit(RLIMIT_AS, 256 * MIB);
    expect_refused(rank ? 0 : 300 * MIB, -ENOMEM, "ulimit -v");
}

static void a_rank_that_cannot_map_fails_them_all(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("sanitizers need an unlimited address space");
    if (over_fabric())
        SKIP_BECAUSE("a rank maps no part of another node's");
    run_job(2, fail_to_map_on_one_rank);
}

static void live_in_the_cgroup(void)
{
    enter_cgroup();
    expect_refused(200 * MIB, -ENOMEM, "the cgroup has");

    struct dowel_gmem *const gmem = create(110 * MIB);

    /* There is no room for two of these, and shrinking needs none. */
    OK(dowel_gmem_resize(gmem, 100 * MIB));
    OK(dowel_gmem_destroy(gmem));
}

static void more_than_the_cgroup_has_is_refused(void **state)
{
    (void)state;
    NEED_CGROUP(300 * MIB);
    run_job(2, live_in_the_cgroup);
}

static void use_offsets_past_4_gib(void)
{
    const uint64_t big = 4 * GIB + MIB;
    struct dowel_gmem *const gmem = create(rank ? 64 : big);
    const int64_t pair[2] = {3, 4};
    const struct dowel_dim far = {2, 8, 4 * GIB};

    EXPECT_EQ(dowel_gmem_offset(gmem, 1), big);
    EXPECT_EQ(dowel_gmem_owner(gmem, big - 1), 0);
    if (rank == 1) {
        OK(dowel_put(gmem, big - 8, pair, sizeof(pair)));
        OK(dowel_accumulate_strided(gmem, 0, 8, pair, 1, &far, 1, DOWEL_INT64, NULL, NULL));
        OK(dowel_fetch_add(gmem, 4 * GIB + 8, 10, NULL));
    }
    OK(dowel_sync(gmem));
    EXPECT(read_word(gmem, 8) == 3 && read_word(gmem, 4 * GIB + 8) == 14 &&
           read_word(gmem, big) == 4);
    OK(dowel_barrier(world));
    if (rank == 0) {
        /* One call, and one lock, longer than 32 bits can count. */
        struct dowel_view *const view = obtain(gmem, 0, big, DOWEL_READWRITE | DOWEL_DIRECT);

        EXPECT_EQ(dowel_fetch_add(gmem, big - 8, 1, NULL), -EDEADLK);
        OK(dowel_put(gmem, 0, (char *)dowel_view_data(view) + 8, big - 8));
        OK(dowel_release(view));
        EXPECT(read_word(gmem, 0) == 3 && read_word(gmem, 4 * GIB) == 14 &&
               read_word(gmem, big - 16) == 3);
    }
}

static void sizes_past_4_gib_work(void **state)
{
    struct dw_memory_limits room;

    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer's shadow of 4 GiB is too large and slow");
    if (thinning > 1)
        SKIP_BECAUSE("across nodes, 4 GiB are left to ./dev soak");
    dw_memory_limits_read("/proc", &room);
    for (size_t i = 0; i < DW_MAX_LIMITS; i++)
        if (room.limits[i].left < 5 * GIB)
            SKIP_BECAUSE("less than 5 GiB of memory is available");
    run_job(2, use_offsets_past_4_gib);
}

static int memories;

static void keep_many(void)
{
    const struct dowel_init_opts opts = job_opts();
    static struct dowel_gmem *all[10000];

    set_limit(RLIMIT_NOFILE, 1024);
    OK(dowel_init(&opts, &world));
    for (int i = 0; i < memories; i++) {
        all[i] = create(8 + (size_t)(i % 50) * 128);
        OK(dowel_fetch_add(all[i], dowel_gmem_offset(all[i], i % nranks), i, NULL));
    }
    OK(dowel_barrier(world));
    for (int i = 0; i < memories; i++)
        EXPECT_EQ(read_word(all[i], dowel_gmem_offset(all[i], i % nranks)), i * nranks);
    for (int i = 0; i < memories; i += 2)
        OK(dowel_gmem_destroy(all[i]));
}

static void ten_thousand_memories_fit_in_1024_descriptors(void **state)
{
    (void)state;
    memories = 10000;
    run_processes(2, keep_many);
}

/* More than 64, from where ranks share segments. */
static void seventy_ranks_fit_in_1024_descriptors(void **state)
{
    (void)state;
    memories = 70;
    run_processes(70, keep_many);
}

static rlim_t file_limit;

static void work_under_the_file_limit(void)
{
    const struct dowel_init_opts opts = job_opts();

    /* Where the first rank has none, the others share its segments all the same. */
    if (rank || file_limit < GIB)
        set_limit(RLIMIT_FSIZE, file_limit);
    OK(dowel_init(&opts, &world));

    struct dowel_gmem *const gmem = create(4 * KIB);

    /* Their locks lie in the last pieces of the control segment. */
    if (rank >= nranks - 2) {
        struct dowel_view *const view = obtain(gmem, 0, total_of(gmem), DOWEL_READWRITE);

        for (int i = 0; i < nranks; i++)
            ((int64_t *)dowel_view_data(view))[(size_t)i * 512] += i;
        OK(dowel_release(view));
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(*(int64_t *)dowel_gmem_local(gmem), 2 * rank);
    if (file_limit < GIB)
        expect_refused(rank == nranks - 1 ? file_limit + 1 : 0, -EFBIG, "ulimit -f");
    OK(dowel_finalize(world));
    world = NULL;
}

static void a_file_size_limit_counts_only_each_ranks_own_parts(void **state)
{
    (void)state;
    file_limit = 4 * MIB;
    run_processes(thinning > 1 ? 3 : 66, work_under_the_file_limit);
    file_limit = 100 * GIB;
    run_processes(thinning > 1 ? 3 : 66, work_under_the_file_limit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_reserved_at_creation_and_returned_at_the_end),
        cmocka_unit_test(more_than_the_machine_has_is_refused_on_all_ranks),
        cmocka_unit_test(a_file_size_limit_on_one_rank_is_an_error_and_not_a_signal),
        cmocka_unit_test(a_file_size_limit_counts_only_each_ranks_own_parts),
        cmocka_unit_test(a_rank_that_cannot_map_fails_them_all),
        cmocka_unit_test_teardown(more_than_the_cgroup_has_is_refused, remove_cgroup),
        cmocka_unit_test(sizes_past_4_gib_work),
        cmocka_unit_test(ten_thousand_memories_fit_in_1024_descriptors),
        cmocka_unit_test(seventy_ranks_fit_in_1024_descriptors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
