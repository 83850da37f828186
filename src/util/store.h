/* Zeroed memory that is freed only all at once, and that does not come from malloc(). It can be
 * taken under a lock that the program's allocator may be waiting for. Not thread-safe. */
#ifndef DW_UTIL_STORE_H
#define DW_UTIL_STORE_H

#include <stddef.h>

/* Starts zeroed. */
struct dw_store {
    struct dw_store_chunk *chunks;
    char *next;
    size_t left;
};

/* Whole cache lines; or NULL. Sets no message, since that may allocate. */
void *dw_store_take(struct dw_store *store, size_t len);

void dw_store_free(struct dw_store *store);

#endif
