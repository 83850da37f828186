/* Long transfers through a link's slots. Usage: test_share_staging [WAY...] */
#include <sys/mman.h>

#include "rig.h"
#include "share/opened.h"
#include "support/plain.h"

enum { LEN = 6 << 20, HALF = LEN / 2, BLOCK = 4099, OLD = 1, NEW = 2 };
enum { DONE };

static struct mailbox *mailbox;
static char *model;
static struct dowel_gmem *gmem;

static void serve_and_compare(void)
{
    start_endpoint(OWNER, NULL);

    const struct range range = create_range(LEN);

    write_range(&range, model);
    share_and_post(range.bytes, LEN, mailbox);
    await_flag(DONE);
    stop_endpoint();
    expect_range(&range, model, LEN);
    destroy_range(&range);
}

static pid_t start_owner(void (*body)(void))
{
    mailbox = shared_alloc(sizeof(*mailbox));
    model = memset(shared_alloc(LEN), OLD, LEN);
    return spawn(body, 1);
}

static size_t pages_of_slots(const struct dowel_gmem *opened)
{
    char *const shared = dw_net_shared(endpoint->net, dw_gmem_part(opened, 0)->peer);
    unsigned char present[DW_SLOTS * DW_SLOT_BYTES / 4096] = {0};
    size_t count = 0;

    OK(mincore(shared + DW_GATES_BYTES, DW_SLOTS * DW_SLOT_BYTES, present));
    for (size_t i = 0; i < COUNT(present); i++)
        count += present[i] & 1;
    return count;
}

/* The blocks descend in the buffer, and the last lands on the first again. */
static void *move_half(void *arg)
{
    const uint64_t start = arg ? HALF : 0;
    const size_t count = HALF / BLOCK;
    char *const buf = map_pages(NULL, HALF);
    struct dowel_span spans[HALF / BLOCK];
    uint64_t random = seed + start;

    for (size_t i = 0; i < count; i++)
        spans[i] = (struct dowel_span){start + i % (count - 1) * BLOCK,
                                       buf + (count - 1 - i) * BLOCK, BLOCK};
    for (int round = 0; round < affordable(4); round++) {
        plain_fill(buf, HALF / 8, DOWEL_INT64, &random);
        for (size_t i = 0; i < count; i++)
            memcpy(model + spans[i].offset, spans[i].buf, BLOCK);
        OK(dowel_put_scattered(gmem, 0, spans, count, NULL));
        OK(dowel_get(gmem, start + 1, buf, HALF - 1));
        EXPECT(memcmp(buf, model + start + 1, HALF - 1) == 0);
        OK(dowel_put(gmem, start, buf, HALF));
        memcpy(model + start, buf, HALF);
        OK(dowel_get_scattered(gmem, 0, spans, count, NULL));
        for (size_t i = 0; i < count; i++)
            EXPECT(memcmp(model + spans[i].offset, spans[i].buf, BLOCK) == 0);
    }
    munmap(buf, HALF);
    return NULL;
}

PROCESS_TEST(two_threads_take_turns_and_idle_slots_are_given_back, 1)
{
    const pid_t owner = start_owner(serve_and_compare);

    start_endpoint(READER, NULL);
    gmem = open_posted(mailbox, 1);

    struct dowel_gmem *const second = open_posted(mailbox, 1);

    /* A reader that loses its CPU for long enough finds them given back already. */
    EVENTUALLY((OK(dowel_put(second, 0, model, LEN)), pages_of_slots(gmem)));
    OK(dowel_gmem_destroy(second));
    EXPECT_EQ(pages_of_slots(gmem), 0);

    const pthread_t thread = start_thread(move_half, &gmem);

    move_half(NULL);
    join_thread(thread);
    EVENTUALLY((OK(dowel_put(gmem, 0, model, LEN)), pages_of_slots(gmem)));
    EVENTUALLY(pages_of_slots(gmem) == 0);
    stop_endpoint();
    raise_flag(DONE);
    expect_success(owner);
}

/* As if the other opening's transfer had taken the slots, and had yet to find itself paused. */
PROCESS_TEST(slots_are_given_back_though_their_user_ends_beside_a_paused_transfer, 1)
{
    const pid_t owner = start_owner(serve_and_compare);

    start_endpoint(READER, NULL);
    gmem = open_posted(mailbox, 1);

    struct dowel_gmem *const user = open_posted(mailbox, 1);
    struct dw_staging *const staging =
        &DW_CONTAINER(gmem->sharing, struct dw_opened, sharing)->owner->staging;

    OK(dowel_put(user, 0, model, HALF));
    EVENTUALLY(!atomic_exchange(&staging->taken, true));
    OK(dowel_gmem_destroy(user));
    staging->paused_until = UINT64_MAX;
    staging->last_used = 0;
    staging->taken = false;
    OK(dowel_put(gmem, 0, model, HALF));
    EVENTUALLY(pages_of_slots(gmem) == 0);
    stop_endpoint();
    raise_flag(DONE);
    expect_success(owner);
}

static int ask(enum dw_share_verb verb, struct dw_staged_request request, size_t runs)
{
    struct dw_request awaited = {0};

    OK(dw_remote_order(gmem, dw_gmem_part(gmem, 0),
                       &(struct dw_order){.verb = (enum dw_gmem_verb)verb,
                                          .head = &request,
                                          .head_len = 8 + runs * sizeof(*request.runs),
                                          .awaited = &awaited}));
    return dw_request_finish(gmem, &awaited);
}

PROCESS_TEST(an_owner_checks_each_request_whole, 1)
{
    static const struct dw_staged_request wrong[] = {
        {DW_SLOTS, 2, {{0, 8}, {8, 8}}},          {0, 3, {{0, 8}, {8, 8}}},
        {0, 2, {{0, 8}, {LEN - 7, 8}}},           {0, 2, {{0, 8}, {UINT64_MAX, 2}}},
        {0, 2, {{0, 8}, {8, DW_SLOT_BYTES - 7}}}, {0, 2, {{0, 8}, {8, UINT64_MAX - 7}}},
    };
    const struct dw_staged_request right = {DW_SLOTS - 1, 1, {{0, DW_SLOT_BYTES}}};
    char *const range = memset(map_pages(NULL, LEN), OLD, LEN);
    char ticket[DOWEL_TICKET_MAX];
    struct dowel_gmem *shared;

    start_endpoint(OWNER, NULL);
    for (int writes = 0; writes < 2; writes++) {
        const enum dw_share_verb allowed = writes ? DW_STAGED_PUT : DW_STAGED_GET;

        OK(dowel_share(endpoint, range, LEN, writes ? DOWEL_REMOTE_WRITE : DOWEL_REMOTE_READ,
                       &shared));
        EXPECT(dowel_share_ticket(shared, ticket, sizeof(ticket)) > 0);
        OK(dowel_open(endpoint, ticket, &gmem));
        for (size_t i = 0; i < COUNT(wrong); i++)
            EXPECT_EQ(ask(allowed, wrong[i], 2), -EPROTO);
        EXPECT_EQ(ask(writes ? DW_STAGED_GET : DW_STAGED_PUT, right, 1), -EACCES);
        expect_filled(range, LEN, OLD);
        OK(ask(allowed, right, 1));
        OK(dowel_gmem_destroy(shared));
        EXPECT_EQ(ask(allowed, right, 1), -ESTALE);
    }
    stop_endpoint();
}

static void serve_late(void)
{
    start_endpoint(OWNER, NULL);

    const struct range range = create_range(LEN);

    write_range(&range, model);
    share_and_post(range.bytes, LEN, mailbox);
    await_flag(DONE);
    stop_endpoint();
    for (size_t i = 0; i < LEN; i += 512)
        EXPECT(range.bytes[i] == OLD || range.bytes[i] == NEW);
    destroy_range(&range);
}

/* In place of the time-out. The put has then sent all slots but the last. */
static void *give_up_on_owner(void *unused)
{
    EVENTUALLY(pages_of_slots(gmem) * (size_t)getpagesize() == DW_SLOTS * DW_SLOT_BYTES);
    dw_net_abandon(endpoint->net, dw_gmem_part(gmem, 0)->peer);
    return unused;
}

PROCESS_TEST(an_owner_that_was_given_up_finds_its_slots_unchanged, 1)
{
    const pid_t owner = start_owner(serve_late);
    const char *const buf = memset(map_pages(NULL, LEN), NEW, LEN);
    struct dowel_gmem *again;

    start_endpoint(READER, NULL);
    gmem = open_posted(mailbox, 1);
    stop_process(owner);

    const pthread_t thread = start_thread(give_up_on_owner, NULL);

    EXPECT_EQ(dowel_put(gmem, 0, buf, LEN), -ECONNRESET);
    join_thread(thread);
    OK(dowel_gmem_destroy(gmem));
    continue_process(owner);
    OK(dowel_open(endpoint, mailbox->ticket, &again));
    stop_endpoint();
    raise_flag(DONE);
    expect_success(owner);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_threads_take_turns_and_idle_slots_are_given_back),
        cmocka_unit_test(slots_are_given_back_though_their_user_ends_beside_a_paused_transfer),
        cmocka_unit_test(an_owner_checks_each_request_whole),
        cmocka_unit_test(an_owner_that_was_given_up_finds_its_slots_unchanged),
    };

    return run_in_ways(argc, argv, tests, COUNT(tests));
}
