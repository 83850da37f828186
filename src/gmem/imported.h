/* A share whose bytes this process has an address for, by a mapping or by CUDA IPC. Gets and puts
 * are plain copies, behind the gate of part/process.h. All else goes to the owner's helper. */
#ifndef DW_GMEM_IMPORTED_H
#define DW_GMEM_IMPORTED_H

#include "gmem/counters.h"
#include "gmem/part/process.h"
#include "gmem/part/remote.h"
#include "gmem/shape.h"

struct dw_imported {
    char *bytes;
    /* The size for a kind of transfer that is allowed, and needs no driver and no check for an
     * overlap; or 0. */
    uint64_t quick_size[2];
    struct dw_process_part process;
    const struct dw_outbox *outbox;
    const struct dw_net *net;
    int peer;
    struct dowel_gpu *gpu; /* NULL if both the bytes and the buffers are the host's. */
    /* The address is about to go. Sequentially consistent, and paired with the gate's count as its
     * flag is. */
    _Atomic bool ending;
};

DW_INLINE bool dw_imported_enter(const struct dw_imported *imported, bool writes)
{
    if (dw_unlikely(!dw_net_alive(imported->net, imported->peer) ||
                    !dw_process_enter(&imported->process, writes)))
        return false;
    if (dw_likely(!imported->ending))
        return true;
    dw_process_leave(&imported->process, writes);
    return false;
}

/* A run of which nothing has been checked, in the fewest instructions. It counts the call. After
 * false, the usual way does it or says why not. */
DW_INLINE bool dw_imported_copy_quickly(struct dowel_gmem *gmem, enum dw_gmem_verb kind,
                                        uint64_t offset, char *buf, uint64_t len)
{
    const struct dw_imported *const imported = gmem->imported;
    struct dw_counters *const counters = buf ? dw_counters_of(gmem) : NULL;
    const bool writes = kind == DW_PUT;

    if (!counters || offset >= imported->quick_size[writes] ||
        len > imported->quick_size[writes] - offset || !dw_passes_nothing(imported->outbox) ||
        !dw_imported_enter(imported, writes))
        return false;

    char *const global = imported->bytes + offset;

    dw_copy(gmem->kernels, writes ? global : buf, writes ? buf : global, len);
    if (dw_unlikely(!dw_process_leave(&imported->process, writes))) {
        memset(buf, 0, len);
        return false;
    }
    dw_count_transfer(counters, writes ? DW_PUTS : DW_GETS, len);
    return true;
}

/* End a call that has made its copies, and give 0. request may be NULL. */
DW_INLINE int dw_imported_complete(const struct dowel_gmem *gmem, struct dowel_request *request)
{
    if (request) {
        request->id = 0;
        dw_sharing_notify(gmem->sharing);
    }
    return 0;
}

/* Get or put a checked shape. After DW_NOT_MOVED, the usual way does it or says why not. */
int dw_imported_copy(struct dowel_gmem *gmem, enum dw_gmem_verb kind, const struct dw_shape *shape,
                     bool blocking);

#endif
