/* OpenSHMEM 1.4 calls on two PEs. It is built for each implementation, and prints its own times,
 * which `./dev bench` pairs up. PLACE begins each row's name.
 *
 * Usage: oshrun -n 2 shmem IMPLEMENTATION PLACE
 */
#include <shmem.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

enum { MIB = 1 << 20, SLOTS = 16, WORDS = MIB / sizeof(long), CALLS = 1024, UPDATES = 4096 };
enum { CHECKED_RUNS = 3, BUSY_TRIES = 9 };

#define BUSY_NS 10e6

/* In the symmetric heap. What PE 1 polls has a cache line of its own. */
static struct symmetric {
    long words[SLOTS][WORDS];
    _Alignas(64) long flag;
    _Alignas(64) long lock;
    _Alignas(64) long sync[2][SHMEM_REDUCE_SYNC_SIZE];
    double work[2][SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    double terms[2];
    double sums[2];
} * heap;

static long static_counter;
static long static_lock;

static const char *implementation;
static int me;
static long *source; /* SLOTS × WORDS of private memory; word i of a slot holds i + 1. */
static unsigned bins[2][UPDATES]; /* Each PE's updates. The low bit is the owner. */
static long fetched;              /* The sum of what a row's calls returned. */
static long exchanges;            /* The flag's last value. */

static double reduce(double term,
                     void (*to_all)(double *, const double *, int, int, int, int, double *, long *))
{
    /* The other PE may still be using the last call's arrays. */
    static unsigned turn;

    turn ^= 1;
    heap->terms[turn] = term;
    to_all(&heap->sums[turn], &heap->terms[turn], 1, 0, 0, 2, heap->work[turn], heap->sync[turn]);
    return heap->sums[turn];
}

static double largest(double value)
{
    return reduce(value, shmem_double_max_to_all);
}

static void add_stream(long *far)
{
    for (size_t i = 0; i < CALLS; i++)
        shmem_long_atomic_add(&far[2 * i], (long)i + 1, 1);
    shmem_quiet();
}

static void exchange(long *far, void (*set_flag)(long *, long, int))
{
    exchanges++;
    for (int sender = 0; sender < 2; sender++) {
        if (me == sender) {
            shmem_long_p(far, exchanges, !me);
            shmem_fence();
            set_flag(&heap->flag, exchanges, !me);
        } else {
            shmem_long_wait_until(&heap->flag, SHMEM_CMP_EQ, exchanges);
            fetched += *far == exchanges;
        }
    }
}

static void update_histogram(long *counts)
{
    for (size_t i = 0; i < UPDATES; i++)
        shmem_long_atomic_add(&counts[bins[me][i] / 2], 1, (int)(bins[me][i] % 2));
    shmem_barrier_all();
}

#define CONTENDER(name, ...)                                         \
    static void name(void *ctx, uint64_t n, unsigned round)          \
    {                                                                \
        long *const far = heap->words[round % SLOTS];                \
        long *const near = source + (size_t)(round % SLOTS) * WORDS; \
        (void)ctx, (void)far, (void)near;                            \
        for (uint64_t i = 0; i < n; i++) {                           \
            __VA_ARGS__;                                             \
        }                                                            \
    }

/* clang-format off */
CONTENDER(put, shmem_long_put(far, near, 1, 1); shmem_quiet())
CONTENDER(get, long word; shmem_long_get(&word, &far[WORDS - 1], 1, 1); fetched += word)
CONTENDER(fetch_add, fetched += shmem_long_atomic_fetch_add(far, 1, 1))
CONTENDER(fetch_add_static, fetched += shmem_long_atomic_fetch_add(&static_counter, 1, 1))
CONTENDER(adds, add_stream(far))
CONTENDER(iput, shmem_long_iput(far, near, 2, 1, CALLS, 1); shmem_quiet())
CONTENDER(put_long, shmem_putmem(far, near, MIB, 1); shmem_quiet())
CONTENDER(ping_pong, exchange(far, shmem_long_atomic_set))
CONTENDER(ping_pong_by_puts, exchange(far, shmem_long_p))
CONTENDER(barrier, shmem_barrier_all())
CONTENDER(sum, fetched += (long)reduce(me + 1, shmem_double_sum_to_all))
CONTENDER(histogram, update_histogram(far))
/* clang-format on */

/* Either PE may be the lock's home, so each takes half of the turns. */
static void lock_in_turn(void *lock, uint64_t n, unsigned round)
{
    (void)round;
    for (int pe = 0; pe < 2; pe++) {
        for (uint64_t i = 0; pe == me && i < (n + 1) / 2; i++) {
            shmem_set_lock(lock);
            shmem_clear_lock(lock);
        }
        shmem_barrier_all();
    }
}

/* Each of these says, on both PEs, whether CHECKED_RUNS runs over slot 0 came out right. */

static bool holds_multiples(size_t count, size_t stride, long factor)
{
    bool right = true;

    for (size_t i = 0; me == 1 && i < count * stride; i++)
        right &= heap->words[0][i] == (i % stride ? 0 : factor * (long)(i / stride + 1));
    return right;
}

static bool check_put(void)
{
    return holds_multiples(1, 2, 1);
}

static bool check_get(void)
{
    return me == 1 || fetched == -CHECKED_RUNS;
}

static bool counted(long counter)
{
    return me ? counter == CHECKED_RUNS : fetched == CHECKED_RUNS * (CHECKED_RUNS - 1) / 2;
}

static bool check_fetch_add(void)
{
    return counted(heap->words[0][0]);
}

static bool check_fetch_add_static(void)
{
    return counted(static_counter);
}

static bool check_adds(void)
{
    return holds_multiples(CALLS, 2, CHECKED_RUNS);
}

static bool check_iput(void)
{
    return holds_multiples(CALLS, 2, 1);
}

static bool check_put_long(void)
{
    return holds_multiples(WORDS, 1, 1);
}

static bool check_ping_pong(void)
{
    return fetched == CHECKED_RUNS;
}

static bool check_barrier(void)
{
    shmem_long_p(heap->words[0], 7, !me);
    shmem_barrier_all();
    return heap->words[0][0] == 7;
}

static bool check_sum(void)
{
    return fetched == 3L * CHECKED_RUNS;
}

static bool check_histogram(void)
{
    for (size_t pe = 0; pe < 2; pe++)
        for (size_t i = 0; i < UPDATES; i++)
            if ((int)(bins[pe][i] % 2) == me)
                heap->words[0][bins[pe][i] / 2] -= CHECKED_RUNS;
    for (size_t i = 0; i < WORDS - 1; i++)
        if (heap->words[0][i])
            return false;
    return true;
}

static bool excludes(long *lock)
{
    enum { TURNS = 50 };

    for (int i = 0; i < TURNS; i++) {
        shmem_set_lock(lock);
        shmem_long_p(heap->words[0], shmem_long_g(heap->words[0], 1) + 1, 1);
        shmem_quiet();
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    return me == 0 || heap->words[0][0] == 2L * TURNS;
}

static bool check_lock(void)
{
    return excludes(&heap->lock);
}

static bool check_static_lock(void)
{
    return excludes(&static_lock);
}

static void lock_heap(void *ctx, uint64_t n, unsigned round)
{
    (void)ctx;
    lock_in_turn(&heap->lock, n, round);
}

static void lock_static(void *ctx, uint64_t n, unsigned round)
{
    (void)ctx;
    lock_in_turn(&static_lock, n, round);
}

static const struct operation {
    const char *name;
    void (*run)(void *ctx, uint64_t n, unsigned round);
    bool (*check)(void);
    bool collective; /* Otherwise PE 1 waits in a barrier. */
} operations[] = {
    {"put with quiet, 8 B", put, check_put, false},
    {"get, 8 B", get, check_get, false},
    {"fetch-add", fetch_add, check_fetch_add, false},
    {"1,024 non-fetching adds", adds, check_adds, false},
    {"iput of 1,024 elements", iput, check_iput, false},
    {"put with quiet, 1 MiB", put_long, check_put_long, false},
    {"flag ping-pong", ping_pong, check_ping_pong, true},
    {"flag ping-pong, by plain puts", ping_pong_by_puts, check_ping_pong, true},
    {"barrier", barrier, check_barrier, true},
    {"sum of one double", sum, check_sum, true},
    {"a naive histogram, 4,096 updates each", histogram, check_histogram, true},
    {"lock and unlock", lock_heap, check_lock, true},
    {"lock and unlock of a static variable", lock_static, check_static_lock, true},
    {"fetch-add on a static variable", fetch_add_static, check_fetch_add_static, false},
};

static void reset(void)
{
    shmem_barrier_all();
    memset(heap->words[0], 0, MIB);
    heap->words[0][WORDS - 1] = -1;
    static_counter = fetched = 0;
    shmem_barrier_all();
}

static void print_time(const char *row, double ns)
{
    if (me == 0)
        printf("time\t%s\t%s\t%.1f\n", row, implementation, ns);
    fflush(stdout);
}

static void time_operation(const struct operation *op, const char *name)
{
    const struct row row = {name, op->collective ? largest : NULL, me, 0};
    const bool takes_part = me == 0 || op->collective;
    double ns = 0;

    reset();
    if (takes_part)
        op->run(NULL, CHECKED_RUNS, 0);
    shmem_barrier_all();
    check_result(largest(!op->check()) == 0, name, implementation);
    if (takes_part)
        ns = time_alone(&row, &(struct contender){implementation, op->run, NULL});
    shmem_barrier_all();
    print_time(name, ns);
}

static void compute(double ns)
{
    for (const double end = now_ns() + ns; now_ns() < end;)
        continue;
}

/* A shared task counter. The owner makes no call while it computes. */
static void time_with_a_busy_owner(const char *name)
{
    double times[BUSY_TRIES];
    bool right = true;

    reset();
    for (long i = 0; i < BUSY_TRIES; i++) {
        compute(me ? BUSY_NS : BUSY_NS / 5);

        const double start = now_ns();

        right &= me == 1 || shmem_long_atomic_fetch_add(&static_counter, 1, 1) == i;
        times[i] = now_ns() - start;
        shmem_barrier_all();
    }
    check_result(right, name, implementation);
    print_time(name, median(times, BUSY_TRIES));
}

static void prepare(void)
{
    unsigned seed = 1;

    heap = shmem_align(4096, sizeof(*heap));
    if (!heap) {
        fprintf(stderr, "benchmark failed: %s has too small a heap\n", implementation);
        exit(1);
    }
    memset(heap, 0, sizeof(*heap));
    for (size_t i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++)
        heap->sync[0][i] = heap->sync[1][i] = SHMEM_SYNC_VALUE;
    source = allocate_zeroed(sizeof(heap->words));
    for (size_t i = 0; i < (size_t)SLOTS * WORDS; i++)
        source[i] = (long)(i % WORDS) + 1;
    for (size_t pe = 0; pe < 2; pe++)
        for (size_t i = 0; i < UPDATES; i++)
            bins[pe][i] = (unsigned)rand_r(&seed) % (2 * (WORDS - 1));
}

int main(int argc, char **argv)
{
    char name[128];

    shmem_init();
    if (argc != 3 || shmem_n_pes() != 2) {
        fprintf(stderr, "Usage: oshrun -n 2 shmem IMPLEMENTATION PLACE\n");
        return 2;
    }
    implementation = argv[1];
    me = shmem_my_pe();
    bind_to_cpu(me);
    prepare();
    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++) {
        snprintf(name, sizeof(name), "%s: %s", argv[2], operations[i].name);
        if (selected(name))
            time_operation(&operations[i], name);
    }
    snprintf(name, sizeof(name), "%s: that fetch-add, while its owner computes for 10 ms", argv[2]);
    if (selected(name))
        time_with_a_busy_owner(name);
    shmem_finalize();
    return 0;
}
