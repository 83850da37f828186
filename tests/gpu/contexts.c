/* Memory that one context reaches and another does not, that is replaced in place, or that a
 * blocking call has yet to fill. */
#include "gpu/fixture.h"

static void enter_device(int device)
{
    void *context;

    OK(dw_context_primary(device % ndevices, &context));
    OK(dw_context_enter(context));
}

static struct dowel_import *take(void)
{
    struct dowel_import *imported = NULL;

    OK(dowel_import_create(gpu, tickets, sizeof(*tickets), &imported));
    return imported;
}

static void expect_copy(const char *device, size_t len, int value)
{
    char *const host = malloc(len);

    OK(dowel_gpu_copy(gpu, host, device, len));
    expect_filled(host, len, value);
    free(host);
}

PROCESS_TEST(every_kind_is_copied_between_devices_without_peer_access, 1)
{
    char *all[2][4];
    int value = 0;

    setenv("DOUBLE_NO_PEERS", "1", 1);
    start_gpu(0);
    for (int device = 0; device < 2; device++) {
        enter_device(device);
        all[device][0] = mapped_alloc(2, false);
        all[device][1] = device_alloc(4 * MIB);
        all[device][2] = pooled_alloc(4 * MIB);
        all[device][3] = managed_alloc(4 * MIB);
        /* One range then lies on both devices. */
        if (device)
            mapped_replace(all[0][0] + 2 * MIB, true);
        dw_context_leave(0);
    }
    for (size_t from = 0; from < 4; from++) {
        for (size_t to = 0; to < 4; to++) {
            char host[64];

            memset(host, ++value, sizeof(host));
            OK(dowel_gpu_copy(gpu, all[0][from] + 2 * MIB - 32, host, sizeof(host)));
            OK(dowel_gpu_copy(gpu, all[1][to], all[0][from] + 2 * MIB - 32, sizeof(host)));
            expect_copy(all[1][to], sizeof(host), value);
        }
    }
    for (int device = 0; device < 2; device++) {
        mapped_free(all[device][0], 2);
        for (size_t i = 1; i < 4; i++)
            device_free(all[device][i]);
    }
    stop_gpu();
}

DOUBLE_TEST(an_import_is_copied_on_the_device_that_has_access, 2)
{
    struct dowel_export *exported = NULL;

    start_gpu(rank);

    char *const device = mapped_alloc(1, true);

    device_fill(device, MIB, 4 + rank);
    if (!rank)
        OK(dowel_export_create(gpu, device, MIB, tickets, &exported));
    meet_all();
    if (rank) {
        struct dowel_import *const imported = take();

        expect_copy(dowel_import_data(imported, NULL), MIB, 4);
        OK(dowel_import_destroy(imported));
    }
    meet_all();
    OK(exported ? dowel_export_destroy(exported) : 0);
    mapped_free(device, 1);
    stop_gpu();
}

DOUBLE_TEST(an_own_ticket_gives_a_pointer_that_the_context_reaches_or_an_error, 1)
{
    start_gpu(0);

    char *const devices[] = {device_alloc(MIB), mapped_alloc(1, true)};

    for (size_t i = 0; i < COUNT(devices); i++) {
        struct dowel_export *exported;
        struct dowel_import *imported;

        device_fill(devices[i], MIB, 6);
        OK(dowel_export_create(gpu, devices[i], MIB, tickets, &exported));
        enter_device(1);
        setenv("DOUBLE_NO_PEERS", "1", 1);
        FAILS(dowel_import_create(gpu, tickets, sizeof(*tickets), &imported), -EXDEV,
              "cannot reach");
        unsetenv("DOUBLE_NO_PEERS");
        imported = take();
        EXPECT(is_reachable(dowel_import_data(imported, NULL)));
        expect_device(dowel_import_data(imported, NULL), MIB, 6);
        dw_context_leave(0);
        OK(dowel_export_destroy(exported));
        OK(dowel_import_destroy(imported));
    }
    device_free(devices[0]);
    mapped_free(devices[1], 1);
    stop_gpu();
}

DOUBLE_TEST(a_hidden_device_is_named_as_the_cause, 2)
{
    setenv("DOUBLE_HIDDEN_PEERS", "1", 1);
    start_gpu(rank);

    char *const devices[] = {device_alloc(MIB), mapped_alloc(1, true)};

    for (size_t i = 0; i < COUNT(devices); i++) {
        struct dowel_export *exported;
        struct dowel_import *imported;

        if (!rank)
            OK(dowel_export_create(gpu, devices[i], 8, tickets, &exported));
        meet_all();
        if (rank)
            FAILS(dowel_import_create(gpu, tickets, sizeof(*tickets), &imported), -EXDEV, "hidden");
        meet_all();
    }
}

DOUBLE_TEST(an_event_is_opened_only_to_wait_and_the_exporter_answers_for_one_that_cannot_be, 2)
{
    struct dowel_export *exported = NULL;

    setenv("DOUBLE_NO_SHM", "1", 1);
    start_gpu(0);

    char *const device = device_alloc(MIB);

    if (!rank)
        OK(dowel_export_create(gpu, device, MIB, tickets, &exported));
    meet_all();

    struct dowel_import *const imported = rank ? take() : NULL;

    EXPECT_EQ(calls_of("cuIpcOpenEventHandle"), 0);
    for (int round = 1; round <= 2; round++) {
        if (!rank) {
            OK(DW_CUDA(cuMemsetD8Async, (uintptr_t)device, round, MIB, NULL));
            OK(dowel_export_ready(exported, NULL));
        }
        meet_all();
        if (rank) {
            OK(round == 1 ? dowel_import_wait(imported) : dowel_import_wait_on(imported, NULL));
            expect_device(dowel_import_data(imported, NULL), MIB, round);
        }
        meet_all();
    }
    OK(rank ? dowel_import_destroy(imported) : dowel_export_destroy(exported));
    meet_all();
    device_free(device);
    stop_gpu();
}

PROCESS_TEST(memory_that_is_replaced_inside_its_reservation_is_never_stale, 2)
{
    start_gpu(0);
    if (have_gdrcopy)
        set_pin_cost(0);

    char *const device = mapped_alloc(2, true);

    for (int round = 1; round <= 3; round++) {
        struct dowel_export *exported = NULL;

        mapped_replace(device + 2 * MIB, true);
        device_fill(device, 4 * MIB, round);
        expect_copy(device + 2 * MIB, 8, round);
        if (!rank)
            OK(dowel_export_create(gpu, device, 4 * MIB, tickets, &exported));
        meet_all();
        if (rank) {
            struct dowel_import *const imported = take();

            expect_device(dowel_import_data(imported, NULL), 4 * MIB, round);
            OK(dowel_import_destroy(imported));
        }
        meet_all();
        OK(exported ? dowel_export_destroy(exported) : 0);
    }
    mapped_free(device, 2);
    stop_gpu();
}

static void expect_mapping(const char *device, int value)
{
    struct dowel_region *region;
    void *host;

    OK(dowel_gpu_map(gpu, device, 8, &host, &region));
    expect_filled(host, 8, value);
    dowel_gpu_unmap(gpu, region);
}

/* The second small buffer finds the first's mapping. */
MAPPING_TEST(a_blocking_memset_has_landed_before_a_mapping_or_a_copy_reads)
{
    char *devices[5];

    start_gpu(0);
    for (size_t i = 0; i < COUNT(devices); i++) {
        devices[i] = i < 2    ? device_alloc(8)
                     : i == 2 ? device_alloc(2 * MIB)
                     : i == 3 ? mapped_alloc(1, false)
                              : pooled_alloc(8);
        for (int value = 1; value <= 2; value++) {
            device_fill_blocking(devices[i], 8, value);
            if (i == 2 || i == 4)
                expect_copy(devices[i], 8, value);
            else
                expect_mapping(devices[i], value);
        }
    }
    for (size_t i = 0; i < COUNT(devices); i++)
        i == 3 ? mapped_free(devices[i], 1) : device_free(devices[i]);
    stop_gpu();
}

/* Each buffer is allocated after the page has been mapped, so the cache pins nothing for it. */
MAPPING_TEST(a_blocking_memset_has_landed_before_a_hit_of_any_cache_reads)
{
    struct dowel_domain *domain;
    struct dowel_cache *cache;
    char *devices[3];

    start_gpu(0);
    OK(dowel_domain_create_gdrcopy(&domain));
    OK(dowel_cache_create(domain, NULL, &cache));
    for (int i = 0; i < (int)COUNT(devices); i++) {
        struct dowel_mapping mapping = {.size = sizeof(mapping)};
        struct dowel_region *region;

        device_fill_blocking(devices[i] = device_alloc(8), 8, i + 1);
        OK(dowel_cache_acquire(cache, devices[i], 8, 0, &region));
        OK(dowel_region_gdrcopy(region, &mapping));
        expect_filled((char *)mapping.host + (devices[i] - (char *)mapping.device), 8, i + 1);
        dowel_cache_release(cache, region);
    }
    EXPECT(!on_double || calls_of("gdr_pin_buffer") == 1);
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    for (size_t i = 0; i < COUNT(devices); i++)
        device_free(devices[i]);
    stop_gpu();
}

PROCESS_TEST(a_blocking_memset_has_landed_before_an_importer_reads, 2)
{
    struct dowel_export *exported = NULL;

    start_gpu(0);

    char *const device = device_alloc(MIB);

    if (!rank) {
        device_fill_blocking(device, MIB, 8);
        OK(dowel_export_create(gpu, device, MIB, tickets, &exported));
    }
    meet_all();
    if (rank) {
        struct dowel_import *const imported = take();

        expect_device(dowel_import_data(imported, NULL), MIB, 8);
        OK(dowel_import_destroy(imported));
    }
    meet_all();
    OK(exported ? dowel_export_destroy(exported) : 0);
    device_free(device);
    stop_gpu();
}

DOUBLE_TEST(a_blocking_memset_has_landed_on_each_device_of_an_export, 2)
{
    struct dowel_export *exported = NULL;

    start_gpu(0);

    char *const device = mapped_alloc(2, true);

    if (!rank) {
        enter_device(1);
        mapped_replace(device + 2 * MIB, true);
        device_fill_blocking(device + 2 * MIB, 8, 9);
        dw_context_leave(0);
        OK(dowel_export_create(gpu, device, 4 * MIB, tickets, &exported));
    }
    meet_all();
    if (rank) {
        struct dowel_import *const imported = take();

        expect_device((char *)dowel_import_data(imported, NULL) + 2 * MIB, 8, 9);
        OK(dowel_import_destroy(imported));
    }
    meet_all();
    OK(exported ? dowel_export_destroy(exported) : 0);
    mapped_free(device, 2);
    stop_gpu();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_is_copied_between_devices_without_peer_access),
        cmocka_unit_test(an_import_is_copied_on_the_device_that_has_access),
        cmocka_unit_test(an_own_ticket_gives_a_pointer_that_the_context_reaches_or_an_error),
        cmocka_unit_test(a_hidden_device_is_named_as_the_cause),
        cmocka_unit_test(
            an_event_is_opened_only_to_wait_and_the_exporter_answers_for_one_that_cannot_be),
        cmocka_unit_test(memory_that_is_replaced_inside_its_reservation_is_never_stale),
        cmocka_unit_test(a_blocking_memset_has_landed_before_a_mapping_or_a_copy_reads),
        cmocka_unit_test(a_blocking_memset_has_landed_before_a_hit_of_any_cache_reads),
        cmocka_unit_test(a_blocking_memset_has_landed_before_an_importer_reads),
        cmocka_unit_test(a_blocking_memset_has_landed_on_each_device_of_an_export),
    };

    find_gpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
