#include "measure.h"

#include <dowel/dowel.h>

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define ROUND_NS 2e6

double now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

static int by_value(const void *a, const void *b)
{
    const double x = *(const double *)a;
    const double y = *(const double *)b;

    return (x > y) - (x < y);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), by_value);
    return values[count / 2];
}

static double time_once(const struct row *row, const struct contender *contender, uint64_t n,
                        unsigned round)
{
    /* Untimed, to map the round's pages, warm the caches, and line the ranks up. */
    contender->run(contender->ctx, n / 8 + 1, round);
    if (row->agree)
        row->agree(0);

    const double start = now_ns();

    contender->run(contender->ctx, n, round);

    const double elapsed = now_ns() - start;

    return row->agree ? row->agree(elapsed) : elapsed;
}

void compare(const struct row *row, const struct contender *contenders, size_t count)
{
    double times[MAX_CONTENDERS][ROUNDS];
    double ratios[MAX_CONTENDERS][ROUNDS];
    uint64_t n[MAX_CONTENDERS];

    for (size_t i = 0; i < count; i++)
        for (n[i] = 1; time_once(row, &contenders[i], n[i], 0) < ROUND_NS / 2;)
            n[i] *= 2;
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (size_t turn = 0; turn < count; turn++) {
            const size_t i = (turn + round) % count;

            times[i][round] = time_once(row, &contenders[i], n[i], round) / (double)n[i];
        }
        for (size_t i = 0; i < count; i++)
            ratios[i][round] = times[i][round] / times[0][round];
    }
    for (size_t i = 1; i < count && !row->silent; i++)
        printf("ratio\t%s\t%g\t%s\t%.1f\t%.1f\t%.3f\n", row->name, row->target, contenders[i].name,
               median(times[0], ROUNDS), median(times[i], ROUNDS), median(ratios[i], ROUNDS));
    fflush(stdout);
}

void figure(const char *name, double value, const char *unit, double limit)
{
    printf("figure\t%s\t%g\t%s\t%.3g\n", name, limit, unit, value);
    fflush(stdout);
}

void bench_fail(void)
{
    fprintf(stderr, "benchmark failed: %s\n", dowel_last_error());
    exit(1);
}

void bind_to_cpu(int index)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed))
        return;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && index-- == 0) {
            CPU_ZERO(&allowed);
            CPU_SET(cpu, &allowed);
            sched_setaffinity(0, sizeof(allowed), &allowed);
            return;
        }
    }
}
