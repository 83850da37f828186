/* Parts that live on GPUs. Their latches and tables stay in shared memory. */
#ifndef DW_GMEM_DEVICES_H
#define DW_GMEM_DEVICES_H

#include <dowel/gmem.h>

#include "gpu/gpu.h"
#include "team/place.h"

struct dw_device_part {
    char *bytes; /* In this process; NULL if the part is the host's, or empty. */
    struct dowel_import *import;
};

struct dw_devices {
    struct dowel_gpu *gpu; /* NULL on a rank that meets no device. */
    void *context;         /* NULL on one that sets no flag. */
    void *own;
    struct dowel_export *offer;
    int nseats;
    struct dw_device_part parts[]; /* By seat. */
};

/* The context that a rank's options ask for, or NULL. */
int dw_devices_choose(const struct dowel_gmem_opts *opts, void **context);

/* Part of a collective call; it succeeds on all ranks or on none. Each site's order holds its
 * rank's flags. *created is NULL if no rank has any. */
int dw_devices_create(struct dowel_team *team, const struct dw_site *sites, void *context,
                      struct dw_devices **created);

/* These take NULL too. */

/* Close the others' parts, which every rank must do before any frees its own. */
void dw_devices_vacate(struct dw_devices *devices);

/* Part of a collective call: that, and a barrier. */
int dw_devices_vacate_together(struct dowel_team *team, struct dw_devices *devices);

/* If other ranks may still use this one's part, it stays for the life of the process. */
void dw_devices_destroy(struct dw_devices *devices, bool in_use);

#endif
