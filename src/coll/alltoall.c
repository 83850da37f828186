/* Alltoall inside a node. A rank sends to the one after it, then to the one after that, and so on.
 * A step carries as many of those blocks as fit in a slot, or one fragment of a long block. */
#include "coll/hierarchy.h"

struct exchange {
    struct dowel_team *team;
    const char *in;
    char *out;
    size_t len;
};

/* What one step carries: the same range of the blocks for count ranks, from distance on. */
struct load {
    int distance;
    int count;
    size_t at;
    size_t len;
};

static struct load load_from(const struct exchange *exchange, int distance, size_t at)
{
    const size_t fit = dw_max(DW_FRAGMENT / exchange->len, 1);

    return (struct load){distance,
                         (int)dw_min(fit, (size_t)(exchange->team->local_size - distance)), at,
                         dw_min(exchange->len - at, DW_FRAGMENT)};
}

/* Its count is 0 after the last. */
static struct load load_after(const struct exchange *exchange, struct load load)
{
    return load.at + load.len < exchange->len
               ? load_from(exchange, load.distance, load.at + load.len)
               : load_from(exchange, load.distance + load.count, 0);
}

static size_t block_of(const struct exchange *exchange, int local_rank)
{
    return (size_t)exchange->team->locals[local_rank].rank * exchange->len;
}

static int send_load(const struct exchange *exchange, struct dw_step *step, struct load load)
{
    struct dowel_team *const team = exchange->team;
    const int err = dw_step_begin(team, step);

    if (err)
        return err;

    char *const payload = dw_payload(team, step, team->local_rank, (size_t)load.count * load.len);

    for (int i = 0; i < load.count; i++) {
        const int reader = (team->local_rank + load.distance + i) % team->local_size;

        dw_payload_fill(team, payload + (size_t)i * load.len,
                        exchange->in + block_of(exchange, reader) + load.at, load.len);
        dw_step_add_reader(team, step, reader);
    }
    dw_step_publish(team, step);
    return 0;
}

static int take_load(const struct exchange *exchange, const struct dw_step *step, struct load load)
{
    const struct dowel_team *const team = exchange->team;
    int err = 0;

    for (int i = 0; !err && i < load.count; i++) {
        const int writer =
            (team->local_rank + team->local_size - load.distance - i) % team->local_size;
        const char *const payload = dw_payload(team, step, writer, (size_t)load.count * load.len);

        err = dw_step_await(team, step, writer);
        if (!err)
            dw_copy(team->kernels, exchange->out + block_of(exchange, writer) + load.at,
                    payload + (size_t)i * load.len, load.len);
    }
    return err;
}

/* A rank publishes a step before it reads the one before, which has then had time to arrive. */
static int exchange_in_node(const struct exchange *exchange)
{
    struct dowel_team *const team = exchange->team;
    const size_t own = block_of(exchange, team->local_rank);
    struct load load = load_from(exchange, 1, 0);
    struct dw_step next = {0};
    int err = load.count ? send_load(exchange, &next, load) : 0;

    dw_copy(team->kernels, exchange->out + own, exchange->in + own, exchange->len);
    while (!err && load.count) {
        const struct dw_step step = next;
        const struct load following = load_after(exchange, load);

        if (following.count)
            err = send_load(exchange, &next, following);
        if (!err)
            err = take_load(exchange, &step, load);
        dw_step_finish(team, &step, !err && !load.at && load.count == team->local_size - 1);
        load = following;
    }
    return err;
}

static int check(const struct dowel_team *team, const void *in, const void *out, size_t len)
{
    if (!team || !len)
        return 0;

    const int err = dw_blocks_check(team, in, out, len);

    if (!err && dw_overlap(in, out, (size_t)team->size * len))
        return dw_fail(-EINVAL, "in at %p overlaps out at %p; each has %d blocks of %zu bytes", in,
                       out, team->size, len);
    return err;
}

int dowel_alltoall(struct dowel_team *team, const void *in, void *out, size_t len)
{
    const uint64_t began = dw_timing_begin(team);
    int err = dw_call_begin(team, check(team, in, out, len), DW_CALL_ALLTOALL, len);

    if (!err && len && team->hierarchy)
        err = dw_alltoall_internode(team, in, out, len);
    if (!err && len)
        err = exchange_in_node(&(struct exchange){team, in, out, len});
    dw_timing_end(team, DW_STAT_ALLTOALL, began, 1, err ? 0 : (size_t)team->size * len);
    return dw_report(__func__, err);
}
