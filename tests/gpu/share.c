/* dowel_share() on device memory. Rank 0 owns it, and rank 1 reads. */
#include <dlfcn.h>
#include <signal.h>

#include "gpu/fixture.h"

#define LEN (200 * KIB)

enum { SHARED, OPENED, DONE, DESTROYED };
enum { ALL = DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC };

static const char by_ipc[] = "by CUDA IPC";
static const char by_helper[] = "through its owner's helper";

static char *ticket;
static pid_t *reader;
static struct dowel_endpoint *endpoint;

static struct dowel_gmem *share(char *device, uint64_t timeout_ms)
{
    const struct dowel_endpoint_opts opts = {.size = sizeof(opts), .timeout_ms = timeout_ms};
    struct dowel_gmem *gmem = NULL;

    device_fill_blocking(device, LEN, 0);
    OK(dowel_endpoint_create(&opts, &endpoint));
    OK(dowel_share(endpoint, device, LEN, ALL, &gmem));
    EXPECT(dowel_share_ticket(gmem, ticket, DOWEL_TICKET_MAX) > 0);
    raise_flag(SHARED);
    return gmem;
}

static struct dowel_gmem *open_by(const char *way)
{
    struct dowel_gmem *gmem = NULL;
    char text[512];

    OK(dowel_endpoint_create(NULL, &endpoint));
    await_flag(SHARED);
    OK(dowel_open(endpoint, ticket, &gmem));
    dowel_gmem_describe(gmem, text, sizeof(text));
    EXPECT(strstr(text, way) && !dowel_gmem_pointer(gmem, 0));
    return gmem;
}

static void serve(char *device)
{
    struct dowel_gmem *const gmem = share(device, 0);

    OK(dowel_wait_until(gmem, 0, DOWEL_EQ, 1, -1, NULL));
    expect_device(device + LEN / 2, LEN / 2, 3);
    await_flag(DONE);
    OK(dowel_endpoint_destroy(endpoint));
    raise_flag(DESTROYED);
}

static void use(const char *way, bool has_device)
{
    static char host[LEN];
    struct dowel_gmem *const gmem = open_by(way);
    char *const buffer = has_device ? device_alloc(LEN) : malloc(LEN);
    const struct dowel_dim dim = {.count = 3, .local_stride = 8, .global_stride = 16};
    const int64_t words[] = {1, 2, 3};
    int64_t got[5];

    OK(dowel_put(gmem, KIB, memset(host, 3, LEN), LEN / 2));
    OK(dowel_get(gmem, KIB, buffer, LEN / 2));
    OK(dowel_put(gmem, LEN / 2, buffer, LEN / 2));
    OK(dowel_put_strided(gmem, 0, 8, words, 8, &dim, 1, NULL));
    OK(dowel_accumulate(gmem, 8, words, 3, DOWEL_INT64));
    OK(dowel_get(gmem, 8, got, sizeof(got)));
    EXPECT(got[0] == 2 && got[1] == 2 && got[2] == 5 && got[3] == 0 && got[4] == 3);
    OK(dowel_signal(gmem, 0, DOWEL_SIGNAL_SET, 1));
    OK(dowel_flush(gmem));
    raise_flag(DONE);
    await_flag(DESTROYED);
    EXPECT_EQ(dowel_get(gmem, 0, got, 8), -ESTALE);
    OK(dowel_endpoint_destroy(endpoint));
    if (has_device)
        device_free(buffer);
    else
        free(buffer);
}

static void hand_over(char *(*alloc)(size_t len), const char *way)
{
    start_gpu(0);

    char *const device = rank ? NULL : alloc(2 * LEN);

    if (rank) {
        use(way, true);
    } else {
        serve(device + 512);
        device_free(device);
    }
    stop_gpu();
}

PROCESS_TEST(a_reader_imports_plain_memory, 2)
{
    hand_over(device_alloc, by_ipc);
}

PROCESS_TEST(the_helper_serves_managed_memory, 2)
{
    hand_over(managed_alloc, by_helper);
}

DOUBLE_TEST(the_helper_serves_a_reader_from_which_the_device_is_hidden, 2)
{
    setenv("DOUBLE_HIDDEN_PEERS", "1", 1);
    hand_over(device_alloc, by_helper);
}

static void hand_to_host(const char *way)
{
    if (rank) {
        use(way, false);
        return;
    }
    start_gpu(0);
    serve(mapped_alloc(2, true) + 2 * MIB - LEN / 4);
}

PROCESS_TEST(a_reader_that_has_not_used_cuda_imports_mapped_memory, 2)
{
    hand_to_host(by_ipc);
}

DOUBLE_TEST(the_helper_serves_a_reader_with_no_device, 2)
{
    if (rank)
        setenv("DOUBLE_NO_DEVICE", "1", 1);
    hand_to_host(by_helper);
}

DOUBLE_TEST(an_idle_readers_import_is_closed_before_a_destroy_returns, 2)
{
    start_gpu(0);
    if (!rank) {
        struct dowel_gmem *const gmem = share(device_alloc(LEN), 0);

        await_flag(OPENED);
        OK(dowel_gmem_destroy(gmem));
        raise_flag(DESTROYED);
        await_flag(DONE);
    } else {
        open_by(by_ipc);
        EXPECT_EQ(calls_of("cuIpcCloseMemHandle"), 0);
        raise_flag(OPENED);
        await_flag(DESTROYED);
        EXPECT_EQ(calls_of("cuIpcCloseMemHandle"), 1);
        raise_flag(DONE);
    }
    OK(dowel_endpoint_destroy(endpoint));
}

GPU_TEST_IF(on_double && !SANITIZED, "it needs the double, and waits out a time-out",
            a_stopped_reader_fails_no_destroy_and_closes_its_import_later, 2)
{
    start_gpu(0);
    if (!rank) {
        struct dowel_gmem *const gmem = share(device_alloc(LEN), 1000);

        await_flag(OPENED);
        stop_process(*reader);
        OK(dowel_gmem_destroy(gmem));
        continue_process(*reader);
        await_flag(DONE);
    } else {
        struct dowel_gmem *const gmem = open_by(by_ipc);

        *reader = getpid();
        raise_flag(OPENED);
        EVENTUALLY(calls_of("cuIpcCloseMemHandle") == 1);
        EXPECT_EQ(dowel_put(gmem, 0, "", 1), -ESTALE);
        raise_flag(DONE);
    }
    OK(dowel_endpoint_destroy(endpoint));
}

DOUBLE_TEST(a_dead_owners_import_is_closed, 2)
{
    start_gpu(0);
    if (!rank) {
        share(device_alloc(LEN), 0);
        await_flag(OPENED);
        die();
    }

    struct dowel_gmem *const gmem = open_by(by_ipc);

    raise_flag(OPENED);
    EVENTUALLY(calls_of("cuIpcCloseMemHandle") == 1);
    EXPECT_EQ(dowel_put(gmem, 0, "", 1), -ECONNRESET);
    OK(dowel_endpoint_destroy(endpoint));
    stop_gpu();
}

DOUBLE_TEST(sharing_host_memory_initialises_no_driver, 1)
{
    static char bytes[8];
    struct dowel_gmem *gmem;

    EXPECT(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL));
    OK(dowel_endpoint_create(NULL, &endpoint));
    OK(dowel_share(endpoint, bytes, sizeof(bytes), ALL, &gmem));
    EXPECT_EQ(dowel_share(endpoint, (void *)64, 8, ALL, &gmem), -EFAULT);
    EXPECT(calls_of("cuDeviceGetCount") == 2 && calls_of("cuInit") == 0);
    OK(dowel_endpoint_destroy(endpoint));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_imports_plain_memory),
        cmocka_unit_test(the_helper_serves_managed_memory),
        cmocka_unit_test(the_helper_serves_a_reader_from_which_the_device_is_hidden),
        cmocka_unit_test(a_reader_that_has_not_used_cuda_imports_mapped_memory),
        cmocka_unit_test(the_helper_serves_a_reader_with_no_device),
        cmocka_unit_test(an_idle_readers_import_is_closed_before_a_destroy_returns),
        cmocka_unit_test(a_stopped_reader_fails_no_destroy_and_closes_its_import_later),
        cmocka_unit_test(a_dead_owners_import_is_closed),
        cmocka_unit_test(sharing_host_memory_initialises_no_driver),
    };

    find_gpu();
    reader = shared_alloc(sizeof(*reader));
    ticket = shared_alloc(DOWEL_TICKET_MAX);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
