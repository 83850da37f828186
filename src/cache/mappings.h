/* What the kernel says of this process's mappings. Nothing here allocates or sets a message. */
#ifndef DW_CACHE_MAPPINGS_H
#define DW_CACHE_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A mapping, or several taken together. */
struct dw_extent {
    uintptr_t lo;
    uintptr_t hi;
    bool readable;
    bool writable;
    bool anonymous; /* And private, so no other process or file can change its pages. */
    bool huge;      /* Some of it is anonymous, with reserved huge pages. */
    /* Of a single mapping that is shared: its file, and the place of lo there. Otherwise 0. */
    uint64_t device;
    uint64_t inode;
    uint64_t offset;
};

/* One pass over the mappings, upwards. Starts zeroed. */
struct dw_maps {
    /* Only for kernels that must be read as text. */
    bool opened;
    int fd;
    size_t next;
    size_t end;
    struct dw_extent last;
    char text[1024];
};

/* Whoever asks brackets that with these, as a cache does its life. They share one descriptor. */
int dw_mappings_open(void);
void dw_mappings_close(void);

/* The first mapping that ends after addr. 0, -ENOENT if none, or -ENOSYS if /proc does not tell. */
int dw_maps_next(struct dw_maps *maps, uintptr_t addr, struct dw_extent *mapping);
void dw_maps_end(struct dw_maps *maps);

/* The mappings that a range lies in. 0, -EFAULT if it has a hole, or -ENOSYS. */
int dw_mappings_around(uintptr_t lo, uintptr_t hi, struct dw_extent *extent);

/* How many more mappings the process can have while a quarter of its allowance stays free. Takes
 * time in proportion to their number. */
size_t dw_mappings_spare(void);

#endif
