/* The beginning and the end of a job. */
#include <stdlib.h>

#include "coll/hierarchy.h"
#include "job/job.h"
#include "job/stats.h"
#include "job/tables.h"
#include "os/cancel.h"
#include "os/fd.h"
#include "os/unix.h"
#include "pool/pool.h"
#include "util/error.h"
#include "util/log.h"
#include "util/opts.h"

/* The copy of a view up to this long takes no system call, even the first time. */
#define SMALL_VIEW (4 * DW_KIB)

static int read_settings(struct dowel_team *world)
{
    if (dw_log_threshold() < 0)
        return dw_fail(-EINVAL, "DOWEL_LOG is \"%s\"; use off, error or info", getenv("DOWEL_LOG"));

    const int err = dw_stats_open(&world->job->stats);

    return err ? err : dw_kernels_choose(&world->kernels);
}

static int open_pool(struct dw_job *job)
{
    void *block;
    const struct dowel_pool_opts opts = {.size = sizeof(opts), .flags = DOWEL_POOL_PRIVATE};
    int err = dw_pool_create(&opts, &job->pool);

    if (err)
        return err;
    job->pool->borrowed = true;
    err = dw_pool_join_others(job->pool);
    if (!err)
        err = dw_pool_alloc(job->pool, SMALL_VIEW, 0, &block);
    return err ? err : dowel_pool_free(job->pool, block);
}

static int furnish(struct dowel_team *world)
{
    struct dw_job *const job = world->job;
    int err = dw_cells_init(&job->cells, &job->node);

    if (!err)
        err = dw_heap_init(&job->heap, &job->node);
    if (!err)
        err = dw_heap_maps_init(&job->heap_maps, &job->node);
    if (!err && job->layout.spans)
        err = dw_job_reserve_tables(job);
    if (!err)
        err = open_pool(job);
    return err ? err : read_settings(world);
}

static struct dowel_team *team_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dowel_team, link);
}

void dw_job_close_transfers(struct dw_job *job)
{
    if (job->net)
        dw_net_stop(job->net);
    if (job->pool)
        dw_pool_destroy(job->pool);
    if (job->net)
        dw_net_free(job->net);
    dw_job_close_gpu(job);
}

static void leave(struct dw_job *job, bool orderly)
{
    /* Their other ranks may still be at work, and must not find this one's parts emptied. */
    for (struct dw_link *link = job->teams.next; !orderly && link != &job->teams; link = link->next)
        dw_team_abandon(team_at(link));
    while (!dw_list_empty(&job->teams))
        dw_team_free(team_at(job->teams.prev));
    dw_stats_print(&job->stats, job->boot.rank, job->net);
    dw_job_close_transfers(job);
    dw_heap_maps_destroy(&job->heap_maps);
    dw_heap_destroy(&job->heap);
    dw_cells_destroy(&job->cells);
    dw_node_leave(&job->node);
    dw_job_close_layout(job);
    dw_boot_close(&job->boot, orderly);
    free(job);
}

static void open_world(struct dowel_team *world, struct dw_job *job)
{
    const struct dw_layout *const layout = &job->layout;

    job->node.gives_up_on = dw_job_gives_up_on;
    job->node.ctx = job;
    dw_team_join(world, job);
    world->kernels = &dw_kernels_portable;
    world->is_world = true;
    for (int rank = 0; rank < job->boot.size; rank++) {
        const int local_rank = world->local_size;
        const bool here =
            local_rank < layout->nneighbours && layout->neighbours[local_rank] == rank;

        dw_team_add(world, rank, layout->leaders[rank],
                    here ? dw_node_world_control(&job->node, local_rank) : NULL, local_rank);
        world->members[rank].port = DW_FIRST_PORT;
    }
    dw_team_open(world);
}

/* Until all peer info are in, the launcher is the only way to tell of a failure. */
static int lay_out(struct dw_layout *layout, struct dw_boot *boot, int err, int *listener)
{
    struct dw_peer_info info;
    const int unwritten = dw_peer_info_fill(boot, &info);

    if (!err)
        err = unwritten;
    if (!err && boot->size > 1 && !info.apart)
        err = dw_unix_listen(info.socket, listener);
    return dw_layout_open(layout, boot, info, err);
}

static int find_node(struct dw_job *job, bool *laid_out)
{
    int listener = -1;
    int err = lay_out(&job->layout, &job->boot, 0, &listener);

    *laid_out = !err;
    if (!err)
        err = dw_node_join(&job->node, &job->layout, listener, job->boot.deadline);
    dw_close(&listener);
    return err;
}

static int assemble(struct dowel_team *world, struct dw_job *job)
{
    bool laid_out;
    int err = find_node(job, &laid_out);
    const bool joined = !err;

    if (joined) {
        open_world(world, job);
        err = furnish(world);
    }
    if (laid_out && job->layout.spans)
        err = dw_job_connect(job, world, err);
    dw_layout_trim(&job->layout);
    if (!joined || (err && job->layout.spans))
        return err;

    int lost = dw_call_begin(world, 0, DW_CALL_INIT, 0);

    if (!lost)
        lost = dw_world_locate(world);
    return lost ? lost : dw_agree(world, err);
}

/* A rank that lacks even these still tells the others. */
static int report_failure(struct dw_boot *boot, int err)
{
    struct dw_layout layout = {0};

    err = lay_out(&layout, boot, err, NULL);
    dw_layout_close(&layout);
    return err;
}

static int join(const struct dowel_init_opts *given, struct dowel_team **joined)
{
    struct dowel_init_opts opts;
    struct dowel_team *world = NULL;
    struct dw_boot boot;
    int err = joined ? dw_opts_copy(&opts, sizeof(opts), given) : dw_fail_null("world");

    if (!err)
        err = dw_boot_open(&boot, &opts);
    if (err)
        return err;

    struct dw_job *const job = calloc(1, sizeof(*job));
    const size_t size = (size_t)boot.size;

    err = job ? dw_team_create(size, dw_min(size, DW_NODE_MAX_RANKS), &world)
              : dw_fail_alloc("the job");
    if (err) {
        free(job);
        return report_failure(&boot, err);
    }
    job->boot = boot;
    pthread_mutex_init(&job->lock, NULL);
    dw_list_init(&job->teams);
    err = assemble(world, job);
    if (err) {
        if (!world->job)
            dw_team_free(world);
        job->stats.wanted = false;
        leave(job, false);
        return err;
    }
    dw_log(DOWEL_LOG_INFO, "rank %d of %d, through %s, with %s kernels%s%s%s", world->rank,
           world->size, boot.name, world->kernels->name, job->net ? "; between nodes, " : "",
           job->net ? dw_net_provider(job->net) : "",
           job->node.crowded ? "; there are more ranks than CPUs" : "");
    *joined = world;
    return 0;
}

int dowel_init(const struct dowel_init_opts *opts, struct dowel_team **world)
{
    DW_NO_CANCEL();
    return dw_report(__func__, join(opts, world));
}

/* Once all have agreed, one more meeting makes sure that all know it, and have let go of the
 * others' memory, before the first one goes. */
static void final_barrier(struct dowel_team *world)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    struct dw_job *const job = world->job;

    for (struct dw_link *link = job->teams.next; link != &job->teams; link = link->next)
        dw_team_detach_children(team_at(link));
    if (job->net)
        dw_net_expect_departures(job->net);
    dw_agree(world, 0);
    dw_error_swap(own_error);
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
    int lost = 0;

    for (struct dw_link *link = job->teams.next; !err && link != &job->teams; link = link->next) {
        const int failure = dw_team_flush_children(team_at(link));

        lost = failure ? failure : lost;
    }
    if (!err)
        final_barrier(world);
    if (err != -EBUSY)
        leave(job, !err);
    return err ? err : lost;
}

int dowel_finalize(struct dowel_team *world)
{
    DW_NO_CANCEL();
    const int err = dw_team_check(world);

    return dw_report(__func__, err ? err : finalize(world));
}
