/* What has an entry for every rank is kept once on a node. */
#include <malloc.h>
#include <sys/syscall.h>

#include "coll/hierarchy.h"
#include "job/job.h"
#include "net/state.h"
#include "support/job.h"

enum { FEW_RANKS = 4, MANY_RANKS = 20, OBJECTS = 32 };

enum kind { MEMORY, TEAM, KINDS };

/* In bytes, for one object. */
struct cost {
    int64_t private_bytes;
    int64_t shared_bytes;
};

/* By kind, for the first node's two ranks. */
static struct cost (*costs)[2];

static struct cost in_use(void)
{
    const struct mallinfo2 heap = mallinfo2();

    return (struct cost){(int64_t)(heap.uordblks + heap.hblkhd), (int64_t)world->job->heap.used};
}

static void create_objects(enum kind kind)
{
    struct dowel_team *team;

    for (int i = 0; i < OBJECTS; i++)
        if (kind == MEMORY)
            create(8);
        else
            OK(dowel_team_split(world, 0, rank, &team));
}

static struct cost cost_of_objects(enum kind kind)
{
    const struct cost before = in_use();

    create_objects(kind);

    const struct cost after = in_use();

    return (struct cost){(after.private_bytes - before.private_bytes) / OBJECTS,
                         (after.shared_bytes - before.shared_bytes) / OBJECTS};
}

static void measure_costs(void)
{
    struct dowel_gmem *const gmem = create(8);

    /* Or a slow barrier's probe would open a connection while they count. */
    for (int other = 0; rank < 2 && other < nranks; other++)
        OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, other), 1, NULL));
    for (enum kind kind = 0; kind < KINDS; kind++) {
        /* These also fill malloc's caches. */
        create_objects(kind);

        /* The least, since fragments and the network's own allocations add to it at any time. */
        struct cost least = cost_of_objects(kind);

        for (int i = 0; i < 2; i++) {
            const struct cost cost = cost_of_objects(kind);

            if (cost.private_bytes < least.private_bytes)
                least = cost;
        }
        if (rank < 2)
            costs[kind][rank] = least;
    }
}

static void more_nodes_make_a_memory_or_a_team_larger_once_on_each(void **state)
{
    static const int64_t entry_bytes[KINDS] = {[MEMORY] = 64, [TEAM] = 32};
    const int64_t more = MANY_RANKS - FEW_RANKS;
    struct cost few[KINDS][2];

    (void)state;
    if (SANITIZED)
        SKIP_BECAUSE("a sanitizer's allocator is not counted");
    costs = shared_alloc(sizeof(few));
    run_job(FEW_RANKS, measure_costs);
    memcpy(few, costs, sizeof(few));
    run_job(MANY_RANKS, measure_costs);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        assert_true(few[kind][1].private_bytes > 0);
        assert_true(costs[kind][1].private_bytes - few[kind][1].private_bytes < 2 * more);
        assert_int_equal(costs[kind][1].shared_bytes, few[kind][1].shared_bytes);
        assert_int_equal(costs[kind][0].shared_bytes - few[kind][0].shared_bytes,
                         entry_bytes[kind] * more);
    }
}

static int used_peers(void)
{
    int count = 0;

    for (int peer = 0; peer < nranks; peer++)
        count += world->net->sparse_peers[peer].used;
    return count;
}

JOB_TEST(the_jobs_tables_are_in_the_heap_of_a_nodes_first_rank, 8)
{
    const struct dw_job *const job = world->job;
    const void *const tables[] = {world->members,      job->layout.peers,
                                  job->layout.leaders, job->node.job_ranks,
                                  job->net->addresses, world->hierarchy->order};
    const uint64_t most = 288 * (uint64_t)nranks + 3 * DW_LINE;

    EXPECT(world->local_rank ? job->heap.used == 0 : job->heap.used <= most);
    for (size_t i = 0; i < COUNT(tables); i++)
        EXPECT((uintptr_t)tables[i] - (uintptr_t)job->tables < most);
}

JOB_TEST(a_rank_has_queues_only_for_the_peers_that_it_talks_to, 8)
{
    struct dowel_gmem *const gmem = create(8);

    if (rank == 1) {
        /* Itself, and those that a slow barrier had it probe: the nodes' first ranks. */
        EXPECT(used_peers() <= 1 + nranks / 2);
        EXPECT(!world->net->sparse_peers[5].used);
        OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 5), 1, NULL));
        EXPECT(world->net->sparse_peers[5].used && !world->net->sparse_peers[7].used);
        /* Nor has libfabric been told of the others, over TCP. */
        if (world->net->endpoint.traits->tier == DW_TCP)
            EXPECT(!world->net->inserted && world->net->sparse_peers[5].address < 5);
    }
    OK(dowel_barrier(world));
}

JOB_TEST(a_table_ends_with_its_memory_or_team, 6)
{
    const uint64_t before = world->job->heap.used;
    struct dowel_team *team;
    struct dowel_gmem *gmem;

    /* Its nodes' first ranks are not the world's. */
    OK(dowel_team_split(world, 0, -rank, &team));
    OK(dowel_gmem_create(team, 8, NULL, &gmem));
    OK(dowel_gmem_resize(gmem, 64 * (size_t)rank));
    for (int owner = 0; owner < nranks; owner++)
        EXPECT_EQ(dowel_gmem_size(gmem, owner), 64 * (nranks - 1 - owner));
    OK(dowel_gmem_destroy(gmem));
    OK(dowel_team_destroy(team));
    EXPECT_EQ(world->job->heap.used, before);
}

JOB_TEST(a_node_with_no_room_for_its_table_fails_every_rank, 4)
{
    struct dowel_gmem *gmem;
    int err = 0;
    int64_t made = 0;
    int64_t most;

    if (rank == 2)
        deny_system_call(SYS_fallocate, ENOMEM);
    /* Empty parts, so that only the tables take pages. */
    while (!err && made++ < 100000)
        err = dowel_gmem_create(world, 0, NULL, &gmem);
    EXPECT_EQ(err, -ENOMEM);
    OK(dowel_allreduce(world, &made, &most, 1, DOWEL_INT64, DOWEL_MAX));
    EXPECT_EQ(made, most);
}

FATAL_TEST(the_tables_outlive_the_rank_that_made_them, 4)
{
    struct dowel_gmem *const gmem = create(8);
    struct dowel_team *team;

    strict_barrier();
    if (rank == 0)
        die();
    await_death();
    OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, 3), 1, NULL));
    count_to(0, nranks - 1);
    if (rank == 1)
        EXPECT_EQ(read_word(gmem, dowel_gmem_offset(gmem, 3)), nranks - 1);
    count_to(1, nranks - 1);
    EXPECT_EQ(dowel_gmem_resize(gmem, 16), -ECONNRESET);
    EXPECT_EQ(dowel_team_split(world, 0, 0, &team), -ECONNRESET);
    finalize_after_death();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_nodes_make_a_memory_or_a_team_larger_once_on_each),
        cmocka_unit_test(the_jobs_tables_are_in_the_heap_of_a_nodes_first_rank),
        cmocka_unit_test(a_rank_has_queues_only_for_the_peers_that_it_talks_to),
        cmocka_unit_test(a_table_ends_with_its_memory_or_team),
        cmocka_unit_test(a_node_with_no_room_for_its_table_fails_every_rank),
        cmocka_unit_test(the_tables_outlive_the_rank_that_made_them),
    };

    ranks_per_node = 2;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
