/* How entries end: by an event, by invalidation or by eviction; and how they are then unpinned. */
#ifndef DW_CACHE_RETIRE_H
#define DW_CACHE_RETIRE_H

#include "cache/cache.h"

/* These need the lock. Those that unpin drop it meanwhile. */

/* Tell the hooks that a watched entry has come (1) or gone (-1). */
void dw_cache_declare(const struct dowel_cache *cache, const struct dw_cached *entry, int change);

/* Take an entry out of the index, and out of the hooks' and the watches' account. */
void dw_cache_unindex(struct dowel_cache *cache, struct dw_cached *entry);

/* End one entry that the caller holds, unless it has ended. */
void dw_cache_retire(struct dowel_cache *cache, struct dw_cached *entry);

/* After a release: unpin an entry that is not to be kept, if its last hold is gone. Harmless on any
 * other. */
void dw_cache_unpin_if_idle(struct dowel_cache *cache, struct dw_cached *entry);

/* Give back the budget and the entry of a region that is not, or no longer, pinned. */
void dw_cache_recycle(struct dowel_cache *cache, struct dw_cached *entry);

/* End the entries whose pages the watcher has seen go. */
void dw_cache_catch_up(struct dowel_cache *cache);

/* End the watched entries that overlap a range, as an event would. */
void dw_cache_end_watched(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi);

/* Unpin the entries that events have ended, unless inside an unpin. Returns their bytes. */
size_t dw_cache_unpin_deferred(struct dowel_cache *cache);

/* Unpin idle entries, coldest first, until that many bytes are freed or none is left. */
size_t dw_cache_evict_bytes(struct dowel_cache *cache, size_t bytes);

/* Unpin every idle entry, and take DW_KEPT from the rest. Returns the bytes. If that is 0, all that
 * remain were in use at one moment, which a scan beside running hits cannot tell. */
size_t dw_cache_evict_all(struct dowel_cache *cache);

/* Evict, or wait for another thread's unpin. False only if every region is in use. */
bool dw_cache_make_room(struct dowel_cache *cache, size_t bytes);

/* End every entry that overlaps a range, and unpin the idle ones. */
void dw_cache_forget(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi);

/* Needs no lock. End the entries over a range of host memory in every cache, as an event would. */
void dw_caches_forget(uintptr_t lo, uintptr_t hi);

#endif
