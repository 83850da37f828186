#include "gmem/table.h"

#include <stdlib.h>
#include <string.h>

#include "gmem/part/device.h"
#include "util/alloc.h"
#include "util/error.h"

enum { LONGEST_PRIVATE_LIST = 8 };

static uint64_t stripes_for(uint64_t size)
{
    const uint64_t chunks = dw_min((size - 1) / DW_CHUNK + 1, DW_MAX_STRIPES);

    return dw_floor_pow2(2 * chunks - 1);
}

uint64_t dw_part_header(uint64_t size)
{
    return size ? (stripes_for(size) + 1) * DW_LINE : 0;
}

bool dw_table_may_be_shared(const struct dowel_team *team)
{
    return team->local_size > LONGEST_PRIVATE_LIST;
}

static size_t near_list_bytes(const struct dowel_team *team)
{
    return ((size_t)team->local_size + 1) * sizeof(struct dw_part);
}

uint64_t dw_table_of_all_bytes(const struct dowel_team *team)
{
    return ((uint64_t)team->size + 1) * sizeof(struct dw_part);
}

/* The common block has the table of all parts, and then this node's list. */
static uint64_t near_list_offset(const struct dowel_team *team)
{
    return team->hierarchy ? dw_table_of_all_bytes(team) : 0;
}

uint64_t dw_table_bytes(const struct dowel_team *team)
{
    if (team->local_rank)
        return 0;
    return near_list_offset(team) + (dw_table_may_be_shared(team) ? near_list_bytes(team) : 0);
}

int dw_table_prepare(struct dowel_gmem *gmem, int count)
{
    if (!gmem->private_parts)
        gmem->private_parts = dw_alloc_lines(((size_t)count + 1) * sizeof(struct dw_part));
    return gmem->private_parts ? 0 : dw_fail_alloc("the list of parts");
}

/* The part is zeroed. */
static void describe_part(const struct dowel_gmem *gmem, struct dw_part *part, uint64_t size,
                          char *block, bool on_device)
{
    part->size = size;
    part->peer = DW_ON_THIS_NODE;
    if (size) {
        part->direct = gmem->inline_paths && !on_device ? size : 0;
        part->data = part->header_end = block + dw_part_header(size);
        part->stripe_mask = stripes_for(size) - 1;
        part->with_devices = on_device || gmem->context;
    }
}

/* Rounded up, so that a part's first byte is guessed right. At worst that guesses the empty part at
 * the end. */
static uint64_t reciprocal_of(uint64_t count, uint64_t bytes)
{
    __extension__ typedef unsigned __int128 wide;

    return bytes && bytes > count ? (uint64_t)(((wide)count << 64) / bytes) + 1 : 0;
}

/* Launchers give a node a block of ranks, or every nth. Either spaces equal parts evenly. */
static void aim_at_near_parts(struct dowel_gmem *gmem)
{
    const uint32_t count = gmem->nparts;
    const struct dw_part *const first = gmem->parts;
    const struct dw_part *const last = &gmem->parts[count - 1];
    const uint64_t distance = last->start - first->start;
    uint32_t in_a_row = 1;

    while (in_a_row < count && first[in_a_row].rank == first[in_a_row - 1].rank + 1)
        in_a_row++;
    gmem->first_near_rank = (uint32_t)first->rank;
    gmem->near_ranks = in_a_row;
    gmem->near_start = first->start;
    gmem->near_span = distance + last->size;
    gmem->near_reciprocal = reciprocal_of(
        count, distance + dw_max(last->size, in_a_row < count ? distance / (count - 1) : 0));
}

/* Every rank that gets here has the same bytes to write, so none waits for another. */
static void move_to_node(struct dowel_gmem *gmem)
{
    char *const shared = gmem->table.base + near_list_offset(gmem->team);
    const size_t len = near_list_bytes(gmem->team);

    if (memcmp(shared, (const char *)gmem->private_parts, len) != 0)
        memcpy(shared, gmem->private_parts, len);
    free(gmem->private_parts);
    gmem->private_parts = NULL;
    gmem->parts = (void *)shared;
}

void dw_table_open(struct dowel_gmem *gmem, const struct dw_placed *placed)
{
    const struct dowel_team *const team = gmem->team;
    struct dw_part *next = memset(gmem->private_parts, 0, near_list_bytes(team));
    uint64_t total = 0;

    for (int rank = 0; rank < team->size; rank++) {
        const int local_rank = team->members[rank].local_rank;

        if (local_rank >= 0) {
            describe_part(gmem, next, placed->by_rank[rank].asked, placed->bases[local_rank],
                          gmem->devices && gmem->devices->on_device[rank]);
            next->start = total;
            next++->rank = rank;
        }
        total += placed->by_rank[rank].asked;
    }
    next->start = gmem->total = total;
    gmem->reciprocal = reciprocal_of((uint64_t)team->size, total);
    gmem->table = placed->common;
    gmem->parts = gmem->private_parts;
    gmem->nparts = (uint32_t)team->local_size;
    gmem->own_index = (uint32_t)team->local_rank;
    gmem->own_part = *dw_own_part(gmem);
    gmem->peers_mapped = true;
    if (dw_table_may_be_shared(team) && placed->as_preferred && gmem->inline_paths &&
        !gmem->devices)
        move_to_node(gmem);
    gmem->locks.parts = (struct dw_parts){
        team->hierarchy ? (const void *)gmem->table.base : gmem->parts, gmem->parts, NULL};
    aim_at_near_parts(gmem);
}

void dw_table_unmap_peers(struct dowel_gmem *gmem)
{
    const struct dowel_team *const team = gmem->team;

    for (uint32_t i = 0; gmem->peers_mapped && i < gmem->nparts; i++)
        if (i != gmem->own_index && gmem->parts[i].data)
            dw_block_unmap(team, team->locals[i].rank, gmem->parts[i].data - 1);
    gmem->peers_mapped = false;
}

/* The empty entry at the end has no port. Sequentially consistent. A first rank that has filled the
 * table may also have freed the lists that it was filled from. */
static _Atomic uint64_t *filled_flag(const struct dowel_gmem *gmem)
{
    struct dw_part *const table = (void *)gmem->table.base;

    return (_Atomic uint64_t *)&table[gmem->team->size].port;
}

/* Field by field, since another rank may be reading what is already there. The rest is zero. The
 * entry has its start, and gives the next one its own. */
static void fill_entry(const struct dowel_gmem *gmem, int rank, uint64_t size,
                       const struct dw_part_contact *contact, int32_t peer)
{
    struct dw_part *const entry = (struct dw_part *)(void *)gmem->table.base + rank;

    entry->size = size;
    entry->mr = contact->mr;
    entry->port = contact->port;
    entry->peer = peer;
    entry->rank = rank;
    entry[1].start = entry->start + size;
}

void dw_table_fill(const struct dowel_gmem *gmem, const struct dw_placement *placements,
                   const struct dw_part_contact *contacts)
{
    const struct dowel_team *const team = gmem->team;

    if (*filled_flag(gmem))
        return;
    for (int rank = 0; rank < team->size; rank++) {
        const struct dw_member *const member = &team->members[rank];

        fill_entry(gmem, rank, placements[rank].asked, &contacts[rank],
                   member->local_rank < 0 ? member->job_rank : dw_part_link(member->local_rank));
    }
    *filled_flag(gmem) = 1;
}

void dw_table_open_attached(struct dowel_gmem *gmem, const struct dw_placed *placed, char *bytes)
{
    const struct dowel_team *const team = gmem->team;
    const struct dw_attachment *const all = placed->extra;
    const struct dw_part *const table = (const void *)placed->common.base;
    struct dw_part *const own = gmem->private_parts;
    uint64_t total = 0;

    describe_part(gmem, own, all[team->rank].size, gmem->attached->header, !bytes);
    own->rank = team->rank;
    if (own->size && bytes)
        own->data = bytes;
    /* The inline paths take a part to be aligned. */
    if ((uintptr_t)bytes % 8)
        own->direct = 0;
    for (int rank = 0; rank < team->size; rank++) {
        if (rank == team->rank)
            own->start = total;
        total += all[rank].size;
    }
    own[1].start = gmem->total = total;
    gmem->reciprocal = reciprocal_of((uint64_t)team->size, total);
    gmem->table = placed->common;
    gmem->parts = own;
    gmem->nparts = 1;
    gmem->own_part = *own;
    gmem->peers_mapped = true;
    gmem->locks.parts = (struct dw_parts){table, own, &table[team->rank]};
    aim_at_near_parts(gmem);
}

void dw_table_fill_attached(const struct dowel_gmem *gmem, const struct dw_attachment *all)
{
    const struct dowel_team *const team = gmem->team;

    if (*filled_flag(gmem))
        return;
    for (int rank = 0; rank < team->size; rank++) {
        /* Alone, a rank has no network, and so must not look like a peer. */
        fill_entry(gmem, rank, all[rank].size, &all[rank].contact,
                   gmem->remote ? team->members[rank].job_rank : DW_ON_THIS_NODE);
        gmem->attached->owners[rank] = all[rank].owner;
    }
    *filled_flag(gmem) = 1;
}

static void open_single(struct dowel_gmem *gmem, const struct dw_part *near)
{
    struct dw_part *const part = gmem->private_parts;

    part[1].start = gmem->total = part->size;
    gmem->reciprocal = reciprocal_of(1, part->size);
    gmem->parts = near;
    gmem->own_part = *near;
    gmem->locks.parts = (struct dw_parts){part, near, NULL};
}

void dw_table_open_own(struct dowel_gmem *gmem, uint64_t size, char *header, char *bytes)
{
    struct dw_part *const part = gmem->private_parts;

    describe_part(gmem, part, size, header, !bytes);
    if (bytes)
        part->data = bytes;
    gmem->nparts = 1;
    open_single(gmem, part);
    aim_at_near_parts(gmem);
}

/* The empty entry at the end stands for this process's own part. */
void dw_table_open_peer(struct dowel_gmem *gmem, uint64_t size, int peer, uint64_t port,
                        struct dw_remote_mr mr)
{
    *gmem->private_parts = (struct dw_part){.size = size, .mr = mr, .port = port, .peer = peer};
    open_single(gmem, &gmem->private_parts[1]);
}
