#include "transport/shm/arenas.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"

#define SMALLEST (16 * DW_MIB)
/* A larger idle arena would hold on to too many page tables. */
#define LARGEST_KEPT (64 * DW_MIB)

struct dw_arena {
    struct dw_arena *next;
    struct dw_block range;
    char *base;
    size_t users;
};

int dw_arenas_init(struct dw_arenas *arenas, const struct dw_node *node)
{
    arenas->node = node;
    arenas->of_rank = calloc((size_t)node->size, sizeof(struct dw_arena *));
    return arenas->of_rank ? 0 : dw_fail_alloc("the list of arenas");
}

static void close_arena(struct dw_arena **link)
{
    struct dw_arena *const arena = *link;

    *link = arena->next;
    munmap(arena->base, arena->range.len);
    free(arena);
}

void dw_arenas_destroy(struct dw_arenas *arenas)
{
    for (int rank = 0; arenas->of_rank && rank < arenas->node->size; rank++)
        while (arenas->of_rank[rank])
            close_arena(&arenas->of_rank[rank]);
    free(arenas->of_rank);
}

static int open_arena(struct dw_arenas *arenas, int rank, struct dw_block block,
                      struct dw_arena **opened)
{
    /* Arenas grow with the heap, so their number stays far below vm.max_map_count. */
    const uint64_t step = dw_floor_pow2(dw_max(SMALLEST, block.at / 4));
    const uint64_t at = dw_round_down(block.at, SMALLEST);
    const uint64_t len = dw_round_up(block.at + block.len, step) - at;
    struct dw_arena *const arena = malloc(sizeof(*arena));

    if (!arena)
        return dw_fail_alloc("an arena");

    void *const base =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, dw_node_heap_fd(arenas->node, rank),
             (off_t)(dw_node_heap_start(rank) + at));

    if (base == MAP_FAILED) {
        const int err = dw_fail_errno("cannot map %" PRIu64 " bytes of rank %d's memory (check "
                                      "`ulimit -v`)",
                                      len, rank);

        free(arena);
        return err;
    }
    /* Each rank's core dump would otherwise hold the whole job's memory. */
    if (rank != arenas->node->rank)
        madvise(base, len, MADV_DONTDUMP);
    *arena = (struct dw_arena){.next = arenas->of_rank[rank], .range = {at, len}, .base = base};
    arenas->of_rank[rank] = *opened = arena;
    return 0;
}

int dw_arenas_map(struct dw_arenas *arenas, int rank, struct dw_block block, char **address)
{
    struct dw_arena *arena = arenas->of_rank[rank];

    while (arena && (block.at < arena->range.at ||
                     block.at + block.len > arena->range.at + arena->range.len))
        arena = arena->next;
    if (!arena) {
        const int err = open_arena(arenas, rank, block, &arena);

        if (err)
            return err;
    }
    arena->users++;
    *address = arena->base + (block.at - arena->range.at);
    return 0;
}

void dw_arenas_unmap(struct dw_arenas *arenas, int rank, const char *address)
{
    struct dw_arena **link = &arenas->of_rank[rank];

    while ((uintptr_t)address - (uintptr_t)(*link)->base >= (*link)->range.len)
        link = &(*link)->next;

    const struct dw_arena *const arena = *link;

    if (--(*link)->users)
        return;
    if (arena->range.len > LARGEST_KEPT) {
        close_arena(link);
        return;
    }
    /* Keep one idle arena for each rank: this one. */
    for (link = &arenas->of_rank[rank]; *link; link = &(*link)->next) {
        if (*link != arena && !(*link)->users) {
            close_arena(link);
            return;
        }
    }
}
