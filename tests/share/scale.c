/* Many shares and many readers, within the usual limit on descriptors.
 * Usage: test_share_scale [WAY...] */
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>

#include "proof/holdings.h"
#include "rig.h"
#include "share/endpoint.h"

enum { SHARES = 10000, READERS = 500, VICTIMS = 1000, BLOCK = 4096 };
enum { SHARED, DONE };

static struct board {
    struct mailbox mailbox;
    _Atomic int opened;
    _Atomic int answered;
    int gate[2]; /* A pipe, on whose end readers wait. */
} * board;

static char (*tickets_of)[DOWEL_TICKET_MAX];

static void prepare(void)
{
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
    board = shared_alloc(sizeof(*board));
}

static int64_t *word_of(const struct range *range, size_t index)
{
    return (int64_t *)range->bytes + index;
}

/* Each share is a word that holds its number, and which the reader negates. */
static void share_words(void)
{
    const int count = affordable(SHARES);

    start_endpoint(OWNER, NULL);

    const struct range range = create_range((size_t)count * 8);

    for (int i = 0; i < count; i++) {
        struct dowel_gmem *gmem;

        *word_of(&range, i) = i;
        OK(dowel_share(endpoint, word_of(&range, i), 8, ALL_RIGHTS, &gmem));
        EXPECT(dowel_share_ticket(gmem, tickets_of[i], DOWEL_TICKET_MAX) > 0);
    }
    raise_flag(SHARED);
    await_flag(DONE);
    stop_endpoint();
    for (int i = 0; i < count; i++)
        EXPECT_EQ(*word_of(&range, i), -i);
    destroy_range(&range);
}

/* Each round trip begins with a message of the reader's. A timer may add a few. */
static void expect_one_for_each_open(uint64_t messages)
{
    const uint64_t opens = (uint64_t)affordable(SHARES);

    EXPECT(messages >= opens && messages < opens + opens / 2);
}

static void open_all_words(void)
{
    static struct dowel_gmem *opened[SHARES];

    start_endpoint(READER, NULL);
    await_flag(SHARED);
    for (int i = 0; i < affordable(SHARES); i++)
        OK(dowel_open(endpoint, tickets_of[i], &opened[i]));
    expect_one_for_each_open(dw_net_count(endpoint->net).messages);
    for (int64_t i = 0; i < affordable(SHARES); i++) {
        EXPECT_EQ(read_word(opened[i], 0), i);
        OK(dowel_put(opened[i], 0, &(int64_t){-i}, 8));
    }
    stop_endpoint();
}

PROCESS_TEST(ten_thousand_shares_open_in_one_round_trip_each, 1)
{
    prepare();
    tickets_of = shared_alloc((size_t)SHARES * DOWEL_TICKET_MAX);

    const pid_t owner = spawn(share_words, 0);

    expect_success(spawn(open_all_words, 1));
    raise_flag(DONE);
    expect_success(owner);
}

/* Over TCP each takes two descriptors. */
static int count_readers(void)
{
    return affordable(way->network ? READERS - 10 : READERS);
}

static void await_all_signals(void)
{
    start_endpoint(OWNER, NULL);

    const struct range range = create_range(16);

    *word_of(&range, 0) = *word_of(&range, 1) = 0;

    struct dowel_gmem *const gmem = share_and_post(range.bytes, 16, &board->mailbox);

    OK(dowel_wait_until(gmem, 8, DOWEL_EQ, count_readers(), -1, NULL));
    await_flag(DONE);
    stop_endpoint();
    EXPECT_EQ(*word_of(&range, 0), 2 * count_readers());
    destroy_range(&range);
}

static void add_before_and_after_the_gate(void)
{
    char byte;

    close(board->gate[1]);
    start_endpoint(READER, NULL);

    struct dowel_gmem *const gmem = open_posted(&board->mailbox, 1);

    OK(dowel_fetch_add(gmem, 0, 1, NULL));
    board->opened++;
    OK(read(board->gate[0], &byte, 1));
    OK(dowel_fetch_add(gmem, 0, 1, NULL));
    OK(dowel_signal(gmem, 8, DOWEL_SIGNAL_ADD, 1));
    stop_endpoint();
    _exit(0); /* A search for leaks in each would take most of the time. */
}

PROCESS_TEST(five_hundred_readers_are_served_at_once, 1)
{
    const int count = count_readers();
    pid_t readers[READERS];

    prepare();

    const pid_t owner = spawn(await_all_signals, 0);

    OK(pipe(board->gate));
    for (int i = 0; i < count; i++) {
        EVENTUALLY(board->opened > i - 16);
        readers[i] = spawn(add_before_and_after_the_gate, i + 1);
    }
    EVENTUALLY(board->opened == count);
    close(board->gate[1]);
    for (int i = 0; i < count; i++)
        expect_success(readers[i]);
    raise_flag(DONE);
    expect_success(owner);
}

struct holdings {
    long descriptors;
    long mappings;
    long pinned_kib;
    long heap_kib;
    long resident_kib;
};

static long pinned_kib(void)
{
    FILE *const file = fopen("/proc/self/status", "re");
    char line[256];
    long kib = 0;

    EXPECT(file);
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "VmPin:", 6) == 0 || strncmp(line, "VmLck:", 6) == 0)
            kib += atol(line + 6);
    fclose(file);
    return kib;
}

/* A sanitizer's own memory grows. */
static struct holdings count_holdings(void)
{
    const struct mallinfo2 heap = mallinfo2();

    return (struct holdings){count_descriptors(), SANITIZED ? 0 : count_mappings(), pinned_kib(),
                             SANITIZED ? 0 : (long)((heap.uordblks + heap.hblkhd) / KIB),
                             SANITIZED ? 0 : resident_kib()};
}

/* At the full count, a hundred bytes that are lost for each reader are too many. But
 * libfabric keeps up to a KiB for each TCP connection that it has accepted. */
static bool is_flat(const struct holdings *before)
{
    const struct holdings now = count_holdings();
    const long excused = way->network ? affordable(VICTIMS) : 0;

    return now.descriptors <= before->descriptors && now.mappings <= before->mappings + 4 &&
           now.pinned_kib <= before->pinned_kib &&
           now.heap_kib <= before->heap_kib + 80 + excused &&
           now.resident_kib <= before->resident_kib + 4096;
}

static void print_holdings(const char *when)
{
    const struct holdings h = count_holdings();

    printf("%s: %ld descriptors, %ld mappings; KiB: %ld pinned, %ld on the heap, %ld resident\n",
           when, h.descriptors, h.mappings, h.pinned_kib, h.heap_kib, h.resident_kib);
    fflush(stdout);
}

static void watch_holdings(void)
{
    start_endpoint(OWNER, NULL);

    const struct range range = create_range(MIB);
    const long alone = count_descriptors();

    share_and_post(range.bytes, MIB, &board->mailbox);
    await_flag(SHARED);
    EVENTUALLY(count_descriptors() <= alone + 4);
    print_holdings("warm");

    const struct holdings before = count_holdings();

    board->answered++;
    await_flag(DONE);
    for (int tries = 0; !is_flat(&before) && tries < 2000; tries++)
        usleep(10000);
    print_holdings("at the end");
    EXPECT(is_flat(&before));
    stop_endpoint();
    destroy_range(&range);
}

/* It is killed with calls under way. */
static void work_until_killed(void)
{
    static char bytes[128 * KIB];
    struct dowel_request request;

    start_endpoint(READER, NULL);

    struct dowel_gmem *const gmem = open_posted(&board->mailbox, 1);

    for (board->opened++;;) {
        OK(dowel_put(gmem, 0, bytes, BLOCK));
        OK(dowel_accumulate(gmem, 0, bytes, BLOCK / 8, DOWEL_INT64));
        OK(dowel_get_at(gmem, 0, BLOCK, bytes, sizeof(bytes), &request));
        OK(dowel_wait(gmem, request));
        sched_yield();
    }
}

static void kill_readers(int count)
{
    enum { AT_ONCE = 5 };
    pid_t victims[AT_ONCE];

    for (int done = 0; done < count; done += AT_ONCE) {
        const int goal = board->opened + AT_ONCE;

        for (int i = 0; i < AT_ONCE; i++)
            victims[i] = spawn(work_until_killed, 1 + done + i);
        EVENTUALLY(board->opened == goal);
        for (int i = 0; i < AT_ONCE; i++)
            kill_process(victims[i]);
    }
}

PROCESS_TEST(a_thousand_killed_readers_leave_nothing, 1)
{
    prepare();

    const pid_t owner = spawn(watch_holdings, 0);

    kill_readers(affordable(50));
    raise_flag(SHARED);
    EVENTUALLY(board->answered);
    kill_readers(affordable(VICTIMS));
    raise_flag(DONE);
    expect_success(owner);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_thousand_shares_open_in_one_round_trip_each),
        cmocka_unit_test(five_hundred_readers_are_served_at_once),
        cmocka_unit_test(a_thousand_killed_readers_leave_nothing),
    };

    return run_in_ways(argc, argv, tests, COUNT(tests));
}
