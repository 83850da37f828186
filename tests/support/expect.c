#include "expect.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int rank;
int nranks = 1;

/* libfabric 1.17's net provider loses a description for each connection. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

/* A provider reads and writes a part as a card would, in an order that only other ranks know.
 * And a rank moves its entries from one table of locks to another, where two threads of a second
 * rank meet them under different latches. gmem.lock_exclusion checks those files in one process. */
__attribute__((weak)) const char *__tsan_default_suppressions(void)
{
    return "race:libfabric.so\n"
           "race:src/lock/line.c\n"
           "race:src/lock/tree.c\n";
}

const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

void rank_fail(const char *file, int line, const char *format, ...)
{
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "%s:%d: rank %d of %d: %s\n  last error: %s\n", file, line, rank, nranks, text,
            dowel_last_error());
    _exit(1);
}

void expect_filled(const void *bytes, size_t len, int value)
{
    const unsigned char *const first = bytes;

    EXPECT(!len || (*first == (unsigned char)value && memcmp(first, first + 1, len - 1) == 0));
}

pthread_t start_thread(void *(*body)(void *), void *arg)
{
    pthread_t thread;

    OK(pthread_create(&thread, NULL, body, arg));
    return thread;
}

void join_thread(pthread_t thread)
{
    OK(pthread_join(thread, NULL));
}

uint64_t test_seed(void)
{
    const char *const text = getenv("DOWEL_TEST_SEED");
    const uint64_t seed = text ? strtoull(text, NULL, 0) : 20261225;

    printf("DOWEL_TEST_SEED=%llu\n", (unsigned long long)seed);
    fflush(stdout);
    return seed;
}

struct cancelled {
    void (*body)(void);
    bool returned;
};

static void *cancel_and_run(void *arg)
{
    struct cancelled *const run = arg;

    OK(pthread_cancel(pthread_self()));
    run->body();
    run->returned = true;
    pthread_testcancel();
    return NULL;
}

void run_cancelled(void (*body)(void))
{
    struct cancelled run = {body, false};
    void *result;

    OK(pthread_join(start_thread(cancel_and_run, &run), &result));
    EXPECT(run.returned);
    EXPECT(result == PTHREAD_CANCELED);
}

char *map_pages(void *addr, size_t len)
{
    char *const pages = mmap(addr, len, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED : 0), -1, 0);

    EXPECT(pages != MAP_FAILED);
    return pages;
}

static void filter_calls(int number, unsigned action, unsigned otherwise)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, otherwise),
    };
    const struct sock_fprog program = {COUNT(filter), filter};

    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

void deny_system_call(int number, int code)
{
    filter_calls(number, SECCOMP_RET_ERRNO | code, SECCOMP_RET_ALLOW);
}

struct rlimit use_up_descriptors(int left)
{
    struct rlimit before;
    int last = -1;

    OK(getrlimit(RLIMIT_NOFILE, &before));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){left == NO_SPARE ? 3 : 128, before.rlim_max}));
    for (int fd; (fd = dup(STDERR_FILENO)) >= 0;)
        last = fd;
    if (left > 0)
        close(last);
    return before;
}

void allow_only_exit(void)
{
    filter_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}
