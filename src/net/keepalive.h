/* Tells whether a process lives, which providers do not. Each has a TCP listener, whose own thread
 * greets every connection with a token and never reads. So a connection that is refused shows a
 * process that has ended, one that is made shows its host, and the token shows that it runs. The
 * kernel resets the connection when the process ends, and times it out when its host is silent. */
#ifndef DW_NET_KEEPALIVE_H
#define DW_NET_KEEPALIVE_H

#include <pthread.h>

#include "os/clofork.h"
#include "os/ip.h"

struct dw_keepalive_address {
    struct dw_ip ip;
    uint16_t port;
    uint16_t provider_port; /* 0 unless the provider's address is a port at ip. */
    uint32_t token;         /* Tells the listener from another at the same address. No secret. */
};

struct dw_listener {
    struct dw_clofork *socket; /* NULL unless it is open. */
    pthread_t thread;
    uint32_t token;
    _Atomic bool shut;   /* Sequentially consistent: set before the thread is woken. */
    _Atomic bool called; /* It sets this for each connection. Only a hint. */
};

/* Listen at address->ip, which may be that of all interfaces, and set the port and the token. */
int dw_listener_open(struct dw_listener *listener, struct dw_keepalive_address *address);

/* Only its socket. The token says which port of the allowed range to try first. */
int dw_listen_in_range(struct dw_keepalive_address *address, struct dw_clofork **socket);

/* Look like a process that has ended. It must still be closed. Neither needs it to be open. */
void dw_listener_shut(struct dw_listener *listener);
void dw_listener_close(struct dw_listener *listener);

/* Begin to connect. The kernel tests the connection every interval_s, and ends it when a test has
 * had no answer by the next. A descriptor, or -errno with no message. */
int dw_keepalive_connect(const struct dw_ip *from, const struct dw_keepalive_address *to,
                         int interval_s);

enum { DW_KEEPALIVE_CONNECTING, DW_KEEPALIVE_CONNECTED, DW_KEEPALIVE_GREETED };

/* One of those, the last only once; or -errno with no message. A wrong token is -ECONNREFUSED. */
int dw_keepalive_state(int fd, uint32_t token);

#endif
