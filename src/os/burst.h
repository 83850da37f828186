/* Blocks that may come in great numbers for a while. malloc would keep their pages for good, and
 * trimming it would also drop pages that the program has pinned. So beyond a few MiB in the process
 * they are cut from mappings, each of which ends with its last block. */
#ifndef DW_OS_BURST_H
#define DW_OS_BURST_H

#include <stddef.h>

/* As realloc() and free(). They set no message. */
void *dw_burst_realloc(void *block, size_t len);
void dw_burst_free(void *block);

#endif
