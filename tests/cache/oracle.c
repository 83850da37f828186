/* Usage: oracle MODE [as-nobody | no-userfaultfd | no-membarrier] [CASE | traps]
 *
 * MODE is the one that the cache must report: hooked, probing or stable-only.
 */
#include "oracle.h"

#include <grp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { SKIPPED = 77, NOBODY = 65534, TIME_LIMIT_S = 400 };

struct io_uring ring;
struct dowel_domain *domain;
struct dowel_cache *cache;

static int pipe_ends[2];

void skip_case(const char *why)
{
    printf("skipped: %s\n", why);
    fflush(stdout);
    _exit(SKIPPED);
}

void only_if_watching(void)
{
    if (!watches(cache))
        skip_case("this concerns watching, which is off");
}

long lookups_wanted(void)
{
    const char *const wanted = getenv("DOWEL_TEST_LOOKUPS");

    return wanted ? strtol(wanted, NULL, 10) : 20000;
}

int ring_result(void)
{
    struct io_uring_cqe *cqe;

    EXPECT_EQ(io_uring_submit(&ring), 1);
    while (io_uring_wait_cqe(&ring, &cqe))
        continue;

    const int result = cqe->res;

    io_uring_cqe_seen(&ring, cqe);
    return result;
}

bool reads_current_page(struct dowel_region *region, char *addr)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t token;
    uint64_t seen = 0;
    uint16_t index;

    OK(dowel_region_uring(region, &index));
    pthread_mutex_lock(&lock);
    token++;
    memcpy(addr, &token, sizeof(token));
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), pipe_ends[1], addr, sizeof(token), 0, index);
    EXPECT_EQ(ring_result(), sizeof(token));
    EXPECT_EQ(read(pipe_ends[0], &seen, sizeof(seen)), sizeof(seen));

    const bool current = seen == token;

    pthread_mutex_unlock(&lock);
    return current;
}

bool is_fresh(char *addr, size_t len, unsigned flags)
{
    struct dowel_region *const region = acquire(cache, addr, len, flags | DOWEL_LOCAL_WRITE);
    const bool fresh =
        reads_current_page(region, addr) && reads_current_page(region, addr + len - 8);

    dowel_cache_release(cache, region);
    return fresh;
}

static void restrict_process(const char *how)
{
    if (strcmp(how, "no-userfaultfd") == 0) {
        deny_system_call(SYS_userfaultfd, EPERM);
        /* Root can open the device in its place. */
        if (geteuid() == 0)
            OK(setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY - 1));
        if (access("/dev/userfaultfd", R_OK | W_OK) == 0)
            skip_case("every user can open /dev/userfaultfd");
    }
    if (strcmp(how, "no-membarrier") == 0)
        deny_system_call(SYS_membarrier, ENOSYS);
    if (strcmp(how, "as-nobody") != 0)
        return;
    OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4 * MIB, 4 * MIB}));
    if (geteuid() == 0)
        OK(setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY));
}

/* A thread that is still starting may map memory, into a hole that a case has just made. */
static void await_helpers(void)
{
    struct dowel_cache *const other = open_cache(domain, 0, 0);
    char *const page = map_pages(NULL, PAGE);

    touch(other, page, PAGE, 0);
    OK(munmap(page, PAGE));
    EVENTUALLY(stats_of(other).regions == 0);
    OK(dowel_cache_destroy(other));
}

static void run_case(const struct test_case *test, const char *mode)
{
    static const char *const modes[] = {"hooked", "probing", "stable-only"};
    const char *why;

    alarm(TIME_LIMIT_S);

    int err;

    /* The kernel takes a while to refund what the case before has pinned. */
    for (int tries = 0; (err = io_uring_queue_init(8, &ring, 0)) == -ENOMEM && tries < 500; tries++)
        usleep(10000);
    if (err || dowel_domain_create_uring(ring.ring_fd, ring.flags, 0, &domain))
        skip_case("this kernel has no io_uring with a sparse table of buffers");
    OK(pipe(pipe_ends));
    cache = open_cache(domain, 0, 0);

    const int got = dowel_cache_get_mode(cache, &why);

    if (got == DOWEL_CACHE_STABLE_ONLY && strcmp(mode, modes[got]) != 0 &&
        strstr(why, "is unavailable"))
        skip_case(why);
    if (strcmp(mode, modes[got]) != 0 || (got == DOWEL_CACHE_HOOKED) != !*why)
        rank_fail(__FILE__, __LINE__, "the cache is %s: %s", modes[got], why);
    await_helpers();
    test->run();
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    io_uring_queue_exit(&ring);
    exit(0);
}

int main(int argc, char **argv)
{
    static const struct test_case *const groups[] = {change_cases, trap_cases, race_cases,
                                                     sharing_cases};
    int passed = 0;
    int failed = 0;

    if (argc < 2)
        return 2;
    restrict_process(argc > 2 ? argv[2] : "");
    /* A change of user takes away the process's own folders in /proc. */
    OK(prctl(PR_SET_DUMPABLE, 1));
    for (size_t i = 0; i < COUNT(groups); i++) {
        for (const struct test_case *test = groups[i]; test->name; test++) {
            int status = -1;

            if (argc > 3 && strcmp(argv[3], test->name) != 0 &&
                !(strcmp(argv[3], "traps") == 0 &&
                  (groups[i] == trap_cases || groups[i] == sharing_cases)))
                continue;
            printf("%s\n", test->name);
            fflush(stdout);
            if (fork() == 0)
                run_case(test, argv[1]);
            wait(&status);
            passed += status == 0;
            if (status && status != SKIPPED << 8) {
                printf("FAILED, with wait status %#x\n", status);
                failed++;
            }
        }
    }
    printf("%d cases were right, and %d wrong\n", passed, failed);
    return failed ? 1 : passed ? 0 : SKIPPED;
}
