/* Global memories over bytes that the program already has. The other suites run on them too, under
 * DOWEL_TEST_ATTACHED. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "gmem/part/attached.h"
#include "support/job.h"

#define PART (384 * KIB)

enum { BLOCKS = 2500, BLOCK = 512 };
enum { DONE, INSIDE, DESTROYED };

static uint64_t seed;
static _Alignas(8) char statics[PART];

/* Calls that have moved more than a mark. */
static _Atomic int kernel_copies;
static void (*before_write)(void);
static bool cannot_pin;

// NOLINTBEGIN(bugprone-reserved-identifier)
typedef ssize_t copy_fn(pid_t pid, const struct iovec *local, unsigned long nlocal,
                        const struct iovec *remote, unsigned long nremote, unsigned long flags);
copy_fn __real_process_vm_readv, __wrap_process_vm_readv;
copy_fn __real_process_vm_writev, __wrap_process_vm_writev;
__typeof__(dw_net_register) __real_dw_net_register, __wrap_dw_net_register;

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long nlocal,
                                const struct iovec *remote, unsigned long nremote,
                                unsigned long flags)
{
    const ssize_t moved = __real_process_vm_readv(pid, local, nlocal, remote, nremote, flags);

    kernel_copies += moved > 8;
    return moved;
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long nlocal,
                                 const struct iovec *remote, unsigned long nremote,
                                 unsigned long flags)
{
    if (before_write)
        before_write();

    const ssize_t moved = __real_process_vm_writev(pid, local, nlocal, remote, nremote, flags);

    kernel_copies += moved > 8;
    return moved;
}

int __wrap_dw_net_register(struct dw_net *net, void *addr, size_t len, unsigned access,
                           struct dw_mr **mr, struct dw_remote_mr *remote)
{
    return cannot_pin ? dw_fail(-ENOMEM, "the test refuses to pin")
                      : __real_dw_net_register(net, addr, len, access, mr, remote);
}
// NOLINTEND(bugprone-reserved-identifier)

static struct dowel_gmem *attach(void *addr, size_t len)
{
    struct dowel_gmem *gmem = NULL;

    OK(dowel_gmem_attach(world, addr, len, NULL, &gmem));
    EXPECT(dowel_gmem_local(gmem) == (len ? addr : NULL));
    return gmem;
}

/* TSan cannot see an order that runs through another process. Counting takes the helper's lock. */
static void sync_with_helper(struct dowel_gmem *gmem)
{
    if (gmem->remote)
        dw_net_count(gmem->remote->net);
    OK(dowel_sync(gmem));
    if (gmem->remote)
        dw_net_count(gmem->remote->net);
}

static bool describes(const struct dowel_gmem *gmem, const char *words)
{
    char text[2048];

    EXPECT(dowel_gmem_describe(gmem, text, sizeof(text)) < (int)sizeof(text));
    return strstr(text, words) != NULL;
}

/* Whether a process may read one that is not its descendant, as Yama forbids. */
static bool kernel_allows(void)
{
    struct dw_process_mark mark;
    int status;

    dw_process_mark_create(&mark);

    const pid_t child = fork();

    if (!child)
        _exit(dw_process_reachable(&mark));
    assert_int_equal(waitpid(child, &status, 0), child);
    dw_process_mark_destroy(&mark);
    return WIFEXITED(status) && WEXITSTATUS(status);
}

static void deny_kernel_copies(void)
{
    deny_system_call(SYS_process_vm_readv, EPERM);
    deny_system_call(SYS_process_vm_writev, EPERM);
}

static void run_on_nodes(int per_node, int count, void (*body)(void))
{
    const int before = ranks_per_node;

    ranks_per_node = per_node;
    run_forked_job(count, body);
    ranks_per_node = before;
}

static void fill(char *bytes, size_t len, uint64_t *random)
{
    for (size_t i = 0; i < len; i += 8) {
        const uint64_t word = random_next(random);

        memcpy(bytes + i, &word, len - i < 8 ? len - i : 8);
    }
}

/* Runs of one call, which may overlap in the memory, and so must go in order. */
struct runs {
    struct dowel_span spans[40];
    struct dowel_dim dim;
    char buf[2 * PART];
};

static void choose_runs(struct runs *runs, uint64_t total, bool scattered, uint64_t *random)
{
    static const size_t bounds[] = {16, 3000, 40 * KIB, 2 * PART};
    const size_t count = random_below(random, 2) ? 1 : 1 + random_below(random, COUNT(runs->spans));
    const size_t bound = bounds[random_below(random, COUNT(bounds))];
    const size_t len =
        1 + random_below(random, bound < 2 * PART / count ? bound : 2 * PART / count);
    const uint64_t stride = random_below(random, (total - len) / count);
    const uint64_t first = random_below(random, total - len - (count - 1) * stride + 1);

    runs->dim = (struct dowel_dim){count, len, stride};
    for (size_t i = 0; i < count; i++)
        runs->spans[i] = (struct dowel_span){scattered ? random_below(random, total - len + 1)
                                                       : first + i * stride,
                                             runs->buf + i * len, len};
}

static void move_runs(struct dowel_gmem *gmem, const struct runs *runs, bool puts, bool scattered,
                      bool blocks)
{
    const struct dowel_span *const s = runs->spans;
    struct dowel_request request = {0};
    struct dowel_request *const wanted = blocks ? NULL : &request;

    if (scattered)
        OK((puts ? dowel_put_scattered : dowel_get_scattered)(gmem, DOWEL_GLOBAL, s,
                                                              runs->dim.count, wanted));
    else if (puts)
        OK(dowel_put_strided(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, &runs->dim, 1, wanted));
    else
        OK(dowel_get_strided(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, &runs->dim, 1, wanted));
    OK(dowel_wait(gmem, request));
}

/* Every rank keeps the same model. One acts, with no flush between its calls. */
static void take_step(struct dowel_gmem *gmem, char *model, bool acts, uint64_t *random)
{
    static struct runs runs;
    const bool scattered = random_below(random, 2);
    const bool puts = random_below(random, 2);
    const bool blocks = random_below(random, 3);
    const struct dowel_span *const s = runs.spans;

    choose_runs(&runs, total_of(gmem), scattered, random);
    fill(runs.buf, runs.dim.count * s->len, random);
    if (random_below(random, 6) == 0) {
        struct dowel_view *const view =
            acts ? obtain(gmem, s->offset, s->len, DOWEL_READWRITE) : NULL;

        if (view) {
            EXPECT(memcmp(dowel_view_data(view), model + s->offset, s->len) == 0);
            memcpy(dowel_view_data(view), s->buf, s->len);
            OK(dowel_release(view));
        }
        memcpy(model + s->offset, s->buf, s->len);
        return;
    }
    if (acts)
        move_runs(gmem, &runs, puts, scattered, blocks);
    for (size_t i = 0; i < runs.dim.count; i++) {
        if (puts)
            memcpy(model + s[i].offset, s[i].buf, s[i].len);
        else if (acts)
            EXPECT(memcmp(model + s[i].offset, s[i].buf, s[i].len) == 0);
    }
}

/* By rank: statics, malloc at an odd address, nothing, a file, the stack, and the pool. */
static void match_a_plain_array(void)
{
    char stack[PART / 4 + 3];
    FILE *const file = tmpfile();
    char *const heap = malloc(PART);
    void *pooled;

    EXPECT(file && heap);
    OK(ftruncate(fileno(file), PART));
    OK(dowel_pool_alloc(dowel_team_pool(world), PART, 0, &pooled));

    char *const mapped = mmap(NULL, PART, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    char *const starts[] = {statics, heap + 1, NULL, mapped + 100, stack, pooled};
    const size_t lens[] = {PART, PART - 6, 0, PART - 100, sizeof(stack), PART};
    char *const model = malloc(COUNT(lens) * PART);
    uint64_t random = seed;
    size_t start = 0;

    EXPECT(model && mapped != MAP_FAILED);
    fill(model, COUNT(lens) * PART, &random);
    for (int i = 0; i < rank; i++)
        start += lens[i];
    if (lens[rank])
        memcpy(starts[rank], model + start, lens[rank]);

    struct dowel_gmem *const gmem = attach(starts[rank], lens[rank]);

    EXPECT_EQ(dowel_gmem_offset(gmem, rank), start);
    for (int actor = 0; actor < nranks; actor++) {
        for (int i = 0; i < affordable(40); i++)
            take_step(gmem, model, actor == rank, &random);
        sync_with_helper(gmem);
    }
    OK(dowel_gmem_destroy(gmem));
    EXPECT(!lens[rank] || memcmp(starts[rank], model + start, lens[rank]) == 0);
    dowel_pool_free(dowel_team_pool(world), pooled);
    free(model);
    free(heap);
    fclose(file);
}

static void match_without_the_kernel(void)
{
    deny_kernel_copies();
    match_a_plain_array();
    EXPECT_EQ(kernel_copies, 0);
}

static void any_memory_matches_a_plain_array(void **state)
{
    (void)state;
    run_forked_job(6, match_a_plain_array);
    run_forked_job(thinning > 1 ? 2 : 4, match_without_the_kernel);
}

static void match_where_some_cannot_pin(void)
{
    cannot_pin = rank == 3;

    struct dowel_gmem *const gmem = attach(statics, PART);

    EXPECT_EQ(describes(gmem, "by RMA"), true);
    EXPECT(node_of(rank) == node_of(3) || describes(gmem, "through its owner's helper"));
    OK(dowel_gmem_destroy(gmem));
    match_a_plain_array();
}

static void several_nodes_match_a_plain_array(void **state)
{
    (void)state;
    if (!HAVE_FABRIC)
        SKIP_BECAUSE("libfabric is not installed");
    run_on_nodes(-2, thinning > 1 ? 4 : 5, match_where_some_cannot_pin);
}

/* Rank 0 makes no call, and never sleeps. */
static void work_on_a_busy_owner(void)
{
    static char buf[PART];
    const int64_t five = 5;
    struct dowel_gmem *const gmem = attach(statics, PART);
    int64_t before;

    while (rank == 0 && !flag_raised(DONE))
        continue;
    if (rank == 1) {
        memset(buf, 7, PART);
        OK(dowel_put(gmem, 8, buf, PART - 8));
        OK(dowel_accumulate(gmem, 0, &five, 1, DOWEL_INT64));
        OK(dowel_fetch_add(gmem, 0, 1, &before));
        EXPECT_EQ(before, 5);
        OK(dowel_release(obtain(gmem, 0, PART, DOWEL_READWRITE)));
        memset(buf, 0, PART);
        OK(dowel_get(gmem, 8, buf, PART - 8));
        expect_filled(buf, PART - 8, 7);
        EXPECT_EQ(read_word(gmem, 0), 6);
        OK(dowel_flush(gmem));
        raise_flag(DONE);
    }
    sync_with_helper(gmem);
}

static void work_without_the_kernel(void)
{
    deny_kernel_copies();
    work_on_a_busy_owner();
}

static void operations_finish_while_the_owner_computes(void **state)
{
    (void)state;
    run_forked_job(2, work_on_a_busy_owner);
    run_forked_job(2, work_without_the_kernel);
}

static void count_system_calls(void)
{
    static struct dowel_span spans[BLOCKS];
    const size_t len = 40 * MIB;
    char *const part = map_pages(NULL, len);
    char *const buf = map_pages(NULL, len);
    struct dowel_gmem *const gmem = attach(part, rank ? len : 0);

    if (rank == 0) {
        EXPECT(describes(gmem, "by one copy through the kernel"));
        for (size_t i = 0; i < BLOCKS; i++) {
            spans[i] = (struct dowel_span){2 * i * BLOCK, buf + i * BLOCK, BLOCK};
            memset(spans[i].buf, (int)(i % 255 + 1), BLOCK);
        }
        OK(dowel_put_scattered(gmem, 1, spans, BLOCKS, NULL));
        EXPECT_EQ(kernel_copies, 3);
        OK(dowel_put(gmem, len - 8, &seed, 8));
        OK(dowel_get(gmem, 0, buf, len));
        EXPECT_EQ(kernel_copies, 5);
        EXPECT(memcmp(buf + len - 8, &seed, 8) == 0);
        for (size_t i = 0; i < (size_t)2 * BLOCKS; i++)
            expect_filled(buf + i * BLOCK, BLOCK, i % 2 ? 0 : (int)(i / 2 % 255 + 1));

        /* A refusal may also come later, and in the middle of a call. */
        memset(buf, 0, (size_t)BLOCKS * BLOCK);
        deny_kernel_copies();
        OK(dowel_get_scattered(gmem, 1, spans, BLOCKS, NULL));
        for (size_t i = 0; i < BLOCKS; i++)
            expect_filled(spans[i].buf, BLOCK, (int)(i % 255 + 1));
        EXPECT(describes(gmem, "through its owner's helper"));
    }
    sync_with_helper(gmem);
}

static void runs_share_system_calls(void **state)
{
    (void)state;
    if (over_fabric() || !kernel_allows())
        SKIP_BECAUSE("no rank may read another through the kernel");
    run_forked_job(2, count_system_calls);
}

/* A forked child stands for a stranger: it has the owner's addresses, and another id. */
static void a_stranger_is_left_alone(void **state)
{
    char *const shared = shared_alloc(8);
    char ones[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    struct iovec local[2] = {[1] = {ones, 8}};
    struct iovec remote[2] = {[1] = {shared, 8}};
    struct dw_process_mark mark;

    (void)state;
    if (!kernel_allows())
        SKIP_BECAUSE("no process may read another through the kernel");
    dw_process_mark_create(&mark);

    const pid_t child = fork();

    if (!child)
        _exit(pause());

    struct dw_process_mark forked = mark;
    struct dw_process_mark other_token = mark;

    forked.pid = child;
    other_token.token++;

    const bool reached = dw_process_copy(&forked, true, local, remote, 2, 8) ||
                         dw_process_copy(&forked, false, local, remote, 2, 8);

    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_false(reached);
    assert_false(dw_process_copy(&other_token, true, local, remote, 2, 8));
    expect_filled(shared, 8, 0);
    expect_filled(ones, 8, 1);
    assert_true(dw_process_copy(&mark, true, local, remote, 2, 8));
    expect_filled(shared, 8, 1);
    assert_false(dw_process_copy(&other_token, false, local, remote, 2, 8));
    dw_process_mark_destroy(&mark);
}

JOB_TEST(a_forked_child_has_its_own_copy, 2)
{
    int status;

    memset(statics, 1 + rank, PART);

    struct dowel_gmem *const gmem = attach(statics, PART);
    const pid_t child = fork();

    if (!child) {
        expect_filled(statics, PART, 1 + rank);
        memset(statics, 9, PART);
        EXPECT_EQ(dowel_put_at(gmem, !rank, 0, statics, PART, NULL), -EPERM);
        expect_filled(statics, PART, 9);
        _exit(0);
    }
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    sync_with_helper(gmem);
    OK(dowel_put_at(gmem, !rank, 0, statics + PART / 2, PART / 2, NULL));
    sync_with_helper(gmem);
    expect_filled(statics, PART / 2, 2 - rank);
    expect_filled(statics + PART / 2, PART / 2, 1 + rank);
}

JOB_TEST(each_team_has_its_own, 3)
{
    struct dowel_team *team;
    struct dowel_gmem *gmem;
    int64_t word = rank;

    OK(dowel_team_split(world, rank % 2, -rank, &team));
    OK(dowel_gmem_attach(team, &word, sizeof(word), NULL, &gmem));
    OK(dowel_accumulate(gmem, 0, &(int64_t){10}, 1, DOWEL_INT64));
    sync_with_helper(gmem);
    EXPECT_EQ(read_word(gmem, 0), rank % 2 ? 11 : 22);
    OK(dowel_team_destroy(team));
    EXPECT_EQ(word, rank ? 11 * rank : 0);
}

JOB_TEST(elements_must_be_aligned_in_memory, 3)
{
    static const size_t skipped[] = {0, 4, 1};
    const int64_t one = 1;
    struct dowel_gmem *const gmem = attach(statics + skipped[rank], 64);

    for (uint64_t at = 0; at < total_of(gmem); at += 64) {
        const struct dowel_span span = {at, &(int64_t){1}, 8};
        const int wide = at == 0 ? 0 : -EINVAL;

        /* Each leaves a record open, which the next call might go on with. */
        EXPECT_EQ(dowel_accumulate(gmem, at + 8, &one, 1, DOWEL_INT32), at < 128 ? 0 : -EINVAL);
        EXPECT_EQ(dowel_accumulate(gmem, at, &one, 1, DOWEL_INT64), wide);
        EXPECT_EQ(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, &span, 1, DOWEL_INT64, NULL, NULL),
                  wide);
        EXPECT_EQ(dowel_fetch_add(gmem, at, 1, NULL), wide);
        EXPECT_EQ(dowel_fetch_add32(gmem, at + 8, 1, NULL), at < 128 ? 0 : -EINVAL);
    }
    FAILS(dowel_swap(gmem, 64, 1, NULL), -EINVAL, "address is no multiple of 8");
    FAILS(dowel_signal(gmem, 64, DOWEL_SIGNAL_ADD, 1), -EINVAL, "address is no multiple of 8");
    EXPECT_EQ(dowel_wait_until(gmem, (uint64_t)rank * 64, DOWEL_GE, 0, 0, NULL),
              rank ? -EINVAL : 0);
    sync_with_helper(gmem);
    for (uint64_t at = 0; at < total_of(gmem); at += 64) {
        EXPECT_EQ(read_word(gmem, at), at == 0 ? 9 : 0);
        EXPECT_EQ(read_word(gmem, at + 8), at < 128 ? 6 : 0);
    }
}

JOB_TEST(bad_input_fails_on_all_ranks, 2)
{
    const size_t page = (size_t)getpagesize();
    char *const pages = map_pages(NULL, 3 * page);
    char *const bad = rank ? pages : statics;
    struct dowel_gmem *gmem = NULL;

    EXPECT_EQ(dowel_gmem_attach(NULL, statics, 8, NULL, &gmem), -EINVAL);
    FAILS(dowel_gmem_attach(world, statics, 8, NULL, rank ? NULL : &gmem), -EINVAL, "gmem");
    FAILS(dowel_gmem_attach(world, rank ? NULL : statics, 8, NULL, &gmem), -EINVAL, "addr");
    FAILS(dowel_gmem_attach(world, statics, rank ? SIZE_MAX : 8, NULL, &gmem), -EFAULT, "mapped");
    OK(mprotect(pages + page, page, PROT_READ));
    FAILS(dowel_gmem_attach(world, bad, page + 1, NULL, &gmem), -EFAULT, "read and written");
    /* Nothing is mapped so low. */
    FAILS(dowel_gmem_attach(world, rank ? (void *)8 : statics, 8, NULL, &gmem), -EFAULT, "mapped");
    EXPECT(!gmem);
    gmem = attach(bad, page);
    FAILS(dowel_gmem_resize(gmem, 8), -ENOTSUP, "the program owns");
    EXPECT_EQ(dowel_put_at(gmem, !rank, page - 4, &seed, 8, NULL), -ERANGE);
    EXPECT(dowel_gmem_pointer(gmem, rank) == bad && !dowel_gmem_pointer(gmem, !rank));
    EXPECT_EQ(rank ? dowel_gmem_attach(world, bad, 8, NULL, &gmem)
                   : dowel_gmem_create(world, 8, NULL, &gmem),
              -EPROTO);
    EXPECT_EQ(dowel_finalize(world), -EPROTO);
    world = NULL;
}

static void attach_a_sparse_range(void)
{
    const size_t len = 64 * GIB;
    char *const part =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    unsigned char resident;

    EXPECT(part != MAP_FAILED);

    struct dowel_gmem *const gmem = attach(part, len);

    OK(dowel_put_at(gmem, !rank, len - 8, &seed, 8, NULL));
    sync_with_helper(gmem);
    EXPECT_EQ(poll_word(part + len - 8), seed);
    OK(mincore(part + len / 2, 1, &resident));
    EXPECT_EQ(resident & 1, 0);
}

static void a_huge_range_is_not_touched(void **state)
{
    (void)state;
    if (over_fabric() || SANITIZED)
        SKIP_BECAUSE("a network may pin the range, and a sanitizer shadows it");
    run_forked_job(2, attach_a_sparse_range);
}

FATAL_TEST(a_dead_rank_ends_what_depends_on_it, 3)
{
    static char buf[PART];
    struct dowel_gmem *const gmem = attach(statics, PART);
    struct dowel_view *view;

    if (rank == 2)
        obtain(gmem, 0, 8, DOWEL_READWRITE);
    strict_barrier();
    if (rank == 2)
        die();
    EXPECT_EQ(dowel_obtain(gmem, 0, 8, DOWEL_READWRITE, &view), -ECONNRESET);
    await_death();
    EXPECT_EQ(dowel_get_at(gmem, 2, 0, buf, PART, NULL), -ECONNRESET);
    EXPECT_EQ(dowel_fetch_add(gmem, 2 * PART, 1, NULL), -ECONNRESET);
    OK(dowel_get_at(gmem, !rank, 0, buf, PART, NULL));
    count_to(DONE, 2);
    EXPECT_EQ(dowel_gmem_destroy(gmem), -ECONNRESET);
    finalize_after_death();
}

static struct dowel_gmem *written;

/* It stays inside its put until the owner has begun to withdraw. */
static void linger(void)
{
    raise_flag(INSIDE);
    EVENTUALLY(written->attached->closed->word);
    EXPECT(!flag_raised(DESTROYED));
}

/* Rank 1 has not heard of rank 2's death, and goes on writing to rank 0. */
static void destroy_under_a_writer(void)
{
    const size_t len = SANITIZED ? PART : 4 * MIB;
    char *const part = map_pages(NULL, len);
    int err = 0;

    written = attach(part, rank ? 0 : len);
    strict_barrier();
    if (rank == 2) {
        await_flag(INSIDE);
        die();
    }
    if (rank == 1) {
        memset(part, 1, len);
        before_write = linger;
        for (bool last = false; !last; raise_flag(INSIDE)) {
            last = flag_raised(DESTROYED);
            err = dowel_put(written, 0, part, len);
            err = err ? err : dowel_flush(written);
        }
        EXPECT(err < 0);
        raise_flag(DONE);
    }
    await_death();
    EXPECT_EQ(dowel_gmem_destroy(written), -ECONNRESET);
    memset(part, 2, len);
    raise_flag(DESTROYED);
    await_flag(DONE);
    expect_filled(part, len, 2);
    finalize_after_death();
}

static void nobody_writes_after_destroy_on_a_broken_team(void **state)
{
    (void)state;
    run_forked_job(3, destroy_under_a_writer);
    if (HAVE_FABRIC)
        run_on_nodes(1, 3, destroy_under_a_writer);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_memory_matches_a_plain_array),
        cmocka_unit_test(several_nodes_match_a_plain_array),
        cmocka_unit_test(operations_finish_while_the_owner_computes),
        cmocka_unit_test(runs_share_system_calls),
        cmocka_unit_test(a_stranger_is_left_alone),
        cmocka_unit_test(a_forked_child_has_its_own_copy),
        cmocka_unit_test(each_team_has_its_own),
        cmocka_unit_test(elements_must_be_aligned_in_memory),
        cmocka_unit_test(bad_input_fails_on_all_ranks),
        cmocka_unit_test(a_huge_range_is_not_touched),
        cmocka_unit_test(a_dead_rank_ends_what_depends_on_it),
        cmocka_unit_test(nobody_writes_after_destroy_on_a_broken_team),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
