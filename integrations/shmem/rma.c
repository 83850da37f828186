/* Contiguous transfers, and puts with a signal. */
#include <string.h>

#include "ordering.h"

/* Up to here, copying a source costs less than a request does. */
enum { SHORT_PUT = 1024 };

/* A word is stored once, and whole. memmove may store it twice, and so undo the answer of a PE that
 * was waiting for it. */
DWS_INLINE void move(void *to, const void *from, size_t len)
{
    if (len == 8)
        memmove(to, from, 8);
    else if (len == 4)
        memmove(to, from, 4);
    else if (len == 2)
        memmove(to, from, 2);
    else if (len == 1)
        memmove(to, from, 1);
    else
        memmove(to, from, len);
}

/* The address on pe if it is found at once, and this process can load and store there. */
DWS_INLINE void *reach(const void *address, size_t len, int pe)
{
    struct dws_place place;

    return len && dws_locate_quickly(address, len, pe, &place) ? dws_pointer(place, pe) : NULL;
}

static void check_pe(const char *call, const void *address, int pe)
{
    if ((unsigned)pe >= (unsigned)dws.npes)
        dws_die_of_pe(call, address, pe);
}

DWS_NOINLINE static void put_slowly(void *dest, const void *source, size_t len, int pe,
                                    const char *call, bool blocks)
{
    struct dowel_request request;

    check_pe(call, dest, pe);
    if (!len)
        return;

    const struct dws_place place = dws_locate(call, dest, len, pe);
    void *const there = dws_pointer(place, pe);

    if (there) {
        move(there, source, len);
        return;
    }
    dws_check(call, dowel_put_at(place.segment->gmem, pe, dws_offset(place, pe), source, len,
                                 blocks || len <= SHORT_PUT ? NULL : &request));
    dws_mark(place.segment, pe);
}

DWS_NOINLINE static void get_slowly(void *dest, const void *source, size_t len, int pe,
                                    const char *call, bool blocks)
{
    struct dowel_request request;
    struct dws_place place;

    check_pe(call, source, pe);
    if (!len)
        return;
    if (!dws_locate_quickly(source, len, pe, &place)) {
        if (dws_is_constant(source, len)) {
            move(dest, source, len);
            return;
        }
        place = dws_locate_slowly(call, source, len, pe);
    }

    const void *const there = dws_pointer(place, pe);

    if (there) {
        move(dest, there, len);
        return;
    }
    dws_check(call, dowel_get_at(place.segment->gmem, pe, dws_offset(place, pe), dest, len,
                                 blocks ? NULL : &request));
    if (!blocks)
        dws_mark(place.segment, pe);
}

DWS_NOINLINE static void put(void *dest, const void *source, size_t len, int pe, const char *call,
                             bool blocks)
{
    void *const there = reach(dest, len, pe);

    if (dws_likely(there))
        move(there, source, len);
    else
        put_slowly(dest, source, len, pe, call, blocks);
}

DWS_NOINLINE static void get(void *dest, const void *source, size_t len, int pe, const char *call,
                             bool blocks)
{
    const void *const there = reach(source, len, pe);

    if (dws_likely(there))
        move(dest, there, len);
    else
        get_slowly(dest, source, len, pe, call, blocks);
}

/* The copies keep the element in a register on the quick way. */
DWS_INLINE void put_one(void *dest, const void *value, size_t width, int pe, const char *call)
{
    void *const there = reach(dest, width, pe);
    char copy[sizeof(long double)];

    if (dws_likely(there))
        memcpy(there, value, width);
    else
        put_slowly(dest, memcpy(copy, value, width), width, pe, call, true);
}

DWS_INLINE void get_one(void *value, const void *source, size_t width, int pe, const char *call)
{
    const void *there = reach(source, width, pe);
    char copy[sizeof(long double)];

    if (dws_unlikely(!there)) {
        get_slowly(copy, source, width, pe, call, true);
        there = copy;
    }
    memcpy(value, there, width);
}

DWS_NOINLINE static void send_signal(uint64_t *word, uint64_t value, int op, int pe,
                                     const char *call)
{
    const struct dws_place place = dws_locate(call, word, sizeof(*word), pe);
    struct dowel_gmem *const gmem = place.segment->gmem;

    if (op != SHMEM_SIGNAL_SET && op != SHMEM_SIGNAL_ADD)
        dws_die(call, "the operation is %d, not SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD", op);
    if (dowel_signal(gmem, dowel_gmem_offset(gmem, pe) + dws_offset(place, pe),
                     op == SHMEM_SIGNAL_SET ? DOWEL_SIGNAL_SET : DOWEL_SIGNAL_ADD, (int64_t)value))
        dws_die(call, "address %p on PE %d: %s", (void *)word, pe, dowel_last_error());
    /* On this node too: it may be waiting for earlier writes to the PE's static variables. */
    dws_mark(place.segment, pe);
}

/* clang-format off */
#define MOVE(T, WIDTH, N, HOW, BLOCKS) \
    DWS_DEFINE_PAIR(void, N, HOW(dest, source, dws_bytes(nelems, WIDTH), pe, DWS_CALL, BLOCKS), \
                    T *dest, const T *source, size_t nelems)
#define SIGNAL(T, WIDTH, N, BLOCKS) \
    DWS_DEFINE_PAIR(void, N, put(dest, source, dws_bytes(nelems, WIDTH), pe, DWS_CALL, BLOCKS); \
                    send_signal(sig_addr, signal, sig_op, pe, DWS_CALL), \
                    T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, \
                    int sig_op)
#define CONTIGUOUS(T, WIDTH, PUT, GET) \
    MOVE(T, WIDTH, PUT, put, true) MOVE(T, WIDTH, PUT##_nbi, put, false) \
    MOVE(T, WIDTH, GET, get, true) MOVE(T, WIDTH, GET##_nbi, get, false) \
    SIGNAL(T, WIDTH, PUT##_signal, true) SIGNAL(T, WIDTH, PUT##_signal_nbi, false)
#define TYPED(T, N, A) \
    CONTIGUOUS(T, sizeof(T), N##_put, N##_get) \
    DWS_DEFINE_PAIR(void, N##_p, put_one(dest, &value, sizeof(T), pe, DWS_CALL), T *dest, T value) \
    DWS_DEFINE_PAIR(T, N##_g, T value; get_one(&value, source, sizeof(T), pe, DWS_CALL); \
                    return value, const T *source)
#define SIZED(B) CONTIGUOUS(void, B / 8, _put##B, _get##B)

SHMEMI_RMA(TYPED, _)
SHMEMI_SIZES(SIZED)
CONTIGUOUS(void, 1, _putmem, _getmem)
/* clang-format on */
