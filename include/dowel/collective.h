/*
 * Collectives. A team's come one at a time, in the same order and with the same sizes on all ranks.
 * After -ECONNRESET or -EPROTO, the output is undefined, and every collective call on the team
 * fails in the same way. If only some ranks pass a bad argument, the team fails with -EPROTO.
 *
 * @retval -EINVAL      team is NULL.
 * @retval -ECONNRESET  A rank of the team is dead.
 * @retval -EPROTO      Ranks made different calls.
 * @retval -EPERM       The caller is a forked child.
 */
#ifndef DOWEL_COLLECTIVE_H
#define DOWEL_COLLECTIVE_H

#include <dowel/team.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Min and max are not for complex numbers, and pass a NaN on. The last three are for integers. */
enum dowel_op {
    DOWEL_SUM = 1,
    DOWEL_PRODUCT,
    DOWEL_MIN,
    DOWEL_MAX,
    DOWEL_AND,
    DOWEL_OR,
    DOWEL_XOR,
};

/**
 * Wait until every rank of a team has called.
 *
 * It does not flush, so a put or an accumulate to another node may still be under way afterwards.
 * dowel_sync() does both.
 */
DOWEL_API int dowel_barrier(struct dowel_team *team);

/**
 * Arrive at a barrier, without waiting.
 *
 * Other collectives, and more such barriers, may follow before it ends. It ends once every rank has
 * started it, whether or not they call again. It does not flush.
 *
 * @param request  Set only on success, for dowel_barrier_test() or dowel_barrier_wait(). It needs
 *                 no freeing.
 *
 * @retval -EINVAL  request is NULL.
 */
DOWEL_API int dowel_barrier_start(struct dowel_team *team, struct dowel_request *request);

/**
 * Tell whether a non-blocking barrier has ended.
 *
 * It never waits. It is not collective, but must not run beside another call on the team.
 *
 * @param request  From dowel_barrier_start() on this team. It may be tested any number of times.
 *
 * @retval 0        Every rank has started that barrier.
 * @retval -EAGAIN  Some rank has not started it yet, or the news is on its way from another node.
 * @retval -EINVAL  The team never issued this request.
 */
DOWEL_API int dowel_barrier_test(struct dowel_team *team, struct dowel_request request);

/**
 * Wait for the end of a non-blocking barrier.
 *
 * It returns once every rank has started that barrier. It is not collective, but must not run
 * beside another call on the team.
 *
 * @param request  From dowel_barrier_start() on this team.
 *
 * @retval -EINVAL  The team never issued this request.
 */
DOWEL_API int dowel_barrier_wait(struct dowel_team *team, struct dowel_request request);

/**
 * Copy one rank's bytes to every other rank.
 *
 * The root may return before the others have called, and may then reuse its buffer.
 *
 * @param buf   len bytes, of any alignment: read on the root, and written on the others.
 * @param root  The rank that has the data.
 *
 * @retval -EINVAL  root is not a rank of the team, or buf is NULL and len is not 0.
 * @retval -ERANGE  len exceeds PTRDIFF_MAX.
 */
DOWEL_API int dowel_broadcast(struct dowel_team *team, void *buf, size_t len, int root);

/**
 * Combine all ranks' elements, and give every rank the result.
 *
 * Element i of out becomes op over element i of every rank's in. The order of the operations
 * depends only on the length and the team's layout, so the bits are the same on every rank and in
 * every run.
 *
 * @param in   count elements of type. It may equal out, but not otherwise overlap it.
 * @param out  Room for as many.
 *
 * @retval -EINVAL  A buffer is NULL or they overlap, type or op is unknown, or op is not for that
 *                  type.
 * @retval -ERANGE  The elements exceed PTRDIFF_MAX bytes.
 */
DOWEL_API int dowel_allreduce(struct dowel_team *team, const void *in, void *out, size_t count,
                              enum dowel_type type, enum dowel_op op);

/**
 * Combine all ranks' elements, and give one rank the result.
 *
 * Element i of the root's out becomes op over element i of every rank's in, with the same bits as
 * from dowel_allreduce(). The other ranks may return before the root has called.
 *
 * @param in    count elements of type. It may equal out, but not otherwise overlap it.
 * @param out   On the root, room for as many. On the others it is not used, and may be NULL.
 * @param root  The rank that gets the result.
 *
 * @retval -EINVAL  root is not a rank of the team, a buffer is NULL or they overlap, type or op is
 *                  unknown, or op is not for that type.
 * @retval -ERANGE  The elements exceed PTRDIFF_MAX bytes.
 */
DOWEL_API int dowel_reduce(struct dowel_team *team, const void *in, void *out, size_t count,
                           enum dowel_type type, enum dowel_op op, int root);

/**
 * Give every rank the bytes of all ranks.
 *
 * Each rank gives the same number, and rank r's land at out + r * len.
 *
 * @param in   This rank's len bytes. It may be the caller's own place in out.
 * @param out  Room for len bytes from each rank of the team.
 *
 * @retval -EINVAL  A buffer is NULL, or in overlaps out elsewhere than at the caller's place.
 * @retval -ERANGE  All ranks' bytes together exceed PTRDIFF_MAX.
 */
DOWEL_API int dowel_allgather(struct dowel_team *team, const void *in, void *out, size_t len);

/**
 * Give every rank the bytes of all ranks, where their lengths differ.
 *
 * The ranks' bytes land in out one after another, in rank order, with no gaps.
 *
 * @param in    This rank's bytes. It may be the caller's own place in out.
 * @param lens  Each rank's length, which may be 0. All ranks give the same list.
 *
 * @retval -EINVAL  lens or a buffer is NULL, or in overlaps out elsewhere than at the caller's
 *                  place.
 * @retval -ERANGE  All ranks' bytes together exceed PTRDIFF_MAX.
 */
DOWEL_API int dowel_allgatherv(struct dowel_team *team, const void *in, void *out,
                               const size_t *lens);

/**
 * Send every rank a block of its own, and receive one from each.
 *
 * The len bytes at in + r * len go to rank r, and those from rank r land at out + r * len.
 *
 * @param in   A block for each rank of the team. It must not overlap out.
 * @param out  Room for as many.
 *
 * @retval -EINVAL  A buffer is NULL, or they overlap.
 * @retval -ERANGE  The blocks together exceed PTRDIFF_MAX bytes.
 */
DOWEL_API int dowel_alltoall(struct dowel_team *team, const void *in, void *out, size_t len);

#ifdef __cplusplus
}
#endif

#endif
