#include "share/endpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "cache/mappings.h"
#include "gmem/lifecycle.h"
#include "gmem/part/device.h"
#include "gmem/table.h"
#include "job/alone.h"
#include "os/fd.h"
#include "share/share.h"
#include "util/opts.h"
#include "util/setting.h"

#define LONGEST_TIMEOUT_MS ((uint64_t)1000000 * 1000)

int dw_endpoint_check(const struct dowel_endpoint *endpoint)
{
    return endpoint ? dw_team_check(endpoint->team) : dw_fail_null("endpoint");
}

int dw_endpoint_new_gmem(struct dowel_endpoint *endpoint, struct dowel_team *team,
                         struct dw_sharing *sharing, const struct dw_port_ops *ops, void *context,
                         char *bytes, struct dowel_gmem **gmem)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts),
                                         .name = team == endpoint->team ? "share" : "opened share",
                                         .flags = endpoint->gmem_flags | DOWEL_GMEM_NO_LOCKS};
    int err = dw_gmem_new(team, &opts, gmem);

    if (err)
        return err;

    struct dowel_gmem *const made = *gmem;

    sharing->event_fd = &endpoint->event_fd;
    made->sharing = sharing;
    if (context) {
        made->context = context;
        made->flags |= DOWEL_GMEM_ON_DEVICE;
    }
    err = dw_table_prepare(made, 1);
    if (!err && made->context)
        err = dw_devices_attach(team, made->context, context ? bytes : NULL, &made->devices);
    if (!err && !(err = dw_remote_create(made, ops)))
        made->remote->no_locks = true;
    return err;
}

static void lose_peer(void *endpoint, int peer)
{
    dw_reader_lose(endpoint, peer);
    dw_share_imports_end(endpoint, peer);
}

static int check_opts(const struct dowel_endpoint_opts *opts)
{
    if (opts->flags & ~(uint32_t)DOWEL_ENDPOINT_NETWORK)
        return dw_fail(-EINVAL, "the flags %#x are not all DOWEL_ENDPOINT_*", opts->flags);
    if (opts->gmem_flags & ~(uint32_t)(DOWEL_GMEM_BORROW_SOURCES | DOWEL_GMEM_DEVICE_BUFFERS))
        return dw_fail(-EINVAL,
                       "gmem_flags is %#x, and takes only DOWEL_GMEM_BORROW_SOURCES and "
                       "DOWEL_GMEM_DEVICE_BUFFERS",
                       opts->gmem_flags);
    return 0;
}

static int start_network(struct dowel_endpoint *endpoint, const struct dowel_endpoint_opts *opts)
{
    const char *const transport = dw_setting_text("DOWEL_TRANSPORT");
    const bool network = opts->flags & DOWEL_ENDPOINT_NETWORK;
    const struct dw_listen_config config = {
        .network = network,
        .fabric_only = network && transport && dw_setting_is(transport, "fabric"),
        .timeout = dw_min(opts->timeout_ms, LONGEST_TIMEOUT_MS) * DW_MS,
        .pool = endpoint->team->job->pool,
        .ctx = endpoint,
        .admit = dw_reader_admit,
        .lost = lose_peer};
    int err = dw_net_listen(&config, &endpoint->contact, &endpoint->net);

    if (err)
        return err;
    endpoint->team->job->net = endpoint->net;
    endpoint->team->net = endpoint->net;
    err = dw_port_open(endpoint->net, &dw_lost_readers_ops, endpoint, &endpoint->port);
    if (!err)
        dw_port_enable(endpoint->net, endpoint->port, true);
    return err;
}

/* It has no memories. */
static void free_endpoint(struct dowel_endpoint *endpoint)
{
    int event_fd = endpoint->event_fd;

    dw_worker_stop(&endpoint->registrar);
    dw_worker_stop(&endpoint->closer);
    if (endpoint->team)
        dw_alone_close(endpoint->team);
    for (int peer = 0; endpoint->readers && peer < DW_PEERS_MAX; peer++)
        free(endpoint->readers[peer]);
    dw_close(&event_fd);
    dw_process_mark_destroy(&endpoint->mark);
    dw_mappings_close();
    dw_worker_destroy(&endpoint->registrar);
    dw_worker_destroy(&endpoint->closer);
    pthread_mutex_destroy(&endpoint->lock);
    free(endpoint->readers);
    free(endpoint->owners);
    free(endpoint);
}

static int create(const struct dowel_endpoint_opts *given, struct dowel_endpoint **created)
{
    struct dowel_endpoint_opts opts;
    int err = created ? dw_opts_copy(&opts, sizeof(opts), given) : dw_fail_null("endpoint");

    if (err || (err = check_opts(&opts)) || (err = dw_mappings_open()))
        return err;

    struct dowel_endpoint *const endpoint = malloc(sizeof(*endpoint));

    if (!endpoint) {
        dw_mappings_close();
        return dw_fail_alloc("an endpoint");
    }
    *endpoint =
        (struct dowel_endpoint){.gmem_flags = opts.gmem_flags,
                                .event_fd = DW_NO_EVENT_YET,
                                .readers = calloc(DW_PEERS_MAX, sizeof(struct dw_reader *)),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .owners = calloc(DW_PEERS_MAX, sizeof(struct dw_share_owner *))};
    dw_list_init(&endpoint->lost_readers);
    dw_list_init(&endpoint->memories);
    dw_worker_init(&endpoint->registrar, &endpoint->lock);
    dw_worker_init(&endpoint->closer, &endpoint->lock);
    dw_process_mark_create(&endpoint->mark);
    err = endpoint->readers && endpoint->owners ? dw_alone_open(&endpoint->team)
                                                : dw_fail_alloc("an endpoint");
    if (!err)
        err = start_network(endpoint, &opts);
    if (err)
        free_endpoint(endpoint);
    else
        *created = endpoint;
    return err;
}

int dowel_endpoint_create(const struct dowel_endpoint_opts *opts, struct dowel_endpoint **endpoint)
{
    DW_NO_CANCEL();
    return dw_report(__func__, create(opts, endpoint));
}

static int destroy(struct dowel_endpoint *endpoint)
{
    char message[DW_MESSAGE_MAX];

    while (!dw_list_empty(&endpoint->memories)) {
        const int err = dw_sharing_destroy(
            DW_CONTAINER(endpoint->memories.next, struct dowel_gmem, child.link));

        if (err == -EBUSY)
            return err;
        if (err) {
            endpoint->loss = err;
            snprintf(endpoint->loss_message, DW_MESSAGE_MAX, "%s", dowel_last_error());
        }
    }

    const int loss = endpoint->loss;

    memcpy(message, endpoint->loss_message, sizeof(message));
    free_endpoint(endpoint);
    return loss ? dw_fail(loss, "%s", message) : 0;
}

int dowel_endpoint_destroy(struct dowel_endpoint *endpoint)
{
    DW_NO_CANCEL();
    const int err = dw_endpoint_check(endpoint);

    return dw_report(__func__, err ? err : destroy(endpoint));
}

/* With the lock. */
static int open_event_fd(struct dowel_endpoint *endpoint)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (fd < 0 || !dw_fd_lift(&fd)) {
        const int err = dw_fail_errno("cannot create the descriptor");

        dw_close(&fd);
        return err;
    }
    if (atomic_exchange(&endpoint->event_fd, fd) == DW_EVENT_MISSED)
        dw_event_fd_raise(&endpoint->event_fd);
    return fd;
}

int dowel_endpoint_fd(struct dowel_endpoint *endpoint)
{
    DW_NO_CANCEL();
    int result = dw_endpoint_check(endpoint);

    if (result)
        return dw_report(__func__, result);
    pthread_mutex_lock(&endpoint->lock);
    result = endpoint->event_fd < 0 ? open_event_fd(endpoint) : endpoint->event_fd;
    pthread_mutex_unlock(&endpoint->lock);
    return dw_report(__func__, result);
}
