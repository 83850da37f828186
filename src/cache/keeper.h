/* What keeps idle pins and is no cache: a pool. Both callbacks run with no lock held. */
#ifndef DW_CACHE_KEEPER_H
#define DW_CACHE_KEEPER_H

#include "util/list.h"

struct dw_idle_need;
struct dw_shortage;

/* A place in the registry, whose lock guards it. */
struct dw_registered {
    struct dw_link link;
    size_t visitors;
};

struct dw_keeper {
    struct dw_registered registered;
    /* Unpin what exceeds the budget (idle.h). */
    void (*shed)(struct dw_keeper *keeper, const struct dw_idle_need *need);
    /* Unpin what is idle, if that may help. Returns whether it did. */
    bool (*make_room)(struct dw_keeper *keeper, struct dw_shortage *shortage);
};

#endif
