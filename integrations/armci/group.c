/* Groups, and the domains that each rank has to itself. */
#include <pthread.h>
#include <stdlib.h>

#include "runtime.h"

/* Guards the list, and its groups' `freed` and `next`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct dwa_group *groups;

static void enlist(struct dwa_group *group)
{
    pthread_mutex_lock(&lock);
    group->next = groups;
    groups = group;
    pthread_mutex_unlock(&lock);
}

/* Each rank offers an id that no other could, and the first rank's is taken. */
static void learn_members(struct dwa_group *group)
{
    static _Atomic int64_t groups_ever;
    const int64_t offer = ++groups_ever * dwa.size + dwa.rank;
    int64_t *const offers = dwa_calloc((size_t)group->size, sizeof(*offers));

    dwa_check("a new group", dowel_allgather(group->team, &offer, offers, sizeof(offer)));
    group->id = offers[0];
    for (int rank = 0; rank < group->size; rank++)
        group->procs[rank] = (int)(offers[rank] % dwa.size);
    free(offers);
}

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
    shared->size = group->size;
    learn_members(shared);
    enlist(shared);
    group->grp_to_abs = shared->procs;
    group->abs_to_grp = shared->procs + group->size;
    for (int proc = 0; proc < dwa.size; proc++)
        group->abs_to_grp[proc] = -1;
    for (int rank = 0; rank < group->size; rank++)
        group->abs_to_grp[group->grp_to_abs[rank]] = rank;
}

void dwa_groups_close(void)
{
    for (struct dwa_group *group; (group = groups); free(group)) {
        groups = group->next;
        dwa_allocations_close(group);
    }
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

static bool can_end_within(const struct dwa_group *group, const ARMCI_Group *parent)
{
    bool can = group->freed && !group->users && group->procs != parent->grp_to_abs;

    for (int rank = 0; can && rank < group->size; rank++)
        can = parent->abs_to_grp[group->procs[rank]] >= 0;
    return can;
}

static int compare_ids(const void *first, const void *second)
{
    const int64_t a = (*(struct dwa_group *const *)first)->id;
    const int64_t b = (*(struct dwa_group *const *)second)->id;

    return (a > b) - (a < b);
}

static struct dwa_group *sort_by_falling_id(struct dwa_group *list, size_t count)
{
    struct dwa_group **const rising = dwa_calloc(count + 1, sizeof(struct dwa_group *));

    for (size_t i = 0; list; list = list->next)
        rising[i++] = list;
    qsort((void *)rising, count, sizeof(struct dwa_group *), compare_ids);
    for (size_t i = 0; i < count; i++) {
        rising[i]->next = list;
        list = rising[i];
    }
    free((void *)rising);
    return list;
}

/* Out of the list, so that no other thread offers them meanwhile. They come by falling id. */
static struct dwa_group *take_freed(const ARMCI_Group *parent, int64_t *count)
{
    struct dwa_group *taken = NULL;

    pthread_mutex_lock(&lock);
    for (struct dwa_group **link = &groups, *group; (group = *link);) {
        if (!can_end_within(group, parent)) {
            link = &group->next;
            continue;
        }
        *link = group->next;
        group->next = taken;
        taken = group;
        ++*count;
    }
    pthread_mutex_unlock(&lock);
    return sort_by_falling_id(taken, (size_t)*count);
}

static int compare_falling(const void *first, const void *second)
{
    const int64_t a = *(const int64_t *)first;
    const int64_t b = *(const int64_t *)second;

    return (a < b) - (a > b);
}

/* offers has a row of ids, in falling order, for each rank of the parent. */
static bool all_offer(const struct dwa_group *group, const ARMCI_Group *parent,
                      const int64_t *offers, size_t width)
{
    bool all = true;

    for (int rank = 0; all && rank < group->size; rank++)
        all = bsearch(&group->id, offers + (size_t)parent->abs_to_grp[group->procs[rank]] * width,
                      width, sizeof(*offers), compare_falling) != NULL;
    return all;
}

/* Destroying a team waits for its ranks, and ARMCI_Group_free() must not. So this collective ends
 * the groups within the parent that all their ranks have freed, in one order on every rank. */
static void destroy_freed(const char *call, const ARMCI_Group *parent)
{
    struct dowel_team *const team = dwa_group_of(call, parent)->team;
    int64_t most = 0;
    struct dwa_group *freed = take_freed(parent, &most);

    dwa_check(call, dowel_allreduce(team, &most, &most, 1, DOWEL_INT64, DOWEL_MAX));
    if (!most)
        return;

    const size_t width = (size_t)most;
    int64_t *const offers = dwa_calloc((size_t)parent->size * width, sizeof(*offers));
    int64_t *const own = offers + (size_t)parent->rank * width;
    size_t count = 0;

    for (const struct dwa_group *group = freed; group; group = group->next)
        own[count++] = group->id;
    dwa_check(call, dowel_allgather(team, own, offers, width * sizeof(*own)));
    for (struct dwa_group *group; (group = freed);) {
        freed = group->next;
        if (all_offer(group, parent, offers, width)) {
            dwa_check(call, dowel_team_destroy(group->team));
            free(group);
        } else {
            enlist(group);
        }
    }
    free(offers);
}

int ARMCIX_Group_split(ARMCI_Group *parent, int color, int key, ARMCI_Group *group)
{
    const bool outside = color == MPI_UNDEFINED || color < 0;
    struct dowel_team *team;
    MPI_Comm comm;

    destroy_freed(__func__, parent);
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

    if (group->grp_to_abs == dwa.preferred.grp_to_abs)
        dwa.preferred = dwa.world;
    MPI_Comm_free(&group->comm);
    dwa_group_open(group, MPI_COMM_NULL, NULL);
    /* Memory on it stays usable. */
    pthread_mutex_lock(&lock);
    shared->freed = true;
    pthread_mutex_unlock(&lock);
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
