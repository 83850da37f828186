/* Who am I, and who else is there: a rank, a size, and an allgather that is good for start-up. */
#ifndef DW_BOOT_BOOT_H
#define DW_BOOT_BOOT_H

#include <dowel/team.h>

#include "os/wait.h"

/* The most that one allgather carries from each rank. */
enum { DW_BOOT_MAX_BYTES = 248 };

struct dw_launcher;

struct dw_boot {
    const char *name;
    int rank;
    int size;
    uint64_t deadline; /* dw_now() by which the other ranks must have come. */

    struct dw_idle_hook idle_hook;

    /* At most one of these two is set; a process that runs alone has neither. */
    const struct dw_launcher *launcher;
    dowel_allgather_fn *allgather;
    void *ctx;
};

int dw_boot_open(struct dw_boot *boot, const struct dowel_init_opts *opts);

/* If `all` starts a page it must own its last page too, since other pages may be mapped over it. */
int dw_boot_allgather(struct dw_boot *boot, const void *mine, void *all, size_t len);

/* orderly says that every rank is making this call. */
void dw_boot_close(struct dw_boot *boot, bool orderly);

#endif
