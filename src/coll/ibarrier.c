/* The non-blocking barrier. It takes no slot, which could make its start wait. */
#include <inttypes.h>

#include "coll/arrivals.h"
#include "coll/hierarchy.h"
#include "util/error.h"
#include "util/request_id.h"

int dowel_barrier_start(struct dowel_team *team, struct dowel_request *request)
{
    if (!request || dw_team_check(team) || dw_team_broken(team))
        return dw_report(__func__, dw_call_refuse(team, request ? 0 : dw_fail_null("request")));

    const uint64_t began = dw_timing_begin(team);
    const uint32_t number = (uint32_t)++team->barriers_started;

    dw_call_record(team, DW_CALL_BARRIER_START, 0);
    team->arrivals = (uint64_t)number << 32 | (uint32_t)team->history;
    team->recent_arrivals[number % DW_COUNT(team->recent_arrivals)] = team->arrivals;
    team->recent_calls[number % DW_RECENT_ARRIVALS] = team->calls;
    /* Before the position, so that a rank seen at this call has also arrived. */
    dw_announce(team, &dw_own_control(team)->arrivals, team->arrivals);
    dw_call_publish(team);
    if (team->hierarchy)
        dw_arrival_report(team);
    else if (dw_uses_trees(team) && dw_arrival_combine(team))
        dw_arrival_complete(team, dw_node_arrival(team));
    request->id = team->request_base + team->barriers_started;
    dw_timing_end(team, DW_STAT_BARRIER, began, 1, 0);
    return 0;
}

static int await_arrival(struct dowel_team *team, int local_rank, uint64_t goal, uint32_t call,
                         bool waits)
{
    const _Atomic uint64_t *const arrivals = &team->locals[local_rank].control->arrivals;
    int err = 0;

    if (waits) {
        err = dw_team_await(team, local_rank, arrivals, goal, call);
    } else if (!dw_reached(arrivals, goal)) {
        if (dw_team_diverged(team, local_rank, call) && !dw_reached(arrivals, goal))
            return dw_team_break(team, DW_MISMATCH);
        err = dw_team_poll_liveness(team);
        return err ? err : -EAGAIN;
    }

    if (!err && dw_arrival_contradicts(team->recent_arrivals, *arrivals))
        return dw_team_break(team, DW_MISMATCH);
    return err;
}

/* The call that started that barrier, or a later one if it is long ago: a rank that is past either
 * without having arrived has diverged. */
static uint32_t call_of(const struct dowel_team *team, uint64_t number)
{
    const uint64_t age = dw_min(team->barriers_started - number, DW_RECENT_ARRIVALS - 1);

    return team->recent_calls[(team->barriers_started - age) % DW_RECENT_ARRIVALS];
}

static int await_all(struct dowel_team *team, uint64_t number, bool waits)
{
    const uint32_t call = call_of(team, number);
    int err = 0;

    if (team->hierarchy || dw_uses_trees(team))
        return dw_arrival_await(team, number << 32, call, waits);
    for (int local_rank = 0; !err && local_rank < team->local_size; local_rank++)
        err = await_arrival(team, local_rank, number << 32, call, waits);
    return err;
}

static int finish(struct dowel_team *team, struct dowel_request request, bool waits)
{
    int err = dw_team_check(team);

    if (err)
        return err;
    if (request.id && !dw_request_issued(team->request_base, team->barriers_started, request.id))
        return dw_fail(-EINVAL, "this team never issued request %" PRIu64, request.id);

    const uint64_t number = request.id ? request.id - team->request_base : 0;

    err = dw_team_failure(team);
    if (err || number <= team->barriers_done)
        return err;

    const uint64_t began = dw_timing_begin(team);

    err = await_all(team, number, waits);
    if (!err)
        team->barriers_done = number;
    dw_timing_end(team, DW_STAT_BARRIER, began, 0, 0);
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
