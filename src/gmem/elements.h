#ifndef DW_GMEM_ELEMENTS_H
#define DW_GMEM_ELEMENTS_H

#include "gmem/gmem.h"

/* Refuse, before any byte changes, an update of a valid range whose elements are misplaced
 * (-EINVAL) or under a view of the calling thread's (-EDEADLK). The thread is enrolled. Gives 1
 * if the update must not be posted. */
int dw_elements_check(struct dowel_gmem *gmem, uint64_t offset, uint64_t len, enum dowel_type type);

#endif
