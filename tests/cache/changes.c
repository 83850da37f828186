/* Every way in which an address can come to have other pages. */
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "oracle.h"

/* Newer than the oldest headers that build this. */
enum { DONTNEED_LOCKED = 24, GUARD_INSTALL = 102, GUARD_REMOVE = 103, DONTUNMAP = 4 };
enum { PIDFD_OPEN = 434, PROCESS_MADVISE = 440 };

static int file;

static void needs(bool worked, const char *what)
{
    if (!worked)
        skip_case(what);
}

/* change gives LEN bytes at addr other pages, or at least the last of them. */
static void check_change(char *addr, void (*change)(char *addr), bool kept)
{
    /* First with a promise that is broken, which leaves nothing watching: the oracle must notice.
     */
    EXPECT(is_fresh(addr, LEN, DOWEL_STABLE));
    change(addr);
    EXPECT(!is_fresh(addr, LEN, DOWEL_STABLE));
    OK(dowel_cache_invalidate(cache, addr, LEN));

    /* Several times, since each new entry needs a watch that the old one's end leaves alone. */
    for (int round = 0; round < 3; round++) {
        EXPECT(is_fresh(addr, LEN, 0));
        EXPECT_EQ(is_cached(cache, addr, LEN, 0), kept && watches(cache));
        change(addr);
    }
    EXPECT(is_fresh(addr, LEN, 0));
}

/* With neighbours, so that no other mapping moves into a hole. */
static char *private_pages(void)
{
    return map_pages(NULL, 3 * LEN) + LEN;
}

#define CHANGE(name, memory, kept)                 \
    static void name##_change(char *addr);         \
    static void name(void)                         \
    {                                              \
        check_change(memory, name##_change, kept); \
    }                                              \
    static void name##_change(char *addr)

CHANGE(munmap_and_mmap, private_pages(), true)
{
    OK(munmap(addr, LEN));
    map_pages(addr, LEN);
}

CHANGE(map_fixed_over_the_last_page, private_pages(), true)
{
    map_pages(addr + LEN - PAGE, PAGE);
}

CHANGE(raw_system_calls, private_pages(), true)
{
    OK(syscall(SYS_munmap, addr, LEN));
    EXPECT_EQ(syscall(SYS_mmap, addr, LEN, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              addr);
}

CHANGE(mremap_away, private_pages(), true)
{
    EXPECT(mremap(addr, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(NULL, LEN)) !=
           MAP_FAILED);
    map_pages(addr, LEN);
}

CHANGE(mremap_that_leaves_the_mapping, private_pages(), true)
{
    EXPECT(mremap(addr, LEN, LEN, MREMAP_MAYMOVE | DONTUNMAP, NULL) != MAP_FAILED);
}

CHANGE(mremap_shrinking_and_growing, private_pages(), true)
{
    EXPECT(mremap(addr, LEN, PAGE, 0) == addr);
    EXPECT(mremap(addr, PAGE, LEN, 0) == addr);
}

CHANGE(mremap_onto_it, private_pages(), true)
{
    EXPECT(mremap(map_pages(NULL, LEN), LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, addr) == addr);
}

CHANGE(madv_dontneed, private_pages(), true)
{
    OK(madvise(addr, LEN, MADV_DONTNEED));
}

CHANGE(madv_dontneed_locked, private_pages(), true)
{
    needs(madvise(addr, LEN, DONTNEED_LOCKED) == 0, "this kernel lacks MADV_DONTNEED_LOCKED");
}

CHANGE(through_process_madvise, private_pages(), true)
{
    const struct iovec range = {addr, LEN};

    needs(syscall(PROCESS_MADVISE, syscall(PIDFD_OPEN, getpid(), 0), &range, 1, MADV_DONTNEED, 0) >
              0,
          "this kernel's process_madvise cannot drop pages");
}

CHANGE(through_io_uring_madvise, private_pages(), true)
{
    io_uring_prep_madvise(io_uring_get_sqe(&ring), addr, (off_t)LEN, MADV_DONTNEED);
    OK(ring_result());
}

static char *break_pages(void)
{
    char *const old = sbrk((intptr_t)(LEN + PAGE));

    needs(old != MAP_FAILED, "the break cannot move");
    return old + -(uintptr_t)old % PAGE;
}

CHANGE(brk_trim, break_pages(), true)
{
    const intptr_t len = (char *)sbrk(0) - addr;

    needs(len <= (intptr_t)(LEN + PAGE), "the allocator has moved the break since");
    EXPECT(sbrk(-len) != MAP_FAILED && sbrk(len) == addr);
}

/* The pages stay while they are pinned, but the entry must not. */
static void madv_free(void)
{
    char *const addr = private_pages();

    EXPECT(is_fresh(addr, LEN, 0));
    OK(madvise(addr, LEN, MADV_FREE));
    EXPECT(!is_cached(cache, addr, LEN, 0));
    EXPECT(is_fresh(addr, LEN, 0));
}

static void free_realloc_and_trim(void)
{
    for (size_t len = 100; len <= MIB; len *= 3) {
        for (int round = 0; round < 20; round++) {
            char *block = malloc(len);

            EXPECT(is_fresh(block, len, 0));
            block = realloc(block, round % 2 ? len / 2 : 2 * len);
            EXPECT(is_fresh(block, len / 2, 0));
            free(block);
            malloc_trim(0);
        }
    }
}

static void *use_the_stack(void *unused)
{
    char deep[256 * KIB];

    EXPECT(is_fresh(deep, 64 * KIB, 0));
    return unused;
}

static void thread_stack_reuse(void)
{
    for (int round = 0; round < 10; round++)
        join_thread(start_thread(use_the_stack, NULL));
}

static void after_dlclose(void)
{
#ifdef PLUGIN
    for (int round = 0; round < 5; round++) {
        void *const plugin = dlopen(PLUGIN, RTLD_NOW);

        needs(plugin, "this user cannot read the build folder");
        EXPECT(is_fresh((char *)dlsym(plugin, "plugin_memory") + MIB, LEN, 0));
        OK(dlclose(plugin));
    }
#else
    skip_case("a static program loads no libraries");
#endif
}

/* Userfaultfd reports none of what follows. */

static char *pinnable(char *addr)
{
    struct dowel_region *region;

    EXPECT(addr != MAP_FAILED);
    needs(dowel_cache_acquire(cache, addr, LEN, 0, &region) == 0,
          "this kernel's io_uring cannot pin such memory");
    dowel_cache_release(cache, region);
    EXPECT(stats_of(cache).uncached_shared == watches(cache));
    return addr;
}

static char *file_pages(int sharing)
{
    file = memfd_create("pages", 0);
    OK(ftruncate(file, (off_t)(2 * LEN)));
    return pinnable(mmap(NULL, LEN, PROT_READ | PROT_WRITE, sharing, file, 0));
}

static void truncate_file(void)
{
    OK(ftruncate(file, 0));
    OK(ftruncate(file, (off_t)LEN));
}

CHANGE(ftruncate_under_a_shared_mapping, file_pages(MAP_SHARED), false)
{
    (void)addr;
    truncate_file();
}

CHANGE(ftruncate_under_a_private_mapping, file_pages(MAP_PRIVATE), false)
{
    (void)addr;
    truncate_file();
}

CHANGE(hole_punching, file_pages(MAP_SHARED), false)
{
    (void)addr;
    OK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)LEN));
}

CHANGE(madv_remove, file_pages(MAP_SHARED), false)
{
    OK(madvise(addr, LEN, MADV_REMOVE));
}

CHANGE(madv_remove_in_another_process,
       pinnable(mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)), false)
{
    int status;

    if (fork() == 0)
        _exit(madvise(addr, LEN, MADV_REMOVE));
    EXPECT(wait(&status) > 0 && status == 0);
}

CHANGE(remapping_file_pages, file_pages(MAP_SHARED), false)
{
    static size_t page;

    page = LEN / PAGE - page;
    OK(remap_file_pages(addr, LEN, 0, page, 0));
}

static char *attach(char *addr, int flags)
{
    const int id = shmget(IPC_PRIVATE, LEN, 0600);

    needs(id >= 0, "there is no System V shared memory");

    char *const attached = shmat(id, addr, flags);

    OK(shmctl(id, IPC_RMID, NULL));
    return attached;
}

CHANGE(shmdt_and_shmat, pinnable(attach(NULL, 0)), false)
{
    OK(shmdt(addr));
    EXPECT(attach(addr, 0) == addr);
}

static char *private_pages_with_hooks(void)
{
    needs(dowel_cache_get_mode(cache, NULL) != DOWEL_CACHE_PROBING,
          "only the hooks see guard regions");
    return private_pages();
}

CHANGE(shm_remap, private_pages(), true)
{
    EXPECT(attach(addr, SHM_REMAP) == addr);
    OK(shmdt(addr));
    EXPECT_EQ(syscall(SYS_mmap, addr, LEN, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              addr);
}

static void replace_silently(char *addr)
{
    EXPECT(attach(addr, SHM_REMAP) == addr);
    OK(shmdt(addr));
}

static void shm_remap_and_a_watch_for_another_cache(void)
{
    struct dowel_cache *const other = open_cache(domain, 0, 0);
    char *const addr = private_pages();

    EXPECT(is_fresh(addr, LEN, 0));
    replace_silently(addr);
    map_pages(addr, LEN);
    touch(other, addr, PAGE, 0);
    EXPECT(is_fresh(addr, LEN, 0));
    OK(dowel_cache_destroy(other));
}

static void shm_remap_and_a_watch_that_moves_in(void)
{
    char *const addr = private_pages();
    char *const watched = private_pages();

    EXPECT(is_fresh(addr, LEN, 0) && is_fresh(watched, LEN, 0));
    replace_silently(addr);
    EXPECT(mremap(watched, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, addr) == addr);
    EXPECT(is_fresh(addr, LEN, 0));
}

static void shm_remap_in_a_region_of_several_mappings(void)
{
    for (size_t replaced = 0; replaced < 5; replaced++) {
        char *const addr = map_pages(NULL, 5 * LEN);

        OK(madvise(addr + LEN, LEN, MADV_DONTDUMP));
        EXPECT(is_fresh(addr, 5 * LEN, 0));
        OK(madvise(addr + 3 * LEN, LEN, MADV_DONTDUMP));
        for (int hit = 0; hit < 2; hit++)
            EXPECT_EQ(is_cached(cache, addr, 5 * LEN, 0), watches(cache));
        EXPECT(attach(addr + replaced * LEN, SHM_REMAP) == addr + replaced * LEN);
        EXPECT(!is_cached(cache, addr, 5 * LEN, 0));
    }
}

CHANGE(guard_region, private_pages_with_hooks(), true)
{
    needs(madvise(addr, LEN, GUARD_INSTALL) == 0, "this kernel lacks guard regions");
    OK(madvise(addr, LEN, GUARD_REMOVE));
}

const struct test_case change_cases[] = {
    CASE(munmap_and_mmap),
    CASE(map_fixed_over_the_last_page),
    CASE(raw_system_calls),
    CASE(mremap_away),
    CASE(mremap_that_leaves_the_mapping),
    CASE(mremap_shrinking_and_growing),
    CASE(mremap_onto_it),
    CASE(madv_dontneed),
    CASE(madv_dontneed_locked),
    CASE(through_process_madvise),
    CASE(through_io_uring_madvise),
    CASE(brk_trim),
    CASE(madv_free),
    CASE(free_realloc_and_trim),
    CASE(thread_stack_reuse),
    CASE(after_dlclose),
    CASE(ftruncate_under_a_shared_mapping),
    CASE(ftruncate_under_a_private_mapping),
    CASE(hole_punching),
    CASE(madv_remove),
    CASE(madv_remove_in_another_process),
    CASE(remapping_file_pages),
    CASE(shmdt_and_shmat),
    CASE(shm_remap),
    CASE(shm_remap_and_a_watch_for_another_cache),
    CASE(shm_remap_and_a_watch_that_moves_in),
    CASE(shm_remap_in_a_region_of_several_mappings),
    CASE(guard_region),
    {0},
};
