/* The parts of a global memory that lie on other nodes. */
#ifndef DW_GMEM_REMOTE_H
#define DW_GMEM_REMOTE_H

#include "base/error.h"
#include "gmem/gmem.h"

struct dw_contact {
    struct dw_reach reach;
    uint64_t port;
    int64_t err;
};

struct dw_remote {
    struct dw_net *net;
    struct dw_contact *contacts;
    struct dw_exposure *exposure;
    _Atomic uint64_t *requests; /* The last one issued. For its ordering, see pending.h. */
    /* Changed with sequential consistency. A relaxed load is enough to count a thread's own. */
    _Atomic size_t nviews;

    /* The network's lock guards the rest. */
    uint64_t port;
    bool open;              /* The parts are laid out, so requests may be served. */
    size_t flying;          /* Errands. */
    struct dw_link batches; /* Of non-blocking calls that have returned, and are not complete. */
    struct dw_link posted;  /* Errands that their calls did not wait for, oldest first. */
    size_t nposted;
    uint64_t tickets;
    struct dw_link views; /* Locked, and on some remote part. */
    int failure;          /* Of a posted errand. It stays, since any thread's flush may mean it. */
    char *why;
};

/* A part's registration, until it replaces the present one. The caller allocates the contacts. */
struct dw_offer {
    struct dw_contact *contacts;
    struct dw_exposure *exposure;
};

/* Does nothing on a team without levels. */
int dw_remote_create(struct dowel_gmem *gmem);

/* Stop serving, and wait for what the network has. Hide the part, unless it is in use. */
void dw_remote_close(struct dowel_gmem *gmem, bool in_use);
void dw_remote_destroy(struct dowel_gmem *gmem);

/* Part of a collective call: open this rank's new part to the others, on all ranks or on none. */
int dw_remote_offer(struct dowel_gmem *gmem, char *data, uint64_t size, struct dw_offer *offer);

/* Start serving the parts as they now are. */
void dw_remote_open(struct dowel_gmem *gmem, const struct dw_offer *offer);

/* Wait until the network has nothing of this memory's. */
void dw_remote_settle(const struct dowel_gmem *gmem);

/* The port's function (serve.c); ctx is the memory. */
int dw_remote_serve(void *ctx, struct dw_call *call);

static inline int dw_malformed(const struct dw_call *call)
{
    return dw_fail(-EPROTO, "a message from the job's rank %d is malformed, or out of range",
                   call->source);
}

#endif
