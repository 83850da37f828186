#include "pool/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "cache/retire.h"
#include "domain/memlock.h"
#include "util/error.h"

enum { HUGE_2MIB = 21 << MAP_HUGE_SHIFT };

static char *map_anonymous(size_t len, int flags)
{
    return mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

/* An arena keeps the rest of its last slot in the map, so that no other object's address leads to
 * it. */
static size_t span_of(size_t len)
{
    return dw_round_up(len, DW_ARENA_ALIGN);
}

static char *map_aligned(size_t len)
{
    char *const wide = map_anonymous(span_of(len) + DW_ARENA_ALIGN, 0);

    if (wide == MAP_FAILED)
        return wide;

    const size_t skip = -(uintptr_t)wide % DW_ARENA_ALIGN;

    if (skip)
        munmap(wide, skip);
    munmap(wide + skip + span_of(len), DW_ARENA_ALIGN - skip);
    mprotect(wide + skip + len, span_of(len) - len, PROT_NONE);
    return wide + skip;
}

static size_t tag_bytes(size_t len)
{
    return span_of(len) / DW_LINE * sizeof(dw_tag) + 2 * DW_LINE;
}

void dw_arena_destroy(struct dw_pool_arena *arena, bool inherited)
{
    dw_pins_undo(arena->pins, inherited);
    if (arena->shareable.file) {
        dw_shareable_end(&arena->shareable);
        dw_caches_forget((uintptr_t)arena->base, (uintptr_t)arena->base + arena->len);
    }
    if (arena->base != MAP_FAILED)
        munmap(arena->base, span_of(arena->len));
    if (arena->tags)
        munmap((char *)(uintptr_t)arena->tags - DW_LINE, tag_bytes(arena->len));
    free(arena);
}

/* A ready-made domain takes all the pages anyway. Most systems would have made them huge in private
 * memory, and do not in a memfd. */
int dw_arena_pin(const struct dw_pool_arena *arena, const struct dw_pin *domains, bool evicts,
                 struct dw_pin **made)
{
    const struct dw_pin *pin = domains;

    while (pin && !pin->region.domain->backend)
        pin = pin->next;
    if (pin && arena->len <= dw_min(pin->region.domain->ops.max_len, dw_memlock_limit()))
        dw_shareable_collapse(&arena->shareable);
    return dw_pins_make(domains, arena->base, arena->len, evicts, made);
}

int dw_arena_create(const struct dw_arena_plan *plan, struct dw_pool_arena **created)
{
    const size_t len = plan->len;
    struct dw_pool_arena *const arena = calloc(1, sizeof(*arena));
    struct dw_pin *pins = NULL;

    if (!arena)
        return dw_fail_alloc("an arena");
    arena->len = len;
    arena->base = plan->huge && len % DW_ARENA_ALIGN == 0
                      ? map_anonymous(len, MAP_HUGETLB | HUGE_2MIB)
                      : MAP_FAILED;
    arena->huge = arena->base != MAP_FAILED;
    if (!arena->huge)
        arena->base = map_aligned(len);

    const bool mapped =
        arena->base != MAP_FAILED &&
        (!plan->file || dw_shareable_begin(&arena->shareable, plan->file, arena->base, len));
    char *const tags = mapped ? map_anonymous(tag_bytes(len), MAP_NORESERVE) : MAP_FAILED;
    int err = tags == MAP_FAILED ? dw_fail_errno("cannot map an arena of %zu bytes", len) : 0;

    if (!err) {
        arena->tags = (void *)(tags + DW_LINE);
        if (plan->huge && !arena->huge)
            madvise(arena->base, len, MADV_HUGEPAGE);
        if (plan->filler)
            err = plan->filler->fill(plan->filler->ctx, arena->base, len);
    }
    if (!err)
        err = dw_arena_pin(arena, plan->domains, plan->evicts, &pins);
    arena->pins = pins;
    if (err)
        dw_arena_destroy(arena, false);
    else
        *created = arena;
    return err;
}

static struct dw_map_leaf *_Atomic *root_of(struct dw_arena_map *map, uintptr_t addr)
{
    return &map->leaves[(addr / DW_ARENA_ALIGN >> DW_MAP_LEAF_BITS) % DW_MAP_ROOTS];
}

static void fill_slots(struct dw_arena_map *map, const struct dw_pool_arena *arena,
                       struct dw_pool_arena *value)
{
    for (uintptr_t at = (uintptr_t)arena->base; at < (uintptr_t)arena->base + arena->len;
         at += DW_ARENA_ALIGN) {
        struct dw_map_leaf *const leaf = *root_of(map, at);
        const size_t index = at / DW_ARENA_ALIGN % DW_COUNT(leaf->arenas);

        leaf->arenas[index] = value;
        leaf->tags[index] = value ? dw_tag_of(arena, (const void *)at) : NULL;
    }
}

int dw_arena_map_add(struct dw_arena_map *map, struct dw_pool_arena *arena)
{
    for (uintptr_t at = (uintptr_t)arena->base; at < (uintptr_t)arena->base + arena->len;
         at += DW_ARENA_ALIGN) {
        if (!*root_of(map, at))
            *root_of(map, at) = calloc(1, sizeof(struct dw_map_leaf));
        if (!*root_of(map, at))
            return dw_fail_alloc("the map of arenas");
    }
    fill_slots(map, arena, arena);
    return 0;
}

void dw_arena_map_remove(struct dw_arena_map *map, const struct dw_pool_arena *arena)
{
    fill_slots(map, arena, NULL);
}

void dw_arena_map_destroy(struct dw_arena_map *map)
{
    for (size_t i = 0; i < DW_MAP_ROOTS; i++)
        free(map->leaves[i]);
}
