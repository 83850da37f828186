#include "gmem/part/device.h"

#include <stdlib.h>

#include "coll/collective.h"
#include "gmem/part/near.h"
#include "gpu/add.h"
#include "gpu/export.h"
#include "gpu/import.h"
#include "gpu/stream.h"
#include "util/alloc.h"
#include "util/log.h"

int dw_devices_choose(const struct dowel_gmem_opts *opts, void **context)
{
    const uint32_t flags =
        opts->flags & ~(uint32_t)(DOWEL_GMEM_BORROW_SOURCES | DOWEL_GMEM_NO_LOCKS);

    if (flags > (DOWEL_GMEM_ON_DEVICE | DOWEL_GMEM_DEVICE_BUFFERS))
        return dw_fail(-EINVAL, "the flags %#x are not all DOWEL_GMEM_*", opts->flags);

    const int err = flags ? dw_cuda_start() : 0;

    return err || !flags ? err : dw_context_current(opts->device, context);
}

static bool on_device(const struct dw_placement *placement)
{
    return placement->asked && (placement->order & DOWEL_GMEM_ON_DEVICE);
}

static int set_up(struct dowel_team *team, const struct dw_placement *placements,
                  struct dw_devices *devices, struct dowel_ticket *ticket)
{
    const struct dw_placement *const own = &placements[team->rank];

    for (int rank = 0; rank < team->size; rank++) {
        devices->on_device[rank] = on_device(&placements[rank]);
        devices->any_near |= devices->on_device[rank] && team->members[rank].local_rank >= 0;
    }

    int err = own->order || devices->any_near ? dw_job_gpu(team->job, &devices->gpu) : 0;

    /* A rank that asked for no GPU can do without one. */
    if (err || !on_device(own))
        return own->order ? err : 0;
    err = dw_gpu_alloc(devices->gpu, devices->context, own->asked, &devices->own);
    devices->parts[team->local_rank].bytes = devices->own;
    if (err || team->local_size == 1)
        return err;
    return dw_export_create(devices->gpu, devices->own, own->asked, false, ticket, &devices->offer);
}

/* Into this rank's own context if that reaches the device, since each context costs memory. Failing
 * that, into one on the part's device; and failing that, its owner makes the copies. */
static int import_part(const struct dw_devices *devices, const struct dowel_ticket *ticket,
                       struct dw_device_part *part)
{
    struct dowel_gpu *const gpu = devices->gpu;

    if (gpu && (!dw_import_create(gpu, ticket, sizeof(*ticket), devices->context, &part->import) ||
                (devices->context &&
                 !dw_import_create(gpu, ticket, sizeof(*ticket), NULL, &part->import)))) {
        part->bytes = dowel_import_data(part->import, NULL);
        return 0;
    }
    dw_log(DOWEL_LOG_INFO, "a part on a GPU is reached through its owner: %s", dowel_last_error());

    const int err = dw_proxy_create(ticket, &part->proxy);

    if (!err)
        part->bytes = part->proxy->bytes;
    return err;
}

/* In contexts that the rank has anyway. */
static int warm_up(struct dw_job *job, const struct dw_devices *devices)
{
    struct dw_allocation any = {.context = devices->context};
    int err = 0;

    for (int local_rank = 0; !err && local_rank < devices->local_size; local_rank++) {
        const char *const bytes = devices->parts[local_rank].bytes;

        if (bytes && !devices->parts[local_rank].proxy &&
            !(err = dw_gpu_prepare_sums(devices->gpu, bytes)) && !any.context)
            err = dw_device_allocation_of(bytes, 1, &any);
    }
    if (!err && any.context)
        dw_job_lock_pages(job, any.context);
    return err;
}

static int share(struct dowel_team *team, const struct dw_placement *placements,
                 struct dw_devices *devices, struct dowel_ticket *tickets)
{
    int err = dw_allgather(team, &tickets[team->rank], tickets, sizeof(*tickets), sizeof(*tickets));

    if (err)
        return err;
    for (int local_rank = 0; !err && local_rank < team->local_size; local_rank++) {
        const int rank = team->locals[local_rank].rank;

        if (local_rank != team->local_rank && on_device(&placements[rank]))
            err = import_part(devices, &tickets[rank], &devices->parts[local_rank]);
    }
    return dw_agree(team, err ? err : warm_up(team->job, devices));
}

int dw_devices_create(struct dowel_team *team, const struct dw_placement *placements, void *context,
                      struct dw_devices **created)
{
    bool any = false;

    for (int rank = 0; rank < team->size; rank++)
        any |= placements[rank].order != 0;
    *created = NULL;
    if (!any)
        return 0;

    struct dw_devices *const devices =
        calloc(1, sizeof(*devices) + (size_t)team->local_size * sizeof(*devices->parts) +
                      (size_t)team->size * sizeof(bool));
    struct dowel_ticket *const tickets = calloc((size_t)team->size, sizeof(*tickets));
    int err;

    if (devices && tickets) {
        devices->context = context;
        devices->on_device = (bool *)&devices->parts[team->local_size];
        devices->local_size = team->local_size;
        err = dw_agree(team, set_up(team, placements, devices, &tickets[team->rank]));
        if (!err && (err = share(team, placements, devices, tickets)))
            dw_devices_detach_together(team, devices);
    } else {
        err = dw_agree(team, dw_fail_alloc("the list of devices"));
    }
    dw_free_list(tickets, (size_t)team->size, sizeof(*tickets));
    if (err)
        dw_devices_destroy(devices, dw_team_broken(team));
    else
        *created = devices;
    return err;
}

int dw_devices_attach(struct dowel_team *team, void *context, char *bytes,
                      struct dw_devices **created)
{
    struct dw_devices *const devices =
        calloc(1, sizeof(*devices) + sizeof(*devices->parts) + (size_t)team->size * sizeof(bool));

    if (!devices)
        return dw_fail_alloc("the list of devices");
    devices->context = context;
    devices->on_device = (bool *)&devices->parts[1];
    devices->any_near = bytes != NULL;
    devices->local_size = 1;
    devices->parts->bytes = bytes;

    int err = dw_job_gpu(team->job, &devices->gpu);

    if (!err)
        err = warm_up(team->job, devices);
    if (err)
        free(devices);
    else
        *created = devices;
    return err;
}

void dw_devices_detach(struct dw_devices *devices)
{
    for (int local_rank = 0; devices && local_rank < devices->local_size; local_rank++) {
        struct dw_device_part *const part = &devices->parts[local_rank];

        if (part->import)
            dw_import_destroy(part->import, true);
        if (part->proxy)
            dw_proxy_destroy(part->proxy);
        part->import = NULL;
        part->proxy = NULL;
    }
}

int dw_devices_detach_together(struct dowel_team *team, struct dw_devices *devices)
{
    dw_devices_detach(devices);
    return devices ? dw_agree(team, 0) : 0;
}

void dw_devices_destroy(struct dw_devices *devices, bool in_use)
{
    dw_devices_detach(devices);
    if (devices && devices->offer && !in_use)
        dw_export_destroy(devices->offer);
    if (devices && devices->own && !in_use)
        dw_gpu_dealloc(devices->context, devices->own);
    free(devices);
}

static const struct dw_proxy *proxy_of(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    return gmem->devices->parts[part - gmem->parts].proxy;
}

/* One end is in the part. */
static int copy_bytes(const struct dowel_gmem *gmem, const struct dw_part *part, void *dst,
                      const void *src, size_t len)
{
    return proxy_of(gmem, part)
               ? dw_proxy_copy(proxy_of(gmem, part), dw_buffer_gpu(gmem), dst, src, len)
               : dw_gpu_copy(gmem->devices->gpu, dst, src, len);
}

/* The word goes to the host and back. */
static int change_word(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                       struct dw_change change, int64_t *old)
{
    char *const address = dw_part_bytes(gmem, part, offset);
    int64_t words[2] = {0};

    if (!dw_part_on_device(gmem, part)) {
        *old = dw_change_apply(address, change);
        return 0;
    }

    const int err = copy_bytes(gmem, part, words, address, change.size);

    words[1] = words[0];
    *old = dw_change_apply(&words[1], change);
    return err || words[1] == words[0] ? err
                                       : copy_bytes(gmem, part, address, &words[1], change.size);
}

static int change_by_sum(const struct dowel_gmem *gmem, const struct dw_part *part,
                         const struct dw_sum *sum, uint64_t offset, const char *element)
{
    const struct dw_change change = dw_change_of_sum(sum, element);
    int64_t old;
    const int err = change_word(gmem, part, offset, change, &old);

    if (!err && sum->operands.before)
        dw_integer_store(sum->operands.before, change.size, old);
    return err;
}

int dw_device_add(const struct dowel_gmem *gmem, const struct dw_part *part,
                  const struct dw_sum *sum, char *dst, const char *src, size_t len)
{
    _Static_assert(DW_GPU_ADD_MAX / DW_CHUNK >= 1, "a chunk must fit in one launch"); // NOLINT

    const struct dw_proxy *const proxy = proxy_of(gmem, part);

    if (sum->is_atomic)
        return change_by_sum(gmem, part, sum,
                             (uint64_t)(dst - dw_part_bytes(gmem, part, part->start)) + part->start,
                             src);
    if (!proxy)
        return dw_gpu_add(gmem->devices->gpu, gmem->kernels, dst, src, len, sum->type,
                          sum->scaled ? sum->scale : NULL);

    char *const totals = malloc(2 * len);
    int err = totals ? dw_bytes_copy(gmem, totals + len, src, len)
                     : dw_fail_alloc("a copy of device memory");

    if (!err && !(err = dw_proxy_copy(proxy, NULL, totals, dst, len))) {
        sum->add(totals, totals + len, len, sum->scale);
        err = dw_proxy_copy(proxy, NULL, dst, totals, len);
    }
    free(totals);
    return err;
}

bool dw_devices_allow_rma(const struct dowel_gmem *gmem, const struct dw_part *part,
                          const void *buf)
{
    struct dw_allocation allocation;

    return !gmem->devices->on_device[part->rank] &&
           (!gmem->context ||
            (dw_allocation_at((uintptr_t)buf, &allocation) == 0 && !allocation.kind));
}

static int copy_series(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    char *const start = dw_part_bytes(t->gmem, part, series.offset);
    int err = 0;

    for (uint64_t i = 0; !err && i < series.count; i++) {
        char *const global = start + i * series.global_stride;
        char *const buf = series.buf + i * series.local_stride;

        err =
            dw_gmem_aliases(t->gmem, series.offset + i * series.global_stride, buf, series.len)
                ? dw_transfer_aliased(t, series.offset + i * series.global_stride, buf, series.len)
            : t->kind == DW_GET ? copy_bytes(t->gmem, part, buf, global, series.len)
                                : copy_bytes(t->gmem, part, global, buf, series.len);
    }
    return err;
}

const struct dw_part_ops dw_device_part_ops = {
    .copy = copy_series,
    .change_guarded = change_word,
    DW_NEAR_PART_OPS,
};
