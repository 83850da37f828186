/* Every collective against a serial result, with one rank made slow. */
#include <math.h>

#include "coll/pipeline.h"
#include "support/job.h"
#include "support/plain.h"

#define BANK (DW_BANK_BUFFERS * DW_FRAGMENT)
#define MOST (DW_BANKS * BANK + DW_FRAGMENT)

static uint64_t seed;
static uint64_t common; /* Every rank draws the same numbers from it. */
static char *in, *out, *wanted, *term;

/* Each method's limits, and those of the fragments, messages, pipeline segments and banks. In
 * rising order. */
static const size_t edges[] = {0,
                               48,
                               64,
                               1024,
                               2304,
                               2730,
                               4096,
                               8192,
                               DW_FRAGMENT,
                               DW_RECORD_BULK,
                               2 * DW_FRAGMENT,
                               BANK / 2,
                               BANK,
                               DW_SEGMENT};

static void delay_one_rank(void)
{
    if (random_below(&common, 8) == 0 && rank == nranks / 2)
        usleep(400);
}

/* Small whole numbers, whose sums and products are exact in any order. */
static void fill(char *buf, size_t count, enum dowel_type type, int owner, uint64_t salt)
{
    const bool single = type == DOWEL_FLOAT || type == DOWEL_COMPLEX_FLOAT;
    uint64_t random = salt + (uint64_t)owner * 1000003;

    if (plain_is_integer(type)) {
        plain_fill(buf, count, type, &random);
        return;
    }
    for (size_t at = 0; at < count * plain_size(type); at += single ? 4 : 8) {
        const double wide = (double)random_below(&random, 3) - 1;
        const float narrow = (float)wide;

        memcpy(buf + at, single ? (const void *)&narrow : &wide, single ? 4 : 8);
    }
}

static void check_reduction(size_t len)
{
    enum dowel_type type;
    enum dowel_op op;

    do {
        type = DOWEL_INT32 + random_below(&common, DOWEL_UINT16);
        op = DOWEL_SUM + random_below(&common, 7);
    } while (!plain_combines(type, op));

    const size_t count = (len + plain_size(type) - 1) / plain_size(type);
    const size_t bytes = count * plain_size(type);
    const uint64_t salt = random_next(&common);
    const int root = random_below(&common, 2) ? -1 : (int)random_below(&common, nranks);
    char *const source = (random_next(&common) >> rank) % 2 ? out : in;

    memset(out, 0x5a, bytes + 1);
    fill(source, count, type, rank, salt);
    delay_one_rank();
    if (root < 0)
        OK(dowel_allreduce(world, source, out, count, type, op));
    else
        OK(dowel_reduce(world, source, rank == root ? out : NULL, count, type, op, root));
    if (root >= 0 && rank != root)
        return;

    fill(wanted, count, type, 0, salt);
    for (int owner = 1; owner < nranks; owner++) {
        fill(term, count, type, owner, salt);
        plain_combine(wanted, term, count, type, op);
    }
    EXPECT(plain_equal(out, wanted, count, type) && out[bytes] == 0x5a);
}

static void check_broadcast(size_t len)
{
    const int root = (int)random_below(&common, nranks);

    fill(wanted, len / 8 + 1, DOWEL_INT64, root, random_next(&common));
    memset(out, 0x5a, len + 1);
    if (rank == root)
        memcpy(out, wanted, len);
    delay_one_rank();
    OK(dowel_broadcast(world, out, len, root));
    EXPECT(memcmp(out, wanted, len) == 0 && out[len] == 0x5a);
}

static void check_allgather(size_t len)
{
    const uint64_t salt = random_next(&common);
    const bool in_place = (random_next(&common) >> rank) % 2;

    fill(in, len / 8 + 1, DOWEL_INT64, rank, salt);
    memset(out, 0x5a, nranks * len + 1);
    if (in_place)
        memcpy(out + rank * len, in, len);
    delay_one_rank();
    OK(dowel_allgather(world, in_place ? out + rank * len : in, out, len));
    for (int owner = 0; owner < nranks; owner++) {
        fill(wanted, len / 8 + 1, DOWEL_INT64, owner, salt);
        EXPECT(memcmp(out + owner * len, wanted, len) == 0);
    }
    EXPECT_EQ(out[nranks * len], 0x5a);
}

static size_t longest;

static void try_every_size(void)
{
    const int run = 10 + affordable(140);
    char *const memory = malloc((3 + nranks) * MOST);

    /* At odd addresses. */
    in = memory + 1;
    wanted = memory + MOST;
    term = memory + 2 * MOST;
    out = memory + 3 * MOST + 3;
    common = seed + nranks;
    for (size_t i = 0; i < COUNT(edges) && edges[i] <= longest; i++) {
        for (size_t len = edges[i] ? edges[i] - 16 : 0; len <= edges[i] + 16;
             len += edges[i] < 100 && thinning == 1 ? 1 : 16) {
            check_reduction(len);
            check_broadcast(len + (len > edges[i]) - (len < edges[i]));
            check_allgather(len);
        }
    }
    /* Runs of one kind, in which a rank can get a whole ring ahead. */
    for (int i = 0; i < 2 * run; i++)
        (i < run ? check_broadcast : check_reduction)(random_below(&common, 200));
    free(memory);
}

static void results_match_on_1_to_9_ranks(void **state)
{
    (void)state;
    for (int count = 1; count <= 9; count += thinning > 1 && count > 2 ? count - 1 : 1) {
        longest = thinning > 1 && count > 5 ? 4096 : SIZE_MAX;
        run_job(count, try_every_size);
    }
}

/* Enough for a tree of two levels, with groups of different sizes. */
static void and_on_20_ranks(void **state)
{
    (void)state;
    longest = thinning > 1 ? 0 : DW_FRAGMENT;
    run_job(20, try_every_size);
}

static double *first_sums;

/* The terms differ so much in size that any other order would round differently. */
static void sum_awkward_terms(void)
{
    static const size_t counts[] = {5, 200, 20000};
    static double terms[20000];
    static double sums[20000];
    uint64_t random = seed + rank;
    double *first = first_sums;

    for (size_t i = 0; i < COUNT(terms); i++)
        terms[i] = (double)(int32_t)random_next(&random) /
                   (double)(1 + (random_next(&random) >> random_below(&random, 64)));
    for (size_t i = 0; i < COUNT(counts); first += counts[i++]) {
        usleep(getpid() % 5 * 200);
        OK(dowel_allreduce(world, terms, sums, counts[i], DOWEL_DOUBLE, DOWEL_SUM));
        if (rank == 0 && *first == 0)
            memcpy(first, sums, counts[i] * sizeof(*sums));
        OK(dowel_barrier(world));
        EXPECT(memcmp((void *)first, (void *)sums, counts[i] * sizeof(*sums)) == 0);
    }
}

static void sums_have_the_same_bits_on_every_rank_in_every_run(void **state)
{
    (void)state;
    for (int count = 3; count <= 11; count += thinning > 1 ? 9 : 4) {
        first_sums = shared_alloc(MIB);
        for (int run = 0; run < 1 + affordable(2); run++)
            run_job(count, sum_awkward_terms);
    }
}

JOB_TEST(min_and_max_pass_on_a_nan_from_any_rank, 3)
{
    float values[3] = {1, 1, 1};
    float results[3];

    values[rank] = NAN;
    for (enum dowel_op op = DOWEL_MIN; op <= DOWEL_MAX; op++) {
        OK(dowel_allreduce(world, values, results, 3, DOWEL_FLOAT, op));
        EXPECT(isnan(results[0]) && isnan(results[1]) && isnan(results[2]));
    }
}

static void start_many_barriers(void)
{
    struct dowel_request requests[40];
    int value = rank;

    if (rank == 2)
        await_flag(0);
    for (size_t i = 0; i < COUNT(requests); i++)
        OK(dowel_barrier_start(world, &requests[i]));
    if (rank == 0) {
        EXPECT_EQ(dowel_barrier_test(world, requests[0]), -EAGAIN);
        raise_flag(0);
        OK(dowel_barrier_wait(world, requests[39]));
        /* As if the last rank to arrive had told this rank's group, and not yet the next. */
        if (!world->hierarchy && dw_uses_trees(world))
            world->locals[DW_RADIX].control->completed = 0;
        raise_flag(1);
    }
    await_flag(1);
    OK(dowel_broadcast(world, &value, sizeof(value), 1));
    /* Between nodes, the broadcast may overtake the news of their end. */
    while (over_fabric() && dowel_barrier_test(world, requests[39]) == -EAGAIN)
        sched_yield();
    for (size_t i = 0; i < COUNT(requests); i++)
        OK(dowel_barrier_test(world, requests[i]));
    requests[39].id++;
    FAILS(dowel_barrier_wait(world, requests[39]), -EINVAL, "never issued");
}

static void a_barrier_that_is_started_ends_with_no_further_call(void **state)
{
    (void)state;
    run_job(3, start_many_barriers);
    run_job(10, start_many_barriers);
}

static void try_sizes_and_barriers(void)
{
    try_every_size();
    start_many_barriers();
}

static void trees_work_inside_the_nodes_of_a_larger_team(void **state)
{
    const int layout = ranks_per_node;

    (void)state;
    if (!layout)
        SKIP_BECAUSE("it runs in the passes that have several nodes");
    ranks_per_node = 9;
    longest = thinning > 1 ? 4096 : 2 * DW_FRAGMENT;
    run_forked_job(thinning > 1 ? 10 : 19, try_sizes_and_barriers);
    ranks_per_node = layout;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_match_on_1_to_9_ranks),
        cmocka_unit_test(and_on_20_ranks),
        cmocka_unit_test(sums_have_the_same_bits_on_every_rank_in_every_run),
        cmocka_unit_test(min_and_max_pass_on_a_nan_from_any_rank),
        cmocka_unit_test(a_barrier_that_is_started_ends_with_no_further_call),
        cmocka_unit_test(trees_work_inside_the_nodes_of_a_larger_team),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
