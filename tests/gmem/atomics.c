/* dowel_atomic(), and the flush of one rank. */
#include "support/job.h"
#include "support/plain.h"

enum form { FETCHING, POSTED, NONBLOCKING_FETCHING, NONBLOCKING, FORMS };

static struct dowel_gmem *gmem;

static struct dowel_change wide(enum dowel_atomic_op op, int64_t value)
{
    return (struct dowel_change){op, 8, value, 0};
}

static void post(int owner, uint64_t offset, struct dowel_change change)
{
    OK(dowel_atomic(gmem, owner, offset, &change, NULL, NULL));
}

/* The bytes after a narrow old value must stay. */
static void check_one(char *model, int owner, uint64_t at, const struct dowel_change *change,
                      enum form form)
{
    const bool fetches = form == FETCHING || form == NONBLOCKING_FETCHING;
    const bool global = at % 16 >= 8;
    struct dowel_request request = {0};
    char before[8] = "canary!";
    char wanted[8] = "canary!";

    if (fetches)
        memcpy(wanted, model + at, change->width);
    plain_change(model + at, change);
    OK(dowel_atomic(gmem, global ? DOWEL_GLOBAL : owner,
                    at + (global ? dowel_gmem_offset(gmem, owner) : 0), change,
                    fetches ? before : NULL, form >= NONBLOCKING_FETCHING ? &request : NULL));
    OK(dowel_wait(gmem, request));
    EXPECT(memcmp(before, wanted, sizeof(before)) == 0);
}

JOB_TEST(every_op_width_and_form_matches_a_plain_integer, 3)
{
    enum { PART = 32 };
    const int owner = (rank + 1) % nranks;
    uint64_t random = 1 + (uint64_t)rank;
    char model[PART] = {0};
    char got[PART];

    gmem = create(PART + 4 * (size_t)rank);
    for (int i = 0; i < 4 * DOWEL_ATOMIC_XOR * 2 * FORMS; i++) {
        struct dowel_change change = {1 + i % DOWEL_ATOMIC_XOR, i / DOWEL_ATOMIC_XOR % 2 ? 4 : 8,
                                      (int64_t)random_next(&random), (int64_t)random_next(&random)};
        const uint64_t at = random_below(&random, PART / change.width) * change.width;

        if (random_below(&random, 3))
            memcpy(&change.expected, model + at, change.width);
        check_one(model, owner, at, &change, i / DOWEL_ATOMIC_XOR / 2 % FORMS);
    }
    OK(dowel_get_at(gmem, owner, 0, got, PART, NULL));
    EXPECT(memcmp(got, model, PART) == 0);
}

enum { THREADS = 2, WORDS = 64 };

static void *contend(void *unused)
{
    const struct dowel_change narrow = {DOWEL_ATOMIC_ADD, 4, 1, 0};
    const struct dowel_change ticket = wide(DOWEL_ATOMIC_ADD, 1);
    const int64_t one = 1;
    int64_t tickets[WORDS];
    int64_t sum = 0;
    struct dowel_request request;

    for (int round = 0; round < affordable(60); round++) {
        for (uint64_t i = 0; i < WORDS; i++)
            post(0, 32 + 8 * i, wide(DOWEL_ATOMIC_XOR, (int64_t)1 << rank));
        for (uint64_t i = 0; i < WORDS; i++)
            post(0, 4, narrow);
        for (uint64_t i = 0; i < WORDS; i++)
            OK(dowel_atomic(gmem, 0, 8, &ticket, &tickets[i], &request));
        OK(dowel_accumulate(gmem, 16, &one, 1, DOWEL_INT64));
        post(0, 16, ticket);
        OK(dowel_flush_rank(gmem, 0));
        for (uint64_t i = 0; i < WORDS; i++)
            sum += tickets[i];
    }
    post(0, 24, wide(DOWEL_ATOMIC_ADD, sum));
    return unused;
}

JOB_TEST(contenders_lose_nothing_and_get_distinct_tickets, 3)
{
    const int64_t rounds = (int64_t)affordable(60) * THREADS * nranks;

    gmem = create(rank ? 0 : 32 + 8 * WORDS);
    /* TSan takes a latch that passes between threads by way of another process for a race. */
    if (UNDER_TSAN) {
        contend(contend(NULL));
    } else {
        const pthread_t other = start_thread(contend, NULL);

        contend(NULL);
        join_thread(other);
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), rounds * WORDS << 32);
    EXPECT_EQ(read_word(gmem, 16), 2 * rounds);
    EXPECT_EQ(read_word(gmem, 24), rounds * WORDS * (rounds * WORDS - 1) / 2);
    for (uint64_t i = 0; i < WORDS; i++)
        EXPECT_EQ(read_word(gmem, 32 + 8 * i), 0);
}

/* The owner adds until the other rank has done, and so all the while. */
JOB_TEST(they_and_signals_exclude_the_atomics_of_the_cpu, 2)
{
    enum { POSTS = 32 };
    const struct dowel_change add = wide(DOWEL_ATOMIC_ADD, 1);
    const int rounds = affordable(200);
    int64_t own = 0;
    int64_t before;

    gmem = create(rank ? 0 : 16);

    _Atomic int64_t *const words = dowel_gmem_pointer(gmem, 0);

    for (int round = 0; rank == 1 && round < rounds; round++) {
        for (int i = 0; i < POSTS; i++)
            post(0, 0, add);
        OK(dowel_atomic(gmem, 0, 0, &add, &before, NULL));
        OK(dowel_signal(gmem, 0, DOWEL_SIGNAL_ADD, 1));
    }
    if (rank == 1)
        OK(dowel_signal(gmem, 8, DOWEL_SIGNAL_SET, 1));
    for (; rank == 0 && !words[1]; own++)
        words[0]++;
    OK(dowel_sync(gmem));
    if (rank == 0)
        EXPECT_EQ(words[0], own + (int64_t)rounds * (POSTS + 2));
}

/* There are more than an owner on another node has credit for. */
JOB_TEST(non_blocking_ones_wait_for_no_view_and_take_effect_after_it, 2)
{
    enum { MANY = 4000 };
    static int64_t tickets[MANY];
    const struct dowel_change ticket = wide(DOWEL_ATOMIC_ADD, 1);
    const struct dowel_change swap = {DOWEL_ATOMIC_COMPARE_SWAP, 8, 7, 5};
    struct dowel_request request;
    int64_t sum = 0;

    gmem = create(rank ? 0 : 24);

    struct dowel_view *const view = rank ? NULL : obtain(gmem, 0, 16, DOWEL_READWRITE);

    OK(dowel_barrier(world));
    for (int i = 0; rank && i < MANY; i++)
        OK(dowel_atomic(gmem, 0, 0, &ticket, &tickets[i], &request));
    if (rank) {
        OK(dowel_atomic(gmem, 0, 8, &swap, NULL, &request));
        OK(dowel_fetch_add(gmem, 16, 1, NULL));
        EXPECT_EQ(dowel_test(gmem, request), -EAGAIN);
    }
    OK(dowel_barrier(world));
    if (!rank) {
        memcpy(dowel_view_data(view), (const int64_t[]){100, 5}, 16);
        OK(dowel_release(view));
    }
    OK(dowel_sync(gmem));
    for (int i = 0; i < MANY; i++)
        sum += tickets[i] - 100;
    EXPECT(!rank || sum == MANY * (MANY - 1) / 2);
    EXPECT(read_word(gmem, 0) == 100 + MANY && read_word(gmem, 8) == 7);
}

static void *post_and_read(void *unused)
{
    post(0, 0, wide(DOWEL_ATOMIC_XOR, 3));
    post(0, 0, wide(DOWEL_ATOMIC_XOR, 8));
    post(0, 0, wide(DOWEL_ATOMIC_AND, 0xe));
    post(0, 0, (struct dowel_change){DOWEL_ATOMIC_COMPARE_SWAP, 8, 0x20, 0xe});
    post(0, 0, wide(DOWEL_ATOMIC_OR, 1));
    EXPECT_EQ(read_word(gmem, 0), 0x21);
    return unused;
}

JOB_TEST(posted_ones_keep_their_order_behind_a_view, 2)
{
    gmem = create(rank ? 0 : 8);

    struct dowel_view *const view = rank ? NULL : obtain(gmem, 0, 8, DOWEL_READWRITE);

    OK(dowel_barrier(world));

    const pthread_t thread = rank ? start_waiter(gmem, post_and_read, NULL) : 0;

    OK(dowel_barrier(world));
    if (rank) {
        join_thread(thread);
    } else {
        *(int64_t *)dowel_view_data(view) = 0x15;
        OK(dowel_release(view));
    }
    OK(dowel_sync(gmem));
}

JOB_TEST(a_flush_of_one_rank_waits_for_no_other, 3)
{
    const struct dowel_change add = wide(DOWEL_ATOMIC_ADD, 1);
    struct dowel_request request;
    int64_t got = -1;

    gmem = create(16);

    struct dowel_view *const view = rank == 1 ? obtain(gmem, 16, 8, DOWEL_READWRITE) : NULL;

    OK(dowel_barrier(world));
    if (rank == 0) {
        OK(dowel_atomic(gmem, 1, 0, &add, NULL, &request));
        /* On one node this would wait in its call. */
        if (!dowel_gmem_pointer(gmem, 1))
            post(1, 0, wide(DOWEL_ATOMIC_OR, 0));
        post(2, 0, add);
        OK(dowel_get_at(gmem, 2, 8, &got, 8, &request));
        OK(dowel_flush_rank(gmem, 2));
        EXPECT_EQ(got, 0);
    }
    OK(dowel_barrier(world));
    EXPECT(rank != 2 || poll_word(dowel_gmem_local(gmem)) == 1);
    if (view)
        OK(dowel_release(view));
    OK(dowel_flush_rank(gmem, 1));
    OK(dowel_barrier(world));
    EXPECT_EQ(read_word(gmem, 16), 1);
}

JOB_TEST(bad_input_changes_nothing, 2)
{
    const struct dowel_change add = wide(DOWEL_ATOMIC_ADD, 1);
    const struct dowel_change bad[] = {{0, 8, 1, 0}, {DOWEL_ATOMIC_XOR + 1, 8, 1, 0}};
    const int other = 1 - rank;
    struct dowel_request request = {77};
    int64_t before = 77;
    char text[1024];

    gmem = create(20);
    post(other, 8, add);
    FAILS(dowel_atomic(NULL, 0, 0, &add, NULL, NULL), -EINVAL, "gmem");
    FAILS(dowel_atomic(gmem, other, 0, NULL, NULL, NULL), -EINVAL, "change");
    for (size_t i = 0; i < COUNT(bad); i++)
        FAILS(dowel_atomic(gmem, other, 0, &bad[i], NULL, NULL), -EINVAL, "dowel_atomic_op");
    FAILS(
        dowel_atomic(gmem, other, 0, &(struct dowel_change){DOWEL_ATOMIC_OR, 2, 1, 0}, NULL, NULL),
        -EINVAL, "4 or 8");
    FAILS(dowel_atomic(gmem, 2, 0, &add, &before, &request), -EINVAL, "rank");
    FAILS(dowel_atomic(gmem, -1, 0, &add, NULL, NULL), -EINVAL, "rank");
    FAILS(dowel_atomic(gmem, other, 4, &add, NULL, NULL), -EINVAL, "aligned");
    FAILS(dowel_atomic(gmem, DOWEL_GLOBAL, 16, &add, NULL, NULL), -EINVAL, "straddles");
    EXPECT_EQ(dowel_atomic(gmem, other, 16, &add, NULL, NULL), -ERANGE);
    EXPECT_EQ(dowel_atomic(gmem, other, UINT64_MAX - 7, &add, &before, &request), -ERANGE);
    FAILS(dowel_flush_rank(gmem, 2), -EINVAL, "rank 2");
    FAILS(dowel_flush_rank(NULL, 0), -EINVAL, "gmem");
    FAILS(dowel_fence(NULL), -EINVAL, "gmem");

    struct dowel_view *const view = obtain(gmem, 20 * (uint64_t)other, 8, DOWEL_READWRITE);

    EXPECT_EQ(dowel_atomic(gmem, other, 0, &add, NULL, NULL), -EDEADLK);
    EXPECT_EQ(dowel_atomic(gmem, other, 0, &add, &before, &request), -EDEADLK);
    OK(dowel_release(view));
    EXPECT(before == 77 && request.id == 77);
    EXPECT(dowel_gmem_describe(gmem, text, sizeof(text)) > 0 && strstr(text, "atomics: 1\n"));
    OK(dowel_sync(gmem));
    EXPECT(read_word(gmem, 0) == 0 && read_word(gmem, 20) == 0 && read_word(gmem, 8) == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_width_and_form_matches_a_plain_integer),
        cmocka_unit_test(contenders_lose_nothing_and_get_distinct_tickets),
        cmocka_unit_test(they_and_signals_exclude_the_atomics_of_the_cpu),
        cmocka_unit_test(non_blocking_ones_wait_for_no_view_and_take_effect_after_it),
        cmocka_unit_test(posted_ones_keep_their_order_behind_a_view),
        cmocka_unit_test(a_flush_of_one_rank_waits_for_no_other),
        cmocka_unit_test(bad_input_changes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
