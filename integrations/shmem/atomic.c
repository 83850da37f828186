/* Atomics: the CPU's where this process can reach the word, and otherwise dowel_atomic(), which
 * excludes those. */
#include <string.h>

#include "ordering.h"

DWS_INLINE int64_t bits_of(const void *value, size_t width)
{
    int32_t narrow;
    int64_t wide;

    if (width == sizeof(narrow)) {
        memcpy(&narrow, value, sizeof(narrow));
        return narrow;
    }
    memcpy(&wide, value, sizeof(wide));
    return wide;
}

DWS_INLINE void set_bits(void *value, size_t width, int64_t wide)
{
    const int32_t narrow = (int32_t)wide;

    if (width == sizeof(narrow))
        memcpy(value, &narrow, sizeof(narrow));
    else
        memcpy(value, &wide, sizeof(wide));
}

/* It fits one register. */
struct kind {
    enum dowel_atomic_op op;
    uint32_t width;
};

/* before may be NULL. */
DWS_NOINLINE static void ask_dowel(const void *dest, int pe, const struct dowel_change *change,
                                   void *before, bool blocks, const char *call)
{
    struct dws_place place;

    if (!dws_locate_quickly(dest, change->width, pe, &place)) {
        if (change->op == DOWEL_ATOMIC_FETCH && (unsigned)pe < (unsigned)dws.npes &&
            dws_is_constant(dest, change->width)) {
            memcpy(before, dest, change->width);
            return;
        }
        place = dws_locate_slowly(call, dest, change->width, pe);
    }

    const bool at_once = dws_pointer(place, pe) || (before && blocks);
    struct dowel_request request;

    if (dowel_atomic(place.segment->gmem, pe, dws_offset(place, pe), change, before,
                     at_once || !before ? NULL : &request))
        dws_die(call, "address %p on PE %d: %s", dest, pe, dowel_last_error());
    if (!at_once)
        dws_mark(place.segment, pe);
}

/* The word on pe, if it is found at once, is aligned, and is this process's to change. */
DWS_INLINE void *reach(const void *dest, int pe, uint32_t width)
{
    struct dws_place place;

    return dws_locate_quickly(dest, width, pe, &place) && !((uintptr_t)dest & (width - 1))
               ? dws_pointer(place, pe)
               : NULL;
}

/* clang-format off */
#define ON_CPU(NAME, T) \
    DWS_INLINE T NAME(_Atomic(T) *word, enum dowel_atomic_op op, T expected, T value) \
    { \
        if (op == DOWEL_ATOMIC_ADD) return atomic_fetch_add(word, value); \
        if (op == DOWEL_ATOMIC_FETCH) return atomic_load(word); \
        if (op == DOWEL_ATOMIC_SWAP) return atomic_exchange(word, value); \
        if (op == DOWEL_ATOMIC_XOR) return atomic_fetch_xor(word, value); \
        if (op == DOWEL_ATOMIC_OR) return atomic_fetch_or(word, value); \
        if (op == DOWEL_ATOMIC_AND) return atomic_fetch_and(word, value); \
        atomic_compare_exchange_strong(word, &expected, value); \
        return expected; \
    }
ON_CPU(change_narrow, int32_t)
ON_CPU(change_wide, int64_t)
/* clang-format on */

DWS_INLINE int64_t change(void *word, struct kind kind, int64_t expected, int64_t value)
{
    return kind.width == sizeof(int64_t)
               ? change_wide(word, kind.op, expected, value)
               : change_narrow(word, kind.op, (int32_t)expected, (int32_t)value);
}

DWS_NOINLINE static void post(const void *dest, int64_t value, int pe, struct kind kind,
                              const char *call)
{
    void *const word = reach(dest, pe, kind.width);

    if (dws_unlikely(!word))
        ask_dowel(dest, pe, &(struct dowel_change){kind.op, kind.width, value, 0}, NULL, true,
                  call);
    /* A store does not wait for the cache line, which the PE that polls it has. */
    else if (kind.op == DOWEL_ATOMIC_SWAP && kind.width == sizeof(int64_t))
        atomic_store_explicit((_Atomic int64_t *)word, value, memory_order_release);
    else if (kind.op == DOWEL_ATOMIC_SWAP)
        atomic_store_explicit((_Atomic int32_t *)word, (int32_t)value, memory_order_release);
    else
        change(word, kind, 0, value);
}

DWS_INLINE void fetch_into(void *before, const void *dest, int64_t expected, int64_t value, int pe,
                           struct kind kind, bool blocks, const char *call)
{
    void *const word = reach(dest, pe, kind.width);

    if (dws_likely(word))
        set_bits(before, kind.width, change(word, kind, expected, value));
    else
        ask_dowel(dest, pe, &(struct dowel_change){kind.op, kind.width, value, expected}, before,
                  blocks, call);
}

DWS_NOINLINE static void fetch_later(void *before, const void *dest, int64_t expected,
                                     int64_t value, int pe, struct kind kind, const char *call)
{
    fetch_into(before, dest, expected, value, pe, kind, false, call);
}

DWS_NOINLINE static int64_t fetch_now(const void *dest, int64_t value, int pe, int64_t expected,
                                      struct kind kind, const char *call)
{
    int64_t before;

    fetch_into(&before, dest, expected, value, pe, kind, true, call);
    return bits_of(&before, kind.width);
}

/* clang-format off */
#define KIND(T, OP) ((struct kind){DOWEL_ATOMIC_##OP, sizeof(T)})
#define BITS(T, VALUE) bits_of(&(T){VALUE}, sizeof(T))
#define POST(T, OP, VALUE) post(dest, BITS(T, VALUE), pe, KIND(T, OP), DWS_CALL)
#define RETURN_OLD(T, OP, VALUE, EXPECTED) \
    T old; \
    set_bits(&old, sizeof(T), \
             fetch_now(dest, BITS(T, VALUE), pe, (int64_t)(EXPECTED), KIND(T, OP), DWS_CALL)); \
    return old

/* A fetching call, and its non-blocking form. */
#define FETCHING(T, N, OP, VALUE, EXPECTED, ...) \
    DWS_DEFINE_PAIR(T, N, RETURN_OLD(T, OP, VALUE, EXPECTED), __VA_ARGS__) \
    DWS_DEFINE_PAIR(void, N##_nbi, \
                    fetch_later(fetch, dest, (int64_t)(EXPECTED), BITS(T, VALUE), pe, KIND(T, OP), \
                                DWS_CALL), \
                    T *fetch, __VA_ARGS__)
#define BINARY(T, N, NAME, OP) \
    DWS_DEFINE_PAIR(void, N##_atomic##NAME, POST(T, OP, value), T *dest, T value) \
    FETCHING(T, N##_atomic_fetch##NAME, OP, value, 0, T *dest, T value)

#define EXTENDED(T, N, A) \
    FETCHING(T, N##_atomic_fetch, FETCH, 0, 0, const T *dest) \
    FETCHING(T, N##_atomic_swap, SWAP, value, 0, T *dest, T value) \
    DWS_DEFINE_PAIR(void, N##_atomic_set, POST(T, SWAP, value), T *dest, T value)
#define STANDARD(T, N, A) \
    FETCHING(T, N##_atomic_compare_swap, COMPARE_SWAP, value, cond, T *dest, T cond, T value) \
    FETCHING(T, N##_atomic_fetch_inc, ADD, 1, 0, T *dest) \
    DWS_DEFINE_PAIR(void, N##_atomic_inc, POST(T, ADD, 1), T *dest) \
    BINARY(T, N, _add, ADD)
#define BITWISE(T, N, A) BINARY(T, N, _and, AND) BINARY(T, N, _or, OR) BINARY(T, N, _xor, XOR)
#define OLD_EXTENDED(T, N, A) \
    DWS_DEFINE(T, shmem##N##_fetch, const T *dest, int pe) { RETURN_OLD(T, FETCH, 0, 0); } \
    DWS_DEFINE(void, shmem##N##_set, T *dest, T value, int pe) { POST(T, SWAP, value); } \
    DWS_DEFINE(T, shmem##N##_swap, T *dest, T value, int pe) { RETURN_OLD(T, SWAP, value, 0); }
#define OLD_STANDARD(T, N, A) \
    DWS_DEFINE(T, shmem##N##_cswap, T *dest, T cond, T value, int pe) \
    { RETURN_OLD(T, COMPARE_SWAP, value, cond); } \
    DWS_DEFINE(void, shmem##N##_inc, T *dest, int pe) { POST(T, ADD, 1); } \
    DWS_DEFINE(T, shmem##N##_finc, T *dest, int pe) { RETURN_OLD(T, ADD, 1, 0); } \
    DWS_DEFINE(void, shmem##N##_add, T *dest, T value, int pe) { POST(T, ADD, value); } \
    DWS_DEFINE(T, shmem##N##_fadd, T *dest, T value, int pe) { RETURN_OLD(T, ADD, value, 0); }

SHMEMI_EXTENDED(EXTENDED, _)
SHMEMI_AMO(STANDARD, _)
SHMEMI_BITWISE(BITWISE, _)
SHMEMI_EXTENDED(OLD_EXTENDED, _)
SHMEMI_AMO(OLD_STANDARD, _)
DWS_DEFINE(long, shmem_swap, long *dest, long value, int pe) { RETURN_OLD(long, SWAP, value, 0); }
/* clang-format on */
