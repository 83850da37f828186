/* The IP interface through which other hosts reach this one. */
#ifndef DW_FABRIC_INTERFACE_H
#define DW_FABRIC_INTERFACE_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

struct dw_interface {
    char name[IF_NAMESIZE];
    struct in_addr address;
    bool chosen;        /* DOWEL_INTERFACE names it. */
    const char *device; /* DOWEL_INTERFACE, if it names something else, such as an RDMA card. */
};

/* loopback says that every rank can be reached through it. */
int dw_interface_choose(bool loopback, struct dw_interface *interface);

#endif
