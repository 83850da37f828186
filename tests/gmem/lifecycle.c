/* Create, resize, destroy, and what a global memory says of itself. */
#include "support/job.h"

static const size_t uneven[] = {0, 3, 100 * KIB + 1, 0, 64, 0};

JOB_TEST(parts_lie_in_rank_order_aligned_and_zeroed, 6)
{
    struct dowel_gmem *const gmem = create(uneven[rank]);
    uint64_t start = 0;

    for (int owner = 0; owner < nranks; owner++) {
        EXPECT_EQ(dowel_gmem_offset(gmem, owner), start);
        EXPECT_EQ(dowel_gmem_size(gmem, owner), uneven[owner]);
        for (size_t i = 0; i < uneven[owner]; i++)
            EXPECT_EQ(dowel_gmem_owner(gmem, start++), owner);
    }
    EXPECT_EQ(total_of(gmem), start);
    EXPECT_EQ(dowel_gmem_owner(gmem, start), -ERANGE);
    EXPECT_EQ((uintptr_t)dowel_gmem_local(gmem) % 64, 0);
    EXPECT_EQ(dowel_gmem_local(gmem) == NULL, uneven[rank] == 0);
    expect_filled(dowel_gmem_local(gmem), uneven[rank], 0);
    OK(dowel_gmem_destroy(gmem));
}

JOB_TEST(owners_are_right_for_equal_parts_of_any_size, 5)
{
    for (size_t size = 1; size < 70; size++) {
        struct dowel_gmem *const gmem = create(size);

        for (uint64_t at = 0; at < total_of(gmem); at++)
            EXPECT_EQ(dowel_gmem_owner(gmem, at), at / size);
        OK(dowel_gmem_destroy(gmem));
    }
}

JOB_TEST(memory_with_no_bytes_works, 2)
{
    struct dowel_gmem *const gmem = create(0);

    EXPECT_EQ(total_of(gmem), 0);
    OK(dowel_get(gmem, 0, NULL, 0));
    OK(dowel_release(obtain(gmem, 0, 0, DOWEL_READWRITE)));
    EXPECT_EQ(dowel_fetch_add(gmem, 0, 1, NULL), -ERANGE);
    OK(dowel_sync(gmem));
    OK(dowel_gmem_destroy(gmem));
}

static uint64_t seed;

static size_t random_size(uint64_t *random)
{
    static const size_t bounds[] = {1, 200, 10 * KIB, 300 * KIB, 300 * KIB, 6 * MIB};

    return random_below(random, bounds[random_below(random, COUNT(bounds))]);
}

/* Each memory is filled with its own byte by the owner's neighbour, so that an overlap, a wrong
 * mapping or a page given back too early all show. */
JOB_TEST(random_lives_never_overlap_and_always_start_zeroed, 3)
{
    struct dowel_gmem *slots[24] = {0};
    uint64_t common = seed;
    uint64_t mine = seed + 1 + rank;
    const int neighbour = (rank + 1) % nranks;
    char *const bytes = malloc(6 * MIB);

    for (int step = 0; step < affordable(400); step++) {
        const size_t slot = random_below(&common, COUNT(slots));
        struct dowel_gmem *gmem = slots[slot];

        if (gmem)
            expect_filled(dowel_gmem_local(gmem), dowel_gmem_size(gmem, rank), (int)slot + 1);
        if (!gmem) {
            gmem = slots[slot] = create(random_size(&mine));
        } else if (random_below(&common, 2)) {
            OK(dowel_gmem_resize(gmem, random_size(&mine)));
        } else {
            OK(dowel_gmem_destroy(gmem));
            slots[slot] = NULL;
            continue;
        }

        const size_t len = dowel_gmem_size(gmem, neighbour);

        OK(dowel_get_at(gmem, neighbour, 0, bytes, len, NULL));
        expect_filled(bytes, len, 0);
        OK(dowel_put_at(gmem, neighbour, 0, memset(bytes, (int)slot + 1, len), len, NULL));
        /* Stale bytes in a reused lock would make this wait. */
        OK(dowel_release(
            obtain(gmem, dowel_gmem_offset(gmem, neighbour), len, DOWEL_READWRITE | DOWEL_DIRECT)));
        OK(dowel_sync(gmem));
    }
    free(bytes);
}

JOB_TEST(an_open_view_makes_all_ranks_busy, 3)
{
    static const unsigned modes[] = {DOWEL_READONLY, DOWEL_WRITEONLY,
                                     DOWEL_READWRITE | DOWEL_DIRECT};
    struct dowel_gmem *const gmem = create(8);

    *(int64_t *)dowel_gmem_local(gmem) = 7;
    OK(dowel_barrier(world));
    for (size_t i = 0; i < COUNT(modes); i++) {
        struct dowel_view *const view =
            rank == 1 ? obtain(gmem, 0, i == 1 ? 0 : 8, modes[i]) : NULL;

        FAILS(dowel_gmem_resize(gmem, 64), -EBUSY, "open views");
        FAILS(dowel_gmem_destroy(gmem), -EBUSY, rank == 1 ? "open views" : "on rank 1");
        FAILS(dowel_finalize(world), -EBUSY, "open views");
        EXPECT_EQ(total_of(gmem), 24);
        EXPECT_EQ(read_word(gmem, 16), 7);
        if (view)
            OK(dowel_release(view));
    }
    OK(dowel_gmem_destroy(gmem));
}

static void *use_once_more(void *gmem)
{
    const char bytes[5] = {0};

    OK(dowel_put(gmem, 0, bytes, sizeof(bytes)));
    return NULL;
}

JOB_TEST(the_description_counts_every_threads_calls, 3)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .name = "fock"};
    struct dowel_gmem *gmem;
    int64_t words[3] = {0};
    char text[1024];
    char cut[10];

    /* Its counters must not pass to the next memory. */
    gmem = create(8);
    join_thread(start_thread(use_once_more, gmem));
    OK(dowel_gmem_destroy(gmem));

    OK(dowel_gmem_create(world, rank == 2 ? 8 : 32, &opts, &gmem));
    OK(dowel_get(gmem, 0, words, 8));
    OK(dowel_get(gmem, 24, words, 24));
    OK(dowel_put(gmem, 0, words, 8));
    join_thread(start_thread(use_once_more, gmem));
    join_thread(start_thread(use_once_more, gmem));
    OK(dowel_accumulate(gmem, 0, words, 3, DOWEL_INT32));
    OK(dowel_swap(gmem, 0, 0, NULL));

    struct dowel_view *const view = obtain(gmem, 0, 8, DOWEL_READONLY);
    const int len = dowel_gmem_describe(gmem, text, sizeof(text));

    EXPECT_EQ(len, strlen(text));
    EXPECT(strstr(text, "\"fock\": 72 bytes"));
    EXPECT(
        strstr(text, "ranks 0-1: 32 bytes each, from offset 0\n  rank 2: 8 bytes, from offset 64"));
    EXPECT(strstr(text, "gets: 2 (32 bytes)\n  puts: 3 (18 bytes)\n  accumulates: 1 (12 bytes)"));
    EXPECT(strstr(text, "atomics: 1\n  views: 1 (1 open)"));
    EXPECT_EQ(dowel_gmem_describe(gmem, NULL, 0), len);
    EXPECT_EQ(dowel_gmem_describe(gmem, cut, sizeof(cut)), len);
    EXPECT(strcmp(cut, "global me") == 0);
    OK(dowel_release(view));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_lie_in_rank_order_aligned_and_zeroed),
        cmocka_unit_test(owners_are_right_for_equal_parts_of_any_size),
        cmocka_unit_test(memory_with_no_bytes_works),
        cmocka_unit_test(random_lives_never_overlap_and_always_start_zeroed),
        cmocka_unit_test(an_open_view_makes_all_ranks_busy),
        cmocka_unit_test(the_description_counts_every_threads_calls),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
