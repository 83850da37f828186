/* How much more memory this process can take before the kernel kills somebody. */
#ifndef DW_BASE_ROOM_H
#define DW_BASE_ROOM_H

#include <stdint.h>

enum { DW_ROOM_LIMITS = 5 };

#define DW_ROOM_MACHINE UINT64_MAX

struct dw_limit {
    uint64_t id; /* Equal for processes under one limit: DW_ROOM_MACHINE, a cgroup, 0 if unused. */
    uint64_t left;
};

/* The machine, and the tightest of the cgroups above the process. */
struct dw_room {
    struct dw_limit limits[DW_ROOM_LIMITS];
};

/* proc is where procfs is mounted. What cannot be read is taken to be no limit. */
void dw_room_measure(const char *proc, struct dw_room *room);

#endif
