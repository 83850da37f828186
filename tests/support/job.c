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
#include "transport/fabric/provider.h"

enum { MAX_RANKS = 80, TIME_LIMIT_S = 120 };

struct dowel_team *world;

static struct board {
    _Atomic bool flags[FLAGS];
    _Atomic bool doomed[MAX_RANKS];
    _Atomic bool somebody_died;
    _Atomic int64_t died_at_ms;
    _Atomic int arrivals;
    _Atomic int counts[FLAGS];
    _Alignas(8) char slots[MAX_RANKS][256];
} * board;

int ranks_per_node;
int thinning;

__attribute__((constructor)) static void read_settings(void)
{
    const char *const layout = getenv("DOWEL_TEST_RANKS_PER_NODE");
    const char *const thin = getenv("DOWEL_TEST_THINNING");

    ranks_per_node = layout ? atoi(layout) : 0;
    thinning = thin ? atoi(thin) : SANITIZED ? 10 : 1;
    if (thinning < 1 || getenv("DOWEL_TEST_WHOLE"))
        thinning = 1;
}

/* A wake-up is dear in the emulated guest. */
static void doze(void)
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

    if (!loaded && dw_providers_load(16) == 0 && !in_guest() && dw_providers_list(16, &list) == 0)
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

static int meet(void)
{
    const int goal = (board->arrivals++ / nranks + 1) * nranks;

    while (board->arrivals < goal) {
        if (board->somebody_died && board->arrivals < goal)
            return -ECONNRESET;
        doze();
    }
    return 0;
}

static int allgather(void *ctx, const void *mine, void *all, size_t len)
{
    (void)ctx;
    EXPECT(len <= sizeof(board->slots[0]));
    memcpy(board->slots[rank], mine, len);
    if (ranks_per_node && len == sizeof(struct dw_card)) {
        struct dw_card *const card = (void *)board->slots[rank];

        snprintf(card->where.host, sizeof(card->where.host), "node%d", node_of(rank));
    }

    const int err = meet();

    for (int i = 0; !err && i < nranks; i++)
        memcpy((char *)all + i * len, board->slots[i], len);
    return err ? err : meet();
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

static void become_rank(int index, void (*body)(void))
{
    static const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};

    for (size_t i = 0; i < COUNT(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    if (in_guest()) /* Which keeps no core. */
        signal(SIGSEGV, show_stack);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(TIME_LIMIT_S);
    rank = index;
    body();
    if (world)
        OK(dowel_finalize(world));
    world = NULL;
    exit(0);
}

/* Returns the number of ranks that did not end as intended. */
static int reap(pid_t *pids, int count)
{
    int failures = 0;

    for (int left = count; left > 0; left--) {
        int status;
        const pid_t pid = wait(&status);
        int index = 0;

        while (index < count - 1 && pids[index] != pid)
            index++;
        pids[index] = 0;
        if (board->doomed[index] && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
            board->somebody_died = true;
        } else if (status && !failures++) {
            print_error("rank %d ended with wait status %#x\n", index, status);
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
    if (!board)
        board = shared_alloc(sizeof(*board));
    if (!launched_as_rank())
        memset(board, 0, sizeof(*board));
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
    assert_int_equal(reap(pids, count), 0);
}

static void (*job_body)(void);

static void join_and_run(void)
{
    const struct dowel_init_opts opts = job_opts();

    OK(dowel_init(&opts, &world));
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
    for (board->counts[counter]++; board->counts[counter] < goal;)
        doze();
}

void line_up(void)
{
    OK(dowel_barrier(world));
    count_to(FLAGS - 1, nranks);
}

pid_t pid_of(int some_rank)
{
    pid_t pid = getpid();

    OK(dowel_broadcast(world, &pid, sizeof(pid), some_rank));
    line_up();
    return pid;
}

static bool all_threads_stopped(pid_t pid)
{
    char pattern[64];
    bool stopped = true;
    glob_t threads;

    snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/stat", (int)pid);
    OK(glob(pattern, 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *const file = fopen(threads.gl_pathv[i], "r");
        char line[512];

        EXPECT(file && fgets(line, sizeof(line), file));
        stopped &= strstr(line, ") T ") != NULL;
        fclose(file);
    }
    globfree(&threads);
    return stopped;
}

void stop_process(pid_t pid)
{
    OK(kill(pid, SIGSTOP));
    EVENTUALLY(all_threads_stopped(pid));
}

void doom(void)
{
    board->doomed[rank] = true;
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
    board->flags[flag] = true;
}

bool flag_raised(int flag)
{
    return board->flags[flag];
}

void await_flag(int flag)
{
    while (!board->flags[flag])
        doze();
}

void die(void)
{
    board->doomed[rank] = true;
    board->died_at_ms = now_ms();
    kill(getpid(), SIGKILL);
    for (;;)
        pause();
}

void await_death(void)
{
    while (!board->somebody_died)
        doze();
}

void expect_prompt(void)
{
    EXPECT(board->died_at_ms != 0);
    EXPECT(now_ms() - board->died_at_ms < 2000);
}

void finalize_bereaved(void)
{
    EXPECT_EQ(dowel_finalize(world), -ECONNRESET);
    world = NULL;
}

struct dowel_gmem *create(size_t local_size)
{
    struct dowel_gmem *gmem = NULL;

    OK(dowel_gmem_create(world, local_size, NULL, &gmem));
    return gmem;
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
        doze();
    return thread;
}
