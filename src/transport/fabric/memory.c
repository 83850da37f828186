/* Memory that the provider may touch: ranges open to other ranks, and the program's buffers. */
#include <stdlib.h>

#include "transport/fabric/state.h"

/* A buffer that comes once tends to come again. */
enum { EXPECTED_USES = 4 };

int dw_net_expose(struct dw_net *net, void *addr, size_t len, struct dw_exposure **exposure,
                  struct dw_reach *reach)
{
    struct dw_exposure *const made = malloc(sizeof(*made));

    if (!made)
        return dw_fail_alloc("a registration");
    made->region =
        (struct dowel_region){.domain = net->domain,
                              .addr = addr,
                              .len = len,
                              .access = DOWEL_LOCAL_WRITE | DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE};
    /* Pinning can take longer than the others wait for an answer, so it is done without the lock.
     * Only binding needs that, since a halt closes the endpoint. */
    const bool binds = net->endpoint.info->domain_attr->mr_mode & DW_FI_MR_ENDPOINT;

    if (binds)
        dw_net_enter(net);

    int err = net->halt_cause ? dw_fail(-ECONNRESET, "this rank has left the network")
                              : dw_region_pin(&made->region);

    if (err == -ENOMEM && net->cache && dowel_cache_evict(net->cache, SIZE_MAX))
        err = dw_region_pin(&made->region);
    if (!binds)
        dw_net_enter(net);
    if (!err)
        dw_list_append(&net->exposures, &made->link);
    dw_net_leave(net);
    if (err) {
        free(made);
        return err;
    }
    reach->address = (uintptr_t)addr;
    if (net->domain->ops.key(net->domain->ctx, made->region.handle, &reach->key, &reach->address)) {
        dw_net_hide(net, made);
        return dw_fail(-ENOTSUP, "%s gives no key of 64 bits", dw_net_provider(net));
    }
    *exposure = made;
    return 0;
}

void dw_net_hide(struct dw_net *net, struct dw_exposure *exposure)
{
    dw_net_enter(net);
    dw_list_remove(&exposure->link);
    dw_net_leave(net);
    dw_region_unpin(&exposure->region);
    free(exposure);
}

static const struct dowel_region *in_pool(const struct dw_net *net, const char *buf, size_t len)
{
    const struct dowel_region *region;

    if (dowel_pool_region(net->shared_pool, buf, net->domain, &region) ||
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
    if (dowel_cache_find(net->cache, buf, len, access, held) &&
        dowel_domain_should_pin(net->domain, len, EXPECTED_USES) == 1)
        dowel_cache_acquire(net->cache, buf, len, access, held);
    return *held;
}

struct dowel_cache *dw_net_cache(const struct dw_net *net)
{
    return net->cache;
}

bool dw_net_grip(struct dw_net *net, const void *buf, size_t len, bool written,
                 struct dw_grip *grip)
{
    char discarded[DW_MESSAGE_MAX] = "";

    *grip = (struct dw_grip){0};
    if (!net->cache)
        return true;

    /* A buffer that cannot be pinned is no error. */
    char *const own_error = dw_error_swap(discarded);
    const struct dowel_region *const region =
        find_or_pin(net, buf, len, written ? DOWEL_LOCAL_WRITE : 0, &grip->region);

    dw_error_swap(own_error);
    return region && dowel_region_fabric(region, NULL, &grip->descriptor, NULL) == 0;
}

void dw_net_let_go(struct dw_net *net, struct dw_grip *grip)
{
    if (grip->region)
        dowel_cache_release(net->cache, grip->region);
    grip->region = NULL;
}

/* Short enough that a slow link still shows progress well within the timeout. Over TCP, which
 * pins nothing, pieces of 1 MiB and more run at two thirds of the speed of these. */
size_t dw_net_longest_move(const struct dw_net *net)
{
    return dw_min(net->endpoint.info->ep_attr->max_msg_size,
                  net->cache ? 4 * DW_MIB : 512 * DW_KIB);
}
