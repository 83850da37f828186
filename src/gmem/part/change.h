/* What an atomic does to its integer. */
#ifndef DW_GMEM_PART_CHANGE_H
#define DW_GMEM_PART_CHANGE_H

#include "gmem/part/wire.h"

DW_INLINE bool dw_action_known(uint32_t action)
{
    return action >= DOWEL_ATOMIC_FETCH && action <= DOWEL_ATOMIC_XOR;
}

/* With one of the CPU's atomics, so that the program may use those on the word too. The caller
 * holds the latch, against accumulates. Acquire and release, so that a program can build its own
 * flags and locks on any CPU. */
#define DW_DEFINE_CHANGE(name, type)                                                          \
    DW_INLINE type name(_Atomic(type) *word, uint32_t action, type expected, type value)      \
    {                                                                                         \
        if (action == DOWEL_ATOMIC_ADD)                                                       \
            return atomic_fetch_add_explicit(word, value, memory_order_acq_rel);              \
        if (action == DOWEL_ATOMIC_SWAP)                                                      \
            return atomic_exchange_explicit(word, value, memory_order_acq_rel);               \
        if (action == DOWEL_ATOMIC_XOR)                                                       \
            return atomic_fetch_xor_explicit(word, value, memory_order_acq_rel);              \
        if (action == DOWEL_ATOMIC_AND)                                                       \
            return atomic_fetch_and_explicit(word, value, memory_order_acq_rel);              \
        if (action == DOWEL_ATOMIC_OR)                                                        \
            return atomic_fetch_or_explicit(word, value, memory_order_acq_rel);               \
        if (action == DOWEL_ATOMIC_FETCH)                                                     \
            return atomic_load_explicit(word, memory_order_acquire);                          \
        atomic_compare_exchange_strong_explicit(word, &expected, value, memory_order_acq_rel, \
                                                memory_order_acquire);                        \
        return expected;                                                                      \
    }

DW_DEFINE_CHANGE(dw_change_narrow, int32_t)
DW_DEFINE_CHANGE(dw_change_wide, int64_t)

DW_INLINE int64_t dw_change_apply(void *address, struct dw_change change)
{
    return change.size == sizeof(int32_t)
               ? dw_change_narrow(address, change.action, (int32_t)change.expected,
                                  (int32_t)change.value)
               : dw_change_wide(address, change.action, change.expected, change.value);
}

/* An add, a swap or a compare-and-swap by a load and a store, so that only the latch makes it
 * atomic. The store is whole, so a get that races with it sees the old value or the new. Storing
 * the old value again would erase a put that came in between, such as the one that sets the flag
 * which the caller is polling. */
DW_INLINE int64_t dw_change_apply_plainly(void *address, struct dw_change change)
{
    _Atomic int32_t *const narrow = address;
    _Atomic int64_t *const wide = address;
    const int64_t old = change.size == sizeof(int32_t)
                            ? atomic_load_explicit(narrow, memory_order_acquire)
                            : atomic_load_explicit(wide, memory_order_acquire);
    const int64_t next = change.action == DOWEL_ATOMIC_ADD
                             ? (int64_t)((uint64_t)old + (uint64_t)change.value)
                             : change.value;

    if (change.action == DOWEL_ATOMIC_COMPARE_SWAP &&
        old != (change.size == sizeof(int32_t) ? (int32_t)change.expected : change.expected))
        return old;
    if (change.size == sizeof(int32_t) && (int32_t)next != old)
        atomic_store_explicit(narrow, (int32_t)next, memory_order_release);
    else if (change.size != sizeof(int32_t) && next != old)
        atomic_store_explicit(wide, next, memory_order_release);
    return old;
}

/* An integer of 4 or 8 bytes, at any alignment. */

DW_INLINE void dw_integer_store(void *dst, size_t size, int64_t value)
{
    const int32_t narrow = (int32_t)value;

    if (size == sizeof(narrow))
        memcpy(dst, &narrow, sizeof(narrow));
    else
        memcpy(dst, &value, sizeof(value));
}

DW_INLINE int64_t dw_integer_load(const void *src, size_t size)
{
    int32_t narrow;
    int64_t wide;

    if (size == sizeof(narrow)) {
        memcpy(&narrow, src, sizeof(narrow));
        return narrow;
    }
    memcpy(&wide, src, sizeof(wide));
    return wide;
}

DW_INLINE enum dowel_type dw_integer_type(size_t size)
{
    return size == sizeof(int32_t) ? DOWEL_INT32 : DOWEL_INT64;
}

/* An atomic that its call does not wait for travels and waits as an accumulate of one element,
 * which is its value. before may be NULL. */
void dw_sum_of_change(struct dw_sum *sum, struct dw_change change, void *before);

/* The reverse. */
struct dw_change dw_change_of_sum(const struct dw_sum *sum, const char *element);

/* The sum of a record that has been checked. scale may be NULL. */
void dw_sum_of_head(struct dw_sum *sum, const struct dw_kernels *kernels,
                    const struct dw_transfer_head *head, const void *scale);

#endif
