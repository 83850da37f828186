#include "coll/pipeline.h"

#include "coll/offer.h"

/* leading says that a schedule is under way, which is then kept going. */
static int run_stage(struct dowel_team *team, const struct dw_pipeline *pipeline,
                     dw_stage_fn *stage, size_t at, bool leading)
{
    const size_t end = dw_min(at + pipeline->segment, pipeline->len);
    int err = 0;

    for (; stage && !err && at < end; at += DW_FRAGMENT) {
        err = stage(pipeline->ctx, at, dw_min(end - at, DW_FRAGMENT));
        if (leading && !err)
            dw_schedule_advance(team);
    }
    return err;
}

/* The stages that overlap the segment at `at`. */
static int run_local_stages(struct dowel_team *team, const struct dw_pipeline *pipeline, size_t at)
{
    const bool leading = team->local_rank == 0;
    const int err =
        at ? run_stage(team, pipeline, pipeline->after, at - pipeline->segment, leading) : 0;

    return err ? err : run_stage(team, pipeline, pipeline->before, at + pipeline->segment, leading);
}

static int lead_segment(struct dowel_team *team, const struct dw_pipeline *pipeline, size_t at)
{
    int err = 0;

    pipeline->plan(pipeline->ctx, dw_schedule_reset(team), at,
                   dw_min(pipeline->len - at, pipeline->segment));
    dw_net_begin(team->net);
    /* A helper would wake late, and serve the other leader's read before this one has begun its
     * own. Over TCP the two would then run one after the other. */
    if (pipeline->len >= DW_OFFER_FROM)
        dw_net_keep(team->net);
    dw_schedule_start(team);
    if (pipeline->len > pipeline->segment && (pipeline->before || pipeline->after)) {
        /* A local rank may be long in coming, and may need this rank's helper first. */
        dw_net_end(team->net);
        err = run_local_stages(team, pipeline, at);
        dw_net_begin(team->net);
    }
    err = dw_schedule_finish(team, err);
    dw_net_end(team->net);
    return err;
}

int dw_pipeline_run(struct dowel_team *team, const struct dw_pipeline *pipeline)
{
    size_t at = 0;

    dw_net_push_all(team->net);
    if (!pipeline->len)
        return 0;

    int err = run_stage(team, pipeline, pipeline->before, 0, false);

    for (; !err && at < pipeline->len; at += pipeline->segment)
        err = team->local_rank == 0 ? lead_segment(team, pipeline, at)
                                    : run_local_stages(team, pipeline, at);
    return err ? err : run_stage(team, pipeline, pipeline->after, at - pipeline->segment, false);
}
