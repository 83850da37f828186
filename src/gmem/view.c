#include "gmem/view.h"

#include <dowel/view.h>

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "gmem/bytes.h"
#include "gmem/guard.h"
#include "gmem/remote_copy.h"
#include "gmem/remote_lock.h"
#include "gmem/thread.h"
#include "pool/pool.h"

/* A copy this large is not worth keeping an arena for. */
#define HUGE_COPY (32 * DW_MIB)

/* Threads keep a few for reuse. */
struct dowel_view {
    struct dowel_gmem *gmem; /* NULL once released. */
    struct dw_claim claim;   /* The range. It has parts unless it is empty. */
    char *data;
    bool locked;
    bool writes_back;
    bool pooled;
    bool remote; /* Some of its parts are. */
    struct dw_held held;
    void *spare;                         /* If pooled: the copy, where the pool had none to give. */
    alignas(DW_LINE) char tiny[DW_LINE]; /* A longer copy comes from the job's pool. */
};

DW_INLINE struct dowel_view *take_view(void)
{
    struct dw_thread *const self = dw_self;

    return dw_likely(self->nspares) ? self->spares[--self->nspares]
                                    : aligned_alloc(DW_LINE, sizeof(struct dowel_view));
}

DW_INLINE void give_view(struct dowel_view *view)
{
    struct dw_thread *const self = dw_self;

    view->gmem = NULL;
    /* Threads that could not enrol share one stand-in. */
    if (dw_likely(self->serial && self->nspares < DW_SPARE_VIEWS))
        self->spares[self->nspares++] = view;
    else
        free(view);
}

int dw_view_prepare(void)
{
    struct dowel_view *const view = take_view();

    if (!view)
        return dw_fail_alloc("a view");
    give_view(view);
    return 0;
}

DW_NOINLINE static int take_copy(struct dowel_view *view, uint64_t len)
{
    const struct dw_job *const job = view->gmem->team->job;
    void *copy;
    const int err = dw_pool_alloc(job->pool, len, 0, &copy);

    /* The pool may only have failed to pin. */
    view->spare = err && job->net && dw_net_cache(job->net)
                      ? aligned_alloc(DW_LINE, dw_round_up(len, DW_LINE))
                      : NULL;
    if (err && !view->spare)
        return dw_fail(err, "no copy of %" PRIu64 " bytes at offset %" PRIu64 ": %s", len,
                       view->claim.lo, dowel_last_error());
    view->data = view->spare ? view->spare : copy;
    view->pooled = true;
    return 0;
}

DW_NOINLINE static void give_copy(const struct dowel_view *view)
{
    struct dowel_pool *const pool = view->gmem->team->job->pool;

    if (view->spare)
        free(view->spare);
    else
        dowel_pool_free(pool, view->data);
    if (view->claim.hi - view->claim.lo >= HUGE_COPY)
        dowel_pool_trim(pool);
}

DW_INLINE void close_view(struct dowel_view *view)
{
    if (dw_unlikely(view->pooled))
        give_copy(view);
    give_view(view);
}

DW_INLINE int unlock(const struct dw_claim *claim)
{
    return dw_likely(dw_range_release_alone(claim)) ? 0 : dw_range_release(claim);
}

DW_INLINE int lock(const struct dw_claim *claim)
{
    int err = dw_likely(dw_range_acquire_alone(claim)) ? 0 : dw_range_acquire(claim);

    if (dw_unlikely(err))
        return err;

    const struct dw_part *const part = claim->first;
    const uint64_t chunk = (claim->lo - part->start) / DW_CHUNK;

    if (dw_likely(part == claim->last && chunk == (claim->hi - 1 - part->start) / DW_CHUNK &&
                  !dw_latch_held(dw_part_stripe(part, chunk))))
        return 0;
    err = dw_guard_drain(claim);
    if (err)
        dw_range_release(claim);
    return err;
}

DW_INLINE int copy_view(struct dowel_view *view, enum dw_direction direction)
{
    const struct dw_claim *const claim = &view->claim;
    const uint64_t len = claim->hi - claim->lo;

    if (dw_unlikely(claim->first != claim->last || !claim->first->reach))
        return dw_copy_range(claim->gmem, direction, claim->lo, view->data, len);
    if (direction == DW_GET)
        dw_copy(claim->gmem->kernels, view->data, dw_part_address(claim->first, claim->lo), len);
    else
        dw_copy(claim->gmem->kernels, dw_part_address(claim->first, claim->lo), view->data, len);
    return 0;
}

static bool any_remote(const struct dw_part *first, const struct dw_part *last)
{
    for (const struct dw_part *part = first; part && part <= last; part++)
        if (part->size && !part->data)
            return true;
    return false;
}

DW_NOINLINE static int fill_from_afar(struct dowel_view *view, unsigned mode)
{
    const struct dw_claim *const claim = &view->claim;

    if (view->locked)
        return dw_remote_lock(claim, &view->held, view->data);
    if (!(mode & DOWEL_READONLY))
        return 0;
    return dw_remote_copy_range(claim->gmem, DW_GET, claim->lo, view->data, claim->hi - claim->lo);
}

DW_INLINE int fill(struct dowel_view *view, unsigned mode, bool copied)
{
    if (dw_unlikely(view->remote))
        return fill_from_afar(view, mode);

    int err = view->locked ? lock(&view->claim) : 0;

    if (!err && copied && (mode & DOWEL_READONLY) && (err = copy_view(view, DW_GET)) &&
        view->locked)
        dw_range_release(&view->claim);
    return err;
}

DW_NOINLINE static int hand_back_afar(struct dowel_view *view)
{
    const struct dw_claim *const claim = &view->claim;

    if (view->locked)
        return dw_remote_unlock(&view->held, view->data);
    if (!view->writes_back)
        return 0;
    return dw_remote_copy_range(claim->gmem, DW_PUT, claim->lo, view->data, claim->hi - claim->lo);
}

DW_INLINE int hand_back(struct dowel_view *view)
{
    if (dw_unlikely(view->remote))
        return hand_back_afar(view);

    const int err = view->writes_back ? copy_view(view, DW_PUT) : 0;
    const int late = view->locked ? unlock(&view->claim) : 0;

    return late ? late : err;
}

DW_INLINE bool mode_known(unsigned mode)
{
    return (mode & DOWEL_READWRITE) && mode <= (DOWEL_READWRITE | DOWEL_DIRECT | DOWEL_NOWAIT);
}

DW_NOINLINE static int check(const struct dowel_gmem *gmem, uint64_t offset, size_t len,
                             unsigned mode, struct dowel_view *const *out)
{
    struct dw_window window;
    int err = dw_window_open(gmem, DOWEL_GLOBAL, &window);

    if (err)
        return err;
    if (!out)
        return dw_fail_null("view");
    if (!mode_known(mode))
        return dw_fail(-EINVAL,
                       "mode %u is not DOWEL_READONLY, DOWEL_WRITEONLY or DOWEL_READWRITE, "
                       "with or without DOWEL_DIRECT and DOWEL_NOWAIT",
                       mode);
    err = dw_window_check(&window, offset, len);
    return err ? err : dw_thread_enrol(gmem);
}

DW_INLINE int obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode,
                     struct dowel_view **out)
{
    const struct dw_part *first = dw_part_holding(gmem, offset, len);
    const struct dw_part *last = first;
    bool remote = false;

    if (dw_unlikely(!first || !out || !mode_known(mode) || !dw_tally_of(gmem))) {
        const int err = check(gmem, offset, len, mode, out);

        if (err)
            return err;
        first = len ? dw_part_at(gmem, offset) : NULL;
        last = len ? dw_part_at(gmem, offset + len - 1) : NULL;
        remote = gmem->remote && any_remote(first, last);
    }

    const bool direct = (mode & DOWEL_DIRECT) && len && first == last && first->reach;
    const bool copied = !direct && len;
    struct dowel_view *const view = take_view();

    if (dw_unlikely(!view))
        return dw_fail_alloc("a view");
    view->gmem = gmem;
    view->claim = (struct dw_claim){gmem,
                                    first,
                                    last,
                                    offset,
                                    offset + len,
                                    dw_self->serial,
                                    gmem->team->rank,
                                    true,
                                    (mode & DOWEL_NOWAIT) != 0,
                                    false};
    view->remote = remote;
    view->data = direct ? dw_part_address(first, offset) : view->tiny;
    view->pooled = false;
    view->locked = len && (mode & DOWEL_READWRITE) == DOWEL_READWRITE;
    view->writes_back = copied && (mode & DOWEL_WRITEONLY);

    int err = dw_unlikely(copied && len > sizeof(view->tiny)) ? take_copy(view, len) : 0;

    if (!err)
        err = fill(view, mode, copied);
    if (dw_unlikely(err)) {
        close_view(view);
        return err;
    }
    dw_count(dw_tally_of(gmem), DW_OBTAINS);
    *out = view;
    return 0;
}

DW_NOINLINE static int obtain_anyhow(struct dowel_gmem *gmem, uint64_t offset, size_t len,
                                     unsigned mode, struct dowel_view **view)
{
    const int err = obtain(gmem, offset, len, mode, view);

    return err == -EAGAIN ? err : dw_report("dowel_obtain", err);
}

/* A tiny read-write view inside one chunk, with nobody in its way. False changes nothing. */
DW_INLINE bool obtain_quickly(struct dowel_gmem *gmem, uint64_t offset, size_t len,
                              struct dowel_view **out)
{
    const struct dw_part *const part = dw_part_holding(gmem, offset, len);
    struct dw_tally *const tally = dw_likely(part) ? dw_tally_of(gmem) : NULL;
    struct dw_thread *const self = dw_self;

    if (dw_unlikely(!tally || !self->nspares || (offset - part->start) % DW_CHUNK + len > DW_CHUNK))
        return false;

    const struct dw_claim claim = {
        gmem, part, part, offset, offset + len, self->serial, gmem->team->rank, true, false, false};
    const struct dw_latch *const stripe = dw_part_stripe(part, (offset - part->start) / DW_CHUNK);
    struct dowel_view *const view = self->spares[self->nspares - 1];

    if (dw_unlikely(!dw_range_acquire_alone(&claim)))
        return false;
    view->claim = claim;
    if (dw_unlikely(dw_latch_held(stripe))) {
        dw_range_release(&view->claim);
        return false;
    }
    self->nspares--;
    view->gmem = gmem;
    view->data = view->tiny;
    view->locked = view->writes_back = true;
    view->pooled = view->remote = false;
    dw_count(tally, DW_OBTAINS);
    *out = view;
    dw_copy(gmem->kernels, view->tiny, dw_part_address(part, offset), len);
    return true;
}

int dowel_obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode,
                 struct dowel_view **view)
{
    if (mode == DOWEL_READWRITE && len - 1 < sizeof((*view)->tiny) && dw_likely(view) &&
        dw_likely(obtain_quickly(gmem, offset, len, view)))
        return 0;
    return obtain_anyhow(gmem, offset, len, mode, view);
}

DW_INLINE int check_open(const struct dowel_view *view)
{
    if (dw_unlikely(!view))
        return dw_fail_null("view");
    if (dw_unlikely(!view->gmem))
        return dw_fail(-EINVAL, "the view at %p has been released", (const void *)view);
    return 0;
}

void *dowel_view_data(struct dowel_view *view)
{
    return dw_report(__func__, check_open(view)) ? NULL : view->data;
}

int dowel_release(struct dowel_view *view)
{
    int err = check_open(view);

    if (dw_unlikely(err))
        return dw_report(__func__, err);

    struct dowel_gmem *const gmem = view->gmem;
    /* Lacking a tally must not stop a release. Being a forked child must. */
    const int untallied = dw_thread_enrol(gmem);

    if (dw_unlikely(untallied == -EPERM)) {
        give_view(view);
        return dw_report(__func__, untallied);
    }
    err = hand_back(view);
    close_view(view);
    if (dw_unlikely(untallied))
        gmem->untallied_releases++;
    else
        dw_count(dw_tally_of(gmem), DW_RELEASES);
    return dw_report(__func__, err);
}
