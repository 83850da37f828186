/* The process's watcher: a userfaultfd, and a thread that copies its events into a log.
 *
 * A thread that unmaps watched memory is blocked until the event is read, perhaps while it holds
 * malloc's lock. So the watcher allocates nothing and takes no lock; caches read its log instead.
 */
#ifndef DW_CACHE_WATCHER_H
#define DW_CACHE_WATCHER_H

#include "cache/signals.h"
#include "cache/uffd.h"

/* One thread at a time calls these two, in turns. Remove the watches before the stop: a process
 * that shares the descriptor would keep them alive, with nobody to read their events. */
int dw_watcher_start(struct dw_signals *signals);
void dw_watcher_stop(void);

int dw_watcher_fd(void);

/* Probe a range, and wait until the log has every change that has freed an address. If that takes
 * too long, the answer is DW_PROBE_FAILED. It is never DW_PROBE_BUSY. */
enum dw_probe dw_watcher_sync(uintptr_t lo, uintptr_t hi);

/* The number of events ever logged. */
uint64_t dw_watcher_count(void);

/* The range whose pages an event changed. False if the log has since overwritten it. */
bool dw_watcher_event(uint64_t number, uintptr_t *lo, uintptr_t *hi);

#endif
