/* A thread with a cancellation pending finishes each kind of call. The double's functions are
 * cancellation points. */
#include "fixture.h"

static char *device;
static struct dowel_export *exported;

static void export_and_copy(void)
{
    const char ones[4] = {1, 1, 1, 1};
    static char zeros[MIB];

    OK(dowel_gpu_copy(gpu, device, zeros, sizeof(zeros)));
    OK(dowel_gpu_copy(gpu, device, ones, sizeof(ones)));
    OK(dowel_export_create(gpu, device, MIB, &tickets[0], &exported));
    OK(dowel_export_ready(exported, NULL));
}

static void import_and_copy(void)
{
    struct dowel_import *imported;
    char got[4];

    OK(dowel_import_create(gpu, &tickets[0], sizeof(*tickets), &imported));
    OK(dowel_import_wait_on(imported, NULL));
    OK(dowel_import_wait(imported));
    OK(dowel_gpu_copy(gpu, got, dowel_import_data(imported, NULL), sizeof(got)));
    expect_filled(got, sizeof(got), 1);
    OK(dowel_import_destroy(imported));
}

static void destroy(void)
{
    if (exported)
        OK(dowel_export_destroy(exported));
    OK(dowel_gpu_destroy(gpu));
}

PROCESS_TEST(sharing_finishes, 2)
{
    start_gpu(0);
    if (rank == 0) {
        device = device_alloc(MIB);
        run_cancelled(export_and_copy);
    }
    meet_all();
    if (rank == 1)
        run_cancelled(import_and_copy);
    meet_all();
    run_cancelled(destroy);
}

static void start_and_pin(void)
{
    struct dowel_domain *domain;
    struct dowel_cost cost;

    OK(dowel_domain_create_cuda_host(&domain));
    OK(dowel_domain_get_cost(domain, &cost));
    OK(dowel_domain_destroy(domain));
    if (have_gdrcopy) {
        OK(dowel_domain_create_gdrcopy(&domain));
        OK(dowel_domain_destroy(domain));
    }
}

PROCESS_TEST(starting_the_driver_finishes, 1)
{
    run_cancelled(start_and_pin);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sharing_finishes),
        cmocka_unit_test(starting_the_driver_finishes),
    };

    find_gpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
