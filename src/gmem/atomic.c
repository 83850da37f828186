/* Integer atomics. They take the same latch as accumulates, whose vector adds are not atomic. */
#include "gmem/atomic.h"

#include <inttypes.h>

#include "gmem/elements.h"
#include "gmem/split.h"

struct kind {
    const char *name;
    enum dowel_atomic_op action;
    uint32_t size;
};

int dw_integer_check(struct dowel_gmem *gmem, int rank, uint64_t *offset, size_t size,
                     unsigned rights)
{
    struct dw_window window;
    int err = dw_window_open(gmem, rank, &window);

    if (!err)
        err = dw_window_check(&window, *offset, size);
    if (!err)
        err = dw_thread_enrol(gmem);
    if (!err)
        err = dw_sharing_check(gmem->sharing, rights);
    if (err)
        return err;
    *offset += window.start;
    return dw_elements_check(gmem, *offset, size, dw_integer_type(size));
}

/* Of an integer that has been checked. The change is complete at the return. */
static int change_now(struct dowel_gmem *gmem, uint64_t offset, struct dw_change change,
                      void *before)
{
    const struct dw_part *const part = dw_part_at(gmem, offset);
    const uint64_t began = dw_stats_begin(gmem->team->stats);
    int64_t old = 0;
    const int err = dw_ops_of(gmem, part)->change(gmem, part, offset, change, &old);

    dw_stats_end(gmem->team->stats, DW_STAT_ATOMIC, began, 0, 0);
    if (!err && before)
        dw_integer_store(before, change.size, old);
    if (!err)
        dw_count(dw_counters_of(gmem), DW_ATOMICS);
    return err;
}

DW_NOINLINE static int change_slowly(struct dowel_gmem *gmem, uint64_t offset,
                                     struct dw_change change, void *before)
{
    const int result =
        dw_integer_check(gmem, DOWEL_GLOBAL, &offset, change.size, DOWEL_REMOTE_ATOMIC);

    return result < 0 ? result : change_now(gmem, offset, change, before);
}

/* Few enough arguments for a tail call, so that the quick path needs no stack frame. */
DW_NOINLINE static int change_anyhow(struct dowel_gmem *gmem, uint64_t offset, int64_t value,
                                     void *before, int64_t expected, const struct kind *kind)
{
    const struct dw_change change = {kind->action, kind->size, expected, value};
    const struct dw_part *const part = dw_part_holding(gmem, offset, change.size);

    if (part && !((offset - part->start) & (change.size - 1)) &&
        dw_change_quickly(gmem, part, offset, change, before, DW_ATOMICS, true))
        return 0;
    return dw_report(kind->name, change_slowly(gmem, offset, change, before));
}

DW_INLINE int change_integer(const struct kind *kind, struct dowel_gmem *gmem, uint64_t offset,
                             int64_t expected, int64_t value, void *before)
{
    const struct dw_change change = {kind->action, kind->size, expected, value};

    if (dw_likely(dw_change_quickly(gmem, dw_part_of_word(gmem, offset, kind->size), offset, change,
                                    before, DW_ATOMICS, true)))
        return 0;
    return change_anyhow(gmem, offset, value, before, expected, kind);
}

int dowel_fetch_add(struct dowel_gmem *gmem, uint64_t offset, int64_t addend, int64_t *before)
{
    static const struct kind kind = {__func__, DOWEL_ATOMIC_ADD, 8};

    return change_integer(&kind, gmem, offset, 0, addend, before);
}

int dowel_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t value, int64_t *before)
{
    static const struct kind kind = {__func__, DOWEL_ATOMIC_SWAP, 8};

    return change_integer(&kind, gmem, offset, 0, value, before);
}

int dowel_compare_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t expected, int64_t value,
                       int64_t *before)
{
    static const struct kind kind = {__func__, DOWEL_ATOMIC_COMPARE_SWAP, 8};

    return change_integer(&kind, gmem, offset, expected, value, before);
}

int dowel_fetch_add32(struct dowel_gmem *gmem, uint64_t offset, int32_t addend, int32_t *before)
{
    static const struct kind kind = {__func__, DOWEL_ATOMIC_ADD, 4};

    return change_integer(&kind, gmem, offset, 0, addend, before);
}

int dowel_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t value, int32_t *before)
{
    static const struct kind kind = {__func__, DOWEL_ATOMIC_SWAP, 4};

    return change_integer(&kind, gmem, offset, 0, value, before);
}

int dowel_compare_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t expected, int32_t value,
                         int32_t *before)
{
    static const struct kind kind = {__func__, DOWEL_ATOMIC_COMPARE_SWAP, 4};

    return change_integer(&kind, gmem, offset, expected, value, before);
}

static int check_change(const struct dowel_change *change)
{
    if (!change)
        return dw_fail_null("change");
    if (!dw_action_known(change->op))
        return dw_fail(-EINVAL, "%d is not an enum dowel_atomic_op", (int)change->op);
    if (change->width != sizeof(int32_t) && change->width != sizeof(int64_t))
        return dw_fail(-EINVAL, "the width is %" PRIu32 " bytes, and must be 4 or 8",
                       change->width);
    return 0;
}

DW_INLINE struct dw_change as_given(const struct dowel_change *change, uint32_t size)
{
    return (struct dw_change){change->op, size, change->expected, change->value};
}

static int start_change(struct dowel_gmem *gmem, int rank, uint64_t offset, struct dw_change change,
                        void *before, struct dowel_request *request)
{
    const uint64_t views_seen = gmem && gmem->remote ? gmem->remote->views_ever : 0;
    const int result = dw_integer_check(gmem, rank, &offset, change.size, DOWEL_REMOTE_ATOMIC);

    if (result < 0)
        return result;

    const struct dw_part *const part = dw_part_at(gmem, offset);

    if (!request && (before || part->data))
        return change_now(gmem, offset, change, before);

    const uint64_t began = dw_stats_begin(gmem->team->stats);
    char element[sizeof(int64_t)];
    struct dw_transfer t;

    dw_transfer_begin(&t, gmem, DW_ADD, !request);
    dw_sum_of_change(&t.adder.sum, change, before);
    dw_integer_store(element, change.size, change.value);
    t.posts &= !result;
    t.views_seen = views_seen;

    const int err = dw_transfer_end(&t, dw_transfer_run(&t, offset, element, change.size), request);

    dw_stats_end(gmem->team->stats, DW_STAT_ATOMIC, began, 0, 0);
    if (!err)
        dw_count(dw_counters_of(gmem), DW_ATOMICS);
    return err;
}

DW_NOINLINE static int atomic_slowly(struct dowel_gmem *gmem, int rank, uint64_t offset,
                                     const struct dowel_change *change, void *before,
                                     struct dowel_request *request)
{
    const int err = check_change(change);

    return dw_report(
        "dowel_atomic",
        err ? err
            : start_change(gmem, rank, offset, as_given(change, change->width), before, request));
}

/* The op and the width are good. This finds the parts that the first guess does not. */
DW_NOINLINE static int atomic_anyhow(struct dowel_gmem *gmem, int rank, uint64_t offset,
                                     const struct dowel_change *given, void *before,
                                     struct dowel_request *request)
{
    const struct dw_change change = as_given(given, given->width);
    uint64_t global = offset;
    const struct dw_part *const part = dw_part_of_any_kind(gmem, rank, &global, change.size);

    if (part && !request && !((global - part->start) & (change.size - 1)) &&
        (part->direct
             ? dw_change_quickly(gmem, part, global, change, before, DW_ATOMICS, false)
             : !part->data && !before && dw_pack_change_quickly(gmem, part, global, change)))
        return 0;
    return atomic_slowly(gmem, rank, offset, given, before, request);
}

DW_INLINE int atomic_of_size(struct dowel_gmem *gmem, int rank, uint64_t offset,
                             const struct dowel_change *change, void *before,
                             struct dowel_request *request, uint32_t size)
{
    const uint32_t local_rank = (uint32_t)rank - gmem->first_near_rank;
    const struct dw_part *part = NULL;
    uint64_t global = offset;

    if (dw_likely(local_rank < gmem->near_ranks)) {
        part = &gmem->parts[local_rank];
        global += part->start;
        if (dw_unlikely(offset >= dw_round_down(part->direct, size) || offset % size))
            part = NULL;
    } else if (rank == DOWEL_GLOBAL) {
        part = dw_part_of_word(gmem, offset, size);
    }
    if (dw_unlikely(!dw_change_quickly(gmem, part, global, as_given(change, size), before,
                                       DW_ATOMICS, false)))
        return atomic_anyhow(gmem, rank, offset, change, before, request);
    if (request)
        request->id = 0;
    return 0;
}

int dowel_atomic(struct dowel_gmem *gmem, int rank, uint64_t offset,
                 const struct dowel_change *change, void *before, struct dowel_request *request)
{
    if (dw_unlikely(!gmem || !change || !dw_action_known(change->op)))
        return atomic_slowly(gmem, rank, offset, change, before, request);
    if (dw_likely(change->width == sizeof(int64_t)))
        return atomic_of_size(gmem, rank, offset, change, before, request, sizeof(int64_t));
    if (change->width == sizeof(int32_t))
        return atomic_of_size(gmem, rank, offset, change, before, request, sizeof(int32_t));
    return atomic_slowly(gmem, rank, offset, change, before, request);
}
