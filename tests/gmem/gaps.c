/* A heap's free ranges, against a map of every unit. */
#include "shm/gaps.h"

#include "support/job.h"

enum { UNITS = 600, BLOCKS = 100 };

static bool taken[UNITS];

static struct dw_block first_fit_by_scan(uint64_t len)
{
    for (uint64_t at = 0, end; at < UNITS; at = end + 1) {
        for (end = at; end < UNITS && !taken[end];)
            end++;
        if (end - at >= len)
            return (struct dw_block){at, end - at};
    }
    return (struct dw_block){0};
}

static void gaps_are_merged_and_the_first_that_fits_is_found(void **state)
{
    struct dw_block blocks[BLOCKS] = {0};
    struct dw_gaps gaps = {0};
    uint64_t random = 1;
    size_t count = 0;

    (void)state;
    assert_int_equal(dw_gaps_reserve(&gaps, 1), 0);
    dw_gaps_add(&gaps, (struct dw_block){0, UNITS});
    for (int step = 0; step < 20000; step++) {
        struct dw_block *const block = &blocks[random_below(&random, BLOCKS)];

        if (block->len) {
            const struct dw_block merged = dw_gaps_add(&gaps, *block);
            const struct dw_block found = dw_gaps_next(&gaps, block->at);

            assert_memory_equal(&merged, &found, sizeof(found));
            memset(&taken[block->at], false, block->len);
            block->len = 0;
            count--;
            continue;
        }

        const uint64_t len = 1 + random_below(&random, 20);
        const struct dw_block gap = dw_gaps_first_fit(&gaps, len);
        const struct dw_block wanted = first_fit_by_scan(len);

        assert_memory_equal(&gap, &wanted, sizeof(gap));
        if (gap.len) {
            assert_int_equal(dw_gaps_reserve(&gaps, ++count + 1), 0);
            *block = (struct dw_block){gap.at, len};
            dw_gaps_take(&gaps, *block);
            memset(&taken[gap.at], true, len);
        }
    }
    dw_gaps_destroy(&gaps);
    assert_int_equal(gaps.capacity, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gaps_are_merged_and_the_first_that_fits_is_found),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
