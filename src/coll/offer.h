/* Long data goes by rendezvous. The sender registers the caller's bytes and offers them, the
 * receiver reads them by RMA once it is in the same call, and its next header says that it has
 * finished. Reading, unlike writing, leaves each rank in control of what changes its buffers.
 *
 * Only the thread that is in the collective calls these, but for the last. */
#ifndef DW_COLL_OFFER_H
#define DW_COLL_OFFER_H

#include "coll/channel.h"

/* Over TCP, shorter data is faster in fragments, which need no round trip. */
#define DW_OFFER_FROM (256 * DW_KIB)

/* Pinning for one transfer would cost more than the copies that it saves. */
static inline bool dw_offer_suits(const struct dowel_team *team, const struct dw_send *send)
{
    return send->len >= DW_OFFER_FROM && send->src && !dw_net_cache(team->net);
}

/* False if the bytes cannot be registered, and must go in fragments. */
bool dw_offer_register(struct dowel_team *team, struct dw_send *send);

/* Begin to read the awaited offer if it has come, or end the read if it is over. waits says that
 * the caller is about to wait. Returns a failure for dw_team_break(), or 0. */
int32_t dw_offer_progress(struct dowel_team *team, bool waits);

/* End a schedule's read and registrations. After a failure, that takes a word from each receiver
 * that has not finished, since a key must not be used after its end. */
void dw_offers_end(struct dowel_team *team);

int dw_offer_serve_withdrawal(const struct dowel_team *team, const struct dw_rpc *rpc);

#endif
