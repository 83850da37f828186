#include "net/ofi/port_range.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "util/clock.h"
#include "util/error.h"

static long read_bound(const char *name)
{
    const char *const text = getenv(name);

    return text ? strtol(text, NULL, 0) : 0;
}

/* As libfabric reads them: it ignores a range that makes no sense. */
static struct dw_port_range read_range(const char *low_name, const char *high_name)
{
    const long given_low = read_bound(low_name);
    const long given_high = read_bound(high_name);
    const long low = given_low ? given_low : 1;
    const long high = given_high < UINT16_MAX ? given_high : UINT16_MAX;

    if (low < 0 || low > high)
        return (struct dw_port_range){0};
    return (struct dw_port_range){(uint32_t)low, (uint32_t)(high - low + 1)};
}

/* The provider that libfabric 2 calls tcp is net in 1.17, so either name serves for both. */
struct dw_port_range dw_port_range_read(void)
{
    const struct dw_port_range tcp = read_range("FI_TCP_PORT_LOW_RANGE", "FI_TCP_PORT_HIGH_RANGE");

    return tcp.count ? tcp : read_range("FI_NET_PORT_LOW_RANGE", "FI_NET_PORT_HIGH_RANGE");
}

int dw_port_range_exhausted(struct dw_port_range range)
{
    return dw_fail(-EADDRINUSE,
                   "no port is free from %u to %u; FI_TCP_PORT_LOW_RANGE and "
                   "FI_TCP_PORT_HIGH_RANGE must allow two for each rank of a host",
                   range.low, range.low + range.count - 1);
}

/* A provider reads only the variables of its own name, and fails if two processes draw one port. */
int dw_endpoint_open_in_range(struct dw_endpoint *endpoint, const struct dw_fi_info *offer,
                              int nranks)
{
    const struct dw_port_range range = dw_port_range_read();
    const uint32_t first = (uint32_t)(dw_now() / DW_US % UINT16_MAX);

    if (!range.count || !dw_traits_of(offer)->over_ip || !dw_fi_has_ip(offer) || !offer->src_addr)
        return dw_endpoint_open(endpoint, offer, nranks);

    struct dw_fi_info *const info = dw_fi.dupinfo(offer);
    int err = -EADDRINUSE;

    if (!info)
        return -ENOMEM;
    for (uint32_t i = 0; (err == -EADDRINUSE || err == -EACCES) && i < range.count; i++) {
        /* Both families have it at one place. */
        ((struct sockaddr_in *)info->src_addr)->sin_port =
            htons(dw_port_range_at(range, first + i));
        err = dw_endpoint_open(endpoint, info, nranks);
    }
    dw_fi.freeinfo(info);
    return err;
}
