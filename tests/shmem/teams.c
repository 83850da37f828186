#include "check.h"

#define WORLD SHMEM_TEAM_WORLD

/* pes lists the team's members. Its contexts are left for its end to destroy. */
static void check_team(shmem_team_t team, const int *pes, int size)
{
    static int gathered[MOST_PES];
    static int from;
    static long double sum;
    const int rank = shmem_team_my_pe(team);
    shmem_team_t owner;
    shmem_ctx_t ctx;

    CHECK(shmem_team_n_pes(team) == size && rank >= 0 && rank < size && pes[rank] == me);
    shmem_fcollect(team, gathered, &me, 1);
    for (int i = 0; i < size; i++)
        CHECK(gathered[i] == pes[i] && shmem_team_translate_pe(team, i, WORLD) == pes[i] &&
              shmem_team_translate_pe(WORLD, pes[i], team) == i);
    CHECK(shmem_team_translate_pe(team, size, WORLD) == -1);
    CHECK(shmem_team_create_ctx(team, 0, &ctx) == 0);
    CHECK(shmem_ctx_get_team(ctx, &owner) == 0 && owner == team);
    shmem_p(ctx, &from, me, (rank + 1) % size);
    shmem_ctx_quiet(ctx);
    shmem_team_sync(team);
    CHECK(from == pes[(rank + size - 1) % size]);
    sum = 0.5L;
    shmem_sum_reduce(team, &sum, &sum, 1);
    CHECK(sum == 0.5L * size);
}

static void check_strided(shmem_team_t team, int start, int stride, int size)
{
    int pes[MOST_PES] = {0};

    for (int i = 0; i < size; i++)
        pes[i] = start + i * stride;
    check_team(team, pes, size);
}

static void strided(void)
{
    shmem_team_config_t config = {.num_contexts = 3};
    shmem_team_t reversed;
    shmem_team_t team;

    CHECK(!shmem_team_split_strided(WORLD, npes - 1, -1, npes, &config, SHMEM_TEAM_NUM_CONTEXTS,
                                    &reversed));
    config.num_contexts = 0;
    CHECK(!shmem_team_get_config(reversed, SHMEM_TEAM_NUM_CONTEXTS, &config));
    CHECK(config.num_contexts == 3);
    check_strided(reversed, npes - 1, -1, npes);

    CHECK(!shmem_team_split_strided(reversed, 0, 2, (npes + 1) / 2, NULL, 0, &team));
    shmem_team_destroy(reversed);
    CHECK((team == SHMEM_TEAM_INVALID) == (npes - 1 - me) % 2);
    if (team != SHMEM_TEAM_INVALID) {
        check_strided(team, npes - 1, -2, (npes + 1) / 2);
        CHECK(shmem_team_translate_pe(WORLD, npes - 2, team) == -1);
    }
    shmem_team_destroy(team);

    CHECK(shmem_team_split_strided(WORLD, 1, 1, npes, NULL, 0, &team) && !team);
    CHECK(shmem_team_split_strided(WORLD, 0, 0, 2, NULL, 0, &team) && !team);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team) && !team);
    CHECK(shmem_team_my_pe(team) == -1 && shmem_team_n_pes(team) == -1);
}

/* These teams are left for shmem_finalize. */
static void grid(void)
{
    shmem_team_t row;
    shmem_team_t column;

    CHECK(!shmem_team_split_2d(WORLD, 2, NULL, 0, &row, NULL, 0, &column));
    check_strided(row, me - me % 2, 1, me - me % 2 + 1 < npes ? 2 : 1);
    shmem_barrier_all();
    check_strided(column, me % 2, 2, (npes + 1 - me % 2) / 2);
    CHECK(shmem_team_split_2d(WORLD, 0, NULL, 0, &row, NULL, 0, &column) && !row && !column);
}

static void shared(void)
{
    int *const word = shmem_malloc(sizeof(*word));
    int pes[MOST_PES] = {0};
    int size = 0;
    shmem_team_t last;

    *word = me;
    shmem_barrier_all();
    for (int pe = 0; pe < npes; pe++) {
        const int *const there = shmem_ptr(word, pe);

        CHECK(!there || *there == pe);
        if (there)
            pes[size++] = pe;
    }
    check_team(SHMEM_TEAM_SHARED, pes, size);
    CHECK(shmem_team_ptr(SHMEM_TEAM_SHARED, word, size - 1) == shmem_ptr(word, pes[size - 1]));
    CHECK(!shmem_team_ptr(SHMEM_TEAM_SHARED, word, size));
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_SHARED, size - 1, 1, 1, NULL, 0, &last));
    if (last != SHMEM_TEAM_INVALID)
        check_team(last, &pes[size - 1], 1);
    if (me == 0)
        printf("%d PEs on the first node\n", size);
    shmem_free(word);
}

void test_teams(void)
{
    strided();
    shmem_barrier_all();
    grid();
    shared();
}
