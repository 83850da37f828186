/* Alltoall and the allgather of unequal lengths, on each layout of nodes. */
#include "coll/pipeline.h"
#include "support/job.h"

enum { MOST_RANKS = 80, GUARD = 0x5a };

static uint64_t seed;
static uint64_t common; /* Every rank draws the same numbers from it. */
static size_t longest;

/* Every byte depends on its place, and on who sends it to whom. */
static void fill(char *block, size_t len, uint64_t salt, int from, int to)
{
    uint64_t random = salt + (uint64_t)(from * MOST_RANKS + to) * 1000003;

    for (size_t at = 0; at < len; at += 8) {
        const uint64_t word = random_next(&random);

        memcpy(block + at, &word, dw_min(len - at, 8));
    }
}

static void expect_block(const char *block, size_t len, uint64_t salt, int from, int to)
{
    char *const wanted = malloc(len + 1);

    fill(wanted, len, salt, from, to);
    EXPECT(memcmp(block, wanted, len) == 0);
    free(wanted);
}

/* At an odd address, between two guards. */
static char *guarded(size_t len)
{
    return (char *)memset(malloc(len + 2), GUARD, len + 2) + 1;
}

static void free_guarded(char *buf, size_t len)
{
    EXPECT(buf[-1] == GUARD && buf[len] == GUARD);
    free(buf - 1);
}

static void delay_one_rank(void)
{
    if (random_below(&common, 4 * (size_t)nranks) == (size_t)rank)
        usleep(400);
}

static void check_alltoall(struct dowel_team *team, size_t len)
{
    const int self = dowel_team_rank(team);
    const uint64_t salt = random_next(&common);
    char *const in = guarded(nranks * len);
    char *const out = guarded(nranks * len);

    for (int to = 0; to < nranks; to++)
        fill(in + to * len, len, salt, self, to);
    delay_one_rank();
    OK(dowel_alltoall(team, in, out, len));
    for (int from = 0; from < nranks; from++)
        expect_block(out + from * len, len, salt, from, self);
    free_guarded(in, nranks * len);
    free_guarded(out, nranks * len);
}

/* Some lengths are 0, some short, and some near len; or all are len. */
static void check_allgatherv(struct dowel_team *team, size_t len)
{
    const int self = dowel_team_rank(team);
    const uint64_t salt = random_next(&common);
    const bool equal = random_below(&common, 6) == 0;
    const bool in_place = random_next(&common) >> rank % 64 & 1;
    size_t lens[MOST_RANKS] = {0};
    size_t starts[MOST_RANKS + 1] = {0};

    for (int i = 0; i < nranks; i++) {
        const size_t choices[] = {len, len + 1, 0, random_below(&common, 100)};

        lens[i] = choices[equal ? 0 : random_below(&common, COUNT(choices))];
        starts[i + 1] = starts[i] + lens[i];
    }

    char *const own = guarded(lens[self]);
    char *const out = guarded(starts[nranks]);
    char *const in = in_place ? out + starts[self] : own;

    fill(in, lens[self], salt, self, 0);
    delay_one_rank();
    OK(dowel_allgatherv(team, lens[self] ? in : NULL, out, lens));
    for (int from = 0; from < nranks; from++)
        expect_block(out + starts[from], lens[from], salt, from, 0);
    free_guarded(own, lens[self]);
    free_guarded(out, starts[nranks]);
}

static void expect_nodes(struct dowel_team *team, const int *world_ranks)
{
    int count = 0;

    for (int i = 0; i < nranks; i++) {
        int first = 0;

        while (node_of(world_ranks[first]) != node_of(world_ranks[i]))
            first++;
        EXPECT_EQ(dowel_team_node(team, i), first == i ? count++ : dowel_team_node(team, first));
    }
}

static void try_every_size(void)
{
    /* Around a flag's line, a slot, a message, an offer and a round. */
    static const size_t lens[] = {0,
                                  1,
                                  8,
                                  47,
                                  49,
                                  3000,
                                  DW_FRAGMENT / 2 + 1,
                                  DW_FRAGMENT,
                                  2 * DW_FRAGMENT + 1,
                                  300 * KIB + 3};
    int world_ranks[MOST_RANKS] = {0};
    struct dowel_team *shuffled;

    common = seed + (uint64_t)nranks;
    OK(dowel_team_split(world, 0, (rank + 1) * 7 % 5, &shuffled));
    OK(dowel_allgather(shuffled, &rank, world_ranks, sizeof(rank)));
    expect_nodes(shuffled, world_ranks);
    for (size_t i = 0; i < COUNT(lens) && lens[i] <= longest; i++) {
        check_alltoall(i % 2 ? world : shuffled, lens[i]);
        check_allgatherv(i % 2 ? shuffled : world, lens[i]);
    }
    /* A run in which a rank can get ahead, round the ring of slots. */
    for (int i = 0; nranks <= 12 && i < 20; i++)
        check_alltoall(world, random_below(&common, 100));
}

static void run_on(int count, int layout, size_t most)
{
    ranks_per_node = layout;
    longest = most;
    run_forked_job(count, try_every_size);
    ranks_per_node = 0;
}

static void blocks_arrive_on_one_node(void **state)
{
    (void)state;
    run_on(1, 0, SIZE_MAX);
    run_on(2, 0, SIZE_MAX);
    run_on(thinning > 1 ? 3 : 5, 0, thinning > 1 ? DW_FRAGMENT : SIZE_MAX);
    run_on(thinning > 1 ? 9 : 11, 0, thinning > 1 ? 3000 : 3 * DW_FRAGMENT);
    crowded_teams = true;
    run_on(thinning > 1 ? 9 : 40, 0, 3000);
    crowded_teams = false;
}

static void blocks_arrive_across_nodes(void **state)
{
    (void)state;
    if (!HAVE_FABRIC)
        SKIP_BECAUSE("libfabric is not installed");
    if (UNDER_TSAN)
        SKIP_BECAUSE("TSan cannot see an order that runs through another process");
    run_on(5, 2, SIZE_MAX);
    if (thinning > 1)
        return;
    run_on(6, 1, SIZE_MAX);
    run_on(8, -3, 3 * DW_FRAGMENT);
    run_on(11, 9, 3 * DW_FRAGMENT);
}

JOB_TEST(bad_arguments_are_refused_and_the_team_goes_on, 2)
{
    static char in[64];
    static char out[64];
    const size_t lens[] = {3, 5};

    FAILS(dowel_alltoall(NULL, in, out, 1), -EINVAL, "team is NULL");
    FAILS(dowel_alltoall(world, NULL, out, 1), -EINVAL, "in is NULL");
    FAILS(dowel_alltoall(world, in, NULL, 1), -EINVAL, "out is NULL");
    FAILS(dowel_alltoall(world, in, in + 15, 8), -EINVAL, "overlaps");
    FAILS(dowel_alltoall(world, in, out, SIZE_MAX / 2 + 2), -ERANGE, "2 times");
    FAILS(dowel_allgatherv(NULL, in, out, lens), -EINVAL, "team is NULL");
    FAILS(dowel_allgatherv(world, in, out, NULL), -EINVAL, "lens is NULL");
    FAILS(dowel_allgatherv(world, NULL, out, lens), -EINVAL, "in is NULL");
    FAILS(dowel_allgatherv(world, in, NULL, lens), -EINVAL, "out is NULL");
    FAILS(dowel_allgatherv(world, out + 7, out, lens), -EINVAL, "overlaps");
    FAILS(dowel_allgatherv(world, in, out, ((size_t[]){2, SIZE_MAX})), -ERANGE, "rank 1's");
    FAILS(dowel_team_node(NULL, 0), -EINVAL, "team is NULL");
    FAILS(dowel_team_node(world, 2), -EINVAL, "no rank 2");
    FAILS(dowel_team_node(world, -1), -EINVAL, "no rank -1");
    OK(dowel_alltoall(world, NULL, NULL, 0));
    OK(dowel_allgatherv(world, NULL, NULL, ((size_t[]){0, 0})));
    OK(dowel_alltoall(world, in, in + 16, 8));
}

/* Their sums are equal. */
JOB_TEST(lists_that_differ_fail_the_team, 2)
{
    static char in[64];
    static char out[64];
    const size_t lens[2][2] = {{3, 5}, {5, 3}};

    EXPECT_EQ(dowel_allgatherv(world, in, out, lens[rank]), -EPROTO);
    EXPECT_EQ(dowel_finalize(world), -EPROTO);
    world = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_arrive_on_one_node),
        cmocka_unit_test(blocks_arrive_across_nodes),
        cmocka_unit_test(bad_arguments_are_refused_and_the_team_goes_on),
        cmocka_unit_test(lists_that_differ_fail_the_team),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
