/* Descriptors whose closing tells others that this process has ended. A forked child closes its
 * copies at once, so that it cannot hide that. */
#ifndef DW_BASE_VITAL_H
#define DW_BASE_VITAL_H

struct dw_vital {
    /* 0 if unused. Sequentially consistent: one thread fills a place, and one empties it. */
    _Atomic int fd;
};

/* Takes fd, even on failure. */
int dw_vital_keep(int fd, struct dw_vital **vital);

/* vital may be NULL. */
void dw_vital_close(struct dw_vital *vital);

#endif
