/*
 * A PE that has begun to finalize has left the program, but is not dead. This ends a job whose
 * other PEs wait for it in vain, and never one that could go on.
 */
#ifndef DWS_STALL_H
#define DWS_STALL_H

#include "team.h"

/* In dws_control.collective, below the team's id. */
enum { DWS_CALL_BITS = 24 };

/* Waits until ready says yes. Unless it is NULL, check is called now and then in a long wait, and
 * may end the thread. */
void dws_wait_for(const char *call, dowel_ready_fn *ready, void (*check)(const char *, void *),
                  void *ctx);
bool dws_has_left(int pe);

void dws_leave(const char *call);
/* The watcher calls it at each of its ticks, and dws_stall_close() follows the last. */
void dws_stall_check(void);
void dws_stall_close(void);

DWS_INLINE uint64_t dws_collective_name(const struct dws_group *group)
{
    return group->id << DWS_CALL_BITS | group->calls % (1U << DWS_CALL_BITS);
}

/* Begins a collective on a team, and returns Dowel's. */
DWS_INLINE struct dowel_team *dws_enter(struct dws_group *group)
{
    group->calls++;
    __atomic_store_n(&dws.own->collective, (int64_t)dws_collective_name(group), __ATOMIC_RELAXED);
    return group->team;
}

#endif
