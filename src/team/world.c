/* The beginning and the end of a job. */
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "base/opts.h"
#include "team/team.h"
#include "transport/shm/meet.h"

static int read_settings(struct dowel_team *team)
{
    if (dw_log_threshold() < 0)
        return dw_fail(-EINVAL, "DOWEL_LOG is \"%s\"; use off, error or info", getenv("DOWEL_LOG"));
    return dw_kernels_choose(&team->kernels);
}

/* A failure here is told to the other ranks, which by now can hear it. */
static int furnish(struct dowel_team *team)
{
    int err = dw_cells_init(&team->cells, &team->node);

    if (!err)
        err = dw_heap_init(&team->heap, &team->node);
    if (!err)
        err = dw_arenas_init(&team->arenas, &team->node);
    if (!err)
        err = read_settings(team);
    return dw_meet(&team->node, DW_TOPIC_INIT, err);
}

static void leave(struct dowel_team *team, bool orderly)
{
    while (team->tenants)
        team->tenants->evict(team->tenants);
    dw_arenas_destroy(&team->arenas);
    dw_heap_destroy(&team->heap);
    dw_cells_destroy(&team->cells);
    dw_node_leave(&team->node);
    dw_boot_close(&team->boot, orderly);
    free(team);
}

static int join(const struct dowel_init_opts *given, struct dowel_team **world)
{
    struct dowel_init_opts opts;
    int err = world ? dw_opts_copy(&opts, sizeof(opts), given) : dw_fail_null("world");

    if (err)
        return err;

    struct dw_boot boot;
    struct dw_node node;

    err = dw_boot_open(&boot, &opts);
    if (err)
        return err;

    struct dowel_team *const team = calloc(1, sizeof(*team));

    err = dw_node_join(&node, &boot, team ? 0 : dw_fail_alloc("the team"));
    if (err || !team) {
        free(team);
        return err;
    }
    team->boot = boot;
    team->node = node;
    err = furnish(team);
    if (err) {
        leave(team, false);
        return err;
    }
    dw_log(DOWEL_LOG_INFO, "rank %d of %d, through %s, with %s kernels%s", team->node.rank,
           team->node.size, team->boot.name, team->kernels->name,
           team->node.crowded ? "; there are more ranks than CPUs" : "");
    *world = team;
    return 0;
}

int dowel_init(const struct dowel_init_opts *opts, struct dowel_team **world)
{
    return dw_report(__func__, join(opts, world));
}

int dowel_finalize(struct dowel_team *world)
{
    int busy = 0;
    int err = dw_team_check(world);

    if (err)
        return dw_report(__func__, err);
    for (struct dw_tenant *tenant = world->tenants; tenant && !busy; tenant = tenant->next)
        busy = tenant->check_idle(tenant);

    err = dw_meet(&world->node, DW_TOPIC_FINALIZE, busy);
    /* Even on a broken team, an open view must stay good for its release. */
    if (busy && err != -EBUSY)
        err = dw_fail(-EBUSY, "the team is broken, and this rank has yet to release its views");
    if (err != -EBUSY)
        leave(world, !err);
    return dw_report(__func__, err);
}
