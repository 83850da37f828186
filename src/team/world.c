/* The beginning and the end of a job. */
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "base/opts.h"
#include "pool/pool.h"
#include "team/collective.h"

/* The copy of a view up to this long takes no system call, even the first time. */
#define SMALL_VIEW (4 * DW_KIB)

static int read_settings(struct dowel_team *world)
{
    if (dw_log_threshold() < 0)
        return dw_fail(-EINVAL, "DOWEL_LOG is \"%s\"; use off, error or info", getenv("DOWEL_LOG"));
    return dw_kernels_choose(&world->kernels);
}

static int open_pool(struct dw_job *job)
{
    void *block;
    int err = dw_pool_create(NULL, &job->pool);

    if (err)
        return err;
    job->pool->borrowed = true;
    err = dw_pool_alloc(job->pool, SMALL_VIEW, 0, &block);
    return err ? err : dowel_pool_free(job->pool, block);
}

/* A failure here is told to the other ranks, which by now can hear it. */
static int furnish(struct dowel_team *world)
{
    struct dw_job *const job = world->job;
    int err = dw_cells_init(&job->cells, &job->node);

    if (!err)
        err = dw_heap_init(&job->heap, &job->node);
    if (!err)
        err = dw_arenas_init(&job->arenas, &job->node);
    if (!err)
        err = open_pool(job);
    if (!err)
        err = read_settings(world);

    const int lost = dw_call_begin(world, 0, DW_CALL_INIT, 0);

    return lost ? lost : dw_agree(world, err);
}

static struct dowel_team *team_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dowel_team, link);
}

static void leave(struct dw_job *job, bool orderly)
{
    /* Their other ranks may still be at work, and must not find this one's parts emptied. */
    for (struct dw_link *link = job->teams.next; !orderly && link != &job->teams; link = link->next)
        dw_team_desert(team_at(link));
    while (!dw_list_empty(&job->teams))
        dw_team_free(team_at(job->teams.prev));
    if (job->pool)
        dw_pool_destroy(job->pool);
    dw_arenas_destroy(&job->arenas);
    dw_heap_destroy(&job->heap);
    dw_cells_destroy(&job->cells);
    dw_node_leave(&job->node);
    dw_boot_close(&job->boot, orderly);
    free(job);
}

static void open_world(struct dowel_team *world, struct dw_job *job)
{
    pthread_mutex_init(&job->lock, NULL);
    dw_list_init(&job->teams);
    world->job = job;
    world->kernels = &dw_kernels_portable;
    world->rank = job->node.rank;
    world->size = job->node.size;
    world->is_world = true;
    for (int rank = 0; rank < world->size; rank++)
        world->members[rank] = (struct dw_member){dw_node_desk(&job->node, rank), rank};
    dw_team_open(world);
}

static int join(const struct dowel_init_opts *given, struct dowel_team **joined)
{
    struct dowel_init_opts opts;
    struct dowel_team *world = NULL;
    struct dw_boot boot;
    struct dw_node node;
    int err = joined ? dw_opts_copy(&opts, sizeof(opts), given) : dw_fail_null("world");

    if (!err)
        err = dw_boot_open(&boot, &opts);
    if (err)
        return err;

    struct dw_job *const job = calloc(1, sizeof(*job));

    err = job ? dw_team_create(dw_min((size_t)boot.size, DW_NODE_MAX_RANKS), &world)
              : dw_fail_alloc("the job");
    err = dw_node_join(&node, &boot, err);
    if (err || !world) {
        if (world)
            dw_team_free(world);
        free(job);
        return err;
    }
    job->boot = boot;
    job->node = node;
    open_world(world, job);
    err = furnish(world);
    if (err) {
        leave(job, false);
        return err;
    }
    dw_log(DOWEL_LOG_INFO, "rank %d of %d, through %s, with %s kernels%s", world->rank, world->size,
           boot.name, world->kernels->name, node.crowded ? "; there are more ranks than CPUs" : "");
    *joined = world;
    return 0;
}

int dowel_init(const struct dowel_init_opts *opts, struct dowel_team **world)
{
    return dw_report(__func__, join(opts, world));
}

static int finalize(struct dowel_team *world)
{
    struct dw_job *const job = world->job;
    int busy = 0;

    if (!world->is_world)
        return dw_fail(-EINVAL, "this team is not the world; end it with dowel_team_destroy");
    for (struct dw_link *link = job->teams.next; link != &job->teams; link = link->next) {
        /* It is a call on every team, or a rank waiting in one of them would wait for ever. */
        if (team_at(link) != world) {
            dw_call_record(team_at(link), DW_CALL_FINALIZE, 0);
            dw_call_publish(team_at(link));
        }
        if (!busy)
            busy = dw_team_check_idle(team_at(link));
    }

    const int err = dw_team_agree_idle(world, DW_CALL_FINALIZE, busy);

    if (err != -EBUSY)
        leave(job, !err);
    return err;
}

int dowel_finalize(struct dowel_team *world)
{
    const int err = dw_team_check(world);

    return dw_report(__func__, err ? err : finalize(world));
}
