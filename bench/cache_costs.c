/* What the cache costs besides its hits, with a domain that pins nothing. */
#include <dowel/dowel.h>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "measure.h"

#define PAGE ((size_t)4096)

enum { MISSES = 32, MOST_REGIONS = 100000, MAPPINGS = 20000 };

/* glibc's malloc, by a name that the hooks do not take. */
extern void *__libc_malloc(size_t len);

static struct dowel_cache *cache;

static char *map(size_t len)
{
    char *const pages =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (pages == MAP_FAILED)
        exit(1);
    return pages;
}

static void touch(const char *addr)
{
    struct dowel_region *region;

    must(dowel_cache_acquire(cache, addr, PAGE, 0, &region));
    dowel_cache_release(cache, region);
}

static double time_malloc(void *(*allocate)(size_t len))
{
    enum { TIMES = 100000 };
    const double start = now_ns();

    for (int i = 0; i < TIMES; i++) {
        void *const block = allocate(64);

        escape(block);
        free(block);
    }
    return (now_ns() - start) / TIMES;
}

static double time_munmap(int watched)
{
    char *const pages = map(16 * PAGE);

    *pages = 1;
    if (watched)
        touch(pages);

    const double start = now_ns();

    munmap(pages, 16 * PAGE);
    return (now_ns() - start) / 1e3;
}

static void measure_side_effects(void)
{
    enum { UNMAPS = 2001 };
    static double added[UNMAPS];

    for (int round = 0; round < ROUNDS; round++)
        added[round] = time_malloc(malloc) - time_malloc(__libc_malloc);
    figure("the hooks add to a malloc", median(added, ROUNDS), "ns");
    for (int round = 0; round < UNMAPS; round++)
        added[round] = time_munmap(1) - time_munmap(0);
    figure("watching adds to a munmap", median(added, UNMAPS), "µs");
    figure("the same, at the 99th percentile", added[UNMAPS * 99 / 100], "µs");
}

static void measure_misses(const char *name, const char *pages)
{
    double times[ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        const double start = now_ns();

        for (size_t i = 0; i < MISSES; i++)
            touch(pages + i * PAGE);
        times[round] = (now_ns() - start) / MISSES / 1e3;
        must(dowel_cache_invalidate(cache, pages, MISSES * PAGE));
    }
    figure(name, median(times, ROUNDS), "µs");
}

static double resident_bytes(void)
{
    FILE *const file = fopen("/proc/self/smaps_rollup", "re");
    double kib = 0;
    char line[256];

    while (file && fgets(line, sizeof(line), file))
        if (strncmp(line, "Anonymous:", 10) == 0)
            kib = strtod(line + 10, NULL);
    if (!file || fclose(file))
        exit(1);
    return 1024 * kib;
}

static void measure_regions(const char *fresh)
{
    const char *const pages = map(MOST_REGIONS * PAGE);
    const double before = resident_bytes();
    double most = 0;

    measure_misses("a miss, with no other region", fresh);
    for (size_t count = 1; count <= MOST_REGIONS; count++) {
        touch(pages + (count - 1) * PAGE);
        /* Just after the index has grown. */
        if (count > 1000 && !((count - 1) & (count - 2)) &&
            (resident_bytes() - before) / (double)count > most)
            most = (resident_bytes() - before) / (double)count;
        if (count == 10000)
            measure_misses("a miss, among 10,000 regions", fresh);
    }
    measure_misses("a miss, among 100,000 regions", fresh);
    figure("bookkeeping per region, at its worst from 1,000 to 100,000", most, "B");
    dowel_cache_evict(cache, SIZE_MAX);
}

/* As on a kernel before 6.11. */
static void deny_procmap_query(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, _IOWR('f', 17, char[104]), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        exit(1);
}

/* They lie below the pages that are missed, so a reader of the text must pass them all. */
static void measure_mappings(const char *fresh)
{
    char *const pages = map(MAPPINGS * PAGE);

    for (size_t i = 0; i < MAPPINGS; i += 2)
        mprotect(pages + i * PAGE, PAGE, PROT_READ);
    measure_misses("a miss, among 20,000 mappings", fresh);
    deny_procmap_query();
    measure_misses("a miss without PROCMAP_QUERY, among 20,000 mappings", fresh);
    munmap(pages, MAPPINGS * PAGE);
    measure_misses("a miss without PROCMAP_QUERY, among a few dozen", fresh);
}

int main(void)
{
    const struct dowel_cache_opts opts = {.size = sizeof(opts), .max_bytes = SIZE_MAX};
    const char *const fresh = map(MISSES * PAGE);
    const char *why;

    must(dowel_cache_create(idle_domain(), &opts, &cache));
    if (dowel_cache_get_mode(cache, &why) != DOWEL_CACHE_HOOKED) {
        fprintf(stderr, "the cache is not hooked: %s\n", why);
        return 1;
    }
    measure_regions(fresh);
    measure_side_effects();
    measure_mappings(fresh);
    return 0;
}
