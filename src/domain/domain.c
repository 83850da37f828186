#include "domain/domain.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/cancel.h"
#include "os/fork.h"
#include "util/error.h"
#include "util/opts.h"

static DW_THREAD_LOCAL uint32_t callback_depth;

static int check_ops(const struct dowel_domain_ops *ops)
{
    if (!ops->pin || !ops->unpin)
        return dw_fail_null(ops->pin ? "ops->unpin" : "ops->pin");
    if (ops->alignment & (ops->alignment - 1))
        return dw_fail(-EINVAL, "the alignment %zu is not a power of two", ops->alignment);
    if (ops->flags & ~(uint64_t)(DOWEL_DOMAIN_CONFINED | DOWEL_DOMAIN_DEVICE))
        return dw_fail(-EINVAL, "the flags %#" PRIx64 " are not all DOWEL_DOMAIN_*", ops->flags);
    return 0;
}

int dw_domain_create(const struct dowel_domain_ops *ops, const struct dw_backend *backend,
                     void *ctx, struct dowel_domain **domain)
{
    int err = domain ? check_ops(ops) : dw_fail_null("domain");

    if (!err)
        err = dw_fork_watch();

    struct dowel_domain *const created = err ? NULL : calloc(1, sizeof(*created));

    if (!created) {
        if (backend)
            backend->close(ctx, false);
        return err ? err : dw_fail_alloc("a domain");
    }
    snprintf(created->name, sizeof(created->name), "%s", ops->name ? ops->name : "callbacks");
    created->ops = *ops;
    created->ops.name = created->name;
    created->ops.alignment = ops->alignment ? ops->alignment : (size_t)sysconf(_SC_PAGESIZE);
    created->ops.max_len = ops->max_len ? ops->max_len : SIZE_MAX;
    created->ops.max_regions = ops->max_regions ? ops->max_regions : SIZE_MAX;
    created->ctx = ctx;
    created->backend = backend;
    created->fork_depth = dw_fork_depth;
    *domain = created;
    return 0;
}

int dowel_domain_create(const struct dowel_domain_ops *ops, void *ctx, struct dowel_domain **domain)
{
    struct dowel_domain_ops copy;
    const int err = ops ? dw_opts_copy(&copy, sizeof(copy), ops) : dw_fail_null("ops");

    return dw_report(__func__, err ? err : dw_domain_create(&copy, NULL, ctx, domain));
}

int dowel_domain_destroy(struct dowel_domain *domain)
{
    DW_NO_CANCEL();
    if (!domain)
        return dw_report(__func__, dw_fail_null("domain"));
    if (domain->users)
        return dw_report(
            __func__, dw_fail(-EBUSY, "the domain \"%s\" still has users (%zu); destroy them first",
                              domain->name, (size_t)domain->users));
    if (domain->backend)
        domain->backend->close(domain->ctx, domain->fork_depth != dw_fork_depth);
    free(domain);
    return 0;
}

int dowel_domain_query(const struct dowel_domain *domain, struct dowel_domain_info *info)
{
    if (!domain)
        return dw_report(__func__, dw_fail_null("domain"));

    const struct dowel_domain_info ours = {
        .name = domain->name,
        .alignment = domain->ops.alignment,
        .max_len = domain->ops.max_len,
        .max_regions = domain->ops.max_regions,
        .flags = domain->ops.flags,
    };

    return dw_report(__func__, dw_opts_fill(info, &ours, sizeof(ours)));
}

static const char *remedy(const struct dowel_region *region, int err)
{
    if (region->domain->remedy)
        return region->domain->remedy(err);
    if (err == -ENOMEM)
        return "; check `ulimit -l`, or hold fewer regions";
    if (err == -EFAULT)
        return "; the device may pin only writable memory that no file backs";
    return err == -ENOTSUP && (region->access & DW_REMOTE_RIGHTS) ? "; it lacks these remote rights"
                                                                  : "";
}

int dw_region_check_len(const struct dowel_region *region)
{
    const struct dowel_domain *const domain = region->domain;

    if (region->len > domain->ops.max_len)
        return dw_fail(-E2BIG,
                       "%zu bytes at %p exceed the %zu that the domain \"%s\" pins at once; "
                       "split the buffer",
                       region->len, (void *)region->addr, domain->ops.max_len, domain->name);
    return 0;
}

int dw_region_pin(struct dowel_region *region)
{
    DW_NO_CANCEL();
    const struct dowel_domain *const domain = region->domain;

    if (domain->backend && domain->fork_depth != dw_fork_depth)
        return dw_fail(-EPERM, "a forked child cannot pin in its parent's %s domain", domain->name);

    callback_depth++;

    const int result =
        domain->ops.pin(domain->ctx, region->addr, region->len, region->access, &region->handle);
    const int err = result <= 0 ? result : -EIO;

    callback_depth--;
    if (err)
        return dw_fail(err, "the domain \"%s\" cannot pin %zu bytes at %p with access %u: %s%s",
                       domain->name, region->len, (void *)region->addr, region->access,
                       strerror(result < 0 ? -result : result), remedy(region, err));
    return 0;
}

void dw_region_unpin(const struct dowel_region *region)
{
    DW_NO_CANCEL();
    callback_depth++;
    region->domain->ops.unpin(region->domain->ctx, region->handle);
    callback_depth--;
}

bool dw_region_is_valid(const struct dowel_region *region)
{
    const struct dowel_domain *const domain = region->domain;

    /* Dowel's own checks reach no cancellation point, and their hits stay as cheap as they can. */
    if (domain->backend)
        return domain->ops.valid(domain->ctx, region->handle) > 0;

    DW_NO_CANCEL();

    return domain->ops.valid(domain->ctx, region->handle) > 0;
}

bool dw_in_callback(void)
{
    return callback_depth != 0;
}

int dw_region_check(const struct dowel_region *region, const struct dw_backend *backend,
                    const char *kind)
{
    if (!region)
        return dw_fail_null("region");
    if (region->domain->backend != backend)
        return dw_fail(-EINVAL, "the region's domain is \"%s\", and not Dowel's for %s",
                       region->domain->name, kind);
    return 0;
}

void *dowel_region_handle(const struct dowel_region *region)
{
    return region ? region->handle : NULL;
}

void *dowel_region_addr(const struct dowel_region *region)
{
    return region ? region->addr : NULL;
}

size_t dowel_region_len(const struct dowel_region *region)
{
    return region ? region->len : 0;
}
