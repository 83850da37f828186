#ifndef CLI_SWEEP_H
#define CLI_SWEEP_H

/* Kill and reap every descendant. The caller is a subreaper, so orphans become its children. */
void sweep_descendants(void);

#endif
