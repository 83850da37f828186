#include "coll/pipeline.h"
#include "util/error.h"

DW_INLINE void take_block(const struct dowel_team *team, const struct dw_step *step, int local_rank,
                          char *out, size_t len, size_t stride)
{
    dw_copy(team->kernels, out + (size_t)team->locals[local_rank].rank * stride,
            dw_payload(team, step, local_rank, len), len);
}

DW_INLINE int send_block(struct dowel_team *team, struct dw_step *step, const char *in, char *out,
                         size_t len, size_t stride)
{
    char *const own = out + (size_t)team->rank * stride;
    const int err = dw_step_send(team, step, in, len);

    /* While the bytes are in the cache, and the slot is on its way. */
    if (!err && own != in)
        dw_copy(team->kernels, own, in, len);
    return err;
}

/* Each rank reads every other. It publishes a fragment before it reads the one before, which has
 * then had time to arrive. */
static int gather_flat(struct dowel_team *team, const char *in, char *out, size_t len,
                       size_t stride)
{
    struct dw_step next;
    int err = send_block(team, &next, in, out, dw_min(len, DW_FRAGMENT), stride);

    for (size_t at = 0; !err && at < len; at += DW_FRAGMENT) {
        const struct dw_step step = next;
        const size_t end = dw_min(at + DW_FRAGMENT, len);

        if (end < len)
            err = send_block(team, &next, in + end, out + end, dw_min(len - end, DW_FRAGMENT),
                             stride);
        /* Each rank begins at a different place, so they do not all pull on one cache. */
        for (int i = 1; !err && i < team->local_size; i++) {
            const int local_rank = (team->local_rank + i) % team->local_size;

            err = dw_step_await(team, &step, local_rank);
            if (!err)
                take_block(team, &step, local_rank, out + at, end - at, stride);
        }
        dw_step_finish(team, &step, !err && at == 0);
    }
    return err;
}

/* Short blocks go up a tree in which a subtree's lie together, and then all go down. */
static int gather_by_tree(struct dowel_team *team, const char *in, char *out, size_t len,
                          size_t stride)
{
    const struct dw_tree *const tree = team->crowded ? &team->by_locality : &team->by_rank;
    const size_t total = (size_t)team->local_size * len;
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;

    char *const blocks = dw_payload(team, &step, team->local_rank, total);

    dw_copy(team->kernels, blocks + (size_t)team->local_rank * len, in, len);
    for (int i = 0; !err && i < tree->nchildren; i++) {
        const size_t at = tree->children[i] * len;
        const size_t end =
            len * (size_t)(i + 1 < tree->nchildren ? tree->children[i + 1]
                                                   : team->local_rank + tree->subtree);

        err = dw_step_await(team, &step, tree->children[i]);
        if (!err)
            dw_copy(team->kernels, blocks + at,
                    dw_payload(team, &step, tree->children[i], total) + at, end - at);
    }
    if (!err && tree->parent >= 0) {
        dw_step_add_reader(team, &step, tree->parent);
        dw_step_publish(team, &step);
    }
    dw_step_finish(team, &step, false);
    if (!err)
        err = dw_step_begin(team, &step);
    if (err)
        return err;

    const char *const all = dw_relay(team, &step, 0, blocks, total);

    for (int local_rank = 0; all && local_rank < team->local_size; local_rank++)
        dw_copy(team->kernels, out + (size_t)team->locals[local_rank].rank * stride,
                all + (size_t)local_rank * len, len);
    dw_step_finish(team, &step, false);
    return all ? 0 : dw_team_failure(team);
}

/* Long ones are read where they are. One barrier stands for all their flags, and a second keeps the
 * slots from being reused. */
static int gather_between_barriers(struct dowel_team *team, const char *in, char *out, size_t len,
                                   size_t stride)
{
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;
    dw_payload_fill(team, dw_payload(team, &step, team->local_rank, len), in, len);
    dw_step_finish(team, &step, false);
    err = dw_barrier_local(team);
    for (int i = 0; !err && i < team->local_size; i++)
        take_block(team, &step, (team->local_rank + i) % team->local_size, out, len, stride);
    return err ? err : dw_barrier_local(team);
}

static int gather_local(struct dowel_team *team, const char *in, char *out, size_t len,
                        size_t stride)
{
    char *const own = out + (size_t)team->rank * stride;
    int err = 0;

    if (team->local_size == 1 || !len) {
        dw_copy(team->kernels, own, in, own == in ? 0 : len);
        return 0;
    }
    if (!dw_uses_trees(team))
        return gather_flat(team, in, out, len, stride);
    if (len <= DW_FRAGMENT / (size_t)team->local_size)
        return gather_by_tree(team, in, out, len, stride);
    for (size_t at = 0; !err && at < len; at += DW_FRAGMENT)
        err =
            gather_between_barriers(team, in + at, out + at, dw_min(len - at, DW_FRAGMENT), stride);
    return err;
}

/* Between nodes, a segment is the same range of every rank's block. */
struct allgather {
    struct dowel_team *team;
    const char *in;
    char *out;
    size_t stride;
};

static int gather_in_node(void *ctx, size_t at, size_t len)
{
    const struct allgather *const gather = ctx;

    return gather_local(gather->team, gather->in + at, gather->out + at, len, gather->stride);
}

/* The blocks of count nodes from first on. Cut where they wrap around, each piece usually lies
 * together, and needs no packing. */
static void plan_row(struct dw_schedule *schedule, int peer, int first, int count, bool sends)
{
    const struct dw_table *const table = &schedule->table;
    const int nnodes = table->team->hierarchy->nnodes;
    const int end = first + count;
    const int cuts[] = {first, end < nnodes ? end : nnodes, end};

    for (size_t i = 0; i < 2; i++) {
        const size_t at = dw_table_start(table, cuts[i]);
        const size_t len = dw_table_start(table, cuts[i + 1]) - at;
        char *const bytes = dw_table_find(table, at, len);

        if (sends)
            dw_schedule_send(schedule,
                             (struct dw_send){.node = peer, .src = bytes, .at = at, .len = len});
        else
            dw_schedule_receive(
                schedule, (struct dw_receive){.node = peer, .dst = bytes, .at = at, .len = len});
    }
}

/* Bruck's algorithm: each step doubles the row of nodes whose blocks a leader has. */
static void plan_segment(void *ctx, struct dw_schedule *schedule, size_t at, size_t len)
{
    const struct allgather *const gather = ctx;
    const int nnodes = gather->team->hierarchy->nnodes;
    const int node = gather->team->hierarchy->node;

    schedule->table = (struct dw_table){gather->team, gather->out + at, len, gather->stride};
    for (int step = 1; step < nnodes; step *= 2) {
        const int count = step < nnodes - step ? step : nnodes - step;
        const int source = (node + step) % nnodes;

        plan_row(schedule, (node + nnodes - step) % nnodes, node, count, true);
        plan_row(schedule, source, source, count, false);
    }
}

static int share_fragment(struct dowel_team *team, const struct dw_table *table, size_t at,
                          size_t len)
{
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;

    char *const packed = dw_payload(team, &step, team->local_rank, len);

    if (team->local_rank == 0)
        dw_table_pack(table, at, packed, len);

    const char *const bytes = dw_relay(team, &step, 0, packed, len);

    if (!bytes)
        err = dw_team_failure(team);
    else if (team->local_rank != 0)
        dw_table_unpack(table, at, bytes, len);
    dw_step_finish(team, &step, false);
    return err;
}

static int share_other_nodes(void *ctx, size_t at, size_t len)
{
    const struct allgather *const gather = ctx;
    const struct dw_hierarchy *const hierarchy = gather->team->hierarchy;
    const struct dw_table table = {gather->team, gather->out + at, len, gather->stride};
    const size_t end = dw_table_start(&table, hierarchy->node + hierarchy->nnodes);
    int err = 0;

    for (size_t next = dw_table_start(&table, hierarchy->node + 1); !err && next < end;
         next += DW_FRAGMENT)
        err = share_fragment(gather->team, &table, next, dw_min(end - next, DW_FRAGMENT));
    return err;
}

DW_NOINLINE static int gather_internode(struct allgather gather, size_t len)
{
    struct dowel_team *const team = gather.team;
    const size_t share = dw_round_up(DW_SEGMENT / (size_t)team->size + 1, DW_FRAGMENT);
    const struct dw_pipeline pipeline = {
        .len = len,
        .segment = team->size == team->hierarchy->nnodes ? len : share,
        .before = gather_in_node,
        .after = team->local_size > 1 ? share_other_nodes : NULL,
        .plan = plan_segment,
        .ctx = &gather,
    };

    return dw_pipeline_run(team, &pipeline);
}

int dw_allgather(struct dowel_team *team, const void *in, void *out, size_t len, size_t stride)
{
    return dw_unlikely(team->hierarchy)
               ? gather_internode((struct allgather){team, in, out, stride}, len)
               : gather_local(team, in, out, len, stride);
}

int dw_blocks_check(const struct dowel_team *team, const void *in, const void *out, size_t len)
{
    if (!in || !out)
        return dw_fail_null(in ? "out" : "in");
    if (len > PTRDIFF_MAX / (size_t)team->size)
        return dw_fail(-ERANGE, "%d times %zu bytes are more than any buffer holds", team->size,
                       len);
    return 0;
}

int dw_allgather_check(const void *in, size_t len, const void *out, size_t own_start, size_t total)
{
    const uintptr_t offset = (uintptr_t)in - (uintptr_t)out;

    if ((len && !in) || (total && !out))
        return dw_fail_null(len && !in ? "in" : "out");
    if (len && offset != own_start && (offset < total || -offset < len))
        return dw_fail(-EINVAL, "in at %p overlaps out at %p, and is not this rank's place in it",
                       in, out);
    return 0;
}

static int check_gather(const struct dowel_team *team, const void *in, const void *out, size_t len)
{
    if (!team || !len)
        return 0;

    const int err = dw_blocks_check(team, in, out, len);

    return err ? err
               : dw_allgather_check(in, len, out, (size_t)team->rank * len,
                                    (size_t)team->size * len);
}

int dowel_allgather(struct dowel_team *team, const void *in, void *out, size_t len)
{
    const uint64_t began = dw_timing_begin(team);
    int err = dw_call_begin(team, check_gather(team, in, out, len), DW_CALL_ALLGATHER, len);

    if (!err && len)
        err = dw_allgather(team, in, out, len, len);
    dw_timing_end(team, DW_STAT_ALLGATHER, began, 1, err ? 0 : len);
    return dw_report(__func__, err);
}
