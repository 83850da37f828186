#include "job/exchange.h"

#include <stdio.h>
#include <string.h>

#include "util/error.h"

struct entry {
    int32_t err;
    char body[DW_EXCHANGE_MAX]; /* After an error, its reason. */
};

int dw_job_exchange(struct dw_job *job, int err, const void *mine, size_t len)
{
    const struct dw_layout *const layout = &job->layout;
    struct entry *const all = layout->gathered;
    struct entry own = {.err = err};
    char why[DW_MESSAGE_MAX] = "";

    snprintf(why, sizeof(why), "%s", err ? dowel_last_error() : "");
    if (err || len)
        memcpy(own.body, err ? why : mine, err ? sizeof(own.body) : len);

    const int lost = dw_boot_allgather(&job->boot, &own, all, sizeof(own));

    if (err)
        return dw_fail(err, "rank %d on %s: %s", job->boot.rank,
                       dw_layout_host(layout, job->boot.rank), why);
    for (int rank = 0; !lost && rank < job->boot.size; rank++)
        if (all[rank].err)
            return dw_fail(dw_negate_errno(-all[rank].err), "rank %d on %s: %.*s", rank,
                           dw_layout_host(layout, rank), (int)sizeof(all->body), all[rank].body);
    return lost;
}

const void *dw_job_exchanged(const struct dw_job *job, int rank)
{
    return ((const struct entry *)job->layout.gathered)[rank].body;
}
