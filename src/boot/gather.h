/* An allgather through a launcher's keys and values. */
#ifndef DW_BOOT_GATHER_H
#define DW_BOOT_GATHER_H

#include "boot/boot.h"

/* key is new to the job, and the same on every rank. The caller serialises the launcher's calls. */
int dw_launcher_gather(const struct dw_boot *boot, const char *key, const void *mine, void *all,
                       size_t len);

#endif
