/* An endpoint: a network of peers that come and go, and the memories that are on it. */
#ifndef DW_SHARE_ENDPOINT_H
#define DW_SHARE_ENDPOINT_H

#include <dowel/share.h>

#include "gmem/part/remote.h"
#include "net/listen.h"
#include "share/imports.h"
#include "share/protocol.h"
#include "share/worker.h"

struct dw_reader;
struct dw_share_owner;

struct dowel_endpoint {
    struct dowel_team *team; /* Of this process alone. */
    struct dw_net *net;
    struct dw_contact contact;
    struct dw_process_mark mark;
    uint32_t gmem_flags;
    _Atomic int event_fd; /* As in struct dw_sharing. */

    /* What its destroy has found a memory to have lost, while another keeps it from ending. */
    int loss;
    char loss_message[DW_MESSAGE_MAX];

    /* Only callbacks use these. */
    struct dw_reader **readers; /* By peer. */
    struct dw_link lost_readers;
    uint64_t port; /* Watched while there are any of those. */

    /* Guards the rest. Callbacks take it, so it is never held in a call that takes the network's.
     */
    pthread_mutex_t lock;
    struct dw_link memories;        /* The opened ones come first. */
    struct dw_interval_tree shares; /* By id. */
    struct dw_share_owner **owners; /* By peer. */
    struct dw_worker registrar;     /* Registers the ranges of shares. */
    struct dw_worker closer;        /* Closes imports. */
};

/* Takes NULL, which is an error. */
int dw_endpoint_check(const struct dowel_endpoint *endpoint);

/* A memory with room for one part, and a port that is not enabled yet. context is the part's, if
 * that is on a device, and bytes its address. Discard *gmem even after a failure, if it is set. */
int dw_endpoint_new_gmem(struct dowel_endpoint *endpoint, struct dowel_team *team,
                         struct dw_sharing *sharing, const struct dw_port_ops *ops, void *context,
                         char *bytes, struct dowel_gmem **gmem);

#endif
