/* The io_uring domain's own rules. tests/cache/ moves data through it. */
#include <liburing.h>
#include <sys/wait.h>

#include "support/fake_domain.h"
#include "support/job.h"

static struct io_uring ring;
static struct dowel_domain *domain;

static void use_a_small_table(void)
{
    char *const pages = map_pages(NULL, 8 * PAGE);
    struct dowel_domain *second;
    struct dowel_region *region;
    struct dowel_cost cost;
    uint16_t index;

    OK(io_uring_queue_init(2, &ring, 0));
    FAILS(dowel_domain_create_uring(STDERR_FILENO, 0, 0, &domain), -EOPNOTSUPP,
          "must be an io_uring");
    FAILS(dowel_domain_create_uring(ring.ring_fd, 0, 20000, &domain), -EINVAL, "20000");
    OK(dowel_domain_create_uring(ring.ring_fd, ring.flags, 2, &domain));
    EXPECT_EQ(dowel_domain_create_uring(ring.ring_fd, ring.flags, 2, &second), -EBUSY);
    OK(dowel_domain_get_cost(domain, &cost));
    EXPECT(cost.fixed_ns + cost.ns_per_byte > 0);

    struct dowel_cache *const cache = open_cache(domain, 0, 0);

    for (size_t i = 0; i < 8; i++) {
        region = acquire(cache, pages + i * PAGE, 8, DOWEL_STABLE);
        OK(dowel_region_uring(region, &index));
        EXPECT(index < 2);
        EXPECT_EQ(dowel_region_verbs(region, NULL, NULL, NULL), -EINVAL);
        EXPECT_EQ(dowel_region_fabric(region, NULL, NULL, NULL), -EINVAL);
        dowel_cache_release(cache, region);
    }
    FAILS(dowel_cache_acquire(cache, pages, 8, DOWEL_REMOTE_READ, &region), -ENOTSUP,
          "remote rights");
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    OK(dowel_domain_create_uring(ring.ring_fd, ring.flags, 2, &domain));
    OK(dowel_domain_destroy(domain));
}

static void use_a_single_issuer(void)
{
    struct dowel_domain_info info = {.size = sizeof(info)};

    OK(io_uring_queue_init(2, &ring, IORING_SETUP_SINGLE_ISSUER));
    OK(dowel_domain_create_uring(ring.ring_fd, ring.flags, 0, &domain));
    OK(dowel_domain_query(domain, &info));
    EXPECT(info.flags == DOWEL_DOMAIN_CONFINED && info.max_regions == 1024 && info.max_len == GIB);
    OK(dowel_domain_destroy(domain));
}

static void *evict_all(void *cache)
{
    dowel_cache_evict(cache, SIZE_MAX);
    return NULL;
}

/* Whether the kernel has the page at that index. */
static bool is_registered(char *page, uint16_t index)
{
    const int zero = open("/dev/zero", O_RDONLY | O_CLOEXEC);
    struct io_uring_cqe *done;

    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), zero, page, 1, 0, index);
    EXPECT_EQ(io_uring_submit(&ring), 1);
    EVENTUALLY(io_uring_peek_cqe(&ring, &done) == 0);

    const int result = done->res;

    io_uring_cqe_seen(&ring, done);
    close(zero);
    EXPECT(result == 1 || result == -EFAULT);
    return result == 1;
}

static void unpin_from_another_thread(void)
{
    uint16_t indices[4];
    char *const pages = map_pages(NULL, (COUNT(indices) + 1) * PAGE);

    OK(io_uring_queue_init(2, &ring, IORING_SETUP_SINGLE_ISSUER));
    OK(dowel_domain_create_uring(ring.ring_fd, ring.flags, COUNT(indices), &domain));

    struct dowel_cache *const cache = open_cache(domain, MIB, 0);

    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT(indices); i++) {
            struct dowel_region *const region =
                acquire(cache, pages + i * PAGE, PAGE, DOWEL_STABLE);

            OK(dowel_region_uring(region, &indices[i]));
            dowel_cache_release(cache, region);
        }
        for (size_t i = 0; i < COUNT(indices); i++)
            EXPECT(is_registered(pages + i * PAGE, indices[i]));
        join_thread(start_thread(evict_all, cache));
        touch(cache, pages + COUNT(indices) * PAGE, PAGE, DOWEL_STABLE);
        for (size_t i = 0; i < COUNT(indices); i++)
            EXPECT(!is_registered(pages + i * PAGE, indices[i]));
        evict_all(cache);
    }
    OK(dowel_cache_destroy(cache) || dowel_domain_destroy(domain));
}

static void read_into_a_pool(void)
{
    const struct dowel_pool_opts opts = {.size = sizeof(opts), .arena_size = 2 * MIB};
    const struct dowel_region *region;
    struct io_uring_cqe *done;
    struct dowel_pool *pool;
    uint16_t index;
    void *block;
    int ends[2];

    OK(io_uring_queue_init(2, &ring, 0));
    OK(dowel_domain_create_uring(ring.ring_fd, ring.flags, 2, &domain));
    OK(dowel_pool_create(&opts, &pool));
    OK(dowel_pool_attach(pool, &domain, 1, DOWEL_LOCAL_WRITE));
    OK(dowel_pool_alloc(pool, 8, 0, &block));
    OK(dowel_pool_region(pool, block, domain, &region));
    OK(dowel_region_uring(region, &index));
    OK(pipe(ends));
    if (!fork())
        _exit(write(ends[1], "child", 6) != 6);
    memset(block, 1, 8);
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), ends[0], block, 6, 0, index);
    EXPECT(io_uring_submit(&ring) == 1 && wait(NULL) > 0);
    EVENTUALLY(io_uring_peek_cqe(&ring, &done) == 0);
    EXPECT(done->res == 6 && strcmp(block, "child") == 0);
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
    OK(dowel_domain_destroy(domain));
}

static void run_if_possible(unsigned flags, void (*body)(void))
{
    if (io_uring_queue_init(2, &ring, flags))
        SKIP_BECAUSE("this kernel gives no such io_uring");
    io_uring_queue_exit(&ring);
    run_processes(1, body);
}

static void indices_are_reused_and_the_table_is_given_back(void **state)
{
    (void)state;
    run_if_possible(0, use_a_small_table);
}

static void a_single_issuer_ring_is_confined(void **state)
{
    (void)state;
    run_if_possible(IORING_SETUP_SINGLE_ISSUER, use_a_single_issuer);
}

static void the_issuer_finishes_other_threads_unpins(void **state)
{
    (void)state;
    run_if_possible(IORING_SETUP_SINGLE_ISSUER, unpin_from_another_thread);
}

static void a_pools_pins_outlast_a_fork(void **state)
{
    (void)state;
    run_if_possible(0, read_into_a_pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(indices_are_reused_and_the_table_is_given_back),
        cmocka_unit_test(a_single_issuer_ring_is_confined),
        cmocka_unit_test(the_issuer_finishes_other_threads_unpins),
        cmocka_unit_test(a_pools_pins_outlast_a_fork),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
