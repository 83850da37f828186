/* Sending errands, and what happens at their end. */
#include <stdio.h>
#include <stdlib.h>

#include "gmem/batch.h"

/* Each later operation looks through them all. */
enum { MOST_POSTED = 64 };

static void record(struct dw_errand *errand, int err, const char *why, size_t len)
{
    struct dw_batch *const batch = errand->batch;
    struct dw_remote *const remote = errand->remote;

    if (batch && !batch->err) {
        batch->err = err;
        snprintf(batch->why, sizeof(batch->why), "%.*s", (int)len, why);
    } else if (!batch && !remote->failure) {
        remote->failure = err;
        remote->why = strndup(why, len);
    }
}

void dw_errand_fail(struct dw_errand *errand, int err)
{
    record(errand, err, dowel_last_error(), strlen(dowel_last_error()));
}

static void come_back(struct dw_op *op, int status, const char *body, size_t len)
{
    static const char malformed[] = "a reply from another node is malformed";
    struct dw_errand *const errand = dw_op_own(op);
    struct dw_remote *const remote = errand->remote;

    if (errand->result)
        *errand->result = status;
    if (status < 0)
        record(errand, status, body, len);
    else if (errand->receipt && !errand->receipt(errand, status, body, len))
        record(errand, -EPROTO, malformed, strlen(malformed));
    dw_net_let_go(remote->net, &errand->grip);
    remote->flying--;
    if (errand->batch) {
        errand->batch->flying--;
        dw_batch_review(errand->batch);
    } else {
        dw_list_remove(&errand->link);
        remote->nposted--;
    }
}

int dw_errand_create(const struct dowel_gmem *gmem, const struct dw_part *part, size_t room,
                     struct dw_errand **errand)
{
    struct dw_op *op;
    const int err = dw_op_create(gmem->remote->net, sizeof(**errand), room, &op);

    if (err)
        return err;
    op->done = come_back;
    *errand = dw_op_own(op);
    **errand = (struct dw_errand){.op = op, .remote = gmem->remote, .part = part};
    return 0;
}

static bool may_post(void *remote)
{
    return ((const struct dw_remote *)remote)->nposted < MOST_POSTED;
}

static void enlist(struct dw_batch *batch, struct dw_errand *errand)
{
    struct dw_remote *const remote = errand->remote;

    errand->batch = batch;
    if (batch) {
        batch->flying++;
    } else {
        dw_net_wait(remote->net, may_post, remote, DW_FOREVER, true);
        errand->ticket = ++remote->tickets;
        dw_list_append(&remote->posted, &errand->link);
        remote->nposted++;
    }
    remote->flying++;
}

void dw_errand_request(const struct dowel_gmem *gmem, struct dw_batch *batch,
                       struct dw_errand *errand, enum dw_gmem_verb verb, size_t len,
                       size_t reply_len)
{
    const int rank = dw_part_rank(gmem, errand->part);
    const struct dw_target target = {gmem->team->members[rank].job_rank, (uint8_t)verb,
                                     gmem->remote->contacts[rank].port};

    enlist(batch, errand);
    dw_net_request(gmem->remote->net, errand->op, target, len, reply_len);
}

void dw_errand_move(const struct dowel_gmem *gmem, struct dw_batch *batch, struct dw_errand *errand)
{
    const int rank = dw_part_rank(gmem, errand->part);
    const struct dw_reach reach = gmem->remote->contacts[rank].reach;

    errand->op->transfer.remote_address = reach.address + (errand->range.lo - errand->part->start);
    errand->op->transfer.key = reach.key;
    enlist(batch, errand);
    dw_net_move(gmem->remote->net, errand->op, gmem->team->members[rank].job_rank);
}

bool dw_receive_answer(struct dw_errand *errand, int status, const char *body, size_t len)
{
    if (status || !errand->len)
        return true;
    if (len == errand->len)
        memcpy(errand->buf, body, len);
    return len == errand->len;
}

struct precedence {
    const struct dw_remote *remote;
    struct dw_range range;
    uint64_t ticket;
    bool messages_too;
};

static bool way_is_clear(void *ctx)
{
    const struct precedence *const wish = ctx;
    const struct dw_link *const posted = &wish->remote->posted;

    for (struct dw_link *link = posted->next; link != posted; link = link->next) {
        const struct dw_errand *const errand = DW_CONTAINER(link, struct dw_errand, link);

        if (errand->ticket > wish->ticket)
            break;
        if (errand->range.lo < wish->range.hi && wish->range.lo < errand->range.hi &&
            (wish->messages_too || errand->op->transfer.motion != DW_SEND))
            return false;
    }
    return true;
}

void dw_await_posted(const struct dowel_gmem *gmem, struct dw_range range, bool messages_too)
{
    struct precedence wish = {gmem->remote, range, gmem->remote->tickets, messages_too};

    dw_net_wait(gmem->remote->net, way_is_clear, &wish, DW_FOREVER, true);
}
