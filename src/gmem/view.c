#include "gmem/view.h"

#include <dowel/view.h>

#include <inttypes.h>
#include <stdlib.h>

#include "gmem/part/bytes.h"
#include "gmem/split.h"
#include "job/room.h"
#include "pool/pool.h"
#include "util/error.h"

/* A copy this large is not worth keeping an arena for. */
#define HUGE_COPY (32 * DW_MIB)

/* From this length, new memory for a copy is checked against the memory limits. */
#define LARGE_COPY DW_MIB

/* Threads keep a few for reuse. */
struct dowel_view {
    struct dowel_gmem *gmem; /* NULL once released. */
    struct dw_claim claim;   /* The range. It has parts unless it is empty. */
    char *data;
    bool locked;
    bool writes_back;
    bool pooled;
    bool simple; /* It lies in one direct part. */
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

static int fill_arena(const void *job, char *base, size_t len)
{
    return dw_room_fill(job, base, len);
}

static void *take_spare(const struct dw_job *job, uint64_t len)
{
    char *const spare = aligned_alloc(DW_LINE, dw_round_up(len, DW_LINE));

    if (!spare || len < LARGE_COPY || dw_room_fill(job, spare, len) == 0)
        return spare;
    free(spare);
    return NULL;
}

DW_NOINLINE static int take_copy(struct dowel_view *view, uint64_t len)
{
    const struct dw_job *const job = view->gmem->team->job;
    void *copy;
    const int err = len < LARGE_COPY
                        ? dw_pool_alloc(job->pool, len, 0, &copy)
                        : dw_pool_alloc_filled(job->pool, len,
                                               &(struct dw_arena_filler){fill_arena, job}, &copy);

    /* The pool may only have failed to pin. */
    view->spare = err && job->net && dw_net_cache(job->net) ? take_spare(job, len) : NULL;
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

DW_INLINE int unlock(const struct dowel_view *view)
{
    return dw_likely(dw_range_release_alone(view->gmem->node, &view->claim))
               ? 0
               : dw_range_release(&view->claim);
}

DW_INLINE int lock(const struct dowel_view *view)
{
    const struct dw_claim *const claim = &view->claim;
    int err =
        dw_likely(dw_range_acquire_alone(view->gmem->node, claim)) ? 0 : dw_range_acquire(claim);

    if (dw_unlikely(err))
        return err;

    const struct dw_part *const part = claim->first;
    const uint64_t chunk = (claim->lo - part->start) / DW_CHUNK;

    if (dw_likely(part == claim->last && chunk == (claim->hi - 1 - part->start) / DW_CHUNK &&
                  !dw_stripe_in_the_way(dw_part_stripe(part, chunk),
                                        (struct dw_range){claim->lo, claim->hi})))
        return 0;
    err = dw_guard_drain(claim);
    if (err)
        dw_range_release(claim);
    return err;
}

DW_INLINE int copy_view(struct dowel_view *view, enum dw_gmem_verb kind, bool simple)
{
    const struct dw_claim *const claim = &view->claim;
    const uint64_t len = claim->hi - claim->lo;

    if (!simple)
        return dw_transfer_range(view->gmem, kind, dw_self->serial, claim->lo, view->data, len);
    if (kind == DW_GET)
        dw_copy(view->gmem->kernels, view->data, dw_part_address(claim->first, claim->lo), len);
    else
        dw_copy(view->gmem->kernels, dw_part_address(claim->first, claim->lo), view->data, len);
    return 0;
}

static bool any_remote(const struct dw_parts *parts, const struct dw_part *first,
                       const struct dw_part *last)
{
    for (const struct dw_part *part = first; part; part = dw_part_next(parts, part, last))
        if (part->size && !part->data)
            return true;
    return false;
}

DW_INLINE bool has_posted_adds(const struct dw_thread *self)
{
    return dw_thread_count_peek(&self->posted_adds) != 0;
}

DW_INLINE int fill(struct dowel_view *view, bool reads, bool simple)
{
    /* An accumulate that waits for a view takes that lock in effect. It must have had it before the
     * thread takes this one, or a program that takes its locks in one order could deadlock. */
    if (dw_unlikely(view->locked && has_posted_adds(dw_self)) &&
        dw_await_own_adds(view->claim.impatient))
        return -EAGAIN;
    if (!simple && view->remote && view->locked)
        return dw_view_lock_across_nodes(view->gmem, &view->claim, &view->held, view->data);

    int err = view->locked ? lock(view) : 0;

    if (!err && reads && (err = copy_view(view, DW_GET, simple)) && view->locked)
        dw_range_release(&view->claim);
    return err;
}

DW_INLINE int hand_back(struct dowel_view *view, bool simple)
{
    if (!simple && view->remote && view->locked)
        return dw_view_unlock_across_nodes(view->gmem, &view->held, view->data);

    const int err = view->writes_back ? copy_view(view, DW_PUT, simple) : 0;
    const int late = view->locked ? unlock(view) : 0;

    return late ? late : err;
}

DW_NOINLINE static int fill_through_ops(struct dowel_view *view, bool reads)
{
    struct dw_stats *const stats = view->gmem->team->stats;
    const uint64_t began = dw_stats_begin(stats);
    const int err = fill(view, reads, false);

    dw_stats_end(stats, DW_STAT_VIEW, began, 0, err ? 0 : view->claim.hi - view->claim.lo);
    return err;
}

DW_NOINLINE static int hand_back_through_ops(struct dowel_view *view)
{
    struct dw_stats *const stats = view->gmem->team->stats;
    const uint64_t began = dw_stats_begin(stats);
    const int err = hand_back(view, false);

    dw_stats_end(stats, DW_STAT_VIEW, began, 0, 0);
    return err;
}

DW_INLINE bool mode_known(unsigned mode)
{
    return (mode & DOWEL_READWRITE) && mode <= (DOWEL_READWRITE | DOWEL_DIRECT | DOWEL_NOWAIT);
}

DW_INLINE bool mode_allowed(const struct dowel_gmem *gmem, unsigned mode)
{
    return (mode & DOWEL_READWRITE) != DOWEL_READWRITE || !(gmem->flags & DOWEL_GMEM_NO_LOCKS);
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
    if (gmem->sharing && !mode_allowed(gmem, mode))
        return dw_sharing_refuse(gmem, "keep its locks",
                                 "use an atomic, or a view that only reads or only writes");
    if (!mode_allowed(gmem, mode))
        return dw_fail(-EINVAL, "\"%s\" has DOWEL_GMEM_NO_LOCKS, and so no read-write views",
                       gmem->name);
    err = dw_window_check(&window, offset, len);
    if (!err)
        err = dw_thread_enrol(gmem);
    return err ? err
               : dw_sharing_check(gmem->sharing,
                                  dw_right_for(mode & DOWEL_WRITEONLY ? DW_PUT : DW_GET));
}

DW_INLINE int obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode,
                     struct dowel_view **out)
{
    const struct dw_part *first = dw_part_holding(gmem, offset, len);
    const struct dw_part *last = first;
    bool remote = false;

    if (dw_unlikely(!first || !out || !mode_known(mode) || !mode_allowed(gmem, mode) ||
                    !dw_counters_of(gmem))) {
        const int err = check(gmem, offset, len, mode, out);

        if (err)
            return err;
        first = len ? dw_part_at(gmem, offset) : NULL;
        last = len ? dw_part_at(gmem, offset + len - 1) : NULL;
        remote = gmem->remote && any_remote(&gmem->locks.parts, first, last);
    }

    const bool single = len && first == last;
    const bool direct =
        (mode & DOWEL_DIRECT) && single && !remote && !dw_part_on_device(gmem, first);
    const bool copied = !direct && len;
    struct dowel_view *const view = take_view();

    if (dw_unlikely(!view))
        return dw_fail_alloc("a view");
    view->gmem = gmem;
    view->claim = (struct dw_claim){&gmem->locks,     first,        last,
                                    offset,           offset + len, dw_self->serial,
                                    gmem->team->rank, true,         (mode & DOWEL_NOWAIT) != 0};
    view->simple = single && first->direct;
    view->remote = remote;
    view->data = direct ? dw_part_address(first, offset) : view->tiny;
    view->pooled = false;
    view->locked = len && (mode & DOWEL_READWRITE) == DOWEL_READWRITE;
    view->writes_back = copied && (mode & DOWEL_WRITEONLY);

    int err = dw_unlikely(copied && len > sizeof(view->tiny)) ? take_copy(view, len) : 0;
    const bool reads = copied && (mode & DOWEL_READONLY);

    if (!err)
        err = dw_likely(view->simple) ? fill(view, reads, true) : fill_through_ops(view, reads);
    if (dw_unlikely(err)) {
        close_view(view);
        return err;
    }
    dw_count(dw_counters_of(gmem), DW_OBTAINS);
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
    struct dw_thread *const self = dw_self;
    struct dw_counters *const counters = dw_likely(part) ? dw_counters_in(self, gmem) : NULL;

    if (dw_unlikely(!counters || !self->nspares || has_posted_adds(self) ||
                    !mode_allowed(gmem, DOWEL_READWRITE) ||
                    (offset - part->start) % DW_CHUNK + len > DW_CHUNK))
        return false;

    struct dowel_view *const view = self->spares[self->nspares - 1];

    /* The spare is this thread's, and what is in it need not stay in registers. */
    view->claim =
        (struct dw_claim){&gmem->locks,     part, part, offset, offset + len, self->serial,
                          gmem->team->rank, true, false};
    if (dw_unlikely(!dw_range_acquire_alone(gmem->node, &view->claim)))
        return false;
    if (dw_stripe_in_the_way(dw_part_stripe(part, (offset - part->start) / DW_CHUNK),
                             (struct dw_range){offset, offset + len})) {
        dw_range_release(&view->claim);
        return false;
    }
    self->nspares--;
    view->gmem = gmem;
    view->data = view->tiny;
    view->locked = view->writes_back = view->simple = true;
    view->pooled = view->remote = false;
    dw_count(counters, DW_OBTAINS);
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

DW_NOINLINE static int release_anyhow(struct dowel_view *view)
{
    int err = check_open(view);

    if (dw_unlikely(err))
        return err;

    struct dowel_gmem *const gmem = view->gmem;
    /* Lacking a counters must not stop a release. Being a forked child must. */
    const int uncounted = dw_thread_enrol(gmem);

    if (dw_unlikely(uncounted == -EPERM)) {
        give_view(view);
        return uncounted;
    }
    err = dw_likely(view->simple) ? hand_back(view, true) : hand_back_through_ops(view);
    close_view(view);
    if (dw_unlikely(uncounted))
        gmem->uncounted_releases++;
    else
        dw_count(dw_counters_of(gmem), DW_RELEASES);
    return err;
}

int dowel_release(struct dowel_view *view)
{
    struct dw_thread *const self = dw_self;
    struct dw_counters *const counters =
        dw_likely(view && view->gmem) ? dw_counters_in(self, view->gmem) : NULL;

    if (dw_unlikely(!counters || !view->simple || view->pooled || self->nspares == DW_SPARE_VIEWS))
        return dw_report(__func__, release_anyhow(view));
    dw_count(counters, DW_RELEASES);

    const int err = hand_back(view, true);

    view->gmem = NULL;
    self->spares[self->nspares++] = view;
    return dw_report(__func__, err);
}
