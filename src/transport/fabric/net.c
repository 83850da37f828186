/* The beginning and the end of a network. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/helper.h"
#include "base/parse.h"
#include "pool/pool.h"
#include "transport/fabric/state.h"

enum { DEFAULT_TIMEOUT_S = 30, LONGEST_TIMEOUT_S = 1000000, DEPARTURE_TIMEOUT_S = 3 };

#define LINGER (1000 * DW_MS)

/* What each rank publishes through the launcher. */
struct contact {
    int32_t err;
    union {
        char why[DW_BOOT_MAX_BYTES - sizeof(int32_t)];
        struct {
            char provider[32];
            struct sockaddr_in lifeline;
            char address[DW_ADDRESS_MAX];
        };
    };
};

_Static_assert(sizeof(struct contact) <= DW_BOOT_MAX_BYTES, "a contact must fit in one allgather");

const char *dw_net_provider(const struct dw_net *net)
{
    return dw_endpoint_provider(&net->endpoint);
}

struct dowel_pool *dw_net_buffers(const struct dw_net *net)
{
    return net->buffers;
}

static struct dw_net *create(const struct dw_boot *boot, const struct dw_layout *layout)
{
    const size_t size = (size_t)boot->size;
    struct dw_net *const net = calloc(1, sizeof(*net) + size * sizeof(*net->peers));

    if (!net)
        return NULL;
    net->layout = layout;
    net->own = (struct dw_header){.version = DW_WIRE_VERSION, .source = boot->rank};
    memcpy(net->own.secret, layout->cards[0].secret, sizeof(net->own.secret));
    net->size = boot->size;
    net->chore = boot->chore;
    net->window = (uint32_t)dw_min(DW_NET_INFLOW / size, DW_MIB);
    net->epoll = net->kick = net->line = net->endpoint.fd = -1;
    net->watched = (boot->rank + 1) % boot->size;
    pthread_mutex_init(&net->lock, NULL);
    dw_list_init(&net->idle_slots);
    dw_list_init(&net->blocked);
    dw_list_init(&net->busy);
    dw_list_init(&net->exposures);
    dw_list_init(&net->sleepers);
    for (struct dw_peer *peer = net->peers; peer < net->peers + size; peer++) {
        dw_list_init(&peer->waiting);
        dw_list_init(&peer->ready);
        dw_list_init(&peer->flying);
        dw_list_init(&peer->blocked);
    }
    return net;
}

static int read_timeout(struct dw_net *net)
{
    const char *const text = getenv("DOWEL_TIMEOUT");
    int seconds = DEFAULT_TIMEOUT_S;

    if (text && *text && !dw_parse_int(text, 1, LONGEST_TIMEOUT_S, &seconds))
        return dw_fail(-EINVAL, "DOWEL_TIMEOUT is \"%s\", not a number of seconds from 1 to %d",
                       text, LONGEST_TIMEOUT_S);
    net->timeout_s = (uint32_t)seconds;
    return 0;
}

static int open_memory(struct dw_net *net)
{
    const struct dw_endpoint *const endpoint = &net->endpoint;
    const struct dowel_pool_opts opts = {.size = sizeof(opts), .arena_size = 2 * DW_MIB};
    int err = dowel_domain_create_fabric((struct fid_domain *)endpoint->domain,
                                         (const struct fi_info *)endpoint->info,
                                         (struct fid_ep *)endpoint->ep, &net->domain);

    if (!err)
        err = dw_pool_create(&opts, &net->buffers);
    if (!err && (endpoint->info->domain_attr->mr_mode & DW_FI_MR_LOCAL)) {
        err = dowel_pool_attach(net->buffers, &net->domain, 1, DOWEL_LOCAL_WRITE);
        if (!err)
            err = dowel_pool_attach(net->shared_pool, &net->domain, 1, DOWEL_LOCAL_WRITE);
        if (!err)
            err = dowel_cache_create(net->domain, NULL, &net->cache);
    }
    return err ? err : dw_slots_create(net);
}

static int watch(const struct dw_net *net, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events};

    if (epoll_ctl(net->epoll, EPOLL_CTL_ADD, fd, &event))
        return dw_fail_errno("cannot watch the network");
    return 0;
}

static int open_descriptors(struct dw_net *net)
{
    net->epoll = epoll_create1(EPOLL_CLOEXEC);
    net->kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (net->epoll < 0 || net->kick < 0 || !dw_fd_lift(&net->epoll) || !dw_fd_lift(&net->kick))
        return dw_fail_errno("cannot watch the network");

    const int err = watch(net, net->kick, EPOLLIN);

    return err || net->endpoint.fd < 0 ? err : watch(net, net->endpoint.fd, 0);
}

static int prepare(struct dw_net *net, struct contact *contact)
{
    int err = read_timeout(net);

    if (!err)
        err = dw_interface_choose(net->layout->one_network, &net->interface);
    if (!err)
        err = dw_endpoint_open(&net->endpoint, &net->interface, net->size);
    if (!err)
        err = open_memory(net);
    if (!err)
        err = open_descriptors(net);
    if (err)
        return err;
    snprintf(contact->provider, sizeof(contact->provider), "%s", dw_net_provider(net));
    memcpy(contact->address, net->endpoint.address, sizeof(contact->address));
    contact->lifeline =
        (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = net->interface.address};
    return dw_lifeline_listen(&contact->lifeline, &net->listener);
}

/* Every rank fails if any brings an error, and learns the first one's reason. */
static int swap_contacts(struct dw_boot *boot, const struct dw_layout *layout, struct contact *own,
                         struct contact *all)
{
    char why[DW_MESSAGE_MAX];

    snprintf(why, sizeof(why), "%s", own->err ? dowel_last_error() : "");
    if (own->err)
        memcpy(own->why, why, sizeof(own->why));

    const int lost = dw_boot_allgather(boot, own, all, sizeof(*own));

    if (own->err)
        return dw_fail(own->err, "rank %d on %s: %s", boot->rank,
                       dw_layout_host(layout, boot->rank), why);
    for (int rank = 0; !lost && rank < boot->size; rank++)
        if (all[rank].err)
            return dw_fail(dw_negate_errno(-all[rank].err), "rank %d on %s: %.*s", rank,
                           dw_layout_host(layout, rank), (int)sizeof(all->why), all[rank].why);
    return lost;
}

static int add_peers(struct dw_net *net, const struct contact *all)
{
    const int name_len = (int)sizeof(all->provider);

    for (int rank = 0; rank < net->size; rank++) {
        if (strncmp(all[rank].provider, all[0].provider, sizeof(all->provider)) != 0)
            return dw_fail(-EHOSTUNREACH,
                           "%s uses the provider %.*s, and %s uses %.*s; set FI_PROVIDER to one "
                           "that both have",
                           dw_layout_host(net->layout, 0), name_len, all[0].provider,
                           dw_layout_host(net->layout, rank), name_len, all[rank].provider);

        const int err =
            dw_endpoint_add_peer(&net->endpoint, all[rank].address, &net->peers[rank].address);

        if (err)
            return dw_fail(-EHOSTUNREACH, "%s refuses the address of rank %d on %s (%s)",
                           dw_net_provider(net), rank, dw_layout_host(net->layout, rank),
                           dw_fi.strerror(-err));
        net->peers[rank].lifeline = all[rank].lifeline;
    }
    return 0;
}

static int hold_first_line(struct dw_net *net)
{
    const struct sockaddr_in *const address = &net->peers[net->watched].lifeline;
    struct pollfd line = {.fd = dw_lifeline_throw(address, net->timeout_s), .events = POLLOUT};
    char text[INET_ADDRSTRLEN] = "";
    int err = line.fd;

    if (line.fd >= 0) {
        net->line = line.fd;
        err = dw_poll(&line, 1, dw_now() + 1000 * DW_MS * net->timeout_s);
    }
    if (!err)
        err = dw_lifeline_state(line.fd);
    if (!err)
        return watch(net, line.fd, EPOLLRDHUP);
    inet_ntop(AF_INET, &address->sin_addr, text, sizeof(text));
    return dw_fail(-EHOSTUNREACH,
                   "cannot reach rank %d on %s at %s, for %s on %s (%s); check the firewall, or "
                   "set DOWEL_INTERFACE",
                   net->watched, dw_layout_host(net->layout, net->watched), text,
                   dw_net_provider(net), net->interface.name, strerror(-err));
}

int dw_net_open(struct dw_boot *boot, const struct dw_layout *layout, struct dowel_pool *pool,
                bool crowded, int err, struct dw_net **opened)
{
    struct contact *const all = layout->gathered;
    struct dw_net *const net = create(boot, layout);
    struct contact own = {.err = err};

    *opened = net;
    if (!err && net) {
        net->shared_pool = pool;
        net->crowded = crowded;
        own.err = prepare(net, &own);
    } else if (!err) {
        own.err = dw_fail_alloc("the network");
    }
    err = swap_contacts(boot, layout, &own, all);
    if (!err && net) {
        own.err = add_peers(net, all);
        if (!own.err)
            own.err = hold_first_line(net);
        err = swap_contacts(boot, layout, &own, all);
    }
    return err;
}

int dw_net_start(struct dw_net *net)
{
    dw_net_glance(net);

    const int err = dw_helper_create("dowel-net", dw_net_help, net, &net->helper);

    net->started = !err;
    dw_net_look_away(net);
    return err;
}

void dw_net_expect_departures(struct dw_net *net)
{
    dw_net_enter(net);
    net->departing = true;
    net->timeout_s = (uint32_t)dw_min(net->timeout_s, DEPARTURE_TIMEOUT_S);
    dw_net_leave(net);
}

static bool all_sent(void *ctx)
{
    const struct dw_net *const net = ctx;

    for (struct dw_link *link = net->busy.next; link != &net->busy; link = link->next)
        if (!DW_CONTAINER(link, struct dw_peer, busy)->fate)
            return false;
    return true;
}

void dw_net_stop(struct dw_net *net)
{
    if (net->started) {
        dw_net_enter(net);
        dw_net_wait(net, all_sent, net, LINGER, true);
        net->stopping = true;
        dw_net_leave(net);
        dw_net_kick(net);
        pthread_join(net->helper, NULL);
        dw_endpoint_drain(&net->endpoint);
    }
    dw_endpoint_halt(&net->endpoint);
    dw_vital_close(net->listener);
    while (!dw_list_empty(&net->exposures))
        dw_net_hide(net, DW_CONTAINER(net->exposures.next, struct dw_exposure, link));
    dw_endpoint_halt(&net->endpoint);
}

void dw_net_free(struct dw_net *net)
{
    for (struct dw_peer *peer = net->peers; peer < net->peers + net->size; peer++) {
        for (struct dw_early *early; (early = peer->early); free(early))
            peer->early = early->next;
    }
    if (net->cache)
        dowel_cache_destroy(net->cache);
    if (net->buffers)
        dw_pool_destroy(net->buffers);
    if (net->domain)
        dowel_domain_destroy(net->domain);
    dw_endpoint_close(&net->endpoint);
    dw_close(&net->line);
    dw_close(&net->kick);
    dw_close(&net->epoll);
    pthread_mutex_destroy(&net->lock);
    free(net->ports);
    free(net);
}
