/* The steps of a collective inside a node. In each step, every rank takes the next slot of its own
 * banks. Some fill theirs and publish it; some wait for others' slots and read them. A bank is
 * reused once all who read it have finished its steps.
 *
 * Each slot carries the publisher's history, a hash of all its calls, so data is accepted only from
 * a rank that has made the same ones. */
#ifndef DW_COLL_STEP_H
#define DW_COLL_STEP_H

#include "coll/team.h"
#include "os/fork.h"
#include "os/wait.h"
#include "shm/event_count.h"
#include "util/error.h"

#define DW_FRAGMENT (32 * DW_KIB)

enum dw_call_kind {
    DW_CALL_REFUSED,
    DW_CALL_BARRIER,
    DW_CALL_BARRIER_START,
    DW_CALL_BROADCAST,
    DW_CALL_REDUCE,
    DW_CALL_ALLGATHER,
    DW_CALL_ALLGATHERV,
    DW_CALL_ALLTOALL,
    DW_CALL_INIT,
    DW_CALL_FINALIZE,
    DW_CALL_SPLIT,
    DW_CALL_TEAM_DESTROY,
    DW_CALL_CREATE,
    DW_CALL_RESIZE,
    DW_CALL_DESTROY,
};

/* A small payload shares the flag's cache line, and so costs no second transfer. */
struct dw_slot {
    /* Release by the publisher, acquire by readers: publishes the payload. */
    alignas(2 * DW_LINE) _Atomic uint64_t step;
    uint64_t history;
    char small[DW_LINE - 16];
    alignas(2 * DW_LINE) char large[DW_FRAGMENT];
};

struct dw_pair_word {
    /* The exchange's number in the high half, and some history in the low. Release by its writer,
     * acquire by the other local rank: publishes the word. */
    _Atomic uint64_t tag;
    uint64_t word;
};

/* Failures that name no rank. The second is only ever given to dw_team_break(). */
enum { DW_MISMATCH = -1, DW_SOMEBODY_DIED = -2 };

/* One rank's share of a team's memory. It starts zeroed. Words that are announced are stored with
 * release and awaited with acquire, which publishes what the rank did before. */
struct dw_team_control {
    /* Its number of calls in the high half, and some of its history in the low. Stored with
     * release, and read with sequential consistency: a rank seen to be past a call has published
     * its slots. */
    alignas(2 * DW_LINE) _Atomic uint64_t position;
    /* The same, for its non-blocking barriers. Announced, as are the next two. */
    alignas(2 * DW_LINE) _Atomic uint64_t arrivals;
    /* In every DW_RADIX-th block: the last of those that all ranks of all nodes have started. */
    _Atomic uint64_t completed;
    /* In a node leader's: a record is on its way that makes the leader read the node's arrivals. It
     * is cleared before that, with sequential consistency, so no arrival is missed. */
    _Atomic bool leader_notified;
    /* By level of the tree, for the groups that it heads: the last that all their ranks have
     * started. Sequentially consistent: of two ranks that arrive at once, one sees the other. */
    alignas(2 * DW_LINE) _Atomic uint64_t slowest[DW_TREE_DEPTH + 1];
    /* The steps that it has finished, as of its last full bank. */
    alignas(2 * DW_LINE) _Atomic uint64_t progress;
    /* Signalled after each announcement, and after a failure. */
    alignas(2 * DW_LINE) struct dw_event_count changed;
    /* In its place for a slot that goes down a tree, so that what goes up wakes no child. */
    struct dw_event_count relayed;
    /* Used in local rank 0's block, for the node: DW_MISMATCH, or a dead rank plus one.
     * Sequentially consistent, or read with acquire: the first failure wins, and is set before
     * sleepers are woken. Every call reads it, so nothing that changes shares its line. */
    alignas(2 * DW_LINE) _Atomic int32_t failure;
    /* Sequentially consistent, but it only picks the rank that looks for dead ones. */
    alignas(2 * DW_LINE) _Atomic uint64_t last_liveness_check;
    /* Its neighbours in the tree that have left (departure.c). Sequentially consistent: their last
     * accesses come before the control block is freed. */
    _Atomic uint32_t departures;
    /* Used in the world's blocks: signalled when that changes in any of the rank's teams. */
    struct dw_event_count departed;
    /* Used in the world's blocks: signalled after each dowel_signal() to the rank (job/wakeup.h).
     */
    alignas(2 * DW_LINE) struct dw_event_count signalled;

    /* Used in local rank 0's block, by rank and by the exchange's parity (pair.h). */
    alignas(2 * DW_LINE) struct dw_pair_word pair[2][2];

    struct dw_slot slots[DW_BANKS * DW_BANK_BUFFERS];
};

_Static_assert(sizeof(struct dw_team_control) <= DW_NODE_WORLD_BYTES,
               "the world's control blocks must fit");

struct dw_step {
    uint64_t number;
    uint64_t generation;
    uint32_t index;
};

/* The callbacks of a team's banks. */
int dw_bank_finished(void *team, uint32_t bank, uint64_t generation);
int dw_bank_finished_by_readers(void *ctx, uint32_t bank, uint64_t generation);

/* Whether the node's ranks are sending this one requests. A rank that waits then serves them
 * itself, since its helper would have to be woken for each, and to take the core from it. */
DW_INLINE bool dw_serves_while_waiting(const struct dowel_team *team)
{
    const struct dw_net *const net = team->net;

    return net && dw_net_links_in_use(net);
}

/* Wait until a word of a local rank's control block reaches goal, which that rank's call number
 * `call` brings about, and signals on event. */
int dw_team_await_event(const struct dowel_team *team, int local_rank, struct dw_event_count *event,
                        const _Atomic uint64_t *word, uint64_t goal, uint32_t call);

/* The same, for a word that is announced. */
DW_INLINE int dw_team_await(const struct dowel_team *team, int local_rank,
                            const _Atomic uint64_t *word, uint64_t goal, uint32_t call)
{
    return dw_team_await_event(team, local_rank, &team->locals[local_rank].control->changed, word,
                               goal, call);
}

int dw_step_await_bank(struct dowel_team *team, struct dowel_buffer *buffer);

/* These are in failure.c. */

/* The team's failure as an error, with its message; or 0. */
int dw_team_failure(const struct dowel_team *team);

/* Fail the team, unless it has failed already, and return its error. */
DW_COLD int dw_team_break(const struct dowel_team *team, int32_t failure);

/* The same with no message, and no search for a dead rank to blame. Callbacks may call it. */
void dw_team_fail(const struct dowel_team *team, int32_t failure);

/* Tell the others that this rank has left. Sets no message. */
void dw_team_abandon(const struct dowel_team *team);

/* The first rank found dead, or -1. Asks the kernel about each on this node. */
int dw_team_find_dead(const struct dowel_team *team);

/* The first rank that the network knows to be dead, or -1. */
int dw_team_find_lost(const struct dowel_team *team);

/* The first rank of this node with which this one could make no link, or -1. */
int dw_team_find_unlinked(const struct dowel_team *team);

/* A rank that is dead, has left, or has no link for its signals; or -1. It may be a nap late, and
 * so is cheap. Any thread may call it, outside collectives too. */
int dw_team_known_dead(struct dowel_team *team);

/* Look for dead ranks, unless a rank of this node just has. Gives a failure, or 0. */
int32_t dw_team_check_liveness(const struct dowel_team *team);

/* For calls that may not wait for every rank: look for dead ones now and then. */
int dw_team_poll_liveness(struct dowel_team *team);

/* Whether a rank that has not done its part of call number `call` never will, because its calls
 * differ. */
bool dw_team_diverged(const struct dowel_team *team, int local_rank, uint32_t call);
bool dw_position_diverges(const struct dowel_team *team, uint64_t position, uint32_t call);

DW_INLINE struct dw_team_control *dw_own_control(const struct dowel_team *team)
{
    return team->locals[team->local_rank].control;
}

DW_INLINE bool dw_team_broken(const struct dowel_team *team)
{
    return atomic_load_explicit(&team->locals[0].control->failure, memory_order_acquire) != 0;
}

/* A test that counts the flags that a rank reads defines its own. */
#ifndef dw_flag_read
#define dw_flag_read atomic_load_explicit
#endif

DW_INLINE bool dw_reached(const _Atomic uint64_t *word, uint64_t goal)
{
    /* Pairs with dw_announce(). */
    return (int64_t)(dw_flag_read(word, memory_order_acquire) - goal) >= 0;
}

/* Set a word of this rank's control block, and wake whoever waits for it. */
DW_INLINE void dw_announce(const struct dowel_team *team, _Atomic uint64_t *word, uint64_t value)
{
    struct dw_event_count *const changed = &dw_own_control(team)->changed;

    atomic_store_explicit(word, value, memory_order_release);
    dw_event_signal(changed);
}

/* Add a call to the history. kind and detail are what all ranks must agree on. */
DW_INLINE void dw_call_record(struct dowel_team *team, uint64_t kind, uint64_t detail)
{
    const uint64_t odd = 0x9e3779b97f4a7c15U;
    const uint64_t mixed = ((team->history + kind + 1) * odd ^ detail) * odd;

    team->history = mixed ^ mixed >> 32;
    team->calls++;
}

DW_INLINE uint64_t dw_position(const struct dowel_team *team)
{
    return (uint64_t)team->calls << 32 | (uint32_t)team->history;
}

DW_INLINE void dw_call_publish(const struct dowel_team *team)
{
    /* Release: a rank that sees this call also sees all that the earlier ones published. */
    atomic_store_explicit(&dw_own_control(team)->position, dw_position(team), memory_order_release);
}

/* The error of a call that cannot begin. */
DW_COLD int dw_call_refuse(struct dowel_team *team, int refused);

/* refused is the caller's error for its own arguments, or 0. */
DW_INLINE int dw_call_begin(struct dowel_team *team, int refused, uint64_t kind, uint64_t detail)
{
    if (dw_unlikely(refused || !team || team->node->fork_depth != dw_fork_depth ||
                    dw_team_broken(team)))
        return dw_negate_errno(-dw_call_refuse(team, refused));
    dw_call_record(team, kind, detail);
    dw_call_publish(team);
    return 0;
}

/* A rank may have two steps open. */
DW_INLINE int dw_step_begin(struct dowel_team *team, struct dw_step *step)
{
    struct dowel_buffer buffer;
    const int err = dw_likely(dw_banks_take(team->banks, &buffer, true) == 0)
                        ? 0
                        : dw_step_await_bank(team, &buffer);

    if (dw_likely(!err))
        *step = (struct dw_step){++team->steps, buffer.generation, buffer.index};
    return err;
}

DW_INLINE struct dw_slot *dw_slot_of(const struct dowel_team *team, const struct dw_step *step,
                                     int local_rank)
{
    return &team->locals[local_rank].control->slots[step->index];
}

DW_INLINE char *dw_payload(const struct dowel_team *team, const struct dw_step *step,
                           int local_rank, size_t len)
{
    struct dw_slot *const slot = dw_slot_of(team, step, local_rank);

    return len <= sizeof(slot->small) ? slot->small : slot->large;
}

/* Copy into this rank's payload, for the others to read. */
DW_INLINE void dw_payload_fill(struct dowel_team *team, char *payload, const char *src, size_t len)
{
    dw_hand_over(&team->handover, team->kernels, payload, src, len);
}

/* On a team that uses trees, a slot is kept only for the readers that its step names. */
DW_INLINE void dw_step_add_reader(struct dowel_team *team, const struct dw_step *step,
                                  int local_rank)
{
    team->readers[step->index / DW_BANK_BUFFERS][local_rank / 64] |= (uint64_t)1 << local_rank % 64;
}

DW_INLINE void dw_step_publish_on(const struct dowel_team *team, const struct dw_step *step,
                                  struct dw_event_count *event)
{
    struct dw_slot *const slot = dw_slot_of(team, step, team->local_rank);

    slot->history = team->history;
    atomic_store_explicit(&slot->step, step->number, memory_order_release);
    dw_event_signal(event);
}

DW_INLINE void dw_step_publish(const struct dowel_team *team, const struct dw_step *step)
{
    dw_step_publish_on(team, step, &dw_own_control(team)->changed);
}

/* Begin a step, and publish these bytes in it. */
DW_INLINE int dw_step_send(struct dowel_team *team, struct dw_step *step, const char *src,
                           size_t len)
{
    const int err = dw_step_begin(team, step);

    if (dw_likely(!err)) {
        dw_payload_fill(team, dw_payload(team, step, team->local_rank, len), src, len);
        dw_step_publish(team, step);
    }
    return err;
}

/* Whether a slot that has been published is of the same call. */
DW_INLINE int dw_step_check(const struct dowel_team *team, const struct dw_step *step,
                            int local_rank)
{
    return dw_likely(dw_slot_of(team, step, local_rank)->history == team->history)
               ? 0
               : dw_team_break(team, DW_MISMATCH);
}

DW_INLINE int dw_step_await(const struct dowel_team *team, const struct dw_step *step,
                            int local_rank)
{
    const struct dw_slot *const slot = dw_slot_of(team, step, local_rank);
    const int err = dw_reached(&slot->step, step->number)
                        ? 0
                        : dw_team_await(team, local_rank, &slot->step, step->number, team->calls);

    return dw_unlikely(err) ? err : dw_step_check(team, step, local_rank);
}

/* saw_all says that every rank's slot has been seen, and that each had finished all earlier steps
 * when it published it. */
DW_INLINE void dw_step_finish(struct dowel_team *team, const struct dw_step *step, bool saw_all)
{
    if (saw_all)
        team->steps_done_by_all = step->number - 1;
    dw_banks_release(team->banks, step->index, step->generation, true);
}

#endif
