/* Two threads that stream to different owners, against one thread that does the same work. Each of
 * the three ranks is on a host of its own.
 *
 * Usage: mpiexec -n 3 threads
 */
#include <dowel/dowel.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"
#include "scatter.h"

enum { PART = 16 << 20 };

static struct dowel_team *world;
static struct dowel_gmem *gmem;
static char *buffer;
static struct scatter places;

struct streams {
    int owner;
    uint64_t n;
};

static void *send_streams(void *ctx)
{
    const struct streams *const streams = ctx;

    for (uint64_t done = 0; done < streams->n; done++) {
        for (size_t i = 0; i < places.count; i++)
            must(dowel_accumulate_at(gmem, streams->owner, places.offsets[i],
                                     buffer + i * places.len, places.len / 8, DOWEL_DOUBLE, NULL,
                                     NULL));
        must(dowel_flush(gmem));
    }
    return NULL;
}

static void one_thread(void *ctx, uint64_t n, unsigned round)
{
    (void)ctx, (void)round;
    send_streams(&(struct streams){1, n});
    send_streams(&(struct streams){2, n});
}

/* A new thread each time: one that spun between rounds would take a CPU from the owners. */
static void two_threads(void *ctx, uint64_t n, unsigned round)
{
    struct streams second = {2, n};
    pthread_t thread;

    (void)ctx, (void)round;
    if (pthread_create(&thread, NULL, send_streams, &second))
        exit(1);
    send_streams(&(struct streams){1, n});
    pthread_join(thread, NULL);
}

static void measure(const char *name, size_t count, size_t len)
{
    const struct contender contenders[] = {{"Dowel", two_threads, NULL},
                                           {"one thread", one_thread, NULL}};
    const bool origin = dowel_team_rank(world) == 0;

    if (!selected(name))
        return;
    places = scatter_create(count, len, 1, PART);
    scatter_fill_buffer(&places, buffer);
    memset(dowel_gmem_local(gmem), 0, PART);
    must(dowel_barrier(world));
    if (origin)
        two_threads(NULL, 2, 0);
    must(dowel_barrier(world));
    check_result(origin || scatter_part_holds(&places, dowel_gmem_local(gmem), 2), name, "Dowel");
    must(dowel_barrier(world));
    if (origin)
        compare(&(struct row){.name = name}, contenders, 2);
    must(dowel_barrier(world));
    scatter_destroy(&places);
}

int main(void)
{
    must(dowel_init(NULL, &world));
    if (dowel_team_size(world) != 3) {
        fprintf(stderr, "Usage: mpiexec -n 3 threads\n");
        exit(2);
    }
    buffer = allocate_zeroed(PART);
    must(dowel_gmem_create(world, PART, NULL, &gmem));
    measure("two threads, each with its own owner: 4,096 accumulates of 8 B", 4096, 8);
    measure("two threads, each with its own owner: 512 accumulates of 4 KiB", 512, 4096);
    free(buffer);
    must(dowel_finalize(world));
    return 0;
}
