/* The beginning and the end of a network. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "net/state.h"
#include "os/fd.h"
#include "os/helper.h"
#include "pool/pool.h"
#include "util/alloc.h"
#include "util/setting.h"

#define DEFAULT_TIMEOUT (30 * DW_SECOND)
#define LAST_SENDS DW_SECOND

/* Where peers come and go, the provider's queues are made as for a job of this size. */
enum { USUAL_PEERS = 96 };

const char *dw_net_provider(const struct dw_net *net)
{
    return net->config.no_fabric ? DW_LOCAL_PROVIDER : dw_endpoint_provider(&net->endpoint);
}

const char *dw_net_refusal(const struct dw_net *net)
{
    return net->refusal;
}

struct dowel_pool *dw_net_buffers(const struct dw_net *net)
{
    return net->buffers;
}

struct dw_net_counts dw_net_count(struct dw_net *net)
{
    dw_net_lock(net);

    const struct dw_net_counts counts = net->counts;

    dw_net_unlock(net);
    return counts;
}

static void init_lists(struct dw_link *const *lists, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dw_list_init(lists[i]);
}

static struct dw_net *create(const struct dw_net_config *config)
{
    const size_t count = (size_t)config->max_peers;
    struct dw_net *const net = dw_alloc_lines(sizeof(*net));
    struct dw_peer *const peers = net ? mmap(NULL, count * sizeof(*peers), PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                      : MAP_FAILED;

    if (peers == MAP_FAILED) {
        free(net);
        return NULL;
    }
    madvise(peers, count * sizeof(*peers), MADV_NOHUGEPAGE);

    struct dw_link *const lists[] = {&net->idle_buffers, &net->blocked,  &net->busy,
                                     &net->unasked,      &net->replying, &net->runnable,
                                     &net->active,       &net->mrs,      &net->sleepers};

    init_lists(lists, DW_COUNT(lists));
    net->config = *config;
    net->addresses = config->addresses;
    net->sparse_peers = peers;
    net->own = (struct dw_header){.version = DW_WIRE_VERSION, .source = config->self};
    memcpy(net->own.secret, config->secret, sizeof(net->own.secret));
    net->least_window = (uint32_t)dw_min(DW_NET_INFLOW / count, DW_MAX_WINDOW);
    net->epoll = net->kick = net->spare = net->timers[0] = net->timers[1] = net->endpoint.fd = -1;
    dw_links_init(&net->links);
    pthread_mutex_init(&net->lock, NULL);
    return net;
}

int dw_net_read_timeout(uint64_t *timeout)
{
    *timeout = DEFAULT_TIMEOUT;
    return dw_setting_time("DOWEL_TIMEOUT", timeout);
}

static int open_endpoint(struct dw_net *net)
{
    const bool listens = net->config.listens;
    const struct dw_choice choice = {.interface = &net->interface,
                                     .nranks = listens ? USUAL_PEERS : net->config.max_peers,
                                     .place = net->config.place,
                                     .message_len = DW_MESSAGE_BYTES,
                                     .no_hardware = net->config.no_hardware,
                                     .any_address = listens && net->interface.count > 1};
    const int err = dw_choose_endpoint(&choice, &net->endpoint, net->refusal);
    const uint64_t buffer = err ? 0 : net->endpoint.traits->receive_buffer;

    net->receive_room =
        buffer ? buffer * (uint64_t)dw_shared_receives(choice.nranks) : DW_NET_INFLOW;
    net->least_window =
        (uint32_t)dw_min(net->least_window, net->receive_room / (uint64_t)choice.nranks);
    if (err || listens || dw_endpoint_adds_on_use(&net->endpoint))
        return err;
    net->inserted = calloc((size_t)choice.nranks, sizeof(*net->inserted));
    return net->inserted ? 0 : dw_fail_alloc("the peers' addresses");
}

static int open_buffers(struct dw_net *net)
{
    const struct dowel_pool_opts opts = {
        .size = sizeof(opts), .arena_size = 2 * DW_MIB, .flags = DOWEL_POOL_PRIVATE};

    return dw_pool_create(&opts, &net->buffers);
}

static int open_memory(struct dw_net *net)
{
    const struct dw_endpoint *const endpoint = &net->endpoint;
    int err = dowel_domain_create_fabric((struct fid_domain *)endpoint->domain,
                                         (const struct fi_info *)endpoint->info,
                                         (struct fid_ep *)endpoint->ep, &net->domain);

    if (!err)
        err = open_buffers(net);
    if (!err && endpoint->pins_local) {
        err = dowel_pool_attach(net->buffers, &net->domain, 1, DOWEL_LOCAL_WRITE);
        if (!err)
            err = dowel_cache_create(net->domain, NULL, &net->cache);
    }
    return err ? err : dw_receive_buffers_add(net, DW_RECEIVE_BUFFERS);
}

static int watch(const struct dw_net *net, int fd, uint32_t events, enum dw_event meaning)
{
    struct epoll_event event = {.events = events, .data.u32 = meaning};

    if (epoll_ctl(net->epoll, EPOLL_CTL_ADD, fd, &event))
        return dw_fail_errno("cannot watch the network");
    return 0;
}

static bool open_timer(int *timer)
{
    return (*timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) >= 0 && dw_fd_lift(timer);
}

/* The kick and the timers are watched for edges, so none needs reading. */
static int open_descriptors(struct dw_net *net)
{
    if ((net->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 || !dw_fd_lift(&net->epoll) ||
        (net->kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 || !dw_fd_lift(&net->kick) ||
        !open_timer(&net->timers[0]) || !open_timer(&net->timers[1]))
        return dw_fail_errno("cannot watch the network");

    int err = watch(net, net->kick, EPOLLIN | EPOLLET, DW_EVENT_KICK);

    for (size_t i = 0; !err && i < DW_COUNT(net->timers); i++)
        err = watch(net, net->timers[i], EPOLLIN | EPOLLET, DW_EVENT_TIMER);
    return err || net->endpoint.fd < 0 ? err : watch(net, net->endpoint.fd, 0, DW_EVENT_TRAFFIC);
}

static int open_listener(struct dw_net *net, struct dw_keepalive_address *address)
{
    union dw_sockaddr endpoint;
    struct dw_ip ip;

    *address = (struct dw_keepalive_address){.ip = dw_interface_chosen(&net->interface)->ip};
    memcpy(&endpoint, net->endpoint.address, sizeof(endpoint));
    if (dw_ip_from_sockaddr(&endpoint, &ip) && dw_ip_equal(&ip, &address->ip))
        address->provider_port = dw_sockaddr_port(&endpoint);
    return dw_listener_open(&net->listener, address);
}

static int open_fabric(struct dw_net *net, struct dw_net_address *address)
{
    _Static_assert(sizeof(address->endpoint) == DW_ADDRESS_MAX, "an address must fit");

    int err = 0;

    if (net->config.interface)
        net->interface = *net->config.interface;
    else
        err = dw_interface_choose(net->config.loopback, &net->interface);
    if (!err)
        err = open_endpoint(net);
    if (!err)
        err = open_memory(net);
    if (err || net->config.listens)
        return err;
    snprintf(address->provider, sizeof(address->provider), "%s", dw_net_provider(net));
    address->hardware = dw_traits_hardware(net->endpoint.traits);
    address->refused = *net->refusal;
    memcpy(address->endpoint, net->endpoint.address, sizeof(address->endpoint));
    return open_listener(net, &address->keepalive);
}

static int open_without_fabric(struct dw_net *net)
{
    static const struct dw_traits none;

    net->endpoint.traits = &none;
    net->receive_room = DW_NET_INFLOW;
    return open_buffers(net);
}

int dw_net_open(const struct dw_net_config *config, struct dw_net_address *address,
                struct dw_net **opened)
{
    struct dw_net *const net = *opened = create(config);

    if (net && !net->addresses)
        net->addresses = calloc((size_t)config->max_peers, sizeof(*net->addresses));
    if (!net || !net->addresses)
        return dw_fail_alloc("the network");

    int err = dw_net_read_timeout(&net->timeout);

    if (!err)
        err = config->no_fabric ? open_without_fabric(net) : open_fabric(net, address);
    if (!err)
        err = open_descriptors(net);
    if (!err && config->socket)
        err = dw_dial_listen(net);
    if (!err)
        dw_net_keep_spare(net);
    return err;
}

int dw_net_add_peer(struct dw_net *net, const struct dw_net_address *address, const char *host,
                    int node, uint64_t socket)
{
    struct dw_peer_address peer = {.node = node, .local = socket || !address, .socket = socket};
    const int err =
        net->inserted && !peer.local
            ? dw_endpoint_add_peer(&net->endpoint, address->endpoint, &net->inserted[net->npeers])
            : 0;

    if (err)
        return dw_fail(-EHOSTUNREACH, "%s refuses the address of %s %d on %s (%s)",
                       dw_net_provider(net), net->config.noun, net->npeers, host,
                       dw_fi.strerror(-err));
    snprintf(peer.host, sizeof(peer.host), "%s", host);
    if (address) {
        peer.keepalive = address->keepalive;
        memcpy(&peer.endpoint, address->endpoint, sizeof(peer.endpoint));
    }
    memcpy(&net->addresses[net->npeers++], &peer, sizeof(peer));
    return 0;
}

size_t dw_net_address_bytes(int peers)
{
    return (size_t)peers * sizeof(struct dw_peer_address);
}

/* With the outbox's lock. */
static void set_up(struct dw_net *net, struct dw_peer *peer)
{
    struct dw_link *const lists[] = {
        &peer->outbox.sealed, &peer->queued,   &peer->unacked,   &peer->ready,   &peer->submitted,
        &peer->deferred,      &peer->tasks,    &peer->transfers, &peer->blocked, &peer->busy,
        &peer->unasked,       &peer->replying, &peer->runnable,  &peer->active,  &peer->parked};

    init_lists(lists, DW_COUNT(lists));
    peer->outbox.window = net->least_window;
    peer->address = net->inserted ? net->inserted[peer->id] : DW_FI_ADDR_UNSPEC;
    peer->local = net->addresses[peer->id].local;
}

void dw_peer_init(struct dw_net *net, int id)
{
    struct dw_peer *const peer = &net->sparse_peers[id];

    dw_spinlock_take(&peer->outbox.lock);
    if (!peer->used) {
        peer->outbox.net = net;
        peer->header = &net->own;
        peer->id = id;
        set_up(net, peer);
        peer->used = true;
    }
    dw_spinlock_drop(&peer->outbox.lock);
}

/* Its marks stay, since they are links of lists. One that is left over costs only a look. */
void dw_peer_renew(struct dw_net *net, struct dw_peer *peer)
{
    const size_t kept = offsetof(struct dw_peer, queued);

    dw_spinlock_take(&peer->outbox.lock);
    memset((char *)peer + kept, 0, sizeof(*peer) - kept);
    set_up(net, peer);
    peer->outbox.streams = false;
    peer->outbox.setbacks_heard = peer->outbox.setbacks_caused = 0;
    peer->state = DW_ALIVE;
    dw_spinlock_drop(&peer->outbox.lock);
}

int dw_net_start(struct dw_net *net)
{
    /* Only now, so that the pool can outlive a network that never started. */
    int err = net->cache && net->config.pool
                  ? dowel_pool_attach(net->config.pool, &net->domain, 1, DOWEL_LOCAL_WRITE)
                  : 0;

    if (err)
        return err;
    dw_net_lock(net);
    dw_net_guard_port(net);
    err = dw_helper_create(net->config.listens ? "dowel-endpoint" : "dowel-net", dw_net_help, net,
                           &net->helper);
    net->started = !err;
    dw_net_unlock(net);
    return err;
}

void dw_net_expect_departures(struct dw_net *net)
{
    dw_net_lock(net);
    net->departing = true;
    dw_net_unlock(net);
}

static bool all_sent(void *ctx)
{
    const struct dw_net *const net = ctx;

    for (struct dw_link *link = net->busy.next; link != &net->busy; link = link->next) {
        const struct dw_peer *const peer = DW_CONTAINER(link, struct dw_peer, busy);

        if (!peer->state && !(dw_list_empty(&peer->ready) && dw_list_empty(&peer->submitted)))
            return false;
    }
    return true;
}

void dw_net_stop(struct dw_net *net)
{
    DW_NO_CANCEL();

    if (net->started) {
        dw_net_enter(net);
        dw_net_wait_inside(net, all_sent, net, LAST_SENDS, true);
        net->stopping = true;
        dw_net_leave(net);
        dw_net_kick(net);
        pthread_join(net->helper, NULL);
        dw_endpoint_drain(&net->endpoint);
    }
    dw_endpoint_halt(&net->endpoint);
    dw_listener_close(&net->listener);
    dw_links_close(net);
    if (net->peers)
        dw_peers_stop(net);
    while (!dw_list_empty(&net->mrs))
        dw_net_deregister(net, DW_CONTAINER(net->mrs.next, struct dw_mr, link));
    dw_endpoint_halt(&net->endpoint);
}

void dw_net_free(struct dw_net *net)
{
    for (struct dw_peer *peer = net->sparse_peers; peer < net->sparse_peers + net->npeers; peer++) {
        if (!peer->used)
            continue;
        dw_peer_forget_deferred(peer);
        dw_peer_forget_early(peer);
        dw_peer_unshare(peer);
    }
    if (net->cache)
        dowel_cache_destroy(net->cache);
    if (net->buffers)
        dw_pool_destroy(net->buffers);
    if (net->domain)
        dowel_domain_destroy(net->domain);
    dw_endpoint_close(&net->endpoint);
    dw_net_close_keepalives(net);
    dw_links_free(&net->links);
    if (net->peers)
        dw_peers_free(net->peers);
    dw_close(&net->timers[0]);
    dw_close(&net->timers[1]);
    dw_close(&net->spare);
    dw_close(&net->kick);
    dw_close(&net->epoll);
    pthread_mutex_destroy(&net->lock);
    free(net->ports);
    munmap(net->sparse_peers, (size_t)net->config.max_peers * sizeof(*net->sparse_peers));
    if (!net->config.addresses)
        free(net->addresses);
    free(net->inserted);
    free(net);
}
