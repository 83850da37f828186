/* A short blocking request and its answer, in one cache line of a local link. It needs no buffer,
 * credit, acknowledgement or clock. Neither side trusts the line: each copies what it loads. */
#ifndef DW_NET_LOCAL_CALL_H
#define DW_NET_LOCAL_CALL_H

#include "net/net.h"

struct dw_local_link;

/* The low bits of a slot's head. The caller owns the slot unless it is asked. */
enum dw_call_state { DW_CALL_ASKED = 1, DW_CALL_ANSWERED, DW_CALL_DECLINED, DW_CALL_STATES };

struct dw_call_slot {
    /* It publishes the words, which are relaxed. Asking is sequentially consistent, as a frame's
     * stamp is, and answering is a release. */
    _Atomic uint64_t head;
    _Atomic uint64_t words[DW_CALL_MAX / 8];
};

static inline bool dw_call_asked(const struct dw_call_slot *slot)
{
    return slot->head % DW_CALL_STATES == DW_CALL_ASKED;
}

/* These need the network's lock. */

/* Serve the peer's call, and take the answer to this process's. Runs callbacks. Tells whether there
 * was either. */
bool dw_link_poll_calls(struct dw_net *net, struct dw_local_link *link);

/* Before the link goes. An answer that has come still counts. */
void dw_link_end_call(struct dw_local_link *link);

#endif
