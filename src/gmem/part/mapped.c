/* A part in this node's memory, which the CPU reads and writes. */
#include "gmem/part/near.h"

static int copy_series(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    const struct dw_kernels *const kernels = t->gmem->kernels;
    char *const start = dw_part_address(part, series.offset);

    for (uint64_t i = 0; i < series.count; i++) {
        char *const global = start + i * series.global_stride;
        char *const buf = series.buf + i * series.local_stride;

        dw_copy(kernels, t->kind == DW_GET ? buf : global, t->kind == DW_GET ? global : buf,
                series.len);
    }
    return 0;
}

static int change_word(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                       struct dw_change change, int64_t *old)
{
    (void)gmem;
    *old = dw_change_apply(dw_part_address(part, offset), change);
    return 0;
}

const struct dw_part_ops dw_mapped_part_ops = {
    .copy = copy_series,
    .change_guarded = change_word,
    DW_NEAR_PART_OPS,
};
