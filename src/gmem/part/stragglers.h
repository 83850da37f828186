/* The writes that a later record or store could overtake, and the signals that wait for them.
 *
 * A straggler is a write by RMA or in the background, a backlog, or a record that an owner keeps.
 * A signal that finds one of its thread's for the same owner becomes a backlog itself. A thread of
 * the library's, which exists only from then on, retries it and the backlogs ahead of it. */
#ifndef DW_GMEM_PART_STRAGGLERS_H
#define DW_GMEM_PART_STRAGGLERS_H

#include "gmem/gmem.h"
#include "util/interval_tree.h"
#include "util/thread.h"

/* Whose write it is, and its place among that thread's signals. Theirs are the odd times. */
struct dw_stamp {
    uint64_t thread;
    uint64_t time;
};

static inline bool dw_stamp_is_signal(struct dw_stamp stamp)
{
    return stamp.time & 1;
}

/* A lane is a hash of a thread and its job, and then this many bits for an owner. */
enum { DW_PEER_BITS = 24 };

static inline uint64_t dw_lane_at(dw_point point)
{
    return (uint64_t)(point >> 64);
}

struct dw_straggler {
    struct dw_interval in_all;
    struct dw_interval in_signals;
    struct dowel_gmem *gmem;
    uint64_t request;  /* Of a backlog, which goes on only if it is retried; or 0. */
    uint64_t call;     /* The request of a parked task, or of a record unless it is posted; or 0. */
    int owner;         /* A rank; or DOWEL_GLOBAL, for several. */
    bool allocated;    /* It is a record, from dw_straggler_count(). */
    _Atomic int error; /* Of a write that this signal follows. Sequentially consistent. */
};

/* In the whole process. Lowered with release and read with acquire. */
extern _Atomic size_t dw_stragglers;

DW_INLINE bool dw_no_stragglers(void)
{
    return !atomic_load_explicit(&dw_stragglers, memory_order_acquire);
}

/* These take one lock, which comes after all others. Callbacks may call them. */

/* A part of NULL stands for several owners. Only a signal's backlog can fail. */
int dw_straggler_add(struct dw_straggler *straggler, struct dowel_gmem *gmem,
                     const struct dw_part *part, struct dw_stamp stamp, uint64_t request);
/* err is the write's result, and fails the signals that wait for it. */
void dw_straggler_remove(struct dw_straggler *straggler, int err);
/* In a task of its network, which then sends the next signal sooner than the thread could. */
void dw_straggler_remove_in_task(struct dw_straggler *straggler, int err);

/* The same pair for a record, which has no fixed address. If memory is short, the process leaves
 * the network. */
void dw_straggler_count(struct dowel_gmem *gmem, const struct dw_part *part, struct dw_stamp stamp,
                        uint64_t call);
void dw_straggler_uncount(const struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_stamp stamp, uint64_t call, int err);

/* A task has begun to wait for what an owner keeps of its request; or with 0, goes on. */
void dw_straggler_park(struct dw_straggler *straggler, uint64_t call);

/* A write whose call has returned has failed (failed_writes.h). The two that remove a straggler
 * note that themselves. */
void dw_write_failed(struct dowel_gmem *gmem, const struct dw_part *part, struct dw_stamp stamp,
                     int err);
/* The error for which a signal must be dropped, or 0. */
int dw_failure_ahead(const struct dowel_gmem *gmem, const struct dw_part *part,
                     struct dw_stamp stamp);
/* The calling thread is being given an error of this memory's. */
void dw_failures_told(const struct dowel_gmem *gmem);
/* No flush will give the errors that there have been. */
void dw_failures_forget(struct dw_requests *table);

/* Whether a signal must wait, or be dropped. */
bool dw_stragglers_ahead(const struct dowel_gmem *gmem, const struct dw_part *part,
                         struct dw_stamp stamp);

size_t dw_signals_held(void);

/* The rest are not for callbacks. */

/* Changes whenever a straggler goes. Take it, look, and then sleep with it. */
uint32_t dw_stragglers_key(void);
void dw_stragglers_sleep(uint32_t key);

/* -EDEADLK if a view of the calling thread's holds up a straggler, in any memory, that a held
 * signal of this memory's follows. rank may be DOWEL_GLOBAL and request 0, for all signals. */
int dw_stragglers_check_own(const struct dowel_gmem *gmem, int rank, uint64_t request);

/* The same for only the one that a signal waits for now. */
int dw_stragglers_check_first(const struct dowel_gmem *gmem, const struct dw_part *part,
                              struct dw_stamp stamp);

/* Keep those checks and the library's thread out of a memory that is about to end. */
void dw_stragglers_close(struct dowel_gmem *gmem);

/* End that thread, unless a signal needs it. */
void dw_stragglers_rest(void);

#endif
