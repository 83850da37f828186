#include "measure.h"

#include <dowel/dowel.h>

#include <pthread.h>
#include <regex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A row with an operation this slow ends after a few rounds. */
#define SLOW_NS 200e6
enum { FEW_ROUNDS = 3 };

bool selected(const char *name)
{
    const char *const pattern = getenv("BENCH_ROWS");
    regex_t regex;

    if (!pattern || !*pattern)
        return true;
    if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB)) {
        fprintf(stderr, "BENCH_ROWS is not an extended regular expression: \"%s\"\n", pattern);
        exit(2);
    }

    const bool matches = regexec(&regex, name, 0, NULL, 0) == 0;

    regfree(&regex);
    return matches;
}

static double round_ns(void)
{
    const char *const text = getenv("BENCH_ROUND_MS");
    char *end;

    if (!text || !*text)
        return 2e6;

    const double ms = strtod(text, &end);

    if (!*end && ms > 0 && ms <= 60e3)
        return 1e6 * ms;
    fprintf(stderr, "BENCH_ROUND_MS takes a number above 0 and up to 60000, not \"%s\"\n", text);
    exit(2);
}

double now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

double resident_mib(void)
{
    static const char *const sources[][2] = {{"/proc/self/smaps_rollup", "Pss:"},
                                             {"/proc/self/status", "VmPTE:"}};
    double kib = 0;
    char line[256];

    for (size_t i = 0; i < 2; i++) {
        FILE *const file = fopen(sources[i][0], "re");
        const size_t len = strlen(sources[i][1]);

        if (!file)
            exit(1);
        while (fgets(line, sizeof(line), file))
            if (strncmp(line, sources[i][1], len) == 0)
                kib += strtod(line + len, NULL);
        fclose(file);
    }
    return kib / 1024;
}

double cpu_ns(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return 1e9 * (double)used.tv_sec + (double)used.tv_nsec;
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
    if (row->max_over_ranks)
        row->max_over_ranks(0);

    const double start = now_ns();

    contender->run(contender->ctx, n, round);

    const double elapsed = now_ns() - start;

    return row->max_over_ranks ? row->max_over_ranks(elapsed) : elapsed;
}

static uint64_t calibrate(const struct row *row, const struct contender *contender)
{
    uint64_t n = 1;

    /* A first use or an interruption can make one try slow. */
    for (int slow = 0; slow < 3;) {
        slow = time_once(row, contender, n, 0) < round_ns() / 2 ? 0 : slow + 1;
        n *= slow ? 1 : 2;
    }
    return n;
}

double time_alone(const struct row *row, const struct contender *contender)
{
    const uint64_t n = calibrate(row, contender);
    double times[ROUNDS];

    for (unsigned round = 0; round < ROUNDS; round++)
        times[round] = time_once(row, contender, n, round) / (double)n;
    return median(times, ROUNDS);
}

void compare(const struct row *row, const struct contender *contenders, size_t count)
{
    double times[MAX_CONTENDERS][ROUNDS];
    double ratios[MAX_CONTENDERS][ROUNDS];
    uint64_t n[MAX_CONTENDERS];
    unsigned rounds = row->rounds ? row->rounds : ROUNDS;

    if (!selected(row->name))
        return;
    for (size_t i = 0; i < count; i++)
        n[i] = calibrate(row, &contenders[i]);
    for (unsigned round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < count; turn++) {
            const size_t i = (turn + round) % count;

            times[i][round] = time_once(row, &contenders[i], n[i], round) / (double)n[i];
        }
        for (size_t i = 0; i < count; i++)
            ratios[i][round] = times[i][round] / times[0][round];
        for (size_t i = 0; i < count && round + 1 == FEW_ROUNDS; i++)
            if (median(times[i], FEW_ROUNDS) > SLOW_NS)
                rounds = FEW_ROUNDS;
    }
    for (size_t i = 1; i < count; i++)
        print_ratio(row, contenders[i].name, median(times[0], rounds), median(times[i], rounds),
                    median(ratios[i], rounds));
}

void print_ratio(const struct row *row, const char *peer, double ours, double theirs, double ratio)
{
    if (!row->silent && selected(row->name))
        printf("ratio\t%s\t%s\t%.1f\t%.1f\t%.3f\n", row->name, peer, ours, theirs, ratio);
    fflush(stdout);
}

void figure(const char *name, double value, const char *unit)
{
    if (selected(name))
        printf("figure\t%s\t%s\t%.3g\n", name, unit, value);
    fflush(stdout);
}

void bench_fail(void)
{
    fprintf(stderr, "benchmark failed: %s\n", dowel_last_error());
    exit(1);
}

void *allocate_zeroed(size_t len)
{
    void *block;

    if (posix_memalign(&block, 4096, len)) {
        fprintf(stderr, "benchmark failed: cannot allocate %zu bytes\n", len);
        exit(1);
    }
    return memset(block, 0, len);
}

void check_result(bool right, const char *row, const char *who)
{
    if (!right) {
        fprintf(stderr, "benchmark failed: %s gave a wrong result in \"%s\"\n", who, row);
        exit(1);
    }
}

void bind_to_cpu(int index)
{
    static cpu_set_t allowed;
    cpu_set_t one;

    if (!CPU_COUNT(&allowed) && sched_getaffinity(0, sizeof(allowed), &allowed))
        return;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && index-- == 0) {
            CPU_ZERO(&one);
            CPU_SET(cpu, &one);
            sched_setaffinity(0, sizeof(one), &one);
            return;
        }
    }
}

static struct {
    pthread_t thread;
    _Atomic enum { WAITING, RUNNING, STOPPING } state;
    const struct contender *side;
    uint64_t n;
    unsigned round;
} second;

static void *serve_runs(void *unused)
{
    bind_to_cpu(1);
    while (second.state != STOPPING) {
        if (second.state == RUNNING) {
            second.side->run(second.side->ctx, second.n, second.round);
            second.state = WAITING;
        }
    }
    return unused;
}

void start_second_thread(void)
{
    second.state = WAITING;
    if (pthread_create(&second.thread, NULL, serve_runs, NULL))
        exit(1);
}

void stop_second_thread(void)
{
    second.state = STOPPING;
    pthread_join(second.thread, NULL);
}

void run_pair(void *ctx, uint64_t n, unsigned round)
{
    const struct pair *const pair = ctx;

    second.side = &pair->sides[1];
    second.n = n;
    second.round = round;
    second.state = RUNNING;
    pair->sides[0].run(pair->sides[0].ctx, n, round);
    while (second.state == RUNNING)
        continue;
}

static int pin_nothing(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    (void)ctx, (void)len, (void)access;
    *handle = addr;
    return 0;
}

static void unpin_nothing(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
}

struct dowel_domain *idle_domain(void)
{
    const struct dowel_domain_ops ops = {
        .size = sizeof(ops), .pin = pin_nothing, .unpin = unpin_nothing};
    struct dowel_domain *domain;

    must(dowel_domain_create(&ops, NULL, &domain));
    return domain;
}
