#include "gpu/add.h"

#include <stdlib.h>

#include "gpu/copy.h"
#include "gpu/stream.h"

enum { BLOCK_THREADS = 256, NO_KERNELS = 1 };

struct sum {
    char *dst;
    const char *src;
    size_t len;
    enum dowel_type type;
    const void *scale;
};

/* A driver with no compiler for PTX, or no memory to spare, leaves the sums to the CPU. */
static void load_kernels(struct dw_stream *stream)
{
    static const char *const names[DW_ADD_KERNELS] = {"add_int32", "add_int64", "add_float",
                                                      "add_double"};
    uint64_t scratch;
    void *module;

    if (stream->kernels_tried)
        return;
    stream->kernels_tried = true;
    if (dw_cuda.cuModuleLoadData(&module, dw_add_ptx))
        return;

    int code = 0;

    for (size_t i = 0; !code && i < DW_ADD_KERNELS; i++)
        code = dw_cuda.cuModuleGetFunction(&stream->kernels[i], module, names[i]);
    if (code || dw_cuda.cuMemAlloc(&scratch, DW_GPU_ADD_MAX)) {
        dw_cuda.cuModuleUnload(module);
        return;
    }
    stream->module = module;
    stream->scratch = scratch;
}

int dw_gpu_prepare_sums(struct dowel_gpu *gpu, const void *device)
{
    struct dw_allocation allocation;
    struct dw_stream *stream;
    int err = dw_device_allocation_of(device, 1, &allocation);

    if (err || (err = dw_stream_enter(gpu, allocation.context, &stream)))
        return err;
    pthread_mutex_lock(&stream->lock);
    load_kernels(stream);
    pthread_mutex_unlock(&stream->lock);
    return dw_context_leave(0);
}

/* Unsigned integers wrap to the same bits as signed ones, and a complex number is two real ones. */
static void *kernel_for(const struct dw_stream *stream, enum dowel_type type)
{
    return stream->kernels[(dw_type_is_integer(type) ? 0 : 2) + (dw_type_align(type) == 8)];
}

static int launch(const struct dw_stream *stream, const struct sum *sum,
                  const struct dw_allocation *from)
{
    const struct dw_allocation scratch = {.kind = DW_PLAIN_MEMORY, .context = stream->context};
    const bool src_usable = from->kind == DW_PLAIN_MEMORY && from->context == stream->context &&
                            (uintptr_t)sum->src % dw_type_align(sum->type) == 0;
    const bool is_complex = sum->type == DOWEL_COMPLEX_FLOAT || sum->type == DOWEL_COMPLEX_DOUBLE;
    const size_t width = dw_type_align(sum->type);
    uint64_t dst = (uintptr_t)sum->dst;
    uint64_t src = src_usable ? (uintptr_t)sum->src : stream->scratch;
    uint32_t count = (uint32_t)(sum->len / width);
    uint32_t mode = sum->scale ? 1 + is_complex : 0;
    uint64_t re = 0;
    uint64_t im = 0;
    void *parameters[] = {&dst, &src, &count, &mode, &re, &im};

    if (mode)
        memcpy(&re, sum->scale, width);
    if (mode == 2)
        memcpy(&im, (const char *)sum->scale + width, width);

    const int err = src_usable ? 0
                               : dw_gpu_queue_copy((void *)src, &scratch, sum->src, from, sum->len,
                                                   stream->handle);

    return err ? err
               : DW_CUDA(cuLaunchKernel, kernel_for(stream, sum->type),
                         (count + BLOCK_THREADS - 1) / BLOCK_THREADS, 1, 1, BLOCK_THREADS, 1, 1, 0,
                         stream->handle, parameters, NULL);
}

static int add_on_device(struct dowel_gpu *gpu, const struct sum *sum,
                         const struct dw_allocation *to, const struct dw_allocation *from)
{
    struct dw_stream *stream;
    int err = dw_stream_enter(gpu, to->context, &stream);

    if (err)
        return err;
    pthread_mutex_lock(&stream->lock);
    load_kernels(stream);
    err = stream->module ? dw_stream_leave(stream, launch(stream, sum, from))
                         : dw_context_leave(NO_KERNELS);
    pthread_mutex_unlock(&stream->lock);
    return err;
}

static void add_here(const struct dw_kernels *kernels, const struct sum *sum, char *dst,
                     const char *src)
{
    (sum->scale ? kernels->add_scaled : kernels->add)[sum->type](dst, src, sum->len, sum->scale);
}

static int add_staged(struct dowel_gpu *gpu, const struct dw_kernels *kernels,
                      const struct sum *sum, bool on_device)
{
    char *const terms = malloc(2 * sum->len);

    if (!terms)
        return dw_fail_alloc("a copy of device memory");

    char *const totals = on_device ? terms + sum->len : sum->dst;
    int err = dw_gpu_copy(gpu, terms, sum->src, sum->len);

    if (!err && on_device)
        err = dw_gpu_copy(gpu, totals, sum->dst, sum->len);
    if (!err)
        add_here(kernels, sum, totals, terms);
    if (!err && on_device)
        err = dw_gpu_copy(gpu, sum->dst, totals, sum->len);
    free(terms);
    return err;
}

int dw_gpu_add(struct dowel_gpu *gpu, const struct dw_kernels *kernels, char *dst, const char *src,
               size_t len, enum dowel_type type, const void *scale)
{
    const struct sum sum = {dst, src, len, type, scale};
    struct dw_allocation to;
    struct dw_allocation from;
    int err = dw_allocation_of(dst, len, &to);

    if (err || (err = dw_allocation_of(src, len, &from)))
        return err;
    if (!to.kind && !from.kind) {
        add_here(kernels, &sum, dst, src);
        return 0;
    }
    if ((err = dw_sync_memops(&to)) || (err = dw_sync_memops(&from)))
        return err;
    err = to.kind && !from.several_contexts ? add_on_device(gpu, &sum, &to, &from) : NO_KERNELS;
    return err == NO_KERNELS ? add_staged(gpu, kernels, &sum, to.kind) : err;
}
