/* The tables of a team and of a job that have an entry for every rank. Across nodes, each rank
 * builds its own while it starts, and then gives it up for the one copy that its node keeps, in the
 * heap of the team's first rank there. */
#ifndef DW_JOB_TABLES_H
#define DW_JOB_TABLES_H

#include "job/job.h"

/* Take a zeroed block of this rank's heap. The caller drops it, even after a failure. */
int dw_job_reserve_block(struct dw_job *job, uint64_t len, struct dw_block *block);
int dw_job_map_block(struct dw_job *job, int node_rank, struct dw_block block, char **base);

/* In a node's first rank, set the team's table_block. The team has its hierarchy. */
int dw_team_reserve_table(struct dowel_team *team);

/* Move the members and the nodes' lists to the block of this node's first rank. The team's port is
 * not yet open. */
int dw_team_share_table(struct dowel_team *team, struct dw_block block);

/* Make and map the job's tables, as the first use of the heaps. They are ready once every rank of
 * the node is known to have succeeded. The network's addresses come first. */
int dw_job_reserve_tables(struct dw_job *job);

/* Move the layout and the world's table there, before the network starts. */
void dw_job_share_tables(struct dw_job *job, struct dowel_team *world);

/* Close the layout, wherever its lists are. */
void dw_job_close_layout(struct dw_job *job);

#endif
