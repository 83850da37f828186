/* IPv4 and IPv6 addresses, as one type. */
#ifndef DW_OS_IP_H
#define DW_OS_IP_H

#include <arpa/inet.h>
#include <stdbool.h>
#include <stdint.h>

/* An IPv4 address is mapped, as in ::ffff:10.0.0.1. */
struct dw_ip {
    uint8_t bytes[16];
};

union dw_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* False if it is NULL or of another family. */
bool dw_ip_from_sockaddr(const void *sockaddr, struct dw_ip *ip);
socklen_t dw_ip_to_sockaddr(const struct dw_ip *ip, uint16_t port, union dw_sockaddr *sockaddr);

static inline uint16_t dw_sockaddr_port(const union dw_sockaddr *sockaddr)
{
    return ntohs(sockaddr->any.sa_family == AF_INET ? sockaddr->v4.sin_port
                                                    : sockaddr->v6.sin6_port);
}

/* That of all interfaces. */
struct dw_ip dw_ip_any(bool v4);

bool dw_ip_is_v4(const struct dw_ip *ip);
bool dw_ip_is_any(const struct dw_ip *ip);
bool dw_ip_is_loopback(const struct dw_ip *ip);

/* How many leading bits are the same, of 128. */
int dw_ip_common_bits(const struct dw_ip *a, const struct dw_ip *b);

static inline bool dw_ip_equal(const struct dw_ip *a, const struct dw_ip *b)
{
    return dw_ip_common_bits(a, b) == 128;
}

/* "10.1.0.0/16", "fd00::/8", or a lone address. bits counts among 128. */
bool dw_ip_parse_subnet(const char *text, struct dw_ip *ip, int *bits);

const char *dw_ip_format(const struct dw_ip *ip, char text[INET6_ADDRSTRLEN]);

#endif
