/* An owner that forks, ends its first thread, or changes its user. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "coll/team.h"
#include "support/job.h"

enum { NOBODY = 65534, RIGHTS = DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE };
enum { SHARED, READ };

static struct dowel_endpoint *owner;
static struct dowel_gmem *shared;
static struct dowel_pool *pool;
static char *ticket;
static bool pauses_in_fork;

static void share_pool_memory(void)
{
    void *block;

    OK(dowel_pool_create(NULL, &pool));
    OK(dowel_pool_alloc(pool, 8, 0, &block));
    *(int64_t *)block = 7;
    OK(dowel_endpoint_create(NULL, &owner));
    OK(dowel_share(owner, block, 8, RIGHTS, &shared));
    EXPECT(dowel_share_ticket(shared, ticket, DOWEL_TICKET_MAX) > 0);
}

static void read_it(void)
{
    struct dowel_endpoint *reader;
    struct dowel_gmem *opened;
    char text[2048];

    await_flag(SHARED);
    OK(dowel_endpoint_create(NULL, &reader));
    OK(dowel_open(reader, ticket, &opened));
    EXPECT_EQ(read_word(opened, 0), 7);
    dowel_gmem_describe(opened, text, sizeof(text));
    EXPECT(strstr(text, "by a direct mapping"));
    OK(dowel_gmem_destroy(opened));
    OK(dowel_endpoint_destroy(reader));
    raise_flag(READ);
}

static void let_it_be_read(void)
{
    raise_flag(SHARED);
    await_flag(READ);
}

static void pause_in_fork(void)
{
    if (pauses_in_fork)
        let_it_be_read();
}

/* Before the library's, so that it runs where the copies of a large pool take their time. */
__attribute__((constructor(101))) static void handle_forks(void)
{
    OK(pthread_atfork(pause_in_fork, NULL, NULL));
}

PROCESS_TEST(readers_are_served_while_the_owner_forks, 2)
{
    if (rank == 1) {
        read_it();
        return;
    }
    share_pool_memory();
    pauses_in_fork = true;
    if (fork() == 0)
        _exit(0);
    EXPECT(wait(NULL) > 0);
}

static bool first_thread_has_ended(void)
{
    char path[64];

    return readlink("/proc/self/exe", path, sizeof(path)) < 0;
}

static void *join_and_share(void *unused)
{
    const struct dowel_init_opts opts = job_opts();
    char *const constant = map_pages(NULL, MIB);
    struct dowel_gmem *refused;

    EVENTUALLY(first_thread_has_ended());
    OK(dowel_init(&opts, &world));
    share_pool_memory();
    OK(mprotect(constant, MIB, PROT_READ));
    FAILS(dowel_share(owner, constant, MIB, RIGHTS, &refused), -EFAULT, "written");
    let_it_be_read();
    OK(dowel_finalize(world));
    _exit(0);
    return unused;
}

static void end_the_first_thread(void)
{
    const struct dowel_init_opts opts = job_opts();

    if (rank == 0) {
        start_thread(join_and_share, NULL);
        pthread_exit(NULL);
    }
    OK(dowel_init(&opts, &world));
    EXPECT_EQ(world->local_size, 2);
    read_it();
}

static void nothing_changes_once_the_first_thread_has_ended(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("sanitizers read /proc/self themselves");
    run_processes(2, end_the_first_thread);
}

static void change_the_owners_user(void)
{
    if (rank == 1) {
        read_it();
        return;
    }
    share_pool_memory();
    OK(setuid(NOBODY));
    let_it_be_read();
    _exit(0);
}

static void an_endpoint_stays_with_the_user_who_created_it(void **state)
{
    (void)state;
    if (geteuid() != 0)
        SKIP_BECAUSE("it needs root");
    run_processes(2, change_the_owners_user);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readers_are_served_while_the_owner_forks),
        cmocka_unit_test(nothing_changes_once_the_first_thread_has_ended),
        cmocka_unit_test(an_endpoint_stays_with_the_user_who_created_it),
    };

    ticket = shared_alloc(DOWEL_TICKET_MAX);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
