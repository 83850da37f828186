#include "gpu/event.h"

#include "gpu/driver.h"
#include "os/cancel.h"

/* In the event's context. The driver keeps a stream that is destroyed until its work is done. */
static int record_after(void *event, void *earlier)
{
    void *stream;
    int err = DW_CUDA(cuStreamCreate, &stream, DW_CU_STREAM_NON_BLOCKING);

    if (err)
        return err;
    err = DW_CUDA(cuStreamWaitEvent, stream, earlier, 0);
    if (!err)
        err = DW_CUDA(cuEventRecord, event, stream);
    dw_cuda.cuStreamDestroy(stream);
    return err;
}

/* An event can be awaited in any context, but recorded only in its own. */
static int relay(void *event, void *context, void *stream)
{
    DW_NO_CANCEL();
    void *marker;
    int err = DW_CUDA(cuEventCreate, &marker, DW_CU_EVENT_DISABLE_TIMING);

    if (err)
        return err;
    err = DW_CUDA(cuEventRecord, marker, stream);
    if (!err && !(err = dw_context_enter(context)))
        err = dw_context_leave(record_after(event, marker));
    dw_cuda.cuEventDestroy(marker);
    return err;
}

int dw_event_record(void *event, void *context, void *stream)
{
    void *current;
    int err = DW_CUDA(cuCtxGetCurrent, &current);

    if (err)
        return err;

    const bool elsewhere = current && current != context;

    if (elsewhere && (uintptr_t)stream <= DW_LAST_DEFAULT_STREAM)
        return relay(event, context, stream);
    if ((err = dw_context_enter(context)))
        return err;

    const int code = dw_context_leave(dw_cuda.cuEventRecord(event, stream));

    return elsewhere && code == DW_CUDA_ERROR_INVALID_HANDLE
               ? relay(event, context, stream)
               : dw_cuda_result("cuEventRecord", code);
}

int dw_event_await_in(void *event, void *context, void *stream)
{
    void *current;
    int err = DW_CUDA(cuCtxGetCurrent, &current);

    if (!err)
        err = dw_context_enter(current ? current : context);
    return err ? err : dw_context_leave(DW_CUDA(cuStreamWaitEvent, stream, event, 0));
}
