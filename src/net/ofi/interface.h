/* The IP addresses at which other hosts may reach this one, and what DOWEL_INTERFACE allows. */
#ifndef DW_NET_OFI_INTERFACE_H
#define DW_NET_OFI_INTERFACE_H

#include <net/if.h>

#include "domain/fabric_abi.h"
#include "os/ip.h"

enum { DW_CANDIDATES_MAX = 32, DW_INTERFACE_SETTING_MAX = 512 };

struct dw_candidate {
    char name[IF_NAMESIZE];
    struct dw_ip ip;
    int prefix; /* Of its subnet, in bits of 128. */
};

/* Whether ip is in its subnet. */
static inline bool dw_candidate_covers(const struct dw_candidate *candidate, const struct dw_ip *ip)
{
    return dw_ip_is_v4(&candidate->ip) == dw_ip_is_v4(ip) &&
           dw_ip_common_bits(&candidate->ip, ip) >= candidate->prefix;
}

struct dw_interface {
    struct dw_candidate candidates[DW_CANDIDATES_MAX]; /* The likeliest first. */
    int count;
    int chosen;                             /* The first, until the job has found one that works. */
    bool named;                             /* DOWEL_INTERFACE names all of them, and no other. */
    char setting[DW_INTERFACE_SETTING_MAX]; /* DOWEL_INTERFACE, or empty. */
};

/* loopback says that every rank can be reached through it. */
int dw_interface_choose(bool loopback, struct dw_interface *interface);

/* Whether ip is among its candidates. */
bool dw_interface_has(const struct dw_interface *interface, const struct dw_ip *ip);

/* Whether the offer's source is the chosen address. */
bool dw_interface_is_source(const struct dw_interface *interface, const struct dw_fi_info *offer);

/* Whether offer, of the list offers, may be used. over_ip says that its traffic goes through the
 * kernel's IP stack, which only the chosen address may carry. Hardware is ruled out only in favour
 * of a device that is named, or of the same provider's offers on a named IP interface. */
bool dw_interface_allows(const struct dw_interface *interface, const struct dw_fi_info *offers,
                         const struct dw_fi_info *offer, bool over_ip);

static inline const struct dw_candidate *dw_interface_chosen(const struct dw_interface *interface)
{
    return &interface->candidates[interface->chosen];
}

/* For messages: the setting if it names no IP interface, and otherwise the chosen one's name. */
static inline const char *dw_interface_name(const struct dw_interface *interface)
{
    return *interface->setting && !interface->named ? interface->setting
                                                    : dw_interface_chosen(interface)->name;
}

#endif
