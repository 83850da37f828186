/* What two networks of listen.h say on a new connection, over a Unix socket or TCP. The caller
 * sends a hello, and gets a welcome only if it has shown the identity. Nothing is trusted. */
#ifndef DW_NET_PEERS_HANDSHAKE_H
#define DW_NET_PEERS_HANDSHAKE_H

#include "net/listen.h"
#include "net/ofi/endpoint.h"

/* Over TCP this comes first, since an address may lead to a stranger. It shows the first word of
 * the identity, and the hello waits until the second has come back. Each is sent and read whole. */
struct dw_challenge {
    char protocol[24]; /* Enough for a provider that has the port by now to refuse it. */
    uint64_t word;
};

static inline struct dw_challenge dw_challenge_for(const struct dw_contact *called)
{
    return (struct dw_challenge){"dowel endpoint", called->identity[0]};
}

struct dw_introduction {
    uint64_t identity[2];
    int32_t number; /* Its sender's for the other, which is the source of the other's messages. */
    int32_t pid;
    char host[32];
    char endpoint[DW_ADDRESS_MAX];
};

struct dw_hello {
    uint64_t identity[2]; /* Of the network that is called. */
    uint64_t version;
    struct dw_credential credential;
    struct dw_introduction caller;
};

/* A refusal has nothing but its status. */
struct dw_welcome {
    int64_t status;
    uint64_t secret[2];
    struct dw_introduction owner;
};

/* The bytes that follow over TCP. A farewell says that its sender has nothing under way. */
enum { DW_PING = 1, DW_PONG, DW_FAREWELL };

/* Whether it gets any answer. */
bool dw_hello_valid(const struct dw_hello *hello, const struct dw_contact *own);

/* These give an error of dw_net_dial(), with its message. */
int dw_contact_check(const struct dw_contact *contact);
int dw_welcome_check(const struct dw_welcome *welcome, const struct dw_contact *called);

/* Copy len bytes of a name, which is then terminated and printable. */
void dw_name_copy(char *to, const char *from, size_t len);

#endif
