#include "transport/fabric/interface.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum merit { UNUSABLE, LOOPBACK, HOST_ONLY, ORDINARY, SUFFICIENT, NAMED };

/* Bridges for containers and guests have the same address on every host. */
static bool host_only(const char *name)
{
    static const char *const prefixes[] = {"docker", "virbr", "br-", "cni", "lxcbr", "podman"};

    for (size_t i = 0; i < DW_COUNT(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static enum merit merit_of(const struct ifaddrs *entry, const char *wanted, bool loopback)
{
    if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET || !(entry->ifa_flags & IFF_UP))
        return UNUSABLE;
    if (wanted && strcmp(entry->ifa_name, wanted) == 0)
        return NAMED;
    if (entry->ifa_flags & IFF_LOOPBACK)
        return loopback ? SUFFICIENT : LOOPBACK;
    return host_only(entry->ifa_name) || !(entry->ifa_flags & IFF_RUNNING) ? HOST_ONLY : ORDINARY;
}

int dw_interface_choose(bool loopback, struct dw_interface *interface)
{
    const char *const variable = getenv("DOWEL_INTERFACE");
    const char *const wanted = variable && *variable ? variable : NULL;
    enum merit best = UNUSABLE;
    struct ifaddrs *list;

    if (getifaddrs(&list))
        return dw_fail_errno("cannot list the network interfaces");
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        const enum merit merit = merit_of(entry, wanted, loopback);
        struct sockaddr_in address;

        if (merit <= best)
            continue;
        best = merit;
        memcpy(&address, entry->ifa_addr, sizeof(address));
        interface->address = address.sin_addr;
        snprintf(interface->name, sizeof(interface->name), "%s", entry->ifa_name);
    }
    freeifaddrs(list);
    interface->chosen = best == NAMED;
    interface->device = best == NAMED ? NULL : wanted;
    if (best <= LOOPBACK)
        return dw_fail(-EHOSTUNREACH,
                       "no network interface that leads to the other ranks is up with an IPv4 "
                       "address");
    return 0;
}
