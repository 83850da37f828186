/*
 * Collectives. A team's come one at a time, in the same order and with the same sizes on all ranks.
 * Besides -EINVAL and -ERANGE for bad arguments, each can give these, after which every collective
 * call on the team fails in the same way:
 *
 *   -ECONNRESET  A rank of the team is dead.
 *   -EPROTO      Ranks made different calls.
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

/** Wait until every rank has called. Does not flush: see dowel_sync(). */
DOWEL_API int dowel_barrier(struct dowel_team *team);

/**
 * Arrive at a barrier, without waiting. Other collectives, and more such barriers, may follow
 * before it ends. It ends once every rank has started it, whether or not they call again.
 *
 * The two calls below are not collective, but they too must not run beside another on the team.
 */
DOWEL_API int dowel_barrier_start(struct dowel_team *team, struct dowel_request *request);

/** 0 if every rank has started that barrier, and -EAGAIN if not. */
DOWEL_API int dowel_barrier_test(struct dowel_team *team, struct dowel_request request);

/** Wait until every rank has started that barrier. */
DOWEL_API int dowel_barrier_wait(struct dowel_team *team, struct dowel_request request);

/** Copy root's len bytes to every other rank's buf. */
DOWEL_API int dowel_broadcast(struct dowel_team *team, void *buf, size_t len, int root);

/**
 * Combine all ranks' count elements, and give every rank the result. in may equal out.
 *
 * The order of the operations depends only on the length and the team's layout, so the bits are the
 * same on every rank and in every run.
 */
DOWEL_API int dowel_allreduce(struct dowel_team *team, const void *in, void *out, size_t count,
                              enum dowel_type type, enum dowel_op op);

/** As dowel_allreduce(), but only root gets the result. The others' out may be NULL. */
DOWEL_API int dowel_reduce(struct dowel_team *team, const void *in, void *out, size_t count,
                           enum dowel_type type, enum dowel_op op, int root);

/** Gather every rank's len bytes into out, in rank order. in may be the caller's place in out. */
DOWEL_API int dowel_allgather(struct dowel_team *team, const void *in, void *out, size_t len);

#ifdef __cplusplus
}
#endif

#endif
