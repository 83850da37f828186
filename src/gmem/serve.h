/* The updates that an owner applies for other nodes, with the code of local ones. */
#ifndef DW_GMEM_SERVE_H
#define DW_GMEM_SERVE_H

#include "gmem/parcel.h"

/* -EAGAIN if a view stopped it, and then bounce says where. */
int dw_accumulate_delivered(struct dowel_gmem *gmem, const struct dw_delivery *delivery,
                            struct dw_bounce *bounce);

/* -EAGAIN if a view is in the way, and -EPROTO, with no message, for an order that is not valid. */
int dw_atomic_delivered(const struct dowel_gmem *gmem, const struct dw_atomic_order *order,
                        int64_t *before);

#endif
