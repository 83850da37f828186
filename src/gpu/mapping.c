#include "gpu/mapping.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/load.h"
#include "base/opts.h"
#include "domain/domain.h"
#include "gpu/driver.h"
#include "gpu/gdr_abi.h"

#define LIBRARY "libgdrapi.so.2"

/* The least distance between two allocations. */
enum { GRAIN = 512, BUCKETS = 256 };

struct mapping {
    struct mapping *next;
    uint64_t key;
    struct dw_gdr_handle handle;
    struct dw_gdr_info info;
    void *host;
    size_t len;
    void *context;
    uint64_t witness; /* An address in an allocation that keeps these pages in place... */
    uint64_t id;      /* ...and that allocation's. */
    size_t nsharers;  /* The ids of the allocations before it in the first page. */
    uint64_t sharers[DW_GPU_PAGE / GRAIN];
};

struct mapper {
    void *gdr;
    uint64_t keys;
    _Atomic bool pinned_anew; /* Sequentially consistent: set by a pin, and taken by one thread. */
    pthread_rwlock_t lock;    /* Guards the buckets. Read-locked through a copy by key. */
    struct mapping *buckets[BUCKETS];
};

static struct dw_gdr_api gdr;

/* GDRCopy is not thread-safe. This guards loading it, and all of its calls but the copies. */
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;

static int load(void)
{
    const struct dw_symbol symbols[] = {
        {"gdr_close", &gdr.close},
        {"gdr_pin_buffer", &gdr.pin_buffer},
        {"gdr_unpin_buffer", &gdr.unpin_buffer},
        {"gdr_map", &gdr.map},
        {"gdr_unmap", &gdr.unmap},
        {"gdr_get_info", &gdr.get_info},
        {"gdr_copy_to_mapping", &gdr.copy_to_mapping},
        {"gdr_copy_from_mapping", &gdr.copy_from_mapping},
        {"gdr_open", &gdr.open},
    };
    const struct dw_symbol newer = {"gdr_get_info_v2", &gdr.get_info};

    if (gdr.open)
        return 0;

    const int err = dw_load(LIBRARY, symbols, DW_COUNT(symbols));

    /* The dma-buf back end has only this form, and 2.3 only the other. */
    if (!err)
        dw_load_optional(LIBRARY, &newer);
    return err;
}

/* A page may be shared, and need not start inside an allocation. If the range goes on, its
 * allocation has the first page's last byte. */
static int find_witness(uint64_t start, size_t len, struct mapping *mapping)
{
    struct dw_allocation allocation = {0};
    int err = 0;

    for (uint64_t at = start + DW_GPU_PAGE; !err && !allocation.kind && at > start; at -= GRAIN) {
        mapping->witness = at - GRAIN;
        err = dw_allocation_at(mapping->witness, &allocation);
    }
    if (err || !allocation.kind)
        return err ? err : -EFAULT;
    if (allocation.kind == DW_MANAGED_MEMORY)
        return -ENOTSUP;
    /* A pin of two allocations is unreliable. */
    if (dw_round_up(allocation.base + allocation.size, DW_GPU_PAGE) < start + len)
        return -ERANGE;
    mapping->id = allocation.id;
    mapping->context = allocation.context;
    for (uint64_t at = start, last = 0, id; at < allocation.base; at += GRAIN, last = id)
        if ((id = dw_buffer_id(at)) && id != last)
            mapping->sharers[mapping->nsharers++] = id;
    return 0;
}

static void tear_down(const struct mapper *mapper, const struct mapping *mapping)
{
    if (mapping->host)
        gdr.unmap(mapper->gdr, mapping->handle, mapping->host, mapping->len);
    gdr.unpin_buffer(mapper->gdr, mapping->handle);
}

static int set_up(const struct mapper *mapper, uint64_t start, struct mapping *mapping)
{
    int code = gdr.pin_buffer(mapper->gdr, start, mapping->len, 0, 0, &mapping->handle);
    void *host;

    /* Each is a way in which some release says that BAR space has run out. */
    if (code)
        return code == ENOMEM || code == EINVAL || code == DW_CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM
                                                                                       : -EIO;
    code = gdr.map(mapper->gdr, mapping->handle, &host, mapping->len);
    if (!code) {
        mapping->host = host;
        code = gdr.get_info(mapper->gdr, mapping->handle, &mapping->info);
    }
    if (code)
        tear_down(mapper, mapping);
    return !code ? 0 : code == ENOMEM ? -ENOMEM : -EIO;
}

static int pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    struct mapper *const mapper = ctx;
    struct mapping *const mapping = calloc(1, sizeof(*mapping));
    int err = mapping ? find_witness((uintptr_t)addr, len, mapping) : -ENOMEM;

    (void)access;
    if (!err && !(err = dw_context_enter(mapping->context))) {
        mapping->len = len;
        pthread_mutex_lock(&control);
        err = dw_context_leave(set_up(mapper, (uintptr_t)addr, mapping));
        pthread_mutex_unlock(&control);
    }
    if (err) {
        free(mapping);
        return err;
    }
    pthread_rwlock_wrlock(&mapper->lock);
    mapping->key = ++mapper->keys;
    mapping->next = mapper->buckets[mapping->key % BUCKETS];
    mapper->buckets[mapping->key % BUCKETS] = mapping;
    pthread_rwlock_unlock(&mapper->lock);
    mapper->pinned_anew = true;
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
    pthread_mutex_lock(&control);
    tear_down(mapper, mapping);
    pthread_mutex_unlock(&control);
    free(mapping);
}

/* GDRCopy's own flag is never set where mappings are persistent. */
static int is_valid(void *ctx, void *handle)
{
    const struct mapping *const mapping = handle;

    (void)ctx;
    return dw_buffer_id(mapping->witness) == mapping->id;
}

/* The witness may have gone before a neighbour, or the other way round. */
static bool still_maps(struct mapping *mapping, const void *device)
{
    const uint64_t id = dw_buffer_id((uintptr_t)device);

    for (size_t i = 0; i < mapping->nsharers; i++)
        if (mapping->sharers[i] == id)
            return true;
    return id && is_valid(NULL, mapping);
}

void dw_mappings_forget_freed(const struct dowel_domain *domain, struct dowel_cache *cache)
{
    struct mapper *const mapper = domain->ctx;
    struct {
        uint64_t start;
        size_t len;
    } freed[64];
    size_t count = 0;

    if (!mapper->pinned_anew || !atomic_exchange(&mapper->pinned_anew, false))
        return;
    pthread_rwlock_rdlock(&mapper->lock);
    for (size_t i = 0; i < BUCKETS; i++) {
        for (struct mapping *mapping = mapper->buckets[i]; mapping; mapping = mapping->next) {
            if (count < DW_COUNT(freed) && !is_valid(NULL, mapping)) {
                freed[count].start = mapping->info.va;
                freed[count++].len = mapping->len;
            }
        }
    }
    pthread_rwlock_unlock(&mapper->lock);
    for (size_t i = 0; i < count; i++)
        dowel_cache_invalidate(cache, (const void *)freed[i].start, freed[i].len);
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
        pthread_mutex_lock(&control);
        gdr.close(mapper->gdr);
        pthread_mutex_unlock(&control);
    }
    free(mapper);
}

static const struct dw_backend backend = {close_mapper};

int dw_mapping_domain_create(struct dowel_domain **domain)
{
    /* Estimates: UCX's for registering, and the speed of the driver's copy. */
    static const struct dowel_cost cost = {16000, 0.06, 0.1};
    const struct dowel_domain_ops ops = {.pin = pin,
                                         .unpin = unpin,
                                         .valid = is_valid,
                                         .key = key_of,
                                         .name = "GDRCopy",
                                         .alignment = DW_GPU_PAGE,
                                         .flags = DOWEL_DOMAIN_DEVICE};
    int err = dw_cuda_start();

    if (err)
        return err;

    struct mapper *const mapper = calloc(1, sizeof(*mapper));

    if (!mapper)
        return dw_fail_alloc("a domain");
    /* Random, so that another process's key names nothing here. */
    if (getrandom(&mapper->keys, sizeof(mapper->keys), 0) < 0)
        err = dw_fail_errno("cannot draw keys");
    pthread_mutex_lock(&control);
    if (!err && !(err = load()) && !(mapper->gdr = gdr.open()))
        err = dw_fail(-ENOENT, "GDRCopy cannot open its device; load the module gdrdrv");
    pthread_mutex_unlock(&control);
    if (err) {
        free(mapper);
        return err;
    }
    pthread_rwlock_init(&mapper->lock, NULL);
    err = dw_domain_create(&ops, &backend, mapper, domain);
    return err ? err : dowel_domain_set_cost(*domain, &cost);
}

int dowel_domain_create_gdrcopy(struct dowel_domain **domain)
{
    return dw_report(__func__, dw_mapping_domain_create(domain));
}

static void *host_of(const struct mapping *mapping, const void *device)
{
    return (char *)mapping->host + ((uintptr_t)device - mapping->info.va);
}

void *dw_mapping_host(const struct dowel_region *region, const void *device)
{
    return host_of(region->handle, device);
}

static int copy(const struct mapping *mapping, bool writes, void *dst, const void *src, size_t len)
{
    const int code = writes
                         ? gdr.copy_to_mapping(mapping->handle, host_of(mapping, dst), src, len)
                         : gdr.copy_from_mapping(mapping->handle, dst, host_of(mapping, src), len);

    return code ? dw_fail(-EIO, "GDRCopy's copy of %zu bytes gave %d", len, code) : 0;
}

int dw_mapping_write(const struct dowel_region *region, void *device, const void *src, size_t len)
{
    return copy(region->handle, true, device, src, len);
}

int dw_mapping_read(const struct dowel_region *region, void *dst, const void *device, size_t len)
{
    return copy(region->handle, false, dst, device, len);
}

int dowel_region_gdrcopy(const struct dowel_region *region, struct dowel_mapping *mapping)
{
    const int err = dw_region_check(region, &backend, "GDRCopy");

    if (err)
        return dw_report(__func__, err);

    const struct mapping *const own = region->handle;
    const struct dowel_mapping whole = {
        sizeof(whole), region->addr,        host_of(own, region->addr),
        region->len,   own->info.page_size, own->info.wc_mapping};

    return dw_report(__func__, dw_opts_fill(mapping, &whole, sizeof(whole)));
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
    const uint64_t at = (uintptr_t)(writes ? dst : src) - (mapping ? mapping->info.va : 0);

    if (!mapping)
        err = dw_fail(-ESTALE, "the key's mapping is gone, or is another process's");
    else if (at > mapping->len || len > mapping->len - at)
        err = dw_fail(-ERANGE, "%zu bytes at %p are not inside the key's %zu at %#" PRIx64, len,
                      writes ? dst : src, mapping->len, mapping->info.va);
    else if (len && !still_maps(mapping, writes ? dst : src))
        err = dw_fail(-ESTALE, "the memory of the key's mapping is gone");
    else if (len)
        err = copy(mapping, writes, dst, src, len);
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
