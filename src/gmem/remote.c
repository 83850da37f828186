#include "gmem/remote.h"

#include <stdlib.h>

#include "gmem/batch.h"
#include "team/collective.h"

int dw_remote_create(struct dowel_gmem *gmem)
{
    if (!gmem->team->levels)
        return 0;

    struct dw_remote *const remote = calloc(1, sizeof(*remote));

    if (!remote)
        return dw_fail_alloc("a global memory's handle");
    remote->net = gmem->team->job->net;
    remote->requests = &gmem->pending.issued;
    dw_list_init(&remote->batches);
    dw_list_init(&remote->posted);
    dw_list_init(&remote->views);
    gmem->remote = remote;
    dw_net_enter(remote->net);

    const int err = dw_port_open(remote->net, dw_remote_serve, gmem, &remote->port);

    dw_net_leave(remote->net);
    return err;
}

static bool grounded(void *remote)
{
    return !((const struct dw_remote *)remote)->flying;
}

void dw_remote_settle(const struct dowel_gmem *gmem)
{
    struct dw_remote *const remote = gmem->remote;

    if (!remote)
        return;
    dw_net_enter(remote->net);
    dw_net_wait(remote->net, grounded, remote, DW_FOREVER, true);
    dw_net_leave(remote->net);
}

void dw_remote_close(struct dowel_gmem *gmem, bool in_use)
{
    struct dw_remote *const remote = gmem->remote;

    if (!remote)
        return;
    dw_net_enter(remote->net);
    dw_net_wait(remote->net, grounded, remote, DW_FOREVER, true);
    remote->open = false;
    dw_net_leave(remote->net);
    if (in_use)
        dw_range_disown(gmem);
    /* A stale key would cost its sender the whole connection. */
    if (remote->exposure && !in_use)
        dw_net_hide(remote->net, remote->exposure);
    remote->exposure = NULL;
}

void dw_remote_destroy(struct dowel_gmem *gmem)
{
    struct dw_remote *const remote = gmem->remote;

    if (!remote)
        return;
    dw_net_enter(remote->net);
    if (remote->port)
        dw_port_close(remote->net, remote->port);
    dw_batches_discard(remote);
    dw_net_leave(remote->net);
    free(remote->contacts);
    free(remote->why);
    free(remote);
}

static int swap_contacts(struct dowel_team *team, const struct dw_contact *own,
                         struct dw_contact *all)
{
    const int lost = dw_allgather(team, own, all, sizeof(*own), sizeof(*own));

    for (int rank = 0; !lost && rank < team->size; rank++)
        if (all[rank].err)
            return dw_agree(team, (int)own->err);
    return lost;
}

int dw_remote_offer(struct dowel_gmem *gmem, char *data, uint64_t size, struct dw_offer *offer)
{
    struct dw_net *const net = gmem->remote->net;
    struct dw_contact own = {.port = gmem->remote->port};

    own.err = size ? dw_net_expose(net, data, size, &offer->exposure, &own.reach) : 0;

    const int err = swap_contacts(gmem->team, &own, offer->contacts);

    if (err && offer->exposure)
        dw_net_hide(net, offer->exposure);
    return err;
}

void dw_remote_open(struct dowel_gmem *gmem, const struct dw_offer *offer)
{
    struct dw_remote *const remote = gmem->remote;

    if (!remote)
        return;
    free(remote->contacts);
    remote->contacts = offer->contacts;
    remote->exposure = offer->exposure;
    dw_net_enter(remote->net);
    remote->open = true;
    dw_net_leave(remote->net);
}
