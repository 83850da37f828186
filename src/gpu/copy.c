/* Copies, and the mappings that small ones go through. */
#include "gpu/copy.h"

#include <unistd.h>

#include "gpu/gdr_abi.h"
#include "gpu/mapping.h"
#include "gpu/stream.h"
#include "simd/simd.h"
#include "util/hash.h"

/* Estimates, from the figures that GDRCopy publishes for a V100. */
static const struct line {
    double fixed_ns;
    double ns_per_byte;
} by_driver = {7000, 0.08}, mapped_write = {90, 0.105}, mapped_read = {1700, 1.9};

#define CACHED_MAP_NS 50.0

struct ends {
    struct dw_allocation to;
    struct dw_allocation from;
};

static int examine(const void *dst, const void *src, size_t len, struct ends *ends)
{
    int err = dw_allocation_of(dst, len, &ends->to);

    if (!err)
        err = dw_allocation_of(src, len, &ends->from);
    if (!err && ends->to.kind && dw_overlap(dst, src, len))
        err = dw_fail(-EINVAL, "%zu bytes at %p and at %p overlap on the device", len, dst, src);
    if (!err)
        err = dw_sync_memops(&ends->to);
    return err ? err : dw_sync_memops(&ends->from);
}

/* The driver finds its own way to the other kinds, from any context. */
static bool needs_access(const struct dw_allocation *allocation)
{
    return allocation->kind == DW_MAPPED_MEMORY || allocation->kind == DW_POOLED_MEMORY;
}

static bool is_on_one_device(const struct dw_allocation *allocation)
{
    return allocation->kind == DW_PLAIN_MEMORY || needs_access(allocation);
}

int dw_gpu_queue_copy(void *dst, const struct dw_allocation *to, const void *src,
                      const struct dw_allocation *from, size_t len, void *stream)
{
    if (is_on_one_device(to) && is_on_one_device(from) && to->context != from->context &&
        (needs_access(to) || needs_access(from)))
        return DW_CUDA(cuMemcpyPeerAsync, (uintptr_t)dst, to->context, (uintptr_t)src,
                       from->context, len, stream);
    return DW_CUDA(cuMemcpyAsync, (uintptr_t)dst, (uintptr_t)src, len, stream);
}

static int copy_at_once(struct dowel_gpu *gpu, const struct ends *ends, void *dst, const void *src,
                        size_t len)
{
    const struct dw_allocation *const side =
        is_on_one_device(&ends->to) || !ends->from.kind ? &ends->to : &ends->from;
    struct dw_stream *stream;

    if (!side->kind) {
        memmove(dst, src, len);
        return 0;
    }

    const int err = dw_stream_enter(gpu, side->context, &stream);

    return err ? err
               : dw_stream_leave(stream, dw_gpu_queue_copy(dst, &ends->to, src, &ends->from, len,
                                                           stream->handle));
}

static size_t in_one_context(const struct dw_allocation *allocation, const void *pointer,
                             size_t len)
{
    return allocation->several_contexts ? allocation->base + allocation->size - (uintptr_t)pointer
                                        : len;
}

static int copy_by_driver(struct dowel_gpu *gpu, struct ends *ends, char *dst, const char *src,
                          size_t len)
{
    for (;;) {
        const size_t piece =
            dw_min(in_one_context(&ends->to, dst, len), in_one_context(&ends->from, src, len));
        int err = copy_at_once(gpu, ends, dst, src, piece);

        dst += piece, src += piece, len -= piece;
        if (err || !len || (err = examine(dst, src, len, ends)))
            return err;
    }
}

int dw_gpu_copy(struct dowel_gpu *gpu, void *dst, const void *src, size_t len)
{
    struct ends ends;
    const int err = len ? examine(dst, src, len, &ends) : 0;

    return err || !len ? err : copy_by_driver(gpu, &ends, dst, src, len);
}

static double time_for(const struct line *line, size_t len)
{
    return line->fixed_ns + line->ns_per_byte * (double)len;
}

struct extent {
    const void *start;
    size_t len;
};

/* The GPU pages around a range, as far as they are its allocation's. A pin costs no more for it. */
static struct extent widen(const struct dw_allocation *allocation, const void *device, size_t len)
{
    const uint64_t at = (uintptr_t)device;
    const uint64_t own_page = dw_round_up(allocation->base, (uint64_t)sysconf(_SC_PAGESIZE));
    const uint64_t start = dw_min(at, dw_max(dw_round_down(at, DW_GPU_PAGE), own_page));
    const uint64_t end =
        dw_min(dw_round_up(at + len, DW_GPU_PAGE), allocation->base + allocation->size);

    return (struct extent){(const void *)start, end - start};
}

static bool leaves_mapping(const struct dw_allocation *allocation, const void *device, size_t len)
{
    return len > allocation->base + allocation->size - (uintptr_t)device;
}

static bool has_paid(struct dowel_gpu *gpu, uint64_t id, struct extent pages, double saved)
{
    const uint64_t key[] = {id, (uintptr_t)pages.start, pages.len};
    struct dowel_cost cost;

    return dowel_domain_get_cost(gpu->mappings.domain, &cost) == 0 &&
           dw_savings_add(&gpu->savings, dw_hash(key, sizeof(key)), saved,
                          cost.fixed_ns + cost.ns_per_byte * (double)pages.len);
}

/* A mapping of the range, if one is there or has paid; otherwise NULL, which is no error. */
static struct dowel_region *worthwhile_mapping(struct dowel_gpu *gpu,
                                               const struct dw_allocation *allocation,
                                               const void *device, size_t len,
                                               const struct line *way)
{
    _Atomic uint64_t *const refused = &gpu->unmappable[allocation->id % DW_COUNT(gpu->unmappable)];
    const double saved = time_for(&by_driver, len) - time_for(way, len) - CACHED_MAP_NS;
    struct dowel_region *region = NULL;

    if (saved <= 0 || leaves_mapping(allocation, device, len) || dw_gpu_open_mappings(gpu, false) ||
        dowel_cache_find(gpu->mappings.cache, device, len, 0, &region) == 0 ||
        *refused == allocation->id)
        return region;

    const struct extent pages = widen(allocation, device, len);
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);

    if (has_paid(gpu, allocation->id, pages, saved) &&
        dowel_cache_acquire(gpu->mappings.cache, pages.start, pages.len, 0, &region) == -ENOTSUP)
        *refused = allocation->id;
    dw_error_swap(own_error);
    return region;
}

static int copy(struct dowel_gpu *gpu, void *dst, const void *src, size_t len)
{
    struct dowel_region *region = NULL;
    struct ends ends;
    int err = dw_gpu_check(gpu);

    if (err || !len || (err = examine(dst, src, len, &ends)))
        return err;

    const bool writes = ends.to.pinnable && !ends.from.kind;

    if (writes)
        region = worthwhile_mapping(gpu, &ends.to, dst, len, &mapped_write);
    else if (ends.from.pinnable && !ends.to.kind)
        region = worthwhile_mapping(gpu, &ends.from, src, len, &mapped_read);
    if (!region)
        return copy_by_driver(gpu, &ends, dst, src, len);
    err = (writes ? dw_mapping_write : dw_mapping_read)(region, dst, src, len);
    dowel_cache_release(gpu->mappings.cache, region);
    return err;
}

int dowel_gpu_copy(struct dowel_gpu *gpu, void *dst, const void *src, size_t len)
{
    return dw_report(__func__, copy(gpu, dst, src, len));
}

static int map(struct dowel_gpu *gpu, const void *device, size_t len, void **host,
               struct dowel_region **region)
{
    struct dw_allocation allocation;
    int err = dw_gpu_check(gpu);

    if (!err && (!host || !region))
        err = dw_fail_null(host ? "region" : "host");
    if (err || (err = dw_device_allocation_of(device, len, &allocation)))
        return err;
    if (allocation.kind == DW_MANAGED_MEMORY)
        return dw_fail(-ENOTSUP, "%p is managed memory, which the CPU can use as it is", device);
    if (leaves_mapping(&allocation, device, len))
        return dw_fail(-ERANGE,
                       "%zu bytes at %p lie in several mappings of cuMemMap; map each by "
                       "itself",
                       len, device);
    err = dw_gpu_open_mappings(gpu, true);
    if (!err && !allocation.pinnable)
        err = dw_fail(-ENOTSUP, "%p cannot be mapped%s", device, dw_mapping_remedy(-ENOTSUP));
    if (err || (err = dw_sync_memops(&allocation)))
        return err;

    const struct extent pages = widen(&allocation, device, len);

    err = dowel_cache_acquire(gpu->mappings.cache, pages.start, pages.len, 0, region);
    if (!err)
        *host = dw_mapping_host(*region, device);
    return err;
}

int dowel_gpu_map(struct dowel_gpu *gpu, const void *device, size_t len, void **host,
                  struct dowel_region **region)
{
    return dw_report(__func__, map(gpu, device, len, host, region));
}

void dowel_gpu_unmap(struct dowel_gpu *gpu, struct dowel_region *region)
{
    if (!gpu || !region)
        return;
    dw_mapping_flush();
    dowel_cache_release(gpu->mappings.cache, region);
}

int dowel_gpu_get_map_cost(struct dowel_gpu *gpu, int cached, struct dowel_cost *cost)
{
    int err = dw_gpu_check(gpu);

    if (!err)
        err = dw_gpu_open_mappings(gpu, true);
    if (!err)
        err = dowel_domain_get_cost(gpu->mappings.domain, cost);
    if (!err && cached)
        *cost = (struct dowel_cost){CACHED_MAP_NS, 0, cost->copy_ns_per_byte};
    return dw_report(__func__, err);
}
