/* Groups, and the domains that each rank has to itself. */
#include <stdlib.h>

#include "runtime.h"

static struct dwa_group *groups;

void dwa_group_open(ARMCI_Group *group, MPI_Comm comm, struct dowel_team *team)
{
    *group = (ARMCI_Group){.comm = comm, .noncoll_pgroup_comm = MPI_COMM_NULL, .rank = -1};
    if (!team)
        return;
    group->rank = dowel_team_rank(team);
    group->size = dowel_team_size(team);

    struct dwa_group *const shared =
        dwa_calloc(1, sizeof(*shared) + ((size_t)group->size + (size_t)dwa.size) * sizeof(int));

    shared->team = team;
    shared->next = groups;
    groups = shared;
    group->grp_to_abs = shared->procs;
    group->abs_to_grp = shared->procs + group->size;
    dwa_check("a new group", dowel_allgather(team, &dwa.rank, group->grp_to_abs, sizeof(int)));
    for (int proc = 0; proc < dwa.size; proc++)
        group->abs_to_grp[proc] = -1;
    for (int rank = 0; rank < group->size; rank++)
        group->abs_to_grp[group->grp_to_abs[rank]] = rank;
}

void dwa_groups_close(void)
{
    for (struct dwa_group *group; (group = groups); free(group))
        groups = group->next;
}

struct dwa_group *dwa_group_of(const char *call, const ARMCI_Group *group)
{
    if (dwa_unlikely(!dwa.depth))
        dwa_die("%s: ARMCI has not been initialised", call);
    if (dwa_unlikely(!group || !group->grp_to_abs))
        dwa_die("%s: this rank is not in the group", call);
    return (void *)((char *)group->grp_to_abs - offsetof(struct dwa_group, procs));
}

int dwa_rank_in(const char *call, const ARMCI_Group *group, int proc)
{
    dwa_group_of(call, group);
    if (proc < 0 || proc >= dwa.size || group->abs_to_grp[proc] < 0)
        dwa_die("%s: rank %d is not in the group", call, proc);
    return group->abs_to_grp[proc];
}

int ARMCIX_Group_split(ARMCI_Group *parent, int color, int key, ARMCI_Group *group)
{
    const bool outside = color == MPI_UNDEFINED || color < 0;
    struct dowel_team *team;
    MPI_Comm comm;

    dwa_check(__func__, dowel_team_split(dwa_group_of(__func__, parent)->team, outside ? -1 : color,
                                         key, &team));
    MPI_Comm_split(parent->comm, outside ? MPI_UNDEFINED : color, key, &comm);
    dwa_group_open(group, comm, team);
    return 0;
}

int ARMCIX_Group_dup(ARMCI_Group *parent, ARMCI_Group *group)
{
    return ARMCIX_Group_split(parent, 0, 0, group);
}

/* Ranks may bring different lists, if no rank is in two of them. */
void ARMCI_Group_create_child(int size, int *ranks, ARMCI_Group *group, ARMCI_Group *parent)
{
    int place = -1;

    dwa_group_of(__func__, parent);
    for (int i = 0; i < size; i++) {
        if (ranks[i] < 0 || ranks[i] >= parent->size)
            dwa_die("%s: there is no rank %d in a group of %d", __func__, ranks[i], parent->size);
        if (ranks[i] == parent->rank)
            place = i;
    }
    ARMCIX_Group_split(parent, place < 0 ? MPI_UNDEFINED : ranks[0], place, group);
    if (place >= 0 && (group->size != size || group->rank != place))
        dwa_die("%s: the ranks' lists of %d members differ, or repeat one", __func__, size);
}

void ARMCI_Group_create(int size, int *ranks, ARMCI_Group *group)
{
    ARMCI_Group_create_child(size, ranks, group, &dwa.preferred);
}

void ARMCI_Group_free(ARMCI_Group *group)
{
    if (!dwa.depth || !group->grp_to_abs || group->grp_to_abs == dwa.world.grp_to_abs)
        return;

    struct dwa_group *const shared = dwa_group_of(__func__, group);
    struct dwa_group **link = &groups;

    if (group->grp_to_abs == dwa.preferred.grp_to_abs)
        dwa.preferred = dwa.world;
    MPI_Comm_free(&group->comm);
    dwa_group_open(group, MPI_COMM_NULL, NULL);
    /* Memory on it stays usable, until ARMCI_Finalize(). */
    if (shared->newest || shared->mutex_sets)
        return;
    dwa_check(__func__, dowel_team_destroy(shared->team));
    while (*link != shared)
        link = &(*link)->next;
    *link = shared->next;
    free(shared);
}

int ARMCI_Group_rank(ARMCI_Group *group, int *rank)
{
    *rank = group->rank;
    return group->rank < 0;
}

void ARMCI_Group_size(ARMCI_Group *group, int *size)
{
    *size = group->size;
}

void ARMCI_Group_set_default(ARMCI_Group *group)
{
    dwa.preferred = *group;
}

void ARMCI_Group_get_default(ARMCI_Group *group)
{
    *group = dwa.preferred;
}

void ARMCI_Group_get_world(ARMCI_Group *group)
{
    *group = dwa.world;
}

int ARMCI_Absolute_id(ARMCI_Group *group, int rank)
{
    dwa_group_of(__func__, group);
    if (rank < 0 || rank >= group->size)
        dwa_die("%s: there is no rank %d in a group of %d", __func__, rank, group->size);
    return group->grp_to_abs[rank];
}

int armci_domain_nprocs(armci_domain_t domain, int id)
{
    (void)domain, (void)id;
    return 1;
}

int armci_domain_id(armci_domain_t domain, int proc)
{
    (void)domain;
    return proc;
}

int armci_domain_glob_proc_id(armci_domain_t domain, int id, int local_proc)
{
    (void)domain;
    if (local_proc)
        dwa_die("%s: a domain has one rank, and so no rank %d", __func__, local_proc);
    return id;
}

int armci_domain_my_id(armci_domain_t domain)
{
    (void)domain;
    return dwa.rank;
}

int armci_domain_count(armci_domain_t domain)
{
    (void)domain;
    return dwa.size;
}

int armci_domain_same_id(armci_domain_t domain, int proc)
{
    (void)domain;
    return proc == dwa.rank;
}

int ARMCI_Same_node(int proc)
{
    return proc == dwa.rank;
}
