/* Parts that live on GPUs. Their latches and tables stay in shared memory. */
#ifndef DW_GMEM_PART_DEVICE_H
#define DW_GMEM_PART_DEVICE_H

#include <dowel/gmem.h>

#include "gpu/proxy.h"
#include "job/alloc.h"

struct dw_device_part {
    char *bytes; /* In this process; NULL if the part is the host's, or empty. */
    struct dowel_import *import;
    struct dw_proxy *proxy; /* In its place, if the part cannot be opened here. */
};

struct dw_devices {
    struct dowel_gpu *gpu; /* NULL on a rank that meets no device, or can use none. */
    void *context;         /* NULL on one that sets no flag. */
    void *own;
    struct dowel_export *offer;
    bool *on_device; /* By rank. */
    bool any_near;   /* Among the parts on devices. */
    int local_size;
    struct dw_device_part parts[]; /* By local rank. */
};

/* The context that a rank's options ask for, or NULL. */
int dw_devices_choose(const struct dowel_gmem_opts *opts, void **context);

/* Part of a collective call; it succeeds on all ranks or on none. Each placement's order holds its
 * rank's flags. *created is NULL if no rank has any. */
int dw_devices_create(struct dowel_team *team, const struct dw_placement *placements, void *context,
                      struct dw_devices **created);

/* For an attached memory, on a rank that has a context. Its own part is the only near one, and is
 * the host's if bytes is NULL. The others reach it through this process. */
int dw_devices_attach(struct dowel_team *team, void *context, char *bytes,
                      struct dw_devices **created);

/* These take NULL too. */

/* Close the others' parts, which every rank must do before any frees its own. */
void dw_devices_detach(struct dw_devices *devices);

/* Part of a collective call: that, and a barrier. */
int dw_devices_detach_together(struct dowel_team *team, struct dw_devices *devices);

/* If other ranks may still use this one's part, it stays for the life of the process. */
void dw_devices_destroy(struct dw_devices *devices, bool in_use);

#endif
