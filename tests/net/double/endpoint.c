/* Completion queues, endpoints and transfers. Their caller makes one call at a time. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "inside.h"

enum { HELD_ONE_IN = 3, HELD_NS = 20000 };

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static ssize_t forward(const struct endpoint *endpoint, uint64_t kind, struct fi_msg_rma msg,
                       uint64_t flags)
{
    const struct fi_msg plain = {msg.msg_iov, NULL, 1, msg.addr, msg.context, 0};

    msg.desc = NULL;
    if (kind == FI_SEND)
        return fi_sendmsg(endpoint->real, &plain, flags);
    if (kind == FI_RECV)
        return fi_recvmsg(endpoint->real, &plain, flags);
    return (kind == FI_READ ? fi_readmsg : fi_writemsg)(endpoint->real, &msg, flags);
}

static void release_held(struct endpoint *endpoint)
{
    struct held *const held = &endpoint->held;

    if (!held->kind || held->err || now_ns() < held->until)
        return;

    const ssize_t err = forward(endpoint, held->kind, held->msg, held->flags);

    if (err == -FI_EAGAIN)
        return;
    eventfd_read(endpoint->queue->held_fd, &(eventfd_t){0});
    held->err = (int)-err;
    if (!err)
        held->kind = 0;
}

/* Only towards a peer that has a connection. Under FI_ASYNC_IOV the vectors stay the caller's. */
static bool hold(struct endpoint *endpoint, uint64_t kind, const struct fi_msg_rma *msg,
                 uint64_t flags)
{
    struct held *const held = &endpoint->held;

    if (!endpoint->domain->card->reorders || !(kind & (FI_SEND | FI_WRITE)) || held->kind ||
        msg->addr != endpoint->last_peer || ++endpoint->turn % HELD_ONE_IN)
        return false;
    *held = (struct held){kind, flags, *msg, .local = *msg->msg_iov, .until = now_ns() + HELD_NS};
    eventfd_write(endpoint->queue->held_fd, 1);
    if (endpoint->domain->card->mode & FI_ASYNC_IOV)
        return true;
    held->msg.msg_iov = &held->local;
    if (kind == FI_WRITE) {
        held->remote = *msg->rma_iov;
        held->msg.rma_iov = &held->remote;
    }
    return true;
}

static void check_buffer(const struct domain *domain, uint64_t kind, const struct fi_msg_rma *msg)
{
    const struct region *const region = msg->desc ? *msg->desc : NULL;
    const char *const start = msg->msg_iov->iov_base;
    const size_t len = msg->msg_iov->iov_len;
    const bool hybrid = domain->hybrid && region && (kind & (FI_READ | FI_WRITE));

    if (hybrid || (domain->card->mr_mode & FI_MR_LOCAL)) {
        REQUIRE(region && region->domain == domain, "a buffer has no descriptor");
        REQUIRE(start >= region->start && start + len <= region->start + region->len,
                "a buffer is outside its registration");
        REQUIRE(region->access & kind, "a registration lacks a right");
    } else if (domain->card->maps_by_itself && (!domain->cached || (kind & (FI_READ | FI_WRITE)))) {
        /* Its cache is taken to hold the buffers of messages, and no others. */
        count_pin(len);
    }
}

static ssize_t transfer(struct fid_ep *fid, uint64_t kind, const struct fi_msg_rma *msg,
                        uint64_t flags)
{
    struct endpoint *const endpoint = (void *)fid;
    const struct card *const card = endpoint->domain->card;
    const size_t len = msg->msg_iov->iov_len;

    REQUIRE(msg->iov_count == 1 && msg->context, "a transfer has several vectors, or no context");
    if (kind == FI_SEND && card->longest_send && len > card->longest_send)
        return -FI_EINVAL;
    if (kind == FI_SEND && card->needs_eq && !endpoint->has_sent) {
        REQUIRE(endpoint->has_eq, "a handshake failed, and there is no event queue");
        double_counts.unread_events++;
    }
    endpoint->has_sent |= kind == FI_SEND;
    if (card->mode & FI_CONTEXT2)
        memset(msg->context, 0xa5, sizeof(struct fi_context2));
    check_buffer(endpoint->domain, kind, msg);
    if ((kind & (FI_READ | FI_WRITE)) && len > double_counts.longest_rma)
        double_counts.longest_rma = len;

    const ssize_t err = hold(endpoint, kind, msg, flags) ? 0 : forward(endpoint, kind, *msg, flags);

    if (!err && kind != FI_RECV)
        endpoint->last_peer = msg->addr;
    double_counts.sends += !err && kind == FI_SEND;
    return err;
}

static struct fi_msg_rma widen(const struct fi_msg *msg)
{
    return (struct fi_msg_rma){msg->msg_iov, msg->desc, msg->iov_count, msg->addr,
                               .context = msg->context};
}

static ssize_t send_message(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
    const struct fi_msg_rma wide = widen(msg);

    return transfer(fid, FI_SEND, &wide, flags);
}

static ssize_t receive_message(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
    const struct fi_msg_rma wide = widen(msg);

    return transfer(fid, FI_RECV, &wide, flags);
}

static ssize_t read_remote(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
    return transfer(fid, FI_READ, msg, flags);
}

static ssize_t write_remote(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
    return transfer(fid, FI_WRITE, msg, flags);
}

static int get_name(struct fid *fid, void *address, size_t *len)
{
    return fi_getname(&((struct endpoint *)fid)->real->fid, address, len);
}

static int bind_endpoint(struct fid *fid, struct fid *to, uint64_t flags)
{
    struct endpoint *const endpoint = (void *)fid;

    if (to->fclass == FI_CLASS_EQ) {
        endpoint->has_eq = true;
        return 0;
    }
    if (to->fclass == FI_CLASS_CQ) {
        endpoint->queue = (void *)to;
        endpoint->queue->endpoint = endpoint;
        to = &endpoint->queue->real->fid;
    }
    return fi_ep_bind(endpoint->real, to, flags);
}

static int control_endpoint(struct fid *fid, int command, void *arg)
{
    return fi_control(&((struct endpoint *)fid)->real->fid, command, arg);
}

static int close_endpoint(struct fid *fid)
{
    struct endpoint *const endpoint = (void *)fid;

    if (endpoint->regions)
        return -FI_EBUSY;
    if (endpoint->queue)
        endpoint->queue->endpoint = NULL;
    fi_close(&endpoint->real->fid);
    free(endpoint);
    return 0;
}

int open_endpoint(struct fid_domain *fid, struct fi_info *info, struct fid_ep **ep, void *context)
{
    static struct fi_ops ops = {sizeof(ops), close_endpoint, bind_endpoint,
                                .control = control_endpoint};
    static struct fi_ops_cm cm = {sizeof(cm), .getname = get_name};
    static struct fi_ops_msg msg = {sizeof(msg), .recvmsg = receive_message,
                                    .sendmsg = send_message};
    static struct fi_ops_rma rma = {sizeof(rma), .readmsg = read_remote, .writemsg = write_remote};
    struct domain *const domain = (void *)fid;
    struct fi_info *const carrier = carrier_of(domain->card);
    struct endpoint *const endpoint = malloc(sizeof(*endpoint));

    REQUIRE(endpoint, "no memory");
    REQUIRE(!domain->card->under_rxm || domain->card->lacks_srq || shares_receives(),
            "rxm would crash on a connection that ends with messages unread");
    double_counts.shares_receives = shares_receives();
    *endpoint =
        (struct endpoint){{{FI_CLASS_EP, context, &ops}, .cm = &cm, .msg = &msg, .rma = &rma},
                          .domain = domain,
                          .last_peer = FI_ADDR_NOTAVAIL};
    carrier->tx_attr->size = info->tx_attr->size;
    carrier->rx_attr->size = info->rx_attr->size;
    REQUIRE(!fi_endpoint(domain->real, carrier, &endpoint->real, NULL), "no endpoint");
    real.freeinfo(carrier);
    *ep = &endpoint->fid;
    return 0;
}

static bool held_failed(const struct queue *queue)
{
    return queue->endpoint && queue->endpoint->held.kind && queue->endpoint->held.err;
}

static ssize_t read_carrier(const struct queue *queue, void *buf, size_t count)
{
    pthread_mutex_lock(&queue->domain->keys);

    const ssize_t result = fi_cq_read(queue->real, buf, count);

    pthread_mutex_unlock(&queue->domain->keys);
    return result;
}

static ssize_t read_queue(struct fid_cq *fid, void *buf, size_t count)
{
    const struct queue *const queue = (void *)fid;

    double_counts.polls++;
    if (queue->endpoint)
        release_held(queue->endpoint);
    return held_failed(queue) ? -FI_EAVAIL : read_carrier(queue, buf, count);
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    const struct queue *const queue = (void *)fid;

    if (!held_failed(queue))
        return fi_cq_readerr(queue->real, entry, flags);
    entry->op_context = queue->endpoint->held.msg.context;
    entry->err = queue->endpoint->held.err;
    queue->endpoint->held.kind = 0;
    return 1;
}

static int control_queue(struct fid *fid, int command, void *arg)
{
    const struct queue *const queue = (void *)fid;

    if (command != FI_GETWAIT || queue->domain->card->wait == HAS_NO_FD)
        return -FI_ENOSYS;
    *(int *)arg = queue->fd;
    return 0;
}

int try_wait(struct fid_fabric *fid, struct fid **fids, int count)
{
    const struct queue *const queue = (void *)*fids;
    struct fi_cq_msg_entry entry;

    REQUIRE(fid && count == 1, "a wait on several queues");
    return read_carrier(queue, &entry, 0) == -FI_EAGAIN && !held_failed(queue) ? 0 : -FI_EAGAIN;
}

static void watch(const struct queue *queue, int fd)
{
    REQUIRE(!epoll_ctl(queue->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}),
            "cannot watch a descriptor");
}

static void watch_traffic(struct queue *queue)
{
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    int fd = -1;

    REQUIRE(!fi_cq_open(queue->domain->real, &attr, &queue->idle, NULL) &&
                !fi_control(&queue->idle->fid, FI_GETWAIT, &fd),
            "no descriptor");
    watch(queue, fd);
    watch(queue, queue->held_fd);
}

static int close_queue(struct fid *fid)
{
    struct queue *const queue = (void *)fid;

    REQUIRE(!queue->endpoint, "a queue closes before its endpoint");
    close(queue->fd);
    close(queue->held_fd);
    if (queue->idle)
        fi_close(&queue->idle->fid);
    fi_close(&queue->real->fid);
    free(queue);
    return 0;
}

int open_queue(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **cq, void *context)
{
    static struct fi_ops ops = {sizeof(ops), close_queue, .control = control_queue};
    static struct fi_ops_cq cq_ops = {sizeof(cq_ops), read_queue, .readerr = read_error};
    struct domain *const domain = (void *)fid;
    const struct card *const card = domain->card;
    struct fi_cq_attr inner = *attr;

    REQUIRE(!attr->size || attr->size >= card->least_cq, "a short queue would overflow");
    if (card->wait == REFUSES_FD && attr->wait_obj != FI_WAIT_NONE)
        return -FI_ENOSYS;
    inner.wait_obj = FI_WAIT_NONE;

    struct queue *const queue = malloc(sizeof(*queue));

    REQUIRE(queue, "no memory");
    *queue = (struct queue){{{FI_CLASS_CQ, context, &ops}, &cq_ops},
                            .domain = domain,
                            .fd = epoll_create1(0),
                            .held_fd = eventfd(0, EFD_NONBLOCK)};
    if (card->wait == WAKES)
        watch_traffic(queue);
    REQUIRE(!fi_cq_open(domain->real, &inner, &queue->real, NULL), "no queue");
    *cq = &queue->fid;
    return 0;
}
