/* The pieces of a non-blocking accumulate that its own process keeps: those that met a view on a
 * near part, and those that a remote owner had no credit to keep. They go on, oldest first, at a
 * test, a wait or a flush. Non-blocking atomics and signals are kept in the same way. */
#ifndef DW_GMEM_PART_BACKLOG_H
#define DW_GMEM_PART_BACKLOG_H

#include "gmem/part/part.h"

struct dw_backlog {
    struct dw_link link;
    const struct dw_part *part;
    struct dw_sum sum;
    uint64_t thread;
    struct dw_stamp stamp;
    bool refused;   /* By its owner. */
    bool preferred; /* It goes without waiting for its request's other pieces. */
    /* Unless 0, a signal for a near part waits until its owner's outbox has freed this much. */
    uint64_t follows;
    struct dw_straggler straggler;
    struct dw_run_buffer runs;
    uint64_t done; /* Bytes of them. */
};

/* Keep a copy of a run of at most a chunk. kind gives the part, the sum, the thread and the
 * stamp. */
int dw_backlog_add(struct dw_request *request, const struct dw_backlog *kind, uint64_t offset,
                   const char *src, uint64_t len);

/* The same, for the request of a non-blocking call. */
int dw_transfer_put_off(struct dw_transfer *t, const struct dw_part *part, uint64_t offset,
                        const char *src, uint64_t len);

/* -EAGAIN if some remain. With waits, that is only to wait for the request's operations. */
int dw_backlogs_retry(struct dowel_gmem *gmem, struct dw_request *request, bool waits);

/* These need the table's lock. */

/* -EDEADLK if a view of the calling thread's is in the way of any for this owner, which may be
 * DOWEL_GLOBAL. */
int dw_backlogs_check_own(struct dowel_gmem *gmem, struct dw_request *request, int owner);

/* Put an owner's oldest first, so that a signal waits for no view on another's part. */
void dw_backlogs_prefer(struct dw_request *request, int owner);

static inline struct dw_backlog *dw_backlog_first(const struct dw_request *request)
{
    return dw_list_empty(&request->backlog)
               ? NULL
               : DW_CONTAINER(request->backlog.next, struct dw_backlog, link);
}

/* err is its result. */
void dw_backlog_free(struct dw_backlog *backlog, int err);
void dw_backlogs_free(struct dw_link *list);

#endif
