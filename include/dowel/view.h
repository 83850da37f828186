/* Views: a range of global memory as an ordinary buffer. All calls are thread-safe. */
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
 * Open a view of a range of global memory.
 *
 * dowel_view_data() then gives its bytes. A read-write view waits for the read-write views that
 * overlap it. Until its release, other such views, accumulates and atomics on its bytes wait; get
 * and put do not. Take several in one order, since cycles between threads are not detected.
 *
 * @param offset  Where the range starts. Its len bytes may span owners.
 * @param mode    DOWEL_READONLY, DOWEL_WRITEONLY or DOWEL_READWRITE, with or without DOWEL_DIRECT
 *                and DOWEL_NOWAIT.
 * @param view    Set only on success; free with dowel_release().
 *
 * @retval -ERANGE      The range passes the end, or overflows.
 * @retval -EINVAL      gmem or view is NULL, the mode is unknown, or it is DOWEL_READWRITE and this
 *                      rank gave the memory DOWEL_GMEM_NO_LOCKS.
 * @retval -ENOTSUP     The mode is DOWEL_READWRITE, and the memory is a share.
 * @retval -EACCES      The memory is a share, and the mode is beyond its rights.
 * @retval -ESTALE      The memory is from dowel_open(), and its owner has destroyed it.
 * @retval -ENOMEM      There is no room for the copy.
 * @retval -EAGAIN      With DOWEL_NOWAIT: another view is in the way.
 * @retval -ENOLCK      This process holds too many read-write views.
 * @retval -EDEADLK     The calling thread obtained an overlapping read-write view.
 * @retval -ECONNRESET  A rank died holding the range or while changing it, or its owner on another
 *                      node is dead.
 * @retval -EIO         The GPU's driver failed.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode,
                           struct dowel_view **view);

/**
 * Get the bytes of a view.
 *
 * They are a copy, which is 64 B-aligned, or with DOWEL_DIRECT perhaps the memory itself. They are
 * valid until the view's release.
 *
 * @return The first byte; or NULL if view is NULL.
 */
DOWEL_API void *dowel_view_data(struct dowel_view *view);

/**
 * Close a view.
 *
 * It writes the view back whole unless it is read-only, unlocks it, and frees it, even on error.
 * Any thread may. As with a put, the bytes may reach another node after the return; dowel_flush()
 * waits for them.
 *
 * @retval -EINVAL      view is NULL, or is seen to have been released already.
 * @retval -ECONNRESET  An owner on another node is dead, or took this rank for dead.
 * @retval -ENOMEM      There is no room for a message.
 * @retval -EIO         The GPU's driver failed.
 * @retval -EPERM       The caller is a forked child; nothing was written.
 */
DOWEL_API int dowel_release(struct dowel_view *view);

#ifdef __cplusplus
}
#endif

#endif
