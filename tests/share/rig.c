#include "rig.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "gpu/fixture.h"
#include "support/hosts.h"

enum { GUARD = 4096 + 24, GUARD_BYTE = 0x6b, TIME_LIMIT_S = 600 };

static const struct way ways[] = {
    {"pool", "direct mapping", FROM_POOL, .direct = true},
    {"memfd", "direct mapping", FROM_MEMFD, .direct = true},
    {"file", "through the kernel", FROM_FILE, .direct = true},
    {"kernel", "through the kernel", FROM_MALLOC, .direct = true},
    {"helper", "helper", FROM_MALLOC, .denied = true},
    {"network", "RMA", FROM_MALLOC, .network = true},
    {"device", "CUDA IPC", FROM_DEVICE, .direct = true},
    {"network_device", "helper", FROM_DEVICE, .network = true},
};

const struct way *way;
uint64_t seed;
struct dowel_endpoint *endpoint;

static bool is_chosen(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], way->name) == 0)
            return true;
    return argc == 1 && way->memory != FROM_DEVICE && way->network == over_fabric();
}

/* Yama lets a process do less to its sibling than to its child, unless the sibling allows it. */
static void allow_siblings(void)
{
    prctl(PR_SET_PTRACER, getppid());
}

/* The guest's one interface leads nowhere. */
static void stay_on_this_host(void)
{
    setenv("DOWEL_TRANSPORT", "fabric", 1);
    if (!in_guest())
        setenv("DOWEL_INTERFACE", "lo", 0);
}

int run_in_ways(int argc, char **argv, const struct CMUnitTest *tests, size_t count)
{
    int failures = 0;
    int passes = 0;

    seed = test_seed();
    for (way = ways; way < ways + COUNT(ways); way++) {
        if (!is_chosen(argc, argv))
            continue;
        if (way->memory == FROM_DEVICE)
            find_gpu();
        if (way->network && !getenv("HOSTS_DIR"))
            stay_on_this_host();
        /* The runner then loads libfabric once, and a rank's number names its host. */
        ranks_per_node = way->network;
        printf("the way: %s\n", way->name);
        failures += _cmocka_run_group_tests(way->name, tests, count, NULL, NULL);
        passes++;
    }
    return failures || !passes;
}

pid_t spawn(void (*body)(void), int number)
{
    fflush(NULL);

    const pid_t pid = fork();

    EXPECT(pid >= 0);
    if (pid)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    allow_siblings();
    alarm(TIME_LIMIT_S);
    rank = number;
    body();
    exit(0);
}

static int status_of(pid_t pid)
{
    int status;

    EXPECT_EQ(waitpid(pid, &status, 0), pid);
    return status;
}

void expect_success(pid_t pid)
{
    EXPECT_EQ(status_of(pid), 0);
}

void kill_process(pid_t pid)
{
    OK(kill(pid, SIGKILL));
    EXPECT_EQ(status_of(pid), SIGKILL);
}

void start_endpoint(enum role role, const struct dowel_endpoint_opts *opts)
{
    struct dowel_endpoint_opts all = opts ? *opts : (struct dowel_endpoint_opts){0};

    if (way->network && getenv("HOSTS_DIR"))
        enter_host_number(role == READER);
    if (way->denied) {
        deny_system_call(SYS_process_vm_readv, EPERM);
        deny_system_call(SYS_process_vm_writev, EPERM);
    }
    if (way->memory == FROM_DEVICE)
        start_gpu(0);
    all.size = sizeof(all);
    all.flags = way->network ? DOWEL_ENDPOINT_NETWORK : 0;
    OK(dowel_endpoint_create(&all, &endpoint));
}

void stop_endpoint(void)
{
    OK(dowel_endpoint_destroy(endpoint));
    if (way->memory == FROM_DEVICE)
        OK(dowel_gpu_destroy(gpu));
}

struct dowel_gmem *share_and_post(void *addr, size_t len, struct mailbox *mailbox)
{
    struct dowel_gmem *gmem;

    OK(dowel_share(endpoint, addr, len, ALL_RIGHTS, &gmem));
    EXPECT(dowel_share_ticket(gmem, mailbox->ticket, sizeof(mailbox->ticket)) > 0);
    mailbox->posted++;
    return gmem;
}

struct dowel_gmem *open_posted(struct mailbox *mailbox, int nth)
{
    struct dowel_gmem *gmem;
    char text[1024];

    EVENTUALLY(mailbox->posted >= nth);
    OK(dowel_open(endpoint, mailbox->ticket, &gmem));
    EXPECT(dowel_gmem_describe(gmem, text, sizeof(text)) > 0);
    if (!strstr(text, way->words))
        rank_fail(__FILE__, __LINE__, "the way is not \"%s\": %s", way->words, text);
    return gmem;
}

static size_t whole_of(const struct range *range)
{
    return GUARD + range->len + GUARD;
}

static int create_file(size_t len)
{
    char path[] = "/tmp/dowel-test-XXXXXX";
    const bool sealed = way->memory == FROM_MEMFD;
    const int fd = sealed ? memfd_create("range", MFD_ALLOW_SEALING) : mkstemp(path);

    OK(fd < 0 || ftruncate(fd, (off_t)len));
    OK(sealed ? fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) : unlink(path));
    return fd;
}

static char *allocate(struct range *range)
{
    void *block;

    switch (way->memory) {
    case FROM_POOL:
        OK(dowel_pool_create(NULL, &range->pool));
        OK(dowel_pool_alloc(range->pool, whole_of(range), 0, &block));
        return block;
    case FROM_MEMFD:
    case FROM_FILE:
        range->fd = create_file(whole_of(range));
        block = mmap(NULL, whole_of(range), PROT_READ | PROT_WRITE, MAP_SHARED, range->fd, 0);
        EXPECT(block != MAP_FAILED);
        return block;
    case FROM_DEVICE:
        return device_alloc(whole_of(range));
    default:
        block = malloc(whole_of(range));
        EXPECT(block);
        return block;
    }
}

struct range create_range(size_t len)
{
    struct range range = {.len = len};
    char *const block = allocate(&range);

    if (way->memory == FROM_DEVICE)
        device_fill(block, whole_of(&range), GUARD_BYTE);
    else
        memset(block, GUARD_BYTE, whole_of(&range));
    range.bytes = block + GUARD;
    return range;
}

void write_range(const struct range *range, const void *contents)
{
    if (way->memory == FROM_DEVICE)
        device_write(range->bytes, contents, range->len);
    else
        memcpy(range->bytes, contents, range->len);
}

void expect_range(const struct range *range, const void *contents, size_t len)
{
    const char *block = range->bytes - GUARD;
    char *copy = NULL;

    if (way->memory == FROM_DEVICE) {
        EXPECT((copy = malloc(whole_of(range))));
        device_read(copy, block, whole_of(range));
        block = copy;
    }
    expect_filled(block, GUARD, GUARD_BYTE);
    expect_filled(block + GUARD + range->len, GUARD, GUARD_BYTE);
    EXPECT(memcmp(block + GUARD, contents, len) == 0);
    free(copy);
}

void destroy_range(const struct range *range)
{
    char *const block = range->bytes - GUARD;

    if (way->memory == FROM_POOL)
        OK(dowel_pool_free(range->pool, block) || dowel_pool_destroy(range->pool));
    else if (way->memory == FROM_MEMFD || way->memory == FROM_FILE)
        OK(munmap(block, whole_of(range)) || close(range->fd));
    else if (way->memory == FROM_DEVICE)
        device_free(block);
    else
        free(block);
}

void pause_at_random(uint64_t *random, size_t most_us)
{
    usleep(random_below(random, most_us) * (in_guest() ? 20 : 1));
}

int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
