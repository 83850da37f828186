/* A memory of one part that is in no job: a range that this process shares, or one that it has
 * opened. src/share makes them. None has a direct part, so no inline path needs to know of them. */
#ifndef DW_GMEM_SHARING_H
#define DW_GMEM_SHARING_H

#include <dowel/domain.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "util/compiler.h"

struct dowel_gmem;
struct dw_sharing;

enum {
    DW_RIGHTS_TO_SIGNAL = DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC,
    DW_ALL_RIGHTS = DOWEL_REMOTE_READ | DW_RIGHTS_TO_SIGNAL,
};

struct dw_sharing_ops {
    /* It has no open view. Frees the memory, unless it gives -EBUSY. */
    int (*destroy)(struct dw_sharing *sharing);
    /* In words, how this process gets the bytes. */
    const char *(*way)(struct dw_sharing *sharing);

    /* The rest are NULL for the owner. */

    /* Why no call can succeed any more, if that is known; or 0. */
    int (*check)(struct dw_sharing *sharing);
    /* The count of transfers has come to 0. It may be a callback of the network's. */
    void (*rma_ended)(struct dw_sharing *sharing);
};

/* In place of a descriptor that nobody has asked for. */
enum { DW_NO_EVENT_YET = -1, DW_EVENT_MISSED = -2 };

struct dw_sharing {
    const struct dw_sharing_ops *ops;
    uint64_t address;           /* In the owner; or only its low bits. */
    unsigned rights;            /* Of this handle. */
    bool is_own;                /* This process has opened its own ticket. */
    _Atomic uint32_t transfers; /* By RMA, and an import. Sequentially consistent. */
    _Atomic int *event_fd;      /* Its endpoint's. Sequentially consistent. */
};

/* Those that are inline take NULL, for a job's memory. */

int dw_sharing_check_slowly(struct dw_sharing *sharing, unsigned rights);

/* Refuse a call that has none of these rights, or that is sure to fail. */
DW_INLINE int dw_sharing_check(struct dw_sharing *sharing, unsigned rights)
{
    return sharing ? dw_sharing_check_slowly(sharing, rights) : 0;
}

/* -EACCES, for a call that needs one of these rights. */
int dw_sharing_deny(unsigned rights);

void dw_event_fd_raise(_Atomic int *event_fd);

/* A request has completed, or a signal has arrived. It takes no lock. */
DW_INLINE void dw_sharing_notify(const struct dw_sharing *sharing)
{
    if (sharing)
        dw_event_fd_raise(sharing->event_fd);
}

DW_INLINE void dw_sharing_begin_rma(struct dw_sharing *sharing)
{
    if (sharing)
        sharing->transfers++;
}

DW_INLINE void dw_sharing_end_rma(struct dw_sharing *sharing)
{
    if (sharing && !--sharing->transfers)
        sharing->ops->rma_ended(sharing);
}

/* -ENOTSUP, since there is no team to do `what`. */
int dw_sharing_refuse(const struct dowel_gmem *gmem, const char *what, const char *remedy);

int dw_sharing_destroy(struct dowel_gmem *gmem);

#endif
