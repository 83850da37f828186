/* Loading libfabric, and asking it what it can do. */
#ifndef DW_NET_OFI_PROVIDER_H
#define DW_NET_OFI_PROVIDER_H

#include <stdbool.h>

#include "domain/fabric_abi.h"

/* Good once either of the next two has succeeded. */
extern struct dw_fi_api dw_fi;

int dw_providers_load(void);

/* All that can serve a job of this size. Free the list with dw_fi.freeinfo(). */
int dw_providers_list(int nranks, struct dw_fi_info **list);

/* How many receives rxm posts over verbs for all peers together, in a job of this size. */
int dw_shared_receives(int nranks);

/* Whether this host has an RDMA card whose link is up, whatever libfabric offers; and its name. */
bool dw_active_card(char *name, size_t len);

#endif
