/* Trying which of this host's addresses lead to another host's listener. */
#ifndef DW_NET_REACH_H
#define DW_NET_REACH_H

#include "net/ofi/interface.h"

/* Where a listener of keepalive.h may be. The candidates need no names. */
struct dw_addresses {
    struct dw_candidate candidates[DW_CANDIDATES_MAX];
    int count;
    uint16_t port;
    uint32_t token;
};

/* *usable has a bit for each of own to try. Leave those from which the other's greeting comes
 * about as soon as the first. -errno, with no message, if none has come in time. */
int dw_reach(const struct dw_addresses *own, const struct dw_addresses *other, uint64_t timeout,
             uint32_t *usable);

#endif
