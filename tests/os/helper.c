/* Helper threads take nothing from the thread that starts them. */
#include <sched.h>
#include <sys/syscall.h>

#include "os/helper.h"
#include "support/job.h"

/* glibc takes this out of every thread's stack. */
static _Thread_local volatile char ballast[2 * MIB];

static cpu_set_t all_cpus;

static struct {
    size_t stack;
    size_t room;
    int policy;
    cpu_set_t cpus;
} seen;

static void *look_around(void *unused)
{
    pthread_attr_t attributes;
    void *lowest;

    ballast[0] = 1;
    OK(pthread_getattr_np(pthread_self(), &attributes));
    OK(pthread_attr_getstack(&attributes, &lowest, &seen.stack));
    OK(pthread_attr_destroy(&attributes));
    seen.room = (size_t)((char *)__builtin_frame_address(0) - (char *)lowest);
    seen.policy = sched_getscheduler(0);
    OK(sched_getaffinity(0, sizeof(seen.cpus), &seen.cpus));
    return unused;
}

static void run_helper(void)
{
    pthread_t thread;

    OK(dw_helper_create("dowel-test", look_around, NULL, &thread));
    join_thread(thread);
}

/* That default is what a large `ulimit -s` becomes. */
PROCESS_TEST(the_stack_has_its_own_size, 1)
{
    pthread_attr_t huge;

    OK(pthread_attr_init(&huge));
    OK(pthread_attr_setstacksize(&huge, 1024 * GIB));
    OK(pthread_setattr_default_np(&huge));
    OK(pthread_attr_destroy(&huge));
    run_helper();
    EXPECT(seen.room >= MIB - 64 * KIB);
    EXPECT(seen.stack <= sizeof(ballast) + (SANITIZED ? 4 : 1) * MIB + 256 * KIB);
}

static void bind_to_one_cpu(void)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof(one), &one));
}

PROCESS_TEST(the_cpus_are_those_of_the_process, 1)
{
    bind_to_one_cpu();
    run_helper();
    EXPECT(CPU_EQUAL(&seen.cpus, &all_cpus));
}

static void *look_when_told(void *unused)
{
    await_flag(0);
    return look_around(unused);
}

static void start_in_real_time(void)
{
    pthread_t thread;

    bind_to_one_cpu();
    OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}));
    OK(dw_helper_create("dowel-test", look_when_told, NULL, &thread));
    raise_flag(0);
    join_thread(thread);
    EXPECT_EQ(seen.policy, SCHED_OTHER);
    EXPECT(CPU_COUNT(&seen.cpus) >= CPU_COUNT(&all_cpus));
}

static void a_real_time_policy_is_not_inherited(void **state)
{
    (void)state;
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}))
        SKIP_BECAUSE("it needs the right to a real-time policy");
    OK(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}));
    run_processes(1, start_in_real_time);
}

static void *start_as_batch(void *unused)
{
    OK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    run_helper();
    return unused;
}

PROCESS_TEST(another_policy_is_kept_only_if_the_main_thread_has_it, 1)
{
    join_thread(start_thread(start_as_batch, NULL));
    EXPECT_EQ(seen.policy, SCHED_OTHER);
    start_as_batch(NULL);
    EXPECT_EQ(seen.policy, SCHED_BATCH);
}

static void *start_under_a_filter(void *unused)
{
    OK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    deny_system_call(SYS_sched_setaffinity, EPERM);
    run_helper();
    EXPECT_EQ(seen.policy, SCHED_OTHER);
    deny_system_call(SYS_sched_setscheduler, EPERM);
    run_helper();
    EXPECT_EQ(seen.policy, SCHED_BATCH);
    return unused;
}

PROCESS_TEST(a_helper_starts_where_those_changes_are_refused, 1)
{
    join_thread(start_thread(start_under_a_filter, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stack_has_its_own_size),
        cmocka_unit_test(the_cpus_are_those_of_the_process),
        cmocka_unit_test(a_real_time_policy_is_not_inherited),
        cmocka_unit_test(another_policy_is_kept_only_if_the_main_thread_has_it),
        cmocka_unit_test(a_helper_starts_where_those_changes_are_refused),
    };

    OK(sched_getaffinity(0, sizeof(all_cpus), &all_cpus));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
