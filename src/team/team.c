#include "team/team.h"

#include "base/alloc.h"
#include "base/error.h"
#include "team/step.h"

int dw_team_check(const struct dowel_team *team)
{
    return team ? dw_node_check_process(&team->job->node) : dw_fail_null("team");
}

int dw_team_create(size_t capacity, struct dowel_team **created)
{
    struct dowel_team *const team =
        dw_alloc_lines(sizeof(*team) + capacity * sizeof(*team->members));
    const struct dowel_banks_opts opts = {
        .banks = DW_BANKS,
        .buffers_per_bank = DW_BANK_BUFFERS,
        .buffer_size = sizeof(struct dw_post),
        .header_size = offsetof(struct dw_post, large),
        .start = dw_bank_finished,
        .test = dw_bank_finished_by_all,
        .ctx = team,
    };
    const int err = team ? dw_banks_create(&opts, &team->banks) : dw_fail_alloc("a team");

    if (err) {
        free(team);
        return err;
    }
    dw_list_init(&team->tenants);
    *created = team;
    return 0;
}

void dw_team_open(struct dowel_team *team)
{
    dw_banks_lay_out(team->banks, dw_own_desk(team)->posts);
    pthread_mutex_lock(&team->job->lock);
    dw_list_append(&team->job->teams, &team->link);
    pthread_mutex_unlock(&team->job->lock);
}

static struct dw_tenant *tenant_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_tenant, link);
}

int dw_team_check_idle(struct dowel_team *team)
{
    int err = 0;

    for (struct dw_link *link = team->tenants.next; !err && link != &team->tenants;
         link = link->next)
        err = tenant_at(link)->check_idle(tenant_at(link));
    return err;
}

void dw_team_evict_tenants(struct dowel_team *team)
{
    while (!dw_list_empty(&team->tenants))
        tenant_at(team->tenants.next)->evict(tenant_at(team->tenants.next));
}

void dw_team_free(struct dowel_team *team)
{
    struct dw_job *const job = team->job;

    if (job) {
        dw_team_evict_tenants(team);
        pthread_mutex_lock(&job->lock);
        dw_list_remove(&team->link);
        for (int rank = 0; !team->is_world && rank < team->size; rank++)
            dw_arenas_unmap(&job->arenas, team->members[rank].node_rank,
                            (char *)team->members[rank].desk);
        pthread_mutex_unlock(&job->lock);
    }
    dw_banks_free(team->banks);
    free(team);
}

int dowel_team_rank(const struct dowel_team *team)
{
    return team ? team->rank : dw_report(__func__, dw_fail_null("team"));
}

int dowel_team_size(const struct dowel_team *team)
{
    return team ? team->size : dw_report(__func__, dw_fail_null("team"));
}

struct dowel_pool *dowel_team_pool(const struct dowel_team *team)
{
    return dw_report(__func__, dw_team_check(team)) ? NULL : team->job->pool;
}
