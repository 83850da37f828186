/* The beginning and the end of a job. */
#include <stdlib.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/opts.h"
#include "base/unix.h"
#include "pool/pool.h"
#include "team/levels.h"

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
    int err = dw_pool_create(NULL, &job->pool);

    if (err)
        return err;
    job->pool->borrowed = true;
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
        err = dw_arenas_init(&job->arenas, &job->node);
    if (!err)
        err = open_pool(job);
    return err ? err : read_settings(world);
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
    dw_stats_print(&job->stats, job->boot.rank, job->net ? dw_net_cache(job->net) : NULL);
    if (job->net)
        dw_net_stop(job->net);
    if (job->pool)
        dw_pool_destroy(job->pool);
    if (job->net)
        dw_net_free(job->net);
    dw_job_close_gpu(job);
    dw_arenas_destroy(&job->arenas);
    dw_heap_destroy(&job->heap);
    dw_cells_destroy(&job->cells);
    dw_node_leave(&job->node);
    dw_layout_close(&job->layout);
    dw_boot_close(&job->boot, orderly);
    free(job);
}

static void open_world(struct dowel_team *world, struct dw_job *job)
{
    const struct dw_layout *const layout = &job->layout;

    world->job = job;
    world->kernels = &dw_kernels_portable;
    world->is_world = true;
    for (int rank = 0; rank < job->boot.size; rank++) {
        const int seat = world->nseats;
        const bool here = seat < layout->nneighbours && layout->neighbours[seat] == rank;

        dw_team_add(world, rank, here ? dw_node_desk(&job->node, seat) : NULL, seat);
        world->members[rank].port = DW_FIRST_PORT;
    }
    dw_team_open(world);
}

/* Until all cards are in, the launcher is the only way to tell of a failure. */
static int find_node(struct dw_job *job, int err, bool *laid_out)
{
    struct dw_card card;
    int listener = -1;
    const int unwritten = dw_card_write(&job->boot, &card);

    if (!err)
        err = unwritten;
    if (!err && job->boot.size > 1 && !card.apart)
        err = dw_unix_listen(card.socket, &listener);
    err = dw_layout_open(&job->layout, &job->boot, card, err);
    *laid_out = !err;
    if (!err)
        err = dw_node_join(&job->node, &job->layout, listener, job->boot.deadline);
    dw_close(&listener);
    return err;
}

static int reach_other_nodes(struct dowel_team *world, struct dw_job *job, int err)
{
    err = dw_net_open(&job->boot, &job->layout, job->pool, job->node.crowded, err, &job->net);
    if (!err)
        err = dw_levels_create(world);
    if (err) {
        dw_levels_destroy(world);
        return err;
    }
    dw_levels_open(world);
    return dw_net_start(job->net);
}

static int assemble(struct dowel_team *world, struct dw_job *job)
{
    bool laid_out;
    int err = find_node(job, 0, &laid_out);
    const bool seated = !err;

    if (seated) {
        open_world(world, job);
        err = furnish(world);
    }
    if (laid_out && job->layout.spans)
        err = reach_other_nodes(world, job, err);
    dw_layout_trim(&job->layout);
    if (!seated || (err && job->layout.spans))
        return err;

    const int lost = dw_call_begin(world, 0, DW_CALL_INIT, 0);

    return lost ? lost : dw_agree(world, err);
}

/* A rank that lacks even these still tells the others. */
static int excuse(const struct dw_boot *boot, int err)
{
    struct dw_job stand_in = {.boot = *boot};
    bool laid_out;

    err = find_node(&stand_in, err, &laid_out);
    dw_layout_close(&stand_in.layout);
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
        return excuse(&boot, err);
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
    return dw_report(__func__, join(opts, world));
}

/* Once all have agreed, one more meeting makes sure that all know it, and have let go of the
 * others' memory, before the first one goes. */
static void bid_farewell(struct dowel_team *world)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    struct dw_job *const job = world->job;

    for (struct dw_link *link = job->teams.next; link != &job->teams; link = link->next)
        dw_team_vacate_tenants(team_at(link));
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

    if (!err)
        bid_farewell(world);
    if (err != -EBUSY)
        leave(job, !err);
    return err;
}

int dowel_finalize(struct dowel_team *world)
{
    const int err = dw_team_check(world);

    return dw_report(__func__, err ? err : finalize(world));
}
