#include "threads.h"
#include "transfer.h"

struct side {
    char *base;
    const int *strides;
};

struct patch {
    struct side local;
    struct side remote;
    const int *count;
    int levels;
};

/* Whether Dowel takes it in one call. */
static bool is_plain(const struct dwa_transfer *t, const struct patch *patch)
{
    bool plain =
        patch->levels <= DOWEL_MAX_DIMS && !dwa_is_unaligned(t, (uintptr_t)patch->remote.base);

    for (int i = 0; plain && i < patch->levels; i++)
        plain = patch->local.strides[i] >= 0 && patch->remote.strides[i] >= 0 &&
                !dwa_is_unaligned(t, (uintptr_t)patch->remote.strides[i]);
    return plain;
}

static void move_plain(const struct dwa_transfer *t, const struct patch *patch)
{
    const size_t len = (size_t)patch->count[0];
    const size_t ndims = (size_t)patch->levels;
    struct dowel_dim dims[DOWEL_MAX_DIMS];
    struct dowel_request request = {0};
    struct dowel_request *const later = t->later ? &request : NULL;
    uint64_t extent = len;

    for (size_t i = 0; i < ndims; i++) {
        dims[i] =
            (struct dowel_dim){(uint64_t)patch->count[i + 1], (uint64_t)patch->local.strides[i],
                               (uint64_t)patch->remote.strides[i]};
        if (__builtin_add_overflow(extent, (dims[i].count - 1) * dims[i].global_stride, &extent))
            extent = UINT64_MAX;
    }

    const struct dwa_place at = dwa_locate(t->call, patch->remote.base, extent, t->proc);
    struct dowel_gmem *const gmem = at.allocation->gmem;
    char *const buf = patch->local.base;
    int err;

    if (t->action == DWA_GET)
        err = dowel_get_strided(gmem, DOWEL_GLOBAL, at.offset, buf, len, dims, ndims, later);
    else if (t->action == DWA_PUT)
        err = dowel_put_strided(gmem, DOWEL_GLOBAL, at.offset, buf, len, dims, ndims, later);
    else
        err = dowel_accumulate_strided(gmem, DOWEL_GLOBAL, at.offset, buf, len >> t->size_shift,
                                       dims, ndims, t->type, t->scale, later);
    dwa_conclude(t, at.allocation, patch->remote.base, extent, err, request);
}

/* The index-th slice along the outermost level. */
static struct patch slice_of(struct patch patch, int index)
{
    patch.levels--;
    patch.local.base += (ptrdiff_t)index * patch.local.strides[patch.levels];
    patch.remote.base += (ptrdiff_t)index * patch.remote.strides[patch.levels];
    return patch;
}

static void move_patch(const struct dwa_transfer *t, struct patch patch)
{
    if (is_plain(t, &patch))
        move_plain(t, &patch);
    else if (!patch.levels)
        dwa_add_unaligned(*t, patch.local.base, patch.remote.base, (size_t)patch.count[0]);
    else
        for (int i = 0; i < patch.count[patch.levels]; i++)
            move_patch(t, slice_of(patch, i));
}

static int move(struct dwa_transfer t, ARMCI_STRIDES)
{
    const struct side from = {src, src_strides};
    const struct side to = {dst, dst_strides};
    bool empty = false;

    if (levels < 0)
        dwa_die("%s: there are %d levels", t.call, levels);
    dwa_run_length(&t, count[0]);
    for (int i = 0; i <= levels; i++) {
        if (count[i] < 0)
            dwa_die("%s: count[%d] is %d", t.call, i, count[i]);
        empty |= !count[i];
    }
    if (!empty)
        move_patch(&t, t.action == DWA_GET ? (struct patch){to, from, count, levels}
                                           : (struct patch){from, to, count, levels});
    return 0;
}

#define STRIDES src, src_strides, dst, dst_strides, count, levels

int PARMCI_GetS(ARMCI_STRIDES, int proc)
{
    dwa_polled();
    return move(dwa_copying("ARMCI_GetS", DWA_GET, proc, NULL), STRIDES);
}
DWA_ALIAS(GetS);

int PARMCI_PutS(ARMCI_STRIDES, int proc)
{
    return move(dwa_copying("ARMCI_PutS", DWA_PUT, proc, NULL), STRIDES);
}
DWA_ALIAS(PutS);

int PARMCI_AccS(int type, void *scale, ARMCI_STRIDES, int proc)
{
    return move(dwa_adding("ARMCI_AccS", type, scale, proc, NULL), STRIDES);
}
DWA_ALIAS(AccS);

int PARMCI_NbGetS(ARMCI_STRIDES, int proc, armci_hdl_t *handle)
{
    dwa_polled();
    return move(dwa_copying("ARMCI_NbGetS", DWA_GET, proc, &(struct dwa_later){handle}), STRIDES);
}
DWA_ALIAS(NbGetS);

int PARMCI_NbPutS(ARMCI_STRIDES, int proc, armci_hdl_t *handle)
{
    return move(dwa_copying("ARMCI_NbPutS", DWA_PUT, proc, &(struct dwa_later){handle}), STRIDES);
}
DWA_ALIAS(NbPutS);

int PARMCI_NbAccS(int type, void *scale, ARMCI_STRIDES, int proc, armci_hdl_t *handle)
{
    return move(dwa_adding("ARMCI_NbAccS", type, scale, proc, &(struct dwa_later){handle}),
                STRIDES);
}
DWA_ALIAS(NbAccS);

int PARMCI_PutS_flag(ARMCI_STRIDES, int *flag, int value, int proc)
{
    PARMCI_PutS(STRIDES, proc);
    return dwa_raise_flag(flag, value, proc);
}
DWA_ALIAS(PutS_flag);

/* Returns where the packed bytes end. */
static char *pack(char *strided, int levels, const int *strides, const int *count, char *packed,
                  bool unpacks)
{
    if (levels <= 0) {
        ARMCI_Copy(unpacks ? packed : strided, unpacks ? strided : packed, count[0]);
        return packed + count[0];
    }
    for (ptrdiff_t i = 0; i < count[levels]; i++)
        packed =
            pack(strided + i * strides[levels - 1], levels - 1, strides, count, packed, unpacks);
    return packed;
}

void armci_write_strided(void *strided, int levels, int strides[], int count[], char *packed)
{
    pack(strided, levels, strides, count, packed, false);
}

void armci_read_strided(void *strided, int levels, int strides[], int count[], char *packed)
{
    pack(strided, levels, strides, count, packed, true);
}
