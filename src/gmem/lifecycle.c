/* Create, resize and destroy. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/opts.h"
#include "gmem/place.h"
#include "gmem/thread.h"
#include "gmem/view.h"
#include "transport/shm/meet.h"

static struct dowel_gmem *gmem_of(struct dw_tenant *tenant)
{
    return DW_CONTAINER(tenant, struct dowel_gmem, tenant);
}

static int check_idle(struct dw_tenant *tenant)
{
    const struct dowel_gmem *const gmem = gmem_of(tenant);
    uint64_t counts[DW_COUNTERS];

    dw_tallies_sum(gmem, counts);
    if (counts[DW_OBTAINS] == counts[DW_RELEASES])
        return 0;
    return dw_fail(-EBUSY, "\"%s\" still has open views (%" PRIu64 "); release them first",
                   gmem->name, counts[DW_OBTAINS] - counts[DW_RELEASES]);
}

static void free_handle(struct dowel_gmem *gmem)
{
    dw_pending_destroy(&gmem->pending);
    dw_tallies_close(gmem);
    free(gmem);
}

static void evict(struct dw_tenant *tenant)
{
    struct dowel_gmem *const gmem = gmem_of(tenant);
    const struct dw_placement placement = {gmem->parts, gmem->block};

    dw_team_dismiss(tenant);
    dw_placement_free(gmem->team, &placement, (struct dw_block){0});
    free_handle(gmem);
}

static int new_handle(struct dowel_team *team, const struct dowel_gmem_opts *given,
                      struct dowel_gmem **handle)
{
    struct dowel_gmem_opts opts;
    int err = dw_opts_copy(&opts, sizeof(opts), given);

    if (err)
        return err;

    struct dowel_gmem *const gmem = calloc(1, sizeof(*gmem));

    if (!gmem)
        return dw_fail_alloc("a global memory's handle");
    err = dw_tallies_open(gmem);
    if (err) {
        free(gmem);
        return err;
    }
    gmem->team = team;
    gmem->kernels = team->kernels;
    gmem->id = team->tenants_ever;
    gmem->tenant = (struct dw_tenant){.check_idle = check_idle, .evict = evict};
    dw_pending_init(&gmem->pending);
    if (opts.name)
        snprintf(gmem->name, sizeof(gmem->name), "%s", opts.name);
    else
        snprintf(gmem->name, sizeof(gmem->name), "gmem %" PRIu64, gmem->id);
    *handle = gmem;

    return dw_view_prepare();
}

static void move_in(struct dowel_gmem *gmem, const struct dw_placement *placement)
{
    __extension__ typedef unsigned __int128 wide;
    const uint64_t nranks = (uint64_t)gmem->team->node.size;
    const uint64_t total = placement->parts[nranks].start;

    gmem->parts = placement->parts;
    gmem->block = placement->block;
    gmem->total = total;
    /* Rounded up, so that a part's first byte is guessed right. At worst that guesses the empty
     * part at the end. */
    gmem->reciprocal = total > nranks ? (uint64_t)(((wide)nranks << 64) / total) + 1 : 0;
}

int dowel_gmem_create(struct dowel_team *team, size_t local_size,
                      const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem)
{
    struct dowel_gmem *created = NULL;
    struct dw_placement placement;
    int err = dw_team_check(team);

    if (err)
        return dw_report(__func__, err);

    const int unready = gmem ? new_handle(team, opts, &created) : dw_fail_null("gmem");

    err = dw_place(team, DW_TOPIC_CREATE, unready, local_size, NULL, &placement);
    if (err || unready) {
        if (created)
            free_handle(created);
        return dw_report(__func__, err);
    }
    move_in(created, &placement);
    dw_team_admit(team, &created->tenant);
    *gmem = created;
    return 0;
}

/* Views come first: a flush could otherwise wait for one whose holder is waiting here. */
static int quiesce(struct dowel_gmem *gmem, uint64_t topic)
{
    const int err = dw_meet(&gmem->team->node, topic, check_idle(&gmem->tenant));

    return err ? err : dw_meet(&gmem->team->node, topic, dw_pending_flush(gmem));
}

static int resize(struct dowel_gmem *gmem, size_t local_size)
{
    struct dowel_team *const team = gmem->team;
    const uint64_t topic = dw_topic_of(DW_TOPIC_RESIZE, gmem->id);
    const struct dw_placement old = {gmem->parts, gmem->block};
    struct dw_placement placement;
    int err = quiesce(gmem, topic);

    if (!err)
        err = dw_place(team, topic, 0, local_size, &old.block, &placement);
    if (err)
        return err;
    dw_placement_free(team, &old, placement.block);
    dw_placement_zero(team, &placement);
    move_in(gmem, &placement);
    return dw_meet(&team->node, topic, 0);
}

int dowel_gmem_resize(struct dowel_gmem *gmem, size_t local_size)
{
    const int err = gmem ? dw_team_check(gmem->team) : dw_fail_null("gmem");

    return dw_report(__func__, err ? err : resize(gmem, local_size));
}

static int destroy(struct dowel_gmem *gmem)
{
    const int err = quiesce(gmem, dw_topic_of(DW_TOPIC_DESTROY, gmem->id));

    if (err && (err == -EBUSY || !dw_meet_broken(&gmem->team->node)))
        return err;

    /* Even on a broken team, an open view must stay good for its release. */
    const int busy = err ? check_idle(&gmem->tenant) : 0;

    if (busy)
        return busy;
    evict(&gmem->tenant);
    return err;
}

int dowel_gmem_destroy(struct dowel_gmem *gmem)
{
    const int err = gmem ? dw_team_check(gmem->team) : dw_fail_null("gmem");

    return dw_report(__func__, err ? err : destroy(gmem));
}
