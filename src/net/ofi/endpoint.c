#include "net/ofi/endpoint.h"

#include <stdlib.h>

#include "net/ofi/sockets.h"
#include "os/environment.h"
#include "os/ip.h"
#include "os/wait.h"
#include "util/error.h"
#include "util/log.h"

enum { QUEUE_LENGTH = 256 };

/* A table that is filled on first use grows by this many. */
enum { FEW_ADDRESSES = 64 };

#define QUIET (20 * DW_MS)
#define LONGEST_DRAIN (500 * DW_MS)

static void close_fid(void *object)
{
    struct dw_fid *const fid = object;

    if (fid)
        fid->ops->close(fid);
}

static int open_cq(const struct dw_endpoint *endpoint, int32_t wait_obj, struct dw_fid_cq **cq)
{
    struct dw_fi_cq_attr attr = {
        .size = endpoint->traits->cq_size, .format = DW_FI_CQ_FORMAT_MSG, .wait_obj = wait_obj};

    return endpoint->domain->ops->cq_open(&endpoint->domain->fid, &attr, cq, NULL);
}

/* A provider that watches its sockets also writes to the descriptor for each completion. So a queue
 * that gets none gives a descriptor that needs no system call to clear. */
static int open_queue(struct dw_endpoint *endpoint)
{
    const struct dw_traits *const traits = endpoint->traits;
    struct dw_fid_cq **const waited =
        dw_fi.version() <= traits->watches_sockets_until ? &endpoint->idle_cq : &endpoint->cq;

    if (traits->wakes && open_cq(endpoint, DW_FI_WAIT_FD, waited) == 0 &&
        (*waited)->fid.ops->control(&(*waited)->fid, DW_FI_GETWAIT, &endpoint->fd))
        endpoint->fd = -1;
    return endpoint->cq ? 0 : open_cq(endpoint, DW_FI_WAIT_NONE, &endpoint->cq);
}

static bool enable_hybrid_descriptors(const struct dw_endpoint *endpoint)
{
    struct dw_fid *const domain = &endpoint->domain->fid;
    const char *const name = endpoint->traits->hybrid_descriptors;
    void *ops = NULL;

    return name && domain->ops->ops_open &&
           domain->ops->ops_open(domain, name, 0, &ops, NULL) == 0 && ops &&
           ((const struct dw_fi_cxi_dom_ops *)ops)->enable_hybrid_mr_desc(domain, true) == 0;
}

static int open_domain(struct dw_endpoint *endpoint)
{
    struct dw_fi_eq_attr events = {.size = QUEUE_LENGTH};
    struct dw_fi_info *const info = endpoint->info;
    int err = dw_fi.fabric(info->fabric_attr, &endpoint->fabric, NULL);

    if (!err && endpoint->traits->needs_eq)
        err = endpoint->fabric->ops->eq_open(&endpoint->fabric->fid, &events, &endpoint->eq, NULL);
    if (!err)
        err = endpoint->fabric->ops->domain(&endpoint->fabric->fid, info, &endpoint->domain, NULL);
    endpoint->pins_local = !err && ((info->domain_attr->mr_mode & DW_FI_MR_LOCAL) ||
                                    enable_hybrid_descriptors(endpoint));
    return err;
}

static int enable(struct dw_endpoint *endpoint)
{
    struct dw_fid *const ep = &endpoint->ep->fid;
    size_t len = sizeof(endpoint->address);
    int err = ep->ops->bind(ep, &endpoint->av->fid, 0);

    if (!err)
        err = ep->ops->bind(ep, &endpoint->cq->fid, DW_FI_SEND | DW_FI_RECV);
    if (!err && endpoint->eq)
        err = ep->ops->bind(ep, &endpoint->eq->fid, 0);
    if (!err)
        err = ep->ops->control(ep, DW_FI_ENABLE, NULL);
    return err ? err : endpoint->ep->cm->getname(ep, endpoint->address, &len);
}

static int open_objects(struct dw_endpoint *endpoint, const struct dw_fi_info *offer, int nranks)
{
    struct dw_fi_av_attr table = {
        .type = DW_FI_AV_TABLE,
        .count = dw_traits_of(offer)->accepts_unknown_peers ? FEW_ADDRESSES : (size_t)nranks};
    struct dw_fi_info *const info = dw_fi.dupinfo(offer);

    *endpoint = (struct dw_endpoint){.info = info,
                                     .traits = dw_traits_of(offer),
                                     .sockets = dw_sockets_create((size_t)nranks),
                                     .fd = -1};
    if (!info || !endpoint->sockets)
        return -ENOMEM;
    /* Some providers allocate for every entry. */
    info->tx_attr->size = dw_min(info->tx_attr->size, QUEUE_LENGTH);
    info->rx_attr->size = dw_min(info->rx_attr->size, QUEUE_LENGTH);
    /* Only writes need to wait for their target, and they ask for it. */
    info->tx_attr->op_flags = 0;

    int err = open_domain(endpoint);

    if (!err)
        err = endpoint->domain->ops->av_open(&endpoint->domain->fid, &table, &endpoint->av, NULL);
    if (!err)
        err = open_queue(endpoint);
    if (!err)
        err = endpoint->domain->ops->endpoint(&endpoint->domain->fid, info, &endpoint->ep, NULL);
    return err ? err : enable(endpoint);
}

static int open_with(struct dw_endpoint *endpoint, const struct dw_fi_info *offer, int nranks,
                     const char *optional_setting)
{
    const char *const setting = dw_traits_of(offer)->setting;
    const char *const settings[] = {setting ? setting : optional_setting, optional_setting};
    int err =
        dw_environment_extend(settings, (size_t)(setting != NULL) + (optional_setting != NULL));

    if (err)
        return err;
    err = open_objects(endpoint, offer, nranks);
    dw_environment_restore();
    if (err)
        dw_endpoint_close(endpoint);
    return err;
}

int dw_endpoint_open(struct dw_endpoint *endpoint, const struct dw_fi_info *offer, int nranks)
{
    DW_NO_CANCEL();
    const char *const optional_setting = dw_traits_of(offer)->optional_setting;
    int err = open_with(endpoint, offer, nranks, optional_setting);

    if (err && optional_setting)
        err = open_with(endpoint, offer, nranks, NULL);
    if (err)
        return err;
    dw_sockets_claim_new(endpoint->sockets);
    if (endpoint->traits->over_ip)
        dw_sockets_add_address(endpoint->sockets, endpoint->address, true);
    return 0;
}

void dw_endpoint_note_connection(struct dw_endpoint *endpoint)
{
    if (!endpoint->traits->over_ip)
        return;
    dw_sockets_claim_connections(endpoint->sockets, false);
    endpoint->connected = true;
}

/* These errors name no peer. One that they cut off falls silent, and is found that way. */
static void log_events(const struct dw_endpoint *endpoint)
{
    for (int i = 0; i < QUEUE_LENGTH; i++) {
        struct dw_fi_eq_err_entry event = {0};

        if (endpoint->eq->ops->readerr(&endpoint->eq->fid, &event, 0) <= 0)
            return;
        dw_log(DOWEL_LOG_INFO, "%s reports an error: %s (its code is %d)",
               dw_endpoint_provider(endpoint), dw_fi.strerror(abs(event.err)), event.prov_errno);
    }
}

void dw_endpoint_tick(struct dw_endpoint *endpoint)
{
    if (endpoint->connected)
        dw_sockets_claim_connections(endpoint->sockets, true);
    endpoint->connected = false;
    if (endpoint->eq)
        log_events(endpoint);
}

void dw_endpoint_drain(struct dw_endpoint *endpoint)
{
    struct dw_cq_entry discarded[DW_COMPLETIONS_MAX];
    const uint64_t began = dw_now();

    if (!endpoint->ep || !endpoint->traits->needs_drain)
        return;
    for (uint64_t last = began; dw_now() - began < LONGEST_DRAIN;) {
        if (dw_endpoint_poll(endpoint, discarded))
            last = dw_now();
        else if (dw_now() - last < QUIET)
            dw_sleep(DW_MS);
        else
            return;
    }
}

void dw_endpoint_halt(struct dw_endpoint *endpoint)
{
    if (endpoint->ep && endpoint->ep->fid.ops->close(&endpoint->ep->fid) == 0)
        endpoint->ep = NULL;
}

void dw_endpoint_close(struct dw_endpoint *endpoint)
{
    dw_endpoint_halt(endpoint);
    close_fid(endpoint->cq);
    close_fid(endpoint->idle_cq);
    close_fid(endpoint->av);
    close_fid(endpoint->domain);
    close_fid(endpoint->eq);
    close_fid(endpoint->fabric);
    dw_sockets_destroy(endpoint->sockets);
    if (endpoint->info)
        dw_fi.freeinfo(endpoint->info);
    *endpoint = (struct dw_endpoint){.fd = -1};
}

bool dw_endpoint_adds_on_use(const struct dw_endpoint *endpoint)
{
    struct dw_ip ip;

    return endpoint->traits->accepts_unknown_peers && dw_ip_from_sockaddr(endpoint->address, &ip);
}

int dw_endpoint_add_peer(const struct dw_endpoint *endpoint, const void *address, uint64_t *peer)
{
    const int added = endpoint->av->ops->insert(&endpoint->av->fid, address, 1, peer, 0, NULL);

    if (added == 1 && endpoint->traits->over_ip)
        dw_sockets_add_address(endpoint->sockets, address, false);
    return added == 1 ? 0 : added < 0 ? added : -EADDRNOTAVAIL;
}

void dw_endpoint_remove_peer(const struct dw_endpoint *endpoint, uint64_t peer)
{
    endpoint->av->ops->remove(&endpoint->av->fid, &peer, 1, 0);
}

static int submit(const struct dw_endpoint *endpoint, uint64_t peer, struct dw_wr *wr)
{
    struct dw_fid_ep *const ep = endpoint->ep;
    const struct dw_fi_msg msg = {&wr->local, &wr->descriptor, 1, peer, wr, 0};
    const struct dw_fi_msg_rma rma = {&wr->local, &wr->descriptor, 1, peer, &wr->remote, 1, wr, 0};

    switch (wr->opcode) {
    case DW_SEND:
        /* Only a socket is known to take it at once. */
        if (wr->may_inject && endpoint->idle_cq &&
            wr->local.iov_len <= endpoint->info->tx_attr->inject_size) {
            const ssize_t err =
                ep->msg->inject(&ep->fid, wr->local.iov_base, wr->local.iov_len, peer);

            return err ? (int)err : DW_INJECTED;
        }
        return (int)ep->msg->sendmsg(&ep->fid, &msg, DW_FI_COMPLETION);
    case DW_RECEIVE:
        return (int)ep->msg->recvmsg(&ep->fid, &msg, DW_FI_COMPLETION);
    case DW_READ:
        return (int)ep->rma->readmsg(&ep->fid, &rma, DW_FI_COMPLETION);
    default:
        return (int)ep->rma->writemsg(&ep->fid, &rma, DW_FI_COMPLETION | DW_FI_DELIVERY_COMPLETE);
    }
}

/* Whatever is submitted may complete at once, but a receive only if a message was waiting for it.
 */
int dw_endpoint_submit(struct dw_endpoint *endpoint, uint64_t peer, struct dw_wr *wr)
{
    const int result = submit(endpoint, peer, wr);
    const bool receives = !result && wr->opcode == DW_RECEIVE;

    endpoint->drained &= result == DW_INJECTED || (receives && endpoint->receives);
    endpoint->receives += receives;
    return result;
}

DW_INLINE size_t read_queue(const struct dw_endpoint *endpoint,
                            struct dw_cq_entry completions[DW_COMPLETIONS_MAX])
{
    struct dw_fid_cq *const cq = endpoint->cq;
    struct dw_fi_cq_msg_entry entries[DW_COMPLETIONS_MAX];

    /* After a short read of a caller's request, libfabric 1.17 looks at errno. If that happens to
     * be EAGAIN, it neither watches the socket nor closes it. */
    errno = 0;

    const ssize_t count = endpoint->ep ? cq->ops->read(&cq->fid, entries, DW_COMPLETIONS_MAX) : 0;

    if (count == -DW_FI_EAVAIL) {
        struct dw_fi_cq_err_entry failure = {0};

        if (cq->ops->readerr(&cq->fid, &failure, 0) != 1)
            return 0;
        *completions =
            (struct dw_cq_entry){failure.op_context, 0, failure.err ? -abs(failure.err) : -EIO};
        return 1;
    }
    for (ssize_t i = 0; i < count; i++)
        completions[i] = (struct dw_cq_entry){entries[i].op_context, entries[i].len, 0};
    return count > 0 ? (size_t)count : 0;
}

size_t dw_endpoint_poll(struct dw_endpoint *endpoint,
                        struct dw_cq_entry completions[DW_COMPLETIONS_MAX])
{
    const size_t count = read_queue(endpoint, completions);

    /* A read stops short of an error, which the next tick then finds. */
    endpoint->drained = count < DW_COMPLETIONS_MAX && !(count && completions->err);
    for (size_t i = 0; i < count; i++)
        endpoint->receives -= completions[i].wr && completions[i].wr->opcode == DW_RECEIVE;
    return count;
}

bool dw_endpoint_may_sleep(const struct dw_endpoint *endpoint)
{
    if (!endpoint->ep || endpoint->fd < 0)
        return true;
    if (endpoint->idle_cq)
        return endpoint->drained;

    struct dw_fid *cq = &endpoint->cq->fid;

    return endpoint->fabric->ops->trywait(&endpoint->fabric->fid, &cq, 1) != -EAGAIN;
}
