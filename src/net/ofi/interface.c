#include "net/ofi/interface.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/file.h"
#include "util/error.h"
#include "util/parse.h"

#define SEPARATORS ", \t\r\n"

enum { ITEM_MAX = 64 };

enum merit { UNUSABLE, HOST_ONLY, ORDINARY, SUFFICIENT };

/* Copy the next item of a list, and step over it. */
static bool next_item(const char **list, char item[ITEM_MAX])
{
    const char *const start = *list + strspn(*list, SEPARATORS);
    const size_t len = strcspn(start, SEPARATORS);

    snprintf(item, ITEM_MAX, "%.*s", (int)len, start);
    *list = start + len;
    return len > 0;
}

static int read_setting(struct dw_interface *interface)
{
    const char *const variable = getenv("DOWEL_INTERFACE");
    const char *list = variable ? variable + strspn(variable, SEPARATORS) : "";
    char item[ITEM_MAX];
    struct dw_ip ip;
    int bits;

    if (strlen(list) >= sizeof(interface->setting))
        return dw_fail(-EINVAL, "DOWEL_INTERFACE is longer than %zu characters",
                       sizeof(interface->setting) - 1);
    snprintf(interface->setting, sizeof(interface->setting), "%s", list);
    while (next_item(&list, item))
        if (strchr(item, '/') && !dw_ip_parse_subnet(item, &ip, &bits))
            return dw_fail(-EINVAL,
                           "DOWEL_INTERFACE has \"%s\", which is no subnet such as 10.1.0.0/16 or "
                           "fd00::/64",
                           item);
    return 0;
}

/* A link-local IPv6 address means nothing without the interface of whoever uses it. */
static bool read_candidate(const struct ifaddrs *entry, struct dw_candidate *candidate)
{
    static const struct dw_ip link_local = {{0xfe, 0x80}};
    struct dw_ip mask;

    if (!(entry->ifa_flags & IFF_UP) || !dw_ip_from_sockaddr(entry->ifa_addr, &candidate->ip) ||
        !dw_ip_from_sockaddr(entry->ifa_netmask, &mask) ||
        dw_ip_common_bits(&candidate->ip, &link_local) >= 10)
        return false;
    snprintf(candidate->name, sizeof(candidate->name), "%s", entry->ifa_name);
    candidate->prefix = 128;
    for (size_t i = dw_ip_is_v4(&candidate->ip) ? 12 : 0; i < sizeof(mask.bytes); i++)
        candidate->prefix -= 8 - __builtin_popcount(mask.bytes[i]);
    return true;
}

static bool item_names(const char *item, const struct dw_candidate *candidate)
{
    struct dw_candidate subnet;

    if (!dw_ip_parse_subnet(item, &subnet.ip, &subnet.prefix))
        return strcasecmp(item, candidate->name) == 0;
    return dw_candidate_covers(&subnet, &candidate->ip);
}

/* Bridges for containers and guests have the same address on every host. */
static bool host_only(const char *name)
{
    static const char *const prefixes[] = {"docker", "virbr", "br-", "cni", "lxcbr", "podman"};

    for (size_t i = 0; i < DW_COUNT(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static enum merit merit_of(const struct ifaddrs *entry, bool loopback)
{
    if (entry->ifa_flags & IFF_LOOPBACK)
        return loopback ? SUFFICIENT : UNUSABLE;
    return host_only(entry->ifa_name) || !(entry->ifa_flags & IFF_RUNNING) ? HOST_ONLY : ORDINARY;
}

/* One address stands for its subnet on an interface, which may have many temporary ones. */
static void add(struct dw_interface *interface, const struct dw_candidate *candidate)
{
    for (int i = 0; i < interface->count; i++)
        if (strcmp(interface->candidates[i].name, candidate->name) == 0 &&
            dw_candidate_covers(candidate, &interface->candidates[i].ip))
            return;
    if (interface->count < DW_CANDIDATES_MAX)
        interface->candidates[interface->count++] = *candidate;
}

/* Those that item names, or if it is NULL those of this merit; IPv4 first. */
static void add_all(struct dw_interface *interface, const struct ifaddrs *list, const char *item,
                    enum merit merit, bool loopback)
{
    struct dw_candidate candidate;

    for (int v4 = 1; v4 >= 0; v4--)
        for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
            if (read_candidate(entry, &candidate) && dw_ip_is_v4(&candidate.ip) == v4 &&
                (item ? item_names(item, &candidate) : merit_of(entry, loopback) == merit))
                add(interface, &candidate);
}

/* In Mbit/s, or 0. */
static int speed_of(const char *name)
{
    char path[64], text[64];
    int speed = 0;

    snprintf(path, sizeof(path), "/sys/class/net/%s/speed", name);
    dw_read_file(path, text, sizeof(text));
    text[strcspn(text, "\n")] = '\0';
    dw_parse_int(text, 0, INT32_MAX, &speed);
    return speed;
}

/* Equals keep their order. */
static void put_fastest_first(struct dw_candidate *candidates, int count)
{
    int speeds[DW_CANDIDATES_MAX];

    for (int i = 0; count > 1 && i < count; i++) {
        const struct dw_candidate candidate = candidates[i];
        const int speed = speed_of(candidate.name);
        int place = i;

        for (; place && speeds[place - 1] < speed; place--) {
            speeds[place] = speeds[place - 1];
            candidates[place] = candidates[place - 1];
        }
        speeds[place] = speed;
        candidates[place] = candidate;
    }
}

static void add_unnamed(struct dw_interface *interface, const struct ifaddrs *list, bool loopback)
{
    /* libfabric offers TCP on no other interface. */
    const char *const given = getenv("FI_TCP_IFACE");

    if (given)
        add_all(interface, list, given, UNUSABLE, loopback);
    if (interface->count)
        return;
    for (enum merit merit = SUFFICIENT; merit > UNUSABLE; merit--) {
        const int before = interface->count;

        add_all(interface, list, NULL, merit, loopback);
        if (merit == ORDINARY && !before)
            put_fastest_first(interface->candidates, interface->count);
    }
}

int dw_interface_choose(bool loopback, struct dw_interface *interface)
{
    const char *items = interface->setting;
    char item[ITEM_MAX];
    struct ifaddrs *list;

    *interface = (struct dw_interface){0};

    const int err = read_setting(interface);

    if (err)
        return err;
    if (getifaddrs(&list))
        return dw_fail_errno("cannot list the network interfaces");
    while (next_item(&items, item))
        add_all(interface, list, item, UNUSABLE, loopback);
    interface->named = interface->count > 0;
    if (!interface->named)
        add_unnamed(interface, list, loopback);
    freeifaddrs(list);
    if (!interface->count)
        return dw_fail(
            -EHOSTUNREACH,
            "no network interface that leads to the other ranks is up with an IP address");
    if (loopback && !interface->named)
        interface->count = 1;
    return 0;
}

bool dw_interface_has(const struct dw_interface *interface, const struct dw_ip *ip)
{
    for (int i = 0; i < interface->count; i++)
        if (dw_ip_equal(ip, &interface->candidates[i].ip))
            return true;
    return false;
}

static bool has_source(const struct dw_fi_info *offer, const struct dw_candidate *candidate)
{
    struct dw_ip source;

    return (offer->addr_format == DW_FI_SOCKADDR_IN || offer->addr_format == DW_FI_SOCKADDR_IN6) &&
           dw_ip_from_sockaddr(offer->src_addr, &source) && dw_ip_equal(&source, &candidate->ip);
}

bool dw_interface_is_source(const struct dw_interface *interface, const struct dw_fi_info *offer)
{
    return has_source(offer, dw_interface_chosen(interface));
}

static bool on_named_interface(const struct dw_interface *interface, const struct dw_fi_info *offer)
{
    for (int i = 0; interface->named && i < interface->count; i++)
        if (has_source(offer, &interface->candidates[i]))
            return true;
    return false;
}

/* A domain is a device, or a device and a suffix such as "-rdm". Over IP it is an interface. */
static bool on_named_device(const struct dw_interface *interface, const struct dw_fi_info *offer)
{
    const char *const domain = offer->domain_attr->name;
    char item[ITEM_MAX];

    for (const char *items = interface->setting; domain && next_item(&items, item);) {
        const size_t len = strlen(item);

        if (strncasecmp(domain, item, len) == 0 && (!domain[len] || domain[len] == '-'))
            return !if_nametoindex(domain);
    }
    return false;
}

bool dw_interface_allows(const struct dw_interface *interface, const struct dw_fi_info *offers,
                         const struct dw_fi_info *offer, bool over_ip)
{
    const bool only_devices = *interface->setting && !interface->named;

    if (over_ip)
        return !only_devices && dw_interface_is_source(interface, offer);
    if (!*interface->setting || on_named_device(interface, offer))
        return true;
    for (const struct dw_fi_info *other = offers; other; other = other->next)
        if (on_named_device(interface, other) ||
            (strcmp(other->fabric_attr->prov_name, offer->fabric_attr->prov_name) == 0 &&
             on_named_interface(interface, other) && !on_named_interface(interface, offer)))
            return false;
    return !only_devices;
}
