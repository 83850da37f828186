/* What a transfer does, whatever its shape. */
#ifndef DOWEL_ARMCI_TRANSFER_H
#define DOWEL_ARMCI_TRANSFER_H

#include <string.h>

#include "memory.h"

enum dwa_action { DWA_GET, DWA_PUT, DWA_ADD };

struct dwa_transfer {
    const char *call;
    enum dwa_action action;
    int proc;
    const struct dwa_later *later; /* NULL if it blocks. */

    /* For an accumulate. */
    enum dowel_type type;
    unsigned size_shift;
    const void *scale; /* NULL for 1. */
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
        union {
            int32_t int32;
            int64_t int64;
            float reals32[2];
            double reals64[2];
        } one;
    } types[] = {
        [ARMCI_ACC_INT] = {DOWEL_INT32, 2, {.int32 = 1}},
        [ARMCI_ACC_LNG] = {DOWEL_INT64, 3, {.int64 = 1}},
        [ARMCI_ACC_FLT] = {DOWEL_FLOAT, 2, {.reals32 = {1}}},
        [ARMCI_ACC_DBL] = {DOWEL_DOUBLE, 3, {.reals64 = {1}}},
        [ARMCI_ACC_CPL] = {DOWEL_COMPLEX_FLOAT, 3, {.reals32 = {1}}},
        [ARMCI_ACC_DCP] = {DOWEL_COMPLEX_DOUBLE, 4, {.reals64 = {1}}},
    };

    if (dwa_unlikely(type < ARMCI_ACC_INT || type > ARMCI_ACC_DCP || !scale))
        dwa_die("%s: the type is %d, and the scale is at %p", call, type, scale);

    const unsigned shift = types[type].size_shift;
    const void *const one = &types[type].one;
    const bool plain = shift == 3   ? !memcmp(scale, one, 8)
                       : shift == 2 ? !memcmp(scale, one, 4)
                                    : !memcmp(scale, one, 16);

    return (struct dwa_transfer){
        call, DWA_ADD, proc, later, types[type].type, shift, plain ? NULL : scale};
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
    dwa_issued(allocation, transfer->action != DWA_GET, transfer->later, request);
}

/* Complete all earlier writes, and then set the flag. */
int dwa_raise_flag(int *flag, int value, int proc);

#endif
