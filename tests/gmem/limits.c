/* Sizes and counts at the edge of what the machine allows. */
#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/room.h"
#include "support/job.h"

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

static char cgroup[512];

static bool write_setting(const char *name, size_t value)
{
    char path[600];

    snprintf(path, sizeof(path), "%s/%s", cgroup, name);

    FILE *const file = fopen(path, "r+");

    return file && (fprintf(file, "%zu\n", value) > 0) + (fclose(file) == 0) == 2;
}

/* Below the test's own cgroup, so that it only tightens the limits. */
static bool make_cgroup(size_t limit)
{
    FILE *const file = fopen("/proc/self/cgroup", "r");
    bool made = false;
    char line[400];

    while (file && !made && fgets(line, sizeof(line), file)) {
        const char *const old = strstr(line, ":memory:");

        line[strcspn(line, "\n")] = '\0';
        if (!old && strncmp(line, "0::", 3) != 0)
            continue;
        snprintf(cgroup, sizeof(cgroup), "/sys/fs/cgroup%s%s/dowel-test-%d", old ? "/memory" : "",
                 old ? old + 8 : line + 3, (int)getpid());
        if (mkdir(cgroup, 0755))
            continue;
        made = write_setting(old ? "memory.limit_in_bytes" : "memory.max", limit);
        if (!made)
            rmdir(cgroup);
    }
    if (file)
        fclose(file);
    return made;
}

static int remove_cgroup(void **state)
{
    (void)state;
    rmdir(cgroup);
    return 0;
}

static void live_in_the_cgroup(void)
{
    EXPECT(write_setting("cgroup.procs", (size_t)getpid()));
    expect_refused(200 * MIB, -ENOMEM, "the cgroup has");

    struct dowel_gmem *const gmem = create(110 * MIB);

    /* There is no room for two of these, and shrinking needs none. */
    OK(dowel_gmem_resize(gmem, 100 * MIB));
    OK(dowel_gmem_destroy(gmem));
}

static void more_than_the_cgroup_has_is_refused(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer's shadow memory would count against the limit");
    if (!make_cgroup(300 * MIB))
        SKIP_BECAUSE("this user cannot create a memory cgroup");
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
    struct dw_room room;

    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer's shadow of 4 GiB is too large and slow");
    if (thinning > 1)
        SKIP_BECAUSE("across nodes, 4 GiB are left to ./dev soak");
    dw_room_measure("/proc", &room);
    for (size_t i = 0; i < DW_ROOM_LIMITS; i++)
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_reserved_at_creation_and_returned_at_the_end),
        cmocka_unit_test(more_than_the_machine_has_is_refused_on_all_ranks),
        cmocka_unit_test(a_file_size_limit_on_one_rank_is_an_error_and_not_a_signal),
        cmocka_unit_test(a_rank_that_cannot_map_fails_them_all),
        cmocka_unit_test_teardown(more_than_the_cgroup_has_is_refused, remove_cgroup),
        cmocka_unit_test(sizes_past_4_gib_work),
        cmocka_unit_test(ten_thousand_memories_fit_in_1024_descriptors),
        cmocka_unit_test(seventy_ranks_fit_in_1024_descriptors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
