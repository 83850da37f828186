/* Regions as verbs memory regions. */
#include <stdlib.h>

#include "domain/domain.h"
#include "domain/verbs_abi.h"
#include "os/cancel.h"
#include "os/load.h"
#include "util/error.h"

struct verbs {
    struct dw_ibv_pd *pd;
    struct dw_ibv_mr *(*reg_mr)(struct dw_ibv_pd *pd, void *addr, size_t len, int access);
    int (*dereg_mr)(struct dw_ibv_mr *mr);
    int (*query_device)(void *context, struct dw_ibv_device_attr *attr);
};

static int verbs_pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    const struct verbs *const verbs = ctx;
    /* Verbs grants no remote write without the local one. */
    const int rights = (access & DW_WRITE_RIGHTS ? DW_IBV_LOCAL_WRITE : 0) |
                       (access & DOWEL_REMOTE_READ ? DW_IBV_REMOTE_READ : 0) |
                       (access & DOWEL_REMOTE_WRITE ? DW_IBV_REMOTE_WRITE : 0) |
                       (access & DOWEL_REMOTE_ATOMIC ? DW_IBV_REMOTE_ATOMIC : 0);

    *handle = verbs->reg_mr(verbs->pd, addr, len, rights);
    return *handle ? 0 : dw_negate_errno(errno);
}

static void verbs_unpin(void *ctx, void *handle)
{
    ((const struct verbs *)ctx)->dereg_mr(handle);
}

static int verbs_key(void *ctx, void *handle, uint64_t *key, uint64_t *remote_addr)
{
    const struct dw_ibv_mr *const mr = handle;

    (void)ctx;
    *key = mr->rkey;
    *remote_addr = (uintptr_t)mr->addr;
    return 0;
}

static void verbs_close(void *ctx, bool inherited)
{
    (void)inherited;
    free(ctx);
}

static const struct dw_backend backend = {verbs_close};

static int create(struct ibv_pd *pd, struct dowel_domain **domain)
{
    DW_NO_CANCEL();
    struct verbs loaded = {.pd = (struct dw_ibv_pd *)pd};
    const struct dw_symbol symbols[] = {
        {"ibv_reg_mr", &loaded.reg_mr},
        {"ibv_dereg_mr", &loaded.dereg_mr},
        {"ibv_query_device", &loaded.query_device},
    };
    const int err =
        pd ? dw_load("libibverbs.so.1", symbols, DW_COUNT(symbols)) : dw_fail_null("pd");
    struct dw_ibv_device_attr attr;

    if (err)
        return err;
    errno = loaded.query_device(loaded.pd->context, &attr);
    if (errno)
        return dw_fail_errno("cannot query the device");

    const struct dowel_domain_ops ops = {
        .pin = verbs_pin,
        .unpin = verbs_unpin,
        .key = verbs_key,
        .name = "verbs",
        .max_len = attr.max_mr_size,
        .max_regions = attr.max_mr > 0 ? (size_t)attr.max_mr : 0,
    };
    struct verbs *const verbs = malloc(sizeof(*verbs));

    if (!verbs)
        return dw_fail_alloc("a domain");
    *verbs = loaded;
    return dw_domain_create(&ops, &backend, verbs, domain);
}

int dowel_domain_create_verbs(struct ibv_pd *pd, struct dowel_domain **domain)
{
    return dw_report(__func__, create(pd, domain));
}

int dowel_region_verbs(const struct dowel_region *region, struct ibv_mr **mr, uint32_t *lkey,
                       uint32_t *rkey)
{
    const int err = dw_region_check(region, &backend, "verbs");

    if (err)
        return dw_report(__func__, err);

    const struct dw_ibv_mr *const ours = region->handle;

    if (mr)
        *mr = region->handle;
    if (lkey)
        *lkey = ours->lkey;
    if (rkey)
        *rkey = ours->rkey;
    return 0;
}
