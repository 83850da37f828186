/* Every kernel that this CPU can run, against a plain loop. */
#include "simd/tuning.h"

#include <sys/mman.h>

#include "support/job.h"
#include "support/plain.h"

enum { SPAN = 8192, MARGIN = 64 };

static _Alignas(4096) char source[SPAN], before[SPAN], actual[SPAN], expected[SPAN];

static void fill(char *bytes, size_t len, uint64_t seed)
{
    plain_fill(bytes, len / 8, DOWEL_INT64, &seed);
}

static void copy_matches_at_all_alignments_and_tails(void **state)
{
    const struct dw_kernels *const kernels = *state;

    fill(source, SPAN, 1);
    fill(before, SPAN, 2);
    /* Past two blocks of the widest kernel, in both of its directions. */
    for (size_t len = 0; len <= 600; len++) {
        for (size_t pair = thinning > 1 ? len % 7 : 0;
             pair<(size_t)64 * 64; pair += thinning> 1 ? 61 : 1) {
            const size_t to = MARGIN + pair % 64;
            const char *const from = source + MARGIN + pair / 64;
            const size_t window = len + (size_t)3 * MARGIN;

            memcpy(actual, before, window);
            dw_copy(kernels, actual + to, from, len);
            if (memcmp(actual, before, to) != 0 || memcmp(actual + to, from, len) != 0 ||
                memcmp(actual + to + len, before + to + len, window - to - len) != 0)
                fail_msg("%zu bytes from +%zu to +%zu", len, pair / 64, pair % 64);
        }
    }
}

static void check_move(const struct dw_kernels *kernels, char *got, char *wanted, size_t window,
                       size_t to, size_t from, size_t len)
{
    fill(got, window, len);
    memcpy(wanted, got, window);
    for (size_t i = 0; i < len; i++) {
        const size_t at = to < from ? i : len - 1 - i;

        wanted[to + at] = wanted[from + at];
    }
    dw_copy(kernels, got + to, got + from, len);
    if (memcmp(got, wanted, window) != 0)
        fail_msg("%zu bytes from %zu to %zu", len, from, to);
}

static void copy_allows_overlap(void **state)
{
    for (size_t len = 1; len < 700; len += len < 70 ? 1 : 13)
        for (size_t to = 0; to<600; to += to> 230 && to < 370 ? 1 : 23)
            check_move(*state, actual, expected, 1400, to, 300, len);
}

static void long_copies_match_at_each_kind_of_distance(void **state)
{
    static const size_t lens[] = {4096, 32 * KIB - 1, 32 * KIB, 512 * KIB + 37};
    static const size_t distances[] = {0, 1, 16, 63, 64, 511, 512, 4095};
    char *const got = malloc(2 * MIB);
    char *const wanted = malloc(2 * MIB);

    for (size_t i = 0; i < COUNT(lens); i++) {
        for (size_t j = 0; j < COUNT(distances); j++) {
            const size_t apart = (lens[i] / 4096 + 1) * 4096 + distances[j];
            const size_t window = (apart + lens[i] + 128) / 8 * 8;

            check_move(*state, got, wanted, window, 5 + apart, 5, lens[i]);
            check_move(*state, got, wanted, window, 5, 5 + apart, lens[i]);
            check_move(*state, got, wanted, window, 5, 5 + distances[j], lens[i]);
            check_move(*state, got, wanted, window, 5 + distances[j], 5, lens[i]);
        }
    }
    free(got);
    free(wanted);
}

static void check_adds(const struct dw_kernels *kernels, enum dowel_type type, const void *scale)
{
    dw_add_fn *const add = scale ? kernels->add_scaled[type] : kernels->add[type];
    const size_t size = plain_size(type);
    /* Past the length from which the widest kernel aligns its stores, by a whole unrolled step. */
    const size_t most = 1400 / size;
    uint64_t random = type;

    for (size_t pair = 0; pair<(size_t)64 * 64; pair += thinning> 1 ? 260 : 1) {
        const size_t to = MARGIN + pair % 64;
        char *const from = source + pair / 64;

        /* Both at any byte, and every aligned destination with every source. */
        if (pair % 4 && pair % 65)
            continue;
        plain_fill(from, most, type, &random);
        plain_fill(before + to, most, type, &random);
        memcpy(expected, before, 1600);
        for (size_t count = 0; count < most; count++) {
            memcpy(actual, before, 1600);
            add(actual + to, from, count * size, scale);
            if (memcmp(actual, expected, 1600) != 0)
                fail_msg("type %d, %zu elements from +%zu to +%zu", type, count, pair / 64,
                         pair % 64);
            plain_add(expected + to + count * size, from + count * size, 1, type, scale);
        }
    }
}

static void adds_match_at_all_alignments_and_tails(void **state)
{
    uint64_t random = 3;
    char scale[1 + DW_ELEMENT_MAX];

    for (enum dowel_type type = DOWEL_INT32; type <= DOWEL_COMPLEX_DOUBLE; type++) {
        plain_fill(scale + 1, 1, type, &random);
        check_adds(*state, type, NULL);
        check_adds(*state, type, scale + 1);
    }
}

static void check_combines(dw_combine_fn *combine, enum dowel_type type, enum dowel_op op)
{
    const size_t size = plain_size(type);
    uint64_t random = op;

    for (size_t count = 0; count * size <= 300; count++) {
        for (size_t at = 0; at<64; at += thinning> 1 || size < 4 ? 21 : 1) {
            plain_fill(before + at, count, type, &random);
            plain_fill(source + 63 - at, count, type, &random);
            memcpy(expected, before, 512);
            memcpy(actual, before, 512);
            memset(actual + at, 0, count * size);
            plain_combine(expected + at, source + 63 - at, count, type, op);
            combine(actual + at, before + at, source + 63 - at, count * size);
            if (memcmp(actual, expected, 512) != 0)
                fail_msg("type %d, operation %d, %zu elements at +%zu", type, op, count, at);
        }
    }
}

static void reductions_match_at_all_alignments_and_tails(void **state)
{
    const struct dw_kernels *const kernels = *state;

    for (enum dowel_type type = DOWEL_INT32; type <= DOWEL_UINT16; type++) {
        for (enum dowel_op op = DOWEL_SUM; op <= DOWEL_XOR; op++) {
            assert_int_equal(kernels->combine[type][op] != NULL, plain_combines(type, op));
            if (kernels->combine[type][op])
                check_combines(kernels->combine[type][op], type, op);
        }
    }
}

/* A stray load faults here, where comparing bytes would not show it. */
static void kernels_stay_inside_their_buffers(void **state)
{
    const struct dw_kernels *const kernels = *state;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *const pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *const low = pages + page;
    const double scale[2] = {0};

    assert_int_equal(mprotect(low, page, PROT_READ | PROT_WRITE), 0);
    for (size_t len = 0; len <= 1400; len++) {
        char *const high = low + page - len;

        dw_copy(kernels, low, high, len);
        dw_copy(kernels, high, low, len);
        for (enum dowel_type type = DOWEL_INT32; type <= DOWEL_COMPLEX_DOUBLE; type++) {
            if (len % plain_size(type) == 0) {
                kernels->add[type](low, high, len, NULL);
                kernels->add_scaled[type](high, low, len, scale);
            }
        }
    }
    memset(expected, 0, SPAN);
    assert_memory_equal(low, expected, 4096);
    munmap(pages, 3 * page);
}

static void strided_kernels_match_their_runs_one_by_one(void **state)
{
    const struct dw_kernels *const kernels = *state;
    uint64_t random = 5;

    for (enum dowel_type type = DOWEL_INT32; type <= DOWEL_UINT64; type++) {
        const size_t size = plain_size(type);
        char scale[16];

        plain_fill(scale, 1, type, &random);
        plain_fill(source, SPAN / size, type, &random);
        plain_fill(before, SPAN / size, type, &random);
        for (size_t len = size; len < 1200; len += len < 300 ? size : 7 * size) {
            /* The runs lie apart, or on each other. */
            const struct dw_strides runs = {5, len % 3 ? len + 3 * size : size, len + size};

            memcpy(actual, before, SPAN);
            memcpy(expected, before, SPAN);
            kernels->add_strided[type](actual, source, len, NULL, &runs);
            kernels->add_scaled_strided[type](actual, source, len, scale, &runs);
            for (size_t i = 0; i < 2 * runs.count; i++)
                plain_add(expected + i % runs.count * runs.dst_stride,
                          source + i % runs.count * runs.src_stride, len / size, type,
                          i < runs.count ? NULL : scale);
            assert_memory_equal(actual, expected, SPAN);
        }
    }
    for (size_t len = 1; len < 1200; len += len < 300 ? 1 : 37) {
        const struct dw_strides runs = {5, len + 3, len + 1};
        const size_t to = len % 2 ? 0 : 300;

        fill(actual, SPAN, len);
        memcpy(expected, actual, SPAN);
        kernels->copy_strided(actual + to, actual + 100, len, &runs);
        for (size_t i = 0; i < runs.count; i++)
            memmove(expected + to + i * runs.dst_stride, expected + 100 + i * runs.src_stride, len);
        assert_memory_equal(actual, expected, SPAN);
    }
}

/* As on a CPU where they win from the shortest length that is timed. */
static void copies_match_when_they_use_strings(void **state)
{
    const size_t tuned = atomic_exchange(&dw_shortest_string, KIB);

    for (size_t len = KIB - 1; len < KIB + 66; len++)
        for (size_t to = 0; to < 64; to += 1 + len % 5)
            check_move(*state, actual, expected, 4096, 2048 + to, len % 64, len);
    long_copies_match_at_each_kind_of_distance(state);
    dw_shortest_string = tuned;
}

static int count_second_ways(struct dw_trial *trial, const uint64_t costs[2])
{
    int seconds = 0;

    for (int i = 0; i < 512; i++) {
        const struct dw_trial_step step = dw_trial_next(trial);

        /* The first copies meet page faults. */
        if (step.timed)
            dw_trial_record(trial, step.second, costs[step.second] * (i < 3 ? 50 : 1));
        seconds += step.second;
    }
    return seconds;
}

static void a_trial_follows_the_way_that_is_clearly_faster(void **state)
{
    struct dw_trial trial = {0};

    (void)state;
    assert_int_equal(count_second_ways(&trial, (uint64_t[]){1000, 800}), 508);
    assert_int_equal(count_second_ways(&trial, (uint64_t[]){2000, 3000}), 4);
    assert_int_equal(count_second_ways(&trial, (uint64_t[]){1000, 980}), 4);
}

static void the_variable_chooses_the_kernels(void **state)
{
    const struct dw_kernels *const kernels = *state;
    const struct dw_kernels *chosen = NULL;

    setenv("DOWEL_SIMD", kernels->name, 1);
    assert_int_equal(dw_kernels_choose(&chosen), 0);
    assert_ptr_equal(chosen, kernels);
    unsetenv("DOWEL_SIMD");
    assert_int_equal(dw_kernels_choose(&chosen), 0);
    assert_ptr_equal(chosen, dw_kernels_tune());
}

int main(void)
{
    const struct CMUnitTest choices[] = {
        cmocka_unit_test(a_trial_follows_the_way_that_is_clearly_faster)};
    int failures = cmocka_run_group_tests(choices, NULL, NULL);

    for (size_t i = 0; dw_kernels_usable(i); i++) {
        void *const kernels = (void *)dw_kernels_usable(i);
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(copy_matches_at_all_alignments_and_tails, kernels),
            cmocka_unit_test_prestate(copy_allows_overlap, kernels),
            cmocka_unit_test_prestate(long_copies_match_at_each_kind_of_distance, kernels),
            cmocka_unit_test_prestate(adds_match_at_all_alignments_and_tails, kernels),
            cmocka_unit_test_prestate(reductions_match_at_all_alignments_and_tails, kernels),
            cmocka_unit_test_prestate(kernels_stay_inside_their_buffers, kernels),
            cmocka_unit_test_prestate(strided_kernels_match_their_runs_one_by_one, kernels),
            cmocka_unit_test_prestate(copies_match_when_they_use_strings, kernels),
            cmocka_unit_test_prestate(the_variable_chooses_the_kernels, kernels),
        };

        print_message("%s kernels\n", dw_kernels_usable(i)->name);
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures;
}
