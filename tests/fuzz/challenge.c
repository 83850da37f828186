/* A challenge and a hello, changed and cut anywhere, sent to the code that answers a network's TCP
 * port. A Unix stream socket stands in for the port, since its bytes arrive at once. */
#include <sys/socket.h>
#include <sys/un.h>

#include "fuzz/script.h"
#include "net/peers/peers.h"
#include "support/expect.h"

enum { MOST_PIECES = 4, RUNS_TO_REACH_ALL = 2000 };

struct call {
    struct dw_challenge challenge;
    struct dw_hello hello;
    uint64_t surplus;
};

struct answer {
    uint64_t word;
    struct dw_welcome welcome;
    char surplus;
};

static struct dw_net *net;
static struct dw_contact contact;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_len = sizeof(address);
static struct dw_credential shown;

/* How many calls were told nothing, only the word, and a refusal too. */
static struct {
    size_t runs, silences, words, refusals;
} reached;

/* A caller that was admitted would need libfabric. */
static int refuse(void *ctx, const struct dw_credential *credential)
{
    (void)ctx;
    shown = *credential;
    return -ESTALE;
}

static void expect_all_reached(void)
{
    EXPECT(reached.runs < RUNS_TO_REACH_ALL ||
           (reached.silences && reached.words && reached.refusals));
}

/* This thread keeps the network's lock, so the helper does nothing and no caller runs out of time.
 */
static void start(void)
{
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    OK(bind(fd, (struct sockaddr *)&address, sizeof(address.sun_family)));
    OK(getsockname(fd, (struct sockaddr *)&address, &address_len));
    OK(listen(fd, 1));
    OK(dw_net_listen(&(struct dw_listen_config){.admit = refuse}, &contact, &net));
    dw_net_lock(net);
    OK(dw_acceptor_open(net, DW_TCP_PORT, fd));
    atexit(expect_all_reached);
}

/* Most are whole, or within a byte of the end of the challenge or the hello. */
static size_t take_len(void)
{
    const uint64_t choice = take(8);

    if (choice < 4)
        return sizeof(struct call);
    if (choice == 7)
        return take(256) * sizeof(struct call) / 256;
    return (choice == 4 ? offsetof(struct call, surplus) : sizeof(struct dw_challenge)) + 1 -
           take(3);
}

/* One look takes the challenge, and the next what has come of the hello. */
static void let_owner_look(void)
{
    dw_peers_check_sockets(net);
    dw_peers_check_sockets(net);
}

/* Returns how many bytes it was told before the hang-up. *first is the length of its first piece.
 */
static size_t make_call(const struct call *call, size_t len, size_t *first, struct answer *answer)
{
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    size_t told = 0;
    ssize_t got;

    OK(connect(fd, (struct sockaddr *)&address, address_len));
    for (size_t i = 1, sent = 0, piece; sent < len; i++, sent += piece) {
        piece = i < MOST_PIECES ? dw_min(take_len(), len - sent) : len - sent;
        *first = sent ? *first : piece;
        EXPECT(send(fd, (const char *)call + sent, piece, MSG_NOSIGNAL) == (ssize_t)piece ||
               errno == EPIPE || errno == ECONNRESET);
        let_owner_look();
    }
    shutdown(fd, SHUT_WR);
    let_owner_look();
    while ((got = recv(fd, (char *)answer + told, sizeof(*answer) - told, 0)) > 0)
        told += (size_t)got;
    EXPECT(got == 0 || errno == ECONNRESET);
    close(fd);
    return told;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t data_len)
{
    if (!net)
        start();

    const struct dw_caller *const callers = net->peers->acceptors[DW_TCP_PORT].callers;
    struct call call = {dw_challenge_for(&contact),
                        {.identity = {contact.identity[0], contact.identity[1]},
                         .version = DW_WIRE_VERSION,
                         .credential = {{1, 2, 3, 4}},
                         .caller.number = 1},
                        UINT64_MAX};
    struct answer answer = {0};
    size_t first = 0;

    script_begin(data, data_len);
    for (uint64_t left = take(4); left; left--) {
        const size_t at = take(256) % offsetof(struct call, surplus);

        ((uint8_t *)&call)[at] ^= (uint8_t)take(256);
    }

    const size_t len = take_len();
    const size_t told = make_call(&call, len, &first, &answer);
    const bool known = first >= sizeof(call.challenge) && call.challenge.word == *contact.identity;
    const bool heard = known && len >= offsetof(struct call, surplus) &&
                       !memcmp(call.hello.identity, contact.identity, sizeof(contact.identity)) &&
                       call.hello.version == DW_WIRE_VERSION && call.hello.caller.number > 0 &&
                       call.hello.caller.number < DW_PEERS_MAX;

    EXPECT_EQ(told, heard ? offsetof(struct answer, surplus) : known ? sizeof(answer.word) : 0);
    EXPECT(!known || answer.word == contact.identity[1]);
    EXPECT_EQ(answer.welcome.status, heard ? -ESTALE : 0);
    expect_filled(answer.welcome.secret, sizeof(answer.welcome) - sizeof(answer.welcome.status), 0);
    EXPECT(!heard || !memcmp(&shown, &call.hello.credential, sizeof(shown)));
    /* Each call has the first place, and the second lies directly behind its hello. */
    EXPECT(!callers->socket);
    expect_filled(&callers[1], sizeof(*callers), 0);
    ++*(heard ? &reached.refusals : known ? &reached.words : &reached.silences);
    reached.runs++;
    return 0;
}
