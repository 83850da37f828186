#include "gpu/stream.h"

#include <stdlib.h>

static struct dw_stream *find(struct dowel_gpu *gpu, const void *context)
{
    struct dw_stream *stream = gpu->streams;

    while (stream && stream->context != context)
        stream = stream->next;
    return stream;
}

static int add(struct dowel_gpu *gpu, void *context, struct dw_stream **added)
{
    struct dw_stream *const stream = calloc(1, sizeof(*stream));
    const int err = stream ? DW_CUDA(cuStreamCreate, &stream->handle, DW_CU_STREAM_NON_BLOCKING)
                           : dw_fail_alloc("a context's record");

    if (err) {
        free(stream);
        return err;
    }
    pthread_mutex_init(&stream->lock, NULL);
    stream->context = context;
    stream->next = gpu->streams;
    gpu->streams = stream;
    *added = stream;
    return 0;
}

int dw_stream_enter(struct dowel_gpu *gpu, void *context, struct dw_stream **stream)
{
    int err = dw_context_enter(context);

    if (err || (*stream = find(gpu, context)))
        return err;
    pthread_mutex_lock(&gpu->lock);
    if (!(*stream = find(gpu, context)))
        err = add(gpu, context, stream);
    pthread_mutex_unlock(&gpu->lock);
    return err ? dw_context_leave(err) : 0;
}

int dw_stream_leave(const struct dw_stream *stream, int err)
{
    const int code = dw_cuda.cuStreamSynchronize(stream->handle);

    return dw_context_leave(err ? err : dw_cuda_result("cuStreamSynchronize", code));
}

void dw_streams_destroy(struct dowel_gpu *gpu)
{
    for (struct dw_stream *stream; (stream = gpu->streams); free(stream)) {
        gpu->streams = stream->next;
        pthread_mutex_destroy(&stream->lock);
        if (dw_context_push(stream->context))
            continue;
        dw_cuda.cuStreamDestroy(stream->handle);
        if (stream->module)
            dw_cuda.cuModuleUnload(stream->module);
        if (stream->scratch)
            dw_cuda.cuMemFree(stream->scratch);
        dw_context_leave(0);
    }
}

int dw_gpu_alloc(struct dowel_gpu *gpu, void *context, size_t len, void **device)
{
    struct dw_stream *stream;
    uint64_t address = 0;
    int err = dw_stream_enter(gpu, context, &stream);

    if (err)
        return err;
    err = DW_CUDA(cuMemAlloc, &address, len);
    if (err)
        return dw_context_leave(
            dw_fail(err, "no %zu bytes of device memory: %s", len, dowel_last_error()));
    err = dw_stream_leave(stream, DW_CUDA(cuMemsetD8Async, address, 0, len, stream->handle));
    if (err)
        dw_gpu_dealloc(context, (void *)address);
    else
        *device = (void *)address;
    return err;
}

void dw_gpu_dealloc(void *context, void *device)
{
    if (dw_context_push(context) == 0)
        dw_context_leave(dw_cuda.cuMemFree((uintptr_t)device));
}
