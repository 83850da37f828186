#include "net/state.h"

/* A head has, from the top, the port's generation and index, the verb, the length and the state. */
enum { INDEX_SHIFT = 16, VERB_SHIFT = 8, LEN_SHIFT = 2, LEN_MASK = DW_CALL_MAX };

/* A few round trips between cores. */
enum { EAGER_POLLS = 64 };

_Static_assert(sizeof(struct dw_call_slot) == DW_LINE && LEN_MASK == 0x38, "three bits of length");

struct dw_pending_call {
    const struct dw_call *call;
    struct dw_local_link *link; /* NULL once it has ended. */
    bool answered;
};

static size_t len_of(uint64_t head)
{
    return head >> LEN_SHIFT & LEN_MASK;
}

static void load_words(void *to, const struct dw_call_slot *slot, size_t len)
{
    for (size_t i = 0; i < len / 8; i++) {
        const uint64_t word = atomic_load_explicit(&slot->words[i], memory_order_relaxed);

        memcpy((char *)to + 8 * i, &word, 8);
    }
}

static void store_words(struct dw_call_slot *slot, const void *from, size_t len)
{
    for (size_t i = 0; i < len / 8; i++) {
        uint64_t word;

        memcpy(&word, (const char *)from + 8 * i, 8);
        atomic_store_explicit(&slot->words[i], word, memory_order_relaxed);
    }
}

static void serve(struct dw_net *net, struct dw_peer *peer, struct dw_call_slot *slot)
{
    const uint64_t head = slot->head;
    const uint64_t port = head >> 32 << 32 | (uint16_t)(head >> INDEX_SHIFT);
    uint64_t body[DW_CALL_MAX / 8];
    struct dw_rpc rpc = {.source = peer->id,
                         .verb = (uint8_t)(head >> VERB_SHIFT),
                         .body = (const char *)body,
                         .len = len_of(head),
                         .is_call = true};

    dw_prefetch_owned(slot);
    load_words(body, slot, rpc.len);
    net->links.answer_len = 0;

    const bool done = !peer->state && dw_port_dispatch(net, port, &rpc) == 0;
    const uint64_t len = done ? dw_round_down(net->links.answer_len, 8) : 0;

    store_words(slot, net->links.answer, len);
    atomic_store_explicit(&slot->head,
                          len << LEN_SHIFT | (done ? DW_CALL_ANSWERED : DW_CALL_DECLINED),
                          memory_order_release);
    peer->quiet_ticks = 0;
    net->counts.messages++;
}

static bool has_ended(void *pending)
{
    return !((const struct dw_pending_call *)pending)->link;
}

static void end(struct dw_pending_call *pending)
{
    pending->link->call = NULL;
    pending->link = NULL;
}

static bool take_answer(void *ctx)
{
    struct dw_pending_call *const pending = ctx;

    if (has_ended(pending))
        return true;

    const struct dw_call_slot *const slot = &pending->link->out.control->call;
    const uint64_t head = atomic_load_explicit(&slot->head, memory_order_acquire);

    if (head % DW_CALL_STATES == DW_CALL_ASKED)
        return false;
    pending->answered = head == (pending->call->answer_len << LEN_SHIFT | DW_CALL_ANSWERED);
    if (pending->answered)
        load_words(pending->call->answer, slot, pending->call->answer_len);
    end(pending);
    return true;
}

bool dw_link_poll_calls(struct dw_net *net, struct dw_local_link *link)
{
    const bool asked = dw_call_asked(&link->in.control->call);

    if (asked)
        serve(net, link->peer, &link->in.control->call);
    return (link->call && take_answer(link->call)) || asked;
}

void dw_link_end_call(struct dw_local_link *link)
{
    if (link->call && !take_answer(link->call))
        end(link->call);
}

/* Whether the peer is polling, the call would pass nothing, and nothing here needs driving. */
static bool may_call(const struct dw_net *net, struct dw_peer *peer)
{
    struct dw_local_link *const link = peer->link;

    return link && link->rings && !link->call && !peer->state && dw_ring_attended(&link->out) &&
           !net->drivers && !net->contenders && !net->marked[DW_AWAITED] && !peer->control &&
           dw_list_empty(&peer->ready) && dw_outbox_idle(&peer->outbox) &&
           dw_ring_all_read(&link->out);
}

static void ask(struct dw_net *net, struct dw_pending_call *pending)
{
    const struct dw_call *const call = pending->call;
    struct dw_call_slot *const slot = &pending->link->out.control->call;
    const uint64_t port = call->target.port;

    store_words(slot, call->body, call->len);
    slot->head = port >> 32 << 32 | (uint64_t)(uint16_t)port << INDEX_SHIFT |
                 (uint64_t)call->target.verb << VERB_SHIFT | call->len << LEN_SHIFT | DW_CALL_ASKED;
    pending->link->call = pending;
    net->counts.messages++;
    net->counts.aggregates++;
    net->counts.operations++;
}

/* It serves nobody, so it stops for any request: that peer may be the one that it waits for. */
static bool spin_briefly(const struct dw_net *net, struct dw_pending_call *pending)
{
    for (int polls = 0; polls < EAGER_POLLS && !dw_links_have_input(&net->links); polls++) {
        if (take_answer(pending))
            return true;
        dw_pause();
    }
    return false;
}

/* A peer serves a call before any later message. So a ping wakes it, the acknowledgement wakes this
 * thread, and its silence is timed as for any record. */
static void sleep_until_answered(struct dw_net *net, struct dw_peer *peer,
                                 struct dw_pending_call *pending, bool eager)
{
    dw_net_enter(net);
    if (!take_answer(pending)) {
        dw_peer_hold(net, peer);
        dw_peer_ping(net, peer);
        dw_net_wait_inside(net, has_ended, pending, DW_FOREVER, eager);
        dw_peer_release(peer);
    }
    dw_net_leave(net);
}

/* The lock keeps the link mapped. Its holder need not be noted, since no callback runs. */
bool dw_net_call(struct dw_net *net, const struct dw_call *call)
{
    struct dw_peer *const peer = dw_peer_at(net, call->target.peer);

    if (!peer->local || (uint32_t)call->target.port > UINT16_MAX ||
        pthread_mutex_trylock(&net->lock))
        return false;
    if (!may_call(net, peer)) {
        pthread_mutex_unlock(&net->lock);
        return false;
    }

    struct dw_pending_call pending = {call, peer->link, false};

    ask(net, &pending);

    /* It may have stopped polling meanwhile. */
    const bool seen = dw_ring_attended(&peer->link->out);
    const bool ended = seen && spin_briefly(net, &pending);

    pthread_mutex_unlock(&net->lock);
    if (!ended && !(seen && dw_net_spin(net, take_answer, &pending)))
        sleep_until_answered(net, peer, &pending, !seen);
    return pending.answered;
}
