/* Ways in which registration caches are known to hurt the programs around them. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "oracle.h"

static struct fake fake;

/* Watching part of the mapping would have split it. */
static void the_program_can_still_grow_its_mapping(void)
{
    char *const pages = map_pages(NULL, 4 * LEN);

    EXPECT(is_fresh(pages + LEN, LEN, 0));

    char *const grown = mremap(pages, 4 * LEN, 400 * LEN, MREMAP_MAYMOVE);

    EXPECT(grown != MAP_FAILED);
    EXPECT(is_fresh(grown + LEN, LEN, 0));
}

static size_t count_mappings(void)
{
    FILE *const file = fopen("/proc/self/maps", "r");
    size_t count = 0;

    for (int c; (c = getc_unlocked(file)) != EOF;)
        count += c == '\n';
    fclose(file);
    return count;
}

static void scattered_regions_add_no_mappings(void)
{
    enum { REGIONS = 500 };
    char *const pages = map_pages(NULL, (size_t)2 * REGIONS * PAGE);
    const size_t before = count_mappings();

    for (size_t i = 0; i < REGIONS; i++)
        EXPECT(is_fresh(pages + 2 * i * PAGE, PAGE, 0));
    EXPECT(count_mappings() < before + 50);
}

static void a_sliding_window_pins_only_what_it_names(void)
{
    char *const pages = map_pages(NULL, 502 * PAGE);

    for (size_t i = 0; i <= 500; i++) {
        struct dowel_region *const region = acquire(cache, pages + i * PAGE + 8, PAGE, 0);

        EXPECT(dowel_region_addr(region) == pages + i * PAGE &&
               dowel_region_len(region) == 2 * PAGE);
        EXPECT(reads_current_page(region, pages + (i + 1) * PAGE));
        dowel_cache_release(cache, region);
    }
}

/* Through the kernel's own refusals too, since the ring takes a share of the limit. */
static void idle_regions_give_way_at_the_memlock_limit(void)
{
    char *const pages = map_pages(NULL, 24 * MIB);
    struct rlimit limit;

    OK(getrlimit(RLIMIT_MEMLOCK, &limit));
    if (geteuid() != 0)
        EXPECT_EQ(stats_of(cache).max_bytes, limit.rlim_cur);
    for (size_t at = 0; at < 24 * MIB; at += MIB) {
        EXPECT(is_fresh(pages + at, MIB, DOWEL_STABLE));
        EXPECT(stats_of(cache).pinned_bytes <= stats_of(cache).max_bytes);
    }
    EXPECT(stats_of(cache).max_bytes >= 24 * MIB || stats_of(cache).evictions > 0);
}

static void memory_with_another_userfaultfd_is_pinned_and_not_kept(void)
{
    char *const pages = map_pages(NULL, LEN);
    const int theirs = (int)syscall(SYS_userfaultfd, O_CLOEXEC | 1);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {.range = {(uintptr_t)pages, LEN},
                                    .mode = UFFDIO_REGISTER_MODE_WP};

    only_if_watching();
    OK(ioctl(theirs, UFFDIO_API, &api));
    OK(ioctl(theirs, UFFDIO_REGISTER, &range));
    EXPECT(is_fresh(pages, LEN, 0));
    OK(madvise(pages, LEN, MADV_DONTNEED));
    EXPECT(is_fresh(pages, LEN, 0));
    EXPECT_EQ(stats_of(cache).uncached_unwatchable, 2);

    /* Removing the cache's own watches leaves that one, which it therefore still cannot have. */
    EXPECT(is_fresh((char *)&range, sizeof(range), 0));
    OK(dowel_cache_destroy(cache));
    cache = open_cache(domain, 0, 0);
    EXPECT(is_fresh(pages, LEN, 0));
    EXPECT_EQ(stats_of(cache).uncached_unwatchable, 1);
}

static void the_kernel_can_still_fill_fresh_pages(void)
{
    char *const pages = map_pages(NULL, 2 * LEN);

    EXPECT(is_fresh(pages, LEN, 0));
    EXPECT_EQ(read(open("/dev/zero", O_RDONLY), pages + LEN, LEN), LEN);
}

static pthread_mutex_t allocator_lock = PTHREAD_MUTEX_INITIALIZER;

static void unpin_through_the_allocator(void)
{
    pthread_mutex_lock(&allocator_lock);
    pthread_mutex_unlock(&allocator_lock);
}

/* More unmaps than the log holds, while the first unpin waits for the thread that makes them. */
static void unmaps_go_on_while_an_unpin_is_stuck(void)
{
    char *const pages = map_pages(NULL, 3 * PAGE);

    only_if_watching();
    fake.on_unpin = unpin_through_the_allocator;
    fake_open(&fake, (struct dowel_domain_ops){0});

    struct dowel_cache *const other = open_cache(fake.domain, 0, 0);

    touch(other, pages, PAGE, 0);
    EXPECT(is_fresh(pages + PAGE, PAGE, 0));
    pthread_mutex_lock(&allocator_lock);
    OK(madvise(pages, PAGE, MADV_DONTNEED));
    EVENTUALLY(stats_of(other).invalidations == 1);
    OK(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
    for (int i = 0; i < 17000; i++)
        OK(madvise(pages + 2 * PAGE, PAGE, MADV_DONTNEED));
    EXPECT(is_fresh(pages + PAGE, PAGE, 0));
    pthread_mutex_unlock(&allocator_lock);
    OK(dowel_cache_destroy(other));
    fake_close(&fake);
}

/* If either of Dowel's threads took the signal, it would end the process. */
static void signals_do_not_reach_the_watcher(void)
{
    char *const pages = map_pages(NULL, LEN);
    sigset_t usr1;

    EXPECT(is_fresh(pages, LEN, 0));
    sigemptyset(&usr1);
    sigaddset(&usr1, SIGUSR1);
    OK(pthread_sigmask(SIG_BLOCK, &usr1, NULL));
    OK(kill(getpid(), SIGUSR1));
    /* glibc interrupts every thread for this, whatever its mask. */
    OK(setuid(getuid()));
    map_pages(pages, LEN);
    EXPECT(is_fresh(pages, LEN, 0));
    EXPECT_EQ(sigwaitinfo(&usr1, NULL), SIGUSR1);
}

static void dead_regions_are_unpinned_with_no_further_call(void)
{
    char *const pages = map_pages(NULL, 100 * PAGE);

    fake_open(&fake, (struct dowel_domain_ops){0});

    struct dowel_cache *const other = open_cache(fake.domain, 0, 0);

    for (size_t i = 0; i < 100; i++)
        touch(other, pages + i * PAGE, PAGE, 0);
    OK(munmap(pages, 100 * PAGE));
    EVENTUALLY(fake.unpins == 100);
    OK(dowel_cache_destroy(other));
    fake_close(&fake);
}

static void an_unused_part_of_a_busy_region_can_be_freed(void)
{
    char *const pages = map_pages(NULL, 2 * LEN);

    touch(cache, pages, 2 * LEN, 0);

    struct dowel_region *const busy = acquire(cache, pages, LEN, 0);

    map_pages(pages + LEN, LEN);
    EXPECT(is_fresh(pages + LEN, LEN, 0));
    EXPECT(reads_current_page(busy, pages));
    dowel_cache_release(cache, busy);
}

static void a_small_range_inside_a_huge_page(void)
{
    char *const pages = map_pages(NULL, 4 * MIB);
    char *const huge = pages + -(uintptr_t)pages % (2 * MIB);

    madvise(pages, 4 * MIB, MADV_HUGEPAGE);
    memset(huge, 1, 2 * MIB);
    for (int round = 0; round < 2; round++) {
        EXPECT(is_fresh(huge + 5 * PAGE, PAGE, 0));
        EXPECT_EQ(is_cached(cache, huge + 5 * PAGE, PAGE, 0), watches(cache));
        OK(madvise(huge + 5 * PAGE, PAGE, MADV_DONTNEED));
    }
}

static void a_small_range_inside_a_reserved_huge_page(void)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB;
    char *const huge = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, flags, -1, 0);

    if (huge == MAP_FAILED)
        skip_case("no huge pages are reserved");
    for (int round = 0; round < 2; round++) {
        EXPECT(is_fresh(huge + 5 * PAGE, PAGE, 0));
        EXPECT_EQ(is_cached(cache, huge + 5 * PAGE, PAGE, 0), watches(cache));
        EXPECT(is_fresh(huge, 2 * MIB, 0));
        EXPECT_EQ(is_cached(cache, huge, 2 * MIB, 0), watches(cache));
        EXPECT(mmap(huge, 2 * MIB, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0) == huge);
    }
}

/* Code that has been patched has private, dirty pages. */
static void no_code_is_patched(void)
{
    FILE *const file = fopen("/proc/self/smaps", "r");
    bool code = false;
    int checked = 0;
    char line[512];

    EXPECT(is_fresh(map_pages(NULL, LEN), LEN, 0));
    while (fgets(line, sizeof(line), file)) {
        if (strchr(line, '-') == line + strcspn(line, "- "))
            code = strstr(line, " r-xp ") && strchr(line, '/');
        if (code && strncmp(line, "Anonymous:", 10) == 0) {
            EXPECT_EQ(strtol(line + 10, NULL, 10), 0);
            checked++;
        }
    }
    fclose(file);
    EXPECT(checked > 0);
}

static void both_sides_of_a_fork_keep_their_data_and_their_pins(void)
{
    char *const block = malloc(200);
    struct dowel_region *region;
    int status;

    memset(block, 7, 200);
    EXPECT(is_fresh(block + 100, 100, 0));

    struct dowel_region *const held = acquire(cache, block + 100, 100, DOWEL_LOCAL_WRITE);

    if (fork() == 0) {
        expect_filled(block, 100, 7);
        FAILS(dowel_cache_acquire(cache, block + 100, 100, 0, &region), -EPERM, "forked child");
        dowel_cache_release(cache, held);
        OK(dowel_cache_destroy(cache));
        OK(dowel_domain_destroy(domain));
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
    EXPECT(reads_current_page(held, block + 100));
    dowel_cache_release(cache, held);
    EXPECT(is_fresh(block + 100, 100, 0));
    free(block);
}

/* A raw clone runs no fork handler, and so keeps the descriptor. */
static void a_child_that_holds_the_descriptor_blocks_no_unmap(void)
{
    char *const pages = map_pages(NULL, LEN);

    EXPECT(is_fresh(pages, LEN, 0));

    const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

    if (child == 0) {
        syscall(SYS_nanosleep, &(struct timespec){1000, 0}, NULL);
        syscall(SYS_exit_group, 0);
    }
    OK(dowel_cache_destroy(cache));
    OK(munmap(pages, LEN));
    OK(kill(child, SIGKILL));
    EXPECT_EQ(wait(NULL), child);
    cache = open_cache(domain, 0, 0);
}

const struct test_case trap_cases[] = {
    CASE(the_program_can_still_grow_its_mapping),
    CASE(scattered_regions_add_no_mappings),
    CASE(a_sliding_window_pins_only_what_it_names),
    CASE(idle_regions_give_way_at_the_memlock_limit),
    CASE(memory_with_another_userfaultfd_is_pinned_and_not_kept),
    CASE(the_kernel_can_still_fill_fresh_pages),
    CASE(unmaps_go_on_while_an_unpin_is_stuck),
    CASE(signals_do_not_reach_the_watcher),
    CASE(dead_regions_are_unpinned_with_no_further_call),
    CASE(an_unused_part_of_a_busy_region_can_be_freed),
    CASE(a_small_range_inside_a_huge_page),
    CASE(a_small_range_inside_a_reserved_huge_page),
    CASE(no_code_is_patched),
    CASE(both_sides_of_a_fork_keep_their_data_and_their_pins),
    CASE(a_child_that_holds_the_descriptor_blocks_no_unmap),
    {0},
};
