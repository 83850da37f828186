/* Any message, through the code that receives it, to a real part and team. The job's other rank is
 * a thread, which only joins. Parts on either side of the target show a write out of bounds. */
#include "gmem/remote.h"
#include "support/expect.h"
#include "team/levels.h"
#include "transport/fabric/state.h"

enum { PART = 256 };

static struct member {
    int rank;
    struct dowel_team *world;
    struct dowel_gmem *gmems[3];
} members[2] = {{.rank = 0}, {.rank = 1}};

static pthread_barrier_t meeting;

static int allgather(void *ctx, const void *mine, void *all, size_t len)
{
    static char board[2 * DW_BOOT_MAX_BYTES];

    memcpy(board + ((struct member *)ctx)->rank * len, mine, len);
    pthread_barrier_wait(&meeting);
    memcpy(all, board, 2 * len);
    pthread_barrier_wait(&meeting);
    return 0;
}

static void *join(void *arg)
{
    struct member *const self = arg;
    const struct dowel_init_opts opts = {sizeof(opts), allgather, self, self->rank, 2, 0, NULL};

    OK(dowel_init(&opts, &self->world));
    for (size_t i = 0; i < COUNT(self->gmems); i++)
        OK(dowel_gmem_create(self->world, PART, NULL, &self->gmems[i]));
    return NULL;
}

static void start(void)
{
    setenv("DOWEL_TRANSPORT", "fabric", 1);
    pthread_barrier_init(&meeting, NULL, 2);

    const pthread_t other = start_thread(join, &members[1]);

    join(&members[0]);
    join_thread(other);
}

/* The first byte chooses what to set right, since no fuzzer finds the secret. */
static void mend(struct dw_header *header, uint8_t choice, const struct dw_net *net)
{
    if (choice & 1)
        return;
    memcpy(header->secret, net->own.secret, sizeof(header->secret));
    header->version = DW_WIRE_VERSION;
    header->source = 1;
    header->kind %= DW_MESSAGE_KINDS;
    header->sequence = net->peers[1].received;
    if (!(choice & 2))
        header->port =
            choice & 4 ? members[0].world->levels->port : members[0].gmems[1]->remote->port;
    /* It would end the run's one job. */
    if (header->kind == DW_DEATH && !(choice & 8))
        header->kind = DW_NOTE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (!members[0].world)
        start();

    struct dw_net *const net = members[0].world->job->net;
    struct dw_op *slot;

    if (len-- == 0)
        return 0;
    dw_net_enter(net);
    OK(dw_op_create(net, 0, DW_BODY_MAX, &slot));
    memcpy(slot->header, data + 1, len);
    mend(slot->header, data[0], net);
    dw_net_receive(net, slot, len);
    if (net->idle_slots.prev == &slot->link) {
        dw_list_remove(&slot->link);
        dw_op_drop(net, slot);
    }
    dw_net_await_room(net);
    dw_net_leave(net);
    expect_filled(dowel_gmem_local(members[0].gmems[0]), PART, 0);
    expect_filled(dowel_gmem_local(members[0].gmems[2]), PART, 0);
    return 0;
}
