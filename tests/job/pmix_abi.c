/* Dowel's own declarations of PMIx, against the installed header. */
#include "boot/pmix_abi.h"

#include <pmix.h>

#include "support/job.h"

static void layouts_match(void **state)
{
    (void)state;
    assert_int_equal(sizeof(struct dw_pmix_proc), sizeof(pmix_proc_t));
    assert_int_equal(offsetof(struct dw_pmix_proc, rank), offsetof(pmix_proc_t, rank));
    assert_int_equal(sizeof(struct dw_pmix_value), sizeof(pmix_value_t));
    assert_int_equal(offsetof(struct dw_pmix_value, data.object.size),
                     offsetof(pmix_value_t, data.bo.size));
    assert_int_equal(sizeof(struct dw_pmix_info), sizeof(pmix_info_t));
    assert_int_equal(offsetof(struct dw_pmix_info, value), offsetof(pmix_info_t, value));
}

static void constants_match(void **state)
{
    (void)state;
    assert_int_equal(DW_PMIX_OPERATION_SUCCEEDED, PMIX_OPERATION_SUCCEEDED);
    assert_int_equal(DW_PMIX_BOOL, PMIX_BOOL);
    assert_int_equal(DW_PMIX_UINT32, PMIX_UINT32);
    assert_int_equal(DW_PMIX_BYTE_OBJECT, PMIX_BYTE_OBJECT);
    assert_int_equal(DW_PMIX_GLOBAL, PMIX_GLOBAL);
    assert_int_equal(DW_PMIX_RANK_WILDCARD, PMIX_RANK_WILDCARD);
    assert_string_equal(DW_PMIX_JOB_SIZE, PMIX_JOB_SIZE);
    assert_string_equal(DW_PMIX_COLLECT_DATA, PMIX_COLLECT_DATA);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layouts_match),
        cmocka_unit_test(constants_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
