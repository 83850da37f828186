/* Telling a rank that data has arrived, and waiting to hear of it. All are thread-safe. */
#ifndef DOWEL_SIGNAL_H
#define DOWEL_SIGNAL_H

#include <dowel/gmem.h>

#ifdef __cplusplus
extern "C" {
#endif

enum dowel_signal_op {
    DOWEL_SIGNAL_SET = 1,
    DOWEL_SIGNAL_ADD,
};

enum dowel_compare {
    DOWEL_EQ = 1,
    DOWEL_NE,
    DOWEL_LT,
    DOWEL_LE,
    DOWEL_GT,
    DOWEL_GE,
};

/**
 * Change a 64-bit word after the calling thread's earlier writes, and wake its owner.
 *
 * The word changes once all of this thread's earlier writes to that owner have landed, in any
 * memory of the same job or endpoint, non-blocking ones too. The change is atomic as one of
 * dowel_atomic() is. The call waits for no view, and the signal needs no further call to arrive.
 *
 * As with a non-blocking call, the thread's later operations may pass it, except for signals to the
 * same owner. dowel_fence() orders it, and dowel_flush() completes it. If one of those writes has
 * failed, and no flush, test or wait has told this thread, the word stays as it is. This call or
 * the next flush then gives the write's error.
 *
 * @param offset  The word's global offset. It must lie inside one part, aligned to 8 from that
 *                part's start.
 *
 * @retval -EINVAL      gmem is NULL, op is unknown, or the word is misplaced.
 * @retval -ERANGE      The word passes the end of the memory.
 * @retval -EDEADLK     It overlaps a read-write view of the calling thread's; or 16,384 signals
 *                      are waiting already, and this one would wait for such a view.
 * @retval -ECONNRESET  The owner is on another node and dead, or a rank died while changing the
 *                      word or its neighbours, or a share's owner is dead; or there was no
 *                      descriptor to reach the owner.
 * @retval -EACCES      The memory is a share that may be neither written nor updated.
 * @retval -ESTALE      The memory is from dowel_open(), and its owner has destroyed it.
 * @retval -ENOMEM      There is no room for this thread's counters, a message, or the thread that
 *                      delivers a signal which waits.
 * @retval -EIO         The GPU's driver failed.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_signal(struct dowel_gmem *gmem, uint64_t offset, enum dowel_signal_op op,
                           int64_t value);

/*
 * @param timeout_ms  -1 waits without limit. 0 only looks, and lets the network move; its
 *                    -ETIMEDOUT leaves dowel_last_error() alone.
 *
 * @retval -ETIMEDOUT   The time is over.
 * @retval -ECONNRESET  The condition is false, and a rank of the team is dead, or it and this one
 *                      lacked a descriptor to reach each other.
 * @retval -EPERM       The caller is a forked child.
 */

/**
 * Wait until a 64-bit word of the caller's own part compares so with a value.
 *
 * The thread spins briefly, then sleeps until a signal wakes it. Afterwards it sees all that the
 * signalling thread wrote to this rank before. Words compare as signed integers. A put or an atomic
 * wakes nobody: its change is noticed later, by about an eighth of the wait and at most 250 ms.
 *
 * Only its owner can wait on a share, and no reader's death ends that wait.
 *
 * @param offset  The word's global offset, aligned to 8 from the start of the caller's part.
 * @param seen    Unless NULL, gets the word's last value: after a success, the one that compared
 * so.
 *
 * @retval -EINVAL  gmem is NULL, compare is unknown, timeout_ms is below -1, or the word is
 *                  misplaced or another rank's.
 * @retval -ERANGE  The word passes the end of the memory.
 * @retval -EIO     The GPU's driver failed.
 */
DOWEL_API int dowel_wait_until(struct dowel_gmem *gmem, uint64_t offset, enum dowel_compare compare,
                               int64_t value, int64_t timeout_ms, int64_t *seen);

/** Returns non-zero to end a wait. It must be quick, and neither block nor call Dowel. */
typedef int dowel_ready_fn(void *ctx);

/**
 * Wait for any condition on the caller's own memory.
 *
 * It suits several words, narrower ones, and words that a plain put changes. ready is asked after
 * each signal to this rank, in any memory of the job. Since other writes wake nobody, it is also
 * asked at intervals that grow with the wait, up to a millisecond. It runs on the calling thread,
 * and never again once it has returned non-zero. It should read with acquire loads.
 *
 * @retval -EINVAL  team or ready is NULL, or timeout_ms is below -1.
 */
DOWEL_API int dowel_wait_for(struct dowel_team *team, dowel_ready_fn *ready, void *ctx,
                             int64_t timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
