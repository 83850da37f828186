#include "gpu/mapping.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cache/registry.h"
#include "domain/domain.h"
#include "gpu/driver.h"
#include "gpu/gdr.h"
#include "gpu/sweeper.h"
#include "os/cancel.h"
#include "util/list.h"
#include "util/opts.h"

enum {
    GRAIN = 512, /* The least distance between two allocations. */
    BUCKETS = 256,
    LIVE_PER_MISS = 16,   /* A miss stops looking for freed memory after this many in a row. */
    DESCRIPTOR_SHARE = 8, /* Pins that hold a descriptor take this fraction of `ulimit -n`. */
};

/* Until pins have been timed: GDRCopy's own figures for a V100, and UCX's for each byte. */
#define PIN_NS 1350e3
#define UNPIN_NS 680e3
#define PIN_NS_PER_BYTE 0.06
#define COPY_NS_PER_BYTE 0.1

struct mapping {
    struct mapping *next;
    struct dw_link unchecked; /* Linked to itself once it has been found freed. */
    uint64_t key;
    struct dw_gdr_pin pin;
    void *context;
    uint64_t anchor; /* An address in an allocation that keeps these pages in place... */
    uint64_t id;     /* ...and that allocation's. */
    bool has_room;   /* For other allocations than that, now or later. */
    size_t nsharers; /* The ids of the allocations before it in the first page. */
    uint64_t sharers[DW_GPU_PAGE / GRAIN];
};

struct mapper {
    struct dw_gdr gdr;
    struct dowel_domain *domain;

    pthread_rwlock_t lock; /* Guards these two. Read-locked through a copy by key. */
    uint64_t keys;
    struct mapping *buckets[BUCKETS];

    pthread_mutex_t sweep_lock; /* Guards the rest. */
    struct dw_link unchecked;   /* The one that was checked longest ago comes first. */
    size_t nunchecked;
    struct dw_sweeper sweeper;
    double pin_ns; /* Moving averages. */
    double unpin_ns;
    double published_ns;
};

const char *dw_mapping_remedy(int err)
{
    switch (err) {
    case -ENOMEM:
        return "; the GPU's BAR space is full (see `nvidia-smi -q`), so hold fewer mappings";
    case -ENOTSUP:
        return "; GDRCopy needs GPUDirect RDMA, which a GeForce lacks, as do managed memory, "
               "pools, "
               "and cuMemCreate without gpuDirectRDMACapable";
    case -EFAULT:
        return "; it is not device memory, or for the dma-buf back end its first page starts in "
               "memory that has been freed";
    default:
        return "";
    }
}

static int list_sharers(const struct mapper *mapper, uint64_t start, uint64_t end,
                        struct mapping *mapping)
{
    for (uint64_t at = start; at < end;) {
        struct dw_allocation sharer;
        int err = dw_allocation_at(at, &sharer);

        /* That back end asks the driver about the first byte. */
        if (!err && !sharer.kind && at == start && mapper->gdr.over_dmabuf)
            err = -EFAULT;
        if (err || (err = dw_sync_memops(&sharer)))
            return err;
        if (sharer.kind)
            mapping->sharers[mapping->nsharers++] = sharer.id;
        at = dw_round_up(sharer.kind ? sharer.base + sharer.size : at + 1, GRAIN);
    }
    return 0;
}

/* A page may be shared, and need not start inside an allocation. If the range goes on, its
 * allocation has the first page's last byte. */
static int find_anchor(const struct mapper *mapper, uint64_t start, size_t len,
                       struct mapping *mapping)
{
    const uint64_t page = mapper->domain->ops.alignment;
    struct dw_allocation allocation = {0};
    int err = 0;

    for (uint64_t at = start + page; !err && !allocation.kind && at > start; at -= GRAIN) {
        mapping->anchor = at - GRAIN;
        err = dw_allocation_at(mapping->anchor, &allocation);
    }
    if (err || !allocation.kind)
        return err ? err : -EFAULT;
    if (!allocation.pinnable)
        return -ENOTSUP;
    /* A pin of two allocations is unreliable. */
    if (dw_round_up(allocation.base + allocation.size, page) < start + len)
        return -ERANGE;
    mapping->id = allocation.id;
    mapping->context = allocation.context;
    mapping->has_room = allocation.base > start || allocation.base + allocation.size < start + len;
    err = dw_sync_memops(&allocation);
    return err ? err : list_sharers(mapper, start, allocation.base, mapping);
}

static void average(double *mean, double sample)
{
    *mean += ((sample > 0 ? sample : 0) - *mean) / 4;
}

/* With the sweep lock. A cost that the program has set is not the one last published, and stays. */
static void publish_cost(struct mapper *mapper)
{
    const double ns = mapper->pin_ns + mapper->unpin_ns;
    double expected = mapper->published_ns;

    if (!mapper->domain->cost_known)
        dowel_domain_set_cost(mapper->domain,
                              &(struct dowel_cost){ns, PIN_NS_PER_BYTE, COPY_NS_PER_BYTE});
    else if (!atomic_compare_exchange_strong(&mapper->domain->fixed_ns, &expected, ns))
        return;
    mapper->published_ns = ns;
}

static int start_checking(struct mapper *mapper, struct mapping *mapping, uint64_t pin_ns)
{
    pthread_mutex_lock(&mapper->sweep_lock);

    const int err = dw_sweeper_wake(&mapper->sweeper);

    if (!err) {
        dw_list_append(&mapper->unchecked, &mapping->unchecked);
        mapper->nunchecked++;
    }
    average(&mapper->pin_ns, (double)pin_ns - PIN_NS_PER_BYTE * (double)mapping->pin.len);
    publish_cost(mapper);
    pthread_mutex_unlock(&mapper->sweep_lock);
    return err;
}

/* With the sweep lock. */
static void stop_checking(struct mapper *mapper, struct mapping *mapping)
{
    mapper->nunchecked -= !dw_list_empty(&mapping->unchecked);
    dw_list_remove(&mapping->unchecked);
    dw_list_init(&mapping->unchecked);
}

static int pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    struct mapper *const mapper = ctx;
    struct mapping *const mapping = calloc(1, sizeof(*mapping));
    uint64_t ns = 0;
    int err = mapping ? find_anchor(mapper, (uintptr_t)addr, len, mapping) : -ENOMEM;

    (void)access;
    if (!err && !(err = dw_context_enter(mapping->context)))
        err = dw_context_leave(dw_gdr_pin(&mapper->gdr, (uintptr_t)addr, len, &mapping->pin, &ns));
    if (!err && (err = start_checking(mapper, mapping, ns)))
        dw_gdr_unpin(&mapper->gdr, &mapping->pin);
    if (err) {
        free(mapping);
        return err;
    }
    pthread_rwlock_wrlock(&mapper->lock);
    mapping->key = ++mapper->keys;
    mapping->next = mapper->buckets[mapping->key % BUCKETS];
    mapper->buckets[mapping->key % BUCKETS] = mapping;
    pthread_rwlock_unlock(&mapper->lock);
    *handle = mapping;
    return 0;
}

static struct mapping **link_to(struct mapper *mapper, uint64_t key)
{
    struct mapping **link = &mapper->buckets[key % BUCKETS];

    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

static void unpin(void *ctx, void *handle)
{
    struct mapper *const mapper = ctx;
    struct mapping *const mapping = handle;

    pthread_rwlock_wrlock(&mapper->lock);
    *link_to(mapper, mapping->key) = mapping->next;
    pthread_rwlock_unlock(&mapper->lock);

    const uint64_t ns = dw_gdr_unpin(&mapper->gdr, &mapping->pin);

    pthread_mutex_lock(&mapper->sweep_lock);
    stop_checking(mapper, mapping);
    average(&mapper->unpin_ns, (double)ns);
    pthread_mutex_unlock(&mapper->sweep_lock);
    free(mapping);
}

/* GDRCopy's own flag is never set where mappings are persistent. */
static int is_valid(void *ctx, void *handle)
{
    const struct mapping *const mapping = handle;

    (void)ctx;
    return dw_buffer_id(mapping->anchor) == mapping->id;
}

/* The anchor may have gone before a neighbour, or the other way round. */
static bool still_maps(struct mapping *mapping, const struct dw_allocation *allocation)
{
    for (size_t i = 0; i < mapping->nsharers; i++)
        if (mapping->sharers[i] == allocation->id)
            return true;
    return allocation->kind && (allocation->id == mapping->id || is_valid(NULL, mapping));
}

static bool invalidate_in(struct dowel_cache *cache, void *ctx)
{
    const struct dowel_region *const freed = ctx;

    if (cache->domain == freed->domain)
        dowel_cache_invalidate(cache, freed->addr, freed->len);
    return false;
}

/* A pin keeps freed memory from the GPU. Check the mappings in turn, each at most once, until that
 * many in a row are live. Tells whether any are left. */
static bool forget_freed(struct mapper *mapper, size_t most_live)
{
    pthread_mutex_lock(&mapper->sweep_lock);
    for (size_t left = mapper->nunchecked, live = 0; left && mapper->nunchecked && live < most_live;
         left--) {
        struct mapping *const mapping =
            DW_CONTAINER(mapper->unchecked.next, struct mapping, unchecked);
        struct dowel_region freed = {.domain = mapper->domain,
                                     .addr = (char *)mapping->pin.info.va,
                                     .len = mapping->pin.len};

        live = is_valid(NULL, mapping) ? live + 1 : 0;
        if (live) {
            dw_list_move(&mapper->unchecked, &mapping->unchecked);
            continue;
        }
        stop_checking(mapper, mapping);
        pthread_mutex_unlock(&mapper->sweep_lock);
        dw_registry_visit(invalidate_in, &freed);
        pthread_mutex_lock(&mapper->sweep_lock);
    }

    const bool any_left = mapper->nunchecked != 0;

    pthread_mutex_unlock(&mapper->sweep_lock);
    return any_left;
}

static bool sweep(void *mapper)
{
    return forget_freed(mapper, SIZE_MAX);
}

static void before_miss(void *mapper)
{
    DW_NO_CANCEL();
    forget_freed(mapper, LIVE_PER_MISS);
}

static int key_of(void *ctx, void *handle, uint64_t *key, uint64_t *remote_addr)
{
    (void)ctx, (void)remote_addr;
    *key = ((const struct mapping *)handle)->key;
    return 0;
}

static void close_mapper(void *ctx, bool inherited)
{
    struct mapper *const mapper = ctx;

    if (!inherited) {
        dw_sweeper_stop(&mapper->sweeper);
        dw_gdr_close(&mapper->gdr);
    }
    free(mapper);
}

static const struct dw_backend backend = {close_mapper};

static size_t share_of_descriptors(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    return dw_max(limit.rlim_cur / DESCRIPTOR_SHARE, 1);
}

static int create_domain(struct mapper *mapper, struct dowel_domain **domain)
{
    const bool over_dmabuf = mapper->gdr.over_dmabuf;
    const struct dowel_domain_ops ops = {.pin = pin,
                                         .unpin = unpin,
                                         .valid = is_valid,
                                         .key = key_of,
                                         .name = "GDRCopy",
                                         .alignment = over_dmabuf ? (size_t)sysconf(_SC_PAGESIZE)
                                                                  : DW_GPU_PAGE,
                                         .max_regions = over_dmabuf ? share_of_descriptors() : 0,
                                         .flags = DOWEL_DOMAIN_DEVICE};
    const int err = dw_domain_create(&ops, &backend, mapper, domain);

    if (err)
        return err;
    mapper->domain = *domain;
    mapper->domain->before_miss = before_miss;
    mapper->domain->remedy = dw_mapping_remedy;
    publish_cost(mapper);
    return 0;
}

int dw_mapping_domain_create(struct dowel_domain **domain)
{
    DW_NO_CANCEL();
    int err = dw_cuda_start();

    if (err)
        return err;

    struct mapper *const mapper = calloc(1, sizeof(*mapper));

    if (!mapper)
        return dw_fail_alloc("a domain");
    /* Random, so that another process's key names nothing here. */
    if (getrandom(&mapper->keys, sizeof(mapper->keys), 0) < 0)
        err = dw_fail_errno("cannot draw keys");
    if (err || (err = dw_gdr_open(&mapper->gdr))) {
        free(mapper);
        return err;
    }
    pthread_rwlock_init(&mapper->lock, NULL);
    pthread_mutex_init(&mapper->sweep_lock, NULL);
    dw_list_init(&mapper->unchecked);
    mapper->sweeper.sweep = sweep;
    mapper->sweeper.ctx = mapper;
    mapper->pin_ns = PIN_NS;
    mapper->unpin_ns = UNPIN_NS;
    return create_domain(mapper, domain);
}

int dowel_domain_create_gdrcopy(struct dowel_domain **domain)
{
    return dw_report(__func__, dw_mapping_domain_create(domain));
}

static const struct dw_gdr_pin *pin_of(const struct dowel_region *region)
{
    return &((const struct mapping *)region->handle)->pin;
}

void *dw_mapping_host(const struct dowel_region *region, const void *device)
{
    return dw_gdr_host(pin_of(region), device);
}

int dw_mapping_write(const struct dowel_region *region, void *device, const void *src, size_t len)
{
    return dw_gdr_copy(pin_of(region), true, device, src, len);
}

int dw_mapping_read(const struct dowel_region *region, void *dst, const void *device, size_t len)
{
    return dw_gdr_copy(pin_of(region), false, dst, device, len);
}

int dowel_region_gdrcopy(const struct dowel_region *region, struct dowel_mapping *mapping)
{
    int err = dw_region_check(region, &backend, "GDRCopy");

    if (err)
        return dw_report(__func__, err);

    const struct mapping *const mapped = region->handle;

    /* A cache's hit does not tell the domain which allocation it is for. */
    if (mapped->has_room && (err = dw_sync_context_memops(mapped->context)))
        return dw_report(__func__, err);

    const struct dw_gdr_pin *const own = &mapped->pin;
    const struct dowel_mapping whole = {
        sizeof(whole), region->addr,        dw_gdr_host(own, region->addr),
        region->len,   own->info.page_size, own->info.wc_mapping};

    return dw_report(__func__, dw_opts_fill(mapping, &whole, sizeof(whole)));
}

static int copy_inside(struct mapping *mapping, bool writes, void *dst, const void *src, size_t len)
{
    const void *const device = writes ? dst : src;
    const uint64_t at = (uintptr_t)device - mapping->pin.info.va;
    struct dw_allocation allocation;

    if (at > mapping->pin.len || len > mapping->pin.len - at)
        return dw_fail(-ERANGE, "%zu bytes at %p are not inside the key's %zu at %#" PRIx64, len,
                       device, mapping->pin.len, mapping->pin.info.va);

    int err = len ? dw_allocation_at((uintptr_t)device, &allocation) : 0;

    if (err || !len)
        return err;
    if (!still_maps(mapping, &allocation))
        return dw_fail(-ESTALE, "the memory of the key's mapping is gone");
    err = dw_sync_memops(&allocation);
    return err ? err : dw_gdr_copy(&mapping->pin, writes, dst, src, len);
}

static int copy_by_key(const struct dowel_domain *domain, const struct dowel_key *key, bool writes,
                       void *dst, const void *src, size_t len)
{
    if (!domain || !key || (len && (!dst || !src)))
        return dw_fail_null(!domain ? "domain" : !key ? "key" : "a buffer");
    if (domain->backend != &backend)
        return dw_fail(-EINVAL, "the domain is \"%s\", and not Dowel's for GDRCopy", domain->name);

    struct mapper *const mapper = domain->ctx;
    int err = dw_cuda_check_process();

    if (err)
        return err;
    pthread_rwlock_rdlock(&mapper->lock);

    struct mapping *const mapping = *link_to(mapper, key->key);

    err = mapping ? copy_inside(mapping, writes, dst, src, len)
                  : dw_fail(-ESTALE, "the key's mapping is gone, or is another process's");
    pthread_rwlock_unlock(&mapper->lock);
    return err;
}

int dowel_key_put(struct dowel_domain *domain, const struct dowel_key *key, void *device,
                  const void *src, size_t len)
{
    return dw_report(__func__, copy_by_key(domain, key, true, device, src, len));
}

int dowel_key_get(struct dowel_domain *domain, const struct dowel_key *key, const void *device,
                  void *dst, size_t len)
{
    return dw_report(__func__, copy_by_key(domain, key, false, dst, device, len));
}
