/* The budget for idle regions. io_uring charges pins to the user, so a process that keeps many
 * starves that user's others. Caches and pools with the default max_bytes therefore share half of
 * the memlock limit.
 *
 * A release counts nothing, so the budget is for entries that may become idle: those with DW_KEPT.
 * Any other is hit while it is in use, and ends at its last release unless there is room by then.
 */
#ifndef DW_CACHE_IDLE_H
#define DW_CACHE_IDLE_H

#include "cache/cache.h"

struct dw_idle_need {
    const void *asker;                 /* A cache or a keeper, which is passed over. */
    const struct dowel_domain *domain; /* One that its caller may unpin in; or NULL. */
    size_t room;                       /* The most that may stay charged. */
    bool only_stale;                   /* Keepers spare what has lately been in use. */
};

int dw_idle_init(void);

/* By how much all charges together exceed room. */
size_t dw_idle_excess(size_t room);

/* Change a keeper's charge, whether or not the budget has room. */
void dw_idle_recharge(size_t before, size_t after);

/* With no lock held. */
void dw_idle_evict_others(struct dw_idle_need *need);

/* These need the lock, and a live entry. */

/* Give the entry DW_KEPT, if it has not, and the budget has room. Returns whether it has it. */
bool dw_idle_try_keep(struct dowel_cache *cache, struct dw_cached *entry);

/* The same for a held entry, evicting to make room. Drops the lock meanwhile. */
void dw_idle_keep(struct dowel_cache *cache, struct dw_cached *entry);

/* Give back any entry's share. The caller sees to DW_KEPT. */
void dw_idle_refund(const struct dowel_cache *cache, struct dw_cached *entry);

#endif
