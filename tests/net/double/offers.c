/* What the library exports, and the cards. */
#include <dlfcn.h>

#include "inside.h"

#define VERBS_MR (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define VERBS(name, device, type, speed)                                            \
    .kind = (name), .provider = "verbs;ofi_rxm", .fabric = "IB-0xfe80000000000000", \
    .domain = (device), .link = (type), .gigabits = (speed), .mr_mode = VERBS_MR,   \
    .under_rxm = true
#define EFA(name, device)                                                                         \
    .kind = "efa", .provider = "efa", .fabric = (name), .domain = (device), .link = "Ethernet",   \
    .gigabits = 100, .mr_mode = VERBS_MR, .wait = REFUSES_FD, .reorders = true, .needs_eq = true, \
    .least_api = FI_VERSION(1, 18)
#define CXI(name, device)                                                          \
    .kind = (name), .provider = "cxi", .fabric = "cxi", .domain = (device),        \
    .link = "HPC Ethernet", .gigabits = 200, .least_cq = 131072, .reorders = true, \
    .mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_ENDPOINT, .maps_by_itself = true

/* In the order of libfabric's list. */
static const struct card cards[] = {
    {EFA("efa-direct", "rdmap0s6-rdm"), .longest_send = 8928, .mode = FI_CONTEXT2},
    {EFA("efa-direct", "rdmap1s6-rdm"), .longest_send = 8928, .mode = FI_CONTEXT2},
    {EFA("efa", "rdmap0s6-rdm")},
    {EFA("efa", "rdmap1s6-rdm")},
    {"psm2", "psm2", "psm2", "psm2", .wait = FD_IS_SILENT},
    {"opx", "opx", "OPX-100", "hfi1_0", "OmniPath", FI_ASYNC_IOV | FI_CONTEXT2, 100,
     .wait = HAS_NO_FD, .reorders = true, .needs_monitor = true},
    {VERBS("roce", "mlx5_9", "Ethernet", 25), .has_ip = true},
    {VERBS("irdma", "irdma0", "Ethernet", 100), .has_ip = true, .lacks_srq = true},
    {VERBS("verbs", "mlx5_0", "InfiniBand", 200)},
    {VERBS("verbs", "mlx5_1", "InfiniBand", 200)},
    {VERBS("verbs", "mlx5_2", "InfiniBand", 56)},
    {VERBS("down", "mlx5_3", "InfiniBand", 400), .is_down = true},
    {VERBS("broken", "mlx5_4", "InfiniBand", 400), .refuses = true},
    {CXI("cxi", "cxi0")},
    {CXI("cxi", "cxi1")},
    {CXI("broken", "cxi2"), .refuses = true},
    {"psm3", "psm3", "IB/OPA-0xfe80000000000000", "mlx5_5", .wait = FD_IS_SILENT},
};

struct real real;
struct double_counts double_counts;
bool monitor_disabled;
bool cache_disabled;

static void find(void *library, const char *name, void *slot)
{
    const void *const address = dlsym(library, name);

    REQUIRE(address, name);
    memcpy(slot, &address, sizeof(address));
}

/* Bound deeply, so that its calls to itself do not come here. */
__attribute__((constructor)) static void load(void)
{
    void *const library = dlopen(REAL_LIBFABRIC, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);

    REQUIRE(library, dlerror());
    find(library, "fi_getinfo", &real.getinfo);
    find(library, "fi_freeinfo", &real.freeinfo);
    find(library, "fi_dupinfo", &real.dupinfo);
    find(library, "fi_fabric", &real.fabric);
    find(library, "fi_strerror", &real.strerror);
    find(library, "fi_version", &real.version);
}

static bool variable_is(const char *name, const char *value)
{
    const char *const found = getenv(name);

    return found && strcmp(found, value) == 0;
}

bool shares_receives(void)
{
    return variable_is("FI_OFI_RXM_USE_SRX", "1");
}

const struct card *card_named(const char *fabric, const char *domain)
{
    for (size_t i = 0; i < sizeof(cards) / sizeof(*cards); i++)
        if (strcmp(cards[i].fabric, fabric) == 0 && (!domain || !strcmp(cards[i].domain, domain)))
            return &cards[i];
    return NULL;
}

static bool is_tcp(const struct fi_info *info)
{
    const char *const name = info->fabric_attr->prov_name;

    return (strcmp(name, "net") == 0 || strcmp(name, "tcp") == 0) &&
           info->addr_format == FI_SOCKADDR_IN && strcmp(info->domain_attr->name, "lo") == 0;
}

static struct fi_info *loopback;

struct fi_info *carrier_of(const struct card *card)
{
    struct fi_info *const info = real.dupinfo(loopback);

    REQUIRE(info, "no memory");
    info->domain_attr->mr_mode = card ? card->mr_mode & FI_MR_VIRT_ADDR : 0;
    info->tx_attr->op_flags = 0;
    return info;
}

static void rename_to(char **name, const char *value)
{
    free(*name);
    *name = value ? strdup(value) : NULL;
}

static int close_nic(struct fid *fid)
{
    (void)fid;
    return 0;
}

static int duplicate_nic(struct fid *fid, int command, void *copy)
{
    REQUIRE(command == FI_DUP, "an unknown command for a card");
    *(struct fid **)copy = fid;
    return 0;
}

static struct fid_nic *nic_of(const struct card *card)
{
    static struct fi_ops ops = {sizeof(ops), .close = close_nic, .control = duplicate_nic};
    static struct {
        struct fid_nic nic;
        struct fi_link_attr link;
    } nics[sizeof(cards) / sizeof(*cards)];
    const size_t i = (size_t)(card - cards);

    nics[i].link = (struct fi_link_attr){.speed = card->gigabits * 1000000000,
                                         .state = card->is_down ? FI_LINK_DOWN : FI_LINK_UP,
                                         .network_type = (char *)card->link};
    nics[i].nic = (struct fid_nic){.fid = {FI_CLASS_NIC, NULL, &ops}, .link_attr = &nics[i].link};
    return &nics[i].nic;
}

static struct fi_info *offer_of(const struct card *card, uint32_t version)
{
    struct fi_info *const info = carrier_of(card);

    rename_to(&info->fabric_attr->prov_name, card->provider);
    rename_to(&info->fabric_attr->name, card->fabric);
    rename_to(&info->domain_attr->name, card->domain);
    info->fabric_attr->api_version = version;
    info->domain_attr->mr_mode = card->mr_mode;
    info->ep_attr->max_msg_size = (size_t)1 << 30;
    info->mode = card->mode;
    if (info->nic)
        fi_close(&info->nic->fid);
    info->nic = card->link ? nic_of(card) : NULL;
    if (!card->has_ip) {
        free(info->src_addr);
        info->src_addr = NULL;
        info->src_addrlen = 0;
        info->addr_format = FI_FORMAT_UNSPEC;
    }
    return info;
}

static bool is_offered(const struct card *card, const struct fi_info *hints)
{
    const char *const kinds = getenv("DOWEL_TEST_CARDS");

    return kinds && strstr(kinds, card->kind) && !(card->mode & ~hints->mode) &&
           !(card->mr_mode & ~hints->domain_attr->mr_mode) &&
           !(card->lacks_srq && shares_receives());
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    const uint32_t known = version < real.version() ? version : real.version();

    if (version > fi_version())
        return -FI_ENOSYS;
    if (!loopback) {
        monitor_disabled = variable_is("FI_MR_CACHE_MONITOR", "disabled");
        cache_disabled = monitor_disabled || variable_is("FI_MR_CACHE_MAX_COUNT", "0");
    }

    const int err = real.getinfo(known, node, service, flags, hints, info);

    for (const struct fi_info *offer = err ? NULL : *info; offer && !loopback; offer = offer->next)
        if (is_tcp(offer))
            loopback = real.dupinfo(offer);
    REQUIRE(loopback && hints, "it needs hints, and the real TCP provider on lo");
    for (size_t i = sizeof(cards) / sizeof(*cards); !err && i--;) {
        if (is_offered(&cards[i], hints)) {
            struct fi_info *const offer = offer_of(&cards[i], version);

            offer->next = *info;
            *info = offer;
        }
    }
    return err;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    const struct card *const card = card_named(attr->name, NULL);

    if (!card || strcmp(card->provider, attr->prov_name) != 0)
        return real.fabric(attr, fabric, context);
    REQUIRE(attr->api_version >= card->least_api, "efa would not use the device's RDMA");
    return open_fabric(fabric);
}

void fi_freeinfo(struct fi_info *info)
{
    real.freeinfo(info);
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return real.dupinfo(info);
}

const char *fi_strerror(int errnum)
{
    return real.strerror(errnum);
}

uint32_t fi_version(void)
{
    return FI_VERSION(2, 6);
}
