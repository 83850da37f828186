/* Collectives on a large node: the flags that they read, and the shape of their trees. The machines
 * are hwloc's synthetic ones, and each rank is only told that it is bound. */
#include "counted_flags.h"

#include <dlfcn.h>
#include <sched.h>

#include "coll/step.h"
#include "support/job.h"

enum { MOST_RANKS = 256, SLOTS = DW_BANKS * DW_BANK_BUFFERS, LONG = DW_FRAGMENT / 8 };

/* A rank's CPUs, if not the real ones. */
static void (*bind_rank)(cpu_set_t *cpus);

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
int __real_sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cpus);
int __wrap_sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cpus);

int __wrap_sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cpus)
{
    if (!bind_rank)
        return __real_sched_getaffinity(pid, size, cpus);
    CPU_ZERO(cpus);
    bind_rank(cpus);
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier)

/* Of one call: the lines with flags that this rank has read. */
static uintptr_t lines[8 * MOST_RANKS];
static size_t nlines;
static bool counting;

/* How many ranks have read each line before a block's slots, and each slot's flag. */
enum { HEAD_LINES = offsetof(struct dw_team_control, slots) / DW_LINE };
static _Atomic int (*pollers)[MOST_RANKS][HEAD_LINES + SLOTS];

void note_flag(const _Atomic unsigned long *word)
{
    const uintptr_t line = (uintptr_t)word / DW_LINE * DW_LINE;

    for (size_t i = nlines; counting && i > 0; i--)
        if (lines[i - 1] == line)
            return;
    if (counting) {
        EXPECT(nlines < COUNT(lines));
        lines[nlines++] = line;
    }
}

static int count_poller(int call, uintptr_t line)
{
    const size_t offset = line - (uintptr_t)world->locals[0].control;
    const size_t at = offset % DW_NODE_WORLD_BYTES;
    const size_t index = at / DW_LINE < HEAD_LINES
                             ? at / DW_LINE
                             : HEAD_LINES + (at - HEAD_LINES * DW_LINE) / sizeof(struct dw_slot);

    return ++pollers[call][offset / DW_NODE_WORLD_BYTES][index];
}

static int64_t in[LONG];
static int64_t out[MOST_RANKS * 64];

static void reduce_and_check(size_t count, int root)
{
    for (size_t i = 0; i < count; i++)
        in[i] = (int64_t)(i + 1) * (rank * rank + 1);
    if (root < 0)
        OK(dowel_allreduce(world, in, out, count, DOWEL_INT64, DOWEL_SUM));
    else
        OK(dowel_reduce(world, in, out, count, DOWEL_INT64, DOWEL_SUM, root));
    for (size_t i = 0; (root < 0 || root == rank) && i < count; i++)
        EXPECT_EQ(out[i], (i + 1) * ((nranks - 1) * nranks * (2 * nranks - 1) / 6 + nranks));
}

static void broadcast_and_check(size_t count, int root, int64_t salt)
{
    for (size_t i = 0; i < count; i++)
        in[i] = rank == root ? (int64_t)i + salt : -1;
    OK(dowel_broadcast(world, in, count * 8, root));
    for (size_t i = 0; i < count; i++)
        EXPECT_EQ(in[i], i + salt);
}

static void gather_and_check(size_t count, int64_t salt)
{
    for (size_t i = 0; i < count; i++)
        in[i] = (int64_t)(rank * count + i) + salt;
    OK(dowel_allgather(world, in, out, count * 8));
    for (size_t i = 0; i < nranks * count; i++)
        EXPECT_EQ(out[i], i + salt);
}

enum { KINDS = 10, REPEATS = SLOTS + 1 };

static void make_call(int kind, int repeat)
{
    struct dowel_request request;

    switch (kind) {
    case 0:
        OK(dowel_barrier(world));
        break;
    case 1:
        OK(dowel_barrier_start(world, &request));
        OK(dowel_barrier_wait(world, request));
        break;
    case 2:
    case 3:
        reduce_and_check(kind == 2 ? 1 : LONG, -1);
        break;
    case 4:
    case 5:
        reduce_and_check(kind == 4 ? 1 : LONG - 9, nranks - 1);
        break;
    case 6:
    case 7:
        broadcast_and_check(kind == 6 ? 1 : LONG, kind == 6 ? 0 : nranks / 3, repeat);
        break;
    default:
        gather_and_check(kind == 8 ? 1 : 64, repeat);
    }
}

static int levels_for(int count)
{
    return count <= 8 ? 1 : count <= 64 ? 2 : 3;
}

/* Each kind runs long enough to reuse both banks, which reads flags too. */
static void count_flags(void)
{
    const int levels = levels_for(nranks);
    int32_t most_lines = 0;
    int32_t most_pollers = 0;

    for (int kind = 0; kind < KINDS; kind++) {
        const bool sliced = kind == 3 || kind == 5;
        const int repeats = sliced || kind == 9 ? 5 : kind == 1 ? 2 : REPEATS;

        for (int repeat = 0; repeat < repeats; repeat++) {
            nlines = 0;
            counting = true;
            make_call(kind, repeat);
            counting = false;
            /* For each subgroup at each level: a slot's flag, and a reader's progress. Slices
             * have those on the way down as well, and long allgathers have two barriers. */
            EXPECT(nlines <= (size_t)((sliced || kind == 9 ? 3 : 2) * DW_RADIX * levels));
            EXPECT(nlines > 0 || kind >= 4);
            most_lines = (int32_t)dw_max(most_lines, nlines);
            for (size_t i = 0; i < nlines; i++)
                most_pollers =
                    (int32_t)dw_max(most_pollers, count_poller(kind * REPEATS + repeat, lines[i]));
        }
    }
    OK(dowel_allreduce(world, &most_lines, &most_lines, 1, DOWEL_INT32, DOWEL_MAX));
    OK(dowel_allreduce(world, &most_pollers, &most_pollers, 1, DOWEL_INT32, DOWEL_MAX));
    if (rank == 0)
        printf("%d ranks: a call reads up to %d flags, and up to %d ranks read one line\n", nranks,
               most_lines, most_pollers);
    EXPECT(most_pollers <= 2 * DW_RADIX * levels && most_pollers < nranks - 1);
}

static void flags_grow_with_the_logarithm_and_no_line_is_polled_by_all(void **state)
{
    static const int counts[] = {33, 65, MOST_RANKS};

    (void)state;
    for (size_t i = 0; i < (thinning > 1 ? 1 : COUNT(counts)); i++) {
        pollers = shared_alloc(sizeof(*pollers) * KINDS * REPEATS);
        run_job(counts[i], count_flags);
    }
}

/* Two sockets, of three caches, of four cores. */
enum { CPUS = 24, PER_SOCKET = 12, PER_CACHE = 4 };

static int cpu_of(int some_rank)
{
    return (some_rank * 7 + 17) % CPUS;
}

static void bind_to_core(cpu_set_t *cpus)
{
    CPU_SET(cpu_of(rank), cpus);
}

static void bind_to_socket(cpu_set_t *cpus)
{
    for (int i = 0; i < PER_SOCKET; i++)
        CPU_SET(cpu_of(rank) / PER_SOCKET * PER_SOCKET + i, cpus);
}

/* One rank may run anywhere, and one on a CPU that hwloc does not know. */
static void bind_oddly(cpu_set_t *cpus)
{
    for (int cpu = 0; rank == 5 && cpu < CPUS; cpu++)
        CPU_SET(cpu, cpus);
    CPU_SET(rank == 6 ? 500 : cpu_of(rank), cpus);
}

/* How many of the tree's edges join CPUs of different sockets, or caches. */
static int32_t crossings(struct dowel_team *team, int cpus_in_each)
{
    const int parent = team->by_locality.parent;
    int32_t count = parent >= 0 && cpu_of(rank) / cpus_in_each !=
                                       cpu_of(team->locals[parent].node_rank) / cpus_in_each;

    OK(dowel_allreduce(team, &count, &count, 1, DOWEL_INT32, DOWEL_SUM));
    return count;
}

static double *first_sums;

/* The terms differ so much in size that any other order would round differently. */
static void expect_the_same_bits(size_t count)
{
    static double sums[LONG];
    uint64_t random = rank;

    for (size_t i = 0; i < count; i++)
        sums[i] = (double)(int32_t)random_next(&random) /
                  (double)(1 + (random_next(&random) >> random_below(&random, 64)));
    OK(dowel_allreduce(world, sums, sums, count, DOWEL_DOUBLE, DOWEL_SUM));
    if (rank == 0 && *first_sums == 0)
        memcpy(first_sums, sums, count * sizeof(*sums));
    OK(dowel_barrier(world));
    EXPECT(memcmp((void *)first_sums, (void *)sums, count * sizeof(*sums)) == 0);
}

static void check_shape(void)
{
    struct dowel_team *reversed;

    OK(dowel_team_split(world, 0, -rank, &reversed));
    EXPECT_EQ(reversed->crowded, crowded_teams);
    if (crowded_teams) {
        EXPECT_EQ(reversed->by_locality.parent, rank == nranks - 1 ? -1 : 0);
    } else if (!bind_rank) {
        EXPECT(crossings(world, PER_SOCKET) > 1);
    } else if (bind_rank != bind_oddly) {
        EXPECT_EQ(crossings(world, PER_SOCKET), 1);
        EXPECT_EQ(crossings(reversed, PER_SOCKET), 1);
    }
    if (bind_rank == bind_to_core) {
        EXPECT_EQ(crossings(world, PER_CACHE), CPUS / PER_CACHE - 1);
        EXPECT_EQ(crossings(reversed, PER_CACHE), CPUS / PER_CACHE - 1);
    }
    OK(dowel_team_destroy(reversed));
    expect_the_same_bits(LONG);
    expect_the_same_bits(100);
    for (int kind = 0; kind < KINDS; kind++)
        make_call(kind, kind);
    for (int root = 0; root < nranks; root++) {
        broadcast_and_check(9, root, root);
        reduce_and_check(root % 2 ? 9 : 600, root);
    }
}

static void trees_follow_sockets_and_caches_and_sums_keep_their_bits(void **state)
{
    static void (*const bindings[])(cpu_set_t *) = {NULL, bind_to_core, bind_to_socket, bind_oddly};

    (void)state;
    if (!dlopen("libhwloc.so.15", RTLD_LAZY))
        SKIP_BECAUSE("hwloc 2 is not installed");
    setenv("HWLOC_SYNTHETIC", "pack:2 l3:3 l2:4 core:1 pu:1", 1);
    /* It needs no plug-in, and they load libraries that no sanitizer has instrumented. */
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    first_sums = shared_alloc(LONG * sizeof(*first_sums));
    for (size_t i = 0; i < (thinning > 1 ? 2 : COUNT(bindings)); i++) {
        bind_rank = bindings[i];
        run_job(CPUS, check_shape);
    }
    bind_rank = NULL;
    crowded_teams = true;
    run_job(CPUS, check_shape);
    crowded_teams = false;
}

static void bind_to_one_cpu(cpu_set_t *cpus)
{
    CPU_SET(0, cpus);
}

static void join_a_crowded_node(void)
{
    const struct dowel_init_opts opts = job_opts();

    OK(dowel_init(&opts, &world));
    EXPECT_EQ(world->by_locality.nchildren, rank ? 0 : nranks - 1);
    for (int kind = 0; kind < KINDS; kind++)
        for (int repeat = 0; repeat < REPEATS; repeat++)
            make_call(kind, repeat);
}

static void with_more_ranks_than_cpus_no_rank_relays(void **state)
{
    (void)state;
    bind_rank = bind_to_one_cpu;
    run_processes(11, join_a_crowded_node);
    bind_rank = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_grow_with_the_logarithm_and_no_line_is_polled_by_all),
        cmocka_unit_test(trees_follow_sockets_and_caches_and_sums_keep_their_bits),
        cmocka_unit_test(with_more_ranks_than_cpus_no_rank_relays),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
