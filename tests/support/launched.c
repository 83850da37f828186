#include "launched.h"

#include <fcntl.h>
#include <limits.h>

#include "job.h"

static int real_stderr = -1;

bool launched_jobs(void)
{
    return getenv("DOWEL_TEST_LAUNCH") != NULL;
}

bool launched_as_rank(void)
{
    return getenv("DOWEL_TEST_JOB") != NULL;
}

/* cmocka would report the jobs that a rank passes over. */
__attribute__((constructor)) static void hush(void)
{
    char owner[16];

    if (launched_as_rank()) {
        real_stderr = dup(STDERR_FILENO);
        EXPECT(freopen("/dev/null", "w", stdout) && dup2(STDOUT_FILENO, STDERR_FILENO) > 0);
    } else {
        snprintf(owner, sizeof(owner), "%d", (int)getpid());
        setenv("DOWEL_TEST_OWNER", owner, 1);
    }
}

int launched_share(size_t len)
{
    static int count;
    char path[PATH_MAX];

    if (!launched_jobs())
        return -1;
    snprintf(path, sizeof(path), "%s/shared-%s-%d", getenv("HOSTS_DIR"), getenv("DOWEL_TEST_OWNER"),
             count++);

    const int fd = open(path, O_RDWR | O_CREAT, 0600);

    EXPECT(fd >= 0 && ftruncate(fd, (off_t)len) == 0);
    return fd;
}

bool launched_job(int count)
{
    static int jobs;
    const char *const own = getenv("DOWEL_TEST_JOB");
    char program[PATH_MAX] = "";
    char command[2 * PATH_MAX];

    jobs++;
    if (own)
        return atoi(own) == jobs && dup2(real_stderr, STDERR_FILENO) > 0;
    EXPECT(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
    snprintf(command, sizeof(command), "DOWEL_TEST_JOB=%d %s %d '%s'", jobs,
             getenv("DOWEL_TEST_LAUNCH"), count, program);
    fflush(NULL);
    assert_int_equal(system(command), 0);
    return false;
}
