#include "team.h"

#include <pthread.h>
#include <stdlib.h>

#include "channel.h"
#include "ordering.h"
#include "stall.h"

struct shmemi_team dws_world;
static struct shmemi_team shared;
static int *node_pes; /* In order. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the list. */
static struct shmemi_team *split_teams;

static struct dws_group group_of(struct dowel_team *team, uint64_t id)
{
    return (struct dws_group){.rank = dowel_team_rank(team),
                              .team = team,
                              .members = {0, 1, dowel_team_size(team)},
                              .id = id};
}

void dws_teams_open(const char *call)
{
    const int node = dowel_team_node(dws.world, dws.pe);
    struct dowel_team *neighbours;

    dws_world = (struct shmemi_team){.group = group_of(dws.world, 1), .pes = {0, 1, dws.npes}};
    /* An active set cannot make one when it needs it, since not all PEs take part. */
    dws_world.group.channel = dws_channel_open(call, dws.world);

    dws_check(call, dowel_team_split(dws.world, node, dws.pe, &neighbours));
    shared = (struct shmemi_team){.group = group_of(neighbours, 2), .of_node = true};
    shared.pes = shared.group.members;
    node_pes = dws_calloc(call, (size_t)shared.pes.size, sizeof(*node_pes));
    for (int pe = 0, found = 0; pe < dws.npes; pe++)
        if (dowel_team_node(dws.world, pe) == node)
            node_pes[found++] = pe;
}

static void empty(struct shmemi_team *team)
{
    dws_contexts_free(team);
    free(team->group.channel);
}

static void free_team(struct shmemi_team *team)
{
    pthread_mutex_lock(&lock);
    *team->link = team->next;
    if (team->next)
        team->next->link = team->link;
    pthread_mutex_unlock(&lock);
    empty(team);
    free(team);
}

/* dowel_finalize destroys Dowel's teams, and the channels' memories. */
void dws_teams_close(void)
{
    for (struct shmemi_team *team = split_teams, *next; team; team = next) {
        next = team->next;
        free_team(team);
    }
    empty(&shared);
    empty(&dws_world);
    free(node_pes);
}

void dws_teams_each(void (*visit)(const struct shmemi_team *))
{
    visit(&dws_world);
    visit(&shared);
    pthread_mutex_lock(&lock);
    for (const struct shmemi_team *team = split_teams; team; team = team->next)
        visit(team);
    pthread_mutex_unlock(&lock);
}

struct shmemi_team *dws_team(const char *call, shmem_team_t handle)
{
    if (dws_unlikely(!dws.npes))
        dws_require_job(call);
    return handle == SHMEM_TEAM_WORLD ? &dws_world : handle == SHMEM_TEAM_SHARED ? &shared : handle;
}

shmem_team_t dws_team_handle(struct shmemi_team *team)
{
    return team == &dws_world ? SHMEM_TEAM_WORLD : team == &shared ? SHMEM_TEAM_SHARED : team;
}

int dws_team_pe(const struct shmemi_team *team, int index)
{
    const int member = dws_member(team->pes, index);

    return team->of_node ? node_pes[member] : member;
}

static int index_among(struct dws_members members, int member)
{
    const int distance = member - members.start;
    const int index = distance / members.stride;

    return distance % members.stride == 0 && index >= 0 && index < members.size ? index : -1;
}

static int compare_pes(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static int index_in_team(const struct shmemi_team *team, int pe)
{
    if (!team->of_node)
        return index_among(team->pes, pe);

    const int *const found =
        bsearch(&pe, node_pes, (size_t)shared.pes.size, sizeof(pe), compare_pes);

    return found ? index_among(team->pes, (int)(found - node_pes)) : -1;
}

/* Whether all are different, and below limit. The stride of a lone member is made 1. */
static bool check_members(struct dws_members *members, int limit)
{
    const int64_t last = members->start + ((int64_t)members->size - 1) * members->stride;

    if (members->size == 1)
        members->stride = 1;
    return members->size > 0 && members->stride && members->start >= 0 && members->start < limit &&
           last >= 0 && last < limit;
}

struct dws_group *dws_team_group(const char *call, shmem_team_t handle)
{
    struct shmemi_team *const team = dws_team(call, handle);

    return team ? &team->group : NULL;
}

struct dws_group *dws_set_group(const char *call, int start, int log_stride, int size,
                                struct dws_group *set)
{
    struct dws_members members = {start, log_stride >= 0 && log_stride < 31 ? 1 << log_stride : 0,
                                  size};

    dws_require_job(call);
    if (!check_members(&members, dws.npes))
        dws_die(call,
                "the active set of PE_start %d, logPE_stride %d and PE_size %d is not among "
                "the job's %d PEs",
                start, log_stride, size, dws.npes);
    if (size == dws.npes)
        return &dws_world.group;
    *set = (struct dws_group){.rank = index_among(members, dws.pe),
                              .channel = dws_world.group.channel,
                              .members = members};
    if (set->rank < 0)
        dws_die(call,
                "this PE is not in the active set of PE_start %d, logPE_stride %d and "
                "PE_size %d",
                start, log_stride, size);
    return set;
}

/* The teams of one split share it, but have no member in common. */
static uint64_t id_of_child(const struct dws_group *parent)
{
    const uint64_t mixed = (parent->id * 0x9e3779b97f4a7c15U + parent->calls) * 0xbf58476d1ce4e5b9U;

    return (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15U >> DWS_CALL_BITS;
}

/* Collective. The members are ranks of the parent; PEs that name the same first one share a team.
 * False on all PEs if there is no room. */
static bool split(const char *call, struct shmemi_team *parent, struct dws_members members,
                  const shmem_team_config_t *config, long mask, shmem_team_t *handle)
{
    const int index = index_among(members, parent->group.rank);
    struct dowel_team *part;
    const int err =
        dowel_team_split(dws_enter(&parent->group), index < 0 ? -1 : members.start, index, &part);

    if (err == -ENOMEM || err == -EFBIG)
        return false;
    dws_check(call, err);
    if (!part)
        return true;

    struct shmemi_team *const team = dws_calloc(call, 1, sizeof(*team));

    team->group = group_of(part, id_of_child(&parent->group));
    team->pes.start = dws_member(parent->pes, members.start);
    team->pes.stride = members.size > 1 ? parent->pes.stride * members.stride : 1;
    team->pes.size = members.size;
    team->of_node = parent->of_node;
    if (config && mask & SHMEM_TEAM_NUM_CONTEXTS)
        team->config.num_contexts = config->num_contexts;

    pthread_mutex_lock(&lock);
    team->link = &split_teams;
    team->next = split_teams;
    if (team->next)
        team->next->link = &team->next;
    split_teams = team;
    pthread_mutex_unlock(&lock);
    *handle = team;
    return true;
}

static void destroy(const char *call, struct shmemi_team *team)
{
    /* As its contexts' end implies. */
    dws_complete(call);
    dws_check(call, dowel_team_destroy(dws_enter(&team->group)));
    free_team(team);
}

DWS_DEFINE(int, shmem_team_split_strided, shmem_team_t parent_team, int start, int stride, int size,
           const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)
{
    struct shmemi_team *const parent = dws_team(DWS_CALL, parent_team);
    struct dws_members members = {start, stride, size};

    *new_team = SHMEM_TEAM_INVALID;
    if (!parent || !check_members(&members, parent->pes.size))
        return -1;
    return split(DWS_CALL, parent, members, config, config_mask, new_team) ? 0 : -1;
}

DWS_DEFINE(int, shmem_team_split_2d, shmem_team_t parent_team, int xrange,
           const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team,
           const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team)
{
    struct shmemi_team *const parent = dws_team(DWS_CALL, parent_team);

    *xaxis_team = *yaxis_team = SHMEM_TEAM_INVALID;
    if (!parent || xrange < 1)
        return -1;

    const int size = parent->pes.size;
    const int width = xrange < size ? xrange : size;
    const int x = parent->group.rank % width;
    const int first = parent->group.rank - x;
    const struct dws_members row = {first, 1, size - first < width ? size - first : width};
    const struct dws_members column = {x, width, (size - x + width - 1) / width};

    if (!split(DWS_CALL, parent, row, xaxis_config, xaxis_mask, xaxis_team))
        return -1;
    if (split(DWS_CALL, parent, column, yaxis_config, yaxis_mask, yaxis_team))
        return 0;
    if (*xaxis_team)
        destroy(DWS_CALL, *xaxis_team);
    *xaxis_team = SHMEM_TEAM_INVALID;
    return -1;
}

DWS_DEFINE(void, shmem_team_destroy, shmem_team_t handle)
{
    struct shmemi_team *const team = dws_team(DWS_CALL, handle);

    if (team == &dws_world || team == &shared)
        dws_die(DWS_CALL, "SHMEM_TEAM_WORLD and SHMEM_TEAM_SHARED cannot be destroyed");
    if (team)
        destroy(DWS_CALL, team);
}

DWS_DEFINE(int, shmem_team_my_pe, shmem_team_t handle)
{
    const struct shmemi_team *const team = dws_team(DWS_CALL, handle);

    return team ? team->group.rank : -1;
}

DWS_DEFINE(int, shmem_team_n_pes, shmem_team_t handle)
{
    const struct shmemi_team *const team = dws_team(DWS_CALL, handle);

    return team ? team->pes.size : -1;
}

DWS_DEFINE(int, shmem_team_get_config, shmem_team_t handle, long config_mask,
           shmem_team_config_t *config)
{
    const struct shmemi_team *const team = dws_team(DWS_CALL, handle);

    if (!team || (config_mask && !config))
        return -1;
    if (config_mask & SHMEM_TEAM_NUM_CONTEXTS)
        config->num_contexts = team->config.num_contexts;
    return 0;
}

DWS_DEFINE(int, shmem_team_translate_pe, shmem_team_t src_team, int src_pe, shmem_team_t dest_team)
{
    const struct shmemi_team *const from = dws_team(DWS_CALL, src_team);
    const struct shmemi_team *const to = dws_team(DWS_CALL, dest_team);

    if (!from || !to || src_pe < 0 || src_pe >= from->pes.size)
        return -1;
    return index_in_team(to, dws_team_pe(from, src_pe));
}

DWS_DEFINE(void *, shmem_team_ptr, shmem_team_t handle, const void *dest, int pe)
{
    const struct shmemi_team *const team = dws_team(DWS_CALL, handle);

    return team && pe >= 0 && pe < team->pes.size ? pshmem_ptr(dest, dws_team_pe(team, pe)) : NULL;
}
