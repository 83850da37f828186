#include "gpu/station.h"

#include <stdlib.h>

static struct dw_station *find(struct dowel_gpu *gpu, const void *context)
{
    struct dw_station *station = gpu->stations;

    while (station && station->context != context)
        station = station->next;
    return station;
}

static int add(struct dowel_gpu *gpu, void *context, struct dw_station **added)
{
    struct dw_station *const station = calloc(1, sizeof(*station));
    const int err = station ? DW_CUDA(cuStreamCreate, &station->stream, DW_CU_STREAM_NON_BLOCKING)
                            : dw_fail_alloc("a context's record");

    if (err) {
        free(station);
        return err;
    }
    pthread_mutex_init(&station->lock, NULL);
    station->context = context;
    station->next = gpu->stations;
    gpu->stations = station;
    *added = station;
    return 0;
}

int dw_station_enter(struct dowel_gpu *gpu, void *context, struct dw_station **station)
{
    int err = dw_context_enter(context);

    if (err || (*station = find(gpu, context)))
        return err;
    pthread_mutex_lock(&gpu->lock);
    if (!(*station = find(gpu, context)))
        err = add(gpu, context, station);
    pthread_mutex_unlock(&gpu->lock);
    return err ? dw_context_leave(err) : 0;
}

int dw_station_leave(const struct dw_station *station, int err)
{
    const int code = dw_cuda.cuStreamSynchronize(station->stream);

    return dw_context_leave(err ? err : dw_cuda_result("cuStreamSynchronize", code));
}

void dw_stations_destroy(struct dowel_gpu *gpu)
{
    for (struct dw_station *station; (station = gpu->stations); free(station)) {
        gpu->stations = station->next;
        pthread_mutex_destroy(&station->lock);
        if (dw_context_push(station->context))
            continue;
        dw_cuda.cuStreamDestroy(station->stream);
        if (station->module)
            dw_cuda.cuModuleUnload(station->module);
        if (station->scratch)
            dw_cuda.cuMemFree(station->scratch);
        dw_context_leave(0);
    }
}

int dw_gpu_alloc(struct dowel_gpu *gpu, void *context, size_t len, void **device)
{
    struct dw_station *station;
    uint64_t address = 0;
    int err = dw_station_enter(gpu, context, &station);

    if (err)
        return err;
    err = DW_CUDA(cuMemAlloc, &address, len);
    if (err)
        return dw_context_leave(
            dw_fail(err, "no %zu bytes of device memory: %s", len, dowel_last_error()));
    err = dw_station_leave(station, DW_CUDA(cuMemsetD8Async, address, 0, len, station->stream));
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
