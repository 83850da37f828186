/* Each kind of device that can pin memory, opened for long enough to measure it. */
#include <string.h>
#include <unistd.h>

#include "base/load.h"
#include "gpu/driver.h"
#include "gpu/gpu.h"
#include "survey.h"
#include "transport/fabric/endpoint.h"
#include "transport/fabric/provider.h"

/* err is that of creating *domain, which this destroys. */
static void measure(struct finding *finding, int err, struct dowel_domain *const *domain)
{
    finding->works = finding->has_cost =
        !err && dowel_domain_get_cost(*domain, &finding->cost) == 0;
    if (!finding->works)
        say_error(finding, "");
    if (!err)
        dowel_domain_destroy(*domain);
}

void look_at_uring(struct finding *finding)
{
    enum { SYS_URING_SETUP = 425 };
    uint64_t parameters[15] = {0};
    struct dowel_domain *domain;
    const int ring = (int)syscall(SYS_URING_SETUP, 1, parameters);

    if (ring < 0) {
        say(finding, "no ring can be set up: %s", strerror(errno));
        finding->fix = "only its domain needs it: allow io_uring in the seccomp profile, and set "
                       "the sysctl kernel.io_uring_disabled to 0";
        return;
    }
    say(finding, "available");
    measure(finding, dowel_domain_create_uring(ring, 0, 0, &domain), &domain);
    close(ring);
}

static void list_providers(struct finding *finding, const struct dw_fi_info *list)
{
    for (const struct dw_fi_info *info = list; info; info = info->next) {
        const struct dw_fi_info *first = list;

        while (strcmp(first->fabric_attr->prov_name, info->fabric_attr->prov_name) != 0)
            first = first->next;
        if (first == info)
            say(finding, "%s%s", info == list ? "" : ", ", info->fabric_attr->prov_name);
    }
}

void look_at_fabric(struct finding *finding)
{
    struct dw_fi_info *list;
    struct dw_interface interface;
    struct dw_endpoint endpoint;
    struct dowel_domain *domain;

    if (dw_providers_list(2, &list)) {
        say_error(finding, "jobs across nodes need it: install libfabric1, 1.17 or later");
        return;
    }
    say(finding, "%u.%u, with ", dw_fi.version() >> 16, dw_fi.version() & 0xffffU);
    list_providers(finding, list);
    dw_fi.freeinfo(list);
    if (dw_interface_choose(false, &interface) || dw_endpoint_open(&endpoint, &interface, 2)) {
        say_error(finding, "check DOWEL_INTERFACE and FI_PROVIDER");
        return;
    }
    say(finding, "; jobs use %s on %s", dw_endpoint_provider(&endpoint),
        endpoint.info->domain_attr->name);
    measure(finding,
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

static void measure_card(struct finding *finding, void *device)
{
    void *const context = ibv.open_device(device);
    struct ibv_pd *const pd = context ? ibv.alloc_pd(context) : NULL;
    struct dowel_domain *domain;

    if (pd) {
        measure(finding, dowel_domain_create_verbs(pd, &domain), &domain);
        ibv.dealloc_pd(pd);
    } else {
        say(finding, "; the first cannot be opened: %s", strerror(errno));
        finding->fix = "give this user access to /dev/infiniband";
    }
    if (context)
        ibv.close_device(context);
}

void look_at_rdma(struct finding *finding)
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
        say_error(finding, "if there is a card, install libibverbs1 and ibverbs-providers");
        return;
    }

    void **const list = ibv.get_device_list(&count);

    for (int i = 0; list && i < count; i++)
        say(finding, "%s%s", i ? ", " : "", ibv.get_device_name(list[i]));
    if (list && count) {
        measure_card(finding, list[0]);
    } else {
        say(finding, "no device");
        finding->fix = "if there is a card, load its driver and install ibverbs-providers";
    }
    if (list)
        ibv.free_device_list(list);
}

void look_at_cuda(struct finding *finding)
{
    struct dowel_domain *domain;
    int version = 0;

    if (dw_cuda_start()) {
        say_error(finding, "if there is an NVIDIA GPU, install its driver");
        return;
    }
    dw_cuda.cuDriverGetVersion(&version);
    say(finding, "driver %d.%d; devices: %d", version / 1000, version % 1000 / 10,
        dw_cuda_count_devices());
    measure(finding, dowel_domain_create_cuda_host(&domain), &domain);
}

void look_at_gdrcopy(struct finding *finding)
{
    struct dowel_domain *domain;

    if (dw_cuda_start()) {
        say(finding, "it needs CUDA");
    } else if (dowel_domain_create_gdrcopy(&domain)) {
        say_error(finding, "for mappings and fast small copies, install GDRCopy");
    } else {
        say(finding, "available; its cost is an estimate");
        measure(finding, 0, &domain);
    }
}
