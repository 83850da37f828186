/* Domains from callbacks: their description, cost and keys. */
#include <math.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "support/fake_domain.h"
#include "support/job.h"

static struct fake fake;

static int no_pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    (void)ctx, (void)addr, (void)len, (void)access, (void)handle;
    return -ENOSYS;
}

static void no_unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
}

PROCESS_TEST(the_first_three_members_are_enough_and_bad_ones_are_refused, 1)
{
    struct dowel_domain_ops ops = {
        .size = offsetof(struct dowel_domain_ops, valid), .pin = no_pin, .alignment = 3};
    struct dowel_domain_info info = {.size = sizeof(info)};
    struct dowel_domain *domain = NULL;

    FAILS(dowel_domain_create(NULL, NULL, &domain), -EINVAL, "ops is NULL");
    FAILS(dowel_domain_create(&ops, NULL, &domain), -EINVAL, "unpin is NULL");
    ops.unpin = no_unpin;
    OK(dowel_domain_create(&ops, NULL, &domain));
    OK(dowel_domain_query(domain, &info));
    EXPECT(info.alignment == PAGE && info.max_len == SIZE_MAX && info.flags == 0);
    info = (struct dowel_domain_info){.size = offsetof(struct dowel_domain_info, max_len),
                                      .max_len = 7};
    OK(dowel_domain_query(domain, &info));
    EXPECT(info.alignment == PAGE && info.max_len == 7);
    info.size = 0;
    FAILS(dowel_domain_query(domain, &info), -EINVAL, "size is 0");
    FAILS(dowel_domain_should_pin(domain, 1, 1), -ENOSYS, "cannot pin");
    OK(dowel_domain_destroy(domain));

    ops.size = sizeof(ops);
    FAILS(dowel_domain_create(&ops, NULL, &domain), -EINVAL, "alignment 3");
    ops.alignment = 0;
    ops.flags = 4;
    FAILS(dowel_domain_create(&ops, NULL, &domain), -EINVAL, "flags 0x4");
}

PROCESS_TEST(a_cost_that_is_set_decides_between_pin_and_copy, 1)
{
    struct dowel_cost cost = {1000, 0.25, 0.5};

    fake_open(&fake, (struct dowel_domain_ops){.max_len = MIB, .flags = DOWEL_DOMAIN_DEVICE});
    FAILS(dowel_domain_should_pin(fake.domain, 1, 1), -ENODATA, "dowel_domain_set_cost");
    OK(dowel_domain_set_cost(fake.domain, &cost));
    EXPECT_EQ(dowel_domain_should_pin(fake.domain, 4000, 1), 0);
    EXPECT_EQ(dowel_domain_should_pin(fake.domain, 4001, 1), 1);
    EXPECT_EQ(dowel_domain_should_pin(fake.domain, 100, 30), 1);
    EXPECT_EQ(dowel_domain_should_pin(fake.domain, MIB + 1, 30), 0);
    cost.ns_per_byte = NAN;
    FAILS(dowel_domain_set_cost(fake.domain, &cost), -EINVAL, "nan");
    OK(dowel_domain_get_cost(fake.domain, &cost));
    EXPECT(cost.ns_per_byte == 0.25 && fake.pins == 0);
    fake_close(&fake);
}

static void take_a_millisecond(void)
{
    usleep(1000);
}

PROCESS_TEST(a_cost_is_measured_once_within_the_domains_limit, 1)
{
    struct dowel_cost cost;

    fake.max_bytes = 16 * PAGE;
    fake.on_pin = take_a_millisecond;
    fake_open(&fake, (struct dowel_domain_ops){0});
    OK(dowel_domain_get_cost(fake.domain, &cost));
    EXPECT(cost.fixed_ns + cost.ns_per_byte * (double)PAGE >= 1e6 - 1 && cost.copy_ns_per_byte > 0);

    const long pins = fake.pins;

    EXPECT_EQ(dowel_domain_should_pin(fake.domain, 0, 1), 0);
    EXPECT_EQ(fake.pins, pins);
    OK(dowel_domain_set_cost(fake.domain, NULL));
    OK(dowel_domain_get_cost(fake.domain, &cost));
    EXPECT_EQ(fake.pins, 2 * pins);
    fake_close(&fake);
}

static int give_key(void *ctx, void *handle, uint64_t *key, uint64_t *remote_addr)
{
    (void)ctx, (void)handle;
    *key = 0x1122334455667788;
    *remote_addr += 1;
    return 0;
}

static int pack_a_key(const char *name, bool with_keys, unsigned char *bytes, size_t len)
{
    fake_open(&fake, (struct dowel_domain_ops){.key = with_keys ? give_key : NULL,
                                               .name = name,
                                               .alignment = 4096,
                                               .flags = DOWEL_DOMAIN_DEVICE});

    struct dowel_cache *const cache = open_cache(fake.domain, 0, 0);
    struct dowel_region *const region =
        acquire(cache, (void *)0x7000, 8, DOWEL_LOCAL_WRITE | DOWEL_REMOTE_READ);
    const int packed = dowel_key_pack(region, bytes, len);

    if (packed > 0)
        FAILS(dowel_region_uring(region, NULL), -EINVAL, name);
    dowel_cache_release(cache, region);
    OK(dowel_cache_destroy(cache));
    return packed;
}

/* Format 1, which every later release must read. */
static const unsigned char first_format[] = {
    0x44, 0x57, 0x4c, 0x4b, 0x01, 0x02, 0x00, 0x00, 0x5f, 0x45, 0x7b, 0xe8, 0x90, 0x4e,
    0x61, 0xb5, 0x00, 0x70, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x10, 0x00, 0x00,
    0x00, 0x00, 0x00, 0x00, 0x01, 0x70, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x88, 0x77,
    0x66, 0x55, 0x44, 0x33, 0x22, 0x11, 0x1c, 0x48, 0xa5, 0xff, 0x19, 0xd5, 0x7e, 0x56,
};

PROCESS_TEST(keys_pack_to_the_first_format_and_back, 1)
{
    unsigned char bytes[DOWEL_KEY_MAX];
    struct dowel_key key;

    EXPECT_EQ(pack_a_key("card", true, bytes, sizeof(bytes)), sizeof(first_format));
    EXPECT(memcmp(bytes, first_format, sizeof(first_format)) == 0);
    OK(dowel_key_unpack(fake.domain, bytes, sizeof(bytes), &key));
    EXPECT(key.addr == 0x7000 && key.len == 4096 && key.remote_addr == 0x7001);
    EXPECT(key.key == 0x1122334455667788 && key.access == DOWEL_REMOTE_READ);
    fake_close(&fake);

    FAILS(pack_a_key("card", true, bytes, 55), -ENOSPC, "has 55");
    fake_close(&fake);
    FAILS(pack_a_key("disk", false, bytes, sizeof(bytes)), -ENOTSUP, "no keys");
    FAILS(dowel_key_unpack(fake.domain, first_format, sizeof(first_format), &key), -EXDEV, "disk");
    fake_close(&fake);
}

PROCESS_TEST(any_truncated_or_altered_key_is_refused, 1)
{
    unsigned char bytes[sizeof(first_format)];
    struct dowel_key key = {.len = 7};

    fake_open(&fake, (struct dowel_domain_ops){.name = "card"});
    for (size_t at = 0; at < sizeof(bytes); at++) {
        FAILS(dowel_key_unpack(fake.domain, first_format, at, &key), -EBADMSG, "truncated");
        for (unsigned change = 1; change < 256; change++) {
            memcpy(bytes, first_format, sizeof(bytes));
            bytes[at] ^= change;
            EXPECT_EQ(dowel_key_unpack(fake.domain, bytes, sizeof(bytes), &key),
                      bytes[4] > 1 ? -EPROTO : -EBADMSG);
        }
    }
    EXPECT_EQ(key.len, 7);
    fake_close(&fake);
}

static size_t default_budget(void)
{
    struct dowel_cache *const cache = open_cache(fake.domain, 0, 0);
    const size_t budget = stats_of(cache).max_bytes;

    OK(dowel_cache_destroy(cache));
    return budget;
}

/* mlock() is held to the same limit, so it shows whether that applies. */
PROCESS_TEST(the_default_budget_is_the_limit_that_applies, 1)
{
    char *const pages = map_pages(NULL, 32 * PAGE);

    setenv("DOWEL_CACHE", "stable-only", 1);
    fake_open(&fake, (struct dowel_domain_ops){0});
    OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){16 * PAGE, 16 * PAGE}));
    for (int round = 0; round < 2; round++) {
        EXPECT_EQ(default_budget(), syscall(SYS_mlock, pages, 32 * PAGE) ? 16 * PAGE : SIZE_MAX);
        OK(syscall(SYS_munlock, pages, 32 * PAGE));
        /* Where it is allowed, this gives every capability, but not the exemption. */
        unshare(CLONE_NEWUSER);
    }
    fake_close(&fake);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_three_members_are_enough_and_bad_ones_are_refused),
        cmocka_unit_test(a_cost_that_is_set_decides_between_pin_and_copy),
        cmocka_unit_test(a_cost_is_measured_once_within_the_domains_limit),
        cmocka_unit_test(keys_pack_to_the_first_format_and_back),
        cmocka_unit_test(any_truncated_or_altered_key_is_refused),
        cmocka_unit_test(the_default_budget_is_the_limit_that_applies),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
