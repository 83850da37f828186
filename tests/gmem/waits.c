/* Waiting for a word, and for any condition. */
#include <sys/wait.h>

#include "job/wakeup.h"
#include "support/job.h"

enum { PART = 256, THREADS = 3 };

static struct dowel_gmem *gmem;

/* A sleep on this ends only if it is woken. */
static struct dw_event_count *_Atomic watched;
static _Atomic int sleepers;

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's names */
bool __real_dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns);
bool __wrap_dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns);

bool __wrap_dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns)
{
    if ((void *)word != watched)
        return __real_dw_futex_wait(word, expected, ns);
    sleepers++;
    EXPECT(!__real_dw_futex_wait(word, expected, 30 * DW_SECOND));
    sleepers--;
    return false;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*) */

static uint64_t word_of(int owner, int index)
{
    return (uint64_t)owner * PART + 8 * (uint64_t)index;
}

static int is_set(void *word)
{
    return atomic_load((_Atomic int16_t *)word) != 0;
}

JOB_TEST(each_comparison_is_signed, 1)
{
    /* Of -1 with -2, -1 and 0. */
    static const bool holds[][3] = {
        [DOWEL_EQ] = {0, 1, 0}, [DOWEL_NE] = {1, 0, 1}, [DOWEL_LT] = {0, 0, 1},
        [DOWEL_LE] = {0, 1, 1}, [DOWEL_GT] = {1, 0, 0}, [DOWEL_GE] = {1, 1, 0}};

    gmem = create(PART);
    OK(dowel_signal(gmem, 8, DOWEL_SIGNAL_SET, -1));
    for (enum dowel_compare compare = DOWEL_EQ; compare <= DOWEL_GE; compare++) {
        for (int i = 0; i < 3; i++) {
            int64_t seen = 0;

            EXPECT_EQ(dowel_wait_until(gmem, 8, compare, i - 2, 0, &seen),
                      holds[compare][i] ? 0 : -ETIMEDOUT);
            EXPECT_EQ(seen, -1);
        }
    }
}

static void *await_own_word(void *index)
{
    int64_t seen = 0;

    OK(dowel_wait_until(gmem, word_of(0, (int)(intptr_t)index), DOWEL_NE, 0, INT64_MAX, &seen));
    EXPECT_EQ(seen, 7);
    return NULL;
}

/* Each signal wakes all of them, and those that it is not for must sleep again. */
static void wake_threads_in_turn(void)
{
    pthread_t threads[THREADS] = {0};

    watched = dw_wakeup_of(world, rank);
    for (int i = 0; rank == 0 && i < THREADS; i++)
        threads[i] = start_thread(await_own_word, (void *)(intptr_t)i);
    for (int i = 0; i < THREADS; i++) {
        if (rank == 0) {
            EVENTUALLY(sleepers == THREADS - i);
            raise_flag(i);
        }
        await_flag(i);
        /* The owner signals itself too. */
        if (rank == (i != 1))
            OK(dowel_signal(gmem, word_of(0, i), DOWEL_SIGNAL_ADD, 7));
        if (rank == 0)
            join_thread(threads[i]);
    }
}

JOB_TEST(signals_wake_each_sleeping_thread, 2)
{
    gmem = create(PART);
    wake_threads_in_turn();
}

JOB_TEST(signals_to_attached_memory_do_too, 2)
{
    static int64_t words[PART / 8];

    OK(dowel_gmem_attach(world, words, PART, NULL, &gmem));
    EXPECT(dowel_gmem_pointer(gmem, rank) == words && !dowel_gmem_pointer(gmem, !rank));
    wake_threads_in_turn();
}

static void *await_condition(void *word)
{
    OK(dowel_wait_for(world, is_set, word, -1));
    return NULL;
}

JOB_TEST(a_signal_in_another_teams_memory_wakes_a_wait, 2)
{
    struct dowel_team *reversed;

    OK(dowel_team_split(world, 0, -rank, &reversed));
    OK(dowel_gmem_create(reversed, PART, NULL, &gmem));
    watched = dw_wakeup_of(world, rank);
    if (rank == 0) {
        const pthread_t thread = start_thread(await_condition, dowel_gmem_local(gmem));

        EVENTUALLY(sleepers == 1);
        raise_flag(0);
        join_thread(thread);
    } else {
        await_flag(0);
        OK(dowel_signal(gmem, word_of(1, 0), DOWEL_SIGNAL_SET, 0x0101010101010101));
    }
}

JOB_TEST(data_arrives_before_its_signal, 2)
{
    gmem = create(PART);

    const int64_t *const own = dowel_gmem_local(gmem);

    for (int64_t turn = 1; turn <= affordable(1000); turn++) {
        if (turn % 2 == rank) {
            OK(dowel_put(gmem, word_of(!rank, 16), &turn, sizeof(turn)));
            OK(dowel_signal(gmem, word_of(!rank, 0), DOWEL_SIGNAL_SET, turn));
        } else {
            OK(dowel_wait_until(gmem, word_of(rank, 0), DOWEL_EQ, turn, -1, NULL));
            EXPECT_EQ(poll_word(&own[16]), turn);
        }
    }
}

static int polled_is_set(void *word)
{
    return poll_word(word) != 0;
}

/* The key is odd once the owner has begun to sleep. */
static void *flag_the_sleep(void *flag)
{
    EVENTUALLY(dw_wakeup_of(world, rank)->count % 2);
    raise_flag((int)(intptr_t)flag);
    return NULL;
}

JOB_TEST(puts_and_atomics_are_noticed_though_they_wake_nobody, 2)
{
    const int64_t one = 1;

    gmem = create(PART);
    for (int way = 0; way < 2; way++) {
        if (rank == 1) {
            await_flag(way);
            OK(way ? dowel_fetch_add(gmem, 8, 1, NULL) : dowel_put(gmem, 0, &one, sizeof(one)));
            continue;
        }
        dw_wake_rank(world, 0);

        const pthread_t thread = start_thread(flag_the_sleep, (void *)(intptr_t)way);

        OK(way ? dowel_wait_until(gmem, 8, DOWEL_EQ, 1, -1, NULL)
               : dowel_wait_for(world, polled_is_set, dowel_gmem_local(gmem), -1));
        join_thread(thread);
    }
}

JOB_TEST(a_loop_that_only_looks_makes_progress_and_no_message, 2)
{
    gmem = create(PART);
    FAILS(dowel_wait_for(world, NULL, NULL, 0), -EINVAL, "ready is NULL");
    for (int turn = 0; turn < 10; turn++) {
        int64_t *const word = (int64_t *)dowel_gmem_local(gmem) + turn;
        int err = 0;

        if (turn % 2 == rank)
            OK(dowel_put(gmem, word_of(!rank, turn), &(int64_t){1}, 8));
        while (turn % 2 != rank && (err = dowel_wait_for(world, polled_is_set, word, 0)))
            EXPECT_EQ(err, -ETIMEDOUT);
    }
    FAILS(dowel_wait_until(gmem, word_of(rank, 20), DOWEL_EQ, 1, 0, NULL), -ETIMEDOUT,
          "ready is NULL");
}

static int idle_calls;

static void count_idle_call(void *ctx)
{
    (void)ctx;
    idle_calls++;
}

static int is_idle(void *ctx)
{
    (void)ctx;
    return idle_calls >= 3;
}

PROCESS_TEST(a_wait_times_out_and_runs_the_idle_hook, 1)
{
    struct dowel_init_opts opts = job_opts();

    opts.idle = count_idle_call;
    OK(dowel_init(&opts, &world));
    gmem = create(PART);
    idle_calls = 0;
    OK(dowel_wait_for(world, is_idle, NULL, -1));

    const uint64_t began = dw_now();

    FAILS(dowel_wait_until(gmem, 0, DOWEL_GT, 0, 10, NULL), -ETIMEDOUT, "still 0 after 10 ms");
    FAILS(dowel_wait_for(world, is_set, dowel_gmem_local(gmem), 10), -ETIMEDOUT, "after 10 ms");
    EXPECT(dw_now() - began >= 20 * DW_MS);
}

static int is_true_once(void *calls)
{
    EXPECT(*(int *)calls > 0);
    return --*(int *)calls == 0;
}

JOB_TEST(a_condition_is_not_asked_again_after_its_yes, 2)
{
    for (int calls = 1; calls < 300; calls += 1 + calls / 8) {
        int left = calls;

        OK(dowel_wait_for(world, is_true_once, &left, -1));
        EXPECT_EQ(left, 0);
    }
}

FATAL_TEST(a_death_ends_a_wait_unless_its_condition_holds, 4)
{
    int err = -ETIMEDOUT;

    gmem = create(PART);

    void *const own = dowel_gmem_local(gmem);

    strict_barrier();
    if (rank == 3)
        die();
    while (rank == 2 && err == -ETIMEDOUT && !usleep(1000))
        err = dowel_wait_for(world, is_set, own, 0);
    if (rank < 2)
        err = rank ? dowel_wait_for(world, is_set, own, -1)
                   : dowel_wait_until(gmem, 0, DOWEL_EQ, 1, -1, NULL);
    FAILS(err, -ECONNRESET, "rank 3 ");
    expect_prompt();
    OK(dowel_wait_until(gmem, word_of(rank, 0), DOWEL_EQ, 0, -1, NULL));
    count_to(0, 3);
    finalize_after_death();
}

JOB_TEST(bad_input_is_refused, 2)
{
    gmem = create(20);

    const uint64_t own = 20 * (uint64_t)rank;
    int status;

    FAILS(dowel_wait_until(NULL, 0, DOWEL_EQ, 0, 0, NULL), -EINVAL, "gmem is NULL");
    FAILS(dowel_wait_until(gmem, own, 0, 0, 0, NULL), -EINVAL, "comparison 0");
    FAILS(dowel_wait_until(gmem, own, DOWEL_GE + 1, 0, 0, NULL), -EINVAL, "comparison 7");
    FAILS(dowel_wait_until(gmem, own, DOWEL_EQ, 0, -2, NULL), -EINVAL, "-2 ms");
    FAILS(dowel_wait_until(gmem, own + 4, DOWEL_EQ, 0, 0, NULL), -EINVAL, "aligned");
    FAILS(dowel_wait_until(gmem, 20 - own, DOWEL_EQ, 0, 0, NULL), -EINVAL, "only on its own");
    FAILS(dowel_wait_until(gmem, own + 16, DOWEL_EQ, 0, 0, NULL), rank ? -ERANGE : -EINVAL,
          rank ? "pass the end" : "inside");
    FAILS(dowel_wait_until(gmem, UINT64_MAX, DOWEL_EQ, 0, 0, NULL), -ERANGE, "pass the end");
    FAILS(dowel_wait_for(NULL, is_set, NULL, 0), -EINVAL, "team is NULL");
    FAILS(dowel_wait_for(world, is_set, NULL, -2), -EINVAL, "-2 ms");
    OK(dowel_wait_until(gmem, own + 8, DOWEL_EQ, 0, 0, NULL));
    if (!fork()) {
        FAILS(dowel_wait_until(gmem, own, DOWEL_EQ, 1, -1, NULL), -EPERM, "forked child");
        FAILS(dowel_wait_for(world, is_set, NULL, -1), -EPERM, "forked child");
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
}

JOB_TEST(a_pointer_reaches_the_parts_of_this_node, 3)
{
    gmem = create(rank == 1 ? 0 : PART);
    if (rank != 1)
        *(char *)dowel_gmem_local(gmem) = (char)(rank + 1);
    OK(dowel_barrier(world));
    for (int owner = 0; owner < nranks; owner++) {
        const char *const part = dowel_gmem_pointer(gmem, owner);

        EXPECT_EQ(part != NULL,
                  owner != 1 && dowel_team_node(world, owner) == dowel_team_node(world, rank));
        EXPECT(!part || *part == owner + 1);
    }
    EXPECT(!dowel_gmem_pointer(gmem, 3) && strstr(dowel_last_error(), "no rank 3"));
    EXPECT(!dowel_gmem_pointer(NULL, 0) && strstr(dowel_last_error(), "gmem is NULL"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_comparison_is_signed),
        cmocka_unit_test(signals_wake_each_sleeping_thread),
        cmocka_unit_test(signals_to_attached_memory_do_too),
        cmocka_unit_test(a_signal_in_another_teams_memory_wakes_a_wait),
        cmocka_unit_test(data_arrives_before_its_signal),
        cmocka_unit_test(puts_and_atomics_are_noticed_though_they_wake_nobody),
        cmocka_unit_test(a_loop_that_only_looks_makes_progress_and_no_message),
        cmocka_unit_test(a_wait_times_out_and_runs_the_idle_hook),
        cmocka_unit_test(a_condition_is_not_asked_again_after_its_yes),
        cmocka_unit_test(a_death_ends_a_wait_unless_its_condition_holds),
        cmocka_unit_test(bad_input_is_refused),
        cmocka_unit_test(a_pointer_reaches_the_parts_of_this_node),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
