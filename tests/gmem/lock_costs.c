/* What locks cost, by count: entries read, sleepers woken, steps served and ranks probed. The
 * counts are those of all of a job's processes. */
#include <fcntl.h>

#include "gmem/gmem.h"
#include "lock/protocol.h"
#include "lock/tree.h"
#include "support/job.h"
#include "util/thread.h"

static struct counts {
    _Atomic uint64_t entries;
    _Atomic uint64_t wakeups; /* Of waiters for a range, on a node or across nodes. */
    _Atomic uint64_t steps;   /* Of claims across nodes. */
    _Atomic uint64_t probes;
    _Atomic uint64_t asleep; /* Waiters that have slept. */
} * counts;

static struct dowel_gmem *gmem;
static _Thread_local bool is_waiter;
static _Thread_local bool has_slept;

static void count_sleep(void)
{
    counts->asleep += is_waiter && !has_slept;
    has_slept = true;
}

bool __real_dw_team_sleep(const struct dowel_team *team, _Atomic uint32_t *word, uint32_t expected);
bool __wrap_dw_team_sleep(const struct dowel_team *team, _Atomic uint32_t *word, uint32_t expected);
bool __real_dw_net_wait(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager);
bool __wrap_dw_net_wait(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager);
int __real_dw_protocol_step(const struct dw_claim *claim, const struct dw_part *part,
                            enum dw_lock_step step, bool may_grant);
int __wrap_dw_protocol_step(const struct dw_claim *claim, const struct dw_part *part,
                            enum dw_lock_step step, bool may_grant);
int __real_fcntl(int fd, int command, void *arg);
int __wrap_fcntl(int fd, int command, void *arg);

bool __wrap_dw_team_sleep(const struct dowel_team *team, _Atomic uint32_t *word, uint32_t expected)
{
    count_sleep();

    const bool timed_out = __real_dw_team_sleep(team, word, expected);

    counts->wakeups += is_waiter && !timed_out;
    return timed_out;
}

/* A wait for a reply has no limit. One for another claim is a nap. */
bool __wrap_dw_net_wait(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager)
{
    if (ns == DW_FOREVER || !is_waiter)
        return __real_dw_net_wait(net, ready, ctx, ns, eager);
    EXPECT_EQ(ns, DW_NAP);
    count_sleep();

    const bool woken = __real_dw_net_wait(net, ready, ctx, ns, eager);

    counts->wakeups += woken;
    return woken;
}

int __wrap_dw_protocol_step(const struct dw_claim *claim, const struct dw_part *part,
                            enum dw_lock_step step, bool may_grant)
{
    counts->steps++;
    return __real_dw_protocol_step(claim, part, step, may_grant);
}

int __wrap_fcntl(int fd, int command, void *arg)
{
    counts->probes += is_waiter && command == F_OFD_GETLK;
    return __real_fcntl(fd, command, arg);
}

static void run_counted(int count, int per_node, void (*body)(void))
{
    memset(counts, 0, sizeof(*counts));
    ranks_per_node = per_node;
    run_forked_job(count, body);
}

#ifdef WITH_FABRIC
#define NEEDS_FABRIC() (void)0
#else
#define NEEDS_FABRIC() SKIP_BECAUSE("libfabric is not installed")
#endif

#define COUNTED_TEST(name, count)           \
    static void name##_rank(void);          \
    static void name(void **state)          \
    {                                       \
        (void)state;                        \
        run_counted(count, 0, name##_rank); \
    }                                       \
    static void name##_afar(void **state)   \
    {                                       \
        (void)state;                        \
        NEEDS_FABRIC();                     \
        run_counted(count, 1, name##_rank); \
    }                                       \
    static void name##_rank(void)

static void *add_one(void *arg)
{
    const struct dw_range *const range = arg;

    is_waiter = true;

    struct dowel_view *const view = obtain(gmem, range->lo, range->hi - range->lo, DOWEL_READWRITE);

    is_waiter = false;
    ++*(int64_t *)dowel_view_data(view);
    OK(dowel_release(view));
    return NULL;
}

/* The entries that 100 of each kind of update read, once the first has been made. */
static uint64_t cost_of_updates(void)
{
    const int64_t one = 1;
    uint64_t before = 0;

    for (int i = 0; i <= 100; i++) {
        OK(dowel_fetch_add(gmem, 0, 1, NULL));
        OK(dowel_accumulate(gmem, 8, &one, 1, DOWEL_INT64));
        OK(dowel_accumulate_strided(gmem, DOWEL_GLOBAL, 0, &one, 1, &(struct dowel_dim){64, 0, 16},
                                    1, DOWEL_INT64, NULL, NULL));
        OK(dowel_flush(gmem));
        before = i ? before : counts->entries;
    }
    return counts->entries - before;
}

COUNTED_TEST(views_elsewhere_cost_an_update_nothing_and_a_view_a_search, 2)
{
    static struct dowel_view *views[4000];

    gmem = create(rank ? 0 : 64 * KIB);
    if (!rank)
        return;
    for (size_t i = 0; i < COUNT(views); i++)
        views[i] = obtain(gmem, KIB + 16 * i, 8, DOWEL_READWRITE);
    EXPECT_EQ(cost_of_updates(), 0);
    counts->entries = 0;
    for (uint64_t i = 0; i < 100; i++)
        add_one(&(struct dw_range){KIB + 8 + 640 * i, KIB + 16 + 640 * i});
    OK(dowel_flush(gmem));
    EXPECT(counts->entries > 100 && counts->entries < (uint64_t)100 * 300);
    for (size_t i = 0; i < COUNT(views); i++)
        OK(dowel_release(views[i]));
}

static void *add_to_the_second_word(void *unused)
{
    OK(dowel_fetch_add(gmem, 8, 1, NULL));
    return unused;
}

COUNTED_TEST(a_range_that_was_clear_of_views_is_not_once_one_comes, 2)
{
    gmem = create(rank ? 0 : KIB);
    if (!rank)
        return;

    struct dowel_view *const beside = obtain(gmem, 512, 8, DOWEL_READWRITE);

    /* The inline path, and the general one. */
    for (size_t len = 8; len <= 128; len *= 16) {
        add_to_the_second_word(NULL);

        struct dowel_view *const view = obtain(gmem, 8, len, DOWEL_READWRITE);
        const pthread_t adder = start_waiter(gmem, add_to_the_second_word, NULL);

        *(int64_t *)dowel_view_data(view) = 40;
        EXPECT_EQ(dowel_fetch_add(gmem, 8, 1, NULL), -EDEADLK);
        OK(dowel_release(view));
        join_thread(adder);
        EXPECT_EQ(read_word(gmem, 8), 41);
    }
    OK(dowel_release(beside));
}

COUNTED_TEST(updates_that_wait_elsewhere_cost_a_release_a_search, 2)
{
    static struct dowel_view *views[1000];
    static struct dowel_request requests[COUNT(views)];
    const int64_t one = 1;

    gmem = create(rank ? 0 : 16 * KIB);
    for (size_t i = 0; !rank && i < COUNT(views); i++)
        views[i] = obtain(gmem, 16 * i, 8, DOWEL_READWRITE);
    OK(dowel_barrier(world));
    for (size_t i = 0; rank && i < COUNT(views); i++)
        OK(dowel_accumulate_strided(gmem, DOWEL_GLOBAL, 16 * i, &one, 1, NULL, 0, DOWEL_INT64, NULL,
                                    &requests[i]));
    OK(dowel_barrier(world));
    if (rank == 0) {
        counts->entries = 0;
        for (size_t i = 0; i < COUNT(views); i++)
            OK(dowel_release(views[i]));
    }
    OK(dowel_sync(gmem));
    EXPECT(counts->entries < COUNT(views) * 1500);
    EXPECT_EQ(read_word(gmem, 16 * (COUNT(views) - 1)), 1);
}

enum { THREADS = 48 };

/* Rank 0 holds everything until rank 1's threads are all asleep, each for its range. */
static void queue_up(struct dw_range (*range_of)(uint64_t index), uint64_t pause_ms)
{
    static struct dw_range ranges[THREADS];
    pthread_t threads[THREADS] = {0};
    struct dowel_view *const view = rank ? NULL : obtain(gmem, 0, total_of(gmem), DOWEL_READWRITE);

    OK(dowel_sync(gmem));
    for (uint64_t i = 0; rank == 1 && i < THREADS; i++) {
        ranges[i] = range_of(i);
        threads[i] = start_waiter(gmem, add_one, &ranges[i]);
    }
    if (view) {
        EVENTUALLY(counts->asleep == THREADS);
        usleep((useconds_t)(1000 * pause_ms));
        EXPECT_EQ(counts->wakeups, 0);
        counts->entries = 0;
        OK(dowel_release(view));
    }
    for (size_t i = 0; rank == 1 && i < THREADS; i++)
        join_thread(threads[i]);
    OK(dowel_sync(gmem));
}

static struct dw_range staggered(uint64_t index)
{
    return (struct dw_range){0, 8 + 8 * (index * 7 % THREADS)};
}

COUNTED_TEST(a_release_wakes_one_of_many_who_overlap, 2)
{
    gmem = create(rank ? 0 : 8 * THREADS);
    queue_up(staggered, 0);
    EXPECT_EQ(read_word(gmem, 0), THREADS);
    EXPECT(counts->wakeups > 0 && counts->wakeups <= THREADS);
}

/* The oldest wants only the last part, so at first none of the rest can go on. */
static struct dw_range wide_behind_narrow(uint64_t index)
{
    return (struct dw_range){index ? 0 : total_of(gmem) - 8, total_of(gmem)};
}

static void wait_for_all_parts(void)
{
    gmem = create(8);
    queue_up(wide_behind_narrow, 0);
    EXPECT_EQ(read_word(gmem, 0), THREADS - 1);
    EXPECT(counts->wakeups <= THREADS);
    EXPECT(counts->entries < (uint64_t)THREADS * (uint64_t)nranks * 1000);
}

static void a_wide_claim_is_woken_once_and_pays_by_its_parts(void **state)
{
    (void)state;
    run_counted(16, 0, wait_for_all_parts);
}

static struct dw_range everything(uint64_t index)
{
    (void)index;
    return (struct dw_range){0, total_of(gmem)};
}

/* They come all at once, so each part has them in another order. */
static void crowd_in(void)
{
    pthread_t threads[THREADS / 8];

    gmem = create(8);

    struct dw_range all = everything(0);

    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(add_one, &all);
    for (size_t i = 0; i < COUNT(threads); i++)
        join_thread(threads[i]);
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 0), THREADS);
    EXPECT(counts->steps < (uint64_t)THREADS * 8 * 25);
}

static void wide_claims_across_nodes_take_a_few_steps_in_each_part(void **state)
{
    (void)state;
    NEEDS_FABRIC();
    run_counted(8, 1, crowd_in);
}

static void wait_through_naps(void)
{
    const uint64_t began = dw_now();

    gmem = create(8);
    queue_up(everything, 600);
    /* Only rank 0 is ever asked about. */
    EXPECT(counts->probes > 0 && counts->probes <= 2 + (dw_now() - began) / (40 * DW_MS) * 2);
}

static void many_sleepers_share_one_look_for_a_death(void **state)
{
    (void)state;
    run_counted(8, 0, wait_through_naps);
}

/* One step of a claim on two parts of 8 bytes, which is no thread's. All ranks call it. */
static void step_on(int owner, enum dw_lock_step step)
{
    const struct dw_part *const part = dw_part_at(gmem, 8 * (uint64_t)owner);
    const struct dw_claim claim = {&gmem->locks, part, part, 0, 16, 1000000, 0, true, false};

    if (rank == owner)
        OK(dw_protocol_step(&claim, part, step, true));
    OK(dowel_barrier(world));
}

COUNTED_TEST(nowait_does_not_sleep_for_a_claim_that_comes_or_goes, 2)
{
    static const enum dw_lock_step steps[] = {DW_LOCK_JOIN, DW_LOCK_COMMIT, DW_LOCK_LEAVE};
    struct dowel_view *view;

    gmem = create(8);
    for (size_t i = 0; i < COUNT(steps); i++) {
        step_on(0, steps[i]);
        is_waiter = true;
        for (size_t len = 8; rank && len <= 16; len += 8)
            EXPECT_EQ(dowel_obtain(gmem, 0, len, DOWEL_READWRITE | DOWEL_NOWAIT, &view), -EAGAIN);
        is_waiter = false;
        OK(dowel_sync(gmem));
    }
    step_on(0, DW_LOCK_RELEASE);
    EXPECT_EQ(counts->asleep, 0);
}

/* It keeps part 1 while the claim in its way is tentative. */
static void wait_behind_a_tentative_claim(void)
{
    struct dw_range both = {0, 16};
    pthread_t waiter = {0};

    gmem = create(8);
    step_on(0, DW_LOCK_JOIN);
    if (rank)
        waiter = start_waiter(gmem, add_one, &both);
    OK(dowel_barrier(world));
    step_on(0, DW_LOCK_COMMIT);
    if (rank == 0) {
        OK(dowel_release(obtain(gmem, 8, 8, DOWEL_READWRITE)));
        /* Else a nap had to end first. */
        EVENTUALLY(counts->wakeups == 1);
    }
    step_on(0, DW_LOCK_RELEASE);
    if (rank)
        join_thread(waiter);
}

static void a_claim_hears_that_the_one_in_its_way_will_stay(void **state)
{
    (void)state;
    NEEDS_FABRIC();
    run_counted(2, 1, wait_behind_a_tentative_claim);
}

/* Appends its length in words to the second word, as a digit. */
static void *append_length(void *arg)
{
    const size_t words = *(const size_t *)arg;
    struct dowel_view *const view = obtain(gmem, 16 - 8 * words, 8 * words, DOWEL_READWRITE);
    int64_t *const word = (int64_t *)dowel_view_data(view) + words - 1;

    *word = *word * 10 + (int64_t)words;
    OK(dowel_release(view));
    return NULL;
}

/* The older claim comes before the holder's commit, and the holder leaves its higher part first. */
static void join_before_the_commit(void)
{
    static size_t words[] = {2, 1};
    pthread_t waiters[2] = {0};

    gmem = create(8);
    for (int i = 0; i < 2; i++) {
        step_on(0, i ? DW_LOCK_COMMIT : DW_LOCK_JOIN);
        step_on(1, i ? DW_LOCK_COMMIT : DW_LOCK_JOIN);
        if (rank == 0)
            waiters[i] = start_waiter(gmem, append_length, &words[i]);
        OK(dowel_barrier(world));
    }
    step_on(0, DW_LOCK_LEAVE);
    step_on(1, DW_LOCK_LEAVE);
    step_on(1, DW_LOCK_RELEASE);
    usleep(20000);
    step_on(0, DW_LOCK_RELEASE);
    for (int i = 0; rank == 0 && i < 2; i++)
        join_thread(waiters[i]);
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, 8), 21);
}

static void a_claim_that_came_during_a_grant_keeps_its_turn(void **state)
{
    (void)state;
    NEEDS_FABRIC();
    run_counted(2, 1, join_before_the_commit);
}

static size_t lock_bytes(struct dowel_view **views, size_t most, int *err)
{
    size_t count = 0;

    while (count < most && !(*err = dowel_obtain(gmem, count * (size_t)nranks + (size_t)rank, 1,
                                                 DOWEL_READWRITE, &views[count])))
        count++;
    return count;
}

/* All on rank 0's part. Rank 1 counts most of its locks without taking them, to save round trips.
 */
COUNTED_TEST(each_process_has_a_limit_of_its_own, 2)
{
    enum { TAKEN = 500 };
    static struct dowel_view *views[DW_MAX_LOCKS + 2];
    const int64_t counted = rank ? (int64_t)DW_MAX_LOCKS - TAKEN : 0;
    size_t count = 0;
    int err = 0;

    gmem = create(rank ? 0 : 2 * COUNT(views));
    OK(dw_cells_count_locks(&world->job->cells, counted));
    for (int turn = 1; turn >= 0; turn--) {
        if (rank == turn) {
            count = lock_bytes(views, COUNT(views), &err);
            FAILS(err, -ENOLCK, "this rank holds");
        }
        OK(dowel_barrier(world));
    }
    /* A table has room for one lock itself. */
    EXPECT(count + (size_t)counted - DW_MAX_LOCKS <= 1);
    while (count)
        OK(dowel_release(views[--count]));
    OK(dw_cells_count_locks(&world->job->cells, -counted));
    OK(dowel_sync(gmem));
    EXPECT_EQ(world->job->cells.locks, 0);
}

static void *update_behind_the_latch(void *unused)
{
    OK(dowel_fetch_add(gmem, 0, 1, NULL));
    return unused;
}

/* The job fails if a sleeper is left to its nap. */
static void sleep_on_a_latch(void)
{
    pthread_t threads[8];

    gmem = create(8);

    struct dw_latch *const stripe = dw_part_stripe(dw_part_at(gmem, 0), 0);

    OK(dw_latch_take(world->node, stripe));
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(update_behind_the_latch, NULL);
    EVENTUALLY(stripe->dropped.count & 1);
    usleep(50000);
    dw_latch_drop(stripe);
    for (size_t i = 0; i < COUNT(threads); i++)
        join_thread(threads[i]);
    EXPECT_EQ(read_word(gmem, 0), COUNT(threads));
    EXPECT(stripe->dropped.count >= 4);
}

static void a_latch_wakes_its_sleepers_in_turn(void **state)
{
    (void)state;
    run_counted(1, 0, sleep_on_a_latch);
}

#define NEAR_AND_FAR(name) cmocka_unit_test(name), cmocka_unit_test(name##_afar)

int main(void)
{
    const struct CMUnitTest tests[] = {
        NEAR_AND_FAR(views_elsewhere_cost_an_update_nothing_and_a_view_a_search),
        NEAR_AND_FAR(a_range_that_was_clear_of_views_is_not_once_one_comes),
        NEAR_AND_FAR(updates_that_wait_elsewhere_cost_a_release_a_search),
        NEAR_AND_FAR(a_release_wakes_one_of_many_who_overlap),
        NEAR_AND_FAR(nowait_does_not_sleep_for_a_claim_that_comes_or_goes),
        NEAR_AND_FAR(each_process_has_a_limit_of_its_own),
        cmocka_unit_test(a_wide_claim_is_woken_once_and_pays_by_its_parts),
        cmocka_unit_test(wide_claims_across_nodes_take_a_few_steps_in_each_part),
        cmocka_unit_test(many_sleepers_share_one_look_for_a_death),
        cmocka_unit_test(a_claim_hears_that_the_one_in_its_way_will_stay),
        cmocka_unit_test(a_claim_that_came_during_a_grant_keeps_its_turn),
        cmocka_unit_test(a_latch_wakes_its_sleepers_in_turn),
    };

    counts = shared_alloc(sizeof(*counts));
    dw_tree_steps = &counts->entries;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
