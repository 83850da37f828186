/* Teams within teams. */
#include "support/fake_domain.h"
#include "support/job.h"

static struct dowel_team *split(struct dowel_team *team, int color, int key)
{
    struct dowel_team *part = team;

    OK(dowel_team_split(team, color, key, &part));
    return part;
}

static void expect_members(struct dowel_team *team, const char *ranks)
{
    const char mine = (char)('0' + rank);
    char gathered[16] = {0};

    OK(dowel_allgather(team, &mine, gathered, 1));
    EXPECT(strcmp(gathered, ranks) == 0 && ranks[dowel_team_rank(team)] == mine);
    EXPECT_EQ(dowel_team_size(team), strlen(ranks));
}

JOB_TEST(teams_go_by_color_and_key_and_can_be_split_again, 7)
{
    struct dowel_team *const part = split(world, rank == 3 ? -1 : rank % 2, rank == 6 ? -5 : 0);

    EXPECT_EQ(part == NULL, rank == 3);
    FAILS(dowel_team_destroy(world), -EINVAL, "dowel_finalize");
    if (!part)
        return;
    FAILS(dowel_finalize(part), -EINVAL, "dowel_team_destroy");
    expect_members(part, rank % 2 ? "15" : "6024");

    struct dowel_team *const inner = split(part, rank < 3, -rank);

    OK(dowel_team_destroy(part));
    expect_members(inner, rank == 1 ? "1" : rank == 5 ? "5" : rank < 3 ? "20" : "64");
}

JOB_TEST(global_memory_lives_on_any_team, 5)
{
    struct dowel_team *const part = split(world, rank % 2, -rank);
    const int size = dowel_team_size(part);
    struct dowel_gmem *gmem;

    OK(dowel_gmem_create(part, (size_t)8 * (rank + 1), NULL, &gmem));
    EXPECT_EQ(dowel_gmem_offset(gmem, size), rank % 2 ? 48 : 72);
    EXPECT_EQ(dowel_gmem_size(gmem, 0), rank % 2 ? 32 : 40);
    for (int i = 0; i < affordable(500); i++) {
        struct dowel_view *const view = obtain(gmem, 0, 48, DOWEL_READWRITE);

        ++*(int64_t *)dowel_view_data(view);
        OK(dowel_release(view));
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), affordable(500) * size);

    struct dowel_view *const view = obtain(gmem, 0, 8, DOWEL_READONLY);

    EXPECT_EQ(dowel_team_destroy(part), -EBUSY);
    EXPECT_EQ(dowel_finalize(world), -EBUSY);
    OK(dowel_release(view));
    OK(dowel_team_destroy(part));
}

/* Each team takes over the last one's memory, which slower ranks must have left. */
static void *use_teams(void *parent)
{
    for (int round = 0; round < 2 + affordable(58); round++) {
        struct dowel_team *const part = split(parent, (rank + round) % 3 == 0, 0);
        struct dowel_gmem *gmem;
        int64_t ones = 1;

        OK(dowel_gmem_create(part, 8, NULL, &gmem));
        OK(dowel_fetch_add(gmem, 0, 1, NULL));
        OK(dowel_allreduce(part, &ones, &ones, 1, DOWEL_INT64, DOWEL_SUM));
        EXPECT(ones == dowel_team_size(part) && read_word(gmem, 0) == ones);
        OK(dowel_team_destroy(part));
    }
    return NULL;
}

JOB_TEST(teams_come_and_go_on_two_threads_at_once, 4)
{
    const pthread_t other = start_thread(use_teams, split(world, 0, -rank));

    use_teams(world);
    join_thread(other);
}

FATAL_TEST(a_death_spares_the_teams_that_the_rank_is_not_in, 4)
{
    struct dowel_team *const half = split(world, rank / 2, 0);

    strict_barrier();
    if (rank == 3)
        die();
    EXPECT_EQ(dowel_barrier(world), -ECONNRESET);
    EXPECT_EQ(dowel_barrier(half), rank < 2 ? 0 : -ECONNRESET);
    EXPECT_EQ(dowel_team_destroy(half), rank < 2 ? 0 : -ECONNRESET);
    finalize_after_death();
}

JOB_TEST(views_and_the_program_share_the_teams_pool, 1)
{
    struct dowel_pool *const pool = dowel_team_pool(world);
    struct dowel_pool_stats stats = {.size = sizeof(stats)};
    struct dowel_gmem *const gmem = create(40 * MIB);
    const struct dowel_region *region;
    struct fake fake = {0};
    void *block;

    fake_open(&fake, (struct dowel_domain_ops){0});
    OK(dowel_pool_attach(pool, &fake.domain, 1, 0));
    for (size_t len = 100; len <= 40 * MIB; len *= 20) {
        struct dowel_view *const view =
            obtain(gmem, 0, len < 10 * MIB ? len : 40 * MIB, DOWEL_WRITEONLY);

        OK(dowel_pool_region(pool, dowel_view_data(view), fake.domain, &region));
        OK(dowel_release(view));
    }
    OK(dowel_pool_query(pool, &stats));
    EXPECT(stats.used_bytes == 0 && stats.arena_bytes <= 4 * MIB);
    OK(dowel_pool_alloc(pool, 1000, 0, &block));
    EXPECT(dowel_team_pool(split(world, 0, 0)) == pool);
    FAILS(dowel_pool_destroy(pool), -EINVAL, "dowel_finalize");
    OK(dowel_finalize(world));
    world = NULL;
    fake_close(&fake);
}

JOB_TEST(a_view_takes_the_copy_that_the_last_one_warmed, 1)
{
    struct dowel_gmem *const gmem = create(64 * KIB);
    void *copies[2];

    for (size_t i = 0; i < COUNT(copies); i++) {
        struct dowel_view *const view = obtain(gmem, 0, 64 * KIB, DOWEL_READONLY);

        copies[i] = dowel_view_data(view);
        OK(dowel_release(view));
    }
    EXPECT(copies[0] == copies[1]);
}

FATAL_TEST(a_rank_that_leaves_a_broken_job_leaves_its_parts_whole, 3)
{
    struct dowel_team *const pair = split(world, rank < 2 ? 0 : -1, 0);
    struct dowel_gmem *gmem = NULL;

    if (pair) {
        OK(dowel_gmem_create(pair, 16 * MIB, NULL, &gmem));
        memset(dowel_gmem_local(gmem), 0xff, 16 * MIB);
    }
    strict_barrier();
    if (rank == 2)
        die();
    if (rank == 1) {
        await_flag(0);
        /* On another node they go with their process. */
        if (!over_fabric())
            EXPECT_EQ(read_word(gmem, 8 * MIB), -1);
        EXPECT_EQ(dowel_barrier(pair), -ECONNRESET);
    }
    finalize_after_death();
    raise_flag(0);
}

JOB_TEST(finalize_counts_as_a_call_on_every_team, 2)
{
    struct dowel_team *const part = split(world, 0, 0);

    if (rank == 1)
        EXPECT_EQ(dowel_team_destroy(part), -EPROTO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(teams_go_by_color_and_key_and_can_be_split_again),
        cmocka_unit_test(global_memory_lives_on_any_team),
        cmocka_unit_test(teams_come_and_go_on_two_threads_at_once),
        cmocka_unit_test(a_death_spares_the_teams_that_the_rank_is_not_in),
        cmocka_unit_test(views_and_the_program_share_the_teams_pool),
        cmocka_unit_test(a_view_takes_the_copy_that_the_last_one_warmed),
        cmocka_unit_test(a_rank_that_leaves_a_broken_job_leaves_its_parts_whole),
        cmocka_unit_test(finalize_counts_as_a_call_on_every_team),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
