/* Dowel's own stream and kernels in one context. The stream waits for none of the program's. */
#ifndef DW_GPU_STREAM_H
#define DW_GPU_STREAM_H

#include "gpu/gpu.h"

enum { DW_ADD_KERNELS = 4 };

struct dw_stream {
    struct dw_stream *next;
    void *context;
    void *handle;

    pthread_mutex_t lock; /* Guards the rest. */
    bool kernels_tried;
    void *module; /* NULL if they cannot run. */
    void *kernels[DW_ADD_KERNELS];
    uint64_t scratch;
};

/* Enter a context, and get Dowel's stream in it. */
int dw_stream_enter(struct dowel_gpu *gpu, void *context, struct dw_stream **stream);

/* Wait for the stream, even after an error, and leave. Returns the first error. */
int dw_stream_leave(const struct dw_stream *stream, int err);

void dw_streams_destroy(struct dowel_gpu *gpu);

/* Zeroed device memory. */
int dw_gpu_alloc(struct dowel_gpu *gpu, void *context, size_t len, void **device);
void dw_gpu_dealloc(void *context, void *device);

#endif
