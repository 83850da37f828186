/* The shortest collectives of two ranks on one node. */
#ifndef DW_COLL_PAIR_H
#define DW_COLL_PAIR_H

#include "coll/step.h"

/* Two ranks swap a word through one cache line. The later one gets the other's word with the same
 * transfer that lets it write its own, where two slots would take one transfer each. */
DW_INLINE int dw_pair_exchange(struct dowel_team *team, uint64_t mine, uint64_t *theirs)
{
    enum { EAGER_POLLS = 32 };
    const uint32_t number = ++team->exchanges;
    const uint64_t goal = (uint64_t)number << 32;
    const uint64_t tag = goal | (uint32_t)team->history;
    struct dw_pair_word *const own = &team->locals[0].control->pair[team->local_rank][number % 2];
    const struct dw_pair_word *const other =
        &team->locals[0].control->pair[!team->local_rank][number % 2];

    own->word = mine;
    dw_announce(team, &own->tag, tag);

    int polls = team->node->crowded || dw_serves_while_waiting(team) ? 1 : EAGER_POLLS;

    /* Asking to own the line leaves this rank ready to write in the next exchange. */
    for (; polls && !dw_reached(&other->tag, goal); polls--) {
        dw_pause();
        dw_prefetch_owned(other);
    }

    const int err =
        polls ? 0 : dw_team_await(team, !team->local_rank, &other->tag, goal, team->calls);

    if (dw_unlikely(err || atomic_load_explicit(&other->tag, memory_order_relaxed) != tag))
        return err ? err : dw_team_break(team, DW_MISMATCH);
    *theirs = other->word;
    team->steps_done_by_all = team->steps;
    return 0;
}

#endif
