/* A global memory as one process sees it, and the way from an offset to its bytes. */
#ifndef DW_GMEM_GMEM_H
#define DW_GMEM_GMEM_H

#include <dowel/transfer.h>

#include "gmem/request.h"
#include "gmem/sharing.h"
#include "job/alloc.h"
#include "lock/part.h"
#include "net/outbox.h"

struct dw_attached;
struct dw_devices;
struct dw_imported;
struct dw_part_ops;
struct dw_remote;
struct dw_counters;
struct dw_thread;

struct dowel_gmem {
    /* One for each rank on this node, or in an attached memory for this rank alone. Then an empty
     * one that starts at the total (table.h). */
    const struct dw_part *parts;
    /* The offsets among which this node's parts lie: on one node, all. */
    uint64_t near_start;
    uint64_t near_span;
    uint64_t near_reciprocal; /* 2^64 / their mean spacing: guesses an owner with no division. */
    /* This node's first rank, and how many follow each other from there. */
    uint32_t first_near_rank;
    uint32_t near_ranks;
    uint64_t total;
    uint64_t reciprocal; /* As above, for all parts. */
    const struct dw_kernels *kernels;
    const struct dw_node *node;
    struct dowel_team *team;

    /* The creating thread reaches its counters in fewer steps than the others (counters.h). */
    const struct dw_thread *home;
    struct dw_counters *home_counters;
    size_t counters_index;
    size_t counters_offset; /* That in bytes, which spares the other threads a multiplication. */

    bool inline_paths;        /* Its buffers are the host's, and no call is timed. */
    bool all_direct;          /* And every part is near, and the host's. */
    struct dw_remote *remote; /* NULL if all parts are near. */
    struct dw_outboxes outboxes;
    const struct dw_part_ops *remote_ops; /* Of every part that is not near. */
    struct dw_devices *devices;           /* NULL unless some rank has asked for a GPU. */
    uint32_t nparts;                      /* In the list above... */
    uint32_t own_index;                   /* ...and this rank's place there. */
    struct dw_requests requests;
    struct dw_locks locks;
    /* Releases by threads that could not get a counters. Sequentially consistent, but only a count.
     */
    _Atomic uint64_t uncounted_releases;

    struct dw_child child;
    uint64_t id;
    struct dw_block block;
    struct dw_common table;        /* The lists of parts that the node shares (table.h). */
    struct dw_part *private_parts; /* Room for `parts`, or NULL while it uses the node's. */
    bool peers_mapped;
    /* The error with which a resize broke off, so that ranks may differ about the parts; or 0. */
    int torn;
    uint64_t page_tables; /* Promised (job/room.h). */
    char name[32];
    uint32_t flags;
    void *context; /* In which this rank's part lives, or NULL. */

    struct dw_attached *attached;       /* NULL if Dowel made the parts. */
    struct dw_sharing *sharing;         /* NULL in a job. */
    const struct dw_imported *imported; /* Or NULL. It stays, even once its address has gone. */

    struct dw_part own_part; /* A copy, since the node's list may end before the memory does. */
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

DW_INLINE const struct dw_part *dw_gmem_part(const struct dowel_gmem *gmem, int rank)
{
    return dw_part_of_rank(&gmem->locks.parts, rank);
}

DW_INLINE const struct dw_part *dw_own_part(const struct dowel_gmem *gmem)
{
    return &gmem->parts[gmem->own_index];
}

uint64_t dw_attached_address(const struct dw_attached *attached, int rank);

/* The low bits of a part's address in its owner. An element that needs one of them to be 0 is
 * refused. */
DW_INLINE uint64_t dw_part_misalignment(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    if (gmem->attached)
        return dw_attached_address(gmem->attached, part->rank) % 8;
    return gmem->sharing ? gmem->sharing->address % 8 : 0;
}

DW_INLINE uint64_t dw_multiply_high(uint64_t a, uint64_t b)
{
    __extension__ typedef unsigned __int128 wide;

    return (uint64_t)((wide)a * b >> 64);
}

/* offset is below the total. Right if the parts are equal; callers check. It may be a link. */
DW_INLINE const struct dw_part *dw_entry_guess(const struct dowel_gmem *gmem, uint64_t offset)
{
    return &gmem->locks.parts.by_rank[dw_multiply_high(offset, gmem->reciprocal)];
}

/* offset is below the total. */
DW_INLINE const struct dw_part *dw_part_at(const struct dowel_gmem *gmem, uint64_t offset)
{
    const struct dw_part *const guess = dw_entry_guess(gmem, offset);

    return dw_likely(offset - guess->start < guess->size)
               ? dw_part_follow(&gmem->locks.parts, guess)
               : dw_part_search(gmem, offset);
}

DW_INLINE bool dw_in_near_span(const struct dowel_gmem *gmem, uint64_t offset)
{
    return offset - gmem->near_start < gmem->near_span;
}

/* offset is in the near span. Right if this node's parts are evenly spaced; callers check. */
DW_INLINE const struct dw_part *dw_near_guess(const struct dowel_gmem *gmem, uint64_t offset)
{
    return &gmem->parts[dw_multiply_high(offset - gmem->near_start, gmem->near_reciprocal)];
}

/* offset is in the near span. The part may yet be another node's. */
DW_INLINE const struct dw_part *dw_near_part_at(const struct dowel_gmem *gmem, uint64_t offset)
{
    const struct dw_part *const guess = dw_near_guess(gmem, offset);

    return dw_likely(offset - guess->start < guess->size) ? guess : dw_part_search(gmem, offset);
}

DW_INLINE char *dw_part_address(const struct dw_part *part, uint64_t offset)
{
    return part->data + (offset - part->start);
}

/* The direct part that holds the whole of a range, which need not be valid; or NULL. */
DW_INLINE const struct dw_part *dw_part_holding(const struct dowel_gmem *gmem, uint64_t offset,
                                                uint64_t len)
{
    if (dw_unlikely(!gmem || !dw_in_near_span(gmem, offset)))
        return NULL;

    const struct dw_part *const part = dw_near_part_at(gmem, offset);

    return dw_likely(len <= dw_part_left(part, offset) && part->direct) ? part : NULL;
}

/* The direct part that holds an aligned word, if the guess finds it; or NULL. It calls
 * nothing, so that the paths for one word need no stack frame. */
DW_INLINE const struct dw_part *dw_part_of_word(const struct dowel_gmem *gmem, uint64_t offset,
                                                uint64_t size)
{
    if (dw_unlikely(!gmem || !dw_in_near_span(gmem, offset)))
        return NULL;

    const struct dw_part *const part = dw_near_guess(gmem, offset);
    const uint64_t at = offset - part->start;

    return dw_likely(at < dw_round_down(part->direct, size) && at % size == 0) ? part : NULL;
}

/* As dw_part_holding(), for an offset that counts from a rank's part. Makes *offset global. */
DW_INLINE const struct dw_part *dw_part_named(const struct dowel_gmem *gmem, int rank,
                                              uint64_t *offset, uint64_t len)
{
    if (rank == DOWEL_GLOBAL)
        return dw_part_holding(gmem, *offset, len);
    if (dw_unlikely(!gmem))
        return NULL;

    const uint32_t local_rank = (uint32_t)rank - gmem->first_near_rank;
    const struct dw_part *part;

    if (dw_likely(local_rank < gmem->near_ranks))
        part = &gmem->parts[local_rank];
    else if ((unsigned)rank < (unsigned)gmem->team->size)
        part = dw_gmem_part(gmem, rank);
    else
        return NULL;
    if (dw_unlikely(*offset >= part->direct || len > part->direct - *offset))
        return NULL;
    *offset += part->start;
    return part;
}

/* The same for a part of any kind, and a length that is not 0. */
DW_INLINE const struct dw_part *dw_part_of_any_kind(const struct dowel_gmem *gmem, int rank,
                                                    uint64_t *offset, uint64_t len)
{
    if (!gmem || (rank == DOWEL_GLOBAL ? *offset >= gmem->total
                                       : (unsigned)rank >= (unsigned)gmem->team->size))
        return NULL;

    const struct dw_part *const part =
        rank == DOWEL_GLOBAL ? dw_part_at(gmem, *offset) : dw_gmem_part(gmem, rank);
    const uint64_t at = *offset - (rank == DOWEL_GLOBAL ? part->start : 0);

    if (at >= part->size || len - 1 >= part->size - at)
        return NULL;
    *offset = part->start + at;
    return part;
}

/* Whether buf shares a byte with a valid range of the memory. */
bool dw_gmem_aliases(const struct dowel_gmem *gmem, uint64_t offset, const void *buf, uint64_t len);

#endif
