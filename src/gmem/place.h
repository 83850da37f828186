/* Finding, reserving and mapping the parts of a global memory, on all ranks or on none. */
#ifndef DW_GMEM_PLACE_H
#define DW_GMEM_PLACE_H

#include "gmem/gmem.h"

struct dw_placement {
    struct dw_part *parts;
    struct dw_block block; /* This rank's. */
};

/* Collective. err is this rank's result so far. The new block may share bytes with old, which stay
 * as they are; if there is no old, the block is zeroed before any rank returns. */
int dw_place(struct dowel_team *team, uint64_t topic, int err, uint64_t local_size,
             const struct dw_block *old, struct dw_placement *placement);

/* Zero this rank's part and its locks. */
void dw_placement_zero(struct dowel_team *team, const struct dw_placement *placement);

/* Unmap the parts, and free the block except for the bytes that it shares with kept. */
void dw_placement_free(struct dowel_team *team, const struct dw_placement *placement,
                       struct dw_block kept);

#endif
