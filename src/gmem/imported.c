#include "gmem/imported.h"

#include "gmem/split.h"
#include "gpu/copy.h"

struct copier {
    const struct dw_imported *imported;
    const struct dw_kernels *kernels;
    bool writes;
};

DW_INLINE int copy_run(void *ctx, uint64_t offset, char *buf, uint64_t len)
{
    const struct copier *const copier = ctx;
    char *const global = copier->imported->bytes + offset;
    char *const dst = copier->writes ? global : buf;
    const char *const src = copier->writes ? buf : global;

    if (copier->imported->gpu)
        return dw_gpu_copy(copier->imported->gpu, dst, src, len);
    dw_copy(copier->kernels, dst, src, len);
    return 0;
}

static int copy_row(void *ctx, uint64_t offset, char *buf, uint64_t len, struct dowel_dim row)
{
    const struct copier *const copier = ctx;
    char *const global = copier->imported->bytes + offset;

    if (copier->writes)
        copier->kernels->copy_strided(
            global, buf, len, &(struct dw_strides){row.count, row.global_stride, row.local_stride});
    else
        copier->kernels->copy_strided(
            buf, global, len, &(struct dw_strides){row.count, row.local_stride, row.global_stride});
    return 0;
}

static int wipe_run(void *ctx, uint64_t offset, char *buf, uint64_t len)
{
    static char zeros[64 * DW_KIB];
    struct dowel_gpu *const gpu = ((const struct copier *)ctx)->imported->gpu;
    int err = 0;

    (void)offset;
    if (!gpu)
        memset(buf, 0, len);
    for (uint64_t done = 0; gpu && !err && done < len; done += sizeof(zeros))
        err = dw_gpu_copy(gpu, buf + done, zeros, dw_min(len - done, sizeof(zeros)));
    return err;
}

/* Waiting for the records that are under way costs a round trip, which a short put is spared. */
static bool may_begin(struct dowel_gmem *gmem, enum dw_gmem_verb kind, uint64_t bytes,
                      bool blocking)
{
    const struct dw_imported *const imported = gmem->imported;

    if (!dw_passes_nothing(imported->outbox) && blocking &&
        (kind == DW_GET || bytes > DW_RECORD_DATA))
        dw_outbox_flush(dw_net_outbox(gmem->remote->net, imported->peer));
    return dw_passes_nothing(imported->outbox);
}

int dw_imported_copy(struct dowel_gmem *gmem, enum dw_gmem_verb kind, const struct dw_shape *shape,
                     bool blocking)
{
    const struct dw_imported *const imported = gmem->imported;
    struct copier copier = {imported, gmem->kernels, kind == DW_PUT};
    const unsigned right = copier.writes ? DOWEL_REMOTE_WRITE : DOWEL_REMOTE_READ;

    if (!shape->bytes || !(gmem->sharing->rights & right) || dw_shape_aliases_share(gmem, shape) ||
        !may_begin(gmem, kind, shape->bytes, blocking))
        return DW_NOT_MOVED;
    if (dw_imported_enter(imported, copier.writes)) {
        const int err = shape->scattered || !shape->ndims || imported->gpu
                            ? dw_shape_walk(shape, copy_run, &copier)
                            : dw_shape_walk_rows(shape, copy_row, &copier);

        if (dw_process_leave(&imported->process, copier.writes))
            return err;
        dw_shape_walk(shape, wipe_run, &copier);
    }

    const int err = gmem->sharing->ops->check(gmem->sharing);

    return err ? err : DW_NOT_MOVED;
}
