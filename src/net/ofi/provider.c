#include "net/ofi/provider.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/cancel.h"
#include "os/environment.h"
#include "os/file.h"
#include "os/load.h"
#include "util/error.h"

#define VERBS_CARDS "/sys/class/infiniband/*"
#define CXI_CARDS "/sys/class/cxi/*"

/* Of rxm's receives. A sender's window fills 64, and its longest message 4. */
enum { FEWEST_RECEIVES = 128, MOST_SET_RECEIVES = 384, DEFAULT_SHARED_RECEIVES = 4096 };
enum { LEAST_UNIVERSE = 16 };

struct dw_fi_api dw_fi;

static bool exists(const char *pattern)
{
    glob_t found;
    const bool any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;

    globfree(&found);
    return any;
}

static bool port_is_active(const char *path)
{
    char state[32];

    return dw_read_file(path, state, sizeof(state)) && strstr(state, "ACTIVE");
}

bool dw_active_card(char *name, size_t len)
{
    DW_NO_CANCEL();
    const size_t folder = strlen(VERBS_CARDS) - 1;
    glob_t ports;

    *name = '\0';
    if (glob(VERBS_CARDS "/ports/*/state", 0, NULL, &ports) == 0) {
        for (char **path = ports.gl_pathv; *path && !*name; path++)
            if (port_is_active(*path))
                snprintf(name, len, "%.*s", (int)strcspn(*path + folder, "/"), *path + folder);
    }
    globfree(&ports);
    if (!*name && exists(CXI_CARDS))
        snprintf(name, len, "cxi0");
    return *name;
}

int dw_providers_load(void)
{
    /* Or loading it installs signal handlers. */
    static const char *const settings[] = {"IPATH_NO_BACKTRACE=1"};
    static bool ready; /* The extension excludes other threads. */
    const struct dw_symbol symbols[] = {
        {"fi_getinfo", &dw_fi.getinfo},   {"fi_freeinfo", &dw_fi.freeinfo},
        {"fi_dupinfo", &dw_fi.dupinfo},   {"fi_fabric", &dw_fi.fabric},
        {"fi_strerror", &dw_fi.strerror}, {"fi_version", &dw_fi.version},
    };
    int err = dw_environment_extend(settings, DW_COUNT(settings));

    if (err)
        return err;
    if (!ready)
        err = dw_load("libfabric.so.1", symbols, DW_COUNT(symbols));
    ready = !err;
    dw_environment_restore();
    return err;
}

/* A number that is set also counts for each connection where a card cannot share, so a large job
 * takes the default. */
int dw_shared_receives(int nranks)
{
    if (nranks - 1 > MOST_SET_RECEIVES / 4)
        return DEFAULT_SHARED_RECEIVES;
    return (int)dw_min(dw_max(64 * (size_t)(nranks - 1), FEWEST_RECEIVES), MOST_SET_RECEIVES);
}

static struct {
    const char *list[4];
    size_t count;
    char universe[32];
    char receives[48];
} first_settings;

/* libfabric reads these once, for all of its users in the process, so none may keep a provider
 * from opening. */
static void choose_first_settings(int nranks)
{
    const bool verbs = exists(VERBS_CARDS);
    const int receives = verbs ? dw_shared_receives(nranks) : FEWEST_RECEIVES;
    const char **next = first_settings.list;

    snprintf(first_settings.universe, sizeof(first_settings.universe), "FI_UNIVERSE_SIZE=%d",
             nranks > LEAST_UNIVERSE ? nranks : LEAST_UNIVERSE);
    *next++ = first_settings.universe;
    /* Or psm2 calls setenv() for it. */
    *next++ = "PSM2_MULTI_EP=1";
    if (receives <= MOST_SET_RECEIVES) {
        snprintf(first_settings.receives, sizeof(first_settings.receives),
                 "FI_OFI_RXM_MSG_RX_SIZE=%d", receives);
        *next++ = first_settings.receives;
    }
    /* verbs would patch munmap for a cache under Dowel's. cxi needs one for its messages. */
    if (verbs && !exists(CXI_CARDS))
        *next++ = "FI_MR_CACHE_MAX_COUNT=0";
    first_settings.count = (size_t)(next - first_settings.list);
}

static int extend_environment(int nranks)
{
    /* An empty extension excludes other threads. */
    const int err = dw_environment_extend(NULL, 0);

    if (err)
        return err;
    if (!first_settings.count)
        choose_first_settings(nranks);
    dw_environment_restore();
    return dw_environment_extend(first_settings.list, first_settings.count);
}

static int ask(int nranks, struct dw_fi_info *hints, struct dw_fi_info **list)
{
    DW_NO_CANCEL();
    /* Below 1.18, efa makes no use of its first two generations' RDMA. */
    const uint32_t version =
        (uint32_t)dw_max(dw_min(dw_fi.version(), DW_FI_NEWEST_API), DW_FI_OLDEST_API);
    const char *const filter = getenv("FI_PROVIDER");
    const int err = extend_environment(nranks);

    if (err)
        return err;

    const int code = dw_fi.getinfo(version, NULL, NULL, 0, hints, list);

    dw_environment_restore();
    if (code)
        return dw_fail(-ENODEV,
                       "libfabric has no provider of reliable messages and RMA (%s), with "
                       "FI_PROVIDER %s; see what `fi_info -t FI_EP_RDM` lists",
                       dw_fi.strerror(-code), filter ? filter : "unset");
    return 0;
}

int dw_providers_list(int nranks, struct dw_fi_info **list)
{
    int err = dw_providers_load();

    if (err)
        return err;

    struct dw_fi_info *const hints = dw_fi.dupinfo(NULL);

    if (!hints)
        return dw_fail_alloc("libfabric's hints");
    hints->caps = DW_FI_MSG | DW_FI_RMA;
    hints->mode = DW_FI_CONTEXT | DW_FI_CONTEXT2 | DW_FI_ASYNC_IOV;
    hints->ep_attr->type = DW_FI_EP_RDM;
    hints->tx_attr->op_flags = DW_FI_DELIVERY_COMPLETE;
    hints->domain_attr->threading = DW_FI_THREAD_SAFE;
    hints->domain_attr->data_progress = DW_FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = DW_FI_RM_ENABLED;
    hints->domain_attr->mr_mode = DW_FI_MR_LOCAL | DW_FI_MR_VIRT_ADDR | DW_FI_MR_ALLOCATED |
                                  DW_FI_MR_PROV_KEY | DW_FI_MR_ENDPOINT;
    err = ask(nranks, hints, list);
    dw_fi.freeinfo(hints);
    return err;
}
