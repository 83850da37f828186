#include "gmem/part/failed_writes.h"

#include <stdlib.h>

/* One stands for all of a memory's in a lane. It stays once its thread has been told, since a
 * signal from before may yet come back refused. */
struct dw_failed_write {
    struct dw_interval signals; /* Those that it drops. */
    const struct dw_job *job;
    struct dw_failed_write *next; /* Of the same memory. */
    int error;
    bool untold;
};

static void take_out(struct dw_interval_tree *all, const struct dw_failed_write *failed)
{
    dw_interval_remove(all, &failed->signals);
    if (failed->untold)
        dw_stragglers--;
}

bool dw_failed_write_add(struct dw_interval_tree *all, struct dowel_gmem *gmem, dw_point write,
                         int err)
{
    const uint64_t lane = dw_lane_at(write);
    struct dw_failed_write *failed = gmem->requests.failed_writes;

    while (failed && dw_lane_at(failed->signals.lo) != lane)
        failed = failed->next;
    if (!failed) {
        if (!(failed = malloc(sizeof(*failed))))
            return false;
        *failed =
            (struct dw_failed_write){.job = gmem->team->job, .next = gmem->requests.failed_writes};
        gmem->requests.failed_writes = failed;
    } else {
        if (failed->signals.lo < write && write < failed->signals.hi)
            write = failed->signals.lo;
        dw_interval_remove(all, &failed->signals);
    }
    if (!failed->untold)
        dw_stragglers++;
    failed->untold = true;
    failed->error = err;
    dw_interval_insert(all, &failed->signals, write, dw_point_at(lane + 1, 0));
    return true;
}

int dw_failed_write_before(const struct dw_interval_tree *all, const struct dw_job *job,
                           dw_point signal)
{
    for (struct dw_interval *found = NULL;
         (found = dw_interval_next(all, signal, signal + 1, found));) {
        const struct dw_failed_write *const failed =
            DW_CONTAINER(found, struct dw_failed_write, signals);

        if (failed->job == job)
            return failed->error;
    }
    return 0;
}

void dw_failed_writes_end(struct dw_interval_tree *all, const struct dowel_gmem *gmem,
                          struct dw_stamp now)
{
    for (struct dw_failed_write *failed = gmem->requests.failed_writes; failed;
         failed = failed->next) {
        const dw_point from = failed->signals.lo;

        if (!failed->untold || dw_lane_at(from) >> DW_PEER_BITS != now.thread)
            continue;
        take_out(all, failed);
        failed->untold = false;
        dw_interval_insert(all, &failed->signals, from,
                           dw_point_at(dw_lane_at(from), now.time) + 1);
    }
}

void dw_failed_writes_forget(struct dw_interval_tree *all, struct dowel_gmem *gmem)
{
    for (struct dw_failed_write *failed; (failed = gmem->requests.failed_writes); free(failed)) {
        gmem->requests.failed_writes = failed->next;
        take_out(all, failed);
    }
}
