#include "gmem/part/attached.h"

#include "gmem/part/kept.h"
#include "util/alloc.h"
#include "util/log.h"

/* The rank is on this node. */
static struct dw_process_part process_of(const struct dowel_gmem *gmem, int rank)
{
    struct dw_attached *const attached = gmem->attached;
    const struct dw_owner *const owner = &attached->owners[rank];

    return (struct dw_process_part){
        &owner->mark, owner->address, &attached->access[gmem->team->members[rank].local_rank],
        &attached->closed->word, &attached->inside[gmem->team->local_rank].word};
}

static int copy_series(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    struct dw_attached *const attached = t->gmem->attached;

    if (t->gmem->team->members[part->rank].local_rank >= 0) {
        const struct dw_process_part process = process_of(t->gmem, part->rank);

        return dw_process_move(t, part, &process, series);
    }
    if (!t->is_range || !attached->owners[part->rank].registered || attached->rma_closed)
        return dw_remote_send(t, part, series);
    attached->rma_inside++;

    const int err = (attached->rma_closed ? dw_remote_send : dw_remote_copy)(t, part, series);

    attached->rma_inside--;
    return err;
}

static const struct dw_part_ops part_ops = {
    .plan = dw_process_plan, .copy = copy_series, DW_REMOTE_PART_OPS};

int dw_attached_create(struct dowel_gmem *gmem, uint64_t header_len)
{
    const size_t head =
        dw_round_up(sizeof(struct dw_attached) + (size_t)gmem->team->local_size, DW_LINE);

    gmem->attached = dw_alloc_lines(head + header_len);
    if (!gmem->attached)
        return dw_fail_alloc("a part's latches");
    gmem->attached->header = (char *)gmem->attached + head;
    gmem->remote_ops = &part_ops;
    return 0;
}

void dw_attached_free(struct dw_attached *attached)
{
    if (attached)
        dw_process_mark_destroy(&attached->mark);
    free(attached);
}

uint64_t dw_attached_shared_bytes(const struct dowel_team *team)
{
    return ((uint64_t)team->local_size + 1) * sizeof(struct dw_gate) +
           dw_round_up((uint64_t)team->size * sizeof(struct dw_owner), DW_LINE);
}

void dw_attached_share(struct dowel_gmem *gmem, char *shared)
{
    struct dw_attached *const attached = gmem->attached;

    attached->closed = (void *)shared;
    attached->inside = attached->closed + 1;
    attached->owners = (void *)(attached->inside + gmem->team->local_size);
}

uint64_t dw_attached_address(const struct dw_attached *attached, int rank)
{
    return attached->owners[rank].address;
}

void dw_attached_expose(struct dowel_gmem *gmem, struct dw_attachment *own)
{
    char why[DW_MESSAGE_MAX] = "";

    if (gmem->team->local_size > 1)
        dw_process_mark_create(&gmem->attached->mark);
    own->owner.mark = gmem->attached->mark;
    if (!gmem->team->hierarchy)
        return;

    char *const own_error = dw_error_swap(why);

    own->owner.registered = dw_net_register(gmem->remote->net, (void *)own->owner.address,
                                            own->size, DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE,
                                            &gmem->remote->mr, &own->contact.mr) == 0;
    dw_error_swap(own_error);
    gmem->attached->key = own->contact.mr.key;
    if (!own->owner.registered)
        dw_log(DOWEL_LOG_INFO, "other nodes reach \"%s\" in messages, and not by RMA: %s",
               gmem->name, why);
}

const char *dw_attached_way(const struct dowel_gmem *gmem, int rank)
{
    static const char by_helper[] = "through its owner's helper";

    if (rank == gmem->team->rank)
        return "attached here";
    if (gmem->team->members[rank].local_rank < 0)
        return gmem->attached->owners[rank].registered ? "by RMA" : by_helper;

    const struct dw_process_part process = process_of(gmem, rank);

    return dw_process_allowed(&process) ? "by one copy through the kernel" : by_helper;
}

/* The answers to a withdrawal. A call may be about to start RMA, or may be waiting for a view. */
enum { WITHDRAWN, IN_A_CALL, MOVING };

/* Start no more RMA, and tell of that with the sender's key. */
static int serve(void *ctx, struct dw_rpc *rpc)
{
    struct dowel_gmem *const gmem = ctx;
    uint64_t key = 0;

    if (rpc->verb != DW_WITHDRAW)
        return dw_server_ops.serve(ctx, rpc);
    memcpy(&key, rpc->body, dw_min(rpc->len, sizeof(key)));
    gmem->attached->rma_closed = true;

    const bool in_a_call = gmem->attached->rma_inside;

    return dw_net_uses_key(gmem->remote->net, rpc->source, key) ? MOVING
           : in_a_call                                          ? IN_A_CALL
                                                                : WITHDRAWN;
}

const struct dw_port_ops dw_attached_server_ops = {serve, dw_kept_resume};

static bool never(void *unused)
{
    (void)unused;
    return false;
}

/* A rank that is still inside at the deadline has been stopped, which happens only between system
 * calls. Its next one finds the mark gone. */
static void withdraw_from_node(struct dowel_gmem *gmem, uint64_t deadline)
{
    const struct dowel_team *const team = gmem->team;
    struct dw_attached *const attached = gmem->attached;

    attached->closed->word = 1;
    dw_process_mark_destroy(&attached->mark);
    for (int i = 0; i < team->local_size; i++)
        while (attached->inside[i].word && dw_team_alive(team, team->locals[i].rank) &&
               dw_now() < deadline)
            dw_net_wait(gmem->remote->net, never, NULL, DW_MS, false);
}

/* Ending the key is not enough. A provider may finish a transfer that it has begun, and a stale key
 * costs its sender the whole connection. A rank that has closed its port has finished its own.
 * Any other's transfers end, or else one of the two takes the other for lost. */
static void withdraw_from(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t timeout)
{
    struct dw_net *const net = gmem->remote->net;
    const uint64_t key = gmem->attached->key;
    const uint64_t deadline = dw_now() + timeout;

    for (int busy = MOVING;
         busy > 0 && dw_net_alive(net, part->peer) && (busy == MOVING || dw_now() < deadline);) {
        struct dw_request awaited = {0};
        const int err = dw_remote_order(gmem, part,
                                        &(struct dw_order){.verb = DW_WITHDRAW,
                                                           .head = &key,
                                                           .head_len = sizeof(key),
                                                           .awaited = &awaited,
                                                           .status = &busy,
                                                           .highest_status = MOVING});

        if (err == -ENOMEM)
            dw_net_give_up(net, err);
        if (!err && dw_request_finish(gmem, &awaited))
            break;
        if (busy)
            dw_net_wait(net, never, NULL, DW_MS, false);
    }
}

static void withdraw_from_others(struct dowel_gmem *gmem, uint64_t timeout)
{
    const struct dowel_team *const team = gmem->team;
    struct dw_net *const net = gmem->remote->net;

    for (int rank = 0; rank < team->size; rank++)
        if (team->members[rank].local_rank < 0)
            withdraw_from(gmem, dw_gmem_part(gmem, rank), timeout);
    dw_net_deregister(net, gmem->remote->mr);
    gmem->remote->mr = NULL;
    for (int rank = 0; rank < team->size; rank++)
        if (!dw_net_alive(net, team->members[rank].job_rank))
            dw_net_revoke(net, team->members[rank].job_rank);
}

void dw_attached_withdraw(struct dowel_gmem *gmem)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    uint64_t timeout;

    if (dw_net_read_timeout(&timeout))
        timeout = DW_FOREVER / 2;
    if (gmem->attached->mark.address)
        withdraw_from_node(gmem, dw_now() + timeout);
    if (gmem->remote && gmem->remote->mr)
        withdraw_from_others(gmem, timeout);
    dw_error_swap(own_error);
}
