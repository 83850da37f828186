/* A thread that unpins dead regions while the program makes no call. The watcher cannot: an unpin
 * may allocate, or unmap watched memory. */
#ifndef DW_CACHE_REAPER_H
#define DW_CACHE_REAPER_H

#include "cache/cache.h"

/* Start it, unless it runs. */
int dw_reaper_start(struct dw_signals *signals);

#endif
