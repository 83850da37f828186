/* Hands the descriptors of a node's first rank to its other ranks, and to nobody else. */
#ifndef DW_SHM_RENDEZVOUS_H
#define DW_SHM_RENDEZVOUS_H

#include "boot/layout.h"
#include "shm/segments.h"

/* What a rank sends to ask for the descriptors. */
struct dw_hello {
    uint32_t protocol;
    int32_t rank;
    uint64_t secret[2];
};

struct dw_rendezvous_args {
    const struct dw_layout *layout;
    uint64_t deadline;
    int listener;                 /* On the socket that this rank's peer info names. */
    struct dw_segments *segments; /* With the usual plan, but in the first rank. */
    int (*attach)(void *ctx);
    void *ctx;
};

/* Collective on the node. Each rank calls attach once it has the descriptors, and success means
 * that every rank's attach succeeded. The caller closes the listener, which is how the others learn
 * of a failure, and the segments. */
int dw_rendezvous(const struct dw_rendezvous_args *args);

#endif
