/* Regions as libfabric memory regions. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "domain/domain.h"
#include "domain/fabric_abi.h"
#include "util/error.h"

enum { KEY_TRIES = 64 };

/* A provider's version in libfabric 1.19. */
#define LOCKS_KEYS_SINCE ((uint32_t)119 << 16)

/* OFI_MR_NOCACHE, with which rxm registers its own buffers, from libfabric 1.11 to 2.6 at least.
 * Without it verbs' cache could hand back a stale region, and keep a key live after its unpin.
 * Other providers refuse or ignore it. */
#define PAST_VERBS_CACHE ((uint64_t)1 << 60)

struct fabric {
    struct dw_fid_domain *domain;
    struct dw_fid *ep; /* NULL unless regions must be bound to it. */
    uint64_t key_mask; /* 0 if the provider chooses the keys. */
    uint64_t flags;
    bool virtual_addresses;
    bool binds_local;
};

static uint64_t rights_of(unsigned access)
{
    return (uint64_t)(DW_FI_SEND | DW_FI_WRITE |
                      (access & DOWEL_LOCAL_WRITE ? DW_FI_RECV | DW_FI_READ : 0) |
                      (access & DOWEL_REMOTE_READ ? DW_FI_REMOTE_READ : 0) |
                      (access & DOWEL_REMOTE_WRITE ? DW_FI_REMOTE_WRITE : 0));
}

/* Random keys cannot be guessed, and a stale one does not name a later region. */
static int register_range(const struct fabric *fabric, void *addr, size_t len, unsigned access,
                          struct dw_fid_mr **mr)
{
    int err = -DW_FI_ENOKEY;

    for (int try = 0; err == -DW_FI_ENOKEY && try < KEY_TRIES; try++) {
        uint64_t key = 0;

        if (fabric->key_mask && getrandom(&key, sizeof(key), 0) != (ssize_t)sizeof(key))
            return dw_negate_errno(errno);
        err = fabric->domain->mr->reg(&fabric->domain->fid, addr, len, rights_of(access), 0,
                                      key & fabric->key_mask, fabric->flags, mr, NULL);
    }
    /* Running out of keys or slots is a lack of memory like any other. */
    return err == -DW_FI_ENOKEY || err == -ENOSPC ? -ENOMEM : err;
}

static void fabric_unpin(void *ctx, void *handle)
{
    struct dw_fid_mr *const mr = handle;

    (void)ctx;
    mr->fid.ops->close(&mr->fid);
}

static int fabric_pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    const struct fabric *const fabric = ctx;
    struct dw_fid_mr *mr = NULL;

    /* An atomic needs both rights there, and they must not be granted unasked. */
    if ((access & DOWEL_REMOTE_ATOMIC) && (access & DW_REMOTE_RIGHTS) != DW_REMOTE_RIGHTS)
        return -ENOTSUP;

    int err = register_range(fabric, addr, len, access, &mr);

    if (err)
        return err;

    /* A region that is bound keeps its endpoint from closing. */
    const bool binds = fabric->ep && (fabric->binds_local || (access & DW_REMOTE_RIGHTS));

    if (binds)
        err = mr->fid.ops->bind(&mr->fid, fabric->ep, 0);
    if (binds && !err)
        err = mr->fid.ops->control(&mr->fid, DW_FI_ENABLE, NULL);
    if (err)
        fabric_unpin(ctx, mr);
    else
        *handle = mr;
    return err;
}

static int fabric_key(void *ctx, void *handle, uint64_t *key, uint64_t *remote_addr)
{
    *key = ((const struct dw_fid_mr *)handle)->key;
    if (!((const struct fabric *)ctx)->virtual_addresses)
        *remote_addr = 0;
    return *key == DW_FI_KEY_NOTAVAIL ? -ENOTSUP : 0;
}

static void fabric_close(void *ctx, bool inherited)
{
    (void)inherited;
    free(ctx);
}

static const struct dw_backend backend = {fabric_close};

static bool is_named(const struct dw_fi_info *info, const char *provider)
{
    const char *const name = info->fabric_attr ? info->fabric_attr->prov_name : NULL;

    return name && !strcmp(name, provider);
}

/* These two once claimed it, and yet took no lock on their table of keys. */
static bool is_thread_safe(const struct dw_fi_info *info)
{
    return info->domain_attr->threading == DW_FI_THREAD_SAFE &&
           !((is_named(info, "net") || is_named(info, "tcp")) &&
             info->fabric_attr->prov_version < LOCKS_KEYS_SINCE);
}

static int create(struct dw_fid_domain *theirs, const struct dw_fi_info *info, struct dw_fid *ep,
                  struct dowel_domain **domain)
{
    if (!theirs || !info || !info->domain_attr)
        return dw_fail_null(theirs ? "info, or its domain_attr," : "fabric_domain");

    const struct dw_fi_domain_attr *const attr = info->domain_attr;
    const int mode =
        attr->mr_mode == DW_FI_MR_BASIC ? DW_FI_MR_VIRT_ADDR | DW_FI_MR_PROV_KEY : attr->mr_mode;
    const size_t key_bytes = attr->mr_key_size ? dw_min(attr->mr_key_size, 8) : 8;
    const struct dowel_domain_ops ops = {
        .pin = fabric_pin,
        .unpin = fabric_unpin,
        .key = fabric_key,
        .name = "libfabric",
        .flags = is_thread_safe(info) ? 0 : DOWEL_DOMAIN_CONFINED,
    };

    if ((mode & DW_FI_MR_ENDPOINT) && !ep)
        return dw_fail(-EINVAL, "the provider has FI_MR_ENDPOINT, and ep is NULL");

    struct fabric *const fabric = malloc(sizeof(*fabric));

    if (!fabric)
        return dw_fail_alloc("a domain");
    *fabric = (struct fabric){
        .domain = theirs,
        .ep = mode & DW_FI_MR_ENDPOINT ? ep : NULL,
        .key_mask = mode & DW_FI_MR_PROV_KEY ? 0 : UINT64_MAX >> (64 - 8 * key_bytes),
        .flags = is_named(info, "verbs") || is_named(info, "verbs;ofi_rxm") ? PAST_VERBS_CACHE : 0,
        .virtual_addresses = mode & DW_FI_MR_VIRT_ADDR,
        .binds_local = mode & DW_FI_MR_LOCAL,
    };
    return dw_domain_create(&ops, &backend, fabric, domain);
}

int dowel_domain_create_fabric(struct fid_domain *fabric_domain, const struct fi_info *info,
                               struct fid_ep *ep, struct dowel_domain **domain)
{
    return dw_report(__func__,
                     create((struct dw_fid_domain *)fabric_domain, (const struct dw_fi_info *)info,
                            (struct dw_fid *)ep, domain));
}

int dowel_region_fabric(const struct dowel_region *region, struct fid_mr **mr, void **desc,
                        uint64_t *key)
{
    const int err = dw_region_check(region, &backend, "libfabric");

    if (err)
        return dw_report(__func__, err);

    const struct dw_fid_mr *const ours = region->handle;

    if (mr)
        *mr = region->handle;
    if (desc)
        *desc = ours->mem_desc;
    if (key)
        *key = ours->key;
    return 0;
}
