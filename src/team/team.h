#ifndef DW_TEAM_TEAM_H
#define DW_TEAM_TEAM_H

#include <dowel/team.h>

#include "boot/boot.h"
#include "simd/simd.h"
#include "transport/shm/arenas.h"
#include "transport/shm/cells.h"
#include "transport/shm/heap.h"
#include "transport/shm/node.h"

/* What a collective step is for. Ranks that disagree get -EPROTO. */
enum dw_topic {
    DW_TOPIC_BARRIER,
    DW_TOPIC_INIT,
    DW_TOPIC_FINALIZE,
    DW_TOPIC_CREATE,
    DW_TOPIC_RESIZE,
    DW_TOPIC_DESTROY,
};

/* The topic of a step that concerns one tenant. */
static inline uint64_t dw_topic_of(enum dw_topic topic, uint64_t tenant)
{
    return tenant << 8 | topic;
}

/* Something that lives on a team, and that dowel_finalize() must therefore end. */
struct dw_tenant {
    struct dw_tenant *next;
    struct dw_tenant **link;
    /* 0, or -EBUSY with a message. */
    int (*check_idle)(struct dw_tenant *tenant);
    /* Free it, with no word to the other ranks. Calls dw_team_dismiss(). */
    void (*evict)(struct dw_tenant *tenant);
};

struct dowel_team {
    struct dw_node node;
    const struct dw_kernels *kernels;
    struct dw_cells cells;

    /* Used only inside collective calls. */
    struct dw_boot boot;
    struct dw_heap heap;
    struct dw_arenas arenas;
    struct dw_tenant *tenants;
    uint64_t tenants_ever; /* Equal on all ranks, so it names the next tenant. */
};

/* Whether this process may make collective calls on team, which may be NULL. */
int dw_team_check(const struct dowel_team *team);

void dw_team_admit(struct dowel_team *team, struct dw_tenant *tenant);
void dw_team_dismiss(struct dw_tenant *tenant);

#endif
