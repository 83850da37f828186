#include "coll/step.h"

static uint64_t last_step_of(uint32_t bank, uint64_t generation)
{
    return (generation * DW_BANKS + bank + 1) * DW_BANK_BUFFERS;
}

/* Together these two are a non-blocking barrier. */
int dw_bank_finished(void *team, uint32_t bank, uint64_t generation)
{
    dw_announce(team, &dw_own_control(team)->progress, last_step_of(bank, generation));
    return 0;
}

/* The first local rank, from this one on, that may have read the bank; or the number of ranks. */
static int next_reader(const struct dowel_team *team, uint32_t bank, int from)
{
    if (!dw_uses_trees(team))
        return from;
    for (; from < team->local_size; from = (from | 63) + 1) {
        const uint64_t rest = team->readers[bank][from / 64] >> from % 64;

        if (rest)
            return from + __builtin_ctzll(rest);
    }
    return team->local_size;
}

int dw_bank_finished_by_readers(void *ctx, uint32_t bank, uint64_t generation)
{
    struct dowel_team *const team = ctx;
    const uint64_t last = last_step_of(bank, generation);

    if (team->awaited_steps != last)
        team->awaited_rank = next_reader(team, bank, 0);
    team->awaited_steps = last;
    /* Usually a later collective has told as much already. */
    for (; team->steps_done_by_all < last && team->awaited_rank < team->local_size;
         team->awaited_rank = next_reader(team, bank, team->awaited_rank + 1))
        if (!dw_reached(&team->locals[team->awaited_rank].control->progress, last))
            return -EAGAIN;
    if (dw_uses_trees(team))
        memset(team->readers[bank], 0, dw_round_up((size_t)team->local_size, 64) / 8);
    return 0;
}

int dw_step_await_bank(struct dowel_team *team, struct dowel_buffer *buffer)
{
    int err;

    do
        err = dw_team_await(team, team->awaited_rank,
                            &team->locals[team->awaited_rank].control->progress,
                            team->awaited_steps, team->calls);
    while (!err && dw_banks_take(team->banks, buffer, true) != 0);
    return err;
}

struct awaited {
    const _Atomic uint64_t *word;
    uint64_t goal;
};

static bool has_come(void *ctx)
{
    const struct awaited *const awaited = ctx;

    return dw_reached(awaited->word, awaited->goal);
}

static bool spin_until(const struct dowel_team *team, struct awaited awaited)
{
    struct dw_spin spin = {.crowded = team->node->crowded};

    do {
        if (has_come(&awaited))
            return true;
        if (dw_serves_while_waiting(team))
            return dw_net_spin(team->net, has_come, &awaited);
    } while (dw_spin(&spin));
    return false;
}

int dw_team_await_event(const struct dowel_team *team, int local_rank, struct dw_event_count *event,
                        const _Atomic uint64_t *word, uint64_t goal, uint32_t call)
{
    if (spin_until(team, (struct awaited){word, goal}))
        return 0;
    for (bool slept = false;; slept = true) {
        const int32_t failure = dw_team_diverged(team, local_rank, call) ? DW_MISMATCH
                                : slept ? dw_team_check_liveness(team)
                                        : 0;
        const uint32_t key = dw_event_prepare(event);
        const bool broken = dw_team_broken(team);

        /* Last, because a rank that has gone ahead, or gone, may have done its part first. */
        if (dw_reached(word, goal))
            return 0;
        if (failure || broken)
            return dw_team_break(team, failure);
        if (dw_team_sleep(team, &event->count, key) &&
            (dw_reached(word, goal) || dw_team_broken(team)))
            dw_wakeup_overdue(&event->count, key);
        if (dw_reached(word, goal))
            return 0;
    }
}
