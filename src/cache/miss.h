#ifndef DW_CACHE_MISS_H
#define DW_CACHE_MISS_H

#include "cache/cache.h"

/* Pin a range, and give its entry with one hold on it. *busy tells that a probe has failed, so that
 * a call waits in vain only once. */
int dw_cache_pin(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi, unsigned flags, bool *busy,
                 struct dw_cached **pinned);

#endif
