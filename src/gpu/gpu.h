#ifndef DW_GPU_GPU_H
#define DW_GPU_GPU_H

#include <dowel/gpu.h>

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/driver.h"
#include "gpu/savings.h"

/* A cache, with the domain that it alone uses. */
struct dw_cached_domain {
    struct dowel_domain *domain;
    struct dowel_cache *cache;
};

struct dw_exporter;
struct dw_importer;
struct dw_stream;

struct dowel_gpu {
    struct dowel_gpu_opts opts;
    struct dw_exporter *exporter;
    struct dw_importer *importer;
    struct dw_cached_domain exports;
    struct dw_cached_domain imports;
    _Atomic size_t open; /* Exports and imports. Sequentially consistent, but only a count. */

    pthread_mutex_t lock; /* Guards adding a stream, and the first try at mappings. */
    /* Sequentially consistent: these two publish a stream, and the outcome of that try. */
    struct dw_stream *_Atomic streams;
    _Atomic bool mappings_tried;
    int mappings_err;
    char mappings_why[DW_MESSAGE_MAX];
    struct dw_cached_domain mappings;
    /* Buffer ids for which copies no longer try, by their rest. Sequentially consistent, but only
     * hints. */
    _Atomic uint64_t unmappable[64];
    struct dw_savings savings;
};

/* These set no operation's name. */
int dw_gpu_create(const struct dowel_gpu_opts *given, struct dowel_gpu **created);
int dw_gpu_check(const struct dowel_gpu *gpu);

/* Even with exports open. */
void dw_gpu_free(struct dowel_gpu *gpu);

/* Open gpu->mappings on first need. -ENOENT, with no message unless explain, if that has failed. */
int dw_gpu_open_mappings(struct dowel_gpu *gpu, bool explain);

#endif
