/* Choosing, for each rank, one IP address at which the other hosts really reach it. */
#ifndef DW_JOB_DISCOVER_H
#define DW_JOB_DISCOVER_H

#include "job/job.h"
#include "net/ofi/interface.h"

/* Collective. err is this rank's result so far; if it is not 0, all ranks fail. */
int dw_job_discover(struct dw_job *job, int err, struct dw_interface *interface);

#endif
