#include "team/place.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "team/collective.h"

/* Left for page tables, which take 8 bytes for each 4 KiB page, and for the kernel's own needs. */
#define HEADROOM(bytes) ((bytes) / 128)

void dw_block_zero(struct dw_job *job, struct dw_block block, char *base)
{
    pthread_mutex_lock(&job->lock);
    dw_heap_zero(&job->heap, block, base);
    pthread_mutex_unlock(&job->lock);
}

void dw_block_drop(struct dw_job *job, struct dw_block block, struct dw_block kept)
{
    pthread_mutex_lock(&job->lock);
    dw_heap_drop(&job->heap, block, kept);
    pthread_mutex_unlock(&job->lock);
}

static int node_rank_of(const struct dowel_team *team, int rank)
{
    return team->seats[team->members[rank].seat].node_rank;
}

void dw_block_unmap(const struct dowel_team *team, int rank, const char *address)
{
    pthread_mutex_lock(&team->job->lock);
    dw_arenas_unmap(&team->job->arenas, node_rank_of(team, rank), address);
    pthread_mutex_unlock(&team->job->lock);
}

static int take_block(struct dw_job *job, uint64_t len, struct dw_block old, struct dw_site *site)
{
    if (site->asked > DW_NODE_HEAP_BYTES / 2)
        return dw_fail(-ENOMEM, "a part of %" PRIu64 " bytes is more than any machine has",
                       site->asked);
    pthread_mutex_lock(&job->lock);

    const int err = dw_heap_take(&job->heap, len, old, &site->block);

    site->missing = dw_heap_missing(&job->heap, site->block);
    pthread_mutex_unlock(&job->lock);
    return err;
}

static bool on_this_machine(const struct dowel_team *team, ptrdiff_t rank)
{
    const struct dw_card *const cards = team->job->layout.cards;

    return cards[team->members[rank].job_rank].where.machine ==
           cards[team->job->boot.rank].where.machine;
}

/* Ranks under one limit draw on it together. */
static int check_limit(const struct dowel_team *team, const struct dw_site *sites,
                       struct dw_limit limit)
{
    uint64_t wanted = 0;
    uint64_t asked = 0;

    for (const struct dw_site *site = sites; site < sites + team->size; site++) {
        for (size_t i = 0; on_this_machine(team, site - sites) && i < DW_ROOM_LIMITS; i++) {
            if (site->room.limits[i].id == limit.id) {
                wanted += site->missing;
                asked += site->asked;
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
                   sites[team->rank].asked, asked, wanted + HEADROOM(wanted),
                   limit.id == DW_ROOM_MACHINE ? "the machine" : "the cgroup", limit.left,
                   limit.id == DW_ROOM_MACHINE ? "" : ", or raise the job's memory limit");
}

/* Every rank measures before any reserves, or some would count the others' blocks twice. */
static int check_room(struct dowel_team *team, struct dw_site *sites)
{
    struct dw_site *const own = &sites[team->rank];

    dw_room_measure("/proc", &own->room);

    int err = dw_allgather(team, &own->room, &sites->room, sizeof(own->room), sizeof(*sites));

    if (err)
        return err;
    for (size_t i = 0; !err && own->missing && i < DW_ROOM_LIMITS; i++)
        if (own->room.limits[i].id)
            err = check_limit(team, sites, own->room.limits[i]);
    return dw_agree(team, err);
}

static int map_and_back(const struct dowel_team *team, struct dw_site *sites)
{
    struct dw_job *const job = team->job;
    int err = 0;

    pthread_mutex_lock(&job->lock);
    for (int rank = 0; !err && rank < team->size; rank++)
        if (team->members[rank].seat >= 0 && sites[rank].block.len &&
            sites[rank].group == sites[team->rank].group)
            err = dw_arenas_map(&job->arenas, node_rank_of(team, rank), sites[rank].block,
                                &sites[rank].base);
    if (!err)
        err = dw_heap_back(&job->heap, sites[team->rank].block);
    pthread_mutex_unlock(&job->lock);
    return err;
}

/* The steps after every rank has found a block. */
static int build(struct dowel_team *team, const struct dw_site *own, bool zero,
                 struct dw_site *sites)
{
    int err = dw_allgather(team, own, sites, offsetof(struct dw_site, room), sizeof(*sites));
    bool any_missing = false;

    for (int rank = 0; rank < team->size; rank++)
        any_missing |= sites[rank].missing != 0;
    if (!err && any_missing)
        err = check_room(team, sites);
    if (err)
        return err;
    err = map_and_back(team, sites);
    if (!err && zero && own->block.len)
        dw_block_zero(team->job, own->block, sites[team->rank].base);
    return dw_agree(team, err);
}

int dw_place(struct dowel_team *team, int err, struct dw_site wish, const struct dw_block *old,
             struct dw_site **placed)
{
    const struct dw_block kept = old ? *old : (struct dw_block){0};
    const uint64_t len = wish.block.len;
    struct dw_site *const sites = calloc((size_t)team->size, sizeof(*sites));

    wish.block = (struct dw_block){0};
    if (!err)
        err = sites ? take_block(team->job, len, kept, &wish) : dw_fail_alloc("the list of parts");
    err = dw_agree(team, err);
    if (!err && sites)
        err = build(team, &wish, !old, sites);
    if (err)
        dw_unplace(team, wish.block, kept, sites);
    else
        *placed = sites;
    return err;
}

void dw_unplace(struct dowel_team *team, struct dw_block block, struct dw_block kept,
                struct dw_site *sites)
{
    /* On a broken team the others may be using the block, so it must keep its contents. */
    if (!dw_team_broken(team))
        dw_block_drop(team->job, block, kept);
    for (int rank = 0; sites && rank < team->size; rank++)
        if (sites[rank].base)
            dw_block_unmap(team, rank, sites[rank].base);
    free(sites);
}
