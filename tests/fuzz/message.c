/* Messages, through the code that receives them, to a real part and team. An input is a script that
 * builds records which are nearly right, and then may damage any byte of them. The target is the
 * middle rank of three. The others are threads that only join, and nothing is sent to them. */
#include <sanitizer/asan_interface.h>

#include "coll/hierarchy.h"
#include "fuzz/channel.h"
#include "fuzz/script.h"
#include "gmem/part/kept.h"
#include "net/state.h"
#include "support/expect.h"

/* A part lacks one byte of a whole word, and the rest of its last cache line is a canary. */
enum { PART = 199, AFTER = DW_LINE - PART % DW_LINE, CANARY = 0xa5 };
enum { SENDER, TARGET, RANKS = 3, MOST_STEPS = 16, MOST_BODY = 2048, RUNS_TO_REACH_ALL = 50000 };

/* Before a part comes its table, which ends in an entry that other nodes' claims never use. */
enum { BEFORE = DW_LINE - offsetof(struct dw_range_table, spare) };

static struct member {
    int rank;
    struct dowel_team *world;
    struct dowel_gmem *gmem;
} members[RANKS] = {{.rank = 0}, {.rank = 1}, {.rank = 2}};

static pthread_barrier_t meeting;
static struct dowel_gmem *gmem;
static const struct dw_part *part;
static struct dw_net *net;
static struct dw_peer *peer;

static uint64_t last_place;

static struct {
    struct dw_header header;
    char records[(sizeof(struct dw_record) + MOST_BODY) * 2 * MOST_STEPS];
} message;
static char *cursor = message.records;

static struct dw_claim claims[4 * MOST_STEPS];
static size_t nclaims;
static struct dw_request awaited;

/* What has succeeded, in all runs. */
static struct {
    size_t runs;
    size_t served[DW_GMEM_VERBS];
    size_t kept[DW_ATOMIC + 1];
    size_t team[DW_TEAM_ARRIVALS_ACK + 1];
    size_t words, refusals, write_backs, resumed, replies, deferrals;
    size_t posted_atomics, signals, refused_signals;
} reached;

/* The script. */

static void take_bytes(void *bytes, size_t len)
{
    for (size_t i = 0; i < len; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)~take(256);
}

/* From the part's start. Most are words, or close to an end. */
static uint64_t take_new_place(void)
{
    const uint64_t choice = take(256);
    const uint64_t small = choice / 8;

    switch (choice % 8) {
    case 0:
        return small % 4 - 2;
    case 1:
        return PART + 1 - small % 10;
    case 2:
        return dw_round_down(PART, 8) + 8 - small % 4 * 4;
    case 3:
        return small < 24 ? take(256) : ((uint64_t)1 << take(64)) - take(16);
    default:
        return small % 8 * 8;
    }
}

/* Records must meet for any to be kept. */
static uint64_t take_place(void)
{
    if (take(2))
        last_place = take_new_place();
    return last_place;
}

static uint64_t take_len(uint64_t at)
{
    const uint64_t choice = take(256);

    if (choice % 4 == 3)
        return choice / 4 % 2 ? PART + 1 - at - choice / 8 % 3 : take_new_place();
    return choice % 4 ? 8 : 16 * (1 + choice / 4 % 4);
}

/* Records. */

static void append(const void *bytes, size_t len)
{
    cursor = mempcpy(cursor, bytes, len);
}

static void append_data(size_t len)
{
    memset(cursor, (int)(1 + take(255)), dw_round_up(len, 8));
    cursor += dw_round_up(len, 8);
}

static void write_transfer(enum dw_gmem_verb verb)
{
    const uint64_t type = take(16);
    const uint64_t action = take(4) == 3 ? take(DOWEL_ATOMIC_XOR + 2) : 0;
    const struct dw_transfer_head head = {
        take(4) < 3 ? 1 : 2 * take(2), take(2), (uint32_t)(type < 8 ? DOWEL_INT64 : type - 8),
        ((uint32_t)take(32) ^ DW_ORDERED) | (uint32_t)action << DW_ACTION_SHIFT};

    append(&head, sizeof(head));
    if (head.flags & DW_SCALED)
        append_data(DW_ELEMENT_MAX);
    for (uint64_t left = 1 + take(3); left; left--) {
        const uint64_t at = take_place();
        const uint64_t len = action && head.type == DOWEL_INT32 && take(4) < 3 ? 4 : take_len(at);
        const uint64_t count = take(4) < 3 ? 1 : take(2) ? 2 : take(4);
        /* With this stride, the second run ends with the part or one byte beyond it. */
        const uint64_t to_end = PART + take(2) - at - len;
        const uint64_t stride = count < 2 ? 0 : take(2) ? to_end : take_len(at + len);

        cursor = dw_run_write(cursor, at, len, count, stride);
        if (verb != DW_GET)
            append_data(dw_min(len * count, 2 * (uint64_t)PART));
    }
}

static void write_atomic(void)
{
    static const uint32_t sizes[] = {8, 4, 8, 4, 8, 0, 1, 16};
    const uint32_t size = sizes[take(COUNT(sizes))];
    const uint64_t at = take(8) == 7 ? PART + 1 - size : take_place();
    struct dw_atomic_order order = {.thread = 1 + take(2), .offset = part->start + at};

    order.change = (struct dw_change){(uint32_t)take(DOWEL_ATOMIC_XOR + 2), size, 0, -1};
    order.request = take(2);
    order.flags = (uint32_t)take(2 * DW_SIGNALS);
    order.setbacks = peer->outbox.setbacks_caused - (take(4) == 3);

    append(&order, sizeof(order));
}

/* Most steps but a join are of a claim that has joined. */
static void write_lock(void)
{
    const uint64_t step = take(2) ? take(DW_LOCK_STEPS + 1) : DW_LOCK_JOIN;
    struct dw_lock_order order = {.step = (uint16_t)step, .with_data = (uint16_t)take(2)};

    order.origin = take(32) == 31 ? (int32_t)take(RANKS + 2) - 1 : SENDER;
    if (step != DW_LOCK_JOIN && nclaims && take(8) < 7) {
        const struct dw_claim *const claim = &claims[take((unsigned)nclaims)];

        order.range = (struct dw_range){claim->lo, claim->hi};
        order.thread = claim->thread;
    } else {
        const uint64_t at = take_place();

        order.range = (struct dw_range){part->start + at, part->start + at + take_len(at)};
        order.thread = 3 - take(3);
    }
    append(&order, sizeof(order));

    const struct dw_range share = dw_range_common(order.range, dw_part_range(part));

    if (order.with_data && step >= DW_LOCK_LEAVE && share.lo < share.hi)
        append_data(share.hi - share.lo);
}

static void write_for_part(struct dw_record *record)
{
    record->port = gmem->remote->port;
    record->verb = (uint8_t)take(DW_GMEM_VERBS + 2);
    record->verb = record->verb == DW_GMEM_VERBS + 1 ? DW_ADD : record->verb;
    if (record->verb <= DW_ADD)
        write_transfer(record->verb);
    else if (record->verb == DW_ATOMIC)
        write_atomic();
    else if (record->verb == DW_LOCK)
        write_lock();
    else
        append(&(struct dw_check_order){take(4), take(2), take(8) ? SENDER : -1},
               sizeof(struct dw_check_order));
}

/* For the verbs whose bodies have one length, which chance seldom hits. */
static bool write_fitting_body(uint8_t verb)
{
    const int64_t sender = take(8) < 7 ? SENDER : (int64_t)take(6) - 1;

    if (verb == DW_TEAM_FAILURE)
        append(&(int32_t){RANKS + 1 - (int32_t)take(RANKS + 6)}, sizeof(int32_t));
    else if (verb == DW_TEAM_OFFER)
        cursor = write_offer(cursor, sender, (uint32_t)take(4));
    else if (verb == DW_TEAM_PROBE)
        append(&sender, sizeof(sender));
    else if (verb == DW_TEAM_PROBE_REPLY)
        append(&(struct dw_probe_reply){.rank = sender}, sizeof(struct dw_probe_reply));
    else if (verb == DW_TEAM_ARRIVALS)
        append(&(uint64_t){take(256)}, sizeof(uint64_t));
    else
        return verb == DW_TEAM_ARRIVALS_ACK;
    return true;
}

/* Their bodies are words, many of which must be the sender's rank or node. */
static void write_for_team(struct dw_record *record)
{
    record->port = gmem->team->hierarchy->port;
    record->verb = (uint8_t)take(DW_TEAM_ARRIVALS_ACK + 2);
    if (take(2) && write_fitting_body(record->verb))
        return;
    for (uint64_t left = take(16); left; left--) {
        uint32_t half = 0;

        if (take(4) == 3)
            take_bytes(&half, take(2) ? sizeof(half) : 1);
        else
            half = take(4) == 3;
        append(&half, sizeof(half));
    }
}

static void write_reply(struct dw_record *record)
{
    static const int32_t statuses[] = {0, DW_REFUSED, 2, -ENOMEM, DW_DEFERRED, INT32_MIN, 4096};
    const uint64_t word = take_new_place();

    record->kind = (uint8_t)(DW_REPLY + take(DW_RECORD_KINDS - DW_REPLY));
    record->token = peer->next_token + 2 - (uint32_t)take(6);
    record->status = statuses[take(COUNT(statuses))];
    if (take(4) < 3)
        append(&word, sizeof(word));
    else
        append_data(take(32));
}

static void write_record(void (*write)(struct dw_record *record))
{
    struct dw_record *const record = (void *)cursor;

    append(&(struct dw_record){.kind = take(8) == 7 ? DW_CONTROL : DW_RPC}, sizeof(*record));
    write(record);
    record->len = (uint32_t)(cursor - (char *)(record + 1));
    /* Some stop short, inside a head or inside their data. */
    if (take(16) == 15) {
        const uint64_t missing = 8 * (1 + take(3));

        record->len -= (uint32_t)dw_min(missing, record->len);
    }
    cursor = (char *)(record + 1) + dw_round_up(record->len, 8);
}

static void write_lock_call(struct dw_record *record)
{
    record->port = gmem->remote->port;
    record->verb = DW_LOCK;
    write_lock();
}

/* These two begin a stream. */

static void write_view(struct dw_record *record)
{
    const uint64_t lo = part->start + take_place();
    const struct dw_lock_order order = {{lo, lo + 32}, 3, SENDER, DW_LOCK_JOIN, false};

    record->port = gmem->remote->port;
    record->verb = DW_LOCK;
    append(&order, sizeof(order));
}

static void write_blocking_add(struct dw_record *record)
{
    const struct dw_transfer_head head = {1, 0, DOWEL_INT32, DW_ORDERED};

    record->port = gmem->remote->port;
    record->verb = DW_ADD;
    append(&head, sizeof(head));
    cursor = dw_run_write(cursor, last_place, sizeof(int32_t), 1, 0);
    append_data(sizeof(int32_t));
}

/* The buffer is no longer than the message, so that ASan sees a read beyond it. */
static void deliver(bool damaged)
{
    size_t len = (size_t)(cursor - (char *)&message);

    message.header = net->own;
    message.header.source = SENDER;
    message.header.flags = (uint16_t)take(4);
    message.header.sequence = peer->received + (take(16) == 15);
    message.header.ack = peer->sent - (uint32_t)take(4);
    for (uint64_t left = damaged ? take(4) : 0; left; left--)
        take_bytes((char *)&message + (take(256) + 256 * take(8)) % len, 1);
    len -= damaged && take(2) ? take(sizeof(message.header)) : 0;

    void *const copy = malloc(len);

    EXPECT(copy != NULL);
    dw_net_receive(net, memcpy(copy, &message, len), len);
    free(copy);
    cursor = message.records;

    const uint64_t kept = net->kept;

    dw_ports_wake(net);
    reached.resumed += net->kept < kept;
}

/* A get, an accumulate or an atomic of the target's own, for replies to end. */
static void ask(void)
{
    static int64_t word;
    const uint64_t verb = take(3);
    const struct dw_part *const far = dw_gmem_part(gmem, SENDER);

    if (verb == DW_PUT) {
        OK(dw_remote_order(gmem, far,
                           &(struct dw_order){.verb = DW_ATOMIC,
                                              .head = &(struct dw_atomic_order){0},
                                              .head_len = sizeof(struct dw_atomic_order),
                                              .awaited = &awaited,
                                              .reply = &word,
                                              .reply_len = sizeof(word)}));
    } else {
        struct dw_transfer t = {.gmem = gmem, .kind = (enum dw_gmem_verb)verb};

        EXPECT(dw_transfer_request(&t) != NULL);
        dw_sum_choose(&t.adder.sum, gmem->kernels, DOWEL_INT32, NULL);
        if (verb == DW_ADD && take(2))
            dw_sum_of_change(&t.adder.sum, (struct dw_change){DOWEL_ATOMIC_XOR, sizeof(word), 0, 0},
                             take(2) ? &word : NULL);
        OK(dw_remote_send(&t, far, (struct dw_series){0, (char *)&word, sizeof(word), 1, 0, 0}));
        dw_request_publish(t.request);
    }
    peer->outbox.window = DW_MAX_WINDOW;
    dw_peer_push(net, peer);
    dw_peer_transmit(net, peer);
}

/* The ports, watched. */

static void note_lock(const struct dw_rpc *rpc)
{
    struct dw_lock_order order;

    memcpy(&order, rpc->body, sizeof(order));
    reached.write_backs += rpc->len > sizeof(order);
    if (order.step != DW_LOCK_JOIN)
        return;
    EXPECT(nclaims < COUNT(claims));
    claims[nclaims++] =
        (struct dw_claim){&gmem->locks, part,         part, order.range.lo, order.range.hi,
                          order.thread, order.origin, true, false};
}

static int serve_part(void *ctx, struct dw_rpc *rpc)
{
    const int status = dw_server_ops.serve(ctx, rpc);
    struct dw_transfer_record record;

    if (status < 0)
        return status;
    (status == DW_DEFERRED ? reached.kept : reached.served)[rpc->verb]++;
    if (rpc->verb == DW_LOCK)
        note_lock(rpc);
    if (rpc->verb == DW_ADD) {
        EXPECT(dw_record_check(&record, part, DW_ADD, rpc->body, rpc->len));
        reached.words += record.nwords > 1;
        reached.refusals += status == DW_REFUSED;
        reached.posted_atomics += record.nwords && dw_head_action(&record.head);
    }
    if (rpc->verb == DW_ATOMIC &&
        ((const struct dw_atomic_order *)(const void *)rpc->body)->flags & DW_SIGNALS)
        ++*(status == DW_REFUSED ? &reached.refused_signals : &reached.signals);
    return status;
}

static const struct dw_port_ops *team_ops;

static int serve_team(void *ctx, struct dw_rpc *rpc)
{
    const int status = team_ops->serve(ctx, rpc);

    if (status >= 0)
        reached.team[rpc->verb]++;
    return status;
}

/* A change of the wire format could otherwise leave every record malformed, and the test green. */
static void expect_all_reached(void)
{
    if (reached.runs < RUNS_TO_REACH_ALL)
        return;
    for (size_t verb = 0; verb < COUNT(reached.served); verb++)
        EXPECT_EQ(reached.served[verb] ? 0 : verb + 1, 0);
    for (size_t verb = 0; verb < COUNT(reached.kept); verb++)
        EXPECT_EQ(reached.kept[verb] ? 0 : verb + 1, 0);
    for (size_t verb = 0; verb < COUNT(reached.team); verb++)
        EXPECT_EQ(reached.team[verb] ? 0 : verb + 1, 0);
    EXPECT(reached.words && reached.refusals && reached.write_backs && reached.resumed);
    EXPECT(reached.posted_atomics && reached.signals && reached.refused_signals);
    EXPECT(reached.replies && reached.deferrals);
}

/* The job. */

static int allgather(void *ctx, const void *mine, void *all, size_t len)
{
    static char board[RANKS * DW_BOOT_MAX_BYTES];

    memcpy(board + ((struct member *)ctx)->rank * len, mine, len);
    pthread_barrier_wait(&meeting);
    memcpy(all, board, RANKS * len);
    pthread_barrier_wait(&meeting);
    return 0;
}

static void *join(void *arg)
{
    struct member *const self = arg;
    const struct dowel_init_opts opts = {sizeof(opts), allgather, self, self->rank, RANKS, 0, NULL};

    OK(dowel_init(&opts, &self->world));
    OK(dowel_gmem_create(self->world, PART, NULL, &self->gmem));
    return NULL;
}

/* This thread keeps the network's lock, so the helper does nothing and runs can be repeated. A peer
 * that seems blocked, but is in no list of the network's, is never sent anything. */
static void take_over(void)
{
    static const struct dw_port_ops part_spy = {serve_part, dw_kept_resume};
    static const struct dw_port_ops team_spy = {serve_team, NULL};
    static struct dw_link blocked;

    dw_net_lock(net);
    dw_list_init(&blocked);
    for (int i = 0; i < RANKS; i++)
        dw_list_move(&blocked, &dw_peer_at(net, i)->blocked);
    net->ports[(uint32_t)gmem->remote->port].ops = &part_spy;
    team_ops = net->ports[(uint32_t)gmem->team->hierarchy->port].ops;
    net->ports[(uint32_t)gmem->team->hierarchy->port].ops = &team_spy;
}

static void start(void)
{
    setenv("DOWEL_TRANSPORT", "fabric", 1);
    pthread_barrier_init(&meeting, NULL, RANKS);

    const pthread_t others[] = {start_thread(join, &members[0]), start_thread(join, &members[2])};

    join(&members[TARGET]);
    join_thread(others[0]);
    join_thread(others[1]);
    gmem = members[TARGET].gmem;
    part = dw_gmem_part(gmem, TARGET);
    net = gmem->remote->net;
    peer = dw_peer_at(net, SENDER);
    take_over();
    memset(part->data + PART, CANARY, AFTER);
    ASAN_POISON_MEMORY_REGION(part->data + PART, AFTER);
    atexit(expect_all_reached);
}

/* The canary shows what ASan does not watch, such as a masked store. */
static void check_bounds(void)
{
    ASAN_UNPOISON_MEMORY_REGION(part->data + PART, AFTER);
    expect_filled(part->data + PART, AFTER, CANARY);
    ASAN_POISON_MEMORY_REGION(part->data + PART, AFTER);
    expect_filled(part->data - BEFORE, BEFORE, 0);
}

static void reset_peer(struct dw_peer *other)
{
    dw_peer_fail_ops(net, other);
    while (!dw_list_empty(&other->ready))
        dw_work_end(net, DW_CONTAINER(other->ready.next, struct dw_work, link), 0, true);
    dw_peer_forget_early(other);
    other->state = DW_ALIVE;
}

/* Once every view is released, nothing may still be kept, nor be in the table. */
static void reset(void)
{
    for (int i = 0; i < RANKS; i++)
        dw_peer_at(net, i)->state = DW_ALIVE;
    while (nclaims)
        OK(dw_range_release(&claims[--nclaims]));
    for (int i = 0; i < MOST_STEPS && gmem->remote->kept; i++)
        dw_ports_wake(net);
    EXPECT(!gmem->remote->kept && !net->kept && dw_table_quiet(dw_part_table(part)));
    dw_net_send_control(net);
    for (int i = 0; i < RANKS; i++)
        reset_peer(dw_peer_at(net, i));
    reset_channels(gmem->team->hierarchy);
    net->any_dead = false;
    net->halt_cause = 0;
    EXPECT(dw_completion_done(&awaited.completion));
    dw_completion_finish(&awaited.completion);
    dw_requests_destroy(&gmem->requests);
    dw_requests_init(&gmem->requests, false);
    check_bounds();
    memset(part->data, 0, PART);
}

static void step(void)
{
    const uint64_t choice = take(16);
    const uint32_t token = peer->next_token;

    if (choice == 0) {
        write_record(write_view);
        write_record(write_blocking_add);
    } else if (choice < 7) {
        write_record(write_for_part);
    } else if (choice < 10) {
        write_record(write_lock_call);
    } else if (choice < 12) {
        write_record(write_for_team);
    } else if (choice < 14) {
        write_record(write_reply);
    } else if (choice == 14 && !peer->state) {
        ask();
    }

    const uint64_t ending = take(16);
    /* As if earlier updates held all of the sender's credit. */
    const uint32_t held = take(4) == 3 ? DW_MAX_WINDOW : 0;

    peer->kept += held;
    if (ending < 12)
        deliver(ending == 11);
    peer->kept -= held;
    reached.replies += choice / 2 == 6 && peer->next_token != token;
    reached.deferrals += !dw_list_empty(&peer->deferred);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (!gmem)
        start();
    script_begin(data, len);
    last_place = 0;
    for (int i = 0; i < MOST_STEPS && !script_ended(); i++)
        step();
    deliver(false);
    reset();
    reached.runs++;
    return 0;
}
