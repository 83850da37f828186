/* Networks of net/listen.h, whose first port echoes. */
#ifndef TESTS_NET_LISTENER_H
#define TESTS_NET_LISTENER_H

#include "echo.h"
#include "net/peers/peers.h"

static const struct dw_credential good = {{1, 2, 3, 4}};

struct listener {
    struct dw_net *net;
    struct dw_contact contact;
    bool holds_lost;
    _Atomic int admitted;
    _Atomic int lost;
    _Atomic int last_lost;
};

static inline int admit_good(void *ctx, const struct dw_credential *credential)
{
    struct listener *const listener = ctx;
    const bool is_good = memcmp(credential, &good, sizeof(good)) == 0;

    listener->admitted += is_good;
    return is_good ? 0 : -ESTALE;
}

static inline void count_loss(void *ctx, int peer)
{
    struct listener *const listener = ctx;

    if (listener->holds_lost)
        dw_net_hold(listener->net, peer);
    listener->last_lost = peer;
    listener->lost++;
}

static inline void start_listener(struct listener *listener, bool network, uint64_t timeout)
{
    const struct dw_listen_config config = {.network = network,
                                            .fabric_only = true,
                                            .timeout = timeout,
                                            .ctx = listener,
                                            .admit = admit_good,
                                            .lost = count_loss};

    OK(dw_net_listen(&config, &listener->contact, &listener->net));
    EXPECT_EQ(open_echo(listener->net), DW_FIRST_PORT);
}

static inline void end_listener(const struct listener *listener)
{
    dw_net_stop(listener->net);
    dw_net_free(listener->net);
}

/* Held, and known to work. */
static inline int dial(const struct listener *listener, const struct dw_contact *contact)
{
    int peer;

    OK(dw_net_dial(listener->net, contact, &good, &peer));
    OK(echo(listener->net, peer, DW_FIRST_PORT, 100));
    return peer;
}

static inline int sessions_in_use(const struct listener *listener)
{
    int count = 0;

    dw_net_lock(listener->net);
    for (int id = 1; id < listener->net->npeers; id++)
        count += listener->net->peers->sessions[id].used;
    dw_net_unlock(listener->net);
    return count;
}

static inline int descriptors(void)
{
    return count_entries("/proc/self/fd");
}

#endif
