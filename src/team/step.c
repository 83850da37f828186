#include "team/step.h"

#include "base/error.h"
#include "team/levels.h"

static uint64_t last_step_of(uint32_t bank, uint64_t generation)
{
    return (generation * DW_BANKS + bank + 1) * DW_BANK_BUFFERS;
}

/* Together these two are a non-blocking barrier. */
int dw_bank_finished(void *team, uint32_t bank, uint64_t generation)
{
    dw_announce(team, &dw_own_desk(team)->progress, last_step_of(bank, generation));
    return 0;
}

int dw_bank_finished_by_all(void *ctx, uint32_t bank, uint64_t generation)
{
    struct dowel_team *const team = ctx;
    const uint64_t last = last_step_of(bank, generation);

    if (team->awaited != last)
        team->laggard = 0;
    team->awaited = last;
    /* Usually a later collective has told as much already. */
    for (; team->settled < last && team->laggard < team->nseats; team->laggard++)
        if (!dw_reached(&team->seats[team->laggard].desk->progress, last))
            return -EAGAIN;
    return 0;
}

int dw_step_await_bank(struct dowel_team *team, struct dowel_buffer *buffer)
{
    int err;

    do
        err = dw_team_await(team, team->laggard, &team->seats[team->laggard].desk->progress,
                            team->awaited, team->calls);
    while (!err && dw_banks_take(team->banks, buffer, true) != 0);
    return err;
}

int dw_team_failure(const struct dowel_team *team)
{
    const int32_t failure = team->seats[0].desk->failure;

    if (failure == DW_MISMATCH)
        return dw_fail(-EPROTO,
                       "the ranks made different collective calls, or gave different sizes, "
                       "roots, types or objects; all must make the same ones in one order");
    return failure ? dw_team_mourn(team, failure - 1) : 0;
}

/* A call with bad arguments counts too, or a rank that went on alone would pair its next call with
 * the others' present one. */
int dw_call_refuse(struct dowel_team *team, int refused)
{
    int err = dw_team_check(team);

    if (!err)
        err = dw_team_failure(team);
    if (err)
        return err;
    dw_call_record(team, DW_CALL_REFUSED, 0);
    dw_call_publish(team);
    return refused;
}

bool dw_team_fail_here(const struct dowel_team *team, int32_t failure)
{
    int32_t none = 0;

    if (!atomic_compare_exchange_strong(&team->seats[0].desk->failure, &none, failure))
        return false;
    for (int seat = 0; seat < team->nseats; seat++)
        if (atomic_exchange(&team->seats[seat].desk->sleepers, 0))
            dw_futex_wake(&team->seats[seat].desk->sleepers);
    return true;
}

static void set_failure(const struct dowel_team *team, int32_t failure)
{
    if (dw_team_fail_here(team, failure) && team->levels)
        dw_levels_spread(team, failure);
}

int dw_team_break(const struct dowel_team *team, int32_t failure)
{
    /* Survivors that learn of a death at different points go on to different calls. */
    const int dead = failure < 0 ? dw_team_find_dead(team) : -1;

    /* Word of that death has yet to come, so this rank leaves instead. */
    if (failure == DW_SOMEBODY_DIED)
        failure = team->rank + 1;
    set_failure(team, dead < 0 ? failure : dead + 1);
    return dw_team_failure(team);
}

void dw_team_desert(const struct dowel_team *team)
{
    set_failure(team, team->rank + 1);
}

int dw_team_find_lost(const struct dowel_team *team)
{
    const struct dw_net *const net = team->job->net;

    for (int rank = 0; team->levels && dw_net_any_dead(net) && rank < team->size; rank++)
        if (!dw_net_alive(net, team->members[rank].job_rank))
            return rank;
    return -1;
}

int dw_team_find_dead(const struct dowel_team *team)
{
    for (int seat = 0; seat < team->nseats; seat++)
        if (!dw_node_alive(&team->job->node, team->seats[seat].node_rank))
            return team->seats[seat].rank;
    return dw_team_find_lost(team);
}

/* One rank's roll call serves them all. Gives a failure for dw_team_break(), or 0. */
static int32_t roll_call(const struct dowel_team *team)
{
    _Atomic uint64_t *const last_time = &team->seats[0].desk->last_roll_call;
    const uint64_t now = dw_now();
    uint64_t last = *last_time;

    if (now - last < DW_NAP / 2 || !atomic_compare_exchange_strong(last_time, &last, now))
        return 0;
    return dw_team_find_dead(team) + 1;
}

int dw_team_look_around(struct dowel_team *team)
{
    const uint64_t now = dw_now_roughly();

    if (dw_likely(now - team->last_look < DW_NAP))
        return 0;
    team->last_look = now;

    const int32_t failure = roll_call(team);

    return failure ? dw_team_break(team, failure) : dw_team_failure(team);
}

/* A rank that is behind may still come, and if it is stuck it will notice by itself. */
bool dw_position_diverges(const struct dowel_team *team, uint64_t position, uint32_t call)
{
    const int32_t lead = (int32_t)((uint32_t)(position >> 32) - call);

    return lead > 0 || (lead == 0 && (call != team->calls || position != dw_position(team)));
}

bool dw_team_diverged(const struct dowel_team *team, int seat, uint32_t call)
{
    return dw_position_diverges(team, team->seats[seat].desk->position, call);
}

int dw_team_await(const struct dowel_team *team, int seat, const _Atomic uint64_t *word,
                  uint64_t goal, uint32_t call)
{
    _Atomic uint32_t *const sleepers = &team->seats[seat].desk->sleepers;
    struct dw_spin spin = {.crowded = team->job->node.crowded};

    do {
        if (dw_reached(word, goal))
            return 0;
    } while (dw_spin(&spin));

    for (bool napped = false;; napped = true) {
        const int32_t failure = dw_team_diverged(team, seat, call) ? DW_MISMATCH
                                : napped                           ? roll_call(team)
                                                                   : 0;

        atomic_store(sleepers, 1);
        dw_fence();

        const bool broken = dw_team_broken(team);

        /* Last, because a rank that has gone ahead, or gone, may have done its part first. */
        if (dw_reached(word, goal))
            return 0;
        if (failure || broken)
            return dw_team_break(team, failure);
        dw_job_sleep(team->job, sleepers, 1);
        if (dw_reached(word, goal))
            return 0;
    }
}
