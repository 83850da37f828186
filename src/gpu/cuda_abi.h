/* The part of the CUDA driver's ABI that Dowel uses. A test compares it with cuda.h. Contexts,
 * streams, events, modules and functions are plain pointers here. */
#ifndef DW_GPU_CUDA_ABI_H
#define DW_GPU_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    DW_CUDA_ERROR_INVALID_VALUE = 1,
    DW_CUDA_ERROR_OUT_OF_MEMORY = 2,
    DW_CUDA_ERROR_NOT_INITIALIZED = 3,
    DW_CUDA_ERROR_STUB_LIBRARY = 34,
    DW_CUDA_ERROR_NO_DEVICE = 100,
    DW_CUDA_ERROR_INVALID_DEVICE = 101,
    DW_CUDA_ERROR_ALREADY_MAPPED = 208,
    DW_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED = 217,
    DW_CUDA_ERROR_INVALID_HANDLE = 400,
    DW_CUDA_ERROR_NOT_READY = 600,
    DW_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
    DW_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
    DW_CUDA_ERROR_NOT_SUPPORTED = 801,

    DW_CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    DW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    DW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    DW_CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    DW_CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    DW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    DW_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    DW_CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    DW_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14,
    DW_CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE = 15,
    DW_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
    DW_CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID = 20,

    DW_CU_CTX_SYNC_MEMOPS = 0x80,
    DW_CU_MEMORYTYPE_DEVICE = 2,
    DW_CU_STREAM_NON_BLOCKING = 1,
    DW_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    DW_CU_EVENT_DISABLE_TIMING = 2,
    DW_CU_EVENT_INTERPROCESS = 4,
    DW_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
    DW_CU_MEMHOSTREGISTER_PORTABLE = 1,
    DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
    DW_CU_MEM_LOCATION_TYPE_DEVICE = 1,
    DW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
};

/* The handles up to this one name the default streams of whichever context is current. */
enum { DW_LAST_DEFAULT_STREAM = 2 };

/* For memory or an event. */
struct dw_ipc_handle {
    char bytes[64];
};

struct dw_uuid {
    char bytes[16];
};

struct dw_memory_location {
    int32_t type;
    int32_t device;
};

struct dw_access {
    int32_t location_type;
    int32_t device;
    int32_t flags;
};

/* X(name, suffix of its symbol, parameters). Each returns a CUresult. */
#define DW_CUDA_CALLS(X)                                                                     \
    X(cuInit, "", (unsigned))                                                                \
    X(cuDriverGetVersion, "", (int *))                                                       \
    X(cuGetErrorName, "", (int, const char **))                                              \
    X(cuDeviceGetCount, "", (int *))                                                         \
    X(cuDeviceGet, "", (int *, int))                                                         \
    X(cuDeviceGetUuid, "_v2", (struct dw_uuid *, int))                                       \
    X(cuDevicePrimaryCtxRetain, "", (void **, int))                                          \
    X(cuCtxGetCurrent, "", (void **))                                                        \
    X(cuCtxGetDevice, "", (int *))                                                           \
    X(cuCtxGetFlags, "", (unsigned *))                                                       \
    X(cuCtxEnablePeerAccess, "", (void *, unsigned))                                         \
    X(cuCtxPushCurrent, "_v2", (void *))                                                     \
    X(cuCtxPopCurrent, "_v2", (void **))                                                     \
    X(cuThreadExchangeStreamCaptureMode, "", (int *))                                        \
    X(cuPointerGetAttributes, "", (unsigned, int *, void **, uint64_t))                      \
    X(cuPointerSetAttribute, "", (const void *, int, uint64_t))                              \
    X(cuMemGetAddressRange, "_v2", (uint64_t *, size_t *, uint64_t))                         \
    X(cuMemAlloc, "_v2", (uint64_t *, size_t))                                               \
    X(cuMemFree, "_v2", (uint64_t))                                                          \
    X(cuMemsetD8Async, "", (uint64_t, unsigned char, size_t, void *))                        \
    X(cuMemcpyAsync, "", (uint64_t, uint64_t, size_t, void *))                               \
    X(cuMemcpyPeerAsync, "", (uint64_t, void *, uint64_t, void *, size_t, void *))           \
    X(cuMemHostRegister, "_v2", (void *, size_t, unsigned))                                  \
    X(cuMemHostUnregister, "", (void *))                                                     \
    X(cuStreamCreate, "", (void **, unsigned))                                               \
    X(cuStreamDestroy, "_v2", (void *))                                                      \
    X(cuStreamQuery, "", (void *))                                                           \
    X(cuStreamSynchronize, "", (void *))                                                     \
    X(cuStreamWaitEvent, "", (void *, void *, unsigned))                                     \
    X(cuEventCreate, "", (void **, unsigned))                                                \
    X(cuEventDestroy, "_v2", (void *))                                                       \
    X(cuEventRecord, "", (void *, void *))                                                   \
    X(cuEventQuery, "", (void *))                                                            \
    X(cuIpcGetMemHandle, "", (struct dw_ipc_handle *, uint64_t))                             \
    X(cuIpcOpenMemHandle, "_v2", (uint64_t *, struct dw_ipc_handle, unsigned))               \
    X(cuIpcCloseMemHandle, "", (uint64_t))                                                   \
    X(cuIpcGetEventHandle, "", (struct dw_ipc_handle *, void *))                             \
    X(cuIpcOpenEventHandle, "", (void **, struct dw_ipc_handle))                             \
    X(cuMemRetainAllocationHandle, "", (uint64_t *, void *))                                 \
    X(cuMemExportToShareableHandle, "", (void *, uint64_t, int, uint64_t))                   \
    X(cuMemImportFromShareableHandle, "", (uint64_t *, void *, int))                         \
    X(cuMemRelease, "", (uint64_t))                                                          \
    X(cuMemAddressReserve, "", (uint64_t *, size_t, size_t, uint64_t, uint64_t))             \
    X(cuMemAddressFree, "", (uint64_t, size_t))                                              \
    X(cuMemMap, "", (uint64_t, size_t, size_t, uint64_t, uint64_t))                          \
    X(cuMemUnmap, "", (uint64_t, size_t))                                                    \
    X(cuMemSetAccess, "", (uint64_t, size_t, const struct dw_access *, size_t))              \
    X(cuMemGetAccess, "", (uint64_t *, const struct dw_memory_location *, uint64_t))         \
    X(cuModuleLoadData, "", (void **, const void *))                                         \
    X(cuModuleGetFunction, "", (void **, void *, const char *))                              \
    X(cuModuleUnload, "", (void *))                                                          \
    X(cuLaunchKernel, "",                                                                    \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
       void **, void **))

struct dw_cuda_api {
#define DW_MEMBER(name, suffix, parameters) int(*name) parameters;
    DW_CUDA_CALLS(DW_MEMBER)
#undef DW_MEMBER
    int (*cuCtxSetFlags)(unsigned); /* NULL before CUDA 12.1. */
};

#endif
