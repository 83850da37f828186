/* A thread that unpins ended regions, and removes idle watches, while the program makes no call.
 * The watcher cannot: an unpin may allocate, or unmap watched memory. */
#ifndef DW_CACHE_UNPINNER_H
#define DW_CACHE_UNPINNER_H

#include "cache/signals.h"

/* One thread at a time calls these two, in turns. */
int dw_unpinner_start(struct dw_signals *signals);
void dw_unpinner_stop(void);

#endif
