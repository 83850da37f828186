/* Reading memory limits, from a made-up /proc and cgroup tree. */
#include "os/memory_limits.h"

#include <ftw.h>
#include <sys/stat.h>

#include "support/job.h"

static char root[64];

static void write_file(const char *name, const char *format, ...)
{
    char path[256];
    va_list args;

    snprintf(path, sizeof(path), "%s/%s", root, name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }

    FILE *const file = fopen(path, "w");

    assert_non_null(file);
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    fclose(file);
}

static int make_root(void **state)
{
    (void)state;
    snprintf(root, sizeof(root), "/tmp/dowel-limits-XXXXXX");
    assert_non_null(mkdtemp(root));
    write_file("meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable:     500 kB\n");
    return 0;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void version_2_counts_each_limited_level_and_not_the_page_cache(void **state)
{
    struct dw_memory_limits memory;

    (void)state;
    write_file("self/cgroup", "0::/job/step/task\n");
    write_file("self/mountinfo",
               "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / %s/cg rw shared:9 - cgroup2 none rw\n",
               root);
    write_file("cg/job/memory.max", "10000\n");
    write_file("cg/job/memory.current", "7000\n");
    write_file("cg/job/memory.stat", "anon 1\ninactive_file 1000\nactive_file 500\n");
    write_file("cg/job/step/memory.max", "max\n");
    write_file("cg/job/step/task/memory.max", "100\n");
    write_file("cg/job/step/task/memory.current", "130\n");

    dw_memory_limits_read(root, &memory);
    assert_int_equal(memory.limits[0].left, 500 * KIB);
    assert_int_equal(memory.limits[1].left, 0);
    assert_int_equal(memory.limits[2].left, 4500);
    assert_int_not_equal(memory.limits[1].id, memory.limits[2].id);
    assert_int_equal(memory.limits[3].id, 0);
}

static void version_1_is_found_below_a_containers_root(void **state)
{
    struct dw_memory_limits memory;

    (void)state;
    write_file("self/cgroup", "5:cpu:/other\n4:hugetlb,memory:/box/a\n0::/\n");
    write_file("self/mountinfo",
               "2 1 0:2 /box/a %s/cpu rw - cgroup none rw,cpu\n"
               "3 1 0:3 /box/a %s/memory rw - cgroup none rw,hugetlb,memory\n",
               root, root);
    write_file("memory/memory.limit_in_bytes", "9000\n");
    write_file("memory/memory.usage_in_bytes", "2000\n");
    write_file("memory/memory.stat", "active_file 7\ntotal_active_file 300\n");

    dw_memory_limits_read(root, &memory);
    assert_int_equal(memory.limits[1].left, 7300);
    assert_int_equal(memory.limits[2].id, 0);
}

static void unreadable_files_leave_only_the_machines_limit(void **state)
{
    struct dw_memory_limits memory;

    (void)state;
    write_file("meminfo", "MemAvailable: soon\n");
    write_file("self/cgroup", "nonsense\n0::/a\n");
    write_file("self/mountinfo", "short - cgroup2\n - \n");

    dw_memory_limits_read(root, &memory);
    assert_int_equal(memory.limits[0].left, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    assert_int_equal(memory.limits[1].id, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(version_2_counts_each_limited_level_and_not_the_page_cache,
                                        make_root, remove_root),
        cmocka_unit_test_setup_teardown(version_1_is_found_below_a_containers_root, make_root,
                                        remove_root),
        cmocka_unit_test_setup_teardown(unreadable_files_leave_only_the_machines_limit, make_root,
                                        remove_root),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
