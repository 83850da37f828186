/* A pool's memfd, and finding the descriptor of a range. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cache/mappings.h"
#include "pool/backing.h"
#include "support/fake_domain.h"
#include "support/job.h"

static struct dowel_pool *create_pool(uint64_t flags)
{
    const struct dowel_pool_opts opts = {.size = sizeof(opts), .flags = flags};
    struct dowel_pool *pool = NULL;

    OK(dowel_pool_create(&opts, &pool));
    return pool;
}

static char *alloc(struct dowel_pool *pool, size_t len)
{
    void *block = NULL;

    OK(dowel_pool_alloc(pool, len, PAGE, &block));
    return block;
}

static void finish(struct dowel_pool *pool, char *block)
{
    OK(dowel_pool_free(pool, block));
    OK(dowel_pool_destroy(pool));
}

static bool has_descriptor(const void *addr, size_t len)
{
    uint64_t offset;
    const int fd = dw_backing_open(addr, len, true, &offset);

    return fd >= 0 && close(fd) == 0;
}

static int descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void limit(int resource, rlim_t value)
{
    OK(setrlimit((unsigned)resource, &(struct rlimit){value, value}));
}

static void expect_success_of(pid_t child)
{
    int status;

    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

PROCESS_TEST(arenas_share_one_descriptor_and_give_their_pages_back, 1)
{
    const int before = descriptors();
    struct dowel_pool *const pool = create_pool(0);
    char *const kept = alloc(pool, 4 * MIB);
    char *const block = alloc(pool, 4 * MIB);
    uint64_t offsets[2];
    char byte;

    EXPECT_EQ(descriptors(), before + 1);
    memset(block, 7, MIB);

    const int fd = dw_backing_open(block + 5, 9, false, &offsets[0]);

    EXPECT(pread(fd, &byte, 1, (off_t)offsets[0]) == 1 && byte == 7);
    EXPECT(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
    EXPECT(dw_backing_is_safe(fd, offsets[0] + 9));
    mlock(block, PAGE);
    OK(dowel_pool_free(pool, block));
    EXPECT_EQ(dowel_pool_trim(pool), 4 * MIB);
    EXPECT(pread(fd, &byte, 1, (off_t)offsets[0]) == 1 && byte == 0);

    char *const next = alloc(pool, 4 * MIB);
    const int writable = dw_backing_open(next, 1, true, &offsets[1]);

    EXPECT(offsets[1] > offsets[0] && ftruncate(writable, 0) < 0);
    OK(close(writable));
    OK(close(fd));
    OK(dowel_pool_free(pool, next));
    finish(pool, kept);
    EXPECT_EQ(descriptors(), before);
}

/* Each side then changes the block, the parent first. */
static void expect_separate_copies(struct dowel_pool *pool, char *block, size_t len)
{
    const int before = descriptors() - has_descriptor(block, len);
    int go[2];

    memset(block, 1, PAGE);
    memset(block + len - PAGE, 2, PAGE);
    OK(pipe(go));

    const pid_t child = fork();

    if (!child) {
        EXPECT(read(go[0], &(char){0}, 1) == 1 && descriptors() == before + 2);
        expect_filled(block, PAGE, 1);
        expect_filled(block + PAGE, PAGE, 0);
        expect_filled(block + len - PAGE, PAGE, 2);
        memset(block, 4, 2 * PAGE);
        EXPECT(!has_descriptor(block, len));
        _exit(dowel_pool_destroy(pool));
    }
    memset(block, 3, 2 * PAGE);
    EXPECT(write(go[1], "", 1) == 1);
    expect_success_of(child);
    expect_filled(block, 2 * PAGE, 3);
}

PROCESS_TEST(a_forked_child_gets_its_own_copy_of_what_was_touched, 1)
{
    struct dowel_pool *const pool = create_pool(0);
    char *const other = alloc(pool, 4 * MIB);
    char *const block = alloc(pool, 64 * MIB);
    unsigned char resident;

    other[0] = 1;

    /* Data that runs on past the arena, as in a huge page. */
    uint64_t offset;
    const int fd = dw_backing_open(block, 64 * MIB, true, &offset);

    EXPECT_EQ(pwrite(fd, other, 2 * MIB, (off_t)(offset + 64 * MIB)), 2 * MIB);
    OK(close(fd));
    expect_separate_copies(pool, block, 64 * MIB);
    EXPECT(mincore(block + 32 * MIB, PAGE, &resident) == 0 && !(resident & 1));
    OK(dowel_pool_free(pool, other));
    finish(pool, block);
}

static void leave_addresses(size_t spare)
{
    FILE *const statm = fopen("/proc/self/statm", "re");
    char line[128];

    EXPECT(statm && fgets(line, sizeof(line), statm) && fclose(statm) == 0);
    limit(RLIMIT_AS, strtoull(line, NULL, 10) * PAGE + spare);
}

static void fork_without_addresses(void)
{
    struct dowel_pool *const pool = create_pool(0);
    char *const block = alloc(pool, 64 * MIB);

    /* The child's copy takes a while to get to the last page. */
    memset(block + 2 * PAGE, 5, 16 * MIB);
    block[64 * MIB - 1] = 1;
    leave_addresses(16 * MIB);

    pid_t child = fork();

    if (!child)
        _exit(block[64 * MIB - 1] != 1);
    block[64 * MIB - 1] = 2;
    expect_success_of(child);
    expect_separate_copies(pool, block, 64 * MIB);

    /* With no pipe either. write() tells of a fault without a signal. */
    const int sink = memfd_create("sink", 0);

    limit(RLIMIT_NOFILE, (rlim_t)sink + 1);
    child = fork();
    if (!child)
        _exit(write(sink, block, 1) != -1 || errno != EFAULT);
    expect_success_of(child);
    finish(pool, block);
}

static void a_child_gets_its_copy_where_the_parent_has_no_room_for_it(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer needs more addresses than the limit leaves");
    run_processes(1, fork_without_addresses);
}

static _Atomic bool stop;

static void *grow_and_trim(void *pool)
{
    while (!stop) {
        OK(dowel_pool_free(pool, alloc(pool, 4 * MIB)));
        dowel_pool_trim(pool);
    }
    return NULL;
}

PROCESS_TEST(a_fork_is_safe_while_arenas_come_and_go, 1)
{
    struct dowel_pool *const pool = create_pool(0);
    char *const block = alloc(pool, 4 * MIB);
    const pthread_t thread = start_thread(grow_and_trim, pool);

    for (char i = 1; i < 20; i++) {
        block[0] = i;

        const pid_t child = fork();

        if (!child)
            syscall(SYS_exit_group, block[0]++ != i);
        expect_success_of(child);
        EXPECT_EQ(block[0], i);
    }
    stop = true;
    join_thread(thread);
    finish(pool, block);
}

PROCESS_TEST(a_descriptor_that_the_program_has_replaced_is_left_alone, 1)
{
    const int number = dup(0);

    OK(close(number));

    struct dowel_pool *const pool = create_pool(0);
    char *const block = alloc(pool, MIB);
    struct stat status;

    EXPECT(fcntl(number, F_GET_SEALS) > 0 && close(number) == 0);
    EXPECT_EQ(memfd_create("other", 0), number);
    EXPECT(!has_descriptor(block, 1));
    expect_separate_copies(pool, block, MIB);
    OK(dowel_pool_free(pool, memset(alloc(pool, 4 * MIB), 1, PAGE)));
    finish(pool, block);
    EXPECT(fstat(number, &status) == 0 && status.st_size == 0);
}

PROCESS_TEST(flags_and_limits_give_private_memory, 1)
{
    struct dowel_pool *pools[6];
    char *blocks[COUNT(pools)];

    limit(RLIMIT_NOFILE, 48);
    limit(RLIMIT_FSIZE, 5 * MIB);
    for (size_t i = 0; i < COUNT(pools); i++) {
        pools[i] = create_pool(i == 0 ? DOWEL_POOL_PRIVATE : i == 1 ? DOWEL_POOL_HUGE_PAGES : 0);
        blocks[i] = alloc(pools[i], 4 * MIB);
        EXPECT_EQ(has_descriptor(blocks[i], 4 * MIB), i >= 2 && i < 2 + 48 / 16);
    }

    char *const beyond = alloc(pools[2], 4 * MIB);

    beyond[4 * MIB - 1] = 1;
    EXPECT(!has_descriptor(beyond, 1));
    OK(dowel_pool_free(pools[2], beyond));
    for (size_t i = 0; i < COUNT(pools); i++)
        finish(pools[i], blocks[i]);
}

PROCESS_TEST(a_cache_keeps_a_region_as_long_as_its_arena, 1)
{
    static struct fake fakes[2];
    struct dowel_cache *caches[2];
    struct dowel_pool *const pool = create_pool(0);
    char *const block = alloc(pool, MIB);

    for (size_t i = 0; i < 2; i++) {
        fake_open(&fakes[i], (struct dowel_domain_ops){.flags = i ? DOWEL_DOMAIN_CONFINED : 0});
        caches[i] = open_cache(fakes[i].domain, 0, 0);
        touch(caches[i], block, MIB, 0);
        EXPECT(is_cached(caches[i], block, MIB, 0));
    }
    finish(pool, block);
    EXPECT(fakes[0].unpins == 1 && fakes[1].unpins == 0);
    map_pages(block, MIB);
    for (size_t i = 0; i < 2; i++) {
        EXPECT(!is_cached(caches[i], block, MIB, 0));
        OK(dowel_cache_destroy(caches[i]));
        fake_close(&fakes[i]);
    }
}

static char *map_file(char *at, size_t pages, int flags, int fd, size_t first)
{
    char *const mapped = mmap(at, pages * PAGE, PROT_READ | PROT_WRITE,
                              flags | (at ? MAP_FIXED : 0), fd, (off_t)(first * PAGE));

    EXPECT(mapped != MAP_FAILED);
    return mapped;
}

static void expect_only_sealed_runs(void)
{
    const int fd = memfd_create("program", MFD_ALLOW_SEALING);
    uint64_t offset;

    OK(ftruncate(fd, (off_t)(5 * PAGE)));

    char *const shared = map_file(NULL, 5, MAP_SHARED, fd, 1);

    EXPECT(!has_descriptor(shared, PAGE));
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
    OK(mprotect(shared + PAGE, PAGE, PROT_READ));
    OK(close(dw_backing_open(shared + 3, 4 * PAGE - 3, false, &offset)));
    EXPECT_EQ(offset, PAGE + 3);
    EXPECT(!has_descriptor(shared, 4 * PAGE + 1));
    map_file(shared + 2 * PAGE, 1, MAP_SHARED, fd, 0);
    EXPECT(has_descriptor(shared, 2 * PAGE) && !has_descriptor(shared, 2 * PAGE + 1));
    EXPECT(!has_descriptor(map_file(NULL, 1, MAP_PRIVATE, fd, 0), 1));
    EXPECT(!has_descriptor(map_pages(NULL, PAGE), 1));
    OK(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_RDLCK}));
    EXPECT(!has_descriptor(shared, 1));
    OK(close(fd));
    EXPECT(!has_descriptor(shared, 1));
}

/* Mappings are read as text, and then by a query where the kernel has one. */
PROCESS_TEST(of_the_programs_memory_only_a_run_of_a_sealed_memfd_has_one, 1)
{
    expect_only_sealed_runs();
    OK(dw_mappings_open());
    expect_only_sealed_runs();
    dw_mappings_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arenas_share_one_descriptor_and_give_their_pages_back),
        cmocka_unit_test(a_forked_child_gets_its_own_copy_of_what_was_touched),
        cmocka_unit_test(a_child_gets_its_copy_where_the_parent_has_no_room_for_it),
        cmocka_unit_test(a_fork_is_safe_while_arenas_come_and_go),
        cmocka_unit_test(a_descriptor_that_the_program_has_replaced_is_left_alone),
        cmocka_unit_test(flags_and_limits_give_private_memory),
        cmocka_unit_test(a_cache_keeps_a_region_as_long_as_its_arena),
        cmocka_unit_test(of_the_programs_memory_only_a_run_of_a_sealed_memfd_has_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
