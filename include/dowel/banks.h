/* One block, cut into banks of equal buffers that are handed out in ring order. Ranks that take
 * buffers in step therefore get the same indices without talking. All calls but destroy are
 * thread-safe. */
#ifndef DOWEL_BANKS_H
#define DOWEL_BANKS_H

#include <dowel/domain.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_banks;

/** Takes come one at a time, as they must for ranks to agree. It spares each an atomic instruction.
 */
enum { DOWEL_BANKS_ONE_TAKER = 1 };

struct dowel_banks_opts {
    size_t size; /**< sizeof(struct dowel_banks_opts). */
    size_t banks;
    size_t buffers_per_bank;
    size_t buffer_size; /**< With its header. Buffers lie this far apart, rounded up to 64 B. */
    size_t header_size; /**< The room before the data. */
    void *memory;       /**< The caller's block, 64 B-aligned; NULL has one mapped and zeroed. */

    /*
     * An optional step, such as a non-blocking barrier, that must finish before a bank is reused.
     * start runs once all of the bank's buffers are released; if it fails, it is tried again. test
     * gives 0 when the step has finished, -EAGAIN if not yet, or another error. Both run inside
     * take or release, with no lock held, and one at a time for each bank.
     */
    int (*start)(void *ctx, uint32_t bank, uint64_t generation);
    int (*test)(void *ctx, uint32_t bank, uint64_t generation);
    void *ctx;

    uint64_t flags; /**< DOWEL_BANKS_*. */
};

struct dowel_buffer {
    void *header;
    void *data;
    size_t len;     /**< Of the data. */
    uint32_t index; /**< Among the buffers of all banks. */
    uint32_t bank;
    uint64_t generation; /**< How many times the ring has been gone round before. */
};

/**
 * Create banks of equal buffers.
 *
 * All buffers lie in one block, which is the caller's or is mapped here. It is not pinned until
 * dowel_banks_attach().
 *
 * @param opts   Copied. The geometry has no defaults.
 * @param banks  Set only on success; free with dowel_banks_destroy().
 *
 * @retval -EINVAL  An argument is NULL, a count or size is 0, the header leaves no room for data,
 *                  memory is misaligned, a flag is unknown, or only one of start and test is set.
 * @retval -E2BIG   opts sets a field newer than this library.
 * @retval -ERANGE  There are more than 2^20 buffers, or their bytes overflow.
 * @retval -ENOMEM  There is no room for the block or its bookkeeping.
 */
DOWEL_API int dowel_banks_create(const struct dowel_banks_opts *opts, struct dowel_banks **banks);

/**
 * Unpin and free banks.
 *
 * No other thread may be using them. A block that the caller gave stays the caller's. In a forked
 * child, it unpins nothing.
 *
 * @retval -EINVAL  banks is NULL.
 * @retval -EBUSY   A buffer has not been released; nothing was changed.
 */
DOWEL_API int dowel_banks_destroy(struct dowel_banks *banks);

/**
 * Pin the banks' block in more domains.
 *
 * It may be called at any time. If one pin fails, none of these domains is attached.
 *
 * @param domains  count of them. Borrowed; they must outlive the banks.
 * @param access   The rights of the pins. A peer with the key can reach every buffer.
 *
 * @retval -EINVAL   An argument or a domain is NULL, a domain is a device's, or a right is unknown.
 * @retval -EEXIST   A domain is attached already.
 * @retval -E2BIG    The block is larger than a domain can pin.
 * @retval -ENOMEM   The system or a domain has no room.
 * @retval -EDEADLK  It was called from one of these banks' own pin callbacks.
 * @retval -EPERM    The caller is a forked child.
 * @retval other     A domain's pin failed with that error.
 */
DOWEL_API int dowel_banks_attach(struct dowel_banks *banks, struct dowel_domain *const *domains,
                                 size_t count, unsigned access);

/**
 * Get the pin of the banks' block in a domain.
 *
 * One region covers every buffer, so its key or descriptor can be fetched once.
 *
 * @param region  Set only on success. It is good until the banks are destroyed, and needs no
 *                release.
 *
 * @retval -EINVAL  An argument is NULL.
 * @retval -ENOENT  The domain is not attached.
 * @retval -EPERM   The caller is a forked child.
 */
DOWEL_API int dowel_banks_region(const struct dowel_banks *banks, const struct dowel_domain *domain,
                                 const struct dowel_region **region);

/**
 * Take the next buffer of the ring.
 *
 * It never waits. The first buffer of a bank is handed out again only when all of that bank's are
 * released and its step has finished. The call may run the step's start and test.
 *
 * @param buffer  Set only on success; give back with dowel_banks_release().
 *
 * @retval -EAGAIN  Its bank still has buffers out, or the bank's step has not finished.
 * @retval -EINVAL  An argument is NULL.
 * @retval other    The step's start or test failed with that error.
 */
DOWEL_API int dowel_banks_take(struct dowel_banks *banks, struct dowel_buffer *buffer);

/**
 * Give a buffer back to its bank.
 *
 * Any thread may, in any order. The release that empties a bank runs the step's start.
 *
 * @param buffer  As dowel_banks_take() filled it.
 *
 * @retval -EINVAL  An argument is NULL, or the buffer is not out from these banks.
 * @retval other    start failed with that error. The buffer is released all the same, and a later
 *                  take tries start again.
 */
DOWEL_API int dowel_banks_release(struct dowel_banks *banks, const struct dowel_buffer *buffer);

#ifdef __cplusplus
}
#endif

#endif
