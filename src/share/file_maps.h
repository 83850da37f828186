/* A reader's mappings of one owner's memfds. Each is wide, and so serves many shares. */
#ifndef DW_SHARE_FILE_MAPS_H
#define DW_SHARE_FILE_MAPS_H

#include <pthread.h>
#include <stdbool.h>

#include "util/interval_tree.h"

struct dw_file_maps {
    pthread_mutex_t lock;         /* Guards the tree, and its maps' users. */
    struct dw_interval_tree tree; /* By file and rights, and then by offset. */
};

struct dw_file_map {
    struct dw_interval offsets;
    char *base;
    size_t users;
};

/* One that has the range, whose address is given. NULL, with no message, if touching it could raise
 * SIGBUS or there is no room. The caller keeps fd. */
struct dw_file_map *dw_file_map_acquire(struct dw_file_maps *maps, int fd, uint64_t offset,
                                        uint64_t len, bool writable, char **bytes);
void dw_file_map_release(struct dw_file_maps *maps, struct dw_file_map *map);

#endif
