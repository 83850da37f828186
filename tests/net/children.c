/* What a job across nodes leaves to the process's children: no descriptor, and no variable. */
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/wait.h>

#include "support/job.h"

enum { MOST_FDS = 512 };

static int count_inheritable(void)
{
    int count = 0;

    for (int fd = 0; fd < MOST_FDS; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

static int count_connections(void)
{
    int count = 0;

    for (int fd = 0; fd < MOST_FDS; fd++) {
        struct sockaddr_storage peer = {0};
        socklen_t len = sizeof(peer);

        count += getpeername(fd, (struct sockaddr *)&peer, &len) == 0 &&
                 (peer.ss_family == AF_INET || peer.ss_family == AF_INET6);
    }
    return count;
}

static void join(void)
{
    const struct dowel_init_opts opts = job_opts();

    OK(dowel_init(&opts, &world));
}

/* Some pairs first meet in a get, which completes nothing at the owner. */
static void talk_to_all(void)
{
    struct dowel_gmem *const gmem = create(8);

    for (int owner = 0; owner < nranks; owner++)
        EXPECT_EQ(read_word(gmem, 8 * (uint64_t)owner), 0);
    strict_barrier();
}

PROCESS_TEST(no_descriptor_of_the_networks_survives_an_exec, 6)
{
    const int before = count_inheritable();

    join();

    const int own = socket(AF_INET, SOCK_STREAM, 0);

    talk_to_all();
    EXPECT_EQ(fcntl(own, F_GETFD), 0);
    EXPECT_EQ(count_inheritable(), before + 1);
}

PROCESS_TEST(a_forked_child_keeps_none_of_the_providers_connections, 3)
{
    /* The keepalive socket, to a port that only the next rank itself holds open. */
    const int allowed = count_connections() + 1;
    int status = -1;

    join();
    talk_to_all();
    EXPECT(count_connections() >= allowed + nranks - 1);

    const pid_t child = fork();

    if (!child)
        _exit(count_connections() > allowed);
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    OK(dowel_barrier(world));
}

PROCESS_TEST(the_environment_stays_as_it_was, 2)
{
    char **const before = environ;

    join();
    EXPECT(environ == before);
    EXPECT(!getenv("IPATH_NO_BACKTRACE") && !getenv("FI_UNIVERSE_SIZE"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_descriptor_of_the_networks_survives_an_exec),
        cmocka_unit_test(a_forked_child_keeps_none_of_the_providers_connections),
        cmocka_unit_test(the_environment_stays_as_it_was),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
