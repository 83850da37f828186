#include "os/topology.h"

#include "os/load.h"
#include "util/compiler.h"
#include "util/error.h"

/* The part of hwloc 2's ABI that is used. */
enum { HWLOC_PACKAGE = 1, HWLOC_PU = 3, HWLOC_L1 = 4, HWLOC_L5 = 8 };
enum { HWLOC_INCLUDE_DISALLOWED = 1, HWLOC_DONT_CHANGE_BINDING = 64 };

struct hwloc_topology;

/* Only its beginning. */
struct hwloc_obj {
    int type;
    char *subtype;
    unsigned os_index;
    char *name;
    uint64_t total_memory;
    void *attr;
    int depth;
    unsigned logical_index;
    struct hwloc_obj *next_cousin;
    struct hwloc_obj *prev_cousin;
    struct hwloc_obj *parent;
};

struct hwloc {
    int (*init)(struct hwloc_topology **topology);
    int (*set_flags)(struct hwloc_topology *topology, unsigned long flags);
    int (*load)(struct hwloc_topology *topology);
    int (*type_depth)(struct hwloc_topology *topology, int type);
    struct hwloc_obj *(*object)(struct hwloc_topology *topology, int depth, unsigned index);
    void (*destroy)(struct hwloc_topology *topology);
};

static bool load_hwloc(struct hwloc *hwloc)
{
    const struct dw_symbol symbols[] = {
        {"hwloc_topology_init", &hwloc->init},      {"hwloc_topology_set_flags", &hwloc->set_flags},
        {"hwloc_topology_load", &hwloc->load},      {"hwloc_get_type_depth", &hwloc->type_depth},
        {"hwloc_get_obj_by_depth", &hwloc->object}, {"hwloc_topology_destroy", &hwloc->destroy},
    };
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    const int err = dw_load("libhwloc.so.15", symbols, DW_COUNT(symbols));

    dw_error_swap(own_error);
    return !err;
}

static uint32_t locality_of_cpu(const struct hwloc_obj *cpu)
{
    uint32_t socket = 0;
    uint32_t cache = 0;

    for (const struct hwloc_obj *above = cpu->parent; above; above = above->parent) {
        if (above->type == HWLOC_PACKAGE)
            socket = above->logical_index + 1;
        else if (above->type >= HWLOC_L1 && above->type <= HWLOC_L5)
            cache = above->logical_index + 1;
    }
    return socket << 16 | (cache & ~DW_SOCKET_BITS);
}

bool dw_topology_read(uint32_t localities[CPU_SETSIZE])
{
    struct hwloc hwloc;
    struct hwloc_topology *topology;

    if (!load_hwloc(&hwloc) || hwloc.init(&topology))
        return false;

    /* Other ranks may be in cgroups with other CPUs. An early hwloc 2 lacks the second flag, and
     * may bind this thread elsewhere for a moment. */
    if (hwloc.set_flags(topology, HWLOC_INCLUDE_DISALLOWED | HWLOC_DONT_CHANGE_BINDING))
        hwloc.set_flags(topology, HWLOC_INCLUDE_DISALLOWED);

    const bool loaded = !hwloc.load(topology);

    for (const struct hwloc_obj *cpu =
             loaded ? hwloc.object(topology, hwloc.type_depth(topology, HWLOC_PU), 0) : NULL;
         cpu; cpu = cpu->next_cousin)
        if (cpu->os_index < CPU_SETSIZE)
            localities[cpu->os_index] = locality_of_cpu(cpu);
    hwloc.destroy(topology);
    return loaded;
}

uint32_t dw_locality_of(const uint32_t localities[CPU_SETSIZE], const cpu_set_t *cpus)
{
    uint32_t in_all = UINT32_MAX;
    uint32_t in_any = 0;

    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, cpus)) {
            in_all &= localities[cpu];
            in_any |= localities[cpu];
        }
    }
    if ((in_all ^ in_any) & DW_SOCKET_BITS)
        return 0;
    return in_all == in_any ? in_all : in_all & DW_SOCKET_BITS;
}
