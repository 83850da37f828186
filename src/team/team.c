#include "team/team.h"

#include "base/alloc.h"
#include "base/error.h"
#include "team/levels.h"

int dw_team_check(const struct dowel_team *team)
{
    return team ? dw_node_check_process(&team->job->node) : dw_fail_null("team");
}

int dw_team_create(size_t ranks, size_t seats, struct dowel_team **created)
{
    struct dowel_team *const team = dw_alloc_lines(sizeof(*team) + seats * sizeof(*team->seats) +
                                                   ranks * sizeof(*team->members));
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
    team->members = (void *)&team->seats[seats];
    dw_list_init(&team->tenants);
    *created = team;
    return 0;
}

void dw_team_add(struct dowel_team *team, int job_rank, struct dw_desk *desk, int node_rank)
{
    if (job_rank == team->job->boot.rank) {
        team->rank = team->size;
        team->seat = team->nseats;
    }
    team->members[team->size] = (struct dw_member){job_rank, desk ? team->nseats : -1, 0, 0};
    if (desk)
        team->seats[team->nseats++] = (struct dw_seat){desk, node_rank, team->size};
    team->size++;
}

bool dw_team_alive(const struct dowel_team *team, int rank)
{
    const struct dw_member *const member = &team->members[rank];

    return member->seat < 0 ? dw_net_alive(team->job->net, member->job_rank)
                            : dw_node_alive(&team->job->node, team->seats[member->seat].node_rank);
}

int dw_team_mourn(const struct dowel_team *team, int rank)
{
    char text[DW_MESSAGE_MAX];

    if (team->members[rank].seat >= 0)
        return dw_fail(-ECONNRESET, "rank %d has died, or left the job before the others", rank);
    dw_net_obituary(team->job->net, team->members[rank].job_rank, text, sizeof(text));
    return dw_fail(-ECONNRESET, "rank %d %s", rank, text);
}

void dw_job_sleep(const struct dw_job *job, _Atomic uint32_t *word, uint32_t expected)
{
    if (job->net)
        dw_net_lend_core(job->net, 1);
    dw_futex_wait(word, expected, dw_chore_do(&job->boot.chore, DW_NAP));
    if (job->net)
        dw_net_lend_core(job->net, -1);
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

void dw_team_vacate_tenants(struct dowel_team *team)
{
    for (struct dw_link *link = team->tenants.next; link != &team->tenants; link = link->next)
        tenant_at(link)->vacate(tenant_at(link));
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
        dw_levels_destroy(team);
        pthread_mutex_lock(&job->lock);
        dw_list_remove(&team->link);
        for (int seat = 0; !team->is_world && seat < team->nseats; seat++)
            dw_arenas_unmap(&job->arenas, team->seats[seat].node_rank,
                            (char *)team->seats[seat].desk);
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
