/* A thread that unpins dead regions while the program makes no call. The watcher cannot: an unpin
 * may allocate, or unmap watched memory. */
#ifndef DW_CACHE_REAPER_H
#define DW_CACHE_REAPER_H

#include "cache/cache.h"

int dw_reaper_add(struct dowel_cache *cache);

/* Returns once the reaper has left the cache for good. */
void dw_reaper_remove(struct dowel_cache *cache);

#endif
