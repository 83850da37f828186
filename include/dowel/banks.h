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
 * Create banks.
 *
 * @param opts   Copied. The geometry has no defaults.
 * @param banks  Set only on success; free with dowel_banks_destroy().
 *
 * @retval -EINVAL  A count or size is 0, or the header leaves no room for data.
 * @retval -ERANGE  There are more than 2^20 buffers, or their bytes overflow.
 */
DOWEL_API int dowel_banks_create(const struct dowel_banks_opts *opts, struct dowel_banks **banks);

/**
 * Unpin and free banks.
 *
 * @retval -EBUSY  A buffer has not been released; nothing was changed.
 */
DOWEL_API int dowel_banks_destroy(struct dowel_banks *banks);

/**
 * Pin the block in more domains, at any time. If one fails, none of them is attached.
 *
 * @param domains  Borrowed; they must outlive the banks.
 *
 * @retval -EEXIST  A domain is attached already.
 */
DOWEL_API int dowel_banks_attach(struct dowel_banks *banks, struct dowel_domain *const *domains,
                                 size_t count, unsigned access);

/** The block's pin in a domain; -ENOENT if that is not attached. */
DOWEL_API int dowel_banks_region(const struct dowel_banks *banks, const struct dowel_domain *domain,
                                 const struct dowel_region **region);

/**
 * Take the next buffer of the ring. Never waits.
 *
 * @retval -EAGAIN  Its bank still has buffers out, or the bank's step has not finished.
 */
DOWEL_API int dowel_banks_take(struct dowel_banks *banks, struct dowel_buffer *buffer);

/**
 * Give a buffer back, in any order. It is released even if start then fails.
 *
 * @retval -EINVAL  It is not out.
 */
DOWEL_API int dowel_banks_release(struct dowel_banks *banks, const struct dowel_buffer *buffer);

#ifdef __cplusplus
}
#endif

#endif
