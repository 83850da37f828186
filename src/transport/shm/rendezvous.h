/* Hands rank 0's descriptors to every rank of the job, and to nobody else. */
#ifndef DW_SHM_RENDEZVOUS_H
#define DW_SHM_RENDEZVOUS_H

#include "boot/boot.h"

/* Covers the structs below and the layout of everything in shared memory. */
enum { DW_PROTOCOL = 1 };

/* What each rank publishes through the launcher. */
struct dw_card {
    uint32_t protocol;
    int32_t err; /* This rank has already failed. */
    int32_t rank;
    int32_t size;
    uint64_t socket;
    uint64_t secret[2]; /* Rank 0's is the job's. */
    char host[64];
};

/* What a rank sends to ask for the descriptors. */
struct dw_hello {
    uint32_t protocol;
    int32_t rank;
    uint64_t secret[2];
};

/* Collective. err is this rank's result so far; if it is not 0, all ranks fail. Each rank calls
 * attach once it has the descriptors, and success means that every rank's attach succeeded. The
 * caller closes whatever is in fds, even after a failure. */
int dw_rendezvous(struct dw_boot *boot, int err, int *fds, size_t nfds, int (*attach)(void *ctx),
                  void *ctx);

#endif
