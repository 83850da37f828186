#include "gpu/driver.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/fork.h"
#include "base/load.h"

enum { MOST_DEVICES = 64 };

struct dw_cuda_api dw_cuda;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards starting, and retaining. */
/* Sequentially consistent: publishes the driver's functions, and the next two, without the lock. */
static _Atomic bool started;
static uint32_t fork_depth;
static int ndevices;
/* Sequentially consistent: publishes a retained context to readers without the lock. */
static void *_Atomic primaries[MOST_DEVICES];

static DW_THREAD_LOCAL int entered;      /* How many contexts deep. */
static DW_THREAD_LOCAL int capture_mode; /* The thread's own, meanwhile. */

int dw_cuda_fail(const char *call, int code)
{
    const char *name = NULL;

    if (dw_cuda.cuGetErrorName(code, &name) || !name)
        name = "an unknown error";
    switch (code) {
    case DW_CUDA_ERROR_STUB_LIBRARY:
        return dw_fail(-ENOENT, "libcuda.so.1 is the toolkit's stub; take its stubs folder out of "
                                "LD_LIBRARY_PATH, or install NVIDIA's driver");
    case DW_CUDA_ERROR_NO_DEVICE:
        return dw_fail(-ENODEV, "CUDA sees no device; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    case DW_CUDA_ERROR_NOT_INITIALIZED:
        return dw_fail(-EPERM,
                       "%s gave %s: CUDA does not work in the forked child of a process "
                       "that has used it",
                       call, name);
    default:
        return dw_fail(code == DW_CUDA_ERROR_OUT_OF_MEMORY             ? -ENOMEM
                       : code == DW_CUDA_ERROR_ALREADY_MAPPED          ? -EBUSY
                       : code == DW_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED ? -EXDEV
                                                                       : -EIO,
                       "%s gave %s (%d)", call, name, code);
    }
}

int dw_cuda_check_process(void)
{
    if (dw_unlikely(started && fork_depth != dw_fork_depth))
        return dw_fail(-EPERM, "this process is a forked child of one that has used CUDA, which "
                               "does not survive a fork; fork first, or exec");
    return 0;
}

static int start(void)
{
#define SYMBOL(name, suffix, parameters) {#name suffix, &dw_cuda.name},
    const struct dw_symbol symbols[] = {DW_CUDA_CALLS(SYMBOL)};
#undef SYMBOL
    int err = dw_fork_watch();

    if (!err)
        err = dw_load("libcuda.so.1", symbols, DW_COUNT(symbols));
    if (!err)
        err = DW_CUDA(cuInit, 0);
    if (!err)
        err = DW_CUDA(cuDeviceGetCount, &ndevices);
    if (!err && ndevices < 1)
        err = dw_cuda_result("cuDeviceGetCount", DW_CUDA_ERROR_NO_DEVICE);
    fork_depth = dw_fork_depth;
    started = !err;
    return err;
}

int dw_cuda_start(void)
{
    if (started)
        return dw_cuda_check_process();
    pthread_mutex_lock(&lock);

    const int err = started ? 0 : start();

    pthread_mutex_unlock(&lock);
    return err;
}

int dw_cuda_count_devices(void)
{
    return ndevices < MOST_DEVICES ? ndevices : MOST_DEVICES;
}

int dw_context_primary(int ordinal, void **context)
{
    int device;
    int err = 0;

    if (ordinal < 0 || ordinal >= dw_cuda_count_devices())
        return dw_fail(-ENODEV, "there is no device %d among %d", ordinal, ndevices);
    if ((*context = primaries[ordinal]))
        return 0;
    pthread_mutex_lock(&lock);
    if (!(*context = primaries[ordinal]) && !(err = DW_CUDA(cuDeviceGet, &device, ordinal)) &&
        !(err = DW_CUDA(cuDevicePrimaryCtxRetain, context, device)))
        primaries[ordinal] = *context;
    pthread_mutex_unlock(&lock);
    return err;
}

int dw_context_current(int ordinal, void **context)
{
    const int err = DW_CUDA(cuCtxGetCurrent, context);

    return err || *context ? err : dw_context_primary(ordinal, context);
}

int dw_context_push(void *context)
{
    const int code = dw_cuda.cuCtxPushCurrent(context);

    if (!code && !entered++) {
        capture_mode = DW_CU_STREAM_CAPTURE_MODE_RELAXED;
        dw_cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
    }
    return code;
}

int dw_context_leave(int err)
{
    void *context;

    if (!--entered)
        dw_cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
    dw_cuda.cuCtxPopCurrent(&context);
    return err;
}

uint64_t dw_buffer_id(uint64_t address)
{
    int attribute = DW_CU_POINTER_ATTRIBUTE_BUFFER_ID;
    uint64_t id = 0;
    void *place = &id;

    return dw_cuda.cuPointerGetAttributes(1, &attribute, &place, address) ? 0 : id;
}

/* Memory with no context of its own. Its attributes describe the reservation, not the mapping. */
static int describe_contextless(uint64_t address, struct dw_allocation *allocation)
{
    size_t size = 0;
    int err = dw_context_primary(allocation->ordinal, &allocation->context);

    if (err || allocation->kind != DW_MAPPED_MEMORY ||
        (err = dw_context_enter(allocation->context)))
        return err;
    err = dw_context_leave(DW_CUDA(cuMemGetAddressRange, &allocation->base, &size, address));
    allocation->size = size;
    return err;
}

int dw_allocation_at(uint64_t address, struct dw_allocation *allocation)
{
    enum { CONTEXT, TYPE, ID, MANAGED, ORDINAL, BASE, SIZE, HANDLE_TYPES, POOL, COUNT };
    int attributes[COUNT] = {
        DW_CU_POINTER_ATTRIBUTE_CONTEXT,        DW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        DW_CU_POINTER_ATTRIBUTE_BUFFER_ID,      DW_CU_POINTER_ATTRIBUTE_IS_MANAGED,
        DW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, DW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        DW_CU_POINTER_ATTRIBUTE_RANGE_SIZE,     DW_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        DW_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    /* The driver writes 4 bytes or 8, not always as documented. */
    uint64_t values[COUNT] = {0};
    void *places[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        places[i] = &values[i];

    const int err = DW_CUDA(cuPointerGetAttributes, COUNT, attributes, places, address);

    *allocation = (struct dw_allocation){
        .kind = values[MANAGED]                           ? DW_MANAGED_MEMORY
                : values[TYPE] != DW_CU_MEMORYTYPE_DEVICE ? DW_HOST_MEMORY
                : values[POOL]                            ? DW_POOLED_MEMORY
                : values[CONTEXT]                         ? DW_PLAIN_MEMORY
                                                          : DW_MAPPED_MEMORY,
        .ordinal = (int32_t)values[ORDINAL] < 0 ? 0 : (int32_t)values[ORDINAL],
        .context = (void *)values[CONTEXT],
        .id = values[ID],
        .base = values[BASE],
        .size = values[SIZE],
        .has_descriptors = values[HANDLE_TYPES] & DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    };
    if (err || allocation->kind == DW_HOST_MEMORY || allocation->context)
        return err;
    return describe_contextless(address, allocation);
}

int dw_allocation_of(const void *pointer, size_t len, struct dw_allocation *allocation)
{
    const uint64_t address = (uintptr_t)pointer;

    if (!pointer || !len)
        return dw_fail(-EINVAL, "%zu bytes at %p are no range", len, pointer);

    int err = dw_allocation_at(address, allocation);

    if (err || allocation->kind == DW_HOST_MEMORY)
        return err;
    for (struct dw_allocation piece = *allocation; len > piece.base + piece.size - address;) {
        const uint64_t end = piece.base + piece.size;

        if (piece.kind == DW_MAPPED_MEMORY && (err = dw_allocation_at(end, &piece)))
            return err;
        if (piece.kind != DW_MAPPED_MEMORY)
            return dw_fail(-ERANGE,
                           "%zu bytes at %p pass the end of their device allocation, at %#" PRIx64,
                           len, pointer, end);
    }
    return 0;
}

int dw_device_allocation_of(const void *pointer, size_t len, struct dw_allocation *allocation)
{
    const int err = dw_allocation_of(pointer, len, allocation);

    if (!err && allocation->kind == DW_HOST_MEMORY)
        return dw_fail(-EINVAL, "%p is not device memory: it is the host's, or was freed", pointer);
    return err;
}
