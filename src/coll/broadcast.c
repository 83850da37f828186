#include "coll/pipeline.h"
#include "util/error.h"

static int await_relay(const struct dowel_team *team, const struct dw_step *step, int source)
{
    const int err =
        dw_team_await_event(team, source, &team->locals[source].control->relayed,
                            &dw_slot_of(team, step, source)->step, step->number, team->calls);

    return err ? err : dw_step_check(team, step, source);
}

/* On a crowded node all read the root, since a rank in between would have to wait for a CPU. */
static const char *relay_directly(struct dowel_team *team, const struct dw_step *step, int root,
                                  const char *src, size_t len)
{
    char *const payload = dw_payload(team, step, root, len);

    if (team->local_rank != root)
        return await_relay(team, step, root) ? NULL : payload;
    for (int local_rank = 0; local_rank < team->local_size; local_rank++)
        dw_step_add_reader(team, step, local_rank);
    if (src != payload)
        dw_payload_fill(team, payload, src, len);
    dw_step_publish_on(team, step, &dw_own_control(team)->relayed);
    return src;
}

/* The top of the tree reads the root, wherever that is, and every other rank its parent. */
const char *dw_relay(struct dowel_team *team, const struct dw_step *step, int root, const char *src,
                     size_t len)
{
    const struct dw_tree *const tree = &team->by_locality;
    const int source = tree->parent < 0 ? root : tree->parent;
    char *const own = dw_payload(team, step, team->local_rank, len);

    if (team->crowded)
        return relay_directly(team, step, root, src, len);
    if (team->local_rank == root)
        dw_step_add_reader(team, step, 0);
    else if (await_relay(team, step, source))
        return NULL;
    else
        src = dw_payload(team, step, source, len);
    if (team->local_rank != root && !tree->nchildren)
        return src;
    for (int i = 0; i < tree->nchildren; i++)
        dw_step_add_reader(team, step, tree->children[i]);
    if (src != own)
        dw_payload_fill(team, own, src, len);
    dw_step_publish_on(team, step, &dw_own_control(team)->relayed);
    return src;
}

DW_NOINLINE static int broadcast_by_tree(struct dowel_team *team, const struct dw_step *step,
                                         char *buf, size_t len, int root)
{
    const char *const bytes = dw_relay(team, step, root, buf, len);

    if (bytes && buf && team->local_rank != root)
        dw_copy(team->kernels, buf, bytes, len);
    return bytes ? 0 : dw_team_failure(team);
}

/* The root runs ahead by up to all of its slots, so its copying overlaps the others'. */
int dw_broadcast_local(struct dowel_team *team, char *buf, size_t len, int root)
{
    int err = 0;

    for (size_t done = 0; !err && done < len && team->local_size > 1; done += DW_FRAGMENT) {
        const size_t n = dw_min(len - done, DW_FRAGMENT);
        struct dw_step step;

        err = dw_step_begin(team, &step);
        if (err)
            break;

        char *const payload = dw_payload(team, &step, root, n);
        const bool reads = buf && team->local_rank != root;

        if (dw_uses_trees(team)) {
            err = broadcast_by_tree(team, &step, buf ? buf + done : NULL, n, root);
        } else if (buf && team->local_rank == root) {
            dw_payload_fill(team, payload, buf + done, n);
            dw_step_publish(team, &step);
        } else if (reads && !(err = dw_step_await(team, &step, root))) {
            dw_copy(team->kernels, buf + done, payload, n);
        }
        dw_step_finish(team, &step, !err && team->local_size == 2 && reads);
    }
    return err;
}

struct broadcast {
    struct dowel_team *team;
    char *buf;
    int root_node;
    int local_root;
};

static int broadcast_in_node(void *ctx, size_t at, size_t len)
{
    const struct broadcast *const broadcast = ctx;

    return dw_broadcast_local(broadcast->team, broadcast->buf + at, len, broadcast->local_root);
}

/* Down a binomial tree. */
static void plan_segment(void *ctx, struct dw_schedule *schedule, size_t at, size_t len)
{
    const struct broadcast *const broadcast = ctx;
    const int nnodes = broadcast->team->hierarchy->nnodes;
    const int node = broadcast->team->hierarchy->node;
    const int distance = (node - broadcast->root_node + nnodes) % nnodes;
    const int subtree = distance ? distance & -distance : 2 * (int)dw_floor_pow2((uint64_t)nnodes);
    char *const buf = broadcast->buf + at;

    if (distance)
        dw_schedule_receive(
            schedule, (struct dw_receive){
                          .node = (node + nnodes - subtree) % nnodes, .dst = buf, .len = len});
    for (int step = subtree / 2; step; step /= 2)
        if (distance + step < nnodes)
            dw_schedule_send(
                schedule, (struct dw_send){.node = (node + step) % nnodes, .src = buf, .len = len});
}

DW_NOINLINE static int broadcast_internode(struct dowel_team *team, char *buf, size_t len, int root)
{
    const struct dw_member *const source = &team->members[root];
    struct broadcast broadcast = {.team = team, .root_node = source->node};
    struct dw_pipeline pipeline = {
        .len = len, .segment = DW_SEGMENT, .plan = plan_segment, .ctx = &broadcast};

    broadcast.buf = buf;
    if (source->local_rank > 0) {
        broadcast.local_root = source->local_rank;
        pipeline.before = broadcast_in_node;
    } else if (team->local_size > 1) {
        pipeline.after = broadcast_in_node;
    }
    return dw_pipeline_run(team, &pipeline);
}

int dw_broadcast(struct dowel_team *team, char *buf, size_t len, int root)
{
    return dw_unlikely(team->hierarchy) ? broadcast_internode(team, buf, len, root)
                                        : dw_broadcast_local(team, buf, len, root);
}

int dowel_broadcast(struct dowel_team *team, void *buf, size_t len, int root)
{
    const uint64_t began = dw_timing_begin(team);
    int err = dw_team_check_root(team, root);

    if (dw_unlikely(!err && len && !buf))
        err = dw_fail_null("buf");
    if (dw_unlikely(!err && len > PTRDIFF_MAX))
        err = dw_fail(-ERANGE, "%zu bytes are more than any buffer holds", len);
    err = dw_call_begin(team, err, DW_CALL_BROADCAST | (uint64_t)(uint32_t)root << 32, len);
    if (!err)
        err = dw_broadcast(team, buf, len, root);
    if (!err)
        err = dw_team_poll_liveness(team);
    dw_timing_end(team, DW_STAT_BROADCAST, began, 1, err ? 0 : len);
    return dw_report(__func__, err);
}
