/* What the library asks of malloc and of the kernel. The linker routes its allocations through
 * here.
 */
#include "support/job.h"

static _Thread_local long allocations;
static _Thread_local long refused = -1; /* Which allocation fails. */

#define WRAP(name, parameters, arguments)                                 \
    void *__real_##name parameters;                                       \
    void *__wrap_##name parameters                                        \
    {                                                                     \
        return allocations++ == refused ? NULL : __real_##name arguments; \
    }

/* clang-format off */
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(aligned_alloc, (size_t align, size_t size), (align, size))
/* clang-format on */

static void use_each_small_operation(struct dowel_gmem *gmem)
{
    static char buf[4 * KIB];
    const uint64_t at = (size_t)(1 - rank) * 64 * KIB;
    const struct dowel_dim dim = {4, 16, 64};
    const struct dowel_span spans[] = {{at, buf, 8}, {at + 64, buf, 8}};
    struct dowel_request request;

    for (size_t len = 8; len <= sizeof(buf); len *= 8) {
        OK(dowel_put(gmem, at, buf, len));
        OK(dowel_get(gmem, at, buf, len));
        OK(dowel_accumulate(gmem, at, buf, len / 8, DOWEL_DOUBLE));
        for (unsigned mode = DOWEL_READONLY; mode <= DOWEL_READWRITE; mode++)
            OK(dowel_release(obtain(gmem, at, len, mode)));
    }
    OK(dowel_put_strided(gmem, 1 - rank, 0, buf, 16, &dim, 1, NULL));
    OK(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, spans, 2, DOWEL_FLOAT, buf, &request));
    OK(dowel_wait(gmem, request));
    OK(dowel_fetch_add(gmem, at, 1, NULL));
    OK(dowel_compare_swap32(gmem, at, 1, 2, NULL));
    OK(dowel_flush(gmem));
}

JOB_TEST(small_operations_allocate_nothing, 2)
{
    struct dowel_gmem *const gmem = create(64 * KIB);

    EXPECT(allocations > 0);
    allocations = 0;
    use_each_small_operation(gmem);
    OK(dowel_sync(gmem));
    EXPECT_EQ(allocations, 0);
}

static void run_with_only_exit_allowed(void)
{
    struct dowel_gmem *const gmem = create(64 * KIB);

    OK(dowel_barrier(world));
    allow_only_exit();
    use_each_small_operation(gmem);
    _exit(0);
}

static void small_operations_make_no_system_call(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("sanitizers make system calls of their own");
    run_job(2, run_with_only_exit_allowed);
}

/* Rank 1 fails its first allocation in the call, then its second, and so on. */
static void fail_each_allocation(int (*call)(void))
{
    for (long which = 0;; which++) {
        allocations = 0;
        refused = rank == 1 ? which : -1;

        const int err = call();

        refused = -1;
        if (!err) {
            EXPECT(which > 0 && (rank != 1 || allocations <= which));
            return;
        }
        EXPECT_EQ(err, -ENOMEM);
    }
}

static struct dowel_gmem *subject;

static int join(void)
{
    const struct dowel_init_opts opts = job_opts();

    return dowel_init(&opts, &world);
}

static int create_subject(void)
{
    return dowel_gmem_create(world, 100 * KIB, NULL, &subject);
}

static int resize_subject(void)
{
    EXPECT_EQ(*(const int64_t *)dowel_gmem_local(subject), 7);
    return dowel_gmem_resize(subject, 40 * MIB);
}

PROCESS_TEST(one_ranks_lack_of_memory_fails_a_collective_on_all, 3)
{
    fail_each_allocation(join);
    fail_each_allocation(create_subject);
    *(int64_t *)dowel_gmem_local(subject) = 7;
    fail_each_allocation(resize_subject);
    EXPECT_EQ(read_word(subject, 0), 0);
}

static void *release_without_memory(void *view)
{
    refused = 0;
    OK(dowel_release(view));
    return NULL;
}

JOB_TEST(a_thread_with_no_memory_can_still_release, 1)
{
    subject = create(8);

    struct dowel_view *const view = obtain(subject, 0, 8, DOWEL_READWRITE);

    *(int64_t *)dowel_view_data(view) = 7;
    join_thread(start_thread(release_without_memory, view));
    EXPECT_EQ(read_word(subject, 0), 7);
    OK(dowel_gmem_destroy(subject));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_operations_allocate_nothing),
        cmocka_unit_test(small_operations_make_no_system_call),
        cmocka_unit_test(one_ranks_lack_of_memory_fails_a_collective_on_all),
        cmocka_unit_test(a_thread_with_no_memory_can_still_release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
