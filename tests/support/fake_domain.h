/* A double of a device: it pins nothing, and counts what it is asked. */
#ifndef TESTS_FAKE_DOMAIN_H
#define TESTS_FAKE_DOMAIN_H

#include "expect.h"

struct fake {
    _Atomic long pins;
    _Atomic long unpins;
    _Atomic size_t bytes;   /* Pinned now. */
    size_t max_bytes;       /* Beyond it, pin gives -ENOMEM; 0 means no limit. */
    int error;              /* What pin returns. */
    _Atomic int generation; /* With check_generation, a pin is valid while this stays the same. */
    void (*on_pin)(void);
    void (*on_unpin)(void);
    struct dowel_domain *domain;
};

/* A region's handle. */
struct fake_pin {
    char *addr;
    size_t len;
    unsigned access;
    int generation;
    _Atomic int users; /* Tests count themselves in here. Unpin expects none. */
};

/* Create fake->domain. ops gives the optional members. */
void fake_open(struct fake *fake, struct dowel_domain_ops ops);
/* Expects nothing to be pinned. */
void fake_close(struct fake *fake);

int check_generation(void *ctx, void *handle);

struct dowel_cache *open_cache(struct dowel_domain *domain, size_t max_bytes, size_t max_regions);
struct dowel_region *acquire(struct dowel_cache *cache, const void *addr, size_t len,
                             unsigned flags);
/* Acquire and release. */
void touch(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags);
bool is_cached(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags);
struct dowel_cache_stats stats_of(struct dowel_cache *cache);
bool watches(const struct dowel_cache *cache);

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

#endif
