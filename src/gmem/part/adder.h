/* Adding to a near part, up to the first element that a view has. */
#ifndef DW_GMEM_PART_ADDER_H
#define DW_GMEM_PART_ADDER_H

#include "gmem/part/runs.h"
#include "lock/guard.h"

/* How much one guard may cover, so that repeated runs cannot keep others out for long. */
#define DW_BYTES_PER_GUARD (2 * DW_CHUNK)
#define DW_LEAST_CHARGE ((uint64_t)256)

/* It keeps its guard from run to run while they stay in one chunk. Starts zeroed but for the first
 * two members. */
struct dw_adder {
    struct dowel_gmem *gmem;
    struct dw_sum sum;

    struct dw_guard guard;
    uint64_t lo; /* The guard covers len bytes from this offset, which is at address. */
    uint64_t len;
    char *address;
    uint64_t spent;
};

/* Drop the guard: before any wait, and at the end. */
static inline void dw_adder_pause(struct dw_adder *adder)
{
    dw_guard_drop(&adder->guard);
    adder->len = 0;
}

/* The guard has the whole chunk that holds offset, in a mapped part. */
DW_INLINE void dw_adder_note_chunk(struct dw_adder *adder, const struct dw_part *part,
                                   uint64_t offset)
{
    adder->lo = offset - (offset - part->start) % DW_CHUNK;
    adder->len = dw_min(DW_CHUNK, dw_part_left(part, adder->lo));
    adder->address = dw_part_address(part, adder->lo);
    adder->spent = 0;
}

/* Move the guard to that chunk, if it is uncontended. */
DW_INLINE bool dw_adder_cover(struct dw_adder *adder, const struct dw_part *part, uint64_t offset)
{
    dw_adder_pause(adder);
    adder->guard.stripes[0] = dw_guard_quickly(adder->gmem->node, part, offset);
    if (adder->guard.stripes[0])
        dw_adder_note_chunk(adder, part, offset);
    return adder->guard.stripes[0];
}

/* Add a whole run if the guard covers it. False changes nothing. */
DW_INLINE bool dw_adder_add_covered(struct dw_adder *adder, uint64_t offset, const char *src,
                                    uint64_t len)
{
    const uint64_t at = offset - adder->lo;

    if (dw_unlikely(at >= adder->len || len > adder->len - at ||
                    adder->spent > DW_BYTES_PER_GUARD || dw_overlap(adder->address + at, src, len)))
        return false;
    adder->spent += dw_max(len, DW_LEAST_CHARGE);
    adder->sum.add(adder->address + at, src, len, adder->sum.scale);
    return true;
}

/* The same for the first of several runs, which go to the part. Returns how many it added. */
uint64_t dw_adder_add_strided(struct dw_adder *adder, uint64_t offset, const char *src,
                              uint64_t len, struct dw_strides runs);

/* Add the start of a run inside one part, and shorten *len to that. If its first element is in a
 * view, which adder->guard then names, give -EAGAIN with *len at the elements that the view has. */
int dw_adder_add_start(struct dw_adder *adder, const struct dw_part *part, uint64_t offset,
                       const char *src, uint64_t *len);

/* Add runs in order, from *done bytes on, and count them there. After -EAGAIN, *blocked is the
 * first element that waits. */
int dw_adder_add_runs(struct dw_adder *adder, const struct dw_runs *runs, uint64_t *done,
                      struct dw_range *blocked);

/* How much of a run of whole elements comes before an obstacle that it meets. If that is nothing,
 * *inside is set, and it is how much the obstacle has. */
static inline uint64_t dw_run_cut(uint64_t offset, uint64_t len, uint64_t element,
                                  struct dw_range obstacle, bool *inside)
{
    const uint64_t before = dw_round_down(dw_max(obstacle.lo, offset) - offset, element);

    *inside = !before;
    return before ? before : dw_round_up(dw_min(obstacle.hi - offset, len), element);
}

#endif
