/* Shares that a reader maps. Rank 0 owns them, and rank 1 reads. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "support/job.h"

enum { SHARED, OPENED, DONE };
enum { ALL = DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC, MANY = 300 };

static char (*tickets)[DOWEL_TICKET_MAX];
static pid_t *owner;
static struct dowel_endpoint *endpoint;
static struct dowel_pool *pool;

static void start(void)
{
    OK(dowel_endpoint_create(NULL, &endpoint));
    if (!rank)
        OK(dowel_pool_create(NULL, &pool));
}

static char *alloc(size_t len)
{
    void *block = NULL;

    OK(dowel_pool_alloc(pool, len, 0, &block));
    return memset(block, 0, len);
}

static struct dowel_gmem *share(void *addr, size_t len, unsigned access, int ticket)
{
    struct dowel_gmem *gmem = NULL;

    OK(dowel_share(endpoint, addr, len, access, &gmem));
    EXPECT(dowel_share_ticket(gmem, tickets[ticket], DOWEL_TICKET_MAX) > 0);
    return gmem;
}

static struct dowel_gmem *open_ticket(int ticket, bool mapped)
{
    struct dowel_gmem *gmem = NULL;
    char text[512];

    await_flag(SHARED);
    OK(dowel_open(endpoint, tickets[ticket], &gmem));
    dowel_gmem_describe(gmem, text, sizeof(text));
    EXPECT_EQ(strstr(text, "by a direct mapping") != NULL, mapped);
    return gmem;
}

static int mappings_of(const char *name, const char *rights)
{
    FILE *const maps = fopen("/proc/self/maps", "re");
    char line[512];
    int count = 0;

    while (fgets(line, sizeof(line), maps))
        count += strstr(line, name) && strstr(line, rights);
    fclose(maps);
    return count;
}

static void move_every_shape(struct dowel_gmem *gmem)
{
    static char bytes[64 * KIB];
    const struct dowel_dim dim = {.count = 4, .local_stride = 8, .global_stride = 100};
    const struct dowel_span spans[] = {{.offset = 1000, .buf = bytes + 8, .len = 8},
                                       {.offset = 2008, .buf = bytes, .len = 8}};
    struct dowel_request request;
    struct dowel_view *view;
    int64_t word = 5;

    OK(dowel_put(gmem, 8, &word, 8));
    OK(dowel_put_at(gmem, 0, 64 * KIB, memset(bytes, 1, 64 * KIB), 64 * KIB, &request));
    OK(dowel_wait(gmem, request));
    OK(dowel_put_strided(gmem, 0, 1000, memset(bytes, 2, 32), 8, &dim, 1, NULL));
    OK(dowel_get_scattered(gmem, 0, spans, 2, NULL));
    expect_filled(bytes, 8, 0);
    expect_filled(bytes + 8, 8, 2);
    OK(dowel_get_strided(gmem, 0, 1000, bytes + 64, 8, &dim, 1, NULL));
    expect_filled(bytes + 64, 32, 2);
    OK(dowel_obtain(gmem, 64 * KIB, 64 * KIB, DOWEL_READONLY, &view));
    expect_filled(dowel_view_data(view), 64 * KIB, 1);
    OK(dowel_release(view));
    OK(dowel_flush(gmem));
    EXPECT_EQ(dowel_get(gmem, 128 * KIB - 7, &word, 8), -ERANGE);
    EXPECT(dowel_get_at(gmem, 1, 0, &word, 8, NULL) < 0 && !dowel_gmem_pointer(gmem, 0));
}

PROCESS_TEST(copies_need_no_owner_and_pass_no_update, 2)
{
    start();
    if (!rank) {
        char *const block = alloc(129 * KIB);
        struct dowel_gmem *const gmem = share(block + 8, 128 * KIB, ALL, 0);

        *owner = getpid();
        raise_flag(SHARED);
        OK(dowel_wait_until(gmem, 0, DOWEL_EQ, 1, -1, NULL));
        expect_filled(block + 8 + 64 * KIB, 64 * KIB, 1);
        expect_filled(block + 8 + 128 * KIB, 64, 0);
        expect_filled(block + 8 + 1300, 8, 2);
        await_flag(DONE);
    } else {
        deny_system_call(SYS_process_vm_readv, EPERM);

        struct dowel_gmem *const gmem = open_ticket(0, true);

        stop_process(*owner);
        move_every_shape(gmem);
        continue_process(*owner);
        for (int64_t i = 0, word; i < 50; i++) {
            OK(dowel_accumulate(gmem, 8, &i, 1, DOWEL_INT64));
            if (i % 2)
                OK(dowel_put(gmem, 8, &(int64_t){5}, 8));
            OK(dowel_get(gmem, 8, &word, 8));
            EXPECT_EQ(word, i % 2 ? 5 : 5 + i);
        }
        OK(dowel_signal(gmem, 0, DOWEL_SIGNAL_SET, 1));
        OK(dowel_flush(gmem));
        raise_flag(DONE);
    }
    OK(dowel_endpoint_destroy(endpoint));
}

PROCESS_TEST(many_shares_take_one_mapping_for_each_kind_of_rights, 2)
{
    static struct dowel_gmem *opened[MANY];

    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    start();
    for (int i = 0; !rank && i < MANY; i++)
        share(memset(alloc(20 * KIB), i, 1), 1, i % 2 ? DOWEL_REMOTE_WRITE : DOWEL_REMOTE_READ, i);
    if (!rank) {
        raise_flag(SHARED);
        await_flag(DONE);
    }
    for (int i = 0; rank && i < MANY; i++) {
        unsigned char byte = (unsigned char)i;

        opened[i] = open_ticket(i, true);
        EXPECT_EQ(dowel_get(opened[i], 0, &byte, 1), i % 2 ? -EACCES : 0);
        EXPECT_EQ(byte, i % 256);
        EXPECT_EQ(dowel_put(opened[i], 0, &byte, 1), i % 2 ? 0 : -EACCES);
    }
    EXPECT(!rank ||
           (mappings_of("dowel-pool", " r--s") == 1 && mappings_of("dowel-pool", " rw-s") == 1));
    OK(dowel_endpoint_destroy(endpoint));
    EXPECT(!rank || !mappings_of("dowel-pool", ""));
    raise_flag(DONE);
}

static char *map_memfd(int seals)
{
    const int fd = memfd_create("of-the-program", MFD_ALLOW_SEALING);

    EXPECT(ftruncate(fd, 2 * MIB) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
    return mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, MIB);
}

PROCESS_TEST(a_destroy_stops_a_writer_and_unmaps_its_memory, 2)
{
    static char bytes[MIB];

    start();
    if (!rank) {
        char *const sealed = map_memfd(F_SEAL_SHRINK);
        struct dowel_gmem *const gmem = share(sealed, MIB, ALL, 0);

        share(map_memfd(0), MIB, ALL, 1);
        raise_flag(SHARED);
        await_flag(OPENED);
        OK(dowel_gmem_destroy(gmem));
        expect_filled(sealed, MIB, 1);
        memset(sealed, 2, MIB);
        await_flag(DONE);
        expect_filled(sealed, MIB, 2);
    } else {
        struct dowel_gmem *const gmem = open_ticket(0, true);
        int err;

        open_ticket(1, false);
        memset(bytes, 1, MIB);
        while (!(err = dowel_put(gmem, 0, bytes, MIB)))
            raise_flag(OPENED);
        EXPECT_EQ(err, -ESTALE);
        EVENTUALLY(!mappings_of("of-the-program", ""));
        EXPECT_EQ(dowel_get(gmem, 0, bytes, 8), -ESTALE);
        raise_flag(DONE);
    }
    OK(dowel_endpoint_destroy(endpoint));
}

PROCESS_TEST(an_idle_reader_unmaps_a_dead_owners_memory, 2)
{
    int64_t word = 0;

    start();
    if (!rank) {
        share(alloc(MIB), MIB, ALL, 0);
        raise_flag(SHARED);
        await_flag(OPENED);
        die();
    }

    struct dowel_gmem *const gmem = open_ticket(0, true);

    EXPECT_EQ(mappings_of("dowel-pool", ""), 1);
    raise_flag(OPENED);
    EVENTUALLY(!mappings_of("dowel-pool", ""));
    EXPECT_EQ(dowel_get(gmem, 0, &word, 8), -ECONNRESET);
    EXPECT_EQ(dowel_put(gmem, 0, &word, 8), -ECONNRESET);
    OK(dowel_endpoint_destroy(endpoint));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_need_no_owner_and_pass_no_update),
        cmocka_unit_test(many_shares_take_one_mapping_for_each_kind_of_rights),
        cmocka_unit_test(a_destroy_stops_a_writer_and_unmaps_its_memory),
        cmocka_unit_test(an_idle_reader_unmaps_a_dead_owners_memory),
    };

    owner = shared_alloc(sizeof(*owner));
    tickets = shared_alloc((size_t)MANY * DOWEL_TICKET_MAX);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
