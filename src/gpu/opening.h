/* Another process's allocations, opened in this one: the domain of the cache of imports. */
#ifndef DW_GPU_OPENING_H
#define DW_GPU_OPENING_H

#include "gpu/ticket.h"

/* A region's handle. */
struct dw_opening {
    uint64_t address; /* Here. */
    uint64_t own_id;
    void *context;
    uint64_t base; /* These three are the ticket's. */
    uint64_t size;
    uint64_t id;
    enum { DW_BORROWED, DW_BY_HANDLE, DW_BY_PIECES } how;
    uint64_t mapped; /* Bytes, so far. */
};

int dw_opening_domain_create(struct dowel_domain **domain);

/* Find or open a ticket's span, which the cache knows by its address plus shift. One thread at a
 * time, in the context. */
int dw_opening_acquire(struct dowel_cache *cache, const struct dw_ticket *ticket, uint64_t shift,
                       void *context, struct dowel_region **region);

#endif
