/* What is particular to each provider. */
#ifndef DW_NET_OFI_TRAITS_H
#define DW_NET_OFI_TRAITS_H

#include <stdbool.h>

#include "domain/fabric_abi.h"

/* The later, the better. */
enum dw_tier {
    DW_UNFIT,
    DW_LAST_RESORT,
    DW_EMULATED,
    DW_TCP_UNDER_RXM,
    DW_TCP,
    DW_UNKNOWN_HARDWARE,
    DW_VERBS,
    DW_PSM2, /* On its cards, verbs is the slow way. */
    DW_NATIVE,
};

struct dw_traits {
    const char *provider; /* A pattern, as for fnmatch(). */
    const char *fabric;   /* Unless NULL, the row is for this one only. */
    const char *unfit;    /* Why it must not be used. */
    /* For the environment while it opens. Without the second it is then tried again. */
    const char *setting;
    const char *optional_setting;
    /* The name of the domain's extension that makes it heed descriptors of local buffers. */
    const char *hybrid_descriptors;
    enum dw_tier tier;
    /* Up to this release, each queue's descriptor shows all traffic on the domain's sockets. */
    uint32_t watches_sockets_until;
    uint32_t cq_size; /* Or 0, for its default. */
    uint32_t
        receive_buffer;   /* Unless 0, a message takes whole ones, of which all peers share few. */
    uint32_t eager_limit; /* Unless 0, a longer message is never returned if its receiver dies. */
    bool over_ip;         /* Its traffic goes through the kernel's IP stack. */
    bool wakes;           /* Traffic makes its wait descriptor readable. Otherwise it is polled. */
    bool picks_card;      /* It spreads a node's ranks by itself. */
    bool needs_eq;        /* It aborts on an error that it cannot put in an event queue. */
    bool only_if_named;   /* It is not taken unless FI_PROVIDER asks for it. */
    bool needs_drain;     /* It may crash if it finds a message while it closes. */
    bool accepts_unknown_peers; /* It serves peers that are not in its table of addresses. */
};

const struct dw_traits *dw_traits_of(const struct dw_fi_info *offer);

static inline bool dw_traits_hardware(const struct dw_traits *traits)
{
    return traits->tier >= DW_UNKNOWN_HARDWARE;
}

#endif
