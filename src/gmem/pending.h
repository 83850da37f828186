/* The pieces of non-blocking accumulates that found a view in their way. On a mapped part,
 * everything else finishes inside its call. */
#ifndef DW_GMEM_PENDING_H
#define DW_GMEM_PENDING_H

#include <pthread.h>
#include <stdatomic.h>

#include "simd/simd.h"

struct dowel_gmem;
struct dw_piece;

struct dw_pending {
    /* Guards the rest. Taken before any latch, and never held while waiting for a view. */
    pthread_mutex_t lock;
    struct dw_piece *head;
    struct dw_piece **tail;
    /* Also read without the lock. Lowered with release and read with acquire: 0 shows the copies
     * done. Raised with sequential consistency. */
    _Atomic size_t count;
    /* Sequentially consistent, but for a relaxed check of a request's id: it only numbers them. */
    _Atomic uint64_t issued;
};

/* What to add, and how. */
struct dw_sum {
    dw_add_fn *add;
    enum dowel_type type;
    bool scaled;
    char scale[DW_ELEMENT_MAX];
};

void dw_pending_init(struct dw_pending *pending);

/* Discards what is left. */
void dw_pending_destroy(struct dw_pending *pending);

/* Keep a copy of a piece, which dw_guard_try() accepts, under *request, which is issued if it is 0.
 * False if memory is short, or the source cannot be read. */
bool dw_pending_add(struct dowel_gmem *gmem, const struct dw_sum *sum, uint64_t offset,
                    const char *src, size_t len, uint64_t *request);

/* Until this, a piece that a device failed to add fails every wait and flush that covers it. */
void dw_pending_forget_failures(struct dw_pending *pending);

/* Complete every request issued so far, and order this thread's writes before what follows. */
int dw_pending_flush(struct dowel_gmem *gmem);

#endif
