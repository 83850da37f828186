#include "job.h"
#include "launched.h"

#include <execinfo.h>
#include <glob.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "boot/layout.h"
#include "coll/team.h"
#include "net/ofi/provider.h"
#include "os/tcp.h"
#include "os/wait.h"

enum { MAX_RANKS = 256, TIME_LIMIT_S = 120 };

struct dowel_team *world;

static struct shared_state {
    _Atomic bool flags[FLAGS];
    _Atomic bool will_be_killed[MAX_RANKS];
    _Atomic bool somebody_died;
    _Atomic int64_t died_at_ms;
    _Atomic int lost_wakeups;
    _Atomic int arrivals;
    _Atomic int counts[FLAGS];
    _Alignas(8) char slots[MAX_RANKS][256];
} * shared;

int ranks_per_node;
int thinning;
bool crowded_teams;
bool attaches;
int wakeup_grace_ms = 5000;

__attribute__((constructor)) static void read_settings(void)
{
    const char *const layout = getenv("DOWEL_TEST_RANKS_PER_NODE");
    const char *const thin = getenv("DOWEL_TEST_THINNING");

    cmocka_set_test_filter(getenv("DOWEL_TEST_ONLY"));
    ranks_per_node = layout ? atoi(layout) : 0;
    crowded_teams = getenv("DOWEL_TEST_CROWDED") != NULL;
    attaches = getenv("DOWEL_TEST_ATTACHED") != NULL;
    thinning = thin ? atoi(thin) : SANITIZED ? 10 : 1;
    if (thinning < 1 || getenv("DOWEL_TEST_WHOLE"))
        thinning = 1;
}

/* A wake-up is dear in the emulated guest. */
static void sleep_briefly(void)
{
    usleep(in_guest() ? 10000 : 200);
}

int node_of(int some_rank)
{
    if (ranks_per_node < 0)
        return some_rank % -ranks_per_node;
    return ranks_per_node ? some_rank / ranks_per_node : 0;
}

bool over_fabric(void)
{
    const char *const transport = getenv("DOWEL_TRANSPORT");

    return ranks_per_node || launched_jobs() || (transport && strcmp(transport, "fabric") == 0);
}

/* Once for all jobs, since it takes a good part of a second. Listing the providers opens the
 * guest's device, which ranks must not inherit. */
static void load_libfabric(void)
{
    static bool loaded;
    struct dw_fi_info *list;

    if (!loaded && dw_providers_load() == 0 && !in_guest() && dw_providers_list(16, &list) == 0)
        dw_fi.freeinfo(list);
    loaded = true;
}

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void *shared_alloc(size_t len)
{
    const int fd = launched_share(len);
    void *const memory =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    if (fd >= 0)
        close(fd);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

static int barrier(void)
{
    const int goal = (shared->arrivals++ / nranks + 1) * nranks;

    while (shared->arrivals < goal) {
        if (shared->somebody_died && shared->arrivals < goal)
            return -ECONNRESET;
        sleep_briefly();
    }
    return 0;
}

static int allgather(void *ctx, const void *mine, void *all, size_t len)
{
    (void)ctx;
    EXPECT(len <= sizeof(shared->slots[0]));
    memcpy(shared->slots[rank], mine, len);
    if (ranks_per_node && len == sizeof(struct dw_peer_info)) {
        struct dw_peer_info *const info = (void *)shared->slots[rank];

        snprintf(info->where.host, sizeof(info->where.host), "node%d", node_of(rank));
    }

    const int err = barrier();

    for (int i = 0; !err && i < nranks; i++)
        memcpy((char *)all + i * len, shared->slots[i], len);
    return err ? err : barrier();
}

struct dowel_init_opts job_opts(void)
{
    return (struct dowel_init_opts){.size = sizeof(struct dowel_init_opts),
                                    .allgather = allgather,
                                    .rank = rank,
                                    .nranks = nranks};
}

// NOLINTBEGIN(bugprone-signal-handler): the process is lost anyway
static void show_stack(int number)
{
    void *frames[32];

    backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDERR_FILENO);
    signal(number, SIG_DFL);
}
// NOLINTEND(bugprone-signal-handler)

static bool any_is_killed(void)
{
    for (int i = 0; i < nranks; i++)
        if (shared->will_be_killed[i])
            return true;
    return false;
}

/* The waker may have lost its CPU between making the condition true and signalling, so the sleep
 * goes on. The wake-up is lost only if it still does not come. A killed rank owes none. */
static void audit_wakeup(_Atomic uint32_t *word, uint32_t expected)
{
    enum { SLICE_MS = 20 };

    /* By slices, so that a pause of the whole machine uses up only one. */
    for (int waited = 0; waited < wakeup_grace_ms; waited += SLICE_MS)
        if (any_is_killed() || !dw_futex_wait(word, expected, SLICE_MS * DW_MS))
            return;
    fprintf(stderr, "rank %d: a nap ended with its condition true, and no wake-up came\n", rank);
    shared->lost_wakeups++;
}

int take_lost_wakeups(void)
{
    return atomic_exchange(&shared->lost_wakeups, 0);
}

static void become_rank(int index, void (*body)(void))
{
    static const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};

    for (size_t i = 0; i < COUNT(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    if (in_guest() || SANITIZED) /* Neither keeps a core. */
        signal(SIGSEGV, show_stack);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(TIME_LIMIT_S);
    rank = index;
    dw_wakeup_auditor = audit_wakeup;
    body();
    if (world)
        OK(dowel_finalize(world));
    world = NULL;
    EXPECT_EQ(shared->lost_wakeups, 0);
    exit(0);
}

/* Returns the number of ranks that did not end as intended. */
static int wait_for_ranks(pid_t *pids, int count)
{
    int failures = 0;

    for (int left = count; left > 0; left--) {
        int status;
        const pid_t pid = wait(&status);
        int index = 0;

        while (index < count - 1 && pids[index] != pid)
            index++;
        pids[index] = 0;
        if (shared->will_be_killed[index] && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
            shared->somebody_died = true;
        } else if (status && (!failures || status != SIGKILL)) {
            /* The first to be reaped may have failed because of another. */
            print_error("rank %d ended with wait status %#x\n", index, status);
            failures++;
            for (int i = 0; i < count; i++)
                if (pids[i])
                    kill(pids[i], SIGKILL);
        }
    }
    return failures;
}

static void prepare(int count)
{
    assert_in_range(count, 1, MAX_RANKS);
    if (!shared)
        shared = shared_alloc(sizeof(*shared));
    if (!launched_as_rank())
        memset(shared, 0, sizeof(*shared));
    nranks = count;
}

void run_processes(int count, void (*body)(void))
{
    pid_t pids[MAX_RANKS];

    prepare(count);
    if (launched_as_rank())
        return;
    if (over_fabric() && !launched_jobs())
        load_libfabric();
    fflush(NULL);
    for (int i = 0; i < count; i++) {
        pids[i] = fork();
        assert_true(pids[i] >= 0);
        if (pids[i] == 0)
            become_rank(i, body);
    }
    assert_int_equal(wait_for_ranks(pids, count), 0);
}

static void (*job_body)(void);

static void join_and_run(void)
{
    const struct dowel_init_opts opts = job_opts();

    OK(dowel_init(&opts, &world));
    world->crowded = crowded_teams && dw_uses_trees(world);
    dw_trees_build(world);
    job_body();
}

static void join_by_launcher(void)
{
    OK(dowel_init(NULL, &world));
    rank = dowel_team_rank(world);
    EXPECT_EQ(dowel_team_size(world), nranks);
    job_body();
}

void run_forked_job(int count, void (*body)(void))
{
    job_body = body;
    run_processes(count, join_and_run);
}

void run_job(int count, void (*body)(void))
{
    if (!launched_jobs() || count < 2 || count > LAUNCHED_MOST) {
        run_forked_job(count, body);
        return;
    }
    prepare(count);
    job_body = body;
    if (launched_job(count))
        become_rank(0, join_by_launcher);
}

void count_to(int counter, int goal)
{
    for (shared->counts[counter]++; shared->counts[counter] < goal;)
        sleep_briefly();
}

void strict_barrier(void)
{
    OK(dowel_barrier(world));
    count_to(FLAGS - 1, nranks);
}

pid_t pid_of(int some_rank)
{
    pid_t pid = getpid();

    OK(dowel_broadcast(world, &pid, sizeof(pid), some_rank));
    strict_barrier();
    return pid;
}

/* Whether all of its threads but the caller are in that state. */
static bool all_threads_in(pid_t pid, const char *state)
{
    char pattern[64];
    bool all = true;
    glob_t threads;

    snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/stat", (int)pid);
    OK(glob(pattern, 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *const file = fopen(threads.gl_pathv[i], "r");
        char line[512];

        /* A thread may have been ending. */
        all &= file && fgets(line, sizeof(line), file) &&
               (strstr(line, state) || strtol(line, NULL, 10) == gettid());
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return all;
}

void stop_process(pid_t pid)
{
    OK(kill(pid, SIGSTOP));
    EVENTUALLY(all_threads_in(pid, ") T "));
}

void continue_process(pid_t pid)
{
    EXPECT(all_threads_in(pid, ") T "));
    OK(kill(pid, SIGCONT));
}

void await_sleeping_threads(void)
{
    EVENTUALLY(all_threads_in(getpid(), ") S "));
}

void shrink_tcp_buffers(int which, int len)
{
    struct dw_tcp_socket *sockets;
    size_t count;

    EXPECT(dw_tcp_list(&sockets, &count));
    for (size_t i = 0; i < count; i++)
        setsockopt(sockets[i].fd, SOL_SOCKET, which, &len, sizeof(len));
    free(sockets);
}

void expect_to_be_killed(void)
{
    shared->will_be_killed[rank] = true;
}

bool in_guest(void)
{
    return getenv("DOWEL_TEST_GUEST") != NULL;
}

int affordable(int repeats)
{
    return (repeats + thinning - 1) / thinning;
}

void raise_flag(int flag)
{
    shared->flags[flag] = true;
}

bool flag_raised(int flag)
{
    return shared->flags[flag];
}

void await_flag(int flag)
{
    while (!shared->flags[flag])
        sleep_briefly();
}

void die(void)
{
    shared->will_be_killed[rank] = true;
    shared->died_at_ms = now_ms();
    kill(getpid(), SIGKILL);
    for (;;)
        pause();
}

void await_death(void)
{
    while (!shared->somebody_died)
        sleep_briefly();
}

void expect_prompt(void)
{
    EXPECT(shared->died_at_ms != 0);
    EXPECT(now_ms() - shared->died_at_ms < 2000);
}

void finalize_after_death(void)
{
    EXPECT_EQ(dowel_finalize(world), -ECONNRESET);
    world = NULL;
}

struct dowel_gmem *create_with(size_t local_size, const struct dowel_gmem_opts *opts)
{
    struct dowel_gmem *gmem = NULL;

    if (attaches)
        OK(dowel_gmem_attach(world, local_size ? map_pages(NULL, local_size) : NULL, local_size,
                             opts, &gmem));
    else
        OK(dowel_gmem_create(world, local_size, opts, &gmem));
    return gmem;
}

struct dowel_gmem *create(size_t local_size)
{
    return create_with(local_size, NULL);
}

uint64_t total_of(const struct dowel_gmem *gmem)
{
    return dowel_gmem_offset(gmem, nranks);
}

struct dowel_view *obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode)
{
    struct dowel_view *view = NULL;

    OK(dowel_obtain(gmem, offset, len, mode, &view));
    return view;
}

int64_t read_word(struct dowel_gmem *gmem, uint64_t offset)
{
    int64_t word = -1;

    OK(dowel_get(gmem, offset, &word, sizeof(word)));
    return word;
}

static long lock_waits(const struct dowel_gmem *gmem)
{
    static const char label[] = "waits for a lock: ";
    char text[4096];

    dowel_gmem_describe(gmem, text, sizeof(text));

    const char *const found = strstr(text, label);

    EXPECT(found);
    return strtol(found + strlen(label), NULL, 10);
}

pthread_t start_waiter(const struct dowel_gmem *gmem, void *(*body)(void *), void *arg)
{
    const long before = lock_waits(gmem);
    const pthread_t thread = start_thread(body, arg);

    while (lock_waits(gmem) == before)
        sleep_briefly();
    return thread;
}
