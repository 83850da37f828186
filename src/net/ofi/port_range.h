/* The TCP ports that the user has given libfabric, to which all of Dowel's listeners keep. */
#ifndef DW_NET_OFI_PORT_RANGE_H
#define DW_NET_OFI_PORT_RANGE_H

#include "net/ofi/endpoint.h"

struct dw_port_range {
    uint32_t low;
    uint32_t count; /* 0 if any port will do. */
};

struct dw_port_range dw_port_range_read(void);

/* Counting round the range. 0 if there is none. */
static inline uint16_t dw_port_range_at(struct dw_port_range range, uint32_t index)
{
    return range.count ? (uint16_t)(range.low + index % range.count) : 0;
}

/* -EADDRINUSE, with a message. */
int dw_port_range_exhausted(struct dw_port_range range);

/* As dw_endpoint_open(), at a port of the range if the provider runs over IP. */
int dw_endpoint_open_in_range(struct dw_endpoint *endpoint, const struct dw_fi_info *offer,
                              int nranks);

#endif
