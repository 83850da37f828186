/* How entries end: by an event, by invalidation or by eviction; and how they are then unpinned. */
#ifndef DW_CACHE_RETIRE_H
#define DW_CACHE_RETIRE_H

#include "cache/cache.h"

/* These need the lock. Those that unpin drop it meanwhile. */

/* Tell the hooks that a watched entry has come (1) or gone (-1). */
void dw_cache_declare(const struct dowel_cache *cache, const struct dw_cached *entry, int change);

/* End one entry that the caller holds, unless it has ended. */
void dw_cache_retire(struct dowel_cache *cache, struct dw_cached *entry);

/* Unpin an entry that has ended, if its last hold is gone. Harmless on any other. */
void dw_cache_settle(struct dowel_cache *cache, struct dw_cached *entry);

/* Give back the budget and the entry of a region that is not, or no longer, pinned. */
void dw_cache_recycle(struct dowel_cache *cache, struct dw_cached *entry);

/* End the entries whose pages the watcher has seen go. */
void dw_cache_catch_up(struct dowel_cache *cache);

/* Unpin the entries that events have ended, unless inside an unpin. Returns their bytes. */
size_t dw_cache_unpin_doomed(struct dowel_cache *cache);

/* Unpin idle entries, coldest first, until that many bytes are freed or none is left. */
size_t dw_cache_make_room(struct dowel_cache *cache, size_t bytes);

/* Wait for an unpin that another thread is making. False if there is none to wait for. */
bool dw_cache_await_unpin(struct dowel_cache *cache);

/* End every entry that overlaps a range, and unpin the idle ones. */
void dw_cache_forget(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi);

/* This takes the lock if it needs it. False means that watched entries cannot be trusted now. */
bool dw_cache_refresh(struct dowel_cache *cache);

#endif
