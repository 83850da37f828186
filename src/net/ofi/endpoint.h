/* One libfabric endpoint, with all that it needs. Results are 0 or libfabric's negative codes, with
 * no message, unless stated. Not thread-safe. */
#ifndef DW_NET_OFI_ENDPOINT_H
#define DW_NET_OFI_ENDPOINT_H

#include "net/ofi/provider.h"
#include "net/ofi/traits.h"

enum { DW_ADDRESS_MAX = 128 };

struct dw_endpoint {
    struct dw_fi_info *info;
    const struct dw_traits *traits;
    struct dw_sockets *sockets;
    struct dw_fid_fabric *fabric;
    struct dw_fid_eq *eq;
    struct dw_fid_domain *domain;
    struct dw_fid_av *av;
    struct dw_fid_cq *cq;
    struct dw_fid_cq *idle_cq; /* Unless NULL, it gives fd, which then shows only traffic. */
    struct dw_fid_ep *ep;
    int fd;            /* Readable when there may be work; or -1, and then it must be polled. */
    uint32_t receives; /* Submitted. */
    bool drained;      /* The queue is known to be empty. */
    bool pins_local;   /* It uses the descriptors of local buffers. */
    bool connected;    /* It has made a connection since its last tick. */
    _Alignas(8) char address[DW_ADDRESS_MAX];
};

enum dw_opcode { DW_SEND, DW_RECEIVE, DW_READ, DW_WRITE };

/* A work request. It belongs to the provider from its submission until its completion. */
struct dw_wr {
    void *context[8];
    enum dw_opcode opcode;
    bool may_inject;
    struct iovec local;
    void *descriptor;
    struct dw_fi_rma_iov remote;
};

struct dw_cq_entry {
    struct dw_wr *wr; /* NULL for an error that belongs to none. */
    size_t len;
    int err;
};

/* For a job of this size. A failure leaves it closed. */
int dw_endpoint_open(struct dw_endpoint *endpoint, const struct dw_fi_info *offer, int nranks);

/* End all transfers, with no completions. The domain stays. So does ep, if registrations are
 * bound to it. */
void dw_endpoint_halt(struct dw_endpoint *endpoint);
void dw_endpoint_close(struct dw_endpoint *endpoint);

/* Whether a peer need only be added before something is sent to it. Its address is then a union
 * dw_sockaddr. */
bool dw_endpoint_adds_on_use(const struct dw_endpoint *endpoint);
int dw_endpoint_add_peer(const struct dw_endpoint *endpoint, const void *address, uint64_t *peer);
/* Under rxm, this also closes its connection. */
void dw_endpoint_remove_peer(const struct dw_endpoint *endpoint, uint64_t peer);

/* After the first traffic with a peer, for which the provider may have opened a socket. */
void dw_endpoint_note_connection(struct dw_endpoint *endpoint);

/* Now and then. */
void dw_endpoint_tick(struct dw_endpoint *endpoint);

/* A short message that the provider has copied, and of which there will be no completion. */
enum { DW_INJECTED = 1 };

/* 0 or DW_INJECTED; -EAGAIN if there is no room, or no connection yet. */
int dw_endpoint_submit(struct dw_endpoint *endpoint, uint64_t peer, struct dw_wr *wr);

/* Discard what still arrives, if the provider needs that before it closes. */
void dw_endpoint_drain(struct dw_endpoint *endpoint);

enum { DW_COMPLETIONS_MAX = 16 };

/* Make progress. Returns the number of completions. */
size_t dw_endpoint_poll(struct dw_endpoint *endpoint,
                        struct dw_cq_entry completions[DW_COMPLETIONS_MAX]);

/* Whether all further work will make fd readable. If not, poll and ask again. */
bool dw_endpoint_may_sleep(const struct dw_endpoint *endpoint);

static inline const char *dw_endpoint_provider(const struct dw_endpoint *endpoint)
{
    return endpoint->info->fabric_attr->prov_name;
}

#endif
