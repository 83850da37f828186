#include "gmem/pending.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "gmem/batch.h"
#include "gmem/bytes.h"
#include "gmem/guard.h"
#include "gmem/thread.h"
#include "team/collective.h"

struct dw_piece {
    struct dw_piece *next;
    uint64_t request;
    uint64_t offset;
    size_t len;
    struct dw_sum sum;
    bool failed;
    alignas(DW_ELEMENT_MAX) char data[];
};

void dw_pending_init(struct dw_pending *pending)
{
    *pending = (struct dw_pending){.lock = PTHREAD_MUTEX_INITIALIZER, .tail = &pending->head};
}

static void remove_piece(struct dw_pending *pending, struct dw_piece **link)
{
    struct dw_piece *const piece = *link;

    *link = piece->next;
    if (!*link)
        pending->tail = link;
    free(piece);
    /* Release: a thread that sees no pieces left also sees what they added. */
    atomic_fetch_sub_explicit(&pending->count, 1, memory_order_release);
}

void dw_pending_destroy(struct dw_pending *pending)
{
    while (pending->head)
        remove_piece(pending, &pending->head);
    pthread_mutex_destroy(&pending->lock);
}

bool dw_pending_add(struct dowel_gmem *gmem, const struct dw_sum *sum, uint64_t offset,
                    const char *src, size_t len, uint64_t *request)
{
    struct dw_pending *const pending = &gmem->pending;
    struct dw_piece *const piece = malloc(sizeof(*piece) + len);

    if (piece)
        *piece = (struct dw_piece){.offset = offset, .len = len, .sum = *sum};
    if (!piece || dw_bytes_copy(gmem, piece->data, src, len)) {
        free(piece);
        return false;
    }
    if (!*request)
        *request = ++pending->issued;
    piece->request = *request;

    pthread_mutex_lock(&pending->lock);
    *pending->tail = piece;
    pending->tail = &piece->next;
    pending->count++;
    pthread_mutex_unlock(&pending->lock);
    return true;
}

void dw_pending_forget_failures(struct dw_pending *pending)
{
    pthread_mutex_lock(&pending->lock);
    for (struct dw_piece **link = &pending->head; *link;) {
        if ((*link)->failed)
            remove_piece(pending, link);
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&pending->lock);
}

/* Why a blocked piece can never be applied, or else -EAGAIN. */
static int diagnose(const struct dw_claim *turn, bool waiting)
{
    int err = dw_range_check_alive(turn);

    if (!err && waiting)
        err = dw_range_check_own(turn);
    return err ? err : -EAGAIN;
}

/* Apply each piece of the requests from first to last that no view blocks. If some remain, gives
 * -EAGAIN, and to a caller that means to wait, the turn that the oldest one needs. */
static int advance(struct dowel_gmem *gmem, uint64_t first, uint64_t last, struct dw_claim *turn)
{
    struct dw_pending *const pending = &gmem->pending;
    const struct dw_piece *failed = NULL;
    int result = 0;

    pthread_mutex_lock(&pending->lock);
    for (struct dw_piece **link = &pending->head; *link && (!result || result == -EAGAIN);) {
        struct dw_piece *const piece = *link;

        if (piece->request < first || piece->request > last) {
            link = &piece->next;
            continue;
        }

        if (piece->failed) {
            failed = piece;
            link = &piece->next;
            continue;
        }

        const struct dw_part *const part = dw_part_at(gmem, piece->offset);
        struct dw_guard guard;
        const int err = dw_guard_try(gmem, part, piece->offset, piece->len, &guard);

        if (err) {
            const struct dw_claim needed = dw_claim_turn(gmem, part, piece->offset, piece->len);

            if (turn && !result)
                *turn = needed;
            result = err == -EAGAIN ? diagnose(&needed, turn) : err;
            link = &piece->next;
            continue;
        }
        /* A device that fails may have added some of it, so it is never tried again. */
        piece->failed = dw_bytes_add(gmem, &piece->sum, dw_part_bytes(gmem, part, piece->offset),
                                     piece->data, piece->len) != 0;
        dw_guard_drop(&guard);
        if (!piece->failed)
            remove_piece(pending, link);
    }
    if (failed && !result)
        result = dw_fail(-EIO, "the device failed to add %zu bytes at offset %" PRIu64, failed->len,
                         failed->offset);
    pthread_mutex_unlock(&pending->lock);
    return result;
}

static int complete_here(struct dowel_gmem *gmem, uint64_t first, uint64_t last)
{
    struct dw_claim turn;
    int err = advance(gmem, first, last, &turn);

    while (err == -EAGAIN) {
        err = dw_range_acquire(&turn);
        if (err)
            break;
        err = advance(gmem, first, last, NULL);

        const int late = dw_range_release(&turn);

        if (late)
            return late;
        /* Only now: the turn would have passed for a view of this thread's. */
        if (err == -EAGAIN)
            err = advance(gmem, first, last, &turn);
    }
    return err;
}

/* A first of 0 takes in what blocking calls have posted. */
DW_NOINLINE static int complete(struct dowel_gmem *gmem, uint64_t first, uint64_t last)
{
    struct dw_claim turn;
    int err = dw_thread_enrol(gmem);

    if (err)
        return err;
    /* Neither kind of part may be waited for while the thread's own view blocks the other. */
    if (gmem->remote && gmem->pending.count && advance(gmem, first, last, &turn) == -EDEADLK)
        return -EDEADLK;

    const int far = gmem->remote ? dw_batches_complete(gmem, first, last, true, !first) : 0;

    if (far == -EDEADLK)
        return far;
    err = complete_here(gmem, first, last);
    return err ? err : far;
}

DW_INLINE bool none_pending(const struct dowel_gmem *gmem)
{
    return !atomic_load_explicit(&gmem->pending.count, memory_order_acquire) && !gmem->remote;
}

DW_INLINE int flush(struct dowel_gmem *gmem)
{
    const int err = dw_likely(none_pending(gmem)) ? 0 : complete(gmem, 0, gmem->pending.issued);

    dw_fence();
    return err;
}

int dw_pending_flush(struct dowel_gmem *gmem)
{
    return flush(gmem);
}

DW_NOINLINE static int flush_slowly(struct dowel_gmem *gmem)
{
    return dw_report("dowel_flush", gmem ? flush(gmem) : dw_fail_null("gmem"));
}

int dowel_flush(struct dowel_gmem *gmem)
{
    if (dw_unlikely(!gmem || !none_pending(gmem)))
        return flush_slowly(gmem);
    dw_fence();
    return 0;
}

int dowel_sync(struct dowel_gmem *gmem)
{
    int err = gmem ? dw_call_begin(gmem->team, 0, DW_CALL_BARRIER, 0) : dw_fail_null("gmem");

    if (!err)
        err = dw_agree(gmem->team, flush(gmem));
    return dw_report(__func__, err);
}

static int check_request(const struct dowel_gmem *gmem, struct dowel_request request)
{
    if (!gmem)
        return dw_fail_null("gmem");
    if (request.id > atomic_load_explicit(&gmem->pending.issued, memory_order_relaxed))
        return dw_fail(-EINVAL, "this global memory never issued request %" PRIu64, request.id);
    return 0;
}

int dowel_test(struct dowel_gmem *gmem, struct dowel_request request)
{
    int err = check_request(gmem, request);

    if (err || !request.id || none_pending(gmem))
        return dw_report(__func__, err);
    err = dw_thread_enrol(gmem);
    if (!err)
        err = advance(gmem, request.id, request.id, NULL);
    if (!err && gmem->remote)
        err = dw_batches_complete(gmem, request.id, request.id, false, false);
    return err == -EAGAIN ? err : dw_report(__func__, err);
}

int dowel_wait(struct dowel_gmem *gmem, struct dowel_request request)
{
    int err = check_request(gmem, request);

    if (!err && request.id && !none_pending(gmem))
        err = complete(gmem, request.id, request.id);
    return dw_report(__func__, err);
}
