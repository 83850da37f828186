#include "boot/layout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/machine.h"

_Static_assert(sizeof(struct dw_card) <= DW_BOOT_MAX_BYTES, "a card must fit in one allgather");

int dw_card_write(const struct dw_boot *boot, struct dw_card *card)
{
    const char *const transport = getenv("DOWEL_TRANSPORT");
    struct stat network;
    uint64_t random[3];

    *card = (struct dw_card){.protocol = DW_PROTOCOL, .rank = boot->rank, .size = boot->size};
    card->apart = transport && strcmp(transport, "fabric") == 0;
    if (transport && *transport && !card->apart && strcmp(transport, "auto") != 0)
        return dw_fail(-EINVAL, "DOWEL_TRANSPORT is \"%s\"; use auto or fabric", transport);
    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        return dw_fail_errno("cannot draw the job's secret");
    card->socket = random[0];
    memcpy(card->secret, &random[1], sizeof(card->secret));
    gethostname(card->where.host, sizeof(card->where.host) - 1);
    card->where.machine = dw_machine_id();
    card->where.network = stat("/proc/self/ns/net", &network) ? 0 : network.st_ino;
    return 0;
}

static int check_cards(struct dw_card *cards, int size)
{
    for (int rank = 0; rank < size; rank++) {
        struct dw_card *const card = &cards[rank];

        if (card->protocol != DW_PROTOCOL)
            return dw_fail(-EPROTO,
                           "rank %d speaks protocol %u, not %d; run one release of Dowel "
                           "on all ranks",
                           rank, card->protocol, DW_PROTOCOL);
        if (card->rank != rank || card->size != size)
            return dw_fail(-EINVAL,
                           "rank %d of %d calls itself rank %d of %d; the allgather must "
                           "be in rank order",
                           rank, size, card->rank, card->size);
        if (card->err < 0) {
            errno = -card->err;
            return dw_fail_errno("rank %d could not start", rank);
        }
        card->where.host[sizeof(card->where.host) - 1] = '\0';
    }
    return 0;
}

static int compare_nodes(const struct dw_card *a, const struct dw_card *b)
{
    const int order = memcmp(&a->where, &b->where, sizeof(a->where));

    return order ? order : (a->apart ? a->rank + 1 : 0) - (b->apart ? b->rank + 1 : 0);
}

static int compare_ranks(const void *first, const void *second, void *ctx)
{
    const struct dw_card *const a = (const struct dw_card *)ctx + *(const int32_t *)first;
    const struct dw_card *const b = (const struct dw_card *)ctx + *(const int32_t *)second;
    const int order = compare_nodes(a, b);

    return order ? order : a->rank - b->rank;
}

static void find_nodes(struct dw_layout *layout, int own, int size)
{
    const struct dw_card *const cards = layout->cards;
    int32_t *const sorted = layout->neighbours;

    for (int rank = 0; rank < size; rank++)
        sorted[rank] = rank;
    qsort_r(sorted, (size_t)size, sizeof(*sorted), compare_ranks, layout->cards);
    for (int i = 0, leader = sorted[0]; i < size; i++) {
        if (compare_nodes(&cards[leader], &cards[sorted[i]]))
            leader = sorted[i];
        layout->leaders[sorted[i]] = leader;
    }

    layout->one_network = true;
    for (int rank = 0; rank < size; rank++) {
        const bool here = cards[rank].where.machine == cards[own].where.machine;
        const bool neighbour = layout->leaders[rank] == layout->leaders[own];

        layout->machine_ranks += here;
        layout->one_network &= here && cards[rank].where.network == cards[own].where.network &&
                               (neighbour || cards[own].where.machine);
        if (rank == own)
            layout->place = layout->nneighbours;
        if (neighbour)
            layout->neighbours[layout->nneighbours++] = rank;
    }
    layout->spans = layout->nneighbours < size;
}

int dw_layout_open(struct dw_layout *layout, struct dw_boot *boot, struct dw_card card, int err)
{
    /* Never read. It lets a rank that is out of memory take part, and tell the others. */
    static struct dw_card discarded[16384];
    const size_t size = (size_t)boot->size;

    *layout = (struct dw_layout){.cards = calloc(size, sizeof(*layout->cards)),
                                 .leaders = calloc(size, sizeof(*layout->leaders)),
                                 .neighbours = calloc(size, sizeof(*layout->neighbours)),
                                 .gathered = calloc(size, DW_BOOT_MAX_BYTES)};
    if (!err && !(layout->cards && layout->leaders && layout->neighbours && layout->gathered))
        err = dw_fail_alloc("the list of ranks");
    if (!layout->cards && size > DW_COUNT(discarded))
        return err;
    card.err = err;

    const int lost =
        dw_boot_allgather(boot, &card, layout->cards ? layout->cards : discarded, sizeof(card));

    if (lost || err)
        return lost ? lost : err;
    err = check_cards(layout->cards, boot->size);
    if (!err)
        find_nodes(layout, boot->rank, boot->size);
    return err;
}

void dw_layout_trim(struct dw_layout *layout)
{
    free(layout->gathered);
    layout->gathered = NULL;
}

void dw_layout_close(struct dw_layout *layout)
{
    free(layout->gathered);
    free(layout->cards);
    free(layout->leaders);
    free(layout->neighbours);
    *layout = (struct dw_layout){0};
}
