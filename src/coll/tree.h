/* A tree over a team's ranks on one node. They are one group, which is divided into subgroups, and
 * so on down to single ranks. A group's first rank is its head, and the parent of the heads of its
 * other subgroups. Local rank 0 is the top. Each rank keeps only the groups that it is in. */
#ifndef DW_COLL_TREE_H
#define DW_COLL_TREE_H

#include <stdint.h>

enum {
    /* The most subgroups in a group. Up to this many ranks need no tree, and all read each other.
     */
    DW_RADIX = 8,
    /* Enough for 4,096 sockets, 4,096 caches in one of them, and 4,096 ranks on one of those. */
    DW_TREE_DEPTH = 12,
};

struct dw_group {
    uint16_t size;
    uint16_t nsubgroups;
    uint16_t heads[DW_RADIX]; /* Of its subgroups, as local ranks. */
};

struct dw_tree {
    int depth;
    /* From all ranks down. The one at `depth` is this rank alone. */
    struct dw_group groups[DW_TREE_DEPTH + 1];
    int parent;  /* -1 at the top. */
    int subtree; /* How many ranks are under this one, with itself. */
    int nchildren;
    const uint16_t *children; /* Those of the smallest group first. */
    uint16_t child_storage[DW_TREE_DEPTH * (DW_RADIX - 1)];
};

struct dowel_team;

/* Build both of a team's trees, from its local ranks and their localities. */
void dw_trees_build(struct dowel_team *team);

/* Part of the world's first call: agree on its localities and on whether it is crowded, and build
 * its trees anew. */
int dw_world_locate(struct dowel_team *world);

#endif
