/* Timing, shared by the benchmarks. They print lines of tab-separated fields for report.awk.
 *
 * Two variables, which all ranks must have alike, help to profile one row: BENCH_ROWS is an
 * extended regular expression for the names of the rows to run, and BENCH_ROUND_MS the length of a
 * round. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct dowel_domain;

enum { ROUNDS = 31, MAX_CONTENDERS = 8 };

struct contender {
    const char *name;
    /* Do the operation n times. round lets a contender move to other pages. */
    void (*run)(void *ctx, uint64_t n, unsigned round);
    void *ctx;
};

struct row {
    const char *name;
    /* If several ranks run the row together: the largest of their values, on all. */
    double (*max_over_ranks)(double value);
    int silent;      /* Another rank prints. */
    unsigned rounds; /* For compare(): fewer than ROUNDS, or 0. */
};

/* Whether BENCH_ROWS selects this name. compare() and the printing functions ask for themselves. */
bool selected(const char *name);

double now_ns(void);

/* Sorts the values. */
double median(double *values, size_t count);

/* Time the contenders in alternating rounds. The first is Dowel; for each of the others, print both
 * median times and the median of the rounds' ratios. */
void compare(const struct row *row, const struct contender *contenders, size_t count);

/* The median time of one that cannot share a process with its peer. */
double time_alone(const struct row *row, const struct contender *contender);

/* Times are in nanoseconds. */
void print_ratio(const struct row *row, const char *peer, double ours, double theirs, double ratio);

/* This process's proportional set size, plus its page tables. */
double resident_mib(void);

/* The CPU time of all its threads. */
double cpu_ns(void);

/* As a contender's run, but on this thread and on a second one at once. ctx is a struct pair. The
 * second thread spins between runs, on the second CPU. */
struct pair {
    struct contender sides[2];
};

void run_pair(void *ctx, uint64_t n, unsigned round);
void start_second_thread(void);
void stop_second_thread(void);

/* A domain that pins nothing, so that only the bookkeeping is timed. */
struct dowel_domain *idle_domain(void);

/* Print a figure that has no peer. */
void figure(const char *name, double value, const char *unit);

/* Exit with Dowel's message unless err is 0. */
void bench_fail(void);

static inline void must(int err)
{
    if (err)
        bench_fail();
}

/* Page-aligned, with every page in place. Exits if there is no memory. */
void *allocate_zeroed(size_t len);

/* Exit unless the row gave the right result. */
void check_result(bool right, const char *row, const char *who);

/* Keeps the compiler from dropping or merging work on memory. */
static inline void escape(const void *pointer)
{
    __asm__ volatile("" : : "r"(pointer) : "memory");
}

/* Bind the calling thread to the index-th CPU that it may use, if there are that many. */
void bind_to_cpu(int index);

#endif
