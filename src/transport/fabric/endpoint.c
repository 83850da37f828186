#include "transport/fabric/endpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/wait.h"

enum { QUEUE_LENGTH = 256 };

#define QUIET (20 * DW_MS)
#define LONGEST_DRAIN (500 * DW_MS)

static void close_fid(void *object)
{
    struct dw_fid *const fid = object;

    if (fid)
        fid->ops->close(fid);
}

static int open_cq(struct dw_endpoint *endpoint, int32_t wait_obj)
{
    struct dw_fi_cq_attr attr = {.size = (size_t)4 * QUEUE_LENGTH,
                                 .format = DW_FI_CQ_FORMAT_MSG,
                                 .wait_obj = wait_obj,
                                 .wait_set = endpoint->wait_set};

    return endpoint->domain->ops->cq_open(&endpoint->domain->fid, &attr, &endpoint->cq, NULL);
}

static int open_queue(struct dw_endpoint *endpoint)
{
    struct dw_fi_wait_attr attr = {.wait_obj = DW_FI_WAIT_FD};
    int err = 0;

    /* Its fi_trywait() never clears the descriptor. Waiting on a set of our own does. */
    if (strcmp(dw_endpoint_provider(endpoint), "net") == 0)
        err = endpoint->fabric->ops->wait_open(&endpoint->fabric->fid, &attr, &endpoint->wait_set);
    if (!err)
        err = open_cq(endpoint, endpoint->wait_set ? DW_FI_WAIT_SET : DW_FI_WAIT_FD);
    if (err)
        return open_cq(endpoint, DW_FI_WAIT_NONE);

    struct dw_fid *const owner = endpoint->wait_set ? &endpoint->wait_set->fid : &endpoint->cq->fid;

    if (owner->ops->control(owner, DW_FI_GETWAIT, &endpoint->fd))
        endpoint->fd = -1;
    return 0;
}

static int enable(struct dw_endpoint *endpoint)
{
    struct dw_fid *const ep = &endpoint->ep->fid;
    size_t len = sizeof(endpoint->address);
    int err = ep->ops->bind(ep, &endpoint->av->fid, 0);

    if (!err)
        err = ep->ops->bind(ep, &endpoint->cq->fid, DW_FI_SEND | DW_FI_RECV);
    if (!err)
        err = ep->ops->control(ep, DW_FI_ENABLE, NULL);
    return err ? err : endpoint->ep->cm->getname(ep, endpoint->address, &len);
}

static int open_with(struct dw_endpoint *endpoint, const struct dw_fi_info *offer, int nranks)
{
    struct dw_fi_av_attr table = {.type = DW_FI_AV_TABLE, .count = (size_t)nranks};
    struct dw_fi_info *const info = dw_fi.dupinfo(offer);

    *endpoint = (struct dw_endpoint){.info = info, .fd = -1};
    if (!info)
        return -ENOMEM;
    /* Some providers allocate for every entry. */
    info->tx_attr->size = dw_min(info->tx_attr->size, QUEUE_LENGTH);
    info->rx_attr->size = dw_min(info->rx_attr->size, QUEUE_LENGTH);
    /* Only writes need to wait for their target, and they ask for it. */
    info->tx_attr->op_flags = 0;

    int err = dw_fi.fabric(info->fabric_attr, &endpoint->fabric, NULL);

    if (!err)
        err = endpoint->fabric->ops->domain(&endpoint->fabric->fid, info, &endpoint->domain, NULL);
    if (!err)
        err = endpoint->domain->ops->av_open(&endpoint->domain->fid, &table, &endpoint->av, NULL);
    if (!err)
        err = open_queue(endpoint);
    if (!err)
        err = endpoint->domain->ops->endpoint(&endpoint->domain->fid, info, &endpoint->ep, NULL);
    return err ? err : enable(endpoint);
}

int dw_endpoint_open(struct dw_endpoint *endpoint, const struct dw_interface *interface, int nranks)
{
    const char *const filter = getenv("FI_PROVIDER");
    char tried[DW_MESSAGE_MAX / 2] = "";
    struct dw_fi_info *list;
    int err = dw_providers_list(nranks, &list);

    if (err)
        return err;
    err = -ENODEV;
    for (int merit = DW_BEST_MERIT; err && merit > 0; merit--) {
        for (const struct dw_fi_info *info = list; err && info; info = info->next) {
            if (dw_provider_merit(info, interface) != merit)
                continue;
            err = open_with(endpoint, info, nranks);
            if (!err)
                break;
            dw_endpoint_close(endpoint);
            snprintf(tried + strlen(tried), sizeof(tried) - strlen(tried), "; %s on %s: %s",
                     info->fabric_attr->prov_name, info->domain_attr->name, dw_fi.strerror(-err));
        }
    }
    dw_fi.freeinfo(list);
    if (err)
        return dw_fail(-ENODEV,
                       "no libfabric provider works on %s, with FI_PROVIDER %s%s; set "
                       "DOWEL_INTERFACE to a domain that `fi_info -t FI_EP_RDM` lists",
                       interface->device ? interface->device : interface->name,
                       filter ? filter : "unset", tried);
    return 0;
}

void dw_endpoint_drain(const struct dw_endpoint *endpoint)
{
    struct dw_completion discarded[DW_COMPLETIONS_MAX];
    const uint64_t began = dw_now();

    if (!endpoint->ep || strcmp(dw_endpoint_provider(endpoint), "verbs;ofi_rxm") != 0)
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
    close_fid(endpoint->wait_set);
    close_fid(endpoint->av);
    close_fid(endpoint->domain);
    close_fid(endpoint->fabric);
    if (endpoint->info)
        dw_fi.freeinfo(endpoint->info);
    *endpoint = (struct dw_endpoint){.fd = -1};
}

int dw_endpoint_add_peer(const struct dw_endpoint *endpoint, const void *address, uint64_t *peer)
{
    const int added = endpoint->av->ops->insert(&endpoint->av->fid, address, 1, peer, 0, NULL);

    return added == 1 ? 0 : added < 0 ? added : -EADDRNOTAVAIL;
}

int dw_endpoint_post(const struct dw_endpoint *endpoint, uint64_t peer,
                     struct dw_transfer *transfer)
{
    struct dw_fid_ep *const ep = endpoint->ep;
    const struct dw_fi_msg msg = {&transfer->local, &transfer->descriptor, 1, peer, transfer, 0};
    const struct dw_fi_rma_iov remote = {transfer->remote_address, transfer->local.iov_len,
                                         transfer->key};
    const struct dw_fi_msg_rma rma = {
        &transfer->local, &transfer->descriptor, 1, peer, &remote, 1, transfer, 0};

    switch (transfer->motion) {
    case DW_SEND:
        return (int)ep->msg->sendmsg(&ep->fid, &msg, DW_FI_COMPLETION);
    case DW_RECEIVE:
        return (int)ep->msg->recvmsg(&ep->fid, &msg, DW_FI_COMPLETION);
    case DW_READ:
        return (int)ep->rma->readmsg(&ep->fid, &rma, DW_FI_COMPLETION);
    default:
        return (int)ep->rma->writemsg(&ep->fid, &rma, DW_FI_COMPLETION | DW_FI_DELIVERY_COMPLETE);
    }
}

size_t dw_endpoint_poll(const struct dw_endpoint *endpoint,
                        struct dw_completion completions[DW_COMPLETIONS_MAX])
{
    struct dw_fid_cq *const cq = endpoint->cq;
    struct dw_fi_cq_msg_entry entries[DW_COMPLETIONS_MAX];
    const ssize_t count = endpoint->ep ? cq->ops->read(&cq->fid, entries, DW_COMPLETIONS_MAX) : 0;

    if (count == -DW_FI_EAVAIL) {
        struct dw_fi_cq_err_entry failure = {0};

        if (cq->ops->readerr(&cq->fid, &failure, 0) != 1)
            return 0;
        *completions =
            (struct dw_completion){failure.op_context, 0, failure.err ? -abs(failure.err) : -EIO};
        return 1;
    }
    for (ssize_t i = 0; i < count; i++)
        completions[i] = (struct dw_completion){entries[i].op_context, entries[i].len, 0};
    return count > 0 ? (size_t)count : 0;
}

bool dw_endpoint_may_sleep(const struct dw_endpoint *endpoint)
{
    struct dw_fid *cq = &endpoint->cq->fid;

    if (!endpoint->ep || endpoint->fd < 0)
        return true;
    if (endpoint->wait_set)
        return endpoint->wait_set->ops->wait(&endpoint->wait_set->fid, 0) == -ETIMEDOUT;
    return endpoint->fabric->ops->trywait(&endpoint->fabric->fid, &cq, 1) != -EAGAIN;
}
