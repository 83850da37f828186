/* Hits in the cache against hits in UCX's ucs_rcache: acquire plus release, with nothing pinned. */
#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/memory/rcache.h>

#include "measure.h"

#define NEW_UCX (UCP_API_MINOR >= 16)

enum { PAGE = 4096, STRIDE = 2 * PAGE, MOST_REGIONS = 100000 };

struct work {
    struct dowel_cache *cache;
    ucs_rcache_t *rcache;
    unsigned flags;
    char *base;
    uint32_t regions; /* Each hit is on one of this many, at random. */
};

static inline char *pick(const struct work *w, uint64_t *random)
{
    *random = *random * 6364136223846793005U + 1442695040888963407U;
    return w->base + ((*random >> 32) * w->regions >> 32) * STRIDE;
}

static inline void dowel_hit(const struct work *w, char *addr)
{
    struct dowel_region *region;

    must(dowel_cache_acquire(w->cache, addr, PAGE, w->flags, &region));
    dowel_cache_release(w->cache, region);
}

static inline void ucx_hit(const struct work *w, char *addr)
{
    ucs_rcache_region_t *region;

#if NEW_UCX
    if (ucs_rcache_get(w->rcache, addr, PAGE, PAGE, PROT_READ | PROT_WRITE, NULL, &region))
#else
    if (ucs_rcache_get(w->rcache, addr, PAGE, PROT_READ | PROT_WRITE, NULL, &region))
#endif
        exit(1);
    ucs_rcache_region_put(w->rcache, region);
}

#define CONTENDER(name, hit)                                \
    static void name(void *ctx, uint64_t n, unsigned round) \
    {                                                       \
        static _Thread_local uint64_t state;                \
        const struct work w = *(const struct work *)ctx;    \
        uint64_t random = state + round;                    \
        for (uint64_t i = 0; i < n; i++)                    \
            hit(&w, pick(&w, &random));                     \
        state = random;                                     \
    }

CONTENDER(dowel_hits, dowel_hit)
CONTENDER(ucx_hits, ucx_hit)

static ucs_status_t ucx_register(void *ctx, ucs_rcache_t *rcache, void *arg,
                                 ucs_rcache_region_t *region, uint16_t flags)
{
    (void)ctx, (void)rcache, (void)arg, (void)region, (void)flags;
    return UCS_OK;
}

static void ucx_deregister(void *ctx, ucs_rcache_t *rcache, ucs_rcache_region_t *region)
{
    (void)ctx, (void)rcache, (void)region;
}

static void ucx_describe(void *ctx, ucs_rcache_t *rcache, ucs_rcache_region_t *region, char *buf,
                         size_t max)
{
    (void)ctx, (void)rcache, (void)region;
    if (max)
        *buf = '\0';
}

static ucs_rcache_t *create_rcache(void)
{
    static const ucs_rcache_ops_t ops = {
        .mem_reg = ucx_register, .mem_dereg = ucx_deregister, .dump_region = ucx_describe};
    const ucs_rcache_params_t params = {
        .region_struct_size = sizeof(ucs_rcache_region_t),
#if !NEW_UCX
        .alignment = PAGE,
        .max_alignment = PAGE,
#endif
        .ucm_events = UCM_EVENT_VM_UNMAPPED,
        .ucm_event_priority = 1000,
        .ops = &ops,
        .max_regions = SIZE_MAX,
        .max_size = SIZE_MAX,
        .max_unreleased = SIZE_MAX,
    };
    ucs_rcache_t *rcache;

    if (ucs_rcache_create(&params, "bench", NULL, &rcache)) {
        fprintf(stderr, "cannot create UCX's cache\n");
        exit(1);
    }
    return rcache;
}

static const struct scenario {
    const char *name;
    uint32_t regions;
    enum { ONE_THREAD, OWN_REGIONS, SAME_REGION } threads;
} scenarios[] = {
    {"one region", 1, ONE_THREAD},
    {"random among 1,000 regions", 1000, ONE_THREAD},
    {"random among 100,000 regions", MOST_REGIONS, ONE_THREAD},
    {"two threads, own regions", 1, OWN_REGIONS},
    {"two threads, one region", 1, SAME_REGION},
};

static const struct way {
    const char *name;
    enum dowel_cache_mode mode;
    unsigned flags;
} ways[] = {
    {"stable", DOWEL_CACHE_PROBING, DOWEL_STABLE},
    {"hooked", DOWEL_CACHE_HOOKED, 0},
    {"probing", DOWEL_CACHE_PROBING, 0},
};

static void measure(const struct scenario *scenario, const struct way *way,
                    struct dowel_domain *domain, char *base)
{
    const struct dowel_cache_opts opts = {
        .size = sizeof(opts), .max_bytes = SIZE_MAX, .mode = way->mode};
    struct work works[2] = {
        {NULL, create_rcache(), way->flags | DOWEL_LOCAL_WRITE, base, scenario->regions}};
    const char *why;
    char name[96];
    char peer[32];

    must(dowel_cache_create(domain, &opts, &works[0].cache));
    if (dowel_cache_get_mode(works[0].cache, &why) != (int)way->mode) {
        fprintf(stderr, "the cache is not %s: %s\n", way->name, why);
        exit(1);
    }
    works[1] = works[0];
    works[1].base += scenario->threads == OWN_REGIONS ? STRIDE : 0;
    for (size_t i = 0; i < scenario->regions + (scenario->threads == OWN_REGIONS); i++) {
        dowel_hit(&works[0], base + i * STRIDE);
        ucx_hit(&works[0], base + i * STRIDE);
    }
    snprintf(name, sizeof(name), "%s, %s", way->name, scenario->name);
    snprintf(peer, sizeof(peer), "UCX %d.%d", UCP_API_MAJOR, UCP_API_MINOR);

    const struct row row = {.name = name};
    struct pair pairs[2] = {{{{"Dowel", dowel_hits, &works[0]}, {"Dowel", dowel_hits, &works[1]}}},
                            {{{peer, ucx_hits, &works[0]}, {peer, ucx_hits, &works[1]}}}};

    if (scenario->threads == ONE_THREAD) {
        compare(&row, (const struct contender[]){pairs[0].sides[0], pairs[1].sides[0]}, 2);
    } else {
        start_second_thread();
        compare(
            &row,
            (const struct contender[]){{"Dowel", run_pair, &pairs[0]}, {peer, run_pair, &pairs[1]}},
            2);
        stop_second_thread();
    }
    must(dowel_cache_destroy(works[0].cache));
    ucs_rcache_destroy(works[0].rcache);
}

int main(void)
{
    struct dowel_domain *const domain = idle_domain();
    char *const base = mmap(NULL, (size_t)MOST_REGIONS * STRIDE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (base == MAP_FAILED)
        return 1;
    bind_to_cpu(0);
    for (size_t i = 0; i < sizeof(ways) / sizeof(ways[0]); i++)
        for (size_t j = 0; j < sizeof(scenarios) / sizeof(scenarios[0]); j++)
            measure(&scenarios[j], &ways[i], domain, base);
    must(dowel_domain_destroy(domain));
    return 0;
}
