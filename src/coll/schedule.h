/* What a leader sends to other leaders, and receives from them, for one segment of a collective.
 *
 * Receives take effect in the order in which they were added, so a reduction always combines in one
 * order. A send waits for the receives that were added before it. A receive does not wait for the
 * sends, which read the caller's buffer until they have left: it may overwrite their bytes only if
 * its data depends on them, or if the schedule is sequential. */
#ifndef DW_COLL_SCHEDULE_H
#define DW_COLL_SCHEDULE_H

#include "coll/table.h"

/* Twice the steps that 2^31 nodes would take. */
enum { DW_SCHEDULE_MAX = 64 };

struct dw_send {
    int node;
    int after;       /* This many receives. */
    const char *src; /* Or NULL, for the table's bytes from `at` on. */
    size_t at;
    size_t len;
    struct dw_mr *mr; /* Set once it is offered (offer.h). */
    struct dw_remote_mr remote;
};

struct dw_receive {
    int node;
    char *dst; /* Or NULL, for the table's bytes from `at` on. */
    size_t at;
    size_t len;
    const char *operand; /* Unless NULL, dst gets the data combined with this. */
};

struct dw_schedule {
    /* A receive waits for the sends before it, which must be short enough to be copied. */
    bool sequential;
    dw_combine_fn *combine;
    struct dw_table table;
    int nsends;
    int nreceives;
    struct dw_send sends[DW_SCHEDULE_MAX];
    struct dw_receive receives[DW_SCHEDULE_MAX];
};

/* Both leave out an empty transfer. */

static inline void dw_schedule_send(struct dw_schedule *schedule, struct dw_send send)
{
    send.after = schedule->nreceives;
    if (send.len)
        schedule->sends[schedule->nsends++] = send;
}

static inline void dw_schedule_receive(struct dw_schedule *schedule, struct dw_receive receive)
{
    if (receive.len)
        schedule->receives[schedule->nreceives++] = receive;
}

/* The leader's schedule, emptied. */
struct dw_schedule *dw_schedule_reset(struct dowel_team *team);

/* From here on, data goes into its buffers as it comes. Then as dw_schedule_advance(). */
void dw_schedule_start(struct dowel_team *team);

/* Send and read what can be. Never waits. */
void dw_schedule_advance(struct dowel_team *team);

/* Run it to its end, unless err is set, and return the first error. Either way nothing touches its
 * buffers afterwards, and all has left, since the program may go on to compute or to exit. */
int dw_schedule_finish(struct dowel_team *team, int err);

#endif
