/* The views that this process has on remote parts, and what they would hold up. */
#include "gmem/part/remote.h"
#include "util/thread.h"

int dw_remote_hold(struct dowel_gmem *gmem, struct dw_held *held, const struct dw_claim *claim)
{
    struct dw_remote *const remote = gmem->remote;

    held->claim = claim;
    held->nlocks = 0;
    DW_FOR_EACH_PART (part, claim)
        held->nlocks += !part->data;

    const int err = dw_cells_count_locks(&gmem->team->job->cells, held->nlocks);

    if (err)
        return err;
    pthread_mutex_lock(&remote->lock);
    dw_interval_insert(&remote->views, &held->in_views, claim->lo, claim->hi);
    dw_interval_insert(&remote->views_by_thread, &held->in_thread,
                       dw_point_at(claim->thread, claim->lo),
                       dw_point_at(claim->thread, claim->hi));
    remote->nviews++;
    remote->views_ever++;
    pthread_mutex_unlock(&remote->lock);
    return 0;
}

void dw_remote_unhold(struct dowel_gmem *gmem, struct dw_held *held)
{
    struct dw_remote *const remote = gmem->remote;

    pthread_mutex_lock(&remote->lock);
    dw_interval_remove(&remote->views, &held->in_views);
    dw_interval_remove(&remote->views_by_thread, &held->in_thread);
    remote->nviews--;
    pthread_mutex_unlock(&remote->lock);
    dw_cells_count_locks(&gmem->team->job->cells, -held->nlocks);
}

/* Needs the lock. Gives the lowest view of the calling thread's that meets the range. */
static bool find_own(const struct dw_remote *remote, struct dw_range range, struct dw_range *view)
{
    const struct dw_interval *const found =
        dw_interval_next(&remote->views_by_thread, dw_point_at(dw_self->serial, range.lo),
                         dw_point_at(dw_self->serial, range.hi), NULL);

    if (found)
        *view = (struct dw_range){(uint64_t)found->lo, (uint64_t)found->hi};
    return found;
}

bool dw_remote_has_view_on(struct dw_remote *remote, struct dw_range range)
{
    pthread_mutex_lock(&remote->lock);

    const bool found = dw_interval_next(&remote->views, range.lo, range.hi, NULL);

    pthread_mutex_unlock(&remote->lock);
    return found;
}

bool dw_remote_has_no_views(struct dowel_gmem *gmem, const struct dw_part *part,
                            struct dw_range range)
{
    return !gmem->remote->nviews ||
           !dw_remote_has_view_on(gmem->remote, dw_range_common(range, dw_part_range(part)));
}

int dw_remote_check_views(struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_range range)
{
    struct dw_remote *const remote = gmem->remote;
    struct dw_range view;
    int result = 0;

    (void)part;
    if (!remote->nviews)
        return 0;
    pthread_mutex_lock(&remote->lock);
    if (dw_interval_next(&remote->views, range.lo, range.hi, NULL))
        result = find_own(remote, range, &view) ? dw_range_refuse_own(range, view) : 1;
    pthread_mutex_unlock(&remote->lock);
    return result;
}

/* Move *offset, which may be the total, up to the next byte that the calling thread has a view on.
 */
static bool skip_to_own_view(struct dowel_gmem *gmem, uint64_t *offset)
{
    struct dw_remote *const remote = gmem->remote;
    struct dw_range view;

    if (!remote || !remote->nviews)
        return false;
    pthread_mutex_lock(&remote->lock);

    const bool found = find_own(remote, (struct dw_range){*offset, UINT64_MAX}, &view);

    pthread_mutex_unlock(&remote->lock);
    if (found)
        *offset = dw_max(*offset, view.lo);
    return found;
}

bool dw_remote_thread_has_views(struct dowel_gmem *gmem)
{
    return skip_to_own_view(gmem, &(uint64_t){0});
}

static int ask_owner(struct dowel_gmem *gmem, const struct dw_part *part,
                     const struct dw_check_order *check)
{
    struct dw_outbox *const outbox = dw_outbox_of(gmem, part);
    struct dw_request awaited = {0};

    if (!dw_outbox_quiet(outbox))
        dw_outbox_flush(outbox);
    if (!outbox->deferred)
        return 0;

    int err = dw_remote_order(
        gmem, part,
        &(struct dw_order){
            .verb = DW_CHECK, .head = check, .head_len = sizeof(*check), .awaited = &awaited});

    if (!err)
        err = dw_request_finish(gmem, &awaited);
    /* The wait that follows finds a dead owner too. */
    return err == -ECONNRESET ? 0 : err;
}

int dw_remote_check_kept(struct dowel_gmem *gmem, int rank, uint64_t request)
{
    const struct dw_check_order check = {dw_self->serial, request, gmem->team->rank};
    int err = 0;

    for (uint64_t offset = 0; !err && skip_to_own_view(gmem, &offset);) {
        const struct dw_part *const part = dw_part_at(gmem, offset);

        if (!part->data && (rank == DOWEL_GLOBAL || rank == part->rank))
            err = ask_owner(gmem, part, &check);
        offset = dw_part_range(part).hi;
    }
    return err;
}
