/* Allocations, and the way from another rank's address to global memory. */
#ifndef DOWEL_ARMCI_MEMORY_H
#define DOWEL_ARMCI_MEMORY_H

#include "runtime.h"

struct dwa_allocation {
    struct dowel_gmem *gmem;
    _Atomic bool unfenced; /* It is in the list of those with operations that a fence must end. */
    struct dwa_allocation *next_unfenced;

    uint32_t slot;  /* Names it in a handle. */
    int64_t serial; /* Names it to the group's other ranks. */
    struct dwa_group *group;
    struct dwa_allocation *older;
    struct dwa_allocation *newer;
    uintptr_t bases[]; /* By the group's ranks. */
};

/* One rank's share of an allocation. */
struct dwa_extent {
    uintptr_t base;
    uint64_t size;
    uint64_t offset;
    struct dwa_allocation *allocation;
};

/* One rank's extents, by rising address. There is always an entry at `recent`. */
struct dwa_directory {
    struct dwa_extent *extents;
    _Atomic uint32_t recent;
    uint32_t count;
    uint32_t capacity;
};

extern struct dwa_directory *dwa_directories __attribute__((visibility("hidden")));

struct dwa_place {
    struct dwa_allocation *allocation;
    uint64_t offset;
};

void dwa_memory_open(void);
void dwa_memory_close(void);

struct dwa_place dwa_locate_slowly(const char *call, const void *address, uint64_t len, int proc);

/* Aborts unless all the bytes are in one allocation of proc's. */
DWA_INLINE struct dwa_place dwa_locate(const char *call, const void *address, uint64_t len,
                                       int proc)
{
    if (dwa_unlikely((unsigned)proc >= (unsigned)dwa.size || dwa.threaded))
        return dwa_locate_slowly(call, address, len, proc);

    const struct dwa_directory *const directory = &dwa_directories[proc];
    const struct dwa_extent *const extent =
        &directory->extents[atomic_load_explicit(&directory->recent, memory_order_relaxed)];
    const uint64_t at = (uintptr_t)address - extent->base;

    if (dwa_unlikely(at >= extent->size || len > extent->size - at))
        return dwa_locate_slowly(call, address, len, proc);
    return (struct dwa_place){extent->allocation, extent->offset + at};
}

typedef int dwa_ask_fn(struct dowel_gmem *gmem, struct dowel_request request);

/* Ask the allocation in a slot, which cannot be freed meanwhile; 0 if the slot is empty. */
int dwa_ask_in(uint32_t slot, dwa_ask_fn *ask, struct dowel_request request);

/* completion.c */

void dwa_enlist(struct dwa_allocation *allocation);

/* After each operation that a fence must wait for. */
DWA_INLINE void dwa_needs_fence(struct dwa_allocation *allocation)
{
    if (dwa_unlikely(!atomic_load_explicit(&allocation->unfenced, memory_order_relaxed) ||
                     dwa.threaded))
        dwa_enlist(allocation);
}

/* Where a non-blocking call puts its handle, which may be NULL. */
struct dwa_later {
    armci_hdl_t *handle;
};

void dwa_remember(armci_hdl_t *handle, struct dwa_allocation *allocation, uint64_t request);

/* The end of a transfer. later is NULL if it blocks. */
DWA_INLINE void dwa_issued(struct dwa_allocation *allocation, bool writes,
                           const struct dwa_later *later, struct dowel_request request)
{
    if (writes || request.id)
        dwa_needs_fence(allocation);
    if (dwa_unlikely(request.id) && later && later->handle)
        dwa_remember(later->handle, allocation, request.id);
}

#endif
