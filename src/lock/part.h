/* One rank's part of a range of bytes, and the latches that guard it. */
#ifndef DW_LOCK_PART_H
#define DW_LOCK_PART_H

#include "job/job.h"
#include "shm/latch.h"

/* Accumulates and atomics hold a latch for one chunk of a part at a time. Chunks share at most
 * DW_MAX_STRIPES latches. */
#define DW_CHUNK (64 * DW_KIB)
#define DW_MAX_STRIPES ((uint64_t)64)

struct dw_range {
    uint64_t lo;
    uint64_t hi;
};

static inline bool dw_ranges_meet(struct dw_range a, struct dw_range b)
{
    return a.lo < b.hi && b.lo < a.hi;
}

static inline bool dw_range_covers(struct dw_range outer, struct dw_range inner)
{
    return inner.hi <= outer.hi && outer.lo <= inner.lo;
}

static inline struct dw_range dw_range_common(struct dw_range a, struct dw_range b)
{
    return (struct dw_range){dw_max(a.lo, b.lo), dw_min(a.hi, b.hi)};
}

/* In place of a part's peer. Lower values are made by dw_part_link(). */
enum { DW_ON_THIS_NODE = -1 };

/* A near part has a header: its stripes' latches and then its table of range locks, with a cache
 * line for each. In shared memory the data follows that. An empty part has none of these.
 *
 * The entry for a remote part has no pointer, so a node's ranks can share it. */
struct dw_part {
    alignas(64) uint64_t start;
    uint64_t size;
    uint64_t direct; /* The size, if the inline paths may use it; or 0, and all go through ops. */
    char *data;      /* NULL unless it is near: mapped in this process, and not empty. */
    union {
        struct {
            uint64_t stripe_mask;
            bool with_devices; /* It is on a GPU, or this rank's buffers may be. */
        };
        struct dw_remote_mr mr; /* Of a remote part, as is the port. */
    };
    union {
        char *header_end;
        uint64_t port;
    };
    int32_t peer;
    int32_t rank;
};

/* A range of bytes, as parts. */
struct dw_parts {
    /* One for each rank, then an empty one that starts at the total. Where a node's ranks share it,
     * their own entries have no data, and link to the next list. */
    const struct dw_part *by_rank;
    const struct dw_part *by_local_rank;
    /* Where only this rank's part is near, no entry links, and this one stands for that. */
    const struct dw_part *own_entry;
};

/* What all claims on one range of parts share. */
struct dw_locks {
    struct dowel_team *team;
    struct dw_parts parts;
    _Atomic uint64_t waits; /* Sequentially consistent, but only a count. */
};

/* From a local rank to a peer that links to it, and back. */
DW_INLINE int32_t dw_part_link(int32_t value)
{
    return DW_ON_THIS_NODE - 1 - value;
}

/* The part that an entry of by_rank stands for. */
DW_INLINE const struct dw_part *dw_part_follow(const struct dw_parts *parts,
                                               const struct dw_part *entry)
{
    if (entry == parts->own_entry)
        return parts->by_local_rank;
    return entry->peer < DW_ON_THIS_NODE ? &parts->by_local_rank[dw_part_link(entry->peer)] : entry;
}

DW_INLINE const struct dw_part *dw_part_of_rank(const struct dw_parts *parts, int rank)
{
    return dw_part_follow(parts, &parts->by_rank[rank]);
}

/* The next part up to last, or NULL. Only those of this node lie in one array. */
static inline const struct dw_part *
dw_part_next(const struct dw_parts *parts, const struct dw_part *part, const struct dw_part *last)
{
    return part == last ? NULL : dw_part_of_rank(parts, part->rank + 1);
}

static inline struct dw_range dw_part_range(const struct dw_part *part)
{
    return (struct dw_range){part->start, part->start + part->size};
}

/* The bytes from offset, which is inside part, to the part's end. */
DW_INLINE uint64_t dw_part_left(const struct dw_part *part, uint64_t offset)
{
    return part->size - (offset - part->start);
}

/* chunk counts from the start of the part. */
DW_INLINE struct dw_latch *dw_part_stripe(const struct dw_part *part, uint64_t chunk)
{
    return (void *)(part->header_end - (2 + (chunk & part->stripe_mask)) * DW_LINE);
}

#endif
