/* The registry of threads. */
#include <sys/wait.h>

#include "support/fake_domain.h"
#include "support/job.h"
#include "util/thread.h"

enum { MANY = DW_THREAD_INDICES + 40 };

static pthread_barrier_t all_alive;
static struct dowel_gmem *gmem;
static struct dowel_cache *cache;
static char *page;

struct identity {
    uint64_t serial;
    uint32_t index;
};

/* The main thread has the first. */
static size_t count_records(void)
{
    size_t count = 0;

    for (const struct dw_thread *thread = dw_self; thread; thread = thread->next)
        count++;
    return count;
}

static void *use_everything(void *identity)
{
    void *block;

    EXPECT_EQ(strlen(dowel_last_error()), 0);
    OK(dowel_fetch_add(gmem, 0, 1, NULL));
    EXPECT_EQ(strlen(dowel_last_error()), 0);
    touch(cache, page, PAGE, DOWEL_STABLE);
    OK(dowel_pool_alloc(dowel_team_pool(world), 64, 0, &block));
    OK(dowel_pool_free(dowel_team_pool(world), block));
    FAILS(dowel_pool_destroy(NULL), -EINVAL, "NULL");
    *(struct identity *)identity = (struct identity){dw_self->serial, dw_thread_index};
    pthread_barrier_wait(&all_alive);
    return NULL;
}

static void run_many(struct identity *identities)
{
    pthread_t threads[MANY];
    size_t indexed = 0;

    for (size_t i = 0; i < MANY; i++)
        threads[i] = start_thread(use_everything, &identities[i]);
    for (size_t i = 0; i < MANY; i++)
        join_thread(threads[i]);
    for (size_t i = 0; i < MANY; i++) {
        indexed += identities[i].index != 0;
        for (size_t j = 0; identities[i].index && j < i; j++)
            EXPECT(identities[i].index != identities[j].index);
    }
    /* Index 0 means none, and the main thread has one. */
    EXPECT_EQ(indexed, DW_THREAD_INDICES - 2);
}

JOB_TEST(more_threads_than_indices_work_and_pass_on_their_records, 1)
{
    static struct identity identities[2 * MANY];
    struct fake fake = {0};

    gmem = create(8);
    page = map_pages(NULL, PAGE);
    fake_open(&fake, (struct dowel_domain_ops){0});
    cache = open_cache(fake.domain, 0, 0);
    touch(cache, page, PAGE, DOWEL_STABLE);
    OK(pthread_barrier_init(&all_alive, NULL, MANY));
    run_many(identities);
    run_many(identities + MANY);
    EXPECT_EQ(count_records(), MANY + 1);
    EXPECT_EQ(read_word(gmem, 0), 2 * MANY);
    EXPECT_EQ(stats_of(cache).hits, 2 * MANY);
    for (size_t i = 0; i < COUNT(identities); i++)
        for (size_t j = 0; j < i; j++)
            EXPECT(identities[i].serial != identities[j].serial);
    OK(dowel_cache_destroy(cache));
    fake_close(&fake);
}

static void *add_one(void *unused)
{
    OK(dowel_fetch_add(gmem, 0, 1, NULL));
    return unused;
}

/* The first error registers the child's thread. */
JOB_TEST(a_forked_child_inherits_no_record, 1)
{
    int status;

    gmem = create(8);
    join_thread(start_thread(add_one, NULL));

    const pid_t child = fork();

    if (!child) {
        for (int i = 0; i < 2; i++)
            EXPECT_EQ(dowel_fetch_add(gmem, 0, 1, NULL), -EPERM);
        _exit(0);
    }
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(read_word(gmem, 0), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_threads_than_indices_work_and_pass_on_their_records),
        cmocka_unit_test(a_forked_child_inherits_no_record),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
