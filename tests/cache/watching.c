/* When the cache asks the kernel, and what it does when the kernel misbehaves. The linker routes
 * the library's ioctl() and read() through here. Runs both with and without the hooks. */
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "support/fake_domain.h"
#include "support/job.h"
#include "util/per_thread.h"

enum { PROBE = 0xaa07, UNREGISTER = 0xaa01, DEVICE_NEW = 0xaa00 };
enum { PROCMAP_QUERY_NUMBER = 'f' << 8 | 17 };

static struct fake fake;
static struct dowel_cache *cache;
static char *pages;

static _Thread_local long probes;
static _Atomic int probe_error; /* What the probe gives in place of the kernel's answer. */
static bool old_kernel;
static _Atomic bool one_flag; /* The kernel has a flag for unread events, and no count. */
static _Atomic int reads;
static _Atomic bool slow_watcher;
static _Thread_local bool purging;
static void (*_Atomic before_unwatch)(void); /* Runs once. */

/* As UCX 1.13 replaces it, with no place for the new address. */
void *__wrap_mremap(void *old, size_t old_len, size_t len, int flags)
{
    return (void *)syscall(SYS_mremap, old, old_len, len, flags, 1L);
}

int __real_ioctl(int fd, unsigned long request, void *arg);

int __wrap_ioctl(int fd, unsigned long request, void *arg)
{
    const unsigned long number = request & 0xffff;
    const bool probe = number == PROBE;
    const int error = probe                                          ? probe_error
                      : old_kernel && number == PROCMAP_QUERY_NUMBER ? ENOTTY
                      : request == DEVICE_NEW                        ? EPERM
                                                                     : 0;

    void (*const interruption)(void) =
        number == UNREGISTER ? atomic_exchange(&before_unwatch, NULL) : NULL;

    if (interruption)
        interruption();
    probes += probe;
    errno = error;

    const int result = error ? -1 : __real_ioctl(fd, request, arg);

    if (probe && one_flag && reads && errno == EAGAIN)
        errno = EINVAL;
    return result;
}

ssize_t __real_read(int fd, void *buf, size_t len);

/* As if the watcher lost its CPU between reading an event and logging it. */
ssize_t __wrap_read(int fd, void *buf, size_t len)
{
    const ssize_t got = __real_read(fd, buf, len);

    /* Only events are read in such a small size. */
    reads += len == 32;
    if (slow_watcher && len % 32 == 0)
        usleep(100000);
    return got;
}

static void set_up(uint64_t flags)
{
    fake_open(&fake, (struct dowel_domain_ops){.flags = flags});
    cache = open_cache(fake.domain, SIZE_MAX, 0);
    pages = map_pages(NULL, 64 * PAGE);
}

static bool hooked(void)
{
    return dowel_cache_get_mode(cache, NULL) == DOWEL_CACHE_HOOKED;
}

PROCESS_TEST(a_hit_probes_once_unless_it_is_hooked, 1)
{
    struct iovec buffers[16];
    struct dowel_region *regions[16];

    set_up(0);
    EXPECT_EQ(hooked(), getenv("LD_PRELOAD") != NULL);
    for (size_t i = 0; i < COUNT(buffers); i++) {
        buffers[i] = (struct iovec){pages + i * PAGE, PAGE};
        touch(cache, pages + i * PAGE, PAGE, 0);
    }
    touch(cache, pages, PAGE, 0);
    probes = 0;
    for (int i = 0; i < 10; i++) {
        void *volatile unrelated = malloc(100);

        free(unrelated);
        touch(cache, pages, PAGE, 0);
    }
    OK(dowel_cache_acquire_batch(cache, buffers, COUNT(buffers), 0, regions));
    EXPECT_EQ(probes, hooked() ? 0 : 10 + COUNT(buffers));
    EXPECT_EQ(fake.pins, 16);
}

static void hit_with_only_exit_allowed(void)
{
    set_up(0);

    const size_t len = 8 * PAGE;

    /* Stable from the start; watched first; part of a watched region; only watched. */
    touch(cache, pages + len, len, 0);
    touch(cache, pages + 2 * len, 2 * len, 0);
    for (int round = 0; round < 4; round++) {
        if (round == 2)
            allow_only_exit();
        for (size_t i = 0; i < 3; i++)
            touch(cache, pages + i * len + 5, len - 5, DOWEL_STABLE);
        touch(cache, pages + len - 8, 8, 0);
        if (hooked())
            touch(cache, pages + 3 * len, len, 0);
    }
    _exit(fake.pins != 4);
}

static void stable_and_hooked_hits_make_no_system_call(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("sanitizers make system calls of their own");
    run_processes(1, hit_with_only_exit_allowed);
}

PROCESS_TEST(a_probe_that_stays_busy_pins_without_caching, 1)
{
    set_up(0);
    touch(cache, pages, PAGE, 0);
    probe_error = EAGAIN;
    OK(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
    EXPECT(!is_cached(cache, pages, PAGE, 0));
    touch(cache, pages, PAGE, 0);
    EXPECT(fake.pins == 2 && fake.unpins == 1 && stats_of(cache).uncached_busy == 1);
    probe_error = 0;
    EXPECT(is_cached(cache, pages, PAGE, 0));
}

PROCESS_TEST(a_watcher_that_is_late_costs_no_hit, 1)
{
    slow_watcher = true;
    set_up(0);
    touch(cache, pages, PAGE, 0);
    OK(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
    EXPECT(is_cached(cache, pages, PAGE, 0));
    map_pages(pages, PAGE);
    EXPECT(!is_cached(cache, pages, PAGE, 0));
    EXPECT_EQ(stats_of(cache).uncached_busy, 0);
}

static void repeat_a_hit(const char *page, unsigned flags)
{
    for (int i = 0; i < 5; i++)
        touch(cache, page, PAGE, flags);
}

PROCESS_TEST(a_repeated_hit_ends_with_its_pages_though_its_entry_lives_again, 1)
{
    set_up(0);
    repeat_a_hit(pages, DOWEL_STABLE);
    EXPECT(!is_cached(cache, pages, 2 * PAGE, DOWEL_STABLE));
    EXPECT(!is_cached(cache, pages, PAGE, DOWEL_STABLE | DOWEL_REMOTE_READ));
    OK(dowel_cache_invalidate(cache, pages, PAGE));
    touch(cache, pages + 8 * PAGE, PAGE, DOWEL_STABLE);
    EXPECT(!is_cached(cache, pages, PAGE, DOWEL_STABLE));

    repeat_a_hit(pages, 0);
    map_pages(pages, PAGE);
    EXPECT(!is_cached(cache, pages, PAGE, 0));
}

PROCESS_TEST(a_thread_may_hold_a_region_more_often_than_its_slot_can_count, 1)
{
    enum { HOLDS = 140000 };
    struct dowel_region *region = NULL;

    set_up(0);
    for (int i = 0; i < HOLDS; i++)
        region = acquire(cache, pages, PAGE, DOWEL_STABLE);
    OK(dowel_cache_invalidate(cache, pages, PAGE));
    for (int i = 0; i < HOLDS; i++) {
        EXPECT_EQ(fake.unpins, 0);
        dowel_cache_release(cache, region);
    }
    EXPECT(fake.pins == 1 && fake.unpins == 1);
}

static void *leave_counts(void *unused)
{
    repeat_a_hit(pages, 0);
    return unused;
}

/* It gets its index as it would from a pool. */
static void *inherit_counts(void *unused)
{
    await_flag(0);
    dw_thread_register();
    touch(cache, pages, PAGE, 0);
    EXPECT_EQ(probes, 1);
    return unused;
}

/* The hooks do not see a stack being mapped. */
PROCESS_TEST(a_new_threads_first_hit_probes_though_it_inherits_counts, 1)
{
    set_up(0);
    touch(cache, pages, PAGE, 0);
    join_thread(start_thread(leave_counts, NULL));

    const pthread_t successor = start_thread(inherit_counts, NULL);

    touch(cache, pages, PAGE, 0);
    raise_flag(0);
    join_thread(successor);
}

PROCESS_TEST(without_membarrier_every_hit_probes, 1)
{
    deny_system_call(SYS_membarrier, ENOSYS);
    set_up(0);
    EXPECT_EQ(dowel_cache_get_mode(cache, NULL), DOWEL_CACHE_PROBING);
}

static void expect_only_stable(const char *reason)
{
    const char *why;

    set_up(0);
    EXPECT_EQ(dowel_cache_get_mode(cache, &why), DOWEL_CACHE_STABLE_ONLY);
    EXPECT(strstr(why, reason));
    touch(cache, pages, PAGE, 0);
    touch(cache, pages, PAGE, DOWEL_STABLE);
    EXPECT(fake.pins == 2 && fake.unpins == 1);
}

/* As a kernel would that checked the length first. */
PROCESS_TEST(a_failed_self_test_keeps_only_stable_regions, 1)
{
    probe_error = EINVAL;
    expect_only_stable("self-test");
}

/* As Linux 5.11 to 5.14 do. */
PROCESS_TEST(a_probe_that_clears_at_the_first_of_two_events_keeps_only_stable_regions, 1)
{
    one_flag = true;
    expect_only_stable("misses unread events");
}

PROCESS_TEST(a_denied_userfaultfd_keeps_only_stable_regions, 1)
{
    deny_system_call(SYS_userfaultfd, EPERM);
    expect_only_stable("seccomp");
}

static pthread_t caller;

static void expect_caller(void)
{
    EXPECT(pthread_equal(pthread_self(), caller));
}

PROCESS_TEST(a_confined_domain_is_unpinned_in_the_next_call, 1)
{
    caller = pthread_self();
    fake.on_unpin = expect_caller;
    set_up(DOWEL_DOMAIN_CONFINED);
    touch(cache, pages, PAGE, 0);
    touch(cache, pages + PAGE, PAGE, 0);
    OK(munmap(pages, PAGE));
    EVENTUALLY(stats_of(cache).invalidations == 1);
    EXPECT_EQ(fake.unpins, 0);
    touch(cache, pages + PAGE, PAGE, 0);
    EXPECT_EQ(fake.unpins, 1);
}

PROCESS_TEST(one_unmap_reaches_every_cache, 1)
{
    set_up(0);

    struct dowel_cache *const second = open_cache(fake.domain, 0, 0);
    struct dowel_cache *const gone = open_cache(fake.domain, 0, 0);

    touch(cache, pages, PAGE, 0);
    touch(second, pages, PAGE, 0);
    touch(gone, pages, PAGE, 0);
    OK(dowel_cache_destroy(gone));
    map_pages(pages, PAGE);
    EXPECT(!is_cached(cache, pages, PAGE, 0) && !is_cached(second, pages, PAGE, DOWEL_STABLE));
}

PROCESS_TEST(mappings_are_read_as_text_on_an_older_kernel, 1)
{
    struct dowel_region *region;

    old_kernel = true;
    set_up(0);
    OK(munmap(pages + 4 * PAGE, PAGE));
    OK(mprotect(pages + PAGE, PAGE, PROT_READ));
    EXPECT_EQ(dowel_cache_acquire(cache, pages, 6 * PAGE, 0, &region), -EFAULT);
    EXPECT_EQ(dowel_cache_acquire(cache, (char *)((uintptr_t)1 << 61), 1, 0, &region), -EFAULT);
    EXPECT_EQ(dowel_cache_acquire(cache, pages, 3 * PAGE, DOWEL_LOCAL_WRITE, &region), -EACCES);
    touch(cache, shared_alloc(PAGE), PAGE, 0);
    touch(cache, "a constant", 10, 0);
    touch(cache, pages, 3 * PAGE, 0);
    EXPECT(stats_of(cache).uncached_shared == 2 && is_cached(cache, pages, 3 * PAGE, 0));
    map_pages(pages + 2 * PAGE, PAGE);
    EXPECT(!is_cached(cache, pages, 3 * PAGE, 0));
}

static void grow_in_place(void)
{
    EXPECT(mremap(pages + PAGE, PAGE, 2 * PAGE, 0) == pages + PAGE);
}

/* The program cannot know when a sweep runs. A mapping that is left half watched is two. */
PROCESS_TEST(a_mapping_that_grows_while_it_is_unwatched_stays_whole, 1)
{
    set_up(0);

    struct dowel_cache *const other = open_cache(fake.domain, 0, 0);

    /* A helper that is still starting might map memory into the hole. */
    touch(cache, pages, PAGE, 0);
    OK(madvise(pages, PAGE, MADV_DONTNEED));
    EVENTUALLY(fake.unpins == 1);

    OK(mprotect(pages, PAGE, PROT_NONE) || mprotect(pages + 2 * PAGE, 62 * PAGE, PROT_NONE));
    touch(other, pages + PAGE, PAGE, 0);
    OK(munmap(pages + 2 * PAGE, PAGE));
    before_unwatch = grow_in_place;
    OK(dowel_cache_destroy(other));
    EXPECT(!before_unwatch);
    EXPECT(mremap(pages + PAGE, 2 * PAGE, 3 * PAGE, MREMAP_MAYMOVE) != MAP_FAILED);
}

/* Unwatched, each of these would merge with the one before. */
static void map_and_acquire_many_pages(void)
{
    set_up(0);
    touch(cache, pages, PAGE, 0);
    for (int i = 0; i < 70000; i++) {
        char *const page = map_pages(NULL, PAGE);

        *page = 1;
        touch(cache, page, PAGE, 0);
    }
    EXPECT(stats_of(cache).uncached_unwatchable > 0);
    /* Mappings that are watched already cost nothing more. */
    touch(cache, pages + PAGE, PAGE, 0);
    EXPECT(is_cached(cache, pages + PAGE, PAGE, 0));
}

static void watches_leave_the_program_mappings_to_spare(void **state)
{
    FILE *const file = fopen("/proc/sys/vm/max_map_count", "r");
    char text[32] = "";
    struct utsname system;

    (void)state;
    if (file && fgets(text, sizeof(text), file))
        fclose(file);
    uname(&system);
    if (SANITIZED || strcmp(text, "65530\n") != 0 || strverscmp(system.release, "6.11") < 0)
        SKIP_BECAUSE("it needs the default vm.max_map_count, PROCMAP_QUERY, and no sanitizer");
    run_processes(1, map_and_acquire_many_pages);
}

void *__real_calloc(size_t count, size_t size);
void *__real_malloc(size_t size);

/* As an allocator does that tells the cache before it gives pages back. */
static void purge(void)
{
    if (purging)
        OK(dowel_cache_invalidate(cache, &purging, 1));
}

void *__wrap_calloc(size_t count, size_t size)
{
    purge();
    return __real_calloc(count, size);
}

void *__wrap_malloc(size_t size)
{
    purge();
    return __real_malloc(size);
}

PROCESS_TEST(the_allocator_may_call_the_cache, 1)
{
    char *const many = map_pages(NULL, 1001 * PAGE);
    struct dowel_region *region;

    fake_open(&fake, (struct dowel_domain_ops){0});
    cache = open_cache(fake.domain, SIZE_MAX, 1000);
    purging = true;
    for (size_t i = 0; i < 1000; i++)
        acquire(cache, many + i * PAGE, PAGE, DOWEL_STABLE);
    EXPECT_EQ(dowel_cache_acquire(cache, many + 1000 * PAGE, PAGE, 0, &region), -ENOMEM);
}

static void create_during_the_fork(void)
{
    set_up(0);
}

/* A fork runs no child handler that was registered after it began. */
static void fork_while_the_first_cache_is_created(void)
{
    int status;

    OK(pthread_atfork(create_during_the_fork, NULL, NULL));
    if (fork() == 0) {
        set_up(0);
        touch(cache, pages, PAGE, 0);
        EXPECT(is_cached(cache, pages, PAGE, 0));
        map_pages(pages, PAGE);
        _exit(is_cached(cache, pages, PAGE, 0));
    }
    EXPECT(wait(&status) > 0 && status == 0);
}

static void a_child_never_takes_its_parents_watcher_for_its_own(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("sanitizers cannot start a thread in the middle of a fork");
    run_processes(1, fork_while_the_first_cache_is_created);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hit_probes_once_unless_it_is_hooked),
        cmocka_unit_test(stable_and_hooked_hits_make_no_system_call),
        cmocka_unit_test(a_probe_that_stays_busy_pins_without_caching),
        cmocka_unit_test(a_watcher_that_is_late_costs_no_hit),
        cmocka_unit_test(a_repeated_hit_ends_with_its_pages_though_its_entry_lives_again),
        cmocka_unit_test(a_thread_may_hold_a_region_more_often_than_its_slot_can_count),
        cmocka_unit_test(a_new_threads_first_hit_probes_though_it_inherits_counts),
        cmocka_unit_test(without_membarrier_every_hit_probes),
        cmocka_unit_test(a_failed_self_test_keeps_only_stable_regions),
        cmocka_unit_test(a_probe_that_clears_at_the_first_of_two_events_keeps_only_stable_regions),
        cmocka_unit_test(a_denied_userfaultfd_keeps_only_stable_regions),
        cmocka_unit_test(a_confined_domain_is_unpinned_in_the_next_call),
        cmocka_unit_test(one_unmap_reaches_every_cache),
        cmocka_unit_test(mappings_are_read_as_text_on_an_older_kernel),
        cmocka_unit_test(a_mapping_that_grows_while_it_is_unwatched_stays_whole),
        cmocka_unit_test(watches_leave_the_program_mappings_to_spare),
        cmocka_unit_test(the_allocator_may_call_the_cache),
        cmocka_unit_test(a_child_never_takes_its_parents_watcher_for_its_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
