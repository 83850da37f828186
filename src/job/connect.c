/* Opening a job's network. Each rank is the peer of the same number. */
#include "coll/collective.h"
#include "coll/hierarchy.h"
#include "job/discover.h"
#include "job/exchange.h"
#include "job/tables.h"
#include "util/error.h"
#include "util/log.h"

_Static_assert(sizeof(struct dw_net_address) <= DW_EXCHANGE_MAX, "an address must fit");

static const struct dw_net_address *address_of(const struct dw_job *job, int rank)
{
    return dw_job_exchanged(job, rank);
}

/* Where a rank of this node takes calls for local links; or 0. The name is random and has not been
 * seen before, so no other user can take it first. Only rank 0's secret has another use. */
static uint64_t socket_of(const struct dw_job *job, int rank)
{
    const struct dw_layout *const layout = &job->layout;

    if (layout->nneighbours == 1 || layout->leaders[rank] != layout->leaders[job->boot.rank])
        return 0;
    return (rank ? layout->peers[rank].secret[0] : layout->peers[1].secret[1]) | 1;
}

static int add_peer(const struct dw_job *job, struct dw_net *net, int rank,
                    const struct dw_net_address *address)
{
    return dw_net_add_peer(net, address, dw_layout_host(&job->layout, rank),
                           job->layout.leaders[rank], socket_of(job, rank));
}

static int add_peers(const struct dw_job *job)
{
    const struct dw_layout *const layout = &job->layout;
    const struct dw_net_address *const first = address_of(job, 0);
    const char *const provider = first->provider;
    const int name_len = (int)sizeof(first->provider);
    int err = 0;

    for (int rank = 0; !err && rank < job->boot.size; rank++) {
        const struct dw_net_address *const address = address_of(job, rank);

        if (strncmp(address->provider, provider, sizeof(address->provider)) != 0)
            return dw_fail(-EHOSTUNREACH,
                           "%s uses the provider %.*s, and %s uses %.*s; set FI_PROVIDER to one "
                           "that both have",
                           dw_layout_host(layout, 0), name_len, provider,
                           dw_layout_host(layout, rank), name_len, address->provider);
        err = add_peer(job, job->net, rank, address);
    }
    return err ? err : dw_net_connect(job->net);
}

/* If any rank has no hardware, none can use it, and the first that was refused says why. Tells
 * whether some have opened it all the same. */
static bool hardware_must_go(const struct dw_job *job)
{
    int with = -1;
    int without = -1;

    for (int rank = job->boot.size - 1; rank >= 0; rank--) {
        if (address_of(job, rank)->hardware)
            with = rank;
        else if (without < 0 || address_of(job, rank)->refused ||
                 !address_of(job, without)->refused)
            without = rank;
    }
    if (without == job->boot.rank && (with >= 0 || address_of(job, without)->refused))
        dw_warn("the job goes on over %s, which is slower, because rank %d on %s cannot use %.*s "
                "(%s); `dowel info` there lists what libfabric offers",
                dw_net_provider(job->net), without, dw_layout_host(&job->layout, without),
                (int)sizeof(address_of(job, 0)->provider),
                with < 0 ? "its hardware" : address_of(job, with)->provider,
                *dw_net_refusal(job->net) ? dw_net_refusal(job->net) : "it is not offered there");
    return with >= 0 && without >= 0;
}

static int open_fabric(struct dw_job *job, const struct dw_net_config *config,
                       struct dw_net_address *own)
{
    struct dw_net *net;
    const int err = dw_net_open(config, own, &net);

    job->net = net;
    return err;
}

static int reopen_without_hardware(struct dw_job *job, struct dw_net_config config,
                                   struct dw_net_address *own)
{
    int err = 0;

    if (own->hardware) {
        dw_net_stop(job->net);
        dw_net_free(job->net);
        config.no_hardware = true;
        err = open_fabric(job, &config, own);
    }
    return dw_job_exchange(job, err, own, sizeof(*own));
}

static struct dw_net_config config_of(const struct dw_job *job)
{
    const uint64_t *const secret = job->layout.peers[0].secret;

    return (struct dw_net_config){.self = job->boot.rank,
                                  .max_peers = job->boot.size,
                                  .secret = {secret[0], secret[1]},
                                  .noun = "the job's rank",
                                  .loopback = job->layout.one_network,
                                  .place = job->layout.machine_place,
                                  .no_fabric = !job->layout.spans,
                                  .socket = socket_of(job, job->boot.rank),
                                  .crowded = job->node.crowded,
                                  .pool = job->pool,
                                  .idle_hook = job->boot.idle_hook,
                                  .addresses = job->tables};
}

static int open_net(struct dw_job *job, int err)
{
    struct dw_interface interface;
    struct dw_net_config config = config_of(job);
    struct dw_net_address own = {0};

    config.interface = job->layout.one_network ? NULL : &interface;
    if (config.interface && (err = dw_job_discover(job, err, &interface)))
        return err;
    if (!err)
        err = open_fabric(job, &config, &own);
    err = dw_job_exchange(job, err, &own, sizeof(own));
    return !err && hardware_must_go(job) ? reopen_without_hardware(job, config, &own) : err;
}

bool dw_job_gives_up_on(void *job, int rank, uint32_t naps)
{
    struct dw_net *const net = ((struct dw_job *)job)->net;

    return net && dw_net_gives_up_on(net, rank, naps);
}

/* Every rank serves before the last allgather, since it may be any time in leaving that. */
int dw_job_connect(struct dw_job *job, struct dowel_team *world, int err)
{
    err = open_net(job, err);
    world->net = job->net;
    if (err)
        return err;
    err = add_peers(job);
    if (!err)
        err = dw_hierarchy_create(world);
    if (!err) {
        dw_job_share_tables(job, world);
        dw_hierarchy_open(world);
        err = dw_net_start(job->net);
    }
    err = dw_job_exchange(job, err, NULL, 0);
    if (err)
        dw_hierarchy_destroy(world);
    else
        dw_net_expect_peers(job->net);
    return err;
}

/* With the job's lock. Every team gets it, since a wait on any of them may serve it. */
static int open_local_net(struct dw_job *job)
{
    const struct dw_net_config config = config_of(job);
    struct dw_net *net;
    int err = dw_net_open(&config, NULL, &net);

    for (int rank = 0; !err && rank < job->boot.size; rank++)
        err = add_peer(job, net, rank, NULL);
    if (!err)
        err = dw_net_start(net);
    if (err && net) {
        dw_net_stop(net);
        dw_net_free(net);
    }
    if (err)
        return err;
    job->net = net;
    for (struct dw_link *link = job->teams.next; link != &job->teams; link = link->next)
        DW_CONTAINER(link, struct dowel_team, link)->net = net;
    return 0;
}

/* All listen before any goes on, since a call that is refused is taken for a death. */
int dw_job_connect_node(struct dowel_team *team, int err)
{
    struct dw_job *const job = team->job;

    pthread_mutex_lock(&job->lock);
    if (!err && !job->net)
        err = open_local_net(job);
    pthread_mutex_unlock(&job->lock);
    return dw_agree(team, err);
}
