#ifndef DW_CACHE_HMM_H
#define DW_CACHE_HMM_H

#include <stdbool.h>

/* Whether an NVIDIA GPU may come to use this process's ordinary memory, through the driver's HMM,
 * which refuses any mapping that a userfaultfd watches. */
bool dw_hmm_possible(void);

#endif
