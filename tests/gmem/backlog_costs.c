/* What updates that wait for a view cost other calls, by count, and the memory that they leave.
 * Rank 1 holds a view of its whole part, and rank 0 sends. */
#include <malloc.h>

#include "gmem/gmem.h"
#include "gmem/part/backlog.h"
#include "support/job.h"

static _Thread_local uint64_t visits;
static _Thread_local uint64_t awaited_backlogs;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names
__typeof__(dw_request_release) __real_dw_request_release, __wrap_dw_request_release;
__typeof__(dw_interval_next) __real_dw_interval_next, __wrap_dw_interval_next;
__typeof__(dw_backlogs_retry) __real_dw_backlogs_retry, __wrap_dw_backlogs_retry;

void __wrap_dw_request_release(struct dw_request *request)
{
    visits++;
    __real_dw_request_release(request);
}

struct dw_interval *__wrap_dw_interval_next(const struct dw_interval_tree *tree, dw_point lo,
                                            dw_point hi, const struct dw_interval *after)
{
    visits++;
    return __real_dw_interval_next(tree, lo, hi, after);
}

int __wrap_dw_backlogs_retry(struct dowel_gmem *gmem, struct dw_request *request, bool waits)
{
    pthread_mutex_lock(&gmem->requests.lock);
    awaited_backlogs += waits && dw_backlog_first(request);
    pthread_mutex_unlock(&gmem->requests.lock);
    return __real_dw_backlogs_retry(gmem, request, waits);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

enum { PIECE = 32 << 10 };

static struct dowel_gmem *gmem;
static struct dowel_view *view;
static int64_t ones[PIECE / 8];

static void lock_the_part(void)
{
    gmem = create(PIECE);
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    if (rank == 1)
        view = obtain(gmem, PIECE, PIECE, DOWEL_READWRITE);
    OK(dowel_barrier(world));
}

static void add_often(int times, uint64_t offset, size_t len)
{
    struct dowel_request request;

    for (int i = 0; rank == 0 && i < times; i++)
        OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, offset, ones, len / 8, DOWEL_INT64, NULL,
                               &request));
    dw_gmem_settle(gmem);
}

static void release_the_part(void)
{
    OK(dowel_barrier(world));
    if (rank == 1)
        OK(dowel_release(view));
    count_to(0, nranks);
}

JOB_TEST(the_flush_of_a_rank_passes_what_waits_for_another, 3)
{
    enum { TIMES = 1000 };

    lock_the_part();
    add_often(TIMES, PIECE, 8);
    for (int i = 0; rank == 0 && i < TIMES; i++)
        OK(dowel_signal(gmem, PIECE + 8, DOWEL_SIGNAL_ADD, 1));
    for (int owner = 0; rank == 0 && owner <= 2; owner += 2) {
        dw_gmem_settle(gmem);
        visits = 0;
        OK(dowel_put_at(gmem, owner, 0, ones, 8, NULL));
        OK(dowel_flush_rank(gmem, owner));
        EXPECT(visits < 50);
    }
    release_the_part();
    if (rank == 0) {
        OK(dowel_flush_rank(gmem, 1));
        raise_flag(0);
    }
    await_flag(0);
    EXPECT_EQ(read_word(gmem, PIECE), TIMES);
    EXPECT_EQ(read_word(gmem, PIECE + 8), TIMES);
    OK(dowel_sync(gmem));
}

JOB_TEST(the_flush_of_a_rank_completes_a_call_that_begins_at_another, 3)
{
    lock_the_part();
    add_often(1, PIECE - 8, 16);
    if (rank == 0)
        OK(dowel_flush_rank(gmem, 2));
    release_the_part();
    if (rank == 0) {
        OK(dowel_flush_rank(gmem, 1));
        EXPECT_EQ(gmem->requests.ncalls, 0);
    }
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, PIECE), 1);
}

static void flush_what_was_refused(void)
{
    enum { TIMES = 2000 };

    lock_the_part();
    add_often(TIMES, PIECE, 4 * KIB);
    release_the_part();
    OK(dowel_flush(gmem));
    EXPECT_EQ(awaited_backlogs, rank == 0);
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, PIECE), TIMES);
}

static void a_flush_does_not_wait_for_each_refused_update_in_turn(void **state)
{
    (void)state;
    if (!over_fabric())
        SKIP_BECAUSE("only an owner on another node refuses updates");
    run_job(2, flush_what_was_refused);
}

static long resident_mib(void)
{
    FILE *const file = fopen("/proc/self/statm", "r");
    char line[128];

    EXPECT(file && fgets(line, sizeof(line), file));
    fclose(file);
    return strtol(strchr(line, ' '), NULL, 10) * getpagesize() / (long)MIB;
}

static void send_a_burst(void)
{
    enum { BURST_MIB = 128 };

    /* As a program does that keeps the heap's pages pinned. */
    EXPECT(mallopt(M_TRIM_THRESHOLD, -1));
    lock_the_part();

    const long before = resident_mib();

    add_often(BURST_MIB * MIB / PIECE, PIECE, PIECE);
    EXPECT(rank || resident_mib() - before > BURST_MIB / 2);
    release_the_part();
    OK(dowel_sync(gmem));
    EVENTUALLY(resident_mib() - before < BURST_MIB / 4);
    EXPECT_EQ(read_word(gmem, PIECE), BURST_MIB * MIB / PIECE);
}

static void the_copies_of_many_short_calls_are_given_back(void **state)
{
    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer's allocator keeps what is freed");
    run_job(2, send_a_burst);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_flush_of_a_rank_passes_what_waits_for_another),
        cmocka_unit_test(the_flush_of_a_rank_completes_a_call_that_begins_at_another),
        cmocka_unit_test(a_flush_does_not_wait_for_each_refused_update_in_turn),
        cmocka_unit_test(the_copies_of_many_short_calls_are_given_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
