/* Runs the code that the manual shows, in the surroundings that it takes for granted. */
#include <dowel/signal.h>

#include "gpu/fixture.h"
#include "support/fake_domain.h"

enum { SYS_URING_SETUP = 425 };

static int ring_fd;

static void check(int err)
{
    OK(err);
}

static void fail_on_error(void *ctx, enum dowel_log_level level, const char *message)
{
    (void)ctx;
    if (level == DOWEL_LOG_ERROR)
        rank_fail(__FILE__, __LINE__, "%s", message);
}

GPU_TEST_IF(ring_fd >= 0, "io_uring is denied", cache_page, 1)
{
    const size_t len = 16 * KIB;
    char *const buf = calloc(1, len);
    struct dowel_domain *domain;
    struct dowel_cache *cache;
    struct dowel_region *region;
    uint16_t index = UINT16_MAX;

#include "cache-1.inc"
    EXPECT(index < 1024 && stats_of(cache).misses == 1);
    OK(dowel_cache_destroy(cache) || dowel_domain_destroy(domain));
}

PROCESS_TEST(pool_page, 1)
{
    const size_t len = 100;
    struct fake fake = {0};
    struct dowel_pool *pool;
    const struct dowel_region *region;
    void *block;

    fake_open(&fake, (struct dowel_domain_ops){0});

    struct dowel_domain *const domain = fake.domain;

#include "pools-1.inc"
    EXPECT(fake.pins == 1 && dowel_region_len(region) >= len);
    OK(dowel_pool_destroy(pool));
    fake_close(&fake);
}

static int start_barrier(void *ctx, uint32_t bank, uint64_t generation)
{
    (void)bank, (void)generation;
    ++*(int *)ctx;
    return 0;
}

static int test_barrier(void *ctx, uint32_t bank, uint64_t generation)
{
    (void)bank, (void)generation;
    return *(int *)ctx ? 0 : -EAGAIN;
}

static void make_progress(void)
{
    EXPECT(!"the first bank is free");
}

PROCESS_TEST(banks_page, 1)
{
    int barriers = 0;
    int *const comm = &barriers;
    struct dowel_banks *banks;

#include "pools-2.inc"
    EXPECT((char *)buffer.data - (char *)buffer.header == 64 && buffer.index == 0);
    OK(dowel_banks_destroy(banks));
}

struct queue {
    int64_t count;
    int64_t tasks[7];
};

static void push(struct queue *queue, int64_t task)
{
    queue->tasks[queue->count++] = task;
}

JOB_TEST(global_memory_page, 2)
{
    const uint64_t n = 8, i = 2, j = 3, offset = 0;
    const int64_t task = 5;
    struct dowel_gmem *const matrix = create(n * n * 4);
    struct dowel_gmem *const gmem = create(sizeof(struct queue));
    double last;

#include "global-memory-1.inc"
#include "global-memory-3.inc"
    OK(dowel_sync(matrix) || dowel_sync(gmem));
    OK(dowel_get(matrix, ((i + 2) * n + j + 3) * 8, &last, 8));
    EXPECT(last == 2 * two * tile[2][3]);
    EXPECT(read_word(gmem, 0) == 2 && read_word(gmem, 16) == task);
}

JOB_TEST(atomics_and_signals_page, 2)
{
    const uint64_t offset = 32, flag = 40;
    const int32_t tile[] = {3, 4};
    struct dowel_gmem *const gmem = create(32);
    const int32_t *const local = dowel_gmem_local(gmem);

    if (rank == 0) {
#include "global-memory-2.inc"
#include "global-memory-4.inc"
    } else {
#include "global-memory-5.inc"
        EXPECT(local[1] == tile[1] && read_word(gmem, 48) == 0xff);
    }
}

static void send_somehow(const void *ticket, size_t len)
{
    memcpy(tickets, ticket, len);
}

PROCESS_TEST(gpu_page, 1)
{
    struct dowel_ticket ticket;
    struct dowel_export *exported;
    struct dowel_import *imported;
    void *const stream = NULL;
    size_t len = MIB;

    start_gpu(0);

    char *device = device_alloc(len);

    device_fill(device, len, 7);
#include "gpus-1.inc"
    expect_device(device, MIB, 7);
    OK(dowel_import_destroy(imported) || dowel_export_destroy(exported));
    device_free(device);
    stop_gpu();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cache_page),
        cmocka_unit_test(pool_page),
        cmocka_unit_test(banks_page),
        cmocka_unit_test(global_memory_page),
        cmocka_unit_test(atomics_and_signals_page),
        cmocka_unit_test(gpu_page),
    };
    uint64_t parameters[15] = {0};

    find_gpu();
    ring_fd = (int)syscall(SYS_URING_SETUP, 1, parameters);
    dowel_set_log(fail_on_error, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
