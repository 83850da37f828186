/* Any bytes as a packed key, and any change to a good one. */
#include "support/expect.h"

static int pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    (void)ctx, (void)len, (void)access;
    *handle = addr;
    return 0;
}

static void unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
}

static int key_of(void *ctx, void *handle, uint64_t *key, uint64_t *remote_addr)
{
    (void)ctx, (void)handle;
    *key = *remote_addr = 42;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static struct dowel_domain *domain;
    static uint8_t good[DOWEL_KEY_MAX];
    static size_t good_len;
    uint8_t changed[DOWEL_KEY_MAX];
    struct dowel_key key;

    if (!domain) {
        const struct dowel_domain_ops ops = {sizeof(ops), pin, unpin, .key = key_of};
        const struct dowel_cache_opts opts = {.size = sizeof(opts), .mode = DOWEL_CACHE_OFF};
        static struct dowel_cache *cache;
        static struct dowel_region *region;

        OK(dowel_domain_create(&ops, NULL, &domain));
        OK(dowel_cache_create(domain, &opts, &cache));
        OK(dowel_cache_acquire(cache, good, 1, DOWEL_REMOTE_READ, &region));
        good_len = (size_t)dowel_key_pack(region, good, sizeof(good));
    }
    if (dowel_key_unpack(domain, data, len, &key) == 0)
        EXPECT(key.len > 0 && key.addr + key.len > key.addr);
    for (size_t i = 0; i < good_len; i++)
        changed[i] = good[i] ^ (i < len ? data[i] : 0);
    EXPECT_EQ(dowel_key_unpack(domain, changed, good_len, &key) == 0,
              memcmp(changed, good, good_len) == 0);
    return 0;
}
