/* What pinning costs, and whether copying is cheaper. */
#include <float.h>
#include <string.h>
#include <sys/mman.h>

#include "domain/domain.h"
#include "os/wait.h"
#include "simd/simd.h"
#include "util/error.h"

#define LARGE DW_MIB

enum { TRIES = 7 };

/* The best of a few tries, since a disturbance only ever adds time. */
static int time_pin(struct dowel_domain *domain, char *addr, size_t len, double *ns)
{
    uint64_t best = UINT64_MAX;

    for (int try = 0; try < TRIES; try++) {
        struct dowel_region region = {
            .domain = domain, .addr = addr, .len = len, .access = DOWEL_LOCAL_WRITE};
        const uint64_t start = dw_now();
        const int err = dw_region_pin(&region);

        if (err)
            return err;
        dw_region_unpin(&region);
        best = dw_min(best, dw_now() - start);
    }
    *ns = (double)best;
    return 0;
}

static double time_copy(char *dst, const char *src, size_t len)
{
    uint64_t best = UINT64_MAX;

    for (int try = 0; try < TRIES; try++) {
        const uint64_t start = dw_now();

        dw_copy_bulk(dst, src, len);
        best = dw_min(best, dw_now() - start);
    }
    return (double)best;
}

/* buffer has twice `large` bytes. */
static int fit_line(struct dowel_domain *domain, char *buffer, size_t small, size_t large,
                    struct dowel_cost *cost)
{
    double small_ns = 0;
    double large_ns = 0;

    memset(buffer, 1, 2 * large);
    cost->copy_ns_per_byte = time_copy(buffer + large, buffer, large) / (double)large;

    int err = time_pin(domain, buffer, small, &small_ns);

    if (err)
        return err;
    /* The memlock limit may allow little. */
    while (large > small && (large > domain->ops.max_len ||
                             (err = time_pin(domain, buffer, large, &large_ns)) == -ENOMEM)) {
        large /= 2;
        err = 0;
    }
    if (err)
        return err;
    cost->ns_per_byte =
        large > small && large_ns > small_ns ? (large_ns - small_ns) / (double)(large - small) : 0;
    cost->fixed_ns = small_ns - cost->ns_per_byte * (double)small;
    if (cost->fixed_ns < 0)
        cost->fixed_ns = 0;
    return 0;
}

static int measure(struct dowel_domain *domain, struct dowel_cost *cost)
{
    if (domain->ops.flags & DOWEL_DOMAIN_DEVICE)
        return dw_fail(-ENODATA,
                       "\"%s\" is a device domain; give it a cost with dowel_domain_set_cost",
                       domain->name);

    const size_t small = domain->ops.alignment;
    const size_t large = dw_max(LARGE, 2 * small);
    const size_t len = 2 * large + small;
    char *const pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages == MAP_FAILED)
        return dw_fail_errno("cannot map %zu bytes to measure with", len);

    const int err = fit_line(domain, pages + -(uintptr_t)pages % small, small, large, cost);

    munmap(pages, len);
    return err;
}

static void store_cost(struct dowel_domain *domain, const struct dowel_cost *cost)
{
    domain->fixed_ns = cost->fixed_ns;
    domain->ns_per_byte = cost->ns_per_byte;
    domain->copy_ns_per_byte = cost->copy_ns_per_byte;
    domain->cost_known = true;
}

static int get_cost(struct dowel_domain *domain, struct dowel_cost *cost)
{
    if (!domain || !cost)
        return dw_fail_null(domain ? "cost" : "domain");
    if (!domain->cost_known) {
        struct dowel_cost measured;
        const int err = measure(domain, &measured);

        if (err)
            return err;
        /* A cost that was set meanwhile wins. */
        if (!domain->cost_known)
            store_cost(domain, &measured);
    }
    *cost = (struct dowel_cost){domain->fixed_ns, domain->ns_per_byte, domain->copy_ns_per_byte};
    return 0;
}

int dowel_domain_get_cost(struct dowel_domain *domain, struct dowel_cost *cost)
{
    return dw_report(__func__, get_cost(domain, cost));
}

static bool plausible(double ns)
{
    return ns >= 0 && ns <= DBL_MAX;
}

int dowel_domain_set_cost(struct dowel_domain *domain, const struct dowel_cost *cost)
{
    if (!domain)
        return dw_report(__func__, dw_fail_null("domain"));
    if (!cost) {
        domain->cost_known = false;
        return 0;
    }
    if (!plausible(cost->fixed_ns) || !plausible(cost->ns_per_byte) ||
        !plausible(cost->copy_ns_per_byte))
        return dw_report(
            __func__, dw_fail(-EINVAL, "the costs %g, %g and %g must be finite, and not negative",
                              cost->fixed_ns, cost->ns_per_byte, cost->copy_ns_per_byte));
    store_cost(domain, cost);
    return 0;
}

int dowel_domain_should_pin(struct dowel_domain *domain, size_t len, unsigned uses)
{
    struct dowel_cost cost;
    const int err = get_cost(domain, &cost);

    if (err)
        return dw_report(__func__, err);
    return len <= domain->ops.max_len && cost.fixed_ns + cost.ns_per_byte * (double)len <
                                             cost.copy_ns_per_byte * (double)len * uses;
}
