/* Collectives across nodes. Each takes a number of steps between leaders that grows as log n. */
#include "team/levels.h"

/* From here on, moving less matters more than taking fewer steps. */
#define HALVING_FROM (32 * DW_KIB)

static int finish_leading(struct dowel_team *team, int err)
{
    dw_post_drain(team);
    dw_net_leave(team->levels->net);
    return err;
}

/* The nodes beyond a power of two hand their terms to a neighbour, and sit out. */
struct circle {
    struct dowel_team *team;
    dw_combine_fn *combine;
    char *sum;
    int size;
    int extra;
    int place;
};

struct stretch {
    size_t at;
    size_t len;
};

static int node_at(const struct circle *circle, int place)
{
    return place < circle->extra ? 2 * place : place + circle->extra;
}

static int absorb(const struct circle *circle, int node, struct stretch part)
{
    return dw_post_absorb(circle->team, node, circle->combine, circle->sum + part.at, part.len);
}

static int exchange_whole(const struct circle *circle, size_t len)
{
    int err = 0;

    for (int bit = 1; !err && bit < circle->size; bit *= 2) {
        const int node = node_at(circle, circle->place ^ bit);

        err = dw_post_send(circle->team, node, circle->sum, len);
        if (!err)
            err = absorb(circle, node, (struct stretch){0, len});
    }
    return err;
}

/* Halves are whole cache lines, and so whole elements. */
static int exchange_halves(const struct circle *circle, size_t len)
{
    struct stretch kept[32] = {{0, len}};
    struct stretch given[32];
    int depth = 0;
    int err = 0;

    for (; !err && 1 << depth < circle->size; depth++) {
        const int node = node_at(circle, circle->place ^ 1 << depth);
        const size_t half = dw_round_down(kept[depth].len / 2, DW_LINE);
        const struct stretch halves[] = {{kept[depth].at, half},
                                         {kept[depth].at + half, kept[depth].len - half}};

        kept[depth + 1] = halves[circle->place >> depth & 1];
        given[depth] = halves[~circle->place >> depth & 1];
        err = dw_post_send(circle->team, node, circle->sum + given[depth].at, given[depth].len);
        if (!err)
            err = absorb(circle, node, kept[depth + 1]);
    }
    while (!err && depth--) {
        const int node = node_at(circle, circle->place ^ 1 << depth);

        err =
            dw_post_send(circle->team, node, circle->sum + kept[depth + 1].at, kept[depth + 1].len);
        if (!err)
            err = dw_post_receive(circle->team, node, circle->sum + given[depth].at,
                                  given[depth].len);
    }
    return err;
}

static int reduce_between_leaders(struct dowel_team *team, dw_combine_fn *combine, char *sum,
                                  size_t len)
{
    const struct dw_levels *const levels = team->levels;
    const int node = levels->node;
    const int size = (int)dw_floor_pow2((uint64_t)levels->nnodes);
    const int extra = levels->nnodes - size;
    const bool paired = node < 2 * extra;
    const struct circle circle = {team, combine, sum,

                                  size, extra,   paired ? node / 2 : node - extra};
    int err = 0;

    dw_net_enter(levels->net);
    if (paired && node % 2) {
        err = dw_post_send(team, node - 1, sum, len);
        return finish_leading(team, err ? err : dw_post_receive(team, node - 1, sum, len));
    }
    if (paired)
        err = absorb(&circle, node + 1, (struct stretch){0, len});
    if (!err)
        err = size > 2 && len >= HALVING_FROM ? exchange_halves(&circle, len)
                                              : exchange_whole(&circle, len);
    if (!err && paired)
        err = dw_post_send(team, node + 1, sum, len);
    return finish_leading(team, err);
}

int dw_reduce_across(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                     char *out, size_t len)
{
    const struct dw_reduction to_leader = {how->combine, 0};
    const bool to_all = how->root == DW_EVERY_RANK;
    const bool here = to_all || team->members[how->root].node == team->levels->node;
    int err = 0;

    for (size_t done = 0; !err && done < len; done += DW_PASS) {
        const size_t n = dw_min(len - done, DW_PASS);
        char *const sum = to_all || how->root == team->rank ? out + done : team->levels->scratch;

        err = dw_reduce_here(team, &to_leader, in + done, sum, n);
        if (!err && team->seat == 0)
            err = reduce_between_leaders(team, how->combine, sum, n);
        if (!err && here)
            err = dw_broadcast_here(team, sum, n, 0);
    }
    return err;
}

/* Down a binomial tree. */
static int broadcast_between_leaders(struct dowel_team *team, char *buf, size_t len, int root)
{
    const int nnodes = team->levels->nnodes;
    const int place = (team->levels->node - root + nnodes) % nnodes;
    const int reach = place ? place & -place : 2 * (int)dw_floor_pow2((uint64_t)nnodes);

    dw_net_enter(team->levels->net);

    int err = place ? dw_post_receive(team, (root + place - reach) % nnodes, buf, len) : 0;

    for (int step = reach / 2; !err && step; step /= 2)
        if (place + step < nnodes)
            err = dw_post_send(team, (root + place + step) % nnodes, buf, len);
    return finish_leading(team, err);
}

int dw_broadcast_across(struct dowel_team *team, char *buf, size_t len, int root)
{
    const struct dw_member *const source = &team->members[root];
    const bool here = source->node == team->levels->node;
    int err = 0;

    for (size_t done = 0; !err && done < len; done += DW_PASS) {
        const size_t n = dw_min(len - done, DW_PASS);

        if (here)
            err = dw_broadcast_here(team, buf + done, n, source->seat);
        if (!err && team->seat == 0)
            err = broadcast_between_leaders(team, buf + done, n, source->node);
        if (!err && !here)
            err = dw_broadcast_here(team, buf + done, n, 0);
    }
    return err;
}

/* The ranks' places in an allgather's result. */
struct table {
    char *out;
    size_t len;
    size_t stride;
};

/* The bytes of some nodes in a row, which may wrap around. */
struct stream {
    size_t first; /* In the order of the ranks. */
    size_t len;
    size_t done;
};

static struct stream stream_of(const struct dowel_team *team, const struct table *table, int node,
                               int count)
{
    const struct dw_levels *const levels = team->levels;
    const int first = levels->starts[node % levels->nnodes];
    const int end = levels->starts[(node + count) % levels->nnodes];

    return (struct stream){(size_t)first,
                           (size_t)((end - first + team->size) % team->size) * table->len, 0};
}

static size_t next_pass(const struct stream *stream)
{
    return dw_min(stream->len - stream->done, DW_PASS);
}

/* Move the stream's next pass between the table and the scratch. */
static void move_pass(const struct dowel_team *team, const struct table *table,
                      struct stream *stream, bool packs)
{
    char *packed = team->levels->scratch;

    for (size_t left = next_pass(stream), n; left; left -= n, packed += n, stream->done += n) {
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a stream of empty blocks has no pass
        const size_t index = (stream->first + stream->done / table->len) % (size_t)team->size;
        const size_t at = stream->done % table->len;
        char *const place = table->out + (size_t)team->levels->order[index] * table->stride + at;

        n = dw_min(left, table->len - at);
        dw_copy(team->kernels, packs ? packed : place, packs ? place : packed, n);
    }
}

/* Each step doubles the row of nodes whose bytes a leader has. */
static int gather_between_leaders(struct dowel_team *team, const struct table *table)
{
    const struct dw_levels *const levels = team->levels;
    const int nnodes = levels->nnodes;
    int err = 0;

    dw_net_enter(levels->net);
    for (int step = 1; !err && step < nnodes; step *= 2) {
        const int count = step < nnodes - step ? step : nnodes - step;
        struct stream out = stream_of(team, table, levels->node, count);
        struct stream in = stream_of(team, table, levels->node + step, count);

        while (!err && (next_pass(&out) || next_pass(&in))) {
            const size_t n = next_pass(&out);

            move_pass(team, table, &out, true);
            err = dw_post_send(team, (levels->node + nnodes - step) % nnodes, levels->scratch, n);
            if (!err)
                err = dw_post_receive(team, (levels->node + step) % nnodes, levels->scratch,
                                      next_pass(&in));
            if (!err)
                move_pass(team, table, &in, false);
        }
    }
    return finish_leading(team, err);
}

int dw_allgather_across(struct dowel_team *team, char *out, size_t len, size_t stride)
{
    const struct dw_levels *const levels = team->levels;
    struct table table = {.len = len, .stride = stride};

    table.out = out;

    struct stream others = stream_of(team, &table, levels->node + 1, levels->nnodes - 1);
    int err = team->seat == 0 ? gather_between_leaders(team, &table) : 0;

    for (size_t n; !err && team->nseats > 1 && (n = next_pass(&others));) {
        if (team->seat == 0)
            move_pass(team, &table, &others, true);
        err = dw_broadcast_here(team, levels->scratch, n, 0);
        if (!err && team->seat != 0)
            move_pass(team, &table, &others, false);
    }
    return err;
}
