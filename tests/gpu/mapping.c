/* Mappings to the CPU, and copies. */
#include "gpu/fixture.h"

#define PAGE (64 * KIB)

static struct dowel_region *map(const char *device, size_t len, char **host)
{
    struct dowel_region *region = NULL;

    OK(dowel_gpu_map(gpu, device, len, (void **)host, &region));
    return region;
}

static void write_through_a_mapping(char *device, size_t len, int value)
{
    char *host;
    struct dowel_region *const region = map(device, len, &host);

    memset(host, value, len);
    __sync_synchronize();
    dowel_gpu_unmap(gpu, region);
    expect_device(device, len, value);
}

MAPPING_TEST(a_mapping_is_described_and_never_stale)
{
    struct dowel_mapping mapping = {.size = sizeof(mapping)};
    struct dowel_cost costs[2];
    char *host;

    start_gpu(0);
    for (int i = 0; i < 4; i++) {
        char *const device = i < 3 ? device_alloc(2 * MIB) : mapped_alloc(1, false);
        struct dowel_region *const region = map(device + PAGE + 100, PAGE, &host);

        OK(dowel_region_gdrcopy(region, &mapping));
        EXPECT(mapping.device == device + PAGE && mapping.len == 2 * PAGE && mapping.page_size);
        EXPECT(host == (char *)mapping.host + 100);
        FAILS(dowel_gpu_destroy(gpu), -EBUSY, "dowel_gpu_unmap");
        dowel_gpu_unmap(gpu, region);
        write_through_a_mapping(device + PAGE + 100, PAGE, 1 + i);
        if (i < 3)
            device_free(device);
        else
            mapped_free(device, 1);
    }
    OK(dowel_gpu_get_map_cost(gpu, 0, &costs[0]));
    OK(dowel_gpu_get_map_cost(gpu, 1, &costs[1]));
    EXPECT(costs[1].fixed_ns < costs[0].fixed_ns && costs[1].ns_per_byte < costs[0].ns_per_byte);
    stop_gpu();
}

MAPPING_TEST(two_small_buffers_share_a_page)
{
    char *host;

    start_gpu(0);

    char *const first = device_alloc(100);
    char *const second = device_alloc(100);
    struct dowel_region *const regions[] = {map(first, 100, &host), map(second, 100, &host)};

    dowel_gpu_unmap(gpu, regions[0]);
    device_free(first);
    memset(host, 5, 100);
    __sync_synchronize();
    dowel_gpu_unmap(gpu, regions[1]);
    expect_device(second, 100, 5);
    write_through_a_mapping(second, 100, 6);
    device_free(second);
    stop_gpu();
}

MAPPING_TEST(a_key_puts_and_gets_while_its_region_lives)
{
    unsigned char packed[DOWEL_KEY_MAX];
    struct dowel_domain *domain;
    struct dowel_cache *cache;
    struct dowel_region *region;
    struct dowel_key key;
    char got[4];

    start_gpu(0);

    char *const device = device_alloc(2 * MIB);

    OK(dowel_domain_create_gdrcopy(&domain));
    OK(dowel_cache_create(domain, NULL, &cache));
    OK(dowel_cache_acquire(cache, device + 9, 4, 0, &region));
    EXPECT(dowel_key_pack(region, packed, sizeof(packed)) > 0);
    OK(dowel_key_unpack(domain, packed, sizeof(packed), &key));
    OK(dowel_key_put(domain, &key, device + 9, "\7\7\7\7", 4));
    OK(dowel_key_get(domain, &key, device + 9, got, 4));
    expect_filled(got, 4, 7);
    expect_device(device + 9, 4, 7);

    const size_t page = dowel_region_len(region);

    EXPECT_EQ(page, getenv("GDRCOPY_USE_DMABUF_MMAP") ? (size_t)sysconf(_SC_PAGESIZE) : PAGE);
    FAILS(dowel_key_put(domain, &key, device + page - 3, got, 4), -ERANGE, "not inside");
    dowel_cache_release(cache, region);
    EXPECT_EQ(dowel_cache_evict(cache, SIZE_MAX), page);
    FAILS(dowel_key_get(domain, &key, device + 9, got, 4), -ESTALE, "gone");
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    device_free(device);
    stop_gpu();
}

MAPPING_TEST(what_cannot_be_mapped_is_refused)
{
    struct dowel_region *region;
    void *host;

    start_gpu(0);

    char *const managed = managed_alloc(MIB);
    char *const mapped = mapped_alloc(2, false);

    FAILS(dowel_gpu_map(gpu, &host, 8, &host, &region), -EINVAL, "not device memory");
    FAILS(dowel_gpu_map(gpu, managed, 8, &host, &region), -ENOTSUP, "managed");
    FAILS(dowel_gpu_map(gpu, mapped + 2 * MIB - 4, 8, &host, &region), -ERANGE, "several mappings");
    EXPECT_EQ(dowel_gpu_map(gpu, mapped, 0, &host, &region), -EINVAL);
    device_free(managed);
    mapped_free(mapped, 2);
    stop_gpu();
}

DOUBLE_TEST(when_bar_space_runs_out_idle_mappings_go_and_busy_ones_stay, 1)
{
    struct dowel_region *region;
    char *busy;
    void *host;

    setenv("DOUBLE_BAR", "262144", 1);
    start_gpu(0);

    char *const device = device_alloc(2 * MIB);
    struct dowel_region *const held = map(device, PAGE, &busy);

    for (size_t page = 1; page < 20; page++)
        write_through_a_mapping(device + page * PAGE, PAGE, (int)page);
    EXPECT_EQ(dowel_gpu_map(gpu, device + PAGE, 4 * PAGE, &host, &region), -ENOMEM);
    busy[0] = 42;
    expect_device(device, 1, 42);
    dowel_gpu_unmap(gpu, held);
    write_through_a_mapping(device + PAGE, 4 * PAGE, 50);
    device_free(device);
    stop_gpu();
}

static char *raced;

static void *map_and_evict(void *arg)
{
    struct dowel_cache *cache;

    OK(dowel_gpu_get_cache(gpu, DOWEL_GPU_MAPPINGS, &cache, NULL));
    for (int i = 0; i < 300; i++) {
        const int word = i;
        int got;

        OK(dowel_gpu_copy(gpu, raced + (uintptr_t)arg * 4, &word, 4));
        dowel_cache_evict(cache, SIZE_MAX);
        OK(dowel_gpu_copy(gpu, &got, raced + (uintptr_t)arg * 4, 4));
        EXPECT_EQ(got, word);
    }
    return NULL;
}

MAPPING_TEST(release_races_eviction)
{
    pthread_t threads[3];

    start_gpu(0);
    raced = device_alloc(2 * MIB);
    set_pin_cost(0);
    for (uintptr_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(map_and_evict, (void *)i);
    for (size_t i = 0; i < COUNT(threads); i++)
        join_thread(threads[i]);
    device_free(raced);
    stop_gpu();
}

static void copy_every_way(void)
{
    static const size_t lens[] = {1, 8, 3000, 70 * KIB, 3 * MIB};
    static char host[2][3 * MIB + 1];
    char *const places[] = {host[0],
                            device_alloc(4 * MIB),
                            mapped_alloc(2, false),
                            managed_alloc(4 * MIB),
                            pooled_alloc(4 * MIB),
                            host[1]};
    int value = 0;

    for (size_t i = 0; i < COUNT(lens); i++) {
        for (size_t first = 1; first <= 2; first++) {
            memset(host[0], ++value, lens[i] + 1);
            for (size_t to = first, from = 0; to < COUNT(places); from = to++)
                OK(dowel_gpu_copy(gpu, places[to] + 1, places[from] + 1, lens[i]));
            expect_filled(host[1] + 1, lens[i], value);
            OK(dowel_gpu_copy(gpu, host[1], places[first] + 1, lens[i]));
            expect_filled(host[1], lens[i], value);
            expect_device(places[first] + 1, lens[i], value);
        }
    }
    OK(dowel_gpu_copy(gpu, host[0], host[0] + 1, 8));
    FAILS(dowel_gpu_copy(gpu, places[1], places[1] + 1, 8), -EINVAL, "overlap");
    FAILS(dowel_gpu_copy(gpu, places[1] + 4 * MIB - 1, host[0], 2), -ERANGE, "pass the end");
    mapped_free(places[2], 2);
    device_free(places[1]), device_free(places[3]), device_free(places[4]);
}

PROCESS_TEST(a_copy_takes_any_mix_of_memory_and_has_landed_on_return, 1)
{
    start_gpu(0);
    if (have_gdrcopy)
        set_pin_cost(0);
    copy_every_way();
    stop_gpu();
}

DOUBLE_TEST(without_gdrcopy_the_driver_copies, 1)
{
    struct dowel_region *region;
    void *host;

    setenv("DOUBLE_NO_GDRDRV", "1", 1);
    start_gpu(0);
    copy_every_way();

    char *const device = device_alloc(8);

    FAILS(dowel_gpu_map(gpu, device, 8, &host, &region), -ENOENT, "gdrdrv");
    device_free(device);
    stop_gpu();
}

DOUBLE_TEST(a_copy_survives_or_reports_any_failing_call, 1)
{
    start_gpu(0);

    char *const device = device_alloc(8);

    for (long nth = 1, spared = 0; !spared; nth++) {
        const char byte = (char)nth;

        OK(dowel_gpu_destroy(gpu));
        OK(dowel_gpu_create(NULL, &gpu));
        set_pin_cost(0);
        fail_call("", nth, 999);

        const int err = dowel_gpu_copy(gpu, device, &byte, 1);

        spared = fail_call("", 0, 0);
        EXPECT(!err || (!spared && err == -EIO));
        if (!err)
            expect_device(device, 1, byte);
    }
    device_free(device);
    stop_gpu();
    EXPECT_EQ(calls_of("gdr_map") - calls_of("gdr_unmap"), 1);
}

PROCESS_TEST(a_pool_can_be_page_locked, 1)
{
    const struct dowel_region *region;
    struct dowel_domain *domain;
    struct dowel_pool *pool;
    void *block;

    start_gpu(0);
    OK(dowel_domain_create_cuda_host(&domain));
    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_attach(pool, &domain, 1, DOWEL_LOCAL_WRITE));
    OK(dowel_pool_alloc(pool, MIB, 0, &block));
    OK(dowel_pool_region(pool, block, domain, &region));
    EXPECT(dw_buffer_id((uintptr_t)block) != 0);

    char *const device = device_alloc(MIB);

    OK(dowel_gpu_copy(gpu, device, memset(block, 3, MIB), MIB));
    memset(block, 4, MIB);
    expect_device(device, MIB, 3);
    device_free(device);
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
    OK(dowel_domain_destroy(domain));
    stop_gpu();
}

MAPPING_TEST(a_key_follows_its_own_buffer_and_not_a_neighbour)
{
    struct dowel_domain *domain;
    struct dowel_key key;
    char packed[DOWEL_KEY_MAX];
    char *host;

    start_gpu(0);
    OK(dowel_gpu_get_cache(gpu, DOWEL_GPU_MAPPINGS, NULL, &domain));
    for (int freed = 0; freed < 2; freed++) {
        char *const buffers[] = {device_alloc(100), device_alloc(100)};
        struct dowel_region *const region = map(buffers[0], 100, &host);

        EXPECT(dowel_key_pack(region, packed, sizeof(packed)) > 0);
        OK(dowel_key_unpack(domain, packed, sizeof(packed), &key));
        device_free(buffers[freed]);
        if (freed) {
            OK(dowel_key_put(domain, &key, buffers[0], "\7", 1));
            expect_device(buffers[0], 1, 7);
        } else {
            FAILS(dowel_key_put(domain, &key, buffers[0], "\7", 1), -ESTALE, "gone");
        }
        dowel_gpu_unmap(gpu, region);
        device_free(buffers[!freed]);
    }
    stop_gpu();
}

MAPPING_TEST(a_new_mapping_lets_go_of_freed_memory)
{
    start_gpu(0);

    char *const buffers[] = {device_alloc(2 * MIB), device_alloc(2 * MIB)};

    for (int i = 0; i < 2; i++) {
        write_through_a_mapping(buffers[i], 8, 1);
        EXPECT_EQ(gpu_stats(DOWEL_GPU_MAPPINGS).regions, 1);
        device_free(buffers[i]);
    }
    stop_gpu();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mapping_is_described_and_never_stale),
        cmocka_unit_test(two_small_buffers_share_a_page),
        cmocka_unit_test(a_key_puts_and_gets_while_its_region_lives),
        cmocka_unit_test(a_key_follows_its_own_buffer_and_not_a_neighbour),
        cmocka_unit_test(a_new_mapping_lets_go_of_freed_memory),
        cmocka_unit_test(what_cannot_be_mapped_is_refused),
        cmocka_unit_test(when_bar_space_runs_out_idle_mappings_go_and_busy_ones_stay),
        cmocka_unit_test(release_races_eviction),
        cmocka_unit_test(a_copy_takes_any_mix_of_memory_and_has_landed_on_return),
        cmocka_unit_test(without_gdrcopy_the_driver_copies),
        cmocka_unit_test(a_copy_survives_or_reports_any_failing_call),
        cmocka_unit_test(a_pool_can_be_page_locked),
    };

    find_gpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
