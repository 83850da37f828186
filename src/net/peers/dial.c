/* Calling another network. The caller's thread makes the handshake, without the lock. */
#include <inttypes.h>
#include <stdio.h>

#include "net/peers/peers.h"
#include "os/fd.h"
#include "os/unix.h"

/* A caller is hung up on by a process that is not the owner, and by an owner that has too many. */
enum { HANG_UPS = 7 };

/* Of the owner's addresses, in a message. */
enum { LISTED = 4 };

/* How long the other addresses have once one has refused. */
#define AFTER_REFUSAL DW_SECOND

struct call {
    struct dw_net *net;
    struct dw_contact to;
    struct dw_hello hello;
    struct dw_welcome welcome;
    struct dw_peer *peer;
    struct dw_clofork *socket;
    uint64_t deadline;
    uint64_t patience;                /* For the provider's first round trip. */
    uint8_t hang_ups[DW_CONTACT_IPS]; /* At each address; the first also counts for the socket. */
};

static int fail_ended(const struct call *call)
{
    return dw_fail(-ECONNRESET, "the owner on %s has died, or destroyed its endpoint",
                   call->to.host);
}

static int fail_silent(const struct call *call)
{
    return dw_fail(-ETIMEDOUT,
                   "the owner on %s did not answer within %" PRIu64 " ms; is it stopped?",
                   call->to.host, call->net->timeout / DW_MS);
}

static int await_input(const struct call *call)
{
    struct pollfd socket = {.fd = call->socket->fd, .events = POLLIN};

    return dw_poll(&socket, 1, call->deadline) ? fail_silent(call) : 0;
}

/* -EAGAIN asks for another try. */
static int shake_hands(struct call *call)
{
    int err = 0;
    bool open = send(call->socket->fd, &call->hello, sizeof(call->hello), MSG_NOSIGNAL) ==
                sizeof(call->hello);

    for (size_t len = 0; open && len < sizeof(call->welcome) && !(err = await_input(call));) {
        const ssize_t got =
            recv(call->socket->fd, (char *)&call->welcome + len, sizeof(call->welcome) - len, 0);

        len += got > 0 ? (size_t)got : 0;
        open = got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
    }
    if (err || open)
        return err ? err : dw_welcome_check(&call->welcome, &call->to);
    return -EAGAIN;
}

static int back_off(uint8_t *hang_ups)
{
    dw_sleep(DW_MS << (*hang_ups)++);
    return -EAGAIN;
}

static int take_socket(struct call *call)
{
    const int fd = dw_clofork_release(call->socket);

    call->socket = NULL;
    return fd;
}

static int fail_unlinked(const struct call *call)
{
    return dw_fail(-EMFILE,
                   "this process or the owner on %s is out of descriptors or memory; raise "
                   "`ulimit -n` or `ulimit -f`",
                   call->to.host);
}

static int call_locally(struct call *call)
{
    struct dw_net *const net = call->net;
    struct dw_peer *const peer = call->peer;
    int fd;
    int err = *call->hang_ups < HANG_UPS ? dw_unix_connect(call->to.socket, call->deadline, &fd)
                                         : -ECONNRESET;

    if (err == -EACCES)
        return dw_fail(-EACCES, "the owner is another user's; both endpoints then need "
                                "DOWEL_ENDPOINT_NETWORK");
    if (err)
        return err == -ECONNRESET ? fail_ended(call) : err == -ETIMEDOUT ? fail_silent(call) : err;
    /* The rings follow the welcome. */
    if ((err = dw_clofork_keep(fd, &call->socket)) || (err = shake_hands(call)) ||
        (err = await_input(call)))
        return err == -EAGAIN ? back_off(call->hang_ups) : err;
    dw_net_lock(net);
    dw_session_meet(net, peer, &call->welcome.owner);
    err = dw_session_link(net, peer, take_socket(call), false);
    if (!err)
        dw_link_check_socket(net, peer->link);
    if (!err && peer->state)
        err = peer->state == DW_DIED ? fail_ended(call) : fail_unlinked(call);
    dw_net_release(net);
    return err;
}

/* Another host's bridge for containers may have the address of this one's. */
static bool may_lead_there(const struct call *call, const struct dw_ip *ip)
{
    const struct dw_net *const net = call->net;

    if (dw_ip_is_v4(ip) != dw_ip_is_v4(&net->addresses->keepalive.ip) || dw_ip_is_any(ip))
        return false;
    if (call->to.place == net->peers->contact.place)
        return true;
    return !dw_interface_has(&net->interface, ip) && !dw_ip_is_loopback(ip);
}

/* A descriptor, or -errno with no message. Among several addresses the route picks the source, as
 * it will for the provider. */
static int begin_connection(const struct dw_net *net, const struct dw_keepalive_address *to)
{
    int fd = dw_keepalive_connect(&net->addresses->keepalive.ip, to, 3600);

    if (fd < 0 || dw_peers_may_use(net, fd))
        return fd;
    dw_close(&fd);
    return -ENETUNREACH;
}

static void list_addresses(const struct dw_contact *contact, char *list, size_t len)
{
    char text[INET6_ADDRSTRLEN];
    size_t used = 0;

    for (size_t i = 0; i < contact->nips && i < LISTED; i++)
        used += (size_t)snprintf(list + used, len - used, "%s%s", i ? ", " : "",
                                 dw_ip_format(&contact->ips[i], text));
    if (contact->nips > LISTED)
        snprintf(list + used, len - used, " and %d more", contact->nips - LISTED);
}

static int fail_unreachable(const struct call *call, int err)
{
    const bool v4 = dw_ip_is_v4(call->to.ips);
    char list[(LISTED + 1) * (INET6_ADDRSTRLEN + 2)];

    if (err == -EMFILE || err == -ENFILE)
        return dw_fail(-EMFILE, "this process is out of descriptors; raise `ulimit -n`");
    list_addresses(&call->to, list, sizeof(list));
    if (v4 != dw_ip_is_v4(&call->net->addresses->keepalive.ip))
        return dw_fail(-EHOSTUNREACH,
                       "the owner on %s offers only IPv%d (%s), and this endpoint uses only IPv%d; "
                       "set DOWEL_INTERFACE on both, to ::/0 for IPv6 or to 0.0.0.0/0 for IPv4",
                       call->to.host, v4 ? 4 : 6, list, v4 ? 6 : 4);
    return dw_fail(-EHOSTUNREACH,
                   "cannot reach the owner on %s at port %u of %s (%s); check the firewall, or set "
                   "DOWEL_INTERFACE on both; the owner offers only %s",
                   call->to.host, call->to.port, list, strerror(-err),
                   v4 ? "IPv4, and the value ::/0 chooses IPv6"
                      : "IPv6, and the value 0.0.0.0/0 chooses IPv4");
}

struct race {
    struct dw_clofork *sockets[DW_CONTACT_IPS];
    struct pollfd polls[DW_CONTACT_IPS]; /* For output until the challenge has gone. */
    int err;                             /* The most telling. */
    bool refused;
};

static void note_failure(struct race *race, int err)
{
    race->refused |= err == -ECONNREFUSED || err == -ECONNRESET;
    race->err = race->err == -EMFILE ? race->err : err;
}

static void start_race(const struct call *call, struct race *race)
{
    *race = (struct race){.err = -ENETUNREACH};
    for (size_t i = 0; i < call->to.nips; i++) {
        const struct dw_keepalive_address to = {.ip = call->to.ips[i], .port = call->to.port};
        const int fd = call->hang_ups[i] >= HANG_UPS  ? -ECONNREFUSED
                       : may_lead_there(call, &to.ip) ? begin_connection(call->net, &to)
                                                      : race->err;
        const int err = fd < 0 ? fd : dw_clofork_keep(fd, &race->sockets[i]);

        race->polls[i] = (struct pollfd){.fd = -1};
        if (err)
            note_failure(race, err);
        else
            race->polls[i] = (struct pollfd){.fd = race->sockets[i]->fd, .events = POLLOUT};
    }
}

static bool awaits(const struct race *race, short events)
{
    for (size_t i = 0; i < DW_CONTACT_IPS; i++)
        if (race->polls[i].events & events)
            return true;
    return false;
}

/* Its socket is ready. Returns 0 if the owner is there, -EAGAIN for another race, and -EINPROGRESS
 * if this one goes on. */
static int advance(struct call *call, struct race *race, size_t i)
{
    const struct dw_challenge challenge = dw_challenge_for(&call->to);
    struct pollfd *const socket = &race->polls[i];
    uint64_t word = 0;

    if (socket->events == POLLIN) {
        const ssize_t got = recv(socket->fd, &word, sizeof(word), 0);

        if (got != sizeof(word))
            return got < 0 && errno == EAGAIN ? -EINPROGRESS : back_off(&call->hang_ups[i]);
        if (word == call->to.identity[1]) {
            call->socket = race->sockets[i];
            race->sockets[i] = NULL;
            return 0;
        }
        call->hang_ups[i] = HANG_UPS;
        return -EAGAIN;
    }
    if (send(socket->fd, &challenge, sizeof(challenge), MSG_NOSIGNAL) >= 0) {
        socket->events = POLLIN;
    } else if (errno == ECONNRESET || errno == EPIPE) {
        return back_off(&call->hang_ups[i]);
    } else {
        note_failure(race, dw_negate_errno(errno));
        *socket = (struct pollfd){.fd = -1};
    }
    return -EINPROGRESS;
}

/* To all of its addresses at once. The first that shows the owner gives call->socket. */
static int connect_to_any(struct call *call)
{
    uint64_t after_refusal = DW_FOREVER;
    struct race race;
    int err = -EINPROGRESS;

    start_race(call, &race);
    for (int failure = 0; err == -EINPROGRESS && !failure && awaits(&race, POLLIN | POLLOUT);) {
        if (race.refused)
            after_refusal = dw_min(after_refusal, dw_now() + AFTER_REFUSAL);
        /* One that has connected may be an owner that is busy. */
        failure =
            dw_poll(race.polls, call->to.nips,
                    dw_min(call->deadline, awaits(&race, POLLIN) ? DW_FOREVER : after_refusal));
        if (failure) {
            note_failure(&race, failure);
            /* This thread may be the one that was slow. */
            poll(race.polls, call->to.nips, 0);
        }
        for (size_t i = 0; i < call->to.nips && err == -EINPROGRESS; i++)
            if (race.polls[i].revents)
                err = advance(call, &race, i);
    }
    for (size_t i = 0; i < call->to.nips; i++)
        dw_clofork_close(race.sockets[i]);
    if (err != -EINPROGRESS)
        return err;
    if (awaits(&race, POLLIN) && race.err != -EMFILE)
        return fail_silent(call);
    return race.refused && race.err != -EMFILE ? fail_ended(call)
                                               : fail_unreachable(call, race.err);
}

static bool heard_or_lost(void *ctx)
{
    const struct dw_peer *const peer = ctx;

    return peer->received || peer->state;
}

static bool await_answer(const struct call *call, uint64_t ns)
{
    const uint64_t left = call->deadline - dw_min(dw_now(), call->deadline);

    return dw_net_wait_inside(call->net, heard_or_lost, call->peer, dw_min(ns, left), true);
}

/* A provider may lose the first message: in a connection that is being closed, or when two call
 * each other at once. */
static int try_provider(struct call *call)
{
    struct dw_net *const net = call->net;
    struct dw_peer *const peer = call->peer;
    const uint64_t jitter = call->welcome.secret[0] % (call->patience / 4);

    dw_net_progress(net);
    dw_peer_ping(net, peer);
    if (!await_answer(call, call->patience + jitter) && !dw_peers_twin_lives(net, peer))
        await_answer(call, 4 * call->patience);
    if (peer->state == DW_UNLINKED)
        return fail_unlinked(call);
    if (peer->received && !peer->state)
        return 0;
    if (!peer->state)
        call->patience *= 2;
    if (dw_now() < call->deadline)
        return -EAGAIN;
    return dw_fail(
        -EHOSTUNREACH,
        "the owner on %s answers, but nothing gets through %s to it; check the firewall, "
        "or set DOWEL_INTERFACE on both",
        call->to.host, dw_net_provider(net));
}

static int call_remotely(struct call *call)
{
    struct dw_net *const net = call->net;
    const struct dw_contact *const own = &net->peers->contact;

    if (!own->port || !call->to.port)
        return dw_fail(-EHOSTUNREACH,
                       "the owner is on %s, in another network namespace or on another host, and "
                       "%s endpoint lacks DOWEL_ENDPOINT_NETWORK",
                       call->to.host, own->port ? "its" : "this");
    if (strcmp(own->provider, call->to.provider) != 0)
        return dw_fail(-EHOSTUNREACH,
                       "the owner on %s uses the provider %s, and this process %s; set FI_PROVIDER "
                       "on both",
                       call->to.host, call->to.provider, own->provider);

    int err = connect_to_any(call);

    if (err)
        return err;
    /* It is the owner, so a hang-up is no sign of its death. The next call will tell. */
    if (!(err = shake_hands(call))) {
        dw_net_enter(net);
        dw_session_meet(net, call->peer, &call->welcome.owner);
        err = dw_session_connect(net, call->peer, take_socket(call), call->welcome.secret);
        if (!err)
            err = try_provider(call);
        dw_net_leave(net);
    }
    if (err == -EAGAIN)
        dw_sleep(10 * DW_MS);
    return err;
}

static int call_once(struct call *call)
{
    const struct dw_contact *const own = &call->net->peers->contact;
    const bool both_have_ports = own->port && call->to.port;
    const bool unsure = !own->place || !call->to.place;

    if (dw_secrets_equal(own->identity, call->to.identity))
        return call_locally(call);
    if ((!unsure && own->place != call->to.place) ||
        (both_have_ports && call->net->peers->config.fabric_only))
        return call_remotely(call);

    const int err = call_locally(call);
    const bool is_elsewhere = !call->socket && dw_peer_state_of(call->net, call->peer->id) == 0 &&
                              (err == -EACCES || (err == -ECONNRESET && unsure));

    return both_have_ports && is_elsewhere ? call_remotely(call) : err;
}

/* The number of the peer that has been dialled there, or is being; or 0. */
static int find(const struct call *call)
{
    const struct dw_net *const net = call->net;

    for (int id = 1; id < net->npeers; id++) {
        const struct dw_session *const session = &net->peers->sessions[id];

        if (session->dialled && (session->dialling || !dw_peer_state_of(net, id)) &&
            dw_secrets_equal(session->other.identity, call->to.identity))
            return id;
    }
    return 0;
}

static bool nobody_dials(void *ctx)
{
    const struct call *const call = ctx;

    return !call->net->peers->sessions[find(call)].dialling;
}

/* Hold the peer that there is, and return its number; or begin one, and return 0. */
static int find_or_begin(struct call *call)
{
    struct dw_net *const net = call->net;

    while (!nobody_dials(call)) {
        const uint64_t now = dw_now();

        if (now >= call->deadline)
            return fail_silent(call);
        dw_net_unlock(net);
        dw_net_wait(net, nobody_dials, call, call->deadline - now, false);
        dw_net_lock(net);
    }

    const int known = find(call);

    if (known) {
        net->peers->sessions[known].holds++;
        net->peers->sessions[known].idle_ticks = 0;
        return known;
    }
    if (!(call->peer = dw_session_begin(net)))
        return dw_fail(-EMFILE, "this endpoint has %d peers, and can have no more",
                       DW_PEERS_MAX - 1);

    struct dw_session *const session = dw_session_of(net, call->peer);

    session->holds = 1;
    session->dialled = session->dialling = true;
    memcpy(session->other.identity, call->to.identity, sizeof(call->to.identity));
    dw_peers_introduce(net, call->peer->id, &call->hello.caller);
    return 0;
}

/* Returns the peer's number, or an error. */
static int finish(struct call *call, int err)
{
    struct dw_session *const session = dw_session_of(call->net, call->peer);
    const int id = call->peer->id;

    dw_clofork_close(call->socket);
    call->socket = NULL;
    dw_net_lock(call->net);
    if (!err && call->peer->state)
        err = fail_ended(call);
    session->dialling = false;
    session->announced = !err;
    if (err) {
        dw_peer_lose(call->net, call->peer, DW_DISMISSED);
        session->holds = 0;
    }
    dw_net_release(call->net);
    return err ? err : id;
}

int dw_net_dial(struct dw_net *net, const struct dw_contact *contact,
                const struct dw_credential *credential, int *peer)
{
    DW_NO_CANCEL();
    struct call call = {.net = net,
                        .to = *contact,
                        .hello = {.version = DW_WIRE_VERSION, .credential = *credential},
                        .deadline = dw_now() + net->timeout,
                        .patience = DW_SECOND};
    int result = dw_contact_check(contact);

    if (result)
        return result;
    dw_name_copy(call.to.host, contact->host, sizeof(call.to.host));
    dw_name_copy(call.to.provider, contact->provider, sizeof(call.to.provider));
    memcpy(call.hello.identity, contact->identity, sizeof(call.hello.identity));
    do {
        dw_net_lock(net);
        result = find_or_begin(&call);
        dw_net_unlock(net);
        if (!result)
            result = finish(&call, call_once(&call));
    } while (result == -EAGAIN && dw_now() < call.deadline);
    if (result < 0)
        return result == -EAGAIN ? fail_silent(&call) : result;
    *peer = result;
    return 0;
}
