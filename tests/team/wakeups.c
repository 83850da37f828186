/* Sleepers are woken by what they wait for, and the tests' count of lost wake-ups can tell. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "coll/collective.h"
#include "net/ofi/provider.h"
#include "support/job.h"

enum { ABOUT_TO_SLEEP, ARRIVED, SLEEPS_ON, DONE };

static void (*before_sleep)(void);
static void (*before_departure)(void);
static void (*before_broadcast)(void);

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
bool __real_dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns);
bool __wrap_dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns);
int __real_dw_team_depart(const struct dowel_team *team);
int __wrap_dw_team_depart(const struct dowel_team *team);
int __real_dw_broadcast(struct dowel_team *team, char *buf, size_t len, int root);
int __wrap_dw_broadcast(struct dowel_team *team, char *buf, size_t len, int root);

int __wrap_dw_broadcast(struct dowel_team *team, char *buf, size_t len, int root)
{
    if (before_broadcast)
        before_broadcast();
    return __real_dw_broadcast(team, buf, len, root);
}

bool __wrap_dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns)
{
    if (before_sleep)
        before_sleep();
    return __real_dw_futex_wait(word, expected, ns);
}

int __wrap_dw_team_depart(const struct dowel_team *team)
{
    if (before_departure)
        before_departure();
    return __real_dw_team_depart(team);
}
// NOLINTEND(bugprone-reserved-identifier)

static void let_the_other_arrive(void)
{
    raise_flag(flag_raised(ARRIVED) ? SLEEPS_ON : ABOUT_TO_SLEEP);
    await_flag(ARRIVED);
}

/* Rank 1 arrives while rank 0's mark is hidden, and so signals nobody. */
static void arrive_in_silence(bool signals_late)
{
    struct dw_event_count *const changed = &dw_own_control(world)->changed;
    struct dowel_request request;

    strict_barrier();
    if (rank == 0) {
        before_sleep = let_the_other_arrive;
        OK(dowel_barrier_start(world, &request));
        OK(dowel_barrier_wait(world, request));
        before_sleep = NULL;
        EXPECT(flag_raised(SLEEPS_ON));
        raise_flag(DONE);
        return;
    }
    await_flag(ABOUT_TO_SLEEP);
    changed->count--;
    OK(dowel_barrier_start(world, &request));
    changed->count++;
    raise_flag(ARRIVED);
    await_flag(SLEEPS_ON);
    if (signals_late)
        dw_event_signal(changed);
    await_flag(DONE);
}

static void drop_a_wakeup(void)
{
    const int grace_ms = wakeup_grace_ms;

    wakeup_grace_ms = 40;
    arrive_in_silence(false);
    wakeup_grace_ms = grace_ms;
}

JOB_TEST(a_dropped_wakeup_is_counted, 2)
{
    drop_a_wakeup();
    if (rank == 0)
        EXPECT_EQ(take_lost_wakeups(), 1);
}

JOB_TEST(a_wakeup_that_comes_after_the_nap_is_not, 2)
{
    arrive_in_silence(true);
    EXPECT_EQ(take_lost_wakeups(), 0);
}

/* No other thread sees it, so none wakes the sleeper. */
static _Thread_local bool fell_asleep;

static void note_sleep(void)
{
    fell_asleep = true;
}

static bool has_fallen_asleep(void *ctx)
{
    (void)ctx;
    return fell_asleep;
}

static void sleep_in_the_network(void)
{
    const int grace_ms = wakeup_grace_ms;

    if (rank == 0) {
        wakeup_grace_ms = 40;
        before_sleep = note_sleep;
        EXPECT(dw_net_wait(world->net, has_fallen_asleep, NULL, DW_FOREVER, false));
        before_sleep = NULL;
        wakeup_grace_ms = grace_ms;
        EXPECT_EQ(take_lost_wakeups(), 1);
    }
}

static void a_sleeper_in_the_network_is_counted_too(void **state)
{
    const int usual = ranks_per_node;

    (void)state;
    if (dw_providers_load())
        SKIP_BECAUSE("libfabric is not installed");
    ranks_per_node = 1;
    run_forked_job(2, sleep_in_the_network);
    ranks_per_node = usual;
}

static _Atomic int *finished;

static void drop_one_and_finish(void)
{
    drop_a_wakeup();
    ++*finished;
}

static void a_dropped_wakeup_fails_its_job(void **state)
{
    int status;

    (void)state;
    finished = shared_alloc(sizeof(*finished));
    fflush(NULL);

    const pid_t child = fork();

    if (child == 0) {
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        signal(SIGABRT, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        run_job(2, drop_one_and_finish);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(*finished, 2);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

static void *signal_soon(void *event)
{
    usleep(20000);
    dw_event_signal(event);
    return NULL;
}

/* The count takes a changed word for a wake-up, which rests on this. */
static void a_signal_ends_a_sleep_that_has_begun(void **state)
{
    struct dw_event_count event = {0};
    const uint32_t key = dw_event_prepare(&event);
    const pthread_t thread = start_thread(signal_soon, &event);

    (void)state;
    assert_false(dw_futex_wait(&event.count, key, 20 * DW_SECOND));
    join_thread(thread);
}

static void lose_the_cpu(void)
{
    usleep(3000);
}

/* The job's count is the check. */
JOB_TEST(a_waiter_that_is_delayed_before_its_sleep_misses_nothing, 12)
{
    struct dowel_request request;
    int64_t words[1024] = {0};

    before_sleep = rank % 2 ? lose_the_cpu : NULL;
    for (int late = 0; late < nranks; late++) {
        struct dowel_team *team;

        before_departure = rank == late ? lose_the_cpu : NULL;
        OK(dowel_team_split(world, 0, 0, &team));
        usleep(rank == late ? 1000 : 0);
        OK(dowel_allreduce(team, words, words, COUNT(words), DOWEL_INT64, DOWEL_SUM));
        usleep(rank == late ? 1000 : 0);
        OK(dowel_barrier_start(team, &request));
        OK(dowel_barrier_wait(team, request));
        OK(dowel_team_destroy(team));
    }
}

/* As after a failed dowel_init(). Rank 6 relays to the last five, and is slow. */
JOB_TEST(all_ranks_get_an_error_though_the_first_to_know_it_leave, 12)
{
    before_broadcast = rank == 6 ? lose_the_cpu : NULL;
    FAILS(dw_agree(world, rank ? 0 : dw_fail(-ENOSPC, "no room")), -ENOSPC, "no room");
    dw_team_abandon(world);
    EXPECT_EQ(dowel_finalize(world), -ECONNRESET);
    world = NULL;
}

static void count_sleeper(void)
{
    before_sleep = NULL;
    count_to(0, 0);
}

static void count_next_sleep(void)
{
    before_sleep = count_sleeper;
}

static void await_sleepers(void)
{
    count_to(0, nranks);
}

static void die_among_sleepers(void)
{
    await_sleepers();
    die();
}

static int destroy_with_a_late_rank(void (*be_late)(void))
{
    struct dowel_team *team;

    OK(dowel_team_split(world, 0, 0, &team));
    before_departure = rank == nranks - 1 ? be_late : count_next_sleep;
    return dowel_team_destroy(team);
}

JOB_TEST(the_end_of_a_team_sleeps_until_the_last_rank_has_left, 12)
{
    OK(destroy_with_a_late_rank(await_sleepers));
}

FATAL_TEST(or_until_it_has_died, 12)
{
    FAILS(destroy_with_a_late_rank(die_among_sleepers), -ECONNRESET, "rank 11 has died");
    expect_prompt();
    count_to(1, nranks - 1);
    finalize_after_death();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dropped_wakeup_is_counted),
        cmocka_unit_test(a_wakeup_that_comes_after_the_nap_is_not),
        cmocka_unit_test(a_dropped_wakeup_fails_its_job),
        cmocka_unit_test(a_signal_ends_a_sleep_that_has_begun),
        cmocka_unit_test(a_waiter_that_is_delayed_before_its_sleep_misses_nothing),
        cmocka_unit_test(all_ranks_get_an_error_though_the_first_to_know_it_leave),
        cmocka_unit_test(the_end_of_a_team_sleeps_until_the_last_rank_has_left),
        cmocka_unit_test(or_until_it_has_died),
        cmocka_unit_test(a_sleeper_in_the_network_is_counted_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
