/* Which mappings are watched: those that hold a watched entry of any cache. A miss adds a watch,
 * and a sweep removes it some time after the mapping's last entry has ended.
 *
 * Watches cover whole mappings, because watching part of one splits it, and the program's mremap()
 * then fails. The kernel splits, merges and moves mappings unasked, so no list of them is kept. */
#ifndef DW_CACHE_WATCHES_H
#define DW_CACHE_WATCHES_H

#include "cache/cache.h"
#include "cache/mappings.h"

/* Stands in for an entry that is not in the index yet, so that no sweep removes its watch. */
struct dw_watch_request {
    uintptr_t lo; /* Whole pages. */
    uintptr_t hi;
    struct dw_extent extent; /* Around them. */
    struct dw_link link;
};

/* After each start of the watcher. */
int dw_watches_init(void);

void dw_watches_begin(struct dw_watch_request *request);
void dw_watches_end(struct dw_watch_request *request);

/* Have the request's mappings watched. `watched` is what a probe since its beginning said. Sets
 * *busy if it fails for a probe. */
bool dw_watches_add(struct dw_watch_request *request, bool watched, bool *busy);

/* Have the next sweep look at the mappings in a range. May be called with a cache's lock. */
void dw_watches_review(struct dw_signals *signals, uintptr_t lo, uintptr_t hi);

/* Unwatch the mappings that hold no entry, of those under review and those beside an event. */
void dw_watches_sweep(void);

/* For when the last cache has gone. */
void dw_watches_remove_all(void);

#endif
