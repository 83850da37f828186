/* Settings, as people type them. */
#include "support/job.h"

#include "util/clock.h"
#include "util/setting.h"

static void times_take_units_and_fractions(void **state)
{
    static const struct {
        const char *text;
        uint64_t ms;
    } good[] = {{"30", 30000},    {"30s", 30000},     {" 30 S\n", 30000},      {"2m", 120000},
                {"2Min", 120000}, {"500ms", 500},     {"1.5m", 90000},         {".25", 250},
                {"1h", 3600000},  {"1 second", 1000}, {"1000000", 1000000000}, {" ", 7}};
    static const char *const bad[] = {"soon",  "s",     "0",       "-5",
                                      "0.1ms", "30x",   "1e3",     "3 0s",
                                      "1,5",   "2m30s", "1000001", "99999999999999999999999h"};

    (void)state;
    for (size_t i = 0; i < COUNT(good); i++) {
        uint64_t ns = 7 * DW_MS;

        setenv("DOWEL_TEST_TIME", good[i].text, 1);
        assert_int_equal(dw_setting_time("DOWEL_TEST_TIME", &ns), 0);
        assert_int_equal(ns, good[i].ms * DW_MS);
    }
    for (size_t i = 0; i < COUNT(bad); i++) {
        uint64_t ns = 7;

        setenv("DOWEL_TEST_TIME", bad[i], 1);
        assert_int_equal(dw_setting_time("DOWEL_TEST_TIME", &ns), -EINVAL);
        assert_non_null(strstr(dowel_last_error(), bad[i]));
        assert_int_equal(ns, 7);
    }
}

static void words_match_whole(void **state)
{
    static const char *const words[] = {"hooked", "stable-only", "off"};
    size_t index = 0;
    bool flag = false;

    (void)state;
    setenv("DOWEL_TEST_WORD", "\tStable_Only ", 1);
    assert_int_equal(dw_setting_choice("DOWEL_TEST_WORD", words, COUNT(words), &index), 0);
    assert_int_equal(index, 1);
    setenv("DOWEL_TEST_WORD", "offer", 1);
    assert_int_equal(dw_setting_choice("DOWEL_TEST_WORD", words, COUNT(words), &index), -EINVAL);
    assert_non_null(strstr(dowel_last_error(), "\"offer\"; use hooked, stable-only or off"));
    assert_int_equal(dw_setting_flag("DOWEL_TEST_WORD", &flag), -EINVAL);
    setenv("DOWEL_TEST_WORD", "Yes", 1);
    assert_int_equal(dw_setting_flag("DOWEL_TEST_WORD", &flag), 0);
    assert_true(flag);
    setenv("DOWEL_TEST_WORD", "FALSE", 1);
    assert_int_equal(dw_setting_flag("DOWEL_TEST_WORD", &flag), 0);
    assert_false(flag);
}

PROCESS_TEST(a_job_reads_all_of_its_settings_so, 1)
{
    const struct dowel_init_opts opts = job_opts();

    setenv("DOWEL_LOG", " Off ", 1);
    setenv("DOWEL_STATS", "No ", 1);
    setenv("DOWEL_SIMD", " PORTABLE", 1);
    setenv("DOWEL_TRANSPORT", "Auto\n", 1);
    OK(dowel_init(&opts, &world));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_take_units_and_fractions),
        cmocka_unit_test(words_match_whole),
        cmocka_unit_test(a_job_reads_all_of_its_settings_so),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
