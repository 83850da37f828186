/* What DOWEL_STATS reports at the end of a job. */
#ifndef DW_JOB_STATS_H
#define DW_JOB_STATS_H

#include "util/stats.h"

struct dw_net;

/* Reads the variable. */
int dw_stats_open(struct dw_stats *stats);

/* net is NULL on one node. */
void dw_stats_print(const struct dw_stats *stats, int rank, struct dw_net *net);

#endif
