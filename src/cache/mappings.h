/* What the kernel says of this process's mappings. */
#ifndef DW_CACHE_MAPPINGS_H
#define DW_CACHE_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The mappings that a range lies in, taken together. */
struct dw_extent {
    uintptr_t lo;
    uintptr_t hi;
    bool readable;
    bool writable;
    bool anonymous; /* And private, so its pages change only by calls that userfaultfd reports. */
};

int dw_mappings_init(void);

/* 0, -EFAULT if the range has a hole, or -ENOSYS if /proc does not tell. Sets no message. */
int dw_mappings_around(uintptr_t lo, uintptr_t hi, struct dw_extent *extent);

/* How many more mappings the process can have while a quarter of its allowance stays free. Takes
 * time in proportion to their number. */
size_t dw_mappings_spare(void);

#endif
