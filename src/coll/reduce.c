/* Reductions. Whatever the method, each element of the result is computed in one order, so all
 * ranks get the same bits. */
#include "coll/hierarchy.h"
#include "coll/pair.h"
#include "util/error.h"

static bool gets_result(const struct dowel_team *team, const struct dw_reduction *how)
{
    return how->root == DW_EVERY_RANK || how->root == team->local_rank;
}

DW_INLINE int await_all(const struct dowel_team *team, const struct dw_step *step)
{
    int err = 0;

    for (int local_rank = 0; !err && local_rank < team->local_size; local_rank++)
        if (local_rank != team->local_rank)
            err = dw_step_await(team, step, local_rank);
    return err;
}

/* In rank order. */
DW_INLINE void combine_all(const struct dowel_team *team, const struct dw_reduction *how,
                           const struct dw_step *step, size_t len, const char *own, char *out)
{
    const char *sum = team->local_rank == 0 ? own : dw_payload(team, step, 0, len);

    for (int local_rank = 1; local_rank < team->local_size; local_rank++) {
        how->combine(out, sum,
                     local_rank == team->local_rank ? own : dw_payload(team, step, local_rank, len),
                     len);
        sum = out;
    }
}

DW_INLINE int reduce_in_pair(struct dowel_team *team, const struct dw_reduction *how,
                             const char *in, char *out, size_t len)
{
    uint64_t words[2] = {0};

    dw_copy(team->kernels, &words[team->local_rank], in, len);

    const int err = dw_pair_exchange(team, words[team->local_rank], &words[!team->local_rank]);

    if (!err)
        how->combine(out, (const char *)&words[0], (const char *)&words[1], len);
    return err;
}

/* Each rank that gets the result reads all that the others have. It publishes a fragment before it
 * combines the one before, which has then had time to arrive. */
DW_INLINE int reduce_flat(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                          char *out, size_t len)
{
    const bool wanted = gets_result(team, how);
    const bool overwrites = in == out && team->local_rank > 1;
    struct dw_step next;
    int err = dw_step_send(team, &next, in, dw_min(len, DW_FRAGMENT));

    for (size_t at = 0; !err && at < len; at += DW_FRAGMENT) {
        const struct dw_step step = next;
        const size_t n = dw_min(len - at, DW_FRAGMENT);

        if (at + n < len)
            err = dw_step_send(team, &next, in + at + n, dw_min(len - at - n, DW_FRAGMENT));
        if (wanted && !err)
            err = await_all(team, &step);
        if (wanted && !err)
            combine_all(team, how, &step, n,
                        overwrites ? dw_payload(team, &step, team->local_rank, n) : in + at,
                        out + at);
        dw_step_finish(team, &step, wanted && !err && at == 0);
    }
    return err;
}

/* Sums go up a tree. The result then goes down to all, or straight to the root. */
static int reduce_by_tree(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                          char *out, size_t len)
{
    const struct dw_tree *const tree = how->exact ? &team->by_locality : &team->by_rank;
    const int reader = tree->parent >= 0 ? tree->parent : how->root;
    const bool reads_top = team->local_rank == (how->root == DW_EVERY_RANK ? 0 : how->root);
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;

    char *const sum = dw_payload(team, &step, team->local_rank, len);

    dw_copy(team->kernels, sum, in, len);
    for (int i = 0; !err && i < tree->nchildren; i++) {
        err = dw_step_await(team, &step, tree->children[i]);
        if (!err)
            how->combine(sum, sum, dw_payload(team, &step, tree->children[i], len), len);
    }
    if (!err && reader != DW_EVERY_RANK) {
        dw_step_add_reader(team, &step, reader);
        dw_step_publish(team, &step);
    }
    if (!err && reads_top && team->local_rank != 0)
        err = dw_step_await(team, &step, 0);
    if (!err && reads_top)
        dw_copy(team->kernels, out, dw_payload(team, &step, 0, len), len);
    dw_step_finish(team, &step, false);
    if (!err && how->root == DW_EVERY_RANK)
        err = dw_broadcast_local(team, out, len, 0);
    if (!err && gets_result(team, how))
        team->steps_done_by_all = step.number - 1;
    return err;
}

int dw_barrier_local(struct dowel_team *team)
{
    const struct dw_reduction any = {team->kernels->combine[DOWEL_INT32][DOWEL_OR], DW_EVERY_RANK,
                                     true};
    int32_t nothing = 0;

    return dw_reduce_local(team, &any, (char *)&nothing, (char *)&nothing, sizeof(nothing));
}

DW_NOINLINE static int reduce_in_levels(struct dowel_team *team, const struct dw_reduction *how,
                                        const char *in, char *out, size_t len)
{
    const size_t slices_from = dw_min((size_t)team->local_size * 4 * DW_LINE, 4 * DW_KIB);
    int err = 0;

    if (dw_uses_trees(team) && len < slices_from)
        return reduce_by_tree(team, how, in, out, len);
    for (size_t at = 0; !err && at < len; at += DW_FRAGMENT)
        err = dw_reduce_by_slices(team, how, in + at, out ? out + at : NULL,
                                  dw_min(len - at, DW_FRAGMENT));
    return err;
}

int dw_reduce_local(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                    char *out, size_t len)
{
    const size_t size = (size_t)team->local_size;

    if (size == 1 || !len) {
        dw_copy(team->kernels, out, in, in == out ? 0 : len);
        return 0;
    }
    if (size == 2 && len <= 8 && how->root == DW_EVERY_RANK)
        return reduce_in_pair(team, how, in, out, len);
    if (size == 2 || (!dw_uses_trees(team) && len <= 8 * DW_KIB / size))
        return reduce_flat(team, how, in, out, len);
    return reduce_in_levels(team, how, in, out, len);
}

int dw_reduce(struct dowel_team *team, const struct dw_reduction *how, const char *in, char *out,
              size_t len)
{
    return dw_unlikely(team->hierarchy) ? dw_reduce_internode(team, how, in, out, len)
                                        : dw_reduce_local(team, how, in, out, len);
}

DW_INLINE int check_reduction(const struct dowel_team *team, const void *in, const void *out,
                              size_t count, enum dowel_type type, enum dowel_op op, int root)
{
    if (dw_unlikely(!dw_type_reduces(type)))
        return dw_fail(-EINVAL, "%d is not an enum dowel_type", (int)type);
    if (dw_unlikely(op < DOWEL_SUM || op > DOWEL_XOR))
        return dw_fail(-EINVAL, "%d is not an enum dowel_op", (int)op);
    if (dw_unlikely(!team->kernels->combine[type][op]))
        return dw_fail(-EINVAL,
                       "type %d has no operation %d: complex numbers have no order, and only "
                       "integers have bits",
                       (int)type, (int)op);
    if (dw_unlikely(count > PTRDIFF_MAX / DW_ELEMENT_MAX))
        return dw_fail(-ERANGE, "%zu elements are more than any buffer holds", count);

    const bool needs_out = root == DW_EVERY_RANK || root == team->rank;

    if (dw_unlikely(count && (!in || (needs_out && !out))))
        return dw_fail_null(in ? "out" : "in");
    if (dw_unlikely(needs_out && in != out && dw_overlap(in, out, count * dw_type_size(type))))
        return dw_fail(-EINVAL, "in at %p and out at %p overlap, and are not the same", in, out);
    return 0;
}

DW_INLINE int reduce(struct dowel_team *team, int refused, const void *in, void *out, size_t count,
                     enum dowel_type type, enum dowel_op op, int root)
{
    const uint64_t kind =
        DW_CALL_REDUCE | (uint64_t)type << 8 | (uint64_t)op << 16 | (uint64_t)(uint32_t)root << 32;

    if (team && !refused)
        refused = check_reduction(team, in, out, count, type, op, root);

    const int err = dw_call_begin(team, refused, kind, count);

    if (dw_unlikely(err))
        return err;

    const struct dw_reduction how = {team->kernels->combine[type][op], root,
                                     dw_type_is_integer(type)};

    return dw_reduce(team, &how, in, out, count * dw_type_size(type));
}

int dowel_allreduce(struct dowel_team *team, const void *in, void *out, size_t count,
                    enum dowel_type type, enum dowel_op op)
{
    const uint64_t began = dw_timing_begin(team);
    const int err = reduce(team, 0, in, out, count, type, op, DW_EVERY_RANK);

    dw_timing_end(team, DW_STAT_REDUCE, began, 1, err ? 0 : count * dw_type_size(type));
    return dw_report(__func__, err);
}

int dowel_reduce(struct dowel_team *team, const void *in, void *out, size_t count,
                 enum dowel_type type, enum dowel_op op, int root)
{
    const uint64_t began = dw_timing_begin(team);
    int err = reduce(team, dw_team_check_root(team, root), in, out, count, type, op, root);

    if (!err)
        err = dw_team_poll_liveness(team);
    dw_timing_end(team, DW_STAT_REDUCE, began, 1, err ? 0 : count * dw_type_size(type));
    return dw_report(__func__, err);
}
