#include "gmem/part/adder.h"

#include "gmem/part/bytes.h"

/* Updates wait only for the elements that a view has, or views that come and go on different bytes
 * could hold up a long piece for ever. */
static int guard_start(struct dw_adder *adder, const struct dw_part *part, uint64_t offset,
                       uint64_t *len)
{
    bool inside = false;
    int err = 0;

    while (!inside &&
           (err = dw_guard_try(&adder->gmem->locks, part, offset, *len, &adder->guard)) == -EAGAIN)
        *len = dw_run_cut(offset, *len, dw_type_size(adder->sum.type), adder->guard.view, &inside);
    return err;
}

/* The guard has as much of the chunk that holds offset as is clear of views. */
static void note_clear(struct dw_adder *adder, const struct dw_part *part, uint64_t offset)
{
    dw_adder_note_chunk(adder, part, offset);

    const struct dw_range clear =
        dw_range_common(adder->guard.clear, (struct dw_range){adder->lo, adder->lo + adder->len});

    adder->lo = clear.lo;
    adder->len = clear.hi - clear.lo;
    adder->address = dw_part_address(part, clear.lo);
}

int dw_adder_add_start(struct dw_adder *adder, const struct dw_part *part, uint64_t offset,
                       const char *src, uint64_t *len)
{
    const uint64_t size = dw_type_size(adder->sum.type);
    const uint64_t in_chunk = DW_CHUNK - (offset - part->start) % DW_CHUNK;

    dw_adder_pause(adder);
    /* At most one chunk, or one element that straddles two. */
    *len = dw_max(dw_round_down(dw_min(*len, in_chunk), size), size);
    if (*len > in_chunk || part->with_devices || !dw_adder_cover(adder, part, offset)) {
        const int err = guard_start(adder, part, offset, len);

        if (err)
            return err;
        if (!part->with_devices)
            note_clear(adder, part, offset);
    }
    adder->spent = *len;
    return dw_bytes_add(adder->gmem, part, &adder->sum, offset, src, *len);
}

uint64_t dw_adder_add_strided(struct dw_adder *adder, uint64_t offset, const char *src,
                              uint64_t len, struct dw_strides runs)
{
    const uint64_t at = offset - adder->lo;
    const uint64_t charge = dw_max(len, DW_LEAST_CHARGE);

    if (at >= adder->len || len > adder->len - at || adder->spent > DW_BYTES_PER_GUARD)
        return 0;
    runs.count = dw_min(runs.count, (DW_BYTES_PER_GUARD - adder->spent) / charge + 1);
    if (runs.dst_stride)
        runs.count = dw_min(runs.count, (adder->len - at - len) / runs.dst_stride + 1);

    char *const dst = adder->address + at;

    if ((uintptr_t)dst - (uintptr_t)src < (runs.count - 1) * runs.src_stride + len ||
        (uintptr_t)src - (uintptr_t)dst < (runs.count - 1) * runs.dst_stride + len)
        return 0;

    const struct dw_kernels *const kernels = adder->gmem->kernels;

    adder->spent += runs.count * charge;
    (adder->sum.scaled ? kernels->add_scaled_strided : kernels->add_strided)[adder->sum.type](
        dst, src, len, adder->sum.scale, &runs);
    return runs.count;
}

struct progress {
    struct dw_adder *adder;
    const struct dw_part *part;
    uint64_t done;
    struct dw_range *blocked;
};

DW_INLINE int add_run(void *ctx, uint64_t offset, char *src, uint64_t len)
{
    struct progress *const progress = ctx;

    if (dw_adder_add_covered(progress->adder, offset, src, len)) {
        progress->done += len;
        return 0;
    }
    for (uint64_t done = 0, piece; done < len; done += piece, progress->done += piece) {
        piece = len - done;

        const int err =
            dw_adder_add_start(progress->adder, progress->part, offset + done, src + done, &piece);

        if (dw_unlikely(err)) {
            progress->blocked->lo = offset + done;
            progress->blocked->hi = offset + done + dw_type_size(progress->adder->sum.type);
            return err;
        }
    }
    return 0;
}

int dw_adder_add_runs(struct dw_adder *adder, const struct dw_runs *runs, uint64_t *done,
                      struct dw_range *blocked)
{
    struct progress progress = {adder, runs->part, *done, blocked};
    const int err = dw_runs_walk(runs, *done, add_run, &progress);

    dw_adder_pause(adder);
    *done = progress.done;
    return err;
}
