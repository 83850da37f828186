/* Making room for a pin that gave -ENOMEM. Idle pins elsewhere may be taking the space: of the
 * domain, or of the memlock limit. */
#ifndef DW_CACHE_SHORTAGE_H
#define DW_CACHE_SHORTAGE_H

#include "domain/domain.h"

enum { DW_MOST_PIN_ROUNDS = 1000 };

struct dw_shortage {
    const struct dowel_domain *domain;
    bool of_memlock; /* The limit may be the cause. */
    size_t bytes;
    uint64_t unpins; /* Of those that have been asked in vain. */
};

/* Needs no lock. False once nothing is idle, and nothing has been unpinned since the last call. */
bool dw_shortage_relieve(struct dw_shortage *shortage);

/* Whether a call that pins in one domain, or in none, may unpin in another. */
static inline bool dw_may_unpin(const struct dowel_domain *own, const struct dowel_domain *other)
{
    return other == own || !(other->ops.flags & DOWEL_DOMAIN_CONFINED);
}

#endif
