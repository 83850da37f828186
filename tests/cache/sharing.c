/* What the cache leaves to the rest of the process, and to the user's other processes. */
#include <dirent.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "oracle.h"

static struct fake fake;

/* The watched mappings that overlap a range. */
static size_t count_watched(const char *addr, size_t len)
{
    FILE *const file = fopen("/proc/self/smaps", "r");
    bool overlaps = false;
    size_t count = 0;
    char line[512];

    while (fgets(line, sizeof(line), file)) {
        char *rest;
        const uintptr_t lo = strtoull(line, &rest, 16);

        if (*rest == '-')
            overlaps = lo < (uintptr_t)addr + len && (uintptr_t)addr < strtoull(rest + 1, NULL, 16);
        count += overlaps && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " uw");
    }
    fclose(file);
    return count;
}

/* Between pages that keep it from merging with a neighbour. */
static char *lone_mapping(size_t len)
{
    char *const pages = map_pages(NULL, len + 2 * PAGE);

    OK(mprotect(pages, PAGE, PROT_NONE) || mprotect(pages + PAGE + len, PAGE, PROT_NONE));
    return pages + PAGE;
}

static void a_mapping_is_watched_only_while_some_cache_has_an_entry_in_it(void)
{
    char *const pages = lone_mapping(4 * LEN);
    struct dowel_cache *other = open_cache(domain, 0, 0);

    only_if_watching();
    touch(cache, pages, LEN, 0);
    touch(other, pages + LEN, LEN, 0);
    OK(dowel_cache_destroy(other));
    EXPECT(count_watched(pages, 4 * LEN) == 1 && is_cached(cache, pages, LEN, 0));
    dowel_cache_evict(cache, SIZE_MAX);
    EVENTUALLY(count_watched(pages, 4 * LEN) == 0);

    other = open_cache(domain, 0, 0);
    touch(other, pages, LEN, 0);
    OK(dowel_cache_destroy(other));
    EXPECT_EQ(count_watched(pages, 4 * LEN), 0);
}

static void pieces_that_are_cut_off_or_moved_lose_their_watch(void)
{
    char *const pages = lone_mapping(6 * LEN);
    char *const target = lone_mapping(LEN);

    only_if_watching();
    touch(cache, pages, LEN, 0);
    EXPECT(mremap(pages + 4 * LEN, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    EVENTUALLY(count_watched(pages + 5 * LEN, LEN) + count_watched(target, LEN) == 0);
    OK(mprotect(pages + 2 * LEN, LEN, PROT_READ));
    EXPECT(is_cached(cache, pages, LEN, 0));
    OK(madvise(pages, LEN, MADV_DONTNEED));
    EVENTUALLY(count_watched(pages, 6 * LEN) == 0);
}

static size_t count_files(const char *path)
{
    DIR *const folder = opendir(path);
    size_t count = 0;

    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void the_last_cache_leaves_no_thread_descriptor_or_watch(void)
{
    char *const block = malloc(LEN);
    const size_t with_cache = count_files("/proc/self/task");
    const size_t threads = with_cache - (watches(cache) ? 2 : 0);
    size_t descriptors = 0;

    for (int life = 0; life < 5; life++) {
        touch(cache, block, LEN, 0);
        OK(dowel_cache_destroy(cache));
        EXPECT_EQ(count_watched(NULL, SIZE_MAX), 0);
        EVENTUALLY(count_files("/proc/self/task") <= threads);
        descriptors = life ? descriptors : count_files("/proc/self/fd");
        EXPECT_EQ(count_files("/proc/self/fd"), descriptors);

        const bool watching = threads < with_cache;

        cache = open_cache(domain, 0, 0);
        EXPECT_EQ(watches(cache), watching);
        EXPECT(count_files("/proc/self/fd") >= descriptors + (watching ? 2 : 0));
    }
    free(block);
}

static size_t only_if_limited(void)
{
    const size_t limit = stats_of(cache).max_bytes;

    if (limit < 4 * MIB || limit > 64 * MIB)
        skip_case("it needs a memlock limit of 4 to 64 MiB");
    return limit;
}

static void idle_regions_of_all_caches_take_half_of_the_limit(void)
{
    const size_t limit = only_if_limited();
    char *const pages = map_pages(NULL, 2 * limit);

    fake_open(&fake, (struct dowel_domain_ops){0});

    struct dowel_cache *const caches[] = {open_cache(fake.domain, 0, 0),
                                          open_cache(fake.domain, 0, 0)};

    for (size_t at = 0; at < 2 * limit; at += LEN) {
        touch(caches[at / limit], pages + at, LEN, DOWEL_STABLE);
        EXPECT(fake.bytes <= limit / 2 && is_cached(caches[at / limit], pages + at, LEN, 0));
    }

    /* Regions in use may take all of it, are hit meanwhile, and leave the half to idle ones. */
    struct dowel_region *const large = acquire(caches[0], pages, limit, DOWEL_STABLE);

    EXPECT(is_cached(caches[0], pages, limit, 0));
    dowel_cache_release(caches[0], large);
    EXPECT(fake.bytes <= limit / 2);

    struct dowel_region *const held = acquire(caches[0], pages, limit / 2, DOWEL_STABLE);

    touch(caches[0], pages + limit, LEN, DOWEL_STABLE);
    EXPECT(is_cached(caches[0], pages + limit, LEN, 0));
    dowel_cache_release(caches[0], held);
    EXPECT(fake.bytes <= limit / 2);
    OK(dowel_cache_destroy(caches[0]) || dowel_cache_destroy(caches[1]));
    fake_close(&fake);
}

static size_t pinned_by_process(void)
{
    FILE *const file = fopen("/proc/self/status", "r");
    size_t bytes = SIZE_MAX;
    char line[256];

    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "VmPin:", 6) == 0)
            bytes = strtoul(line + 6, NULL, 10) * KIB;
    fclose(file);
    return bytes;
}

/* io_uring charges all of a huge page for a pin of any part. */
static void small_regions_in_huge_pages_take_half_of_the_limit(void)
{
    const size_t limit = only_if_limited();
    char *const pages = map_pages(NULL, limit + 2 * MIB);
    char *const first = pages + -(uintptr_t)pages % (2 * MIB);

    madvise(first, limit, MADV_HUGEPAGE);
    for (size_t at = 0; at < limit; at += 2 * MIB)
        EXPECT(is_fresh(first + at, PAGE, DOWEL_STABLE));
    EVENTUALLY(pinned_by_process() <= limit / 2);
}

static void *use_two_buffers(void *shared)
{
    char *const pages = map_pages(NULL, 2 * PAGE);
    uint64_t random = (uintptr_t)pages;

    for (long i = lookups_wanted(); i > 0; i--) {
        touch(shared, pages + random_below(&random, 2) * PAGE, 8, i % 4 ? DOWEL_STABLE : 0);
        if (i % 50 == 0)
            OK(madvise(pages, PAGE, MADV_DONTNEED));
    }
    return NULL;
}

/* Once at the cache's limit, and once at the domain's. */
static void a_cache_with_a_region_for_each_thread_refuses_none(void)
{
    fake_open(&fake, (struct dowel_domain_ops){0});
    for (size_t round = 0; round < 2; round++) {
        struct dowel_cache *const small = open_cache(fake.domain, 0, round ? 0 : 2);

        fake.max_bytes = round * 2 * PAGE;

        const pthread_t thread = start_thread(use_two_buffers, small);

        use_two_buffers(small);
        join_thread(thread);
        OK(dowel_cache_destroy(small));
    }
    fake_close(&fake);
}

/* As when a pin is charged for a huge page, or unpins are refunded late. */
static void a_small_pin_may_need_thousands_of_another_caches_regions(void)
{
    enum { REGIONS = 3000 };
    char *const pages = map_pages(NULL, REGIONS * PAGE);

    fake_open(&fake, (struct dowel_domain_ops){0});

    struct dowel_cache *const full = open_cache(fake.domain, SIZE_MAX, 0);
    struct dowel_cache *const empty = open_cache(fake.domain, SIZE_MAX, 0);

    for (size_t i = 0; i < REGIONS; i++)
        touch(full, pages + i * PAGE, PAGE, DOWEL_STABLE);
    fake.max_bytes = PAGE;
    touch(empty, pages, PAGE, DOWEL_STABLE);
    OK(dowel_cache_destroy(full) || dowel_cache_destroy(empty));
    fake_close(&fake);
}

static void write_file(const char *path, const char *text)
{
    FILE *const file = fopen(path, "w");

    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static bool a_new_cache_watches(void)
{
    struct dowel_cache *const other = open_cache(domain, 0, 0);
    const char *why;
    const bool watching = dowel_cache_get_mode(other, &why) <= DOWEL_CACHE_PROBING;

    EXPECT(watching || strstr(why, "HMM"));
    OK(dowel_cache_destroy(other));
    return watching;
}

/* On copies of the driver's files, in a mount namespace of this thread's. */
static void nothing_is_watched_where_a_gpu_may_use_hmm(void)
{
    static const char version[] = "/proc/driver/nvidia/version";
    static const char disabled[] = "/sys/module/nvidia_uvm/parameters/uvm_disable_hmm";

    only_if_watching();
    if (unshare(CLONE_NEWNS) || mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) ||
        mount("none", "/proc/driver", "tmpfs", 0, NULL) ||
        mount("none", "/sys/module", "tmpfs", 0, NULL))
        skip_case("it needs root, and a mount namespace");
    unsetenv("DOWEL_HMM");
    OK(mkdir("/proc/driver/nvidia", 0755) || mkdir("/sys/module/nvidia_uvm", 0755) ||
       mkdir("/sys/module/nvidia_uvm/parameters", 0755));
    EXPECT(a_new_cache_watches());
    write_file(version, "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15\n");
#ifdef __x86_64__
    EXPECT(!a_new_cache_watches());
#endif
    write_file(disabled, "Y\n");
    EXPECT(a_new_cache_watches());
    write_file(disabled, "N\n");
    EXPECT(!a_new_cache_watches());
    setenv("DOWEL_HMM", "unused", 1);
    EXPECT(a_new_cache_watches());
    unsetenv("DOWEL_HMM");
    write_file(version, "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15\n");
    EXPECT(a_new_cache_watches());
}

static void the_device_serves_where_the_system_call_is_denied(void)
{
    char *const pages = map_pages(NULL, LEN);

    only_if_watching();
    if (access("/dev/userfaultfd", R_OK | W_OK))
        skip_case("this user cannot open /dev/userfaultfd");
    OK(dowel_cache_destroy(cache));
    deny_system_call(SYS_userfaultfd, EPERM);
    cache = open_cache(domain, 0, 0);
    EXPECT(is_fresh(pages, LEN, 0) && is_cached(cache, pages, LEN, 0));
    map_pages(pages, LEN);
    EXPECT(is_fresh(pages, LEN, 0));
}

const struct test_case sharing_cases[] = {
    CASE(a_mapping_is_watched_only_while_some_cache_has_an_entry_in_it),
    CASE(pieces_that_are_cut_off_or_moved_lose_their_watch),
    CASE(the_last_cache_leaves_no_thread_descriptor_or_watch),
    CASE(idle_regions_of_all_caches_take_half_of_the_limit),
    CASE(small_regions_in_huge_pages_take_half_of_the_limit),
    CASE(a_cache_with_a_region_for_each_thread_refuses_none),
    CASE(a_small_pin_may_need_thousands_of_another_caches_regions),
    CASE(nothing_is_watched_where_a_gpu_may_use_hmm),
    CASE(the_device_serves_where_the_system_call_is_denied),
    {0},
};
