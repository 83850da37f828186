/* How a memory's owners on different nodes find each other. */
#include <stdlib.h>

#include "coll/collective.h"
#include "gmem/part/kept.h"

int dw_remote_create(struct dowel_gmem *gmem, const struct dw_port_ops *ops)
{
    struct dw_remote *const remote = malloc(sizeof(*remote));

    if (!remote)
        return dw_fail_alloc("a global memory's handle");
    *remote = (struct dw_remote){.net = gmem->team->net, .lock = PTHREAD_MUTEX_INITIALIZER};

    const int err = dw_port_open(remote->net, ops, gmem, &remote->port);

    if (err) {
        free(remote);
        return err;
    }
    gmem->remote = remote;
    gmem->outboxes = dw_net_outboxes(remote->net);
    return 0;
}

void dw_remote_close(struct dowel_gmem *gmem, bool in_use)
{
    struct dw_remote *const remote = gmem->remote;

    if (!remote)
        return;
    remote->closing = true;
    dw_gmem_abandon(gmem);
    remote->closing = false;
    dw_port_enable(remote->net, remote->port, false);
    dw_kept_discard(gmem);
    if (in_use)
        dw_range_disown(&gmem->locks, &gmem->own_part);
    /* A stale key would cost its sender the whole connection. */
    if (remote->mr && !in_use)
        dw_net_deregister(remote->net, remote->mr);
    remote->mr = NULL;
}

void dw_remote_destroy(struct dowel_gmem *gmem)
{
    struct dw_remote *const remote = gmem->remote;

    if (!remote)
        return;
    dw_port_close(remote->net, remote->port);
    pthread_mutex_destroy(&remote->lock);
    free(remote);
}

static int swap_contacts(struct dowel_team *team, const struct dw_part_contact *own,
                         struct dw_part_contact *all)
{
    const int lost = dw_allgather(team, own, all, sizeof(*own), sizeof(*own));

    for (int rank = 0; !lost && rank < team->size; rank++)
        if (all[rank].err)
            return dw_agree(team, own->err);
    return lost;
}

int dw_remote_offer(struct dowel_gmem *gmem, char *data, uint64_t size, struct dw_offer *offer)
{
    struct dw_net *const net = gmem->remote->net;
    struct dw_part_contact own = {.port = gmem->remote->port, .flags = gmem->flags};

    own.err = size ? dw_net_register(net, data, size, DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE,
                                     &offer->mr, &own.mr)
                   : 0;

    const int err = swap_contacts(gmem->team, &own, offer->contacts);

    if (err && offer->mr)
        dw_net_deregister(net, offer->mr);
    return err;
}

void dw_remote_open(struct dowel_gmem *gmem, const struct dw_offer *offer)
{
    struct dw_remote *const remote = gmem->remote;

    if (!remote)
        return;
    remote->mr = offer->mr;
    remote->no_locks = true;
    for (int rank = 0; rank < gmem->team->size; rank++)
        remote->no_locks &= (offer->contacts[rank].flags & DOWEL_GMEM_NO_LOCKS) != 0;
    dw_port_enable(remote->net, remote->port, true);
}
