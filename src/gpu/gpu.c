/* The life of a struct dowel_gpu. */
#include "gpu/gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "gpu/export.h"
#include "gpu/import.h"
#include "gpu/mapping.h"
#include "gpu/stream.h"
#include "os/cancel.h"
#include "util/opts.h"

enum { DEFAULT_EXPORTS = 4096, DEFAULT_IMPORTS = 1024 };

int dw_gpu_check(const struct dowel_gpu *gpu)
{
    return gpu ? dw_cuda_check_process() : dw_fail_null("gpu");
}

static int open_cache(struct dw_cached_domain *cached, size_t max_regions, size_t max_bytes)
{
    const struct dowel_cache_opts opts = {sizeof(opts), max_bytes, max_regions, 0};

    return dowel_cache_create(cached->domain, &opts, &cached->cache);
}

static void close_cache(struct dw_cached_domain *cached)
{
    if (cached->cache)
        dowel_cache_destroy(cached->cache);
    if (cached->domain)
        dowel_domain_destroy(cached->domain);
    *cached = (struct dw_cached_domain){0};
}

void dw_gpu_free(struct dowel_gpu *gpu)
{
    DW_NO_CANCEL();
    dw_exporter_destroy(gpu->exporter);
    dw_importer_stop(gpu->importer);
    close_cache(&gpu->mappings);
    close_cache(&gpu->imports);
    close_cache(&gpu->exports);
    dw_importer_destroy(gpu->importer);
    dw_streams_destroy(gpu);
    pthread_mutex_destroy(&gpu->savings.lock);
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}

int dw_gpu_create(const struct dowel_gpu_opts *given, struct dowel_gpu **created)
{
    struct dowel_gpu_opts opts;
    int err = created ? dw_opts_copy(&opts, sizeof(opts), given) : dw_fail_null("gpu");

    if (!err)
        err = dw_cuda_start();
    if (err)
        return err;

    struct dowel_gpu *const gpu = calloc(1, sizeof(*gpu));

    if (!gpu)
        return dw_fail_alloc("a GPU's handle");
    gpu->opts = opts;
    pthread_mutex_init(&gpu->lock, NULL);
    pthread_mutex_init(&gpu->savings.lock, NULL);
    err = dw_exporter_create(&gpu->exporter, &gpu->exports.domain);
    if (!err)
        err = open_cache(&gpu->exports, opts.max_exports ? opts.max_exports : DEFAULT_EXPORTS, 0);
    if (!err)
        err = dw_importer_create(gpu);
    if (!err)
        err = open_cache(&gpu->imports, opts.max_imports ? opts.max_imports : DEFAULT_IMPORTS,
                         opts.max_import_bytes);
    if (err)
        dw_gpu_free(gpu);
    else
        *created = gpu;
    return err;
}

int dowel_gpu_create(const struct dowel_gpu_opts *opts, struct dowel_gpu **gpu)
{
    return dw_report(__func__, dw_gpu_create(opts, gpu));
}

static int destroy(struct dowel_gpu *gpu)
{
    const int err = dw_gpu_check(gpu);

    if (err)
        return err;
    if (gpu->open)
        return dw_fail(-EBUSY, "%zu exports or imports are open; destroy them first",
                       (size_t)gpu->open);
    if (gpu->mappings.cache && dowel_cache_destroy(gpu->mappings.cache))
        return dw_fail(-EBUSY, "a mapping is in use; call dowel_gpu_unmap first");
    gpu->mappings.cache = NULL;
    dw_gpu_free(gpu);
    return 0;
}

int dowel_gpu_destroy(struct dowel_gpu *gpu)
{
    return dw_report(__func__, destroy(gpu));
}

static void try_mappings(struct dowel_gpu *gpu)
{
    char *const own_error = dw_error_swap(gpu->mappings_why);

    gpu->mappings_err = dw_mapping_domain_create(&gpu->mappings.domain);
    if (!gpu->mappings_err)
        gpu->mappings_err = open_cache(&gpu->mappings, 0, gpu->opts.max_mapped_bytes);
    if (gpu->mappings_err)
        close_cache(&gpu->mappings);
    dw_error_swap(own_error);
    gpu->mappings_tried = true;
}

int dw_gpu_open_mappings(struct dowel_gpu *gpu, bool explain)
{
    if (!gpu->mappings_tried) {
        pthread_mutex_lock(&gpu->lock);
        if (!gpu->mappings_tried)
            try_mappings(gpu);
        pthread_mutex_unlock(&gpu->lock);
    }
    return gpu->mappings_err && explain ? dw_fail(gpu->mappings_err, "%s", gpu->mappings_why)
                                        : gpu->mappings_err;
}

int dowel_gpu_get_cache(struct dowel_gpu *gpu, enum dowel_gpu_cache which,
                        struct dowel_cache **cache, struct dowel_domain **domain)
{
    int err = dw_gpu_check(gpu);

    if (!err && (which < DOWEL_GPU_EXPORTS || which > DOWEL_GPU_MAPPINGS))
        err = dw_fail(-EINVAL, "%d is not an enum dowel_gpu_cache", (int)which);
    if (!err && which == DOWEL_GPU_MAPPINGS)
        err = dw_gpu_open_mappings(gpu, true);
    if (err)
        return dw_report(__func__, err);

    const struct dw_cached_domain *const cached = which == DOWEL_GPU_EXPORTS   ? &gpu->exports
                                                  : which == DOWEL_GPU_IMPORTS ? &gpu->imports
                                                                               : &gpu->mappings;

    if (cache)
        *cache = cached->cache;
    if (domain)
        *domain = cached->domain;
    return 0;
}
