/* Which CPUs share a socket or a cache, as hwloc 2 tells. */
#ifndef DW_OS_TOPOLOGY_H
#define DW_OS_TOPOLOGY_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* A locality numbers a socket in its high half, and a last-level cache in its low. A half is zero
 * if it is unknown, or if there are several. */
#define DW_SOCKET_BITS 0xffff0000U

/* Fill in each CPU's locality. False without hwloc. Sets no message, and takes milliseconds. */
bool dw_topology_read(uint32_t localities[CPU_SETSIZE]);

/* What all of those CPUs have in common. */
uint32_t dw_locality_of(const uint32_t localities[CPU_SETSIZE], const cpu_set_t *cpus);

#endif
