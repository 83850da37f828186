/* What the kernel knows of this process's TCP sockets, whoever opened them. */
#ifndef DW_OS_TCP_H
#define DW_OS_TCP_H

#include <stddef.h>

#include "os/ip.h"

struct dw_tcp_socket {
    int fd;
    uint64_t cookie; /* Never another socket's, as fd may be. */
    struct dw_ip local;
    struct dw_ip remote;
    uint16_t local_port;
    uint16_t remote_port; /* 0 for a listener. */
};

/* Free *sockets. False, with no message, if they cannot all be listed. */
bool dw_tcp_list(struct dw_tcp_socket **sockets, size_t *count);

struct dw_tcp_flow {
    uint64_t written;  /* Bytes that the socket has taken from its process. */
    uint32_t unsent;   /* Of those. */
    uint32_t quiet_ms; /* Since data came, or since the other end took some of a backlog. */
    uint32_t stuck_ms; /* For how long none of the unsent could leave, or 0. */
};

bool dw_tcp_flow(int fd, struct dw_tcp_flow *flow);

#endif
