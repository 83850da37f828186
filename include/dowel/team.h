/* Joining a job. A team's collective calls come one at a time, in the same order on every rank. */
#ifndef DOWEL_TEAM_H
#define DOWEL_TEAM_H

#include <dowel/base.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dowel_pool;
struct dowel_team;

/**
 * Gather len bytes from every rank into all, in rank order, on every rank.
 *
 * Called only inside dowel_init(), on its thread. Returns 0 or a negative errno.
 */
typedef int dowel_allgather_fn(void *ctx, const void *mine, void *all, size_t len);

struct dowel_init_opts {
    size_t size;                   /**< sizeof(struct dowel_init_opts). */
    dowel_allgather_fn *allgather; /**< The program's own; NULL asks the launcher. */
    void *ctx;                     /**< Passed to allgather and idle. */
    int32_t rank;                  /**< With allgather: this process's rank. */
    int32_t nranks;                /**< With allgather: the number of ranks. */
    uint64_t timeout_ms;           /**< Wait for late ranks this long; 0 means 10 minutes. */
    /**
     * Unless NULL, called with ctx about once a millisecond by each thread that sleeps in a wait
     * for another rank, as MPI needs if a send is under way. It must not call Dowel.
     */
    void (*idle)(void *ctx);
};

/**
 * Join the job.
 *
 * Collective. Ranks find each other through opts->allgather, else PMIx, else PMI-1; with none of
 * these the process is a job of one rank. A process may join again after dowel_finalize(). A forked
 * child is not in its parent's job.
 *
 * A job that spans nodes loads libfabric, and has two threads in each rank until dowel_finalize().
 *
 * @param opts   Copied; NULL selects the defaults.
 * @param world  The team of all ranks. Set only on success; free with dowel_finalize().
 *
 * @retval -EINVAL        world is NULL; bad options; a bad DOWEL_* or launcher variable; or a
 *                        launcher started several tasks, and offers neither PMIx nor PMI-1.
 * @retval -E2BIG         opts sets a field newer than this library.
 * @retval -EPERM         The caller is a rank's child, and has inherited its launcher.
 * @retval -ENOENT        The launcher speaks PMIx, or the job spans nodes, and libpmix or libfabric
 *                        cannot be loaded.
 * @retval -ECONNREFUSED  The launcher's PMIx server cannot be reached.
 * @retval -EIO           PMIx failed, or opts->allgather returned a positive number.
 * @retval -ENODEV        No libfabric provider works on some host.
 * @retval -EHOSTUNREACH  Hosts cannot reach each other.
 * @retval -EADDRINUSE    The range of ports that was given is used up.
 * @retval -ENOTSUP       A node has more than 4,096 ranks.
 * @retval -ENOMEM        There is too little memory.
 * @retval -EMFILE        `ulimit -n` is too low.
 * @retval -EFBIG         `ulimit -f`, which also applies to shared memory, is too low.
 * @retval -EPROTO        The ranks run incompatible releases of Dowel.
 * @retval -ECONNRESET    A rank died or failed while starting.
 * @retval -ETIMEDOUT     A rank did not arrive in time.
 * @retval other          opts->allgather or a system call failed with that error.
 */
DOWEL_API int dowel_init(const struct dowel_init_opts *opts, struct dowel_team **world);

/**
 * Leave the job.
 *
 * Collective. It destroys the teams and global memories that remain, frees the job's pool, and ends
 * the job's threads. No other thread may be using any of them. The others take a rank that exits
 * without this call for dead.
 *
 * @param world  From dowel_init().
 *
 * @retval -EINVAL      world is NULL, or is another team.
 * @retval -EBUSY       A view is open on some rank; nothing was freed.
 * @retval -ECONNRESET  A rank is dead. The team is freed all the same.
 * @retval -EPROTO      Ranks made different collective calls. The team is freed all the same.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_finalize(struct dowel_team *world);

/**
 * Get the caller's rank in a team.
 *
 * It stays the same for the team's life. The call is thread-safe, and not collective.
 *
 * @return The rank, from 0 and below dowel_team_size(), or a negative errno.
 *
 * @retval -EINVAL  team is NULL.
 */
DOWEL_API int dowel_team_rank(const struct dowel_team *team);

/**
 * Get the number of ranks in a team.
 *
 * It stays the same for the team's life, even if a rank dies. The call is thread-safe, and not
 * collective.
 *
 * @return That number, which is at least 1, or a negative errno.
 *
 * @retval -EINVAL  team is NULL.
 */
DOWEL_API int dowel_team_size(const struct dowel_team *team);

/**
 * Tell which node a rank runs on.
 *
 * Two ranks share a node, and so memory, if their numbers are equal. A team's nodes are numbered
 * from 0, in the order of their first ranks. The call is thread-safe, and not collective.
 *
 * @param rank  A rank of the team.
 *
 * @return The node's number, or a negative errno.
 *
 * @retval -EINVAL  team is NULL, or rank is not the team's.
 */
DOWEL_API int dowel_team_node(const struct dowel_team *team, int rank);

/**
 * Split a team into one for each color.
 *
 * Collective; an error on one rank is an error on all. Different teams' collectives are
 * independent, and may run on different threads at once.
 *
 * @param color  Ranks with the same one share a new team. Negative to join none; *part is then
 *               NULL.
 * @param key    Ranks in the new team are in the order of their keys, and then of their old ranks.
 * @param part   Set only on success; free with dowel_team_destroy(). It may outlive team.
 *
 * @retval -EINVAL      team or part is NULL.
 * @retval -ENOMEM      There is no room for the new team's buffers.
 * @retval -EFBIG       They exceed `ulimit -f`, which also applies to shared memory.
 * @retval -ECONNRESET  A rank of the team is dead.
 * @retval -EPROTO      Ranks made different collective calls.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_team_split(struct dowel_team *team, int color, int key,
                               struct dowel_team **part);

/**
 * End a team from dowel_team_split().
 *
 * Collective. It also destroys the global memories on the team, but not the teams that were split
 * from it. No other thread may be using them. It first flushes those that are attached, and so
 * waits as dowel_flush() does.
 *
 * @retval -EINVAL      team is NULL, or is the world, which ends with dowel_finalize().
 * @retval -EBUSY       A view is open on some rank; nothing was freed.
 * @retval -ECONNRESET  A rank is dead. The team is freed all the same.
 * @retval -EPROTO      Ranks made different collective calls. The team is freed all the same.
 * @retval -EPERM       The caller is a forked child.
 */
DOWEL_API int dowel_team_destroy(struct dowel_team *team);

/**
 * Get the job's pool of transfer buffers.
 *
 * All teams of the job share it. Where the network needs pinned memory, a transfer from one of its
 * blocks needs no pin or copy of its own. Use it with dowel_pool_alloc() and dowel_pool_free(). The
 * pool and its blocks end at dowel_finalize().
 *
 * @return The pool; or NULL if team is NULL, or the caller is a forked child.
 */
DOWEL_API struct dowel_pool *dowel_team_pool(const struct dowel_team *team);

#ifdef __cplusplus
}
#endif

#endif
