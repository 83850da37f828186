/* The non-blocking barrier. It takes no buffer, which could make its start wait. A request holds
 * the number of the call that started it in its high half, and of the barrier in its low. */
#include <inttypes.h>

#include "base/error.h"
#include "team/levels.h"

int dowel_barrier_start(struct dowel_team *team, struct dowel_request *request)
{
    if (!request || dw_team_check(team) || dw_team_broken(team))
        return dw_report(__func__, dw_call_refuse(team, request ? 0 : dw_fail_null("request")));

    const uint32_t number = (uint32_t)(team->arrivals >> 32) + 1;

    dw_call_record(team, DW_CALL_BARRIER_START, 0);
    team->arrivals = (uint64_t)number << 32 | (uint32_t)team->history;
    team->recent_arrivals[number % DW_COUNT(team->recent_arrivals)] = team->arrivals;
    /* Before the position, so that a rank seen at this call has also arrived. */
    dw_announce(team, &dw_own_desk(team)->arrivals, team->arrivals);
    dw_call_publish(team);
    if (team->levels)
        dw_arrival_report(team);
    request->id = (uint64_t)team->calls << 32 | number;
    return 0;
}

static int await_arrival(struct dowel_team *team, int seat, struct dowel_request request,
                         bool waits)
{
    const _Atomic uint64_t *const arrivals = &team->seats[seat].desk->arrivals;
    const uint64_t goal = request.id << 32;
    const uint32_t call = (uint32_t)(request.id >> 32);
    int err = 0;

    if (waits) {
        err = dw_team_await(team, seat, arrivals, goal, call);
    } else if (!dw_reached(arrivals, goal)) {
        if (dw_team_diverged(team, seat, call) && !dw_reached(arrivals, goal))
            return dw_team_break(team, DW_MISMATCH);
        err = dw_team_look_around(team);
        return err ? err : -EAGAIN;
    }

    const uint64_t theirs = *arrivals;
    const uint64_t ours = team->recent_arrivals[(theirs >> 32) % DW_COUNT(team->recent_arrivals)];

    /* Of two ranks, the one that is ahead can compare. */
    if (!err && theirs >> 32 == ours >> 32 && theirs != ours)
        return dw_team_break(team, DW_MISMATCH);
    return err;
}

static int finish(struct dowel_team *team, struct dowel_request request, bool waits)
{
    const uint32_t number = (uint32_t)request.id;
    int err = dw_team_check(team);

    if (!err)
        err = dw_team_failure(team);
    if (err || !request.id)
        return err;
    if ((int32_t)(number - (uint32_t)(team->arrivals >> 32)) > 0)
        return dw_fail(-EINVAL, "this team never issued request %" PRIu64, request.id);
    if ((int32_t)(number - team->barriers_met) <= 0)
        return 0;
    if (team->levels)
        err = dw_arrival_await(team, request, waits);
    for (int seat = 0; !team->levels && !err && seat < team->nseats; seat++)
        err = await_arrival(team, seat, request, waits);
    if (!err)
        team->barriers_met = number;
    return err;
}

int dowel_barrier_test(struct dowel_team *team, struct dowel_request request)
{
    const int err = finish(team, request, false);

    return err == -EAGAIN ? err : dw_report(__func__, err);
}

int dowel_barrier_wait(struct dowel_team *team, struct dowel_request request)
{
    return dw_report(__func__, finish(team, request, true));
}
