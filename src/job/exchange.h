/* An allgather through the launcher that also carries each rank's error. */
#ifndef DW_JOB_EXCHANGE_H
#define DW_JOB_EXCHANGE_H

#include "job/job.h"

enum { DW_EXCHANGE_MAX = DW_BOOT_MAX_BYTES - sizeof(int32_t) };

/* Collective. Every rank fails if any brings an error, and learns the first one's reason. */
int dw_job_exchange(struct dw_job *job, int err, const void *mine, size_t len);

/* What a rank brought to the last one. It is aligned to 4. */
const void *dw_job_exchanged(const struct dw_job *job, int rank);

#endif
