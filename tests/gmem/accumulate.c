/* Accumulates and atomics. */
#include <sched.h>

#include "support/job.h"
#include "support/plain.h"

/* The library latches 64 KiB of a part at a time. */
#define CHUNK (64 * KIB)

JOB_TEST(every_type_adds_across_chunks_and_owners, 3)
{
    /* The odd first part leaves the others' global offsets unaligned. */
    struct dowel_gmem *const gmem = create(rank ? 3 * CHUNK + 16 : 5);
    const size_t len = total_of(gmem) - 5;
    char *const model = malloc(len);
    char *const terms = malloc(len + 1);
    uint64_t random = 1;
    char scale[16];

    for (enum dowel_type type = DOWEL_INT32; rank == 0 && type <= DOWEL_UINT64; type++) {
        const size_t size = plain_size(type);
        const size_t counts[] = {1, 2, 100, len / size};

        plain_fill(model, len / size, type, &random);
        plain_fill(terms + 1, len / size, type, &random);
        plain_fill(scale, 1, type, &random);
        OK(dowel_put(gmem, 5, model, len));
        for (size_t i = 0; i < COUNT(counts); i++) {
            OK(dowel_accumulate(gmem, 5, terms + 1, counts[i], type));
            OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, 5, terms + 1, counts[i], type, scale, NULL));
            plain_add(model, terms + 1, counts[i], type, NULL);
            plain_add(model, terms + 1, counts[i], type, scale);
        }
        OK(dowel_get(gmem, 5, terms, len));
        EXPECT(memcmp(terms, model, len) == 0);
    }
    free(model);
    free(terms);
}

JOB_TEST(long_rows_add_across_chunks_and_owners, 3)
{
    static const uint64_t strides[] = {0, 8, 40, 512, 4104};
    struct dowel_gmem *const gmem = create(3 * CHUNK + 16);
    const size_t count = total_of(gmem) / 8;
    int64_t *const model = calloc(count, 8);
    int64_t *const terms = malloc(count * 8);
    const int64_t scale = 3;
    uint64_t random = 2;

    plain_fill(terms, count, DOWEL_INT64, &random);
    for (size_t i = 0; rank == 0 && i < 2 * COUNT(strides); i++) {
        for (size_t words = 1; words < 100; words *= 6) {
            const uint64_t stride = strides[i / 2];
            const struct dowel_dim dim = {stride > 8 ? (count - 100) * 8 / stride : 2000, 24,
                                          stride};

            OK(dowel_accumulate_strided(gmem, DOWEL_GLOBAL, 16, terms, words, &dim, 1, DOWEL_INT64,
                                        i % 2 ? &scale : NULL, NULL));
            for (size_t run = 0; run < dim.count; run++)
                plain_add(model + 2 + run * stride / 8, terms + 3 * run, words, DOWEL_INT64,
                          i % 2 ? &scale : NULL);
        }
    }
    OK(dowel_get(gmem, 0, terms, count * 8));
    EXPECT(rank || memcmp(terms, model, count * 8) == 0);
    free(model);
    free(terms);
}

JOB_TEST(a_row_whose_source_is_its_last_run_sees_that_sum, 1)
{
    struct dowel_gmem *const gmem = create(101 * sizeof(int64_t));
    int64_t *const words = dowel_gmem_local(gmem);
    const struct dowel_dim dim = {100, 8, 8};

    for (int i = 0; i <= 100; i++)
        words[i] = 1;
    OK(dowel_accumulate_strided(gmem, 0, 8, words, 1, &dim, 1, DOWEL_INT64, NULL, NULL));
    EXPECT_EQ(words[100], 101);
}

/* Among the words are empty spans, one of them at the very end, and spans of two words. */
JOB_TEST(scattered_words_reach_uneven_parts, 4)
{
    enum { SPANS = 999 };
    struct dowel_gmem *const gmem = create(rank == 1 ? 0 : rank == 2 ? 3 * CHUNK : 800);
    const size_t count = total_of(gmem) / 8;
    int64_t *const model = calloc(count, 8);
    static int64_t terms[SPANS + 1];
    static int64_t got[SPANS + 1][2];
    static struct dowel_span spans[SPANS];
    uint64_t random = 3;

    plain_fill(terms, SPANS + 1, DOWEL_INT64, &random);
    for (size_t i = 0; i < SPANS; i++) {
        const size_t word = (uint64_t)terms[i] % (i % 2 ? count - 1 : 110);
        const size_t words = i % 37 == 1 ? 0 : i % 37 == 2 ? 2 : 1;

        spans[i] = (struct dowel_span){
            .offset = 8 * (i == 1 ? count : word), .buf = &terms[i], .len = 8 * words};
        for (int adder = 0; adder < nranks; adder++)
            plain_add(model + word, &terms[i], words, DOWEL_INT64, NULL);
    }
    OK(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, spans, SPANS, DOWEL_INT64, NULL, NULL));
    OK(dowel_sync(gmem));
    for (size_t i = 0; i < SPANS; i++)
        spans[i].buf = got[i];
    OK(dowel_get_scattered(gmem, DOWEL_GLOBAL, spans, SPANS, NULL));
    for (size_t i = 0; i < SPANS; i++)
        EXPECT(memcmp(got[i], model + spans[i].offset / 8, spans[i].len) == 0);

    /* A misplaced word at the end of the list stops all of it. */
    spans[SPANS - 1].offset += 4;
    FAILS(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, spans, SPANS, DOWEL_INT64, NULL, NULL),
          -EINVAL, "aligned");
    EXPECT_EQ(read_word(gmem, spans[0].offset), model[spans[0].offset / 8]);
    free(model);
}

JOB_TEST(a_complex_scale_rotates, 1)
{
    struct dowel_gmem *const gmem = create(16);
    const double term[2] = {3, 4};
    const double scale[2] = {1, 2};
    const double *const sum = dowel_gmem_local(gmem);

    OK(dowel_accumulate_at(gmem, 0, 0, term, 1, DOWEL_COMPLEX_DOUBLE, scale, NULL));
    EXPECT(sum[0] == -5 && sum[1] == 10);
}

/* With 65 chunks the last one shares a latch with the first. */
JOB_TEST(complex_numbers_that_straddle_chunks_stay_whole, 4)
{
    const int times = affordable(3000);
    struct dowel_gmem *const gmem = create(rank ? 0 : 65 * CHUNK);
    const double ones[] = {1, 1};

    for (uint64_t edge = CHUNK; edge <= 64 * CHUNK; edge += 63 * CHUNK) {
        double sums[4];

        for (int i = 0; i < times; i++) {
            if (rank < 3) {
                OK(dowel_accumulate(gmem, edge - 16 + (size_t)8 * rank, ones, 1,
                                    DOWEL_COMPLEX_DOUBLE));
                continue;
            }

            struct dowel_view *const view = obtain(gmem, edge - 16, 32, DOWEL_READWRITE);
            const double *const x = dowel_view_data(view);

            EXPECT(x[1] - x[0] == x[2] - x[3]);
            OK(dowel_release(view));
        }
        OK(dowel_sync(gmem));
        OK(dowel_get(gmem, edge - 16, sums, sizeof(sums)));
        EXPECT(sums[0] == times && sums[1] == 2 * times && sums[2] == 2 * times &&
               sums[3] == times);
    }
}

JOB_TEST(repeated_targets_add_up, 2)
{
    struct dowel_gmem *const gmem = create(16);
    int64_t terms[5000];
    const int64_t twice = 2;
    const struct dowel_dim onto_one = {COUNT(terms), 8, 0};
    const struct dowel_span spans[] = {{8, terms, 16}, {16, terms + 9, 8}};

    for (size_t i = 0; i < COUNT(terms); i++)
        terms[i] = (int64_t)i;
    OK(dowel_accumulate_strided(gmem, 1, 8, terms, 1, &onto_one, 1, DOWEL_INT64, NULL, NULL));
    OK(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, spans, 2, DOWEL_INT64, &twice, NULL));
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 16), 2 * 2 * (1 + 9));
    EXPECT_EQ(read_word(gmem, 24), 4999 * 5000);
}

JOB_TEST(a_source_inside_its_own_range_is_read_before_it_changes, 1)
{
    struct dowel_gmem *const gmem = create((size_t)101 * 8);
    int64_t *const words = dowel_gmem_local(gmem);

    for (int i = 0; i <= 100; i++)
        words[i] = 1;
    OK(dowel_accumulate(gmem, 8, words, 100, DOWEL_INT64));
    for (int i = 1; i <= 100; i++)
        EXPECT_EQ(words[i], 2);
}

JOB_TEST(atomics_return_the_old_value_and_touch_only_their_bytes, 2)
{
    struct dowel_gmem *const gmem = create(rank ? 24 : 3);
    int64_t wide = -1;
    int32_t narrow = -1;

    if (rank)
        return;
    OK(dowel_swap(gmem, 3, INT64_MAX, &wide));
    EXPECT_EQ(wide, 0);
    OK(dowel_fetch_add(gmem, 3, 1, &wide));
    EXPECT_EQ(wide, INT64_MAX);
    OK(dowel_compare_swap(gmem, 3, 0, 5, &wide));
    EXPECT_EQ(wide, INT64_MIN);
    OK(dowel_compare_swap(gmem, 3, INT64_MIN, -6, NULL));
    EXPECT_EQ(read_word(gmem, 3), -6);

    OK(dowel_swap32(gmem, 11, -1, &narrow));
    EXPECT_EQ(narrow, 0);
    OK(dowel_compare_swap32(gmem, 11, 1, 5, &narrow));
    EXPECT_EQ(narrow, -1);
    OK(dowel_compare_swap32(gmem, 11, -1, -2, &narrow));
    OK(dowel_fetch_add32(gmem, 11, 2, &narrow));
    EXPECT_EQ(narrow, -2);
    EXPECT_EQ(read_word(gmem, 11), 0);
    OK(dowel_fetch_add32(gmem, 23, 9, NULL));
    OK(dowel_get(gmem, 23, &narrow, 4));
    EXPECT_EQ(narrow, 9);
}

#define DRAWS affordable(20000)
enum { THREADS = 2 };
static struct dowel_gmem *counter;
static struct dowel_gmem *drawn;

static void *draw(void *unused)
{
    for (int i = 0; i < DRAWS; i++) {
        int64_t ticket;

        OK(dowel_fetch_add(counter, 0, 1, &ticket));
        OK(dowel_fetch_add32(drawn, 4 * ticket, 1, NULL));
    }
    return unused;
}

JOB_TEST(a_shared_counter_gives_each_number_once, 3)
{
    pthread_t threads[THREADS];

    counter = create(8);
    drawn = create((size_t)4 * DRAWS * THREADS);
    for (int i = 0; i < THREADS; i++)
        threads[i] = start_thread(draw, NULL);
    for (int i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    OK(dowel_sync(drawn));
    for (int i = 0; i < DRAWS * THREADS; i++)
        EXPECT_EQ(((const int32_t *)dowel_gmem_local(drawn))[i], 1);
}

JOB_TEST(operations_finish_while_the_owner_makes_no_call, 2)
{
    struct dowel_gmem *const gmem = create(8);
    const int64_t one = 1;

    if (rank == 0) {
        OK(dowel_put(gmem, 8, &one, 8));
        OK(dowel_accumulate(gmem, 8, &one, 1, DOWEL_INT64));
        OK(dowel_fetch_add(gmem, 8, 1, NULL));
        OK(dowel_release(obtain(gmem, 8, 8, DOWEL_READWRITE)));
        OK(dowel_flush(gmem));
        raise_flag(0);
    } else {
        await_flag(0);
        EXPECT_EQ(*(const int64_t *)dowel_gmem_local(gmem), 3);
    }
}

/* On one CPU the latch is held nearly whenever its waiter runs. */
JOB_TEST(a_stream_of_accumulates_does_not_starve_an_atomic, 3)
{
    static const double terms[CHUNK / 8 - 1];
    struct dowel_gmem *const gmem = create(CHUNK);
    cpu_set_t cpus;

    OK(sched_getaffinity(0, sizeof(cpus), &cpus));
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > 1; cpu--)
        CPU_CLR(cpu, &cpus);
    OK(sched_setaffinity(0, sizeof(cpus), &cpus));
    while (rank && !flag_raised(0))
        OK(dowel_accumulate(gmem, 8, terms, COUNT(terms), DOWEL_DOUBLE));
    for (int i = 0; rank == 0 && i < 200; i++) {
        usleep(100);
        OK(dowel_fetch_add(gmem, 0, 1, NULL));
    }
    raise_flag(0);
    EXPECT_EQ(read_word(gmem, 0), 200);
}

JOB_TEST(polling_with_an_atomic_does_not_erase_a_put, 2)
{
    struct dowel_gmem *const gmem = create(8);

    for (int64_t round = 1; round <= affordable(300); round++) {
        OK(dowel_barrier(world));
        if (rank == 1) {
            usleep(1);
            OK(dowel_put(gmem, 0, &round, 8));
            OK(dowel_flush(gmem));
        }
        for (int64_t seen = 0; rank == 0 && seen != round;)
            OK(dowel_fetch_add(gmem, 0, 0, &seen));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_adds_across_chunks_and_owners),
        cmocka_unit_test(long_rows_add_across_chunks_and_owners),
        cmocka_unit_test(a_row_whose_source_is_its_last_run_sees_that_sum),
        cmocka_unit_test(scattered_words_reach_uneven_parts),
        cmocka_unit_test(a_complex_scale_rotates),
        cmocka_unit_test(complex_numbers_that_straddle_chunks_stay_whole),
        cmocka_unit_test(repeated_targets_add_up),
        cmocka_unit_test(a_source_inside_its_own_range_is_read_before_it_changes),
        cmocka_unit_test(atomics_return_the_old_value_and_touch_only_their_bytes),
        cmocka_unit_test(a_shared_counter_gives_each_number_once),
        cmocka_unit_test(operations_finish_while_the_owner_makes_no_call),
        cmocka_unit_test(a_stream_of_accumulates_does_not_starve_an_atomic),
        cmocka_unit_test(polling_with_an_atomic_does_not_erase_a_put),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
