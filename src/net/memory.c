/* Memory that the provider may touch: ranges open to peers, and the program's buffers. */
#include <stdlib.h>

#include "net/state.h"

/* A buffer that comes once tends to come again. */
enum { EXPECTED_USES = 4 };

static bool binds_regions(const struct dw_net *net)
{
    return net->endpoint.info->domain_attr->mr_mode & DW_FI_MR_ENDPOINT;
}

/* Pinning can take longer than the others wait for an answer, so it is best done without the lock.
 * But a halt closes the endpoint to which a region is bound. And before libfabric 1.19, the TCP
 * providers change their table of keys with no lock against its readers; they pin nothing. */
static bool pins_under_lock(const struct dw_net *net)
{
    return binds_regions(net) || net->endpoint.traits->over_ip;
}

int dw_net_register(struct dw_net *net, void *addr, size_t len, unsigned access, struct dw_mr **mr,
                    struct dw_remote_mr *remote)
{
    if (net->config.no_fabric) {
        *mr = NULL;
        *remote = (struct dw_remote_mr){0};
        return 0;
    }

    struct dw_mr *const made = malloc(sizeof(*made));

    if (!made)
        return dw_fail_alloc("a registration");
    made->region = (struct dowel_region){
        .domain = net->domain,
        .addr = addr,
        .len = len,
        .access = access | (access & DOWEL_REMOTE_WRITE ? DOWEL_LOCAL_WRITE : 0)};

    const bool locked = pins_under_lock(net);

    if (locked)
        dw_net_lock(net);

    int err = net->halt_cause ? dw_fail(-ECONNRESET, "this process has left the network")
                              : dw_region_pin(&made->region);

    if (err == -ENOMEM && net->cache && dowel_cache_evict(net->cache, SIZE_MAX))
        err = dw_region_pin(&made->region);
    if (!locked)
        dw_net_lock(net);
    remote->address = (uintptr_t)addr;

    const bool keyless = !err && net->domain->ops.key(net->domain->ctx, made->region.handle,
                                                      &remote->key, &remote->address);

    if (!err)
        dw_list_append(&net->mrs, &made->link);
    dw_net_unlock(net);
    if (err) {
        free(made);
        return err;
    }
    if (keyless) {
        dw_net_deregister(net, made);
        return dw_fail(-ENOTSUP, "%s gives no key of 64 bits", dw_net_provider(net));
    }
    *mr = made;
    return 0;
}

static void unpin(struct dw_mr *mr)
{
    if (mr->region.handle)
        dw_region_unpin(&mr->region);
    mr->region.handle = NULL;
}

void dw_net_deregister(struct dw_net *net, struct dw_mr *mr)
{
    if (!mr)
        return;
    dw_net_lock(net);
    dw_list_remove(&mr->link);
    if (pins_under_lock(net))
        unpin(mr);
    dw_net_unlock(net);
    unpin(mr);
    free(mr);
}

void dw_net_close_endpoint(struct dw_net *net)
{
    for (struct dw_link *link = net->mrs.next; link != &net->mrs; link = link->next)
        if (binds_regions(net))
            unpin(DW_CONTAINER(link, struct dw_mr, link));
    dw_endpoint_halt(&net->endpoint);
}

static const struct dowel_region *in_pool(const struct dw_net *net, const char *buf, size_t len)
{
    const struct dowel_region *region;

    if (!net->config.pool || dowel_pool_region(net->config.pool, buf, net->domain, &region) ||
        len > region->len - (size_t)(buf - region->addr))
        return NULL;
    return region;
}

static const struct dowel_region *find_or_pin(struct dw_net *net, const void *buf, size_t len,
                                              unsigned access, struct dowel_region **held)
{
    const struct dowel_region *const pooled = in_pool(net, buf, len);

    if (pooled)
        return pooled;
    if (dowel_cache_find(net->cache, buf, len, access, held) && len <= DW_RMA_PINNED_MAX &&
        dowel_domain_should_pin(net->domain, len, EXPECTED_USES) == 1)
        dowel_cache_acquire(net->cache, buf, len, access, held);
    return *held;
}

struct dowel_cache *dw_net_cache(const struct dw_net *net)
{
    return net->cache;
}

bool dw_local_mr_acquire(struct dw_net *net, const void *buf, size_t len, bool written,
                         struct dw_local_mr *mr)
{
    char discarded[DW_MESSAGE_MAX] = "";

    *mr = (struct dw_local_mr){0};
    if (!net->cache)
        return true;

    /* A buffer that cannot be pinned is no error. */
    char *const own_error = dw_error_swap(discarded);
    const struct dowel_region *const region =
        find_or_pin(net, buf, len, written ? DOWEL_LOCAL_WRITE : 0, &mr->region);

    dw_error_swap(own_error);
    return region && dowel_region_fabric(region, NULL, &mr->descriptor, NULL) == 0;
}

void dw_local_mr_release(struct dw_net *net, struct dw_local_mr *mr)
{
    if (mr->region)
        dowel_cache_release(net->cache, mr->region);
    mr->region = NULL;
}
