/* A buffer with a block for each rank, as one run of bytes: the ranks' blocks, node by node.
 * Offsets wrap around, so that the blocks of any row of nodes are one range. */
#ifndef DW_COLL_TABLE_H
#define DW_COLL_TABLE_H

#include "coll/team.h"

struct dw_table {
    const struct dowel_team *team;
    char *base;
    size_t block; /* Not 0. */
    size_t stride;
};

/* Where a node's blocks begin. The count of nodes goes on past the last, as offsets do. */
size_t dw_table_start(const struct dw_table *table, int node);

/* The address of a range, or NULL if its bytes do not lie together. */
char *dw_table_find(const struct dw_table *table, size_t at, size_t len);

void dw_table_pack(const struct dw_table *table, size_t at, char *packed, size_t len);
void dw_table_unpack(const struct dw_table *table, size_t at, const char *packed, size_t len);

#endif
