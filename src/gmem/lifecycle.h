/* What creating a memory and attaching one have in common. */
#ifndef DW_GMEM_LIFECYCLE_H
#define DW_GMEM_LIFECYCLE_H

#include "gmem/gmem.h"

/* A handle with no parts. Free it even after a failure, if it has been set. */
int dw_gmem_new(struct dowel_team *team, const struct dowel_gmem_opts *given,
                struct dowel_gmem **handle);

/* Until it has parts and is its team's child. From then on, dispose of that. */
void dw_gmem_free(struct dowel_gmem *gmem);

/* The same, once it may have a port and devices, which no other process uses. */
void dw_gmem_discard(struct dowel_gmem *gmem);

/* attach.c. 0 if the range is mapped and readable, or -EFAULT. No page is touched. */
int dw_host_range_check(char *addr, size_t len, bool *writable);

#endif
