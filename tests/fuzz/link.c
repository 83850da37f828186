/* Staged requests, in messages that are cut into fragments, through a local link to a real share.
 * An input is a script, as in message.c. The endpoint has opened its own tickets, and so has both
 * ends of the link. */
#include <sanitizer/asan_interface.h>

#include "fuzz/script.h"
#include "net/state.h"
#include "share/share.h"
#include "support/expect.h"

/* The range is copied in pieces of a page, and lacks one byte of a whole word. */
enum { RANGE = 4096 + 199, GUARD = DW_LINE, CANARY = 0xa5 };
enum { MOST_MESSAGES = 4, MOST_RECORDS = 3, MOST_FRAGMENTS = 4, RUNS_TO_REACH_ALL = 5000 };
/* The range is shared twice, with one right each time. */
enum { READABLE, WRITABLE, SHARES };

static alignas(DW_LINE) char guarded[GUARD + RANGE + GUARD];
static char *const range = guarded + GUARD;
/* In place of the link's, which has no room for a guard behind its last slot. */
static alignas(DW_LINE) char shared[DW_SHARED_BYTES + GUARD];
static char noise[DW_SLOT_BYTES];

static struct dw_net *net;
static struct dw_peer *reader;
static struct dw_ring *ring; /* The end that the reader writes. */
static uint64_t ports[SHARES];
static const struct dw_port_ops *opening_ops;

static struct message {
    struct dw_header header;
    char records[DW_MESSAGE_BYTES];
} message, fragment;
static char *cursor;
static const char *unserved; /* The next record; or NULL, if the message is damaged. */

/* What has happened, in all runs. */
static struct {
    size_t runs;
    size_t served[SHARES];
    size_t full_slots, longest_lists, refusals, joined, longest_messages, overlong_messages;
} reached;

/* Records. */

static void append(const void *bytes, size_t len)
{
    cursor = mempcpy(cursor, bytes, len);
}

/* Most are short and inside. Others end with the range, or just beyond it. */
static struct dw_staged_run take_run(void)
{
    const uint64_t choice = take(16);
    const uint64_t len = take(256);

    if (choice == 15)
        return (struct dw_staged_run){take(2) ? ~take(256) : take(256), take(2) ? ~len : len};
    if (choice == 14)
        return (struct dw_staged_run){take(2), RANGE - len % 2};
    if (choice >= 12)
        return (struct dw_staged_run){RANGE - len + 1 - take(3), len};
    return (struct dw_staged_run){take(256) * choice, len};
}

static void write_request(void)
{
    const uint64_t choice = take(32);
    const uint32_t slot = (uint32_t)take(DW_SLOTS + 1);
    const uint32_t count = (uint32_t)(choice == 31   ? DW_SLOT_RUNS + take(2)
                                      : choice == 30 ? DW_SLOT_BYTES / RANGE + 1 + take(4)
                                                     : take(4));
    /* These fill the slot, but for a byte more or less. */
    uint64_t left = DW_SLOT_BYTES + 1 - take(3);

    append(&slot, sizeof(slot));
    append(&count, sizeof(count));
    for (uint32_t i = 0; i < count; i++) {
        const struct dw_staged_run run = choice == 31 ? (struct dw_staged_run){i, i % 3}
                                         : choice == 30
                                             ? (struct dw_staged_run){0, left / (count - i)}
                                             : take_run();

        append(&run, sizeof(run));
        left -= run.len;
    }
}

static void write_record(void)
{
    struct dw_record *const record = (void *)cursor;
    const uint64_t share = take(SHARES);
    const bool allowed = take(8) < 7;

    append(
        &(struct dw_record){.port = ports[share],
                            .kind = take(8) == 7 ? DW_CONTROL : DW_RPC,
                            .verb = (share == WRITABLE) == allowed ? DW_STAGED_PUT : DW_STAGED_GET},
        sizeof(*record));
    write_request();
    record->len = (uint32_t)(cursor - (char *)(record + 1));
    if (take(16) == 15)
        record->len -= (uint32_t)take(9);
    cursor = (char *)(record + 1) + dw_round_up(record->len, 8);
}

/* Up to the longest message, or just beyond it. */
static void write_filler(void)
{
    static const size_t lengths[] = {DW_MESSAGE_BYTES, DW_MESSAGE_BYTES + 1, DW_MESSAGE_BYTES - 8,
                                     DW_MESSAGE_BYTES + 8};
    const size_t len = lengths[take(COUNT(lengths))] - (size_t)(cursor - (char *)&message) -
                       sizeof(struct dw_record);

    append(&(struct dw_record){.port = *ports, .len = (uint32_t)len, .verb = DW_STAGED_GET},
           sizeof(struct dw_record));
    append(noise, len);
}

/* Messages. */

static void send_fragment(const char *records, size_t len, uint16_t flags)
{
    fragment.header.flags = flags;
    memcpy(fragment.records, records, len);
    OK(dw_ring_write(ring, &fragment.header, sizeof(fragment.header) + len));
    dw_link_drain(net, reader);
}

/* Fragments are empty, short or long, and end anywhere. Tells whether there were several. */
static bool send_message(bool damaged)
{
    const uint16_t flags = (uint16_t)take(damaged ? 256 : 4);
    const uint64_t cuts = take(MOST_FRAGMENTS);
    const char *at = message.records;

    for (uint64_t i = 0; i < cuts; i++) {
        const size_t left = (size_t)(cursor - at);
        const size_t part = dw_min(take(256), left);
        const size_t len = take(2) ? part : left - part;

        send_fragment(at, len, flags | DW_CONTINUED);
        if (reader->state)
            return true;
        at += len;
    }
    send_fragment(at, (size_t)(cursor - at), flags);
    return cuts;
}

/* Tells whether the link is still whole. */
static bool step(void)
{
    const bool damaged = take(8) == 7;

    cursor = message.records;
    for (uint64_t left = 1 + take(MOST_RECORDS); left; left--)
        write_record();
    if (take(16) == 15)
        write_filler();

    const size_t records_len = (size_t)(cursor - message.records);
    const size_t len = sizeof(message.header) + records_len;

    for (uint64_t left = damaged ? take(4) : 0; left; left--) {
        char *const byte = &message.records[take(256) % records_len];

        *byte = (char)take(256);
    }
    unserved = damaged ? NULL : message.records;

    const bool cut = send_message(damaged);

    if (damaged)
        return false;
    EXPECT_EQ(reader->state, len > DW_MESSAGE_BYTES ? DW_SEVERED : DW_ALIVE);
    EXPECT(unserved == (reader->state ? message.records : cursor));
    reached.joined += cut && !reader->state;
    reached.longest_messages += cut && len == DW_MESSAGE_BYTES;
    reached.overlong_messages += cut && len == DW_MESSAGE_BYTES + 1;
    return !reader->state;
}

/* The openings' ports, watched. */

static const struct dw_opening *opening_of(size_t share)
{
    return net->ports[(uint32_t)ports[share]].ctx;
}

/* The bytes that a request moves, or -1 if it must be refused. */
static int64_t judge(const struct dw_rpc *rpc, struct dw_staged_request *request)
{
    const size_t head = offsetof(struct dw_staged_request, runs);
    uint64_t bytes = 0;

    if (rpc->len < head || rpc->len > sizeof(*request))
        return -1;
    memcpy(request, rpc->body, rpc->len);
    if (request->slot >= DW_SLOTS || rpc->len != head + request->count * sizeof(*request->runs))
        return -1;
    for (const struct dw_staged_run *run = request->runs; run < request->runs + request->count;
         run++) {
        if (run->offset > RANGE || run->len > RANGE || run->offset + run->len > RANGE)
            return -1;
        bytes += run->len;
    }
    return bytes <= DW_SLOT_BYTES ? (int64_t)bytes : -1;
}

/* The canaries show what ASan does not watch, such as a masked store. */
static void guard(char *bytes, size_t len)
{
    ASAN_POISON_MEMORY_REGION(memset(bytes - GUARD, CANARY, GUARD), GUARD);
    ASAN_POISON_MEMORY_REGION(memset(bytes + len, CANARY, GUARD), GUARD);
}

static void check_guards(const char *bytes, size_t len)
{
    ASAN_UNPOISON_MEMORY_REGION(bytes - GUARD, GUARD + len + GUARD);
    expect_filled(bytes - GUARD, GUARD, CANARY);
    expect_filled(bytes + len, GUARD, CANARY);
}

static void serve_good(void *ctx, struct dw_rpc *rpc, const struct dw_staged_request *request,
                       size_t bytes, char *model)
{
    char *const slot = shared + DW_GATES_BYTES + request->slot * DW_SLOT_BYTES;
    const bool writes = rpc->verb == DW_STAGED_PUT;
    size_t done = 0;

    guard(memcpy(slot, noise, bytes), bytes);
    OK(opening_ops->serve(ctx, rpc));
    check_guards(slot, bytes);
    for (const struct dw_staged_run *run = request->runs; run < request->runs + request->count;
         done += run++->len) {
        if (writes)
            memcpy(model + run->offset, noise + done, run->len);
        EXPECT(!memcmp(slot + done, model + run->offset, run->len));
    }
    reached.served[writes ? WRITABLE : READABLE]++;
    reached.full_slots += bytes == DW_SLOT_BYTES;
    reached.longest_lists += request->count == DW_SLOT_RUNS;
}

static void expect_next_record(const struct dw_rpc *rpc)
{
    const struct dw_record *const record = (const void *)unserved;

    EXPECT(unserved < cursor && rpc->verb == record->verb && rpc->len == record->len);
    EXPECT(!memcmp(rpc->body, record + 1, rpc->len));
    unserved += sizeof(*record) + dw_round_up(record->len, 8);
}

/* message.c has the other verbs. */
static int serve(void *ctx, struct dw_rpc *rpc)
{
    static struct dw_staged_request request;
    static char model[RANGE];

    if (unserved)
        expect_next_record(rpc);
    if (rpc->verb != DW_STAGED_GET && rpc->verb != DW_STAGED_PUT)
        return 0;

    const bool allowed = ctx == opening_of(rpc->verb == DW_STAGED_PUT ? WRITABLE : READABLE);
    const int64_t bytes = judge(rpc, &request);
    const int status = !allowed ? -EACCES : bytes < 0 ? -EPROTO : 0;

    memcpy(model, range, RANGE);
    guard(range, RANGE);
    if (status)
        EXPECT_EQ(opening_ops->serve(ctx, rpc), status);
    else
        serve_good(ctx, rpc, &request, (size_t)bytes, model);
    check_guards(range, RANGE);
    EXPECT(!memcmp(range, model, RANGE));
    reached.refusals += status == -EPROTO;
    return status;
}

/* A change of the wire format could otherwise leave every request malformed, and the test green. */
static void expect_all_reached(void)
{
    if (reached.runs < RUNS_TO_REACH_ALL)
        return;
    EXPECT(reached.served[READABLE] && reached.served[WRITABLE] && reached.refusals);
    EXPECT(reached.full_slots && reached.longest_lists);
    EXPECT(reached.joined && reached.longest_messages && reached.overlong_messages);
}

/* The endpoint. */

/* As in message.c, this thread keeps the network's lock, and the reader is never sent anything. */
static void take_over(int owner)
{
    static const struct dw_port_ops spy = {serve, NULL};
    static struct dw_link blocked;

    dw_net_lock(net);
    ring = &dw_peer_at(net, owner)->link->out;
    reader = dw_peer_at(net, opening_of(READABLE)->reader->peer);
    reader->shared = shared;
    dw_list_init(&blocked);
    dw_list_move(&blocked, &reader->blocked);
    opening_ops = net->ports[(uint32_t)*ports].ops;
    for (size_t i = 0; i < SHARES; i++)
        net->ports[(uint32_t)ports[i]].ops = &spy;
}

static void start(void)
{
    static struct dowel_endpoint *endpoint;
    char ticket[DOWEL_TICKET_MAX];
    struct dowel_gmem *gmem = NULL;
    uint64_t random = 1;

    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = (char)random_next(&random);
    OK(dowel_endpoint_create(NULL, &endpoint));
    for (size_t i = 0; i < SHARES; i++) {
        OK(dowel_share(endpoint, range, RANGE,
                       i == WRITABLE ? DOWEL_REMOTE_WRITE : DOWEL_REMOTE_READ, &gmem));
        EXPECT(dowel_share_ticket(gmem, ticket, sizeof(ticket)) > 0);
        OK(dowel_open(endpoint, ticket, &gmem));
        ports[i] = dw_gmem_part(gmem, 0)->port;
    }
    net = endpoint->net;
    take_over(dw_gmem_part(gmem, 0)->peer);
    atexit(expect_all_reached);
}

/* A frame that is too long is never taken, so the owner's end passes over it. */
static void reset(void)
{
    struct dw_ring *const in = &reader->link->in;

    dw_net_send_control(net);
    while (!dw_list_empty(&reader->ready))
        dw_work_end(net, DW_CONTAINER(reader->ready.next, struct dw_work, link), 0, true);
    dw_peer_forget_early(reader);
    reader->state = DW_ALIVE;
    *in = (struct dw_ring){.control = in->control,
                           .lap = ring->lap,
                           .offset = ring->offset,
                           .frames = ring->frames,
                           .handover = in->handover};
    in->control->head = in->lap + in->offset;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (!net)
        start();
    memcpy(range, noise + sizeof(noise) - RANGE, RANGE);
    script_begin(data, len);
    for (int i = 0; i < MOST_MESSAGES && step() && !script_ended(); i++)
        continue;
    reset();
    reached.runs++;
    return 0;
}
