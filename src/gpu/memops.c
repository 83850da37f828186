/* A cudaMemset, or a cudaMemcpy from pageable memory, may return before its bytes have landed. Only
 * the default stream waits for them: a mapping, an importer and Dowel's own stream do not. */
#include <pthread.h>

#include "gpu/driver.h"
#include "os/wait.h"

/* The default stream may also hold a kernel that waits for this very thread. */
#define LONGEST_WAIT (1000 * DW_MS)

static void await_default_stream(void)
{
    const uint64_t deadline = dw_now() + LONGEST_WAIT;

    while (dw_cuda.cuStreamQuery(NULL) == DW_CUDA_ERROR_NOT_READY && dw_now() < deadline)
        dw_sleep(20 * DW_US);
}

/* Memory from cuMemCreate or a pool has no flag of its own, so its context's is set. A driver that
 * lacks that one is waited for each time. */
static int sync_context(void)
{
    static pthread_mutex_t lock =
        PTHREAD_MUTEX_INITIALIZER; /* Held until the flag can be trusted. */
    unsigned flags = 0;

    pthread_mutex_lock(&lock);

    const int err = DW_CUDA(cuCtxGetFlags, &flags);
    const bool was_set = err || (flags & DW_CU_CTX_SYNC_MEMOPS);
    const bool refused = !was_set && (!dw_cuda.cuCtxSetFlags ||
                                      dw_cuda.cuCtxSetFlags(flags | DW_CU_CTX_SYNC_MEMOPS));

    if (!was_set && !refused)
        await_default_stream();
    pthread_mutex_unlock(&lock);
    if (refused)
        await_default_stream();
    return err;
}

int dw_sync_context_memops(void *context)
{
    const int err = dw_context_enter(context);

    return err ? err : dw_context_leave(sync_context());
}

int dw_sync_memops(const struct dw_allocation *allocation)
{
    static const unsigned yes = 1;

    if (allocation->kind == DW_HOST_MEMORY || allocation->sync_memops)
        return 0;

    const int err = dw_context_enter(allocation->context);

    if (err)
        return err;

    const bool done = allocation->kind != DW_MAPPED_MEMORY &&
                      dw_cuda.cuPointerSetAttribute(&yes, DW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                                    allocation->base) == 0;

    return dw_context_leave(done ? 0 : sync_context());
}
