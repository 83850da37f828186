/* Rank 0 exports, and rank 1 imports. */
#include <sys/wait.h>

#include "gpu/fixture.h"
#include "gpu/sweeper.h"
#include "gpu/ticket.h"

static struct dowel_export *offer(const char *device, size_t len, int ticket)
{
    struct dowel_export *exported = NULL;

    OK(dowel_export_create(gpu, device, len, &tickets[ticket], &exported));
    return exported;
}

static int try_import(int ticket, struct dowel_import **imported)
{
    return dowel_import_create(gpu, &tickets[ticket], sizeof(*tickets), imported);
}

static struct dowel_import *take(int ticket)
{
    struct dowel_import *imported = NULL;

    OK(try_import(ticket, &imported));
    return imported;
}

static void expect_ticket(int ticket, size_t len, int value)
{
    struct dowel_import *const imported = take(ticket);
    size_t got;

    expect_device(dowel_import_data(imported, &got), len, value);
    EXPECT_EQ(got, len);
    OK(dowel_import_destroy(imported));
}

/* One buffer's whole life. */
static void hand_over(size_t len, int value)
{
    char *const device = rank ? NULL : device_alloc(len);
    struct dowel_export *exported = NULL;

    if (device) {
        device_fill(device, len, value);
        exported = offer(device, len, 0);
    }
    meet_all();
    if (rank)
        expect_ticket(0, len, value);
    meet_all();
    if (device) {
        OK(dowel_export_destroy(exported));
        device_free(device);
    }
}

PROCESS_TEST(data_arrives_once_it_is_ready_and_goes_both_ways, 2)
{
    void *stream;

    start_gpu(0);
    OK(DW_CUDA(cuStreamCreate, &stream, DW_CU_STREAM_NON_BLOCKING));

    char *const device = device_alloc(MIB);
    struct dowel_export *const exported = rank ? NULL : offer(device + 100, 5000, 0);

    meet_all();

    struct dowel_import *const imported = rank ? take(0) : NULL;
    char *const data = rank ? dowel_import_data(imported, NULL) : NULL;

    if (rank)
        FAILS(dowel_import_wait(imported), -ENODATA, "dowel_export_ready");
    for (int round = 1; round <= 2; round++) {
        meet_all();
        if (!rank) {
            OK(DW_CUDA(cuMemsetD8Async, (uintptr_t)device, round, MIB, stream));
            OK(dowel_export_ready(exported, stream));
        }
        meet_all();
        if (rank && round == 1) {
            OK(dowel_import_wait(imported));
            expect_device(data, 5000, 1);
        } else if (rank) {
            OK(dowel_import_wait_on(imported, stream));
            OK(DW_CUDA(cuMemcpyAsync, (uintptr_t)device, (uintptr_t)data, 5000, stream));
            OK(DW_CUDA(cuStreamSynchronize, stream));
            expect_device(device, 5000, 2);
            device_fill(data, 5000, 9);
            FAILS(dowel_gpu_destroy(gpu), -EBUSY, "open");
            OK(dowel_import_destroy(imported));
        }
    }
    meet_all();
    if (!rank) {
        expect_device(device, 100, 2);
        expect_device(device + 100, 5000, 9);
        OK(dowel_export_destroy(exported));
    }
    OK(DW_CUDA(cuStreamDestroy, stream));
    device_free(device);
    stop_gpu();
}

/* Each rank's streams belong to another context than the memory and its event. */
DOUBLE_TEST(streams_of_another_context_are_ordered_too, 2)
{
    void *other;
    void *streams[2] = {NULL, NULL};

    start_gpu(0);

    char *const device = device_alloc(MIB);
    struct dowel_export *const exported = rank ? NULL : offer(device, MIB, 0);

    meet_all();

    struct dowel_import *const imported = rank ? take(0) : NULL;

    OK(dw_context_primary(1, &other));
    OK(dw_context_enter(other));
    OK(DW_CUDA(cuStreamCreate, &streams[1], DW_CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < 4; i++) {
        void *const stream = streams[i % 2];
        const bool at_home = !rank && i == 2; /* So that the event is really pending. */

        if (at_home)
            dw_context_leave(0);
        if (!rank) {
            OK(DW_CUDA(cuMemsetD8Async, (uintptr_t)device, 1 + i, MIB, stream));
            OK(dowel_export_ready(exported, stream));
        }
        if (at_home)
            OK(dw_context_enter(other));
        meet_all();
        if (rank) {
            OK(dowel_import_wait_on(imported, stream));
            OK(DW_CUDA(cuMemcpyAsync, (uintptr_t)device,
                       (uintptr_t)dowel_import_data(imported, NULL), MIB, stream));
            OK(DW_CUDA(cuStreamSynchronize, stream));
            expect_device(device, MIB, 1 + i);
        }
        meet_all();
    }
    OK(DW_CUDA(cuStreamDestroy, streams[1]));
    dw_context_leave(0);
    OK(rank ? dowel_import_destroy(imported) : dowel_export_destroy(exported));
    meet_all();
    device_free(device);
    stop_gpu();
}

PROCESS_TEST(an_address_that_comes_back_smaller_equal_or_larger_is_never_stale, 2)
{
    static const size_t lens[] = {4 * MIB, 4 * MIB, 2 * MIB, 8 * MIB, 1000, 1000, 700, 3 * MIB};

    start_gpu(0);
    for (size_t i = 0; i < COUNT(lens); i++)
        hand_over(lens[i], 1 + (int)i);
    stop_gpu();
}

PROCESS_TEST(imports_stay_within_their_limit, 2)
{
    const struct dowel_gpu_opts opts = {.size = sizeof(opts), .max_imports = 3};
    char *kept[12] = {0};

    start_gpu(0);
    OK(dowel_gpu_destroy(gpu));
    OK(dowel_gpu_create(&opts, &gpu));
    for (size_t i = 0; i < COUNT(kept); i++) {
        hand_over(2 * MIB, (int)i);
        kept[i] = device_alloc(2 * MIB);
        EXPECT(gpu_stats(DOWEL_GPU_IMPORTS).regions <= 3);
    }
    for (size_t i = 0; i < COUNT(kept); i++)
        device_free(kept[i]);

    const struct dowel_cache_stats stats = gpu_stats(DOWEL_GPU_IMPORTS);

    EXPECT(!rank || !on_double || stats.evictions + stats.invalidations >= COUNT(kept) - 3);
    stop_gpu();
    EXPECT(!on_double || calls_of("cuIpcOpenMemHandle_v2") == calls_of("cuIpcCloseMemHandle"));
}

PROCESS_TEST(slices_of_one_allocation_keep_their_offsets_and_their_events, 2)
{
    struct dowel_export *exports[3] = {0};
    struct dowel_import *imports[3];

    start_gpu(0);

    char *const device = device_alloc(3000);
    char *const beside = device_alloc(100);

    for (int i = 0; !rank && i < 3; i++) {
        char *const slice = i < 2 ? device + 1 + (size_t)1500 * i : beside;

        device_fill(slice, 100, 1 + i);
        exports[i] = offer(slice, 100, i);
    }
    if (!rank)
        OK(dowel_export_ready(exports[1], NULL));
    meet_all();
    /* The exporting process too. */
    for (int i = 0; i < 3; i++) {
        imports[i] = take(i);
        EXPECT_EQ(dowel_import_wait(imports[i]), i == 1 ? 0 : -ENODATA);
        EXPECT(rank || i != 2 || dowel_import_data(imports[i], NULL) == beside);
        expect_ticket(i, 100, 1 + i);
    }
    EXPECT_EQ(gpu_stats(DOWEL_GPU_IMPORTS).regions, 2);
    for (int i = 0; i < 3; i++)
        OK(dowel_import_destroy(imports[i]));
    meet_all();
    for (int i = 0; !rank && i < 3; i++)
        OK(dowel_export_destroy(exports[i]));
    device_free(device);
    device_free(beside);
    stop_gpu();
}

PROCESS_TEST(a_ticket_that_was_withdrawn_or_outlived_its_memory_is_stale, 2)
{
    struct dowel_import *imported;

    start_gpu(0);
    hand_over(MIB, 1);
    meet_all();
    FAILS(try_import(0, &imported), -ESTALE, "withdrawn");

    char *const device = device_alloc(4 * MIB);
    struct dowel_export *const forgotten = rank ? NULL : offer(device, 8, 1);

    device_free(device);
    meet_all();
    FAILS(try_import(1, &imported), -ESTALE, "freed");
    EXPECT_EQ(try_import(0, &imported), -ESTALE);
    meet_all();
    if (forgotten)
        OK(dowel_export_destroy(forgotten));
    stop_gpu();
}

PROCESS_TEST(memory_from_cuMemCreate_is_shared_across_its_pieces, 2)
{
    struct dowel_export *exported = NULL;

    start_gpu(0);
    for (int round = 1; round <= 2; round++) {
        char *const device = rank ? NULL : mapped_alloc(4, true);

        if (device) {
            device_fill(device, 8 * MIB, 0);
            device_fill(device + 3 * MIB, 4 * MIB, round);
            FAILS(dowel_export_create(gpu, device + 3 * MIB, 6 * MIB, tickets, &exported), -ERANGE,
                  "pass the end");
            exported = offer(device + 3 * MIB, 4 * MIB, 0);
        }
        meet_all();

        struct dowel_import *const imported = take(0);

        expect_ticket(0, 4 * MIB, round);
        EXPECT_EQ(gpu_stats(DOWEL_GPU_IMPORTS).pinned_bytes, 6 * MIB);
        OK(dowel_import_destroy(imported));
        meet_all();
        if (device) {
            OK(dowel_export_destroy(exported));
            mapped_free(device, 4);
        }
    }
    stop_gpu();
}

PROCESS_TEST(what_cannot_be_exported_says_which_kind_it_is, 1)
{
    struct dowel_export *exported;
    char host[8] = "";

    start_gpu(0);

    char *const all[] = {managed_alloc(MIB), pooled_alloc(MIB), device_alloc(1000)};
    char *const mapped = mapped_alloc(1, false);

    FAILS(dowel_export_create(gpu, all[0], 8, tickets, &exported), -ENOTSUP, "managed");
    FAILS(dowel_export_create(gpu, all[1], 8, tickets, &exported), -ENOTSUP, "from a pool");
    FAILS(dowel_export_create(gpu, mapped, 8, tickets, &exported), -ENOTSUP,
          "requestedHandleTypes");
    FAILS(dowel_export_create(gpu, host, 8, tickets, &exported), -EINVAL, "not device memory");
    FAILS(dowel_export_create(gpu, all[2] + 8, 993, tickets, &exported), -ERANGE, "pass the end");
    EXPECT_EQ(dowel_export_create(gpu, all[2], SIZE_MAX, tickets, &exported), -ERANGE);
    EXPECT_EQ(dowel_export_create(gpu, all[2], 0, tickets, &exported), -EINVAL);
    EXPECT_EQ(dowel_export_create(NULL, all[2], 8, tickets, &exported), -EINVAL);
    for (size_t i = 0; i < COUNT(all); i++)
        device_free(all[i]);
    mapped_free(mapped, 1);
    stop_gpu();
}

PROCESS_TEST(a_bad_ticket_is_refused, 1)
{
    struct dowel_import *imported;
    struct dw_ticket forged;

    start_gpu(0);

    char *const device = device_alloc(8);
    struct dowel_export *const exported = offer(device, 8, 0);

    for (size_t i = 0; i < sizeof(*tickets); i++) {
        tickets[1] = tickets[0];
        tickets[1].bytes[i] ^= 0x10;
        EXPECT_EQ(try_import(1, &imported), i / 4 == 1 ? -EPROTO : -EBADMSG);
        FAILS(dowel_import_create(gpu, tickets, i, &imported), -EBADMSG, "truncated");
    }
    memcpy(&forged, tickets, sizeof(forged));
    forged.machine++;
    forged.checksum = dw_ticket_checksum(&forged);
    FAILS(dowel_import_create(gpu, &forged, sizeof(forged), &imported), -EXDEV, "another host");
    memcpy(&forged, tickets, sizeof(forged));
    forged.secret[1]++;
    forged.checksum = dw_ticket_checksum(&forged);
    EXPECT_EQ(dowel_import_create(gpu, &forged, sizeof(forged), &imported), -ECONNRESET);
    OK(dowel_export_destroy(exported));
    device_free(device);
    stop_gpu();
}

/* Its forked child lives on, and is refused, and hides nothing. */
PROCESS_TEST(an_exporter_dies, 3)
{
    struct dowel_import *imported;

    start_gpu(0);
    if (rank == 0) {
        char *const device = device_alloc(8);
        struct dowel_export *const exported = offer(device, 8, 0);

        setenv("DOUBLE_STALLED", "1", 1);
        OK(dowel_export_ready(exported, NULL));
        if (fork() == 0) {
            FAILS(try_import(0, &imported), -EPERM, "forked child");
            EXPECT_EQ(dowel_export_ready(exported, NULL), -EPERM);
            EXPECT_EQ(dowel_gpu_copy(gpu, device, "x", 1), -EPERM);
            EXPECT_EQ(dowel_gpu_create(NULL, &gpu), -EPERM);
            raise_flag(0);
            alarm(20);
            await_flag(2);
            _exit(0);
        }
        await_flag(1);
        usleep(50000);
        die();
    }
    await_flag(0);
    if (rank == 1) {
        imported = take(0);
        raise_flag(1);
        if (on_double)
            FAILS(dowel_import_wait(imported), -ECONNRESET, "has ended");
        OK(dowel_import_destroy(imported));
    }
    await_death();
    FAILS(try_import(0, &imported), -ECONNRESET, "has ended");
    EXPECT_EQ(gpu_stats(DOWEL_GPU_IMPORTS).regions, 0);
    count_to(0, 2);
    raise_flag(2);
    stop_gpu();
}

static char *shared_device;

static void *work_without_a_context(void *unused)
{
    struct dowel_export *const exported = rank ? NULL : offer(shared_device, 64, 0);
    char bytes[64];
    void *context;

    if (exported)
        OK(dowel_export_ready(exported, NULL));
    meet_all();

    struct dowel_import *const imported = take(0);

    OK(dowel_import_wait(imported));
    OK(dowel_gpu_copy(gpu, bytes, dowel_import_data(imported, NULL), sizeof(bytes)));
    expect_filled(bytes, sizeof(bytes), 7);
    OK(dowel_import_destroy(imported));
    meet_all();
    if (exported)
        OK(dowel_export_destroy(exported));
    OK(DW_CUDA(cuCtxGetCurrent, &context));
    EXPECT(!context);
    return unused;
}

/* On the second device, which the first cannot reach. */
PROCESS_TEST(a_thread_with_no_context_does_everything_and_is_left_with_none, 2)
{
    setenv("DOUBLE_NO_PEERS", "1", 1);
    start_gpu(1);
    shared_device = device_alloc(64);
    device_fill(shared_device, 64, rank ? 0 : 7);
    join_thread(start_thread(work_without_a_context, NULL));
    device_free(shared_device);
    stop_gpu();
}

DOUBLE_TEST(another_device_imports_if_it_can_reach, 2)
{
    struct dowel_import *imported;

    start_gpu(rank);
    hand_over(MIB, 3);
    setenv("DOUBLE_NO_PEERS", "1", 1);
    if (!rank)
        offer(device_alloc(MIB), 8, 0);
    meet_all();
    if (rank)
        FAILS(try_import(0, &imported), -EXDEV, "cannot reach");
    meet_all();
}

DOUBLE_TEST(the_program_has_opened_the_handle_itself, 2)
{
    struct dowel_import *imported;
    struct dw_ticket ticket;
    uint64_t own;

    start_gpu(0);
    if (!rank)
        offer(device_alloc(MIB), 8, 0);
    meet_all();
    if (rank) {
        memcpy(&ticket, tickets, sizeof(ticket));
        OK(DW_CUDA(cuIpcOpenMemHandle, &own, ticket.memory, 1));
        setenv("DOUBLE_OLD_DRIVER", "1", 1);
        FAILS(try_import(0, &imported), -EBUSY, "open already");
        unsetenv("DOUBLE_OLD_DRIVER");
        OK(dowel_import_destroy(take(0)));
        OK(dowel_gpu_destroy(gpu));
        device_fill((char *)own, 8, 1);
        OK(DW_CUDA(cuIpcCloseMemHandle, own));
        EXPECT_EQ(live_objects(), 0);
    }
    meet_all();
}

DOUBLE_TEST(a_thousand_uses_make_one_export_and_one_open, 2)
{
    long stalls = 0;

    start_gpu(0);

    char *const device = device_alloc(MIB);

    for (uint64_t i = 0, before = dw_now(); i < 1000; i++) {
        struct dowel_export *const exported = rank ? NULL : offer(device + i, 8, 0);

        if (exported)
            OK(dowel_export_ready(exported, NULL));
        meet_all();

        struct dowel_import *const imported = rank ? take(0) : NULL;

        /* A loaded machine may leave the import idle for long enough to be closed. */
        stalls += rank && dw_now() - before >= DW_SWEEP_PERIOD;
        OK(rank ? dowel_import_wait_on(imported, NULL) : 0);
        before = dw_now();
        OK(rank ? dowel_import_destroy(imported) : 0);
        meet_all();
        if (exported)
            OK(dowel_export_destroy(exported));
    }
    EXPECT(calls_of(rank ? "cuIpcOpenMemHandle_v2" : "cuIpcGetMemHandle") <= 1 + stalls);
    EXPECT_EQ(calls_of(rank ? "cuIpcOpenEventHandle" : "cuEventCreate"), 1);
    /* The double needs the exporter's event for the waits that are queued. */
    OK(DW_CUDA(cuStreamSynchronize, NULL));
    meet_all();
    device_free(device);
    stop_gpu();
}

/* Returns the first error. */
static int use_all(char *device, bool imports)
{
    struct dowel_export *exported;
    struct dowel_import *imported;
    int err = dowel_export_create(gpu, device, 3 * MIB, &tickets[7], &exported);

    if (err)
        return err;
    err = dowel_export_ready(exported, NULL);
    OK(dowel_export_destroy(exported));
    for (int i = 0; imports && !err && i < 2; i++) {
        if ((err = try_import(i, &imported)))
            break;
        err = dowel_import_wait(imported);
        OK(dowel_import_destroy(imported));
    }
    return err;
}

DOUBLE_TEST(any_call_of_the_driver_may_fail_and_nothing_leaks, 2)
{
    start_gpu(0);

    char *const devices[] = {device_alloc(3 * MIB), mapped_alloc(2, true)};

    for (int i = 0; !rank && i < 2; i++)
        OK(dowel_export_ready(offer(devices[i], 3 * MIB, i), NULL));
    meet_all();

    struct dowel_gpu *const first = gpu;
    const int before = live_objects();
    int failures = 0;

    for (long nth = 1, spared = 0; rank && !spared; nth++) {
        OK(dowel_gpu_create(NULL, &gpu));
        fail_call("", nth, 999);
        failures += use_all(devices[nth % 2], true) != 0;
        spared = fail_call("", 0, 0);
        OK(use_all(devices[nth % 2], true));
        OK(dowel_gpu_destroy(gpu));
        EXPECT_EQ(live_objects(), before);
    }
    gpu = first;
    EXPECT(!rank || failures > 20);
    meet_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_arrives_once_it_is_ready_and_goes_both_ways),
        cmocka_unit_test(streams_of_another_context_are_ordered_too),
        cmocka_unit_test(an_address_that_comes_back_smaller_equal_or_larger_is_never_stale),
        cmocka_unit_test(imports_stay_within_their_limit),
        cmocka_unit_test(slices_of_one_allocation_keep_their_offsets_and_their_events),
        cmocka_unit_test(a_ticket_that_was_withdrawn_or_outlived_its_memory_is_stale),
        cmocka_unit_test(memory_from_cuMemCreate_is_shared_across_its_pieces),
        cmocka_unit_test(what_cannot_be_exported_says_which_kind_it_is),
        cmocka_unit_test(a_bad_ticket_is_refused),
        cmocka_unit_test(an_exporter_dies),
        cmocka_unit_test(a_thread_with_no_context_does_everything_and_is_left_with_none),
        cmocka_unit_test(another_device_imports_if_it_can_reach),
        cmocka_unit_test(the_program_has_opened_the_handle_itself),
        cmocka_unit_test(a_thousand_uses_make_one_export_and_one_open),
        cmocka_unit_test(any_call_of_the_driver_may_fail_and_nothing_leaks),
    };

    find_gpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
