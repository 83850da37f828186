/* Mappings and imports of memory that has been freed go by themselves. */
#include <signal.h>

#include "gpu/fixture.h"

static void touch(struct dowel_cache *cache, const char *device)
{
    struct dowel_region *region;

    OK(dowel_cache_acquire(cache, device, 8, 0, &region));
    dowel_cache_release(cache, region);
}

MAPPING_TEST(the_next_miss_of_any_cache_drops_a_run_of_freed_mappings)
{
    struct dowel_cache_stats stats = {.size = sizeof(stats)};
    struct dowel_domain *domain;
    struct dowel_cache *cache;
    char *devices[101];

    start_gpu(0);
    OK(dowel_domain_create_gdrcopy(&domain));
    OK(dowel_cache_create(domain, NULL, &cache));
    for (size_t i = 0; i < COUNT(devices); i++)
        devices[i] = device_alloc(2 * MIB);
    for (size_t i = 1; i < COUNT(devices); i++)
        touch(cache, devices[i]);
    for (size_t i = 1; i < COUNT(devices); i++)
        device_free(devices[i]);
    touch(cache, devices[0]);
    OK(dowel_cache_query(cache, &stats));
    EXPECT(stats.regions <= 2); /* The thread may be unpinning one just now. */
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    device_free(devices[0]);
    stop_gpu();
}

MAPPING_TEST(a_freed_mapping_goes_with_no_further_call_and_live_ones_stay)
{
    struct dowel_cache *cache;
    char *devices[100];

    start_gpu(0);
    OK(dowel_gpu_get_cache(gpu, DOWEL_GPU_MAPPINGS, &cache, NULL));
    for (size_t i = 0; i < COUNT(devices); i++)
        touch(cache, devices[i] = device_alloc(2 * MIB));
    device_free(devices[70]);
    await_regions(DOWEL_GPU_MAPPINGS, COUNT(devices) - 1);
    for (size_t i = 0; i < COUNT(devices); i++)
        if (i != 70)
            device_free(devices[i]);
    await_regions(DOWEL_GPU_MAPPINGS, 0);
    touch(cache, devices[0] = device_alloc(8));
    device_free(devices[0]);
    await_regions(DOWEL_GPU_MAPPINGS, 0);
    stop_gpu();
}

/* Rank 0 gets the export, and rank 1 returns the import. */
static struct dowel_import *hand_over(char *device, size_t len, struct dowel_export **exported)
{
    struct dowel_import *imported = NULL;

    if (!rank)
        OK(dowel_export_create(gpu, device, len, tickets, exported));
    meet_all();
    if (rank)
        OK(dowel_import_create(gpu, tickets, sizeof(*tickets), &imported));
    meet_all();
    return imported;
}

PROCESS_TEST(idle_imports_are_limited_in_bytes_and_in_time, 2)
{
    static const size_t lens[] = {300 * MIB, 100 * MIB, 100 * MIB, 100 * MIB, 400 * MIB, MIB};
    char *devices[COUNT(lens)];
    struct dowel_export *exports[COUNT(lens)] = {0};
    struct dowel_import *held = NULL;

    start_gpu(0);
    for (size_t i = 0; i < COUNT(lens); i++) {
        devices[i] = rank ? NULL : device_alloc(lens[i]);

        struct dowel_import *const imported = hand_over(devices[i], lens[i], &exports[i]);

        if (!i)
            held = imported;
        else if (rank)
            OK(dowel_import_destroy(imported));
        EXPECT(gpu_stats(DOWEL_GPU_IMPORTS).pinned_bytes <= lens[0] + 256 * MIB);
    }
    if (rank) {
        await_regions(DOWEL_GPU_IMPORTS, 1);
        device_fill(dowel_import_data(held, NULL), 8, 1);
        OK(dowel_import_destroy(held));
        EXPECT_EQ(gpu_stats(DOWEL_GPU_IMPORTS).regions, 0);
    }
    meet_all();
    for (size_t i = 0; !rank && i < COUNT(lens); i++) {
        OK(dowel_export_destroy(exports[i]));
        device_free(devices[i]);
    }
    stop_gpu();
}

PROCESS_TEST(an_import_whose_export_was_withdrawn_is_closed_at_once, 2)
{
    struct dowel_export *exported = NULL;

    start_gpu(0);

    char *const device = device_alloc(MIB);
    struct dowel_import *const imported = hand_over(device, MIB, &exported);

    OK(rank ? 0 : dowel_export_destroy(exported));
    meet_all();
    OK(rank ? dowel_import_destroy(imported) : 0);
    EXPECT_EQ(gpu_stats(DOWEL_GPU_IMPORTS).regions, 0);
    EXPECT(!on_double || calls_of("cuIpcCloseMemHandle") == rank);
    meet_all();
    device_free(device);
    stop_gpu();
}

static void *import_and_close(void *ticket)
{
    struct dowel_import *imported;

    OK(dowel_import_create(gpu, ticket, sizeof(*tickets), &imported));
    OK(dowel_import_destroy(imported));
    return NULL;
}

DOUBLE_TEST(an_idle_import_goes_while_another_waits_for_a_stopped_exporter, 2)
{
    pid_t *const exporter = (void *)&tickets[2];
    struct dowel_export *exports[2] = {0};

    start_gpu(0);

    char *const devices[] = {device_alloc(2 * MIB), device_alloc(2 * MIB)};

    for (size_t i = 0; !rank && i < COUNT(devices); i++) {
        OK(dowel_export_create(gpu, devices[i], 8, &tickets[i], &exports[i]));
        *exporter = getpid();
    }
    meet_all();
    if (rank) {
        import_and_close(&tickets[0]);
        stop_process(*exporter);

        const pthread_t waiter = start_thread(import_and_close, &tickets[1]);

        while (!calls_of("cuIpcCloseMemHandle"))
            usleep(10000);
        continue_process(*exporter);
        join_thread(waiter);
    }
    meet_all();
    for (size_t i = 0; i < COUNT(devices); i++) {
        OK(rank ? 0 : dowel_export_destroy(exports[i]));
        device_free(devices[i]);
    }
    stop_gpu();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_miss_of_any_cache_drops_a_run_of_freed_mappings),
        cmocka_unit_test(a_freed_mapping_goes_with_no_further_call_and_live_ones_stay),
        cmocka_unit_test(idle_imports_are_limited_in_bytes_and_in_time),
        cmocka_unit_test(an_import_whose_export_was_withdrawn_is_closed_at_once),
        cmocka_unit_test(an_idle_import_goes_while_another_waits_for_a_stopped_exporter),
    };

    find_gpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
