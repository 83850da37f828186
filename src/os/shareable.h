/* Memory that lies in a memfd, so that another process can be given it to map. To its own process
 * it is like private memory: a forked child gets a copy, and its pages stay until it is unmapped.
 * Nothing here allocates or sets a message. */
#ifndef DW_OS_SHAREABLE_H
#define DW_OS_SHAREABLE_H

#include <stdbool.h>
#include <stddef.h>

#include "util/interval_tree.h"

/* One descriptor for any number of ranges, open while it has one. Starts zeroed. */
struct dw_shareable_file {
    int fd;
    uint64_t device;
    uint64_t inode;
    uint64_t end; /* Only grows, since another process may still map an earlier range. */
    size_t ranges;
};

struct dw_shareable {
    struct dw_interval addresses;
    struct dw_shareable_file *file; /* NULL if the memory is private, as in a forked child. */
    uint64_t offset;
    char *copy; /* For the child, during a fork. */
};

/* Move private memory that is yet untouched into the file. base is a multiple of 2 MiB. It stays
 * private if the system's limits forbid that. False if it has been lost altogether. */
bool dw_shareable_begin(struct dw_shareable *range, struct dw_shareable_file *file, char *base,
                        size_t len);

/* Give its pages back, even if others map them. The caller unmaps it. Does nothing if it is
 * private. */
void dw_shareable_end(struct dw_shareable *range);

/* Give it all its pages now, as huge ones, if the kernel will. */
void dw_shareable_collapse(const struct dw_shareable *range);

/* Whether one range has all of [lo, hi). */
bool dw_shareable_holds(uintptr_t lo, uintptr_t hi);

/* A new descriptor of that range's file, and the offset of lo in it; or -1. */
int dw_shareable_open(uintptr_t lo, uintptr_t hi, bool writable, uint64_t *offset);

#endif
