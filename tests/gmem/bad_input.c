/* Bad input gives an error that names the values, and changes nothing. */
#include "support/job.h"

static struct dowel_gmem *gmem;
static char ones[128];

/* Parts of 20 and 44 bytes. */
static void set_up(void)
{
    gmem = create(rank ? 44 : 20);
    memset(ones, 1, sizeof(ones));
}

static void expect_untouched(void)
{
    OK(dowel_sync(gmem));
    expect_filled(dowel_gmem_local(gmem), dowel_gmem_size(gmem, rank), 0);
    expect_filled(ones, sizeof(ones), 1);
    OK(dowel_gmem_destroy(gmem));
}

JOB_TEST(ranges_past_the_end, 2)
{
    static const uint64_t ranges[][2] = {{60, 8},          {64, 8},         {65, 0},
                                         {0, 72},          {UINT64_MAX, 8}, {UINT64_MAX - 7, 16},
                                         {8, SIZE_MAX - 7}};
    struct dowel_view *view = NULL;
    int64_t before = 5;

    set_up();
    for (size_t i = 0; i < COUNT(ranges); i++) {
        const uint64_t at = ranges[i][0];
        const size_t len = ranges[i][1];
        char text[128];

        snprintf(text, sizeof(text),
                 "%zu bytes at offset %zu pass the end of the global memory, "
                 "which has 64 bytes",
                 len, (size_t)at);
        FAILS(dowel_get(gmem, at, ones, len), -ERANGE, text);
        FAILS(dowel_put(gmem, at, ones, len), -ERANGE, text);
        FAILS(dowel_accumulate(gmem, at, ones, len / 8, DOWEL_INT64), -ERANGE, text);
        FAILS(dowel_obtain(gmem, at, len, DOWEL_READWRITE, &view), -ERANGE, text);
    }
    FAILS(dowel_accumulate(gmem, 0, ones, SIZE_MAX / 8 + 2, DOWEL_DOUBLE), -ERANGE, "overflow");
    FAILS(dowel_fetch_add(gmem, 60, 1, &before), -ERANGE, "dowel_fetch_add: 8 bytes at offset 60");
    FAILS(dowel_swap32(gmem, UINT64_MAX - 3, 1, NULL), -ERANGE, "dowel_swap32: 4 bytes");
    FAILS(dowel_put_at(gmem, 1, UINT64_MAX - 19, ones, 8, NULL), -ERANGE, "rank 1's part");
    EXPECT(view == NULL && before == 5);

    OK(dowel_put(gmem, 64, NULL, 0));
    OK(dowel_accumulate(gmem, 3, NULL, 0, DOWEL_DOUBLE));
    OK(dowel_accumulate(gmem, 3, ones, 0, DOWEL_DOUBLE));
    OK(dowel_release(obtain(gmem, 64, 0, DOWEL_READONLY | DOWEL_DIRECT)));
    expect_untouched();
}

JOB_TEST(shapes_that_go_wrong_late, 2)
{
    const struct dowel_dim too_far = {3, 8, 32};
    const struct dowel_dim wraps = {3, 8, (uint64_t)1 << 63};
    const struct dowel_dim wraps_locally = {3, (uint64_t)1 << 63, 8};
    const struct dowel_dim backwards = {2, (uint64_t)-16, 8};
    const struct dowel_dim drifts = {2, 4, 6};
    const struct dowel_dim many[9] = {{(uint64_t)1 << 32, 0, 0}, {(uint64_t)1 << 32, 0, 0}};
    const struct dowel_span past[] = {{0, ones, 8}, {60, ones, 8}};
    const struct dowel_span null[] = {{0, ones, 8}, {8, NULL, 8}};
    const struct dowel_span ragged[] = {{0, ones, 8}, {8, ones, 6}};
    struct dowel_request request = {77};

    set_up();
    FAILS(dowel_put_strided(gmem, DOWEL_GLOBAL, 0, ones, 8, &too_far, 1, &request), -ERANGE,
          "72 bytes");
    FAILS(dowel_put_strided(gmem, 0, 0, ones, 1, &wraps, 1, NULL), -ERANGE, "dimension 0");
    FAILS(dowel_get_strided(gmem, 0, 0, ones, 1, &wraps_locally, 1, NULL), -ERANGE, "dimension 0");
    FAILS(dowel_get_strided(gmem, 0, 0, ones, 1, &backwards, 1, NULL), -ERANGE, "address space");
    FAILS(dowel_put_strided(gmem, 0, 0, ones, 1, many, 2, NULL), -ERANGE, "dimension 1");
    FAILS(dowel_put_strided(gmem, 0, 0, ones, 1, many, 9, NULL), -EINVAL, "9 dimensions");
    FAILS(dowel_put_strided(gmem, 0, 0, ones, 1, NULL, 1, NULL), -EINVAL, "NULL");
    FAILS(dowel_accumulate_strided(gmem, 0, 0, ones, 1, &drifts, 1, DOWEL_INT32, NULL, NULL),
          -EINVAL, "offset 6");
    FAILS(dowel_put_scattered(gmem, DOWEL_GLOBAL, past, 2, NULL), -ERANGE, "span 1");
    FAILS(dowel_get_scattered(gmem, DOWEL_GLOBAL, null, 2, NULL), -EINVAL, "span 1");
    FAILS(dowel_put_scattered(gmem, DOWEL_GLOBAL, NULL, 2, NULL), -EINVAL, "NULL");
    FAILS(dowel_accumulate_scattered(gmem, 0, ragged, 2, DOWEL_FLOAT, NULL, NULL), -EINVAL,
          "6 bytes");
    FAILS(dowel_wait(gmem, request), -EINVAL, "request 77");
    FAILS(dowel_test(gmem, request), -EINVAL, "request 77");
    expect_untouched();
}

JOB_TEST(misplaced_elements, 2)
{
    set_up();
    FAILS(dowel_accumulate(gmem, 4, ones, 1, DOWEL_DOUBLE), -EINVAL, "aligned to 8");
    FAILS(dowel_accumulate(gmem, 2, ones, 1, DOWEL_COMPLEX_FLOAT), -EINVAL, "aligned to 4");
    FAILS(dowel_accumulate(gmem, 24, ones, 1, DOWEL_INT64), -EINVAL, "4 bytes into rank 1's part");
    FAILS(dowel_accumulate(gmem, 0, ones, 4, DOWEL_INT64), -EINVAL,
          "element at offset 16 straddles");
    FAILS(dowel_accumulate(gmem, 16, ones, 1, DOWEL_COMPLEX_FLOAT), -EINVAL, "straddles");
    FAILS(dowel_fetch_add(gmem, 16, 1, NULL), -EINVAL, "straddles");
    FAILS(dowel_compare_swap(gmem, 24, 0, 1, NULL), -EINVAL, "aligned to 8");
    FAILS(dowel_fetch_add32(gmem, 1, 1, NULL), -EINVAL, "aligned to 4");
    expect_untouched();
}

JOB_TEST(unknown_types_modes_and_ranks, 2)
{
    static const unsigned modes[] = {0, DOWEL_DIRECT, 8, DOWEL_READONLY | 16};
    struct dowel_view *view;

    set_up();
    FAILS(dowel_accumulate(gmem, 0, ones, 1, 0), -EINVAL, "0 is not");
    FAILS(dowel_accumulate(gmem, 0, ones, 1, DOWEL_INT8), -EINVAL, "9 is not");
    FAILS(dowel_accumulate(gmem, 0, ones, 0, DOWEL_UINT16), -EINVAL, "12 is not");
    FAILS(dowel_accumulate_at(gmem, 0, 0, ones, 1, (enum dowel_type)(-1), ones, NULL), -EINVAL,
          "-1 is not");
    for (size_t i = 0; i < COUNT(modes); i++)
        FAILS(dowel_obtain(gmem, 0, 8, modes[i], &view), -EINVAL, "mode ");
    FAILS(dowel_put_at(gmem, -1, 0, ones, 8, NULL), -EINVAL, "no rank -1 in a team of 2");
    FAILS(dowel_get_at(gmem, 2, 0, ones, 0, NULL), -EINVAL, "no rank 2");
    FAILS(dowel_gmem_offset(gmem, 3), UINT64_MAX, "no rank 3");
    FAILS(dowel_gmem_size(gmem, 2), UINT64_MAX, "no rank 2");

    view = obtain(gmem, 0, 8, DOWEL_READONLY);
    OK(dowel_release(view));
    FAILS(dowel_release(view), -EINVAL, "has been released");
    expect_untouched();
}

JOB_TEST(null_pointers, 2)
{
    const struct dowel_request done = {0};
    struct dowel_view *view;

    set_up();
    FAILS(dowel_get(gmem, 0, NULL, 8), -EINVAL,
          "dowel_get: the buffer for 8 bytes at offset 0 is NULL");
    FAILS(dowel_put(gmem, 0, NULL, 8), -EINVAL, "dowel_put: the buffer");
    FAILS(dowel_accumulate(gmem, 0, NULL, 1, DOWEL_DOUBLE), -EINVAL,
          "dowel_accumulate: the buffer");
    FAILS(dowel_obtain(gmem, 0, 8, DOWEL_READWRITE, NULL), -EINVAL, "view is NULL");
    FAILS(dowel_gmem_describe(gmem, NULL, 8), -EINVAL, "buf is NULL");

    const int results[] = {
        dowel_init(NULL, NULL),
        dowel_finalize(NULL),
        dowel_barrier(NULL),
        dowel_team_rank(NULL),
        dowel_team_size(NULL),
        dowel_gmem_create(NULL, 8, NULL, &gmem),
        dowel_gmem_resize(NULL, 8),
        dowel_gmem_destroy(NULL),
        dowel_gmem_owner(NULL, 0),
        dowel_gmem_describe(NULL, ones, 8),
        dowel_get(NULL, 0, ones, 8),
        dowel_put_at(NULL, 0, 0, ones, 8, NULL),
        dowel_accumulate(NULL, 0, ones, 1, DOWEL_DOUBLE),
        dowel_fetch_add(NULL, 0, 1, NULL),
        dowel_flush(NULL),
        dowel_sync(NULL),
        dowel_test(NULL, done),
        dowel_wait(NULL, done),
        dowel_obtain(NULL, 0, 8, DOWEL_READONLY, &view),
        dowel_release(NULL),
    };

    for (size_t i = 0; i < COUNT(results); i++)
        EXPECT_EQ(results[i], -EINVAL);
    EXPECT(!dowel_gmem_local(NULL) && !dowel_view_data(NULL));
    EXPECT_EQ(dowel_gmem_offset(NULL, 0), UINT64_MAX);
    expect_untouched();
}

JOB_TEST(one_ranks_bad_create_fails_on_all, 2)
{
    struct {
        struct dowel_gmem_opts opts;
        uint64_t newer;
    } future = {.opts.size = sizeof(future), .newer = rank};
    const struct dowel_gmem_opts unsized = {.name = rank ? NULL : "name"};
    const struct dowel_gmem_opts odd = {.size = 3};

    FAILS(dowel_gmem_create(world, 8, NULL, rank ? NULL : &gmem), -EINVAL, "gmem is NULL");
    FAILS(dowel_gmem_create(world, 8, &future.opts, &gmem), -E2BIG, "upgrade");
    FAILS(dowel_gmem_create(world, 8, &unsized, &gmem), -EINVAL, "opts->size is 0");
    FAILS(dowel_gmem_create(world, 8, &odd, &gmem), -EINVAL, "opts->size is 3");
    EXPECT(gmem == NULL);
    future.newer = 0;
    OK(dowel_gmem_create(world, 8, &future.opts, &gmem));
}

static void keep_message(void *ctx, enum dowel_log_level level, const char *message)
{
    snprintf(ctx, 512, "%d %s", level, message);
}

static void *fail_differently(void *unused)
{
    EXPECT(strcmp(dowel_last_error(), "") == 0);
    FAILS(dowel_flush(NULL), -EINVAL, "dowel_flush");
    return unused;
}

PROCESS_TEST(errors_are_per_thread_and_reach_the_log, 1)
{
    char logged[512];

    dowel_set_log(keep_message, logged);
    EXPECT_EQ(dowel_barrier(NULL), -EINVAL);
    dowel_set_log(NULL, NULL);
    join_thread(start_thread(fail_differently, NULL));
    EXPECT(strcmp(logged, "1 dowel_barrier: team is NULL") == 0);
    EXPECT(strcmp(dowel_last_error(), logged + 2) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_past_the_end),
        cmocka_unit_test(shapes_that_go_wrong_late),
        cmocka_unit_test(misplaced_elements),
        cmocka_unit_test(unknown_types_modes_and_ranks),
        cmocka_unit_test(null_pointers),
        cmocka_unit_test(one_ranks_bad_create_fails_on_all),
        cmocka_unit_test(errors_are_per_thread_and_reach_the_log),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
