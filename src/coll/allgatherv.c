/* An allgather of unequal lengths, made of the other collectives. A long block is broadcast. A row
 * of short ones is one reduction: each rank brings its own block among zeros, and all are or-ed.
 * However uneven the lengths are, the time then grows only with their sum. */
#include "coll/hierarchy.h"
#include "util/hash.h"

/* Beyond this, a broadcast's root sends more than a leader does in a reduction. */
enum { MOST_NODES_FOR_BROADCAST = 4 };

struct lengths {
    size_t own_start;
    size_t total;
    uint64_t hash;
    bool equal;
};

/* The shortest block that is worth a broadcast of its own. */
static size_t broadcast_from(const struct dowel_team *team)
{
    if (team->hierarchy)
        return team->hierarchy->nnodes <= MOST_NODES_FOR_BROADCAST ? 4 * DW_FRAGMENT : SIZE_MAX;
    return dw_uses_trees(team) ? DW_FRAGMENT : 2 * DW_KIB;
}

/* own_len is 0 unless this rank's block is in the row. */
static int merge_row(struct dowel_team *team, char *row, size_t len, size_t own_at, size_t own_len)
{
    const struct dw_reduction merge = {team->kernels->combine[DOWEL_UINT8][DOWEL_OR], DW_EVERY_RANK,
                                       true};

    if (!len)
        return 0;
    memset(row, 0, own_at);
    memset(row + own_at + own_len, 0, len - own_at - own_len);
    return dw_reduce(team, &merge, row, row, len);
}

/* This rank's block is in its place. */
static int gather_unequal(struct dowel_team *team, char *out, const size_t *lens)
{
    const size_t long_from = broadcast_from(team);
    int err = 0;

    for (int rank = 0; !err && rank < team->size;) {
        size_t len = 0;
        size_t own_at = 0;
        size_t own_len = 0;

        for (; rank < team->size && lens[rank] < long_from; len += lens[rank++]) {
            if (rank == team->rank) {
                own_at = len;
                own_len = lens[rank];
            }
        }
        err = merge_row(team, out, len, own_at, own_len);
        out += len;
        if (!err && rank < team->size) {
            err = dw_broadcast(team, out, lens[rank], rank);
            out += lens[rank++];
        }
    }
    return err ? err : dw_team_poll_liveness(team);
}

static int add_up(const struct dowel_team *team, const size_t *lens, struct lengths *sum)
{
    *sum = (struct lengths){.equal = true};
    for (int rank = 0; rank < team->size; rank++) {
        if (lens[rank] > PTRDIFF_MAX - sum->total)
            return dw_fail(-ERANGE,
                           "rank %d's %zu bytes, after %zu, are more than any buffer holds", rank,
                           lens[rank], sum->total);
        if (rank == team->rank)
            sum->own_start = sum->total;
        sum->total += lens[rank];
        sum->hash = dw_mix(sum->hash + lens[rank] + 1);
        sum->equal &= lens[rank] == lens[0];
    }
    return 0;
}

static int check(const struct dowel_team *team, const void *in, const void *out, const size_t *lens,
                 struct lengths *sum)
{
    if (!team || !lens)
        return dw_fail_null(team ? "lens" : "team");

    const int err = add_up(team, lens, sum);

    return err ? err : dw_allgather_check(in, lens[team->rank], out, sum->own_start, sum->total);
}

static int gather(struct dowel_team *team, const char *in, char *out, const size_t *lens,
                  const struct lengths *sum)
{
    if (!sum->total)
        return 0;
    if (sum->equal)
        return dw_allgather(team, in, out, lens[0], lens[0]);
    if (in != out + sum->own_start)
        dw_copy(team->kernels, out + sum->own_start, in, lens[team->rank]);
    return gather_unequal(team, out, lens);
}

int dowel_allgatherv(struct dowel_team *team, const void *in, void *out, const size_t *lens)
{
    const uint64_t began = dw_timing_begin(team);
    struct lengths sum = {0};
    int err = check(team, in, out, lens, &sum);

    err = dw_call_begin(team, err, DW_CALL_ALLGATHERV, sum.hash);
    if (!err)
        err = gather(team, in, out, lens, &sum);
    dw_timing_end(team, DW_STAT_ALLGATHER, began, 1, err ? 0 : lens[team->rank]);
    return dw_report(__func__, err);
}
