#include <sys/wait.h>

#include "os/environment.h"
#include "support/job.h"

static const char *const settings[] = {"TEST_NEW=ours", "TEST_OLD=ours"};

static void expect_variable(const char *name, const char *value)
{
    const char *const found = getenv(name);

    EXPECT(value ? found && strcmp(found, value) == 0 : !found);
}

static void extend(void)
{
    OK(dw_environment_extend(settings, COUNT(settings)));
    expect_variable("TEST_NEW", "ours");
}

static void restore(void)
{
    dw_environment_restore();
    expect_variable("TEST_NEW", NULL);
}

PROCESS_TEST(settings_yield_to_the_users_and_go_again, 1)
{
    OK(setenv("TEST_OLD", "theirs", 1));

    char **const before = environ;

    extend();
    expect_variable("TEST_OLD", "theirs");
    restore();
    EXPECT(environ == before);
    OK(clearenv());
    extend();
    restore();
    EXPECT(!environ);
}

PROCESS_TEST(changes_in_between_stay, 1)
{
    OK(setenv("TEST_OLD", "theirs", 1));
    extend();
    OK(setenv("TEST_OLD", "changed", 1));
    restore();
    expect_variable("TEST_OLD", "changed");
    extend();
    OK(setenv("TEST_ADDED", "added", 1));
    restore();
    expect_variable("TEST_ADDED", "added");
    extend();
    OK(unsetenv("TEST_ADDED"));
    restore();
    expect_variable("TEST_ADDED", NULL);
    expect_variable("TEST_OLD", "changed");
}

PROCESS_TEST(a_child_forked_in_between_has_none, 1)
{
    int status = -1;

    extend();

    const pid_t child = fork();

    if (!child) {
        expect_variable("TEST_NEW", NULL);
        extend();
        restore();
        _exit(0);
    }
    restore();
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
}

static void *keep_reading(void *unused)
{
    while (!flag_raised(1)) {
        expect_variable("TEST_OLD", "theirs");
        raise_flag(0);
    }
    return unused;
}

PROCESS_TEST(a_reader_never_misses_a_variable, 1)
{
    OK(setenv("TEST_OLD", "theirs", 1));

    const pthread_t reader = start_thread(keep_reading, NULL);

    await_flag(0);
    for (int i = 0; i < affordable(50000); i++) {
        extend();
        restore();
    }
    raise_flag(1);
    join_thread(reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_yield_to_the_users_and_go_again),
        cmocka_unit_test(changes_in_between_stay),
        cmocka_unit_test(a_child_forked_in_between_has_none),
        cmocka_unit_test(a_reader_never_misses_a_variable),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
