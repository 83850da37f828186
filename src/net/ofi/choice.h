/* Which of libfabric's offers a process takes. */
#ifndef DW_NET_OFI_CHOICE_H
#define DW_NET_OFI_CHOICE_H

#include "net/ofi/endpoint.h"
#include "net/ofi/interface.h"
#include "util/error.h"

struct dw_choice {
    const struct dw_interface *interface;
    int nranks;
    int place;          /* Of this process among those of its machine, which take cards in turn. */
    size_t message_len; /* The longest that it sends. */
    bool no_hardware;   /* Some peer has none. */
    bool any_address;   /* Over TCP, listen on all interfaces. */
    /* Unless NULL, called for each offer in libfabric's order. */
    void (*report)(void *ctx, const struct dw_fi_info *offer, bool taken, const char *why);
    void *ctx;
};

/* Open the best offer that opens. The message of a failure says what was tried. If that leaves
 * hardware unused, refusal says which and why; otherwise it is empty. */
int dw_choose_endpoint(const struct dw_choice *choice, struct dw_endpoint *endpoint,
                       char refusal[DW_MESSAGE_MAX]);

#endif
