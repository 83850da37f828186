#include "fake_domain.h"

static int fake_pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    struct fake *const fake = ctx;

    if (fake->on_pin)
        fake->on_pin();
    if (fake->error)
        return fake->error;
    if (atomic_fetch_add(&fake->bytes, len) + len > fake->max_bytes && fake->max_bytes) {
        fake->bytes -= len;
        return -ENOMEM;
    }

    struct fake_pin *const pin = malloc(sizeof(*pin));

    if (!pin) {
        fake->bytes -= len;
        return -ENOMEM;
    }
    *pin = (struct fake_pin){
        .addr = addr, .len = len, .access = access, .generation = fake->generation};
    fake->pins++;
    *handle = pin;
    return 0;
}

static void fake_unpin(void *ctx, void *handle)
{
    struct fake *const fake = ctx;
    struct fake_pin *const pin = handle;

    if (fake->on_unpin)
        fake->on_unpin();
    EXPECT_EQ(pin->users, 0);
    fake->bytes -= pin->len;
    free(pin);
    fake->unpins++;
}

int check_generation(void *ctx, void *handle)
{
    return ((struct fake_pin *)handle)->generation == ((struct fake *)ctx)->generation;
}

void fake_open(struct fake *fake, struct dowel_domain_ops ops)
{
    ops.size = sizeof(ops);
    ops.pin = fake_pin;
    ops.unpin = fake_unpin;
    OK(dowel_domain_create(&ops, fake, &fake->domain));
}

void fake_close(struct fake *fake)
{
    OK(dowel_domain_destroy(fake->domain));
    EXPECT_EQ(fake->unpins, fake->pins);
}

struct dowel_cache *open_cache(struct dowel_domain *domain, size_t max_bytes, size_t max_regions)
{
    const struct dowel_cache_opts opts = {
        .size = sizeof(opts), .max_bytes = max_bytes, .max_regions = max_regions};
    struct dowel_cache *cache = NULL;

    OK(dowel_cache_create(domain, &opts, &cache));
    return cache;
}

struct dowel_region *acquire(struct dowel_cache *cache, const void *addr, size_t len,
                             unsigned flags)
{
    struct dowel_region *region = NULL;

    OK(dowel_cache_acquire(cache, addr, len, flags, &region));

    const char *const start = dowel_region_addr(region);

    EXPECT(start <= (const char *)addr &&
           (const char *)addr + len <= start + dowel_region_len(region));
    return region;
}

void touch(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags)
{
    dowel_cache_release(cache, acquire(cache, addr, len, flags));
}

bool is_cached(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags)
{
    struct dowel_region *region = NULL;
    const int err = dowel_cache_find(cache, addr, len, flags, &region);

    EXPECT(err == 0 || err == -ENOENT);
    dowel_cache_release(cache, region);
    return err == 0;
}

struct dowel_cache_stats stats_of(struct dowel_cache *cache)
{
    struct dowel_cache_stats stats = {.size = sizeof(stats)};

    OK(dowel_cache_query(cache, &stats));
    return stats;
}

bool watches(const struct dowel_cache *cache)
{
    return dowel_cache_get_mode(cache, NULL) <= DOWEL_CACHE_PROBING;
}
