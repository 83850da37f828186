#include "team/team.h"

#include "base/error.h"
#include "transport/shm/meet.h"

int dw_team_check(const struct dowel_team *team)
{
    return team ? dw_node_check_process(&team->node) : dw_fail_null("team");
}

void dw_team_admit(struct dowel_team *team, struct dw_tenant *tenant)
{
    tenant->next = team->tenants;
    tenant->link = &team->tenants;
    if (tenant->next)
        tenant->next->link = &tenant->next;
    team->tenants = tenant;
    team->tenants_ever++;
}

void dw_team_dismiss(struct dw_tenant *tenant)
{
    *tenant->link = tenant->next;
    if (tenant->next)
        tenant->next->link = tenant->link;
}

int dowel_team_rank(const struct dowel_team *team)
{
    return team ? team->node.rank : dw_report(__func__, dw_fail_null("team"));
}

int dowel_team_size(const struct dowel_team *team)
{
    return team ? team->node.size : dw_report(__func__, dw_fail_null("team"));
}

int dowel_barrier(struct dowel_team *team)
{
    const int err = dw_team_check(team);

    return dw_report(__func__, err ? err : dw_meet(&team->node, DW_TOPIC_BARRIER, 0));
}
