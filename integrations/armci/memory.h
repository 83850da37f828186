/* Allocations, and what is under way on them. */
#ifndef DOWEL_ARMCI_MEMORY_H
#define DOWEL_ARMCI_MEMORY_H

#include "directory.h"

struct dwa_allocation {
    struct dowel_gmem *gmem;
    _Atomic uint64_t listed_by; /* A bit for each thread that has it in its unfenced list. */

    bool has_empty_part;
    int64_t serial; /* Names it to the group's other ranks. */
    struct dwa_group *group;
    uintptr_t bases[]; /* By the group's ranks. */
};

/* fence.c */

void dwa_enlist(struct dwa_allocation *allocation);

/* After each operation that a fence must wait for. */
DWA_INLINE void dwa_needs_fence(struct dwa_allocation *allocation)
{
    if (dwa_unlikely(!atomic_load_explicit(&allocation->listed_by, memory_order_relaxed) ||
                     dwa.threaded))
        dwa_enlist(allocation);
}

/* handle.c */

/* Add the request to what the handle stands for. */
void dwa_remember(const char *call, armci_hdl_t *handle, struct dowel_gmem *gmem,
                  struct dowel_request request);

/* Fence, and make sure that no handle leads to the memory of an earlier request any more. */
void dwa_retire_requests(void);

#endif
