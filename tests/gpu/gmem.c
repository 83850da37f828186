/* Global memory with parts and buffers on GPUs. Of four ranks, the third keeps a host part. */
#include <dowel/signal.h>

#include "gmem/gmem.h"
#include "gmem/part/remote.h"
#include "gpu/fixture.h"
#include "support/plain.h"

#define PART (100 * KIB)

static struct dowel_gmem *gmem;
static uint64_t seed;
static char *model;
static bool odd_ranks_set_no_flag;

static bool sets_no_flag(void)
{
    return odd_ranks_set_no_flag && rank % 2;
}

static struct dowel_gmem_opts own_opts(void)
{
    return (struct dowel_gmem_opts){.size = sizeof(struct dowel_gmem_opts),
                                    .flags = sets_no_flag() ? 0
                                             : rank == 2    ? DOWEL_GMEM_DEVICE_BUFFERS
                                                            : DOWEL_GMEM_ON_DEVICE};
}

static void join(void)
{
    const struct dowel_init_opts init = job_opts();
    const struct dowel_gmem_opts opts = own_opts();

    start_gpu(rank);
    OK(dowel_init(&init, &world));
    OK(dowel_gmem_create(world, PART, &opts, &gmem));
}

static void leave(void)
{
    OK(dowel_finalize(world));
    world = NULL;
    stop_gpu();
}

/* TSan cannot see an order that runs through another process. This takes the helper's lock. */
static void meet_helper(void)
{
    if (gmem->remote)
        dw_net_count(gmem->remote->net);
}

static void expect_own_part(void)
{
    static char bytes[PART];

    OK(dowel_sync(gmem));
    meet_helper();
    device_read(bytes, dowel_gmem_local(gmem), PART);
    meet_helper();
    EXPECT(memcmp(bytes, model + rank * PART, PART) == 0);
    OK(dowel_barrier(world));
}

/* One operation on two runs, which may cross parts, from a buffer on either side. */
static void random_step(uint64_t *random, char *device, enum dowel_type type)
{
    static _Alignas(16) char host[144 * KIB + 16];
    static char got[sizeof(host)];
    const size_t len =
        16 * (1 + random_below(random, random_below(random, 4) ? 40 : 72 * KIB / 16));
    const struct dowel_dim dim = {1 + random_below(random, 2), len,
                                  len + 16 * random_below(random, 9)};
    const uint64_t at = 16 * random_below(random, (nranks * PART - 2 * dim.global_stride) / 16);
    const size_t action = random_below(random, 4);
    const size_t count = len / plain_size(type);
    const bool on_device = random_below(random, 2) && !sets_no_flag();
    char *const buf = on_device ? device + random_below(random, 2) : host;
    struct dowel_request request = {0};
    struct dowel_request *const later = random_below(random, 2) ? &request : NULL;
    const char *const scale = random_below(random, 2) ? host + 2 * len : NULL;

    plain_fill(host, (2 * len + 16) / plain_size(type), type, random);
    if (on_device)
        device_write(buf, host, 2 * len);
    if (action == 0) {
        OK(dowel_put_strided(gmem, DOWEL_GLOBAL, at, buf, len, &dim, 1, later));
    } else if (action == 1) {
        OK(dowel_get_strided(gmem, DOWEL_GLOBAL, at, buf, len, &dim, 1, later));
    } else if (action == 2) {
        OK(dowel_accumulate_strided(gmem, DOWEL_GLOBAL, at, buf, count, &dim, 1, type, scale,
                                    later));
    } else {
        struct dowel_view *const view = obtain(gmem, at, len, DOWEL_READWRITE | DOWEL_DIRECT);

        EXPECT(memcmp(dowel_view_data(view), model + at, len) == 0);
        memcpy(model + at, memcpy(dowel_view_data(view), host, len), len);
        OK(dowel_release(view));
    }
    OK(dowel_wait(gmem, request));
    if (action == 1)
        device_read(got, buf, 2 * len);
    for (size_t i = 0; i < dim.count; i++) {
        char *const wanted = model + at + i * dim.global_stride;

        if (action == 0)
            memcpy(wanted, host + i * len, len);
        else if (action == 1)
            EXPECT(memcmp(got + i * len, wanted, len) == 0);
        else if (action == 2)
            plain_add(wanted, host + i * len, count, type, scale);
    }
}

static void random_operations(void)
{
    uint64_t random = seed + (uint64_t)rank;

    join();

    char *const device = device_alloc(MIB);

    for (enum dowel_type type = DOWEL_INT32; type <= DOWEL_UINT64; type++) {
        OK(dowel_gmem_resize(gmem, PART));
        memset(model + rank * PART, 0, PART);
        expect_own_part();
        for (int writer = 0; writer < nranks; writer++) {
            for (int i = 0; writer == rank && i < (SANITIZED ? 6 : 16); i++)
                random_step(&random, device, type);
            expect_own_part();
        }
    }
    device_free(device);
    leave();
}

static void operate_on_attached_parts(void)
{
    static _Alignas(8) char host[PART];
    const struct dowel_init_opts init = job_opts();
    const struct dowel_gmem_opts opts = own_opts();
    uint64_t random = seed + (uint64_t)rank;
    int64_t before;

    start_gpu(rank);
    OK(dowel_init(&init, &world));

    char *const device = device_alloc(MIB + PART);
    char *const part = opts.flags == DOWEL_GMEM_ON_DEVICE ? device + MIB : host;

    device_fill(device, MIB + PART, 5);
    memset(host, 5, PART);
    memset(model + rank * PART, 5, PART);
    EXPECT_EQ(dowel_gmem_attach(world, host, PART, &opts, &gmem), -EINVAL);
    OK(dowel_gmem_attach(world, part, PART, &opts, &gmem));
    EXPECT(dowel_gmem_local(gmem) == part);
    expect_own_part();
    for (int writer = 0; writer < nranks; writer++) {
        for (int i = 0; writer == rank && i < (SANITIZED ? 6 : 24); i++)
            random_step(&random, device, DOWEL_INT64);
        if (writer == rank) {
            OK(dowel_fetch_add(gmem, 0, 1, &before));
            EXPECT_EQ(before, (*(int64_t *)model)++);
        }
        expect_own_part();
    }
    OK(dowel_gmem_destroy(gmem));
    device_free(device);
    leave();
}

static void device_memory_can_be_attached(void **state)
{
    (void)state;
    odd_ranks_set_no_flag = true;
    run_processes(4, operate_on_attached_parts);
    odd_ranks_set_no_flag = false;
}

PROCESS_TEST(a_rank_waits_for_a_word_on_its_device, 2)
{
    const uint64_t own = (uint64_t)rank * PART;
    int64_t seen = 0;

    join();
    EXPECT(!dowel_gmem_pointer(gmem, 0) && !dowel_gmem_pointer(gmem, 1));
    FAILS(dowel_wait_until(gmem, own + 8, DOWEL_NE, 0, 1, NULL), -ETIMEDOUT, "still 0");
    OK(dowel_barrier(world));
    if (rank == 0)
        OK(dowel_signal(gmem, PART + 8, DOWEL_SIGNAL_ADD, 5));
    else
        OK(dowel_wait_until(gmem, own + 8, DOWEL_GT, 0, -1, &seen));
    EXPECT_EQ(seen, 5 * rank);
    leave();
}

static void *add_by_every_means(void *unused)
{
    static const int64_t ones[] = {1, 1};
    const struct dowel_change flip = {DOWEL_ATOMIC_XOR, 8, (int64_t)1 << 40, 0};
    const struct dowel_change narrow_flip = {DOWEL_ATOMIC_XOR, 4, 3, 0};

    for (int i = 0; i < 20; i++) {
        int32_t before = -1;
        struct dowel_view *const view = obtain(gmem, PART - 8, 16, DOWEL_READWRITE);
        struct dowel_request request;

        plain_add(dowel_view_data(view), ones, 2, DOWEL_INT64, NULL);
        OK(dowel_release(view));
        OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, PART - 8, ones, 2, DOWEL_INT64, NULL, &request));
        OK(dowel_fetch_add(gmem, PART - 8, 1, NULL));
        OK(dowel_fetch_add32(gmem, PART, 1, NULL));
        OK(dowel_atomic(gmem, 0, PART - 8, &flip, NULL, i % 2 ? NULL : &request));
        OK(dowel_atomic(gmem, 1, 4, &narrow_flip, &before, &request));
        OK(dowel_wait(gmem, request));
        EXPECT(before == 0 || before == 3);
        OK(dowel_signal(gmem, i % 2 ? PART : PART - 8, DOWEL_SIGNAL_ADD, 2));
    }
    return unused;
}

static void contended_operations(void)
{
    int64_t before;

    join();

    const pthread_t other = start_thread(add_by_every_means, NULL);

    add_by_every_means(NULL);
    join_thread(other);
    OK(dowel_sync(gmem));
    meet_helper();
    OK(dowel_compare_swap(gmem, PART - 8, -1, 0, &before));
    EXPECT(before == 160L * nranks && read_word(gmem, PART) == before);
    OK(dowel_gmem_destroy(gmem));
    leave();
}

static void on_every_layout(void (*body)(void))
{
    static const int layouts[] = {0, 1, 2};

    for (size_t i = 0; i < COUNT(layouts); i++) {
        ranks_per_node = layouts[i];
        run_processes(4, body);
    }
    ranks_per_node = 0;
}

static void random_operations_give_the_bits_of_the_cpu(void **state)
{
    (void)state;
    on_every_layout(random_operations);
}

static void updates_by_every_means_lose_nothing(void **state)
{
    (void)state;
    /* As in tests/net, TSan is spared an owner that contends with its own helper. */
    if (UNDER_TSAN)
        run_processes(4, contended_operations);
    else
        on_every_layout(contended_operations);
}

static bool gets_by_rma(int owner)
{
    static char bytes[PART];
    const uint64_t before = dw_net_count(gmem->remote->net).operations;

    OK(dowel_get(gmem, owner * PART, bytes, PART));
    return dw_net_count(gmem->remote->net).operations == before;
}

/* Ranks 0 and 1 share a node. Only rank 0's part is on a device. */
static void use_host_parts(void)
{
    const int64_t one = 1;

    join();
    for (int turn = 0; turn < nranks; turn++) {
        for (int owner = 0; turn == rank && owner < nranks; owner++)
            EXPECT(owner / 2 == rank / 2 || gets_by_rma(owner) == (owner != 0));
        meet_all();
    }
    for (int owner = 1; owner < nranks; owner++) {
        const bool is_near = owner / 2 == rank / 2;
        const long queries = on_double ? calls_of("cuPointerGetAttributes") : 0;

        OK(dowel_accumulate(gmem, owner * PART, &one, 1, DOWEL_INT64));
        if (is_near) {
            struct dowel_view *const view =
                obtain(gmem, owner * PART, 8, DOWEL_READWRITE | DOWEL_DIRECT);

            EXPECT(dowel_view_data(view) == dw_gmem_part(gmem, owner)->data);
            EXPECT_EQ(dw_gmem_part(gmem, owner)->direct, sets_no_flag() ? PART : 0);
            OK(dowel_release(view));
        }
        OK(dowel_sync(gmem));
        EXPECT(!on_double || !sets_no_flag() || calls_of("cuPointerGetAttributes") == queries);
        meet_helper();
        EXPECT_EQ(read_word(gmem, owner * PART), nranks);
        OK(dowel_barrier(world));
    }
    leave();
}

static void a_flag_costs_only_its_own_rank_and_part_the_fast_paths(void **state)
{
    (void)state;
    odd_ranks_set_no_flag = true;
    ranks_per_node = 2;
    run_processes(4, use_host_parts);
    run_processes(4, random_operations);
    ranks_per_node = UNDER_TSAN ? 0 : 2;
    run_processes(4, contended_operations);
    ranks_per_node = 0;
    odd_ranks_set_no_flag = false;
}

DOUBLE_TEST(without_kernels_or_peer_access_sums_are_staged, 4)
{
    setenv("DOUBLE_NO_PEERS", "1", 1);
    OK(dw_cuda_start());
    fail_call("cuModuleLoadData", 0, 221);
    random_operations();
    EXPECT(calls_of("cuModuleLoadData") > 0 && calls_of("cuLaunchKernel") == 0);
}

static void hidden_operations(void)
{
    setenv("DOUBLE_HIDDEN_PEERS", "1", 1);
    random_operations();
}

static void hidden_contention(void)
{
    setenv("DOUBLE_HIDDEN_PEERS", "1", 1);
    contended_operations();
}

static void a_part_that_cannot_be_opened_is_reached_through_its_owner(void **state)
{
    (void)state;
    if (!on_double)
        SKIP_BECAUSE("it needs the double to hide a device");
    run_processes(4, hidden_operations);
    run_processes(4, hidden_contention);
}

DOUBLE_TEST(a_rank_with_no_device_reaches_a_part_and_sees_its_owner_die, 2)
{
    const struct dowel_init_opts init = job_opts();
    const struct dowel_gmem_opts opts = {.size = sizeof(opts),
                                         .flags = rank ? 0 : DOWEL_GMEM_ON_DEVICE};
    static char bytes[2 * PART];

    if (rank)
        setenv("DOUBLE_NO_DEVICE", "1", 1);
    OK(dowel_init(&init, &world));
    OK(dowel_gmem_create(world, PART, &opts, &gmem));
    if (rank) {
        OK(dowel_put(gmem, 0, memset(bytes, 1, sizeof(bytes)), sizeof(bytes)));
        OK(dowel_accumulate(gmem, 0, bytes, sizeof(bytes) / 4, DOWEL_INT32));
    }
    OK(dowel_sync(gmem));
    OK(dowel_get(gmem, 0, bytes, sizeof(bytes)));
    expect_filled(bytes, sizeof(bytes), 2);
    meet_all();
    if (!rank)
        die();
    await_death();
    EXPECT_EQ(dowel_get(gmem, 0, bytes, 8), -ECONNRESET);
    EXPECT_EQ(dowel_finalize(world), -ECONNRESET);
    world = NULL;
}

PROCESS_TEST(a_buffer_in_its_own_range_is_read_before_it_changes, 2)
{
    const int64_t words[] = {1, 2, 3};

    join();
    if (rank == 0) {
        OK(dowel_put(gmem, 0, words, sizeof(words)));
        OK(dowel_put(gmem, 8, dowel_gmem_local(gmem), sizeof(words)));
        OK(dowel_accumulate(gmem, 8, dowel_gmem_local(gmem), 3, DOWEL_INT64));
        EXPECT(read_word(gmem, 8) == 2 && read_word(gmem, 16) == 3 && read_word(gmem, 24) == 5);
        EXPECT(!on_double || calls_of("cuLaunchKernel") == 1);
    }
    leave();
}

/* Rank 1 sets no option, and still reaches its neighbour's part. */
PROCESS_TEST(a_device_without_memory_fails_all_ranks_and_changes_nothing, 2)
{
    const struct dowel_init_opts init = job_opts();
    const struct dowel_gmem_opts opts = {.size = sizeof(opts),
                                         .flags = rank ? 0 : DOWEL_GMEM_ON_DEVICE};
    struct dowel_team *team;

    OK(dowel_init(&init, &world));
    OK(dowel_team_split(world, 0, 0, &team));
    OK(dowel_gmem_create(team, 8, &opts, &gmem));
    OK(dowel_fetch_add(gmem, 0, 1, NULL));
    FAILS(dowel_gmem_resize(gmem, rank ? 8 : (size_t)1 << 42), -ENOMEM, "of device memory");
    EXPECT_EQ(read_word(gmem, 0), 2);
    OK(dowel_team_destroy(team));
    OK(dowel_finalize(world));
    world = NULL;
    EXPECT(!on_double || live_objects() == 0);
}

DOUBLE_TEST(a_failed_sum_is_reported_and_holds_up_nothing_else, 2)
{
    const struct dowel_init_opts init = job_opts();
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_ON_DEVICE};
    const int64_t one = 1;
    struct dowel_request requests[2] = {{0}};

    OK(dowel_init(&init, &world));
    OK(dowel_gmem_create(world, 16, &opts, &gmem));
    EXPECT_EQ(calls_of("cuModuleLoadData"), 1);
    EXPECT(calls_of("cuEventCreate") == 0 && calls_of("cuIpcOpenEventHandle") == 0);

    struct dowel_view *const view = rank ? obtain(gmem, 0, 16, DOWEL_READWRITE) : NULL;

    OK(dowel_barrier(world));
    for (uint64_t i = 0; !rank && i < 2; i++)
        OK(dowel_accumulate_at(gmem, 0, 8 * i, &one, 1, DOWEL_INT64, NULL, &requests[i]));
    OK(dowel_barrier(world));
    OK(view ? dowel_release(view) : 0);
    OK(dowel_barrier(world));
    if (!rank) {
        fail_call("cuLaunchKernel", 1, 719);
        FAILS(dowel_flush(gmem), -EIO, "failed to add");
        FAILS(dowel_wait(gmem, requests[0]), -EIO, "failed to add");
        OK(dowel_wait(gmem, requests[1]));
        EXPECT_EQ(read_word(gmem, 8), 1);
    }
    FAILS(dowel_gmem_destroy(gmem), -EIO, "failed to add");
    OK(dowel_gmem_destroy(gmem));
    OK(dowel_finalize(world));
    world = NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_in_its_own_range_is_read_before_it_changes),
        cmocka_unit_test(a_device_without_memory_fails_all_ranks_and_changes_nothing),
        cmocka_unit_test(a_failed_sum_is_reported_and_holds_up_nothing_else),
        cmocka_unit_test(without_kernels_or_peer_access_sums_are_staged),
        cmocka_unit_test(a_part_that_cannot_be_opened_is_reached_through_its_owner),
        cmocka_unit_test(a_rank_with_no_device_reaches_a_part_and_sees_its_owner_die),
        cmocka_unit_test(a_flag_costs_only_its_own_rank_and_part_the_fast_paths),
        cmocka_unit_test(device_memory_can_be_attached),
        cmocka_unit_test(a_rank_waits_for_a_word_on_its_device),
        cmocka_unit_test(random_operations_give_the_bits_of_the_cpu),
        cmocka_unit_test(updates_by_every_means_lose_nothing),
    };

    find_gpu();
    seed = test_seed();
    model = shared_alloc(4 * PART);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
