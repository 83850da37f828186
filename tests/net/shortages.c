/* One allocation fails in the middle of a non-blocking write. Rank 0 sends. Each rank is a node. */
#include <dowel/signal.h>

#include "gmem/gmem.h"
#include "os/burst.h"
#include "support/job.h"

enum { WORDS = 1 << 19 };

static int64_t source[WORDS];
static _Atomic bool copy_fails;
static bool request_fails;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names
__typeof__(dw_burst_realloc) __real_dw_burst_realloc, __wrap_dw_burst_realloc;
__typeof__(dw_request_create) __real_dw_request_create, __wrap_dw_request_create;

void *__wrap_dw_burst_realloc(void *block, size_t len)
{
    return atomic_exchange(&copy_fails, false) ? NULL : __real_dw_burst_realloc(block, len);
}

struct dw_request *__wrap_dw_request_create(struct dowel_gmem *gmem)
{
    const bool fails = request_fails;

    request_fails = false;
    return fails ? NULL : __real_dw_request_create(gmem);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

JOB_TEST(a_signal_is_dropped_after_a_refused_update_could_not_be_kept, 2)
{
    struct dowel_gmem *const data = create(rank ? sizeof(source) : 0);
    struct dowel_gmem *const flags = create(rank ? 8 : 0);
    struct dowel_view *const view = rank ? obtain(data, 0, sizeof(source), DOWEL_READWRITE) : NULL;
    struct dowel_request request;

    OK(dowel_barrier(world));
    if (rank == 0) {
        copy_fails = true;
        OK(dowel_accumulate_at(data, 1, 0, source, WORDS, DOWEL_INT64, NULL, &request));
        dw_gmem_settle(data);
        EXPECT(!copy_fails);
        FAILS(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1), -ENOMEM, "an earlier write");
    }
    OK(dowel_barrier(world));
    if (view)
        OK(dowel_release(view));
    /* This reports the failure, which no flush then can. */
    EXPECT_EQ(dowel_gmem_resize(data, 8), -ENOMEM);
    if (rank == 0)
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_ADD, 2));
    OK(dowel_sync(flags));
    EXPECT_EQ(read_word(flags, 0), 2);
}

JOB_TEST(the_flush_of_one_rank_completes_a_call_that_got_its_request_late_or_never, 3)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_BORROW_SOURCES};
    struct dowel_gmem *const gmem = create_with(rank ? sizeof(source) / 2 : 0, &opts);
    struct dowel_request request;

    if (rank == 0) {
        request_fails = true;
        OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, 0, source, WORDS, DOWEL_INT64, NULL, &request));
        OK(dowel_flush_rank(gmem, 1));
        memset(source, 1, sizeof(source) / 2);
    }
    OK(dowel_sync(gmem));
    if (rank == 1)
        expect_filled(dowel_gmem_local(gmem), sizeof(source) / 2, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_is_dropped_after_a_refused_update_could_not_be_kept),
        cmocka_unit_test(the_flush_of_one_rank_completes_a_call_that_got_its_request_late_or_never),
    };

    ranks_per_node = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
