/* Handing bytes to another CPU: both ways of copying, and the choice between them. */
#include "simd/handover.h"

#include "support/job.h"
#include "support/plain.h"

enum { SPAN = 16384, MARGIN = 64 };

static _Alignas(4096) char source[SPAN], before[SPAN], actual[SPAN];

static int fill(void **state)
{
    uint64_t seed = 1;

    (void)state;
    plain_fill(source, SPAN / 8, DOWEL_INT64, &seed);
    plain_fill(before, SPAN / 8, DOWEL_INT64, &seed);
    return 0;
}

static void expect_copied(size_t to, size_t from, size_t len)
{
    if (memcmp(actual, before, to) != 0 || memcmp(actual + to, source + from, len) != 0 ||
        memcmp(actual + to + len, before + to + len, MARGIN) != 0)
        fail_msg("%zu bytes from +%zu to +%zu", len, from, to);
}

static void streaming_matches_at_all_alignments_and_tails(void **state)
{
    (void)state;
    for (size_t len = 0; len <= 260; len++) {
        for (size_t to = MARGIN; to < (size_t)2 * MARGIN; to++) {
            const size_t from = (to * 7 + len) % 64;

            memcpy(actual, before, to + len + MARGIN);
            dw_copy_streaming(actual + to, source + from, len);
            expect_copied(to, from, len);
        }
    }
}

static void every_length_arrives_and_both_ways_get_a_cost(void **state)
{
    struct dw_handover handover = {0};

    (void)state;
    for (size_t len = 0; len < 14000; len += 13) {
        const size_t to = MARGIN + len % 64;

        memcpy(actual, before, to + len + MARGIN);
        dw_hand_over(&handover, dw_kernels_usable(0), actual + to, source + len % 61, len);
        expect_copied(to, len % 61, len);
    }
    for (int streamed = 0; streamed < 2; streamed++) {
        assert_true(handover.of_short.cost[streamed] > 0);
        assert_true(handover.of_long.cost[streamed] > 0);
    }
}

/* How many of so many copies stream, where the two ways have these costs. */
static int streams_among(struct dw_copy_record *record, int copies, uint64_t plain,
                         uint64_t streaming)
{
    int streams = 0;

    for (int i = 0; i < copies; i++) {
        const struct dw_way way = dw_copy_record_choose(record);

        streams += way.streams;
        if (way.timed)
            dw_copy_record_learn(record, way.streams, way.streams ? streaming : plain);
    }
    return streams;
}

static void the_choice_follows_the_cpus_as_they_move(void **state)
{
    struct dw_copy_record record = {0};

    (void)state;
    for (int move = 0; move < 3; move++) {
        streams_among(&record, 130, 30000, 50000);
        assert_in_range(streams_among(&record, 1000, 30000, 50000), 1, 10);
        streams_among(&record, 40, 400000, 50000);
        assert_in_range(streams_among(&record, 1000, 400000, 50000), 990, 999);
    }
}

static void one_interrupted_copy_changes_nothing(void **state)
{
    struct dw_copy_record record = {0};

    (void)state;
    streams_among(&record, 130, 30000, 50000);
    dw_copy_record_learn(&record, false, 1000000000);
    assert_int_equal(streams_among(&record, 100, 30000, 50000), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streaming_matches_at_all_alignments_and_tails),
        cmocka_unit_test(every_length_arrives_and_both_ways_get_a_cost),
        cmocka_unit_test(the_choice_follows_the_cpus_as_they_move),
        cmocka_unit_test(one_interrupted_copy_changes_nothing),
    };

    return cmocka_run_group_tests(tests, fill, NULL);
}
