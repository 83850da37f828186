/* Moves data between buffers that keep changing their pages, for a test of a network domain. */
#ifndef TESTS_TRANSFERS_H
#define TESTS_TRANSFERS_H

#include <sys/mman.h>

#include "support/fake_domain.h"

/* Write local to remote, or read it from there. False if the device refuses. */
typedef bool transfer_fn(bool write, struct dowel_region *region, char *local, size_t len,
                         uint64_t remote_addr, uint64_t key);

/* To the second page of `remote`, which has only `rights`, through its packed key. */
static inline bool transfer_cached(struct dowel_domain *domain, struct dowel_cache *cache,
                                   transfer_fn *transfer, bool write, char *local, char *remote,
                                   unsigned rights)
{
    struct dowel_region *const mine = acquire(cache, local, PAGE, write ? 0 : DOWEL_LOCAL_WRITE);
    struct dowel_region *const theirs = acquire(cache, remote, 2 * PAGE, rights);
    unsigned char bytes[DOWEL_KEY_MAX];
    struct dowel_key key;

    OK(dowel_key_unpack(domain, bytes, (size_t)dowel_key_pack(theirs, bytes, sizeof(bytes)), &key));
    EXPECT(key.addr == (uintptr_t)remote && key.access == rights);

    const bool done = transfer(write, mine, local, PAGE, key.remote_addr + PAGE, key.key);

    dowel_cache_release(cache, mine);
    dowel_cache_release(cache, theirs);
    return done;
}

/* A pool's pages are a memfd's, and the attach may make them huge. */
static inline void transfer_in_pool(struct dowel_domain *domain, transfer_fn *transfer)
{
    const struct dowel_pool_opts opts = {.size = sizeof(opts), .arena_size = 2 * MIB};
    const struct dowel_region *region;
    unsigned char bytes[DOWEL_KEY_MAX];
    struct dowel_pool *pool;
    struct dowel_key key;
    void *block;

    OK(dowel_pool_create(&opts, &pool));
    OK(dowel_pool_alloc(pool, 2 * PAGE, 0, &block));
    memset(block, 7, PAGE);
    OK(dowel_pool_attach(pool, &domain, 1, DOWEL_LOCAL_WRITE | DOWEL_REMOTE_WRITE));
    OK(dowel_pool_region(pool, block, domain, &region));
    OK(dowel_key_unpack(domain, bytes, (size_t)dowel_key_pack(region, bytes, sizeof(bytes)), &key));
    EXPECT(transfer(true, (struct dowel_region *)region, block, PAGE,
                    key.remote_addr + ((uintptr_t)block - key.addr) + PAGE, key.key));
    expect_filled(block, 2 * PAGE, 7);
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
}

static inline void exercise(struct dowel_domain *domain, transfer_fn *transfer)
{
    struct dowel_cache *const cache = open_cache(domain, 0, 0);
    char *const source = map_pages(NULL, 4 * PAGE);
    char *const remote = source + PAGE;
    char *const back = source + 3 * PAGE;

    for (int round = 1; round <= 12; round++) {
        if (round % 3 == 0)
            map_pages(source, 4 * PAGE);
        memset(source, round, PAGE);
        EXPECT(transfer_cached(domain, cache, transfer, true, source, remote, DOWEL_REMOTE_WRITE));
        EXPECT(transfer_cached(domain, cache, transfer, false, back, remote, DOWEL_REMOTE_READ));
        expect_filled(remote + PAGE, PAGE, round);
        expect_filled(back, PAGE, round);
    }
    EXPECT(!watches(cache) || (stats_of(cache).hits == 28 && stats_of(cache).misses == 20));
    transfer_in_pool(domain, transfer);

    /* Last, since it breaks the connection. The same pages are cached with the right to write. */
    memset(source, 99, PAGE);
    EXPECT(!transfer_cached(domain, cache, transfer, true, source, remote, DOWEL_REMOTE_READ));
    expect_filled(remote + PAGE, PAGE, 12);
    OK(dowel_cache_destroy(cache));
}

#endif
