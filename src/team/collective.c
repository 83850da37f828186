#include "team/collective.h"

#include "base/error.h"

int dw_team_check_root(const struct dowel_team *team, int root)
{
    if (dw_unlikely(team && (root < 0 || root >= team->size)))
        return dw_fail(-EINVAL, "the root %d is no rank of a team of %d", root, team->size);
    return 0;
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
