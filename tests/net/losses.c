/* What calls may still do, and must not, around the loss of a rank. */
#include <dowel/signal.h>

#include <signal.h>

#include "coll/hierarchy.h"
#include "net/state.h"
#include "support/job.h"

static int fragments_left = -1;
static int last_fragment;
static bool *came_through;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names
__typeof__(dw_net_send) __real_dw_net_send, __wrap_dw_net_send;

void __wrap_dw_net_send(struct dw_net *net, struct dw_target target, const void *head,
                        size_t head_len, const void *data, size_t len, struct dw_completion *sent)
{
    if (target.verb == DW_TEAM_FRAGMENT && fragments_left >= 0 && !fragments_left--) {
        /* For those before it to arrive. */
        usleep(20000);
        die();
    }
    __real_dw_net_send(net, target, head, head_len, data, len, sent);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

static void die_in_a_resize(void)
{
    const struct dowel_change swap = {.op = DOWEL_ATOMIC_SWAP, .width = 8, .value = 7};
    struct dowel_gmem *const gmem = create(4 * KIB);
    int64_t before;

    strict_barrier();
    fragments_left = rank == 2 ? last_fragment : -1;

    const int err = dowel_gmem_resize(gmem, 3 * KIB);

    if (rank == 2) {
        *came_through = true;
        die();
    }
    EXPECT(!err || err == -ECONNRESET);
    count_to(0, 2);

    const int swapped = dowel_atomic(gmem, !rank, KIB, &swap, &before, NULL);

    if (swapped)
        FAILS(swapped, -ECONNRESET, "in the middle of a resize");
    else
        raise_flag(!rank);
    count_to(1, 2);
    for (size_t i = 0; i < dowel_gmem_size(gmem, rank) / 8; i++)
        EXPECT_EQ(poll_word((int64_t *)dowel_gmem_local(gmem) + i),
                  i == KIB / 8 && flag_raised(rank) ? 7 : 0);
    finalize_after_death();
}

static void die_at_each_fragment(void (*body)(void))
{
    came_through = shared_alloc(sizeof(*came_through));
    ranks_per_node = 1;
    for (last_fragment = 0; !*came_through; last_fragment++)
        run_forked_job(3, body);
    assert_true(last_fragment > 3);
}

static void survivors_of_a_resize_never_differ_about_an_offset(void **state)
{
    (void)state;
    die_at_each_fragment(die_in_a_resize);
}

static void die_in_a_split(void)
{
    struct dowel_team *team;

    strict_barrier();
    fragments_left = rank == 0 ? last_fragment : -1;

    const int err = dowel_team_split(world, rank ? 0 : -1, 0, &team);

    if (rank == 0) {
        *came_through = true;
        die();
    }
    if (err)
        raise_flag(0);
    count_to(0, 2);
    EXPECT_EQ(err ? err : dowel_barrier(team), flag_raised(0) ? -ECONNRESET : 0);
    count_to(1, 2);
    finalize_after_death();
}

static void nobody_waits_in_a_new_team_for_a_rank_whose_split_failed(void **state)
{
    (void)state;
    die_at_each_fragment(die_in_a_split);
}

/* Rank 0 gives up one memory after rank 2's death, and has a view in another. */
static void fail_a_write_under_a_held_signal(void)
{
    const int64_t one = 1;
    struct dowel_gmem *const given_up = create(8);
    struct dowel_gmem *const flags = create(16);
    struct dowel_view *const view = rank ? NULL : obtain(flags, 8, 8, DOWEL_READWRITE);
    struct dowel_request request;
    const pid_t owner = pid_of(0);

    if (rank == 2)
        die();
    if (rank == 0)
        EXPECT_EQ(dowel_gmem_destroy(given_up), -ECONNRESET);
    count_to(0, 2);
    if (rank == 1) {
        OK(dowel_accumulate_at(flags, 0, 8, &one, 1, DOWEL_INT64, NULL, &request));
        OK(dowel_fetch_add(flags, 0, 0, NULL));
        stop_process(owner);
        OK(dowel_accumulate(given_up, 0, &one, 1, DOWEL_INT64));
        OK(dowel_signal(flags, 0, DOWEL_SIGNAL_SET, 1));
        continue_process(owner);
        EXPECT_EQ(dowel_gmem_destroy(given_up), -ECONNRESET);
    }
    count_to(1, 2);
    if (view)
        OK(dowel_release(view));
    else
        FAILS(dowel_flush(flags), -ECONNRESET, "a signal was dropped");
    count_to(2, 2);
    EXPECT_EQ(read_word(flags, 0), 0);
    count_to(3, 2);
    finalize_after_death();
}

static void a_held_signal_stays_dropped_once_the_failed_writes_memory_has_gone(void **state)
{
    (void)state;
    ranks_per_node = 1;
    run_forked_job(3, fail_a_write_under_a_held_signal);
}

static void hear_of_a_notice(void)
{
    struct dowel_gmem *const gmem = create(8);

    OK(dowel_fetch_add(gmem, 8, 0, NULL));
    strict_barrier();
    if (rank == 0) {
        dw_net_lock(world->net);
        dw_peer_lose(world->net, dw_peer_at(world->net, 1), DW_SEVERED);
        dw_net_release(world->net);
    } else {
        FAILS(dowel_wait_until(gmem, 8, DOWEL_NE, 0, 20000, NULL), -ECONNRESET, "took it for dead");
    }
    count_to(0, nranks);
    finalize_after_death();
}

static void a_rank_that_is_taken_for_dead_on_anothers_word_is_told(void **state)
{
    (void)state;
    ranks_per_node = 1;
    run_forked_job(2, hear_of_a_notice);
}

static void pass_a_put_that_was_lost(void)
{
    static _Alignas(8) char bytes[256 * KIB];
    const struct dowel_init_opts opts = job_opts();
    struct dowel_gmem *attached;

    setenv("DOWEL_TIMEOUT", rank ? "30" : "500ms", 1);
    OK(dowel_init(&opts, &world));
    OK(dowel_gmem_attach(world, bytes, rank ? sizeof(bytes) : 0, NULL, &attached));

    struct dowel_gmem *const flags = create(8);

    if (rank == 0)
        OK(dowel_fetch_add(attached, 0, 0, NULL));
    else
        expect_to_be_killed();

    const pid_t owner = pid_of(1);

    while (rank == 1)
        pause();
    stop_process(owner);
    OK(dowel_put(attached, 0, "A", 1));
    EXPECT_EQ(dowel_get(attached, 0, bytes, sizeof(bytes)), -ECONNRESET);
    EXPECT_EQ(dowel_flush(attached), -ECONNRESET);
    EXPECT_EQ(dowel_get(attached, 0, bytes, sizeof(bytes)), -ECONNRESET);
    EXPECT_EQ(dowel_put(attached, 0, bytes, sizeof(bytes)), -ECONNRESET);
    FAILS(dowel_signal(flags, 8, DOWEL_SIGNAL_SET, 1), -ECONNRESET, "stopped");
    EXPECT_EQ(read_word(flags, 8), 0);
    OK(kill(owner, SIGKILL));
    await_death();
    finalize_after_death();
}

static void no_copy_or_signal_passes_a_put_to_a_stopped_rank_of_the_node(void **state)
{
    (void)state;
    ranks_per_node = 0;
    run_processes(2, pass_a_put_that_was_lost);
}

static bool ends_the_job;

static void end_with_an_update_left(void)
{
    static int64_t word;
    const int64_t one = 1;
    struct dowel_request request;
    struct dowel_team *team;
    struct dowel_gmem *gmem;

    OK(dowel_team_split(world, 0, 0, &team));
    OK(dowel_gmem_attach(team, &word, sizeof(word), NULL, &gmem));

    struct dowel_view *const view = rank ? obtain(gmem, 0, 8, DOWEL_READWRITE) : NULL;

    OK(dowel_barrier(team));
    if (rank == 0)
        OK(dowel_accumulate_at(gmem, 0, 0, &one, 1, DOWEL_INT64, NULL, &request));
    OK(dowel_barrier(team));
    if (view)
        OK(dowel_release(view));
    OK(ends_the_job ? dowel_finalize(world) : dowel_team_destroy(team));
    if (ends_the_job)
        world = NULL;
    EXPECT_EQ(word, rank == 0);
}

static void the_end_of_a_team_or_job_loses_no_update_of_attached_memory(void **state)
{
    (void)state;
    for (ranks_per_node = 0; ranks_per_node <= 1; ranks_per_node++) {
        for (int end = 0; end <= 1; end++) {
            ends_the_job = end;
            run_forked_job(2, end_with_an_update_left);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(survivors_of_a_resize_never_differ_about_an_offset),
        cmocka_unit_test(nobody_waits_in_a_new_team_for_a_rank_whose_split_failed),
        cmocka_unit_test(a_held_signal_stays_dropped_once_the_failed_writes_memory_has_gone),
        cmocka_unit_test(a_rank_that_is_taken_for_dead_on_anothers_word_is_told),
        cmocka_unit_test(no_copy_or_signal_passes_a_put_to_a_stopped_rank_of_the_node),
        cmocka_unit_test(the_end_of_a_team_or_job_loses_no_update_of_attached_memory),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
