/* How a long non-blocking write from a borrowed source overlaps the caller's computing. The two
 * ranks are on different hosts.
 *
 * Usage: mpiexec -n 2 overlap
 */
#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "measure.h"
#include "scatter.h"

enum { LEN = 128 << 20, TRIES = 5 };
enum { CALL, ALONE, WAIT, HIDDEN, FIGURES };

static const struct {
    const char *name;
    const char *unit;
} figures[FIGURES] = {
    [CALL] = {"the call", "ms"},
    [ALONE] = {"the whole transfer", "ms"},
    [WAIT] = {"the flush, after computing for that long", "ms"},
    [HIDDEN] = {"time saved by computing meanwhile", "% of the transfer"},
};

static struct dowel_team *world;
static struct dowel_gmem *gmem;
static void *source;

static double thread_cpu_ms(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return 1e3 * (double)used.tv_sec + (double)used.tv_nsec / 1e6;
}

/* By the thread's own clock, so that what the transfer takes from it makes it late. */
static void compute(double ms)
{
    for (const double end = thread_cpu_ms() + ms; thread_cpu_ms() < end;)
        for (int i = 0; i < 10000; i++)
            escape(NULL);
}

struct times {
    double call; /* All in milliseconds. */
    double flush;
    double total;
};

static struct times time_write(bool adds, double compute_ms)
{
    struct dowel_request request;
    const double start = now_ns();

    must(adds ? dowel_accumulate_at(gmem, 1, 0, source, LEN / 8, DOWEL_DOUBLE, NULL, &request)
              : dowel_put_at(gmem, 1, 0, source, LEN, &request));

    const double returned = now_ns();

    compute(compute_ms);

    const double computed = now_ns();

    must(dowel_flush(gmem));

    const double end = now_ns();

    return (struct times){(returned - start) / 1e6, (end - computed) / 1e6, (end - start) / 1e6};
}

static void measure(const struct scatter *whole, bool adds)
{
    const bool origin = dowel_team_rank(world) == 0;
    double values[FIGURES][TRIES];
    char names[FIGURES][128];
    bool any = false;

    for (size_t i = 0; i < FIGURES; i++) {
        snprintf(names[i], sizeof(names[i]), "non-blocking %s of 128 MiB: %s",
                 adds ? "accumulate" : "put", figures[i].name);
        any |= selected(names[i]);
    }
    if (!any)
        return;
    if (!origin)
        memset(dowel_gmem_local(gmem), 0, LEN);
    must(dowel_barrier(world));
    for (size_t try = 0; origin && try < TRIES; try++) {
        const double alone = time_write(adds, 0).total;
        const struct times both = time_write(adds, alone);

        values[CALL][try] = both.call;
        values[ALONE][try] = alone;
        values[WAIT][try] = both.flush;
        values[HIDDEN][try] = 100 * (2 * alone - both.total) / alone;
    }
    must(dowel_barrier(world));
    check_result(origin || scatter_part_holds(whole, dowel_gmem_local(gmem), adds ? 2 * TRIES : 1),
                 names[ALONE], "Dowel");
    for (size_t i = 0; origin && i < FIGURES; i++)
        figure(names[i], median(values[i], TRIES), figures[i].unit);
}

int main(void)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_BORROW_SOURCES};
    struct scatter whole = scatter_create(1, LEN, 1, LEN);

    must(dowel_init(NULL, &world));
    if (dowel_team_size(world) != 2) {
        fprintf(stderr, "Usage: mpiexec -n 2 overlap\n");
        exit(2);
    }
    must(dowel_gmem_create(world, dowel_team_rank(world) == 1 ? LEN : 0, &opts, &gmem));
    source = allocate_zeroed(LEN);
    scatter_fill_buffer(&whole, source);
    measure(&whole, false);
    measure(&whole, true);
    free(source);
    scatter_destroy(&whole);
    must(dowel_finalize(world));
    return 0;
}
