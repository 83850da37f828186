/* What collectives are made of. In each step, every rank takes the next buffer of its own banks.
 * Some write theirs and post it; some hear others' posts and read them. A bank is reused once every
 * rank has finished its steps.
 *
 * Each post carries a hash of all the poster's calls, so data is accepted only from a rank that has
 * made the same ones. Steps stay inside a node, where each of a team's ranks has a seat. */
#ifndef DW_TEAM_STEP_H
#define DW_TEAM_STEP_H

#include "base/error.h"
#include "base/fork.h"
#include "base/wait.h"
#include "team/team.h"

enum { DW_BANKS = 2, DW_BANK_BUFFERS = 8 };

#define DW_FRAGMENT (32 * DW_KIB)

enum dw_call_kind {
    DW_CALL_REFUSED,
    DW_CALL_BARRIER,
    DW_CALL_BARRIER_START,
    DW_CALL_BROADCAST,
    DW_CALL_REDUCE,
    DW_CALL_ALLGATHER,
    DW_CALL_INIT,
    DW_CALL_FINALIZE,
    DW_CALL_SPLIT,
    DW_CALL_DISBAND,
    DW_CALL_CREATE,
    DW_CALL_RESIZE,
    DW_CALL_DESTROY,
};

/* A buffer. A small payload shares the flag's cache line, and so costs no second transfer. */
struct dw_post {
    /* Release by the poster, acquire by readers: publishes the payload. */
    alignas(2 * DW_LINE) _Atomic uint64_t step;
    uint64_t history;
    char small[DW_LINE - 16];
    alignas(2 * DW_LINE) char large[DW_FRAGMENT];
};

struct dw_note {
    /* The exchange's number in the high half, and some history in the low. Release by its writer,
     * acquire by the other seat: publishes the word. */
    _Atomic uint64_t mark;
    uint64_t word;
};

/* Failures that name no rank. The second is only ever given to dw_team_break(). */
enum { DW_MISMATCH = -1, DW_SOMEBODY_DIED = -2 };

/* One rank's share of a team's memory. It starts zeroed. Words that are announced are stored with
 * release and awaited with acquire, which publishes what the rank did before. */
struct dw_desk {
    /* Its number of calls in the high half, and some of its history in the low. Stored with
     * release, and read with sequential consistency: a rank seen to be past a call has made its
     * posts. */
    alignas(2 * DW_LINE) _Atomic uint64_t position;
    /* The same, for its non-blocking barriers. Announced, as are the next two. */
    alignas(2 * DW_LINE) _Atomic uint64_t arrivals;
    /* In seat 0, on a team that spans nodes: the last of those that all ranks have started. */
    _Atomic uint64_t met;
    /* The steps that it has finished, as of its last full bank. */
    alignas(2 * DW_LINE) _Atomic uint64_t progress;
    /* 1 while somebody may be asleep, waiting for a change in this desk. Sequentially consistent,
     * but for an announcer's relaxed load. Both sides fence, so one sees the other. */
    alignas(2 * DW_LINE) _Atomic uint32_t sleepers;
    /* Seat 0's serves the node: DW_MISMATCH, or a dead rank plus one. Sequentially consistent, or
     * read with acquire: the first failure wins, and is set before sleepers are woken. */
    _Atomic int32_t failure;
    /* Sequentially consistent, but it only picks the rank that calls the roll. */
    alignas(2 * DW_LINE) _Atomic uint64_t last_roll_call;
    /* The ranks that will never touch this desk again. Sequentially consistent: their last accesses
     * come before the desk is freed. */
    _Atomic uint32_t departures;

    /* Seat 0's serves two seats, by seat and by the exchange's parity (reduce.c). */
    alignas(2 * DW_LINE) struct dw_note notes[2][2];

    struct dw_post posts[DW_BANKS * DW_BANK_BUFFERS];
};

_Static_assert(sizeof(struct dw_desk) <= DW_NODE_DESK_BYTES, "the world's desks must fit");

struct dw_step {
    uint64_t number;
    uint64_t generation;
    uint32_t index;
};

/* The callbacks of a team's banks. */
int dw_bank_finished(void *team, uint32_t bank, uint64_t generation);
int dw_bank_finished_by_all(void *ctx, uint32_t bank, uint64_t generation);

/* The team's failure as an error, with its message; or 0. */
int dw_team_failure(const struct dowel_team *team);

/* Fail the team, unless it has failed already, and return its error. */
DW_COLD int dw_team_break(const struct dowel_team *team, int32_t failure);

/* Fail it on this node alone. False if it had failed here already. */
bool dw_team_fail_here(const struct dowel_team *team, int32_t failure);

/* Tell the others that this rank has left. Sets no message. */
void dw_team_desert(const struct dowel_team *team);

/* The first rank found dead, or -1. Asks the kernel about each on this node. */
int dw_team_find_dead(const struct dowel_team *team);

/* The first rank that the network knows to be dead, or -1. */
int dw_team_find_lost(const struct dowel_team *team);

/* For calls that may not wait for every rank: look for dead ones now and then. */
int dw_team_look_around(struct dowel_team *team);

/* Whether a rank that has not done its part of call number `call` never will, because its calls
 * differ. */
bool dw_team_diverged(const struct dowel_team *team, int seat, uint32_t call);
bool dw_position_diverges(const struct dowel_team *team, uint64_t position, uint32_t call);

/* Wait until a word of a seat's desk reaches goal, which that rank's call number `call` brings
 * about.
 */
int dw_team_await(const struct dowel_team *team, int seat, const _Atomic uint64_t *word,
                  uint64_t goal, uint32_t call);

int dw_step_await_bank(struct dowel_team *team, struct dowel_buffer *buffer);

DW_INLINE struct dw_desk *dw_own_desk(const struct dowel_team *team)
{
    return team->seats[team->seat].desk;
}

DW_INLINE bool dw_team_broken(const struct dowel_team *team)
{
    return atomic_load_explicit(&team->seats[0].desk->failure, memory_order_acquire) != 0;
}

DW_INLINE bool dw_reached(const _Atomic uint64_t *word, uint64_t goal)
{
    /* Pairs with dw_announce(). */
    return (int64_t)(atomic_load_explicit(word, memory_order_acquire) - goal) >= 0;
}

/* Set a word of this rank's desk, and wake whoever waits for it. */
DW_INLINE void dw_announce(const struct dowel_team *team, _Atomic uint64_t *word, uint64_t value)
{
    _Atomic uint32_t *const sleepers = &dw_own_desk(team)->sleepers;

    atomic_store_explicit(word, value, memory_order_release);
    /* A waiter sets sleepers and then reads the word, so one of us sees the other. */
    dw_fence();
    if (dw_unlikely(atomic_load_explicit(sleepers, memory_order_relaxed))) {
        atomic_store(sleepers, 0);
        dw_futex_wake(sleepers);
    }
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
    /* Release: a rank that sees this call also sees all that the earlier ones posted. */
    atomic_store_explicit(&dw_own_desk(team)->position, dw_position(team), memory_order_release);
}

/* The error of a call that cannot begin. */
DW_COLD int dw_call_refuse(struct dowel_team *team, int refused);

/* refused is the caller's verdict on its own arguments. */
DW_INLINE int dw_call_begin(struct dowel_team *team, int refused, uint64_t kind, uint64_t detail)
{
    if (dw_unlikely(refused || !team || team->job->node.fork_depth != dw_fork_depth ||
                    dw_team_broken(team)))
        return dw_negate_errno(-dw_call_refuse(team, refused));
    dw_call_record(team, kind, detail);
    dw_call_publish(team);
    return 0;
}

/* A rank may have two steps open. It finishes each before it posts a later one. */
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

DW_INLINE struct dw_post *dw_post_of(const struct dowel_team *team, const struct dw_step *step,
                                     int seat)
{
    return &team->seats[seat].desk->posts[step->index];
}

DW_INLINE char *dw_payload(const struct dowel_team *team, const struct dw_step *step, int seat,
                           size_t len)
{
    struct dw_post *const post = dw_post_of(team, step, seat);

    return len <= sizeof(post->small) ? post->small : post->large;
}

/* Copy into this rank's payload, for the others to read. */
DW_INLINE void dw_payload_fill(struct dowel_team *team, char *payload, const char *src, size_t len)
{
    dw_hand_over(&team->handover, team->kernels, payload, src, len);
}

DW_INLINE void dw_step_post(const struct dowel_team *team, const struct dw_step *step)
{
    struct dw_post *const post = dw_post_of(team, step, team->seat);

    post->history = team->history;
    dw_announce(team, &post->step, step->number);
}

DW_INLINE int dw_step_hear(const struct dowel_team *team, const struct dw_step *step, int seat)
{
    const struct dw_post *const post = dw_post_of(team, step, seat);
    const int err = dw_reached(&post->step, step->number)
                        ? 0
                        : dw_team_await(team, seat, &post->step, step->number, team->calls);

    return dw_unlikely(!err && post->history != team->history) ? dw_team_break(team, DW_MISMATCH)
                                                               : err;
}

/* heard_all says that every rank's post has been heard, if only through others. */
DW_INLINE void dw_step_finish(struct dowel_team *team, const struct dw_step *step, bool heard_all)
{
    if (heard_all)
        team->settled = step->number - 1;
    dw_banks_release(team->banks, step->index, step->generation, true);
}

#endif
