/* The CUDA driver: loading it, its contexts, and what it knows of a pointer. */
#ifndef DW_GPU_DRIVER_H
#define DW_GPU_DRIVER_H

#include <stdbool.h>

#include "gpu/cuda_abi.h"
#include "util/error.h"

/* Good once dw_cuda_start() has succeeded. */
extern struct dw_cuda_api dw_cuda;

/* Load and initialise it, once. */
int dw_cuda_start(void);

/* The same if the program has initialised it in this process, and otherwise nothing. Tells whether
 * the driver can be called. */
bool dw_cuda_join(void);

/* -EPERM if the driver was started by a process of which this is a forked child. */
int dw_cuda_check_process(void);

DW_COLD int dw_cuda_fail(const char *call, int code);

static inline int dw_cuda_result(const char *call, int code)
{
    return code ? dw_negate_errno(-dw_cuda_fail(call, code)) : 0;
}

/* Gives 0, or a negative errno with a message. */
#define DW_CUDA(name, ...) dw_cuda_result(#name, dw_cuda.name(__VA_ARGS__))

int dw_cuda_count_devices(void);

/* A device's primary context, which stays retained for the life of the process. */
int dw_context_primary(int ordinal, void **context);

/* The thread's current context, or else that. */
int dw_context_current(int ordinal, void **context);

/* Gives the driver's code, and no message. Until it leaves, the thread cannot be cancelled, and
 * cannot disturb a graph that the program is capturing. Outside a context, only the driver's
 * queries may be called without DW_NO_CANCEL(). */
int dw_context_push(void *context);

static inline int dw_context_enter(void *context)
{
    return dw_cuda_result("cuCtxPushCurrent", dw_context_push(context));
}

/* Returns err, so that it can wrap the last call inside. */
int dw_context_leave(int err);

enum dw_memory_kind {
    DW_HOST_MEMORY, /* Or nothing at all. */
    DW_PLAIN_MEMORY,
    DW_MAPPED_MEMORY, /* From cuMemCreate. */
    DW_POOLED_MEMORY,
    DW_MANAGED_MEMORY,
};

struct dw_allocation {
    enum dw_memory_kind kind;
    int ordinal;
    void *context; /* One that has access. Never NULL on a device. */
    uint64_t id;
    uint64_t base; /* For mapped memory, these two describe one mapping. */
    uint64_t size;
    bool has_descriptors;
    bool pinnable; /* For GPUDirect RDMA, and so by GDRCopy. */
    bool sync_memops;
    bool several_contexts; /* A later mapping in the range that was asked about needs another. */
};

int dw_allocation_at(uint64_t address, struct dw_allocation *allocation);

/* The same for a whole range. It fails for an empty one, and for one that leaves its allocation or,
 * in mapped memory, its run of mappings. */
int dw_allocation_of(const void *pointer, size_t len, struct dw_allocation *allocation);

/* Likewise, and host memory is refused. */
int dw_device_allocation_of(const void *pointer, size_t len, struct dw_allocation *allocation);

/* Never the same for two allocations of a process; 0 if there is none. */
uint64_t dw_buffer_id(uint64_t address);

/* Of mapped memory. */
bool dw_device_has_access(int ordinal, uint64_t address);

/* memops.c: have the program's blocking calls on this memory, earlier ones too, really finish. */
int dw_sync_memops(const struct dw_allocation *allocation);

/* The same for all of a context's memory, with what it allocates later. */
int dw_sync_context_memops(void *context);

#endif
