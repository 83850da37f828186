/* Blocks that come in bursts. */
#include "os/burst.h"

#include "support/job.h"

static long mapped_mib(void)
{
    FILE *const file = fopen("/proc/self/statm", "r");
    char line[128];

    EXPECT(file && fgets(line, sizeof(line), file));
    fclose(file);
    return strtol(line, NULL, 10) * getpagesize() / (long)MIB;
}

static void blocks_keep_their_bytes_in_and_beyond_the_heap(void **state)
{
    enum { BLOCKS = 1000 };
    static char *blocks[BLOCKS];
    static size_t lens[BLOCKS];
    uint64_t random = test_seed();

    (void)state;
    for (int round = 0; round < 10 * BLOCKS; round++) {
        const size_t i = random_below(&random, BLOCKS);
        const size_t len = 1 + random_below(&random, 32 * KIB);

        blocks[i] = dw_burst_realloc(blocks[i], len);
        assert_non_null(blocks[i]);
        assert_int_equal((uintptr_t)blocks[i] % 16, 0);
        expect_filled(blocks[i], len < lens[i] ? len : lens[i], (int)(i % 100));
        memset(blocks[i], (int)(i % 100), lens[i] = len);
    }
    for (size_t i = 0; i < BLOCKS; i++)
        dw_burst_free(blocks[i]);
}

static void a_few_lasting_blocks_do_not_keep_a_mapping_each(void **state)
{
    enum { ROUNDS = 100, BRIEF = 64 };
    void *lasting[ROUNDS];
    void *brief[BRIEF];

    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer's allocator keeps what is freed");

    void *const heap = dw_burst_realloc(NULL, 4 * MIB);
    const long before = mapped_mib();

    for (int round = 0; round < ROUNDS; round++) {
        lasting[round] = dw_burst_realloc(NULL, 8);
        for (int i = 0; i < BRIEF; i++)
            brief[i] = dw_burst_realloc(NULL, 32 * KIB);
        for (int i = 0; i < BRIEF; i++)
            dw_burst_free(brief[i]);
    }
    assert_true(mapped_mib() - before < ROUNDS / 4);
    for (int round = 0; round < ROUNDS; round++)
        dw_burst_free(lasting[round]);
    dw_burst_free(heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_keep_their_bytes_in_and_beyond_the_heap),
        cmocka_unit_test(a_few_lasting_blocks_do_not_keep_a_mapping_each),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
