/* Create, resize and destroy. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/opts.h"
#include "gmem/devices.h"
#include "gmem/remote.h"
#include "gmem/thread.h"
#include "gmem/view.h"
#include "team/collective.h"
#include "team/place.h"

static struct dowel_gmem *gmem_of(struct dw_tenant *tenant)
{
    return DW_CONTAINER(tenant, struct dowel_gmem, tenant);
}

static int check_idle(struct dw_tenant *tenant)
{
    const struct dowel_gmem *const gmem = gmem_of(tenant);
    uint64_t counts[DW_COUNTERS];

    dw_remote_settle(gmem);
    dw_tallies_sum(gmem, counts);
    if (counts[DW_OBTAINS] == counts[DW_RELEASES])
        return 0;
    return dw_fail(-EBUSY, "\"%s\" still has open views (%" PRIu64 "); release them first",
                   gmem->name, counts[DW_OBTAINS] - counts[DW_RELEASES]);
}

static void free_handle(struct dowel_gmem *gmem)
{
    dw_remote_destroy(gmem);
    dw_pending_destroy(&gmem->pending);
    dw_tallies_close(gmem);
    free(gmem);
}

static uint64_t stripes_for(uint64_t size)
{
    const uint64_t chunks = dw_min((size - 1) / DW_CHUNK + 1, DW_MAX_STRIPES);

    return dw_floor_pow2(2 * chunks - 1);
}

static uint64_t header_for(uint64_t size)
{
    return size ? (stripes_for(size) + 1) * DW_LINE : 0;
}

/* Unmap the parts, and free the block except for the bytes that it shares with kept. */
static void move_out(struct dowel_gmem *gmem, struct dw_block kept)
{
    /* On a broken team the others may still use the block, so it must keep its contents. Those on
     * other nodes reach it through this process's mapping. */
    const bool broken = dw_team_broken(gmem->team);

    dw_remote_close(gmem, broken);
    dw_devices_destroy(gmem->devices, broken);
    gmem->devices = NULL;
    if (!broken)
        dw_block_drop(gmem->team->job, gmem->block, kept);
    for (int rank = 0; rank < gmem->team->size; rank++)
        if (gmem->parts[rank].data && !(broken && gmem->remote && rank == gmem->team->rank))
            dw_block_unmap(gmem->team, rank, gmem->parts[rank].data - 1);
}

static void vacate(struct dw_tenant *tenant)
{
    dw_devices_vacate(gmem_of(tenant)->devices);
}

static void evict(struct dw_tenant *tenant)
{
    struct dowel_gmem *const gmem = gmem_of(tenant);

    dw_list_remove(&tenant->link);
    dw_tallies_bequeath(gmem);
    move_out(gmem, (struct dw_block){0});
    free_handle(gmem);
}

static int new_handle(struct dowel_team *team, const struct dowel_gmem_opts *given,
                      struct dowel_gmem **handle)
{
    struct dowel_gmem_opts opts;
    int err = dw_opts_copy(&opts, sizeof(opts), given);

    if (err)
        return err;

    struct dowel_gmem *const gmem =
        calloc(1, sizeof(*gmem) + ((size_t)team->size + 1) * sizeof(*gmem->parts));

    if (!gmem)
        return dw_fail_alloc("a global memory's handle");
    err = dw_tallies_open(gmem);
    if (err) {
        free(gmem);
        return err;
    }
    gmem->team = team;
    gmem->node = &team->job->node;
    gmem->kernels = team->kernels;
    gmem->id = team->tenants_ever;
    gmem->tenant = (struct dw_tenant){.check_idle = check_idle, .vacate = vacate, .evict = evict};
    dw_pending_init(&gmem->pending);
    if (opts.name)
        snprintf(gmem->name, sizeof(gmem->name), "%s", opts.name);
    else
        snprintf(gmem->name, sizeof(gmem->name), "gmem %" PRIu64, gmem->id);
    *handle = gmem;
    gmem->flags = opts.flags;
    err = dw_devices_choose(&opts, &gmem->context);
    if (!err)
        err = dw_remote_create(gmem);
    return err ? err : dw_view_prepare();
}

/* New parts for all ranks. */
struct premises {
    struct dw_site *sites;
    struct dw_devices *devices;
    struct dw_offer offer;
};

/* The steps after every rank has its block. */
static int furnish(struct dowel_gmem *gmem, struct premises *next)
{
    struct dowel_team *const team = gmem->team;
    const struct dw_site *const own = &next->sites[team->rank];
    int err = dw_devices_create(team, next->sites, gmem->context, &next->devices);

    if (err || !team->levels)
        return err;

    const uint64_t exposed = next->devices ? 0 : own->asked;

    err = dw_remote_offer(gmem, exposed ? own->base + header_for(exposed) : NULL, exposed,
                          &next->offer);
    /* Only a broken team gets here with devices. */
    if (err)
        dw_devices_destroy(next->devices, true);
    return err;
}

/* gmem may be NULL if err is not 0. */
static int place(struct dowel_team *team, struct dowel_gmem *gmem, int err, uint64_t size,
                 const struct dw_block *old, struct premises *next)
{
    const uint32_t flags = err ? 0 : gmem->flags;
    const uint64_t shared = flags & DOWEL_GMEM_ON_DEVICE ? 0 : dw_round_up(size, DW_LINE);
    const struct dw_site wish = {
        .asked = size, .block.len = header_for(size) + shared, .order = (int32_t)flags};

    *next = (struct premises){0};
    if (!err && team->levels) {
        next->offer.contacts = calloc((size_t)team->size, sizeof(*next->offer.contacts));
        err = next->offer.contacts ? 0 : dw_fail_alloc("the list of parts");
    }
    err = dw_place(team, err, wish, old, &next->sites);
    if (!err && gmem && (err = furnish(gmem, next)))
        dw_unplace(team, next->sites[team->rank].block, old ? *old : (struct dw_block){0},
                   next->sites);
    if (err)
        free(next->offer.contacts);
    return err;
}

/* Uses up the premises. */
static void move_in(struct dowel_gmem *gmem, const struct premises *next)
{
    struct dw_site *const sites = next->sites;
    __extension__ typedef unsigned __int128 wide;
    const uint64_t nranks = (uint64_t)gmem->team->size;
    uint64_t total = 0;

    for (size_t rank = 0; rank < nranks; rank++) {
        const uint64_t size = sites[rank].asked;

        gmem->parts[rank] =
            sites[rank].base
                ? (struct dw_part){total, size, next->devices ? 0 : size,
                                   sites[rank].base + header_for(size), stripes_for(size) - 1}
                : (struct dw_part){.start = total, .size = size};
        total += size;
    }
    gmem->parts[nranks].start = gmem->total = total;
    gmem->devices = next->devices;
    gmem->block = sites[gmem->team->rank].block;
    /* Rounded up, so that a part's first byte is guessed right. At worst that guesses the empty
     * part at the end. */
    gmem->reciprocal = total && total > nranks ? (uint64_t)(((wide)nranks << 64) / total) + 1 : 0;
    free(sites);
    dw_remote_open(gmem, &next->offer);
}

int dowel_gmem_create(struct dowel_team *team, size_t local_size,
                      const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem)
{
    struct dowel_gmem *created = NULL;
    struct premises next;
    int err = dw_call_begin(team, 0, DW_CALL_CREATE, 0);

    if (err)
        return dw_report(__func__, err);

    const int unready = gmem ? new_handle(team, opts, &created) : dw_fail_null("gmem");

    err = place(team, created, unready, local_size, NULL, &next);
    if (err || unready) {
        if (created)
            free_handle(created);
        return dw_report(__func__, err);
    }
    move_in(created, &next);
    dw_list_append(&team->tenants, &created->tenant.link);
    team->tenants_ever++;
    /* No request may reach an owner that has yet to move in. */
    if (team->levels && (err = dw_agree(team, 0))) {
        evict(&created->tenant);
        return dw_report(__func__, err);
    }
    *gmem = created;
    return 0;
}

/* Views come first: a flush could otherwise wait for one whose holder is waiting here. */
static int quiesce(struct dowel_gmem *gmem, enum dw_call_kind kind)
{
    int err = dw_team_agree_idle(gmem->team, kind | gmem->id << 8, check_idle(&gmem->tenant));

    if (err)
        return err;
    err = dw_agree(gmem->team, dw_pending_flush(gmem));
    dw_pending_forget_failures(&gmem->pending);
    return err;
}

static int resize(struct dowel_gmem *gmem, size_t local_size)
{
    struct dowel_team *const team = gmem->team;
    struct premises next;
    int err = quiesce(gmem, DW_CALL_RESIZE);

    if (!err)
        err = place(team, gmem, 0, local_size, &gmem->block, &next);
    if (err)
        return err;
    /* If this breaks the team, so does the last step. */
    dw_devices_vacate_together(team, gmem->devices);
    move_out(gmem, next.sites[team->rank].block);
    dw_block_zero(team->job, next.sites[team->rank].block, next.sites[team->rank].base);
    move_in(gmem, &next);
    return dw_agree(team, 0);
}

int dowel_gmem_resize(struct dowel_gmem *gmem, size_t local_size)
{
    const int err = gmem ? dw_team_check(gmem->team) : dw_fail_null("gmem");

    return dw_report(__func__, err ? err : resize(gmem, local_size));
}

static int destroy(struct dowel_gmem *gmem)
{
    int err = quiesce(gmem, DW_CALL_DESTROY);

    if (!err)
        err = dw_devices_vacate_together(gmem->team, gmem->devices);
    /* A flush may have met the death of a rank before the team did. */
    if (err == -ECONNRESET && !dw_team_broken(gmem->team))
        dw_team_break(gmem->team, DW_SOMEBODY_DIED);
    if (!err || (err != -EBUSY && dw_team_broken(gmem->team)))
        evict(&gmem->tenant);
    return err;
}

int dowel_gmem_destroy(struct dowel_gmem *gmem)
{
    const int err = gmem ? dw_team_check(gmem->team) : dw_fail_null("gmem");

    return dw_report(__func__, err ? err : destroy(gmem));
}
