/* A process's own memory does not grow as the product of two counts. */
#include <malloc.h>
#include <sys/mman.h>

#include "cache/mappings.h"
#include "coll/step.h"
#include "gmem/gmem.h"
#include "support/job.h"

enum { MEMORIES = 1000, THREADS = 8, ROUNDS = 3 };

static struct dowel_gmem *all[MEMORIES];

/* 0 under a sanitizer, whose allocator takes malloc's place. */
static size_t heap_bytes(void)
{
    const struct mallinfo2 info = mallinfo2();

    return SANITIZED ? 0 : info.uordblks + info.hblkhd;
}

static void *use_all(void *unused)
{
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < MEMORIES; i++) {
            struct dowel_view *const view = obtain(all[i], 8, 8, DOWEL_READONLY);

            /* One of these takes the place of the view's counts. */
            OK(dowel_fetch_add(all[(i + 256) % MEMORIES], 0, 1, NULL));
            OK(dowel_release(view));
        }
    }
    count_to(0, THREADS);
    return unused;
}

JOB_TEST(threads_that_use_many_memories_stay_small_and_lose_no_count, 1)
{
    pthread_t threads[THREADS];
    char text[1024];

    for (size_t i = 0; i < MEMORIES; i++)
        all[i] = create(16);

    const size_t before = heap_bytes();

    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(use_all, NULL);
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    EXPECT(heap_bytes() - before <= 40 * KIB * THREADS);
    for (size_t i = 0; i < MEMORIES; i++) {
        dowel_gmem_describe(all[i], text, sizeof(text));
        EXPECT(strstr(text, "atomics: 24\n") && strstr(text, "views: 24 (0 open)"));
        OK(dowel_gmem_destroy(all[i]));
    }
}

static void add_to_all(struct dowel_gmem *gmem)
{
    for (int owner = 0; owner < nranks; owner++)
        OK(dowel_fetch_add(gmem, dowel_gmem_offset(gmem, owner), owner + 1, NULL));
    OK(dowel_sync(gmem));
    EXPECT_EQ(*(int64_t *)dowel_gmem_local(gmem), (rank + 1) * nranks);
}

static void share_lists(void)
{
    struct dowel_team *reversed;

    OK(dowel_team_split(world, 0, -rank, &reversed));
    for (size_t i = 0; i < 6; i++) {
        all[i] = create(8 + 64 * (size_t)rank * i);
        /* ThreadSanitizer keeps the preferred addresses for itself. */
        EXPECT(UNDER_TSAN || !all[i]->private_parts);
        OK(dowel_gmem_resize(all[i], 8 + 128 * i));
        add_to_all(all[i]);
        if (i % 2)
            OK(dowel_gmem_destroy(all[i]));
    }
    OK(dowel_gmem_create(reversed, 8, NULL, &all[1]));
    OK(dowel_team_destroy(reversed));
}

static void a_nodes_ranks_share_a_memorys_list_of_parts(void **state)
{
    (void)state;
    run_job(10, share_lists);
    if (UNDER_TSAN || !HAVE_FABRIC)
        return;
    ranks_per_node = 9;
    run_job(18, share_lists);
    ranks_per_node = 0;
}

JOB_TEST(a_rank_whose_preferred_address_is_taken_keeps_its_own_list, 10)
{
    if (rank == 3) {
        char *const wanted =
            dw_heap_maps_preferred(&world->job->heap_maps, 5, (struct dw_block){0, 64});

        EXPECT(mmap(wanted, 4 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    }

    struct dowel_gmem *const gmem = create(8);

    EXPECT(UNDER_TSAN || (gmem->private_parts != NULL) == (rank == 3));
    add_to_all(gmem);
    OK(dowel_gmem_destroy(gmem));
}

static void place_in_one_list(void)
{
    struct dw_placed placed;

    OK(dw_call_begin(world, 0, DW_CALL_CREATE, 0));
    OK(dw_place(world, 0, (struct dw_placement){.asked = (uint64_t)rank}, NULL, 8, &placed));
    OK(dowel_barrier(world));
    if (world->local_rank == 0)
        *(int *)placed.extra = 100 + rank;
    OK(dowel_barrier(world));
    EXPECT_EQ(*(int *)placed.extra, 100 + world->locals[0].rank);
    for (int i = 0; i < nranks; i++)
        EXPECT_EQ(placed.by_rank[i].asked, i);
    OK(dowel_barrier(world));
    dw_unplace(world, (struct dw_block){0}, &placed);
}

static void a_node_has_a_creations_lists_once(void **state)
{
    (void)state;
    if (!HAVE_FABRIC)
        SKIP_BECAUSE("libfabric is not installed");
    ranks_per_node = -2;
    run_job(5, place_in_one_list);
    ranks_per_node = 0;
}

static long bytes_read(void)
{
    FILE *const file = fopen("/proc/thread-self/io", "r");
    char line[64] = "rchar: -1";

    if (file) {
        EXPECT(fgets(line, sizeof(line), file));
        fclose(file);
    }
    return strtol(strchr(line, ' '), NULL, 10);
}

static void attach_beside_many_mappings(void)
{
    enum { MAPPINGS = 2000 };
    const size_t page = (size_t)getpagesize();
    char *const pages = map_pages(NULL, 2 * page * MAPPINGS);
    struct dowel_gmem *gmem;

    for (size_t i = 0; i < MAPPINGS; i++)
        OK(mprotect(pages + 2 * i * page, page, PROT_READ));

    const long before = bytes_read();

    OK(dowel_gmem_attach(world, pages + (2 * MAPPINGS - 1) * page, page, NULL, &gmem));
    EXPECT(bytes_read() - before < 40L * MAPPINGS);
}

static void attaching_does_not_read_the_list_of_mappings(void **state)
{
    struct dw_maps maps = {0};

    (void)state;
    OK(dw_mappings_open());
    OK(dw_maps_next(&maps, 0, &(struct dw_extent){0}));
    dw_maps_end(&maps);
    dw_mappings_close();
    if (maps.opened || bytes_read() < 0)
        SKIP_BECAUSE("it needs Linux 6.11, and its count of the bytes that a thread reads");
    run_job(1, attach_beside_many_mappings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_that_use_many_memories_stay_small_and_lose_no_count),
        cmocka_unit_test(a_nodes_ranks_share_a_memorys_list_of_parts),
        cmocka_unit_test(a_rank_whose_preferred_address_is_taken_keeps_its_own_list),
        cmocka_unit_test(a_node_has_a_creations_lists_once),
        cmocka_unit_test(attaching_does_not_read_the_list_of_mappings),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
