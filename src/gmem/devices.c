#include "gmem/devices.h"

#include <stdlib.h>

#include "gpu/add.h"
#include "gpu/export.h"
#include "gpu/import.h"
#include "gpu/station.h"
#include "team/collective.h"

int dw_devices_choose(const struct dowel_gmem_opts *opts, void **context)
{
    if (opts->flags > (DOWEL_GMEM_ON_DEVICE | DOWEL_GMEM_DEVICE_BUFFERS))
        return dw_fail(-EINVAL, "the flags %#x are not all DOWEL_GMEM_*", opts->flags);

    const int err = opts->flags ? dw_cuda_start() : 0;

    return err || !opts->flags ? err : dw_context_current(opts->device, context);
}

static bool on_device(const struct dw_site *site)
{
    return site->asked && (site->order & DOWEL_GMEM_ON_DEVICE);
}

static int set_up(struct dowel_team *team, const struct dw_site *sites, struct dw_devices *devices,
                  struct dowel_ticket *ticket)
{
    const struct dw_site *const own = &sites[team->rank];
    bool needed = own->order != 0;

    for (int seat = 0; seat < team->nseats; seat++)
        needed |= on_device(&sites[team->seats[seat].rank]);

    int err = needed ? dw_job_gpu(team->job, &devices->gpu) : 0;

    if (err || !on_device(own))
        return err;
    err = dw_gpu_alloc(devices->gpu, devices->context, own->asked, &devices->own);
    devices->parts[team->seat].bytes = devices->own;
    if (err || team->nseats == 1)
        return err;
    return dw_export_create(devices->gpu, devices->own, own->asked, ticket, &devices->offer);
}

/* Into this rank's own context if that reaches the device, since each context costs memory. */
static int import_part(const struct dw_devices *devices, const struct dowel_ticket *ticket,
                       struct dw_device_part *part)
{
    int err =
        dw_import_create(devices->gpu, ticket, sizeof(*ticket), devices->context, &part->import);

    if (err && devices->context)
        err = dw_import_create(devices->gpu, ticket, sizeof(*ticket), NULL, &part->import);
    if (!err)
        part->bytes = dowel_import_data(part->import, NULL);
    return err;
}

/* In contexts that the rank has anyway. */
static int warm_up(struct dw_job *job, const struct dw_devices *devices)
{
    struct dw_allocation any = {.context = devices->context};
    int err = 0;

    for (int seat = 0; !err && seat < devices->nseats; seat++) {
        const char *const bytes = devices->parts[seat].bytes;

        if (bytes && !(err = dw_gpu_prepare_sums(devices->gpu, bytes)) && !any.context)
            err = dw_device_allocation_of(bytes, 1, &any);
    }
    if (!err && any.context)
        dw_job_lock_pages(job, any.context);
    return err;
}

static int share(struct dowel_team *team, const struct dw_site *sites, struct dw_devices *devices,
                 struct dowel_ticket *tickets)
{
    int err = dw_allgather(team, &tickets[team->rank], tickets, sizeof(*tickets), sizeof(*tickets));

    if (err)
        return err;
    for (int seat = 0; !err && seat < team->nseats; seat++) {
        const int rank = team->seats[seat].rank;

        if (seat != team->seat && on_device(&sites[rank]))
            err = import_part(devices, &tickets[rank], &devices->parts[seat]);
    }
    return dw_agree(team, err ? err : warm_up(team->job, devices));
}

int dw_devices_create(struct dowel_team *team, const struct dw_site *sites, void *context,
                      struct dw_devices **created)
{
    bool any = false;

    for (int rank = 0; rank < team->size; rank++)
        any |= sites[rank].order != 0;
    *created = NULL;
    if (!any)
        return 0;

    struct dw_devices *const devices =
        calloc(1, sizeof(*devices) + (size_t)team->nseats * sizeof(*devices->parts));
    struct dowel_ticket *const tickets = calloc((size_t)team->size, sizeof(*tickets));
    int err;

    if (devices && tickets) {
        devices->context = context;
        devices->nseats = team->nseats;
        err = dw_agree(team, set_up(team, sites, devices, &tickets[team->rank]));
        if (!err && (err = share(team, sites, devices, tickets)))
            dw_devices_vacate_together(team, devices);
    } else {
        err = dw_agree(team, dw_fail_alloc("the list of devices"));
    }
    free(tickets);
    if (err)
        dw_devices_destroy(devices, dw_team_broken(team));
    else
        *created = devices;
    return err;
}

void dw_devices_vacate(struct dw_devices *devices)
{
    for (int seat = 0; devices && seat < devices->nseats; seat++) {
        if (devices->parts[seat].import)
            dw_import_destroy(devices->parts[seat].import, true);
        devices->parts[seat].import = NULL;
    }
}

int dw_devices_vacate_together(struct dowel_team *team, struct dw_devices *devices)
{
    dw_devices_vacate(devices);
    return devices ? dw_agree(team, 0) : 0;
}

void dw_devices_destroy(struct dw_devices *devices, bool in_use)
{
    dw_devices_vacate(devices);
    if (devices && devices->offer)
        dw_export_destroy(devices->offer);
    if (devices && devices->own && !in_use)
        dw_gpu_dealloc(devices->context, devices->own);
    free(devices);
}
