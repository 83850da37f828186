#include "os/ip.h"

#include <stdio.h>
#include <string.h>

#include "util/parse.h"

enum { V4_OFFSET = 12 };

static const struct dw_ip mapped = {{[10] = 0xff, [11] = 0xff}};

bool dw_ip_from_sockaddr(const void *sockaddr, struct dw_ip *ip)
{
    const struct sockaddr *const any = sockaddr;
    const struct sockaddr_in *const v4 = sockaddr;
    const struct sockaddr_in6 *const v6 = sockaddr;

    if (!any || (any->sa_family != AF_INET && any->sa_family != AF_INET6))
        return false;
    *ip = mapped;
    if (any->sa_family == AF_INET)
        memcpy(ip->bytes + V4_OFFSET, &v4->sin_addr, sizeof(v4->sin_addr));
    else
        memcpy(ip->bytes, &v6->sin6_addr, sizeof(v6->sin6_addr));
    return true;
}

socklen_t dw_ip_to_sockaddr(const struct dw_ip *ip, uint16_t port, union dw_sockaddr *sockaddr)
{
    if (dw_ip_is_v4(ip)) {
        sockaddr->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&sockaddr->v4.sin_addr, ip->bytes + V4_OFFSET, sizeof(sockaddr->v4.sin_addr));
        return sizeof(sockaddr->v4);
    }
    sockaddr->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&sockaddr->v6.sin6_addr, ip->bytes, sizeof(ip->bytes));
    return sizeof(sockaddr->v6);
}

struct dw_ip dw_ip_any(bool v4)
{
    return v4 ? mapped : (struct dw_ip){{0}};
}

bool dw_ip_is_v4(const struct dw_ip *ip)
{
    return memcmp(ip->bytes, mapped.bytes, V4_OFFSET) == 0;
}

bool dw_ip_is_any(const struct dw_ip *ip)
{
    const struct dw_ip any = dw_ip_any(dw_ip_is_v4(ip));

    return dw_ip_equal(ip, &any);
}

bool dw_ip_is_loopback(const struct dw_ip *ip)
{
    static const struct dw_ip v6 = {{[15] = 1}};

    return dw_ip_is_v4(ip) ? ip->bytes[V4_OFFSET] == IN_LOOPBACKNET : dw_ip_equal(ip, &v6);
}

int dw_ip_common_bits(const struct dw_ip *a, const struct dw_ip *b)
{
    for (int i = 0; i < (int)sizeof(a->bytes); i++)
        if (a->bytes[i] != b->bytes[i])
            return 8 * i + __builtin_clz((unsigned)(a->bytes[i] ^ b->bytes[i])) - 24;
    return 128;
}

bool dw_ip_parse_subnet(const char *text, struct dw_ip *ip, int *bits)
{
    const size_t len = strcspn(text, "/");
    char address[INET6_ADDRSTRLEN];

    if (len >= sizeof(address))
        return false;
    snprintf(address, sizeof(address), "%.*s", (int)len, text);
    *ip = mapped;

    const bool v4 = inet_pton(AF_INET, address, ip->bytes + V4_OFFSET) == 1;
    const int most = v4 ? 32 : 128;
    int prefix = most;

    if ((!v4 && inet_pton(AF_INET6, address, ip->bytes) != 1) ||
        (text[len] && !dw_parse_int(text + len + 1, 0, most, &prefix)))
        return false;
    *bits = prefix + 128 - most;
    return true;
}

const char *dw_ip_format(const struct dw_ip *ip, char text[INET6_ADDRSTRLEN])
{
    return dw_ip_is_v4(ip) ? inet_ntop(AF_INET, ip->bytes + V4_OFFSET, text, INET6_ADDRSTRLEN)
                           : inet_ntop(AF_INET6, ip->bytes, text, INET6_ADDRSTRLEN);
}
