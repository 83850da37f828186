/* The process's caches and keepers, for those who work on all of them. */
#ifndef DW_CACHE_REGISTRY_H
#define DW_CACHE_REGISTRY_H

#include "cache/cache.h"

int dw_registry_add(struct dowel_cache *cache);

/* Returns once every visitor has left the cache for good. */
void dw_registry_remove(struct dowel_cache *cache);

/* Call visit on each cache, with no lock held, until it returns true. Returns whether it did. */
bool dw_registry_visit(bool (*visit)(struct dowel_cache *cache, void *ctx), void *ctx);

/* The same for keepers. */
int dw_registry_add_keeper(struct dw_keeper *keeper);
void dw_registry_remove_keeper(struct dw_keeper *keeper);
bool dw_registry_visit_keepers(bool (*visit)(struct dw_keeper *keeper, void *ctx), void *ctx);

#endif
