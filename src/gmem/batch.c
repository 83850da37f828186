/* Completing a call's errands, now or later. */
#include "gmem/batch.h"

#include <stdlib.h>

#include "gmem/remote_lock.h"

/* Enough to keep a link busy, and few enough that the buffers stay in the cache. */
enum { MOST_FLYING = 16 };

struct dw_batch *dw_batch_begin(const struct dowel_gmem *gmem, struct dw_batch *own, bool blocking)
{
    struct dw_batch *const lasting = blocking ? NULL : malloc(sizeof(*lasting));
    struct dw_batch *const batch = lasting ? lasting : own;

    memset(batch, 0, offsetof(struct dw_batch, why));
    batch->gmem = gmem;
    batch->blocking = !lasting;
    dw_list_init(&batch->bounced);
    return batch;
}

void dw_batch_enter(struct dw_batch *batch)
{
    if (!batch->inside)
        dw_net_enter(batch->gmem->remote->net);
    batch->inside = batch->used = true;
}

void dw_batch_pause(struct dw_batch *batch)
{
    if (batch->inside) {
        batch->inside = false;
        dw_net_leave(batch->gmem->remote->net);
    }
}

static struct dw_errand *first_bounced(const struct dw_batch *batch)
{
    return dw_list_empty(&batch->bounced)
               ? NULL
               : DW_CONTAINER(batch->bounced.next, struct dw_errand, link);
}

static void forget(struct dw_errand *bounced)
{
    dw_list_remove(&bounced->link);
    dw_op_drop(bounced->remote->net, bounced->op);
}

static void forget_bounced(const struct dw_batch *batch)
{
    for (struct dw_errand *errand; (errand = first_bounced(batch));)
        forget(errand);
}

static bool is_complete(const struct dw_batch *batch)
{
    return !batch->flying && !batch->err && !first_bounced(batch);
}

void dw_batch_review(struct dw_batch *batch)
{
    if (batch->request && !batch->holds && is_complete(batch)) {
        dw_list_remove(&batch->link);
        free(batch);
    }
}

bool dw_receive_bounce(struct dw_errand *errand, int status, const char *body, size_t len)
{
    const struct dw_part *const part = errand->part;
    struct dw_bounce bounce;

    if (status != DW_BOUNCED || len != sizeof(bounce))
        return !status;
    memcpy(&bounce, body, len);
    if (bounce.lo < part->start || bounce.lo >= bounce.hi || bounce.hi > part->start + part->size)
        return false;
    errand->range = (struct dw_range){bounce.lo, bounce.hi};
    errand->skip = bounce.skip;
    dw_op_hold(errand->op);
    dw_list_append(&errand->batch->bounced, &errand->link);
    return true;
}

/* As copies, since the provider may not have let go of the originals. */
static int resend(struct dw_batch *batch)
{
    for (struct dw_errand *bounced; (bounced = first_bounced(batch));) {
        struct dw_errand *copy;
        const int err = dw_errand_create(batch->gmem, bounced->part, bounced->len, &copy);

        if (err)
            return err;
        memcpy(copy->op->body, bounced->op->body, bounced->len);
        memcpy(copy->op->body + offsetof(struct dw_parcel, skip), &bounced->skip, sizeof(uint64_t));
        copy->len = bounced->len;
        copy->receipt = dw_receive_bounce;
        forget(bounced);
        dw_errand_request(batch->gmem, batch, copy, DW_ACCUMULATE, copy->len,
                          sizeof(struct dw_bounce));
    }
    return 0;
}

static int resend_in_turn(struct dw_batch *batch)
{
    const struct dw_errand *const oldest = first_bounced(batch);
    const struct dw_claim turn = dw_claim_turn(batch->gmem, oldest->part, oldest->range.lo,
                                               oldest->range.hi - oldest->range.lo);
    const int err = dw_remote_acquire(&turn, NULL);

    if (err)
        return err;

    const int unsent = resend(batch);
    const int late = dw_remote_release(&turn, NULL);

    return unsent ? unsent : late;
}

static bool has_landed(void *batch)
{
    return !((const struct dw_batch *)batch)->flying;
}

static int result_of(const struct dw_batch *batch)
{
    return batch->err ? dw_fail(batch->err, "%s", batch->why) : 0;
}

int dw_batch_drain(struct dw_batch *batch)
{
    dw_net_wait(batch->gmem->remote->net, has_landed, batch, DW_FOREVER, true);
    return result_of(batch);
}

static int complete(struct dw_batch *batch)
{
    int err = dw_batch_drain(batch);

    while (!err && first_bounced(batch)) {
        err = resend_in_turn(batch);
        if (!err)
            err = dw_batch_drain(batch);
    }
    return err;
}

static int advance(struct dw_batch *batch)
{
    if (batch->flying)
        return -EAGAIN;
    if (!first_bounced(batch) || batch->err)
        return result_of(batch);

    const int err = resend(batch);

    return err ? err : -EAGAIN;
}

static bool may_go_on(void *batch)
{
    return ((const struct dw_batch *)batch)->flying < MOST_FLYING;
}

int dw_batch_throttle(struct dw_batch *batch)
{
    struct dw_net *const net = batch->gmem->remote->net;

    if (batch->flying)
        dw_net_progress(net);
    dw_net_await_room(net);
    if (!batch->blocking)
        return result_of(batch);
    dw_net_wait(net, may_go_on, batch, DW_FOREVER, true);
    return first_bounced(batch) ? complete(batch) : result_of(batch);
}

/* Errands that are under way use the batch, and perhaps the caller's buffers. */
static int wind_up(struct dw_batch *batch, int err)
{
    if (!err)
        err = complete(batch);
    dw_net_wait(batch->gmem->remote->net, has_landed, batch, DW_FOREVER, true);
    forget_bounced(batch);
    return err;
}

int dw_batch_end(struct dw_batch *batch, int err, uint64_t *request)
{
    struct dw_remote *const remote = batch->gmem->remote;

    if (batch->used)
        dw_batch_enter(batch);
    if (!batch->blocking && !err && !batch->err && !is_complete(batch)) {
        if (!*request)
            *request = ++*remote->requests;
        batch->request = *request;
        dw_list_append(&remote->batches, &batch->link);
        dw_net_leave(remote->net);
        return 0;
    }
    if (batch->used)
        err = wind_up(batch, err);
    dw_batch_pause(batch);
    if (!batch->blocking)
        free(batch);
    return err;
}

/* Before waiting for anybody's view, since its holder may be waiting for this thread. */
static int check_own_views(struct dw_remote *remote, uint64_t first, uint64_t last)
{
    int err = 0;

    for (struct dw_link *link = remote->batches.next; !err && link != &remote->batches;
         link = link->next) {
        struct dw_batch *const batch = DW_CONTAINER(link, struct dw_batch, link);

        if (batch->request < first || batch->request > last)
            continue;
        batch->holds++;
        dw_net_wait(remote->net, has_landed, batch, DW_FOREVER, true);
        batch->holds--; /* If it is complete, this or a later flush frees it. */
        for (struct dw_link *at = batch->bounced.next; !err && at != &batch->bounced; at = at->next)
            err = dw_remote_refuse_own(remote, DW_CONTAINER(at, struct dw_errand, link)->range);
    }
    return err;
}

int dw_batches_complete(const struct dowel_gmem *gmem, uint64_t first, uint64_t last, bool waits,
                        bool posted)
{
    struct dw_remote *const remote = gmem->remote;
    int err = 0;

    dw_net_enter(remote->net);
    if (!waits)
        dw_net_progress(remote->net);
    else if (remote->nviews)
        err = check_own_views(remote, first, last);
    if (err) {
        dw_net_leave(remote->net);
        return err;
    }
    for (struct dw_link *link = remote->batches.next; link != &remote->batches;) {
        struct dw_batch *const batch = DW_CONTAINER(link, struct dw_batch, link);
        const bool only = first == last && batch->request == first;

        if (batch->request >= first && batch->request <= last) {
            batch->holds++;

            /* The later ones too, or they would go on writing to buffers that seem free. */
            const int result = waits ? complete(batch) : advance(batch);

            err = result ? result : err;
            batch->holds--;
        }
        link = only ? &remote->batches : link->next;
        dw_batch_review(batch);
    }
    if (posted)
        dw_await_posted(gmem, DW_EVERYWHERE, true);
    if (!err && posted && remote->failure)
        err = dw_fail(remote->failure, "an earlier put or release failed: %s",
                      remote->why ? remote->why : "there was no memory for the reason");
    dw_net_leave(remote->net);
    return err;
}

void dw_batches_discard(struct dw_remote *remote)
{
    for (struct dw_link *link = remote->batches.next, *next; link != &remote->batches;
         link = next) {
        struct dw_batch *const batch = DW_CONTAINER(link, struct dw_batch, link);

        next = link->next;
        forget_bounced(batch);
        free(batch);
    }
    dw_list_init(&remote->batches);
}
