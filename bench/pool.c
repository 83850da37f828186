/* The pool against glibc's malloc, and the cost of a bank buffer. */
#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>

#include "measure.h"

enum { MOST_AT_ONCE = 32 };

struct work {
    size_t len;
    size_t at_once; /* How many blocks are allocated before any is freed. */
};

static struct dowel_pool *pool;

static void use_pool(void *ctx, uint64_t n, unsigned round)
{
    const struct work w = *(const struct work *)ctx;
    void *blocks[MOST_AT_ONCE];

    (void)round;
    for (uint64_t done = 0; done < n; done += w.at_once) {
        for (size_t i = 0; i < w.at_once; i++)
            must(dowel_pool_alloc(pool, w.len, 0, &blocks[i]));
        for (size_t i = 0; i < w.at_once; i++)
            must(dowel_pool_free(pool, blocks[i]));
    }
}

static void use_malloc(void *ctx, uint64_t n, unsigned round)
{
    const struct work w = *(const struct work *)ctx;
    void *blocks[MOST_AT_ONCE];

    (void)round;
    for (uint64_t done = 0; done < n; done += w.at_once) {
        for (size_t i = 0; i < w.at_once; i++)
            escape(blocks[i] = malloc(w.len));
        for (size_t i = 0; i < w.at_once; i++)
            free(blocks[i]);
    }
}

static void measure_blocks(int threads)
{
    static const struct {
        const char *name;
        struct work work;
    } cases[] = {
        {"64 B", {64, 1}},
        {"1 KiB", {1 << 10, 1}},
        {"64 KiB", {64 << 10, 1}},
        {"1 MiB", {1 << 20, 1}},
        {"64 B, 32 at a time", {64, MOST_AT_ONCE}},
        {"4 KiB, 32 at a time", {4 << 10, MOST_AT_ONCE}},
        {"1 MiB, 32 at a time", {1 << 20, MOST_AT_ONCE}},
    };

    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct work work = cases[i].work;
        const struct contender alone[] = {{"Dowel", use_pool, &work}, {"glibc", use_malloc, &work}};
        struct pair pairs[] = {{{alone[0], alone[0]}}, {{alone[1], alone[1]}}};
        const struct contender paired[] = {{"Dowel", run_pair, &pairs[0]},
                                           {"glibc", run_pair, &pairs[1]}};
        char name[96];

        snprintf(name, sizeof(name), "allocate plus free, %s%s", cases[i].name,
                 threads == 2 ? ", two threads" : "");
        compare(&(struct row){.name = name}, threads == 2 ? paired : alone, 2);
    }
}

static void measure_banks(const char *name, uint64_t flags)
{
    enum { TIMES = 100000 };
    const struct dowel_banks_opts opts = {.size = sizeof(opts),
                                          .banks = 2,
                                          .buffers_per_bank = 16,
                                          .buffer_size = 4096,
                                          .header_size = 64,
                                          .flags = flags};
    struct dowel_banks *banks;
    struct dowel_buffer buffer;
    double times[ROUNDS];

    must(dowel_banks_create(&opts, &banks));
    for (int round = 0; round < ROUNDS; round++) {
        const double start = now_ns();

        for (int i = 0; i < TIMES; i++) {
            must(dowel_banks_take(banks, &buffer));
            must(dowel_banks_release(banks, &buffer));
        }
        times[round] = (now_ns() - start) / TIMES;
    }
    figure(name, median(times, ROUNDS), "ns");
    must(dowel_banks_destroy(banks));
}

int main(void)
{
    bind_to_cpu(0);
    must(dowel_pool_create(NULL, &pool));
    measure_blocks(1);
    measure_banks("take plus release of a bank buffer, one taker", DOWEL_BANKS_ONE_TAKER);
    measure_banks("take plus release of a bank buffer, any thread", 0);
    start_second_thread();
    measure_blocks(2);
    stop_second_thread();
    must(dowel_pool_destroy(pool));
    return 0;
}
