/* Devices, contexts, and what a test can ask of the double. */
#include "double.h"

pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
int live_objects;

static struct context primaries[DEVICES] = {{.device = 0}, {.device = 1}};
static _Thread_local struct context *stack[16];
static _Thread_local int depth;
static _Thread_local int capture_mode;
static int started_by;

static struct record {
    char name[48];
    long calls;
} records[128];

static struct {
    char name[48]; /* Empty for any. */
    long countdown;
    int code;
    bool lasting;
} fault;

static struct record *record_of(const char *name)
{
    struct record *record = records;

    while (record->name[0] && strcmp(record->name, name) != 0)
        record++;
    snprintf(record->name, sizeof(record->name), "%s", name);
    return record;
}

/* A program can do nothing about a failure to give something back. */
static bool gives_back(const char *name)
{
    static const char *const words[] = {"Destroy",    "Free", "Close", "Release", "Unmap", "Unload",
                                        "Unregister", "Pop",  "unpin", "unmap",   "close"};

    for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); i++)
        if (strstr(name, words[i]))
            return true;
    return false;
}

int enter(const char *name, bool needs_context)
{
    /* Any call but a query may wait on one of the driver's descriptors. */
    if (!strstr(name, "GetAttribute") && !strstr(name, "GetCurrent") && !strstr(name, "_mapping"))
        pthread_testcancel();
    pthread_mutex_lock(&big_lock);
    record_of(name)->calls++;
    if (started_by != getpid() && (started_by || strcmp(name, "cuInit") != 0))
        return DW_CUDA_ERROR_NOT_INITIALIZED;
    if (fault.code && (fault.name[0] ? !strcmp(fault.name, name) : !gives_back(name)) &&
        --fault.countdown <= 0) {
        const int code = fault.code;

        fault.code = fault.lasting ? code : 0;
        return code;
    }
    if (capture_mode != DW_CU_STREAM_CAPTURE_MODE_RELAXED && is_set("DOUBLE_CAPTURING") &&
        (strstr(name, "Synchronize") || strstr(name, "MemAlloc")))
        return CAPTURE_UNSUPPORTED;
    return needs_context && !depth ? INVALID_CONTEXT : 0;
}

int leave(int code)
{
    pthread_mutex_unlock(&big_lock);
    return code;
}

struct context *current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

bool is_set(const char *variable)
{
    return getenv(variable) != NULL;
}

API int double_enter(const char *name)
{
    return leave(enter(name, false));
}

API long double_calls(const char *name)
{
    pthread_mutex_lock(&big_lock);

    const long calls = record_of(name)->calls;

    leave(0);
    return calls;
}

/* The nth call from now of this name, or of any, fails; with nth 0, they all do. Tells whether the
 * last such fault has yet to strike. */
API bool double_fail(const char *name, long nth, int code)
{
    pthread_mutex_lock(&big_lock);

    const bool pending = fault.code != 0;

    snprintf(fault.name, sizeof(fault.name), "%s", name);
    fault.countdown = nth;
    fault.lasting = nth == 0;
    fault.code = code;
    leave(0);
    return pending;
}

API int double_live(void)
{
    pthread_mutex_lock(&big_lock);
    return leave(live_objects);
}

API int cuInit(unsigned flags)
{
    ENTER(false);
    if (is_set("DOUBLE_NO_DEVICE"))
        return leave(DW_CUDA_ERROR_NO_DEVICE);
    started_by = getpid();
    return leave(flags ? INVALID_VALUE : 0);
}

API int cuDriverGetVersion(int *version)
{
    *version = is_set("DOUBLE_CUDA_11") ? 11040 : 13000;
    return 0;
}

API int cuGetErrorName(int code, const char **name)
{
    *name = code ? "CUDA_ERROR_OF_THE_DOUBLE" : "CUDA_SUCCESS";
    return 0;
}

API int cuDeviceGetCount(int *count)
{
    ENTER(false);
    *count = DEVICES;
    return leave(0);
}

API int cuDeviceGet(int *device, int ordinal)
{
    ENTER(false);
    *device = ordinal;
    return leave(ordinal < 0 || ordinal >= DEVICES ? 101 : 0);
}

API int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum { GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110 };

    ENTER(false);
    REQUIRE(attribute == GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED && device < DEVICES);
    *value = !is_set("DOUBLE_NO_RDMA");
    return leave(0);
}

API int cuDeviceGetUuid_v2(struct dw_uuid *uuid, int device)
{
    ENTER(false);
    memset(uuid, 'a' + device, sizeof(*uuid));
    return leave(0);
}

API int cuDevicePrimaryCtxRetain(struct context **context, int device)
{
    ENTER(false);
    *context = &primaries[device];
    return leave(0);
}

API int cuCtxGetCurrent(struct context **context)
{
    ENTER(false);
    *context = current();
    return leave(0);
}

API int cuCtxGetDevice(int *device)
{
    ENTER(true);
    *device = current()->device;
    return leave(0);
}

API int cuCtxGetFlags(unsigned *flags)
{
    ENTER(true);
    *flags = current()->flags;
    return leave(0);
}

/* It does not wait for earlier calls. */
API int cuCtxSetFlags(unsigned flags)
{
    ENTER(true);
    if (is_set("DOUBLE_CUDA_11"))
        return leave(NOT_SUPPORTED);
    current()->flags = flags;
    return leave(0);
}

API int cuCtxEnablePeerAccess(const struct context *peer, unsigned flags)
{
    ENTER(true);
    if (flags || peer == current())
        return leave(INVALID_VALUE);
    if (is_set("DOUBLE_NO_PEERS"))
        return leave(DW_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    if (current()->peers & 1U << peer->device)
        return leave(DW_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    current()->peers |= 1U << peer->device;
    return leave(0);
}

API int cuCtxPushCurrent_v2(struct context *context)
{
    ENTER(false);
    REQUIRE(depth < 16 && (context == &primaries[0] || context == &primaries[1]));
    stack[depth++] = context;
    return leave(0);
}

API int cuThreadExchangeStreamCaptureMode(int *mode)
{
    const int before = capture_mode;

    capture_mode = *mode;
    *mode = before;
    return 0;
}

API int cuCtxPopCurrent_v2(struct context **context)
{
    ENTER(false);
    REQUIRE(depth > 0);
    *context = stack[--depth];
    return leave(0);
}

/* The obsolete names resolve in the real driver too, and do something else. */
#define TRAP(name)             \
    API int name(void)         \
    {                          \
        REQUIRE(!"" #name[0]); \
        return 0;              \
    }

TRAP(cuMemAlloc)
TRAP(cuMemFree)
TRAP(cuMemGetAddressRange)
TRAP(cuMemHostRegister)
TRAP(cuCtxPushCurrent)
TRAP(cuCtxPopCurrent)
TRAP(cuIpcOpenMemHandle)
TRAP(cuEventDestroy)
TRAP(cuStreamDestroy)
