/* A team's place in its job, and the objects that end with it. */
#include <stdlib.h>

#include "coll/hierarchy.h"
#include "job/room.h"

void dw_team_join(struct dowel_team *team, struct dw_job *job)
{
    team->job = job;
    team->node = &job->node;
    team->net = job->net;
    team->idle_hook = &job->boot.idle_hook;
    team->stats = &job->stats;
    team->localities = job->localities;
}

void dw_team_open(struct dowel_team *team)
{
    dw_trees_build(team);
    dw_banks_lay_out(team->banks, dw_own_control(team)->slots);
    pthread_mutex_lock(&team->job->lock);
    team->net = team->job->net;
    dw_list_append(&team->job->teams, &team->link);
    pthread_mutex_unlock(&team->job->lock);
}

static struct dw_child *child_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_child, link);
}

int dw_team_check_idle(struct dowel_team *team)
{
    int err = 0;

    for (struct dw_link *link = team->children.next; !err && link != &team->children;
         link = link->next)
        err = child_at(link)->check_idle(child_at(link));
    return err;
}

int dw_team_flush_children(struct dowel_team *team)
{
    int result = 0;

    for (struct dw_link *link = team->children.next; link != &team->children; link = link->next) {
        const int err = child_at(link)->flush(child_at(link));

        result = err ? err : result;
    }
    return result;
}

void dw_team_detach_children(struct dowel_team *team)
{
    for (struct dw_link *link = team->children.next; link != &team->children; link = link->next)
        child_at(link)->detach(child_at(link));
}

void dw_team_destroy_children(struct dowel_team *team)
{
    while (!dw_list_empty(&team->children))
        child_at(team->children.next)->dispose(child_at(team->children.next));
}

void dw_team_free(struct dowel_team *team)
{
    struct dw_job *const job = team->job;

    if (job) {
        dw_team_destroy_children(team);
        dw_hierarchy_destroy(team);
        dw_room_forget_tables(job, team->page_tables);
        pthread_mutex_lock(&job->lock);
        dw_list_remove(&team->link);
        for (int local_rank = 0; !team->is_world && local_rank < team->local_size; local_rank++)
            dw_heap_maps_put(&job->heap_maps, team->locals[local_rank].node_rank,
                             (char *)team->locals[local_rank].control);
        if (team->shares_table && !team->is_world)
            dw_heap_maps_put(&job->heap_maps, team->locals[0].node_rank, (char *)team->members);
        pthread_mutex_unlock(&job->lock);
    }
    if (!team->shares_table)
        free(team->members);
    dw_banks_free(team->banks);
    free(team);
}

struct dowel_pool *dowel_team_pool(const struct dowel_team *team)
{
    return dw_report(__func__, dw_team_check(team)) ? NULL : team->job->pool;
}
