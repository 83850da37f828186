/* Banked buffers. */
#include <sched.h>

#include "pool/banks.h"
#include "support/fake_domain.h"
#include "support/job.h"

static struct dowel_banks *banks;
static struct dowel_banks_opts opts = {
    .size = sizeof(opts), .banks = 2, .buffers_per_bank = 3, .buffer_size = 100, .header_size = 24};

static struct {
    _Atomic int starts;
    _Atomic uint64_t last; /* 10 times the generation, plus the bank. */
    int start_result;
    int test_result;
} step;

static int start_step(void *ctx, uint32_t bank, uint64_t generation)
{
    EXPECT(ctx == &step);
    step.starts++;
    step.last = 10 * generation + bank;
    return step.start_result;
}

static int test_step(void *ctx, uint32_t bank, uint64_t generation)
{
    (void)ctx, (void)bank, (void)generation;
    return step.test_result;
}

static void create_with_step(void)
{
    opts.start = start_step;
    opts.test = test_step;
    opts.ctx = &step;
    OK(dowel_banks_create(&opts, &banks));
}

static void take_all(struct dowel_buffer *buffers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        OK(dowel_banks_take(banks, &buffers[i]));
}

PROCESS_TEST(buffers_come_in_ring_order_with_their_place, 1)
{
    _Alignas(64) static char memory[6 * 128];
    struct dowel_buffer buffer;

    opts.memory = memory;
    opts.flags = DOWEL_BANKS_ONE_TAKER;
    OK(dowel_banks_create(&opts, &banks));
    for (size_t i = 0; i < 50; i++) {
        OK(dowel_banks_take(banks, &buffer));
        EXPECT(buffer.index == i % 6 && buffer.bank == i / 3 % 2 && buffer.generation == i / 6);
        EXPECT(buffer.header == memory + i % 6 * 128 && buffer.data == (char *)buffer.header + 24 &&
               buffer.len == 76);
        OK(dowel_banks_release(banks, &buffer));
    }
    OK(dowel_banks_destroy(banks));
}

PROCESS_TEST(a_bank_is_reused_only_when_all_its_buffers_are_back, 1)
{
    struct dowel_buffer out[6];
    struct dowel_buffer next = {.index = 99};

    OK(dowel_banks_create(&opts, &banks));
    take_all(out, 6);
    for (size_t i = 6; i-- > 0;) {
        EXPECT_EQ(dowel_banks_take(banks, &next), -EAGAIN);
        FAILS(dowel_banks_destroy(banks), -EBUSY, "buffer 0");
        OK(dowel_banks_release(banks, &out[i]));
        FAILS(dowel_banks_release(banks, &out[i]), -EINVAL, "not out");
    }
    EXPECT_EQ(next.index, 99);
    OK(dowel_banks_take(banks, &next));
    EXPECT_EQ(dowel_banks_release(banks, &out[0]), -EINVAL);
    out[0] = next;
    out[0].header = out;
    EXPECT_EQ(dowel_banks_release(banks, &out[0]), -EINVAL);
    out[0].index = 6;
    EXPECT_EQ(dowel_banks_release(banks, &out[0]), -EINVAL);
    OK(dowel_banks_release(banks, &next));
    OK(dowel_banks_destroy(banks));
}

PROCESS_TEST(and_when_its_step_has_finished, 1)
{
    struct dowel_buffer out[6];

    create_with_step();
    take_all(out, 6);
    OK(dowel_banks_release(banks, &out[2]) || dowel_banks_release(banks, &out[0]));
    EXPECT_EQ(step.starts, 0);
    step.start_result = -EPIPE;
    FAILS(dowel_banks_release(banks, &out[1]), -EPIPE, "bank 0");
    EXPECT_EQ(dowel_banks_take(banks, out), -EPIPE);
    step.start_result = 0;
    step.test_result = -EAGAIN;
    EXPECT_EQ(dowel_banks_take(banks, out), -EAGAIN);
    step.test_result = -ECONNRESET;
    EXPECT_EQ(dowel_banks_take(banks, out), -ECONNRESET);
    step.test_result = 0;
    take_all(out, 3);
    EXPECT_EQ(step.starts, 3);
    for (size_t i = 0; i < 6; i++) {
        OK(dowel_banks_release(banks, &out[i]));
        EXPECT_EQ(step.last, i < 2 ? 0 : i < 5 ? 10 : 1);
    }
    OK(dowel_banks_destroy(banks));
}

PROCESS_TEST(a_failed_attach_undoes_exactly_the_earlier_domains_of_that_call, 1)
{
    struct fake fakes[4] = {[2].error = -EPERM};
    struct dowel_domain *domains[4];
    const struct dowel_region *region;
    struct dowel_buffer buffer;

    for (size_t i = 0; i < COUNT(fakes); i++) {
        fake_open(&fakes[i], (struct dowel_domain_ops){0});
        domains[i] = fakes[i].domain;
    }
    OK(dowel_banks_create(&opts, &banks));
    OK(dowel_banks_attach(banks, domains, 1, DOWEL_LOCAL_WRITE));
    OK(dowel_banks_take(banks, &buffer));
    EXPECT_EQ(dowel_banks_attach(banks, domains + 1, 3, 0), -EPERM);
    EXPECT(fakes[0].unpins == 0 && fakes[1].pins == 1 && fakes[1].unpins == 1 &&
           fakes[2].unpins == 0 && fakes[3].pins == 0);
    EXPECT_EQ(dowel_banks_region(banks, domains[1], &region), -ENOENT);
    EXPECT_EQ(dowel_banks_attach(banks, domains, 2, 0), -EEXIST);

    fakes[2].error = 0;
    OK(dowel_banks_attach(banks, domains + 1, 3, 0));
    for (size_t i = 0; i < COUNT(fakes); i++) {
        OK(dowel_banks_region(banks, domains[i], &region));
        EXPECT(dowel_region_addr(region) == buffer.header && fakes[i].bytes == PAGE);
    }
    OK(dowel_banks_release(banks, &buffer));
    OK(dowel_banks_destroy(banks));
    for (size_t i = 0; i < COUNT(fakes); i++)
        fake_close(&fakes[i]);
}

PROCESS_TEST(bad_geometry_is_refused, 1)
{
    static const struct {
        size_t banks, buffers, size, header;
        int code;
    } cases[] = {
        {0, 1, 64, 0, -EINVAL},
        {1, 0, 64, 0, -EINVAL},
        {1, 1, 0, 0, -EINVAL},
        {1, 1, 64, 64, -EINVAL},
        {4 * GIB, 4 * GIB, 64, 0, -ERANGE},
        {2, MIB, 64, 0, -ERANGE},
        {2, 8, SIZE_MAX / 8, 0, -ERANGE},
        {1, 1, SIZE_MAX, 0, -ERANGE},
        {2, 8, (size_t)1 << 56, 0, -ENOMEM},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        const struct dowel_banks_opts bad = {.size = sizeof(bad),
                                             .banks = cases[i].banks,
                                             .buffers_per_bank = cases[i].buffers,
                                             .buffer_size = cases[i].size,
                                             .header_size = cases[i].header};

        EXPECT_EQ(dowel_banks_create(&bad, &banks), cases[i].code);
    }
    opts.start = start_step;
    FAILS(dowel_banks_create(&opts, &banks), -EINVAL, "both start and test");
    FAILS(dowel_banks_create(NULL, &banks), -EINVAL, "opts is NULL");
    EXPECT(!banks);
}

enum { TAKES = 6000 };

static void *take_and_release(void *unused)
{
    struct dowel_buffer buffer;

    for (int i = 0; i < TAKES; i++) {
        while (dowel_banks_take(banks, &buffer))
            sched_yield();
        /* A plain counter, so that two holders at once would also be a race. */
        EXPECT_EQ((*(uint64_t *)buffer.header)++, buffer.generation);
        OK(dowel_banks_release(banks, &buffer));
    }
    return unused;
}

PROCESS_TEST(threads_get_each_buffer_once_in_each_generation, 1)
{
    pthread_t threads[3];

    for (int stepped = 0; stepped < 2; stepped++) {
        if (stepped)
            create_with_step();
        else
            OK(dowel_banks_create(&opts, &banks));
        for (size_t i = 0; i < COUNT(threads); i++)
            threads[i] = start_thread(take_and_release, NULL);
        for (size_t i = 0; i < COUNT(threads); i++)
            join_thread(threads[i]);
        OK(dowel_banks_destroy(banks));
    }
    EXPECT_EQ(step.starts, TAKES);
}

static int count_step(void *count, uint32_t bank, uint64_t generation)
{
    (void)bank, (void)generation;
    ++*(int *)count;
    return 0;
}

PROCESS_TEST(a_release_does_not_search_a_long_bank_from_its_start, 1)
{
    enum { LONG = 1000 };
    static struct dowel_buffer out[LONG];
    struct dowel_banks *ring;
    int steps = 0;
    const struct dowel_banks_opts opts = {.size = sizeof(opts),
                                          .banks = 1,
                                          .buffers_per_bank = LONG,
                                          .buffer_size = 64,
                                          .start = count_step,
                                          .test = count_step,
                                          .ctx = &steps};

    OK(dowel_banks_create(&opts, &ring));
    for (int generation = 0; generation < 3; generation++) {
        for (size_t i = 0; i < LONG; i++)
            OK(dowel_banks_take(ring, &out[i]));
        for (int i = 0; i < LONG; i++) {
            EXPECT_EQ(steps, 2 * generation);
            OK(dowel_banks_release(ring, &out[i]));
            EXPECT(i < 20 || (int64_t)generation * LONG + i - (int64_t)ring->known_back[0] < 20);
        }
        EXPECT_EQ(steps, 2 * generation + 1);
    }
    OK(dowel_banks_destroy(ring));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_release_does_not_search_a_long_bank_from_its_start),
        cmocka_unit_test(buffers_come_in_ring_order_with_their_place),
        cmocka_unit_test(a_bank_is_reused_only_when_all_its_buffers_are_back),
        cmocka_unit_test(and_when_its_step_has_finished),
        cmocka_unit_test(a_failed_attach_undoes_exactly_the_earlier_domains_of_that_call),
        cmocka_unit_test(bad_geometry_is_refused),
        cmocka_unit_test(threads_get_each_buffer_once_in_each_generation),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
