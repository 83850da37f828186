/* How much longer a request takes when its owner computes, and what an idle rank costs.
 *
 * Usage: DOWEL_TRANSPORT=fabric dowel run -n 2 response NAME_OF_THE_PROVIDER
 */
#include <dowel/dowel.h>

#include <stdio.h>
#include <unistd.h>

#include "measure.h"

enum { SAMPLES = 101, IDLE_S = 2 };

/* Between requests. Not a multiple of any interval at which an owner polls. */
#define PAUSE_NS 1.37e6

static struct dowel_team *world;
static struct dowel_gmem *gmem;
static int rank;

static void get(void)
{
    int64_t word = -1;

    must(dowel_get_at(gmem, 1, 8, &word, sizeof(word), NULL));
    check_result(word == 0, "get", "Dowel");
}

static void fetch_add(void)
{
    must(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 1) + 16, 1, NULL));
}

/* Rank 1 waits in a barrier, or else computes until rank 0 sets its first word. */
static double time_requests(void (*request)(void), bool computes)
{
    volatile int64_t *const done = dowel_gmem_local(gmem);
    double times[SAMPLES] = {0};

    *done = 0;
    must(dowel_barrier(world));
    for (size_t i = 0; rank == 0 && i < SAMPLES; i++) {
        const double start = now_ns() + (computes ? PAUSE_NS : 0);

        while (now_ns() < start)
            continue;
        request();
        times[i] = now_ns() - start;
    }
    if (rank == 0)
        must(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 1), 1, NULL));
    while (rank == 1 && computes && !*done)
        continue;
    must(dowel_barrier(world));
    return median(times, SAMPLES);
}

static void report(const char *provider, const char *what, double value, const char *unit)
{
    char name[128];

    snprintf(name, sizeof(name), "%s: %s", provider, what);
    if (rank == 0)
        figure(name, value, unit);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "Usage: dowel run -n 2 response NAME_OF_THE_PROVIDER\n");
        return 2;
    }
    must(dowel_init(NULL, &world));
    rank = dowel_team_rank(world);
    bind_to_cpu(rank);
    must(dowel_gmem_create(world, 24, NULL, &gmem));

    /* Of messages, which keep a waiting owner awake. */
    const double round_trip = time_requests(fetch_add, false);

    report(argv[1], "a round trip", round_trip / 1e3, "µs");
    report(argv[1], "a get from a computing rank, beyond that",
           (time_requests(get, true) - round_trip) / 1e3, "µs");
    report(argv[1], "a fetch-add there, beyond that",
           (time_requests(fetch_add, true) - round_trip) / 1e3, "µs");

    const double before = cpu_ns();

    sleep(IDLE_S);

    double idle = 100 * (cpu_ns() - before) / (IDLE_S * 1e9);

    must(dowel_allreduce(world, &idle, &idle, 1, DOWEL_DOUBLE, DOWEL_MAX));
    report(argv[1], "most CPU of a rank in the idle time that follows", idle, "%");
    must(dowel_finalize(world));
    return 0;
}
