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
 * Join the job. Collective.
 *
 * Ranks find each other through opts->allgather, else PMIx, else PMI-1; with none of these the
 * process is a job of one rank. A process may join again after dowel_finalize(). A forked child
 * must not use its parent's team, nor anything created on it.
 *
 * @param opts   Copied; NULL selects the defaults.
 * @param world  Set only on success; free with dowel_finalize().
 *
 * @retval -EINVAL      Bad options, or a bad DOWEL_* or launcher variable.
 * @retval -E2BIG       opts sets a field newer than this library.
 * @retval -ENOENT      The launcher speaks PMIx, or the job spans nodes, and libpmix or
 *                      libfabric cannot be loaded.
 * @retval -ENODEV      No libfabric provider works on some host.
 * @retval -EHOSTUNREACH  Hosts cannot reach each other.
 * @retval -ENOTSUP     A node has more than 4,096 ranks.
 * @retval -EPROTO      The ranks run incompatible releases of Dowel.
 * @retval -ECONNRESET  A rank died or failed while starting.
 * @retval -ETIMEDOUT   A rank did not arrive in time.
 */
DOWEL_API int dowel_init(const struct dowel_init_opts *opts, struct dowel_team **world);

/**
 * Leave the job, and destroy the teams and global memories that remain in it. Collective.
 *
 * @retval -EBUSY       A view is open on some rank; nothing was freed.
 * @retval -ECONNRESET  A rank is dead. The team is freed all the same.
 * @retval -EPROTO      Ranks made different collective calls. The team is freed all the same.
 */
DOWEL_API int dowel_finalize(struct dowel_team *world);

/** The caller's rank, from 0; -EINVAL for NULL. */
DOWEL_API int dowel_team_rank(const struct dowel_team *team);

/** The number of ranks; -EINVAL for NULL. */
DOWEL_API int dowel_team_size(const struct dowel_team *team);

/**
 * Split a team into one for each color. Collective. Different teams' collectives are independent,
 * and may run on different threads at once.
 *
 * @param color  Negative to join none; *part is then NULL.
 * @param key    Ranks in the new team are in the order of their keys, and then of their old ranks.
 * @param part   Set only on success; free with dowel_team_destroy(). It may outlive team.
 */
DOWEL_API int dowel_team_split(struct dowel_team *team, int color, int key,
                               struct dowel_team **part);

/**
 * End a team from dowel_team_split(), and the global memories on it. Collective. The errors are
 * those of dowel_finalize().
 */
DOWEL_API int dowel_team_destroy(struct dowel_team *team);

/** A pool for transfer buffers, shared by all teams of the job. Its blocks end at dowel_finalize().
 */
DOWEL_API struct dowel_pool *dowel_team_pool(const struct dowel_team *team);

#ifdef __cplusplus
}
#endif

#endif
