#include "share/file_maps.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "os/memfd.h"
#include "pool/backing.h"
#include "util/compiler.h"

/* Maps start and end at multiples of this. What lies past a file's end is not touched. */
#define GRAIN (64 * DW_MIB)

/* An eighth of the mappings that a process may usually have. */
enum { MOST_MAPS = 8192 };

static _Atomic size_t maps_in_process; /* Sequentially consistent, but only a count. */

static size_t len_of(const struct dw_file_map *map)
{
    return (size_t)(map->offsets.hi - map->offsets.lo);
}

static struct dw_file_map *find(const struct dw_file_maps *maps, dw_point lo, dw_point hi)
{
    struct dw_interval *found = NULL;

    while ((found = dw_interval_next(&maps->tree, lo, lo + 1, found)) && found->hi < hi)
        continue;
    return found ? DW_CONTAINER(found, struct dw_file_map, offsets) : NULL;
}

static struct dw_file_map *add(struct dw_file_maps *maps, int fd, dw_point lo, dw_point hi,
                               bool writable)
{
    const uint64_t start = dw_round_down((uint64_t)lo, GRAIN);
    const size_t len = dw_round_up((uint64_t)hi, GRAIN) - start;
    struct dw_file_map *const map = maps_in_process < MOST_MAPS ? calloc(1, sizeof(*map)) : NULL;

    if (!map)
        return NULL;
    map->base = dw_segment_map(fd, start, len, writable, NULL);
    if (map->base == MAP_FAILED) {
        free(map);
        return NULL;
    }
    /* A child would keep the file alive, and a core dump would fill its holes. */
    madvise(map->base, len, MADV_DONTFORK);
    madvise(map->base, len, MADV_DONTDUMP);
    lo -= (uint64_t)lo - start;
    dw_interval_insert(&maps->tree, &map->offsets, lo, lo + len);
    maps_in_process++;
    return map;
}

struct dw_file_map *dw_file_map_acquire(struct dw_file_maps *maps, int fd, uint64_t offset,
                                        uint64_t len, bool writable, char **bytes)
{
    struct stat file;

    if (len > UINT64_MAX - offset || !dw_backing_is_safe(fd, offset + len) || fstat(fd, &file))
        return NULL;

    /* All memfds that are safe lie on one device. */
    const dw_point lo = dw_point_at(2 * file.st_ino + writable, offset);

    pthread_mutex_lock(&maps->lock);

    struct dw_file_map *map = find(maps, lo, lo + len);

    if (map || (map = add(maps, fd, lo, lo + len, writable))) {
        map->users++;
        *bytes = map->base + (size_t)(lo - map->offsets.lo);
    }
    pthread_mutex_unlock(&maps->lock);
    return map;
}

void dw_file_map_release(struct dw_file_maps *maps, struct dw_file_map *map)
{
    pthread_mutex_lock(&maps->lock);

    const bool last = !--map->users;

    if (last)
        dw_interval_remove(&maps->tree, &map->offsets);
    pthread_mutex_unlock(&maps->lock);
    if (!last)
        return;
    munmap(map->base, len_of(map));
    maps_in_process--;
    free(map);
}
