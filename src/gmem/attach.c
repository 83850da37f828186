/* A global memory over bytes that the ranks already have. */
#include <sys/mman.h>
#include <unistd.h>

#include "cache/mappings.h"
#include "coll/collective.h"
#include "gmem/lifecycle.h"
#include "gmem/part/device.h"
#include "gmem/table.h"
#include "gpu/driver.h"
#include "os/cancel.h"

/* Tells the call from a creation. */
enum { ATTACHING = 1 };

/* Without procfs, only a hole shows. */
int dw_host_range_check(char *addr, size_t len, bool *writable)
{
    const uintptr_t lo = (uintptr_t)addr;
    const size_t head = lo % (size_t)getpagesize();
    struct dw_extent extent;
    /* Or it would read the whole list of mappings, which each attached memory makes longer. */
    int err = dw_mappings_open();

    if (err)
        return err;
    err = len > UINTPTR_MAX - lo ? -EFAULT : dw_mappings_around(lo, lo + len, &extent);
    dw_mappings_close();
    *writable = err || extent.writable;
    if (err == -ENOSYS)
        err = msync(addr - head, head + len, MS_ASYNC) ? -EFAULT : 0;
    else if (!err && !extent.readable)
        return dw_fail(-EFAULT, "not all of the %zu bytes at %p can be read", len, (void *)addr);
    return err ? dw_fail(err, "not all of the %zu bytes at %p are mapped", len, (void *)addr) : 0;
}

static int check_host_range(char *addr, size_t len)
{
    bool writable;
    const int err = dw_host_range_check(addr, len, &writable);

    if (!err && !writable)
        return dw_fail(-EFAULT, "not all of the %zu bytes at %p can be both read and written", len,
                       (void *)addr);
    return err;
}

static int check_range(const struct dowel_gmem *gmem, char *addr, size_t len)
{
    struct dw_allocation allocation;

    if (!len)
        return 0;
    if (!addr)
        return dw_fail_null("addr");

    const int err = gmem->flags & DOWEL_GMEM_ON_DEVICE
                        ? dw_device_allocation_of(addr, len, &allocation)
                        : check_host_range(addr, len);

    /* A record has no room for a place beyond that. */
    if (!err && len > DW_NODE_HEAP_BYTES)
        return dw_fail(-ENOMEM, "a part of %zu bytes is more than any machine has", len);
    return err;
}

/* All that can fail on one rank alone, once the team has a network. */
static int prepare(struct dowel_gmem *gmem, char *addr, struct dw_attachment *own)
{
    struct dowel_team *const team = gmem->team;
    const bool on_device = own->size && gmem->flags & DOWEL_GMEM_ON_DEVICE;
    int err = dw_attached_create(gmem, dw_part_header(own->size));

    if (!err)
        err = dw_table_prepare(gmem, 1);
    if (!err && gmem->context)
        err = dw_devices_attach(team, gmem->context, on_device ? addr : NULL, &gmem->devices);
    if (err || team->size == 1 || (err = dw_remote_create(gmem, &dw_attached_server_ops)))
        return err;
    own->contact.port = gmem->remote->port;
    own->contact.flags = gmem->flags;
    if (own->size && !on_device)
        dw_attached_expose(gmem, own);
    return 0;
}

/* Get the node's block, and every rank's attachment in placed->extra. */
static int gather(struct dowel_team *team, int err, const struct dw_attachment *own,
                  struct dw_placed *placed)
{
    const uint64_t shared = dw_table_of_all_bytes(team) + dw_attached_shared_bytes(team);

    err = dw_place(team, err, (struct dw_placement){.common.len = team->local_rank ? 0 : shared},
                   NULL, sizeof(*own), placed);
    if (!err && (err = dw_allgather(team, own, placed->extra, sizeof(*own), sizeof(*own))))
        dw_unplace(team, (struct dw_block){0}, placed);
    return err;
}

static bool none_locks(const struct dowel_team *team, const struct dw_attachment *all)
{
    for (int rank = 0; rank < team->size; rank++)
        if (!(all[rank].contact.flags & DOWEL_GMEM_NO_LOCKS))
            return false;
    return true;
}

static void install(struct dowel_gmem *gmem, const struct dw_placed *placed, char *addr)
{
    struct dowel_team *const team = gmem->team;

    gmem->inline_paths = !gmem->context && !team->stats->wanted;
    gmem->page_tables = placed->page_tables;
    dw_attached_share(gmem, placed->common.base + dw_table_of_all_bytes(team));
    dw_table_open_attached(gmem, placed, gmem->flags & DOWEL_GMEM_ON_DEVICE ? NULL : addr);
    if (team->local_rank == 0)
        dw_table_fill_attached(gmem, placed->extra);
    if (gmem->remote) {
        gmem->remote->no_locks = none_locks(team, placed->extra);
        dw_port_enable(gmem->remote->net, gmem->remote->port, true);
    }
    dw_list_append(&team->children, &gmem->child.link);
    team->children_ever++;
}

static int attach(struct dowel_team *team, char *addr, size_t len,
                  const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem)
{
    struct dw_attachment own = {.size = len, .owner.address = len ? (uintptr_t)addr : 0};
    struct dowel_gmem *created = NULL;
    struct dw_placed placed;
    int err = gmem ? dw_gmem_new(team, opts, &created) : dw_fail_null("gmem");

    if (!err)
        err = check_range(created, addr, len);
    if (team->size > 1)
        err = dw_job_connect_node(team, err);
    /* It has failed on all ranks or on none. */
    if (!err && created)
        err = gather(team, prepare(created, addr, &own), &own, &placed);
    if (err || !created) {
        if (created)
            dw_gmem_discard(created);
        return err;
    }
    install(created, &placed, addr);
    /* No request may reach an owner before it has installed its part, and its node the table. */
    err = dw_agree(team, 0);
    /* Others may have begun all the same, and the rank that was to fill the table may be dead. */
    if (err)
        dw_table_fill_attached(created, placed.extra);
    dw_placed_close(team, &placed);
    if (err)
        created->child.dispose(&created->child);
    else
        *gmem = created;
    return err;
}

int dowel_gmem_attach(struct dowel_team *team, void *addr, size_t len,
                      const struct dowel_gmem_opts *opts, struct dowel_gmem **gmem)
{
    DW_NO_CANCEL();
    int err = dw_call_begin(team, 0, DW_CALL_CREATE, ATTACHING);

    if (err)
        return dw_report(__func__, err);

    const uint64_t began = dw_stats_begin(team->stats);

    err = attach(team, addr, len, opts, gmem);
    dw_stats_end(team->stats, DW_STAT_ALLOCATION, began, 1, 0);
    return dw_report(__func__, err);
}
