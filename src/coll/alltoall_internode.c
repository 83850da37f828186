/* The blocks of an alltoall that cross between nodes. In a round, a leader collects what its node
 * has for a row of nodes after it, exchanges that with their leaders, and hands on what has come
 * from as many nodes before it. A round covers one range of each block, so that its buffers are
 * bounded. A message has its sender's ranks in turn, each with a piece for every receiving rank. */
#include <stdlib.h>

#include "coll/pipeline.h"

/* What a leader sends in a round, unless a byte for each pair of two nodes' ranks is more. */
#define ROUND_BYTES DW_MIB

struct round {
    struct dowel_team *team;
    struct dw_table in; /* Their blocks are the round's pieces. */
    struct dw_table out;
    /* The first nodes that it sends to and receives from. The count goes on past the last node. */
    int target;
    int source;
    int nodes;
    char *outgoing; /* In a leader, unless each node has one rank. */
    char *incoming;
};

/* The pieces for, or from, count nodes. */
static size_t row_len(const struct dw_table *table, int first, int count)
{
    return dw_table_start(table, first + count) - dw_table_start(table, first);
}

/* In the leader: put a range of a rank's row of pieces into the messages. NULL packs its own. */
static void sort_row(const struct round *round, int local_rank, size_t at, const char *bytes,
                     size_t len)
{
    const struct dowel_team *const team = round->team;
    const size_t first = dw_table_start(&round->in, round->target);

    for (size_t i = 0, start = 0; i < (size_t)round->nodes && start < at + len; i++) {
        const size_t share = row_len(&round->in, round->target + (int)i, 1);
        const size_t from = dw_max(at, start);
        const size_t to = dw_min(at + len, start + share);

        if (from < to) {
            char *const dst = round->outgoing + start * (size_t)team->local_size +
                              (size_t)local_rank * share + (from - start);

            if (bytes)
                dw_copy(team->kernels, dst, bytes + (from - at), to - from);
            else
                dw_table_pack(&round->in, first + from, dst, to - from);
        }
        start += share;
    }
}

static int collect_fragment(const struct round *round, size_t at, size_t len)
{
    struct dowel_team *const team = round->team;
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;
    if (team->local_rank != 0) {
        dw_table_pack(&round->in, dw_table_start(&round->in, round->target) + at,
                      dw_payload(team, &step, team->local_rank, len), len);
        dw_step_add_reader(team, &step, 0);
        dw_step_publish(team, &step);
    }
    for (int writer = 1; team->local_rank == 0 && !err && writer < team->local_size; writer++)
        if (!(err = dw_step_await(team, &step, writer)))
            sort_row(round, writer, at, dw_payload(team, &step, writer, len), len);
    dw_step_finish(team, &step, false);
    return err;
}

static int collect(const struct round *round)
{
    const size_t len = row_len(&round->in, round->target, round->nodes);
    int err = 0;

    if (round->outgoing)
        sort_row(round, 0, 0, NULL, len);
    for (size_t at = 0; !err && round->team->local_size > 1 && at < len; at += DW_FRAGMENT)
        err = collect_fragment(round, at, dw_min(len - at, DW_FRAGMENT));
    return err;
}

/* Where the message for or from a node of the row lies. */
static char *message_of(const struct dw_table *table, char *buffer, int first, int index)
{
    return buffer ? buffer + row_len(table, first, index) * (size_t)table->team->local_size
                  : dw_table_find(table, dw_table_start(table, first + index), table->block);
}

/* Both go by distance, so a sender that waits for credit holds up no earlier receive. */
static void plan(void *ctx, struct dw_schedule *schedule, size_t at, size_t len)
{
    const struct round *const round = ctx;
    const int nnodes = round->team->hierarchy->nnodes;
    const size_t ranks = (size_t)round->team->local_size;

    (void)at;
    (void)len;
    for (int i = 0; i < round->nodes; i++)
        dw_schedule_send(
            schedule,
            (struct dw_send){.node = (round->target + i) % nnodes,
                             .src = message_of(&round->in, round->outgoing, round->target, i),
                             .len = row_len(&round->in, round->target + i, 1) * ranks});
    for (int i = round->nodes - 1; i >= 0; i--)
        dw_schedule_receive(
            schedule,
            (struct dw_receive){.node = (round->source + i) % nnodes,
                                .dst = message_of(&round->out, round->incoming, round->source, i),
                                .len = row_len(&round->out, round->source + i, 1) * ranks});
}

/* Copy this rank's pieces out of a range of the incoming messages. */
static void take_pieces(const struct round *round, size_t at, const char *bytes, size_t len)
{
    const size_t piece = round->out.block;
    const size_t period = piece * (size_t)round->team->local_size;
    const size_t first = dw_table_start(&round->out, round->source);

    for (size_t sender = at / period; sender * period < at + len; sender++) {
        const size_t start = sender * period + (size_t)round->team->local_rank * piece;
        const size_t from = dw_max(at, start);
        const size_t to = dw_min(at + len, start + piece);

        if (from < to)
            dw_table_unpack(&round->out, first + sender * piece + (from - start),
                            bytes + (from - at), to - from);
    }
}

static int hand_on_fragment(const struct round *round, size_t at, size_t len)
{
    struct dowel_team *const team = round->team;
    struct dw_step step;
    const int err = dw_step_begin(team, &step);

    if (err)
        return err;

    const char *const bytes =
        dw_relay(team, &step, 0, round->incoming ? round->incoming + at : NULL, len);

    if (bytes)
        take_pieces(round, at, bytes, len);
    dw_step_finish(team, &step, false);
    return bytes ? 0 : dw_team_failure(team);
}

static int hand_on(const struct round *round)
{
    const size_t ranks = (size_t)round->team->local_size;
    const size_t len = row_len(&round->out, round->source, round->nodes) * ranks;
    int err = 0;

    if (ranks == 1 && round->incoming)
        take_pieces(round, 0, round->incoming, len);
    for (size_t at = 0; !err && ranks > 1 && at < len; at += DW_FRAGMENT)
        err = hand_on_fragment(round, at, dw_min(len - at, DW_FRAGMENT));
    return err;
}

static int run_round(struct round *round)
{
    const struct dw_pipeline between = {.len = 1, .segment = 1, .plan = plan, .ctx = round};
    int err = collect(round);

    if (!err)
        err = dw_pipeline_run(round->team, &between);
    return err ? err : hand_on(round);
}

static size_t largest_node(const struct dw_hierarchy *hierarchy)
{
    size_t largest = 1;

    for (int node = 0; node < hierarchy->nnodes; node++)
        largest = dw_max(largest, (size_t)(hierarchy->starts[node + 1] - hierarchy->starts[node]));
    return largest;
}

int dw_alltoall_internode(struct dowel_team *team, const char *in, char *out, size_t len)
{
    const int nnodes = team->hierarchy->nnodes;
    const int node = team->hierarchy->node;
    /* All nodes must cut the rounds alike. */
    const size_t most = largest_node(team->hierarchy);
    const size_t share = dw_max(ROUND_BYTES / (most * most), 1);
    const size_t piece = dw_max(most == 1 ? len : dw_min(len, share), 1);
    const size_t row =
        dw_min(dw_max(share / piece, 1), dw_min((size_t)nnodes - 1, DW_SCHEDULE_MAX));
    struct round round = {.team = team};
    int err = 0;

    dw_net_push_all(team->net);
    if (most > 1 && team->local_rank == 0) {
        const size_t bytes = row * most * (size_t)team->local_size * piece;

        round.outgoing = malloc(2 * bytes); // NOLINT(*UnixAPI): no factor is 0
        if (!round.outgoing) {
            dw_team_abandon(team);
            return dw_fail_alloc("an alltoall's messages");
        }
        round.incoming = round.outgoing + bytes;
    }
    for (int distance = 1; !err && distance < nnodes; distance += round.nodes) {
        round.nodes = (int)dw_min(row, (size_t)(nnodes - distance));
        round.target = node + distance;
        round.source = node + nnodes - distance - round.nodes + 1;
        for (size_t at = 0; !err && at < len; at += piece) {
            round.in =
                (struct dw_table){team, (char *)(uintptr_t)in + at, dw_min(len - at, piece), len};
            round.out = (struct dw_table){team, out + at, round.in.block, len};
            err = run_round(&round);
        }
    }
    free(round.outgoing);
    return err;
}
