/* Loading libfabric, and asking it what it can do. */
#ifndef DW_FABRIC_PROVIDER_H
#define DW_FABRIC_PROVIDER_H

#include "transport/fabric/abi.h"
#include "transport/fabric/interface.h"

/* Good once either of the next two has succeeded. */
extern struct dw_fi_api dw_fi;

/* With settings for a job of this size, unless libfabric is loaded already. */
int dw_providers_load(int nranks);

/* All that can serve a job of this size. Free the list with dw_fi.freeinfo(). */
int dw_providers_list(int nranks, struct dw_fi_info **list);

enum { DW_BEST_MERIT = 13 };

/* Higher is better, and 0 must not be used. */
int dw_provider_merit(const struct dw_fi_info *info, const struct dw_interface *interface);

#endif
