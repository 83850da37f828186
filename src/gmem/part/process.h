/* A remote part whose owner is a process of this machine. Gets and long puts take one copy, through
 * the kernel. All else goes to the owner's helper, and so do those where the kernel refuses. */
#ifndef DW_GMEM_PART_PROCESS_H
#define DW_GMEM_PART_PROCESS_H

#include "gmem/part/part.h"
#include "os/process_memory.h"

/* What the kernel has answered so far. */
enum dw_process_access { DW_ACCESS_UNTRIED, DW_ACCESS_ALLOWED, DW_ACCESS_REFUSED };

/* Such a part, as one other process has it. */
struct dw_process_part {
    const struct dw_process_mark *mark;
    uint64_t address;        /* Of its first byte, in the owner. */
    _Atomic uint8_t *access; /* An enum dw_process_access, private to this process. Relaxed. */
    /* These two are shared with the owner, and sequentially consistent. A thread counts itself in
     * and then looks at the flag; an owner sets the flag and then waits for the count to be 0. */
    const _Atomic uint32_t *closed;
    _Atomic uint32_t *inside;
};

/* What a thread adds to the count while it writes. One that reads adds 1. */
enum { DW_WRITER_INSIDE = 1 << 16 };

/* Bracket every access to the owner's bytes. False if the part is closed, and then do not leave. */
static inline bool dw_process_enter(const struct dw_process_part *process, bool writes)
{
    *process->inside += writes ? DW_WRITER_INSIDE : 1;
    if (!*process->closed)
        return true;
    *process->inside -= writes ? DW_WRITER_INSIDE : 1;
    return false;
}

/* False if what was read must be wiped: an owner need not wait for a reader that is stopped. */
static inline bool dw_process_leave(const struct dw_process_part *process, bool writes)
{
    *process->inside -= writes ? DW_WRITER_INSIDE : 1;
    return writes || !*process->closed;
}

/* As a part's plan(). It only chooses between the kernel and records. */
int dw_process_plan(struct dw_transfer *t, const struct dw_shape *shape);

/* Asks the kernel the first time. */
bool dw_process_allowed(const struct dw_process_part *process);

/* As a part's copy(). The runs may wait in the transfer's batch. */
int dw_process_move(struct dw_transfer *t, const struct dw_part *part,
                    const struct dw_process_part *process, struct dw_series series);

int dw_batch_move(struct dw_transfer *t);

/* Move the runs that wait, before anything that must follow them. */
static inline int dw_batch_flush(struct dw_transfer *t)
{
    return t->batch ? dw_batch_move(t) : 0;
}

/* At the end of a call that has a batch, and whose result so far is err. */
int dw_batch_end(struct dw_transfer *t, int err);

#endif
