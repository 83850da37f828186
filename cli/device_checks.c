/* Each kind of device that can pin memory, opened for long enough to measure it. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"
#include "gpu/driver.h"
#include "gpu/gpu.h"
#include "net/ofi/choice.h"
#include "net/wire.h"
#include "os/load.h"

/* err is that of creating *domain, which this destroys. */
static void measure(struct check_result *result, int err, struct dowel_domain *const *domain)
{
    result->works = result->has_cost = !err && dowel_domain_get_cost(*domain, &result->cost) == 0;
    if (!result->works)
        append_error(result, "");
    if (!err)
        dowel_domain_destroy(*domain);
}

void check_uring(struct check_result *result)
{
    enum { SYS_URING_SETUP = 425 };
    uint64_t parameters[15] = {0};
    struct dowel_domain *domain;
    const int ring = (int)syscall(SYS_URING_SETUP, 1, parameters);

    if (ring < 0) {
        append(result, "no ring can be set up: %s", strerror(errno));
        result->fix = "only its domain needs it: allow io_uring in the seccomp profile, and set "
                      "the sysctl kernel.io_uring_disabled to 0";
        return;
    }
    append(result, "available");
    measure(result, dowel_domain_create_uring(ring, 0, 0, &domain), &domain);
    close(ring);
}

static void list_providers(struct check_result *result, const struct dw_fi_info *list)
{
    for (const struct dw_fi_info *info = list; info; info = info->next) {
        const struct dw_fi_info *first = list;

        while (strcmp(first->fabric_attr->prov_name, info->fabric_attr->prov_name) != 0)
            first = first->next;
        if (first == info)
            append(result, "%s%s", info == list ? "" : ", ", info->fabric_attr->prov_name);
    }
}

/* Offers that differ only in what is not shown are listed once. */
static void add_offer(void *ctx, const struct dw_fi_info *info, bool taken, const char *why)
{
    struct check_result *const result = ctx;
    const char *const fabric = info->fabric_attr->name;
    const char *const domain = info->domain_attr->name;
    struct offer offer = {.taken = taken};
    struct dw_ip ip;

    snprintf(offer.provider, sizeof(offer.provider), "%s", info->fabric_attr->prov_name);
    snprintf(offer.domain, sizeof(offer.domain), "%s", domain ? domain : "");
    snprintf(offer.address, sizeof(offer.address), "%s", fabric ? fabric : "");
    snprintf(offer.why, sizeof(offer.why), "%s", why);
    if (dw_fi_has_ip(info) && dw_ip_from_sockaddr(info->src_addr, &ip))
        dw_ip_format(&ip, offer.address);
    for (const struct offer *old = result->offers; old < result->offers + result->noffers; old++)
        if (!taken && strcmp(old->provider, offer.provider) == 0 &&
            strcmp(old->domain, offer.domain) == 0 && strcmp(old->address, offer.address) == 0)
            return;
    if (result->noffers < MOST_OFFERS)
        result->offers[result->noffers++] = offer;
    else if (taken)
        result->offers[MOST_OFFERS - 1] = offer;
}

void check_fabric(struct check_result *result)
{
    struct dw_fi_info *list;
    struct dw_interface interface;
    struct dw_endpoint endpoint;
    struct dowel_domain *domain;
    char refusal[DW_MESSAGE_MAX];
    const struct dw_choice choice = {.interface = &interface,
                                     .nranks = 2,
                                     .message_len = DW_MESSAGE_BYTES,
                                     .report = add_offer,
                                     .ctx = result};

    if (dw_providers_list(2, &list)) {
        append_error(result, "jobs across nodes need it: install libfabric1, 1.17 or later");
        return;
    }
    append(result, "%u.%u, with ", dw_fi.version() >> 16, dw_fi.version() & 0xffffU);
    list_providers(result, list);
    dw_fi.freeinfo(list);
    if (dw_interface_choose(false, &interface) || dw_choose_endpoint(&choice, &endpoint, refusal)) {
        append_error(result, "check DOWEL_INTERFACE and FI_PROVIDER");
        return;
    }
    append(result, "; jobs use %s on %s", dw_endpoint_provider(&endpoint),
           endpoint.info->domain_attr->name);
    if (*refusal) {
        append(result, ", and no hardware (%s)", refusal);
        result->fix = "FI_LOG_LEVEL=warn makes libfabric say more";
    }
    measure(result,
            dowel_domain_create_fabric((struct fid_domain *)endpoint.domain,
                                       (const struct fi_info *)endpoint.info,
                                       (struct fid_ep *)endpoint.ep, &domain),
            &domain);
    dw_endpoint_close(&endpoint);
}

static struct {
    void **(*get_device_list)(int *count);
    void (*free_device_list)(void **list);
    const char *(*get_device_name)(void *device);
    void *(*open_device)(void *device);
    int (*close_device)(void *context);
    struct ibv_pd *(*alloc_pd)(void *context);
    int (*dealloc_pd)(struct ibv_pd *pd);
} ibv;

static void measure_card(struct check_result *result, void *device)
{
    void *const context = ibv.open_device(device);
    struct ibv_pd *const pd = context ? ibv.alloc_pd(context) : NULL;
    struct dowel_domain *domain;

    if (pd) {
        measure(result, dowel_domain_create_verbs(pd, &domain), &domain);
        ibv.dealloc_pd(pd);
    } else {
        append(result, "; the first cannot be opened: %s", strerror(errno));
        result->fix = "give this user access to /dev/infiniband";
    }
    if (context)
        ibv.close_device(context);
}

void check_rdma(struct check_result *result)
{
#define SYMBOL(name)            \
    {                           \
        "ibv_" #name, &ibv.name \
    }
    const struct dw_symbol symbols[] = {SYMBOL(get_device_list), SYMBOL(free_device_list),
                                        SYMBOL(get_device_name), SYMBOL(open_device),
                                        SYMBOL(close_device),    SYMBOL(alloc_pd),
                                        SYMBOL(dealloc_pd)};
#undef SYMBOL
    int count = 0;

    if (dw_load("libibverbs.so.1", symbols, DW_COUNT(symbols))) {
        append_error(result, "if there is a card, install libibverbs1 and ibverbs-providers");
        return;
    }

    void **const list = ibv.get_device_list(&count);

    for (int i = 0; list && i < count; i++)
        append(result, "%s%s", i ? ", " : "", ibv.get_device_name(list[i]));
    if (list && count) {
        measure_card(result, list[0]);
    } else {
        append(result, "no device");
        result->fix = "if there is a card, load its driver and install ibverbs-providers";
    }
    if (list)
        ibv.free_device_list(list);
}

void check_cuda(struct check_result *result)
{
    struct dowel_domain *domain;
    int version = 0;

    if (dw_cuda_start()) {
        append_error(result, "if there is an NVIDIA GPU, install its driver");
        return;
    }
    dw_cuda.cuDriverGetVersion(&version);
    append(result, "driver %d.%d; devices: %d", version / 1000, version % 1000 / 10,
           dw_cuda_count_devices());
    measure(result, dowel_domain_create_cuda_host(&domain), &domain);
}

void check_gdrcopy(struct check_result *result)
{
    struct dowel_domain *domain;

    if (dw_cuda_start()) {
        append(result, "it needs CUDA");
    } else if (dowel_domain_create_gdrcopy(&domain)) {
        append_error(result, "for mappings and fast small copies, install GDRCopy");
    } else {
        append(result, "available; its cost is an estimate");
        measure(result, 0, &domain);
    }
}
