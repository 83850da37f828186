#include "gmem/part/failed_writes.h"

#include <stdlib.h>

/* One stands for all of a memory's in a lane. It stays once its thread has been told, since a
 * signal from before may yet come back refused. */
struct dw_failed_write {
    struct dw_interval signals;   /* Those that it drops. */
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

bool dw_failed_write_add(struct dw_interval_tree *all, struct dw_failed_write **list,
                         dw_point write, int err)
{
    const uint64_t lane = dw_lane_at(write);
    struct dw_failed_write *failed = *list;

    while (failed && dw_lane_at(failed->signals.lo) != lane)
        failed = failed->next;
    if (!failed) {
        if (!(failed = malloc(sizeof(*failed))))
            return false;
        *failed = (struct dw_failed_write){.next = *list};
        *list = failed;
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

int dw_failed_write_before(const struct dw_interval_tree *all, dw_point signal)
{
    struct dw_interval *const found = dw_interval_next(all, signal, signal + 1, NULL);

    return found ? DW_CONTAINER(found, struct dw_failed_write, signals)->error : 0;
}

void dw_failed_writes_end(struct dw_interval_tree *all, struct dw_failed_write *list, dw_point now)
{
    for (struct dw_failed_write *failed = list; failed; failed = failed->next) {
        const dw_point from = failed->signals.lo;

        if (!failed->untold || dw_lane_at(from) >> DW_PEER_BITS != dw_lane_at(now) >> DW_PEER_BITS)
            continue;
        take_out(all, failed);
        failed->untold = false;
        dw_interval_insert(all, &failed->signals, from,
                           dw_point_at(dw_lane_at(from), (uint64_t)now) + 1);
    }
}

void dw_failed_writes_forget(struct dw_interval_tree *all, struct dw_failed_write **list)
{
    for (struct dw_failed_write *failed; (failed = *list); free(failed)) {
        *list = failed->next;
        take_out(all, failed);
    }
}
