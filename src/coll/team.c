#include "coll/team.h"

#include "coll/hierarchy.h"
#include "util/alloc.h"
#include "util/error.h"
#include "util/request_id.h"

int dw_team_check(const struct dowel_team *team)
{
    return team ? dw_node_check_process(team->node) : dw_fail_null("team");
}

int dw_team_check_rank(const struct dowel_team *team, int rank)
{
    if (rank < 0 || rank >= team->size)
        return dw_fail(-EINVAL, "there is no rank %d in a team of %d", rank, team->size);
    return 0;
}

int dw_team_check_root(const struct dowel_team *team, int root)
{
    if (dw_unlikely(team && (root < 0 || root >= team->size)))
        return dw_fail(-EINVAL, "the root %d is no rank of a team of %d", root, team->size);
    return 0;
}

int dw_team_create(size_t ranks, size_t locals, struct dowel_team **created)
{
    struct dowel_team *const team =
        dw_alloc_lines(sizeof(*team) + locals * (sizeof(*team->locals) + sizeof(*team->order)));
    struct dw_member *const members = calloc(ranks, sizeof(*members));
    const struct dowel_banks_opts opts = {
        .banks = DW_BANKS,
        .buffers_per_bank = DW_BANK_BUFFERS,
        .buffer_size = sizeof(struct dw_slot),
        .header_size = offsetof(struct dw_slot, large),
        .start = dw_bank_finished,
        .test = dw_bank_finished_by_readers,
        .ctx = team,
    };
    const int err =
        team && members ? dw_banks_create(&opts, &team->banks) : dw_fail_alloc("a team");

    if (err) {
        free(members);
        free(team);
        return err;
    }
    team->members = members;
    team->order = (void *)&team->locals[locals];
    team->request_base = dw_request_base();
    dw_list_init(&team->children);
    *created = team;
    return 0;
}

void dw_team_add(struct dowel_team *team, int job_rank, int node, struct dw_team_control *control,
                 int node_rank)
{
    if (control && node_rank == team->node->rank) {
        team->rank = team->size;
        team->local_rank = team->local_size;
    }
    team->members[team->size] =
        (struct dw_member){job_rank, control ? team->local_size : -1, node, 0};
    if (control)
        team->locals[team->local_size++] = (struct dw_local_rank){control, node_rank, team->size};
    team->size++;
}

bool dw_team_alive(const struct dowel_team *team, int rank)
{
    const struct dw_member *const member = &team->members[rank];

    return member->local_rank < 0
               ? dw_net_alive(team->net, member->job_rank)
               : dw_node_alive(team->node, team->locals[member->local_rank].node_rank);
}

int dw_local_dead_error(int rank)
{
    return dw_fail(-ECONNRESET, "rank %d has died, or left the job before the others", rank);
}

int dw_team_dead_error(const struct dowel_team *team, int rank)
{
    const struct dw_net *const net = team->net;
    char text[DW_MESSAGE_MAX];

    if (team->members[rank].local_rank >= 0 &&
        !(net && !dw_net_alive(net, team->members[rank].job_rank) && dw_team_alive(team, rank)))
        return dw_local_dead_error(rank);
    dw_net_describe_loss(net, team->members[rank].job_rank, text, sizeof(text));
    return dw_fail(-ECONNRESET, "rank %d %s", rank, text);
}

bool dw_team_sleep(const struct dowel_team *team, _Atomic uint32_t *word, uint32_t expected)
{
    /* Read once, since another thread's first attach may bring it during the sleep. */
    struct dw_net *const net = team->net;

    if (net)
        dw_net_lend_core(net, 1);

    const bool timed_out = dw_futex_wait(word, expected, dw_idle_hook_run(team->idle_hook, DW_NAP));

    if (net)
        dw_net_lend_core(net, -1);
    return timed_out;
}

int dowel_team_rank(const struct dowel_team *team)
{
    return team ? team->rank : dw_report(__func__, dw_fail_null("team"));
}

int dowel_team_size(const struct dowel_team *team)
{
    return team ? team->size : dw_report(__func__, dw_fail_null("team"));
}

int dowel_team_node(const struct dowel_team *team, int rank)
{
    const int err = team ? dw_team_check_rank(team, rank) : dw_fail_null("team");

    if (err)
        return dw_report(__func__, err);
    return team->hierarchy ? team->members[rank].node : 0;
}
