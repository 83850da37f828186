/* The process's watcher: a userfaultfd, and a thread that copies its events into a log.
 *
 * A thread that unmaps watched memory is blocked until the event is read, perhaps while it holds
 * malloc's lock. So the watcher allocates nothing and takes no lock; caches read its log instead.
 * It also never stops, since a process that shares the descriptor would keep the watches alive. */
#ifndef DW_CACHE_WATCH_H
#define DW_CACHE_WATCH_H

#include "cache/mappings.h"
#include "cache/signals.h"

/* Start the watcher unless it runs. Gives the hooks, or NULL, and the signals in any case. */
int dw_watch_start(struct dw_hooks **hooks, struct dw_signals **signals);

/* Report changes to these mappings from now on, for good. range is a part of them. */
bool dw_watch_add(const struct dw_extent *extent, uintptr_t range);

/* Wait until the log has every change that has freed an address. False if that takes too long. */
bool dw_watch_settle(void);

/* The number of events ever logged. */
uint64_t dw_watch_count(void);

/* The range whose pages an event took away. False if the log has since overwritten it. */
bool dw_watch_event(uint64_t number, uintptr_t *lo, uintptr_t *hi);

#endif
