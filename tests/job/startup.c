/* Joining a job, and failing to. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "shm/rendezvous.h"
#include "support/job.h"

/* Runs when this rank has every peer's record, and before it acts on them. */
static void (*after_gather)(struct dw_peer_info *peers);

static int gather_and_meddle(void *ctx, const void *mine, void *all, size_t len)
{
    const int err = job_opts().allgather(ctx, mine, all, len);

    if (!err && after_gather)
        after_gather(all);
    return err;
}

static int join(uint64_t timeout_ms)
{
    struct dowel_init_opts opts = job_opts();

    opts.allgather = gather_and_meddle;
    opts.timeout_ms = timeout_ms;
    return dowel_init(&opts, &world);
}

static int count_entries(const char *path)
{
    DIR *const dir = opendir(path);
    int count = 0;

    while (dir && readdir(dir))
        count++;
    if (dir)
        closedir(dir);
    return count;
}

PROCESS_TEST(a_process_alone_is_a_job_of_one, 1)
{
    const struct dowel_init_opts zero = {0};

    OK(dowel_init(&zero, &world));
    EXPECT(dowel_team_rank(world) == 0 && dowel_team_size(world) == 1);
    OK(dowel_barrier(world));
}

PROCESS_TEST(jobs_come_and_go_and_overlap_without_a_leak, 5)
{
    const int descriptors = count_entries("/proc/self/fd");
    const int threads = count_entries("/proc/self/task");

    for (int i = 0; i < 3; i++) {
        OK(join(0));

        struct dowel_team *const first = world;

        OK(join(0));
        EXPECT_EQ(count_entries("/proc/self/task"), threads);
        EXPECT(dowel_team_rank(first) == rank && dowel_team_size(world) == nranks);
        OK(dowel_finalize(first));
        OK(dowel_sync(create(8)));
        OK(dowel_finalize(world));
    }
    world = NULL;
    EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
}

JOB_TEST(no_rank_leaves_a_barrier_early, 5)
{
    struct dowel_gmem *const gmem = create(8);

    for (int64_t round = 1; round <= 300; round++) {
        if (round % 50 == rank)
            usleep(2000);
        OK(dowel_fetch_add(gmem, 0, 1, NULL));
        OK(dowel_sync(gmem));
        EXPECT(read_word(gmem, 0) >= round * nranks);
    }
}

static int victim;

static void kill_victim(struct dw_peer_info *peers)
{
    (void)peers;
    if (rank == victim)
        die();
}

static void start_with_a_death(void)
{
    const int descriptors = count_entries("/proc/self/fd");

    after_gather = kill_victim;
    EXPECT_EQ(join(0), -ECONNRESET);
    expect_prompt();
    EXPECT(world == NULL);
    EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
}

static void any_rank_may_die_during_start_up(void **state)
{
    const int files = count_entries("/dev/shm");

    (void)state;
    for (victim = 0; victim < 7; victim++)
        run_processes(7, start_with_a_death);
    assert_int_equal(count_entries("/dev/shm"), files);
}

static void stall(struct dw_peer_info *peers)
{
    (void)peers;
    if (rank == 1)
        await_flag(0);
}

PROCESS_TEST(a_stalled_rank_times_the_others_out, 2)
{
    after_gather = stall;
    if (rank == 0)
        FAILS(join(200), -ETIMEDOUT, "rank 1 did not answer");
    else
        EXPECT_EQ(join(0), -ECONNRESET);
    raise_flag(0);
}

static void age(struct dw_peer_info *peers)
{
    peers[1].protocol++;
}

static void misorder(struct dw_peer_info *peers)
{
    peers[0].rank = 1;
}

PROCESS_TEST(ranks_that_cannot_work_together_say_why, 2)
{
    after_gather = age;
    FAILS(join(0), -EPROTO, "rank 1 speaks protocol");
    after_gather = misorder;
    FAILS(join(0), -EINVAL, "rank order");
    after_gather = NULL;

    if (rank == 1)
        setenv("DOWEL_SIMD", "mmx", 1);
    FAILS(join(0), -EINVAL, "DOWEL_SIMD is \"mmx\"");
    unsetenv("DOWEL_SIMD");
    setenv("DOWEL_TRANSPORT", "pigeon", 1);
    FAILS(join(0), -EINVAL, "DOWEL_TRANSPORT is \"pigeon\"");
    unsetenv("DOWEL_TRANSPORT");
    setenv("DOWEL_LOG", "loud", 1);
    FAILS(join(0), -EINVAL, "DOWEL_LOG is \"loud\"");
}

/* The victim's limit rises until the job starts, so each descriptor in turn is the one too many. */
static void run_short_of_descriptors(void)
{
    struct rlimit limit;
    int failures = 0;

    OK(getrlimit(RLIMIT_NOFILE, &limit));
    for (rlim_t allowed = 3; !world; allowed++) {
        if (rank == victim)
            OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){allowed, limit.rlim_max}));

        const int err = join(0);

        OK(setrlimit(RLIMIT_NOFILE, &limit));
        if (err && rank == victim)
            FAILS(err, -EMFILE, "ulimit -n");
        failures += err != 0;
    }
    EXPECT(failures > nranks);
}

static void one_ranks_lack_of_descriptors_fails_them_all(void **state)
{
    (void)state;
    for (victim = 0; victim < 4; victim++)
        run_processes(4, run_short_of_descriptors);
}

static int refuse(void *ctx, const void *mine, void *all, size_t len)
{
    (void)mine, (void)all, (void)len;
    return *(const int *)ctx;
}

PROCESS_TEST(bad_options_are_refused, 1)
{
    int result = -EPIPE;
    struct dowel_init_opts opts = {.size = sizeof(opts), .ctx = &result, .rank = 2, .nranks = 2};

    FAILS(dowel_init(&opts, &world), -EINVAL, "no allgather");
    opts.allgather = refuse;
    FAILS(dowel_init(&opts, &world), -EINVAL, "rank 2 of 2");
    opts.rank = 0;
    FAILS(dowel_init(&opts, &world), -EPIPE, "allgather returned");
    result = 13;
    FAILS(dowel_init(&opts, &world), -EIO, "allgather returned 13");
}

PROCESS_TEST(a_broken_launcher_environment_is_not_taken_for_running_alone, 1)
{
    setenv("PMI_SIZE", "4", 1);
    FAILS(dowel_init(NULL, &world), -EINVAL, "PMI_SIZE is 4");
    setenv("PMI_FD", "900", 1);
    setenv("PMI_RANK", "4", 1);
    FAILS(dowel_init(NULL, &world), -EINVAL, "PMI_RANK is \"4\"");
    setenv("PMI_RANK", "3", 1);
    FAILS(dowel_init(NULL, &world), -EINVAL, "not an open socket");
}

static const struct script {
    const char *replies;
    int code;
    const char *text;
} * script;

/* The launcher is a double: a socket with its replies already written. */
static void join_a_scripted_launcher(void)
{
    const struct dowel_init_opts opts = {.size = sizeof(opts), .timeout_ms = 100};
    char number[16];
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    if (script->replies)
        EXPECT_EQ(write(ends[0], script->replies, strlen(script->replies)),
                  strlen(script->replies));
    else
        close(ends[0]);
    snprintf(number, sizeof(number), "%d", ends[1]);
    setenv("PMI_FD", number, 1);
    setenv("PMI_RANK", "0", 1);
    setenv("PMI_SIZE", "1", 1);
    FAILS(dowel_init(&opts, &world), script->code, script->text);
}

static void a_launcher_that_misbehaves_gives_an_error(void **state)
{
#define GREETING "cmd=response_to_init rc=0\ncmd=maxes\n"
    static char endless[3000];
    const struct script scripts[] = {
        {NULL, -ECONNRESET, "lost the launcher"},
        {"", -ETIMEDOUT, "did not answer cmd=init"},
        {"hello\n", -EPROTO, "\"hello\""},
        {"cmd=response_to_init rc=-1\n", -EPROTO, "rc=-1"},
        {memset(endless, 'x', sizeof(endless) - 1), -EPROTO, "lost the launcher"},
        {GREETING "cmd=my_kvsname\n", -EPROTO, "no key space"},
        {GREETING "cmd=my_kvsname kvsname=k\ncmd=put_result rc=0\ncmd=barrier_out\n"
                  "cmd=get_result rc=0 value=zz\n",
         -EPROTO, "another release"},
    };

    (void)state;
    for (script = scripts; script < scripts + COUNT(scripts); script++)
        run_processes(1, join_a_scripted_launcher);
}

PROCESS_TEST(segments_do_not_take_the_place_of_closed_standard_streams, 2)
{
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    OK(join(0));
    EXPECT(fcntl(STDIN_FILENO, F_GETFD) < 0 && fcntl(STDOUT_FILENO, F_GETFD) < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_alone_is_a_job_of_one),
        cmocka_unit_test(jobs_come_and_go_and_overlap_without_a_leak),
        cmocka_unit_test(no_rank_leaves_a_barrier_early),
        cmocka_unit_test(any_rank_may_die_during_start_up),
        cmocka_unit_test(a_stalled_rank_times_the_others_out),
        cmocka_unit_test(ranks_that_cannot_work_together_say_why),
        cmocka_unit_test(one_ranks_lack_of_descriptors_fails_them_all),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(a_broken_launcher_environment_is_not_taken_for_running_alone),
        cmocka_unit_test(a_launcher_that_misbehaves_gives_an_error),
        cmocka_unit_test(segments_do_not_take_the_place_of_closed_standard_streams),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
