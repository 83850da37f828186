#ifndef TESTS_NET_DOUBLE_INSIDE_H
#define TESTS_NET_DOUBLE_INSIDE_H

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "double.h"

#define REQUIRE(condition, what)                                 \
    do {                                                         \
        if (!(condition)) {                                      \
            fprintf(stderr, "libfabric's double: %s\n", (what)); \
            abort();                                             \
        }                                                        \
    } while (0)

enum wait { WAKES, REFUSES_FD, HAS_NO_FD, FD_IS_SILENT };

struct card {
    const char *kind; /* In DOWEL_TEST_CARDS. */
    const char *provider;
    const char *fabric;
    const char *domain;
    const char *link;
    uint64_t mode;
    size_t gigabits;
    size_t longest_send; /* Whatever max_msg_size says; or 0. */
    size_t least_cq;
    uint32_t least_api;
    int mr_mode;
    enum wait wait;
    bool has_ip;
    bool is_down;
    bool refuses;
    bool reorders;
    bool needs_eq;
    bool needs_monitor;
    bool maps_by_itself; /* Unless hybrid descriptors are on, and then for messages. */
    bool under_rxm;
    bool lacks_srq;
};

struct domain {
    struct fid_domain fid;
    struct fid_domain *real;
    const struct card *card;
    /* A card's keys may change while its queue is read, and the carrier's may not. */
    pthread_mutex_t keys;
    _Atomic int regions;
    _Atomic uint64_t last_key;
    bool hybrid;
    bool cached; /* libfabric's own cache of registrations is on. */
};

struct region {
    struct fid_mr fid;
    struct fid_mr *real;
    struct domain *domain;
    struct endpoint *endpoint;
    const char *start;
    size_t len;
    uint64_t access;
};

struct queue {
    struct fid_cq fid;
    struct fid_cq *real;
    struct domain *domain;
    struct endpoint *endpoint;
    /* It gets no completions, so its descriptor shows only the sockets' traffic. */
    struct fid_cq *idle;
    int fd;      /* An epoll instance, with that descriptor and the next, or with none. */
    int held_fd; /* Readable while a transfer is held. */
};

/* A send or a write that later ones overtake. */
struct held {
    uint64_t kind; /* FI_SEND, FI_WRITE, or 0 for none. */
    uint64_t flags;
    struct fi_msg_rma msg;
    struct iovec local;
    struct fi_rma_iov remote;
    int64_t until;
    int err;
};

struct endpoint {
    struct fid_ep fid;
    struct fid_ep *real;
    struct domain *domain;
    struct queue *queue;
    _Atomic int regions;
    bool has_eq;
    bool has_sent;
    fi_addr_t last_peer;
    unsigned turn;
    struct held held;
};

extern struct double_counts double_counts;

/* The real library's. */
extern struct real {
    int (*getinfo)(uint32_t, const char *, const char *, uint64_t, const struct fi_info *,
                   struct fi_info **);
    void (*freeinfo)(struct fi_info *);
    struct fi_info *(*dupinfo)(const struct fi_info *);
    int (*fabric)(struct fi_fabric_attr *, struct fid_fabric **, void *);
    const char *(*strerror)(int);
    uint32_t (*version)(void);
} real;

/* offers.c */
const struct card *card_named(const char *fabric, const char *domain);
/* The real offer under a card, which may be NULL. */
struct fi_info *carrier_of(const struct card *card);
bool shares_receives(void);
/* As libfabric found the environment when it was first asked. */
extern bool monitor_disabled;
extern bool cache_disabled;

/* domain.c */
int open_fabric(struct fid_fabric **opened);
void count_pin(size_t len);

/* endpoint.c */
int open_queue(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **cq, void *context);
int try_wait(struct fid_fabric *fid, struct fid **fids, int count);
int open_endpoint(struct fid_domain *fid, struct fi_info *info, struct fid_ep **ep, void *context);

#endif
