/* Close-on-fork descriptors, whose closing tells others that this process has ended. A forked child
 * closes its copies at once, so that it cannot hide that. */
#ifndef DW_OS_CLOFORK_H
#define DW_OS_CLOFORK_H

struct dw_clofork {
    /* 0 if unused. Sequentially consistent: one thread fills an entry, and one empties it. */
    _Atomic int fd;
};

/* Takes fd, even on failure. */
int dw_clofork_keep(int fd, struct dw_clofork **clofork);

/* Give the descriptor back, still open. */
int dw_clofork_release(struct dw_clofork *clofork);

/* clofork may be NULL. */
void dw_clofork_close(struct dw_clofork *clofork);

#endif
