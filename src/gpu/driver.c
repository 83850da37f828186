#include "gpu/driver.h"

#include <pthread.h>
#include <stdatomic.h>

#include "os/cancel.h"
#include "os/fork.h"
#include "os/load.h"

enum { MOST_DEVICES = 64 };

struct dw_cuda_api dw_cuda;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards starting, and retaining. */
/* Sequentially consistent: publishes the driver's functions, and the next two, without the lock. */
static _Atomic bool started;
static uint32_t fork_depth;
static int ndevices;
/* Sequentially consistent: publishes a retained context to readers without the lock. */
static void *_Atomic primaries[MOST_DEVICES];

static DW_THREAD_LOCAL int entered; /* How many contexts deep. */
/* The thread's own, meanwhile. */
static DW_THREAD_LOCAL int capture_mode;
static DW_THREAD_LOCAL int cancel_state;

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
    DW_NO_CANCEL();
#define SYMBOL(name, suffix, parameters) {#name suffix, &dw_cuda.name},
    const struct dw_symbol symbols[] = {DW_CUDA_CALLS(SYMBOL)};
#undef SYMBOL
    int err = dw_fork_watch();

    if (!err)
        err = dw_load("libcuda.so.1", symbols, DW_COUNT(symbols));
    if (!err) {
        dw_load_optional("libcuda.so.1",
                         &(struct dw_symbol){"cuCtxSetFlags", &dw_cuda.cuCtxSetFlags});
        err = DW_CUDA(cuInit, 0);
    }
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

/* A program may load the driver and then fork, which cuInit() would spoil. */
bool dw_cuda_join(void)
{
    DW_NO_CANCEL();
    int (*count_devices)(int *) = NULL;
    int count;

    if (started)
        return fork_depth == dw_fork_depth;
    if (dw_is_loaded("libcuda.so"))
        dw_load_optional("libcuda.so.1", &(struct dw_symbol){"cuDeviceGetCount", &count_devices});
    return count_devices && count_devices(&count) == 0 && dw_cuda_start() == 0;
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

    DW_NO_CANCEL();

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
    const int state = dw_cancel_disable();
    const int code = dw_cuda.cuCtxPushCurrent(context);

    if (code) {
        dw_cancel_restore(state);
    } else if (!entered++) {
        cancel_state = state;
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
    if (!entered)
        dw_cancel_restore(cancel_state);
    return err;
}
