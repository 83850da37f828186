/* Contiguous transfers, single values, and read-modify-write. */
#include "threads.h"
#include "transfer.h"

DWA_INLINE int issue(const struct dwa_transfer *t, struct dwa_place place, void *local, size_t len,
                     struct dowel_request *request)
{
    struct dowel_gmem *const gmem = place.allocation->gmem;
    const size_t count = len >> t->size_shift;

    if (t->action == DWA_GET)
        return request ? dowel_get_at(gmem, DOWEL_GLOBAL, place.offset, local, len, request)
                       : dowel_get(gmem, place.offset, local, len);
    if (t->action == DWA_PUT)
        return request ? dowel_put_at(gmem, DOWEL_GLOBAL, place.offset, local, len, request)
                       : dowel_put(gmem, place.offset, local, len);
    if (!request && !t->scale)
        return dowel_accumulate(gmem, place.offset, local, count, t->type);
    return dowel_accumulate_at(gmem, DOWEL_GLOBAL, place.offset, local, count, t->type, t->scale,
                               request);
}

DWA_INLINE int move(struct dwa_transfer t, void *src, void *dst, int bytes)
{
    void *const remote = t.action == DWA_GET ? src : dst;
    const size_t len = dwa_run_length(&t, bytes);
    struct dowel_request request = {0};

    if (dwa_unlikely(!len))
        return 0;
    if (dwa_is_unaligned(&t, (uintptr_t)dst)) {
        dwa_add_unaligned(t, src, dst, len);
        return 0;
    }

    const struct dwa_place place = dwa_locate(t.call, remote, len, t.proc);
    const int err =
        issue(&t, place, t.action == DWA_GET ? dst : src, len, t.later ? &request : NULL);

    dwa_conclude(&t, place.allocation, remote, len, err, request);
    return 0;
}

int PARMCI_Get(void *src, void *dst, int bytes, int proc)
{
    dwa_polled();
    return move(dwa_copying("ARMCI_Get", DWA_GET, proc, NULL), src, dst, bytes);
}
DWA_ALIAS(Get);

int PARMCI_Put(void *src, void *dst, int bytes, int proc)
{
    return move(dwa_copying("ARMCI_Put", DWA_PUT, proc, NULL), src, dst, bytes);
}
DWA_ALIAS(Put);

int PARMCI_Acc(int type, void *scale, void *src, void *dst, int bytes, int proc)
{
    return move(dwa_adding("ARMCI_Acc", type, scale, proc, NULL), src, dst, bytes);
}
DWA_ALIAS(Acc);

int PARMCI_NbGet(void *src, void *dst, int bytes, int proc, armci_hdl_t *handle)
{
    const struct dwa_later later = {handle};

    dwa_polled();
    return move(dwa_copying("ARMCI_NbGet", DWA_GET, proc, &later), src, dst, bytes);
}
DWA_ALIAS(NbGet);

int PARMCI_NbPut(void *src, void *dst, int bytes, int proc, armci_hdl_t *handle)
{
    const struct dwa_later later = {handle};

    return move(dwa_copying("ARMCI_NbPut", DWA_PUT, proc, &later), src, dst, bytes);
}
DWA_ALIAS(NbPut);

int PARMCI_NbAcc(int type, void *scale, void *src, void *dst, int bytes, int proc,
                 armci_hdl_t *handle)
{
    const struct dwa_later later = {handle};

    return move(dwa_adding("ARMCI_NbAcc", type, scale, proc, &later), src, dst, bytes);
}
DWA_ALIAS(NbAcc);

int dwa_raise_flag(int *flag, int value, int proc)
{
    if (dwa.unordered)
        PARMCI_AllFence();
    return PARMCI_Put(&value, flag, sizeof(value), proc);
}

int PARMCI_Put_flag(void *src, void *dst, int bytes, int *flag, int value, int proc)
{
    PARMCI_Put(src, dst, bytes, proc);
    return dwa_raise_flag(flag, value, proc);
}
DWA_ALIAS(Put_flag);

void ARMCI_Copy(void *src, void *dst, int bytes)
{
    if (bytes > 0)
        memmove(dst, src, (size_t)bytes);
}

/* A non-blocking put could read the value after the return, and a blocking one is as quick. */
#define VALUES(Type, type)                                                            \
    type PARMCI_GetValue##Type(void *src, int proc)                                   \
    {                                                                                 \
        type value;                                                                   \
        PARMCI_Get(src, &value, sizeof(value), proc);                                 \
        return value;                                                                 \
    }                                                                                 \
    int PARMCI_PutValue##Type(type value, void *dst, int proc)                        \
    {                                                                                 \
        return PARMCI_Put(&value, dst, sizeof(value), proc);                          \
    }                                                                                 \
    int PARMCI_NbPutValue##Type(type value, void *dst, int proc, armci_hdl_t *handle) \
    {                                                                                 \
        (void)handle;                                                                 \
        return PARMCI_Put(&value, dst, sizeof(value), proc);                          \
    }                                                                                 \
    DWA_ALIAS(GetValue##Type);                                                        \
    DWA_ALIAS(PutValue##Type);                                                        \
    DWA_ALIAS(NbPutValue##Type)

VALUES(Int, int);
VALUES(Long, long);
VALUES(Float, float);
VALUES(Double, double);

int PARMCI_Rmw(int op, void *local, void *remote, int value, int proc)
{
    const struct dwa_transfer t = dwa_copying("ARMCI_Rmw", DWA_GET, proc, NULL);
    const size_t len = op == ARMCI_FETCH_AND_ADD_LONG || op == ARMCI_SWAP_LONG ? 8 : 4;
    const struct dwa_place place = dwa_locate(t.call, remote, len, proc);
    struct dowel_gmem *const gmem = place.allocation->gmem;
    int err;

    dwa_polled();
    if (dwa_unlikely(op < ARMCI_FETCH_AND_ADD || op > ARMCI_SWAP_LONG))
        dwa_die("ARMCI_Rmw: there is no operation %d", op);
    if (dwa_unlikely((uintptr_t)remote & (len - 1))) {
        dwa_rmw_unaligned(place, len, op >= ARMCI_SWAP, local, value);
        return 0;
    }
    if (op == ARMCI_FETCH_AND_ADD_LONG)
        err = dowel_fetch_add(gmem, place.offset, value, local);
    else if (op == ARMCI_FETCH_AND_ADD)
        err = dowel_fetch_add32(gmem, place.offset, value, local);
    else if (op == ARMCI_SWAP_LONG)
        err = dowel_swap(gmem, place.offset, *(int64_t *)local, local);
    else
        err = dowel_swap32(gmem, place.offset, *(int32_t *)local, local);
    dwa_conclude(&t, place.allocation, remote, len, err, (struct dowel_request){0});
    return 0;
}
DWA_ALIAS(Rmw);
