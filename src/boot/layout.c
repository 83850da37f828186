#include "boot/layout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/machine.h"
#include "util/error.h"
#include "util/setting.h"

_Static_assert(sizeof(struct dw_peer_info) <= DW_BOOT_MAX_BYTES,
               "a rank's record must fit in one allgather");

int dw_peer_info_fill(const struct dw_boot *boot, struct dw_peer_info *info)
{
    static const char *const transports[] = {"auto", "fabric"};
    size_t transport = 0;
    const int err =
        dw_setting_choice("DOWEL_TRANSPORT", transports, DW_COUNT(transports), &transport);
    struct stat network;
    uint64_t random[3];

    *info = (struct dw_peer_info){.protocol = DW_PROTOCOL, .rank = boot->rank, .size = boot->size};
    info->apart = transport;
    if (err)
        return err;
    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        return dw_fail_errno("cannot draw the job's secret");
    info->socket = random[0];
    memcpy(info->secret, &random[1], sizeof(info->secret));
    gethostname(info->where.host, sizeof(info->where.host) - 1);
    info->where.machine = dw_machine_id();
    info->where.network = stat("/proc/thread-self/ns/net", &network) ? 0 : network.st_ino;
    return 0;
}

static int check_peers(struct dw_peer_info *peers, int size)
{
    for (int rank = 0; rank < size; rank++) {
        struct dw_peer_info *const info = &peers[rank];

        if (info->protocol != DW_PROTOCOL)
            return dw_fail(-EPROTO,
                           "rank %d speaks protocol %u, not %d; run one release of Dowel "
                           "on all ranks",
                           rank, info->protocol, DW_PROTOCOL);
        if (info->rank != rank || info->size != size)
            return dw_fail(-EINVAL,
                           "rank %d of %d calls itself rank %d of %d; the allgather must "
                           "be in rank order",
                           rank, size, info->rank, info->size);
        if (info->err < 0) {
            errno = -info->err;
            return dw_fail_errno("rank %d could not start", rank);
        }
        /* Writing would make the page this rank's own. */
        if (info->where.host[sizeof(info->where.host) - 1])
            info->where.host[sizeof(info->where.host) - 1] = '\0';
    }
    return 0;
}

static int compare_nodes(const struct dw_peer_info *a, const struct dw_peer_info *b)
{
    const int order = memcmp(&a->where, &b->where, sizeof(a->where));

    return order ? order : (a->apart ? a->rank + 1 : 0) - (b->apart ? b->rank + 1 : 0);
}

static int compare_ranks(const void *first, const void *second, void *ctx)
{
    const struct dw_peer_info *const a = (const struct dw_peer_info *)ctx + *(const int32_t *)first;
    const struct dw_peer_info *const b =
        (const struct dw_peer_info *)ctx + *(const int32_t *)second;
    const int order = compare_nodes(a, b);

    return order ? order : a->rank - b->rank;
}

static void find_nodes(struct dw_layout *layout, int own, int size)
{
    const struct dw_peer_info *const peers = layout->peers;
    int32_t *const sorted = layout->neighbours;

    for (int rank = 0; rank < size; rank++)
        sorted[rank] = rank;
    qsort_r(sorted, (size_t)size, sizeof(*sorted), compare_ranks, layout->peers);
    for (int i = 0, leader = sorted[0]; i < size; i++) {
        if (compare_nodes(&peers[leader], &peers[sorted[i]]))
            leader = sorted[i];
        layout->leaders[sorted[i]] = leader;
    }

    layout->one_network = true;
    for (int rank = 0; rank < size; rank++) {
        const bool here = peers[rank].where.machine == peers[own].where.machine;
        const bool neighbour = layout->leaders[rank] == layout->leaders[own];

        layout->machine_ranks += here;
        layout->machine_place += here && rank < own;
        layout->one_network &= here && peers[rank].where.network == peers[own].where.network &&
                               (neighbour || peers[own].where.machine);
        if (rank == own)
            layout->place = layout->nneighbours;
        if (neighbour)
            layout->neighbours[layout->nneighbours++] = rank;
    }
    layout->size = size;
    layout->spans = layout->nneighbours < size;
}

static void *map_list(size_t len)
{
    void *const list = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return list == MAP_FAILED ? NULL : list;
}

int dw_layout_open(struct dw_layout *layout, struct dw_boot *boot, struct dw_peer_info info,
                   int err)
{
    /* Never read. It lets a rank that is out of memory take part, and tell the others. */
    static struct dw_peer_info discarded[16384];
    const size_t size = (size_t)boot->size;

    *layout = (struct dw_layout){.peers = map_list(size * sizeof(*layout->peers)),
                                 .leaders = calloc(size, sizeof(*layout->leaders)),
                                 .neighbours = calloc(size, sizeof(*layout->neighbours)),
                                 .gathered = map_list(size * DW_BOOT_MAX_BYTES),
                                 .size = boot->size};
    if (!err && !(layout->peers && layout->leaders && layout->neighbours && layout->gathered))
        err = dw_fail_alloc("the list of ranks");
    if (!layout->peers && size > DW_COUNT(discarded))
        return err;
    info.err = err;

    const int lost =
        dw_boot_allgather(boot, &info, layout->peers ? layout->peers : discarded, sizeof(info));

    if (lost || err)
        return lost ? lost : err;
    err = check_peers(layout->peers, boot->size);
    if (!err)
        find_nodes(layout, boot->rank, boot->size);
    return err;
}

void dw_layout_move_peers(struct dw_layout *layout, struct dw_peer_info *place)
{
    const size_t len = (size_t)layout->size * sizeof(*place);

    memcpy(place, layout->peers, len);
    munmap(layout->peers, len);
    layout->peers = place;
}

void dw_layout_trim(struct dw_layout *layout)
{
    if (layout->gathered)
        munmap(layout->gathered, (size_t)layout->size * DW_BOOT_MAX_BYTES);
    layout->gathered = NULL;
}

void dw_layout_close(struct dw_layout *layout)
{
    dw_layout_trim(layout);
    if (layout->peers)
        munmap(layout->peers, (size_t)layout->size * sizeof(*layout->peers));
    free(layout->leaders);
    free(layout->neighbours);
    *layout = (struct dw_layout){0};
}
