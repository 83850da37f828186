/* Another process's allocations, opened in this one: the domain of the cache of imports. */
#ifndef DW_GPU_IPC_MEMORY_H
#define DW_GPU_IPC_MEMORY_H

#include <pthread.h>

#include "gpu/ticket.h"
#include "util/list.h"

/* Those that only the cache keeps open, oldest first. */
struct dw_idle_imports {
    pthread_mutex_t lock; /* Guards these, and their links. Nothing is taken under it. */
    struct dw_link list;
    uint64_t bytes;
};

/* A region's handle. */
struct dw_ipc_memory {
    uint64_t address; /* Here. */
    uint64_t own_id;
    void *context;
    uint64_t base; /* These three are the ticket's. */
    uint64_t size;
    uint64_t id;
    enum { DW_BORROWED, DW_BY_HANDLE, DW_BY_PIECES } how;
    uint64_t mapped; /* Bytes, so far. */

    const void *name; /* In the cache. */
    size_t users;
    struct dw_link idle; /* Linked to itself while it is used. */
    uint64_t idle_since;
};

int dw_ipc_memory_domain_create(struct dw_idle_imports *idle, struct dowel_domain **domain);

/* The next two take one thread at a time. */

/* Find or open a ticket's span, which the cache knows by its address plus shift. In the context. */
int dw_ipc_memory_acquire(struct dowel_cache *cache, const struct dw_ticket *ticket, uint64_t shift,
                          void *context, struct dowel_region **region);

/* It is closed at once if it alone exceeds most_idle bytes. Otherwise older ones make room. */
void dw_ipc_memory_release(struct dowel_cache *cache, struct dowel_region *region,
                           uint64_t most_idle);

/* Close those that have been idle since before that time. Tells whether any are left. One that is
 * acquired just then stays open for its user, and leaves the cache. */
bool dw_ipc_memory_expire(struct dowel_cache *cache, struct dw_idle_imports *idle, uint64_t before);

#endif
