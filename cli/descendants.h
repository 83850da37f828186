#ifndef CLI_DESCENDANTS_H
#define CLI_DESCENDANTS_H

/* Kill and reap every descendant. The caller is a subreaper, so orphans become its children. */
void kill_descendants(void);

#endif
