/* Rings, and links that are made by hand between networks of one process. */
#include <sys/resource.h>
#include <sys/socket.h>

#include "echo.h"
#include "os/unix.h"

enum { PEERS = 500 };

static uint64_t seed;

static struct message {
    struct dw_header header;
    uint32_t words[(DW_MESSAGE_BYTES - sizeof(struct dw_header)) / 4];
} sent, got;

static size_t resident(void *base, size_t len)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char present[2 * DW_RING_BYTES / 4096];
    size_t count = 0;

    OK(mincore(base, len, present));
    for (size_t i = 0; i < len / page; i++)
        count += present[i] & 1;
    return count;
}

/* The memory on either side cannot be touched. */
static struct dw_ring map_ring(void)
{
    char *const base = mmap(NULL, 3 * DW_RING_BYTES, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    EXPECT(base != MAP_FAILED);
    OK(mprotect(base + DW_RING_BYTES, DW_RING_BYTES, PROT_READ | PROT_WRITE));
    return (struct dw_ring){.control = (void *)(base + DW_RING_BYTES)};
}

/* Its words look like the stamps of frames to come. Returns its length. */
static size_t compose(uint32_t number, uint32_t first_frame)
{
    uint64_t state = seed + number;
    const size_t most = number / 200 % 3 || random_below(&state, 4) ? 60 : COUNT(sent.words) + 1;
    const size_t count = random_below(&state, most);

    sent.header = (struct dw_header){.flags = number % 8, .ack = number, .window = ~number};
    for (size_t i = 0; i < count; i++)
        sent.words[i] = (first_frame + number + (uint32_t)random_below(&state, 256)) | 1U << 31;
    return sizeof(sent.header) + 4 * count;
}

static void a_ring_gives_back_what_was_written_lap_after_lap(void **state)
{
    const uint32_t first_frame = UINT32_MAX - 1000;
    struct dw_ring writer = map_ring();
    uint64_t random = seed;
    uint32_t written = 0;
    uint32_t taken = 0;

    (void)state;
    writer.frames = first_frame;

    struct dw_ring reader = writer;

    while (taken < (uint32_t)affordable(24000)) {
        if (!random_below(&random, 10))
            writer.spared = (uint32_t)(DW_RING_BYTES - (DW_RING_BYTES >> random_below(&random, 5)));
        for (size_t i = random_below(&random, 1 + written / 600 % 40 * 3) + 1; i; i--) {
            const int err = dw_ring_write(&writer, &sent.header, compose(written, first_frame));

            EXPECT(!err || (err == -EAGAIN && taken < written));
            written += !err;
        }
        for (size_t i = random_below(&random, 100); i && taken < written; i--) {
            const size_t len = compose(taken++, first_frame);

            EXPECT_EQ(dw_ring_read(&reader, &got.header), len);
            EXPECT(!memcmp(&got, &sent, len));
        }
        if (taken == written)
            EXPECT_EQ(dw_ring_read(&reader, &got.header), 0);
        if (!random_below(&random, 50))
            EXPECT_EQ(dw_ring_trim(&writer), taken == written);
    }
    EXPECT(writer.lap > 10 * DW_RING_BYTES);
}

static void garbage_in_a_ring_stays_in_bounds(void **state)
{
    struct dw_ring writer = map_ring();
    struct dw_ring reader = writer;
    uint64_t random = seed;
    int refused = 0;

    (void)state;
    for (int i = 0; i < affordable(20000); i++) {
        struct dw_frame *const frame = (void *)((char *)(reader.control + 1) + reader.offset);
        const uint32_t word = (uint32_t)random_next(&random) >> random_below(&random, 32);

        frame->stamp = reader.frames | 1U << 31;
        frame->len_and_flags = i % 50 ? word : UINT32_MAX;

        const int len = dw_ring_read(&reader, &got.header);

        EXPECT(len == -EPROTO || (len >= 0 && (size_t)len <= DW_MESSAGE_BYTES));
        refused += len < 0;
        writer.control->head =
            writer.lap + writer.offset + KIB - random_below(&random, 2 * DW_RING_BYTES);

        const int err = dw_ring_write(&writer, &sent.header, compose((uint32_t)i % 200, 0));

        EXPECT(!err || err == -EAGAIN || err == -EPROTO);
    }
    EXPECT(refused);
}

static struct dw_net *open_net(void)
{
    const struct dw_net_config config = {
        .max_peers = PEERS + 2, .noun = "peer", .no_fabric = true, .independent = true};
    struct dw_net *net;

    OK(dw_net_open(&config, NULL, &net));
    for (int peer = 0; peer < config.max_peers; peer++)
        OK(dw_net_add_peer(net, NULL, "here", 0, 0));
    EXPECT_EQ(open_echo(net), DW_FIRST_PORT);
    OK(dw_net_start(net));
    return net;
}

static void close_net(struct dw_net *net)
{
    dw_net_stop(net);
    dw_net_free(net);
}

/* Returns the other end of its socket. */
static int link_to(struct dw_net *net, int peer, bool creates)
{
    int fds[2];

    OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
    OK(dw_net_link(net, peer, fds[0], creates));
    return fds[1];
}

/* A peer that the test plays. */
struct puppet {
    int socket;
    char *rings;
    struct dw_ring out;
};

static struct puppet link_puppet(struct dw_net *net, int peer)
{
    struct puppet puppet = {.socket = link_to(net, peer, true)};
    uint32_t version;
    int memfd;

    OK(dw_unix_receive(puppet.socket, &version, sizeof(version), &memfd, 1, DW_FOREVER));
    EXPECT_EQ(ftruncate(memfd, 0), -1);
    puppet.rings = mmap(NULL, 2 * DW_RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    EXPECT(puppet.rings != MAP_FAILED);
    puppet.out.control = (void *)(puppet.rings + DW_RING_BYTES);
    close(memfd);
    return puppet;
}

static int send_record(struct puppet *puppet, uint16_t flags, struct dw_record record)
{
    sent.header = (struct dw_header){.flags = flags};
    memcpy(sent.words, &record, sizeof(record));

    const int err = dw_ring_write(&puppet->out, &sent.header,
                                  sizeof(sent.header) + sizeof(record) + record.len);

    if (dw_ring_needs_doorbell(&puppet->out))
        send(puppet->socket, "", 1, MSG_NOSIGNAL);
    return err;
}

static const struct dw_record morsel = {.port = DW_FIRST_PORT, .kind = DW_CONTROL, .verb = SWALLOW};

static uint32_t polled_links(struct dw_net *net)
{
    dw_net_lock(net);

    const uint32_t count = net->links.npolled;

    dw_net_unlock(net);
    return count;
}

PROCESS_TEST(idle_links_are_not_polled_and_cost_a_descriptor_and_two_pages, 1)
{
    static struct puppet puppets[PEERS];
    const int descriptors = count_entries("/proc/self/fd");
    struct rlimit limit;

    OK(getrlimit(RLIMIT_NOFILE, &limit));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, limit.rlim_max}));

    struct dw_net *const net = open_net();

    for (int i = 0; i < PEERS; i++) {
        puppets[i] = link_puppet(net, i + 1);
        OK(send_record(&puppets[i], DW_ACK_WANTED, morsel));
    }
    EVENTUALLY(swallowed == PEERS);
    EVENTUALLY(!polled_links(net));

    /* Nor by a thread that drives all the time. */
    dw_net_begin(net);
    for (int i = 0; i < PEERS; i++)
        OK(send_record(&puppets[i], 0, morsel));
    while (swallowed < 2 * (uint64_t)PEERS || polled_links(net) > 4)
        dw_net_poll(net);
    dw_net_end(net);

    /* What it sent before it went counts. */
    for (int i = 0; i < PEERS; i++) {
        EXPECT(resident(puppets[i].rings, 2 * DW_RING_BYTES) <= 2);
        OK(send_record(&puppets[i], 0, morsel));
        close(puppets[i].socket);
        munmap(puppets[i].rings, 2 * DW_RING_BYTES);
    }
    EVENTUALLY(dw_net_losses(net) == PEERS);
    EXPECT_EQ(swallowed, 3 * PEERS);
    EXPECT_EQ(count_mappings("dowel-link"), 0);
    close_net(net);
    EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
}

/* Its records ask for no answer, which would ring too. */
PROCESS_TEST(a_writer_that_found_no_room_gets_a_doorbell, 1)
{
    struct dw_net *const net = open_net();
    struct puppet puppet = link_puppet(net, 1);
    struct dw_record large = morsel;
    char doorbell;

    large.len = 32 * KIB;
    OK(send_record(&puppet, 0, large));
    EVENTUALLY(swallowed == 1);
    EXPECT_EQ(recv(puppet.socket, &doorbell, 1, 0), -1);
    dw_net_lock(net);
    while (!send_record(&puppet, 0, large))
        continue;
    dw_net_unlock(net);
    EVENTUALLY(recv(puppet.socket, &doorbell, 1, MSG_PEEK) == 1);
    close_net(net);
}

PROCESS_TEST(memory_follows_use, 1)
{
    struct dw_net *const owner = open_net();
    struct dw_net *const reader = open_net();

    OK(dw_net_link(reader, 7, link_to(owner, 3, true), false));
    for (size_t i = 0; i < 500; i++)
        OK(echo(reader, 7, DW_FIRST_PORT, i % 50));

    void *const rings = dw_peer_at(owner, 3)->link->rings;

    EXPECT_EQ(resident(rings, 2 * DW_RING_BYTES), 2);
    for (int i = 0; i < 10; i++)
        OK(echo(reader, 7, DW_FIRST_PORT, DW_RECORD_MAX / 8));
    OK(echo(reader, 7, DW_FIRST_PORT, 1));
    EVENTUALLY(resident(rings, 2 * DW_RING_BYTES) == 2);
    close_net(owner);
    FAILS(echo(reader, 7, DW_FIRST_PORT, 1), -ECONNRESET, "has died");
    close_net(reader);
}

enum { CROWD = 64 };

static void link_crowd(struct dw_net *net, struct puppet *puppets, struct dw_ring *rings)
{
    for (int i = 0; i < CROWD; i++) {
        puppets[i] = link_puppet(net, i + 1);
        rings[i] = (struct dw_ring){.control = (void *)puppets[i].rings};
    }
}

static size_t ring_bytes(const struct puppet *puppets)
{
    size_t pages = 0;

    for (int i = 0; i < CROWD; i++)
        pages += resident(puppets[i].rings, DW_RING_BYTES);
    return pages * (size_t)sysconf(_SC_PAGESIZE);
}

/* The lock keeps out the tick, which would trim. */
PROCESS_TEST(many_rings_divide_a_budget, 1)
{
    static struct puppet puppets[CROWD];
    static struct dw_ring rings[CROWD];
    const size_t most = 3 * MIB + (size_t)sysconf(_SC_PAGESIZE) * 2 * CROWD;
    struct dw_net *const net = open_net();

    link_crowd(net, puppets, rings);
    dw_net_lock(net);
    for (size_t len = 2 * KIB; len <= 64 * KIB; len *= 2) {
        for (int i = 0; i < CROWD; i++) {
            size_t count = 0;

            while (!dw_link_send(net, dw_peer_at(net, i + 1), &sent.header, len))
                count++;
            EXPECT(count);
            /* One that is alone has all of its ring. */
            EXPECT(i || len > 2 * KIB || count > 120);
            for (; count; count--)
                EXPECT_EQ(dw_ring_read(&rings[i], &got.header), len);
            EXPECT(ring_bytes(puppets) <= most);
        }
    }
    dw_net_unlock(net);
    close_net(net);
}

static void post(struct dw_net *net, int peer, size_t len)
{
    struct dw_outbox *const outbox = dw_net_outbox(net, peer);

    OK(dw_outbox_reserve(
        outbox, &(struct dw_reservation){.port = DW_FIRST_PORT, .verb = SWALLOW, .len = len}));
    memset(outbox->cursor, 0, len);
    outbox->cursor += len;
    dw_outbox_commit(outbox);
}

/* The crowd never reads, and one peer does. */
PROCESS_TEST(a_peer_among_many_gets_small_buffers_and_waits_for_no_other, 1)
{
    enum { READER = CROWD + 1, RECORDS = 200 };
    static struct puppet puppets[CROWD];
    static struct dw_ring rings[CROWD];
    struct dw_net *const net = open_net();
    struct dw_net *const reader = open_net();
    struct dw_outbox *const outbox = dw_net_outbox(net, READER);

    OK(dw_net_link(reader, 1, link_to(net, READER, true), false));
    link_crowd(net, puppets, rings);

    /* The lock keeps the helper from sending them. */
    size_t open_bytes = 0;

    dw_net_lock(net);
    for (int peer = 1; peer <= CROWD; peer++) {
        post(net, peer, 5 * KIB);
        open_bytes += dw_net_outbox(net, peer)->open->capacity;
    }
    dw_net_unlock(net);
    EXPECT(open_bytes <= 2 * MIB);
    for (int peer = 1; peer <= CROWD; peer++)
        dw_outbox_push(dw_net_outbox(net, peer));
    for (int i = 0; i < RECORDS; i++) {
        post(net, READER, 5 * KIB);

        const uint64_t sealed = outbox->sealed_bytes;

        EXPECT(sealed <= outbox->freed_bytes + 32 * KIB);
    }
    OK(echo(net, READER, DW_FIRST_PORT, DW_RECORD_MAX / 8));
    EXPECT_EQ(swallowed, RECORDS);
    for (int i = 0; i < CROWD; i++)
        close(puppets[i].socket);
    EVENTUALLY(dw_links_quota(&net->links) == DW_NO_QUOTA);
    close_net(reader);
    close_net(net);
}

PROCESS_TEST(a_peer_that_misbehaves_loses_only_its_own_link, 1)
{
    enum { HONEST = 1, GARBLES, EXPELS, NEVER_READS, LIES_OF_ITS_HEAD, SLANDERS, UNSEALED };
    struct dw_net *const net = open_net();
    struct dw_net *const honest = open_net();

    OK(dw_net_link(honest, 1, link_to(net, HONEST, true), false));

    struct puppet puppet = link_puppet(net, GARBLES);

    memset(puppet.out.control + 1, 0xfe, 4 * KIB);
    ((struct dw_frame *)(puppet.out.control + 1))->stamp = 1U << 31;
    EXPECT_EQ(send(puppet.socket, "", 1, 0), 1);
    EVENTUALLY(!dw_net_alive(net, GARBLES));

    puppet = link_puppet(net, EXPELS);
    OK(send_record(&puppet, DW_EXPULSION, morsel));
    EVENTUALLY(!dw_net_alive(net, EXPELS));

    puppet = link_puppet(net, NEVER_READS);
    while (dw_net_alive(net, NEVER_READS))
        if (send_record(&puppet, 0, (struct dw_record){.port = DW_FIRST_PORT, .len = 8 * KIB}))
            usleep(100);

    puppet = link_puppet(net, LIES_OF_ITS_HEAD);
    ((struct dw_ring_control *)(void *)puppet.rings)->head = GIB;
    for (int i = 0; i < 8; i++)
        dw_net_send(net, (struct dw_target){.peer = LIES_OF_ITS_HEAD}, &got, DW_RECORD_MAX, NULL, 0,
                    NULL);
    FAILS(echo(net, LIES_OF_ITS_HEAD, DW_FIRST_PORT, 1), -ECONNRESET, "connection has failed");

    puppet = link_puppet(net, SLANDERS);
    memcpy(&sent.words[4], &(struct dw_failure_notice){HONEST, DW_DIED}, 8);
    OK(send_record(&puppet, 0, (struct dw_record){.len = 8, .kind = DW_FAILURE}));
    OK(send_record(&puppet, 0, morsel));
    EVENTUALLY(swallowed == 1);

    const int memfd = memfd_create("unsealed", MFD_CLOEXEC);

    OK(ftruncate(memfd, 2 * DW_RING_BYTES));
    OK(dw_unix_send(link_to(net, UNSEALED, false), &(uint32_t){DW_WIRE_VERSION}, 4, &memfd, 1, 0));
    EVENTUALLY(!dw_net_alive(net, UNSEALED));

    OK(echo(honest, 1, DW_FIRST_PORT, 100));
    OK(echo(net, HONEST, DW_FIRST_PORT, 100));
    close_net(honest);
    close_net(net);
}

/* A call is not even tried while the helper has the network. */
static bool call_once(struct dw_net *net, const struct dw_call *call)
{
    const uint64_t before = dw_net_count(net).operations;
    bool answered;

    EVENTUALLY((answered = dw_net_call(net, call)) || dw_net_count(net).operations != before);
    return answered;
}

enum conduct { ANSWERS, ANSWERS_THE_PING, ANSWERS_AND_DIES, DIES, DECLINES, OVERFLOWS, CONDUCTS };

struct callee {
    struct puppet puppet;
    enum conduct conduct;
};

static void *play_callee(void *ctx)
{
    struct callee *const callee = ctx;
    const enum conduct conduct = callee->conduct;
    const struct dw_ring in = {.control = (void *)callee->puppet.rings};
    struct dw_call_slot *const slot = &in.control->call;

    EVENTUALLY(dw_call_asked(slot));
    if (conduct == ANSWERS_THE_PING || conduct == ANSWERS_AND_DIES)
        EVENTUALLY(dw_ring_has_frame(&in));
    slot->words[0]++;
    if (conduct != DIES)
        slot->head = conduct == DECLINES    ? DW_CALL_DECLINED
                     : conduct == OVERFLOWS ? DW_CALL_MAX << 2 | DW_CALL_ANSWERED
                                            : 8 << 2 | DW_CALL_ANSWERED;
    if (conduct == DIES || conduct == ANSWERS_AND_DIES)
        close(callee->puppet.socket);
    else
        OK(send_record(&callee->puppet, 0, morsel));
    return NULL;
}

PROCESS_TEST(a_call_ends_whatever_its_peer_does, 1)
{
    struct dw_net *const net = open_net();

    for (int conduct = 0; conduct < CONDUCTS; conduct++) {
        struct callee callee = {link_puppet(net, conduct + 1), (enum conduct)conduct};
        const uint64_t word = 41;
        uint64_t answer = 0;
        const struct dw_call call = {{conduct + 1, ECHO, DW_FIRST_PORT}, &word, 8, &answer, 8};

        EXPECT(!dw_net_call(net, &call));
        ((struct dw_ring_control *)(void *)callee.puppet.rings)->attended = 1;

        const pthread_t thread = start_thread(play_callee, &callee);

        EXPECT_EQ(call_once(net, &call), conduct < DIES);
        EXPECT_EQ(answer, conduct < DIES ? 42 : 0);
        OK(pthread_join(thread, NULL));
    }
    close_net(net);
}

PROCESS_TEST(a_call_passes_no_record, 1)
{
    struct dw_net *const net = open_net();
    struct dw_completion done = {0};

    for (int peer = 1; peer <= 2; peer++) {
        const struct puppet puppet = link_puppet(net, peer);
        struct dw_ring in = {.control = (void *)puppet.rings};
        const struct dw_call call = {.target = {peer, SWALLOW, DW_FIRST_PORT}};

        dw_ring_attend(&in);
        if (peer == 1) {
            dw_net_send(net, call.target, NULL, 0, NULL, 0, NULL);
        } else {
            OK(start_echo(net, peer, DW_FIRST_PORT, 1, &done));
            dw_net_poll(net);
            EXPECT(dw_ring_read(&in, &got.header) > 0);
        }
        EXPECT(!dw_net_call(net, &call));
        EXPECT(!dw_call_asked(&in.control->call));
        close(puppet.socket);
    }
    FAILS(dw_net_complete(net, &done), -ECONNRESET, "has died");
    close_net(net);
}

PROCESS_TEST(garbage_in_a_call_is_served_or_declined, 1)
{
    struct dw_net *const net = open_net();
    const struct puppet puppet = link_puppet(net, 1);
    struct dw_call_slot *const slot = &puppet.out.control->call;
    uint64_t random = seed;

    dw_net_begin(net);
    dw_net_send(net, (struct dw_target){.peer = 1}, NULL, 0, NULL, 0, NULL);
    for (int i = 0; i < 1000; i++) {
        const uint64_t noise = random_next(&random) & ~(uint64_t)3;

        slot->head = (i % 2 ? noise : DW_FIRST_PORT | (uint16_t)noise) | DW_CALL_ASKED;
        dw_net_poll(net);
        EXPECT_EQ(slot->head % DW_CALL_STATES, i % 2 ? DW_CALL_DECLINED : DW_CALL_ANSWERED);
    }
    dw_net_end(net);
    close_net(net);
}

static _Atomic uint64_t calls_answered;

static void *call_or_send(void *net)
{
    uint64_t random = seed;
    uint64_t words[DW_CALL_MAX / 8];
    uint64_t answer[COUNT(words)];

    for (int i = 0; i < affordable(400) || !calls_answered; i++) {
        const size_t len = 8 * random_below(&random, COUNT(words) + 1);

        for (size_t j = 0; j < COUNT(words); j++)
            words[j] = random_next(&random);
        if (dw_net_call(net,
                        &(struct dw_call){{1, ECHO, DW_FIRST_PORT}, words, len, answer, len})) {
            EXPECT(!memcmp(answer, words, len));
            calls_answered++;
        } else {
            OK(echo(net, 1, DW_FIRST_PORT, len / 8));
        }
    }
    return NULL;
}

PROCESS_TEST(threads_of_two_peers_call_each_other, 1)
{
    struct dw_net *const nets[] = {open_net(), open_net()};
    pthread_t threads[3];

    OK(dw_net_link(nets[1], 1, link_to(nets[0], 1, true), false));
    dw_net_begin(nets[1]);
    threads[0] = start_thread(call_or_send, nets[0]);
    while (!calls_answered)
        dw_net_poll(nets[1]);
    dw_net_end(nets[1]);
    for (size_t i = 1; i < COUNT(threads); i++)
        threads[i] = start_thread(call_or_send, nets[i % 2]);
    for (size_t i = 0; i < COUNT(threads); i++)
        OK(pthread_join(threads[i], NULL));
    close_net(nets[0]);
    close_net(nets[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_gives_back_what_was_written_lap_after_lap),
        cmocka_unit_test(garbage_in_a_ring_stays_in_bounds),
        cmocka_unit_test(idle_links_are_not_polled_and_cost_a_descriptor_and_two_pages),
        cmocka_unit_test(a_writer_that_found_no_room_gets_a_doorbell),
        cmocka_unit_test(memory_follows_use),
        cmocka_unit_test(many_rings_divide_a_budget),
        cmocka_unit_test(a_peer_among_many_gets_small_buffers_and_waits_for_no_other),
        cmocka_unit_test(a_peer_that_misbehaves_loses_only_its_own_link),
        cmocka_unit_test(a_call_ends_whatever_its_peer_does),
        cmocka_unit_test(a_call_passes_no_record),
        cmocka_unit_test(garbage_in_a_call_is_served_or_declined),
        cmocka_unit_test(threads_of_two_peers_call_each_other),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
