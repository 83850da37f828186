/* Each rank publishes its addresses, and listens at them. Unless nobody has a choice, each then
 * finds out from which of its own it can reach the next host and the one before, and publishes
 * that. All prefer a subnet that is left on every rank. */
#include "job/discover.h"

#include <stdio.h>
#include <string.h>

#include "job/exchange.h"
#include "net/keepalive.h"
#include "net/reach.h"
#include "util/error.h"
#include "util/hash.h"

/* What a rank publishes. */
struct listing {
    uint32_t host[2]; /* The same for ranks that have the same interfaces. */
    uint32_t token;
    uint32_t usable; /* A bit for each address. */
    uint16_t port;
    uint8_t count;
    uint8_t packed[DW_EXCHANGE_MAX - 19]; /* For each, its prefix, and then 4 or 16 bytes. */
};

_Static_assert(sizeof(struct listing) <= DW_EXCHANGE_MAX, "a listing must fit in one exchange");

/* In place of a prefix, V4 and the bits of 32. */
enum { V4 = 192, V4_BYTES = 4, V4_BITS_BEFORE = 96 };

static void pack(struct listing *listing, const struct dw_interface *interface)
{
    size_t at = 0;

    for (; listing->count < interface->count; listing->count++) {
        const struct dw_candidate *const candidate = &interface->candidates[listing->count];
        const bool v4 = dw_ip_is_v4(&candidate->ip);
        const size_t len = v4 ? V4_BYTES : sizeof(candidate->ip);

        if (at + 1 + len > sizeof(listing->packed))
            break;
        listing->packed[at] = (uint8_t)(candidate->prefix + (v4 ? V4 - V4_BITS_BEFORE : 0));
        memcpy(listing->packed + at + 1, candidate->ip.bytes + sizeof(candidate->ip) - len, len);
        listing->usable |= 1U << listing->count;
        at += 1 + len;
    }
}

static const struct listing *listing_of(const struct dw_job *job, int rank)
{
    return dw_job_exchanged(job, rank);
}

/* The usable ones. */
static void unpack(const struct listing *listing, struct dw_addresses *addresses)
{
    addresses->count = 0;
    addresses->port = listing->port;
    addresses->token = listing->token;
    for (size_t i = 0, at = 0; i < dw_min(listing->count, DW_CANDIDATES_MAX); i++) {
        struct dw_candidate *const candidate = &addresses->candidates[addresses->count];
        const bool v4 = at < sizeof(listing->packed) && listing->packed[at] >= V4;
        const size_t len = v4 ? V4_BYTES : sizeof(candidate->ip);

        if (at + 1 + len > sizeof(listing->packed))
            break;
        candidate->ip = dw_ip_any(true);
        candidate->prefix = listing->packed[at] - (v4 ? V4 - V4_BITS_BEFORE : 0);
        memcpy(candidate->ip.bytes + sizeof(candidate->ip) - len, listing->packed + at + 1, len);
        addresses->count += (int)(listing->usable >> i & 1);
        at += 1 + len;
    }
}

static bool on_own_host(const struct dw_job *job, int rank)
{
    return memcmp(listing_of(job, rank)->host, listing_of(job, job->boot.rank)->host,
                  sizeof(listing_of(job, rank)->host)) == 0;
}

/* The nearest rank of another host, going up (1) or down (-1); or this one. */
static int neighbour(const struct dw_job *job, int step)
{
    int rank = job->boot.rank;

    do
        rank = (rank + step + job->boot.size) % job->boot.size;
    while (rank != job->boot.rank && on_own_host(job, rank));
    return rank;
}

static bool anybody_has_a_choice(const struct dw_job *job)
{
    bool choice = false;

    for (int rank = 0; rank < job->boot.size; rank++)
        choice |= listing_of(job, rank)->count > 1;
    return choice && neighbour(job, 1) != job->boot.rank;
}

/* An address that another host has too, as docker0's is, cannot stand for this one. */
static uint32_t unshared(const struct dw_job *job, const struct dw_addresses *own)
{
    uint32_t usable = listing_of(job, job->boot.rank)->usable;
    struct dw_addresses other;

    for (int rank = 0; rank < job->boot.size; rank++) {
        if (on_own_host(job, rank))
            continue;
        unpack(listing_of(job, rank), &other);
        for (int i = 0; i < own->count; i++)
            for (int j = 0; j < other.count; j++)
                if (dw_ip_equal(&own->candidates[i].ip, &other.candidates[j].ip))
                    usable &= ~(1U << i);
    }
    return usable;
}

enum { LIST_MAX = 100 };

static const char *list(const struct dw_addresses *addresses, char text[LIST_MAX])
{
    char ip[INET6_ADDRSTRLEN];

    text[0] = '\0';
    for (int i = 0; i < addresses->count; i++)
        snprintf(text + strlen(text), LIST_MAX - strlen(text), "%s%s", i ? ", " : "",
                 dw_ip_format(&addresses->candidates[i].ip, ip));
    return text;
}

/* Narrows *usable. */
static int try_addresses(const struct dw_job *job, uint64_t timeout, uint32_t *usable)
{
    const int up = neighbour(job, 1);
    const int down = neighbour(job, -1);
    const bool twice = memcmp(listing_of(job, up)->host, listing_of(job, down)->host,
                              sizeof(listing_of(job, up)->host)) != 0;
    struct dw_addresses own;
    struct dw_addresses other;
    char from[LIST_MAX];
    char to[LIST_MAX];

    unpack(listing_of(job, job->boot.rank), &own);
    *usable = unshared(job, &own);
    if (!*usable)
        return dw_fail(-EHOSTUNREACH,
                       "other hosts have the same addresses as this one (%s); give it one of its "
                       "own, or set DOWEL_INTERFACE",
                       list(&own, from));
    for (int side = 0; side <= twice; side++) {
        const int rank = side ? down : up;

        unpack(listing_of(job, rank), &other);

        const int err = dw_reach(&own, &other, timeout, usable);

        if (err)
            return dw_fail(-EHOSTUNREACH,
                           "cannot reach rank %d on %s at %s, from %s (%s); check the firewall, "
                           "or set DOWEL_INTERFACE",
                           rank, dw_layout_host(&job->layout, rank), list(&other, to),
                           list(&own, from), strerror(-err));
    }
    return 0;
}

static bool all_have(const struct dw_job *job, const struct dw_candidate *like, bool same_subnet)
{
    struct dw_addresses addresses;
    bool found = true;

    for (int rank = 0; found && rank < job->boot.size; rank++) {
        unpack(listing_of(job, rank), &addresses);
        found = false;
        for (int i = 0; i < addresses.count; i++)
            found |= same_subnet
                         ? dw_candidate_covers(like, &addresses.candidates[i].ip)
                         : dw_ip_is_v4(&like->ip) == dw_ip_is_v4(&addresses.candidates[i].ip);
    }
    return found;
}

/* Rank 0's first address in whose subnet all have one; or else, across routers, of whose family. */
static int choose_model(const struct dw_job *job, struct dw_candidate *model)
{
    struct dw_addresses first;

    unpack(listing_of(job, 0), &first);
    for (int same_subnet = 1; same_subnet >= 0; same_subnet--) {
        for (int i = 0; i < first.count; i++) {
            *model = first.candidates[i];
            if (all_have(job, model, same_subnet))
                return 0;
        }
    }
    return dw_fail(-EHOSTUNREACH, "some hosts are reached only by IPv4, and some only by IPv6; "
                                  "give all an address of one kind");
}

/* The first in the model's subnet, or else the most like it. */
static void choose(const struct dw_candidate *model, uint32_t usable,
                   struct dw_interface *interface)
{
    int best = -1;

    for (int i = 0; i < interface->count; i++) {
        const struct dw_ip *const ip = &interface->candidates[i].ip;
        const int likeness =
            dw_candidate_covers(model, ip) ? 128 : dw_ip_common_bits(&model->ip, ip);

        if (usable >> i & 1 && dw_ip_is_v4(ip) == dw_ip_is_v4(&model->ip) && likeness > best) {
            best = likeness;
            interface->chosen = i;
        }
    }
}

static int fill_listing(const struct dw_job *job, const struct dw_interface *interface,
                        struct dw_listener *listener, struct listing *listing)
{
    struct dw_location where = job->layout.peers[job->boot.rank].where;
    struct dw_keepalive_address address = {.ip = interface->candidates->ip};
    bool v4 = true;

    /* One network namespace may have several host names. */
    if (where.machine)
        memset(where.host, 0, sizeof(where.host));

    const uint64_t host = dw_hash(&where, sizeof(where));

    memcpy(listing->host, &host, sizeof(host));
    pack(listing, interface);
    for (int i = 0; i < interface->count; i++)
        v4 &= dw_ip_is_v4(&interface->candidates[i].ip);
    if (interface->count > 1)
        address.ip = dw_ip_any(v4);

    const int err = dw_listener_open(listener, &address);

    listing->port = address.port;
    listing->token = address.token;
    return err;
}

int dw_job_discover(struct dw_job *job, int err, struct dw_interface *interface)
{
    struct dw_listener listener = {0};
    struct listing listing = {0};
    struct dw_candidate model;
    uint64_t timeout = 0;

    if (!err)
        err = dw_net_read_timeout(&timeout);
    if (!err)
        err = dw_interface_choose(false, interface);
    if (!err)
        err = fill_listing(job, interface, &listener, &listing);
    err = dw_job_exchange(job, err, &listing, sizeof(listing));

    const bool tries = !err && anybody_has_a_choice(job);

    if (tries)
        err = dw_job_exchange(job, try_addresses(job, timeout, &listing.usable), &listing,
                              sizeof(listing));
    dw_listener_close(&listener);
    if (err || !tries)
        return err;
    err = choose_model(job, &model);
    if (!err)
        choose(&model, listing.usable, interface);
    return err;
}
