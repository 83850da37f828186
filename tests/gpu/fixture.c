#include "fixture.h"

#include <dlfcn.h>
#include <glob.h>
#include <sys/wait.h>

struct dowel_gpu *gpu;
struct dowel_ticket *tickets;
bool on_double;
bool have_gdrcopy;
int ndevices;

#define DRIVER(result, name, ...) ((result(*)(__VA_ARGS__))symbol(name))

static void *symbol(const char *name)
{
    void *const address = dlsym(RTLD_DEFAULT, name);

    EXPECT(address);
    return address;
}

void find_gpu(void)
{
    int status;

    fflush(NULL);
    if (fork() == 0) {
        struct dowel_domain *domain;

        if (dw_cuda_start()) {
            printf("skipped: %s\n", dowel_last_error());
            fflush(stdout);
            _exit(0);
        }
        _exit((dlsym(RTLD_DEFAULT, "double_live") != NULL) |
              (dowel_domain_create_gdrcopy(&domain) == 0) << 1 | dw_cuda_count_devices() << 2);
    }
    EXPECT(wait(&status) > 0 && WIFEXITED(status));
    if (!WEXITSTATUS(status))
        exit(77);
    on_double = WEXITSTATUS(status) & 1;
    have_gdrcopy = WEXITSTATUS(status) & 2;
    ndevices = WEXITSTATUS(status) >> 2;
    tickets = shared_alloc(8 * sizeof(*tickets));
    printf("running on %s\n", on_double ? "the doubles" : "a real driver");
}

void start_gpu(int device)
{
    void *context;

    OK(dowel_gpu_create(NULL, &gpu));
    OK(dw_context_primary(device % ndevices, &context));
    OK(DW_CUDA(cuCtxPushCurrent, context));
}

static int count_helpers(void)
{
    glob_t threads;
    int count = 0;

    OK(glob("/proc/self/task/*/comm", 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *const file = fopen(threads.gl_pathv[i], "re");
        char name[16];

        if (file) {
            count += fgets(name, sizeof(name), file) && strncmp(name, "dowel-", 6) == 0;
            fclose(file);
        }
    }
    globfree(&threads);
    return count;
}

void stop_gpu(void)
{
    OK(dowel_gpu_destroy(gpu));
    /* The kernel may list a thread for a moment after it has been joined. */
    for (int tries = 0; count_helpers(); tries++, usleep(10000))
        EXPECT(tries < 1000);
    if (!on_double)
        return;
    EXPECT_EQ(live_objects(), 0);
    EXPECT(calls_of("gdr_unpin_buffer") >= calls_of("gdr_unmap"));
}

long calls_of(const char *name)
{
    return DRIVER(long, "double_calls", const char *)(name);
}

bool fail_call(const char *name, long nth, int code)
{
    return DRIVER(bool, "double_fail", const char *, long, int)(name, nth, code);
}

int live_objects(void)
{
    return DRIVER(int, "double_live", void)();
}

bool is_reachable(const void *device)
{
    return !on_double || DRIVER(bool, "double_reaches", uint64_t)((uintptr_t)device);
}

char *device_alloc(size_t len)
{
    uint64_t address;

    OK(DW_CUDA(cuMemAlloc, &address, len));
    return (char *)address;
}

char *managed_alloc(size_t len)
{
    uint64_t address;

    OK(DRIVER(int, "cuMemAllocManaged", uint64_t *, size_t, unsigned)(&address, len, 1));
    return (char *)address;
}

char *pooled_alloc(size_t len)
{
    uint64_t address;

    OK(DRIVER(int, "cuMemAllocAsync", uint64_t *, size_t, void *)(&address, len, NULL));
    OK(DW_CUDA(cuStreamSynchronize, NULL));
    return (char *)address;
}

void device_free(char *device)
{
    OK(DW_CUDA(cuMemFree, (uintptr_t)device));
}

static void map_piece(uint64_t address, bool shareable, bool pinnable)
{
    enum { GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110 };
    struct dw_access access = {DW_CU_MEM_LOCATION_TYPE_DEVICE, 0,
                               DW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    uint64_t handle;
    int has_rdma;

    OK(DW_CUDA(cuCtxGetDevice, &access.device));
    OK(DRIVER(int, "cuDeviceGetAttribute", int *, int,
              int)(&has_rdma, GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, access.device));

    /* A CUmemAllocationProp: pinned, on the device, and perhaps capable of RDMA. */
    const int properties[8] = {1, shareable, DW_CU_MEM_LOCATION_TYPE_DEVICE, access.device,
                               0, 0,         (pinnable && has_rdma) << 8};

    OK(DRIVER(int, "cuMemCreate", uint64_t *, size_t, const int *, uint64_t)(&handle, 2 * MIB,
                                                                             properties, 0));
    OK(DW_CUDA(cuMemMap, address, 2 * MIB, 0, handle, 0));
    OK(DW_CUDA(cuMemRelease, handle));
    OK(DW_CUDA(cuMemSetAccess, address, 2 * MIB, &access, 1));
}

char *mapped_alloc(size_t pieces, bool shareable)
{
    uint64_t base;

    OK(DW_CUDA(cuMemAddressReserve, &base, (pieces + 1) * 2 * MIB, 0, 0, 0));
    for (size_t i = 0; i < pieces; i++)
        map_piece(base + i * 2 * MIB, shareable, true);
    return (char *)base;
}

void mapped_replace(char *piece, bool pinnable)
{
    OK(DW_CUDA(cuMemUnmap, (uintptr_t)piece, 2 * MIB));
    map_piece((uintptr_t)piece, true, pinnable);
}

void mapped_free(char *device, size_t pieces)
{
    OK(DW_CUDA(cuMemUnmap, (uintptr_t)device, pieces * 2 * MIB));
    OK(DW_CUDA(cuMemAddressFree, (uintptr_t)device, (pieces + 1) * 2 * MIB));
}

void device_fill(char *device, size_t len, int value)
{
    OK(DW_CUDA(cuMemsetD8Async, (uintptr_t)device, (unsigned char)value, len, NULL));
    OK(DW_CUDA(cuStreamSynchronize, NULL));
}

void device_fill_blocking(char *device, size_t len, int value)
{
    OK(DRIVER(int, "cuMemsetD8_v2", uint64_t, unsigned char, size_t)((uintptr_t)device,
                                                                     (unsigned char)value, len));
}

void device_read(void *host, const char *device, size_t len)
{
    OK(DW_CUDA(cuMemcpyAsync, (uintptr_t)host, (uintptr_t)device, len, NULL));
    OK(DW_CUDA(cuStreamSynchronize, NULL));
}

void device_write(char *device, const void *host, size_t len)
{
    device_read(device, host, len);
}

void expect_device(const char *device, size_t len, int value)
{
    char *const host = malloc(len);

    device_read(host, device, len);
    expect_filled(host, len, value);
    free(host);
}

struct dowel_cache_stats gpu_stats(enum dowel_gpu_cache which)
{
    struct dowel_cache_stats stats = {.size = sizeof(stats)};
    struct dowel_cache *cache;

    OK(dowel_gpu_get_cache(gpu, which, &cache, NULL));
    OK(dowel_cache_query(cache, &stats));
    return stats;
}

void set_pin_cost(double ns)
{
    struct dowel_domain *domain;

    OK(dowel_gpu_get_cache(gpu, DOWEL_GPU_MAPPINGS, NULL, &domain));
    OK(dowel_domain_set_cost(domain, &(struct dowel_cost){ns, 0, 0.1}));
}

void await_regions(enum dowel_gpu_cache which, uint64_t regions)
{
    for (int tries = 0; gpu_stats(which).regions != regions; tries++, usleep(10000))
        EXPECT(tries < 1000);
}

void meet_all(void)
{
    static int meetings;

    count_to(FLAGS - 2, ++meetings * nranks);
}
