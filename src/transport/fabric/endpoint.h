/* One libfabric endpoint, with all that it needs. Results are 0 or libfabric's negative codes, with
 * no message, unless stated. Not thread-safe. */
#ifndef DW_FABRIC_ENDPOINT_H
#define DW_FABRIC_ENDPOINT_H

#include "transport/fabric/provider.h"

enum { DW_ADDRESS_MAX = 128 };

struct dw_endpoint {
    struct dw_fi_info *info;
    struct dw_fid_fabric *fabric;
    struct dw_fid_domain *domain;
    struct dw_fid_av *av;
    struct dw_fid_wait *wait_set;
    struct dw_fid_cq *cq;
    struct dw_fid_ep *ep;
    int fd; /* Readable when there may be work; or -1, and then it must be polled. */
    char address[DW_ADDRESS_MAX];
};

enum dw_motion { DW_SEND, DW_RECEIVE, DW_READ, DW_WRITE };

/* One operation. It belongs to the provider from its post until its completion. */
struct dw_transfer {
    void *context[8];
    enum dw_motion motion;
    struct iovec local;
    void *descriptor;
    uint64_t remote_address;
    uint64_t key;
};

struct dw_completion {
    struct dw_transfer *transfer; /* NULL for an error that belongs to none. */
    size_t len;
    int err;
};

/* Through the best provider that opens. The message of a failure says what was tried. */
int dw_endpoint_open(struct dw_endpoint *endpoint, const struct dw_interface *interface,
                     int nranks);

/* End all transfers, with no completions. The domain stays. So does ep, if registrations are
 * bound to it. */
void dw_endpoint_halt(struct dw_endpoint *endpoint);
void dw_endpoint_close(struct dw_endpoint *endpoint);

int dw_endpoint_add_peer(const struct dw_endpoint *endpoint, const void *address, uint64_t *peer);

/* -EAGAIN if there is no room, or no connection yet. */
int dw_endpoint_post(const struct dw_endpoint *endpoint, uint64_t peer,
                     struct dw_transfer *transfer);

/* Discard what still arrives. It matters where an MPI or the user has kept rxm from sharing its
 * receives: over verbs, it then crashes if it finds a message while it closes. */
void dw_endpoint_drain(const struct dw_endpoint *endpoint);

enum { DW_COMPLETIONS_MAX = 16 };

/* Make progress. Returns the number of completions. */
size_t dw_endpoint_poll(const struct dw_endpoint *endpoint,
                        struct dw_completion completions[DW_COMPLETIONS_MAX]);

/* Whether all further work will make fd readable. If not, poll and ask again. */
bool dw_endpoint_may_sleep(const struct dw_endpoint *endpoint);

static inline const char *dw_endpoint_provider(const struct dw_endpoint *endpoint)
{
    return endpoint->info->fabric_attr->prov_name;
}

#endif
