/* The way from another rank's address to global memory. */
#ifndef DOWEL_ARMCI_DIRECTORY_H
#define DOWEL_ARMCI_DIRECTORY_H

#include "runtime.h"

/* One rank's share of an allocation. */
struct dwa_extent {
    uintptr_t base;
    uint64_t size;
    uint64_t offset;
    union {
        struct dwa_allocation *allocation;
        struct dwa_leaf *leaf; /* In an index, whose entries have no size. */
    };
};

/* Extents by rising address. Those past the count are empty, and there is always one. */
struct dwa_list {
    struct dwa_extent *extents;
    struct dwa_table *table; /* Holds them. */
    uint32_t count;
    uint32_t capacity;
};

/* One rank's extents, in short lists, so that a change moves few of them. */
struct dwa_directory {
    /* Never NULL. Unused where threads may call at once, since all would write it. */
    const struct dwa_extent *recent;
    struct dwa_list lowest;
    struct dwa_list index; /* The other lists, each under the base of its first extent. */
    uint32_t version;      /* Odd during a change. */
};

extern struct dwa_directory *dwa_directories DWA_HIDDEN;

struct dwa_place {
    struct dwa_allocation *allocation;
    uint64_t offset;
};

void dwa_directories_open(void);
void dwa_directories_close(void);

void dwa_directory_add(int proc, struct dwa_extent extent);
void dwa_directory_remove(int proc, uintptr_t base);

struct dwa_place dwa_locate_slowly(const char *call, const void *address, uint64_t len, int proc);

/* Aborts unless all the bytes are in one allocation of proc's. */
DWA_INLINE struct dwa_place dwa_locate(const char *call, const void *address, uint64_t len,
                                       int proc)
{
    if (dwa_unlikely((unsigned)proc >= (unsigned)dwa.size || dwa.threaded))
        return dwa_locate_slowly(call, address, len, proc);

    const struct dwa_extent *const extent = dwa_directories[proc].recent;
    const uint64_t at = (uintptr_t)address - extent->base;

    if (dwa_unlikely(at >= extent->size || len > extent->size - at))
        return dwa_locate_slowly(call, address, len, proc);
    return (struct dwa_place){extent->allocation, extent->offset + at};
}

#endif
