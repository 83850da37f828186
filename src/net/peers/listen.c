/* The beginning and the end of a network whose peers come and go, and its sockets. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "net/peers/peers.h"
#include "os/fd.h"
#include "os/machine.h"
#include "os/unix.h"
#include "util/hash.h"

enum { EVENTS_AT_ONCE = 64 };

/* Of such networks with libfabric. Sequentially consistent. */
static _Atomic uint32_t on_fabric;

bool dw_peers_have_neighbour(void)
{
    return on_fabric > 1;
}

int dw_peers_watch(struct dw_net *net, int fd, int what, struct dw_clofork **kept)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = what};
    int err = dw_clofork_keep(fd, kept);

    if (!err && epoll_ctl(net->peers->epoll, EPOLL_CTL_ADD, (*kept)->fd, &event)) {
        err = dw_fail_errno("cannot watch a peer's socket");
        dw_peers_unwatch(net, kept);
    }
    return err;
}

/* A copy in a child that has yet to exec would keep it open, and in the set. */
void dw_peers_unwatch(const struct dw_net *net, struct dw_clofork **kept)
{
    if (!*kept)
        return;
    epoll_ctl(net->peers->epoll, EPOLL_CTL_DEL, (*kept)->fd, NULL);
    shutdown((*kept)->fd, SHUT_RDWR);
    dw_clofork_close(*kept);
    *kept = NULL;
}

void dw_peers_check_sockets(struct dw_net *net)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    const int count = epoll_wait(net->peers->epoll, events, DW_COUNT(events), 0);

    /* An earlier event may have closed the socket of a later one, or put another in its place. */
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd < 0)
            dw_acceptors_answer(net, events[i].data.fd);
        else
            dw_session_hear(net, dw_peer_at(net, events[i].data.fd));
    }
}

void dw_peers_progressed(const struct dw_net *net)
{
    const struct dw_listen_config *const config = &net->peers->config;

    if (config->progressed)
        config->progressed(config->ctx);
}

void dw_peers_introduce(const struct dw_net *net, int number, struct dw_introduction *own)
{
    const struct dw_contact *const contact = &net->peers->contact;

    *own = (struct dw_introduction){.number = number, .pid = getpid()};
    memcpy(own->identity, contact->identity, sizeof(own->identity));
    memcpy(own->host, contact->host, sizeof(own->host));
    memcpy(own->endpoint, net->endpoint.address, sizeof(own->endpoint));
}

bool dw_peers_may_use(const struct dw_net *net, int fd)
{
    union dw_sockaddr address = {0};
    socklen_t len = sizeof(address);
    struct dw_ip ip;

    if (!net->interface.named || !dw_ip_is_any(&net->addresses->keepalive.ip))
        return true;
    if (getsockname(fd, &address.any, &len) || !dw_ip_from_sockaddr(&address, &ip))
        return false;
    return dw_interface_has(&net->interface, &ip);
}

uint64_t dw_net_timeout(const struct dw_net *net)
{
    return net->timeout;
}

static uint64_t place(void)
{
    const uint64_t machine = dw_machine_id();
    struct stat network;

    if (!machine || stat("/proc/thread-self/ns/net", &network))
        return 0;
    return dw_mix(machine + network.st_ino) | 1;
}

static int open_socket(struct dw_net *net, struct dw_contact *contact)
{
    char host[256] = "";
    int fd;

    if (getrandom(contact->identity, sizeof(contact->identity), 0) < 0 ||
        getrandom(&contact->socket, sizeof(contact->socket), 0) < 0)
        return dw_fail_errno("cannot draw an identity");
    gethostname(host, sizeof(host) - 1);
    dw_name_copy(contact->host, host, sizeof(contact->host));
    contact->version = DW_WIRE_VERSION;
    contact->place = place();

    const int err = dw_unix_listen(contact->socket, &fd);

    return err ? err : dw_acceptor_open(net, DW_UNIX, fd);
}

/* On all interfaces, unless there is only one or the provider is bound to one. */
static int open_port(struct dw_net *net, struct dw_contact *contact)
{
    const struct dw_interface *const interface = &net->interface;
    const struct dw_ip *const first = &interface->candidates->ip;
    struct dw_keepalive_address *const own = &net->addresses->keepalive;
    const bool over_ip = net->endpoint.traits->over_ip;
    struct dw_clofork *socket;
    union dw_sockaddr provider;

    memcpy(&provider, net->endpoint.address, sizeof(provider));
    if (over_ip && dw_ip_from_sockaddr(&provider, &own->ip))
        own->provider_port = dw_sockaddr_port(&provider);
    else
        own->ip = interface->count > 1 ? dw_ip_any(dw_ip_is_v4(first)) : *first;
    own->token = (uint32_t)contact->socket;

    const int err = dw_listen_in_range(own, &socket);

    if (err)
        return err;
    contact->port = own->port;
    snprintf(contact->provider, sizeof(contact->provider), "%s", dw_net_provider(net));
    for (int i = 0; i < interface->count && contact->nips < DW_CONTACT_IPS; i++) {
        const struct dw_ip *const ip = &interface->candidates[i].ip;

        if (dw_ip_is_any(&own->ip) ? dw_ip_is_v4(ip) == dw_ip_is_v4(first) : i == 0)
            contact->ips[contact->nips++] = *ip;
    }
    return dw_acceptor_open(net, DW_TCP_PORT, dw_clofork_release(socket));
}

static int open_peers(struct dw_net *net, const struct dw_listen_config *config)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = DW_EVENT_PEERS};
    struct dw_peers *const peers =
        mmap(NULL, sizeof(*peers), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (peers == MAP_FAILED)
        return dw_fail_alloc("the list of peers");
    madvise(peers, sizeof(*peers), MADV_NOHUGEPAGE);
    net->peers = peers;
    net->timeout = config->timeout ? config->timeout : net->timeout;
    net->timeout = dw_min(net->timeout, 365 * (24 * (3600 * DW_SECOND)));
    net->addresses[net->npeers++].local = true;
    net->stirred = true;
    peers->config = *config;
    peers->spare = -1;
    dw_list_init(&peers->unreturned);
    on_fabric += config->network;
    if ((peers->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 || !dw_fd_lift(&peers->epoll) ||
        epoll_ctl(net->epoll, EPOLL_CTL_ADD, peers->epoll, &event))
        return dw_fail_errno("cannot watch the network");

    int err = dw_links_open(net);

    if (!err)
        err = open_socket(net, &peers->contact);
    return err || !config->network ? err : open_port(net, &peers->contact);
}

/* The provider listens in one family. An address of the other would only make it listen on all
 * interfaces, when one is named. */
static void keep_first_family(struct dw_interface *interface)
{
    int kept = 1;

    for (int i = 1; i < interface->count; i++)
        if (dw_ip_is_v4(&interface->candidates[i].ip) == dw_ip_is_v4(&interface->candidates->ip))
            interface->candidates[kept++] = interface->candidates[i];
    interface->count = kept;
}

/* A host may have nothing but loopback. */
static int choose_interface(struct dw_interface *interface)
{
    int err = dw_interface_choose(false, interface);

    if (err == -EHOSTUNREACH)
        err = dw_interface_choose(true, interface);
    if (err == -EHOSTUNREACH)
        return dw_fail(-ENODEV, "no network interface is up with an IP address");
    if (interface->named)
        keep_first_family(interface);
    return err;
}

static bool has_one_cpu(void)
{
    cpu_set_t cpus;

    return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && CPU_COUNT(&cpus) == 1;
}

int dw_net_listen(const struct dw_listen_config *config, struct dw_contact *contact,
                  struct dw_net **opened)
{
    DW_NO_CANCEL();
    struct dw_interface interface;
    const struct dw_net_config inner = {.max_peers = DW_PEERS_MAX,
                                        .noun = "peer",
                                        .no_fabric = !config->network,
                                        .independent = true,
                                        .listens = true,
                                        .crowded = has_one_cpu(),
                                        .pool = config->pool,
                                        .interface = config->network ? &interface : NULL};
    struct dw_net *net = NULL;
    int err = config->network ? choose_interface(&interface) : 0;

    if (!err)
        err = dw_net_open(&inner, NULL, &net);
    if (!err)
        err = open_peers(net, config);
    if (!err)
        err = dw_net_start(net);
    if (!err) {
        *contact = net->peers->contact;
        *opened = net;
    } else if (net) {
        dw_net_stop(net);
        dw_net_free(net);
    }
    return err;
}

void dw_peers_stop(struct dw_net *net)
{
    dw_acceptors_close(net);
    for (int id = 1; id < net->npeers; id++)
        dw_peers_unwatch(net, &net->peers->sessions[id].socket);
}

void dw_peers_free(struct dw_peers *peers)
{
    on_fabric -= peers->config.network;
    dw_close(&peers->epoll);
    munmap(peers, sizeof(*peers));
}
