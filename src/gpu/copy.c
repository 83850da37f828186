/* Copies, and the mappings that small ones go through. */
#include "gpu/copy.h"

#include "gpu/gdr_abi.h"
#include "gpu/mapping.h"
#include "gpu/station.h"
#include "simd/simd.h"

/* Estimates, from the figures that GDRCopy publishes for a V100. */
static const struct line {
    double fixed_ns;
    double ns_per_byte;
} by_driver = {7000, 0.08}, mapped_write = {90, 0.105}, mapped_read = {1700, 1.9};

#define CACHED_MAP_NS 50.0

/* A buffer that comes once tends to come again. */
enum { EXPECTED_USES = 16 };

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
    return err;
}

static int copy_by_driver(struct dowel_gpu *gpu, const struct ends *ends, void *dst,
                          const void *src, size_t len)
{
    struct dw_station *station;

    if (!ends->to.kind && !ends->from.kind) {
        memmove(dst, src, len);
        return 0;
    }

    const int err =
        dw_station_enter(gpu, ends->to.kind ? ends->to.context : ends->from.context, &station);

    return err ? err
               : dw_station_leave(station, DW_CUDA(cuMemcpyAsync, (uintptr_t)dst, (uintptr_t)src,
                                                   len, station->stream));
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

static int acquire(const struct dowel_gpu *gpu, const void *device, size_t len,
                   struct dowel_region **region)
{
    const int err = dowel_cache_acquire(gpu->mappings.cache, device, len, 0, region);

    if (!err)
        dw_mappings_forget_freed(gpu->mappings.domain, gpu->mappings.cache);
    return err;
}

/* A mapping of the range, if one is there or would pay; otherwise NULL, which is no error. */
static struct dowel_region *worthwhile_mapping(struct dowel_gpu *gpu, const void *device,
                                               size_t len, uint64_t id, const struct line *way)
{
    _Atomic uint64_t *const refused = &gpu->unmappable[id % DW_COUNT(gpu->unmappable)];
    const double saved = time_for(&by_driver, len) - time_for(way, len) - CACHED_MAP_NS;
    struct dowel_region *region = NULL;
    struct dowel_cost cost;

    if (saved <= 0 || dw_gpu_open_mappings(gpu, false) ||
        dowel_cache_find(gpu->mappings.cache, device, len, 0, &region) == 0 || *refused == id)
        return region;

    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);

    /* A refusal looks like a lack of room, so each would evict every idle mapping. */
    if (dowel_domain_get_cost(gpu->mappings.domain, &cost) == 0 &&
        cost.fixed_ns + cost.ns_per_byte * (double)dw_round_up(len, DW_GPU_PAGE) <
            saved * EXPECTED_USES &&
        acquire(gpu, device, len, &region))
        *refused = id;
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

    const bool writes = ends.to.kind == DW_PLAIN_MEMORY || ends.to.kind == DW_MAPPED_MEMORY;
    const bool reads = ends.from.kind == DW_PLAIN_MEMORY || ends.from.kind == DW_MAPPED_MEMORY;

    if (writes && !ends.from.kind)
        region = worthwhile_mapping(gpu, dst, len, ends.to.id, &mapped_write);
    else if (reads && !ends.to.kind)
        region = worthwhile_mapping(gpu, src, len, ends.from.id, &mapped_read);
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
    if (len > allocation.base + allocation.size - (uintptr_t)device)
        return dw_fail(-ERANGE,
                       "%zu bytes at %p lie in several mappings of cuMemMap; map each by "
                       "itself",
                       len, device);
    err = dw_gpu_open_mappings(gpu, true);
    if (!err)
        err = acquire(gpu, device, len, region);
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
    if (gpu && region)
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
