#ifndef DW_CACHE_MISS_H
#define DW_CACHE_MISS_H

#include "cache/cache.h"

/* One call's knowledge of whether watched entries can be trusted, so that it probes only once. */
enum dw_trust { DW_UNASKED, DW_TRUSTED, DW_DOUBTED };

bool dw_cache_trusts(struct dowel_cache *cache, enum dw_trust *trust);

/* Pin a range, and give its entry with one hold on it. */
int dw_cache_pin(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi, unsigned flags,
                 enum dw_trust *trust, struct dw_cached **pinned);

#endif
