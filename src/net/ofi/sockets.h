/* Keeps a provider's descriptors from children. libfabric opens them without close-on-exec, and a
 * child that holds a dead process's connection keeps its peers waiting on it.
 *
 * Nothing lists them. Those that an endpoint starts with are told by being new, and its connections
 * by their addresses. A forked child closes the connections at once. Not thread-safe. */
#ifndef DW_NET_OFI_SOCKETS_H
#define DW_NET_OFI_SOCKETS_H

#include <stdbool.h>
#include <stddef.h>

struct dw_sockets;

/* Before the endpoint opens. NULL if there is no memory. */
struct dw_sockets *dw_sockets_create(size_t max_addresses);

/* Once it has opened. */
void dw_sockets_claim_new(struct dw_sockets *sockets);

/* Connections to this address are the endpoint's; if it is its own, so are those from it. */
void dw_sockets_add_address(struct dw_sockets *sockets, const void *sockaddr, bool own);

/* Look for connections among the latest descriptors, or among all. */
void dw_sockets_claim_connections(struct dw_sockets *sockets, bool all);

/* sockets may be NULL. */
void dw_sockets_destroy(struct dw_sockets *sockets);

#endif
