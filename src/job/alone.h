/* What global memories need of a job, for a process that is in none. There is no launcher, no
 * shared memory and no collective. */
#ifndef DW_JOB_ALONE_H
#define DW_JOB_ALONE_H

#include "job/job.h"

/* Gives the team whose only rank is this process. The caller sets its network, and the job's. */
int dw_alone_open(struct dowel_team **opened);

/* It also ends that network, if there is one. */
void dw_alone_close(struct dowel_team *team);

/* A team whose only rank is a peer of that network, and in which this process has rank -1. NULL if
 * memory is short. Freed with free(). */
struct dowel_team *dw_alone_peer_team(const struct dowel_team *own, int peer);

#endif
