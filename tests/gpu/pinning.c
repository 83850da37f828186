/* When GDRCopy is asked to pin, and what its refusals mean. */
#include <fcntl.h>
#include <sys/resource.h>

#include "gpu/fixture.h"

#define PAGE (64 * KIB)

static int touch(const char *device, size_t len)
{
    struct dowel_region *region;
    void *host;
    const int err = dowel_gpu_map(gpu, device, len, &host, &region);

    if (!err)
        dowel_gpu_unmap(gpu, region);
    return err;
}

DOUBLE_TEST(size_direction_and_repeated_use_choose_the_way, 1)
{
    static char host[MIB];

    start_gpu(0);

    char *const device = device_alloc(2 * MIB);

    for (size_t i = 0; i < 1000; i++)
        OK(dowel_gpu_copy(gpu, device + 8 * i, host, 8));

    const long by_driver = calls_of("cuMemcpyAsync");

    /* About 2 ms, at 7 us each. */
    EXPECT(by_driver > 250 && by_driver < 350);
    OK(dowel_gpu_copy(gpu, device, host, 32 * KIB));
    OK(dowel_gpu_copy(gpu, host, device, 8));
    EXPECT_EQ(calls_of("cuMemcpyAsync"), by_driver);
    OK(dowel_gpu_copy(gpu, host, device, 32 * KIB));
    OK(dowel_gpu_copy(gpu, device, host, MIB));
    set_pin_cost(1e9);
    for (int i = 0; i < 1000; i++)
        OK(dowel_gpu_copy(gpu, device + MIB, host, 8));
    EXPECT_EQ(calls_of("cuMemcpyAsync"), by_driver + 1002);
    EXPECT_EQ(calls_of("gdr_pin_buffer"), 1);
    device_free(device);
    stop_gpu();
}

DOUBLE_TEST(scattered_copies_pin_only_the_pages_that_they_come_back_to, 1)
{
    start_gpu(0);

    char *const device = device_alloc(2002 * PAGE);

    for (size_t i = 0; i < 2000; i++) {
        OK(dowel_gpu_copy(gpu, device + (2 + i) * PAGE, &i, 8));
        OK(dowel_gpu_copy(gpu, device + i % 2 * PAGE, &i, 8));
    }
    EXPECT(calls_of("gdr_pin_buffer") >= 1 && calls_of("gdr_pin_buffer") <= 2);
    EXPECT(calls_of("cuPointerGetAttributes") < 4L * 4000);
    device_free(device);
    stop_gpu();
}

MAPPING_TEST(the_cost_is_measured_until_the_program_sets_it)
{
    struct dowel_cost costs[3];

    start_gpu(0);

    char *const device = device_alloc(2 * MIB);

    OK(dowel_gpu_get_map_cost(gpu, 0, &costs[0]));
    OK(touch(device, 8));
    OK(dowel_gpu_get_map_cost(gpu, 0, &costs[1]));
    set_pin_cost(5000);
    OK(touch(device + PAGE, 8));
    OK(dowel_gpu_get_map_cost(gpu, 0, &costs[2]));
    EXPECT(costs[0].fixed_ns > 1346e3 && costs[1].fixed_ns != costs[0].fixed_ns);
    EXPECT(costs[2].fixed_ns == 5000);
    device_free(device);
    stop_gpu();
}

DOUBLE_TEST(a_miss_costs_few_queries_and_leaves_the_program_its_descriptors, 1)
{
    enum { PINS = 600 };
    struct rlimit limit;

    OK(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = 256;
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    start_gpu(0);

    char *const device = device_alloc(PINS * PAGE);
    int cheap = 0;

    for (size_t i = 0; i < PINS; i++) {
        const long before = calls_of("cuPointerGetAttributes");

        OK(touch(device + i * PAGE, 8));
        cheap += calls_of("cuPointerGetAttributes") - before < 30;
    }
    /* The others met the thread that looks for freed memory. */
    EXPECT(cheap > PINS / 2);

    const int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

    EXPECT(fd >= 0 && fd < 128);
    close(fd);
    device_free(device);
    stop_gpu();
}

DOUBLE_TEST(memory_that_cannot_be_pinned_evicts_nothing, 1)
{
    setenv("DOUBLE_BAR", "262144", 1);
    start_gpu(0);

    char *const device = device_alloc(2 * MIB);
    char *const pooled = pooled_alloc(MIB);
    char *const mapped = mapped_alloc(1, false);

    mapped_replace(mapped, false);
    OK(touch(device, 8));
    FAILS(touch(pooled, 8), -ENOTSUP, "GPUDirect RDMA");
    FAILS(touch(mapped, 8), -ENOTSUP, "gpuDirectRDMACapable");
    EXPECT_EQ(calls_of("gdr_pin_buffer"), 1);
    fail_call("gdr_pin_buffer", 1, EINVAL);
    FAILS(touch(device + PAGE, 8), -ENOTSUP, "GPUDirect RDMA");
    EXPECT_EQ(gpu_stats(DOWEL_GPU_MAPPINGS).regions, 1);
    FAILS(touch(device, MIB), -ENOMEM, "BAR");
    EXPECT(!strstr(dowel_last_error(), "ulimit"));
    mapped_free(mapped, 1);
    device_free(device), device_free(pooled);
    stop_gpu();
}

DOUBLE_TEST(without_gpudirect_rdma_the_driver_copies, 1)
{
    setenv("DOUBLE_NO_RDMA", "1", 1);
    start_gpu(0);
    set_pin_cost(0);

    char *const devices[] = {device_alloc(MIB), mapped_alloc(1, false)};

    for (size_t i = 0; i < COUNT(devices); i++) {
        OK(dowel_gpu_copy(gpu, devices[i], "\3", 1));
        expect_device(devices[i], 1, 3);
    }
    EXPECT_EQ(calls_of("gdr_pin_buffer"), 0);
    device_free(devices[0]);
    mapped_free(devices[1], 1);
    stop_gpu();
}

DOUBLE_TEST(copies_try_once_to_pin_what_is_refused_and_spare_a_capture, 1)
{
    start_gpu(0);
    set_pin_cost(0);

    char *const device = device_alloc(MIB);

    fail_call("gdr_pin_buffer", 0, EINVAL);
    setenv("DOUBLE_CAPTURING", "1", 1);
    OK(dowel_gpu_copy(gpu, device, "\3", 1));
    OK(dowel_gpu_copy(gpu, device, "\4", 1));
    EXPECT_EQ(calls_of("gdr_pin_buffer"), 1);
    EXPECT(dw_cuda.cuStreamSynchronize(NULL) != 0); /* The thread has its own mode back. */
    unsetenv("DOUBLE_CAPTURING");
    expect_device(device, 1, 4);
    device_free(device);
    stop_gpu();
}

MAPPING_TEST(a_buffer_is_mapped_though_the_neighbour_before_it_is_gone)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);

    start_gpu(0);
    set_pin_cost(0);

    char *const gone = device_alloc(page + 512);
    char *const device = device_alloc(3 * page);

    device_free(gone);
    OK(touch(device + page, page));
    /* The dma-buf back end cannot take the host page that the two shared. */
    OK(dowel_gpu_copy(gpu, device, "\5", 1));
    expect_device(device, 1, 5);
    if (on_double && getenv("GDRCOPY_USE_DMABUF_MMAP"))
        FAILS(touch(device, 8), -EFAULT, "freed");
    device_free(device);
    stop_gpu();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(size_direction_and_repeated_use_choose_the_way),
        cmocka_unit_test(scattered_copies_pin_only_the_pages_that_they_come_back_to),
        cmocka_unit_test(the_cost_is_measured_until_the_program_sets_it),
        cmocka_unit_test(a_miss_costs_few_queries_and_leaves_the_program_its_descriptors),
        cmocka_unit_test(memory_that_cannot_be_pinned_evicts_nothing),
        cmocka_unit_test(without_gpudirect_rdma_the_driver_copies),
        cmocka_unit_test(copies_try_once_to_pin_what_is_refused_and_spare_a_capture),
        cmocka_unit_test(a_buffer_is_mapped_though_the_neighbour_before_it_is_gone),
    };

    find_gpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
