/* What a transfer does, whatever its shape. */
#ifndef DOWEL_ARMCI_TRANSFER_H
#define DOWEL_ARMCI_TRANSFER_H

#include <string.h>

#include "memory.h"

enum dwa_action { DWA_GET, DWA_PUT, DWA_ADD };

/* Where a non-blocking call puts its handle, which may be NULL. */
struct dwa_later {
    armci_hdl_t *handle;
};

struct dwa_transfer {
    const char *call;
    enum dwa_action action;
    int proc;
    const struct dwa_later *later; /* NULL if it blocks. */

    /* For an accumulate. */
    enum dowel_type type;
    unsigned size_shift;
    unsigned unaligned_bits; /* A complex number is aligned as its component. */
    const void *scale;       /* NULL for 1. */
};

DWA_INLINE struct dwa_transfer dwa_copying(const char *call, enum dwa_action action, int proc,
                                           const struct dwa_later *later)
{
    return (struct dwa_transfer){.call = call, .action = action, .proc = proc, .later = later};
}

DWA_INLINE struct dwa_transfer dwa_adding(const char *call, int type, const void *scale, int proc,
                                          const struct dwa_later *later)
{
    static const struct {
        enum dowel_type type;
        unsigned size_shift;
        unsigned unaligned_bits;
        union {
            int32_t int32;
            int64_t int64;
            float reals32[2];
            double reals64[2];
        } one;
    } types[] = {
        [ARMCI_ACC_INT] = {DOWEL_INT32, 2, 3, {.int32 = 1}},
        [ARMCI_ACC_LNG] = {DOWEL_INT64, 3, 7, {.int64 = 1}},
        [ARMCI_ACC_FLT] = {DOWEL_FLOAT, 2, 3, {.reals32 = {1}}},
        [ARMCI_ACC_DBL] = {DOWEL_DOUBLE, 3, 7, {.reals64 = {1}}},
        [ARMCI_ACC_CPL] = {DOWEL_COMPLEX_FLOAT, 3, 3, {.reals32 = {1}}},
        [ARMCI_ACC_DCP] = {DOWEL_COMPLEX_DOUBLE, 4, 7, {.reals64 = {1}}},
    };

    if (dwa_unlikely(type < ARMCI_ACC_INT || type > ARMCI_ACC_DCP || !scale))
        dwa_die("%s: the type is %d, and the scale is at %p", call, type, scale);

    const unsigned shift = types[type].size_shift;
    const void *const one = &types[type].one;
    const bool plain = shift == 3   ? !memcmp(scale, one, 8)
                       : shift == 2 ? !memcmp(scale, one, 4)
                                    : !memcmp(scale, one, 16);

    return (struct dwa_transfer){call,
                                 DWA_ADD,
                                 proc,
                                 later,
                                 types[type].type,
                                 shift,
                                 types[type].unaligned_bits,
                                 plain ? NULL : scale};
}

/* The length of a run, or aborts. */
DWA_INLINE size_t dwa_run_length(const struct dwa_transfer *transfer, int bytes)
{
    if (dwa_unlikely(bytes < 0 || bytes & ((1 << transfer->size_shift) - 1)))
        dwa_die("%s: %d bytes are not a number of whole elements of %d", transfer->call, bytes,
                1 << transfer->size_shift);
    return (size_t)bytes;
}

DWA_INLINE void dwa_conclude(const struct dwa_transfer *transfer, struct dwa_allocation *allocation,
                             const void *remote, uint64_t len, int err,
                             struct dowel_request request)
{
    if (dwa_unlikely(err))
        dwa_die("%s of %ju bytes at %p on rank %d: %s", transfer->call, (uintmax_t)len, remote,
                transfer->proc, dowel_last_error());
    if (transfer->action != DWA_GET || request.id)
        dwa_needs_fence(allocation);
    /* An accumulate may be waiting at its owner for another rank's unaligned one. */
    if ((transfer->action == DWA_ADD || request.id) && dwa_unlikely(!dwa.unordered))
        dwa.unordered = true;
    if (dwa_unlikely(request.id) && transfer->later && transfer->later->handle)
        dwa_remember(transfer->call, transfer->later->handle, allocation->gmem, request);
}

/* Whether Dowel would refuse an accumulate with this address or stride. */
DWA_INLINE bool dwa_is_unaligned(const struct dwa_transfer *transfer, uintptr_t bytes)
{
    return dwa_unlikely(bytes & transfer->unaligned_bits);
}

/* unaligned.c: these are complete on return. */
void dwa_add_unaligned(struct dwa_transfer transfer, const void *src, void *dst, size_t len);
void dwa_rmw_unaligned(struct dwa_place place, size_t len, bool swaps, void *local, int value);

/* Set the flag, after all earlier operations on its owner. */
int dwa_raise_flag(int *flag, int value, int proc);

#endif
