/* Integer atomics. They take the same latch as accumulates, whose vector adds are not atomic. */
#include "base/error.h"
#include "gmem/bytes.h"
#include "gmem/elements.h"
#include "gmem/guard.h"
#include "gmem/remote_lock.h"
#include "gmem/serve.h"
#include "gmem/thread.h"

enum action { ADD, SWAP, COMPARE_SWAP };

struct kind {
    const char *name;
    enum action action;
    size_t size;
};

struct change {
    enum action action;
    size_t size;
    int64_t expected;
    int64_t value;
};

/* Acquire and release, so that a program can build its own flags and locks on any CPU. The store is
 * whole, so a get that races with it sees the old value or the new. */
DW_INLINE int64_t apply(void *address, struct change change)
{
    _Atomic int32_t *const narrow = address;
    _Atomic int64_t *const wide = address;
    const int64_t old = change.size == sizeof(int32_t)
                            ? atomic_load_explicit(narrow, memory_order_acquire)
                            : atomic_load_explicit(wide, memory_order_acquire);
    const uint64_t next = (uint64_t)change.value + (change.action == ADD ? (uint64_t)old : 0);

    /* Storing the old value again would erase a put that came in between, such as the one that
     * sets the flag which the caller is polling. */
    if ((change.action == COMPARE_SWAP && old != change.expected) || next == (uint64_t)old)
        return old;
    if (change.size == sizeof(int32_t))
        atomic_store_explicit(narrow, (int32_t)next, memory_order_release);
    else
        atomic_store_explicit(wide, (int64_t)next, memory_order_release);
    return old;
}

DW_INLINE void finish(struct dw_tally *tally, size_t size, int64_t old, void *before)
{
    const int32_t narrow = (int32_t)old;

    if (before)
        memcpy(before, size == sizeof(narrow) ? (const void *)&narrow : &old, size);
    dw_count(tally, DW_ATOMICS);
}

static int check(const struct dowel_gmem *gmem, uint64_t offset, size_t size)
{
    struct dw_window window;
    int err = dw_window_open(gmem, DOWEL_GLOBAL, &window);

    if (!err)
        err = dw_window_check(&window, offset, size);
    if (!err)
        err = dw_thread_enrol(gmem);
    if (!err)
        err = dw_elements_check(gmem, offset, size,
                                size == sizeof(int32_t) ? DOWEL_INT32 : DOWEL_INT64);
    return err;
}

/* Then drops the guard. */
static int apply_guarded(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                         struct change change, struct dw_guard *guard, int64_t *old)
{
    char *const address = dw_part_bytes(gmem, part, offset);
    int64_t words[2] = {0};
    int err = 0;

    if (!dw_part_on_device(gmem, part)) {
        *old = apply(address, change);
    } else if (!(err = dw_gpu_copy(dw_gmem_gpu(gmem), words, address, change.size))) {
        words[1] = words[0];
        *old = apply(&words[1], change);
        if (words[1] != words[0])
            err = dw_gpu_copy(dw_gmem_gpu(gmem), address, &words[1], change.size);
    }
    dw_guard_drop(guard);
    return err;
}

int dw_atomic_delivered(const struct dowel_gmem *gmem, const struct dw_atomic_order *order,
                        int64_t *before)
{
    const struct dw_part *const part = &gmem->parts[gmem->team->rank];
    const uint64_t at = order->offset - part->start;
    struct dw_guard guard;

    if (order->action > COMPARE_SWAP || (order->size != 4 && order->size != 8) ||
        at >= dw_round_down(part->size, order->size) || at % order->size)
        return -EPROTO;

    const int err = dw_guard_try(gmem, part, order->offset, order->size, &guard);
    const struct change change = {order->action, order->size, order->expected, order->value};

    return err ? err : apply_guarded(gmem, part, order->offset, change, &guard, before);
}

/* Gives the reply's status. */
static int ask_owner(struct dw_batch *batch, const struct dw_part *part,
                     const struct dw_atomic_order *order, int64_t *old)
{
    struct dw_errand *errand;
    int status = 0;
    int err = dw_errand_create(batch->gmem, part, sizeof(*order), &errand);

    if (err)
        return err;
    memcpy(errand->op->body, order, sizeof(*order));
    errand->receipt = dw_receive_answer;
    errand->buf = (char *)old;
    errand->len = sizeof(*old);
    errand->result = &status;
    dw_errand_request(batch->gmem, batch, errand, DW_ATOMIC, sizeof(*order), sizeof(*old));
    err = dw_batch_drain(batch);
    return err ? err : status;
}

static int change_there(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                        struct change change, int64_t *old)
{
    const struct dw_atomic_order order = {offset, change.expected, change.value, change.action,
                                          (uint32_t)change.size};
    const struct dw_claim turn = dw_claim_turn(gmem, part, offset, change.size);
    struct dw_batch batch;

    dw_batch_enter(dw_batch_begin(gmem, &batch, true));
    /* It may be a flag that tells of them. */
    dw_await_posted(gmem, DW_EVERYWHERE, false);

    int status = ask_owner(&batch, part, &order, old);

    while (status > 0 && !(status = dw_remote_acquire(&turn, NULL))) {
        status = ask_owner(&batch, part, &order, old);
        dw_remote_release(&turn, NULL);
    }
    dw_batch_pause(&batch);
    return status;
}

static int change_here(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                       struct change change, int64_t *old)
{
    struct dw_guard guard;
    const int err = dw_guard_take(gmem, part, offset, change.size, &guard);

    return err ? err : apply_guarded(gmem, part, offset, change, &guard, old);
}

DW_NOINLINE static int change_slowly(const struct dowel_gmem *gmem, uint64_t offset,
                                     struct change change, void *before)
{
    int err = check(gmem, offset, change.size);

    if (err)
        return err;

    const struct dw_part *const part = dw_part_at(gmem, offset);
    int64_t old = 0;

    err = (part->data ? change_here : change_there)(gmem, part, offset, change, &old);
    if (!err)
        finish(dw_tally_of(gmem), change.size, old, before);
    return err;
}

/* The uncontended case. False changes nothing. */
DW_INLINE bool change_quickly(const struct dowel_gmem *gmem, const struct dw_part *part,
                              uint64_t offset, struct change change, void *before)
{
    struct dw_tally *const tally = dw_likely(part) ? dw_tally_of(gmem) : NULL;

    if (dw_unlikely(!tally))
        return false;

    char *const address = dw_part_address(part, offset);
    struct dw_latch *const stripe = dw_guard_quickly(gmem, part, offset);

    if (dw_unlikely(!stripe))
        return false;

    const int64_t old = apply(address, change);

    dw_latch_drop(stripe);
    finish(tally, change.size, old, before);
    return true;
}

/* Few enough arguments for a tail call, so that the quick path needs no stack frame. */
DW_NOINLINE static int change_anyhow(const struct dowel_gmem *gmem, uint64_t offset, int64_t value,
                                     void *before, int64_t expected, const struct kind *kind)
{
    const struct change change = {kind->action, kind->size, expected, value};
    const struct dw_part *const part = dw_part_holding(gmem, offset, change.size);

    if (part && !((offset - part->start) & (change.size - 1)) &&
        change_quickly(gmem, part, offset, change, before))
        return 0;
    return dw_report(kind->name, change_slowly(gmem, offset, change, before));
}

DW_INLINE int change_integer(const struct kind *kind, const struct dowel_gmem *gmem,
                             uint64_t offset, int64_t expected, int64_t value, void *before)
{
    const struct change change = {kind->action, kind->size, expected, value};

    if (dw_likely(change_quickly(gmem, dw_part_of_word(gmem, offset, kind->size), offset, change,
                                 before)))
        return 0;
    return change_anyhow(gmem, offset, value, before, expected, kind);
}

int dowel_fetch_add(struct dowel_gmem *gmem, uint64_t offset, int64_t addend, int64_t *before)
{
    static const struct kind kind = {__func__, ADD, 8};

    return change_integer(&kind, gmem, offset, 0, addend, before);
}

int dowel_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t value, int64_t *before)
{
    static const struct kind kind = {__func__, SWAP, 8};

    return change_integer(&kind, gmem, offset, 0, value, before);
}

int dowel_compare_swap(struct dowel_gmem *gmem, uint64_t offset, int64_t expected, int64_t value,
                       int64_t *before)
{
    static const struct kind kind = {__func__, COMPARE_SWAP, 8};

    return change_integer(&kind, gmem, offset, expected, value, before);
}

int dowel_fetch_add32(struct dowel_gmem *gmem, uint64_t offset, int32_t addend, int32_t *before)
{
    static const struct kind kind = {__func__, ADD, 4};

    return change_integer(&kind, gmem, offset, 0, addend, before);
}

int dowel_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t value, int32_t *before)
{
    static const struct kind kind = {__func__, SWAP, 4};

    return change_integer(&kind, gmem, offset, 0, value, before);
}

int dowel_compare_swap32(struct dowel_gmem *gmem, uint64_t offset, int32_t expected, int32_t value,
                         int32_t *before)
{
    static const struct kind kind = {__func__, COMPARE_SWAP, 4};

    return change_integer(&kind, gmem, offset, expected, value, before);
}
