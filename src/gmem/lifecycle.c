/* Create, resize and destroy. */
#include "gmem/lifecycle.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "coll/collective.h"
#include "gmem/counters.h"
#include "gmem/part/attached.h"
#include "gmem/part/device.h"
#include "gmem/table.h"
#include "gmem/view.h"
#include "job/room.h"
#include "os/cancel.h"
#include "util/alloc.h"
#include "util/error.h"
#include "util/opts.h"

static struct dowel_gmem *gmem_of(struct dw_child *child)
{
    return DW_CONTAINER(child, struct dowel_gmem, child);
}

static int check_idle(struct dw_child *child)
{
    struct dowel_gmem *const gmem = gmem_of(child);
    uint64_t counts[DW_COUNTERS];

    dw_gmem_settle(gmem);
    dw_counters_sum(gmem, counts);
    if (counts[DW_OBTAINS] == counts[DW_RELEASES])
        return 0;
    return dw_fail(-EBUSY, "\"%s\" still has open views (%" PRIu64 "); release them first",
                   gmem->name, counts[DW_OBTAINS] - counts[DW_RELEASES]);
}

void dw_gmem_free(struct dowel_gmem *gmem)
{
    dw_remote_destroy(gmem);
    dw_attached_free(gmem->attached);
    dw_requests_destroy(&gmem->requests);
    dw_counters_close(gmem);
    free(gmem->private_parts);
    free(gmem);
}

void dw_gmem_discard(struct dowel_gmem *gmem)
{
    dw_stragglers_close(gmem);
    dw_remote_close(gmem, false);
    dw_devices_destroy(gmem->devices, false);
    dw_gmem_free(gmem);
}

/* Unmap the parts, and free the block except for the bytes that it shares with kept. */
static void uninstall(struct dowel_gmem *gmem, struct dw_block kept)
{
    /* On a broken team the others may still use the block, so it must keep its contents. Those on
     * other nodes reach it through this process's mapping. */
    const bool broken = dw_team_broken(gmem->team);

    if (gmem->attached && gmem->peers_mapped)
        dw_attached_withdraw(gmem);
    dw_remote_close(gmem, broken && !gmem->attached);
    dw_devices_destroy(gmem->devices, broken);
    gmem->devices = NULL;
    if (!broken)
        dw_block_drop(gmem->team->job, gmem->block, kept);
    dw_table_unmap_peers(gmem);
    if (!gmem->attached && gmem->own_part.data && !(broken && gmem->remote))
        dw_block_unmap(gmem->team, gmem->team->rank, gmem->own_part.data - 1);
    dw_room_forget_tables(gmem->team->job, gmem->page_tables);
}

static int flush(struct dw_child *child)
{
    return gmem_of(child)->attached ? dw_gmem_flush_unreported(gmem_of(child)) : 0;
}

static void detach(struct dw_child *child)
{
    dw_stragglers_close(gmem_of(child));
    dw_devices_detach(gmem_of(child)->devices);
    dw_table_unmap_peers(gmem_of(child));
}

static void dispose(struct dw_child *child)
{
    struct dowel_gmem *const gmem = gmem_of(child);

    dw_list_remove(&child->link);
    dw_stragglers_close(gmem);
    dw_counters_retire(gmem);
    uninstall(gmem, (struct dw_block){0});
    dw_common_release(gmem->team, gmem->table);
    dw_gmem_free(gmem);
}

int dw_gmem_new(struct dowel_team *team, const struct dowel_gmem_opts *given,
                struct dowel_gmem **handle)
{
    struct dowel_gmem_opts opts;
    int err = dw_opts_copy(&opts, sizeof(opts), given);

    if (err)
        return err;

    struct dowel_gmem *const gmem = dw_alloc_lines(sizeof(*gmem));

    if (!gmem)
        return dw_fail_alloc("a global memory's handle");
    err = dw_counters_open(gmem);
    if (err) {
        free(gmem);
        return err;
    }
    gmem->team = team;
    gmem->node = &team->job->node;
    gmem->kernels = team->kernels;
    gmem->remote_ops = &dw_remote_part_ops;
    gmem->id = team->children_ever;
    gmem->child = (struct dw_child){
        .check_idle = check_idle, .flush = flush, .detach = detach, .dispose = dispose};
    gmem->locks.team = team;
    dw_requests_init(&gmem->requests, team->stats->wanted);
    if (opts.name)
        snprintf(gmem->name, sizeof(gmem->name), "%s", opts.name);
    else
        snprintf(gmem->name, sizeof(gmem->name), "gmem %" PRIu64, gmem->id);
    *handle = gmem;
    gmem->flags = opts.flags;
    err = dw_devices_choose(&opts, &gmem->context);
    return err ? err : dw_view_prepare();
}

/* New parts for all ranks. */
struct new_parts {
    struct dw_placed placed;
    struct dw_devices *devices;
    struct dw_offer offer;
};

/* The steps after every rank has its block. */
static int open_parts(struct dowel_gmem *gmem, struct new_parts *next)
{
    struct dowel_team *const team = gmem->team;
    char *const block = next->placed.bases[team->local_rank];
    int err = dw_devices_create(team, next->placed.by_rank, gmem->context, &next->devices);

    if (err || !team->hierarchy)
        return err;

    const uint64_t exposed = gmem->flags & DOWEL_GMEM_ON_DEVICE ? 0 : next->placed.own.asked;

    next->offer.contacts = next->placed.extra;
    err = dw_remote_offer(gmem, exposed ? block + dw_part_header(exposed) : NULL, exposed,
                          &next->offer);
    /* Only a broken team gets here with devices. */
    if (err)
        dw_devices_destroy(next->devices, true);
    return err;
}

/* gmem may be NULL if err is not 0. */
static int place(struct dowel_team *team, struct dowel_gmem *gmem, int err, uint64_t size,
                 const struct dw_block *old, struct new_parts *next)
{
    const uint32_t flags =
        err ? 0 : gmem->flags & (DOWEL_GMEM_ON_DEVICE | DOWEL_GMEM_DEVICE_BUFFERS);
    const uint64_t shared = flags & DOWEL_GMEM_ON_DEVICE ? 0 : dw_round_up(size, DW_LINE);
    const struct dw_placement wanted = {.asked = size,
                                        .block.len = dw_part_header(size) + shared,
                                        .order = (int32_t)flags,
                                        .common.len = dw_table_bytes(team)};

    *next = (struct new_parts){0};
    if (!err && team->hierarchy && !gmem->remote)
        err = dw_remote_create(gmem, &dw_server_ops);
    if (!err)
        err = dw_table_prepare(gmem, team->local_size);
    err = dw_place(team, err, wanted, old, team->hierarchy ? sizeof(*next->offer.contacts) : 0,
                   &next->placed);
    if (!err && gmem && (err = open_parts(gmem, next)))
        dw_unplace(team, old ? *old : (struct dw_block){0}, &next->placed);
    return err;
}

static void install(struct dowel_gmem *gmem, const struct new_parts *next)
{
    const struct dowel_team *const team = gmem->team;

    gmem->devices = next->devices;
    /* Statistics cost the inline paths nothing, since they time what goes through the tables. */
    gmem->inline_paths = !gmem->context && !team->stats->wanted;
    gmem->all_direct =
        gmem->inline_paths && !gmem->remote && !(next->devices && next->devices->any_near);
    gmem->block = next->placed.own.block;
    gmem->page_tables = next->placed.page_tables;
    dw_table_open(gmem, &next->placed);
    if (team->hierarchy && team->local_rank == 0)
        dw_table_fill(gmem, next->placed.by_rank, next->offer.contacts);
    dw_remote_open(gmem, &next->offer);
}

static int create(struct dowel_team *team, size_t local_size, const struct dowel_gmem_opts *opts,
                  struct dowel_gmem **gmem)
{
    struct dowel_gmem *created = NULL;
    struct new_parts next;
    const int unready = gmem ? dw_gmem_new(team, opts, &created) : dw_fail_null("gmem");
    int err = place(team, created, unready, local_size, NULL, &next);

    if (err || unready) {
        if (created)
            dw_gmem_free(created);
        return err;
    }
    install(created, &next);
    dw_list_append(&team->children, &created->child.link);
    team->children_ever++;
    /* No request may reach an owner before it has installed its part, and its node the table. */
    err = team->hierarchy ? dw_agree(team, 0) : 0;
    dw_placed_close(team, &next.placed);
    if (err) {
        dispose(&created->child);
        return err;
    }
    *gmem = created;
    return 0;
}

int dowel_gmem_create(struct dowel_team *team, size_t local_size,
                      const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem)
{
    DW_NO_CANCEL();
    int err = dw_call_begin(team, 0, DW_CALL_CREATE, 0);

    if (err)
        return dw_report(__func__, err);

    const uint64_t began = dw_stats_begin(team->stats);

    err = create(team, local_size, opts, gmem);
    dw_stats_end(team->stats, DW_STAT_ALLOCATION, began, 1, err ? 0 : local_size);
    return dw_report(__func__, err);
}

/* Views come first: a flush could otherwise wait for one whose holder is waiting here. Unless
 * unlinked is NULL, it takes an error that only a missing link has caused, and the team goes on. */
static int quiesce(struct dowel_gmem *gmem, enum dw_call_kind kind, int *unlinked)
{
    int err = dw_team_agree_idle(gmem->team, kind | gmem->id << 8, check_idle(&gmem->child));

    if (err)
        return err;
    err = dw_gmem_flush(gmem);
    if (unlinked && err == -ECONNRESET && dw_team_find_unlinked(gmem->team) >= 0 &&
        dw_team_find_dead(gmem->team) < 0) {
        *unlinked = err;
        err = 0;
    }
    err = dw_agree(gmem->team, err);
    dw_requests_forget_failures(&gmem->requests);
    return err;
}

static int resize(struct dowel_gmem *gmem, size_t local_size)
{
    struct dowel_team *const team = gmem->team;
    const struct dw_common old_table = gmem->table;
    struct new_parts next;

    if (gmem->sharing)
        return dw_sharing_refuse(gmem, "resize it", "its owner can share another range");
    if (gmem->attached)
        return dw_fail(-ENOTSUP,
                       "\"%s\" is attached to memory that the program owns, which Dowel "
                       "cannot resize; destroy it, and attach the new range",
                       gmem->name);

    int err = quiesce(gmem, DW_CALL_RESIZE, NULL);

    if (err)
        return err;
    err = place(team, gmem, 0, local_size, &gmem->block, &next);
    /* An agreement that breaks here may have succeeded on others, which then free their old parts.
     */
    if (err == -ECONNRESET || err == -EPROTO)
        dw_counters_refuse(gmem, err);
    if (err)
        return err;
    /* If this breaks the team, so does the last step. */
    dw_devices_detach_together(team, gmem->devices);
    uninstall(gmem, next.placed.own.block);
    dw_block_zero(team->job, next.placed.own.block, next.placed.bases[team->local_rank]);
    install(gmem, &next);
    err = dw_agree(team, 0);
    if (err)
        dw_counters_refuse(gmem, err);
    /* It still serves those for whom this succeeded, and tells its sizes. The rank that was to fill
     * its table may be dead. */
    if (err && team->hierarchy)
        dw_table_fill(gmem, next.placed.by_rank, next.offer.contacts);
    dw_common_release(team, old_table);
    dw_placed_close(team, &next.placed);
    return err;
}

int dowel_gmem_resize(struct dowel_gmem *gmem, size_t local_size)
{
    DW_NO_CANCEL();
    int err = gmem ? dw_team_check(gmem->team) : dw_fail_null("gmem");

    if (err)
        return dw_report(__func__, err);

    struct dw_stats *const stats = gmem->team->stats;
    const uint64_t began = dw_stats_begin(stats);

    err = resize(gmem, local_size);
    dw_stats_end(stats, DW_STAT_ALLOCATION, began, 1, err ? 0 : local_size);
    return dw_report(__func__, err);
}

/* The node's first rank frees the list of parts, so the others must have done with it. */
static int leave_table(struct dowel_gmem *gmem)
{
    dw_table_unmap_peers(gmem);
    return dw_barrier_local(gmem->team);
}

static int destroy(struct dowel_gmem *gmem)
{
    int unlinked = 0;
    int err = quiesce(gmem, DW_CALL_DESTROY, &unlinked);

    if (!err && !gmem->attached)
        err = dw_devices_detach_together(gmem->team, gmem->devices);
    if (!err && (gmem->attached || dw_table_may_be_shared(gmem->team)))
        err = leave_table(gmem);
    /* A flush may have met the death of a rank before the team did. */
    if (err == -ECONNRESET && !dw_team_broken(gmem->team))
        dw_team_break(gmem->team, DW_SOMEBODY_DIED);
    /* The error alone must tell whether the handle is gone. */
    if (err && err != -EBUSY && err != -ECONNRESET && dw_team_broken(gmem->team))
        err = dw_team_failure(gmem->team);
    if (!err || err == -ECONNRESET || (err == -EPROTO && dw_team_broken(gmem->team)))
        dispose(&gmem->child);
    return err ? err : unlinked;
}

int dowel_gmem_destroy(struct dowel_gmem *gmem)
{
    DW_NO_CANCEL();
    int err = gmem ? dw_team_check(gmem->team) : dw_fail_null("gmem");

    if (err)
        return dw_report(__func__, err);
    if (gmem->sharing)
        return dw_report(__func__, dw_sharing_destroy(gmem));

    struct dw_stats *const stats = gmem->team->stats;
    const uint64_t began = dw_stats_begin(stats);

    err = destroy(gmem);
    dw_stats_end(stats, DW_STAT_ALLOCATION, began, 1, 0);
    return dw_report(__func__, err);
}
