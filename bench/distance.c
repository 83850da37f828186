/* A 4 KiB get, put and memcpy() at every distance between source and destination within a page, and
 * with either one ending where the mapped pages do. Copy loops have cliffs at such places. */
#include <dowel/dowel.h>

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "measure.h"

enum { PAGE = 4096, LEN = 4096, REPEATS = 64, TRIES = 7 };

static struct dowel_gmem *gmem;
static char *local;

static void get(char *buf)
{
    must(dowel_get(gmem, 0, buf, LEN));
}

static void put(char *buf)
{
    must(dowel_put(gmem, 0, buf, LEN));
}

static void add(char *buf)
{
    must(dowel_accumulate(gmem, 0, buf, LEN / sizeof(int32_t), DOWEL_INT32));
}

/* Through a pointer, or the compiler would put its own copy in place of the library's. */
static void *(*volatile libc_copy)(void *, const void *, size_t) = memcpy;

static void libc_get(char *buf)
{
    libc_copy(buf, local, LEN);
}

static void libc_put(char *buf)
{
    libc_copy(local, buf, LEN);
}

static double time_at(void (*copy)(char *buf), char *buf)
{
    double best = 1e18;

    for (int try = 0; try < TRIES; try++) {
        const double start = now_ns();

        for (int i = 0; i < REPEATS; i++)
            copy(buf);

        const double elapsed = (now_ns() - start) / REPEATS;

        best = elapsed < best ? elapsed : best;
    }
    return best;
}

static void sweep(const char *name, void (*copy)(char *buf), char *pages)
{
    static double times[PAGE + 1];
    char label[128];

    /* Two passes, so that a disturbance of the machine does not pass for a cliff. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t at = 0; at <= PAGE; at++) {
            const double time = time_at(copy, pages + at);

            times[at] = pass && times[at] < time ? times[at] : time;
        }
    }
    snprintf(label, sizeof(label), "%s of 4 KiB, median over all distances", name);
    figure(label, median(times, PAGE + 1), "ns");
    snprintf(label, sizeof(label), "%s of 4 KiB, worst distance", name);
    figure(label, times[PAGE], "ns");
}

int main(void)
{
    /* The third page is never touched, so the last distance ends at a page that is not there. */
    char *const pages =
        mmap(NULL, (size_t)3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct dowel_team *world;

    if (pages == MAP_FAILED)
        return 1;
    memset(pages, 1, (size_t)2 * PAGE);
    bind_to_cpu(0);
    must(dowel_init(NULL, &world));
    must(dowel_gmem_create(world, LEN, NULL, &gmem));
    local = dowel_gmem_local(gmem);

    sweep("get", get, pages);
    sweep("put", put, pages);
    sweep("accumulate", add, pages);
    sweep("memcpy as get", libc_get, pages);
    sweep("memcpy as put", libc_put, pages);
    must(dowel_finalize(world));
    return 0;
}
