#include "transport/fabric/provider.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/load.h"

#define LIBRARY "libfabric.so.1"

struct dw_fi_api dw_fi;

/* libfabric reads these once. They yield to the user's values, and to an MPI that came first. */
static void set_defaults(int nranks)
{
    static const char *const defaults[][2] = {
        /* Or loading it installs signal handlers. */
        {"IPATH_NO_BACKTRACE", "1"},
        /* Its own cache patches munmap. */
        {"FI_MR_CACHE_MAX_COUNT", "0"},
        {"FI_MR_CACHE_MONITOR", "disabled"},
        /* Or rxm crashes when a connection ends with messages unread (ofiwg/libfabric#11828). */
        {"FI_OFI_RXM_USE_SRX", "1"},
        /* Flow control keeps these queues short, and each entry has a buffer. */
        {"FI_OFI_RXM_MSG_RX_SIZE", "128"},
        {"FI_OFI_RXM_MSG_TX_SIZE", "128"},
    };
    void *const loaded = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    char size[16];

    if (loaded) {
        dlclose(loaded);
        return;
    }
    for (size_t i = 0; i < DW_COUNT(defaults); i++)
        setenv(defaults[i][0], defaults[i][1], 0);
    snprintf(size, sizeof(size), "%d", nranks > 16 ? nranks : 16);
    setenv("FI_UNIVERSE_SIZE", size, 0);
}

int dw_providers_load(int nranks)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool ready;
    const struct dw_symbol symbols[] = {
        {"fi_getinfo", &dw_fi.getinfo},   {"fi_freeinfo", &dw_fi.freeinfo},
        {"fi_dupinfo", &dw_fi.dupinfo},   {"fi_fabric", &dw_fi.fabric},
        {"fi_strerror", &dw_fi.strerror}, {"fi_version", &dw_fi.version},
    };
    int err = 0;

    pthread_mutex_lock(&lock);
    if (!ready) {
        set_defaults(nranks);
        err = dw_load(LIBRARY, symbols, DW_COUNT(symbols));
        ready = !err;
    }
    pthread_mutex_unlock(&lock);
    return err;
}

int dw_providers_list(int nranks, struct dw_fi_info **list)
{
    const int err = dw_providers_load(nranks);

    if (err)
        return err;

    struct dw_fi_info *const hints = dw_fi.dupinfo(NULL);
    const char *const filter = getenv("FI_PROVIDER");

    if (!hints)
        return dw_fail_alloc("libfabric's hints");
    hints->caps = DW_FI_MSG | DW_FI_RMA;
    hints->mode = DW_FI_CONTEXT | DW_FI_CONTEXT2;
    hints->ep_attr->type = DW_FI_EP_RDM;
    hints->tx_attr->op_flags = DW_FI_DELIVERY_COMPLETE;
    hints->domain_attr->threading = DW_FI_THREAD_SAFE;
    hints->domain_attr->data_progress = DW_FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = DW_FI_RM_ENABLED;
    hints->domain_attr->mr_mode = DW_FI_MR_LOCAL | DW_FI_MR_VIRT_ADDR | DW_FI_MR_ALLOCATED |
                                  DW_FI_MR_PROV_KEY | DW_FI_MR_ENDPOINT;

    const int code = dw_fi.getinfo(DW_FI_API_VERSION, NULL, NULL, 0, hints, list);

    dw_fi.freeinfo(hints);
    if (code)
        return dw_fail(-ENODEV,
                       "libfabric has no provider of reliable messages and RMA (%s), with "
                       "FI_PROVIDER %s; see what `fi_info -t FI_EP_RDM` lists",
                       dw_fi.strerror(-code), filter ? filter : "unset");
    return 0;
}

enum family { REFUSED, LAST_RESORT, EMULATED, TCP_UNDER_RXM, TCP, PSM, HARDWARE };

static enum family family_of(const char *name)
{
    static const struct {
        const char *name;
        enum family family;
    } known[] = {
        {"net", TCP},
        {"tcp", TCP},
        {"tcp;ofi_rxm", TCP_UNDER_RXM},
        /* It also offers itself on plain Ethernet. */
        {"psm3", EMULATED},
        {"psm2", PSM},
        /* These burn a core when idle, or are slow, or do not leave the host. */
        {"net;ofi_rxm", LAST_RESORT},
        {"sockets", LAST_RESORT},
        {"shm", REFUSED},
        {"sm2", REFUSED},
    };

    for (size_t i = 0; i < DW_COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].family;
    return strstr(name, "ofi_rxd") ? LAST_RESORT : HARDWARE;
}

static bool is_on(const struct dw_fi_info *info, const struct dw_interface *interface)
{
    const struct sockaddr_in *const address = info->src_addr;

    return address && info->addr_format == DW_FI_SOCKADDR_IN &&
           address->sin_addr.s_addr == interface->address.s_addr;
}

int dw_provider_merit(const struct dw_fi_info *info, const struct dw_interface *interface)
{
    const enum family family = family_of(info->fabric_attr->prov_name);
    const bool matches = is_on(info, interface);
    const bool over_ip = family <= TCP && family != EMULATED;
    const char *const device = info->domain_attr->name ? info->domain_attr->name : "";

    if (interface->device ? strcmp(device, interface->device) != 0
                          : !matches && (over_ip || interface->chosen))
        return 0;
    return family == REFUSED ? 0 : 2 * (int)family + matches;
}
