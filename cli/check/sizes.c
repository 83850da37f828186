#include "sizes.h"

#include <stdlib.h>

#include "checker.h"

/* Most limits are powers of two: Dowel's own, from 2 KiB to 4 MiB; the inject sizes of opx, efa,
 * psm, tcp and verbs; InfiniBand's MTUs; cxi's rendezvous; and rxm's eager and SAR limits, of 16
 * and 128 KiB. These are the others. */
static const size_t other_limits[] = {
    48,    /* A collective's data beside its flag. */
    192,   /* cxi's inject size, CXIP_INJECT_SIZE. */
    1500,  /* Ethernet's MTU. */
    8928,  /* efa's MTU, which the card reports. */
    9000,  /* A jumbo frame. */
    10240, /* opx's largest packet, OPX_HFI1_MAX_PKT_SIZE. */
    64000, /* psm3's rendezvous, PSM3_MQ_RNDV_NIC_THRESH. */
    DW_RECORD_BULK,
    DW_RECORD_MAX,
};

/* Dowel's headers and a provider's count towards a limit on messages, and take up to this. */
enum { MOST_HEADERS = 192 };

struct list {
    size_t *sizes;
    size_t count;
    size_t most;
};

static void add(struct list *list, size_t size)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->sizes[i] == size)
            return;
    if (size && size <= list->most && list->count < MOST_SIZES)
        list->sizes[list->count++] = size;
}

static int by_value(const void *a, const void *b)
{
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

size_t list_sizes(size_t most, size_t sizes[MOST_SIZES])
{
    /* One for each way to travel, for a job that has time for no more. */
    static const size_t first[] = {64 * DW_KIB + 1, 8, 16 * DW_KIB + 1, 256 * DW_KIB + 1, 1};
    size_t limits[MOST_SIZES];
    struct list sorted = {limits, 0, most};
    struct list list = {sizes, 0, most};

    for (size_t limit = 8; limit <= LARGEST_LIMIT; limit *= 2)
        add(&sorted, limit);
    for (size_t i = 0; i < DW_COUNT(other_limits); i++)
        add(&sorted, other_limits[i]);
    qsort(limits, sorted.count, sizeof(*limits), by_value);

    for (size_t i = 0; i < DW_COUNT(first); i++)
        add(&list, first[i]);
    for (size_t i = 0; i < sorted.count; i++) {
        add(&list, limits[i] - 1);
        add(&list, limits[i]);
        add(&list, limits[i] + 1);
    }
    for (size_t headers = 8; headers <= MOST_HEADERS; headers += 8)
        for (size_t i = 0; i < sorted.count && limits[i] <= DW_RECORD_MAX; i++)
            if (limits[i] > headers)
                add(&list, limits[i] - headers);
    return list.count;
}
