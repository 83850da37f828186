/* A global memory as one process sees it, and the way from an offset to its bytes. */
#ifndef DW_GMEM_GMEM_H
#define DW_GMEM_GMEM_H

#include <dowel/transfer.h>

#include "gmem/pending.h"
#include "team/team.h"
#include "transport/shm/latch.h"

/* Accumulates and atomics hold a latch for one chunk of a part at a time. Chunks share at most
 * DW_MAX_STRIPES latches. */
#define DW_CHUNK (64 * DW_KIB)
#define DW_MAX_STRIPES ((uint64_t)64)

/* In shared memory a part is its stripes' latches, its table of range locks, and its data, with a
 * cache line for each latch and for the table. An empty part has none of these. */
struct dw_part {
    uint64_t start;
    uint64_t size;
    uint64_t
        reach;  /* The size, or 0 if the CPU cannot simply copy: on another node, or near GPUs. */
    char *data; /* NULL unless it is near: on this node, and not empty. */
    uint64_t stripe_mask;
};

struct dw_devices;
struct dw_remote;
struct dw_tally;
struct dw_thread;

struct dowel_gmem {
    uint64_t total;
    uint64_t reciprocal; /* 2^64 / the mean size of a part: guesses an owner with no division. */
    const struct dw_kernels *kernels;
    const struct dw_node *node;
    struct dowel_team *team;

    /* The creating thread reaches its counters in fewer steps than the others (thread.h). */
    const struct dw_thread *home;
    struct dw_tally *home_tally;
    size_t tally_index;

    struct dw_remote *remote;   /* NULL if all ranks are on one node. */
    struct dw_devices *devices; /* NULL unless some rank has asked for a GPU. */
    struct dw_pending pending;
    /* Releases by threads that could not get a tally. Sequentially consistent, but only a count. */
    _Atomic uint64_t untallied_releases;

    struct dw_tenant tenant;
    uint64_t id;
    struct dw_block block;
    char name[32];
    uint32_t flags;
    void *context; /* In which this rank's part lives, or NULL. */

    /* One for each rank, then an empty one that starts at the total. */
    struct dw_part parts[];
};

/* The offsets that a call counts from, and must stay within: all of the memory, or one part. */
struct dw_window {
    uint64_t start;
    uint64_t size;
    int rank;
};

/* rank may be DOWEL_GLOBAL. gmem may be NULL, which is an error. */
int dw_window_open(const struct dowel_gmem *gmem, int rank, struct dw_window *window);

DW_COLD void dw_window_explain(const struct dw_window *window, uint64_t offset, uint64_t len);

static inline int dw_window_check(const struct dw_window *window, uint64_t offset, uint64_t len)
{
    if (dw_likely(offset <= window->size && len <= window->size - offset))
        return 0;
    dw_window_explain(window, offset, len);
    return -ERANGE;
}

/* offset is below the total. */
const struct dw_part *dw_part_search(const struct dowel_gmem *gmem, uint64_t offset);

/* offset is below the total. Right if the parts are equal; callers check. */
DW_INLINE const struct dw_part *dw_part_guess(const struct dowel_gmem *gmem, uint64_t offset)
{
    __extension__ typedef unsigned __int128 wide;

    return &gmem->parts[(uint64_t)((wide)offset * gmem->reciprocal >> 64)];
}

/* offset is below the total. */
DW_INLINE const struct dw_part *dw_part_at(const struct dowel_gmem *gmem, uint64_t offset)
{
    const struct dw_part *const guess = dw_part_guess(gmem, offset);

    return dw_likely(offset - guess->start < guess->size) ? guess : dw_part_search(gmem, offset);
}

/* The bytes from offset, which is inside part, to the part's end. */
DW_INLINE uint64_t dw_part_left(const struct dw_part *part, uint64_t offset)
{
    return part->size - (offset - part->start);
}

DW_INLINE char *dw_part_address(const struct dw_part *part, uint64_t offset)
{
    return part->data + (offset - part->start);
}

/* The part within reach that holds the whole of a range, which need not be valid; or NULL. */
DW_INLINE const struct dw_part *dw_part_holding(const struct dowel_gmem *gmem, uint64_t offset,
                                                uint64_t len)
{
    if (dw_unlikely(!gmem || offset >= gmem->total))
        return NULL;

    const struct dw_part *const part = dw_part_at(gmem, offset);

    return dw_likely(len <= dw_part_left(part, offset) && part->reach) ? part : NULL;
}

/* The part within reach that holds an aligned word, if the guess finds it; or NULL. It calls
 * nothing, so that the paths for one word need no stack frame. */
DW_INLINE const struct dw_part *dw_part_of_word(const struct dowel_gmem *gmem, uint64_t offset,
                                                uint64_t size)
{
    if (dw_unlikely(!gmem || offset >= gmem->total))
        return NULL;

    const struct dw_part *const part = dw_part_guess(gmem, offset);
    const uint64_t at = offset - part->start;

    return dw_likely(at < dw_round_down(part->reach, size) && at % size == 0) ? part : NULL;
}

/* As dw_part_holding(), for an offset that counts from a rank's part. Makes *offset global. */
DW_INLINE const struct dw_part *dw_part_named(const struct dowel_gmem *gmem, int rank,
                                              uint64_t *offset, uint64_t len)
{
    if (rank == DOWEL_GLOBAL)
        return dw_part_holding(gmem, *offset, len);
    if (dw_unlikely(!gmem || (unsigned)rank >= (unsigned)gmem->team->size))
        return NULL;

    const struct dw_part *const part = &gmem->parts[rank];

    if (dw_unlikely(*offset >= part->reach || len > part->reach - *offset))
        return NULL;
    *offset += part->start;
    return part;
}

/* chunk counts from the start of the part. */
DW_INLINE struct dw_latch *dw_part_stripe(const struct dw_part *part, uint64_t chunk)
{
    return (void *)(part->data - (2 + (chunk & part->stripe_mask)) * DW_LINE);
}

static inline int dw_part_rank(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    return (int)(part - gmem->parts);
}

/* Whether buf shares a byte with a valid range of the memory. */
bool dw_gmem_aliases(const struct dowel_gmem *gmem, uint64_t offset, const void *buf, uint64_t len);

#endif
