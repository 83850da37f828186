/* What all watching caches share: the watcher, the unpinner and the watches. They begin with the
 * first such cache, and end with the last. */
#ifndef DW_CACHE_WATCHING_H
#define DW_CACHE_WATCHING_H

#include "cache/signals.h"

/* Gives the hooks, or NULL, and the signals; both only on success. */
int dw_watching_join(struct dw_hooks **hooks, struct dw_signals **signals);

/* For a cache that has no entries, and is not in the registry. Its watches are gone on return. */
void dw_watching_leave(void);

#endif
