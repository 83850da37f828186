#include "gmem/place.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/room.h"
#include "transport/shm/meet.h"

/* Left for page tables, which take 8 bytes for each 4 KiB page, and for the kernel's own needs. */
#define HEADROOM(bytes) ((bytes) / 128)

/* The posts of the first and second meeting. */
struct site {
    uint64_t size;
    struct dw_block block;
    uint64_t missing;
};

struct demand {
    uint64_t missing;
    uint64_t size;
    struct dw_room room;
};

_Static_assert(sizeof(struct demand) <= DW_NODE_POST_BYTES, "a demand must fit in a post");

static uint64_t stripes_for(uint64_t size)
{
    const uint64_t chunks = dw_min(dw_round_up(size, DW_CHUNK) / DW_CHUNK, DW_MAX_STRIPES);

    return dw_floor_pow2(2 * chunks - 1);
}

static uint64_t header_for(uint64_t size)
{
    return size ? (stripes_for(size) + 1) * DW_LINE : 0;
}

static int take_block(struct dowel_team *team, uint64_t size, struct dw_block old,
                      struct dw_block *block)
{
    if (size > DW_NODE_HEAP_BYTES / 2)
        return dw_fail(-ENOMEM, "a part of %" PRIu64 " bytes is more than any machine has", size);
    return dw_heap_take(&team->heap, header_for(size) + dw_round_up(size, DW_LINE), old, block);
}

/* Ranks under one limit draw on it together. */
static int check_limit(const struct dw_node *node, uint64_t size, struct dw_limit limit)
{
    uint64_t wanted = 0;
    uint64_t asked = 0;

    for (int rank = 0; rank < node->size; rank++) {
        const struct demand *const demand = dw_meet_inbox(node, rank);

        for (size_t i = 0; i < DW_ROOM_LIMITS; i++) {
            if (demand->room.limits[i].id == limit.id) {
                wanted += demand->missing;
                asked += demand->size;
                break;
            }
        }
    }
    if (wanted + HEADROOM(wanted) <= limit.left)
        return 0;
    return dw_fail(-ENOMEM,
                   "a part of %" PRIu64 " bytes, with %" PRIu64 " asked by all ranks, "
                   "needs %" PRIu64 " more bytes of memory, and %s has %" PRIu64 " left; ask for "
                   "less%s",
                   size, asked, wanted + HEADROOM(wanted),
                   limit.id == DW_ROOM_MACHINE ? "the machine" : "the cgroup", limit.left,
                   limit.id == DW_ROOM_MACHINE ? "" : ", or raise the job's memory limit");
}

/* Every rank measures before any reserves, or some would count the others' parts twice. */
static int check_room(struct dw_node *node, uint64_t topic, const struct site *site)
{
    struct demand mine = {.missing = site->missing, .size = site->size};

    dw_room_measure("/proc", &mine.room);
    memcpy(dw_meet_outbox(node), &mine, sizeof(mine));

    int err = dw_meet(node, topic, 0);

    for (size_t i = 0; !err && site->missing && i < DW_ROOM_LIMITS; i++)
        if (mine.room.limits[i].id)
            err = check_limit(node, site->size, mine.room.limits[i]);
    return dw_meet(node, topic, err);
}

static int map_parts(struct dowel_team *team, const struct site *sites, struct dw_part *parts)
{
    uint64_t start = 0;

    for (int rank = 0; rank < team->node.size; rank++) {
        const uint64_t size = sites[rank].size;
        char *base;

        parts[rank] = (struct dw_part){.start = start};
        start += size;
        if (!size)
            continue;

        const int err = dw_arenas_map(&team->arenas, rank, sites[rank].block, &base);

        if (err)
            return err;
        parts[rank].size = size;
        parts[rank].data = base + header_for(size);
        parts[rank].stripe_mask = stripes_for(size) - 1;
    }
    parts[team->node.size].start = start;
    return 0;
}

/* The steps after every rank has found a block. */
static int build(struct dowel_team *team, uint64_t topic, struct site *sites, bool zero,
                 const struct dw_placement *placement)
{
    struct dw_node *const node = &team->node;
    bool any_missing = false;

    for (int rank = 0; rank < node->size; rank++) {
        memcpy(&sites[rank], dw_meet_inbox(node, rank), sizeof(*sites));
        any_missing |= sites[rank].missing != 0;
    }

    int err = any_missing ? check_room(node, topic, &sites[node->rank]) : 0;

    if (err)
        return err;
    err = map_parts(team, sites, placement->parts);
    if (!err)
        err = dw_heap_back(&team->heap, placement->block);
    if (!err && zero)
        dw_placement_zero(team, placement);
    return dw_meet(node, topic, err);
}

int dw_place(struct dowel_team *team, uint64_t topic, int err, uint64_t local_size,
             const struct dw_block *old, struct dw_placement *placement)
{
    const size_t nranks = (size_t)team->node.size;
    const struct dw_block kept = old ? *old : (struct dw_block){0};
    struct dw_placement fresh = {.parts = calloc(nranks + 1, sizeof(*fresh.parts))};
    struct site *const sites = calloc(nranks, sizeof(*sites));

    if (!err && (!fresh.parts || !sites))
        err = dw_fail_alloc("the list of parts");
    if (!err)
        err = take_block(team, local_size, kept, &fresh.block);

    const struct site mine = {local_size, fresh.block, dw_heap_missing(&team->heap, fresh.block)};

    memcpy(dw_meet_outbox(&team->node), &mine, sizeof(mine));
    err = dw_meet(&team->node, topic, err);
    if (!err && fresh.parts && sites)
        err = build(team, topic, sites, !old, &fresh);
    free(sites);
    if (err)
        dw_placement_free(team, &fresh, kept);
    else
        *placement = fresh;
    return err;
}

void dw_placement_zero(struct dowel_team *team, const struct dw_placement *placement)
{
    const struct dw_part *const part = &placement->parts[team->node.rank];

    if (part->size)
        dw_heap_zero(&team->heap, placement->block, part->data - header_for(part->size));
}

void dw_placement_free(struct dowel_team *team, const struct dw_placement *placement,
                       struct dw_block kept)
{
    /* On a broken team the others may still use the block, so it must keep its contents. */
    if (!dw_meet_broken(&team->node))
        dw_heap_drop(&team->heap, placement->block, kept);
    for (int rank = 0; placement->parts && rank < team->node.size; rank++)
        if (placement->parts[rank].size)
            dw_arenas_unmap(&team->arenas, rank, placement->parts[rank].data);
    free(placement->parts);
}
