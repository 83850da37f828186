/* The barrier. It reduces the ranks' errors, so that a collective fails on all ranks or on none. */
#include <stdio.h>

#include "coll/collective.h"
#include "coll/pair.h"
#include "util/error.h"

DW_NOINLINE static int find_lowest(struct dowel_team *team, int32_t *value)
{
    const struct dw_reduction lowest = {team->kernels->combine[DOWEL_INT32][DOWEL_MIN],
                                        DW_EVERY_RANK, true};

    return dw_reduce(team, &lowest, (char *)value, (char *)value, sizeof(*value));
}

DW_COLD static int spread_failure(struct dowel_team *team, int err, int failed_rank)
{
    struct {
        int32_t err;
        char why[DW_MESSAGE_MAX];
    } report = {.err = err};
    char own[DW_MESSAGE_MAX];

    snprintf(own, sizeof(own), "%s", dowel_last_error());
    memcpy(report.why, own, strlen(own));

    const int lost = dw_broadcast(team, (char *)&report, sizeof(report), failed_rank);

    if (lost)
        return lost;
    /* A rank may leave the job once it knows, which would cut the report off on its way down. So
     * all must have it first. Whatever fails now is left for the next call to find. */
    find_lowest(team, &(int32_t){0});
    return err ? dw_fail(err, "%s", own)
               : dw_fail(report.err, "on rank %d, %s", failed_rank, report.why);
}

DW_INLINE int agree(struct dowel_team *team, int err)
{
    int32_t failed_rank = err ? team->rank : INT32_MAX;
    uint64_t theirs = INT32_MAX;
    const int lost = team->size == 2 && !team->hierarchy
                         ? dw_pair_exchange(team, (uint64_t)failed_rank, &theirs)
                         : find_lowest(team, &failed_rank);

    failed_rank = (int32_t)dw_min((uint64_t)failed_rank, theirs);
    if (dw_likely(lost || failed_rank == INT32_MAX))
        return lost;
    return spread_failure(team, err, failed_rank);
}

int dw_agree(struct dowel_team *team, int err)
{
    return agree(team, err);
}

/* As dowel_sync() does, so that the two can meet. */
int dowel_barrier(struct dowel_team *team)
{
    const uint64_t began = dw_timing_begin(team);
    int err = dw_call_begin(team, 0, DW_CALL_BARRIER, 0);

    if (!err)
        err = agree(team, 0);
    dw_timing_end(team, DW_STAT_BARRIER, began, 1, 0);
    return dw_report(__func__, err);
}

int dw_team_agree_idle(struct dowel_team *team, uint64_t kind, int busy)
{
    int err = dw_call_begin(team, 0, kind, 0);

    if (!err)
        err = dw_agree(team, busy);
    /* Even on a broken team, an open view must stay good for its release. */
    if (busy && err != -EBUSY)
        return dw_fail(-EBUSY, "the team is broken, and this rank has yet to release its views");
    return err;
}
