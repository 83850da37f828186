/* A claimant looks at all of its parts at once. Each owner puts it in line, or grants its share:
 * for good if that is the whole claim, and otherwise tentatively. Whoever frees bytes for a claim
 * that is in line pokes its rank, which then looks again. */
#include "gmem/remote_lock.h"

#include <stdlib.h>

#include "base/wait.h"
#include "gmem/guard.h"
#include "gmem/remote_copy.h"
#include "gmem/thread.h"

/* A claim that keeps some grants looks again soon, in case what it waits for has come to stay. */
#define FIRST_RECHECK (200 * DW_US)

enum { FEW_PARTS = 8 };

/* Beside an enum dw_sight or an error, what a claimant may know of a part. */
enum {
    NOT_IN_LINE = -1,
    ASIDE =
        DW_BEHIND_FIRM + 1, /* It has its place there, but takes no offers, and does not look. */
    UNKNOWN,
};

/* The claim as one part sees it, from a thread that has the network's lock. */
static struct dw_claim share_of(const struct dw_claim *claim, const struct dw_part *part)
{
    struct dw_claim share = *claim;

    share.first = share.last = part;
    share.inside = true;
    return share;
}

/* How many of a part's bytes travel with its messages. */
static size_t inline_len(const struct dw_claim *claim, const struct dw_part *part, const char *data)
{
    const struct dw_range range = dw_claim_range(claim, part);

    return data && range.hi - range.lo <= DW_PARCEL_DATA ? range.hi - range.lo : 0;
}

static int write_order(const struct dw_claim *claim, const struct dw_part *part, uint32_t flags,
                       size_t extra, struct dw_errand **errand)
{
    const struct dw_lock_order order = {claim->lo, claim->hi, claim->thread, claim->origin,
                                        flags | (claim->is_view ? DW_LOCK_VIEW : 0)};
    const int err = dw_errand_create(claim->gmem, part, sizeof(order) + extra, errand);

    if (err)
        return err;
    memcpy((*errand)->op->body, &order, sizeof(order));
    (*errand)->range = dw_claim_range(claim, part);
    return 0;
}

/* Any order but a look. A NULL batch posts it. */
static int order(const struct dw_claim *claim, const struct dw_part *part, struct dw_batch *batch,
                 enum dw_gmem_verb verb, const char *data)
{
    if (part->data) {
        const struct dw_claim share = share_of(claim, part);

        return verb == DW_RELEASE ? dw_range_release(&share)
                                  : dw_range_change(&share, verb == DW_COMMIT  ? DW_HELD
                                                            : verb == DW_LEAVE ? DW_LEAVING
                                                                               : DW_IDLE);
    }

    const int owner = dw_part_rank(claim->gmem, part);
    const size_t len = inline_len(claim, part, data);
    struct dw_errand *errand;

    if (!dw_team_alive(claim->gmem->team, owner))
        return dw_team_mourn(claim->gmem->team, owner);

    const int err = write_order(claim, part, 0, len, &errand);

    /* The lock would else be held for ever, by a rank that lives. */
    if (err) {
        dw_net_give_up(claim->gmem->remote->net, err);
        return err;
    }
    if (len)
        memcpy(errand->op->body + sizeof(struct dw_lock_order),
               data + (errand->range.lo - claim->lo), len);
    dw_errand_request(claim->gmem, batch, errand, verb, sizeof(struct dw_lock_order) + len, 0);
    return 0;
}

static bool receive_sight(struct dw_errand *errand, int status, const char *body, size_t len)
{
    return status <= DW_BEHIND_FIRM && dw_receive_answer(errand, status, body, len);
}

static int look_at(const struct dw_claim *claim, const struct dw_part *part, struct dw_batch *batch,
                   char *data, int *sight)
{
    const bool first = *sight == NOT_IN_LINE;

    if (part->data) {
        const struct dw_claim share = share_of(claim, part);

        *sight = dw_range_look(&share, first);
        return *sight < 0 ? *sight : 0;
    }

    const size_t len = inline_len(claim, part, data);
    struct dw_errand *errand;
    const int err = write_order(
        claim, part, (first ? DW_LOCK_FIRST_LOOK : 0) | (len ? DW_LOCK_WITH_DATA : 0), 0, &errand);

    if (err)
        return err;
    errand->receipt = receive_sight;
    errand->buf = len ? data + (errand->range.lo - claim->lo) : NULL;
    errand->len = len;
    errand->result = sight;
    dw_errand_request(claim->gmem, batch, errand, DW_LOOK, sizeof(struct dw_lock_order), len);
    return 0;
}

#define FOR_EACH_PART(part, claim)                                                         \
    for (const struct dw_part *(part) = (claim)->first; (part) <= (claim)->last; (part)++) \
        if ((part)->size)

/* A batch for a caller that has the lock, and keeps it. */
static void begin_inside(const struct dw_claim *claim, struct dw_batch *batch)
{
    dw_batch_begin(claim->gmem, batch, true)->inside = true;
}

static int land(struct dw_batch *batch, int err)
{
    dw_batch_enter(batch);

    const int late = dw_batch_drain(batch);

    return late ? late : err;
}

/* A part whose sight is negative does not have the claim in its list. */
static int look(const struct dw_claim *claim, char *data, int *sights)
{
    struct dw_batch batch;
    int err = 0;

    begin_inside(claim, &batch);
    FOR_EACH_PART (part, claim)
        if (!err && sights[part - claim->first] != DW_GRANTED &&
            sights[part - claim->first] != ASIDE)
            err = look_at(claim, part, &batch, data, &sights[part - claim->first]);
    return land(&batch, err);
}

/* Stand aside on the parts that this claim must not keep from others. Behind a firm claim, that is
 * all the rest. Behind a tentative one it is the higher parts, so that one of the two wins. */
static int stand_aside(const struct dw_claim *claim, int *sights)
{
    const struct dw_part *contested = claim->last;
    bool firm = false;
    int err = 0;

    FOR_EACH_PART (part, claim) {
        firm |= sights[part - claim->first] == DW_BEHIND_FIRM;
        if (sights[part - claim->first] == DW_BEHIND_TENTATIVE && part < contested)
            contested = part;
    }
    FOR_EACH_PART (part, claim) {
        int *const sight = &sights[part - claim->first];

        if (!err && *sight != ASIDE && (firm ? *sight != DW_BEHIND_FIRM : part > contested)) {
            err = order(claim, part, NULL, DW_STAND_BACK, NULL);
            *sight = ASIDE;
        }
    }
    return err;
}

static unsigned sights_among(const struct dw_claim *claim, const int *sights)
{
    unsigned set = 0;

    FOR_EACH_PART (part, claim)
        set |= 1U << sights[part - claim->first];
    return set;
}

struct vigil {
    const struct dw_net *net;
    uint64_t pokes;
};

static bool poked(void *ctx)
{
    const struct vigil *const vigil = ctx;

    return dw_net_pokes(vigil->net) != vigil->pokes;
}

static int wait_in_line(const struct dw_claim *claim, char *data, int *sights)
{
    struct dw_net *const net = claim->gmem->remote->net;
    uint64_t recheck = FIRST_RECHECK;

    for (bool first = true, eager = true;; first = false) {
        struct vigil vigil = {net, dw_net_pokes(net)};
        int err = look(claim, data, sights);

        if (!err)
            err = stand_aside(claim, sights);

        const unsigned seen = err ? 0 : sights_among(claim, sights);
        const bool keeps = seen & 1U << DW_GRANTED;

        if (err || seen == 1U << DW_GRANTED)
            return err;
        if (claim->impatient && seen & 1U << DW_BEHIND_FIRM)
            return -EAGAIN;
        if (first)
            dw_count(dw_tally_of(claim->gmem), DW_LOCK_WAITS);
        if (seen & ~(1U << DW_GRANTED | 1U << ASIDE)) {
            eager = dw_net_wait(net, poked, &vigil, keeps ? recheck : DW_NAP, eager);
            recheck = keeps ? dw_min(2 * recheck, DW_NAP) : FIRST_RECHECK;
            continue;
        }
        FOR_EACH_PART (part, claim)
            if (sights[part - claim->first] == ASIDE)
                sights[part - claim->first] = UNKNOWN;
    }
}

/* The bytes that no message carries. Mapped ones are copied without the lock. */
static int move_the_rest(const struct dw_claim *claim, enum dw_direction direction, char *data)
{
    struct dw_batch batch;
    int err = 0;

    begin_inside(claim, &batch);
    FOR_EACH_PART (part, claim) {
        const struct dw_range range = dw_claim_range(claim, part);
        char *const buf = data + (range.lo - claim->lo);

        if (!err && part->data) {
            dw_batch_pause(&batch);
            err = dw_copy_range(claim->gmem, direction, range.lo, buf, range.hi - range.lo);
        } else if (!err && !inline_len(claim, part, data)) {
            err = dw_remote_move(&batch, direction, part, range, buf);
        }
    }
    return land(&batch, err);
}

static int accept_grants(const struct dw_claim *claim, char *data)
{
    int err = 0;

    FOR_EACH_PART (part, claim)
        if (!err && claim->first != claim->last)
            err = order(claim, part, NULL, DW_COMMIT, NULL);
    if (!err && claim->is_view)
        err = dw_guard_drain(claim);
    return err || !data ? err : move_the_rest(claim, DW_GET, data);
}

static void withdraw(const struct dw_claim *claim, const int *sights)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);

    FOR_EACH_PART (part, claim)
        if (sights[part - claim->first] >= 0)
            order(claim, part, NULL, DW_RELEASE, NULL);
    dw_error_swap(own_error);
}

int dw_remote_acquire(const struct dw_claim *claim, char *data)
{
    const size_t count = (size_t)(claim->last - claim->first) + 1;
    int few[FEW_PARTS];
    int *const sights = count <= FEW_PARTS ? few : calloc(count, sizeof(*sights));

    if (!sights)
        return dw_fail_alloc("a lock on many parts");
    for (size_t i = 0; i < count; i++)
        sights[i] = NOT_IN_LINE;
    dw_await_posted(claim->gmem, (struct dw_range){claim->lo, claim->hi}, false);

    int err = wait_in_line(claim, data, sights);

    if (!err)
        err = accept_grants(claim, data);
    if (err)
        withdraw(claim, sights);
    if (sights != few)
        free(sights);
    return err;
}

/* Every part learns that the claim is leaving before any lets the next one in. Otherwise that one
 * would hand its first grants back, and lose its turn. */
static int leave(const struct dw_claim *claim, const char *data)
{
    struct dw_batch batch;
    int err = 0;

    begin_inside(claim, &batch);
    FOR_EACH_PART (part, claim) {
        const int failed = order(claim, part, &batch, DW_LEAVE, data);

        err = failed ? failed : err;
    }
    return land(&batch, err);
}

int dw_remote_release(const struct dw_claim *claim, char *data)
{
    const bool single = claim->first == claim->last;
    int err = 0;

    /* So that the next holder finds this one's puts done, and every part has had its commit. */
    if (claim->is_view)
        dw_await_posted(claim->gmem, DW_EVERYWHERE, false);
    if (!single)
        dw_await_posted(claim->gmem, (struct dw_range){claim->lo, claim->hi}, true);
    if (data)
        err = move_the_rest(claim, DW_PUT, data);
    if (!single) {
        const int failed = leave(claim, data);

        err = failed ? failed : err;
    }
    FOR_EACH_PART (part, claim) {
        const int failed = order(claim, part, NULL, DW_RELEASE, single ? data : NULL);

        err = failed ? failed : err;
    }
    return err;
}

int dw_remote_lock(const struct dw_claim *claim, struct dw_held *held, char *data)
{
    struct dw_remote *const remote = claim->gmem->remote;

    dw_net_enter(remote->net);

    const int err = dw_remote_acquire(claim, data);

    if (!err) {
        held->claim = claim;
        dw_list_append(&remote->views, &held->link);
        remote->nviews++;
    }
    dw_net_leave(remote->net);
    return err;
}

int dw_remote_unlock(struct dw_held *held, char *data)
{
    struct dw_remote *const remote = held->claim->gmem->remote;

    dw_net_enter(remote->net);

    const int err = dw_remote_release(held->claim, data);

    dw_list_remove(&held->link);
    remote->nviews--;
    dw_net_leave(remote->net);
    return err;
}

int dw_remote_refuse_own(const struct dw_remote *remote, struct dw_range wanted)
{
    for (struct dw_link *link = remote->views.next; link != &remote->views; link = link->next) {
        const struct dw_claim *const view = DW_CONTAINER(link, struct dw_held, link)->claim;

        if (view->thread == dw_self->serial && view->lo < wanted.hi && wanted.lo < view->hi)
            return dw_range_refuse_own(wanted, (struct dw_range){view->lo, view->hi});
    }
    return 0;
}

int dw_remote_check_own(const struct dowel_gmem *gmem, uint64_t offset, uint64_t len)
{
    struct dw_remote *const remote = gmem->remote;

    if (!atomic_load_explicit(&remote->nviews, memory_order_relaxed))
        return 0;
    dw_net_glance(remote->net);

    const int err = dw_remote_refuse_own(remote, (struct dw_range){offset, offset + len});

    dw_net_look_away(remote->net);
    return err;
}
