#include "net/ofi/traits.h"

#include <fnmatch.h>
#include <string.h>

#include "util/compiler.h"

enum { CQ_SIZE = 1024 };

#define RXM_BUFFER (16 * DW_KIB)

/* The first row that matches counts. */
static const struct dw_traits table[] = {
    /* Its queue must hold every event of the card's, or the endpoint stalls. */
    {.provider = "cxi", .tier = DW_NATIVE, .wakes = true, .hybrid_descriptors = "dom_ops_v3"},
    {.provider = "efa", .fabric = "efa-direct", .unfit = "its messages stop at the MTU"},
    {.provider = "efa", .tier = DW_NATIVE, .needs_eq = true},
    /* These two would call setenv() for their settings. */
    {.provider = "opx", .tier = DW_NATIVE, .setting = "FI_OPX_NO_CPUAFFINITY="},
    {.provider = "psm2", .tier = DW_PSM2, .setting = "PSM2_MULTI_EP=1", .picks_card = true},
    /* Unless connections share their receives, rxm crashes when one ends with messages unread
     * (ofiwg/libfabric#11828). Some cards cannot share them. If one ends between two segments of a
     * message, rxm never returns that receive, and before release 2 it spins for ever. So long
     * messages go by rendezvous. */
    {.provider = "verbs;ofi_rxm",
     .tier = DW_VERBS,
     .accepts_unknown_peers = true,
     .wakes = true,
     .setting = "FI_OFI_RXM_SAR_LIMIT=0",
     .optional_setting = "FI_OFI_RXM_USE_SRX=1",
     .receive_buffer = RXM_BUFFER,
     .eager_limit = RXM_BUFFER,
     .needs_drain = true,
     .cq_size = CQ_SIZE},
    {.provider = "net",
     .tier = DW_TCP,
     .accepts_unknown_peers = true,
     .over_ip = true,
     .wakes = true,
     .cq_size = CQ_SIZE,
     .watches_sockets_until = UINT32_MAX},
    {.provider = "tcp",
     .tier = DW_TCP,
     .accepts_unknown_peers = true,
     .over_ip = true,
     .wakes = true,
     .cq_size = CQ_SIZE,
     .watches_sockets_until = 2 << 16 | 6},
    {.provider = "tcp;ofi_rxm",
     .tier = DW_TCP_UNDER_RXM,
     .eager_limit = RXM_BUFFER,
     .accepts_unknown_peers = true,
     .over_ip = true,
     .wakes = true,
     .cq_size = CQ_SIZE},
    /* It also offers itself on plain Ethernet. */
    {.provider = "psm3", .tier = DW_EMULATED, .picks_card = true},
    {.provider = "net;ofi_rxm",
     .tier = DW_LAST_RESORT,
     .eager_limit = RXM_BUFFER,
     .over_ip = true,
     .cq_size = CQ_SIZE,
     .setting = "FI_OFI_RXM_USE_SRX=1"},
    {.provider = "sockets", .tier = DW_LAST_RESORT, .over_ip = true, .cq_size = CQ_SIZE},
    /* Over udp, it has lost messages that it reported as sent. */
    {.provider = "*;ofi_rxd",
     .tier = DW_LAST_RESORT,
     .over_ip = true,
     .cq_size = CQ_SIZE,
     .only_if_named = true},
    {.provider = "shm", .unfit = "it does not leave the host"},
    {.provider = "sm2", .unfit = "it does not leave the host"},
    {.provider = "*", .tier = DW_UNKNOWN_HARDWARE},
};

const struct dw_traits *dw_traits_of(const struct dw_fi_info *offer)
{
    const struct dw_fi_fabric_attr *const attr = offer->fabric_attr;
    const struct dw_traits *row = table;

    while (fnmatch(row->provider, attr->prov_name, 0) ||
           (row->fabric && (!attr->name || strcmp(row->fabric, attr->name) != 0)))
        row++;
    return row;
}
