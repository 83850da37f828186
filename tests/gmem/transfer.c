/* Get and put, in each shape. */
#include "support/job.h"

static const size_t uneven[] = {13, 0, 8, 1, 40};

static unsigned char pattern(uint64_t offset)
{
    return (unsigned char)(offset * 7 + offset / 251 + 1);
}

static struct dowel_gmem *create_patterned(size_t size)
{
    struct dowel_gmem *const gmem = create(size);
    unsigned char *const local = dowel_gmem_local(gmem);

    for (size_t i = 0; i < size; i++)
        local[i] = pattern(dowel_gmem_offset(gmem, rank) + i);
    OK(dowel_barrier(world));
    return gmem;
}

JOB_TEST(every_range_moves_exactly_its_bytes, 5)
{
    struct dowel_gmem *const gmem = create_patterned(uneven[rank]);
    const size_t total = total_of(gmem);
    unsigned char whole[64];
    unsigned char piece[64];
    unsigned char ones[64];

    memset(ones, 0xff, sizeof(ones));
    for (size_t at = 0; rank == 1 && at <= total; at += thinning < 11 ? thinning : 11) {
        for (size_t len = 0; at + len <= total; len++) {
            memset(piece, 0, sizeof(piece));
            OK(dowel_get(gmem, at, piece, len));
            for (size_t i = 0; i < sizeof(piece); i++)
                EXPECT_EQ(piece[i], i < len ? pattern(at + i) : 0);
            OK(dowel_put(gmem, at, ones, len));
            OK(dowel_get(gmem, 0, whole, total));
            for (size_t i = 0; i < total; i++)
                EXPECT_EQ(whole[i], i >= at && i < at + len ? 0xff : pattern(i));
            OK(dowel_put(gmem, at, piece, len));
        }
    }
}

JOB_TEST(offsets_can_count_from_a_rank, 5)
{
    struct dowel_gmem *const gmem = create_patterned(uneven[rank]);
    struct dowel_request request = {99};
    unsigned char bytes[8];

    OK(dowel_get_at(gmem, 4, 3, bytes, 2, &request));
    OK(dowel_wait(gmem, request));
    EXPECT_EQ(bytes[1], pattern(22 + 4));
    OK(dowel_get_at(gmem, DOWEL_GLOBAL, 3, bytes, 1, NULL));
    EXPECT_EQ(bytes[0], pattern(3));
    OK(dowel_get_at(gmem, 1, 0, NULL, 0, NULL));
    FAILS(dowel_get_at(gmem, 2, 1, bytes, 8, NULL), -ERANGE, "rank 2's part, which has 8 bytes");
    OK(dowel_barrier(world));

    bytes[0] = (unsigned char)rank;
    OK(dowel_put_at(gmem, 4, 10 + rank, bytes, 1, &request));
    EVENTUALLY(dowel_test(gmem, request) == 0);
    OK(dowel_sync(gmem));
    OK(dowel_get(gmem, 32, bytes, 5));
    EXPECT(memcmp(bytes, "\0\1\2\3\4", 5) == 0);
}

JOB_TEST(eight_dimensions_cross_owners, 3)
{
    enum { RUN = 3, RUNS = 384 };
    struct dowel_gmem *const gmem = create_patterned(4000 + rank);
    struct dowel_dim dims[DOWEL_MAX_DIMS];
    unsigned char packed[RUNS][RUN];
    uint64_t local = RUN;
    uint64_t global = RUN + 2;

    for (size_t i = 0; i < COUNT(dims); i++) {
        dims[i] = (struct dowel_dim){i == 2 ? 3 : 2, local, global};
        local *= dims[i].count;
        global = global * dims[i].count + 7;
    }
    OK(dowel_get_strided(gmem, DOWEL_GLOBAL, 3999, packed, RUN, dims, COUNT(dims), NULL));
    OK(dowel_barrier(world));

    struct dowel_gmem *const copy = create(4000 + rank);
    static unsigned char wanted[12003];
    static unsigned char got[12003];

    for (size_t run = 0; run < RUNS; run++) {
        uint64_t at = 3999;

        for (size_t i = 0, rest = run; i < COUNT(dims); rest /= dims[i++].count)
            at += rest % dims[i].count * dims[i].global_stride;
        for (size_t i = 0; i < RUN; i++)
            EXPECT_EQ(packed[run][i], wanted[at + i] = pattern(at + i));
    }
    if (rank == 2)
        OK(dowel_put_strided(copy, DOWEL_GLOBAL, 3999, packed, RUN, dims, COUNT(dims), NULL));
    OK(dowel_sync(copy));
    OK(dowel_get(copy, 0, got, sizeof(got)));
    EXPECT(memcmp(got, wanted, sizeof(got)) == 0);
}

JOB_TEST(strides_transpose_repeat_and_may_be_empty, 1)
{
    struct dowel_gmem *const gmem = create(6);
    const struct dowel_dim transposed[] = {{3, 1, 2}, {2, 3, 1}};
    const struct dowel_dim repeated = {3, 0, 2};
    const struct dowel_dim empty[] = {{UINT64_MAX, 1, UINT64_MAX}, {0, 1, 1}};

    OK(dowel_put_strided(gmem, 0, 0, "abcdef", 1, transposed, 2, NULL));
    EXPECT(memcmp(dowel_gmem_local(gmem), "adbecf", 6) == 0);
    OK(dowel_put_strided(gmem, 0, 1, "-", 1, &repeated, 1, NULL));
    OK(dowel_put_strided(gmem, 0, 6, NULL, 1, empty, 2, NULL));
    OK(dowel_put_strided(gmem, 0, 0, "A", 1, NULL, 0, NULL));
    EXPECT(memcmp(dowel_gmem_local(gmem), "A-b-c-", 6) == 0);
}

JOB_TEST(spans_go_in_order, 2)
{
    struct dowel_gmem *const gmem = create(4);
    char text[] = "abcdXY";
    char got[] = "........";
    const struct dowel_span puts[] = {{2, text, 4}, {8, NULL, 0}, {3, text + 4, 2}};
    const struct dowel_span gets[] = {{1, got, 1}, {0, got + 4, 2}};

    if (rank == 0)
        OK(dowel_put_scattered(gmem, DOWEL_GLOBAL, puts, COUNT(puts), NULL));
    OK(dowel_sync(gmem));
    EXPECT(memcmp(dowel_gmem_local(gmem), rank ? "Yd\0\0" : "\0\0aX", 4) == 0);
    OK(dowel_get_scattered(gmem, 1, gets, COUNT(gets), NULL));
    EXPECT(strcmp(got, "d...Yd..") == 0);
    OK(dowel_get_scattered(gmem, 1, NULL, 0, NULL));
}

JOB_TEST(a_buffer_inside_its_own_range_acts_as_memmove, 2)
{
    struct dowel_gmem *const gmem = create_patterned(1000);
    unsigned char *const local = dowel_gmem_local(gmem);
    unsigned char got[1000];

    /* Each first piece would overwrite the source of the second. */
    if (rank == 0) {
        OK(dowel_put(gmem, 500, local, 1000));
        OK(dowel_get(gmem, 500, got, 1000));
        for (size_t i = 0; i < 1000; i++)
            EXPECT_EQ(got[i], pattern(i));
    }
    OK(dowel_sync(gmem));
    if (rank == 1) {
        OK(dowel_get(gmem, 500, local, 1000));
        for (size_t i = 0; i < 1000; i++)
            EXPECT_EQ(local[i], pattern(i));
    }
}

/* Without a fence in flush, both reads overtake the writes within a few thousand tries. */
JOB_TEST(of_two_ranks_that_write_flush_and_read_one_sees_the_other, 2)
{
    enum { TRIES = 20000, STEP = 64 };
    struct dowel_gmem *const gmem = create((size_t)TRIES * STEP);
    struct dowel_gmem *const seen = create(TRIES);
    const volatile char *const local = dowel_gmem_local(gmem);
    char *const saw = dowel_gmem_local(seen);
    static char other_saw[TRIES];

    for (int i = 0; i < affordable(TRIES); i++) {
        OK(dowel_barrier(world));
        OK(dowel_put_at(gmem, 1 - rank, (size_t)i * STEP, "x", 1, NULL));
        OK(dowel_flush(gmem));
        saw[i] = local[(size_t)i * STEP];
    }
    OK(dowel_barrier(world));
    OK(dowel_get_at(seen, 1 - rank, 0, other_saw, TRIES, NULL));
    for (int i = 0; i < affordable(TRIES); i++)
        EXPECT(saw[i] || other_saw[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_range_moves_exactly_its_bytes),
        cmocka_unit_test(offsets_can_count_from_a_rank),
        cmocka_unit_test(eight_dimensions_cross_owners),
        cmocka_unit_test(strides_transpose_repeat_and_may_be_empty),
        cmocka_unit_test(spans_go_in_order),
        cmocka_unit_test(a_buffer_inside_its_own_range_acts_as_memmove),
        cmocka_unit_test(of_two_ranks_that_write_flush_and_read_one_sees_the_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
