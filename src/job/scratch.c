#include "job/scratch.h"

#include "coll/collective.h"
#include "job/alloc.h"
#include "job/tables.h"
#include "util/alloc.h"
#include "util/error.h"

int dw_scratch_open(struct dowel_team *team, size_t len, struct dw_scratch *scratch)
{
    *scratch = (struct dw_scratch){.len = len};
    if (!team->hierarchy || team->local_size == 1) {
        scratch->base = malloc(len);
        return scratch->base ? 0 : dw_fail_alloc("the list of parts");
    }

    const int err = team->local_rank ? 0
                                     : dw_job_reserve_block(team->job, dw_round_up(len, DW_LINE),
                                                            &scratch->block);
    struct dw_block told = err ? (struct dw_block){0} : scratch->block;
    const int lost = dw_broadcast_local(team, (char *)&told, sizeof(told), 0);

    /* If the first rank has failed, it is about to say so. */
    if (lost || !told.len)
        return lost ? lost : err;
    scratch->block = told;
    return dw_job_map_block(team->job, team->locals[0].node_rank, told, &scratch->base);
}

void dw_scratch_close(const struct dowel_team *team, const struct dw_scratch *scratch)
{
    if (scratch->block.len)
        dw_common_release(team, (struct dw_common){scratch->block, scratch->base});
    else
        dw_free_list(scratch->base, 1, scratch->len);
}
