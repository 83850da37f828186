/* Whether a watched entry's pages are still the ones at its address. */
#ifndef DW_CACHE_FRESH_H
#define DW_CACHE_FRESH_H

#include "cache/cache.h"
#include "cache/uffd.h"

/* Probe a range, which may be empty, and end the entries of all events until then. After
 * DW_PROBE_FAILED, watched entries cannot be trusted. Takes the lock if it needs it. */
enum dw_probe dw_cache_refresh(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi);

/* End a held entry if it is stale. False if that cannot be told now. */
bool dw_cache_verify(struct dowel_cache *cache, struct dw_cached *entry);

#endif
