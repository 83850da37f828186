/* Views: a range of global memory as an ordinary buffer. */
#ifndef DOWEL_VIEW_H
#define DOWEL_VIEW_H

#include <dowel/gmem.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_view;

enum {
    DOWEL_READONLY = 1,  /**< A copy; no lock. */
    DOWEL_WRITEONLY = 2, /**< Starts undefined, and is written back whole; no lock. */
    DOWEL_READWRITE = 3, /**< A copy that is written back whole, and locks exactly its bytes. */
    DOWEL_DIRECT = 4,    /**< With one of the above: the view may be the memory itself. */
    DOWEL_NOWAIT = 8,    /**< Likewise: fail rather than wait for another view. */
};

/**
 * Open a view. Thread-safe.
 *
 * A read-write view waits for the read-write views that overlap it. Until its release, other such
 * views, accumulates and atomics on its bytes wait.
 *
 * @param view  Set only on success; free with dowel_release().
 *
 * @retval -ERANGE      The range passes the end, or overflows.
 * @retval -EINVAL      NULL, or an unknown mode.
 * @retval -ENOMEM      There is no room for the copy.
 * @retval -EAGAIN      With DOWEL_NOWAIT: another view is in the way.
 * @retval -ENOLCK      This process holds too many read-write views.
 * @retval -EDEADLK     The calling thread obtained an overlapping read-write view.
 * @retval -ECONNRESET  A rank died holding the range, or while changing it.
 */
DOWEL_API int dowel_obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode,
                           struct dowel_view **view);

/** The view's bytes, valid until its release. A copy is 64 B-aligned. */
DOWEL_API void *dowel_view_data(struct dowel_view *view);

/** Write a view back unless it is read-only, unlock it and free it, even on error. Any thread. */
DOWEL_API int dowel_release(struct dowel_view *view);

#ifdef __cplusplus
}
#endif

#endif
