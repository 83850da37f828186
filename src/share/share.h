/* The owner's side: a range that this process shares, and those who have opened it. */
#ifndef DW_SHARE_SHARE_H
#define DW_SHARE_SHARE_H

#include "share/endpoint.h"

enum dw_registration {
    DW_UNREGISTERED,
    DW_QUEUED,
    DW_REGISTERING,
    DW_REGISTERED,
    DW_UNREGISTRABLE,
};

struct dw_share {
    struct dw_sharing sharing;
    struct dowel_endpoint *endpoint;
    struct dowel_gmem *gmem;
    uint64_t secret[2];
    unsigned access; /* Of its readers. */
    bool on_device;
    struct dowel_ticket ticket; /* If its devices have an offer. */

    /* Only callbacks use these. */
    bool closed;
    bool has_no_file; /* Once that has been found. */
    struct dw_link openings;
    struct dw_link unanswered; /* Openings that wait for the registration. */

    /* The endpoint's lock guards these. */
    struct dw_interval by_id;
    enum dw_registration registration;
    struct dw_link queued;
    struct dw_remote_mr key; /* Fixed once it is registered. */

    alignas(DW_LINE) char header[]; /* Of its part. */
};

static inline uint64_t dw_share_id(const struct dw_share *share)
{
    return share->gmem->remote->port;
}

/* The rest of the structs are the callbacks'. */

/* A peer that has opened something. */
struct dw_reader {
    int peer;
    uint32_t nopenings;
    bool served; /* Since it was last told of a share's end. */
    struct dw_link openings;
    struct dw_link lost; /* Empty until then. From then on the peer is held. */
};

struct dw_opening {
    struct dw_share *share;
    struct dw_reader *reader;
    struct dw_link in_share;
    struct dw_link in_reader;
    uint64_t port;
    uint64_t reader_port;
    struct dw_share_gate *gate; /* Or NULL. */
    uint32_t import;            /* DW_OFFERS_FILE, DW_OFFERS_DEVICE or 0. */
    bool has_key;
    bool unanswered;
    struct dw_rpc rpc; /* While it is. */
};

/* readers.c. These are for callbacks. */

extern const struct dw_port_ops dw_share_port_ops, dw_lost_readers_ops;

int dw_reader_admit(void *ctx, const struct dw_credential *credential);
void dw_reader_lose(void *ctx, int peer);
void dw_opening_free(struct dw_opening *opening);

/* exports.c */

/* Export a range on a device, if the driver can. */
void dw_share_export(struct dw_share *share);

/* A callback. Offer an opening that has a gate the range's descriptor or GPU ticket, if any. */
void dw_share_offer_address(struct dw_opening *opening, struct dw_open_reply *reply);

/* registrar.c */

/* Have the range registered, unless it has been. False until that has ended, which is followed by a
 * notification. Callbacks may call it. */
bool dw_share_register(struct dw_share *share, bool *has_key);

/* Once no callback asks for it: leave the queue, or wait for the registration to end. */
void dw_registrar_forget(struct dw_share *share);

/* withdraw.c */

/* Refuse all readers from now on, and wait until none can change the range or get its bytes. -EBUSY
 * after the time-out. */
int dw_share_withdraw(struct dw_share *share);

#endif
