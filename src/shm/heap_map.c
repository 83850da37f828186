#include "shm/heap_map.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "os/memfd.h"
#include "util/error.h"

#define SMALLEST (16 * DW_MIB)
/* A larger idle mapping would hold on to too many page tables. */
#define LARGEST_KEPT (64 * DW_MIB)
/* Preferred addresses start at random between 2 and 3 of these, where Linux maps nothing unasked.
 */
#define SPAN ((uint64_t)1 << 44)

struct dw_heap_map {
    struct dw_heap_map *next;
    struct dw_block range;
    char *base;
    size_t users;
};

int dw_heap_maps_init(struct dw_heap_maps *maps, const struct dw_node *node)
{
    maps->node = node;
    maps->of_rank = calloc((size_t)node->size, sizeof(struct dw_heap_map *));
    return maps->of_rank ? 0 : dw_fail_alloc("the list of mappings");
}

static void close_map(struct dw_heap_map **link)
{
    struct dw_heap_map *const map = *link;

    *link = map->next;
    munmap(map->base, map->range.len);
    free(map);
}

void dw_heap_maps_destroy(struct dw_heap_maps *maps)
{
    for (int rank = 0; maps->of_rank && rank < maps->node->size; rank++)
        while (maps->of_rank[rank])
            close_map(&maps->of_rank[rank]);
    free(maps->of_rank);
}

/* A heap is mapped in tiles, which grow with it, so their number stays far below vm.max_map_count.
 * A block that passes the end of its tile gets a mapping of its own. */
static struct dw_block tile_at(uint64_t at)
{
    const uint64_t len = dw_floor_pow2(dw_max(SMALLEST, at / 4));

    return (struct dw_block){dw_round_down(at, len), len};
}

static bool holds(struct dw_block range, struct dw_block block)
{
    return block.at >= range.at && block.at + block.len <= range.at + range.len;
}

/* All ranks' first tiles lie in a row, and then their second, so that they share page tables. */
char *dw_heap_maps_preferred(const struct dw_heap_maps *maps, int rank, struct dw_block block)
{
    const struct dw_block tile = tile_at(block.at);
    const uint64_t nranks = (uint64_t)maps->node->size;
    const uint64_t start = 2 * SPAN + dw_round_down(maps->node->seed % SPAN, SMALLEST);

    if (!holds(tile, block) || (tile.at + tile.len) * nranks > SPAN)
        return NULL;
    return (char *)(start + tile.at * nranks + (uint64_t)rank * tile.len + (block.at - tile.at));
}

static char *map_range(const struct dw_heap_maps *maps, int rank, struct dw_block range,
                       char *preferred)
{
    const int fd = dw_segments_heap_fd(&maps->node->segments, rank);
    const uint64_t start = dw_segments_heap_start(&maps->node->segments, rank);

    return dw_segment_map(fd, start + range.at, range.len, true, preferred);
}

static struct dw_block range_for(struct dw_block block)
{
    const struct dw_block tile = tile_at(block.at);
    const uint64_t at = dw_round_down(block.at, SMALLEST);

    return holds(tile, block)
               ? tile
               : (struct dw_block){at, dw_round_up(block.at + block.len, SMALLEST) - at};
}

static int open_map(struct dw_heap_maps *maps, int rank, struct dw_block range,
                    struct dw_heap_map **opened)
{
    const uint64_t len = range.len;
    struct dw_heap_map *const map = malloc(sizeof(*map));

    if (!map)
        return dw_fail_alloc("a mapping");

    char *const base = map_range(maps, rank, range, dw_heap_maps_preferred(maps, rank, range));

    if (base == MAP_FAILED) {
        const int err = dw_fail_errno("cannot map %" PRIu64 " bytes of rank %d's memory (check "
                                      "`ulimit -v`)",
                                      len, rank);

        free(map);
        return err;
    }
    /* Each rank's core dump would otherwise hold the whole job's memory. */
    if (rank != maps->node->rank)
        madvise(base, len, MADV_DONTDUMP);
    /* For systems whose shmem_enabled is "advise". */
    if (len > SMALLEST)
        madvise(base, len, MADV_HUGEPAGE);
    *map = (struct dw_heap_map){.next = maps->of_rank[rank], .range = range, .base = base};
    maps->of_rank[rank] = *opened = map;
    return 0;
}

int dw_heap_maps_get(struct dw_heap_maps *maps, int rank, struct dw_block block, char **address)
{
    const struct dw_block range = range_for(block);
    struct dw_heap_map *map = maps->of_rank[rank];

    while (map && (map->range.at != range.at || map->range.len != range.len))
        map = map->next;
    if (!map) {
        const int err = open_map(maps, rank, range, &map);

        if (err)
            return err;
    }
    map->users++;
    *address = map->base + (block.at - map->range.at);
    return 0;
}

void dw_heap_maps_put(struct dw_heap_maps *maps, int rank, const char *address)
{
    struct dw_heap_map **link = &maps->of_rank[rank];

    while ((uintptr_t)address - (uintptr_t)(*link)->base >= (*link)->range.len)
        link = &(*link)->next;

    const struct dw_heap_map *const map = *link;

    if (--(*link)->users)
        return;
    if (map->range.len > LARGEST_KEPT) {
        close_map(link);
        return;
    }
    /* Keep one idle mapping for each rank: this one. */
    for (link = &maps->of_rank[rank]; *link; link = &(*link)->next) {
        if (*link != map && !(*link)->users) {
            close_map(link);
            return;
        }
    }
}
