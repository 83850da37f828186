#include "job/alone.h"

#include "os/load.h"
#include "pool/pool.h"
#include "util/alloc.h"
#include "util/error.h"

/* Its one member follows its one local rank. */
static struct dowel_team *create_team(struct dw_job *job)
{
    struct dowel_team *const team =
        dw_alloc_lines(sizeof(*team) + sizeof(*team->locals) + sizeof(*team->members));

    if (team) {
        team->members = (void *)&team->locals[1];
        dw_list_init(&team->children);
        dw_team_join(team, job);
    }
    return team;
}

int dw_alone_open(struct dowel_team **opened)
{
    struct dw_job *const job = calloc(1, sizeof(*job));
    struct dowel_team *const team = job ? create_team(job) : NULL;

    if (!team) {
        free(job);
        return dw_fail_alloc("an endpoint");
    }
    pthread_mutex_init(&job->lock, NULL);

    const struct dowel_pool_opts opts = {.size = sizeof(opts), .flags = DOWEL_POOL_PRIVATE};
    int err = dw_stay_loaded();

    if (!err)
        err = dw_node_open_alone(&job->node);
    if (!err)
        err = dw_kernels_choose(&team->kernels);
    if (!err)
        err = dw_pool_create(&opts, &job->pool);
    if (!err)
        err = dw_pool_join_others(job->pool);
    if (err) {
        dw_alone_close(team);
        return err;
    }
    dw_team_add(team, 0, 0, dw_node_world_control(&job->node, 0), 0);
    *opened = team;
    return 0;
}

void dw_alone_close(struct dowel_team *team)
{
    struct dw_job *const job = team->job;

    dw_job_close_transfers(job);
    dw_node_leave(&job->node);
    pthread_mutex_destroy(&job->lock);
    free(job);
    free(team);
}

struct dowel_team *dw_alone_peer_team(const struct dowel_team *own, int peer)
{
    struct dowel_team *const team = create_team(own->job);

    if (team) {
        team->kernels = own->kernels;
        team->rank = team->local_rank = -1;
        dw_team_add(team, peer, 0, NULL, 0);
    }
    return team;
}
