/* A range is registered when another host first opens it, and stays so until it is destroyed. */
#include "share/share.h"
#include "util/log.h"

static unsigned rma_rights(const struct dw_share *share)
{
    return share->on_device ? 0 : share->access & (DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE);
}

static bool register_range(struct dw_share *share)
{
    struct dowel_gmem *const gmem = share->gmem;
    const int err = dw_net_register(share->endpoint->net, (void *)share->sharing.address,
                                    gmem->total, rma_rights(share), &gmem->remote->mr, &share->key);

    if (err)
        dw_log(DOWEL_LOG_INFO, "other hosts reach a share in messages, and not by RMA: %s",
               dowel_last_error());
    return !err;
}

static void *run(void *ctx)
{
    struct dowel_endpoint *const endpoint = ctx;
    struct dw_worker *const registrar = &endpoint->registrar;

    pthread_mutex_lock(&endpoint->lock);
    for (struct dw_link *link; (link = dw_worker_next(registrar));) {
        struct dw_share *const share = DW_CONTAINER(link, struct dw_share, queued);

        dw_list_remove(&share->queued);
        share->registration = DW_REGISTERING;
        pthread_mutex_unlock(&endpoint->lock);

        const bool registered = register_range(share);

        pthread_mutex_lock(&endpoint->lock);
        share->registration = registered ? DW_REGISTERED : DW_UNREGISTRABLE;
        pthread_cond_broadcast(&registrar->changed);
        pthread_mutex_unlock(&endpoint->lock);
        dw_net_notify(endpoint->net, 0);
        pthread_mutex_lock(&endpoint->lock);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return NULL;
}

bool dw_share_register(struct dw_share *share, bool *has_key)
{
    struct dowel_endpoint *const endpoint = share->endpoint;
    struct dw_worker *const registrar = &endpoint->registrar;

    pthread_mutex_lock(&endpoint->lock);
    if (share->registration == DW_UNREGISTERED && rma_rights(share) &&
        dw_worker_wake(registrar, "dowel-register", run, endpoint)) {
        share->registration = DW_QUEUED;
        dw_list_append(&registrar->queue, &share->queued);
    }

    const enum dw_registration state = share->registration;

    pthread_mutex_unlock(&endpoint->lock);
    *has_key = state == DW_REGISTERED;
    return state != DW_QUEUED && state != DW_REGISTERING;
}

void dw_registrar_forget(struct dw_share *share)
{
    struct dowel_endpoint *const endpoint = share->endpoint;

    pthread_mutex_lock(&endpoint->lock);
    if (share->registration == DW_QUEUED)
        dw_list_remove(&share->queued);
    while (share->registration == DW_REGISTERING)
        pthread_cond_wait(&endpoint->registrar.changed, &endpoint->lock);
    pthread_mutex_unlock(&endpoint->lock);
}
