/* Random operations on a share against a plain array, while readers and owners are killed, stopped,
 * or destroy it. Usage: test_share_random [WAY...] */
#include <sched.h>

#include "rig.h"
#include "support/plain.h"
#include "traffic.h"

/* The range is one reader's slice, two words, and another reader's slice, whose end is odd. */
#define SLICE (in_guest() ? 384 * KIB : 1536 * KIB)
#define COUNTER SLICE
#define FINISHED (SLICE + 8)
#define LEN (2 * SLICE + 13)

enum { READERS = 2, POISON = 0xdb };
enum { STOP, DESTROY };

static struct board {
    struct mailbox mailboxes[2];
    _Atomic int steps[READERS]; /* So far, or in this round. */
    _Atomic int64_t additions;  /* To the counter. */
    _Atomic int readers_done;
    _Atomic int64_t killed_at_ms;
    _Atomic int round;
    _Atomic pid_t reader;
} * board;

static char *models[2];

static void prepare(void)
{
    uint64_t random = seed;

    board = shared_alloc(sizeof(*board));
    for (int i = 0; i < 2; i++) {
        models[i] = shared_alloc(LEN + 8);
        plain_fill(models[i], LEN / 8 + 1, DOWEL_INT64, &random);
        memset(models[i] + COUNTER, 0, 16);
    }
}

static bool borrows(void)
{
    return (seed + (uint64_t)rank) % 2;
}

static void start_reader(void)
{
    start_endpoint(READER, &(struct dowel_endpoint_opts){
                               .gmem_flags = borrows() ? DOWEL_GMEM_BORROW_SOURCES : 0});
}

/* Odd ranks take the second slice. */
static struct traffic *start_traffic(struct dowel_gmem *gmem, char *model)
{
    const uint64_t start = rank % 2 ? FINISHED + 8 : 0;

    EXPECT_EQ(dowel_gmem_size(gmem, 0), LEN);
    return traffic_create(gmem, model, start, rank % 2 ? LEN - start : SLICE, borrows(),
                          seed * 1000003 + (uint64_t)(board->round * 1000 + rank));
}

static void await_steps(int reader, int more)
{
    const int goal = board->steps[reader] + more;

    EVENTUALLY(board->steps[reader] >= goal);
}

static struct range start_owner(const char *model, const struct dowel_endpoint_opts *opts)
{
    start_endpoint(OWNER, opts);

    const struct range range = create_range(LEN);

    write_range(&range, model);
    return range;
}

static void stop_owner(const struct range *range)
{
    stop_endpoint();
    destroy_range(range);
}

static const char *poison(const struct range *range)
{
    static char *bytes;

    if (!bytes)
        bytes = memset(map_pages(NULL, LEN), POISON, LEN);
    write_range(range, bytes);
    return bytes;
}

/* Nobody comes or goes. */

static void compute_and_compare(void)
{
    const struct range range = start_owner(models[0], NULL);
    struct dowel_gmem *const gmem = share_and_post(range.bytes, LEN, board->mailboxes);
    const int64_t words[] = {0, READERS};

    /* It makes no call until the readers have made all of theirs. */
    for (uint64_t state = 0; board->readers_done < READERS;)
        if (random_next(&state) % 4096 == 0)
            sched_yield();
    if (way->memory != FROM_DEVICE)
        OK(dowel_wait_until(gmem, FINISHED, DOWEL_EQ, READERS, -1, NULL));
    else
        OK(dowel_gmem_destroy(gmem));
    memcpy(models[0] + COUNTER, words, sizeof(words));
    *(int64_t *)(models[0] + COUNTER) = board->additions;
    expect_range(&range, models[0], LEN);
    stop_owner(&range);
}

static void work_and_signal(void)
{
    start_reader();

    struct dowel_gmem *const gmem = open_posted(board->mailboxes, 1);
    struct traffic *const traffic = start_traffic(gmem, models[0]);
    const int64_t one = 1;
    char bytes[2] = {0};

    for (int i = 0; i < affordable(1500); i++) {
        OK(traffic_step(traffic));
        OK(i % 2 ? dowel_fetch_add(gmem, COUNTER, 1, NULL)
                 : dowel_accumulate(gmem, COUNTER, &one, 1, DOWEL_INT64));
        board->additions++;
    }
    EXPECT_EQ(dowel_put(gmem, LEN - 1, bytes, 2), -ERANGE);
    EXPECT_EQ(dowel_get(gmem, UINT64_MAX, bytes, 2), -ERANGE);
    OK(dowel_signal(gmem, FINISHED, DOWEL_SIGNAL_ADD, 1));
    OK(traffic_finish(traffic));
    board->readers_done++;
    stop_endpoint();
    traffic_destroy(traffic);
}

PROCESS_TEST(operations_match_a_plain_array_while_the_owner_computes, 1)
{
    prepare();

    const pid_t owner = spawn(compute_and_compare, READERS);
    const pid_t readers[] = {spawn(work_and_signal, 0), spawn(work_and_signal, 1)};

    expect_success(readers[0]);
    expect_success(readers[1]);
    expect_success(owner);
}

/* Readers are killed. What they have written is unknown, so only the first slice is checked. */

static void serve_until_told(void)
{
    const struct range range = start_owner(models[rank % 2], NULL);
    struct dowel_gmem *const gmem = share_and_post(range.bytes, LEN, &board->mailboxes[rank % 2]);

    await_flag(DESTROY);
    OK(dowel_gmem_destroy(gmem));
    expect_range(&range, models[rank % 2], SLICE);
    stop_owner(&range);
}

static void work_until_told(void)
{
    start_reader();

    struct dowel_gmem *const gmem = open_posted(board->mailboxes, 1);
    struct traffic *const traffic = start_traffic(gmem, rank ? NULL : models[0]);

    for (; !flag_raised(STOP); board->steps[rank % 2]++) {
        OK(traffic_step(traffic));
        OK(dowel_fetch_add(gmem, COUNTER, 1, NULL));
    }
    OK(traffic_finish(traffic));
    stop_endpoint();
    traffic_destroy(traffic);
}

PROCESS_TEST(killed_readers_harm_nobody, 1)
{
    uint64_t random = seed;

    prepare();

    const pid_t owner = spawn(serve_until_told, 0);
    const pid_t survivor = spawn(work_until_told, 0);

    for (int i = 0; i < affordable(12); i++) {
        const pid_t victim = spawn(work_until_told, 2 * i + 1);

        /* Some die as they start, or in the handshake. */
        if (i % 4 != 3)
            await_steps(1, 1);
        pause_at_random(&random, 4000);
        kill_process(victim);
        await_steps(0, 2);
    }
    raise_flag(STOP);
    expect_success(survivor);
    raise_flag(DESTROY);
    expect_success(owner);
}

/* Owners are killed. */

static int owners_to_kill(void)
{
    return affordable(6);
}

static void serve_until_killed(void)
{
    const struct range range = start_owner(models[1], NULL);

    share_and_post(range.bytes, LEN, &board->mailboxes[1]);
    for (;;)
        pause();
}

static void outlive_owners(void)
{
    start_reader();

    struct traffic *const steady = start_traffic(open_posted(board->mailboxes, 1), models[0]);

    for (int round = 1; round <= owners_to_kill(); round++) {
        struct dowel_gmem *gmem = open_posted(&board->mailboxes[1], round);
        struct traffic *const doomed = start_traffic(gmem, models[1]);
        int err;

        for (; (err = traffic_step(doomed)) == 0; board->steps[0]++)
            if (board->steps[0] % 4 == 0)
                OK(traffic_step(steady));
        EXPECT_EQ(err, -ECONNRESET);
        EXPECT(board->killed_at_ms && (in_guest() || now_ms() - board->killed_at_ms < 2000));
        EXPECT_EQ(dowel_fetch_add(gmem, COUNTER, 1, NULL), -ECONNRESET);
        err = dowel_gmem_destroy(gmem);
        EXPECT(err == 0 || err == -ECONNRESET);
        traffic_destroy(doomed);
        EXPECT_EQ(dowel_open(endpoint, board->mailboxes[1].ticket, &gmem), -ECONNRESET);
        OK(traffic_step(steady) || traffic_finish(steady));
        board->round = round;
    }
    stop_endpoint();
    traffic_destroy(steady);
}

PROCESS_TEST(a_killed_owner_fails_only_its_own_memories, 1)
{
    uint64_t random = seed;

    prepare();

    const pid_t living = spawn(serve_until_told, 0);
    const pid_t reader = spawn(outlive_owners, 0);

    for (int round = 1; round <= owners_to_kill(); round++) {
        const pid_t victim = spawn(serve_until_killed, 1);

        await_steps(0, 1);
        pause_at_random(&random, 4000);
        board->killed_at_ms = now_ms();
        kill_process(victim);
        EVENTUALLY(board->round == round);
        board->killed_at_ms = 0;
    }
    expect_success(reader);
    raise_flag(DESTROY);
    expect_success(living);
}

/* The owner destroys its share. */

static int shares_to_destroy(void)
{
    return affordable(20);
}

static void destroy_in_mid_stream(void)
{
    const struct range range = start_owner(models[0], NULL);
    uint64_t random = seed;

    for (board->round = 1; board->round <= shares_to_destroy(); board->round++) {
        write_range(&range, models[0]);

        struct dowel_gmem *const gmem = share_and_post(range.bytes, LEN, board->mailboxes);

        await_steps(0, 1);
        await_steps(1, 1);
        pause_at_random(&random, 2000);
        OK(dowel_gmem_destroy(gmem));

        const char *const poisoned = poison(&range);

        EVENTUALLY(board->readers_done == READERS * board->round);
        expect_range(&range, poisoned, LEN);
    }
    stop_owner(&range);
}

static void expect_stale(struct dowel_gmem *gmem)
{
    int64_t word;

    EXPECT_EQ(dowel_get(gmem, COUNTER, &word, 8), -ESTALE);
    EXPECT_EQ(dowel_fetch_add(gmem, COUNTER, 1, NULL), -ESTALE);

    const int err = dowel_gmem_destroy(gmem);

    EXPECT(err == 0 || err == -ESTALE);
    EXPECT_EQ(dowel_open(endpoint, board->mailboxes->ticket, &gmem), -ESTALE);
}

static void work_until_stale(void)
{
    start_reader();
    for (int round = 1; round <= shares_to_destroy(); round++) {
        struct dowel_gmem *const gmem = open_posted(board->mailboxes, round);
        struct traffic *const traffic = start_traffic(gmem, models[0]);
        int err;

        while ((err = traffic_step(traffic)) == 0)
            board->steps[rank]++;
        EXPECT_EQ(err, -ESTALE);
        expect_stale(gmem);
        traffic_destroy(traffic);
        board->readers_done++;
    }
    stop_endpoint();
}

PROCESS_TEST(nothing_touches_a_destroyed_share, 1)
{
    prepare();

    const pid_t owner = spawn(destroy_in_mid_stream, READERS);
    const pid_t readers[] = {spawn(work_until_stale, 0), spawn(work_until_stale, 1)};

    expect_success(readers[0]);
    expect_success(readers[1]);
    expect_success(owner);
}

/* A reader is stopped, nearly always inside a put. If it writes the bytes itself, the rounds go on
 * until it is caught there. */

static void destroy_beside_a_stopped_reader(void)
{
    const struct range range =
        start_owner(models[0], &(struct dowel_endpoint_opts){.timeout_ms = 100});
    char name[32];

    for (bool again = true; again;) {
        struct dowel_gmem *const gmem = share_and_post(range.bytes, LEN, board->mailboxes);

        await_steps(0, 2);
        stop_process(board->reader);

        int err = dowel_gmem_destroy(gmem);
        const bool named = err != 0;

        snprintf(name, sizeof(name), "%d", (int)board->reader);
        again = !named && way->direct;
        if (!again)
            raise_flag(STOP);
        if (named) {
            FAILS(err, -EBUSY, name);
            continue_process(board->reader);
            EVENTUALLY((err = dowel_gmem_destroy(gmem)) != -EBUSY);
            OK(err);
        }

        const char *const poisoned = poison(&range);

        if (!named)
            continue_process(board->reader);
        EVENTUALLY(board->readers_done == board->mailboxes->posted);
        expect_range(&range, poisoned, LEN);
        EXPECT(board->readers_done < 200);
    }
    stop_owner(&range);
}

static void put_until_refused(void)
{
    board->reader = getpid();
    start_reader();
    for (int round = 1; !flag_raised(STOP); round++) {
        struct dowel_gmem *const gmem = open_posted(board->mailboxes, round);
        int err;

        while ((err = dowel_put(gmem, 0, models[1], SLICE)) == 0)
            board->steps[0]++;
        /* An owner may give up on a reader that is silent for so long. */
        EXPECT(err == -ESTALE || err == -ECONNRESET);
        dowel_gmem_destroy(gmem);
        board->readers_done++;
    }
    stop_endpoint();
}

PROCESS_TEST(a_stopped_reader_is_named_or_cut_off, 1)
{
    prepare();

    const pid_t owner = spawn(destroy_beside_a_stopped_reader, 1);
    const pid_t reader = spawn(put_until_refused, 0);

    expect_success(owner);
    expect_success(reader);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operations_match_a_plain_array_while_the_owner_computes),
        cmocka_unit_test(killed_readers_harm_nobody),
        cmocka_unit_test(a_killed_owner_fails_only_its_own_memories),
        cmocka_unit_test(nothing_touches_a_destroyed_share),
        cmocka_unit_test(a_stopped_reader_is_named_or_cut_off),
    };

    return run_in_ways(argc, argv, tests, COUNT(tests));
}
