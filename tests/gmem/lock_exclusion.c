/* Views and updates keep each other out, in the corners that the table's short cuts make. */
#include "gmem/gmem.h"
#include "lock/range.h"
#include "support/job.h"

/* Chunks this far apart share a stripe. */
#define LAP (DW_MAX_STRIPES * DW_CHUNK)

static struct dowel_gmem *gmem;
static uint64_t seed;

JOB_TEST(scattered_words_see_a_view_on_any_chunk_of_their_stripe, 2)
{
    int64_t one = 1;
    const struct dowel_span spans[] = {{.offset = 0, .buf = &one, .len = 8},
                                       {.offset = LAP, .buf = &one, .len = 8}};

    gmem = create(rank ? 0 : LAP + DW_CHUNK);

    struct dowel_view *const view = rank ? NULL : obtain(gmem, LAP, 8, DOWEL_READWRITE);
    struct dowel_request request;

    OK(dowel_barrier(world));
    if (rank) {
        OK(dowel_fetch_add(gmem, 0, 1, NULL));
        OK(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, spans, COUNT(spans), DOWEL_INT64, NULL,
                                      &request));
        EVENTUALLY(read_word(gmem, 0) == 2);
    }
    OK(dowel_barrier(world));
    if (view)
        OK(dowel_release(view));
    OK(dowel_sync(gmem));
    EXPECT_EQ(read_word(gmem, LAP), 1);
}

/* As a rank that was stopped inside the table finds it, when it runs again. */
FATAL_TEST(a_thread_keeps_out_of_a_lost_table_that_another_is_in, 1)
{
    struct dowel_view *refused;

    gmem = create(16);

    struct dowel_view *const view = obtain(gmem, 0, 8, DOWEL_READWRITE);
    struct dw_range_table *const table = dw_part_table(dw_part_at(gmem, 0));

    OK(dw_latch_take(world->node, &table->latch));
    table->latch.wanted = DW_LATCH_LOST;
    FAILS(dowel_obtain(gmem, 8, 8, DOWEL_READWRITE, &refused), -ECONNRESET, "was stopped");
    EXPECT(dw_latch_held(&table->latch));
    FAILS(dowel_release(view), -ECONNRESET, "was stopped");
    EXPECT(dw_table_root(table));
}

enum { MANY = 4000 };

static void count_in_many_views(void)
{
    static struct dowel_view *views[MANY];

    for (size_t i = 0; i < MANY; i++)
        views[i] = obtain(gmem, (size_t)rank * MANY + i, 1, DOWEL_READWRITE);
    for (size_t i = 0; i < MANY; i++) {
        ++*(char *)dowel_view_data(views[i]);
        OK(dowel_release(views[i]));
    }
}

/* Or owners that serve other nodes' locks one after another would use up the node's cells. */
JOB_TEST(cells_that_one_rank_has_freed_serve_the_next, 4)
{
    enum { ROUNDS = 8 };

    gmem = create(MANY);
    for (int turn = 0; turn < nranks; turn++) {
        if (turn == rank)
            count_in_many_views();
        OK(dowel_barrier(world));
    }
    EXPECT(world->node->control->cells_taken < (uint64_t)2 * MANY);
    OK(dowel_barrier(world));
    for (int round = 0; round < ROUNDS; round++)
        count_in_many_views();
    for (size_t i = 0; i < MANY; i++)
        EXPECT_EQ(((const char *)dowel_gmem_local(gmem))[i], 1 + ROUNDS);
}

/* TSan takes a lock that passes between two threads by way of another process for a race. */
enum { RANKS = UNDER_TSAN ? 1 : 6, THREADS = UNDER_TSAN ? 8 : 3 };
enum { SITES = 4 * RANKS, WORDS = 16, MOST_SPANS = 8, STEPS = 1000 };

#define PART (LAP + 2 * DW_CHUNK)

/* What each word should hold. */
static _Atomic int64_t (*sums)[WORDS];

/* Runs of words around a chunk's edge, that edge a lap later, inside a chunk, and a part's end. */
static uint64_t word_at(size_t site, size_t word)
{
    static const uint64_t middles[] = {DW_CHUNK, LAP + DW_CHUNK, DW_CHUNK + KIB, PART};
    const uint64_t middle = site / 4 * PART + middles[site % 4];

    return dw_min(middle - sizeof(*sums) / 2, RANKS * PART - sizeof(*sums)) + 8 * word;
}

static void add_in_a_view(uint64_t offset, size_t words, uint64_t *random)
{
    /* Some reach over whole chunks, and so over other sites. */
    const uint64_t before = random_below(random, 16) ? 0 : dw_min(offset, 2 * DW_CHUNK);
    const unsigned mode = DOWEL_READWRITE | (random_below(random, 4) ? 0 : DOWEL_DIRECT);
    struct dowel_view *view;
    const int err =
        random_below(random, 4)
            ? -EAGAIN
            : dowel_obtain(gmem, offset - before, before + 8 * words, mode | DOWEL_NOWAIT, &view);

    if (err == -EAGAIN)
        view = obtain(gmem, offset - before, before + 8 * words, mode);
    else
        OK(err);
    if (!random_below(random, 4))
        sched_yield();
    for (size_t i = 0; i < words; i++)
        ((int64_t *)dowel_view_data(view))[before / 8 + i]++;
    OK(dowel_release(view));
}

static void add_to_one_part(size_t first_site, uint64_t *random)
{
    int64_t one = 1;
    struct dowel_span spans[MOST_SPANS];

    for (size_t i = 0; i < COUNT(spans); i++) {
        const size_t site = first_site + random_below(random, 4);
        const size_t word = random_below(random, WORDS);

        spans[i] = (struct dowel_span){.offset = word_at(site, word), .buf = &one, .len = 8};
        sums[site][word]++;
    }
    OK(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, spans, COUNT(spans), DOWEL_INT64, NULL,
                                  NULL));
}

static void *work(void *arg)
{
    uint64_t *const random = arg;
    int64_t ones[WORDS];

    for (size_t i = 0; i < WORDS; i++)
        ones[i] = 1;
    for (int step = affordable(STEPS); step; step--) {
        const size_t site = random_below(random, random_below(random, 2) ? 4 : SITES);
        const size_t first = random_below(random, WORDS);
        const uint64_t kind = random_below(random, 6);
        const size_t words = kind ? 1 + random_below(random, WORDS - first) : 1;

        if (kind == 1) {
            add_to_one_part(site - site % 4, random);
            continue;
        }
        if (kind == 0)
            OK(dowel_fetch_add(gmem, word_at(site, first), 1, NULL));
        else if (kind == 2)
            OK(dowel_accumulate(gmem, word_at(site, first), ones, words, DOWEL_INT64));
        else
            add_in_a_view(word_at(site, first), words, random);
        for (size_t i = 0; i < words; i++)
            sums[site][first + i]++;
    }
    return NULL;
}

JOB_TEST(no_update_is_lost_among_views_of_all_widths, RANKS)
{
    pthread_t threads[THREADS] = {0};
    uint64_t randoms[THREADS];

    gmem = create(PART);
    for (size_t i = 0; i < THREADS; i++) {
        randoms[i] = seed + 1000003 * ((uint64_t)rank * THREADS + i);
        threads[i] = start_thread(work, &randoms[i]);
    }
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    OK(dowel_sync(gmem));
    for (size_t i = 0; !rank && i < (size_t)SITES * WORDS; i++)
        EXPECT_EQ(read_word(gmem, word_at(i / WORDS, i % WORDS)), sums[i / WORDS][i % WORDS]);
}

static void run_across_nodes(int count, int per_node, void (*body)(void))
{
#ifdef WITH_FABRIC
    const int usual = ranks_per_node;

    if (UNDER_TSAN)
        SKIP_BECAUSE("TSan cannot see an order that runs through another process");
    ranks_per_node = per_node;
    run_forked_job(count, body);
    ranks_per_node = usual;
#else
    (void)count, (void)per_node, (void)body;
    SKIP_BECAUSE("libfabric is not installed");
#endif
}

static void scattered_words_from_another_node_see_that_view_too(void **state)
{
    (void)state;
    run_across_nodes(2, 1, scattered_words_see_a_view_on_any_chunk_of_their_stripe_rank);
}

static void no_update_is_lost_across_nodes(void **state)
{
    (void)state;
    memset(sums, 0, SITES * sizeof(*sums));
    run_across_nodes(RANKS, 2, no_update_is_lost_among_views_of_all_widths_rank);
}

/* Under TSan the threads that contend here are one process's, so it sees every order among them. */
const char *__tsan_default_suppressions(void)
{
    return "race:libfabric.so\n";
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scattered_words_see_a_view_on_any_chunk_of_their_stripe),
        cmocka_unit_test(scattered_words_from_another_node_see_that_view_too),
        cmocka_unit_test(a_thread_keeps_out_of_a_lost_table_that_another_is_in),
        cmocka_unit_test(cells_that_one_rank_has_freed_serve_the_next),
        cmocka_unit_test(no_update_is_lost_among_views_of_all_widths),
        cmocka_unit_test(no_update_is_lost_across_nodes),
    };

    seed = test_seed();
    sums = shared_alloc(SITES * sizeof(*sums));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
